import argparse

from unstick.api.why import why
from unstick.cli import common
from unstick.reports.why import render_why

EXAMPLES = """  unstick why -- nvcc -arch=sm_90 -c solver.cu
  unstick why --json why.json --saved last"""

add_arguments = common.add_search_arguments


def run(options: argparse.Namespace) -> int:
    with common.searching(options) as keywords:
        report = why(common.command_of(options), **keywords)
    common.publish(options, report, lambda page: render_why(page, report, common.repeated(options)))
    return 0 if report.verdict == "healthy" or report.findings else 1
