"""On a machine with a GPU: occupancy against the driver's, and what `compare` and `fix --max-registers` measure.

Usage: python benchmarks/compare_gpu.py [ARCH]
"""

import ctypes
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

from unstick.toolchains import ptxas
from unstick.toolchains.occupancy import occupancy

EXAMPLES = Path(__file__).parents[1] / "examples"
TIMED = ["--run", "{output}", "--time-pattern", "kernel_ms ([0-9.]+)"]
MAX_THREADS, MAX_DYNAMIC_SHARED = 0, 8  # CUfunction_attribute


def kernels_of_many_sizes():
    shapes = itertools.product((4, 20, 28, 44, 52, 66, 76, 90, 110, 150, 200, 240), (0, 700, 9000), (0, 1, 5))
    for at, (live, shared, barriers) in enumerate(shapes):
        bounds = "__launch_bounds__(192) " * (at % 7 == 0)
        barrier = f'asm volatile("bar.sync {barriers - 1};");' if barriers else ""
        staged = f"__shared__ volatile float s[{shared}]; s[threadIdx.x] = *p; p[1] = s[5];" if shared else ""
        yield f"""extern "C" __global__ void {bounds}k{at}(volatile float* p) {{
            float held[{live}]; {staged}
            _Pragma("unroll") for (int i = 0; i < {live}; i++) held[i] = p[i];
            {barrier}
            _Pragma("unroll") for (int i = 0; i < {live}; i++) p[i] = held[i];
        }}"""


def against_the_driver(arch):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cu").write_text("\n".join(kernels_of_many_sizes()))
        command = ["nvcc", f"-arch={arch}", "-cubin", "-Xptxas", "-v", "k.cu"]
        printed = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
        image = Path(folder, "k.cubin").read_bytes()
    kernels = ptxas.read_kernels(printed, image)
    print(f"{len(kernels)} kernels with {len({kernel.registers for kernel in kernels})} register counts", flush=True)
    driver = ctypes.CDLL("libcuda.so.1")
    context, module, function, answer = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int()

    def call(name, *arguments):
        if status := getattr(driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with {status}")

    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), image)
    tried, wrong = 0, []
    for kernel in kernels:
        call("cuModuleGetFunction", ctypes.byref(function), module, kernel.symbol.encode())
        call("cuFuncSetAttribute", function, MAX_DYNAMIC_SHARED, 60_000)
        call("cuFuncGetAttribute", ctypes.byref(answer), MAX_THREADS, function)
        if answer.value != occupancy(kernel).largest_block:
            wrong.append((kernel, "largest block", answer.value))
        sizes = [size for size in (1, 33, 100, *range(32, 1025, 32)) if size <= (kernel.max_threads or size)]
        for size, dynamic in itertools.product(sizes, (0, 1000, 20_000, 60_000)):
            query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
            call(query, ctypes.byref(answer), function, size, ctypes.c_size_t(dynamic))
            tried += 1
            if answer.value != (ours := occupancy(kernel, size, dynamic).blocks):
                wrong.append((kernel, size, dynamic, answer.value, ours))
    print(f"{tried} configurations and {len(kernels)} largest blocks; {len(wrong)} differ", *wrong[:5], sep="\n")


def show(verb, options, arch, *words):
    command = ["unstick", verb, *options, *TIMED, "--", "nvcc", "-std=c++17", f"-arch={arch}", *words]
    print("\n$", *command, flush=True)
    subprocess.run(command, cwd=EXAMPLES, check=False)


if __name__ == "__main__":
    architecture = sys.argv[1] if sys.argv[1:] else "sm_90"
    show("compare", ["--flags=--restrict", "--no-lines"], architecture, "window_weights.cu")
    show("fix", ["--max-registers", "32"], architecture, "--restrict", "window_weights.cu")
    show("fix", ["--max-registers", "32"], architecture, "median.cu")
    against_the_driver(architecture)
