"""Forks share pages, and a memory limit counts each page once."""

import sys

import pytest
from guard_support import MB, stand_in, steps
from support import report_of, unstick

from unstick.process.child import Child
from unstick.process.forks import Forks
from unstick.process.procfs import Tree

PRELUDE = """
import os, subprocess, time
def fork(work):
    if not (pid := os.fork()):
        work()
        os._exit(0)
    return pid
def rest(seconds=1):
    time.sleep(seconds)
def rename():  # as PyTorch's data loader does
    with open("/proc/self/comm", "w") as name:
        name.write("data_worker")
    rest()
"""

# Each holds at most 350 MB, and shows over 400 MB when its processes are added up.
SHARING = {
    "ending together": "held = b'x' * (200 << 20)\nos.fork(), os.fork()\nrest()",
    "coming and going": """
held = b'x' * (200 << 20)
for _ in range(15):
    for pid in [fork(lambda: rest(0.05)) for _ in range(8)]:
        os.waitpid(pid, 0)
""",
    "renamed": "held = b'x' * (200 << 20)\n[fork(rename) for _ in range(3)]\nrest(1.2)",
    "orphaned": "held = b'x' * (200 << 20)\nfork(lambda: [fork(rest) for _ in range(3)])\nrest(1.2)",
    "many and small": "held = b'x' * (20 << 20)\n[fork(rest) for _ in range(30)]\nrest(1.2)",
    "starting programs": """
held = b'x' * (200 << 20)
worker = fork(lambda: rest(2))
more = b'x' * (150 << 20)
while not os.waitpid(worker, os.WNOHANG)[0]:
    subprocess.run(["true"])
""",
}


def build(script):
    return unstick("build", "--max-memory=400M", "--", sys.executable, "-c", PRELUDE + script)


@pytest.mark.parametrize("workers", SHARING)
def test_what_a_builds_workers_share_counts_once(project, workers):
    done = build(SHARING[workers])
    assert done.returncode == 0, done.stderr


def test_what_a_compilers_workers_share_counts_once(project):
    compiler = stand_in(project, text=f"#!{sys.executable}{PRELUDE}{SHARING['renamed']}")
    done = unstick("--max-memory=400M", compiler, "-c", steps("a.cu"))
    assert done.returncode == 0, done.stderr


def test_no_reading_is_too_high_while_workers_free_what_they_share():
    script = """
held = [b'x' * (200 << 20)]
for _ in range(40):
    for pid in [fork(lambda: (rest(0.05), held.clear())) for _ in range(8)]:
        os.waitpid(pid, 0)
"""
    readings = []
    with Child([sys.executable, "-c", PRELUDE + script]) as child:
        tree = Tree(child.pid, set())
        while not child.wait(0):
            readings.append(sum(process.memory for process in Forks().divide(tree.read())))
    assert child.status == 0 and 150 * MB < max(readings) < 300 * MB


def test_what_idle_workers_share_counts_in_full(project):
    script = f"{PRELUDE}held = b'x' * (200 << 20)\nos.fork(), os.fork()\nrest(3)"
    report = report_of("build", "--", sys.executable, "-c", script)
    while_resting = sorted(memory for at, memory in report["memory_over_time"] if at > report["seconds"] - 2.5)
    assert 200 * MB < while_resting[len(while_resting) // 2] < 320 * MB


def test_pages_that_workers_write_to_count_for_each(project):
    script = """
held = bytearray(b'x') * (150 << 20)
os.fork(), os.fork()
held[::4096] = bytes(len(held) // 4096)
rest(60)
"""
    done = build(script)
    assert done.returncode == 137 and "memory limit of 400 MB" in done.stderr
