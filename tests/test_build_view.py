"""What `unstick build` passes on, shows and reports."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pyte
import pytest
from guard_support import TINY, Terminal, stand_in, starts, steps
from support import NVCC, UNSTICK, processes_using, report_of, tool, unstick, wait_until

import unstick as api
from unstick.trials import lookup


def screen_of(shown):
    """The lines that have scrolled off and those on the screen, and the scrolling region."""
    screen = pyte.HistoryScreen(100, 24, history=1000)
    pyte.ByteStream(screen).feed(shown)
    gone = ["".join(line[column].data for column in range(100)) for line in screen.history.top]
    return [line.rstrip() for line in (*gone, *screen.display)], screen.margins


def test_the_live_view_does_not_garble_the_builds_output(project):
    compiler = stand_in(project)
    for name in "abcde":
        steps(f"{name}.cu", "grow 100", "await done")
    compiles = " ".join(f"{compiler} -c {name}.cu &" for name in "abcde")
    chatter = "test -t 1 && for n in $(seq 60); do printf 'line '; sleep 0.03; echo $n; done"
    terminal = Terminal([UNSTICK, "build", "--max-memory=400M", "--", "sh", "-c", f"{compiles} {chatter}; wait"])
    terminal.read_until(lambda shown: b"line" in shown and b"60\r\n" in shown)

    def shows_all(shown):
        footer = "\n".join(screen_of(shown)[0][-6:])
        return all(words in footer for words in ("waiting for memory", "of 400 MB", " MB  compiling", "a.cu", "e.cu"))

    terminal.read_until(shows_all)
    Path("done").touch()
    assert terminal.finish() == 0
    lines, margins = screen_of(terminal.shown)
    assert lines[:61] == [*(f"line {n}" for n in range(1, 61)), ""]
    assert lines[61].startswith("unstick: 5 compiles in") and not any("running" in line for line in lines)
    assert margins in (None, (0, 23))


def test_a_build_can_ask_on_the_terminal_and_be_suspended(project):
    terminal = Terminal([tool("bash"), "--norc", "-i"])
    terminal.type(f'{UNSTICK} build -- sh -c \'read a; echo "<$a>"; read b; echo "<$b>"; exit 5\'\n'.encode())
    wait_until(lambda: "sh" in processes_using(project).values())
    terminal.type(b"one\n")
    terminal.read_until(lambda shown: b"<one>" in shown)
    terminal.type(b"\x1a")
    terminal.read_until(lambda shown: b"Stopped" in shown)
    terminal.type(b"fg; exit\ntwo\n")
    assert terminal.finish() == 5 and b"<two>" in terminal.shown


def test_streams_and_status_are_the_builds(project):
    script = "cat; echo warning >&2; exit 3"
    done = unstick("build", "--quiet", "--", "sh", "-c", script, input="piped\n")
    assert (done.returncode, done.stdout, done.stderr) == (3, "piped\n", "warning\n")
    assert unstick("build", "--", "sh", "-c", "kill -SEGV $$").returncode == -signal.SIGSEGV


def test_a_failing_compile_fails_once(project):
    done = unstick("build", "--", stand_in(project), "-c", steps("a.cu", "say broken", "exit 9"))
    assert (done.returncode, done.stdout, starts("a.cu")) == (9, "broken\n", 1)


def test_a_build_that_handles_the_signal_ends_in_its_own_time(project):
    script = "trap 'sleep 1.5; echo saved; exit 0' TERM; touch up; while :; do sleep 0.1; done"
    build = subprocess.Popen([UNSTICK, "build", "--", "sh", "-c", script], stdout=subprocess.PIPE, text=True)
    wait_until(Path("up").exists)
    build.terminate()
    assert (build.communicate()[0], build.returncode) == ("saved\n", 0)


@pytest.mark.parametrize(
    ("name", "arguments", "is_held"),
    [
        ("nvcc-12.4", "-c a.cu", True),
        ("ptxas-blackwell", "a.ptx -o a.o", True),
        ("x86_64-conda-linux-gnu-c++", "-c a.cpp", True),
        ("nvcc", "--version", False),
        ("gcc", "-c a.c", False),
        ("clang-tidy", "a.cpp", False),
        ("nvcc_report.sh", "a.cu", False),
    ],
)
def test_which_programs_are_compilers(project, name, arguments, is_held):
    stand_in(project, name, '#!/usr/bin/env sh\necho "$@" > called\n')
    report = api.build(["sh", "-c", f"cd bin && ./{name} {arguments} '' 'a b'"])
    assert (report.status, len(report.compiles)) == (0, is_held)
    assert Path("bin/called").read_text() == f"{arguments}  a b\n"


@pytest.mark.parametrize(
    "starter",
    [
        "subprocess.run(['sh', '-c', command], env={})",
        "subprocess.run(['env', '-i', 'sh', '-c', command])",
        "os.waitpid(os.posix_spawnp('sh', ['sh', '-c', command], {'LD_PRELOAD': 'libm.so.6'}), 0)",
    ],
)
def test_a_compiler_with_an_environment_of_its_own_is_held_too(project, starter):
    compiler = stand_in(project, text='#!/bin/sh\necho "$LD_PRELOAD" > preloaded\n')
    report = api.build([sys.executable, "-c", f"import os, subprocess; command = '{compiler} -c a.cu'; {starter}"])
    assert (report.status, len(report.compiles)) == (0, 1)
    assert ("libm.so.6" in Path("preloaded").read_text()) == ("libm" in starter)


def test_so_it_is_in_a_container_whose_session_is_led_from_outside(project):
    container = [tool("unshare"), "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make a process namespace")
    build = ["env", "-i", stand_in(project, text="#!/bin/sh\n"), "-c", "a.cu"]
    subprocess.run([*container, UNSTICK, "build", "--json", "r.json", "--", *build], check=True)
    assert len(json.loads(Path("r.json").read_text())["compiles"]) == 1


def test_what_a_finished_build_left_in_the_background_goes_on(project):
    script = "(until [ -e ended ]; do sleep 0.1; done; touch logged) > /dev/null 2>&1 &"
    assert unstick("build", "--", "sh", "-c", script).returncode == 0
    Path("ended").touch()
    wait_until(Path("logged").exists, seconds=20)


def test_paths_with_spaces_and_latin_1(project, monkeypatch):
    monkeypatch.setenv("UNSTICK_CACHE", str(project / "my cache"))
    source = steps(os.fsdecode(b"caf\xe9 \x1b[2J.cu"), "sleep 0.1")
    done = unstick("build", "--json", "r.json", "--trace", "t.json", "--", stand_in(project), "-c", source)
    assert done.returncode == 0 and "\x1b" not in done.stderr and "1 compile in" in done.stderr
    assert "caf\ufffd" in json.loads(Path("r.json").read_text())["compiles"][0]["file"]


def test_the_critical_path_and_the_trace_follow_the_dependencies(project):
    compiler = stand_in(project)
    steps("first.cu", "await quick.o", "sleep 1")
    steps("quick.cu", "meet 2")  # else it can end before the first has begun
    steps("last.cu", "grow 100", "sleep 0.6")
    Path("Makefile").write_text(f"last.o: first.o quick.o\n%.o: %.cu\n\t{compiler} -c $< -o $@\n")
    report = report_of("build", "--trace", "t.json", "--", tool("make"), "-j2")
    names = [Path(compile["file"]).stem for compile in report["compiles"]]
    assert [names[index] for index in report["critical_path"]][-2:] == ["first", "last"]
    assert names[report["largest"][0]] == "last"
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    spans = {event["name"]: event for event in events if event.get("cat") == "compile"}
    assert spans["first.cu"]["tid"] != spans["quick.cu"]["tid"]
    assert spans["first.cu"]["ts"] + spans["first.cu"]["dur"] <= spans["last.cu"]["ts"]


def test_a_file_is_found_in_the_newest_of_the_last_build_and_a_database(project, monkeypatch):
    Path("a.cu").write_text(TINY)
    with pytest.raises(api.UsageError, match=r"no compile of a\.cu is known"):
        lookup.command_for("a.cu")
    monkeypatch.setenv("SECRET_TOKEN", "private")
    script = f"mkdir out && cd out && NVCC_APPEND_FLAGS=-DBUILT {NVCC} -ptx ../a.cu"
    assert api.build(["sh", "-c", script]).status == 0
    command = lookup.command_for("a.cu")
    assert (command.argv[1:], command.directory) == (("-ptx", "../a.cu"), str(project / "out"))
    assert command.environment["NVCC_APPEND_FLAGS"] == "-DBUILT" and "SECRET_TOKEN" not in command.environment
    Path("compile_commands.json").write_text(json.dumps([{"directory": ".", "file": "a.cu", "command": "nvcc a.cu"}]))
    assert lookup.command_for("a.cu").argv == ("nvcc", "a.cu")
    os.utime("compile_commands.json", (1, 1))
    assert lookup.command_for("a.cu") == command


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give the build command"),
        (["--", "no-such-make"], "cannot find no-such-make"),
        (["--trace", "/no/such/folder/t.json", "--", "true"], "cannot write a file"),
    ],
)
def test_a_wrong_call_says_what_to_do(arguments, message):
    done = unstick("build", *arguments)
    assert done.returncode == 2 and message in done.stderr


def test_a_search_takes_a_files_name(project):
    Path("a.cu").write_text("#ifndef NEEDED\n#error the flags were lost\n#endif\n" + TINY)
    Path("elsewhere").mkdir()
    row = {"directory": str(project), "file": "a.cu", "command": "nvcc -DNEEDED -c a.cu"}
    Path("elsewhere/compile_commands.json").write_text(json.dumps([row]))
    assert "no compile of" in unstick("why", "a.cu").stderr
    assert report_of("why", "--compile-commands", "elsewhere", "a.cu")["verdict"] == "healthy"
    assert unstick("build", "--", NVCC, "-DNEEDED", "-ptx", "a.cu").returncode == 0
    assert api.why(["../a.cu"], "elsewhere").verdict == "healthy"


def test_another_toolkit_replaces_the_builds_nvcc(project):
    Path("a.cu").write_text(TINY)
    report = report_of("build", "--toolkit", NVCC, "--html", "r.html", "--", stand_in(project), "-ptx", "a.cu")
    assert ".entry" in Path("a.ptx").read_text() and not starts("a.cu") and len(report["compiles"]) == 1
    assert "a.cu" in Path("r.html").read_text()
