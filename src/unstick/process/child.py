"""A process tree that cannot outlive unstick."""

import contextlib
import fcntl
import os
import select
import signal
import time
from collections.abc import Iterable, Mapping, Sequence
lazy import ctypes  # slow to load, so that happens once the command runs
lazy import resource
lazy from subprocess import DEVNULL, Popen  # slow to import, and a launcher does without

from unstick.process.forks import Forks
from unstick.process.procfs import Process, Tree, living

# Set for what a guard or a search runs, so that a launcher inside it takes no second share of memory.
GUARDED = "UNSTICK_GUARDED"
_PIDFD_OPEN = 434  # the system call's number on x86-64, Arm and POWER alike


class Child:
    """Starts a command in a process group of its own.

    With `output` it is cut off from unstick's streams and files. Otherwise it shares them, make's jobserver
    included, but for the descriptors that `redirected` replaces.
    """

    def __init__(
        self,
        argv: Sequence[str],
        directory: str | None = None,
        environment: Mapping[str, str] | None = None,
        output: tuple[int, int] | None = None,
        redirected: Mapping[int, int] | None = None,
    ) -> None:
        elders = living()
        self.started = time.monotonic()
        self._popen = None
        if output:
            self._popen = Popen(
                argv, cwd=directory, env=environment, stdin=DEVNULL, stdout=output[0], stderr=output[1], process_group=0
            )
            self.pid, lifeline = self._popen.pid, _tie(os.pipe(), self._popen.pid)
        else:
            self.pid, lifeline = _fork(argv, directory, environment, redirected or {})
        self._lifelines = {self.pid: lifeline}
        self._exit = _pidfd_open(self.pid)
        self._poller = select.poll()
        self._poller.register(self._exit, select.POLLIN)
        self._tree, self._forks = Tree(self.pid, elders), Forks()
        self.status: int | None = None  # negative for a signal
        self.cpu = 0.0  # of the command and all that it waited for, once it has ended
        self.largest_resident = 0  # likewise, of any one of them, with mapped files

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        if self.status is None:
            self.kill()
        _close(self._exit, *(end for ends in self._lifelines.values() for end in ends))

    def wake_on(self, descriptor: int) -> None:
        """The next `wait` that finds it readable returns early."""
        self._poller.register(descriptor, select.POLLIN)

    def wait(self, seconds: float) -> bool:
        """Whether the command has ended, waiting for at most that long."""
        ready = dict(self._poller.poll(seconds * 1000)) if self.status is None else {}
        for descriptor in ready.keys() - {self._exit}:
            self._poller.unregister(descriptor)
        if self._exit in ready:
            _, status, usage = os.wait4(self.pid, 0)
            self.status = os.waitstatus_to_exitcode(status)
            if self._popen:
                self._popen.returncode = self.status
            self.cpu, self.largest_resident = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
        return self.status is not None

    def processes(self) -> list[Process]:
        """The living tree, parents first. Their memory adds up to the tree's."""
        return self._forks.divide(self._follow())

    def _follow(self) -> list[Process]:
        """Reads the tree, and ties a lifeline to each of its groups."""
        processes = self._tree.read()
        groups = {self.pid, *(process.group for process in processes)} - {os.getpgrp()}
        for group in groups - self._lifelines.keys():
            self._lifelines[group] = _tie(os.pipe(), group)
        for group in self._lifelines.keys() - groups:
            _close(*self._lifelines.pop(group))
        return processes

    def stopped_by(self) -> int | None:
        """The signal that has suspended the command since the last call."""
        with contextlib.suppress(ChildProcessError):
            return (event := os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG)) and event.si_status
        return None

    def send(self, number: int) -> None:
        for group in list(self._lifelines):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)

    def let_go(self) -> None:
        """What the command left running may outlive unstick."""
        for ends in self._lifelines.values():
            for end in ends:
                fcntl.fcntl(end, fcntl.F_SETFL, 0)

    def linger(self, seconds: float) -> None:
        """Waits, for at most that long, until the whole tree has ended."""
        deadline = time.monotonic() + seconds
        while self._follow() and time.monotonic() < deadline:
            time.sleep(0.01)

    def kill(self) -> None:
        """Returns once the tree is gone and its memory is free."""
        deadline = time.monotonic() + 10  # a process in uninterruptible sleep dies when it wakes
        self._follow()
        self.send(signal.SIGKILL)
        self.wait(10)
        while self._follow() and time.monotonic() < deadline:
            self.send(signal.SIGKILL)
            time.sleep(0.002)


def send_each(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def allow_many_groups() -> None:
    """Each process group in a tree takes two descriptors, and Ninja makes a group of every job."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def become(argv: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
    """Replaces this process, with the signals that Python ignores back to normal."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execve(argv[0], list(argv), os.environ if environment is None else environment)


def _fork(
    argv: Sequence[str], directory: str | None, environment: Mapping[str, str] | None, redirected: Mapping[int, int]
) -> tuple[int, tuple[int, int]]:
    """The child ties its own lifeline, so that there is no moment at which it runs without one."""
    lifeline, (failure, to_parent) = os.pipe(), os.pipe()
    pid = os.fork()
    if not pid:
        try:
            os.setpgid(0, 0)
            _tie(lifeline, os.getpid())
            for descriptor, replacement in redirected.items():
                os.dup2(replacement, descriptor)
            if directory:
                os.chdir(directory)
            become(argv, environment)
        except OSError as error:
            os.write(to_parent, b"%d" % (error.errno or 0))
        finally:
            os._exit(127)
    os.close(to_parent)
    code = os.read(failure, 16)
    os.close(failure)
    if code:
        os.waitpid(pid, 0)
        _close(*lifeline)
        raise OSError(int(code), os.strerror(int(code)), argv[0])
    return pid, lifeline


def _pidfd_open(pid: int) -> int:
    """`os.pidfd_open` is missing from a Python that was built against old kernel headers, as conda's are."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(*map(ctypes.c_long, (_PIDFD_OPEN, pid, 0)))
    if descriptor < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return descriptor


def _tie(ends: tuple[int, int], group: int) -> tuple[int, int]:
    """Makes a pipe a lifeline: the kernel kills the group when it closes, as it does however unstick ends.

    Closing either end signals the other end's owner, so no watchdog process is needed.
    """
    with contextlib.suppress(ProcessLookupError):
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    return ends


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
