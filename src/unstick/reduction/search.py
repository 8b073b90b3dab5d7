"""The one engine. Passes only propose; it keeps every slot busy with their drafts, and piles up those that hold.

A test of a slow compile is slow. So edits that look harmless at a glance are piled up as drafts, one test of the last
vouches for them all, and where that fails a bisection finds the draft that went wrong. Only a file that has passed
the test becomes the best.

No attempt waits for another. One that wins after the file has changed is made again, with the other late winners, and
a test whose answer no longer matters is abandoned.
"""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager
from functools import partial
from typing import Protocol

from unstick.reduction.attempts import Attempt, Job, Running
from unstick.reduction.chain import Chain
from unstick.reduction.judges import Hunch, Judge
from unstick.reduction.passes.step import Pass
from unstick.reduction.records import Program
from unstick.reduction.rounds import Rounds, Verdict
from unstick.reduction.sweep import Draft, Move

_FIRST_WIDTH = 8
_SMALL = 4096  # bytes; under this, the first round spends no test on a doubtful edit
_LARGE_CUT = 0.9
_DRAFTING = 6  # how much work is piled up before it is tested, in tests
_MOST_MERGED = 32


class Workers(Protocol):
    slots: int

    def threads(self) -> AbstractContextManager[Executor]: ...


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
        self._has_merge_failed = False
        self._sifted: set[tuple[Move, Program]] = set()
        self._spoilt: set[Move] = set()  # late winners that fail by themselves in the file as it now is
        self._proven: set[Move] = set()  # each has passed the test by itself
        self._rounds = Rounds([()], 0)
        self._running = Running()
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
                    self._settle(self._running.first_done())
                else:
                    return not closing

    def _begin(self, pool: Executor) -> bool:
        """Tests the start, and drafts edits meanwhile. Half the slots stay idle, since busy cores add to CPU time."""
        started = time.monotonic()
        room = self._workers.slots // 2 * self._judge.presume(self.best)
        opening = self._submit(pool, Attempt(self.best))
        while not opening.verdict.done():
            if len(self._running) < room and (attempt := self._merging() or self._fresh()):
                self._submit(pool, attempt)
            elif (job := self._running.first_done()).verdict.result() == Verdict.PASSED:
                self._running.first_done(opening)  # nothing is adopted before the start
            elif job is not opening:
                self._settle(job)
        self._running.drop(opening.attempt)
        self.has_begun = opening.verdict.result().holds
        if self.has_begun:
            self.test_seconds = self._judge.test_seconds or time.monotonic() - started
            self._adopt(self.best)
        else:
            self._running.drop(*self._running)
        return self.has_begun

    def _next(self, closing: bool) -> Attempt | None:
        """It makes room for the attempt."""
        slots = self._workers.slots
        idle = slots - len(self._running)
        if closing or self._pile.is_broken:
            return self._check() if idle else None
        spare = [attempt for attempt in self._running if attempt.is_spare]
        if not (idle or spare):
            return None
        if attempt := self._due_check() or self._merging() or self._fresh() or self._sifting():
            if not idle:
                self._running.drop(spare[-1])
            return attempt
        # Slots with nothing else to do test every draft, which saves a bisection its wait.
        if not (idle and (attempt := self._check())):
            return None
        if attempt.program == self._pile.top:
            return attempt
        return attempt._replace(is_spare=True) if idle > slots // 4 else None

    def _submit(self, pool: Executor, attempt: Attempt) -> Job:
        return self._running.start(pool, attempt, partial(self._try, attempt, self._may_test(attempt)))

    def _check(self) -> Attempt | None:
        drafts = self._pile.drafts
        return self._running.first_idle(Attempt(drafts[height - 1].program) for height in self._pile.undecided())

    def _due_check(self) -> Attempt | None:
        slots = self._workers.slots
        is_due = (time.monotonic() - self._untested_since) * max(2, slots) >= _DRAFTING * self.test_seconds
        has_room = sum(not (it.drafts or it.is_spare) for it in self._running) < max(1, slots // 4)
        if not (is_due and has_room and self._pile.drafts):
            return None
        self._untested_since = time.monotonic()
        return self._running.first_idle([Attempt(self._pile.top)])

    def _merging(self) -> Attempt | None:
        if not self._merge.drafts:
            self._merge = Chain(self._pile.top)
        merge = self._merge
        while self._late and len(merge.drafts) < _MOST_MERGED and not merge.is_broken:
            if self._rounds.is_due(move := self._late.pop(0).move) and move not in self._spoilt:
                merge.drafts += filter(None, [move.made_in(merge.top)])
        self._has_merge_failed &= bool(merge.drafts)
        if sum(bool(merge.height(it.program)) for it in self._running) >= max(1, self._workers.slots // 2):
            return None
        return self._running.first_idle(
            Attempt(merge.base, tuple(merge.drafts[:height])) for height in merge.undecided()
        )

    def _sifting(self) -> Attempt | None:
        """A bisection finds one bad edit at a time, so idle slots try the late winners singly."""
        base, waiting = self._merge.base, (*self._merge.drafts[1:], *self._late)
        for move in (draft.move for draft in waiting if self._has_merge_failed):
            if move not in self._proven and move not in self._spoilt and (move, base) not in self._sifted:
                self._sifted.add((move, base))
                if draft := move.made_in(base):
                    return Attempt(base, (draft,))
        return None

    def _fresh(self) -> Attempt | None:
        slots, number = self._workers.slots, self._rounds.number
        # Any of them may turn into a slow test, which a merge must not have to wait for.
        if sum(bool(it.proposal) for it in self._running) >= slots - slots // 8:
            return None
        proposal = self._rounds.propose(self._pile.top, may_begin=not self._merge.drafts)
        if 0 < number < self._rounds.number:
            self._judge.forget()
        return proposal and Attempt(proposal.base, (proposal.draft,), proposal)

    def _may_test(self, attempt: Attempt) -> bool:
        """Whether it is worth a test even if it is doubtful."""
        if not attempt.proposal:
            return any(draft.move in self._proven for draft in attempt.drafts)
        return not (self._is_thrifty and self._rounds.number == 1 and attempt.drafts[0].move.chosen.shrinks)

    def _try(self, attempt: Attempt, may_test: bool) -> Verdict:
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

    def _test_doubtful(self, attempt: Attempt, may_test: bool) -> Verdict:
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

    def _settle(self, job: Job) -> None:
        attempt, verdict = job.attempt, job.verdict.result()
        self._running.drop(attempt)
        if attempt.proposal:
            self._rounds.judged(attempt.proposal, verdict, self._pile.top)
            self._settle_proposal(attempt, verdict)
        elif attempt.drafts:
            self._settle_merge(attempt, verdict)
        if verdict == Verdict.PASSED or not attempt.drafts:
            self._settle_pile(attempt, verdict)
        if self._pile.is_broken or self._merge.base != self._pile.top:
            self._late += self._merge.cut(0)
        if self.has_begun:
            self._running.drop(*(it for it in self._running if not (it.drafts or self._pile.height(it.program))))

    def _settle_proposal(self, attempt: Attempt, verdict: Verdict) -> None:
        self._spoilt.discard(attempt.drafts[0].move)
        if verdict == Verdict.PASSED:
            self._proven.add(attempt.drafts[0].move)
        is_free = verdict == Verdict.PASSED or not (self._pile.is_broken or self._merge.drafts)
        if verdict.holds and attempt.base == self._pile.top and is_free:
            self._add(attempt.drafts)
        elif verdict.holds:
            self._late += attempt.drafts

    def _settle_merge(self, attempt: Attempt, verdict: Verdict) -> None:
        if len(attempt.drafts) == 1 and not verdict.holds and attempt.base == self._pile.top:
            self._spoilt.add(attempt.drafts[0].move)
        if height := self._merge.height(attempt.program):
            if verdict.holds:
                self._add(self._merge.hold(height))
            else:
                self._late[:0], self._has_merge_failed = self._merge.fail(height), True
            self._merge.take_culprit()

    def _settle_pile(self, attempt: Attempt, verdict: Verdict) -> None:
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
