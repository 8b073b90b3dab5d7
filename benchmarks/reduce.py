#!/usr/bin/env python3
"""Reduces examples from an empty cache, and reruns each reproducer in an empty folder. A case is NAME or NAME:SIZE.

With --peers, Shrink Ray and C-Vise, if on PATH, get the same file, test and cores, and are timed to the --goal size.
"""

import argparse
import json
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from cases import UNSTICK, lay_out, timed

from unstick.toolchains.launch import find_program

SLOW = (
    "inline_tree unroll_nest template_instances big_initialiser front_end thrust_functor const_chain kinetics tangled"
)

# As cheap a test as a careful user would write: no host code, and ptxas is stopped as soon as it has shown enough.
PEER_TEST = """#!/bin/bash
timeout 60 nvcc -std=c++17 -arch=sm_90 -I{folder} -ptx "${{1:-{name}}}" -o test.ptx 2>/dev/null || exit 1
(ulimit -c 0 -t {seconds}; ptxas -arch=sm_90 test.ptx -o test.cubin) 2>/dev/null
[ $? -gt 128 ]
"""
PEERS = {"shrinkray": "--ui basic --timeout 60 --parallelism", "cvise": "--timeout 60 --tidy --n"}


def reduce(command, folder, options):
    asked = ["reduce", "--jobs", options.jobs, "--budget", options.budget, "--slow-time", str(options.slow_time)]
    private = {"UNSTICK_CACHE": str(folder.with_name("cache")), "UNSTICK_STATE": str(folder.with_name("state"))}
    seconds, done = timed([*UNSTICK, *asked, "--allow-large", "--json", "-", "--", *command], folder, **private)
    return seconds, json.loads(done.stdout or "null"), done.stderr


def rerun(report, source, count):
    """In an empty folder, without unstick: how often the kernel had to end the stage at the threshold of CPU time."""
    stage, command = report["symptom"]["stage"], report["command"]
    with tempfile.TemporaryDirectory() as empty:
        shutil.copy(source, empty)
        seconds, whole = timed([*command, "-v", "--keep"], empty)
        steps = re.findall(r"(?m)^#\$ (.*)", whole.stderr)
        settings = [f"export {shlex.quote(step)}" for step in steps if re.match(r"\w*PATH=", step)]
        guilty = next((step for step in steps if re.match(rf'"?(\S*/)?{re.escape(stage)}"? ', step)), "false")
        limit = f"ulimit -c 0 -t {math.ceil(report['symptom']['threshold'])}"
        limited = ["bash", "-c", "\n".join([*settings, limit, f"exec {guilty}"])]
        shown = sum(timed(limited, empty)[1].returncode == -signal.SIGKILL for _ in range(count))
    return shown, "FAILS" if whole.returncode else f"compiles in {seconds:.0f} s"


def peer(program, case, folder, options):
    """Returns the seconds that it ran, and the size that it reached: the goal, unless its time ended first."""
    name = lay_out(*case.partition(":")[::2], folder)[-1]
    source, test = folder / name, folder / "test.sh"
    test.write_text(PEER_TEST.format(folder=shlex.quote(str(folder)), name=name, seconds=options.slow_time))
    test.chmod(0o755)
    argv = [program, *PEERS[program].split(), options.jobs, test, name]
    environment = os.environ | {"PATH": f"{os.environ['PATH']}:{Path(find_program('nvcc')).parent}"}
    started, log = time.monotonic(), subprocess.DEVNULL
    with subprocess.Popen(argv, cwd=folder, env=environment, stdin=log, stdout=log, stderr=log) as process:
        while process.poll() is None and time.monotonic() - started < options.peer_limit:
            if 0 < source.stat().st_size <= options.goal:
                break
            time.sleep(0.1)
        seconds, size = time.monotonic() - started, source.stat().st_size
        process.send_signal(signal.SIGINT)
    return seconds, size


def measure(case, folder, options):
    command = lay_out(*case.partition(":")[::2], folder)
    seconds, report, text = reduce(command, folder, options)
    if not report or not report["output"]:
        print(f"{case}: nothing written after {seconds:.0f} s\n{text[-1500:]}", flush=True)
        return
    symptom, source = report["symptom"], folder / "repro" / report["file_name"]
    reached = next((f"{it['seconds']} s" for it in report["history"] if it["size"] <= options.goal), "never")
    shown, whole = rerun(report, source, options.reruns)
    print(
        f"{case}: {report['original_size']:,} to {report['size']:,} bytes in {seconds:.0f} s and {report['trials']}",
        f"trials; {options.goal:,} bytes: {reached}; {symptom['stage']} over {symptom['threshold']} s in {shown} of",
        f"{options.reruns} reruns; {whole}",
        flush=True,
    )
    if options.keep:
        shutil.copytree(source.parent, options.keep / case.replace("/", "_"), dirs_exist_ok=True)
    for program in filter(shutil.which, PEERS if options.peers else ()):
        seconds, size = peer(program, case, folder.with_name(program), options)
        print(f"  {program}: {size:,} bytes after {seconds:.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=SLOW.split())
    parser.add_argument("--budget", default="5m")
    parser.add_argument("--jobs", default="2")
    parser.add_argument("--slow-time", type=int, default=10, help="seconds")
    parser.add_argument("--reruns", type=int, default=5)
    parser.add_argument("--goal", type=int, default=1200, help="bytes")
    parser.add_argument("--keep", type=Path, help="a folder for the reproducers")
    parser.add_argument("--peers", action="store_true", help="for cases that are slow in ptxas")
    parser.add_argument("--peer-limit", type=int, default=360, help="seconds")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would the peers
    for case in options.cases:
        with tempfile.TemporaryDirectory() as root:
            measure(case, Path(root, "case"), options)


if __name__ == "__main__":
    main()
