"""What a build is running, while it runs.

On a terminal the view has the bottom lines, and the lines above are made the scrolling region. So the build keeps
the real terminal, with its colours and its own status line, and nothing that it prints passes through unstick.
"""

import contextlib
import os
from collections.abc import Callable, Iterator

from unstick.builds.snapshot import Active, Snapshot
from unstick.guarding import enclosing
from unstick.guarding.live import FIRST_NOTICE_SECONDS, LONGEST_SILENCE, is_terminal, printable
from unstick.process.signals import in_foreground, when_suspended
from unstick.units import duration, size

_QUIET_SECONDS, _REFRESH_SECONDS = 1.0, 0.4
_MOST_LINES, _FEWEST_ROWS = 9, 10
_SAVE, _RESTORE, _WHOLE_SCREEN, _ERASE_BELOW, _DOWN = "\x1b7", "\x1b8", "\x1b[r", "\x1b[J", "\x1bD"
_NO_WRAP, _WRAP, _DIM, _PLAIN = "\x1b[?7l", "\x1b[?7h", "\x1b[0;2m", "\x1b[0m"


@contextlib.contextmanager
def live_view(quiet: bool = False) -> Iterator[Callable[[Snapshot], None]]:
    """A build inside another shows nothing: its compiles are in the outer one's view."""
    if quiet or enclosing.builds():
        yield lambda now: None
    elif is_terminal():
        footer = _Footer()
        try:
            with when_suspended(footer.remove):
                yield footer.show
        finally:
            footer.remove()
    else:
        yield _Notices().show


def headline(now: Snapshot) -> str:
    waiting = sum(compile.waiting for compile in now.active)
    counts = f"{len(now.active) - waiting} running, " + f"{waiting} waiting for memory, " * bool(waiting)
    return f"unstick: {counts}{now.finished} done; {size(now.memory)} of {size(now.budget)}; {duration(now.seconds)}"


class _Footer:
    def __init__(self) -> None:
        self._next = _QUIET_SECONDS
        self._height = 0
        self._screen = os.terminal_size((0, 0))

    def show(self, now: Snapshot) -> None:
        if now.seconds < self._next:
            return
        self._next = now.seconds + _REFRESH_SECONDS
        screen = self._screen
        with contextlib.suppress(OSError):  # the terminal has been closed
            screen = os.get_terminal_size(2)
        wanted = bool(now.active) and screen.lines >= _FEWEST_ROWS and in_foreground()
        if screen != self._screen or not wanted:
            self.remove()
        self._screen = screen
        if not wanted:
            return
        # It only grows, since lines that come and go would shake the build's output.
        height = max(self._height, min(1 + len(now.active), _MOST_LINES, screen.lines // 3))
        top = screen.lines - height
        text = ""
        if height > self._height:
            self.remove()
            text = f"{_DOWN * height}\x1b[{height}A{_SAVE}\x1b[1;{top}r{_RESTORE}"
        self._height = height
        lines = [headline(now), *(_line(compile, screen.columns) for compile in now.active)][:height]
        drawn = "".join(f"\x1b[{top + row};1H{line[: screen.columns - 1]}" for row, line in enumerate(lines, start=1))
        _write(f"{text}{_SAVE}{_NO_WRAP}\x1b[{top + 1};1H{_DIM}{_ERASE_BELOW}{drawn}{_PLAIN}{_WRAP}{_RESTORE}")

    def remove(self) -> None:
        if self._height:
            self._height = 0
            _write(f"{_SAVE}{_WHOLE_SCREEN}{_RESTORE}{_ERASE_BELOW}")


class _Notices:
    """For a log: a line now and then, while some compile is taking long."""

    def __init__(self) -> None:
        self._next: float = FIRST_NOTICE_SECONDS

    def show(self, now: Snapshot) -> None:
        longest = max(now.active, key=lambda compile: (not compile.waiting, compile.seconds), default=None)
        if longest and now.seconds >= self._next and longest.seconds >= FIRST_NOTICE_SECONDS:
            self._next = now.seconds + min(now.seconds, LONGEST_SILENCE)
            _write(f"{headline(now)}. Longest: {' '.join(_line(longest, 200).split())}\n")


def _line(compile: Active, columns: int) -> str:
    memory, stage = ("", "waiting") if compile.waiting else (size(compile.memory), compile.stage)
    figures = f"  {duration(compile.seconds):>7}  {memory:>7}  {stage:<22} "
    return printable(figures + compile.file[-max(columns - len(figures) - 1, 10) :])


def _write(text: str) -> None:
    """In one call, which a terminal does not interleave with the build's."""
    with contextlib.suppress(OSError):
        os.write(2, text.encode(errors="replace"))
