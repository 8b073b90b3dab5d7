"""Reads a process tree from /proc. psutil would double the launcher's start-up time."""

import os
from typing import NamedTuple

_TICK = 1 / os.sysconf("SC_CLK_TCK")
_PAGE = os.sysconf("SC_PAGE_SIZE")


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    session: int
    name: str
    cpu: float
    memory: int  # resident, without mapped files


def read_text(path: str) -> str:
    """Empty where the file is gone, as a process's files are at any moment."""
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""


def read_process(pid: int) -> Process | None:
    head, _, tail = read_text(f"/proc/{pid}/stat").rpartition(")")
    fields, pages = tail.split(), read_text(f"/proc/{pid}/statm").split()
    if not fields or not pages or fields[0] in "ZX":
        return None
    cpu = (int(fields[11]) + int(fields[12])) * _TICK
    memory = (int(pages[1]) - int(pages[2])) * _PAGE
    return Process(pid, int(fields[1]), int(fields[2]), int(fields[3]), head.partition("(")[2], cpu, memory)


def command_line(pid: int) -> list[str]:
    return read_text(f"/proc/{pid}/cmdline").split("\0")[:-1]


def restore_locale() -> None:
    """In the C locale Python sets LC_CTYPE for its children too, which changes the compilers' messages."""
    given = dict(pair.partition("=")[::2] for pair in read_text("/proc/self/environ").split("\0"))
    if "LC_CTYPE" in given:
        os.environ["LC_CTYPE"] = given["LC_CTYPE"]
    else:
        os.environ.pop("LC_CTYPE", None)


class Tree:
    """A group leader and what descends from it. A daemon leaves the session, and with it the tree."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._session = os.getsid(0)
        self._members = {root}
        self._strangers: set[int] = set()

    def read(self) -> list[Process]:
        """The living members, parents first. A stranger is read only once."""
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}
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
