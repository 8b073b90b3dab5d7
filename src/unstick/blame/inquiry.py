"""Gathers the suspects of one unit, and keeps those that trials confirm."""

from collections.abc import Callable, Iterator

from unstick.blame import cut_down, inflation, initialisers, kernels, long_code, templates
from unstick.blame.baseline import is_slow
from unstick.blame.hearing import Hearing, evidence_of_cure
from unstick.blame.model import Model
from unstick.blame.suspect import Suspect, cures
from unstick.outline import Outline
from unstick.source.block_breaks import block_breaks
from unstick.source.edits import ConflictError, Edit
from unstick.source.syntax import Project
from unstick.toolchains.base import Request, Scope, Unit
from unstick.toolchains.launch import HOST_FRONT_END
from unstick.trials.lab import Lab
from unstick.trials.records import Allowance, Change, Ending, Outcome, Trial

_ASSUMED_TRIPS = 32
_GENERATED_STATEMENTS = 300
_USUAL_HEADERS = 250


class Inquiry:
    """It starts while the baseline still runs, and waits for that only when it must judge."""

    def __init__(
        self,
        lab: Lab,
        project: Project,
        unit: Unit,
        baseline: Callable[[], Outcome],
        on_likely: Callable[[list[Suspect], Model, float], None],
    ) -> None:
        """`on_likely` gets the suspects that only the baseline can still clear, and last the time of reading."""
        self._on_likely = on_likely
        self._lab, self._project, self._unit, self._baseline = lab, project, unit, baseline
        self._own_files = project.without(lab.capture.foreign_to(unit.source))
        self._slow_time = lab.options.slow_time
        self._glance = max(1.5, 0.25 * self._slow_time)  # CPU time for a trial that is quick if all is well
        self._floor = 0.0  # CPU time that reading the source takes, whatever is cured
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
        tried = [cures([])]
        for model, suspects in self._line_ups(outline, written):
            self.model = model
            if (edits := cures(suspects)) not in tried:
                tried.append(edits)
                progress(f"testing {len(suspects)} suspect{'s' * (len(suspects) > 1)}")
                if found := self._confirm(suspects, model):
                    return found
        crashed = self._baseline().ending == Ending.CRASHED
        # Bisection pays for the headers on every trial.
        if crashed or (self._floor < 0.3 * self._slow_time and is_slow(self._baseline(), self._lab.options)):
            found = cut_down.suspects(self._lab, self._own_files, self._trial_of_health, crashed)
            if found and (well := self._lab.run(self._trial_of_health(Change(cures(found))))).finished:
                return [suspect.confirmed_by(evidence_of_cure(suspect, well)) for suspect in found]
        return in_front_end or self._largest_kernel()

    def _line_ups(self, outline: Outline, written: list[Suspect]) -> Iterator[tuple[Model, list[Suspect]]]:
        """The likeliest first, each with the model that gave it."""
        counted = Model(outline, self._project)
        yield counted, _compatible([*written, *inflation.suspects(counted, self._slow_time, written)])
        assumed = Model(outline, self._project, _ASSUMED_TRIPS)
        yield assumed, _compatible([*written, *inflation.suspects(assumed, self._slow_time, written)])
        yield counted, _compatible(inflation.even_spread(counted, self._slow_time))

    def _outline(self, written: list[Suspect]) -> tuple[Outline, list[Suspect]]:
        """With as few suspects cured as will let this trial end, since a cure hides what it takes out."""

        def attempt(cured: list[Suspect], cpu: float, breaks: tuple[Edit, ...] = ()) -> Outcome:
            change = Change(breaks or cures(_compatible(cured)))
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
            cured = cures(_compatible(written))
            found = list(templates.suspects(self._lab, self._own_files, self._unit, cured, self._glance))
            if breaks := () if written or found else block_breaks(self._own_files):
                outcome = attempt([], self._glance, breaks)
            is_curable = outcome.cut_off and all(suspect.cure for suspect in found)
            if is_curable and (found or self._baseline().stopped_in != HOST_FRONT_END):
                outcome = attempt([*written, *found], (0.5 if found else 2) * self._slow_time, breaks)
        self._floor = outcome.device_cpu if outcome.finished else 0
        return outcome.products.outline, found

    def _confirm(self, suspects: list[Suspect], model: Model) -> list[Suspect]:
        hearing = Hearing(self._lab, self._unit, self._baseline, model, self._floor, suspects)
        return hearing.guilty(lambda likely: self._on_likely(likely, model, self._floor))

    def _trial_of_health(self, change: Change) -> Trial:
        in_front_end = self._baseline().stopped_in == HOST_FRONT_END
        request = Request(Scope.FRONT if in_front_end else Scope.DEVICE, self._unit, host_front_end=in_front_end)
        crashed = self._baseline().ending == Ending.CRASHED
        cpu = 2 * self._baseline().cpu + 2 if crashed else max(2.5 * self._floor + 0.8, self._glance)
        return Trial(request, Allowance(cpu + in_front_end * 1.5), change)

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


def _compatible(suspects: list[Suspect]) -> list[Suspect]:
    """Those that have a cure, and whose cures can be made together."""
    kept: list[Suspect] = []
    for suspect in suspects:
        try:
            cures([*kept, suspect])
        except ConflictError:
            continue
        kept += [suspect] * bool(suspect.cure)
    return kept
