"""The options and outputs that the searches share."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import cast

import msgspec

from unstick import storage
from unstick.api.common import SearchOptions
from unstick.cli.arguments import add_limit_arguments, byte_count, seconds
from unstick.cli.arguments import add_report_arguments as add_report_arguments
from unstick.cli.arguments import count as count
from unstick.cli.arguments import output_file as output_file
from unstick.errors import UsageError
from unstick.reports import terminal
from unstick.toolchains.base import Command
from unstick.trials import lookup, saved
lazy from unstick.reports.html import page_of  # Jinja is slow to load


def add_search_arguments(parser: argparse.ArgumentParser, toolkit: bool = True) -> None:
    purpose = "your compile command, or a source file of the last build or of compile_commands.json"
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMPILE", help=purpose)
    parser.add_argument("--saved", metavar="NAME", help="a compile that the guard stopped, or `last`, as COMPILE")
    parser.add_argument("--compile-commands", metavar="FILE", help="the database that has the compile")
    if toolkit:
        parser.add_argument("--toolkit", metavar="V", help="use this release, or compiler's path")
    parser.add_argument("--budget", type=seconds, metavar="TIME", help="the most that the search may take (5m)")
    parser.add_argument("--jobs", type=count, metavar="N", help="trials at once (what cores and memory allow)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run the trials on this Dask cluster")
    add_limit_arguments(parser, "each trial")
    parser.add_argument("--slow-time", type=seconds, metavar="TIME", help="CPU time that counts as slow (10s)")
    parser.add_argument("--slow-memory", type=byte_count, metavar="SIZE", help="memory that counts as slow (1G)")
    add_report_arguments(parser)


def add_launch_arguments(parser: argparse.ArgumentParser) -> None:
    purpose = "threads in a block, for occupancy (the kernel's launch bounds, else 256)"
    parser.add_argument("--block-size", type=count, metavar="N", help=purpose)
    parser.add_argument("--dynamic-shared", type=count, metavar="BYTES", help="dynamic shared memory of a block")


def add_run_arguments(parser: argparse.ArgumentParser, subject: str) -> None:
    parser.add_argument(
        "--run", dest="program", metavar="'CMD {output}'", help=f"run {subject}, to compare and time it"
    )
    parser.add_argument("--time-pattern", metavar="REGEX", help="where the program prints its own time")
    parser.add_argument("--tolerance", type=float, default=1e-6, help="relative, for printed numbers (1e-6)")


def command_of(options: argparse.Namespace) -> Command:
    if options.saved and options.command:
        raise UsageError("give either --saved or a compile command, not both")
    if options.saved:
        return saved.load(options.saved)
    return lookup.resolved(Command.here(options.command), options.compile_commands)


def repeated(options: argparse.Namespace) -> list[str]:
    """The words that name the same compile to another verb."""
    toolkit = ["--toolkit", options.toolkit] if getattr(options, "toolkit", None) else []
    database = ["--compile-commands", options.compile_commands] if options.compile_commands else []
    return toolkit + database + (["--saved", options.saved] if options.saved else ["--", *options.command])


@contextlib.contextmanager
def searching(options: argparse.Namespace) -> Iterator[SearchOptions]:
    """The keywords for the API, with progress shown while the block runs."""
    given = {name: value for name in SearchOptions.__annotations__ if (value := getattr(options, name, None))}
    given.setdefault("toolkit", os.environ.get("UNSTICK_TOOLKIT") or None)
    with terminal.progress() as show:
        yield cast(SearchOptions, {**given, "progress": show})


def publish(options: argparse.Namespace, report: msgspec.Struct, render: Callable[[terminal.Page], None]) -> None:
    """Where a file goes to stdout, the text goes to stderr."""
    takes_stdout = any(getattr(options, name, None) == "-" for name in ("json", "html", "output", "markdown", "sarif"))
    render(terminal.Page(sys.stderr if takes_stdout else sys.stdout))
    if options.json:
        write(options.json, msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    if options.html:
        write(options.html, page_of(report, render).encode())


def write(path: str, content: bytes) -> None:
    if path == "-":
        sys.stdout.buffer.write(content)
    else:
        storage.write_output(path, content)
