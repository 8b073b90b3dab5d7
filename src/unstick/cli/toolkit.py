import argparse
import sys

from unstick.api import toolkit
from unstick.cli import common
from unstick.reports import terminal
from unstick.reports.toolkit import ToolkitReport, render_installed, render_toolkits

EXAMPLES = """  unstick toolkit list
  unstick toolkit install 12.9 13.5
  unstick toolkit remove 12.9"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    parser.set_defaults(json=None, html=None)
    common.add_report_arguments(actions.add_parser("list", help="the toolkits on this machine"))
    install = actions.add_parser("install", help="NVIDIA's compilers, under NVIDIA's licence; needs no root")
    install.add_argument("versions", nargs="+", metavar="VERSION", help="a release, such as 12.9")
    install.add_argument("--ptxas-only", action="store_true", help="for 12.x: a sixth of the size")
    remove = actions.add_parser("remove", help="a toolkit that unstick installed")
    remove.add_argument("versions", nargs="+", metavar="VERSION")


def run(options: argparse.Namespace) -> int:
    page = terminal.Page(sys.stdout)
    if options.action == "install":
        for version in options.versions:
            with terminal.progress() as show:
                installed = toolkit.install(version, options.ptxas_only, show)
            render_installed(page, installed)
    elif options.action == "remove":
        for version in options.versions:
            page.line(f"Removed CUDA {toolkit.remove(version).version}.")
    else:
        report = ToolkitReport(toolkits=tuple(toolkit.installed()))
        common.publish(options, report, lambda page: render_toolkits(page, report))
    return 0
