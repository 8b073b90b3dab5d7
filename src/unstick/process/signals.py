"""Signals sent to unstick, which its children do not get: they are in process groups of their own."""

import contextlib
import os
import select
import signal
import time
from collections.abc import Callable, Iterator
from types import FrameType

from unstick.process.child import Child

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Relay:
    """Notes a request to end, and passes Ctrl-Z on to the child.

    Only the main thread can enter one. One that is not entered hears nothing.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self._child: Child | None = None
        self._lent_terminal = False
        self._bell: tuple[int, ...] = ()

    def __enter__(self) -> Relay:
        self._bell = os.pipe()
        handlers = {**dict.fromkeys(ENDING, self._note), signal.SIGTSTP: self._suspend}
        self._previous = {
            number: signal.signal(number, handler)
            for number, handler in handlers.items()
            if signal.getsignal(number) != signal.SIG_IGN  # as under nohup
        }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        for end in self._bell:
            os.close(end)

    @contextlib.contextmanager
    def serving(self, child: Child) -> Iterator[None]:
        self._child = child
        for end in self._bell[:1]:
            child.wake_on(end)
        try:
            yield
        finally:
            self._child = None
            self._take_terminal_back()

    def take(self) -> int | None:
        """The request to end, if there is one. The next is then told from it."""
        number = self.received
        if number:
            self.received = None
        return number

    def sleep(self, seconds: float) -> None:
        """It ends early at a request to end."""
        poller = select.poll()
        for end in self._bell[:1]:
            poller.register(end, select.POLLIN)
        poller.poll(seconds * 1000)

    def tend_terminal(self) -> None:
        """A child that reads the terminal is suspended for it, being in the background; it is then lent it."""
        child = self._child
        number = child and child.stopped_by()
        if child and number in (signal.SIGTTIN, signal.SIGTTOU):
            self._lent_terminal = _hand_terminal(os.getpgrp(), child.pid)
            if not self._lent_terminal:  # unstick is in the background too, and waits for `fg`
                os.killpg(0, signal.SIGTSTP)
            child.send(signal.SIGCONT)
        elif number == signal.SIGTSTP and self._lent_terminal:
            self._take_terminal_back()
            os.killpg(0, signal.SIGTSTP)

    def _take_terminal_back(self) -> None:
        if self._lent_terminal:
            self._lent_terminal = False
            _hand_terminal(None, os.getpgrp())

    def _note(self, number: int, _: object) -> None:
        if not self.received:
            os.write(self._bell[1], b"!")
        self.received = number

    def _suspend(self, number: int, _: object) -> None:
        child, paused = self._child, time.monotonic()
        if child:
            child.send(signal.SIGTSTP)
        os.kill(os.getpid(), signal.SIGSTOP)
        if child:
            child.send(signal.SIGCONT)
            child.started += time.monotonic() - paused


def in_foreground() -> bool:
    """Whether this process may draw on the terminal: not after `bg`, and not while a child asks the user."""
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:  # it is not the controlling terminal, so no shell is taking turns on it
        return True


@contextlib.contextmanager
def when_suspended(tidy: Callable[[], None]) -> Iterator[None]:
    """Calls `tidy` before a relay acts on Ctrl-Z."""
    previous = signal.getsignal(signal.SIGTSTP)

    def suspend(number: int, frame: FrameType | None) -> None:
        tidy()
        if callable(previous):
            previous(number, frame)

    if callable(previous):
        signal.signal(signal.SIGTSTP, suspend)
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, previous)


def _hand_terminal(holder: int | None, group: int) -> bool:
    """Puts a group in the foreground, unless one other than `holder` is there."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    try:
        with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            if holder is None or os.tcgetpgrp(terminal.fileno()) in (holder, group):
                os.tcsetpgrp(terminal.fileno(), group)
                return True
        return False
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def raise_on_ending_signals() -> None:
    """Makes SIGTERM and its like unwind the stack, as Ctrl-C does, so that scratch files are removed."""

    def interrupt(number: int, _: object) -> None:
        raise Interrupted(number)

    for number in ENDING:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)


def die_of(number: int) -> None:
    """Ends this process by the signal, so that a shell or make sees what happened."""
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
