"""A contest for each slow unit. Slots that the baselines leave idle hold it before the verdict is in."""

import threading
from concurrent.futures import Executor, Future
from functools import partial

from unstick.blame.diagnose import Case, Diagnosis
from unstick.remedies import proposals, teams
from unstick.remedies.candidate import Candidate
from unstick.remedies.confirmations import Confirmations
from unstick.remedies.contest import Contest, Entry
from unstick.remedies.finals import FINALISTS
from unstick.source.syntax import Project
from unstick.toolchains.base import Unit
from unstick.trials.lab import Lab
from unstick.trials.records import Change

_SLOTS_TO_FOLLOW = 4  # from this many on, one builds whatever leads


class Tournament:
    def __init__(self, lab: Lab, pool: Executor, confirmations: Confirmations) -> None:
        """`pool` has a thread for each unit."""
        self._lab, self._pool, self._confirmations = lab, pool, confirmations
        self.contests: dict[Unit, Contest] = {}
        self._early: dict[Unit, Future[None]] = {}
        self._sources = len({unit.source for unit in lab.capture.survey.units})
        self._follows = lab.slots >= _SLOTS_TO_FOLLOW
        # A baseline is several trials, and must not queue between them.
        self._gate = threading.Semaphore(max(0, lab.slots - self._sources - self._follows))
        self._leader: Change | None = None
        self._lock = threading.Lock()

    def foresee(self, lab: Lab, case: Case, project: Project) -> None:
        """`case` is what the diagnosis will probably be."""
        if replaced := self.contests.get(case.unit):
            replaced.lab.cancel()
        contest = self._enrol(lab, case, project, self._flags([case]))
        self._early[case.unit] = self._pool.submit(self._hold, contest)

    def hold(self, diagnosis: Diagnosis) -> list[Entry]:
        """Ranked."""
        flags, cases = self._flags(diagnosis.cases), {case.unit: case for case in diagnosis.cases}
        for unit, contest in list(self.contests.items()):
            if not (unit in cases and contest.adopt(cases[unit], flags)):
                self.contests.pop(unit).lab.cancel()
                del self._early[unit]
        self._gate.release(self._sources)
        self.contests = {
            unit: self.contests.get(unit) or self._enrol(self._lab, case, diagnosis.project, flags)
            for unit, case in cases.items()
        }
        self._follow_leader()
        self._lab.map(
            lambda it: self._early[it].result() if it in self._early else self._hold(self.contests[it]), cases
        )
        return self._ranked()

    def _flags(self, cases: list[Case]) -> list[Candidate]:
        return [candidate for candidate in proposals.flag_changes(cases, self._lab.capture) if not candidate.parallel]

    def _enrol(self, lab: Lab, case: Case, project: Project, flags: list[Candidate]) -> Contest:
        candidates = [*proposals.source_changes(case, project, lab.capture), *flags]
        contest = self.contests[case.unit] = Contest(lab.branch(), case, candidates, self._gate, self._follow_leader)
        return contest

    def _hold(self, contest: Contest) -> None:
        idle = self._lab.slots - len(contest.candidates) - 1 if self._sources == 1 else 0
        for favourite in contest.favourites[: max(0, min(idle, FINALISTS))]:
            self._confirmations.begin(favourite, until=partial(contest.is_out, favourite))
        contest.hold()

    def _follow_leader(self) -> None:
        if not self._follows:
            return
        with self._lock:
            for leader in (entry.candidate for entry in self._ranked()[:1] if entry.eligible):
                if leader.change != self._leader:
                    self._leader = leader.change
                    self._confirmations.begin(leader, until=partial(self._is_overtaken, leader.change))

    def _is_overtaken(self, change: Change) -> bool:
        return change != self._leader

    def _ranked(self) -> list[Entry]:
        return teams.ranked(list(self.contests.values()))
