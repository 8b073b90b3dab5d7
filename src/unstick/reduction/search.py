"""The one engine. Passes only propose; it alone holds the best file, and adopts none that has not passed the test.

A test of a slow compile is slow. So edits that look harmless at a glance are piled up as drafts, one test of the last
vouches for them all, and where that fails a bisection finds the draft that went wrong.
"""

import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

from unstick.reduction.judges import Hunch, Judge
from unstick.reduction.passes.step import Pass, Step
from unstick.reduction.records import Program

Item = TypeVar("Item")
Result = TypeVar("Result")

_FIRST_WIDTH, _WIDENING = 8, 4  # how many failures a pass is allowed in the first round, and then how many times more
_SMALL = 4096  # bytes; under this, the first round spends no test on a doubtful edit
_LARGE_CUT, _CRUMB = 0.9, 0.99
_DRAFTING = 3  # how many times as long as a test takes


class Workers(Protocol):
    slots: int

    def map(self, search: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]: ...


class _Draft(NamedTuple):
    program: Program
    label: object


class _Attempt(NamedTuple):
    steps: int  # how many it takes together
    first: int
    draft: _Draft


class Search:
    def __init__(
        self,
        judge: Judge,
        workers: Workers,
        start: Program,
        test_seconds: float,
        adopt: Callable[[Program], None],
        progress: Callable[[str], None],
    ) -> None:
        """`start` has passed the test, which takes about `test_seconds`."""
        self.best = start
        self.test_seconds = test_seconds
        self._judge, self._workers, self._adopt, self._progress = judge, workers, adopt, progress
        self._drafts: list[_Draft] = []
        self._drafting_since = 0.0
        self._refused: set[object] = set()  # in this round
        self._disproved: set[object] = set()  # they look harmless, and are not
        self._cut_short = False

    def run(self, passes: Sequence[Pass], time_is_up: Callable[[], bool]) -> bool:
        """Returns whether nothing is left to try."""
        width, thrifty = _FIRST_WIDTH, len(self.best.text) < _SMALL
        while not time_is_up():
            before = self.best
            self._refused.clear()
            self._judge.forget()
            self._cut_short = False
            for chosen in passes:
                self._sweep(chosen, width, thrifty and chosen.shrinks, time_is_up)
            self.settle()
            if self.best == before and not self._cut_short and not time_is_up():
                return True
            width, thrifty = width * _WIDENING, False
        return False

    def settle(self) -> None:
        """Adopts the last draft that passes, and drops the others."""
        drafts, self._drafts = self._drafts, []
        good, bad = -1, len(drafts)
        tried = [bad - 1] * bool(drafts)
        while tried:
            self._progress("testing")
            for at, passed in zip(
                tried, self._workers.map(self._test, [drafts[at].program for at in tried]), strict=True
            ):
                if at < bad:
                    good, bad = (at, bad) if passed else (good, at)
            parts = self._workers.slots + 1
            tried = sorted({good + (bad - good) * part // parts for part in range(1, parts)} - {good, bad})
        if bad < len(drafts):
            self._disproved.add(drafts[bad].label)
            self._cut_short = True
        if good >= 0:
            self._take(drafts[good].program)

    def _sweep(self, chosen: Pass, width: int, thrifty: bool, time_is_up: Callable[[], bool]) -> None:
        """Tries a pass's steps all together, then by halves and so on; after a success it goes on where it was."""
        failures = 0
        largest, resume_at = None, 0
        while not time_is_up():
            current = self._drafts[-1].program if self._drafts else self.best
            steps = chosen.steps(current)
            untried = self._untried(chosen, current, steps, largest, resume_at)
            winner = None
            while not winner:
                if failures >= width * chosen.patience or time_is_up():
                    self._cut_short = True
                    return
                batch = list(itertools.islice(untried, self._workers.slots))
                if not batch:
                    return
                self._progress(chosen.name)
                results = self._workers.map(partial(self._try, chosen, current, thrifty), [it.draft for it in batch])
                for attempt, result in zip(batch, results, strict=True):
                    if result is None:
                        self._refused.add(attempt.draft.label)
                        failures += 1
                    elif not winner:
                        winner = (attempt, result)
            (largest, resume_at, draft), tested = winner
            # Crumbs must not keep the other passes waiting.
            failures += chosen.shrinks and len(draft.program.text) > _CRUMB * len(current.text)
            self._advance(draft, tested)

    def _untried(
        self, chosen: Pass, current: Program, steps: list[Step], largest: int | None, resume_at: int
    ) -> Iterator[_Attempt]:
        count = min(largest or len(steps), len(steps)) if chosen.together else 1
        first = resume_at if chosen.together else 0
        while count:
            for at in range(first, len(steps), count):
                label = (chosen.name, *(step.label for step in steps[at : at + count]))
                if label not in self._refused and label not in self._disproved:
                    program = chosen.apply(current, steps[at : at + count])
                    if program != current and (not chosen.shrinks or _size(program) < _size(current)):
                        yield _Attempt(count, at, _Draft(program, label))
            count, first = (count + 1) // 2 if count > 1 else 0, 0

    def _try(self, chosen: Pass, current: Program, thrifty: bool, draft: _Draft) -> bool | None:
        """None for a failure; otherwise whether it has passed the test itself."""
        large_cut = _SMALL < len(draft.program.text) < _LARGE_CUT * len(current.text)
        hunch = self._judge.glance(draft.program, chosen.scales or large_cut)
        if hunch == Hunch.DOUBTFUL and thrifty:
            self._cut_short = True
            return None
        if hunch in (Hunch.DOUBTFUL, Hunch.UNSURE) or (hunch == Hunch.LIKELY and chosen.unseen):
            return self._test(draft.program) or None
        return False if hunch == Hunch.LIKELY else None

    def _advance(self, draft: _Draft, tested: bool) -> None:
        if tested:
            self._drafts.clear()
            self._take(draft.program)
            return
        if not self._drafts:
            self._drafting_since = time.monotonic()
        self._drafts.append(draft)
        if time.monotonic() - self._drafting_since >= _DRAFTING * self.test_seconds:
            self.settle()

    def _test(self, program: Program) -> bool:
        started = time.monotonic()
        passed = self._judge.test(program)
        if passed:
            self.test_seconds = (self.test_seconds + time.monotonic() - started) / 2
        return passed

    def _take(self, program: Program) -> None:
        self.best = program
        self._adopt(program)


def _size(program: Program) -> tuple[int, int, bytes]:
    """Every step goes down in this order, so the search ends."""
    return len(program.text), len(program.flags), program.text
