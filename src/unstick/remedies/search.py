"""`fix`: from a diagnosis to a confirmed change and its alternatives."""

import time

from msgspec.structs import replace

from unstick.blame.diagnose import diagnose
from unstick.remedies import patch, proposals, split_points, teams
from unstick.remedies.confirmations import Confirmations
from unstick.remedies.contest import Entry
from unstick.remedies.finals import Finals
from unstick.remedies.records import Figures, Fix, FixReport
from unstick.remedies.running import Runner
from unstick.remedies.tournament import Tournament
from unstick.source.edits import Edit, unified_diff
from unstick.trials.lab import Lab
from unstick.trials.records import Outcome
from unstick.units import duration

_LISTED = 8


def find_fix(lab: Lab, runner: Runner | None) -> tuple[FixReport, tuple[Edit, ...]]:
    capture, confirmations = lab.capture, Confirmations(lab, keep=bool(runner))
    with lab.threads(len(capture.survey.units)) as pool:
        tournament = Tournament(lab, pool, confirmations)
        diagnosis = diagnose(lab, tournament.foresee)
        entries = tournament.hold(diagnosis)
    finals = Finals(lab, confirmations, diagnosis.baseline, diagnosis.expected_seconds, runner)
    best = finals.choose(entries)
    growth = next((finding.growth for finding in diagnosis.report.findings if finding.growth), None)
    has_work_to_spread = len(capture.survey.units) > 1 or any(
        it.share < 0.7 or it.instances > 4 for it in diagnosis.report.kernels[:1]
    )
    if not best and has_work_to_spread and (not growth or growth.seconds < 4 * lab.options.slow_time):
        threaded = finals.in_parallel(it for it in proposals.flag_changes(diagnosis.cases, capture) if it.parallel)
        best = finals.choose(threaded) if threaded else None
        entries += threaded
    edits = best.candidate.change.edits if best else ()
    root = patch.tree_root(capture, {edit.path for entry in entries for edit in entry.candidate.change.edits})
    notes = [note for note in lab.notes if note not in diagnosis.report.notes]
    notes += [note for case in diagnosis.cases for note in split_points.advice(case)]
    notes += [] if best else teams.advice(list(tournament.contests.values()))
    alternatives = [it for it in entries if it is not best][:_LISTED]
    if left_out := next((it.left_out for it in alternatives if it.left_out and not it.confirmed), 0):
        notes.append(
            "The alternative patches were compiled without the kernels that have no part in the cause."
            f" Their times include an estimated {duration(left_out)} for those."
        )
    failures = {
        title: attempt for contest in tournament.contests.values() for title, attempt in contest.failures.items()
    }
    report = FixReport(
        verdict=diagnosis.report.verdict,
        best=as_fix(lab, best, root) if best else None,
        patch_root=root,
        alternatives=tuple(as_fix(lab, entry, root) for entry in alternatives),
        tried=(*failures.values(), *finals.failures),
        before=figures(finals.before),
        reference=finals.reference,
        why=diagnosis.report,
        notes=tuple(notes),
        search_seconds=time.monotonic() - lab.started,
        patch=unified_diff(capture.files, edits, root),
    )
    return report, edits


def figures(outcome: Outcome, is_whole: bool = False) -> Figures:
    kernels = tuple(outcome.products.kernels) if outcome.finished else ()
    return Figures(
        outcome.finished, outcome.device_cpu, outcome.device_memory, kernels, outcome.wall if is_whole else None
    )


def as_fix(lab: Lab, entry: Entry, root: str) -> Fix:
    candidate, change = entry.candidate, entry.candidate.change
    return Fix(
        title=candidate.title,
        remedy=candidate.remedy,
        patch=unified_diff(lab.capture.files, change.edits, root).decode(errors="replace"),
        flags=change.flags,
        remove_flags=change.remove_flags,
        toolkit=change.compiler,
        after=replace(figures(entry.outcome, entry.confirmed), seconds=entry.device_seconds),
        confirmed=entry.confirmed,
        estimated_slowdown=round(entry.slowdown, 2),
        kernel_time=entry.kernel_time,
        measured_slowdown=entry.measured_slowdown,
        same_results=entry.same_results,
        risk=candidate.risk,
        notes=candidate.notes,
    )
