"""`fix`: from a diagnosis to a confirmed change and its alternatives."""

import contextlib
import math
import time

from unstick.blame.diagnose import Diagnosis
from unstick.remedies import other_toolkits, patch, proposals, split_points
from unstick.remedies.candidate import combined
from unstick.remedies.contest import Contest, Entry
from unstick.remedies.finals import Finals
from unstick.remedies.records import Figures, Fix, FixReport
from unstick.remedies.running import Runner
from unstick.source.edits import ConflictError, Edit, unified_diff
from unstick.trials.lab import Lab
from unstick.trials.records import Change, Outcome

_LISTED = 8


def find_fix(lab: Lab, diagnosis: Diagnosis, runner: Runner | None) -> tuple[FixReport, tuple[Edit, ...]]:
    capture = lab.capture
    flags = proposals.flag_changes(diagnosis.cases, capture) if diagnosis.cases else []
    flags += other_toolkits.propose(capture) if diagnosis.cases else ()
    serial = [candidate for candidate in flags if not candidate.parallel]
    contests = [
        Contest(lab, case, [*proposals.source_changes(case, diagnosis.project, capture), *serial])
        for case in diagnosis.cases
    ]
    growth = next((finding.growth for finding in diagnosis.report.findings if finding.growth), None)
    finals = Finals(lab, diagnosis.baseline, growth.seconds if growth else math.inf, runner)
    if len(contests) == 1:
        finals.begin_early(contests[0], lab.slots - len(contests[0].candidates))
    lab.map(Contest.hold, contests)
    entries = _across_units(contests)
    best = finals.choose(entries)
    has_work_to_spread = len(capture.survey.units) > 1 or any(
        it.share < 0.7 or it.instances > 4 for it in diagnosis.report.kernels[:1]
    )
    if not best and has_work_to_spread and (not growth or growth.seconds < 4 * lab.options.slow_time):
        threaded = finals.in_parallel(candidate for candidate in flags if candidate.parallel)
        best = finals.choose(threaded) if threaded else None
        entries += threaded
    edits = best.candidate.change.edits if best else ()
    root = patch.tree_root(capture, {edit.path for entry in entries for edit in entry.candidate.change.edits})
    notes = [note for note in lab.notes if note not in diagnosis.report.notes]
    notes += [note for case in diagnosis.cases for note in split_points.advice(case)]
    failures = {title: attempt for contest in contests for title, attempt in contest.failures.items()}
    report = FixReport(
        verdict=diagnosis.report.verdict,
        best=as_fix(lab, best, root) if best else None,
        patch_root=root,
        alternatives=tuple(as_fix(lab, entry, root) for entry in [it for it in entries if it is not best][:_LISTED]),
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
        after=figures(entry.outcome, entry.confirmed),
        confirmed=entry.confirmed,
        estimated_slowdown=round(entry.slowdown, 2),
        kernel_time=entry.kernel_time,
        measured_slowdown=entry.measured_slowdown,
        same_results=entry.same_results,
        risk=candidate.risk,
        notes=candidate.notes,
    )


def _across_units(contests: list[Contest]) -> list[Entry]:
    """Where several sources are slow, a fix takes the same rank of each one's edits, or flags that help them all."""
    rankings = [ranking for contest in contests if (ranking := contest.ranked())]
    if len(rankings) < 2:
        return rankings[0] if rankings else []
    edits = [[it for it in ranking if it.candidate.change.edits] or ranking[:1] for ranking in rankings]
    teams = [[ranking[min(rank, len(ranking) - 1)] for ranking in edits] for rank in range(max(map(len, edits)))]
    for entry in rankings[0]:
        teams.append([it for ranking in rankings for it in ranking if it.candidate is entry.candidate])
    entries: dict[Change, Entry] = {}
    for parts in (team for team in teams if len(team) == len(rankings)):
        with contextlib.suppress(ConflictError):
            candidate, slowest = combined(part.candidate for part in parts), max(parts, key=lambda part: part.seconds)
            entries[candidate.change] = Entry(candidate, slowest.outcome, max(part.slowdown for part in parts))
    return sorted(entries.values(), key=lambda entry: entry.rank)
