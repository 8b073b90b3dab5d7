import argparse

from unstick.api.fix import fix
from unstick.cli import common
from unstick.reports.fix import render_fix

EXAMPLES = """  unstick fix --output fix.patch -- nvcc -arch=sm_90 -c solver.cu
  unstick fix --apply --run '{output} small.dat' --time-pattern 'took ([0-9.]+) ms' -- nvcc solver.cu"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_search_arguments(parser)
    parser.add_argument("--output", type=common.output_file, metavar="FILE", help="write the patch (- for stdout)")
    parser.add_argument("--apply", action="store_true", help="make the patch in your files")
    parser.add_argument(
        "--run", dest="program", metavar="'CMD {output}'", help="run each finalist, to compare and time it"
    )
    parser.add_argument("--time-pattern", metavar="REGEX", help="where the program prints its own time")
    parser.add_argument("--tolerance", type=float, default=1e-6, help="relative, for printed numbers (1e-6)")


def run(options: argparse.Namespace) -> int:
    with common.searching(options) as keywords:
        report = fix(
            common.command_of(options),
            output=None if options.output == "-" else options.output,
            apply=options.apply,
            run=options.program,
            time_pattern=options.time_pattern,
            tolerance=options.tolerance,
            **keywords,
        )
    common.publish(options, report, lambda page: render_fix(page, report, common.repeated(options), options.output))
    if options.output == "-":
        common.write("-", report.patch)
    return 0 if report.best or report.verdict == "healthy" else 1
