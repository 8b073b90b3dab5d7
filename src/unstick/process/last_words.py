"""Lets a compiler say where it is before it is killed. LLVM does that when it aborts, at no cost till then."""

import contextlib
import os
import resource
import signal
import time
from collections.abc import Callable

from unstick.process.procfs import read_process
from unstick.process.supervise import Limits, Stop, Usage

_LONGEST_WAIT = 1.0
_NO_CORE = (1, 1)  # unlike zero, this also keeps the dump from a handler such as systemd-coredump

Watch = Callable[[Usage], Stop | None]


def aborting(limits: Limits, watch: Watch) -> tuple[Limits, Watch]:
    """The same limits, held by a watcher that first aborts the running stages."""

    def abort_at_limit(usage: Usage) -> Stop | None:
        out_of_time = usage.cpu >= limits.cpu or usage.wall >= limits.wall
        if not out_of_time and usage.memory <= limits.memory:
            return watch(usage)
        _abort([pid for stage in usage.stages if stage.running for pid in stage.cpu_by_pid])
        return Stop.TIME if out_of_time else Stop.MEMORY

    return Limits(limits.wall + _LONGEST_WAIT, memory=1.1 * limits.memory), abort_at_limit


def _abort(pids: list[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):  # the hard limit is zero already
            resource.prlimit(pid, resource.RLIMIT_CORE, _NO_CORE)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGABRT)
    deadline = time.monotonic() + _LONGEST_WAIT
    while any(map(read_process, pids)) and time.monotonic() < deadline:
        time.sleep(0.003)
