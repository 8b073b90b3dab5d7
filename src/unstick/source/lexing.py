"""The tokens and macros of C-like source."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from unstick.source.dialect import Dialect

COMMENT = rb"//(?:\\\r?\n|[^\n])*|/\*.*?\*/"
QUOTED = rb"""R"(?P<fence>\w*)\(.*?\)(?P=fence)"|"(?:\\.|[^"\\\n])*"|(?<![0-9a-fA-F])'(?:\\.|[^'\\\n])+'"""
DIRECTIVE = rb"^(?:\xef\xbb\xbf)?[ \t]*\#(?:\\\r?\n|/\*.*?\*/|[^\n])*"
NAME = re.compile(rb"\b[A-Za-z_]\w*")

_TOKEN = re.compile(
    COMMENT + b"|" + QUOTED + rb"|\.?\d(?:[eEpP][-+]|[\w.'])*|\w+|<<=|>>=|->|::|\+\+|--|&&|\|\||<<|[-+*/%&|^<>=!]=|\S",
    re.DOTALL,
)
_DEFINE = re.compile(
    rb"^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*define[ \t]+(\w+)(\([^)]*\))?((?:\\\r?\n|[^\r\n])*)", re.MULTILINE
)
_TYPEDEF = re.compile(rb"typedef\s([^;{}]{1,80})\b(\w+)\s*;")
_USING = re.compile(rb"using\s+(\w+)\s*=([^;{}]{1,80});")
_COMMENT = re.compile(COMMENT, re.DOTALL)


class Token(NamedTuple):
    text: bytes
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_number(self) -> bool:
        return self.text.lstrip(b".")[:1].isdigit()


class Macro(NamedTuple):
    path: str
    takes_arguments: bool
    body: bytes  # without comments
    start: int  # of the body, in its file
    end: int


def tokens(text: bytes, start: int = 0, end: int | None = None) -> Iterator[Token]:
    """Comments are left out."""
    for match in _TOKEN.finditer(text, start, len(text) if end is None else end):
        if not match[0].startswith((b"//", b"/*")):
            yield Token(match[0], match.start())


def closing(text: bytes, opening: int) -> int:
    """The offset just past the parenthesis that closes the one at `opening`."""
    depth = 0
    for token in tokens(text, opening):
        depth += (token.text == b"(") - (token.text == b")")
        if depth == 0:
            return token.end
    return len(text)


def blank(text: bytes) -> bytes:
    """Spaces in place of everything but line ends, so that offsets and line numbers hold."""
    return re.sub(rb"[^\r\n]", b" ", text)


class Macros:
    """Every definition of every macro and type alias. Which `#if` branch is live is not known, so all count."""

    def __init__(self, files: Iterable[tuple[str, bytes]], dialect: Dialect = Dialect()) -> None:  # noqa: B008
        self.dialect = dialect
        self.definitions: dict[bytes, list[Macro]] = defaultdict(list)
        self.aliases: dict[bytes, list[bytes]] = defaultdict(list)  # from simple `typedef` and `using`
        for path, text in files:
            for meaning, name in (*_TYPEDEF.findall(text), *(pair[::-1] for pair in _USING.findall(text))):
                self.aliases[name].append(meaning.strip())
            for match in _DEFINE.finditer(text):
                body = _COMMENT.sub(b" ", match[3]).replace(b"\\\r\n", b" ").replace(b"\\\n", b" ").strip()
                self.definitions[match[1]].append(Macro(path, bool(match[2]), body, *match.span(3)))

    def reach(self, text: bytes) -> bytes:
        """The text with the body of every macro that it may expand to: enough to search for a word."""
        parts, seen = [text], set()
        for part in parts:
            for name in NAME.findall(part):
                if name in self.definitions and name not in seen:
                    seen.add(name)
                    parts += [macro.body for macro in self.definitions[name]]
        return b" ".join(parts)
