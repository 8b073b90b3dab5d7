"""Confirms the anonymous file, and finds what a bug report says of it.

It is all found anew, so that nothing known of the original gets in.
"""

import contextlib
import os
import shlex
from collections.abc import Callable
from itertools import takewhile

from msgspec.structs import replace

from unstick.blame.records import Growth
from unstick.errors import UnstickError
from unstick.process import host
from unstick.reduction.judges import CompileJudge, Judge
from unstick.reduction.records import Evidence, Kind, Measurement, Program, Symptom, ToolkitResult
from unstick.remedies.search import find_fix
from unstick.toolchains import toolkits
from unstick.trials.capture import Capture
from unstick.trials.lab import Lab
from unstick.trials.options import Options
from unstick.trials.records import Ending
from unstick.units import duration, size

LONGEST_DIAGNOSIS = 90
_WHOLE_RUN = 6  # in thresholds
_CONFIRMATIONS = {Kind.TIME: 2, Kind.MEMORY: 2}  # the other tests are cheap or noisy, and get three
# Busy cores add to CPU time, so timings run side by side only where slots are plenty.
_FEW_SLOTS = 4
_MANY_SLOTS = 12  # with these, half stay idle even if the confirmations run beside all the rest


def confirmations(lab: Lab, judge: Judge, program: Program) -> tuple[Measurement, ...]:
    """Empty unless every run shows the symptom."""
    count = _CONFIRMATIONS.get(judge.symptom.kind, 3)
    at_once = lab.slots > _FEW_SLOTS and isinstance(judge, CompileJudge)
    runs = tuple(takewhile(lambda run: run.shows, (lab.map if at_once else map)(judge.confirm, [program] * count)))
    return runs if len(runs) == count else ()


def gather(
    lab: Lab, judge: Judge, program: Program, against: str | None, open_lab: Callable[[Options], Lab]
) -> Evidence | None:
    """None if the file is not confirmed. `open_lab` gives a lab for the file's own command."""
    found, growth = Evidence(runs=(), machine=host.machine()), None
    if not isinstance(judge, CompileJudge):
        runs = confirmations(lab, judge, program)
        return replace(found, runs=runs) if runs else None
    is_roomy = lab.slots >= _MANY_SLOTS
    with lab.threads(3) as pool:
        confirming = pool.submit(confirmations, lab, judge, program)
        if not (is_roomy or confirming.result()):
            return None

        def has_failed() -> bool:
            return confirming.done() and not confirming.result()

        def whole_run() -> tuple[Measurement, ...]:
            return () if confirming.done() and _has_ended(confirming.result()) else _whole_run(judge, program)

        lab.options.progress("looking for a workaround, and trying the other toolkits")
        toolkits = pool.submit(_across_toolkits, lab, judge, program, against)
        whole: Callable[[], tuple[Measurement, ...]] = whole_run
        if lab.slots > _FEW_SLOTS:
            whole = pool.submit(whole_run).result
        else:
            toolkits.result()
        # In this thread: it opens a lab of its own, which Ctrl-C would not reach in another.
        if judge.symptom.kind in (Kind.TIME, Kind.MEMORY, Kind.CRASH):
            options = _for_diagnosis(lab, judge.symptom)
            options = replace(options, jobs=lab.slots // 2 - 2) if is_roomy else options
            found, growth = _with_diagnosis(found, lambda: open_lab(options), has_failed)
        if not confirming.result():
            return None
        runs = confirming.result() + whole()
        return replace(found, runs=runs, growth=_in_words(growth, runs) if growth else "", toolkits=toolkits.result())


def _across_toolkits(lab: Lab, judge: CompileJudge, program: Program, other: str | None) -> tuple[ToolkitResult, ...]:
    """Each installed release but the one in use. `other` is the one that the user named."""
    found = [*toolkits.installed(), *([toolkits.resolve(other)] if other else [])]
    compilers = {it.version: compiler for it in found if (compiler := _compiler(it, lab.capture))}
    compilers.pop(lab.capture.survey.version, None)
    measured = lab.map(lambda compiler: judge.measure(program, 1, compiler), compilers.values())
    results = map(ToolkitResult, compilers, measured, strict=True)
    return tuple(result for result in results if result.measurement.ending != Ending.CANCELLED)


def _for_diagnosis(lab: Lab, symptom: Symptom) -> Options:
    options = replace(lab.options, budget=min(lab.time_left - 1, LONGEST_DIAGNOSIS), progress=lambda message: None)
    return replace(options, slow_time=symptom.threshold) if symptom.kind == Kind.TIME else options


def _with_diagnosis(
    evidence: Evidence, open_lab: Callable[[], Lab], until: Callable[[], bool]
) -> tuple[Evidence, Growth | None]:
    """`why` and `fix`, for as long as the budget lasts."""
    growth = None
    with contextlib.suppress(UnstickError), open_lab() as lab:
        report, _ = find_fix(lab.branch(until), None)
        findings = report.why.findings
        causes = (it.summary + f" (line {it.line})" * bool(it.line) for it in findings if it.confirmed)
        evidence = replace(evidence, causes=tuple(causes))
        growth = next((finding.growth for finding in findings if finding.growth), None)
        if best := report.best:
            flags = f" (add `{shlex.join(best.flags)}`)" * bool(best.flags)
            after = f"The device code then compiles in {duration(best.after.seconds)} and {size(best.after.memory)}"
            patch = best.patch.replace(os.path.dirname(lab.capture.survey.units[0].source), "")
            evidence = replace(
                evidence, workaround=f"This helps: {best.title}{flags}. {after}.", workaround_patch=patch
            )
        if best or not lab.over:
            return evidence, growth
    return replace(evidence, notes=(*evidence.notes, "The search for a workaround was cut short.")), growth


def _in_words(growth: Growth, runs: tuple[Measurement, ...]) -> str:
    """A compile that has ended needs no estimate."""
    whole = f", and the whole compile would take about {duration(growth.seconds)} and {size(growth.memory)}"
    return f"Twice the code costs {growth.stage} {growth.doubling:g} times as much{whole * (not _has_ended(runs))}."


def _has_ended(runs: tuple[Measurement, ...]) -> bool:
    return any(run.ending == Ending.FINISHED for run in runs)


def _whole_run(judge: CompileJudge, program: Program) -> tuple[Measurement, ...]:
    """The confirmations stop once they have seen enough. One more run may go on to the end."""
    if judge.symptom.kind != Kind.TIME:
        return ()
    measured = judge.measure(program, _WHOLE_RUN)
    return (replace(measured, shows=True),) if measured.seconds >= judge.symptom.threshold else ()


def _compiler(toolkit: toolkits.Toolkit, capture: Capture) -> str | None:
    return {"nvcc": toolkit.nvcc, "ptxas": toolkit.ptxas}.get(capture.toolchain)
