"""Text for a terminal or a log. Source, names and compiler messages stay text: no markup, no control codes."""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TextIO

from rich.console import Console
from rich.text import Text

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def plain(text: str) -> str:
    return _CONTROL.sub("?", text.replace("\r\n", "\n"))


def shown_path(path: str) -> str:
    """Relative to here, where that is shorter."""
    return min(path, os.path.relpath(path), key=len)


class Page:
    def __init__(self, stream: TextIO) -> None:
        self._console = Console(file=stream, soft_wrap=True, highlight=False)

    def line(self, text: str = "", style: str = "") -> None:
        encoding = self._console.encoding
        self._console.print(Text(plain(text).encode(encoding, "replace").decode(encoding), style))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        """Numbers first, aligned right; the last column is a name, and is never cut."""
        lines = [header, *rows]
        widths = [max(len(row[column]) for row in lines) for column in range(len(header) - 1)]
        for row in lines:
            cells = [cell.rjust(width) for cell, width in zip(row, widths, strict=False)]
            self.line("  " + "  ".join([*cells, row[-1]]).rstrip(), "dim" if row is header else "")

    def diff(self, patch: str, most_lines: int) -> None:
        lines = patch.replace("\r\n", "\n").removesuffix("\n").split("\n")
        for line in lines[:most_lines]:
            self.line(line[:200], _DIFF_STYLES.get(line[:1], ""))
        if lines[most_lines:]:
            self.line(f"... and {len(lines) - most_lines:,} more lines", "dim")

    def next_command(self, words: Sequence[str], label: str = "Next") -> None:
        self.line(f"{label}: {shlex.join(words)}", "bold")


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal, and nothing in a log."""
    if not sys.stderr.isatty():
        yield lambda message: None
        return
    with Console(stderr=True).status("reading the compile") as status:
        yield lambda message: status.update(Text(plain(message), no_wrap=True, overflow="ellipsis"))
