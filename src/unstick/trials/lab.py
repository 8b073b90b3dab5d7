"""Schedules, caches and cancels the trials of one capture."""

import copy
import importlib.util
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Protocol

from msgspec.structs import replace

from unstick.errors import UsageError
from unstick.process import host
from unstick.trials import cache
from unstick.trials.capture import Capture
from unstick.trials.options import Options
from unstick.trials.perform import perform
from unstick.trials.records import Allowance, Ending, Outcome, Trial
from unstick.trials.workspace import Workspace
from unstick.units import GB
lazy from unstick.trials.cluster import ClusterExecutor


class Executor(Protocol):
    slots: int
    machine: str  # equal where times can be compared

    @property
    def notes(self) -> list[str]: ...

    def perform(self, trial: Trial, cancelled: Callable[[], bool]) -> Outcome:
        """Blocks until the trial ends. It is called from `slots` threads."""

    def close(self) -> None: ...


class LocalExecutor:
    def __init__(self, capture: Capture, options: Options) -> None:
        self.slots = options.jobs or max(1, min(host.cores(), host.memory().spare // GB))
        self.machine = host.machine()
        self.notes: list[str] = []
        self._workspace = Workspace(capture)

    def perform(self, trial: Trial, cancelled: Callable[[], bool]) -> Outcome:
        return perform(self._workspace, trial, cancelled)

    def close(self) -> None:
        self._workspace.close()


def _executor(capture: Capture, options: Options) -> Executor:
    if not options.scheduler:
        return LocalExecutor(capture, options)
    if not importlib.util.find_spec("distributed"):
        raise UsageError("--scheduler needs unstick's `cluster` extra: pip install '.[cluster]' in its source folder")
    return ClusterExecutor(capture, options)


class Lab:
    """Once the budget is spent, every trial ends as CANCELLED, and a search returns the best that it has."""

    def __init__(self, capture: Capture, options: Options) -> None:
        self.capture = capture
        self.options = options
        self.started = time.monotonic()
        self.performed: list[str] = []  # by key, since a trial can hold a whole file
        self._executor = _executor(capture, options)
        self.slots = self._executor.slots
        self._pool = ThreadPoolExecutor(self.slots)
        self._cancelled = threading.Event()
        self._reasons_to_stop: list[Callable[[], bool]] = [self._cancelled.is_set]

    def __enter__(self) -> Lab:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
        self._pool.shutdown()
        self._executor.close()
        cache.trim()

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the search went."""
        changed = self.capture.changed_files()
        return [
            *self._executor.notes,
            *(f"{path} changed during the search. This report is of the file as it was." for path in changed),
            *["The budget ran out; a larger --budget may find more."] * (self.time_left <= 0),
        ]

    @property
    def time_left(self) -> float:
        return self.started + self.options.budget - time.monotonic()

    @property
    def over(self) -> bool:
        return self.time_left <= 0 or any(reason() for reason in self._reasons_to_stop)

    def branch(self, until: Callable[[], bool] = bool) -> Lab:
        """A view of this lab whose trials can be cancelled apart from the others, and are once `until` holds."""
        branch = copy.copy(self)
        branch._cancelled = threading.Event()
        branch._reasons_to_stop = [*self._reasons_to_stop, branch._cancelled.is_set, until]
        return branch

    def cancel(self) -> None:
        self._cancelled.set()

    def submit(self, trial: Trial) -> Future[Outcome]:
        """Trials start in the order given."""
        return self._pool.submit(self._outcome, trial)

    @contextmanager
    def threads(self, count: int = 0) -> Iterator[ThreadPoolExecutor]:
        """For work that waits on trials: by default one for each slot. An error cancels the trials under way."""
        with ThreadPoolExecutor(count or self.slots) as pool:
            try:
                yield pool
            except BaseException:
                self.cancel()
                raise

    def map[Item, Result](self, search: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Runs as many small searches at once as there are slots, so that each starts from what is known by then."""
        with self.threads() as pool:
            return list(pool.map(search, items))

    def run(self, trial: Trial) -> Outcome:
        return self.submit(trial).result()

    def in_one_slot[Result](self, steps: Callable[[Callable[[Trial], Outcome]], Result]) -> Result:
        """`steps` is given a way to run trials one after another, with no other trial getting in between."""
        return self._pool.submit(steps, self._outcome).result()

    def run_all(self, trials: Iterable[Trial]) -> list[Outcome]:
        return [future.result() for future in [self.submit(trial) for trial in trials]]

    def _outcome(self, trial: Trial) -> Outcome:
        if self.over:
            return Outcome(Ending.CANCELLED)
        memory = min(trial.allowance.memory, self.options.max_memory)
        allowance = replace(trial.allowance, memory=memory, wall=min(trial.allowance.wall, self.options.max_time))
        trial = replace(trial, allowance=allowance)
        key = cache.key(self.capture.digest, self._executor.machine, trial.request, trial.change)
        known = None if trial.fresh else cache.load(key, Outcome)
        if known and _answers(known, allowance):
            return known
        outcome = self._executor.perform(trial, lambda: self.over)
        self.performed.append(key)
        if outcome.ending != Ending.CANCELLED and not trial.request.keep:
            cache.store(key, outcome)
        return outcome


def _answers(known: Outcome, allowance: Allowance) -> bool:
    """One that was cut off is a lower bound: it answers only for an allowance that it went past."""
    if not known.cut_off:
        return True
    *before, last = [cost.cpu for cost in known.stages] or [0]
    spent = known.cpu >= allowance.cpu and last >= allowance.patience * max(before, default=0)
    return spent or known.memory >= allowance.memory
