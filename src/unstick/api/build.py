import os
from collections.abc import Callable, Sequence

from unstick.builds.profile import profile
from unstick.builds.records import BuildReport, Record, Snapshot
from unstick.builds.run import run_build
from unstick.errors import UsageError
from unstick.guarding.enclosing import Build
from unstick.process.signals import Relay
from unstick.process.supervise import Limits
from unstick.toolchains import launch
from unstick.toolchains.base import Command
from unstick.trials import saved
from unstick.units import UNLIMITED


def build(
    command: Sequence[str],
    directory: str | os.PathLike[str] = ".",
    *,
    max_time: float = UNLIMITED,
    max_memory: float = UNLIMITED,
    max_compile_time: float = UNLIMITED,
    max_compile_memory: float = UNLIMITED,
    watch: Callable[[Snapshot], None] | None = None,
    relay: Relay | None = None,
) -> BuildReport:
    """Runs any build on this process's streams, with all its compilers under one memory budget.

    `max_time` and `max_memory` hold for the whole tree. `watch` is called several times a second.
    """
    if isinstance(command, str):
        raise UsageError("give the build command as a list of words, not as one string")
    if not command:
        raise UsageError("give the build command after --, as in: unstick build -- make -j16")
    if not os.path.isdir(directory):
        raise UsageError(f"the build's directory {os.fspath(directory)} does not exist")
    words, folder = [os.fspath(word) for word in command], os.path.realpath(directory)
    argv = [launch.find_program(words[0], folder), *words[1:]]
    this = Build(f"b{os.urandom(5).hex()}", max_memory, max_compile_time, max_compile_memory)
    ran = run_build(argv, folder, this, max_time, watch, relay or Relay())
    _remember(ran.records)
    return profile(words, folder, Limits(wall=max_time, memory=max_memory), ran)


def _remember(records: list[Record]) -> None:
    """For `unstick why FILE`. Of several compiles of one file, the costliest counts."""
    commands = {
        os.path.join(record.directory, record.source): Command(tuple(record.argv), record.directory, record.environment)
        for record in sorted(records, key=lambda record: record.cpu)
        if record.environment is not None
    }
    for source, command in commands.items():
        if os.path.isfile(source):
            saved.save_built(source, command)
