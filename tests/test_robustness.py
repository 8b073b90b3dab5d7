"""A search in bad surroundings gives the right result or a clear message, and loses nothing."""

import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest
from support import COMPILE, NVCC, UNSTICK, copy_examples, lacking, processes_using, report_of, unstick, wait_until

import unstick as api
from unstick.trials import cache

TINY = "__global__ void twice(float* x) { *x *= 2; }\n"
WHY = ("why", "--", "nvcc", "-cubin", "tiny.cu")


@pytest.fixture
def tiny(project):
    (project / "tiny.cu").write_text(TINY)


def test_the_cache_is_private_and_survives_damage_and_company(tiny):
    searches = [subprocess.Popen([UNSTICK, *WHY], stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [search.wait() for search in searches] == [0, 0]
    entries = list(Path(os.environ["UNSTICK_CACHE"], "trials").iterdir())
    assert entries and not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (*entries, entries[0].parent))
    for number, entry in enumerate(entries):
        content = entry.read_bytes()
        entry.write_bytes(content[:20] + bytes([content[20] ^ 1]) + content[21:] if number else content[:9])
    assert report_of(*WHY)["verdict"] == "healthy"


def test_the_cache_keeps_the_latest_entries_within_its_limit(monkeypatch):
    monkeypatch.setenv("UNSTICK_CACHE_SIZE", "1M")
    folder = Path(os.environ["UNSTICK_CACHE"], "trials")
    for number in range(8):
        cache.store(str(number), os.urandom(300_000))
        os.utime(folder / str(number), (number, number))
    assert cache.load("0", bytes)
    cache.trim()
    assert sorted(os.listdir(folder)) == ["0", "6", "7"]


def test_a_home_that_cannot_be_written_only_costs_the_cache(tiny, monkeypatch):
    for variable in ("UNSTICK_CACHE", "UNSTICK_STATE", "XDG_CACHE_HOME", "XDG_STATE_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HOME", "/proc/self")
    assert report_of(*WHY)["verdict"] == "healthy"


def test_a_full_disk_is_named(tiny, project):
    (project / "small").mkdir()
    script = 'mount -t tmpfs -o size=300k none small && TMPDIR="$PWD/small" exec "$@"'
    if subprocess.run(["unshare", "-rm", "sh", "-c", script, "-", "true"], capture_output=True).returncode:
        lacking("a mount namespace")
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script, "-", UNSTICK, *WHY], capture_output=True, text=True)
    assert done.returncode == 2 and "TMPDIR" in done.stderr and "does not compile" not in done.stderr


def test_a_compiler_that_floods_its_output_is_still_measured(tiny, project):
    nvcc = project / "nvcc"
    nvcc.write_text(f'#!/bin/sh\n"{NVCC}" "$@" || exit\ncase "$*" in *-Xptxas*) yes | head -c 300000000 >&2;; esac\n')
    nvcc.chmod(0o755)
    assert report_of("why", "--", nvcc, "-cubin", "tiny.cu")["verdict"] == "healthy"


def test_a_file_that_changes_during_a_search_is_not_overwritten(project):
    copy_examples(project, "big_initialiser.cu")
    source = project / "big_initialiser.cu"

    def edit(message):
        source.write_text("// being rewritten\n")

    with pytest.raises(api.UnstickError, match="changed during the search"):
        api.fix([*COMPILE, "-c", source], slow_time=2, apply=True, output="fix.patch", progress=edit)
    assert source.read_text() == "// being rewritten\n" and "Histogram() {}" in (project / "fix.patch").read_text()


def test_a_source_past_a_limit_is_refused(project):
    with open(project / "vast.cu", "wb") as file:
        file.truncate(300 << 20)
    (project / "deep.cu").write_text("__global__ void k() " + "{" * 2001 + "}" * 2001)
    for name, message in (("vast.cu", "larger than 256 MB"), ("deep.cu", "more than 2,000 deep")):
        done = unstick("why", "--", "nvcc", "-c", name)
        assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_compiler_outlives_a_search(project, number):
    copy_examples(project, "unroll_nest.cu")
    scratch = os.environ["TMPDIR"]
    search = subprocess.Popen([UNSTICK, "fix", "--", *COMPILE, "-c", "unroll_nest.cu"], stderr=subprocess.DEVNULL)
    wait_until(lambda: "cicc" in processes_using(scratch).values())
    search.send_signal(number)
    assert search.wait() == -number
    wait_until(lambda: not processes_using(scratch), seconds=5)
    assert number == signal.SIGKILL or not os.listdir(scratch)


def test_completion_and_help_cover_every_verb():
    script = unstick("--completion", "bash").stdout
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert "--max-registers" in script and "--baseline" in script
    for verb in ("why", "fix", "reduce", "compare", "check", "build", "toolkit"):
        assert f"examples:\n  unstick {verb}" in unstick(verb, "--help").stdout
