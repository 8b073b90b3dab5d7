"""Joins the contests of several slow sources into fixes for the whole command."""

import contextlib
import os

from msgspec.structs import replace

from unstick.blame.diagnose import Case, together
from unstick.remedies.candidate import Candidate, combined
from unstick.remedies.contest import Contest, Entry
from unstick.source.edits import ConflictError
from unstick.trials.records import Change


def ranked(contests: list[Contest]) -> list[Entry]:
    """A fix takes the same rank of each source's edits, or flags that help them all, or only what is worth it."""
    rankings = [contest.ranked() for contest in contests]
    if len(rankings) < 2:
        return rankings[0] if rankings else []
    cases = [contest.case for contest in contests]
    entries: dict[Change, Entry] = {}
    for team in _teams(cases, rankings):
        if any(team):
            with contextlib.suppress(ConflictError):
                entry = _joined(cases, team)
                entries.setdefault(entry.candidate.change, entry)
    return sorted(entries.values(), key=lambda entry: entry.rank)


def advice(contests: list[Contest]) -> list[str]:
    """Where nothing helps the whole command, some of its sources may still be helped."""
    if len({contest.case.unit.source for contest in contests}) < 2:
        return []
    remedies = {it.case.unit.source: _worthwhile(it.case, it.ranked()) for it in contests}
    return [
        f"{os.path.basename(source)} has a remedy of its own: {entry.candidate.title}."
        " For that patch, run fix on a command with this source alone."
        for source, entry in remedies.items()
        if entry
    ]


def _worthwhile(case: Case, ranking: list[Entry]) -> Entry | None:
    patches = (it for it in ranking if it.candidate.change.edits)
    return next((it for it in patches if it.is_recommendable(case.baseline, case.expected_seconds)), None)


def _teams(cases: list[Case], rankings: list[list[Entry]]) -> list[list[Entry | None]]:
    """Each has one entry for each case, or None where that is left as it is."""
    edits = [[it for it in ranking if it.candidate.change.edits] for ranking in rankings]
    choices = [own or ranking[:1] for own, ranking in zip(edits, rankings, strict=True)]
    by_rank = [
        [own[min(rank, len(own) - 1)] if own else None for own in choices] for rank in range(max(map(len, choices)))
    ]
    alike = [[_entry_of(entry.candidate, ranking) for ranking in rankings] for entry in rankings[0]]
    return [*filter(all, alike), *by_rank, list(map(_worthwhile, cases, rankings, strict=True))]


def _entry_of(candidate: Candidate, ranking: list[Entry]) -> Entry | None:
    return next((entry for entry in ranking if entry.candidate == candidate), None)


def _joined(cases: list[Case], team: list[Entry | None]) -> Entry:
    parts = [entry for entry in team if entry]
    outcomes = [entry.outcome if entry else case.baseline for case, entry in zip(cases, team, strict=True)]
    left = dict.fromkeys(os.path.basename(case.unit.source) for case, it in zip(cases, team, strict=True) if not it)
    notes = (f"Nothing that was tried for {name} saves enough compile time for what it costs." for name in left)
    candidate = combined((entry.candidate for entry in parts), notes)
    # An entry's `cpu` is that of one unit: the confirmation's allowance is made from it.
    outcome = replace(together(outcomes), cpu=max(it.cpu for it in outcomes))
    return Entry(candidate, outcome, max(it.slowdown for it in parts), left_out=sum(it.left_out for it in parts))
