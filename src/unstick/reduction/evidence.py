"""What a bug report says. It is all found anew on the anonymous file, so that nothing known of the original gets in."""

import contextlib
import os
import shlex
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from unstick.errors import UnstickError
from unstick.reduction.judges import CompileJudge
from unstick.reduction.records import Evidence, Kind, Measurement, Program, ToolkitResult
from unstick.remedies.search import find_fix
from unstick.toolchains import toolkits
from unstick.trials.capture import Capture
from unstick.trials.lab import Lab
from unstick.trials.records import Ending
from unstick.units import duration, size

_WHOLE_RUN = 6  # in thresholds


def across_toolkits(lab: Lab, judge: CompileJudge, program: Program, other: str | None) -> tuple[ToolkitResult, ...]:
    """Each installed release but the one in use. `other` is the one that the user named."""
    found = [*toolkits.installed(), *([toolkits.resolve(other)] if other else [])]
    compilers = {it.version: compiler for it in found if (compiler := _compiler(it, lab.capture))}
    compilers.pop(lab.capture.survey.version, None)
    measured = lab.map(lambda compiler: judge.measure(program, 1, compiler), compilers.values())
    results = map(ToolkitResult, compilers, measured)
    return tuple(result for result in results if result.measurement.ending != Ending.CANCELLED)


def with_diagnosis(evidence: Evidence, open_lab: Callable[[], Lab]) -> Evidence:
    """`why` and `fix`, for as long as the budget lasts."""
    with contextlib.suppress(UnstickError), open_lab() as lab:
        report, _ = find_fix(lab, None)
        findings = report.why.findings
        causes = (it.summary + f" (line {it.line})" * bool(it.line) for it in findings if it.confirmed)
        evidence = replace(evidence, causes=tuple(causes))
        if growth := next((finding.growth for finding in findings if finding.growth), None):
            whole = f"the whole compile would take about {duration(growth.seconds)} and {size(growth.memory)}"
            text = f"Twice the code costs {growth.stage} {growth.doubling:g} times as much, and {whole}."
            evidence = replace(evidence, growth=text)
        if best := report.best:
            flags = f" (add `{shlex.join(best.flags)}`)" * bool(best.flags)
            after = f"The device code then compiles in {duration(best.after.seconds)} and {size(best.after.memory)}"
            patch = best.patch.replace(os.path.dirname(lab.capture.survey.units[0].source), "")
            return replace(evidence, workaround=f"This helps: {best.title}{flags}. {after}.", workaround_patch=patch)
        if not lab.over:
            return evidence
    return replace(evidence, notes=(*evidence.notes, "The search for a workaround was cut short."))


def with_whole_run(runs: Sequence[Measurement], judge: CompileJudge, program: Program) -> tuple[Measurement, ...]:
    """The confirmations stop once they have seen enough. One more run may go on to the end."""
    if judge.symptom.kind == Kind.TIME and all(run.ending != Ending.FINISHED for run in runs):
        measured = judge.measure(program, _WHOLE_RUN)
        if measured.seconds >= judge.symptom.threshold:
            return (*runs, replace(measured, shows=True))
    return tuple(runs)


def _compiler(toolkit: toolkits.Toolkit, capture: Capture) -> str | None:
    return {"nvcc": toolkit.nvcc, "ptxas": toolkit.ptxas}.get(capture.toolchain)
