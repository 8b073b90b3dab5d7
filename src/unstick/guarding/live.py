"""Shows that a slow compile is alive: a line that updates on a terminal, and a notice now and then in a log."""

import contextlib
import os
import sys
import time

from unstick.process.supervise import Usage
from unstick.toolchains import launch
from unstick.units import UNLIMITED, duration, size

_QUIET_SECONDS, _REFRESH_SECONDS = 3, 0.5
FIRST_NOTICE_SECONDS, LONGEST_SILENCE = 30, 300
_ERASE = "\r\x1b[K"


def is_terminal() -> bool:
    return os.isatty(2) and os.environ.get("TERM") != "dumb"


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text)


def doing(usage: Usage) -> str:
    """`ptxas for sm_90`."""
    stage = usage.busiest
    arch = stage and launch.architecture_of(stage.argv)
    return (stage.name if stage else "compiling") + f" for {arch}" * bool(arch)


class Live:
    def __init__(self, subject: str, shown: bool = True) -> None:
        self._subject = printable(subject)
        self._on_terminal = is_terminal()
        self._began = time.monotonic()
        self._next = UNLIMITED if not shown else _QUIET_SECONDS if self._on_terminal else FIRST_NOTICE_SECONDS
        self._drawn = False

    def show(self, usage: Usage) -> None:
        self._draw(f"{usage.doing}, {duration(usage.wall)}, {size(usage.memory)}")

    def show_waiting(self, seconds: float) -> None:
        self._draw(f"waiting for memory, {duration(seconds)}")

    def clear(self) -> None:
        if self._drawn:
            self._drawn = False
            _write(_ERASE)

    def _draw(self, state: str) -> None:
        elapsed = time.monotonic() - self._began
        if elapsed < self._next:
            return
        text = f"unstick: {state}: {self._subject}"
        if self._on_terminal:
            self._next, self._drawn = elapsed + _REFRESH_SECONDS, True
            with contextlib.suppress(OSError):
                # The cursor goes back, so that the compiler's own messages start at the margin.
                _write(_ERASE + text[: (os.get_terminal_size(2).columns or 80) - 1] + "\r")
        else:
            self._next = elapsed + min(elapsed, LONGEST_SILENCE)
            _write(text + "\n")


def _write(text: str) -> None:
    """A notice that cannot be shown must not fail the compile."""
    with contextlib.suppress(OSError):
        print(text, end="", file=sys.stderr, flush=True)
