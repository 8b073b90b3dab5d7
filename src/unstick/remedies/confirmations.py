"""Builds candidates with the user's real command, and begins on the likely winners before they have won."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from unstick.remedies.candidate import Candidate
from unstick.toolchains.base import Request, Scope
from unstick.trials.lab import Lab
from unstick.trials.records import Allowance, Change, Outcome, Trial


class _Early(NamedTuple):
    lab: Lab
    outcome: Future[Outcome]


class Confirmations:
    def __init__(self, lab: Lab, keep: bool) -> None:
        """`keep` asks for the built files."""
        self.request = Request(Scope.WHOLE, keep=keep)
        self._lab = lab
        self._early: dict[Change, _Early] = {}

    def begin(self, candidate: Candidate, until: Callable[[], bool]) -> None:
        if not self._under_way(candidate):
            lab = self._lab.branch(until)
            self._early[candidate.change] = _Early(lab, lab.submit(self._trial(candidate, 0)))

    def outcome(self, candidate: Candidate, unit_cpu: float) -> Outcome:
        early = self._early.get(candidate.change)
        if early and (outcome := early.outcome.result()).finished:
            return outcome
        return self._lab.run(self._trial(candidate, unit_cpu))

    def cancel(self) -> None:
        for early in self._early.values():
            early.lab.cancel()

    def _under_way(self, candidate: Candidate) -> bool:
        early = self._early.get(candidate.change)
        return bool(early and (not early.outcome.done() or early.outcome.result().finished))

    def _trial(self, candidate: Candidate, unit_cpu: float) -> Trial:
        # The host compiler's share is not known, and is no reason to give up on a fix.
        cpu = 3 * unit_cpu * len(self._lab.capture.survey.units) + 12 * self._lab.options.slow_time
        return Trial(self.request, Allowance(cpu), candidate.change, fresh=True)
