import os
from collections.abc import Sequence

from unstick.guarding.compile import Guarded, run_guarded
from unstick.process.supervise import Limits
from unstick.units import UNLIMITED


def guard(command: Sequence[str], *, max_time: float = UNLIMITED, max_memory: float = UNLIMITED) -> Guarded:
    """Runs a compile in the current directory, on this process's streams, and stops it at a limit."""
    return run_guarded([os.fspath(word) for word in command], Limits(wall=max_time, memory=max_memory))
