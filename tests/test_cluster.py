"""Searches on a real Dask cluster, on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import COMPILE, NVCC, QUICK, copy_examples, processes_using, report_of, tool, unstick, wait_until

from unstick.toolchains.base import Command, Request, Scope
from unstick.trials.capture import capture
from unstick.trials.lab import Lab
from unstick.trials.options import Options
from unstick.trials.records import Allowance, Ending, Trial

DASK = Path(sys.executable).with_name("dask")


class Cluster:
    def __init__(self, folder, *options):
        self.folder, self.processes, self._options = folder, {}, options
        self._file = folder / "scheduler.json"
        self._start("scheduler", "scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0")
        wait_until(lambda: self._file.exists() and self._file.read_text().endswith("}"))
        self.address = json.loads(self._file.read_text())["address"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.kill()
            process.wait()

    def add_worker(self, name, **environment):
        options = ["--name", name, "--nthreads", "1", "--no-nanny", "--dashboard-address", "127.0.0.1:0"]
        self._start(name, "worker", *options, **environment)
        wait_until(lambda: "Registered to" in (self.folder / f"{name}.log").read_text())

    def compilers_of(self, name):
        return {it for it in processes_using(self.folder / name).values() if it in ("cicc", "ptxas")}

    def _start(self, name, *arguments, **environment):
        (self.folder / name).mkdir()
        with open(self.folder / f"{name}.log", "w") as log:
            self.processes[name] = subprocess.Popen(
                [
                    DASK,
                    *arguments,
                    *self._options,
                    "--host",
                    "127.0.0.1",
                    "--no-dashboard",
                    "--scheduler-file",
                    self._file,
                ],
                env=os.environ | {"TMPDIR": str(self.folder / name)} | environment,
                cwd=self.folder,
                stderr=log,
            )


@pytest.fixture
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


def test_a_fix_is_confirmed_though_a_worker_is_killed_half_way(project, cluster):
    cluster.add_worker("one")
    cluster.add_worker("two")
    copy_examples(project, "inline_tree.cu")
    with ThreadPoolExecutor(1) as pool:
        arguments = [*QUICK, "--scheduler", cluster.address, "--", *COMPILE, "-c", "inline_tree.cu"]
        search = pool.submit(report_of, "fix", *arguments)
        wait_until(lambda: search.done() or "ptxas" in cluster.compilers_of("two"))
        assert not search.done()
        cluster.processes["two"].send_signal(signal.SIGKILL)
        report = search.result()
    assert report["best"]["confirmed"] and "noinline" in report["best"]["patch"]
    assert not cluster.compilers_of("two")
    wait_until(lambda: not list((cluster.folder / "one").glob("unstick-*")))


def test_workers_need_no_files_stop_lost_trials_and_are_refused_for_another_toolchain(project, cluster):
    nvcc = project / "nvcc"
    nvcc.write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "$EDITION"\nexec "{NVCC}" "$@"\n')
    nvcc.chmod(0o755)
    cluster.add_worker("alike")
    cluster.add_worker("stranger", EDITION="another")
    (source := project / "source").mkdir()
    copy_examples(source, "healthy.cu", "unroll_nest.cu")
    captured = capture(Command.here([nvcc, "-c", source / "healthy.cu", "unroll_nest.cu"], source))
    shutil.rmtree(source)

    healthy, endless = (Trial(Request(Scope.DEVICE, unit), Allowance(600)) for unit in captured.survey.units)
    with Lab(captured, Options(scheduler=cluster.address)) as lab:
        assert lab.slots == 1 and f"Worker stranger was refused: it has another version of {nvcc}." in lab.notes
        assert lab.run(healthy).products.kernels[0].name.startswith("saxpy")
        branch = lab.branch()
        running = branch.submit(endless)
        wait_until(lambda: cluster.compilers_of("alike"))
        branch.cancel()
        assert running.result().ending == Ending.CANCELLED
        wait_until(lambda: not cluster.compilers_of("alike"), seconds=10)


def test_compare_and_reduce_over_tls(project, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cluster")
    certificate, key = folder / "own.pem", folder / "own.key"
    request = [
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=test",
        "-out",
        certificate,
        "-keyout",
        key,
    ]
    subprocess.run([tool("openssl"), *request], check=True, capture_output=True)
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION", "True")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__CA_FILE", str(certificate))
    copy_examples(project, "register_shift.cu")
    compile_it = ["--", *COMPILE, "-c", "register_shift.cu"]
    tls = ["--protocol", "tls", "--tls-ca-file", certificate, "--tls-cert", certificate, "--tls-key", key]
    with Cluster(folder, *tls) as cluster:
        cluster.add_worker("one")
        assert cluster.address.startswith("tls://")
        refused = unstick("why", "--scheduler", cluster.address, *compile_it)
        assert refused.returncode == 2 and "cannot reach the Dask scheduler" in refused.stderr

        monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT", str(certificate))
        monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY", str(key))
        compared = report_of("compare", "--scheduler", cluster.address, "--flags=-G", *compile_it)
        assert [build["ending"] for build in compared["builds"]] == ["finished", "finished"]
        (project / "empty.ptx").write_text(".version 8.0\n.target sm_90\n.address_size 64\n.entry idle()\n{\nret;\n}\n")
        reduced = report_of(
            "reduce", "--scheduler", cluster.address, "--registers", "1", "--", "ptxas", "-arch=sm_90", "empty.ptx"
        )
        assert reduced["status"] == "written" and "idle" not in (project / "repro" / "repro.ptx").read_text()
