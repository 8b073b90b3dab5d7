"""The one engine. Passes only propose; it keeps every slot busy with their drafts, and piles up those that hold.

No attempt waits for another. One that wins after the file has changed is made again, with the other late winners.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple, Protocol

from unstick.reduction.judges import Hunch, Judge
from unstick.reduction.passes.step import Pass
from unstick.reduction.pile import Pile
from unstick.reduction.records import Program
from unstick.reduction.sweep import Draft, Move, Place, Sweep

_FIRST_WIDTH, _WIDENING = 8, 4  # how many failures a pass is allowed in the first round, and then how many times more
_SMALL = 4096  # bytes; under this, the first round spends no test on a doubtful edit
_LARGE_CUT, _CRUMB = 0.9, 0.99
_DRAFTING = 3  # how many times as long as a test takes
_MOST_MERGED = 32


class Workers(Protocol):
    slots: int

    def threads(self) -> AbstractContextManager[Executor]: ...


class _Attempt(NamedTuple):
    """Without a sweep it merges late winners. Without drafts it tests its base."""

    base: Program
    drafts: tuple[Draft, ...] = ()
    sweep: Sweep | None = None
    place: Place = Place(0, 0)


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
        self.test_seconds = test_seconds
        self._judge, self._workers, self._progress = judge, workers, progress
        self._pile = Pile(start, adopt)
        self._running: dict[Future[bool | None], _Attempt] = {}
        self._sweeps: list[Sweep] = []
        self._tried: set[Move] = set()  # in this round
        self._late: list[Move] = []
        self._merged_at_once = _MOST_MERGED
        self._thrifty = self._needs_a_round = False

    @property
    def best(self) -> Program:
        return self._pile.best

    def run(self, passes: Sequence[Pass], time_is_up: Callable[[], bool]) -> bool:
        """Returns whether nothing is left to try."""
        width = max(_FIRST_WIDTH, self._workers.slots)
        self._late.clear()
        self._begin_round(passes, width, thrifty=len(self.best.text) < _SMALL)
        with self._workers.threads() as pool:
            while not time_is_up():
                if len(self._running) == self._workers.slots:
                    self._collect(pool)
                elif attempt := self._due_check() or self._merge() or self._fresh():
                    self._start(attempt, pool)
                elif self._needs_a_round:
                    width *= _WIDENING
                    self._begin_round(passes, width, thrifty=False)
                elif attempt := self._spare_check():
                    self._start(attempt, pool)
                elif self._running:
                    self._collect(pool)
                else:
                    return True
            while self._running or self._pile.drafts:
                if not self._running:
                    self._start(_Attempt(self._pile.top), pool)
                self._collect(pool)
        return False

    def _begin_round(self, passes: Sequence[Pass], width: int, thrifty: bool) -> None:
        self._judge.forget()
        self._sweeps = [Sweep(chosen, width) for chosen in passes]
        self._tried = {*self._late, *(draft.move for attempt in self._running.values() for draft in attempt.drafts)}
        self._thrifty, self._needs_a_round = thrifty, False

    def _due_check(self) -> _Attempt | None:
        is_due = self._pile.drafts and self._pile.untested_seconds >= _DRAFTING * self.test_seconds
        return _Attempt(self._pile.top) if is_due and all(it.drafts for it in self._running.values()) else None

    def _spare_check(self) -> _Attempt | None:
        """Slots with nothing else to do test every draft, which saves a bisection its wait."""
        checks = (_Attempt(draft.program) for draft in reversed(self._pile.drafts))
        return next((check for check in checks if check not in self._running.values()), None)

    @property
    def _is_merging(self) -> bool:
        return any(attempt.drafts and not attempt.sweep for attempt in self._running.values())

    def _merge(self) -> _Attempt | None:
        drafts: list[Draft] = []
        while self._late and len(drafts) < self._merged_at_once and not self._is_merging:
            if draft := self._late.pop(0).made_in(drafts[-1].program if drafts else self._pile.top):
                drafts.append(draft)
        return _Attempt(self._pile.top, tuple(drafts)) if drafts else None

    def _fresh(self) -> _Attempt | None:
        """From the first pass that has one to give."""
        top, disproved = self._pile.top, self._pile.disproved
        for sweep in list(self._sweeps):
            if sweep.running >= sweep.failures_left:
                self._needs_a_round |= not sweep.running
            elif proposal := sweep.propose(top, lambda move: move in self._tried or move in disproved):
                draft, place = proposal
                self._tried.add(draft.move)
                sweep.running += 1
                return _Attempt(top, (draft,), sweep, place)
            if not sweep.running:
                self._sweeps.remove(sweep)
        return None

    def _start(self, attempt: _Attempt, pool: Executor) -> None:
        self._progress(attempt.drafts[0].move.chosen.name if attempt.drafts else "testing")
        self._running[pool.submit(self._try, attempt, self._thrifty)] = attempt

    def _try(self, attempt: _Attempt, thrifty: bool) -> bool | None:
        """None for a failure; otherwise whether it has passed the test itself."""
        if not attempt.drafts:
            return self._test(attempt.base) or None
        program, passes = attempt.drafts[-1].program, [draft.move.chosen for draft in attempt.drafts]
        large_cut = _SMALL < len(program.text) < _LARGE_CUT * len(attempt.base.text)
        hunch = self._judge.glance(program, large_cut or any(chosen.scales for chosen in passes))
        if hunch == Hunch.DOUBTFUL and thrifty and all(chosen.shrinks for chosen in passes):
            self._needs_a_round = True
            return None
        if hunch in (Hunch.DOUBTFUL, Hunch.UNSURE) or (hunch == Hunch.LIKELY and any(it.unseen for it in passes)):
            return self._test(program) or None
        return False if hunch == Hunch.LIKELY else None

    def _test(self, program: Program) -> bool:
        started = time.monotonic()
        passed = self._judge.test(program)
        if passed:
            self.test_seconds = (self.test_seconds + time.monotonic() - started) / 2
        return passed

    def _collect(self, pool: Executor) -> None:
        wait(self._running, return_when=FIRST_COMPLETED)
        future = next(future for future in self._running if future.done())
        attempt, tested = self._running.pop(future), future.result()
        if attempt.sweep:
            attempt.sweep.running -= 1
        if not attempt.drafts:
            self._settle(attempt.base, bool(tested), pool)
        elif tested is None:
            self._refuse(attempt)
        else:
            self._accept(attempt, tested)

    def _settle(self, program: Program, passed: bool, pool: Executor) -> None:
        if not (height := self._pile.height(program)):
            return
        if passed:
            self._pile.vouch(height)
        else:
            self._late[:0] = self._pile.bisect(height, partial(pool.map, self._test), self._workers.slots)
            self._needs_a_round = True

    def _refuse(self, attempt: _Attempt) -> None:
        self._needs_a_round |= attempt.base is not self._pile.top
        if attempt.sweep:
            attempt.sweep.failures_left -= 1
        elif len(attempt.drafts) > 1:
            self._late[:0] = [draft.move for draft in attempt.drafts]
            self._merged_at_once = len(attempt.drafts) // 2

    def _accept(self, attempt: _Attempt, tested: bool) -> None:
        pile, moves = self._pile, [draft.move for draft in attempt.drafts]
        self._needs_a_round = True
        if sweep := attempt.sweep:
            sweep.place = attempt.place
            # Crumbs must not keep the other passes waiting.
            is_crumb = len(attempt.drafts[0].program.text) > _CRUMB * len(attempt.base.text)
            sweep.failures_left -= sweep.chosen.shrinks and is_crumb
        else:
            self._merged_at_once = min(2 * self._merged_at_once, _MOST_MERGED)
        height = pile.height(attempt.base)
        if tested and height is not None:  # a test costs more than making the drafts beside it again
            self._late += pile.cut(height)
        elif attempt.base is not pile.top or self._is_merging:
            self._late += moves
            return
        pile.add(attempt.drafts)
        self._tried.difference_update(moves)
        if tested:
            pile.vouch(len(pile.drafts))
