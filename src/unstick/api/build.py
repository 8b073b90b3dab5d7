import os
from collections.abc import Callable, Sequence

from unstick.builds.run import run_build
from unstick.builds.snapshot import Snapshot
from unstick.errors import UsageError
from unstick.guarding.enclosing import Build
from unstick.process.signals import Relay
from unstick.process.supervise import Limits
from unstick.toolchains import launch
from unstick.units import UNLIMITED
lazy from unstick.builds.profile import profile  # slow to load, and the build need not wait for it
lazy from unstick.builds.records import BuildReport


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
    return profile(words, folder, Limits(wall=max_time, memory=max_memory), ran)
