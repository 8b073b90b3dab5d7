"""Shows where a kernel can be split into several. That changes the host program too, so it is advice and no patch."""

import itertools
from collections import Counter

from tree_sitter import Node

from unstick.blame.diagnose import Case
from unstick.blame.model import Model
from unstick.blame.records import Cause
from unstick.source.lexing import NAME
from unstick.source.syntax import Function

_PART_SIZE, _MOST_PARTS = 20_000, 4
_DOMINANT = 0.7
_LEEWAY = 0.25  # a cut may move by this much of a part, to where fewer values cross
_NAMED = 8
_LOOPS = ("for_statement", "while_statement", "do_statement")


def advice(case: Case) -> list[str]:
    """For OpenCL, where nothing else can make a long function short: on a target with no calls, or a huge function."""
    model = case.model
    if not model or not model.kernels or not model.project.dialect.is_opencl:
        return []
    if model.project.dialect.has_calls and all(it.finding.cause != Cause.HUGE_FUNCTION for it in case.suspects):
        return []
    kernel = max(model.kernels, key=lambda symbol: model.uncut[symbol].size)
    lines = _split(model, kernel)
    opening = f"{kernel}() is about {model.uncut[kernel].size:,} instructions. To split it into several kernels:"
    return ["\n  ".join([opening, *lines])] * bool(lines)


def _split(model: Model, symbol: str) -> list[str]:
    function = model.function(symbol)
    statements = function.body.named_children if function else []
    if not function or not statements:
        return []
    sizes, callees = _sizes(model, symbol, statements)
    largest = max(range(len(sizes)), key=sizes.__getitem__)
    if sizes[largest] < _DOMINANT * sum(sizes):
        return _parts(function, sizes)
    statement, line = statements[largest], statements[largest].start_point.row + 1
    crossing = _listed(_crossing(function, largest))
    if statement.type in _LOOPS:
        loops = zip(model.outline[symbol].loops, model.uncut[symbol].factors, strict=True)
        passes = next((factor for loop, factor in loops if loop.place and loop.place.line == line), 1)
        size = sizes[largest] // passes
        return [f"launch once for each pass of the loop at line {line}: about {size:,} instructions; {crossing}"]
    if not callees[largest]:
        return []
    callee = max(callees[largest], key=lambda name: callees[largest][name] * model.uncut[name].size)
    if (count := callees[largest][callee]) == 1:
        return _split(model, callee)
    size = model.uncut[callee].size
    crossing = _listed([f"the result of {callee}()", *_crossing(function, largest)])
    calls = f"the {count} calls of {callee}() at line {line}"
    return [f"one launch for each of {calls}: about {size:,} instructions; {crossing}"]


def _sizes(model: Model, symbol: str, statements: list[Node]) -> tuple[list[int], list[Counter[str]]]:
    """Of each statement with all that is inlined into it, and the user's functions that it calls."""
    routine, shapes = model.outline[symbol], model.uncut
    holder = {
        row + 1: at for at, it in enumerate(statements) for row in range(it.start_point.row, it.end_point.row + 1)
    }
    sizes, callees = [0] * len(statements), [Counter[str]() for _ in statements]
    pieces = [(work.place, work.loop, work.weight, "") for work in routine.work]
    pieces += [(call.place, call.loop, shapes[call.callee].size, call.callee) for call in routine.calls]
    for place, loop, size, callee in pieces:
        if place and place.line in holder:
            sizes[holder[place.line]] += size * model.repeats(shapes, symbol, loop)
            if callee and model.function(callee):
                callees[holder[place.line]][callee] += 1
    return sizes, callees


def _parts(function: Function, sizes: list[int]) -> list[str]:
    statements, total = function.body.named_children, sum(sizes)
    count = min(max(2, round(total / _PART_SIZE)), _MOST_PARTS)
    before = [0, *itertools.accumulate(sizes)]
    cuts = {0, len(sizes)}
    for aim in (total * part / count for part in range(1, count)):
        nearest = sorted(range(1, len(sizes)), key=lambda at: abs(before[at] - aim))
        near = [at for at in nearest if abs(before[at] - aim) <= _LEEWAY * total / count]
        sampled = near[:: 1 + len(near) // 16] or nearest[:1]
        cuts |= {min(sampled, key=lambda at: len(_crossing(function, at)))} if sampled else set()
    return [
        f"{function.name}() lines {statements[start].start_point.row + 1}-{statements[end - 1].end_point.row + 1}: "
        f"about {before[end] - before[start]:,} instructions"
        + (f"; into the next part, {_listed(_crossing(function, end))}" if end < len(sizes) else "")
        for start, end in itertools.pairwise(sorted(cuts))
    ]


def _crossing(function: Function, cut: int) -> list[str]:
    """The variables that are declared before this statement, and used in it or after it."""
    source, statements = function.source, function.body.named_children
    later = set(NAME.findall(source.code, statements[cut].start_byte, function.body.end_byte))
    used = set(NAME.findall(source.macros.reach(b" ".join(later))))
    declarations = (it for it in statements[:cut] if it.type == "declaration")
    written = (
        source.of(it).partition(b"=")[0] for found in declarations for it in found.children_by_field_name("declarator")
    )
    return [text.strip(b" *").decode() for text in written if used.intersection(NAME.findall(text)[:1])]


def _listed(values: list[str]) -> str:
    more = f" and {len(values) - _NAMED:,} more" * (len(values) > _NAMED)
    return f"pass on {', '.join(values[:_NAMED])}{more}" if values else "no value crosses"
