"""`unstick [LIMITS] COMPILER ARGS...`. It reads its few options by hand, since argparse is slow to load."""

import os
import sys

from unstick.errors import UsageError
from unstick.guarding.call import read_call
from unstick.guarding.compile import run_guarded
from unstick.process.child import GUARDED, become
from unstick.process.procfs import restore_locale
from unstick.process.signals import Relay, die_of
from unstick.process.supervise import Limits
from unstick.toolchains import launch
from unstick.units import UNLIMITED, parse_bytes, parse_seconds
lazy from unstick.guarding.interception import for_shared_server
lazy from unstick.toolchains import toolkits

VARIABLES = {"--max-time": "UNSTICK_MAX_TIME", "--max-memory": "UNSTICK_MAX_MEMORY", "--toolkit": "UNSTICK_TOOLKIT"}
_BEHIND_SCCACHE = " (if sccache made this call, put unstick in front of it: unstick sccache nvcc ...)"


def run(arguments: list[str]) -> int:
    given, command = _parse(arguments)
    limits = Limits(
        wall=parse_seconds(given["--max-time"]) if given["--max-time"] else UNLIMITED,
        memory=parse_bytes(given["--max-memory"]) if given["--max-memory"] else UNLIMITED,
    )
    restore_locale()
    if given["--toolkit"]:
        command = _with_toolkit(command, given["--toolkit"])
    command[0] = launch.find_program(command[0])
    if launch.uses_shared_server(command[0]):
        _hand_to_server(command, given)
    if read_call(command).is_query or (GUARDED in os.environ and limits == Limits()):
        become(command, {**os.environ, GUARDED: "1"})
    with Relay() as relay:
        guarded = run_guarded(command, limits, relay)
        if guarded.explanation:
            print(guarded.explanation, file=sys.stderr, flush=True)
    if guarded.status < 0:
        die_of(-guarded.status)
    return guarded.status


def is_linked_as_compiler() -> bool:
    return os.path.basename(sys.argv[0]) in launch.DRIVERS


def run_as_compiler(arguments: list[str]) -> int:
    """For a link to unstick that has a compiler's name, where only one executable can be given."""
    name, myself = os.path.basename(sys.argv[0]), os.path.realpath(sys.argv[0])
    folders = os.environ.get("PATH", os.defpath).split(":")
    others = [folder for folder in folders if os.path.realpath(os.path.join(folder, name)) != myself]
    return run(["--", launch.find_program(name, search_path=":".join(others)), *arguments])


def _parse(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    given = {option: os.environ.get(variable, "") for option, variable in VARIABLES.items()}
    arguments = list(arguments)
    while arguments and arguments[0].startswith("-") and (word := arguments.pop(0)) != "--":
        option, equals, value = word.partition("=")
        if option not in given:
            raise UsageError(f"unknown option {option}; see unstick --help{_BEHIND_SCCACHE * (option == '-E')}")
        given[option] = value if equals or not arguments else arguments.pop(0)
    if not arguments:
        raise UsageError("give the compile command, as in: unstick --max-time 90s nvcc -c kernel.cu")
    return given, arguments


def _with_toolkit(command: list[str], wanted: str) -> list[str]:
    """The variable holds for a whole build, whose other compilers stay as they are."""
    if toolkits.program_of(command)[1] not in toolkits.PROGRAMS and wanted == os.environ.get(VARIABLES["--toolkit"]):
        return command
    return toolkits.switched(command, toolkits.resolve(wanted))


def _hand_to_server(command: list[str], given: dict[str, str]) -> None:
    """sccache's server runs the compiler with its client's environment, and so it is guarded in there."""
    limits = {VARIABLES[option]: value for option, value in given.items() if value}
    become(command, for_shared_server({**os.environ, **limits}))
