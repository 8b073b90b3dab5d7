"""The shared budget, with stand-in compilers that grow when they are told to."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from guard_support import MB, Container, gauged, stand_in, starts, steps
from support import UNSTICK, processes_using, report_of, tool, unstick, wait_until

import unstick as api
from unstick.process.ledger import WAITING, Ledger
from unstick.trials import saved


def makefile(compiler, sources, name="Makefile"):
    objects = " ".join(source.replace(".cu", ".o") for source in sources)
    Path(name).write_text(f"NVCC = {compiler}\nall: {objects}\n%.o: %.cu\n\t@$(NVCC) -c $< -o $@\n")
    return [tool("make"), "-f", name, f"-j{len(sources)}"]


def late_growers(prefix="late", count=8, size=350, together=1):
    lines = (f"meet {together}", "sleep 0.5", f"grow {size}", "sleep 0.6")
    return [steps(f"{prefix}{n}.cu", f"say {prefix}{n}", *lines) for n in range(count)]


def built(sources):
    return all(Path(source).with_suffix(".o").read_text() == "built" for source in sources)


def rows():
    with contextlib.closing(Ledger()) as ledger:
        return ledger.others()


@pytest.mark.parametrize("form", ["build", "launcher"])
def test_jobs_that_all_start_small_and_grow_late(project, form):
    compiler, sources = stand_in(project), late_growers(size=520, together=3)
    if form == "build":
        command = [UNSTICK, "build", "--max-memory", "1200M", "--", *makefile(compiler, sources)]
    else:
        command = [*makefile(compiler, sources), f"NVCC={UNSTICK} --max-memory 1200M {compiler}"]
    status, printed, peak = gauged(command)
    assert status == 0 and built(sources), printed
    assert 900 * MB < peak <= 1320 * MB
    # Some ran twice, and the build heard each once.
    assert sum(map(starts, sources)) > 8
    assert [printed.splitlines().count(f"{lead}late{n}") for n in range(8) for lead in ("", "warning: ")] == [1] * 16
    assert not rows() and not os.listdir(os.environ["TMPDIR"])


def test_the_next_build_knows_each_peak(project):
    sources = late_growers(count=3, size=400, together=3)
    make = makefile(stand_in(project), sources)
    first, second = (report_of("build", "--max-memory", "700M", "--", *make, "-B") for _ in range(2))
    assert any(compile["abandoned"] for compile in first["compiles"])
    assert not any(compile["abandoned"] for compile in second["compiles"])


def test_by_default_the_budget_is_the_containers(project):
    sources = late_growers(count=6, size=300)
    with Container(900 * MB) as container:
        done = subprocess.run([*container.prefix, UNSTICK, "build", "--", *makefile(stand_in(project), sources)])
        assert (done.returncode, container.oom_kills()) == (0, 0) and built(sources)


def test_nested_builds_share_the_outer_budget(project):
    compiler, halves = stand_in(project), [late_growers(name, 3, 250) for name in "ab"]
    inner = [f"{UNSTICK} build --max-memory 2G -- {' '.join(makefile(compiler, it, it[0] + '.mk'))}" for it in halves]
    command = [UNSTICK, "build", "--max-memory=800M", "--json=r.json", "--", "sh", "-c", f"{' & '.join(inner)}; wait"]
    status, printed, peak = gauged(command)
    assert status == 0 and built([*halves[0], *halves[1]]) and peak <= 880 * MB, printed
    assert len(json.loads(Path("r.json").read_text())["compiles"]) == 6


def test_with_ample_memory_nothing_is_held_back(project):
    # Each needs all the others to have started.
    sources = [steps(f"{n}.cu", f"touch at{n}", *(f"await at{other}" for other in range(6))) for n in range(6)]
    report = api.build(makefile(stand_in(project), sources), max_time=100)
    assert report.status == 0 and len(report.compiles) == 6 and report.lost_seconds == 0


def test_a_file_that_cannot_fit_alone_is_named_and_the_others_finish(project):
    sources = [steps("huge.cu", "touch huge.o", "grow 2000"), *late_growers(count=3, size=100)]
    ptxas = stand_in(project, "ptxas")
    compiler = stand_in(project, text=f'#!/bin/sh\n{ptxas} -arch sm_90 "$@"\n')
    done = unstick("build", "--max-memory=500M", "--json=r.json", "--", *makefile(compiler, sources), "-k")
    assert done.returncode == 137 and built(sources[1:]) and not Path("huge.o").exists()
    *_, file, stage, following = done.stderr.splitlines()
    assert "huge.cu, which does not fit" in file and "Stuck in ptxas for sm_90" in stage
    assert "huge.cu" in saved.load(following.removeprefix("  Next: unstick why --saved ")).argv
    (stopped,) = (compile for compile in json.loads(Path("r.json").read_text())["compiles"] if compile["stop"])
    assert (stopped["file"], stopped["stop"], stopped["stage"]) == (str(project / "huge.cu"), "memory", "ptxas")


def test_what_cannot_be_repeated_never_runs_twice(project):
    compiler, sources = stand_in(project), late_growers(count=3, size=200)
    steps("program.cu", "sleep 0.9", "grow 250", "sleep 0.5")
    script = f"{' '.join(makefile(compiler, sources))} & sleep 0.3; {compiler} --run program.cu && wait $!"
    assert unstick("build", "--max-memory=600M", "--", "sh", "-c", script).returncode == 0
    assert starts("program.cu") == 1 and built(sources)


def test_a_compile_waits_for_a_linker_that_needs_its_memory(project):
    compiler, linker = stand_in(project), stand_in(project, "ld.lld")
    steps("a.cu", "grow 300", "touch grown", "await link.o")
    steps("link.cu", "await grown", "grow 450", "sleep 0.5")
    script = f"{linker} link.cu & {compiler} -c a.cu"
    status, printed, peak = gauged([UNSTICK, "build", "--max-memory=600M", "--", "sh", "-c", script])
    assert (status, starts("a.cu")) == (0, 2) and peak <= 660 * MB, printed


def test_a_guard_inside_a_guard_does_not_wait_for_it(project):
    inner = stand_in(project, "ptxas")
    outer = stand_in(project, text=f'#!/bin/sh\nunset UNSTICK_GUARDED\n{UNSTICK} --max-memory 300M {inner} "$@"\n')
    steps("a.cu", "grow 220", "sleep 0.3")
    for _ in range(2):  # the second time both know that they need most of the budget
        assert unstick("--max-memory", "300M", outer, "-c", "a.cu", timeout=60).returncode == 0
    assert starts("a.cu") == 2


def test_the_whole_tree_is_held_to_the_memory_limit(project):
    program = stand_in(project, "solver")
    status, printed, peak = gauged([UNSTICK, "build", "--max-memory=600M", "--", program, steps("a.cu", "grow 3000")])
    assert status == 137 and peak <= 700 * MB
    assert "stopped the build at the memory limit of 600 MB" in printed and "solver held" in printed


def test_the_time_limit_ends_the_build_and_names_what_was_running(project):
    sources = [steps("stuck.cu", "touch stuck.o", "sleep 1000")]
    done = unstick("build", "--max-time=4s", "--", *makefile(stand_in(project), sources))
    assert done.returncode == 124 and not Path("stuck.o").exists() and not processes_using(project)
    assert "stopped the build at the time limit" in done.stderr and "File: stuck.cu" in done.stderr


def test_time_spent_held_back_is_not_counted(project):
    sources = [steps(f"{n}.cu", "grow 200", "sleep 1.5") for n in range(4)]
    make = makefile(stand_in(project), sources)
    report = report_of("build", "--max-memory=340M", "--max-compile-time=4.5s", "--", *make)
    assert max(compile["end"] - compile["queued"] for compile in report["compiles"]) > 4.5


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("builder", ["make", "ninja"])
def test_no_compiler_is_left_running_or_waiting(project, builder, number):
    compiler, sources = stand_in(project), [steps(f"{n}.cu", "grow 100", "touch up", "sleep 1000") for n in range(6)]
    makefile(compiler, sources)
    edges = "".join(f"build {source}.o: nvcc {source}\n" for source in sources)
    Path("build.ninja").write_text(f"rule nvcc\n  command = {compiler} -c $in -o $out\n{edges}")
    build = subprocess.Popen([UNSTICK, "build", "--max-memory=500M", "--", tool(builder), "-j6"])
    wait_until(lambda: Path("up").exists() and any(row.state == WAITING for row in rows()))
    build.send_signal(number)
    assert build.wait() != 0
    wait_until(lambda: not processes_using(project) and not rows(), seconds=15 if number == signal.SIGKILL else 1)
    assert number == signal.SIGKILL or not os.listdir(os.environ["TMPDIR"])


def test_a_suspended_launcher_does_not_hold_the_others_up(project):
    guard = [UNSTICK, "--max-memory=300M", stand_in(project), "-c"]
    first = subprocess.Popen([*guard, steps("a.cu", "grow 200", "touch up", "await done")])
    wait_until(Path("up").exists)
    first.send_signal(signal.SIGSTOP)
    try:
        assert subprocess.run([*guard, steps("b.cu", "grow 50")], timeout=60).returncode == 0
    finally:
        first.send_signal(signal.SIGCONT)
        Path("done").touch()
    assert first.wait() == 0


def test_two_hundred_launchers_with_some_killed(project):
    compiler = stand_in(project, text='#!/bin/sh\nuntil [ -e go ]; do sleep 0.2; done\nsleep 0.1\necho built >> "$4"\n')
    command = [UNSTICK, "--max-memory", "3G", compiler, "-c", steps("a.cu"), "-o"]
    launchers = [subprocess.Popen([*command, f"{n}.o"]) for n in range(200)]
    chance = random.Random(4)
    doomed = chance.sample(range(200), 50)
    for n in doomed[:10]:  # as they start
        launchers[n].kill()
    wait_until(lambda: len(rows()) == 190)
    assert sum(row.state == WAITING for row in rows()) > 150
    for row in rows():  # all who hold a share
        if row.state != WAITING:
            os.kill(row.pid, signal.SIGKILL)
            doomed.append([launcher.pid for launcher in launchers].index(row.pid))
    Path("go").touch()
    for n in doomed[10:50]:  # as the queue moves
        time.sleep(chance.uniform(0, 0.1))
        launchers[n].kill()
    statuses = [launcher.wait(200) for launcher in launchers]
    spared = [n for n in range(200) if n not in doomed]
    assert [(statuses[n], Path(f"{n}.o").read_text()) for n in spared] == [(0, "built\n")] * len(spared)
    wait_until(lambda: not rows() and not processes_using(project), seconds=5)
