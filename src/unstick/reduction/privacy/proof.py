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
    names = [name for name in disguise.unproven(program.text) if name not in disguise.private | disguise.keep]
    if disguise.is_ptx or not names or bench.parse(program).ending in (Ending.REJECTED, Ending.CANCELLED):
        return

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
