"""Runs trials on the workers of a Dask cluster."""

import contextlib
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import distributed
import msgspec

from unstick.errors import UnstickError
from unstick.toolchains.base import Scope
from unstick.trials import cluster_worker
from unstick.trials.capture import Capture
from unstick.trials.cluster_worker import Description
from unstick.trials.options import Options
from unstick.trials.records import Ending, Outcome, Trial
from unstick.units import MB

_WAIT_SECONDS = 60  # for the first worker, and for another once all are lost
_POLL_SECONDS = 0.1
_LEAST_NEED = 512 * MB


class ClusterExecutor:
    def __init__(self, capture: Capture, options: Options) -> None:
        self._programs = sorted(set(capture.survey.programs))
        self._here = cluster_worker.describe(self._programs)
        self._workers: dict[str, Description] = {}
        self._threads: dict[str, int] = {}
        self._refused: dict[str, tuple[str, str]] = {}  # its name, and why
        self._running: Counter[str] = Counter()  # by worker
        self._reserved: Counter[str] = Counter()  # bytes, by host
        self._has_front: dict[int, str] = {}  # by change and unit: the worker that need not run the early stages again
        self._largest_peak = 0
        self._looked = self._last_had_worker = 0.0
        self._lock = threading.Lock()
        self.machine = ""
        try:
            self._client: Any = distributed.Client(options.scheduler, timeout=15, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise UnstickError(f"cannot reach the Dask scheduler at {options.scheduler}: {error}") from error
        try:
            with contextlib.suppress(TimeoutError):
                self._client.wait_for_workers(1, timeout=_WAIT_SECONDS)
            self._look()
            if not self._workers:
                raise UnstickError(self._why_no_worker())
        except BaseException:
            self.close()
            raise
        self.slots = options.jobs or sum(self._threads.values())
        # A task, not scattered data, so that the scheduler can make it again when its worker is lost.
        with warnings.catch_warnings(action="ignore"):  # Dask warns of any graph over 10 MB
            self._bench = self._client.submit(
                cluster_worker.Bench,
                msgspec.msgpack.encode(capture),
                pure=False,
                workers=list(self._workers),
                allow_other_workers=True,
            )

    @property
    def notes(self) -> list[str]:
        return [f"Worker {name} was refused: {why}." for name, why in self._refused.values()]

    def perform(self, trial: Trial, cancelled: Callable[[], bool]) -> Outcome:
        """A trial whose worker is lost is run again on another."""
        packed, subject = msgspec.msgpack.encode(trial), hash((trial.change, trial.request.unit))
        while not cancelled():
            need = int(min(trial.allowance.memory, max(_LEAST_NEED, 1.25 * self._largest_peak)))
            if not (placed := self._reserve(need, self._has_front.get(subject))):
                time.sleep(_POLL_SECONDS)
                continue
            address, host = placed
            future = self._client.submit(
                cluster_worker.perform_there, self._bench, packed, pure=False, workers=[address]
            )
            done = _when_done(future)
            try:
                while not cancelled() and self._is_alive(address):
                    if done.wait(_POLL_SECONDS):
                        outcome = msgspec.msgpack.decode(future.result(timeout=_WAIT_SECONDS), type=Outcome)
                        self._largest_peak = max(self._largest_peak, outcome.memory)
                        if trial.request.scope == Scope.FRONT:
                            self._has_front[subject] = address
                        return outcome
            except distributed.KilledWorker, TimeoutError:
                continue
            finally:
                future.cancel()
                with self._lock:
                    self._running[address] -= 1
                    self._reserved[host] -= need
        return Outcome(Ending.CANCELLED)

    def close(self) -> None:
        self._client.close()

    def _reserve(self, need: int, preferred: str | None) -> tuple[str, str] | None:
        """A free worker whose host has the memory. A trial that fits nowhere gets a host to itself."""
        with self._lock:
            self._look()
            if not self._workers and time.monotonic() - self._last_had_worker > _WAIT_SECONDS:
                raise UnstickError(self._why_no_worker())
            room = {address: it.spare_memory - self._reserved[it.host] for address, it in self._workers.items()}
            roomiest = max((it.spare_memory for it in self._workers.values()), default=0)
            free = [it for it in room if self._running[it] < self._threads[it] and room[it] >= min(need, roomiest)]
            if not free:
                return None
            address = min(free, key=lambda it: (it != preferred, self._running[it] / self._threads[it], -room[it]))
            self._running[address] += 1
            self._reserved[self._workers[address].host] += need
            return address, self._workers[address].host

    def _is_alive(self, address: str) -> bool:
        with self._lock:
            self._look()
            return address in self._workers

    def _look(self) -> None:
        """Drops the workers that are gone, and examines those that are new."""
        if time.monotonic() - self._looked < 1:
            return
        if self._client.status != "running":
            raise UnstickError("the connection to the Dask scheduler was lost")
        threads = self._client.nthreads()
        self._workers = {address: it for address, it in self._workers.items() if address in threads}
        if new := [address for address in threads if address not in self._workers and address not in self._refused]:
            self._examine(new)
        self._threads = {address: threads[address] for address in self._workers}
        self._looked = time.monotonic()
        if self._workers or not self.machine:
            self._last_had_worker = self._looked

    def _examine(self, addresses: list[str]) -> None:
        names = {address: it["name"] for address, it in self._client.scheduler_info(-1)["workers"].items()}
        answers = self._client.run(cluster_worker.describe, self._programs, workers=addresses, on_error="return")
        problems = {address: self._problem(answer) for address, answer in answers.items()}
        kinds = Counter(answers[address].machine for address, problem in problems.items() if not problem)
        self.machine = self.machine or (kinds.most_common(1)[0][0] if kinds else "")
        for address, problem in problems.items():
            if not problem and answers[address].machine != self.machine:
                problem = f"its processor is not the others' {self.machine}, so its times could not be compared"
            if problem:
                self._refused[address] = (f"{names.get(address, address)}", problem)
            else:
                self._workers[address] = answers[address]

    def _problem(self, answer: Description | Exception) -> str | None:
        if isinstance(answer, Exception):
            return f"it cannot run unstick ({answer!r})"
        if answer.unstick != self._here.unstick:
            return "it has another version of unstick"
        for path, version in answer.programs.items():
            if version != self._here.programs[path]:
                return f"it has another version of {path}" if version else f"it has no {path}"
        return None

    def _why_no_worker(self) -> str:
        return " ".join(["the Dask cluster has no worker that can run this compile.", *self.notes])


def _when_done(future: Any) -> threading.Event:
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    return done
