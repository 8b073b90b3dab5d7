"""Runs a build. Its compiles hold one another to the budget; this holds the rest of its tree, and ends it."""

import contextlib
import os
import shutil
import signal
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from unstick.builds.census import Census, is_intercepted
from unstick.builds.environment import environment_for
from unstick.builds.library_calls import LibraryCalls
from unstick.builds.snapshot import Active, Snapshot
from unstick.guarding import enclosing
from unstick.guarding.compile import STATUS
from unstick.process import host
from unstick.process.child import Child, allow_many_groups, send_each
from unstick.process.ledger import BUILD, WAITING, Row
from unstick.process.policy import Pool
from unstick.process.procfs import Process
from unstick.process.share import Share
from unstick.process.signals import Relay
from unstick.process.supervise import Stop, stop_for

_GRACE = 1.0  # for make to remove what it half wrote
_LONGEST_EXPLAINING = 5.0
_LONGEST_TIMELINE = 4000
_ABANDONED_FOLDER_SECONDS = 3600


class Ran(NamedTuple):
    status: int
    stop: Stop | None
    short_in: Pool | None
    largest: Process | None  # outside the compiles, when the build was stopped
    began: float
    seconds: float
    records: list[bytes]  # see `records.Record`
    memory: list[tuple[float, int]]


def run_build(
    argv: list[str],
    directory: str,
    build: enclosing.Build,
    max_time: float,
    watch: Callable[[Snapshot], None] | None,
    relay: Relay,
) -> Ran:
    environment = environment_for(build)
    with Share(BUILD, [build.pool, *(outer.pool for outer in enclosing.builds())]) as share:
        _remove_abandoned(Path(build.folder).parent, share)
        os.mkdir(build.folder, 0o700)
        try:
            with Child(argv, directory, environment) as child, relay.serving(child):
                allow_many_groups()
                return _Warden(build, share, child, relay, watch).see_through(max_time)
        finally:
            shutil.rmtree(build.folder, ignore_errors=True)


class _Warden:
    def __init__(
        self, build: enclosing.Build, share: Share, child: Child, relay: Relay, watch: Callable[[Snapshot], None] | None
    ) -> None:
        self._build, self._share, self._child, self._relay, self._watch = build, share, child, relay, watch
        self._census, self._library_calls = Census(), LibraryCalls(build)
        self._began = child.started
        self._folder = build.folder
        self._records: list[bytes] = []
        self._memory: list[tuple[float, int]] = []
        self._asked_to_end = False

    def see_through(self, max_time: float) -> Ran:
        try:
            stop = self._supervise(max_time)
            self._library_calls.close(stop)
            largest = max(self._census.rest, key=lambda process: process.memory, default=None) if stop else None
            if stop:
                self._end(signal.SIGTERM, killed=largest if stop in (Stop.MEMORY, Stop.HOST_MEMORY) else None)
            seconds = time.monotonic() - self._began
        finally:
            was_compiling = self._cancel_compiles()
        if stop or was_compiling or self._child.status:
            self._child.linger(_GRACE)
            self._child.kill()
        else:
            self._child.let_go()  # such as a server that the build started, or the tee of its log
        self._collect()
        status = STATUS.get(stop or Stop.CANCELLED, self._child.status or 0)
        stop = stop or (Stop.CANCELLED if self._asked_to_end and status else None)
        return Ran(status, stop, self._share.short_in, largest, self._began, seconds, self._records, self._memory)

    def _supervise(self, max_time: float) -> Stop | None:
        pause, held_back = 0.02, 0.0
        while not self._child.wait(pause):
            cpu_before = time.thread_time()
            self._count()
            if stop := stop_for(self._share, self._census.rest_memory, passing=self._census.tool_memory):
                return stop
            compiles = [row for row in self._rows() if row.state != BUILD]
            held_back += pause * bool(compiles and all(row.state == WAITING for row in compiles))
            time_left = max_time + held_back - (time.monotonic() - self._child.started)
            if time_left <= 0:
                return Stop.TIME
            if number := self._relay.take():
                if self._asked_to_end:
                    return Stop.CANCELLED
                # The build ends in its own time, as it would without unstick: it may be saving a checkpoint.
                self._asked_to_end = True
                self._end(number)
            self._relay.tend_terminal()
            self._library_calls.poll()
            self._collect()
            self._note(compiles)
            # While compiles run it is they that are near the limit, and this need not look as often.
            least = (time.thread_time() - cpu_before) * (50 if compiles else 5)
            pause = max(min(max(self._share.pause, min(least, 0.5)), time_left), 0.01)
        return None

    def _rows(self) -> list[Row]:
        return [row for row in self._share.others if row.is_in(self._build.pool.name)]

    def _count(self) -> None:
        processes = self._child.processes()
        self._share.refresh()
        self._census.take(processes, {row.pid for row in self._rows()})

    def _end(self, number: int, killed: Process | None = None) -> None:
        """The rest stands still until the compiles have kept what they need: a JIT would delete its PTX."""
        self._count()
        rest = [process.pid for process in self._census.rest]
        send_each(rest, signal.SIGSTOP)
        self._cancel_compiles()
        send_each([killed.pid] if killed else [], signal.SIGKILL)
        send_each(rest, number)
        send_each(rest, signal.SIGCONT)

    def _cancel_compiles(self) -> bool:
        """Returns whether there were any."""
        deadline, told = time.monotonic() + _LONGEST_EXPLAINING, set[int]()
        while time.monotonic() < deadline:
            self._count()
            # Those inside a server such as sccache's are not in the tree.
            pids = {process.pid for process in self._census.launchers}
            pids |= {row.pid for row in self._rows() if is_intercepted(row.pid)}
            if not pids:
                break
            send_each(pids - told, signal.SIGTERM)
            told |= pids
            time.sleep(0.02)
        return bool(told)

    def _collect(self) -> None:
        for entry in os.scandir(self._folder):
            if entry.name.endswith(enclosing.RECORD_SUFFIX):
                # Each has a whole environment, and a build may have many thousand.
                self._records.append(zlib.compress(Path(entry).read_bytes(), 1))
                os.unlink(entry)

    def _note(self, compiles: list[Row]) -> None:
        now, in_tree = time.monotonic(), {process.pid for process in self._census.launchers}
        served = sum(row.used + row.overhead for row in compiles if row.pid not in in_tree and is_intercepted(row.pid))
        memory = self._census.total_memory + served + self._share.overhead
        self._memory.append((now - self._began, memory))
        if len(self._memory) > _LONGEST_TIMELINE:
            pairs = zip(self._memory[::2], self._memory[1::2], strict=False)
            self._memory = [*(max(pair, key=lambda sample: sample[1]) for pair in pairs), self._memory[-1]]
        if self._watch:
            active = [
                Active(_text(row.subject), _text(row.stage), row.used, now - row.changed, row.state == WAITING)
                for row in sorted(compiles, key=lambda row: (row.state == WAITING, row.since))
            ]
            budget = int(min(self._build.memory, memory + max(host.memory().spare, 0)))
            self._watch(Snapshot(now - self._began, memory, budget, len(self._records), active))


def _text(field: bytes) -> str:
    return field.rstrip(b"\0").decode(errors="replace")


def _remove_abandoned(parent: Path, share: Share) -> None:
    """The folder of a build that was killed tells its last compiles so, and then is of no use."""
    share.refresh()
    for folder in parent.iterdir():
        with contextlib.suppress(OSError):
            is_old = time.time() - folder.stat().st_mtime > _ABANDONED_FOLDER_SECONDS
            if is_old and not any(row.is_in(folder.name.encode()) for row in share.others):
                shutil.rmtree(folder)
