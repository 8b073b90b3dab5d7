"""Counts once the pages that forks share. Each of them, such as a data loader's workers, shows them all as its own."""

import time

from unstick.process.procfs import Process, counted_by_others, read_process
from unstick.units import MB

_WORTH_DIVIDING = 32 * MB

Family = dict[int, Process]


class Forks:
    def __init__(self) -> None:
        self._surplus: dict[int, int] = {}
        self._stale_at = 0.0

    def divide(self, processes: list[Process]) -> list[Process]:
        """The same processes, each with only its part of what it shares."""
        families, began = _families(processes), time.monotonic()
        forks = {pid: process for family in families for pid, process in family.items()}
        shown = {pid: process.memory for pid, process in forks.items()}
        if forks.keys() != self._surplus.keys() or began > self._stale_at:
            self._surplus = {pid: counted_by_others(process) for pid, process in forks.items()}
            # One that ended or shrank meanwhile has left its part to those that were read after it.
            shown = {pid: now.memory if (now := read_process(pid)) else 0 for pid in forks}
            self._stale_at = began + max(0.5, 50 * (time.monotonic() - began))
        parts = {pid: part for family in families for pid, part in self._parts(family, shown).items()}
        return [it._replace(memory=parts[it.pid]) if it.pid in parts else it for it in processes]

    def _parts(self, family: Family, shown: dict[int, int]) -> dict[int, int]:
        """They come to at least what the largest member shows, whoever was taken for a vfork."""
        parts = {
            pid: 0 if _may_be_vfork(process, family) else max(shown[pid] - self._surplus[pid], 0)
            for pid, process in family.items()
        }
        largest = max(family, key=shown.__getitem__)
        parts[largest] += max(shown[largest] - sum(parts.values()), 0)
        return parts


def _families(processes: list[Process]) -> list[Family]:
    """A fork may take another name or outlive its parent, but keeps the address of its stack until exec."""
    by_stack: dict[int, Family] = {}
    for process in processes:
        by_stack.setdefault(process.stack, {})[process.pid] = process
    return [it for it in by_stack.values() if sum(sorted(one.memory for one in it.values())[:-1]) > _WORTH_DIVIDING]


def _may_be_vfork(process: Process, family: Family) -> bool:
    """Until exec it has its parent's very pages, even those of mapped files, which a new fork has yet to touch."""
    parent = family.get(process.parent)
    return parent is not None and not process.cpu and process.mapped >= 0.9 * parent.mapped
