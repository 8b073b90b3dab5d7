"""The cost of `compare`'s report on 200 kernels beside cuxray's, and how steady `check` is on a busy machine.

Usage: python benchmarks/compare.py report [CUXRAY]     cuxray needs nvdisasm and cuobjdump on PATH
       python benchmarks/compare.py check [RUNS]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
NVCC = ["nvcc", "-std=c++17", "-arch=sm_90"]
KERNEL = """__global__ void filter{at}(const float* in, float* out) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float taps[{width}], sum = 0;
#pragma unroll
    for (int k = 0; k < {width}; k++) sum += taps[k] = in[i + k * {at}];
#pragma unroll
    for (int k = 0; k < {width}; k++) out[i * {width} + k] = taps[k] * __expf(sum - taps[k]);
}}
"""


def seconds(*command):
    started = time.monotonic()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started


def report(cuxray="cuxray"):
    Path("k.cu").write_text("".join(KERNEL.format(at=at, width=4 + at % 40) for at in range(200)))
    compile_time = seconds(*NVCC, "-cubin", "-lineinfo", "k.cu")
    peer = [cuxray, "report", "k.cubin", "--threads", "256", "--no-cache"]
    full, fast = seconds(*peer), seconds(*peer, "--fast")
    ours = ["unstick", "compare", "--json", "report.json"]
    command = ["--", *NVCC, "-cubin", "k.cu"]
    first = seconds(*ours, "--no-lines", *command)
    print(f"nvcc {compile_time:.2f} s; unstick with its compile {first:.2f} s")
    print(f"cuxray report {full:.2f} s; with --fast, which skips liveness, {fast:.2f} s")
    # From here on the plain compile is in the cache. Registers by line need one more, with line information.
    for options, peer_time, compiling in ((["--no-lines"], fast, 0), ([], full, 0), (["--lines"], full, compile_time)):
        taken = seconds(*ours, *options, *command) - compiling
        read = len(json.loads(Path("report.json").read_text())["pressure"])
        print(f"unstick, with lines for {read:3} kernels: {taken:.2f} s, {taken / peer_time:.2f} of cuxray's")


def check(runs=50):
    command = ["--", *NVCC, "-c", str(EXAMPLES / "median.cu"), "-DSIZE=5"]
    subprocess.run(["unstick", "check", "--update", *command], check=True)
    burners = [subprocess.Popen(["sha256sum", "/dev/zero"]) for _ in os.sched_getaffinity(0)]
    try:
        statuses = [
            subprocess.call(["unstick", "check", *command], stdout=subprocess.DEVNULL) for _ in range(int(runs))
        ]
        larger = subprocess.call(["unstick", "check", *command[:-1], "-DSIZE=7"])
    finally:
        for burner in burners:
            burner.kill()
    print(f"passed {statuses.count(0)} of {runs} with {len(burners)} cores busy; SIZE 7 exits with {larger}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ |= {"UNSTICK_CACHE": f"{folder}/cache", "CUXRAY_CACHE": f"{folder}/cuxray", "CUXRAY_NO_FETCH": "1"}
        {"report": report, "check": check}[sys.argv[1]](*sys.argv[2:])
