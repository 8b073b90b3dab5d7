"""NVRTC: as a command, from Python, under CuPy, and inside a C++ program."""

import re
import subprocess
import sysconfig
from pathlib import Path

import pytest
from opencl_support import blamed, example, need_module, need_nvrtc
from support import report_of, tool, unstick

import unstick as api

TREE = example("port.py", "inline_tree.cu", "nvrtc")
TEMPLATE = '#include "parts/scale.h"\ntemplate <class T> __global__ void twice(T* values) { *values *= SCALE; }'
HOST = r"""
#include <fstream>
#include <iterator>
#include <nvrtc.h>
#include <string>
int main() {
    std::ifstream file("tree.cu");
    std::string header(std::istreambuf_iterator<char>(file), {});
    const char *headers[] = {header.c_str()}, *names[] = {"solver/tree.h"}, *options[] = {"-arch=sm_90", "-DSIZE=40"};
    nvrtcProgram program;
    nvrtcCreateProgram(&program, "#include <solver/tree.h>", "jit.cu", 1, headers, names);
    return nvrtcCompileProgram(program, 2, options);
}
"""


@pytest.fixture(autouse=True)
def nvrtc():
    need_nvrtc()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("inline_tree.cu", ("inlining", "falloff", "a.cu", 8)),
        ("unroll_nest.cu", ("unrolling", "normalise", "a.cu", 19)),
    ],
)
def test_the_examples_are_diagnosed_and_fixed(project, name, expected):
    (project / "a.cu").write_bytes(b"\xef\xbb\xbf" + example("port.py", name, "nvrtc").encode())
    report = report_of("fix", "--slow-time", "2s", "--", "nvrtc", "a.cu", "-arch", "sm_90", "-std=c++17")
    assert report["why"]["stage"] == "NVRTC" and blamed(report["why"]) == expected
    assert report["best"]["confirmed"] and report["best"]["patch"]
    assert all(kernel["registers"] for kernel in report["best"]["after"]["kernels"])


def test_the_guard_writes_the_output_or_passes_the_errors_on(project):
    (project / "a.cu").write_text('extern "C" __global__ void idle() { WORK; }')
    assert unstick("nvrtc", "a.cu", "-D", "WORK=", "-o", "a.ptx").returncode == 0
    assert ".entry idle" in (project / "a.ptx").read_text()
    rejected, wrong = unstick("nvrtc", "a.cu"), unstick("nvrtc", "a.cu", "--no-such-option")
    assert rejected.returncode == 1 and 'a.cu(1): error: identifier "WORK"' in rejected.stderr
    assert wrong.returncode == 2 and "--no-such-option" in wrong.stderr


def test_python_gets_the_binary_with_its_lowered_names_or_the_log(project):
    headers = {"parts/scale.h": "#define SCALE 2"}
    built = api.compile_nvrtc(TEMPLATE, ["-arch=sm_90"], headers=headers, name_expressions=["twice<float>"])
    assert built.binary.startswith(b"\x7fELF") and built.lowered_names == {"twice<float>": "_Z5twiceIfEvPT_"}
    with pytest.raises(api.CompileError, match=r"parts/scale\.h"):
        api.compile_nvrtc(TEMPLATE)
    with pytest.raises(api.UsageError, match="relative name"):
        api.compile_nvrtc(TEMPLATE, headers={str(project / "scale.h"): ""})
    assert not list(project.iterdir())


def test_cupy_compiles_under_the_guard(project, monkeypatch):
    need_module("cupy")
    from cupy.cuda import compiler

    # CuPy keeps this answer for each GPU, and so needs one.
    monkeypatch.setattr(compiler, "_get_arch_for_options_for_nvrtc", lambda arch: (f"-arch=sm_{arch}", "cubin"))
    source = "template <class T> __global__ void twice(T* values) { *values *= 2; }"
    unguarded = compiler._NVRTCProgram
    with api.guard_cupy(max_time=60):
        binary, names = compiler.compile_using_nvrtc(source, arch="90", name_expressions=["twice<int>"])
        with pytest.raises(compiler.CompileException, match="undefined"):
            compiler.compile_using_nvrtc("__global__ void k() { missing; }", arch="90")
    assert binary.startswith(b"\x7fELF") and names == {"twice<int>": "_Z5twiceIiEvPT_"}
    with api.guard_cupy(max_time=1), pytest.raises(api.BuildStoppedError, match="time limit"):
        compiler.compile_using_nvrtc(TREE, ("-DSIZE=40", "--std=c++17"), arch="90")
    assert compiler._NVRTCProgram is unguarded


def test_a_program_that_calls_nvrtc_is_stopped_and_explained(project):
    toolkit = Path(sysconfig.get_path("purelib"), "nvidia/cu13")
    (project / "tree.cu").write_text(TREE)
    (project / "host.cpp").write_text(HOST)
    linking = [toolkit / "lib/libnvrtc.so.13", f"-Wl,-rpath,{toolkit}/lib,--disable-new-dtags"]
    subprocess.run([tool("g++"), "host.cpp", f"-I{toolkit}/include", *linking, "-o", "host"], check=True)
    stopped = unstick("build", "--max-compile-time", "1s", "--", "./host")
    assert stopped.returncode == 124, stopped.stderr
    (project / "tree.cu").unlink()
    report = report_of("why", "--slow-time", "2s", "--saved", re.search(r"why --saved (\w+)", stopped.stderr)[1])
    assert blamed(report) == ("inlining", "falloff", "tree.h", 8)
