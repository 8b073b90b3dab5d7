"""The options that every verb has. It imports little, so that `build` can start its command at once."""

import argparse
import os
from collections.abc import Callable

from unstick.cli.launcher import VARIABLES
from unstick.errors import UsageError
from unstick.units import parse_bytes, parse_seconds


def checked[T](parse: Callable[[str], T]) -> Callable[[str], T]:
    """For argparse's `type`."""

    def convert(text: str) -> T:
        try:
            return parse(text)
        except UsageError as error:
            raise argparse.ArgumentTypeError(str(error)) from error

    return convert


@checked
def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise UsageError(f"{text!r} is not a whole number above zero")
    return int(text)


@checked
def output_file(path: str) -> str:
    """Refused now, and not after minutes of searching."""
    folder = os.path.dirname(path) or "."
    if path != "-" and (os.path.isdir(path) or not os.access(path if os.path.exists(path) else folder, os.W_OK)):
        raise UsageError(f"cannot write a file at {path}")
    return path


seconds, byte_count = checked(parse_seconds), checked(parse_bytes)


def add_limit_arguments(parser: argparse.ArgumentParser, subject: str) -> None:
    for option, kind, metavar in (("--max-time", seconds, "TIME"), ("--max-memory", byte_count, "SIZE")):
        default = os.environ.get(VARIABLES[option]) or None
        parser.add_argument(option, type=kind, default=default, metavar=metavar, help=f"the limit for {subject}")


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", type=output_file, metavar="FILE", help="write the report as JSON (- for stdout)")
    parser.add_argument("--html", type=output_file, metavar="FILE", help="write the report as one self-contained page")
