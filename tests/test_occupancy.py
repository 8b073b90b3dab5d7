"""Occupancy against NVIDIA's own calculator, and resources against ptxas's own figures."""

import random
import re
import subprocess
from pathlib import Path

from compare_support import HOARD, install, kernel_of  # noqa: F401 - a fixture
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import COMPILE, NVCC, report_of, tool

from unstick.toolchains.base import Kernel
from unstick.toolchains.occupancy import GPUS, occupancy

# The limits of each GPU come from the toolkit too, and not from the table under test.
REFERENCE = """
#include <cstdio>
#include <cuda/devices>
#include <cuda_occupancy.h>
extern "C" const char* cudaGetErrorString(cudaError_t) { return ""; }
int main() {
    int capability, registers, shared, dynamic, barriers, threads;
    while (scanf("%d %d %d %d %d %d", &capability, &registers, &shared, &dynamic, &barriers, &threads) == 6) {
        // sm_72 and sm_101 have the multiprocessors of sm_70 and sm_110.
        int alike = capability == 72 ? 70 : capability == 101 ? 110 : capability;
        auto traits = cuda::arch_traits_for(cuda::compute_capability{alike});
        cudaOccDeviceProp gpu;
        gpu.computeMajor = capability / 10, gpu.computeMinor = capability % 10;
        gpu.maxThreadsPerBlock = traits.max_threads_per_block;
        gpu.maxThreadsPerMultiprocessor = traits.max_threads_per_multiprocessor;
        gpu.regsPerBlock = traits.max_registers_per_block;
        gpu.regsPerMultiprocessor = traits.max_registers_per_multiprocessor;
        gpu.sharedMemPerBlock = traits.max_shared_memory_per_block;
        gpu.sharedMemPerMultiprocessor = traits.max_shared_memory_per_multiprocessor;
        gpu.sharedMemPerBlockOptin = traits.max_shared_memory_per_block_optin;
        gpu.reservedSharedMemPerBlock = traits.reserved_shared_memory_per_block;
        gpu.warpSize = 32, gpu.numSms = 1;
        cudaOccFuncAttributes kernel;
        kernel.maxThreadsPerBlock = 1024, kernel.numRegs = registers, kernel.sharedSizeBytes = shared;
        kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, kernel.maxDynamicSharedSizeBytes = dynamic;
        kernel.numBlockBarriers = barriers;
        cudaOccDeviceState state;
        cudaOccResult result;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &gpu, &kernel, &state, threads, dynamic)) return 1;
        printf("%d %u\\n", result.activeBlocksPerMultiprocessor, result.limitingFactors);
    }
}
"""
LIMITERS = {"warps": 1, "registers": 2, "shared memory": 4, "blocks": 8, "barriers": 16}


def test_occupancy_equals_the_toolkit_s_calculator(project, install):  # noqa: F811
    old, new = install("12.9"), install("13.5")
    headers = Path(new.nvcc).parents[1] / "include"
    (project / "reference.cpp").write_text(REFERENCE)
    subprocess.run([tool("g++"), "-std=c++17", f"-I{headers}", f"-I{headers}/cccl", "reference.cpp"], check=True)
    codes = "".join(subprocess.check_output([it.nvcc, "--list-gpu-code"], text=True) for it in (old, new))
    capabilities = sorted(set(map(int, re.findall(r"sm_(\d+)", codes))))
    pick = random.Random(6)
    cases = [
        (
            capability,
            pick.choice((pick.randint(1, 64), pick.randint(1, 255))),
            pick.choice((0, pick.randint(1, 4096), pick.randint(1, 49152))),
            pick.choice((0, 0, 0, pick.randint(1, 200_000))),
            pick.choice((0, 1, pick.randint(2, 16))),
            pick.choice((32 * pick.randint(1, 8), 32 * pick.randint(1, 32), pick.randint(1, 1100))),
        )
        for capability in capabilities
        for _ in range(1000)
    ]
    lines = "".join(" ".join(map(str, case)) + "\n" for case in cases)
    answers = subprocess.check_output("./a.out", input=lines, text=True).splitlines()
    assert len(cases) >= 20_000
    for case, answer in zip(cases, answers, strict=True):
        capability, registers, shared, dynamic, barriers, threads = case
        kernel = Kernel("k", "k", f"sm_{capability}", registers, shared=shared, barriers=barriers)
        ours = occupancy(kernel, threads, dynamic)
        blocks, limiters = map(int, answer.split())
        assert ours.blocks == blocks, case
        # The calculator leaves a limiter marked when barriers then lower the result.
        assert sum(map(LIMITERS.get, ours.limiters)) == limiters or "barriers" in ours.limiters, case


@given(st.sampled_from(sorted(GPUS)), st.integers(1, 255), st.integers(0, 49152), st.integers(1, 1024))
def test_the_next_step_and_the_largest_block_are_the_very_edges(capability, registers, shared, threads):
    kernel = Kernel("k", "k", f"sm_{capability}", registers, shared=shared)
    now = occupancy(kernel, threads)
    assert occupancy(kernel, now.largest_block).blocks and not occupancy(kernel, now.largest_block + 1).blocks
    if step := now.next_step:
        stepped = replace(kernel, registers=step.registers or registers, shared=step.shared or shared)
        assert occupancy(stepped, threads).percent == step.percent > now.percent
        for figure in ("registers", "shared"):
            if getattr(step, figure):
                one_over = replace(stepped, **{figure: getattr(step, figure) + 1})
                assert occupancy(one_over, threads).blocks == now.blocks


def test_spills_and_stack_are_ptxas_s_own(project):
    (project / "k.cu").write_text(
        HOARD + "__global__ void __launch_bounds__(96) table(int* p) {\n"
        "    __shared__ int s[300]; int a[400];\n"
        "    for (int i = 0; i < p[1]; i++) a[i] = p[i];\n"
        "    s[threadIdx.x] = a[*p]; __syncthreads(); *p = s[7];\n}\n"
    )
    words = [*COMPILE[1:], "-DHELD=60", "-maxrregcount=32", "-cubin", "k.cu"]
    printed = subprocess.run([NVCC, *words, "-Xptxas", "-v"], capture_output=True, text=True, check=True).stderr
    (build,) = report_of("compare", "--no-lines", "--", "nvcc", *words)["builds"]
    for kernel in build["kernels"]:
        own = (
            f"{kernel['stack']} bytes stack frame, {kernel['spill_stores']} bytes spill stores, {kernel['spill_loads']}"
        )
        assert re.search(rf"for {kernel['symbol']}\s+{own} .*\n.*Used {kernel['registers']} registers", printed)
    assert kernel_of(build, "hoard")["spill_stores"] > 0
    table = kernel_of(build, "table")
    assert (table["stack"], table["spill_stores"], table["shared"], table["barriers"]) == (1600, 0, 1200, 1)
    assert (table["max_threads"], table["occupancy"]["block_size"], table["occupancy"]["largest_block"]) == (96, 96, 96)
