"""Preprocessing tokens. Unlike those of `source.lexing`, they cover every byte but white space."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unstick.source.edits import Edit, apply

STRING = rb'(?:u8|[uUL])?"(?:\\.|[^"\\\n])*"'
CHARACTER = rb"(?:u8|[uUL])?'(?:\\.|[^'\\\n])+'"
NUMBER = rb"\.?\d(?:[eEpP][-+]|'\w|[\w.])*"
WORD = re.compile(rb"[A-Za-z_]\w*")

_TOKEN = re.compile(rb"%s|%s|%s|\w+|##|::|->|\.\.\.|\S" % (STRING, CHARACTER, NUMBER))
_TOKEN_OR_DIRECTIVE = re.compile(rb"^#[^\n]*|" + _TOKEN.pattern, re.MULTILINE)
OPENERS, CLOSERS = (b"(", b"[", b"{"), (b")", b"]", b"}")


class Piece(NamedTuple):
    text: bytes
    start: int
    spaced: bool  # white space comes before it

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_word(self) -> bool:
        return bool(WORD.fullmatch(self.text))

    @property
    def is_number(self) -> bool:
        return self.text.lstrip(b".")[:1].isdigit()

    @property
    def is_directive(self) -> bool:
        return self.text.startswith(b"#") and self.text not in (b"#", b"##")


def pieces(text: bytes, whole_directives: bool = False) -> list[Piece]:
    """Of text that has no comments."""
    matches = (_TOKEN_OR_DIRECTIVE if whole_directives else _TOKEN).finditer(text)
    return [Piece(match[0], (at := match.start()), text[at - 1 : at].isspace()) for match in matches]


def partners(listed: list[Piece]) -> dict[int, int]:
    """For each opening bracket's index, that of the one that closes it."""
    found: dict[int, int] = {}
    opened: list[int] = []
    for at, piece in enumerate(listed):
        if piece.text in OPENERS:
            opened.append(at)
        elif piece.text in CLOSERS and opened:
            found[opened.pop()] = at
    return found | dict.fromkeys(opened, len(listed) - 1)


def uses(text: bytes, name: bytes, start: int = 0, end: int | None = None) -> Iterator[re.Match[bytes]]:
    """Where a name stands by itself, and not as another's member."""
    pattern = re.compile(rb"(?<![\w.])(?<!->)(?<!::)%s\b" % re.escape(name))
    return pattern.finditer(text, start, len(text) if end is None else end)


def edit(start: int, end: int, text: bytes = b"") -> Edit:
    """A reduction has one file, so its edits need no path."""
    return Edit("", start, end, text)


def edited(text: bytes, edits: Iterable[Edit]) -> bytes:
    return apply({"": text}, edits).get("", text)
