"""Asks every remedy about every cause, and lines up the combinations to try."""

import contextlib
import shlex

from unstick.blame.diagnose import Case
from unstick.blame.records import Cause
from unstick.remedies import (
    calls_and_loops,
    comparisons,
    const_chain,
    initialiser,
    maths_wrappers,
    other_toolkits,
    repeated_calls,
    rolling,
    splitting,
)
from unstick.remedies.candidate import Candidate, Remedy, combined
from unstick.remedies.speed import SAME_SPEED
from unstick.source.edits import ConflictError
from unstick.source.syntax import Project
from unstick.toolchains import registry
from unstick.trials.capture import Capture
from unstick.trials.records import Change, Ending

REMEDIES: tuple[Remedy, ...] = (
    calls_and_loops,
    repeated_calls,
    const_chain,
    initialiser,
    rolling,
    splitting,
    maths_wrappers,
    comparisons,
)


_MOST_COMBINATIONS = 12


def source_changes(case: Case, project: Project, capture: Capture) -> list[Candidate]:
    """First the best remedy for each cause, and then one choice changed at a time."""
    choices: list[list[Candidate | None]] = []
    for suspect in case.suspects:
        proposed = [candidate for remedy in REMEDIES for candidate in remedy.propose(suspect, project, capture)]
        good = [it for it in proposed if not it.risk and it.slowdown <= SAME_SPEED]
        rest = sorted((it for it in proposed if it not in good), key=lambda it: (bool(it.risk), it.slowdown))
        # A lesser cause may be best left alone.
        choices.append([*good, *rest] if suspect is case.suspects[0] else [*good[:1], None, *good[1:], *rest])
    first = [options[0] if options else None for options in choices]
    selections = [first]
    for rank in range(1, max(map(len, choices), default=0)):
        selections += [
            [*first[:at], options[rank], *first[at + 1 :]] for at, options in enumerate(choices) if options[rank:]
        ]
    found: dict[Change, Candidate] = {}
    for selection in selections:
        parts: list[Candidate] = []
        for part in filter(None, selection):
            with contextlib.suppress(ConflictError):
                combined([*parts, part])
                parts.append(part)
        if parts:
            found.setdefault((candidate := combined(parts)).change, candidate)
    return list(found.values())[:_MOST_COMBINATIONS]


def flag_changes(cases: list[Case], capture: Capture) -> list[Candidate]:
    """Changes to the command, which reach all of its units."""
    return [*_flags(cases, capture), *other_toolkits.propose(capture)] if cases else []


def _flags(cases: list[Case], capture: Capture) -> list[Candidate]:
    causes = {suspect.finding.cause for case in cases for suspect in case.suspects}
    is_fault = bool(causes & {Cause.CRASH, Cause.CONSTRUCT}) or any(
        case.baseline.ending == Ending.CRASHED for case in cases
    )
    if all(case.suspects and case.suspects[0].in_front_end for case in cases):
        return []  # no flag reaches the front end
    return [
        Candidate(
            shlex.join(flags.add) + f" in place of {shlex.join(flags.remove)}" * bool(flags.remove),
            "flags",
            Change(flags=flags.add, remove_flags=flags.remove),
            flags.slowdown,
            flags.risk,
            (flags.note,) if flags.note else (),
            parallel=flags.parallel,
        )
        for flags in registry.load(capture.toolchain).flag_changes(capture.survey)
        if is_fault or not flags.for_faults
    ]
