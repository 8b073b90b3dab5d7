"""REPORT.md and repro.sh. They are shared, so they use no field that names the user's folders or code."""

import os
import re
import shlex
from collections.abc import Sequence

from unstick.reduction.folder import MARK
from unstick.reduction.records import Evidence, Kind, Measurement, ReduceReport, Symptom
from unstick.reports.reduce import STRUCTURE_REMAINS, symptom_text
from unstick.reports.terminal import plain
from unstick.trials.records import Ending
from unstick.units import cpu_and_memory

_QUOTED_SOURCE = 4096  # bytes
_MESSAGE_LINES = 20


def script(report: ReduceReport) -> bytes:
    assert report.symptom
    driver, *arguments = report.command
    variable = re.split(r"\W", driver)[0].upper()
    if report.symptom.kind in (Kind.REGISTERS, Kind.SPILLS):
        arguments = {"nvcc": ["-Xptxas", "-v"], "ptxas": ["-v"]}.get(driver, []) + arguments
    output = '-out_dir "$scratch"' if driver == "ocloc" else '-o "$scratch/repro.out"'
    program = f'"${{{variable}:-{driver}}}"'
    run = f'{program} {shlex.join(arguments)} {output} "$@"'
    lines = [
        "#!/usr/bin/env bash",
        f"# With {driver} {report.compiler_version}, {symptom_text(report.symptom)}.",
        f'command -v {program} >/dev/null || {{ echo "put {driver} on PATH, or set {variable} to it" >&2; exit 127; }}',
        'cd "$(dirname "$0")" || exit',
        "scratch=$(mktemp -d) || exit",
        "trap 'rm -r \"$scratch\"' EXIT",
        *["export HIP_PLATFORM=amd"] * (driver == "hipcc"),
        f"time {run}",
    ]
    return os.fsencode("\n".join(lines) + "\n")


def bug_report(report: ReduceReport, source: bytes) -> bytes:
    symptom, evidence = report.symptom, report.evidence
    assert symptom and evidence
    driver = report.command[0]
    facts = [
        ("Compiler", f"{driver} {report.compiler_version}"),
        ("Stage", symptom.stage or ""),
        ("Host", f"Linux, {evidence.machine}"),
        ("Reproducer", f"`{report.file_name}`, {report.size:,} bytes"),
    ]
    parts = [
        f"# {driver} {report.compiler_version}: {symptom_text(symptom)}",
        _table(("", ""), [fact for fact in facts if fact[1]]),
        "## To reproduce",
        "Run `./repro.sh`, which needs no GPU. It runs:",
        _fenced(shlex.join(report.command), "sh"),
        *[_fenced(os.fsdecode(source), "" if report.file_name.endswith(".ptx") else "cpp")]
        * (not source[_QUOTED_SOURCE:]),
        *_observed(symptom, evidence),
        *_explained(symptom, evidence),
        *_toolkits(report, symptom, evidence),
        "## About this file",
        f"{MARK} from a larger program. {STRUCTURE_REMAINS} It is only meant to be compiled: it computes nothing"
        " useful, and may not be safe to run. Every figure here was measured on the reduced file.",
    ]
    return plain("\n\n".join(parts) + "\n").encode()


def _observed(symptom: Symptom, evidence: Evidence) -> list[str]:
    if symptom.kind == Kind.SCRIPT:
        return [
            "## Observed",
            f"The reporter's own test, which is not included, passed in {len(evidence.runs)} final runs.",
        ]
    rows = [(str(number), _result(symptom, run)) for number, run in enumerate(evidence.runs, start=1)]
    parts = ["## Observed", _table(("Run", "Result"), rows)]
    if symptom.kind == Kind.CRASH:
        parts.append(_fenced("\n".join(evidence.runs[0].message.strip().splitlines()[:_MESSAGE_LINES])))
    return parts


def _explained(symptom: Symptom, evidence: Evidence) -> list[str]:
    if symptom.kind not in (Kind.TIME, Kind.MEMORY, Kind.CRASH):
        return []
    parts = ["## Cause", *map(_text, evidence.causes)] * bool(evidence.causes)
    if symptom.kind != Kind.CRASH:
        estimate = f"{evidence.growth} This is an estimate, from compiles at smaller sizes."
        parts += ["## Growth", estimate if evidence.growth else "Not measured."]
    parts += ["## Workaround", _text(evidence.workaround) or "None is known."]
    patch = evidence.workaround_patch
    return [*parts, *[_fenced(patch, "diff")] * (0 < len(patch) < _QUOTED_SOURCE), *evidence.notes]


def _toolkits(report: ReduceReport, symptom: Symptom, evidence: Evidence) -> list[str]:
    if symptom.kind == Kind.SCRIPT:
        return []
    rows = [(report.compiler_version, "yes", _result(symptom, evidence.runs[0]))]
    for toolkit in evidence.toolkits:
        measured = toolkit.measurement
        shows = measured.shows and (not symptom.gap or _usage(symptom, measured) >= _usage(symptom, evidence.runs[0]))
        verdict = "unknown" if measured.ending == Ending.REJECTED else "yes" if shows else "no"
        rows.append((toolkit.version, verdict, _result(symptom, measured)))
    alone = ["No other release was tried."] * (not evidence.toolkits)
    return ["## Toolkits", _table(("Version", "Shows it", "Result"), rows), *alone]


def _usage(symptom: Symptom, run: Measurement) -> int:
    return (run.registers if symptom.kind == Kind.REGISTERS else run.spills) or 0


def _result(symptom: Symptom, run: Measurement) -> str:
    if run.ending in (Ending.REJECTED, Ending.CRASHED):
        return "does not accept the file or its flags" if run.ending == Ending.REJECTED else "crashes"
    if symptom.kind in (Kind.REGISTERS, Kind.SPILLS):
        return f"{run.registers} registers, {run.spills:,} bytes of spills" if run.registers else "no kernel"
    figures = f"{cpu_and_memory(run.seconds, run.memory)} in {symptom.stage}"
    return figures if run.ending == Ending.FINISHED else f"stopped after {figures}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *rows))


def _text(sentence: str) -> str:
    """`f1<4>` would otherwise be taken for HTML."""
    return re.sub(r"`[^`]*`|[<*]", lambda match: match[0] if match[0][1:] else "\\" + match[0], sentence)


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
