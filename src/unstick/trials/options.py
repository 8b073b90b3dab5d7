"""What every search can be told."""

from collections.abc import Callable

from msgspec import Struct

from unstick.units import GB, UNLIMITED


def _silent(message: str) -> None:
    pass


class Options(Struct, frozen=True, kw_only=True):
    """Times are in seconds and sizes in bytes."""

    budget: float = 300  # wall time for the whole search
    jobs: int | None = None  # trials at once; by default what cores and memory allow
    scheduler: str | None = None  # a Dask scheduler's address; trials then run on its workers
    max_time: float = UNLIMITED  # wall time for any one trial
    max_memory: float = UNLIMITED  # for any one trial
    slow_time: float = 10  # a compile is slow when its device stages need more CPU time than this,
    slow_memory: float = GB  # or more memory than this
    toolkit: str | None = None  # a release, or a compiler's path, in place of the command's own
    progress: Callable[[str], None] = _silent
