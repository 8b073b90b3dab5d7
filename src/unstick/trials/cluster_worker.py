"""What runs on a Dask worker. It needs unstick and the compiler installed, and none of the user's files."""

import os
import threading
import weakref
from collections.abc import Callable

import distributed
import msgspec
from msgspec import Struct

from unstick.process import host
from unstick.process.run import run
from unstick.process.supervise import Limits
from unstick.trials import cache
from unstick.trials.capture import Capture
from unstick.trials.perform import perform
from unstick.trials.records import Trial
from unstick.trials.workspace import Workspace


class Description(Struct, frozen=True):
    """What a machine has."""

    host: str
    machine: str
    spare_memory: int
    unstick: bytes
    programs: dict[str, str]  # by path: what each says its version is


class Bench:
    """A capture in a worker's memory. Dask moves it between workers, and its scratch files go when Dask drops it."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed
        self._lock = threading.Lock()
        self._workspace: Workspace | None = None

    def __reduce__(self) -> tuple[Callable[[bytes], Bench], tuple[bytes]]:
        return Bench, (self._packed,)

    def workspace(self) -> Workspace:
        with self._lock:
            if not self._workspace:
                self._workspace = Workspace(msgspec.msgpack.decode(self._packed, type=Capture))
                weakref.finalize(self, self._workspace.close)
            return self._workspace


def describe(programs: list[str]) -> Description:
    def version(path: str) -> str:
        return run([path, "--version"], limits=Limits(wall=30)).text if os.access(path, os.X_OK) else ""

    versions = {path: version(path) for path in programs}
    return Description(os.uname().nodename, host.machine(), host.memory().spare, cache.code_stamp(), versions)


def perform_there(bench: Bench, trial: bytes) -> bytes:
    worker = distributed.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    # Dask cannot stop a running task. It marks one that nobody waits for, as when the client is gone.
    outcome = perform(bench.workspace(), msgspec.msgpack.decode(trial, type=Trial), lambda: task.state == "cancelled")
    return msgspec.msgpack.encode(outcome)
