"""Compile commands and programs for the tests of the compilers other than nvcc."""

import functools
import glob
import importlib
import importlib.util
import subprocess
import sys
from pathlib import Path

from support import EXAMPLES, lacking, tool

from unstick.toolchains.launch import find_program

TREE = (EXAMPLES / "inline_tree.cl").read_text()
HEALTHY = "kernel void twice(global float* values) { values[get_global_id(0)] *= 2; }\n"
# No compiler gets through this one: 65,536 copies of falloff().
ENDLESS = TREE.replace(
    "__kernel void scale",
    "".join(
        f"HELPER float {outer}(float r, float s) {{ return {inner}({inner}({inner}({inner}(r, s), s), s), s); }}\n"
        for outer, inner in (("hour", "runge_kutta"), ("day", "hour"), ("year", "day"))
    )
    + "__kernel void scale",
).replace("runge_kutta(runge_kutta(runge_kutta(runge_kutta(in", "year(year(year(year(in")

_RUN = """
import sys, numpy, pyopencl as cl
queue = cl.CommandQueue(context := cl.create_some_context(interactive=False))
given = numpy.linspace(0.5, 1.5, 4096, dtype=numpy.float32)
for path in sys.argv[2:]:
    flags = cl.mem_flags.COPY_HOST_PTR
    buffers = [cl.Buffer(context, flags, hostbuf=given) for _ in range(2)]
    source = "#pragma OPENCL FP_CONTRACT OFF\\n" + open(path).read()
    cl.Kernel(cl.Program(context, source).build(), sys.argv[1])(queue, (4,), (1,), *buffers)
    cl.enqueue_copy(queue, result := numpy.empty_like(given), buffers[1])
    assert numpy.isfinite(result).all() and (result != given).any()
    print(result.tobytes().hex())
"""


def _file(pattern, package):
    return next(iter(glob.glob(pattern)), None) or lacking(package)


def amd(arch="gfx1030"):
    """Debian's device libraries are for version 4 of the code object."""
    libraries = Path(_file("/usr/lib/*/amdgcn/bitcode/ocml.bc", "rocm-device-libs")).parent
    target = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={arch}", "-mcode-object-version=4"]
    return [tool("clang-22"), "-x", "cl", "-cl-std=CL2.0", *target, "-O3", f"--rocm-device-lib-path={libraries}"]


def cayman():
    library = ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", _file("/usr/lib/clc/cayman-r600--.bc", "libclc-22")]
    return [tool("clang-22"), "-x", "cl", "-target", "r600--", "-mcpu=cayman", "-O3", *library]


def need_module(name):
    return importlib.util.find_spec(name) or lacking(name)


@functools.cache
def _works(program, *arguments):
    return subprocess.run([find_program(program), "--describe", *arguments], capture_output=True).returncode == 0


def need_pocl():
    return _works("opencl", "--device=portable") or lacking("PoCL and pyopencl")


def need_nvrtc():
    return _works("nvrtc") or lacking("NVRTC")


def results_on_pocl(kernel, *paths):
    """What each program leaves in its second buffer, bit for bit."""
    need_pocl()
    done = subprocess.run([sys.executable, "-c", _RUN, kernel, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def example(script, *arguments):
    return subprocess.run([sys.executable, EXAMPLES / script, *arguments], capture_output=True, text=True).stdout


def blamed(report):
    finding = report["findings"][0]
    assert finding["confirmed"]
    return finding["cause"], finding["function"], Path(finding["file"]).name, finding["line"]
