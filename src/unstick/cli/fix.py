import argparse

from unstick.api.fix import fix
from unstick.cli import common
from unstick.remedies.records import FixReport
from unstick.reports.fix import render_fix
from unstick.reports.registers import render_registers
from unstick.reports.terminal import Page

EXAMPLES = """  unstick fix --output fix.patch -- nvcc -arch=sm_90 -c solver.cu
  unstick fix --apply --run '{output} small.dat' --time-pattern 'took ([0-9.]+) ms' -- nvcc solver.cu
  unstick fix --max-registers 32 --run '{output}' -- nvcc -arch=sm_90 filter.cu"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_search_arguments(parser)
    parser.add_argument("--output", type=common.output_file, metavar="FILE", help="write the patch (- for stdout)")
    parser.add_argument("--apply", action="store_true", help="make the patch in your files")
    common.add_run_arguments(parser, "each finalist")
    goals = parser.add_mutually_exclusive_group()
    goals.add_argument("--max-registers", type=common.count, metavar="N", help="save registers, not compile time")
    goals.add_argument("--like-toolkit", metavar="V", help="get back the registers that this release gives")
    common.add_launch_arguments(parser)


def run(options: argparse.Namespace) -> int:
    with common.searching(options) as keywords:
        report = fix(
            common.command_of(options),
            output=None if options.output == "-" else options.output,
            apply=options.apply,
            run=options.program,
            time_pattern=options.time_pattern,
            tolerance=options.tolerance,
            max_registers=options.max_registers,
            like_toolkit=options.like_toolkit,
            block_size=options.block_size,
            dynamic_shared=options.dynamic_shared or 0,
            **keywords,
        )

    def render(page: Page) -> None:
        if isinstance(report, FixReport):
            render_fix(page, report, common.repeated(options), options.output)
        else:
            render_registers(page, report, [*_goal_words(options), *common.repeated(options)], options.output)

    common.publish(options, report, render)
    if options.output == "-":
        common.write("-", report.patch)
    return 0 if report.best or report.verdict == "healthy" else 1


def _goal_words(options: argparse.Namespace) -> list[str]:
    """The options that decide which change is best, so that the next command finds the same one."""
    given = {
        "--max-registers": options.max_registers,
        "--like-toolkit": options.like_toolkit,
        "--block-size": options.block_size,
        "--dynamic-shared": options.dynamic_shared,
        "--run": options.program,
        "--time-pattern": options.time_pattern,
    }
    return [word for option, value in given.items() if value for word in (option, str(value))]
