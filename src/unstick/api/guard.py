import os
from collections.abc import Sequence

from unstick.errors import UsageError
from unstick.guarding.compile import Guarded, run_guarded
from unstick.process.supervise import Limits
from unstick.toolchains import launch
from unstick.units import UNLIMITED


def guard(command: Sequence[str], *, max_time: float = UNLIMITED, max_memory: float = UNLIMITED) -> Guarded:
    """Runs a compile in the current directory, on this process's streams, and stops it at a limit."""
    if isinstance(command, str) or not command:
        raise UsageError("give the compile command as a list of words")
    argv = [launch.find_program(os.fspath(command[0])), *map(os.fspath, command[1:])]
    if launch.uses_shared_server(argv[0]):
        # The guard would see only sccache's client, and lend the server a temporary folder that goes away.
        argv = launch.without_caches(argv, ".", os.environ.get("PATH", os.defpath))
    return run_guarded(argv, Limits(wall=max_time, memory=max_memory))
