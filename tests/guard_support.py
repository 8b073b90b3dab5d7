"""What the tests of the guard and of builds share: stand-in compilers, a container, a terminal and a gauge."""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import sys
import termios
import time
from pathlib import Path

import pytest
from support import wait_until

MB = 1 << 20
TINY = "__global__ void tiny(float* x) { *x = 1; }\n"

# A real compiler cannot be told when to grow. This one reads steps from its source: `grow 100`, `sleep 0.5`, `say X`.
STAND_IN = f"""#!{sys.executable}
import os, sys, time
source = next(word for word in sys.argv if word.endswith((".cu", ".ptx")))
with open(source + ".starts", "a") as starts:
    starts.write("x")
held = []
for step, value in (line.split() for line in open(source)):
    if step == "grow":
        for _ in range(int(value) // 10):
            held.append(b"x" * (10 << 20))
            time.sleep(0.01)
    elif step == "sleep":
        time.sleep(float(value))
    elif step == "await":
        while not os.path.exists(value):
            time.sleep(0.02)
    elif step == "meet":  # until that many compiles have started
        while sum(name.endswith(".starts") for name in os.listdir()) < int(value):
            time.sleep(0.02)
    elif step == "touch":
        open(value, "w").close()
    elif step == "say":
        print(value, flush=True)
        print("warning:", value, file=sys.stderr, flush=True)
    elif step == "exit":
        sys.exit(int(value))
open(sys.argv[sys.argv.index("-o") + 1] if "-o" in sys.argv else source[:-3] + ".o", "w").write("built")
"""


def stand_in(folder, name="nvcc", text=STAND_IN):
    path = Path(folder, "bin", name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


def steps(name, *lines):
    Path(name).write_text("".join(f"{line}\n" for line in lines))
    return name


def starts(name):
    record = Path(f"{name}.starts")
    return len(record.read_text()) if record.exists() else 0


class Container:
    """A memory cgroup of the test's own, inside the one that the test runs in."""

    def __init__(self, limit):
        groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
        self.version = 1 if "memory" in groups else 2
        parent = f"/sys/fs/cgroup/memory{groups['memory']}" if self.version == 1 else f"/sys/fs/cgroup{groups['']}"
        self.folder = Path(parent, f"unstick-test-{os.urandom(4).hex()}")
        self.limit = limit
        self.prefix = ["sh", "-c", f'echo $$ > {self.folder}/cgroup.procs && exec "$@"', "sh"]

    def __enter__(self):
        try:
            self.folder.mkdir()
            (self.folder / ("memory.limit_in_bytes" if self.version == 1 else "memory.max")).write_text(str(self.limit))
        except OSError as error:
            with contextlib.suppress(OSError):
                self.folder.rmdir()
            pytest.skip(f"needs the right to make a memory cgroup: {error}")
        return self

    def __exit__(self, *_):
        for pid in (self.folder / "cgroup.procs").read_text().split():
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(pid), 9)
        wait_until(lambda: not (self.folder / "cgroup.procs").read_text())
        self.folder.rmdir()

    def oom_kills(self):
        text = (self.folder / ("memory.oom_control" if self.version == 1 else "memory.events")).read_text()
        return int(dict(line.split() for line in text.splitlines())["oom_kill"])


class Terminal:
    """Runs a command in the foreground of a pseudo-terminal."""

    def __init__(self, argv, rows=24, columns=100):
        self.master, slave = os.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        environment = os.environ | {"TERM": "xterm"}
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, argv)], stdin=slave, stdout=slave, stderr=slave, env=environment
        )
        os.close(slave)
        self.shown = b""

    def type(self, keys):
        os.write(self.master, keys)

    def read_until(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not condition(self.shown):
            assert time.monotonic() < deadline, self.shown
            if select.select([self.master], [], [], 0.05)[0]:
                with contextlib.suppress(OSError):
                    self.shown += os.read(self.master, 1 << 16)

    def finish(self):
        self.read_until(lambda _: self.process.poll() is not None)
        with contextlib.suppress(OSError):
            while select.select([self.master], [], [], 0)[0]:
                self.shown += os.read(self.master, 1 << 16)
        os.close(self.master)
        return self.process.returncode


def tree_memory(root):
    """Anonymous resident bytes of a process and its descendants, read apart from unstick's own code."""
    children, memory = {}, {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            parent = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(pid))
    family = [root]
    for pid in family:
        family += children.get(pid, [])
        with contextlib.suppress(OSError, IndexError):
            pages = Path(f"/proc/{pid}/statm").read_text().split()
            memory[pid] = (int(pages[1]) - int(pages[2])) * os.sysconf("SC_PAGE_SIZE")
    return sum(memory.values())


def gauged(argv, stop_above=float("inf"), **options):
    """Runs a command, and returns its status, all that it printed, and its tree's peak memory."""
    log = Path(f"log-{os.urandom(4).hex()}")
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, argv)), stdout=output, stderr=output, process_group=0, **options)
    peak = 0
    while process.poll() is None:
        peak = max(peak, tree_memory(process.pid))
        if peak > stop_above:
            os.killpg(process.pid, 9)
        time.sleep(0.04)
    return process.returncode, log.read_text(), peak
