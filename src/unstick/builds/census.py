"""Divides a build's processes into its compiles, which answer for their own memory, and the rest."""

import re
from collections.abc import Collection

from unstick.guarding.interception import SCRIPT
from unstick.process.procfs import Process, command_line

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
        self._in_compiles: set[int] = set()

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
        # Launchers that are just starting have no row yet, and hundreds of them must not sink the build.
        self.rest_memory = sum(process.memory for process in self.rest if process.name != "unstick")
        parents = {process.parent for process in processes}
        leaves = (process for process in self.rest if process.pid not in parents)
        self.tool_memory = sum(process.memory for process in leaves if _TOOL.fullmatch(process.name))
        self.total_memory = sum(process.memory for process in processes)
