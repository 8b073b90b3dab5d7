"""Tells the toolkit's names from the author's, with no list of them.

A name of the author's can be changed throughout the file. One that the compiler then misses is the toolkit's.
"""

import os

from msgspec.structs import replace

from unstick.reduction.bench import Bench
from unstick.reduction.privacy.disguise import Disguise
from unstick.reduction.records import Program
from unstick.trials.records import Ending

_TRIED_SINGLY = 12


def settle_names(bench: Bench, disguise: Disguise, program: Program) -> None:
    """A name that no trial settles stays unproven, and so counts as the author's."""
    if not _waiting(disguise, program) or bench.parse(program).ending in (Ending.REJECTED, Ending.CANCELLED):
        return
    disguise.trust_lookups(program.text)
    names = _waiting(disguise, program)

    def settle(group: list[bytes]) -> list[list[bytes]]:
        probes = {name: b"unstick_probe_%d" % number for number, name in enumerate(group)}
        outcome = bench.parse(replace(program, text=disguise.with_names(program.text, probes)))
        if outcome.ending == Ending.REJECTED and group[1:]:
            return [group[: len(group) // 2], group[len(group) // 2 :]]
        if outcome.ending == Ending.REJECTED:
            mentioned = any(os.fsdecode(word) in outcome.message for word in (group[0], probes[group[0]]))
            disguise.public.update(group * mentioned)
        elif outcome.ending != Ending.CANCELLED:
            disguise.private.update(group)
        return []

    groups = [names] if len(names) > _TRIED_SINGLY else [[name] for name in names]
    while groups:
        groups = [half for halves in bench.lab.map(settle, groups) for half in halves]
        groups = [part for group in groups for part in ([group] if len(group) > 4 else [[name] for name in group])]


def time_to_settle(bench: Bench, disguise: Disguise, program: Program) -> float:
    return min(len(_waiting(disguise, program)), _TRIED_SINGLY) * bench.parse_seconds / bench.lab.slots


def _waiting(disguise: Disguise, program: Program) -> list[bytes]:
    names = () if disguise.is_ptx else disguise.unproven(program.text)
    return [name for name in names if name not in disguise.private and name not in disguise.keep]
