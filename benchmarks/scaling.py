#!/usr/bin/env python3
"""`fix` and `reduce` on a case with slow trials: one job, every core, and every core through Dask.

A case is NAME or NAME:SIZE, and for `fix` may go on with +NAME for each further source of the command.
"""

import argparse
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import distributed
from cases import UNSTICK, lay_out, timed

CASES = {"fix": "inline_tree+unroll_nest+template_instances+shapes/cub_comparator", "reduce": "inline_tree"}
OPTIONS = {"fix": [], "reduce": ["--slow-time", "3s", "--allow-large", "--output", "repro"]}


def search(verb, case, options):
    with tempfile.TemporaryDirectory() as root:
        first, *others = case.split("+")
        command = [*lay_out(*first.partition(":")[::2], Path(root, "case")), *(f"{name}.cu" for name in others)]
        asked = [*UNSTICK, verb, *OPTIONS[verb], *options, "--json", "-", "--", *command, "-c"]
        seconds, done = timed(asked, Path(root, "case"), UNSTICK_CACHE=f"{root}/cache", UNSTICK_STATE=f"{root}/state")
        report = json.loads(done.stdout or "{}")
        results = [f"{path.stat().st_size} bytes" for path in Path(root).glob("case/repro/repro.cu")]
        result = (report.get("best") or {}).get("title") or "".join(results) or done.stderr[-500:]
        print(f"{verb} {case} {' '.join(options)}: {seconds:.1f} s, {result}", flush=True)
        return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for verb, case in CASES.items():
        parser.add_argument(f"--{verb}", default=case, metavar="CASE")
    parser.add_argument("--budget", default="15m")
    options = parser.parse_args()
    cores, budget = len(os.sched_getaffinity(0)), ["--budget", options.budget]
    cases = {verb: getattr(options, verb) for verb in CASES}
    local = {"n_workers": 2, "threads_per_worker": max(1, cores // 2), "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**local) as cluster, ThreadPoolExecutor(2 if cores > 4 else 1) as pool:
        # With cores to spare, the long runs of one job go on beside the others, which can only slow those.
        alone = {verb: pool.submit(search, verb, case, [*budget, "--jobs", "1"]) for verb, case in cases.items()}
        ways = {"locally": ["--jobs", str(cores)], "through Dask": ["--scheduler", cluster.scheduler_address]}
        wait(alone.values(), timeout=0 if cores > 4 else None)
        seconds = {(verb, way): search(verb, cases[verb], budget + ways[way]) for verb in cases for way in ways}
        for (verb, way), taken in seconds.items():
            print(f"{verb} on {cores} cores {way}: {alone[verb].result() / taken:.1f} times faster than one job")


if __name__ == "__main__":
    main()
