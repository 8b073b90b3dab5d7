#!/usr/bin/env python3
"""Time to an answer: `why` beside a traced compile with ctadvisor, `fix` beside NVIDIA's flags, and the PTX reader."""

import argparse
import os
import resource
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from cases import COMPILE, UNSTICK, build, kernel, lay_out, patched_build, search, timed

import unstick
from unstick.ptx import module
from unstick.ptx.outline import read_outline

FLAGS = (["-Ofc", "max"], ["-Ofc", "mid"], ["-Ofc", "min"], ["-Xptxas", "-O1"], ["--split-compile", "0"])


def against_a_trace(folder, case):
    command = [*lay_out(*case.split(":"), folder), "-c"]
    cache = {"UNSTICK_CACHE": str(folder / "cache")}
    first, again = (timed([*UNSTICK, "why", "--", *command], folder, **cache)[0] for _ in range(2))
    os.environ["UNSTICK_CACHE"] = str(folder / "other cache")
    started = time.monotonic()
    unstick.why(command, folder)
    print(f"{case}: why {first:.1f} s, again {again:.2f} s, through the API {time.monotonic() - started:.1f} s")
    peer, _ = timed([*UNSTICK, "--max-time", "30m", *command, "--fdevice-time-trace=trace"], folder)
    if has_advisor := shutil.which("ctadvisor"):
        peer += timed(["ctadvisor", "--trace-file-path", "trace.json", "--thread-number", "2"], folder)[0]
    print(f"  a traced compile{' and ctadvisor' * bool(has_advisor)}: {peer:.0f} s, {peer / first:.1f} times as long")


def against_flags(folder, case):
    name, _, size = case.partition(":")
    command = lay_out(name, size, folder)
    _, report = search("fix", command, folder)
    print(f"{case}:")
    builds = [(report["best"]["title"], lambda: patched_build(report["best"], command, folder, 0, 60))]
    builds += [(" ".join(flags), lambda flags=flags: build([*command, *flags], folder, 60)) for flags in FLAGS]
    for title, make in builds:
        built = make()
        print(f"  {'' if built['program'] else '>'}{built['seconds']:.1f} s, kernel {kernel(built)[0]} ms: {title}")


def reading_ptx(folder, lines):
    lay_out("inline_tree", "", folder)
    subprocess.run([*COMPILE, "-ptx", "-lineinfo", "inline_tree.cu"], cwd=folder, check=True)
    text = (folder / "inline_tree.ptx").read_bytes()
    largest = max(module.functions(text), key=lambda it: it.end - it.start)
    one = text[largest.start : largest.end + 1] + b"\n"
    with open(folder / "large.ptx", "wb") as file:
        copies = range(-(-int(lines) // one.count(b"\n")))
        file.write(text)
        file.writelines(one.replace(b"_Z9integrate", b"_Z9k%08d" % copy) for copy in copies)
    started = time.monotonic()
    with module.mapped(str(folder / "large.ptx")) as mapped:
        count = len(module.kernel_weights(mapped))
        weighed = time.monotonic()
        read_outline(mapped)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{int(lines):,} lines, {count} kernels: weighed in {weighed - started:.1f} s,", end=" ")
    print(f"read by line in {time.monotonic() - weighed:.1f} s, peak {memory} MB")


PARTS = {
    "ptx": (reading_ptx, ["1000000", "10000000"]),
    "trace": (against_a_trace, ["inline_tree:8", "inline_tree:48"]),
    "flags": (against_flags, ["inline_tree", "unroll_nest", "template_instances"]),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=list(PARTS))
    parser.add_argument("inputs", nargs="*")
    options = parser.parse_args()
    for part in [options.part] if options.part else PARTS:
        run, inputs = PARTS[part]
        for one in options.inputs or inputs:
            with tempfile.TemporaryDirectory() as root:
                run(Path(root, "case"), one)
