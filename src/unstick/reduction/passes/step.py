"""What a pass is, and what the passes over source share."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from tree_sitter import Node

from unstick.reduction.layout import laid_out
from unstick.reduction.records import Flag, Program
from unstick.reduction.tokens import edit, edited
from unstick.source.edits import Edit
from unstick.source.lexing import Macros
from unstick.source.syntax import Function, Source, declared, descendants


class Step(NamedTuple):
    label: object  # the same for the same step in a later version of the file
    edits: tuple[Edit, ...]
    dropped: Flag | None = None


@dataclass(frozen=True)
class Pass:
    name: str
    steps: Callable[[Program], list[Step]]
    together: bool = False  # many of its steps are likely to hold at once
    scales: bool = False  # it changes how much code the compiler sees
    unseen: bool = False  # no cheap signal shows what it does
    shrinks: bool = True
    patience: float = 1  # its share of the failures that a round allows
    mend: Callable[[bytes, list[Edit]], list[Edit]] = lambda text, edits: []  # what the chosen steps make necessary
    tidy: Callable[[bytes], bytes] = laid_out

    def apply(self, program: Program, steps: Sequence[Step]) -> Program:
        edits = _compatible(step.edits for step in steps)
        edits = _compatible([edits, *((change,) for change in self.mend(program.text, edits))])
        dropped = {step.dropped for step in steps}
        text = self.tidy(edited(program.text, edits)) if edits else program.text
        return Program(text, tuple(flag for flag in program.flags if flag not in dropped))


def labelled(text: bytes, groups: Iterable[Sequence[Edit]], largest_first: bool = False) -> list[Step]:
    """A step for each group of edits, named by what it does."""
    seen: Counter[int] = Counter()
    steps = []
    for group in filter(None, groups):
        change = hash(tuple((text[part.start : part.end], part.text) for part in group))
        seen[change] += 1
        steps.append(Step((change, seen[change]), tuple(group)))
    if largest_first:
        steps.sort(key=lambda step: sum(len(part.text) - part.end + part.start for part in step.edits))
    return steps


@lru_cache(maxsize=2)
def parsed(text: bytes) -> Source:
    return Source("", text, Macros([]))


def swap(node: Node, text: bytes = b"") -> Edit:
    return edit(node.start_byte, node.end_byte, text)


def without_item(node: Node) -> Edit:
    """Takes it out of a list, with its comma."""
    before, after = node.prev_sibling, node.next_sibling
    if before and before.type == ",":
        return edit(before.start_byte, node.end_byte)
    if after and after.type == "," and after.next_sibling:
        return edit(node.start_byte, after.next_sibling.start_byte)
    return swap(node)


def calls_in(source: Source, node: Node) -> Iterator[tuple[bytes, Node, list[Node]]]:
    """Each call's name, the node that names its function, and its arguments."""
    for call in descendants(node, "call_expression"):
        named = function = call.child_by_field_name("function")
        arguments = call.child_by_field_name("arguments")
        while named and (inner := named.child_by_field_name("name") or named.child_by_field_name("field")):
            named = inner
        if function and arguments:
            yield source.of(named), function, arguments.named_children


def parameters_of(function: Function) -> list[Node]:
    listed = function.declarator and function.declarator.child_by_field_name("parameters")
    return listed.named_children if listed else []


def name_in(source: Source, declaration: Node) -> bytes:
    return source.of(declared(declaration))


def _compatible(groups: Iterable[Sequence[Edit]]) -> list[Edit]:
    """The groups that touch no bytes of an earlier one."""
    taken: list[Edit] = []

    def is_free(change: Edit) -> bool:
        at = bisect.bisect_left(taken, change.start, key=lambda other: other.start)
        return (not at or taken[at - 1].end <= change.start) and (at == len(taken) or change.end <= taken[at].start)

    for group in groups:
        if all(map(is_free, group)):
            for change in filter(is_free, group):
                bisect.insort(taken, change, key=lambda other: other.start)
    return taken
