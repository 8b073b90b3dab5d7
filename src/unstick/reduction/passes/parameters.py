"""Drops a parameter, and the argument for it in every call."""

from collections import defaultdict

from unstick.reduction.passes.step import Pass, Step, calls_in, labelled, name_in, parameters_of, parsed, without_item
from unstick.reduction.records import Program
from unstick.reduction.tokens import edit, uses
from unstick.source.edits import Edit
from unstick.source.syntax import Function, Source


def _steps(program: Program) -> list[Step]:
    source = parsed(program.text)
    calls = list(calls_in(source, source.root))
    overloads: dict[tuple[bytes, int], list[Function]] = defaultdict(list)
    for function in (function for function in source.functions if not function.is_lambda):
        overloads[function.name.encode(), len(parameters_of(function))].append(function)
    groups = []
    for (name, count), functions in overloads.items():
        for at in range(count):
            group = [without_item(given[at]) for called, _, given in calls if called == name and len(given) == count]
            groups.append(group + [change for function in functions for change in _dropped(source, function, at)])
    return labelled(program.text, groups, largest_first=True)


def _dropped(source: Source, function: Function, at: int) -> list[Edit]:
    """Its uses get a parameter of the same type, or else a constant."""
    parameters = parameters_of(function)
    names = [name_in(source, parameter) for parameter in parameters]
    kinds = [source.of(it).replace(b"const", b"").split()[:-1] for it in parameters]
    heir = next(
        (name for name, kind in zip(names, kinds, strict=True) if kind == kinds[at] and name != names[at]), b"1"
    )
    found = uses(source.text, names[at], function.body.start_byte, function.body.end_byte) if names[at] else ()
    return [without_item(parameters[at]), *(edit(*use.span(), heir) for use in found)]


PARAMETERS = Pass("parameters", _steps)
