"""Gathers the suspects of one unit, and keeps those that trials confirm."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future

from msgspec.structs import replace

from unstick.blame import bystanders, cut_down, growth, inflation, initialisers, kernels, long_code, templates
from unstick.blame.baseline import is_slow
from unstick.blame.model import Model
from unstick.blame.records import Cause
from unstick.blame.suspect import Suspect
from unstick.outline import Outline
from unstick.source.block_breaks import block_breaks
from unstick.source.edits import ConflictError, Edit, merge
from unstick.source.syntax import Project
from unstick.toolchains.base import Request, Scope, Unit
from unstick.toolchains.launch import HOST_FRONT_END
from unstick.trials.lab import Lab
from unstick.trials.records import Allowance, Change, Ending, Outcome, Trial
from unstick.units import duration, size

_ASSUMED_TRIPS = 32
_GENERATED_STATEMENTS = 300
_USUAL_HEADERS = 250
_DECISIVE = 2  # a baseline this many times as long as the cured compile shows a gain
_NOISE = 0.05  # of the time that counts as slow


class Inquiry:
    """It starts while the baseline still runs, and waits for that only when it must judge."""

    def __init__(
        self,
        lab: Lab,
        project: Project,
        unit: Unit,
        baseline: Callable[[], Outcome],
        on_likely: Callable[[list[Suspect], Model | None, float], None],
    ) -> None:
        """`on_likely` gets the suspects that only the baseline can still clear, and last the time of reading."""
        self._on_likely = on_likely
        self._lab, self._project, self._unit, self._baseline = lab, project, unit, baseline
        self._own_files = project.without(lab.capture.foreign_to(unit.source))
        self._slow_time = lab.options.slow_time
        self._glance = max(1.5, 0.25 * self._slow_time)  # CPU time for a trial that is quick if all is well
        self._floor = 0.0  # CPU time that reading the source takes, whatever is cured
        self._aside = bystanders.Aside()
        self.model: Model | None = None

    def confirmed(self) -> list[Suspect]:
        progress = self._lab.options.progress
        progress("reading the source")
        written = [
            *initialisers.suspects(self._own_files, self._lab.capture.command.argv),
            *long_code.suspects(self._own_files),
        ]
        outline, in_front_end = self._outline(written)
        written += in_front_end
        tried = None
        for unknown_trips in (1, _ASSUMED_TRIPS):
            self.model = Model(outline, self._project, unknown_trips)
            suspects = _compatible([*written, *inflation.suspects(self.model, self._slow_time, written)])
            if (cures := _cures(suspects)) != tried and cures:
                tried = cures
                progress(f"testing {len(suspects)} suspect{'s' * (len(suspects) > 1)}")
                if found := self._confirm(suspects):
                    return found
        self.model = Model(outline, self._project)
        crowd = _compatible(inflation.even_spread(self.model, self._slow_time))
        if crowd and _cures(crowd) != tried and (found := self._confirm(crowd)):
            return found
        self._aside = bystanders.Aside()
        crashed = self._baseline().ending == Ending.CRASHED
        # Bisection pays for the headers on every trial.
        if crashed or (self._floor < 0.3 * self._slow_time and is_slow(self._baseline(), self._lab.options)):
            found = cut_down.suspects(self._lab, self._own_files, self._trial_of_health, crashed)
            if found and (well := self._lab.run(self._trial_of_health(Change(_cures(found))))).finished:
                return [self._with_evidence(suspect, well) for suspect in found]
        return in_front_end or self._largest_kernel()

    def _outline(self, written: list[Suspect]) -> tuple[Outline, list[Suspect]]:
        """With as few suspects cured as will let this trial end, since a cure hides what it takes out."""

        def attempt(cured: list[Suspect], cpu: float, breaks: tuple[Edit, ...] = ()) -> Outcome:
            change = Change(breaks or _cures(_compatible(cured)))
            outcome = self._lab.run(Trial(Request(Scope.OUTLINE, self._unit), Allowance(cpu), change))
            return attempt(cured, cpu) if breaks and outcome.ending == Ending.REJECTED else outcome

        # Reading a large library's headers takes time, and is no sign of trouble.
        headers = min(4, max(1, len(self._lab.capture.survey.reads) / _USUAL_HEADERS))
        brief = self._glance * headers
        in_front_end = [suspect for suspect in written if suspect.in_front_end]
        outcome = attempt(in_front_end, brief)
        if outcome.finished:
            model = Model(outcome.products.outline, self._project)
            written[:] = [it for it in written if it.in_front_end or long_code.is_heavy(it, model, self._slow_time)]
        if not outcome.finished and any(_is_surely_huge(suspect) for suspect in written):
            outcome = attempt(written, brief)
        if outcome.ending == Ending.REJECTED and written:
            written.clear()
            outcome = attempt([], brief)
        found: list[Suspect] = []
        if outcome.cut_off:
            written[:] = [it for it in written if it.in_front_end or _is_surely_huge(it)]
            cures = _cures(_compatible(written))
            found = list(templates.suspects(self._lab, self._own_files, self._unit, cures, self._glance))
            if breaks := () if written or found else block_breaks(self._own_files):
                outcome = attempt([], self._glance, breaks)
            is_curable = outcome.cut_off and all(suspect.cure for suspect in found)
            if is_curable and (found or self._baseline().stopped_in != HOST_FRONT_END):
                outcome = attempt([*written, *found], (0.5 if found else 2) * self._slow_time, breaks)
        self._floor = outcome.device_cpu if outcome.finished else 0
        return outcome.products.outline, found

    def _confirm(self, suspects: list[Suspect]) -> list[Suspect]:
        self._aside = bystanders.set_aside(self.model, suspects, self._slow_time)
        limit = max((2 if self._is_foretold(suspects) else 0.6) * self._slow_time, 4 * self._floor, 2)
        # The last stage may take longer where those before it show that much code is left.
        curing = self._trial(suspects, limit, patience=2)
        all_cured = self._lab.run(curing)
        if not all_cured.finished:
            return []
        # With several suspects, each must be shown to cost something by itself.
        margin = max(0.12 * self._slow_time, 0.3 * all_cured.device_cpu)
        in_front = [suspect for suspect in suspects if suspect.in_front_end]
        tests = {
            id(suspect): self._lab.submit(self._trial(_others(suspect, suspects), all_cured.cpu + 1.5 * margin))
            for suspect in suspects
            if len(in_front if suspect.in_front_end else suspects) > 1
        }
        # A later stage's cure can take the front end's cause with it, so those are also tried without the rest.
        is_mixed = 0 < len(in_front) < len(suspects)
        front = self._lab.submit(self._trial_of_front(in_front, max(limit, 4 * all_cured.cpu))) if is_mixed else None
        alone = self._alone(curing.request, all_cured) if self._aside.kernels else None
        samples = self._samples(suspects[0], suspects, all_cured)

        def costs_something(left: Outcome) -> bool:
            return left.cut_off or left.device_cpu > all_cured.device_cpu + margin

        left = {key: test.result() for key, test in tests.items()}
        likely = [it for it in suspects if id(it) not in left or costs_something(left[id(it)])]
        _pass_on_plans(suspects, likely)
        if likely:
            self._on_likely(likely, self.model, self._floor)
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
            return self._confirm(suspects[1:])
        if found and (found[0] is not suspects[0] or not found[0].finding.growth):
            samples = samples if found[0] is suspects[0] else self._samples(found[0], suspects, all_cured)
            measured = [(fraction, future.result()) for fraction, future in samples]
            if share_left := found[0].share_left:
                measured = [(share, it) for _, it in measured if (share := share_left(it.products.weights))]
            linear = found[0].finding.cause == Cause.MANY_KERNELS
            grown = growth.estimate(all_cured, measured, baseline, linear)
            whole = grown and replace(grown, seconds=grown.seconds + self._aside.seconds)
            found[0].finding = replace(found[0].finding, growth=whole)
        return found

    def _is_foretold(self, suspects: list[Suspect]) -> bool:
        """By the model's count they make the compile slow, so a cure that takes long only shows other costs."""
        roots = frozenset[str]().union(*(suspect.roots for suspect in suspects))
        return bool(self.model and self.model.seconds(self.model.uncut, roots) > self._slow_time)

    def _alone(self, request: Request, cured: Outcome) -> Future[Outcome]:
        """The baseline for trials that have kernels set aside."""
        allowance = Allowance(max(0.6 * self._slow_time, _DECISIVE * cured.cpu))
        return self._lab.submit(Trial(request, allowance, Change(self._aside.edits)))

    def _matters(self, alone: Outcome, cured: Outcome) -> bool:
        """To the whole file, and not only to what is left of it."""
        if self._baseline().ending == Ending.CRASHED:
            return alone.ending == Ending.CRASHED
        saved = alone.device_cpu - cured.device_cpu
        return is_slow(alone, self._lab.options) or saved > 0.45 * self._baseline().device_cpu

    def _samples(
        self, suspect: Suspect, suspects: list[Suspect], floor: Outcome
    ) -> list[tuple[float, Future[Outcome]]]:
        others = _others(suspect, suspects)
        limit = 2 * self._floor + 0.7 * self._slow_time
        samples = []
        for fraction, edits in suspect.smaller if floor.cpu < limit else ():
            try:
                samples.append((fraction, self._lab.submit(self._trial(others, limit, edits, suspect.in_front_end))))
            except ConflictError:
                continue
        return samples

    def _trial(
        self, cured: list[Suspect], cpu: float, edits: tuple[Edit, ...] = (), front: bool = False, patience: float = 0
    ) -> Trial:
        host_front_end = front or any(suspect.in_front_end for suspect in cured)
        request = Request(Scope.DEVICE, self._unit, host_front_end=host_front_end)
        return Trial(
            request, Allowance(cpu, patience=patience), Change(self._aside.added_to(merge(_cures(cured), edits)))
        )

    def _trial_of_front(self, cured: list[Suspect], cpu: float) -> Trial:
        request = Request(Scope.FRONT, self._unit, host_front_end=True)
        return Trial(request, Allowance(cpu), Change(self._aside.added_to(_cures(cured))))

    def _trial_of_health(self, change: Change) -> Trial:
        in_front_end = self._baseline().stopped_in == HOST_FRONT_END
        request = Request(Scope.FRONT if in_front_end else Scope.DEVICE, self._unit, host_front_end=in_front_end)
        crashed = self._baseline().ending == Ending.CRASHED
        cpu = 2 * self._baseline().cpu + 2 if crashed else max(2.5 * self._floor + 0.8, self._glance)
        return Trial(request, Allowance(cpu + in_front_end * 1.5), change)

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
        return (before > _NOISE * self._slow_time and after < 0.55 * before) or (too_large and holds < held / 2)

    def _with_evidence(
        self, suspect: Suspect, all_cured: Outcome, left: Outcome | None = None, front_cured: Outcome | None = None
    ) -> Suspect:
        """`left` is the trial with this cause alone, and `front_cured` that of the front end without its causes."""
        figures = f"{duration(all_cured.device_cpu)} and {size(all_cured.device_memory)}"
        if left:
            evidence = f"with only this cause left the device code takes {_taken(left)}"
            evidence += f"; with {suspect.cured} too, {figures}"
        elif front_cured:
            evidence = f"with {suspect.cured}, the stages before the last take {_taken(front_cured)}"
        else:
            evidence = f"with {suspect.cured}, the device code compiles in {figures}"
        if count := len(self._aside.kernels):
            evidence += f", leaving out {count:,} other kernel{'s' * (count > 1)}"
            evidence += f" (an estimated {duration(self._aside.seconds)})"
        suspect.finding = replace(suspect.finding, confirmed=True, evidence=evidence)
        return suspect

    def _largest_kernel(self) -> list[Suspect]:
        sizes = self._baseline().products.weights or self.sizes()
        if not sizes or not self.model or self._baseline().stopped_in == HOST_FRONT_END:
            return []
        return [kernels.costliest(self._lab, self._unit, self._baseline(), sizes, self.model)]

    def sizes(self) -> dict[str, int]:
        return {kernel: self.model.uncut[kernel].size for kernel in self.model.kernels} if self.model else {}


def _is_surely_huge(suspect: Suspect) -> bool:
    """Longer than people write by hand."""
    return not suspect.in_front_end and (suspect.finding.multiplier or 0) >= _GENERATED_STATEMENTS


def _taken(outcome: Outcome) -> str:
    return "over " * outcome.cut_off + duration(outcome.device_cpu)


def _others(suspect: Suspect, suspects: list[Suspect]) -> list[Suspect]:
    """Those whose cures leave this one. Taking a function's statements out would take its chain of consts too."""
    return [
        it
        for it in suspects
        if it.cure != suspect.cure
        and not (suspect.in_front_end and not it.in_front_end and it.function == suspect.function)
    ]


def _pass_on_plans(suspects: list[Suspect], likely: list[Suspect]) -> None:
    """A huge function's cure takes its calls away, which clears what they inline. Cutting that may still mend it."""
    for huge in (it for it in likely if it.finding.cause == Cause.HUGE_FUNCTION and not it.plans):
        if cleared := next((it for it in suspects if it.plans and it not in likely), None):
            huge.model, huge.plans = cleared.model, cleared.plans


def _cures(suspects: Iterable[Suspect]) -> tuple[Edit, ...]:
    return merge(*(suspect.cure for suspect in suspects))


def _compatible(suspects: list[Suspect]) -> list[Suspect]:
    """Those that have a cure, and whose cures can be made together."""
    kept: list[Suspect] = []
    for suspect in suspects:
        try:
            _cures([*kept, suspect])
        except ConflictError:
            continue
        kept += [suspect] * bool(suspect.cure)
    return kept
