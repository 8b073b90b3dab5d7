"""The last resort, which assumes nothing: take code away until the compile is well, and see what went last."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tree_sitter import Node

from unstick.blame.records import Cause, Finding
from unstick.blame.suspect import Suspect, kernel_reaching, located
from unstick.source import hollowing
from unstick.source.edits import Edit, merge
from unstick.source.syntax import Function, Project, Source
from unstick.trials.lab import Lab
from unstick.trials.records import Change, Ending, Outcome, Trial

_MOST_CULPRITS = 3


class Piece(NamedTuple):
    source: Source
    node: Node
    removal: list[Edit]
    function: Function | None


def suspects(lab: Lab, project: Project, trial: Callable[[Change], Trial], crashed: bool) -> list[Suspect]:
    """`trial` makes one that finishes only if the compile is well."""

    def outcomes(selections: list[list[Piece]]) -> list[Outcome]:
        return lab.run_all(trial(Change(merge(*(piece.removal for piece in pieces)))) for pieces in selections)

    # Taking a statement out also kills what only fed it. So go from the first statement on, callees first:
    # the earliest whose removal cures is the culprit itself. Declarations must go from the last one back.
    lab.options.progress("cutting the source down")
    if pieces := _removable(_statements(project), outcomes):
        culprits: list[Piece] = []
        left = pieces
        while left and len(culprits) < _MOST_CULPRITS and not lab.over:
            left = left[: _first_cure(left, culprits, outcomes, lab.slots) + 1]
            culprits.append(left.pop())
            if outcomes([culprits])[0].finished:
                return [_suspect(project, piece, [piece], crashed) for piece in reversed(culprits)]
        if culprits and not lab.over:
            return [_suspect(project, culprits[0], pieces[: pieces.index(culprits[0]) + 1], crashed)]
    elif pieces := _removable(_declarations(project), outcomes):
        last = _first_cure(pieces, [], outcomes, lab.slots)
        return [] if lab.over else [_suspect(project, pieces[last], pieces[: last + 1], crashed)]
    return []


def _removable(pieces: list[Piece], outcomes: Callable[[list[list[Piece]]], list[Outcome]]) -> list[Piece]:
    """Those that the compiler lets go, or none if the compile is not well without them."""
    for _ in range(4):
        if not pieces or (outcome := outcomes([pieces])[0]).finished:
            return pieces
        errors = re.findall(r"([^/\s(:]+)[(:](\d+)(?:\)|:\d+): (?:\w+ )?error", outcome.message)
        lines = {(name, int(line)) for name, line in errors}
        kept = [piece for piece in pieces if not any(_holds(piece, name, line) for name, line in lines)]
        if outcome.ending != Ending.REJECTED or len(kept) == len(pieces):
            break
        pieces = kept
    return []


def _holds(piece: Piece, name: str, line: int) -> bool:
    return piece.source.path.endswith(name) and piece.node.start_point.row < line <= piece.node.end_point.row + 1


def _first_cure(
    pieces: list[Piece], gone: list[Piece], outcomes: Callable[[list[list[Piece]]], list[Outcome]], slots: int
) -> int:
    """The least index such that the compile is well without the pieces up to it."""
    ill, well = -1, len(pieces) - 1
    while well - ill > 1:
        probes = sorted({ill + (well - ill) * step // (slots + 1) for step in range(1, slots + 1)} - {ill})
        results = outcomes([gone + pieces[: probe + 1] for probe in probes])
        well = next((probe for probe, outcome in zip(probes, results, strict=True) if outcome.finished), well)
        ill = max([ill, *(probe for probe in probes if probe < well)])
    return well


def _statements(project: Project) -> list[Piece]:
    pieces = (
        Piece(function.source, node, hollowing.hollowed(function.source, [node]), function)
        for function in _callees_first(project.device_functions)
        for node in hollowing.statements(function)
    )
    return [piece for piece in pieces if piece.removal]


def _callees_first(functions: list[Function]) -> list[Function]:
    by_name: dict[bytes, list[Function]] = {}
    for function in functions:
        by_name.setdefault(function.name.encode(), []).append(function)
    order: dict[Function, None] = {}
    entered: set[Function] = set()
    # Operators and lambdas are called without being named, so they go first.
    named_last = sorted(functions, key=lambda f: (f.is_kernel, not f.is_lambda and not f.name.startswith("operator")))
    stack = [(function, False) for function in reversed(named_last)]
    while stack:
        function, leaving = stack.pop()
        if leaving:
            order[function] = None
        elif function not in entered:
            entered.add(function)
            stack.append((function, True))
            stack += [(callee, False) for name in sorted(function.names) for callee in by_name.get(name, ())]
    return list(order)


def _declarations(project: Project) -> list[Piece]:
    """Last first; a file that others include comes after them."""

    def walk(source: Source, holder: Node) -> Iterator[Piece]:
        for node in holder.named_children:
            body = node.child_by_field_name("body")
            if body and body.type == "declaration_list":
                yield from walk(source, body)
            else:
                yield Piece(source, node, [hollowing.removed(source, source.lead_in(node), node.end_byte)], None)

    def includers(source: Source) -> int:
        name = source.path.rpartition("/")[2].encode()
        return sum(b'%s"' % name in other.text or b"%s>" % name in other.text for other in project.own_sources)

    sources = sorted(project.own_sources, key=includers)
    return [piece for source in sources for piece in reversed(list(walk(source, source.root)))]


def _suspect(project: Project, piece: Piece, removed: list[Piece], crashed: bool) -> Suspect:
    source, node = piece.source, piece.node
    function = piece.function or source.function_around(node.end_byte - 1)
    what = "statement" if piece.function else "declaration"
    verb = "crashes on" if crashed else "spends its time on"
    alone = len(removed) == 1 or not piece.function
    finding = Finding(
        cause=Cause.CRASH if crashed else Cause.CONSTRUCT if alone else Cause.HUGE_FUNCTION,
        summary=f"The compiler {verb} this {what}{'' if alone else ', together with the code before it'}.",
        kernel=kernel_reaching(function, project) if function else None,
        function=function.name if function else None,
        end_line=source.line_of(node.end_byte - 1),
    )
    cured = f"that {what} taken out" if len(removed) == 1 else "the code up to there taken out"
    return Suspect(
        located(finding, project, source.place_of(node.start_byte)),
        merge(*(piece.removal for piece in removed)),
        cured if piece.function else "the file cut off before it",
        function=function,
    )
