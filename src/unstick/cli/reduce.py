import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from unstick.api.reduce import reduce
from unstick.cli import common
from unstick.errors import UsageError
from unstick.reduction.records import Status
from unstick.reports.reduce import render_reduce

EXAMPLES = """  unstick reduce --output repro -- nvcc -arch=sm_90 -c solver.cu
  unstick reduce --as ptx --slow-time 5s -- nvcc -arch=sm_90 -c solver.cu
  unstick reduce --against 12.9 --registers 129 -- nvcc -arch=sm_90 -c solver.cu
  unstick reduce --test ./still_wrong.sh -- nvcc -arch=sm_90 -c solver.cu"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_search_arguments(parser)
    parser.add_argument("--output", default="repro", metavar="DIR", help="the folder to share (repro)")
    parser.add_argument("--as", dest="form", choices=("source", "ptx"), help="the kind of reproducer (source)")
    parser.add_argument("--test", metavar="SCRIPT", help="your own test: it gets the file, and exits 0 for the problem")
    parser.add_argument("--registers", type=common.count, metavar="N", help="keep a kernel that needs this many")
    parser.add_argument("--spills", type=common.count, metavar="BYTES", help="keep a kernel that spills this much")
    parser.add_argument("--against", metavar="VERSION", help="a better toolkit, which must not show the problem")
    parser.add_argument("--kernel", metavar="NAME", help="the kernel to keep (the guilty one)")
    parser.add_argument(
        "--keep", action="append", default=[], metavar="NAME", help="allow a name or constant of yours in the output"
    )
    parser.add_argument("--allow-large", action="store_true", help="write the folder even if over 4 KB of code is left")
    parser.add_argument("--restart", action="store_true", help="begin again, and not from the best file so far")


def run(options: argparse.Namespace) -> int:
    for report_file in filter(None, (options.json, options.html)):
        if report_file != "-" and Path(report_file).resolve().is_relative_to(Path(options.output).resolve()):
            raise UsageError(f"{report_file} will name your folders; write it outside --output")
    with common.searching(options) as keywords:
        if not sys.stderr.isatty():
            keywords["progress"] = _log()
        report = reduce(
            common.command_of(options),
            output=options.output,
            test=options.test,
            registers=options.registers,
            spills=options.spills,
            against=options.against,
            kernel=options.kernel,
            as_ptx=options.form == "ptx",
            keep=options.keep,
            allow_large=options.allow_large,
            restart=options.restart,
            **keywords,
        )
    common.publish(options, report, lambda page: render_reduce(page, report))
    return 0 if report.status == Status.WRITTEN else 1


def _log() -> Callable[[str], None]:
    """A reduction takes minutes, so a log gets a line for each smaller file."""

    def show(message: str) -> None:
        if message.endswith(": reducing"):
            print(f"unstick: {message.rpartition(':')[0]}", file=sys.stderr, flush=True)

    return show
