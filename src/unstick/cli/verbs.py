"""The parser of all commands but the launcher."""

import argparse
import importlib
import sys
lazy from importlib.metadata import version

lazy import shtab  # slow to load, and no verb needs it

from unstick.cli import VERBS
from unstick.process.signals import die_of, raise_on_ending_signals

_USAGE = """unstick [--max-time TIME] [--max-memory SIZE] COMPILER ARGS...
       unstick COMMAND [OPTIONS] -- COMPILE"""
_EXAMPLES = """examples:
  unstick nvcc -c solver.cu                   compile, and stop before the machine runs out of memory
  unstick --max-time 90s nvcc -c solver.cu    and stop after 90 seconds
  unstick why -- nvcc -c solver.cu            name the guilty line
  unstick fix --apply -- nvcc -c solver.cu    find a patch and apply it"""


def run(arguments: list[str]) -> int:
    # What follows -- is the user's command, whatever it looks like.
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = make_parser(list(VERBS) if "--completion" in arguments[:1] else arguments[:1])
    words = iter(arguments[:split] or ["--help"])
    # The value of --flags looks like an option itself.
    options = parser.parse_args([f"{word}={next(words, '')}" if word == "--flags" else word for word in words])
    options.command = [*getattr(options, "command", ()), *arguments[split + 1 :]]
    raise_on_ending_signals()
    try:
        status: int = options.run(options)
    except KeyboardInterrupt as interruption:
        print("unstick: interrupted", file=sys.stderr, flush=True)
        die_of(getattr(interruption, "number", 2))
        raise
    return status


def make_parser(loaded: list[str]) -> argparse.ArgumentParser:
    """Only the `loaded` verbs get their options, so that one command does not import the others."""
    layout = argparse.RawDescriptionHelpFormatter
    summary = "Guards a GPU compile, names the line that makes it slow, and finds a patch."
    parser = argparse.ArgumentParser("unstick", _USAGE, summary, _EXAMPLES, formatter_class=layout)
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version")
    if len(loaded) != 1 or loaded[0] not in VERBS:
        shtab.add_argument_to(parser, "--completion", help="print a completion script for your shell")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True, prog="unstick")
    for verb, purpose in VERBS.items():
        command = commands.add_parser(verb, help=purpose, description=purpose, formatter_class=layout)
        if verb in loaded:
            module = importlib.import_module(f"unstick.cli.{verb}")
            module.add_arguments(command)
            command.epilog = f"examples:\n{module.EXAMPLES}"
            command.set_defaults(run=module.run)
    return parser


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        print(f"unstick {version('unstick')}")
        parser.exit()
