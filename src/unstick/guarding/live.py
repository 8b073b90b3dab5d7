"""Shows that a slow compile is alive: a line that updates on a terminal, and a notice now and then in a log."""

import os
import sys

from unstick.process.supervise import Usage
from unstick.toolchains import launch
from unstick.units import duration, size

_QUIET_SECONDS, _REFRESH_SECONDS = 3, 0.5
_FIRST_NOTICE_SECONDS, _LONGEST_SILENCE = 30, 300
_ERASE = "\r\x1b[K"


class Live:
    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._on_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._next: float = _QUIET_SECONDS if self._on_terminal else _FIRST_NOTICE_SECONDS
        self._drawn = False

    def show(self, usage: Usage) -> None:
        if usage.wall < self._next:
            return
        stage = usage.busiest
        arch = stage and launch.architecture_of(stage.argv)
        doing = (stage.name if stage else "compiling") + f" for {arch}" * bool(arch)
        text = f"unstick: {doing}, {duration(usage.wall)}, {size(usage.memory)}: {self._subject}"
        if self._on_terminal:
            self._next, self._drawn = usage.wall + _REFRESH_SECONDS, True
            # The cursor goes back, so that the compiler's own messages start at the margin.
            text = _ERASE + text[: (os.get_terminal_size(2).columns or 80) - 1] + "\r"
        else:
            self._next += min(usage.wall, _LONGEST_SILENCE)
            text += "\n"
        print(text, end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._drawn:
            print(_ERASE, end="", file=sys.stderr, flush=True)
