"""HIP, through hipcc."""

import subprocess

import pytest
from opencl_support import blamed, example
from support import report_of, tool

from unstick.api.common import open_lab
from unstick.toolchains.base import Request, Scope
from unstick.trials.records import Allowance, Trial


@pytest.fixture
def hipcc(monkeypatch):
    monkeypatch.setenv("HIP_PLATFORM", "amd")
    return [tool("hipcc"), "-std=c++17", "--offload-arch=gfx1030"]


def test_an_inline_tree_is_fixed_in_a_spelling_that_hip_knows(project, hipcc):
    (project / "tree.hip").write_text(example("port.py", "inline_tree.cu", "hip"))
    report = report_of("fix", "--slow-time", "4s", "--", *hipcc, "-DSIZE=64", "-c", "tree.hip")
    assert blamed(report["why"]) == ("inlining", "falloff", "tree.hip", 8)
    assert report["best"]["confirmed"] and "__attribute__((noinline))" in report["best"]["patch"]
    assert {(it["arch"], bool(it["occupancy"])) for it in report["best"]["after"]["kernels"]} == {("gfx1030", True)}


def test_nested_unrolling_is_blamed_on_the_outer_loop(project, hipcc):
    (project / "nest.hip").write_text(example("port.py", "unroll_nest.cu", "hip"))
    report = report_of("why", "--slow-time", "2s", "--", *hipcc, "-DSIZE=40", "-c", "nest.hip")
    assert blamed(report) == ("unrolling", "normalise", "nest.hip", 19)


def test_the_instances_of_a_template_are_counted(project, hipcc):
    (project / "a.hip").write_text(
        "template <int N> struct Sum { static constexpr int value = N + Sum<N - 1>::value; };\n"
        "template <> struct Sum<0> { static constexpr int value = 0; };\n"
        "__attribute__((global)) void total(int* out) { *out = Sum<300>::value; }\n"
    )
    with open_lab([*hipcc, "-nogpuinc", "-nogpulib", "--cuda-device-only", "-c", "a.hip"], project, {}) as lab:
        outcome = lab.run(Trial(Request(Scope.TEMPLATES, lab.capture.survey.units[0]), Allowance(60)))
    top = outcome.products.templates[0]
    assert (top.name, top.first, top.place.line) == ("Sum", "Sum<300>", 1) and top.count >= 300


def test_a_reproducer_compiles_without_what_only_the_host_needs(project, hipcc):
    (project / "k.hip").write_text("#include <hip/hip_runtime.h>\n__global__ void wave(float* x) { *x = 1; }\n")
    report = report_of("reduce", "--registers", "1", "--", *hipcc, "-c", "k.hip")
    assert report["status"] == "written" and "#include" not in (project / "repro" / "repro.hip").read_text()
    subprocess.run([project / "repro" / "repro.sh"], check=True)
