"""clang: OpenCL C for AMD GPUs old and new, and CUDA."""

import base64
import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from opencl_support import ENDLESS, HEALTHY, TREE, amd, blamed, cayman, example, results_on_pocl
from support import lacking, report_of, snapshot, tool, unstick

from unstick.llvm.dump import running_pass
from unstick.llvm.outline import read_outline
from unstick.toolchains import clang
from unstick.toolchains.launch import CLANG_STAGES

QUICK = ["--slow-time", "2s"]


def outline_of(project, source, *options):
    (project / "a.cl").write_text(source)
    front_end = ["-cc1", "-triple", "amdgcn-amd-amdhsa", "-O2", "-finclude-default-header", "-fdeclare-opencl-builtins"]
    command = [tool("clang-22"), *front_end, *clang.OUTLINE_OPTIONS, *options, "a.cl", "-o", "-"]
    return read_outline(subprocess.run(command, capture_output=True, check=True).stdout, inlines_all=False)


def test_the_outline_has_loops_with_their_counts_and_calls_with_their_lines(project):
    outline = outline_of(
        project,
        """int limit(void) { return 6 * 2; }
        float sum(global float* in, int count) {
            float total = 0;
            for (int i = 0; i < count; i += 2) total += in[i];
            return total;
        }
        float unused(float x) { return x; }
        kernel void run(global float* io, int unknown) {
            for (uint stride = 256; stride > 0; stride >>= 1)
                for (int j = limit(); j != 0; j--) io[j] += sum(io, 40);
            #pragma unroll 1
            for (int k = 0; k < unknown; k++) io[k] = sum(io, 8);
            int n = 0;
            do if (n < 3) io[n] = 0; while (++n < 5);
            for (int k = 0;; k++) if (k == 70) break;
        }""",
    )
    assert set(outline) == {"run", "sum", "limit"}
    loops = [(it.place.line, it.trips, it.parent, it.rolled) for it in outline["run"].loops]
    assert loops == [
        (9, 9, -1, False),
        (10, 12, 0, False),
        (12, None, -1, True),
        (14, 5, -1, False),
        (15, 70, -1, False),
    ]
    assert [(it.callee, it.place.line, it.loop) for it in outline["run"].calls] == [
        ("limit", 10, 0),
        ("sum", 10, 1),
        ("sum", 12, 2),
    ]
    assert outline["sum"].loops[0].trips == 20
    assert outline["run"].is_kernel and outline["sum"].inlined_up_to and not outline["limit"].inlined_up_to


@pytest.mark.parametrize(
    ("dump", "expected"),
    [
        (
            "2.\tRunning pass 'Function Pass Manager' on module 'a'.\n3.\tRunning pass 'Greedy' on function '@k'",
            "Greedy",
        ),
        (
            '1.\tRunning pass "function(sroa,gvn<>)" on module "a"\n2.\tRunning pass "gvn<>" on function "k"',
            "gvn",
        ),
        ("2.\tOptimizer\nlibLLVM-15.so.1(_ZN4llvm7GVNPass3runERNS_8FunctionE+0x207)", "GVNPass"),
        ("error: expected ';'", None),
    ],
)
def test_the_running_pass_is_read_from_a_stack_dump(dump, expected):
    assert running_pass(dump) == expected


def test_fix_on_rdna_names_the_line_and_keeps_the_results(project):
    """The helpers are only `inline`, which in C leaves no function to call."""
    (project / "my kernels").mkdir()
    helpers, kernels = TREE.replace("static inline", "inline").replace("__kernel", "kernel").split("kernel void", 1)
    (project / "my kernels/helpers.h").write_bytes(helpers.replace("\n", "\r\n").encode())
    (project / "tree.cl").write_text(f"#include <helpers.h>\nkernel void{kernels}".replace("__global", "global"))
    command = [*amd(), "-I", "my kernels", "-MD", "-MF", "tree.d", "-save-temps", "tree.cl", "-o", "tree.hsaco"]
    before = snapshot(project)
    report = report_of("fix", *QUICK, "--", *command)
    assert snapshot(project) == before
    assert report["why"]["stage"] in ("LLVM optimiser", "LLVM code generator") and report["why"]["llvm_pass"]
    assert blamed(report["why"]) == ("inlining", "falloff", "helpers.h", 4)
    assert report["why"]["findings"][0]["multiplier"] == 1024
    kernel = next(it for it in report["best"]["after"]["kernels"] if it["name"] == "integrate")
    assert kernel["registers"] > 8 and kernel["scalar_registers"] > 8 and 0 < kernel["occupancy"] <= 16
    assert report["best"]["confirmed"] and "+static __attribute__((noinline)) HELPER" in report["best"]["patch"]
    subprocess.run([tool("patch"), "-p1", "--binary"], input=base64.b64decode(report["patch"]), check=True)
    (project / "patched.cl").write_text((project / "my kernels/helpers.h").read_text() + "kernel void" + kernels)
    (project / "plain.cl").write_text(TREE.replace("always_inline", "noinline"))
    assert len(set(results_on_pocl("integrate", "plain.cl", "patched.cl"))) == 1


def test_on_cayman_calls_become_loops_with_the_same_results(project):
    (project / "tree.cl").write_text(TREE)
    (project / "plain.cl").write_text(TREE.replace("always_inline", "noinline"))
    report = report_of("fix", *QUICK, "--apply", "--", *cayman(), "-S", "tree.cl")
    assert blamed(report["why"]) == ("inlining", "falloff", "tree.cl", 4)
    assert report["best"]["remedy"] == "repeated_calls" and report["best"]["confirmed"]
    assert not any("noinline" in fix["patch"] for fix in (report["best"], *report["alternatives"]))
    assert all(kernel["registers"] for kernel in report["best"]["after"]["kernels"])
    assert "4 calls of runge_kutta() at line 32" in "".join(report["notes"])
    original, patched = results_on_pocl("integrate", "plain.cl", "tree.cl")
    assert original == patched


def test_the_cause_is_found_among_seven_thousand_lines(project):
    (project / "renderer.cl").write_text(example("renderer.py"))
    report = report_of("why", "--slow-time", "6s", "--", *amd("gfx906"), "-c", "renderer.cl")
    assert blamed(report) == ("inlining", "lattice", "renderer.cl", 8)
    assert report["findings"][0]["kernel"] == "trace"


def test_compare_shows_the_resources_of_gcn_beside_rdna(project):
    (project / "a.cl").write_text(
        "kernel void pick(global int* io) { int a[64]; for (int i = 0; i < 64; i++) a[i * io[0] % 64] = io[i];"
        " io[0] = a[io[1]]; }"
    )
    report = report_of("compare", "--flags", "-mcpu=gfx906", "--flags", "-mcpu=gfx1030", "--", *amd(), "-c", "a.cl")
    (gcn,), (rdna,) = (build["kernels"] for build in report["builds"][-2:])
    assert (gcn["arch"], rdna["arch"]) == ("gfx906", "gfx1030")
    assert all(it["registers"] and it["scalar_registers"] and it["waves"] and it["stack"] >= 256 for it in (gcn, rdna))


def test_the_guard_stops_clang_and_passes_a_healthy_compile_through(project):
    (project / "tree.cl").write_text(ENDLESS)
    (project / "fine.cl").write_text(HEALTHY)
    stopped = unstick("--max-time", "1s", *amd(), "-c", "tree.cl")
    assert stopped.returncode == 124 and "Stuck in clang for gfx1030" in stopped.stderr
    assert unstick(*amd(), "-c", "fine.cl").returncode == 0
    assert sorted(path.name for path in project.glob("*.o*")) == ["fine.o"]
    assert report_of("why", "--", *amd(), "-c", "fine.cl")["verdict"] == "healthy"


def test_wrong_calls_name_their_cause(project):
    (project / "bad.cl").write_text("kernel void k() { missing; }")
    (project / "host.c").write_text("int main() {}")
    broken, host = unstick("why", "--", *amd(), "-c", "bad.cl"), unstick("why", "--", tool("clang-22"), "host.c")
    assert broken.returncode == 2 and "bad.cl:1:19: error" in broken.stderr
    assert host.returncode == 2 and "no device code" in host.stderr


def test_reduce_gives_an_anonymous_opencl_file(project):
    (project / "tree.cl").write_text(re.sub(r"out\[i\] = .*", "out[i] = falloff(in[i], s);", TREE))
    done = unstick("reduce", "--registers", "10", "--output", "out", "--", *amd(), "-c", "tree.cl")
    assert done.returncode == 0, done.stdout + done.stderr
    text = (project / "out/repro.cl").read_text()
    assert "kernel" in text and not any(name in text for name in ("falloff", "runge", "integrate", "flattens"))
    subprocess.run([*amd(), "-fsyntax-only", "out/repro.cl"], check=True)


def test_cuda_through_clang_is_followed_into_ptxas(project):
    toolkit = Path(sysconfig.get_path("purelib"), "nvidia/cu13")
    if not toolkit.exists():
        lacking("the cuda extra")
    (project / "curand_mtgp32_kernel.h").touch()  # clang includes it, and only cuRAND's users need it
    (project / "tree.cu").write_text(example("port.py", "inline_tree.cu", "nvrtc"))
    target = ["--cuda-gpu-arch=sm_90", f"--cuda-path={toolkit}", "--cuda-device-only"]
    report = report_of("why", "--slow-time", "6s", "--", tool("clang++-22"), *target, "-I.", "-O3", "-c", "tree.cu")
    assert blamed(report) == ("inlining", "falloff", "tree.cu", 8)
    assert [it["stage"] for it in report["stages"]] == [*CLANG_STAGES, "ptxas"]


def test_ptx_is_a_direct_input(project):
    (project / "a.ptx").write_text(".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry idle() { ret; }\n")
    report = report_of("why", "--", "a.ptx")
    assert report["verdict"] == "healthy" and report["command"][1:] == ["-arch=sm_80", "a.ptx"]
