#!/usr/bin/env python3
"""Every verb through the command line and the API, from an empty cache, on an input and on one ten times as large."""

import argparse
import os
import tempfile
import time
from contextlib import chdir

from cases import COMPILE, UNSTICK, timed
from compare import KERNEL

import unstick

# A recursive transform on an array in registers. No search was tuned to it.
TRANSFORM = """
template <int N> __device__ __forceinline__ void transform(double* x, double phase) {{
    if constexpr (N > 1) {{
        transform<N / 2>(x, 2 * phase);
        transform<N / 2>(x + N / 2, 2 * phase + 1);
#pragma unroll
        for (int k = 0; k < N / 2; k++) {{
            double a = x[k], b = x[k + N / 2] * cos(phase * (k + 1));
            x[k] = a + b, x[k + N / 2] = a - b;
        }}
    }}
}}
template <int Pass> __device__ __forceinline__ void repeat(double* x) {{
    transform<32>(x, x[Pass % 32]);
    if constexpr (Pass > 1) repeat<Pass - 1>(x);
}}
__global__ void spectrum(double* data) {{
    double x[32];
    for (int k = 0; k < 32; k++) x[k] = data[32 * threadIdx.x + k];
    repeat<{passes}>(x);
    for (int k = 0; k < 32; k++) data[32 * threadIdx.x + k] = x[k];
}}
"""
MAKEFILE = f"all: $(patsubst %.cu,%.o,$(wildcard *.cu))\n%.o: %.cu\n\t@{' '.join(COMPILE)} -c $<\n"


def written(name, text):
    with open(name, "w") as file:
        file.write(text)
    return [*COMPILE, "-c", name]


def kernels(scale):
    return written("k.cu", "".join(KERNEL.format(at=at, width=4 + at % 40) for at in range(20 * scale)))


def slow_kernel(scale):
    return written("k.cu", TRANSFORM.format(passes=16 * scale))


def project(scale):
    for at in range(2 * scale):
        written(f"k{at}.cu", KERNEL.format(at=at, width=32))
    written("Makefile", MAKEFILE)
    return ["make", "-j2"]


# Its input, and its options on the command line and in the API.
VERBS = {
    "guard": (kernels, [], {}),
    "build": (project, ["build"], {}),
    "why": (slow_kernel, ["why"], {}),
    "fix": (slow_kernel, ["fix"], {}),
    "reduce": (kernels, ["reduce", "--registers", "30"], {"registers": 30}),
    "compare": (kernels, ["compare", "--flags=--use_fast_math"], {"flags": ["--use_fast_math"]}),
    "check": (kernels, ["check", "--update"], {"update": True}),
}


def measure(verb, scale, way):
    make_input, words, keywords = VERBS[verb]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as storage, chdir(folder):
        os.environ |= {"UNSTICK_CACHE": f"{storage}/cache", "UNSTICK_STATE": f"{storage}/state"}
        command, started = make_input(scale), time.monotonic()
        if way == "API":
            report = getattr(unstick, verb)(command, **keywords)
            assert make_input is not slow_kernel or report.verdict == "slow"
        elif way == "CLI":
            timed([*UNSTICK, *words, "--", *command], folder)[1].check_returncode()
        elif make_input is slow_kernel:
            return "not run"
        else:
            timed(command, folder)[1].check_returncode()
        return f"{time.monotonic() - started:.1f} s"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("verbs", nargs="*", default=list(VERBS))
    for verb in parser.parse_args().verbs:
        for scale in (1, 10):
            figures = (f"{way} {measure(verb, scale, way)}" for way in ("plain command", "CLI", "API"))
            print(f"{verb} x{scale}: {', '.join(figures)}", flush=True)
