"""`unstick [LIMITS] COMPILER ARGS...`. It reads its two options by hand, since argparse is slow to load."""

import os
import sys

from unstick.errors import UsageError
from unstick.guarding.compile import run_guarded
from unstick.process.procfs import restore_locale
from unstick.process.signals import Relay, die_of
from unstick.process.supervise import Limits
from unstick.units import UNLIMITED, parse_bytes, parse_seconds

VARIABLES = {"--max-time": "UNSTICK_MAX_TIME", "--max-memory": "UNSTICK_MAX_MEMORY"}


def run(arguments: list[str]) -> int:
    given = {option: os.environ.get(variable, "") for option, variable in VARIABLES.items()}
    arguments = list(arguments)
    while arguments and arguments[0].startswith("-") and (word := arguments.pop(0)) != "--":
        option, equals, value = word.partition("=")
        if option not in given:
            raise UsageError(f"unknown option {option}; see unstick --help")
        given[option] = value if equals or not arguments else arguments.pop(0)
    if not arguments:
        raise UsageError("give the compile command, as in: unstick --max-time 90s nvcc -c kernel.cu")
    limits = Limits(
        wall=parse_seconds(given["--max-time"]) if given["--max-time"] else UNLIMITED,
        memory=parse_bytes(given["--max-memory"]) if given["--max-memory"] else UNLIMITED,
    )
    restore_locale()
    with Relay() as relay:
        guarded = run_guarded(arguments, limits, relay)
        if guarded.explanation:
            print(guarded.explanation, file=sys.stderr, flush=True)
    if guarded.status < 0:
        die_of(-guarded.status)
    return guarded.status
