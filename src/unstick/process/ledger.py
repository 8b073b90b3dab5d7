"""The table in which all of a user's unstick processes say what memory they hold or wait for.

Each writes only its own row and then reads the rest, so there is no lock that a suspended process could keep.
A row is held by a lock on a file of its own, which the kernel drops however its owner ends.
"""

import fcntl
import itertools
import os
import struct
import time

from unstick import storage
from unstick.errors import UnstickError
from unstick.process.procfs import is_stopped
from unstick.process.tuples import NamedTuple

# What a row's owner is doing.
WAITING = 1
RUNNING = 2  # a compile that can be killed and run again
PINNED = 3  # a command that cannot
LEAVING = 4  # being killed
BUILD = 5  # all of a build but its compiles

_FORMAT = 1
_ROW = struct.Struct("=BBxxi4d6q160s96s40s")
_PEAK = struct.Struct("=16sdq")
_PEAKS_KEPT, _PEAK_LIFETIME = 64, 900
_HEADER = _PEAKS_KEPT * _PEAK.size
_OVERDUE, _FROZEN = 0.1, 60.0


class Row(NamedTuple):
    state: int
    reached: int = 0  # while it waits: how many of its pools, innermost first, it is queuing in
    pid: int = 0
    since: float = 0  # when it first came; the oldest is never killed for another
    changed: float = 0  # when it began to wait or to run
    due: float = 0  # when it will write again
    cpu: float = 0  # what killing it would lose
    used: int = 0
    peak: int = 0
    need: int = 0  # what it is expected to reach
    surge: int = 0  # what it may add before anyone can react
    passing: int = 0  # the part of `used` that cannot give way but will end by itself, such as a linker's
    overhead: int = 0  # unstick's own process
    pools: bytes = b""  # names, each followed by a comma
    subject: bytes = b""
    stage: bytes = b""

    def is_in(self, pool: bytes) -> bool:
        return pool + b"," in self.pools

    @property
    def suspended(self) -> bool:
        """By Ctrl-Z, or with its container. On a busy machine one that is merely late still counts."""
        late = time.monotonic() - self.due
        return late > _FROZEN or (late > _OVERDUE and is_stopped(self.pid))


class Ledger:
    def __init__(self) -> None:
        try:
            self._folder = storage.runtime_directory(f"ledger-{_FORMAT}")
            self._table = os.open(f"{self._folder}/table", os.O_RDWR | os.O_CREAT, 0o600)
        except OSError as error:
            raise UnstickError(f"{error}; set UNSTICK_RUNTIME to a folder that unstick can write") from error
        self._index, self._lock = self._take_row()
        self._content = b""

    def close(self) -> None:
        self._clear(self._index)
        os.close(self._lock)
        os.close(self._table)

    def write(self, row: Row) -> None:
        os.pwrite(self._table, _ROW.pack(*row), _HEADER + self._index * _ROW.size)

    def others(self) -> list[Row]:
        """The rows of the living. One that is late is checked, and given back if its owner is dead."""
        self._content = os.pread(self._table, os.fstat(self._table).st_size, 0)
        now = time.monotonic()
        rows = []
        for index, state in enumerate(self._content[_HEADER :: _ROW.size]):
            if state and index != self._index and len(self._content) >= _HEADER + (index + 1) * _ROW.size:
                row = Row._make(_ROW.unpack_from(self._content, _HEADER + index * _ROW.size))
                is_on_time = now - _OVERDUE < row.due < now + 60  # the clock starts again at a boot
                if is_on_time or not self._reclaim(index):
                    rows.append(row)
        return rows

    def recent_peaks(self, pool: bytes) -> list[int]:
        """Of the compiles that lately ended in a pool, as of the last `others`."""
        now, name = time.monotonic(), pool.ljust(16, b"\0")
        return [peak for owner, at, peak in self._peaks() if owner == name and 0 <= now - at < _PEAK_LIFETIME]

    def add_peak(self, pool: bytes, peak: int) -> None:
        self._content = os.pread(self._table, _HEADER, 0)
        now = time.monotonic()
        ages = [abs(now - at) for _, at, _ in self._peaks()]
        os.pwrite(self._table, _PEAK.pack(pool, now, peak), ages.index(max(ages)) * _PEAK.size)

    def _peaks(self) -> list[tuple[bytes, float, int]]:
        return list(_PEAK.iter_unpack(self._content[:_HEADER].ljust(_HEADER, b"\0")))

    def _take_row(self) -> tuple[int, int]:
        states = os.pread(self._table, os.fstat(self._table).st_size, 0)[_HEADER :: _ROW.size]
        empty = (index for index in itertools.count() if index >= len(states) or not states[index])
        return next((index, lock) for index in empty if (lock := self._try_lock(index)) is not None)

    def _reclaim(self, index: int) -> bool:
        lock = self._try_lock(index)
        if lock is not None:
            self._clear(index)
            os.close(lock)
        return lock is not None

    def _try_lock(self, index: int) -> int | None:
        lock = os.open(f"{self._folder}/{index}", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            return None
        return lock

    def _clear(self, index: int) -> None:
        os.pwrite(self._table, bytes(_ROW.size), _HEADER + index * _ROW.size)
