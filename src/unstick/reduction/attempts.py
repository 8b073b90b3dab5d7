"""The attempts of a search that are under way. Any of them can be given up."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import NamedTuple

from unstick.reduction.bench import until
from unstick.reduction.records import Program
from unstick.reduction.rounds import Proposal, Verdict
from unstick.reduction.sweep import Draft


class Attempt(NamedTuple):
    """Without a proposal it is of late winners. Without drafts it tests its base."""

    base: Program
    drafts: tuple[Draft, ...] = ()
    proposal: Proposal | None = None
    is_spare: bool = False  # it only uses an idle slot, and gives way to any other

    @property
    def program(self) -> Program:
        return self.drafts[-1].program if self.drafts else self.base


class Job(NamedTuple):
    attempt: Attempt
    verdict: Future[Verdict]
    abandon: Callable[[], None]


class Running:
    """Iterates over the attempts, the oldest first."""

    def __init__(self) -> None:
        self._jobs: list[Job] = []

    def __len__(self) -> int:
        return len(self._jobs)

    def __iter__(self) -> Iterator[Attempt]:
        return (job.attempt for job in self._jobs)

    def start(self, pool: Executor, attempt: Attempt, judging: Callable[[], Verdict]) -> Job:
        abandoned = threading.Event()
        self._jobs.append(Job(attempt, pool.submit(until(abandoned.is_set)(judging)), abandoned.set))
        return self._jobs[-1]

    def first_done(self, *among: Job) -> Job:
        """It keeps its slot until it is dropped."""
        jobs = among or self._jobs
        wait([job.verdict for job in jobs], return_when=FIRST_COMPLETED)
        return next(job for job in jobs if job.verdict.done())

    def drop(self, *attempts: Attempt) -> None:
        """Frees their slots, and stops any trial of theirs that still runs."""
        for job in [job for job in self._jobs if any(job.attempt is attempt for attempt in attempts)]:
            job.abandon()
            self._jobs.remove(job)

    def first_idle(self, attempts: Iterable[Attempt]) -> Attempt | None:
        def is_running(attempt: Attempt) -> bool:
            return any(it.program == attempt.program and (attempt.drafts or not it.drafts) for it in self)

        return next((attempt for attempt in attempts if not is_running(attempt)), None)
