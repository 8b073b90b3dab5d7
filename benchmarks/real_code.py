#!/usr/bin/env python3
"""Holds `why` against a full traced compile on real code, and checks what `fix` offers there."""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from unstick import names

COMPILE = ["nvcc", "-std=c++17", "-arch=sm_90", "-c"]
THRUST = """
#include <thrust/device_vector.h>
#include <thrust/sort.h>
struct Particle { double x, y, z; int cell; };
struct ByRadius {
    __device__ bool operator()(const Particle& a, const Particle& b) const {
        return sqrt(a.x * a.x + a.y * a.y) + sin(a.z) < sqrt(b.x * b.x + b.y * b.y) + sin(b.z);
    }
};
void order(thrust::device_vector<Particle>& particles, thrust::device_vector<float>& keys) {
    thrust::sort(particles.begin(), particles.end(), ByRadius());
    thrust::sort(keys.begin(), keys.end());
}
"""
CUTLASS = """
#include <cutlass/gemm/device/gemm.h>
using namespace cutlass;
template <class T, class Unit, class Arch> using Product =
    gemm::device::Gemm<T, layout::RowMajor, T, layout::ColumnMajor, T, layout::RowMajor, float, Unit, Arch>;
template <class Gemm> void multiply(typename Gemm::Arguments arguments) { Gemm()(arguments); }
using Tensor = Product<half_t, arch::OpClassTensorOp, arch::Sm80>;
using Plain = Product<float, arch::OpClassSimt, arch::Sm80>;
void both(Tensor::Arguments one, Plain::Arguments other) { multiply<Tensor>(one), multiply<Plain>(other); }
"""
GGML_FILES = ["mmvq.cu", "mmvf.cu", "template-instances/mmq-instance-q2_k.cu"]


def traced(command):
    """The compile's time, its costliest stage, and its kernels by cost in cicc and ptxas together."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        subprocess.run([*command, "--time=time.csv", "--fdevice-time-trace=trace"], cwd=folder, check=True)
        seconds = time.monotonic() - started
        rows = list(csv.reader(Path(folder, "time.csv").read_text().splitlines()))[1:]
        stages = {row[1].strip(): float(row[6]) for row in rows if row[1].strip() in ("cudafe++", "cicc", "ptxas")}
        kernels = Counter()
        for event in json.loads(Path(folder, "trace.json").read_bytes())["traceEvents"]:
            if event.get("name") in ("OptFunction", "Optimizing compilation unit"):
                kernels[names.readable(next(iter(event["args"].values())))] += event["dur"] / 1e6
    return seconds, stages, kernels


def judge(title, command, trace, budget):
    seconds, stages, kernels = trace
    with tempfile.TemporaryDirectory() as folder:
        asked = [
            sys.executable,
            "-m",
            "unstick",
            "fix",
            "--jobs",
            "4",
            "--budget",
            budget,
            "--json",
            "-",
            "--",
            *command,
        ]
        done = subprocess.run(asked, cwd=folder, capture_output=True, text=True)
    if not done.stdout:
        return f"{title}: no report\n{done.stderr[-2000:]}"
    report = json.loads(done.stdout)
    why, best = report["why"], report["best"]
    families = Counter()
    for name, cost in kernels.items():
        families[names.template(name)] += cost
    named = why["findings"][0]["kernel"] if why["findings"] else why["kernels"][0]["costliest"]
    ranks = [name for name, _ in kernels.most_common()]
    stages = {stage: round(ms / 1000, 1) for stage, ms in stages.items()}
    rank = ranks.index(named) + 1 if named in ranks else "?"
    causes = [(it["cause"], it["confirmed"]) for it in why["findings"]]
    fix = best and (best["title"], best["after"]["seconds"], best["confirmed"])
    return (
        f"{title}: traced compile {seconds:.0f} s {stages}, costliest {families.most_common(1)[0][0][-60:]}\n"
        f"  why {why['search_seconds']:.0f} s: {why['verdict']}, {why['stage']}, {names.template(named or '')[-60:]}, "
        f"instance ranked {rank} of {len(ranks)}, {causes}\n"
        f"  fix {report['search_seconds']:.0f} s: {fix}\n"
    ) + "".join(f"    | {line[:170]}\n" for line in done.stderr.splitlines()[:30] if line)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cutlass", type=Path, help="CUTLASS's include folder")
    parser.add_argument("--ggml", type=Path, help="ggml's root folder")
    parser.add_argument("--ggml-files", nargs="+", default=GGML_FILES, help="the slowest of these is taken")
    parser.add_argument("--budget", default="300s")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(14) as pool:
        Path(folder, "sort.cu").write_text(THRUST)
        Path(folder, "gemm.cu").write_text(CUTLASS)
        commands = {"Thrust sort": [*COMPILE, f"{folder}/sort.cu"]}
        if options.cutlass:
            commands["CUTLASS GEMM"] = [
                *COMPILE,
                "--expt-relaxed-constexpr",
                f"-I{options.cutlass}",
                f"{folder}/gemm.cu",
            ]
        for name in options.ggml_files if options.ggml else ():
            flags = ["-use_fast_math", "-extended-lambda", f"-I{options.ggml}/include", f"-I{options.ggml}/src"]
            commands[f"ggml {name}"] = [*COMPILE, *flags, f"{options.ggml}/src/ggml-cuda/{name}"]
        traces = dict(zip(commands, pool.map(traced, commands.values()), strict=True))
        print({title: round(trace[0]) for title, trace in traces.items()}, flush=True)
        ggml = sorted((title for title in commands if title.startswith("ggml")), key=lambda title: traces[title][0])
        titles = [title for title in commands if title not in ggml[:-1]]
        for verdict in pool.map(lambda title: judge(title, commands[title], traces[title], options.budget), titles):
            print(verdict, flush=True)


if __name__ == "__main__":
    main()
