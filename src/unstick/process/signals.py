"""Signals sent to unstick, which its children do not get: they are in process groups of their own."""

import os
import signal
import time

from unstick.process.child import Child

ENDING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Relay:
    """Notes a request to end, and passes Ctrl-Z on to the child. Only the main thread can have one."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.child: Child | None = None

    def __enter__(self) -> "Relay":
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

    def _note(self, number: int, _: object) -> None:
        self.received = number

    def _suspend(self, number: int, _: object) -> None:
        if self.child:
            paused = time.monotonic()
            self.child.send(signal.SIGSTOP)
            os.kill(os.getpid(), signal.SIGSTOP)
            self.child.send(signal.SIGCONT)
            self.child.started += time.monotonic() - paused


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
