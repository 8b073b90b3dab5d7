import argparse
import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Iterator

from unstick.api.build import build
from unstick.builds.snapshot import Snapshot
from unstick.cli import arguments
from unstick.cli.launcher import VARIABLES
from unstick.process.procfs import restore_locale
from unstick.process.signals import Relay, die_of
from unstick.reports.build_live import live_view
lazy from unstick.cli import common
lazy from unstick.reports.build import render_build
lazy from unstick.reports.build_trace import chrome_trace
lazy from unstick.toolchains import toolkits

EXAMPLES = """  unstick build -- make -j16
  unstick build --max-memory 24G --trace build.trace.json -- pip install .
  unstick build --max-compile-time 5m -- python train.py"""
_FOR_THE_REPORT = ("builds.profile", "cli.common", "reports.build", "reports.build_trace")
_LIMITS = ("max_time", "max_memory", "max_compile_time", "max_compile_memory")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- BUILD", help="your build command")
    arguments.add_limit_arguments(parser, "the whole build")
    parser.add_argument("--max-compile-time", type=arguments.seconds, metavar="TIME", help="the limit for each compile")
    parser.add_argument("--max-compile-memory", type=arguments.byte_count, metavar="SIZE", help="the same, for memory")
    parser.add_argument("--toolkit", metavar="V", help="compile with this release, or compiler's path")
    arguments.add_report_arguments(parser)
    parser.add_argument(
        "--trace", type=arguments.output_file, metavar="FILE", help="write a Chrome trace (- for stdout)"
    )
    parser.add_argument("--quiet", action="store_true", help="show no live view, and report only what was stopped")
    parser.set_defaults(output="-")  # stdout is the build's, so the report goes to stderr


def run(options: argparse.Namespace) -> int:
    limits = {name: value for name in _LIMITS if (value := getattr(options, name))}
    restore_locale()
    if options.toolkit:
        toolkits.resolve(options.toolkit)  # to fail now, and not in every compile
        is_path = os.path.exists(options.toolkit)
        os.environ[VARIABLES["--toolkit"]] = os.path.abspath(options.toolkit) if is_path else options.toolkit
    loader = threading.Thread(target=lambda: [importlib.import_module(f"unstick.{name}") for name in _FOR_THE_REPORT])
    with (
        _keeping_stdout("-" in (options.json, options.trace, options.html)),
        Relay() as relay,
        live_view(options.quiet) as show,
    ):

        def watch(now: Snapshot) -> None:
            if not loader.ident:  # the report's modules load while the build runs, and delay neither end of it
                loader.start()
            show(now)

        report = build(options.command, watch=watch, relay=relay, **limits)
    common.publish(options, report, lambda page: render_build(page, report, options.quiet))
    if options.trace:
        common.write(options.trace, chrome_trace(report))
    sys.stdout.flush()
    if report.status < 0:
        die_of(-report.status)
    return report.status


@contextlib.contextmanager
def _keeping_stdout(needed: bool) -> Iterator[None]:
    """Where a file goes to stdout, the build prints to stderr."""
    if not needed:
        yield
        return
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)
