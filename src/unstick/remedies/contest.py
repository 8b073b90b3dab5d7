"""Compiles candidates, stops each once it has lost, and ranks those that finish."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property

from msgspec.structs import replace

from unstick.blame import bystanders
from unstick.blame.cuts import SPEED_WEIGHT
from unstick.blame.diagnose import Case
from unstick.blame.records import Cause
from unstick.remedies import speed
from unstick.remedies.candidate import Candidate
from unstick.remedies.records import Attempt
from unstick.toolchains.base import Request, Scope
from unstick.toolchains.launch import HOST_FRONT_END
from unstick.trials.lab import Lab
from unstick.trials.records import Allowance, Ending, Outcome, StageCost, Trial
from unstick.units import duration

TOO_SLOW = 2.0  # a kernel this many times slower is never recommended
_ROUNDS = (1.2, 4)  # each candidate's CPU time, in units of the time that counts as slow
_ESTIMATE_ERROR = 4  # a compile that was cut off can take this many times as long as expected
_FLOOR_SECONDS = 0.6  # the host's share of any compile
_EDIT_PENALTY, _FLAG_PENALTY = 0.08, 0.3  # a flag changes every kernel of the file


@dataclass
class Entry:
    candidate: Candidate
    outcome: Outcome
    slowdown: float  # estimated
    confirmed: bool = False  # `outcome` is of the user's real command
    kernel_time: float | None = None
    measured_slowdown: float | None = None
    same_results: bool | None = None
    left_out: float = 0  # estimated seconds of the kernels that its trial had set aside

    @property
    def eligible(self) -> bool:
        return not self.candidate.risk and (self.measured_slowdown or self.slowdown) < TOO_SLOW

    def is_recommendable(self, original: Outcome, expected_seconds: float) -> bool:
        """The time saved must make up for a slower kernel. A fix is not refused on an estimate's error."""
        original_seconds = original.device_cpu if original.finished else _ESTIMATE_ERROR * expected_seconds
        keeps_speed = (self.measured_slowdown or self.slowdown) <= speed.SAME_SPEED
        return self.eligible and (keeps_speed or self.score < math.log(_FLOOR_SECONDS + original_seconds) + 0.5)

    @property
    def seconds(self) -> float:
        return self.outcome.wall if self.candidate.parallel else self.device_seconds

    @property
    def device_seconds(self) -> float:
        return self.outcome.device_cpu + self.left_out * (not self.confirmed)

    @property
    def score(self) -> float:
        """Lower is better."""
        change = self.candidate.change
        reach = _EDIT_PENALTY * min(len(change.edits), 4) + _FLAG_PENALTY * bool(change.flags or change.compiler)
        return (
            math.log(_FLOOR_SECONDS + self.seconds)
            + SPEED_WEIGHT * math.log(self.measured_slowdown or self.slowdown)
            + reach
        )

    @property
    def rank(self) -> tuple[bool, float]:
        return not self.eligible, self.score


@dataclass
class Contest:
    lab: Lab
    case: Case
    candidates: list[Candidate]
    gate: threading.Semaphore  # one for each trial that it and its sister contests may run
    on_entry: Callable[[], None]
    entries: list[Entry] = field(default_factory=list)
    failures: dict[str, Attempt] = field(default_factory=dict)

    def adopt(self, case: Case, flags: list[Candidate]) -> bool:
        """Takes the real diagnosis in place of the foreseen one, if that would have led to the same trials."""
        foreseen, skipped = self.case, bool(self.host_front_end)
        self.case = case
        is_stuck = case.baseline.stopped_in == HOST_FRONT_END
        same_suspects = list(map(id, foreseen.suspects)) == list(map(id, case.suspects))
        same_flags = [it for it in self.candidates if not it.change.edits] == flags
        return same_suspects and same_flags and not (skipped and is_stuck)

    def is_out(self, candidate: Candidate) -> bool:
        return self.lab.over or candidate.title in self.failures

    def ranked(self) -> list[Entry]:
        entries = list(self.entries)
        rivals = [self.case.baseline, *(entry.outcome for entry in entries if entry.candidate.only_hints)]

        def weighed(candidate: Candidate, outcome: Outcome) -> Entry:
            slowdown = speed.slowdown(candidate, outcome, rivals) if candidate.only_hints else candidate.slowdown
            aside = self._aside_for(candidate)
            compiled = [kernel for kernel in outcome.products.kernels if kernel.symbol not in aside.kernels]
            products = replace(outcome.products, kernels=compiled)
            whole = replace(outcome, stages=(*self.host_front_end, *outcome.stages), products=products)
            return Entry(candidate, whole, slowdown, left_out=aside.seconds)

        return sorted((weighed(entry.candidate, entry.outcome) for entry in entries), key=lambda entry: entry.rank)

    @property
    def favourites(self) -> list[Candidate]:
        """Those that would be recommended, and so are worth a longer round."""
        return [it for it in self.candidates if it.change.edits and not it.risk and it.slowdown < 1.5]

    def hold(self) -> None:
        lab, floor = self.lab, sum(cost.cpu for cost in self.host_front_end)
        brief, long = (share * lab.options.slow_time + 2 * floor for share in _ROUNDS)

        def finalists() -> list[Candidate]:
            # The longer round must leave time to confirm its winner.
            return self.favourites * (lab.time_left > 3 * _ROUNDS[-1] * lab.options.slow_time)

        if len(self.candidates) <= lab.slots:  # none waits for another, so none needs to start twice
            lab.map(lambda it: self._enter(it, long if it in finalists() else brief), self.candidates)
            return
        endings = zip(self.candidates, lab.map(lambda it: self._enter(it, brief), self.candidates), strict=True)
        unfinished = [it for it, ending in endings if ending == Ending.OUT_OF_TIME and self._to_win(it) > 1.5 * brief]
        lab.map(lambda it: self._enter(it, long), [it for it in unfinished if it in finalists()][: lab.slots])

    def _enter(self, candidate: Candidate, cpu: float) -> Ending:
        with self.gate:
            outcome = self._race(candidate, cpu)
            self._record(candidate, outcome)
        return outcome.ending

    def _race(self, candidate: Candidate, cpu: float) -> Outcome:
        self.lab.options.progress(f"trying {candidate.title}")
        allowance = Allowance(min(cpu, self._to_win(candidate)))
        request = Request(Scope.DEVICE, self.case.unit, host_front_end=not self.host_front_end)
        started = cache(time.monotonic)  # first asked as the trial gets a slot
        # A leader can appear while this one runs.
        racing = self.lab.branch(
            until=lambda: time.monotonic() - started() > self._to_win(candidate) * self._wall_per_cpu
        )
        change = replace(candidate.change, edits=self._aside_for(candidate).added_to(candidate.change.edits))
        outcome = racing.run(Trial(request, allowance, change))
        has_lost = outcome.ending == Ending.CANCELLED and not self.lab.over
        return replace(outcome, ending=Ending.OUT_OF_TIME) if has_lost else outcome

    def _aside_for(self, candidate: Candidate) -> bystanders.Aside:
        """A flag changes every kernel, so it is tried on them all."""
        return self._aside if candidate.change.edits else bystanders.Aside()

    @cached_property
    def _aside(self) -> bystanders.Aside:
        mendable = [it for it in self.case.suspects if it.plans or it.finding.cause != Cause.MANY_KERNELS]
        return bystanders.set_aside(self.case.model, mendable, self.lab.options.slow_time)

    @property
    def host_front_end(self) -> tuple[StageCost, ...]:
        """Its cost in the baseline, where that is small and no remedy will change it. Trials then skip it."""
        if any(suspect.in_front_end for suspect in self.case.suspects):
            return ()
        return tuple(cost for cost in self.case.baseline.stages if cost.stage == HOST_FRONT_END and cost.finished)

    @property
    def _wall_per_cpu(self) -> float:
        """On a busy machine a trial takes longer than its CPU time, and must not lose for that."""
        seen = (self.case.baseline, *(entry.outcome for entry in self.entries))
        return 1.5 * max(1, *(outcome.wall / max(outcome.cpu, 0.1) for outcome in seen))

    @property
    def _listing_time(self) -> float:
        return 0.3 * self.lab.options.slow_time + 3 * sum(cost.cpu for cost in self.host_front_end)

    def _to_win(self, candidate: Candidate) -> float:
        """The CPU time past which it can neither beat the leader nor be worth listing beside it."""
        leaders = [entry for entry in self.entries if entry.eligible]
        if not leaders:
            return math.inf if candidate.slowdown < TOO_SLOW and not candidate.risk else self._listing_time
        leader = min(leaders, key=lambda entry: entry.score)
        advantage = min(leader.slowdown / candidate.slowdown, 2) ** SPEED_WEIGHT if not candidate.risk else 0
        # One that cannot win is given less time, the slower the leader is.
        cpu = leader.outcome.cpu
        listing = min(1.5 * cpu + 1, max(self._listing_time, 0.5 * cpu))
        # A flag waits for the kernels that the leader left out only if it promises a clearly faster kernel.
        others = leader.left_out if advantage > 2 and not candidate.change.edits else 0
        return max(listing, (cpu + others + _FLOOR_SECONDS) * min(advantage, 8))

    def _record(self, candidate: Candidate, outcome: Outcome) -> None:
        self.failures.pop(candidate.title, None)
        if outcome.finished:
            self.entries.append(
                Entry(candidate, outcome, candidate.slowdown, left_out=self._aside_for(candidate).seconds)
            )
            self.on_entry()
        else:
            self.failures[candidate.title] = Attempt(candidate.title, failure(outcome))


def failure(outcome: Outcome) -> str:
    errors = [line.strip() for line in outcome.message.splitlines() if "error" in line.lower()]
    return {
        Ending.OUT_OF_TIME: f"no end after {duration(outcome.cpu)}" if outcome.cpu else "stopped once it had lost",
        Ending.OUT_OF_MEMORY: "out of memory",
        Ending.CRASHED: "the compiler crashed",
        Ending.CANCELLED: "the budget ran out",
    }.get(outcome.ending) or f"does not compile: {(errors or [outcome.message.strip()])[0][:200]}"
