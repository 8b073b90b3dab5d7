"""Splits a huge function into parts that are compiled out of line.

Each part is a lambda, called where its statements stood, so they run in the same order on the same variables. Values
that cross from one part to another go through an array, and must be ones whose value alone is used. A statement that
leaves the function, or declares anything else, stays outside the parts.
"""

import itertools
from collections.abc import Iterator

from tree_sitter import Node

from unstick.blame.records import Cause
from unstick.blame.suspect import Suspect
from unstick.remedies import maths_wrappers, speed
from unstick.remedies.candidate import CONTRACTION, Candidate
from unstick.remedies.value_arrays import ValueArrays, movable
from unstick.source.edits import Edit, merge
from unstick.source.inlining import NOINLINE
from unstick.source.lexing import NAME
from unstick.source.scalars import Scalars, blocks, scalars_of
from unstick.source.syntax import Project
from unstick.trials.capture import Capture
from unstick.trials.records import Change

_PART_WORK, _MOST_PARTS, _LEAST_STATEMENTS = 3000, 24, 8
_JUMPS = {b"return", b"break", b"continue", b"goto", b"case"}
_ALREADY_SPILLED = 0.02


def propose(suspect: Suspect, project: Project, capture: Capture) -> Iterator[Candidate]:
    function = suspect.function
    if not function or suspect.finding.cause != Cause.HUGE_FUNCTION or project.dialect.is_opencl:
        return
    scalars = scalars_of(function)
    parts = divide(scalars)
    if len(parts) < 2:
        return
    edits, accesses = _outlined(scalars, parts)
    spilled = _ALREADY_SPILLED if speed.live_bytes(scalars) > speed.REGISTER_BYTES else 1
    slowdown = 1.01 + accesses * speed.MEMORY_ACCESS * spilled / speed.work_of(scalars.tokens)
    title = f"{function.name}() split into {len(parts)} out-of-line parts"
    yield Candidate(title, "splitting", Change(edits), slowdown, notes=(CONTRACTION,))
    wrappers, wrapped, _ = maths_wrappers.wrap(function, scalars, with_division=False)
    if wrappers:
        title += f", with {', '.join(wrapped)} called out of line"
        change = Change(merge(edits, wrappers))
        yield Candidate(title, "splitting+maths_wrappers", change, slowdown + 0.03, notes=(CONTRACTION,))


def divide(scalars: Scalars) -> list[list[Node]]:
    """Runs of statements of about equal work."""
    source, names = scalars.source, movable(scalars)
    block = max(blocks(scalars.function), key=lambda block: block.named_child_count)
    aim = max(_PART_WORK, speed.work_of(scalars.tokens) / _MOST_PARTS)

    def can_move(statement: Node) -> bool:
        if scalar := scalars.by_statement.get(statement):
            return scalar.name in names
        is_statement = statement.type.endswith("_statement") and statement.type != "labeled_statement"
        return is_statement and not _JUMPS.intersection(NAME.findall(source.macros.reach(source.of(statement))))

    parts: list[list[Node]] = []
    for moves, statements in itertools.groupby(block.named_children, key=can_move):
        work = aim
        for statement in statements if moves else ():
            if work >= aim or b"#" in source.text[source.gap_before(statement) : statement.start_byte].replace(
                b"#pragma", b""
            ):
                parts.append([])
                work = 0
            parts[-1].append(statement)
            work += speed.work_of(scalars.tokens_between(statement.start_byte, statement.end_byte))
    return [part for part in parts if len(part) >= _LEAST_STATEMENTS]


def crossing(scalars: Scalars, part: list[Node]) -> list[bytes]:
    """The values that a part makes and later code uses."""
    declared = (scalar for statement in part if (scalar := scalars.by_statement.get(statement)))
    return [it.name for it in declared if any(use.start > part[-1].end_byte for use in scalars.uses[it.name][-1:])]


def _outlined(scalars: Scalars, parts: list[list[Node]]) -> tuple[tuple[Edit, ...], int]:
    source = scalars.source
    ends = {name: part[-1].end_byte for part in parts for name in crossing(scalars, part)}
    lifetimes = ((name, scalars.declared[name].statement.start_byte, scalars.uses[name][-1].start) for name in ends)
    arrays = ValueArrays(scalars, lifetimes)
    indent = source.indent_at(parts[0][0].start_byte)
    edits = []
    for name, end in ends.items():
        made = scalars.declared[name].statement.end_byte
        edits.append(source.edit(made, made, b" %s = %s;" % (arrays.element(name), name)))
        edits += [
            source.edit(use.start, use.end, arrays.element(name)) for use in scalars.uses[name] if use.start > end
        ]
    accesses = len(edits)
    for part in parts:
        lines = [*arrays.declarations() * (part is parts[0]), b"[&]() %s {" % NOINLINE]
        # Before any pragma of its first statement, but after any other directive.
        gap = source.gap_before(part[0])
        start = source.lead_in(part[0]) if b"#pragma" not in source.text[gap : part[0].start_byte] else gap
        text = b"".join(b"%s\n%s" % (line, indent) for line in lines)
        edits.append(source.edit(start, start, b" " * (start == gap) + text))
        edits.append(source.edit(part[-1].end_byte, part[-1].end_byte, b"\n%s}();" % indent))
    return merge(edits), accesses
