"""Divides a build's processes into its compiles, which answer for their own memory, and the rest."""

import re
import time
from collections.abc import Collection

from unstick.guarding.interception import SCRIPT
from unstick.process.procfs import Process, command_line, unshared_memory
from unstick.units import MB

_WORTH_DIVIDING = 32 * MB
# These end by themselves, so a compile can wait for their memory. One with a child may be waiting for that compile.
_TOOL = re.compile(r"(.*-)?(ld(\..*)?|lld|mold|lto1.*|cc1.*|f951|as|ar|rustc|clang(-\d+)?|objcopy|fatbinary)")


def is_intercepted(pid: int) -> bool:
    return SCRIPT in command_line(pid)[:4]


class Census:
    def __init__(self) -> None:
        self.launchers: list[Process] = []
        self.rest: list[Process] = []
        self.rest_memory = self.tool_memory = self.total_memory = 0
        self._intercepted: dict[tuple[int, str], bool] = {}
        self._shared: dict[int, int] = {}
        self._in_compiles: set[int] = set()
        self._divide_at = 0.0

    def take(self, processes: list[Process], listed: Collection[int]) -> None:
        """`processes` has parents first; `listed` are the pids with a row in the build's pool."""
        known, self._intercepted = self._intercepted, {}
        self.launchers, self.rest = [], []
        guarded: set[int] = set()
        for process in processes:
            key = (process.pid, process.name)  # exec changes the name
            # A compile that is being killed loses its parents first, and its last processes are still its own.
            if process.parent not in guarded and process.pid not in self._in_compiles:
                self._intercepted[key] = known[key] if key in known else is_intercepted(process.pid)
                if process.pid not in listed and not self._intercepted[key]:
                    self.rest.append(process)
                    continue
                self.launchers.append(process)
            guarded.add(process.pid)
        self._in_compiles = guarded - {process.pid for process in self.launchers}
        own = self._memory_of_rest()
        # Launchers that are just starting have no row yet, and hundreds of them must not sink the build.
        self.rest_memory = sum(own[process.pid] for process in self.rest if process.name != "unstick")
        parents = {process.parent for process in processes}
        leaves = (process for process in self.rest if process.pid not in parents)
        self.tool_memory = sum(own[process.pid] for process in leaves if _TOOL.fullmatch(process.name))
        self.total_memory = sum(own.get(process.pid, process.memory) for process in processes)

    def _memory_of_rest(self) -> dict[int, int]:
        """Forks, such as a data loader's workers, each show all the pages that they share."""
        by_pid = {process.pid: process for process in self.rest}
        memory = {process.pid: process.memory for process in self.rest}
        family: dict[int, Process] = {}
        for process in self.rest:
            parent = by_pid.get(process.parent)
            if parent and parent.name == process.name and min(parent.memory, process.memory) > _WORTH_DIVIDING:
                family |= {parent.pid: parent, process.pid: process}
        began = time.monotonic()
        if family.keys() != self._shared.keys() or began > self._divide_at:
            self._shared = {pid: process.memory - unshared_memory(process) for pid, process in family.items()}
            self._divide_at = began + max(0.5, 50 * (time.monotonic() - began))
        for pid, process in family.items():
            # Between vfork and exec a child has its parent's very pages, and none of them counts as shared.
            is_vfork = process.parent in family and not process.cpu and self._shared[pid] < process.memory // 8
            memory[pid] = 0 if is_vfork else max(process.memory - self._shared[pid], 0)
        return memory
