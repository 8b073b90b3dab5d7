"""Suspects: local aggregates so large that the front end chokes on writing out their initialisers."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from unstick.blame.records import Cause, Finding
from unstick.blame.suspect import Suspect, kernel_reaching, located
from unstick.source.aggregates import Aggregates, Initialised
from unstick.source.edits import Edit
from unstick.source.syntax import Project

_LARGE = 2000  # scalars


def large_initialisers(project: Project, argv: Sequence[str]) -> tuple[Aggregates, list[Initialised]]:
    definitions = [
        word[2:] or following for word, following in zip(argv, [*argv[1:], ""], strict=True) if word.startswith("-D")
    ]
    defines = {
        os.fsencode(name): os.fsencode(value) for name, _, value in (text.partition("=") for text in definitions)
    }
    aggregates = Aggregates(project, defines)
    large = [found for found in aggregates.initialised() if found.elements >= _LARGE]
    return aggregates, sorted(large, key=lambda found: -found.elements)


def suspects(project: Project, argv: Sequence[str]) -> Iterator[Suspect]:
    _, large = large_initialisers(project, argv)
    alike: dict[Node, list[Initialised]] = defaultdict(list)  # variables of one type share its length, and so a cure
    for found in large:
        alike[_length(found)].append(found)
    # No trial could tell those apart, and zeros alone cost nothing.
    with_lists = {_length(it) for it in large if it.listed}
    likely = [
        it for it in large if it.listed or it.is_constexpr or it.layout.is_preset or _length(it) not in with_lists
    ]
    for found in likely[:4]:
        source, function = found.function.source, found.function
        layout = found.layout
        what = " of ".join(["an array"] * layout.is_array + ([layout.record.name.decode()] if layout.record else []))
        how = "store by store" if layout.is_guess else f"as about {found.elements:,} stores"
        name = found.name.decode() or "a temporary"
        finding = Finding(
            cause=Cause.LARGE_INITIALISER,
            summary=f"Initialising {name} ({what}) in {function.name}() is written out {how}.",
            kernel=kernel_reaching(function, project),
            function=function.name,
            multiplier=None if layout.is_guess else found.elements,
        )
        sharing = alike[_length(found)]
        room = max(it.listed for it in sharing if it.is_padded or it is found)
        steps = [max(2, found.elements // size) for size in (4000, 8000)] if found.elements > 16_000 else []
        is_computed = found.is_constexpr and not found.listed  # the code that fills it would overrun a shorter one
        yield Suspect(
            located(finding, project, source.place_of(found.statement.start_byte)),
            found.made_static if is_computed else _shrunk(found, sharing[0].elements // 16, room),
            "the table made static" if is_computed else "the array made small",
            in_front_end=True,
            smaller=[(1 / step, _shrunk(found, step, room)) for step in steps if not is_computed],
            function=function,
            variable=found.name,
        )


def _length(found: Initialised) -> Node:
    return found.layout.bound.node if found.layout.bound else found.declarator


def _shrunk(found: Initialised, divisor: int, room: int) -> tuple[Edit, ...]:
    """`room` is for the values that are listed."""
    value = found.value
    if value and not found.is_padded and len(items := value.named_children) > _LARGE // 8:
        source, start = found.function.source, items[len(items) // divisor].end_byte
        lines = b"\n" * source.text.count(b"\n", start, items[-1].end_byte)
        return (source.edit(start, items[-1].end_byte, lines),)
    if not found.layout.bound:
        return ()
    source, size, _ = found.layout.bound
    return (source.replace(size, b"(%s) / %d + %d" % (source.of(size), divisor, max(1, room))),)
