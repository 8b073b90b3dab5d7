"""Reads a process tree from /proc. psutil would double the launcher's start-up time."""

import os
from functools import cache

from unstick.process.tuples import NamedTuple

_TICK = 1 / os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")
_CHUNK = 1 << 15


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    session: int
    name: str
    cpu: float
    memory: int  # resident, without mapped files
    mapped: int
    stack: int  # the address at which it starts


def read_text(path: str) -> str:
    """Empty where the file is gone, as a process's files are at any moment."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            content = chunk = os.read(descriptor, _CHUNK)
            while len(chunk) > _CHUNK // 16:  # /proc can answer a page at a time
                content += (chunk := os.read(descriptor, _CHUNK))
        finally:
            os.close(descriptor)
    except OSError:
        return ""
    return os.fsdecode(content)


def number_after(counts: str, label: str) -> int:
    following = f"\n{counts}".partition(f"\n{label} ")[2]
    return int(following.split(None, 1)[0]) if following else 0


def read_process(pid: int) -> Process | None:
    head, _, tail = read_text(f"/proc/{pid}/stat").rpartition(")")
    fields, pages = tail.split(), read_text(f"/proc/{pid}/statm").split()
    if not fields or not pages or fields[0] in "ZX":
        return None
    cpu = (int(fields[11]) + int(fields[12])) * _TICK
    resident, mapped = int(pages[1]) * _PAGE, int(pages[2]) * _PAGE
    parent, group, session = map(int, fields[1:4])
    name, stack = head.partition("(")[2], int(fields[25])
    return Process(pid, parent, group, session, name, cpu, resident - mapped, mapped, stack)


def is_stopped(pid: int) -> bool:
    return read_text(f"/proc/{pid}/stat").rpartition(") ")[2].startswith(("T", "t"))


def command_line(pid: int) -> list[str]:
    return read_text(f"/proc/{pid}/cmdline").split("\0")[:-1]


def counted_by_others(process: Process) -> int:
    """How much of its memory falls to its forks when each shared page is divided among them. It is slow to read."""
    counts = read_text(f"/proc/{process.pid}/smaps_rollup")
    whole, part = (number_after(counts, label) * 1024 for label in ("Anonymous:", "Pss_Anon:"))
    # Pages that are being unmapped leave these counts at once, and its resident size only later.
    return max(whole, process.memory) - part if part else 0


@cache
def ancestors() -> set[int]:
    found, pid = set(), os.getppid()
    while pid and (process := read_process(pid)):
        found.add(pid)
        pid = process.parent
    return found


def restore_locale() -> None:
    """In the C locale Python sets LC_CTYPE for its children too, which changes the compilers' messages."""
    given = dict(pair.partition("=")[::2] for pair in read_text("/proc/self/environ").split("\0"))
    if "LC_CTYPE" in given:
        os.environ["LC_CTYPE"] = given["LC_CTYPE"]
    else:
        os.environ.pop("LC_CTYPE", None)


def living() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdigit()}


class Tree:
    """A group leader and what descends from it. A daemon leaves the session, and with it the tree."""

    def __init__(self, root: int, elders: set[int]) -> None:
        """`elders` were there before the root, and so are never read. A large server has thousands."""
        self._root = root
        self._session = os.getsid(0)
        self._members = {root}
        self._strangers = elders - {root}
        self._pids: set[int] = set()
        self._newest = ""
        self._reads = 0

    def read(self) -> list[Process]:
        """The living members, parents first. A stranger is read only once."""
        # Listing /proc is the largest cost of a sample, and is needless until a process has been started.
        newest = read_text("/proc/loadavg").rpartition(" ")[2]
        self._reads += 1
        # A sandbox may not keep that count, and a new process shows a moment after it is counted.
        if newest != self._newest or int(newest or 0) == 0 or self._reads % 3 == 0:
            self._newest, self._pids = newest, living()
        pids = self._pids
        self._strangers &= pids
        self._members &= pids
        unsorted = [process for pid in pids - self._strangers if (process := read_process(pid))]
        alive = {process.pid for process in unsorted}
        members: dict[int, Process] = {}
        while joined := [process for process in unsorted if self._joins(process, members, alive)]:
            members.update((process.pid, process) for process in joined)
            unsorted = [process for process in unsorted if process.pid not in members]
        self._members.update(members)
        self._strangers.update(process.pid for process in unsorted)
        return list(members.values())

    def _joins(self, process: Process, members: dict[int, Process], alive: set[int]) -> bool:
        if process.session != self._session:
            return False
        if process.parent in members:
            return True
        parent_comes_first = process.parent in alive and process.parent in self._members
        return not parent_comes_first and (process.pid in self._members or process.group == self._root)
