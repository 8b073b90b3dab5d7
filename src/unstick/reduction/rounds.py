"""Chooses the next move: pass by pass, in ever more patient rounds, and never one whose answer is known."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

from unstick.reduction.passes.step import Pass
from unstick.reduction.records import Program
from unstick.reduction.sweep import Draft, Move, Place, Sweep

_WIDENING = 4  # how many times more failures a pass is allowed in each round
_CRUMB = 0.99


class Verdict(Enum):
    PUT_OFF = auto()  # it needs a test, and none was spent on it
    NO = auto()  # at a glance
    FAILED = auto()
    LIKELY = auto()  # at a glance
    PASSED = auto()

    @property
    def holds(self) -> bool:
        return self in (Verdict.LIKELY, Verdict.PASSED)


class Proposal(NamedTuple):
    base: Program
    draft: Draft
    sweep: Sweep
    place: Place


class Rounds:
    def __init__(self, phases: Sequence[Sequence[Pass]], width: int) -> None:
        """Each phase waits until the one before has nothing left. A pass may fail `width` times in the first round."""
        self.number = 0
        self._phases, self._width = phases, width
        self._phase = 0
        self._sweeps: list[Sweep] = []
        self._needs_another = True
        self._running: set[Move] = set()
        self._tried: set[Move] = set()  # in this round
        self._refused: dict[Move, Program] = {}  # with the file that it was made in; it may hold in a later one
        self._failed: dict[Move, Program] = {}  # likewise, but a smaller file will not bring back what it took away
        self._dropped: set[Program] = set()

    def propose(self, top: Program, may_begin: bool) -> Proposal | None:
        proposal = self._from_sweeps(top)
        while not proposal and may_begin and (self._needs_another or self._next_phase()):
            width = self._width * _WIDENING**self.number
            self._sweeps = [Sweep(chosen, width) for chosen in self._phases[self._phase]]
            self._tried, self._needs_another = set(self._running), False
            self.number += 1
            proposal = self._from_sweeps(top)
        return proposal

    def is_due(self, move: Move) -> bool:
        return any(move.chosen in passes for passes in self._phases[: self._phase + 1])

    def judged(self, proposal: Proposal, verdict: Verdict, top: Program) -> None:
        base, (program, move), sweep, place = proposal
        self._running.discard(move)
        sweep.running -= 1
        self._needs_another |= base != top or verdict not in (Verdict.NO, Verdict.FAILED)
        if verdict.holds:
            sweep.place = place
            # Crumbs must not keep the other passes waiting.
            sweep.failures_left -= sweep.chosen.shrinks and len(program.text) > _CRUMB * len(base.text)
            return
        sweep.failures_left -= 1
        if verdict != Verdict.PUT_OFF:
            (self._failed if verdict == Verdict.FAILED else self._refused)[move] = base

    def made(self, drafts: Iterable[Draft]) -> None:
        """Their labels may now name other steps."""
        self._tried.difference_update(draft.move for draft in drafts)
        self._needs_another = True

    def unmade(self, drafts: Sequence[Draft]) -> None:
        """They may have been bad, so that a failure in one of them proves nothing."""
        self._dropped.update(draft.program for draft in drafts)
        self._needs_another |= bool(drafts)
        # The phase before may have ended only because of them.
        if any(draft.move.chosen not in self._phases[self._phase] for draft in drafts):
            self._phase = 0

    def disprove(self, move: Move, base: Program) -> None:
        """`base` has passed the test."""
        self._dropped.discard(base)
        self._failed[move] = base

    def _next_phase(self) -> bool:
        if self._running or self._phase + 1 == len(self._phases):
            return False
        self._phase += 1
        return True

    def _from_sweeps(self, top: Program) -> Proposal | None:
        """From the first pass that has one to give."""

        def is_spent(move: Move) -> bool:
            has_failed = move in self._failed and self._failed[move] not in self._dropped
            return has_failed or move in self._tried or self._refused.get(move) == top

        for sweep in list(self._sweeps):
            if sweep.running >= sweep.failures_left:
                self._needs_another |= not sweep.running
            elif proposed := sweep.propose(top, is_spent):
                draft, place = proposed
                self._tried.add(draft.move)
                self._running.add(draft.move)
                sweep.running += 1
                return Proposal(top, draft, sweep, place)
            if not sweep.running:
                self._sweeps.remove(sweep)
        return None
