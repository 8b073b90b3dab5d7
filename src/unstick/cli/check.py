import argparse

from unstick.api.check import check
from unstick.cli import common
from unstick.reports.check import as_markdown, as_sarif, render_check

EXAMPLES = """  unstick check --update -- nvcc -arch=sm_90 -c filter.cu
  unstick check -- nvcc -arch=sm_90 -c filter.cu
  unstick check --compile-commands build --markdown summary.md --sarif unstick.sarif"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_search_arguments(parser)
    parser.add_argument("--baseline", metavar="FILE", help="the stored baseline (unstick-baseline.json)")
    parser.add_argument("--update", action="store_true", help="write the baseline from this compile")
    parser.add_argument("--config", metavar="FILE", help="the limits (unstick.toml, here or above)")
    common.add_launch_arguments(parser)
    parser.add_argument("--markdown", type=common.output_file, metavar="FILE", help="write a summary for a CI job")
    parser.add_argument("--sarif", type=common.output_file, metavar="FILE", help="write SARIF, for code scanning")


def run(options: argparse.Namespace) -> int:
    is_one_compile = options.command or options.saved
    with common.searching(options) as keywords:
        report = check(
            common.command_of(options) if is_one_compile else (),
            compile_commands=None if is_one_compile else options.compile_commands,
            baseline=options.baseline,
            update=options.update,
            config=options.config,
            block_size=options.block_size,
            dynamic_shared=options.dynamic_shared or 0,
            **keywords,
        )
    common.publish(options, report, lambda page: render_check(page, report))
    for path, render in ((options.markdown, as_markdown), (options.sarif, as_sarif)):
        if path:
            common.write(path, render(report).encode(errors="replace"))
    return 0 if report.passed else 1
