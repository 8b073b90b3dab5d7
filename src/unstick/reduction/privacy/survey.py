"""Everything in a file that could have come from its author."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Use(NamedTuple):
    """One occurrence of a name."""

    name: bytes
    start: int
    end: int
    role: str = "value"
    qualified: bool = False  # it follows `.`, `->` or `::`
    in_library: bool = False  # and what comes before that is the toolkit's
    suffix: bytes = b""  # to keep after the alias


class Literal(NamedTuple):
    text: bytes
    start: int
    end: int


@dataclass
class Survey:
    names: list[Use] = field(default_factory=list)
    declared: set[bytes] = field(default_factory=set)  # surely the file's own names
    members: set[bytes] = field(default_factory=set)  # and of those, the ones that can be qualified
    looked_up: set[bytes] = field(default_factory=set)  # in a toolkit's namespace
    numbers: list[Literal] = field(default_factory=list)
    tables: list[list[Literal]] = field(default_factory=list)
    strings: list[Literal] = field(default_factory=list)
    characters: list[Literal] = field(default_factory=list)
    comments: list[Literal] = field(default_factory=list)
    headers: list[Literal] = field(default_factory=list)  # whole #include lines
