"""Shortens a chain of calls: a function goes, and its callers call what it called.

That divides the inlined code by the number of those calls, so a size elsewhere may be multiplied to make up for it.
"""

import re
from collections import Counter
from collections.abc import Iterator

from unstick.reduction.passes import bounds
from unstick.reduction.passes.step import Pass, Step, calls_in, labelled, name_in, parameters_of, parsed, swap
from unstick.reduction.records import Program
from unstick.reduction.tokens import WORD, edit
from unstick.source.edits import Edit
from unstick.source.syntax import Function, Source

_SIZES_TRIED = 2


def _steps(program: Program) -> list[Step]:
    source = parsed(program.text)
    calls = list(calls_in(source, source.root))
    sizes = sorted(bounds.sizes(program.text), key=lambda size: not size.is_template_argument)[:_SIZES_TRIED]
    groups: list[list[Edit]] = []
    for function in (it for it in source.functions if not it.is_lambda and not it.is_kernel):
        name, holder = function.name.encode(), function.node.parent
        whole = holder if holder and holder.type == "template_declaration" else function.node
        gone = edit(source.lead_in(whole), whole.end_byte)
        sites = [(node, arguments) for called, node, arguments in calls if called == name]
        if not sites or any(gone.start <= node.start_byte < gone.end for node, _ in sites):
            continue
        inside = calls_in(source, function.body)
        alike = Counter(source.written(node) for _, node, arguments in inside if len(arguments) == len(sites[0][1]))
        for callee, count in alike.most_common(1):
            bypass = [gone, *(swap(node, callee) for node, _ in sites)]
            outside = (size for size in sizes if count > 1 and not gone.start <= size.start < gone.end)
            groups += [[*bypass, size.times(count)] for size in outside]
            groups.append(bypass)
        if len(sites) == 1 and (call := sites[0][0].parent):
            arguments = [source.written(argument) for argument in sites[0][1]]
            groups += ([gone, swap(call, body)] for body in _inlined(source, function, arguments))
    return labelled(program.text, groups, largest_first=True)


def _inlined(source: Source, function: Function, arguments: list[bytes]) -> Iterator[bytes]:
    """The body with the arguments in it, where it is one value or returns none."""
    names = (name_in(source, parameter) for parameter in parameters_of(function))
    given = {
        name: it if re.fullmatch(rb"\w+", it) else b"(%s)" % it for name, it in zip(names, arguments, strict=False)
    }
    body = WORD.sub(lambda word: given.get(word[0], word[0]), source.written(function.body))
    if value := re.fullmatch(rb"\{\s*return ([^;]*);\s*\}", body):
        yield b"(%s)" % value[1]
    elif b"return" not in body:
        yield body


CALLS = Pass("call chains", _steps, scales=True, patience=2)
