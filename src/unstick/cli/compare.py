import argparse

from unstick.api.compare import compare
from unstick.cli import common
from unstick.reports.compare import render_compare

EXAMPLES = """  unstick compare --toolkit 12.9 --toolkit 13.5 --bisect -- nvcc -arch=sm_75 -c filter.cu
  unstick compare --flags -G -- nvcc -arch=sm_90 -c filter.cu
  unstick compare --rev HEAD~1 -- nvcc -arch=sm_90 -c filter.cu
  unstick compare --kernel median -- nvcc -arch=sm_90 -c filter.cu"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_search_arguments(parser, toolkit=False)
    axes = parser.add_argument_group("what to change (repeat it; one alone is compared with the command as it is)")
    for option, name, metavar, purpose in (
        ("--toolkit", "toolkits", "V", "a release, or a compiler's path"),
        ("--flags", "flags", "FLAGS", "flags to add"),
        ("--rev", "revisions", "REV", "a git revision"),
    ):
        axes.add_argument(option, dest=name, action="append", default=[], metavar=metavar, help=purpose)
    parser.add_argument("--bisect", action="store_true", help="find the first release that differs")
    parser.add_argument("--install", action="store_true", help="install the releases that are needed and missing")
    parser.add_argument("--kernel", metavar="NAME", help="only the kernels of this name or pattern")
    parser.add_argument(
        "--lines", action=argparse.BooleanOptionalAction, help="registers by line for every kernel, or for none"
    )
    common.add_launch_arguments(parser)
    common.add_run_arguments(parser, "each build")


def run(options: argparse.Namespace) -> int:
    with common.searching(options) as keywords:
        report = compare(
            common.command_of(options),
            toolkits=options.toolkits,
            flags=options.flags,
            revisions=options.revisions,
            bisect=options.bisect,
            install=options.install,
            kernel=options.kernel,
            lines=options.lines,
            block_size=options.block_size,
            dynamic_shared=options.dynamic_shared or 0,
            run=options.program,
            time_pattern=options.time_pattern,
            tolerance=options.tolerance,
            **keywords,
        )
    common.publish(options, report, lambda page: render_compare(page, report, common.repeated(options)))
    return 0 if any(build.finished for build in report.builds) else 1
