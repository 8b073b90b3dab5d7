"""Confirms the leading candidates with the user's real command, and runs them where the user asked for that."""

import math
import time
from collections.abc import Iterable

from msgspec.structs import replace

from unstick.errors import UsageError
from unstick.remedies.candidate import Candidate
from unstick.remedies.confirmations import Confirmations
from unstick.remedies.contest import Entry, failure
from unstick.remedies.records import Attempt, Reference
from unstick.remedies.running import Runner, difference, execute
from unstick.trials.lab import Lab
from unstick.trials.records import Allowance, Change, Ending, Outcome, Trial
from unstick.units import UNLIMITED

FINALISTS = 4
_GAIN = 2.0  # in time or in memory
_PARALLEL_GAIN = 1.5
_MARGIN = 1.1  # the original runs this much longer than would just show the gain
_GAIN_BESIDE_OTHERS = 1.25  # where kernels that no edit helps take their share of the time


class Finals:
    def __init__(
        self, lab: Lab, confirmations: Confirmations, before: Outcome, expected_seconds: float, runner: Runner | None
    ) -> None:
        self._lab, self._confirmations, self._runner = lab, confirmations, runner
        self.before = before  # the most that is known of the original
        self._expected_seconds = expected_seconds  # if it were left to run
        self.reference: Reference | None = None
        self.failures: list[Attempt] = []
        self._whole_original: Outcome | None = None

    def choose(self, entries: list[Entry]) -> Entry | None:
        """`entries` are ranked. Those that fail are taken out of the list."""
        if self._runner:
            return self._choose_by_running(entries, self._runner)
        leaders = [entry for entry in entries if self._recommendable(entry)][:FINALISTS]
        # A trial that is stopped on a cluster returns no figures.
        can_overlap = self._lab.slots > 1 and not self._lab.options.scheduler and self.before.cut_off
        if leaders and leaders[0].left_out and can_overlap and not self._confirm_beside_original(leaders[0], entries):
            del leaders[0]
        best = next((it for it in leaders if self._confirm(it, entries) and self._helps(it, entries)), None)
        self._confirmations.cancel()
        return best

    def in_parallel(self, candidates: Iterable[Candidate]) -> list[Entry]:
        """Flags that spread the work over cores can be judged only against an original that ends."""
        entries = []
        for candidate in candidates:
            original = self._original(6 * self._lab.options.slow_time)
            if not original.finished:
                break
            # The original may have waited for a core, behind other trials.
            allowance = Allowance(2 * original.cpu + 5, wall=min(original.wall, original.cpu) / _PARALLEL_GAIN)
            outcome = self._lab.run(Trial(self._confirmations.request, allowance, candidate.change, fresh=True))
            if outcome.finished:
                entries.append(Entry(candidate, outcome, candidate.slowdown, confirmed=True))
            else:
                self.failures.append(Attempt(candidate.title, failure(outcome)))
        return entries

    def _confirm_beside_original(self, leader: Entry, entries: list[Entry]) -> bool:
        """Where other kernels are costly both take long, so the original does not wait its turn."""
        started, enough = time.monotonic(), math.inf
        timing = self._lab.branch(until=lambda: time.monotonic() - started > enough)
        original = timing.submit(Trial(self._confirmations.request, Allowance(UNLIMITED)))
        is_confirmed = self._confirm(leader, entries)
        is_open = is_confirmed and not _gains(self.before, leader.outcome, _GAIN_BESIDE_OTHERS)
        enough = is_open * _MARGIN * _GAIN_BESIDE_OTHERS * leader.outcome.wall
        outcome = original.result()
        self._learn(replace(outcome, ending=Ending.OUT_OF_TIME) if outcome.ending == Ending.CANCELLED else outcome)
        return is_confirmed

    def _recommendable(self, entry: Entry) -> bool:
        return entry.is_recommendable(self.before, self._expected_seconds)

    def _confirm(self, entry: Entry, entries: list[Entry]) -> bool:
        if not entry.confirmed:
            self._lab.options.progress(f"confirming {entry.candidate.title}")
            outcome = self._confirmations.outcome(entry.candidate, entry.outcome.cpu + entry.left_out)
            if not outcome.finished:
                return self._reject(entry, entries, failure(outcome))
            if entry.left_out:  # which is now known
                left_out = max(0.1, outcome.device_cpu - entry.outcome.device_cpu)
                for other in (it for it in entries if it.left_out):
                    other.left_out = left_out
            entry.outcome, entry.confirmed = outcome, True
        return True

    def _helps(self, entry: Entry, entries: list[Entry]) -> bool:
        """The original is run on only until it is known to cost enough more."""
        after = entry.outcome
        gain = _GAIN_BESIDE_OTHERS if entry.left_out else _GAIN
        if entry.candidate.parallel or self.before.ending == Ending.CRASHED:
            return True
        if not _gains(self.before, after, gain) and not self.before.finished:
            self._original(_MARGIN * gain * after.device_cpu + after.cpu - after.device_cpu)
        too_little = "halves neither the time nor the memory" if gain == _GAIN else "saves under a fifth of the time"
        return _gains(self.before, after, gain) or self._reject(entry, entries, too_little)

    def _original(self, cpu: float) -> Outcome:
        known = self._whole_original
        if not known or (known.ending == Ending.OUT_OF_TIME and known.cpu < cpu):
            self._lab.options.progress("running the original for longer")
            known = self._whole_original = self._lab.run(Trial(self._confirmations.request, Allowance(cpu)))
            self._learn(known)
        return known

    def _learn(self, original: Outcome) -> None:
        if original.finished or (original.cut_off and original.device_cpu > self.before.device_cpu):
            self.before = original

    def _reject(self, entry: Entry, entries: list[Entry], why: str) -> bool:
        entries.remove(entry)
        self.failures.append(Attempt(entry.candidate.title, why))
        return False

    def _choose_by_running(self, entries: list[Entry], runner: Runner) -> Entry | None:
        lab, directory = self._lab, self._lab.capture.command.directory
        safe = [entry for entry in entries if not entry.candidate.risk]
        finalists = safe[:FINALISTS] + [entry for entry in safe[FINALISTS:] if not entry.candidate.change.edits][:1]
        patience = min(12 * lab.options.slow_time, lab.time_left / 2)
        if _GAIN * patience < self._expected_seconds < math.inf:
            patience = 0  # it would not end
        lab.map(lambda entry: self._confirm(entry, entries) if entry else self._original(patience), [None, *finalists])
        self._confirmations.cancel()
        finalists = [entry for entry in finalists if entry.confirmed]
        if not finalists:
            return None
        original = self._original(patience)
        stand_in = None if original.finished else min(finalists, key=lambda entry: _extent(entry.candidate.change))
        lab.options.progress("running the builds")
        expected = execute(
            runner, (stand_in.outcome if stand_in else original).products, directory, max(lab.time_left, 10)
        )
        if expected.failure:
            raise UsageError(f"--run failed on the reference build: {expected.failure}")
        title = stand_in.candidate.title if stand_in else "the original"
        self.reference = Reference(title, not stand_in, expected.time, runner.tolerance)
        for entry in finalists:
            ran = (
                expected
                if entry is stand_in
                else execute(runner, entry.outcome.products, directory, max(lab.time_left, 10))
            )
            if problem := ran.failure or difference(expected.results, ran.results, runner.tolerance):
                self._reject(entry, entries, f"its results differ: {problem}")
            else:
                entry.kernel_time, entry.same_results = ran.time, True
        timed = [entry for entry in entries if entry.kernel_time is not None]
        # A stand-in built with less optimisation says nothing about the original's speed.
        yardstick = min(entry.kernel_time or 0 for entry in timed) if stand_in and timed else expected.time
        for entry in timed:
            entry.measured_slowdown = (entry.kernel_time or 1e-9) / (yardstick or 1e-9)
        entries.sort(key=lambda entry: (entry.kernel_time is None, entry.rank))
        return next(
            (it for it in list(entries) if it in timed and self._recommendable(it) and self._helps(it, entries)), None
        )


def _gains(before: Outcome, after: Outcome, time_gain: float) -> bool:
    if before.device_cpu >= time_gain * after.device_cpu:
        return True
    no_slower = before.ending == Ending.OUT_OF_MEMORY or after.device_cpu <= 1.5 * before.device_cpu
    return no_slower and before.device_memory >= _GAIN * after.device_memory


def _extent(change: Change) -> int:
    return sum(edit.end - edit.start + len(edit.text) for edit in change.edits)
