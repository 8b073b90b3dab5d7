"""Finds how a source file is compiled, so that nobody has to dig its command out of a build log."""

import os

from unstick.errors import UsageError
from unstick.toolchains.base import Command
from unstick.trials import compile_commands, saved

_SUFFIXES = (".cu", ".hip", ".cl", ".cpp", ".cc", ".cxx", ".c")


def resolved(command: Command, database: str | None = None) -> Command:
    """A command that is only the name of a source file becomes that file's compile."""
    if len(command.argv) == 1 and (database or command.argv[0].endswith(_SUFFIXES)):
        return command_for(os.path.join(command.directory, command.argv[0]), database)
    if database:
        raise UsageError("with --compile-commands, give one source file in place of the compile command")
    return command


def command_for(source: str, database: str | None = None) -> Command:
    """From `database`; or else from the newest of the last build and the databases nearby."""
    if not os.path.isfile(source):
        raise UsageError(f"there is no file {source}")
    if database:
        if commands := compile_commands.for_source(database, source):
            return commands[0]
        raise UsageError(f"{database} has no compile of {source}")
    built_at, built = saved.load_built(source) or (0, None)
    for path in sorted(compile_commands.nearby(source), key=os.path.getmtime, reverse=True):
        if os.path.getmtime(path) > built_at and (commands := compile_commands.for_source(path, source)):
            return commands[0]
    if built:
        return built
    raise UsageError(
        f"no compile of {source} is known. Run its build under `unstick build`, name its compile_commands.json "
        "with --compile-commands, or give the whole command after --"
    )
