"""A process tree that cannot outlive unstick."""

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence

from unstick.process.procfs import Process, Tree


class Child:
    """Starts a command in a process group of its own. Without `output` it shares unstick's streams and files."""

    def __init__(
        self,
        argv: Sequence[str],
        directory: str | None = None,
        environment: Mapping[str, str] | None = None,
        output: tuple[int, int] | None = None,
    ) -> None:
        self.started = time.monotonic()
        self._popen = subprocess.Popen(
            argv,
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL if output else None,
            stdout=output[0] if output else None,
            stderr=output[1] if output else None,
            close_fds=bool(output),  # make's jobserver lives in inherited descriptors
            process_group=0,
        )
        self.pid = self._popen.pid
        self._lifelines = {self.pid: _lifeline(self.pid)}
        self._exit = os.pidfd_open(self.pid)
        self._poller = select.poll()
        self._poller.register(self._exit, select.POLLIN)
        self._tree = Tree(self.pid)
        self.status: int | None = None  # negative for a signal
        self.cpu = 0.0  # of the command and all that it waited for, once it has ended

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        if self.status is None:
            self.kill()
        for descriptor in (self._exit, *(end for ends in self._lifelines.values() for end in ends)):
            os.close(descriptor)

    def wait(self, seconds: float) -> bool:
        """Whether the command has ended, waiting for at most that long."""
        if self.status is None and self._poller.poll(seconds * 1000):
            _, status, usage = os.wait4(self.pid, 0)
            self.status = self._popen.returncode = os.waitstatus_to_exitcode(status)
            self.cpu = usage.ru_utime + usage.ru_stime
        return self.status is not None

    def processes(self) -> list[Process]:
        processes = self._tree.read()
        groups = {self.pid, *(process.group for process in processes)} - {os.getpgrp()}
        for group in groups - self._lifelines.keys():
            with contextlib.suppress(ProcessLookupError):
                self._lifelines[group] = _lifeline(group)
        for group in self._lifelines.keys() - groups:
            for end in self._lifelines.pop(group):
                os.close(end)
        return processes

    def send(self, number: int) -> None:
        for group in self._lifelines:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)

    def kill(self) -> None:
        """Returns once the tree is gone and its memory is free."""
        deadline = time.monotonic() + 10  # a process in uninterruptible sleep dies when it wakes
        self.processes()
        self.send(signal.SIGKILL)
        self.wait(10)
        while self.processes() and time.monotonic() < deadline:
            self.send(signal.SIGKILL)
            time.sleep(0.002)


def _lifeline(group: int) -> tuple[int, int]:
    """A pipe that makes the kernel kill the group when it closes, as it does however unstick ends.

    Closing either end signals the other end's owner, so no watchdog process is needed.
    """
    ends = os.pipe()
    for end in ends:
        fcntl.fcntl(end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    return ends
