"""Code that no kernel of the file calls by name is compiled too, and can be the cause."""

import pytest
from support import COMPILE, tool

from unstick.api.common import open_lab
from unstick.blame import inflation
from unstick.blame.model import Model
from unstick.source.syntax import Project
from unstick.toolchains.base import Request, Scope
from unstick.trials.records import Allowance, Trial

CODE = """\
#define DEVICE __attribute__((device))
DEVICE inline __attribute__((always_inline)) float wave(float x) { return (x * x + 3) / (x + 1); }
template <int N> DEVICE inline __attribute__((always_inline)) float tree(float x) {
  if constexpr (N == 0) return wave(x); else return tree<N - 1>(tree<N - 1>(x) + N);
}
%s
"""
SHADE = "DEVICE float shade(float x) { return tree<14>(x); }"
RUN = "\n__attribute__((global)) void run(float* v) { %s }"
WAYS = {
    "exported": (SHADE, True),
    "virtual": (
        f"struct Skin {{ virtual {SHADE} }};" + RUN % "Skin one, *volatile it = &one; *v = it->shade(*v);",
        False,
    ),
    "pointer": (SHADE + "\nDEVICE float (*table[])(float) = {shade};" + RUN % "*v = table[0](*v);", False),
    "unused": (SHADE + RUN % "*v = 1;", False),
}


def suspects_of(command, project):
    with open_lab([*command, "-c", "a.cu"], project, {}) as lab:
        outcome = lab.run(Trial(Request(Scope.OUTLINE, lab.capture.survey.units[0]), Allowance(60)))
    assert outcome.finished, outcome.message
    return inflation.suspects(Model(outcome.products.outline, Project(lab.capture.files, lab.capture.editable)), 10)


def test_many_exported_functions_are_mended_by_a_cut_that_they_share(project):
    functions = (f"DEVICE float shade{k}(float x) {{ return tree<6>(x + {k}); }}" for k in range(200))
    (project / "a.cu").write_text(CODE % "\n".join(functions))
    (found,) = suspects_of([*COMPILE, "-rdc=true"], project)
    assert (found.finding.function, found.finding.multiplier) == ("wave", 200 * 2**6)
    assert found.cured.startswith("tree() out of line")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("compiler", ["nvcc", "hipcc"])
def test_a_device_function_is_blamed_where_it_will_be_compiled(project, monkeypatch, compiler, way):
    monkeypatch.setenv("HIP_PLATFORM", "amd")
    code, is_relocatable = WAYS[way]
    (project / "a.cu").write_text(CODE % code)
    command = [*COMPILE, *["-rdc=true"] * is_relocatable]
    if compiler == "hipcc":
        command = [tool("hipcc"), "-std=c++17", "--offload-arch=gfx1030", "-nogpuinc", "-nogpulib"]
        command += ["--cuda-device-only", *["-fgpu-rdc"] * is_relocatable]
    found = [("shade" in it.finding.kernel, it.finding.multiplier) for it in suspects_of(command, project)]
    assert found == [(True, 2**14)] * (way != "unused")
