"""Installed OpenCL drivers and ocloc: as commands, from Python, and inside a C++ program."""

import os
import re
import subprocess
import sys

import pytest
from opencl_support import ENDLESS, HEALTHY, TREE, blamed, need_pocl
from support import processes_using, report_of, tool, unstick

import unstick as api
from unstick.source.includes import included

# It opens the loader itself if it is built with -DOPENED, as hashcat does.
HOST = r"""
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <dlfcn.h>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <string>
#ifdef OPENED
#define CL(name) ((decltype(&name))dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))
#else
#define CL(name) name
#endif
int main(int, char** argv) {
    std::ifstream file(argv[1]);
    std::string text(std::istreambuf_iterator<char>(file), {});
    const char* source = text.c_str();
    cl_platform_id platforms[8];
    cl_device_id device;
    CL(clGetPlatformIDs)(8, platforms, nullptr);
    for (int i = 0; CL(clGetDeviceIDs)(platforms[i], CL_DEVICE_TYPE_CPU, 1, &device, nullptr); i++) {}
    cl_context context = CL(clCreateContext)(nullptr, 1, &device, nullptr, nullptr, nullptr);
    cl_program program = CL(clCreateProgramWithSource)(context, 1, &source, nullptr, nullptr);
    std::printf("built: %d\n", CL(clBuildProgram)(program, 0, nullptr, "-D UNUSED=1 -I .", nullptr, nullptr));
    std::fflush(stdout);
    size_t size;
    return CL(clGetProgramInfo)(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr);
}
"""


@pytest.fixture
def pocl(monkeypatch, own_storage):
    need_pocl()
    monkeypatch.setenv("POCL_CACHE_DIR", str(own_storage / "pocl"))


def host_program(project, *flags):
    (project / "host.cpp").write_text(HOST)
    subprocess.run([tool("g++"), "host.cpp", *flags, "-o", "host"], check=True)
    return "./host"


def test_headers_are_found_without_a_preprocessor(project):
    for name in ("lib/quoted.h", "lib/deep/made.cl", "named.h", "lib/near.h"):
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text('#include "near.h"\n#include "quoted.h"' * (name == "lib/quoted.h"))
    (project / "a.cl").write_text('#if 0\n# include "quoted.h"\n#endif\n#include STR(ROOT/made.cl)\n#include NAMED\n')
    found = included(["a.cl"], ["lib"], str(project), {"ROOT": "lib/deep", "NAMED": '"named.h"'})
    assert sorted(found) == ["a.cl", "lib/deep/made.cl", "lib/near.h", "lib/quoted.h", "named.h"]


def test_without_clang_blame_cuts_the_source_down(project):
    (project / "bin").mkdir()
    (project / "tree.cl").write_text(TREE)
    command = [tool("ocloc"), "compile", "-file", "tree.cl", "-device", "tgllp"]
    report = report_of("why", "--slow-time", "2s", "--", *command, env=os.environ | {"PATH": str(project / "bin")})
    assert report["stage"] == "ocloc" and blamed(report)[1:] == ("falloff", "tree.cl", 4)


def test_ocloc_writes_nothing_in_a_search_and_tells_its_kernels(project):
    (project / "a.cl").write_text('#include "b.h"\n')
    (project / "inc").mkdir()
    (project / "inc/b.h").write_text(HEALTHY.replace("2", "BY"))
    command = [tool("ocloc"), "-file", "a.cl", "-options", "-I inc -DBY=3", "--format", "zebin", "-out_dir", "out"]
    report = report_of(
        "compare", "--flags", "-device tgllp", "--flags", "-device dg2", "--", *command, "-device", "dg2"
    )
    assert [[it["name"], it["registers"]] for it in report["builds"][-1]["kernels"]] == [["twice", 128]]
    assert not (project / "out").exists()


def test_compare_builds_on_each_device(project, pocl, monkeypatch):
    monkeypatch.setenv("POCL_DEVICES", "basic pthread")
    (project / "my kernels").mkdir()
    (project / "my kernels/b.h").write_text(HEALTHY)
    (project / "my kernels/a.cl").write_bytes(b'\xef\xbb\xbf// \xe9\r\n#include "b.h"\r\n')
    devices = ["--flags", "--device basic", "--flags", "--device pthread"]
    report = report_of("compare", *devices, "--", "opencl", "my kernels/a.cl")
    kernels = [kernel for build in report["builds"][-2:] for kernel in build["kernels"]]
    assert [(it["name"], it["arch"].partition("-")[0]) for it in kernels] == [("twice", "basic"), ("twice", "pthread")]


def test_wrong_calls_name_their_cause(project, pocl):
    (project / "bad.cl").write_text("\nkernel void k() { missing; }")
    for arguments, cause in (
        (["bad.cl"], "bad.cl:2:19"),
        (["absent.cl"], "cannot find absent.cl"),
        (["bad.cl", "--device", "quantum"], "Portable Computing Language"),
    ):
        done = unstick("why", "--", "opencl", *arguments)
        assert done.returncode == 2 and cause in done.stderr


def test_a_python_program_gets_its_error_at_the_limit_and_goes_on(project, pocl):
    with pytest.raises(api.BuildStoppedError, match="at the time limit of 2") as stopped:
        api.build_opencl(ENDLESS, device="cpu", max_time=2)
    assert stopped.value.stop == "time" and not processes_using(project)
    finding = stopped.value.diagnose(slow_time=4).findings[0]
    assert (finding.function, finding.line, finding.multiplier) == ("falloff", 4, 65536)
    assert api.build_opencl(HEALTHY, "-D UNUSED=1", device="cpu")
    with pytest.raises(api.CompileError, match="missing"):
        api.build_opencl("kernel void k() { missing; }", device="cpu")


def test_pyopencl_builds_under_the_guard(project, pocl):
    script = f"""
import numpy, pyopencl as cl, pyopencl.array, unstick
queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
with unstick.guard_pyopencl(max_time=2):
    try:
        cl.Program(context, {ENDLESS!r}).build()
    except unstick.BuildStoppedError:
        print("stopped")
unstick.guard_pyopencl(max_time=200)
try:
    cl.Program(context, "kernel void k() {{ missing; }}").build()
except cl.RuntimeError:
    print("rejected")
values = cl.array.to_device(queue, numpy.ones(4, numpy.float32))
cl.Program(context, {HEALTHY.replace("2", "BY")!r}).build(["-D", "BY=3"]).twice(queue, (4,), None, values.data)
print((values + 1).get())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["stopped", "rejected", "[4. 4. 4. 4.]"], done.stderr


def test_an_unchanged_program_is_stopped_and_why_answers_from_what_was_saved(project, pocl):
    (project / "tree.cl").write_text(ENDLESS)
    stopped = unstick("build", "--max-compile-time", "2s", "--", host_program(project, "-lOpenCL"), "tree.cl")
    assert stopped.returncode == 124 and "In OpenCL driver for " in stopped.stderr and not processes_using(project)
    (project / "tree.cl").unlink()
    report = report_of("why", "--slow-time", "4s", "--saved", re.search(r"why --saved (\w+)", stopped.stderr)[1])
    assert blamed(report) == ("inlining", "falloff", "program.cl", 4)
    assert report["stage"] == "OpenCL driver" and "-DUNUSED=1" in report["command"]


@pytest.mark.parametrize(("flags", "layers"), [("-DOPENED", True), ("-lOpenCL", False)])
def test_a_build_is_seen_by_the_layer_or_by_the_preloaded_function_alone(project, pocl, flags, layers):
    (project / "a.cl").write_text(HEALTHY)
    command = [*["env", "OPENCL_LAYERS="] * (not layers), host_program(project, flags), "a.cl"]
    (seen,) = report_of("build", "--", *command)["compiles"]
    assert seen["status"] == 0 and seen["stages"][0]["name"] == "OpenCL driver"
    with open(seen["file"]) as saved:
        assert saved.read() == HEALTHY


def test_the_whole_limit_points_to_the_build_whose_code_was_put_off(project, pocl):
    (project / "tree.cl").write_text(TREE)
    stopped = unstick("build", "--max-memory", "260M", "--", host_program(project, "-lOpenCL"), "tree.cl")
    assert stopped.returncode == 137 and stopped.stdout == "built: 0\n"
    assert "last build" in stopped.stderr and "unstick why --saved" in stopped.stderr
