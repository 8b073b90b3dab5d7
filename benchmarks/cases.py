#!/usr/bin/env python3
"""Times `why` and `fix` on the examples from an empty cache, and the compile and kernel before and after the patch.

Kernels are run where there is a GPU. A case is NAME or NAME:SIZE.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
UNSTICK = [sys.executable, "-m", "unstick"]
COMPILE = ["nvcc", "-std=c++17", "-arch=sm_90"]

# The function that `why` must name first. Those under shapes/ are model-labelled.
GUILTY = {
    "kinetics": "kinetics",
    "const_chain": "const_chain",
    "tangled": "tangled",
    "big_initialiser": "tally",
    "inline_tree": "falloff",
    "unroll_nest": "normalise",
    "template_instances": "over",
    "front_end": "Tree",
    "healthy": None,
    "shapes/fourier": "fourier",
    "shapes/circuit": "circuit",
    "shapes/stages": "stage",
    "shapes/dual_numbers": "operator",
    "shapes/static_for": "lambda|operator",
    "shapes/macro_hash": "stretch",
    "shapes/ray_bounces": "bend",
    "shapes/modular_power": "witness|power|multiply",
    "shapes/network": "infer|operator",
    "shapes/cub_comparator": "ByBearing",
    "shapes/two_causes": "octave|fraction",
    "shapes/local_heap": "nearest",
    "shapes/among_others": "damp",
}


def timed(command, folder, **environment):
    started = time.monotonic()
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=os.environ | environment)
    return time.monotonic() - started, done


def lay_out(name, size, folder):
    """Copies or generates the case, and returns its compile command."""
    shutil.copytree(EXAMPLES, folder)
    return [*COMPILE, *source_words(name, size, folder)]


def source_words(name, size, folder):
    source = folder / f"{name}.cu"
    if source.exists():
        return [*[f"-DSIZE={size}"] * bool(size), f"{name}.cu"]
    generator = [sys.executable, source.with_name("generate.py"), source.stem, *[size] * bool(size)]
    source.write_bytes(subprocess.check_output(generator))
    return [f"{name}.cu"]


def search(verb, command, folder):
    with tempfile.TemporaryDirectory() as cache:
        asked = [*UNSTICK, verb, "--jobs", "2", "--json", "-", "--", *command]
        seconds, done = timed(asked, folder, UNSTICK_CACHE=cache)
    (folder / "report.txt").write_text(done.stderr)
    return seconds, json.loads(done.stdout or "null")


def build(command, folder, limit):
    seconds, done = timed([*UNSTICK, "--max-time", f"{limit}s", *command, "-o", "program"], folder)
    return {"seconds": seconds, "program": folder / "program" if done.returncode == 0 else None}


def patched_build(fix, command, folder, number, limit):
    copy = shutil.copytree(folder, folder.with_name(f"patched{number}"))
    subprocess.run(["patch", "-s", "-p1"], input=fix["patch"], text=True, cwd=copy, check=True)
    kept = [word for word in command if word not in fix["remove_flags"]]
    return build([*kept, *fix["flags"]], copy, limit) | {"fix": fix}


def measure(case, root, options):
    name, _, size = case.partition(":")
    folder = root / re.sub(r"\W", "_", case) / "plain"
    command = lay_out(name, size, folder)
    row = {"case": case, "folder": folder, "builds": [], "plain": None, "fix_seconds": None}
    with ThreadPoolExecutor(1) as pool:
        early = pool.submit(build, command, folder, options.limit) if options.at_once > 1 else None
        if "why" in options.verbs:
            row["why_seconds"], row["why"] = search("why", command, folder)
        if "fix" in options.verbs:
            row["fix_seconds"], report = search("fix", command, folder)
            row["why"] = report and report["why"]
            fixes = [report["best"], *report["alternatives"][: options.alternatives]] if report else []
            row["builds"] = [
                fix and patched_build(fix, command, folder, n, options.limit) for n, fix in enumerate(fixes)
            ]
            row["plain"] = early.result() if early else build(command, folder, options.limit)
    return row


def kernel(built):
    """Its time and checksum."""
    if not built["program"] or not shutil.which("nvidia-smi"):
        return None, None
    done = subprocess.run([built["program"]], capture_output=True, text=True, timeout=60)
    return (float(done.stderr.split()[-1]), float(done.stdout.split()[-1])) if done.returncode == 0 else (None, None)


def show(row):
    why, plain = row["why"], row["plain"]
    if not why:
        print(f"{row['case']}: no report\n{(row['folder'] / 'report.txt').read_text()[-1500:]}")
        return
    guilty, first = GUILTY[row["case"].partition(":")[0]], (why["findings"] or [{}])[0]
    right = re.search(guilty, first.get("function") or "") if guilty else why["verdict"] == "healthy"
    print(
        f"{row['case']}: why {row.get('why_seconds', why['search_seconds']):.1f} s, {'right' if right else 'WRONG'}",
        f"({why['verdict']}, {why['stage']}, {first.get('cause')}, line {first.get('line')})",
    )
    if not plain:
        return
    before, checksum = kernel(plain)
    bound = "" if plain["program"] else ">"
    print(f"  fix {row['fix_seconds']:.1f} s; plain compile {bound}{plain['seconds']:.1f} s, kernel {before} ms")
    for number, built in enumerate(row["builds"]):
        if built:
            after, new_sum = kernel(built)
            ratio = f"({after / before:.2f}x, sum off by {abs(new_sum / checksum - 1):.0e})" if before and after else ""
            gain = plain["seconds"] / built["seconds"]
            print(
                f"  {'-' if number else '*'} {built['seconds']:.1f} s ({bound}{gain:.1f}x),",
                f"{after} ms {ratio} est. {built['fix']['estimated_slowdown']}: {built['fix']['title'][:100]}",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(GUILTY))
    parser.add_argument("--verbs", default="why,fix", help="without why, its time is taken from within fix")
    parser.add_argument("--at-once", type=int, default=1, help="cases at a time; each takes three cores")
    parser.add_argument("--limit", type=int, default=150, help="seconds for a plain compile")
    parser.add_argument("--alternatives", type=int, default=0, help="how many of them to build and run too")
    parser.add_argument("--reports", type=argparse.FileType("w"), help="a file for the full reports")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(options.at_once) as pool:
        # One kernel runs at a time, since only this thread runs them.
        for row in pool.map(lambda case: measure(case, Path(root), options), options.cases):
            show(row)
            if options.reports:
                print(
                    row["case"], (row["folder"] / "report.txt").read_text(), sep="\n", file=options.reports, flush=True
                )


if __name__ == "__main__":
    main()
