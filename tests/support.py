"""Helpers for tests that drive the real command line and the real compilers."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from unstick.toolchains.launch import find_program

EXAMPLES = Path(__file__).parents[1] / "examples"
UNSTICK = str(Path(sys.executable).with_name("unstick"))
NVCC = find_program("nvcc")
COMPILE = ["nvcc", "-std=c++17", "-arch=sm_90"]
# A low bar for "slow" keeps the searches short.
QUICK = ["--slow-time", "3s"]


def unstick(*arguments, **options):
    return subprocess.run([UNSTICK, *map(str, arguments)], capture_output=True, text=True, errors="replace", **options)


def report_of(verb, *arguments, **options):
    """The JSON report of a command that must succeed."""
    done = unstick(verb, "--json", "-", *arguments, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def copy_examples(folder, *names):
    for name in (*names, "harness.cuh"):
        shutil.copy(EXAMPLES / name, folder)


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)
    return path


def generated(name, size):
    command = [sys.executable, EXAMPLES / "generate.py", name, str(size)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def lacking(what):
    """Skips the test, except in CI, which installs everything."""
    (pytest.fail if os.environ.get("UNSTICK_TESTS_NEED_ALL_TOOLS") else pytest.skip)(f"needs {what}")


def tool(name):
    return shutil.which(name) or lacking(name)


def processes_using(folder):
    """The names, by pid, of the live processes whose command or working directory is under this folder."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            mentions = os.fsencode(folder) in (entry / "cmdline").read_bytes()
            if (mentions or (entry / "cwd").resolve().is_relative_to(folder)) and int(entry.name) != os.getpid():
                found[int(entry.name)] = (entry / "comm").read_text().strip()
        except OSError:
            continue
    return found


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def snapshot(folder):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*")}
