"""Tries one set of suspects: whether the compile is well without them, and what each of them costs."""

from collections.abc import Callable
from concurrent.futures import Future

from msgspec.structs import replace

from unstick.blame import bystanders, growth
from unstick.blame.baseline import is_slow
from unstick.blame.model import Model
from unstick.blame.records import Cause
from unstick.blame.suspect import Suspect, cures
from unstick.source.edits import ConflictError, Edit, merge
from unstick.toolchains.base import Request, Scope, Unit
from unstick.trials.lab import Lab
from unstick.trials.records import Allowance, Change, Ending, Outcome, Trial
from unstick.units import duration, size

_DECISIVE = 2  # a baseline this many times as long as the cured compile shows a gain
_NOISE = 0.05  # of the time that counts as slow
_MOST_LEFT = 0.55  # of the time, once a cause is cured

_Samples = list[tuple[float, Future[Outcome]]]


class Hearing:
    def __init__(
        self, lab: Lab, unit: Unit, baseline: Callable[[], Outcome], model: Model, floor: float, suspects: list[Suspect]
    ) -> None:
        """`floor` is the CPU time that reading the source takes, whatever is cured."""
        self._lab, self._unit, self._baseline = lab, unit, baseline
        self._model, self._floor, self._suspects = model, floor, suspects
        self._slow_time = lab.options.slow_time
        self._aside = bystanders.set_aside(model, suspects, self._slow_time)

    def guilty(self, on_likely: Callable[[list[Suspect]], None]) -> list[Suspect]:
        """`on_likely` gets those that only the baseline can still clear."""
        suspects = self._suspects
        limit = self._time_for_a_cure()
        # The last stage may take longer where those before it show that much code is left.
        curing = self._trial(suspects, limit, patience=2)
        all_cured = self._lab.run(curing)
        if not all_cured.finished:
            return []
        # With several suspects, each must be shown to cost something by itself.
        margin = max(0.12 * self._slow_time, 0.3 * all_cured.device_cpu)
        in_front = [suspect for suspect in suspects if suspect.in_front_end]
        tests = {
            id(suspect): self._lab.submit(self._trial(self._others(suspect), all_cured.cpu + 1.5 * margin))
            for suspect in suspects
            if len(in_front if suspect.in_front_end else suspects) > 1
        }
        # A later stage's cure can take the front end's cause with it, so those are also tried without the rest.
        is_mixed = 0 < len(in_front) < len(suspects)
        front = self._lab.submit(self._trial_of_front(in_front, max(limit, 4 * all_cured.cpu))) if is_mixed else None
        alone = self._alone(curing.request, all_cured) if self._aside.kernels else None
        samples = self._samples(suspects[0], all_cured)

        def costs_something(left: Outcome) -> bool:
            return left.cut_off or left.device_cpu > all_cured.device_cpu + margin

        left = {key: test.result() for key, test in tests.items()}
        likely = [it for it in suspects if id(it) not in left or costs_something(left[id(it)])]
        _pass_on_plans(suspects, likely)
        if likely:
            on_likely(likely)
        baseline = alone.result() if alone else self._long_enough(curing.request, all_cured)
        if not self._relieves(baseline, all_cured) or (alone and not self._matters(baseline, all_cured)):
            return []
        if baseline.ending == Ending.CRASHED:  # emptying kernels stops any crash, and so shows nothing
            likely = [it for it in likely if it.finding.cause != Cause.MANY_KERNELS]
        front_cured = front.result() if front else None
        front_is_guilty = not front_cured or self._relieves(baseline, front_cured, front_only=True)
        found = [
            self._with_evidence(it, all_cured, left.get(id(it)), front_cured)
            for it in likely
            if front_is_guilty or not it.in_front_end
        ]
        if not found and len(suspects) > 1:
            # Each cure is enough without the others, so they are one cause seen twice. The later is more exact.
            rest = Hearing(self._lab, self._unit, self._baseline, self._model, self._floor, suspects[1:])
            return rest.guilty(on_likely)
        if found and (found[0] is not suspects[0] or not found[0].finding.growth):
            samples = samples if found[0] is suspects[0] else self._samples(found[0], all_cured)
            self._add_growth(found[0], samples, all_cured, baseline)
        return found

    def _time_for_a_cure(self) -> float:
        """A right cure still leaves the ordinary code that could not be set aside."""
        compiled = self._model.seconds(self._model.uncut, set(self._model.roots) - self._aside.kernels)
        return max(min(0.6 * self._slow_time + 2 * compiled, 2 * self._slow_time), 4 * self._floor, 2)

    def _others(self, suspect: Suspect) -> list[Suspect]:
        """Those whose cures leave this one. Taking a function's statements out would take its chain of consts too."""
        return [
            it
            for it in self._suspects
            if it.cure != suspect.cure
            and not (suspect.in_front_end and not it.in_front_end and it.function == suspect.function)
        ]

    def _trial(
        self, cured: list[Suspect], cpu: float, edits: tuple[Edit, ...] = (), front: bool = False, patience: float = 0
    ) -> Trial:
        host_front_end = front or any(suspect.in_front_end for suspect in cured)
        request = Request(Scope.DEVICE, self._unit, host_front_end=host_front_end)
        change = Change(self._aside.added_to(merge(cures(cured), edits)))
        return Trial(request, Allowance(cpu, patience=patience), change)

    def _trial_of_front(self, cured: list[Suspect], cpu: float) -> Trial:
        request = Request(Scope.FRONT, self._unit, host_front_end=True)
        return Trial(request, Allowance(cpu), Change(self._aside.added_to(cures(cured))))

    def _samples(self, suspect: Suspect, all_cured: Outcome) -> _Samples:
        others = self._others(suspect)
        limit = 2 * self._floor + 0.7 * self._slow_time
        samples = []
        for fraction, edits in suspect.smaller if all_cured.cpu < limit else ():
            try:
                samples.append((fraction, self._lab.submit(self._trial(others, limit, edits, suspect.in_front_end))))
            except ConflictError:
                continue
        return samples

    def _add_growth(self, suspect: Suspect, samples: _Samples, all_cured: Outcome, baseline: Outcome) -> None:
        measured = [(fraction, future.result()) for fraction, future in samples]
        if share_left := suspect.share_left:
            measured = [(share, it) for _, it in measured if (share := share_left(it.products.weights))]
        grown = growth.estimate(all_cured, measured, baseline, linear=suspect.finding.cause == Cause.MANY_KERNELS)
        whole = grown and replace(grown, seconds=grown.seconds + self._aside.seconds)
        suspect.finding = replace(suspect.finding, growth=whole)

    def _alone(self, request: Request, cured: Outcome) -> Future[Outcome]:
        """The baseline for trials that have kernels set aside."""
        allowance = Allowance(max(0.6 * self._slow_time, _DECISIVE * cured.cpu))
        return self._lab.submit(Trial(request, allowance, Change(self._aside.edits)))

    def _matters(self, alone: Outcome, cured: Outcome) -> bool:
        """To the whole file, and not only to what is left of it."""
        whole = self._baseline()
        if whole.ending == Ending.CRASHED:
            return alone.ending == Ending.CRASHED
        left = whole.device_cpu - (alone.device_cpu - cured.device_cpu)
        return is_slow(alone, self._lab.options) or left < _MOST_LEFT * whole.device_cpu

    def _long_enough(self, request: Request, cured: Outcome) -> Outcome:
        """The baseline, run on where it was cut off too soon to show a gain, as behind a large library's headers."""
        baseline, needed = self._baseline(), _DECISIVE * cured.cpu
        ran = {cost.stage for cost in cured.stages}
        is_short = baseline.stopped_in in ran and sum(map(baseline.cpu_of, ran)) < needed
        if baseline.ending != Ending.OUT_OF_TIME or not is_short or self._relieves(baseline, cured):
            return baseline
        self._lab.options.progress("running the original for longer")
        longer = self._lab.run(Trial(request, Allowance(needed)))
        return longer if longer.finished or longer.cut_off else baseline

    def _relieves(self, baseline: Outcome, outcome: Outcome, front_only: bool = False) -> bool:
        """Whether the stages that both ran now need much less time or memory."""
        if baseline.ending == Ending.CRASHED:
            return outcome.finished
        ran = {cost.stage for cost in outcome.device_stages if cost.finished}
        if (stuck := baseline.stopped_in) and stuck not in ran and not (front_only and outcome.finished):
            return False
        ran &= {cost.stage for cost in baseline.device_stages}
        before, after = (sum(it.cpu_of(stage) for stage in ran) - 0.8 * self._floor for it in (baseline, outcome))
        held, holds = (max(map(it.memory_of, ran), default=0) for it in (baseline, outcome))
        too_large = held > self._lab.options.slow_memory or (baseline.ending == Ending.OUT_OF_MEMORY and stuck in ran)
        return (before > _NOISE * self._slow_time and after < _MOST_LEFT * before) or (too_large and holds < held / 2)

    def _with_evidence(
        self, suspect: Suspect, all_cured: Outcome, left: Outcome | None, front_cured: Outcome | None
    ) -> Suspect:
        """`left` is the trial with this cause alone, and `front_cured` that of the front end without its causes."""
        if left:
            evidence = f"with only this cause left the device code takes {_time(left)}"
            evidence += f"; with {suspect.cured} too, {_figures(all_cured)}"
        elif front_cured:
            evidence = f"with {suspect.cured}, the stages before the last take {_time(front_cured)}"
        else:
            evidence = evidence_of_cure(suspect, all_cured)
        if count := len(self._aside.kernels):
            evidence += f", leaving out {count:,} other kernel{'s' * (count > 1)}"
            evidence += f" (an estimated {duration(self._aside.seconds)})"
        return suspect.confirmed_by(evidence)


def evidence_of_cure(suspect: Suspect, cured: Outcome) -> str:
    return f"with {suspect.cured}, the device code compiles in {_figures(cured)}"


def _figures(outcome: Outcome) -> str:
    return f"{duration(outcome.device_cpu)} and {size(outcome.device_memory)}"


def _time(outcome: Outcome) -> str:
    return "over " * outcome.cut_off + duration(outcome.device_cpu)


def _pass_on_plans(suspects: list[Suspect], likely: list[Suspect]) -> None:
    """A huge function's cure takes its calls away, which clears what they inline. Cutting that may still mend it."""
    for huge in (it for it in likely if it.finding.cause == Cause.HUGE_FUNCTION and not it.plans):
        if cleared := next((it for it in suspects if it.plans and it not in likely), None):
            huge.model, huge.plans = cleared.model, cleared.plans
