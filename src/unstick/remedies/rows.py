"""Finds runs of statements that differ only in their numbers and variables."""

import itertools
import re
from collections import Counter, defaultdict
from typing import NamedTuple

from tree_sitter import Node

from unstick.source.lexing import NAME, Token, tokens
from unstick.source.scalars import MATHS, Scalars

_LONGEST_ROW = 8  # statements
_LEAST_ROWS, _LEAST_PER_SHAPE, _MOST_SHAPES = 24, 4, 48
_NUMBER_TYPES = (
    (re.compile(rb"0|[1-9]\d{0,8}"), b"int"),
    (re.compile(rb"(?:0|[1-9]\d{0,8}|0[xX][0-9a-fA-F]{1,8})[uU]"), b"unsigned"),
    (re.compile(rb"(?:\d*\.\d*(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)[fF]"), b"float"),
    (re.compile(rb"\d*\.\d*(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+"), b"double"),
)
_NUMBERS_AND_SIGNS = re.compile(rb"[-+\s]|\b[A-Za-z_]+\d+\b|[\d.]+(?:[eE][-+]?\d+)?")
_BEFORE_A_SIGN = {b"(", b"[", b",", b"=", b"*", b"/", b"+", b"-", b"?", b":", b"+=", b"-=", b"*="}


class Slot(NamedTuple):
    """A place in a row where rows differ."""

    role: str  # "number", "read", "write", or "local" for a value that only this row uses
    type: bytes
    number: int = 0  # which of the row's locals


class Row(NamedTuple):
    """One statement, or a few that pass temporaries along."""

    statements: list[Node]
    shape: tuple[bytes | Slot, ...]
    values: list[bytes]  # for each slot
    gaps: list[bytes]  # the space after each item of the shape

    @property
    def slots(self) -> list[Slot]:
        return [item for item in self.shape if isinstance(item, Slot)]


def runs(scalars: Scalars, block: Node, movable: set[bytes]) -> list[list[Row]]:
    temporaries = _temporaries(scalars, block.named_children, movable)
    rows = [_row(scalars, group, movable, temporaries) for group in _groups(scalars, block, temporaries)]
    counts = Counter(row.shape for row in rows if row)
    found = []
    for common, members in itertools.groupby(
        rows, key=lambda row: row is not None and counts[row.shape] >= _LEAST_PER_SHAPE
    ):
        for run in _between_directives(scalars, [row for row in members if row]) if common else ():
            shapes = len({row.shape for row in run})
            if len(run) >= max(_LEAST_ROWS, _LEAST_PER_SHAPE * shapes) and shapes <= _MOST_SHAPES:
                found.append(run)
    return found


def number_type(literal: bytes) -> bytes | None:
    return next((kind for form, kind in _NUMBER_TYPES if form.fullmatch(literal)), None)


def _between_directives(scalars: Scalars, rows: list[Row]) -> list[list[Row]]:
    parts = [rows[:1]]
    for before, row in itertools.pairwise(rows):
        if b"#" in scalars.source.text[before.statements[-1].end_byte : row.statements[0].start_byte]:
            parts.append([])
        parts[-1].append(row)
    return parts


def _temporaries(scalars: Scalars, statements: list[Node], movable: set[bytes]) -> set[bytes]:
    """Values that only the next few statements use, where that is the rule for their kind of statement."""
    kinds: dict[bytes, list[tuple[bytes, bool]]] = defaultdict(list)
    for at, statement in enumerate(statements):
        if (scalar := scalars.by_statement.get(statement)) and scalar.name in movable:
            nearby = statements[min(at + _LONGEST_ROW - 2, len(statements) - 1)].end_byte
            brief = any(use.start < nearby for use in scalars.uses[scalar.name][-1:])
            kinds[_NUMBERS_AND_SIGNS.sub(b"", scalars.source.of(statement))].append((scalar.name, brief))
    usual = (named for named in kinds.values() if sum(brief for _, brief in named) >= 0.9 * len(named))
    return {name for named in usual for name, brief in named if brief}


def _groups(scalars: Scalars, block: Node, temporaries: set[bytes]) -> list[list[Node]]:
    groups: list[list[Node]] = []
    needed_until = 0
    for statement in block.named_children:
        if statement.start_byte > needed_until or not groups or len(groups[-1]) == _LONGEST_ROW:
            groups.append([])
            needed_until = 0
        groups[-1].append(statement)
        if (scalar := scalars.by_statement.get(statement)) and scalar.name in temporaries:
            needed_until = max(needed_until, scalars.uses[scalar.name][-1].start)
    return groups


def _row(scalars: Scalars, statements: list[Node], movable: set[bytes], temporaries: set[bytes]) -> Row | None:
    source, end = scalars.source, statements[-1].end_byte
    written = source.text[statements[0].start_byte : end]
    if re.search(rb"[{#]|__LINE__|__COUNTER__|\bstatic\b", written):
        return None
    items: list[tuple[bytes | Slot, bytes, bytes]] = []
    locals_: dict[bytes, int] = {}
    for statement in statements:
        scalar = scalars.by_statement.get(statement)
        start = statement.start_byte
        if scalar and scalar.name in movable:
            start = scalar.value.start_byte
            uses = scalars.uses[scalar.name]
            if not uses or (scalar.name in temporaries and uses[-1].start < end):
                locals_[scalar.name] = len(locals_)
                items += [
                    (b"const " + scalar.type, b"", b" "),
                    (Slot("local", scalar.type, len(locals_) - 1), scalar.name, b" "),
                ]
            else:
                items.append((Slot("write", scalar.type), scalar.name, b" "))
            items.append((b"=", b"", b" "))
        elif statement.type != "expression_statement" or source.lead_in(statement) != start:
            return None
        items += _items(scalars, list(tokens(source.text, start, statement.end_byte)), movable, locals_)
    values = [value for item, value, _ in items if isinstance(item, Slot)]
    return Row(statements, tuple(item for item, _, _ in items), values, [gap for _, _, gap in items])


def _items(
    scalars: Scalars, listed: list[Token], movable: set[bytes], locals_: dict[bytes, int]
) -> list[tuple[bytes | Slot, bytes, bytes]]:
    items: list[tuple[bytes | Slot, bytes, bytes]] = []
    texts = [b"=", b"=", *(token.text for token in listed), b""]
    fixed_until = -1
    for at, token in enumerate(listed):
        earlier, before, text, after = texts[at : at + 4]
        gap = b" " * (at + 1 < len(listed) and listed[at + 1].start > token.end)
        if after == b"(" and at > fixed_until and _is_fixed_call(scalars, text, listed[at + 1 :]):
            fixed_until = at + _call_length(listed[at + 1 :])
        kind = number_type(text) if token.is_number else None
        if at <= fixed_until or before in (b".", b"->", b"::"):
            items.append((text, b"", gap))
        elif kind and before != b"<" and after != b">":
            # `a - 2.0 * x` is exactly `a + -2.0 * x`, so both have one shape.
            signed = before == b"-" and (
                kind in (b"float", b"double") or (kind == b"int" and earlier in _BEFORE_A_SIGN)
            )
            if signed and (earlier in _BEFORE_A_SIGN or earlier[:1].isalnum() or earlier in (b"]", b")")):
                items[-1:] = [] if earlier in _BEFORE_A_SIGN else [(b"+", b"", b" ")]
                text = b"-" + text
            items.append((Slot("number", kind), text, gap))
        elif text in locals_:
            items.append((Slot("local", scalars.declared[text].type, locals_[text]), text, gap))
        elif text in movable:
            items.append((Slot("read", scalars.declared[text].type), text, gap))
        else:
            items.append((text, b"", gap))
    return items


def _is_fixed_call(scalars: Scalars, name: bytes, following: list[Token]) -> bool:
    """Maths on literals alone is folded, more exactly than it would be run. A macro may paste its argument."""
    macros = scalars.source.macros
    if name in macros.definitions:
        return b"#" in macros.reach(name)
    arguments = following[: _call_length(following)] if MATHS.fullmatch(name) else None
    return arguments is not None and not any(NAME.match(token.text) for token in arguments)


def _call_length(following: list[Token]) -> int:
    depths = itertools.accumulate((token.text == b"(") - (token.text == b")") for token in following)
    return next((at + 1 for at, depth in enumerate(depths) if depth == 0), len(following))
