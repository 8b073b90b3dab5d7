"""`unstick toolkit`, and `--toolkit`, with the real packages."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from compare_support import HOARD, install  # noqa: F401 - a fixture
from support import COMPILE, NVCC, UNSTICK, processes_using, report_of, unstick, wait_until

from unstick.toolchains import toolkits


def listed():
    return json.loads(unstick("toolkit", "list", "--json", "-").stdout)["toolkits"]


def test_a_release_is_installed_listed_used_and_removed(project, monkeypatch):
    monkeypatch.setenv("UNSTICK_TOOLKITS", str(project / "my toolkits"))
    (project / "k.ptx").write_text(".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry k() { ret; }\n")
    missing = unstick("why", "--toolkit", "11.8", "--", "ptxas", "-arch=sm_80", "k.ptx")
    assert missing.returncode == 2 and "unstick toolkit install 11.8" in missing.stderr

    assert unstick("toolkit", "install", "11.8").returncode == 0
    (own,) = [toolkit for toolkit in listed() if toolkit["installed_as"]]
    assert own["version"].startswith("11.8.") and own["nvcc"] is None
    assert (
        report_of("why", "--toolkit", "11.8", "--", "ptxas", "-arch=sm_80", "k.ptx")["compiler_version"]
        == own["version"]
    )
    assert "only ptxas" in unstick("why", "--toolkit", "11.8", "--", *COMPILE, "k.ptx").stderr

    assert unstick("toolkit", "remove", "11.8").returncode == 0
    assert [path.name for path in (project / "my toolkits").iterdir()] == [".lock"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_install_leaves_no_toolkit(project, monkeypatch, ending):
    store = project / "toolkits"
    monkeypatch.setenv("UNSTICK_TOOLKITS", str(store))
    with subprocess.Popen([UNSTICK, "toolkit", "install", "11.7"], stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: any(store.glob(".partial-*/*")))
        process.send_signal(ending)
    wait_until(lambda: not processes_using(store))
    assert not any(toolkit["installed_as"] for toolkit in listed())
    if ending == signal.SIGKILL:
        assert unstick("toolkit", "install", "11.7").returncode == 0
    assert not list(store.glob(".partial-*"))


@pytest.mark.parametrize("version", ["../x", "12", "10.2", "13.99"])
def test_a_release_that_cannot_be_had_is_refused(project, monkeypatch, version):
    monkeypatch.setenv("UNSTICK_TOOLKITS", str(project))
    done = unstick("toolkit", "install", version)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert {path.name for path in project.iterdir()} <= {".lock"}


def test_a_toolkit_from_elsewhere_is_never_removed():
    toolkit = toolkits.resolve(NVCC)
    done = unstick("toolkit", "remove", toolkit.release)
    assert done.returncode == 2 and "left alone" in done.stderr and os.path.exists(toolkit.ptxas)


def test_a_script_around_nvcc_resolves_to_its_toolkit(project):
    (project / "nvcc").write_text(f'#!/bin/sh\nexec "{NVCC}" "$@"\n')
    (project / "nvcc").chmod(0o755)
    toolkit = toolkits.resolve("./nvcc")
    assert toolkit.nvcc == str(project / "nvcc") and toolkit.version == toolkits.resolve(toolkit.ptxas).version


def test_another_release_builds_a_command_that_names_the_first_one_s_headers(project, install):  # noqa: F811
    old, new = install("12.9"), install("13.5")
    (project / "k.cu").write_text(HOARD)
    headers = Path(new.nvcc).parents[1] / "include"
    report = report_of("why", "--toolkit", "12.9", "--", new.nvcc, f"-I{headers}", "-arch=sm_90", "-c", "k.cu")
    assert (report["verdict"], report["compiler_version"]) == ("healthy", old.version)


def test_the_guard_compiles_with_the_chosen_release(project, install):  # noqa: F811
    install("12.9")
    (project / "k.cu").write_text(HOARD)
    assert unstick("--toolkit", "12.9", *COMPILE, "-ptx", "k.cu").returncode == 0
    assert "release 12.9" in (project / "k.ptx").read_text()
