#!/usr/bin/env python3
"""`fix` and `reduce` on cases with slow trials: one job, every core, and every core through Dask.

A case is NAME or NAME:SIZE, and for `fix` may go on with +NAME for each further source of the command.
"""

import argparse
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import distributed
from cases import UNSTICK, lay_out, source_words, timed

CASES = {
    "fix": [
        "inline_tree+unroll_nest+template_instances+shapes/cub_comparator",
        "shapes/network+shapes/static_for+shapes/two_causes+shapes/circuit",
        "shapes/stages+shapes/dual_numbers+shapes/fourier+kinetics",
        "inline_tree",
    ],
    "reduce": ["shapes/jacobi", "shapes/kepler", "shapes/orbit", "inline_tree"],
}
OPTIONS = {"fix": [], "reduce": ["--slow-time", "3s", "--allow-large", "--output", "repro"]}


def search(verb, case, options):
    """Its time, or None where it gave no result."""
    with tempfile.TemporaryDirectory() as root:
        first, *others = case.split("+")
        folder = Path(root, "case")
        command = lay_out(*first.partition(":")[::2], folder)
        command += [word for name in others for word in source_words(name, "", folder)]
        asked = [*UNSTICK, verb, *OPTIONS[verb], *options, "--json", "-", "--", *command, "-c"]
        seconds, done = timed(asked, folder, UNSTICK_CACHE=f"{root}/cache", UNSTICK_STATE=f"{root}/state")
        report = json.loads(done.stdout or "{}")
        results = [f"{path.stat().st_size} bytes" for path in folder.glob("repro/repro.cu")]
        result = (report.get("best") or {}).get("title") or "".join(results)
        ending = ", cut short by the budget" * (report.get("exhausted") is False)
        said = result or f"no result: {done.stderr[-500:].strip()}"
        print(f"{verb} {case} {' '.join(options)}: {seconds:.1f} s, {said}{ending}", flush=True)
        return seconds if result else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for verb, cases in CASES.items():
        parser.add_argument(f"--{verb}", default=cases, nargs="*", metavar="CASE")
    parser.add_argument("--budget", default="30m")
    options = parser.parse_args()
    cores, budget = len(os.sched_getaffinity(0)), ["--budget", options.budget]
    runs = [(verb, case) for verb in CASES for case in getattr(options, verb)]
    # The runs of one job are long, so they share the machine, with two idle cores for each.
    with ThreadPoolExecutor(max(1, cores // 3)) as pool:
        alone = list(pool.map(lambda run: search(*run, [*budget, "--jobs", "1"]), runs))
    local = {"n_workers": 2, "threads_per_worker": max(1, cores // 2), "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**local) as cluster:
        for run, one_job in zip(runs, alone, strict=True):
            for way in (["--jobs", str(cores)], ["--scheduler", cluster.scheduler_address]):
                if (seconds := search(*run, budget + way)) and one_job:
                    print(f"  {one_job / seconds:.1f} times faster on {cores} cores", flush=True)


if __name__ == "__main__":
    main()
