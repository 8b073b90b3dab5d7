"""The one engine. Passes only propose; it keeps every slot busy with their drafts, and piles up those that hold.

A test of a slow compile is slow. So edits that look harmless at a glance are piled up as drafts, one test of the last
vouches for them all, and where that fails a bisection finds the draft that went wrong. Only a file that has passed
the test becomes the best.

No attempt waits for another. One that wins after the file has changed is made again, with the other late winners, and
a test whose answer no longer matters is abandoned.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from unstick.reduction.bench import until
from unstick.reduction.chain import Chain
from unstick.reduction.judges import Hunch, Judge
from unstick.reduction.passes.step import Pass
from unstick.reduction.records import Program
from unstick.reduction.rounds import Proposal, Rounds, Verdict
from unstick.reduction.sweep import Draft, Move

_FIRST_WIDTH = 8
_SMALL = 4096  # bytes; under this, the first round spends no test on a doubtful edit
_LARGE_CUT = 0.9
_DRAFTING = 6  # how much work is piled up before it is tested, in tests
_MOST_MERGED = 32


class Workers(Protocol):
    slots: int

    def threads(self) -> AbstractContextManager[Executor]: ...


class _Attempt(NamedTuple):
    """Without a proposal it merges late winners. Without drafts it tests its base."""

    base: Program
    drafts: tuple[Draft, ...] = ()
    proposal: Proposal | None = None
    is_spare: bool = False  # it only uses an idle slot, and gives way to any other

    @property
    def program(self) -> Program:
        return self.drafts[-1].program if self.drafts else self.base


class Search:
    def __init__(
        self,
        judge: Judge,
        workers: Workers,
        start: Program,
        adopt: Callable[[Program], None],
        progress: Callable[[str], None],
        drafts: Sequence[Draft] = (),
    ) -> None:
        """`start` has yet to pass the test. `drafts` are those that another search has made in it."""
        self.has_begun = False  # `start` has passed
        self.test_seconds = 0.0
        self._judge, self._workers, self._adopt, self._progress = judge, workers, adopt, progress
        self._pile = Chain(start)  # judged by the test
        self._pile.drafts += drafts
        self._merge = Chain(start)  # late winners on top of the pile, judged by a glance
        self._late: list[Draft] = []
        self._proven: set[Move] = set()  # each has passed the test by itself
        self._rounds = Rounds([()], 0)
        self._running: dict[Future[Verdict], _Attempt] = {}
        self._abandon: dict[Future[Verdict], Callable[[], None]] = {}
        self._untested_since = time.monotonic()
        self._is_thrifty = False
        # Even in a thrifty round a few slots test doubtful edits, which teaches the judge how much code is enough.
        self._early_tests = threading.Semaphore(workers.slots // 4)

    @property
    def best(self) -> Program:
        return self._pile.base

    @property
    def drafts(self) -> list[Draft]:
        return self._pile.drafts

    def run(self, phases: Sequence[Sequence[Pass]], time_is_up: Callable[[], bool]) -> bool:
        """Returns whether nothing is left to try."""
        self._rounds = Rounds(phases, max(_FIRST_WIDTH, self._workers.slots))
        self._late, self._merge = [], Chain(self.best)
        self._is_thrifty = len(self.best.text) < _SMALL
        closing = False
        with self._workers.threads() as pool:
            if not (self.has_begun or self._begin(pool)):
                return False
            while True:
                closing = closing or time_is_up()
                if attempt := self._next(closing):
                    self._progress(attempt.drafts[0].move.chosen.name if attempt.drafts else "testing")
                    self._submit(pool, attempt)
                elif self._running:
                    self._settle(self._first_done(self._running))
                else:
                    return not closing

    def _begin(self, pool: Executor) -> bool:
        """Tests the start, and drafts edits meanwhile. Half the slots stay idle, since busy cores add to CPU time."""
        started = time.monotonic()
        room = self._workers.slots // 2 * self._judge.presume(self.best)
        opening = self._submit(pool, _Attempt(self.best))
        while not opening.done():
            if len(self._running) < room and (attempt := self._merging() or self._fresh()):
                self._submit(pool, attempt)
            elif (future := self._first_done(self._running)).result() == Verdict.PASSED:
                self._first_done([opening])  # nothing is adopted before the start
            elif future is not opening:
                self._settle(future)
        self._release(opening)
        self.has_begun = opening.result().holds
        if self.has_begun:
            self.test_seconds = self._judge.test_seconds or time.monotonic() - started
            self._adopt(self.best)
        else:
            self._abandon_where(lambda attempt: True)
        return self.has_begun

    def _next(self, closing: bool) -> _Attempt | None:
        """It makes room for the attempt."""
        is_full = len(self._running) >= self._workers.slots
        if closing or self._pile.is_broken:
            return None if is_full else self._check()
        spare = [future for future, attempt in self._running.items() if attempt.is_spare]
        if is_full and not spare:
            return None
        if attempt := self._due_check() or self._merging() or self._fresh():
            if is_full:
                self._release(spare[-1])
            return attempt
        # Slots with nothing else to do test every draft, which saves a bisection its wait.
        attempt = None if is_full else self._check()
        return attempt and attempt._replace(is_spare=attempt.program != self._pile.top)

    def _submit(self, pool: Executor, attempt: _Attempt) -> Future[Verdict]:
        abandoned = threading.Event()
        future = pool.submit(until(abandoned.is_set)(self._try), attempt, self._may_test(attempt))
        self._running[future], self._abandon[future] = attempt, abandoned.set
        return future

    def _release(self, future: Future[Verdict]) -> _Attempt:
        """Its slot is free, and any trial of it that still runs is stopped."""
        self._abandon.pop(future)()
        return self._running.pop(future)

    def _abandon_where(self, is_moot: Callable[[_Attempt], bool]) -> None:
        for future in [future for future, attempt in self._running.items() if is_moot(attempt)]:
            self._release(future)

    def _check(self) -> _Attempt | None:
        drafts = self._pile.drafts
        return self._first_idle(_Attempt(drafts[height - 1].program) for height in self._pile.undecided())

    def _due_check(self) -> _Attempt | None:
        slots = self._workers.slots
        is_due = (time.monotonic() - self._untested_since) * max(2, slots) >= _DRAFTING * self.test_seconds
        has_room = sum(not (it.drafts or it.is_spare) for it in self._running.values()) < max(1, slots // 4)
        if not (is_due and has_room and self._pile.drafts):
            return None
        self._untested_since = time.monotonic()
        return self._first_idle([_Attempt(self._pile.top)])

    def _merging(self) -> _Attempt | None:
        if not self._merge.drafts:
            self._merge = Chain(self._pile.top)
        merge = self._merge
        while self._late and len(merge.drafts) < _MOST_MERGED and not merge.is_broken:
            if self._rounds.is_due(move := self._late.pop(0).move):
                merge.drafts += filter(None, [move.made_in(merge.top)])
        if sum(bool(merge.height(it.program)) for it in self._running.values()) >= max(1, self._workers.slots // 2):
            return None
        return self._first_idle(_Attempt(merge.base, tuple(merge.drafts[:height])) for height in merge.undecided())

    def _fresh(self) -> _Attempt | None:
        slots, number = self._workers.slots, self._rounds.number
        # Any of them may turn into a slow test, which a merge must not have to wait for.
        if sum(bool(it.proposal) for it in self._running.values()) >= slots - slots // 8:
            return None
        proposal = self._rounds.propose(self._pile.top, may_begin=not self._merge.drafts)
        if 0 < number < self._rounds.number:
            self._judge.forget()
        return proposal and _Attempt(proposal.base, (proposal.draft,), proposal)

    def _first_idle(self, attempts: Iterable[_Attempt]) -> _Attempt | None:
        def is_running(attempt: _Attempt) -> bool:
            return any(it.program == attempt.program and (attempt.drafts or not it.drafts) for it in running)

        running = self._running.values()
        return next((attempt for attempt in attempts if not is_running(attempt)), None)

    def _may_test(self, attempt: _Attempt) -> bool:
        """Whether it is worth a test even if it is doubtful."""
        if not attempt.proposal:
            return any(draft.move in self._proven for draft in attempt.drafts)
        return not (self._is_thrifty and self._rounds.number == 1 and attempt.drafts[0].move.chosen.shrinks)

    def _try(self, attempt: _Attempt, may_test: bool) -> Verdict:
        program, passes = attempt.program, [draft.move.chosen for draft in attempt.drafts]
        if not passes:
            return self._test(program)
        large_cut = _SMALL < len(program.text) < _LARGE_CUT * len(attempt.base.text)
        hunch = self._judge.glance(program, attempt.base, large_cut or any(chosen.scales for chosen in passes))
        if hunch == Hunch.DOUBTFUL:
            return self._test_doubtful(attempt, may_test)
        if hunch == Hunch.NO:
            return Verdict.NO
        # Each edit of a merge has had its test, if it needed one.
        needs_test = attempt.proposal and (hunch == Hunch.UNSURE or passes[0].unseen)
        return self._test(program) if needs_test else Verdict.LIKELY

    def _test_doubtful(self, attempt: _Attempt, may_test: bool) -> Verdict:
        is_early = not may_test and bool(attempt.proposal) and self._early_tests.acquire(blocking=False)
        if not (may_test or is_early):
            return Verdict.PUT_OFF
        verdict = self._test(attempt.program, with_spare=any(draft.move.chosen.shrinks for draft in attempt.drafts))
        if is_early:
            self._early_tests.release()
        return verdict

    def _test(self, program: Program, with_spare: bool = False) -> Verdict:
        started = time.monotonic()
        if not self._judge.test(program, with_spare):
            return Verdict.FAILED
        self.test_seconds = (self.test_seconds + time.monotonic() - started) / 2
        return Verdict.PASSED

    def _first_done(self, futures: Collection[Future[Verdict]]) -> Future[Verdict]:
        wait(futures, return_when=FIRST_COMPLETED)
        return next(future for future in futures if future.done())

    def _settle(self, future: Future[Verdict]) -> None:
        attempt, verdict = self._release(future), future.result()
        if attempt.proposal:
            self._rounds.judged(attempt.proposal, verdict, self._pile.top)
            self._settle_proposal(attempt, verdict)
        elif attempt.drafts:
            self._settle_merge(attempt.program, verdict)
        if verdict == Verdict.PASSED or not attempt.drafts:
            self._settle_pile(attempt, verdict)
        if self._pile.is_broken or self._merge.base != self._pile.top:
            self._late += self._merge.cut(0)
        if self.has_begun:
            self._abandon_where(lambda it: not (it.drafts or self._pile.height(it.program)))

    def _settle_proposal(self, attempt: _Attempt, verdict: Verdict) -> None:
        if verdict == Verdict.PASSED:
            self._proven.add(attempt.drafts[0].move)
        is_free = verdict == Verdict.PASSED or not (self._pile.is_broken or self._merge.drafts)
        if verdict.holds and attempt.base == self._pile.top and is_free:
            self._add(attempt.drafts)
        elif verdict.holds:
            self._late += attempt.drafts

    def _settle_merge(self, program: Program, verdict: Verdict) -> None:
        if height := self._merge.height(program):
            if verdict.holds:
                self._add(self._merge.hold(height))
            else:
                self._late[:0] = self._merge.fail(height)
            self._merge.take_culprit()

    def _settle_pile(self, attempt: _Attempt, verdict: Verdict) -> None:
        pile, program = self._pile, attempt.program
        if height := pile.height(program):
            if verdict.holds:
                pile.hold(height)
                self._adopt(program)
            else:
                self._make_again(pile.fail(height))
        elif verdict.holds and len(program.text) < len(pile.top.text) and program.flags == pile.base.flags:
            # A test costs more than making the drafts beside it again.
            self._make_again(pile.cut(pile.height(attempt.base) or 0))
            self._late = [draft for draft in self._late if draft not in attempt.drafts]
            self._pile = Chain(program)
            self._rounds.made(attempt.drafts)
            self._adopt(program)
        for culprit in self._pile.take_culprit():
            self._rounds.unmade([culprit])
            self._rounds.disprove(culprit.move, self.best)

    def _add(self, drafts: Sequence[Draft]) -> None:
        if not self._pile.drafts:
            self._untested_since = time.monotonic()
        self._pile.drafts += drafts
        self._rounds.made(drafts)

    def _make_again(self, drafts: list[Draft]) -> None:
        self._late[:0] = drafts
        self._rounds.unmade(drafts)
