"""Suspects that the text shows: functions of thousands of statements, and long chains of const values."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from unstick.blame.model import Model, seconds_for
from unstick.blame.records import Cause, Finding
from unstick.blame.suspect import Suspect, kernel_reaching, located
from unstick.source import hollowing
from unstick.source.edits import Edit
from unstick.source.lexing import NAME
from unstick.source.scalars import Scalar, Scalars, scalars_of
from unstick.source.syntax import Function, Project

_LONG_BYTES = 12_000
_LONG_STATEMENTS = 60
_LONG_FORMULA = 2000  # operations
_LONG_CHAIN = 200
_HEAVY_SHARE = 0.05
_OPERATION = re.compile(rb"[-+*/]|\w\(")


def suspects(project: Project) -> Iterator[Suspect]:
    long = [f for f in project.device_functions if f.body.end_byte - f.body.start_byte >= _LONG_BYTES]
    for function in sorted(long, key=lambda f: f.body.start_byte - f.body.end_byte)[:4]:
        yield from _const_chain(function, project)
        yield from _huge(function, project)


def is_heavy(suspect: Suspect, model: Model, slow_time: float) -> bool:
    """Whether its statements, with what they call but before its loops are unrolled, are a lot of code."""
    for symbol, routine in model.outline.items():
        if model.function(symbol) == suspect.function:
            called = (model.uncut[call.callee].size for call in routine.calls if call.callee in model.uncut)
            if seconds_for(sum(work.weight for work in routine.work) + sum(called)) > _HEAVY_SHARE * slow_time:
                return True
    return False


def chained_constants(scalars: Scalars) -> dict[bytes, int]:
    """For each const that is computed at run time, the length of the chain of consts behind it."""
    depths: dict[bytes, int] = {}
    for scalar in scalars.declared.values():
        value = scalars.source.of(scalar.value)
        behind = [depths[name] for name in NAME.findall(value) if name in depths]
        if scalar.const and (behind or scalar.type in (b"float", b"double") or b"[" in value or b"." in value):
            depths[scalar.name] = 1 + max(behind, default=0)
    return depths


def without_const(scalars: Scalars, scalar: Scalar) -> Edit:
    assert scalar.const
    end = scalar.const.end_byte + (scalars.source.text[scalar.const.end_byte] == ord(" "))
    return Edit(scalars.source.path, scalar.const.start_byte, end, b"")


def _const_chain(function: Function, project: Project) -> Iterator[Suspect]:
    scalars = scalars_of(function)
    depths = chained_constants(scalars)
    if (length := max(depths.values(), default=0)) < _LONG_CHAIN:
        return
    chain = [scalars.declared[name] for name, depth in depths.items() if depth > 1]
    summary = (
        f"{function.name}() has a chain of {length:,} const values, each computed from the one before. "
        "The front end tries to evaluate the whole chain again for each."
    )
    drops = [without_const(scalars, scalar) for scalar in chain]
    yield Suspect(
        _finding(Cause.CONST_CHAIN, summary, function, project, [scalar.statement for scalar in chain], length),
        tuple(drops),
        "const dropped",
        in_front_end=True,
        smaller=[(kept / len(drops), tuple(drops[kept:])) for kept in (400, 800) if kept < len(drops) / 2],
        function=function,
    )


def _huge(function: Function, project: Project) -> Iterator[Suspect]:
    statements = hollowing.statements(function)
    if len(statements) < _LONG_STATEMENTS:
        yield from _long_formula(function, project, statements)
        return
    summary = f"{function.name}() is {len(statements):,} statements long, and compile time grows faster than length."
    part = min(1 / 8, 30_000 / (function.body.end_byte - function.body.start_byte))
    yield Suspect(
        _finding(Cause.HUGE_FUNCTION, summary, function, project, statements, len(statements)),
        hollowing.shortened(function, statements, 0),
        "its statements taken out",
        smaller=[(size, hollowing.shortened(function, statements, size)) for size in (part, 2 * part)],
        function=function,
    )


def _long_formula(function: Function, project: Project, statements: list[Node]) -> Iterator[Suspect]:
    """A computer algebra system may write a whole result as one expression."""
    source = function.source
    lengths = {it: len(_OPERATION.findall(source.of(it))) for it in statements if hollowing.hollowed(source, [it])}
    if (operations := sum(lengths.values())) < _LONG_FORMULA:
        return
    summary = f"{function.name}() has about {operations:,} operations, and compile time grows faster than length."
    yield Suspect(
        _finding(Cause.HUGE_FUNCTION, summary, function, project, [max(lengths, key=lengths.__getitem__)], operations),
        hollowing.shortened(function, statements, 0),
        "its statements taken out",
        function=function,
    )


def _finding(
    cause: Cause, summary: str, function: Function, project: Project, nodes: list[Node], count: int
) -> Finding:
    finding = Finding(
        cause=cause,
        summary=summary,
        kernel=kernel_reaching(function, project),
        function=function.name,
        end_line=function.source.line_of(nodes[-1].end_byte - 1),
        multiplier=count,
    )
    return located(finding, project, function.source.place_of(nodes[0].start_byte))
