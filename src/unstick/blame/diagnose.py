"""`why`: the verdict, and the causes in each slow unit."""

import math
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass

from msgspec.structs import replace

from unstick.blame import baseline, kernels, profile
from unstick.blame.inquiry import Inquiry
from unstick.blame.model import Model
from unstick.blame.records import KernelCost, WhyReport
from unstick.blame.suspect import Suspect
from unstick.errors import UnstickError
from unstick.source.syntax import Project
from unstick.toolchains.base import Request, Scope, Unit
from unstick.toolchains.launch import CLANG_STAGES, HOST_COMPILER, HOST_FRONT_END
from unstick.trials.lab import Lab
from unstick.trials.records import Allowance, Ending, Outcome, StageCost, Trial
from unstick.units import duration


@dataclass
class Case:
    """One slow unit."""

    unit: Unit
    baseline: Outcome
    suspects: list[Suspect]
    kernels: list[KernelCost]
    model: Model | None

    @property
    def expected_seconds(self) -> float:
        """If it were left to run; infinite where there is no estimate."""
        estimates = (suspect.finding.growth.seconds for suspect in self.suspects if suspect.finding.growth)
        return max(self.baseline.device_cpu, 0 if self.baseline.finished else next(estimates, math.inf))


@dataclass
class Diagnosis:
    report: WhyReport
    project: Project
    cases: list[Case]
    baseline: Outcome  # of all the units together

    @property
    def expected_seconds(self) -> float:
        return self.baseline.device_cpu + sum(case.expected_seconds - case.baseline.device_cpu for case in self.cases)


_Measuring = Future[dict[Unit, Outcome]]
Foresee = Callable[[Lab, Case, Project], None]


def diagnose(lab: Lab, foresee: Foresee | None = None) -> Diagnosis:
    """`foresee` is told a unit's likely case while its baseline still runs, with a lab that ends if it is healthy."""
    capture = lab.capture
    project = Project(capture.files, capture.editable, capture.survey.dialect)
    lab.options.progress("timing the compile")
    with lab.threads(2) as pool:
        measuring = pool.submit(baseline.measure_all, lab)
        checking = pool.submit(_whole_if_healthy, lab, measuring)
        early = _early_cases(lab, project, measuring, foresee)
        outcomes, whole = measuring.result(), checking.result()
    total = _total(lab, outcomes, whole)
    slow = baseline.is_slow(total, lab.options)
    if not slow and total.ending == Ending.CANCELLED:
        raise UnstickError(
            f"the budget of {duration(lab.options.budget)} ended before a verdict; give a larger --budget"
        )
    cases = lab.map(
        lambda unit: early.get(unit) or _case(lab, project, unit, measuring),
        _guilty_units(lab, outcomes, slow),
    )
    if not slow:  # only a cause that a small edit takes away is worth telling
        cases = [case for case in cases if any(suspect.cure for suspect in case.suspects)]
    total = _total(lab, outcomes, whole)  # a case may have run its baseline for longer
    worst = max(outcomes, key=lambda unit: outcomes[unit].device_cpu)
    ranking = cases[0].kernels if cases else kernels.rank(lab, worst, outcomes[worst], {}, measure=False)
    findings = [
        replace(suspect.finding, source=case.unit.source, arch=case.unit.arch)
        for case in cases
        for suspect in case.suspects
    ]
    costliest = max(total.device_stages, key=lambda cost: total.cpu_of(cost.stage), default=None)
    stage = total.stopped_in or (costliest.stage if costliest else None)
    if findings and findings[0].growth and total.cut_off and not cases[0].suspects[0].in_front_end:
        stage = findings[0].growth.stage if total.ending == Ending.OUT_OF_TIME else stage
    elif total.ending == Ending.OUT_OF_TIME and costliest:
        stage = costliest.stage
    model = cases[0].model if cases else None
    report = WhyReport(
        command=capture.command.argv,
        directory=capture.command.directory,
        compiler_version=capture.survey.version,
        verdict="slow" if slow else "healthy",
        stage=stage,
        ending=total.ending,
        stopped_in=total.stopped_in,
        llvm_pass=total.products.llvm_pass,
        seconds=total.device_cpu,
        memory=total.device_memory,
        stages=total.stages,
        findings=tuple(findings),
        kernels=tuple(ranking),
        inlined=profile.frames(model) if model else (),
        lines=profile.lines(model) if model else (),
        message=total.message,
        notes=tuple(_notes(lab, outcomes, whole)),
        search_seconds=time.monotonic() - lab.started,
    )
    return Diagnosis(report, project, cases, total)


def _early_cases(lab: Lab, project: Project, measuring: _Measuring, foresee: Foresee | None) -> dict[Unit, Case | None]:
    """Uses the cores that the baselines leave idle, on the first unit of each source."""
    units = [*{unit.source: unit for unit in reversed(lab.capture.survey.units)}.values()]
    if lab.slots < 2 * len(units):
        return {}
    cases = lab.map(lambda unit: _early_case(lab, project, unit, measuring, foresee), units)
    return dict(zip(units, cases, strict=True))


def _early_case(lab: Lab, project: Project, unit: Unit, measuring: _Measuring, foresee: Foresee | None) -> Case | None:
    """Gives up as soon as the baseline shows a healthy unit."""
    branch = lab.branch()

    def give_up_if_healthy(done: _Measuring) -> None:
        if done.exception() or not baseline.is_worth_a_look(done.result()[unit], lab.options):
            branch.cancel()

    measuring.add_done_callback(give_up_if_healthy)
    wait([measuring], timeout=0.05)
    case = None if branch.over else _case(branch, project, unit, measuring, foresee)
    return case if baseline.is_worth_a_look(measuring.result()[unit], lab.options) else None


def _case(lab: Lab, project: Project, unit: Unit, measuring: _Measuring, foresee: Foresee | None = None) -> Case:
    def on_likely(suspects: list[Suspect], model: Model, reading_seconds: float) -> None:
        if foresee and not measuring.done():
            presumed = Outcome(Ending.OUT_OF_TIME, (StageCost(HOST_FRONT_END, reading_seconds, 0),))
            foresee(lab, Case(unit, presumed, suspects, [], model), project)

    inquiry = Inquiry(lab, project, unit, lambda: measuring.result()[unit], on_likely)
    suspects = inquiry.confirmed()
    outcome = measuring.result()[unit]
    last = outcome.stages[-1:]
    unsettled = outcome.ending == Ending.OUT_OF_TIME and any(cost.cpu > last[0].cpu for cost in outcome.stages)
    in_last_stage = outcome.products.weights or any(cost.stage == CLANG_STAGES[-1] for cost in last)
    if unsettled and in_last_stage and not any(suspect.finding.growth for suspect in suspects):
        # Nothing else tells whether the last stage will outlast the one before it.
        longer = baseline.measure(lab, unit, bool(outcome.cpu_of(HOST_FRONT_END)), patience=1.1)
        outcome = measuring.result()[unit] = outcome if longer.ending == Ending.CANCELLED else longer
    return Case(unit, outcome, suspects, kernels.rank(lab, unit, outcome, inquiry.sizes(), measure=True), inquiry.model)


def _whole_if_healthy(lab: Lab, measuring: _Measuring) -> Outcome | None:
    """The real command can still fail, or be slow in the host compiler or the device linker."""
    total = together(list(measuring.result().values()))
    if baseline.is_slow(total, lab.options):
        return None
    return baseline.checked(lab.run(Trial(Request(Scope.WHOLE), Allowance(total.cpu + 2 * lab.options.slow_time))))


def _guilty_units(lab: Lab, outcomes: dict[Unit, Outcome], slow: bool) -> list[Unit]:
    """Those that are slow alone. Where none is, the costliest."""
    ranked = sorted(outcomes, key=lambda unit: (outcomes[unit].finished, -outcomes[unit].device_cpu))
    costliest = [unit for unit in ranked[:1] if slow or baseline.is_worth_a_look(outcomes[unit], lab.options)]
    return [unit for unit in ranked if baseline.is_slow(outcomes[unit], lab.options)] or costliest


def _total(lab: Lab, outcomes: dict[Unit, Outcome], whole: Outcome | None) -> Outcome:
    """The real command counts where it shows what the units do not: a slow device link, or a crash."""
    timed = {cost.stage for outcome in outcomes.values() for cost in outcome.stages}
    linker = sum(cost.cpu for cost in whole.device_stages if cost.stage not in timed) if whole else 0
    if whole and (whole.ending == Ending.CRASHED or (linker > 1 and whole.device_cpu > lab.options.slow_time)):
        return whole
    return together(list(outcomes.values()))


def together(outcomes: list[Outcome]) -> Outcome:
    worst = min(outcomes, key=lambda it: (it.finished, it.ending == Ending.CANCELLED, -it.device_cpu))
    ordered = [worst, *(outcome for outcome in outcomes if outcome is not worst)]
    return replace(
        worst,
        stages=tuple(cost for outcome in ordered for cost in outcome.stages),
        cpu=sum(outcome.cpu for outcome in outcomes),
        wall=sum(outcome.wall for outcome in outcomes),
        memory=max(outcome.memory for outcome in outcomes),
        products=replace(worst.products, kernels=[kernel for it in ordered for kernel in it.products.kernels]),
    )


def _notes(lab: Lab, outcomes: dict[Unit, Outcome], whole: Outcome | None) -> list[str]:
    notes = list(lab.notes)
    notes += [
        f"{os.path.basename(path)} ends its lines with CR alone, which hides its code from the search."
        " Save it with LF or CRLF."
        for path in sorted(lab.capture.editable)
        if (text := lab.capture.files[path]).count(b"\r") > 2 * text.count(b"\n")
    ]
    if skipped := sorted({unit.arch for unit in lab.capture.survey.units if unit not in outcomes}):
        notes.append(f"The same code is compiled again for {', '.join(skipped)}, which was not timed.")
    if whole and whole.cpu_of(HOST_COMPILER) > lab.options.slow_time:
        taken = "over " * whole.cut_off + duration(whole.cpu_of(HOST_COMPILER))
        notes.append(f"The host compiler takes {taken}. unstick looks only into device code.")
    return notes
