"""A cause among ordinary kernels, which cost more together than a confirming trial is given."""

import pytest
from support import COMPILE, report_of

from unstick.blame.bystanders import Aside
from unstick.source.edits import Edit

TREE = """\
__device__ __forceinline__ float wave(float x, float y) { return __fdiv_rn(x, y + 1.5f) + __fsqrt_rn(x * x + y); }
template <int N> __device__ __forceinline__ float tree(float x, float y) {
    if constexpr (N == 0) return wave(x, y); else return tree<N - 1>(tree<N - 1>(x, y), x);
}
__global__ void guilty(float* v) { *v = tree<12>(v[1], v[2]); }
"""
MATHS = ("erfinv", "tgamma", "lgamma", "j0", "y1", "normcdfinv", "erfcx", "tan")


def ordinary(kernels, calls):
    steps = "".join(f"    x += {MATHS[at % len(MATHS)]}(x * {at + 2});\n" for at in range(calls))
    return "".join(
        f"__global__ void plain{k}(double* v) {{\n    double x = v[{k}];\n{steps}    *v = x;\n}}\n"
        for k in range(kernels)
    )


def test_a_cause_among_costly_kernels_is_named_and_mended(project):
    (project / "a.cu").write_text(TREE + ordinary(8, 8))
    report = report_of("fix", "--slow-time", "3s", "--", *COMPILE, "-c", "a.cu")
    (finding,) = report["why"]["findings"]
    assert (finding["function"], finding["multiplier"], finding["confirmed"]) == ("wave", 2**12, True)
    assert "leaving out 8 other kernels" in finding["evidence"]
    best = report["best"]
    assert best["confirmed"] and best["remedy"] == "out_of_line" and "return;" not in best["patch"]
    assert len(best["after"]["kernels"]) == 9
    patches = [it for it in report["alternatives"] if it["patch"]]
    assert patches and all(len(it["after"]["kernels"]) == 1 for it in patches)


def test_a_crowd_does_not_hide_the_kernel_that_stands_out(project):
    (project / "a.cu").write_text(TREE + ordinary(20, 8))
    findings = report_of("why", "--slow-time", "3s", "--", *COMPILE, "-c", "a.cu")["findings"]
    assert [finding["cause"] for finding in findings] == ["inlining", "many_kernels"]


def test_a_cause_is_named_beside_exported_functions_that_cannot_be_emptied(project):
    table = "__global__ void guilty(int* v) { int seen[60000] = {1}; seen[v[1]]++; *v = seen[v[2]]; }\n"
    (project / "a.cu").write_text(table + ordinary(8, 22).replace("__global__", "__device__"))
    findings = report_of("why", "--slow-time", "3s", "--", *COMPILE, "-dc", "a.cu")["findings"]
    assert [(finding["cause"], finding["line"]) for finding in findings] == [("large_initialiser", 1)]


def test_a_few_ordinary_kernels_have_no_guilty_line(project):
    (project / "a.cu").write_text(ordinary(8, 24))
    findings = report_of("why", "--slow-time", "2s", "--", *COMPILE, "-c", "a.cu")["findings"]
    assert [(finding["cause"], finding["multiplier"]) for finding in findings] == [("many_kernels", 8)]


@pytest.mark.parametrize(("start", "kept"), [(0, 1), (20, 2)])
def test_a_patch_is_tried_as_it_is_where_it_rewrites_a_kernel_that_was_set_aside(start, kept):
    patch = Edit("a.cu", start, start + 10, b"new")
    edits = Aside((Edit("a.cu", 5, 5, b" return;"),)).added_to((patch,))
    assert patch in edits and len(edits) == kept
