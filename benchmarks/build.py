"""`unstick build` against plain make, with the real compiler. Run: python benchmarks/build.py [PART...]

tight      a build with mixed peaks under a tight budget, against the largest fixed -j that is sure to fit
ample      what unstick costs where memory is no concern
small      the same for files that compile in about a second, where it costs most
eight      make -j8 of eight 350 MB compiles under 1200M
"""

import argparse
import json
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from unstick.process.run import run
from unstick.toolchains.launch import find_program
from unstick.units import MB, parse_bytes, size

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
UNSTICK = [sys.executable, "-m", "unstick", "build", "--quiet"]
CORES = len(os.sched_getaffinity(0))
# How many files, the example, and its SIZE. In MIXED they peak at from 190 to 850 MB.
MIXED = [(40, "front_end", 8), (6, "inline_tree", 1), (12, "front_end", 13), (6, "front_end", 15)]
MEDIUM = [(64, "front_end", 14)]
SMALL = [(128, "front_end", 8)]


def write_project(mix, scale=1.0):
    files = [(example, value) for count, example, value in mix for _ in range(round(count * scale))]
    random.Random(1).shuffle(files)
    shutil.rmtree(os.environ["UNSTICK_CACHE"] + "/peaks", ignore_errors=True)
    command = f"{find_program('nvcc')} -std=c++17 -arch=sm_90 -c"
    rules = [
        f"{n}.o:\n\t@{command} -DSIZE={value} {EXAMPLES / name}.cu -o $@\n" for n, (name, value) in enumerate(files)
    ]
    Path("Makefile").write_text(f"all: {' '.join(f'{n}.o' for n in range(len(files)))}\n{''.join(rules)}")
    return len(files)


def make(jobs):
    return ["make", "-B", f"-j{jobs}"]


def gauged(label, argv):
    """The tree's peak is sampled from outside, 25 times a second."""
    finished = run(argv)
    assert finished.ok, finished.text
    print(f"  {label}: {finished.usage.wall:.1f} s, peak {finished.usage.peak_memory // MB} MB")
    return finished.usage.wall


def under_budget(label, budget, jobs):
    seconds = gauged(label, [*UNSTICK, f"--max-memory={budget // MB}M", "--json=report.json", "--", *make(jobs)])
    report = json.loads(Path("report.json").read_text())
    reruns = sum(len(compile["abandoned"]) for compile in report["compiles"])
    print(f"    {reruns} runs gave way, losing {report['lost_seconds']:.1f} of {report['cpu_seconds']:.0f} CPU-seconds")
    return seconds, sorted((compile["memory"] for compile in report["compiles"]), reverse=True)


def tight(options):
    print(f"{write_project(MIXED, options.scale)} files under {size(options.budget)} on {CORES} cores")
    first, peaks = under_budget("unstick, first run", options.budget, CORES)
    second, _ = under_budget("unstick, peaks known", options.budget, CORES)
    jobs = max(count for count in range(1, CORES + 1) if sum(peaks[:count]) <= options.budget)
    fixed = gauged(f"make -j{jobs} (peaks from {size(peaks[-1])} to {size(peaks[0])})", make(jobs))
    print(f"  {fixed / first:.2f} times as fast on the first run, {fixed / second:.2f} on the second")


def ample(options, mix=MEDIUM):
    def cost(argv):
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run(argv, check=True)
        wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
        return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    print(f"{write_project(mix, options.scale)} files with ample memory on {CORES} cores")
    ratios = []
    for turn in range(options.rounds):
        commands = [make(CORES), [*UNSTICK, "--json=report.json", "--", *make(CORES)]]
        order = -1 if turn % 2 else 1
        plain, guarded = [cost(argv) for argv in commands[::order]][::order]
        print(f"  plain {plain[0]:.2f} s ({plain[1]:.1f} CPU), unstick {guarded[0]:.2f} s ({guarded[1]:.1f} CPU)")
        # This share comes from one run, so it holds even where the machine's speed drifts between runs.
        compilers = json.loads(Path("report.json").read_text())["cpu_seconds"]
        print(f"    unstick's own CPU time: {guarded[1] - compilers:.2f} s, {guarded[1] / compilers - 1:.1%}")
        ratios.append(guarded[0] / plain[0])
    print(f"  median cost: {statistics.median(ratios) - 1:+.1%}")


def eight(options):
    print(f"{write_project([(8, 'front_end', 13)])} files of 350 MB")
    under_budget("unstick, 1200M, first run", 1200 * MB, 8)
    gauged("make -j8", make(8))


PARTS = {"tight": tight, "ample": ample, "small": lambda options: ample(options, SMALL), "eight": eight}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART")
parser.add_argument("--budget", type=parse_bytes, default="2400M", help="for `tight`")
parser.add_argument("--scale", type=float, default=1, help="multiplies the number of files")
parser.add_argument("--rounds", type=int, default=3, help="for `ample`")
given = parser.parse_args()
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ |= {"UNSTICK_CACHE": f"{folder}/cache", "UNSTICK_STATE": f"{folder}/state"}
    subprocess.run([*UNSTICK, "--", "true"], check=True)  # the first build of all compiles a small library
    for part in given.parts:
        PARTS[part](given)
