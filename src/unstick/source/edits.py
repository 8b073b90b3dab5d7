"""Byte-range edits, and the patch that they make."""

import difflib
import itertools
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping

from msgspec import Struct


class Edit(Struct, frozen=True, order=True):
    path: str
    start: int
    end: int
    text: bytes


class ConflictError(ValueError):
    """Two edits change the same bytes."""


def merge(*groups: Iterable[Edit]) -> tuple[Edit, ...]:
    """In file order and without repeats. Insertions at one place keep the order that they were given in."""
    edits = sorted(dict.fromkeys(edit for group in groups for edit in group), key=lambda e: (e.path, e.start, e.end))
    for before, after in itertools.pairwise(edits):
        if before.path == after.path and after.start < before.end:
            raise ConflictError(f"{before.path}: bytes {after.start} to {before.end}")
    return tuple(edits)


def apply(files: Mapping[str, bytes], edits: Iterable[Edit]) -> dict[str, bytes]:
    """The new content of the files that are edited."""
    pieces: dict[str, list[bytes]] = defaultdict(list)
    done: dict[str, int] = defaultdict(int)
    for edit in merge(edits):
        kept = files[edit.path][done[edit.path] : edit.start]
        if edit.text.startswith((b"\n", b"\r\n")):  # git objects to blanks at the end of a line
            kept = kept.rstrip(b" \t")
        pieces[edit.path] += (kept, edit.text)
        done[edit.path] = edit.end
    return {path: b"".join((*parts, files[path][done[path] :])) for path, parts in pieces.items()}


def unified_diff(files: Mapping[str, bytes], edits: Iterable[Edit], root: str) -> bytes:
    """For `patch -p1` or `git apply` in `root`. Line ends and encodings are kept as they are."""
    lines = []
    for path, edited in apply(files, edits).items():
        # A tab tells patch where a name with spaces ends.
        name = os.fsencode(os.path.relpath(path, root))
        name += b"\t" * (b" " in name)
        before, after = _lines(files[path]), _lines(edited)
        for line in difflib.diff_bytes(difflib.unified_diff, before, after, b"a/" + name, b"b/" + name):
            lines.append(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
    return b"".join(lines)


def _lines(text: bytes) -> list[bytes]:
    """Only a line feed ends a line, as for patch."""
    *whole, rest = text.split(b"\n")
    return [line + b"\n" for line in whole] + [rest] * bool(rest)
