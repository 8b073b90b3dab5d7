"""What the guard costs, how exactly it stops, and how soon it explains. Run: python benchmarks/guard.py"""

import os
import resource
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from unstick.toolchains.launch import find_program

UNSTICK = str(Path(sys.executable).with_name("unstick"))
EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
NVCC = [find_program("nvcc"), "-std=c++17", "-arch=sm_90"]


def cost(argv):
    """Wall and CPU seconds."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(argv, check=True)
    wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def overhead(label, argv, rounds):
    pairs = [(cost(argv), cost([UNSTICK, *argv])) for _ in range(rounds)]
    wall, cpu = (statistics.median(guarded[i] - plain[i] for plain, guarded in pairs) * 1000 for i in (0, 1))
    print(f"{label}: the guard adds {wall:.0f} ms, and {cpu:.0f} ms of CPU (median of {rounds} pairs)")


def memory_stop():
    argv = [UNSTICK, "--max-memory", "1G", *NVCC, "-c", EXAMPLES / "front_end.cu"]
    print("front_end.cu:", subprocess.run(argv, capture_output=True, text=True).stderr.splitlines()[0])


def explanation(stage, name, head, line, megabytes):
    """The stage is a stand-in that waits: a real one would take minutes to reach so large an input."""
    with open(name, "w") as file:
        for index in range(megabytes):
            file.write(head.format(index) + line * ((1 << 20) // len(line)) + "\n}\n")
    Path(stage).write_text("#!/bin/sh\nsleep 100\n")
    Path(stage).chmod(0o755)
    guard = subprocess.Popen([UNSTICK, f"./{stage}", name], stderr=subprocess.PIPE, text=True)
    time.sleep(1)
    began = time.perf_counter()
    guard.send_signal(signal.SIGINT)
    named = "Likeliest" in guard.communicate()[1]
    print(f"{megabytes} MB {name}: explained in {time.perf_counter() - began:.2f} s, kernel named: {named}")


signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would the guard
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    os.environ |= {"UNSTICK_STATE": folder, "UNSTICK_CACHE": folder}
    overhead("a command that ends at once", ["true"], 40)
    overhead("a command that waits 5 s", ["sleep", "5"], 1)
    overhead("healthy.cu", [*NVCC, "-c", EXAMPLES / "healthy.cu"], 15)
    memory_stop()
    for size in (5, 400):
        explanation("ptxas", "huge.ptx", ".visible .entry k{}()\n{{\n", "\tadd.f32 %f1, %f1, %f1;\n", size)
    for size in (15, 200):
        explanation("cicc", "huge.ii", '# 1 "a.cu"\n__attribute__((global)) void k{}() {{\n', "x[0] += f(x);\n", size)
