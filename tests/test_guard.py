"""`unstick COMPILER ...`, with real processes."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from guard_support import MB, TINY, Container, Terminal, gauged, stand_in, steps
from support import COMPILE, NVCC, UNSTICK, copy_examples, processes_using, tool, unstick, wait_until

import unstick as api
from unstick.cli import main
from unstick.guarding.likely import likely_kernels
from unstick.process.supervise import Stage

SLOW = [*COMPILE, "-c", "inline_tree.cu"]


@pytest.fixture(params=["current user", "ordinary user"])
def user(request, monkeypatch):
    """The words that run a command as that user, in a folder with the slow example and an empty TMPDIR."""
    prefix = []
    if request.param == "ordinary user":
        if os.getuid():
            pytest.skip("the current user is an ordinary one")
        # It keeps one right, to read: Python may be installed in root's home.
        prefix = [tool("setpriv"), "--reuid=65534", "--regid=65534", "--clear-groups", "--securebits=+no_setuid_fixup"]
        prefix += [f"--{kind}-caps=-all,+dac_read_search" for kind in ("inh", "ambient")]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for variable in ("UNSTICK_CACHE", "UNSTICK_STATE", "UNSTICK_RUNTIME", "TMPDIR"):
            Path(folder, variable).mkdir()
            monkeypatch.setenv(variable, f"{folder}/{variable}")
        copy_examples(folder, "inline_tree.cu")
        for path in [folder, *Path(folder).iterdir()] if prefix else []:
            os.chown(path, 65534, 65534)
        monkeypatch.chdir(folder)
        yield prefix


def running(stage):
    return stage in processes_using(Path.cwd()).values()


def assert_nothing_left():
    assert not processes_using(Path.cwd())
    assert not os.listdir(os.environ["TMPDIR"])
    assert not Path("inline_tree.o").exists()


@pytest.mark.parametrize(
    ("source", "status"), [(TINY, 0), ("__global__ void k() { int unused; }\n", 0), ("syntax error\n", 1)]
)
def test_outputs_streams_and_status_are_the_compilers(project, source, status):
    Path("my kernel.cu").write_text(source)
    arguments = ["-cubin", "-Xptxas", "--warn-on-spills", "my kernel.cu", "-o"]
    plain = subprocess.run([NVCC, *arguments, "plain"], capture_output=True, text=True)
    guarded = unstick("--max-time", "5m", "nvcc", *arguments, "guarded")
    assert (guarded.returncode, guarded.stdout, guarded.stderr) == (plain.returncode, plain.stdout, plain.stderr)
    assert bool(guarded.returncode) == bool(status)
    assert status or Path("plain").read_bytes() == Path("guarded").read_bytes()
    assert not os.listdir(os.environ["TMPDIR"])


def test_stdin_descriptors_signals_and_locale_reach_the_compiler(project):
    script = '#!/bin/sh\ncat; echo "[$LC_CTYPE]"; grep SigIgn /proc/$$/status; echo token > /dev/fd/$1; exit 7\n'
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))}
    reader, writer = os.pipe()
    command = [stand_in(project, text=script), str(writer)]
    options = {"input": "piped\n", "pass_fds": [writer], "env": environment}
    plain = subprocess.run(command, capture_output=True, text=True, **options)
    guarded = unstick(*command, **options)
    assert (guarded.returncode, guarded.stdout) == (7, plain.stdout)
    assert os.read(reader, 100) == b"token\ntoken\n"


def test_a_compiler_killed_by_a_signal_is_seen_so(project):
    assert unstick(stand_in(project, text="#!/bin/sh\nkill -SEGV $$\n")).returncode == -signal.SIGSEGV


def test_the_memory_limit_stops_the_front_end_within_a_tenth(project):
    copy_examples(project, "front_end.cu")
    status, printed, peak = gauged([UNSTICK, "--max-memory", "1G", *COMPILE, "-c", "front_end.cu"], 2048 * MB)
    assert status == 137 and 900 * MB < peak < 1126 * MB
    assert "at the memory limit of 1.0 GB" in printed and "Stuck in cudafe++" in printed
    assert_nothing_left()


def test_the_time_limit_leaves_nothing(user):
    done = subprocess.run([*user, UNSTICK, "--max-time", "1.5s", *SLOW], capture_output=True, text=True)
    assert done.returncode == 124
    assert "at the time limit of 1.5 s" in done.stderr
    assert done.stderr.endswith(f"Next: unstick fix -- {' '.join(SLOW)}\n")
    assert_nothing_left()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_explained_and_leaves_nothing(user, number):
    guard = subprocess.Popen([*user, UNSTICK, "--max-time", "3m", *SLOW], stderr=subprocess.PIPE, text=True)
    wait_until(lambda: running("ptxas"))
    guard.send_signal(number)
    printed = guard.communicate()[1]
    assert guard.returncode == -number
    assert "Stuck in ptxas for sm_90" in printed and "Likeliest kernel: integrate(" in printed
    assert_nothing_left()


def test_no_compiler_outlives_sigkill(user):
    guard = subprocess.Popen([*user, UNSTICK, "--max-time", "3m", *SLOW, "-DSIZE=16"])
    wait_until(lambda: running("cicc") or running("ptxas"))
    guard.kill()
    guard.wait()
    wait_until(lambda: not processes_using(Path.cwd()), seconds=10)


def test_a_half_written_output_goes_and_an_older_one_stays(project):
    compiler = stand_in(project)
    Path("old.o").write_text("from an earlier build")
    os.utime("old.o", (1, 1))
    steps("a.cu", "touch a.o", "grow 300")
    for output in ("a.o", "old.o"):
        assert unstick("--max-memory", "100M", compiler, "-c", "a.cu", "-o", output).returncode == 137
        assert Path(output).exists() == (output == "old.o")


def test_the_api_returns_the_usage_and_the_explanation(project):
    guarded = api.guard([stand_in(project), "-c", steps("a.cu", "grow 300")], max_memory=100 * MB)
    assert guarded.status == 137 and guarded.usage.peak_memory > 100 * MB and "Next: unstick fix" in guarded.explanation


def test_the_kernel_is_named_in_huge_inputs(project):
    def kernel(name, lines):
        return f".visible .entry {name}()\n{{\n" + "\tadd.f32 %f1, %f1, %f1;\n" * lines + "}\n"

    Path("huge.ptx").write_text(kernel("small", 10) + kernel("_Z5heavyPf", 1_500_000) + kernel("other", 10))
    light = "".join(f"__attribute__((global)) void k{n}(float* x) {{ *x = {n}; }}\n" for n in range(30_000))
    heavy = "__attribute__((global)) void heavy(float* x) {\n" + "x[0] += x[1];\n" * 900_000 + "}\n"
    Path("huge.ii").write_text(f'\n# 1 "huge.cu"\n{light}{heavy}')
    assert likely_kernels(Stage("ptxas", ["ptxas", "huge.ptx"], 0)) == ["heavy(float*)"]
    assert likely_kernels(Stage("cicc", ["cicc", "huge.ii"], 0)) == ["heavy"]


def test_short_of_memory_only_the_compile_that_cannot_fit_stops(project):
    compiler = stand_in(project)
    sources = [steps(f"{size}.cu", "sleep 0.5", f"grow {size}", "sleep 1") for size in (150, 160, 170, 2000)]
    with Container(800 * MB) as container:
        guards = [subprocess.Popen([*container.prefix, UNSTICK, compiler, "-c", name]) for name in sources]
        assert [guard.wait() for guard in guards] == [0, 0, 0, 137]
        assert container.oom_kills() == 0


def test_a_small_compile_is_not_stopped_for_another_programs_use(project):
    compiler = stand_in(project)
    with Container(1000 * MB) as container:
        hog = subprocess.Popen([*container.prefix, compiler, steps("hog.cu", "grow 850", "touch full", "await done")])
        wait_until(Path("full").exists)
        small = subprocess.run([*container.prefix, UNSTICK, compiler, steps("small.cu", "grow 70", "sleep 1")])
        Path("done").touch()
        assert (small.returncode, hog.wait(), container.oom_kills()) == (0, 0, 0)


def test_a_terminal_shows_a_live_line_and_ctrl_c_clears_it(project):
    copy_examples(project, "inline_tree.cu")
    terminal = Terminal([UNSTICK, "--max-time", "3m", *SLOW])
    terminal.read_until(lambda shown: re.search(rb"unstick: ptxas for sm_90, [\d.]+ s, \d+ MB: inline_tree", shown))
    assert b"\n" not in terminal.shown
    terminal.type(b"\x03")
    assert terminal.finish() == -signal.SIGINT
    assert b"\r\x1b[Kunstick: stopped the compile on request" in terminal.shown


def test_native_windows_is_told_of_wsl(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "win32")
    assert main(["nvcc", "-c", "a.cu"]) == 2
    assert "WSL 2" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["/no/such/nvcc", "-c", "a.cu"], "`cuda` extra"),
        (["no-such-compiler"], "cannot find no-such-compiler"),
        (["--max-memory", "12", "nvcc"], "a size with a unit"),
        (["--max-tim", "1s", "nvcc"], "unknown option --max-tim"),
        (["--max-time", "1s"], "give the compile command"),
    ],
)
def test_a_wrong_call_says_what_to_do(arguments, message):
    done = unstick(*arguments)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_a_compiler_that_cannot_be_started_is_named(project):
    shutil.copy(stand_in(project, text="#!/no/such/shell\n"), "broken")
    done = unstick("./broken")
    assert done.returncode == 2 and "broken" in done.stderr and not os.listdir(os.environ["TMPDIR"])
