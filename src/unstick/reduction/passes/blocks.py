"""Replaces a loop or a branch with what it holds."""

from collections.abc import Iterator

from tree_sitter import Node

from unstick.reduction.passes.step import Pass, Step, labelled, name_in, parsed, swap
from unstick.reduction.records import Program
from unstick.reduction.tokens import edit, uses
from unstick.source.edits import Edit
from unstick.source.syntax import Source, descendants

_LOOPS = ("for_statement", "while_statement", "do_statement", "for_range_loop")


def _steps(program: Program) -> list[Step]:
    source = parsed(program.text)
    nodes = descendants(source.root, *_LOOPS, "if_statement", "compound_statement")
    return labelled(program.text, (group for node in nodes for group in _unwrapped(source, node)), largest_first=True)


def _unwrapped(source: Source, node: Node) -> Iterator[list[Edit]]:
    if node.type == "compound_statement":
        holder = node.parent.type if node.parent else ""
        if holder == node.type or (node.named_child_count == 1 and holder in (*_LOOPS, "if_statement", "else_clause")):
            yield [swap(node.children[0], b" "), swap(node.children[-1])]
        return
    other = node.child_by_field_name("alternative")
    for part in (
        node.child_by_field_name("body") or node.child_by_field_name("consequence"),
        other and other.children[-1],
    ):
        if part:
            # A loop's pragma goes with the loop, and that of a loop inside it stays.
            group = [edit(source.gap_before(node), source.gap_before(part), b" "), edit(part.end_byte, node.end_byte)]
            counter = node.child_by_field_name("initializer")
            if counter and (name := name_in(source, counter)):
                group += [edit(*use.span(), b"0") for use in uses(source.text, name, part.start_byte, part.end_byte)]
            yield group
    if other:
        yield [swap(other)]


BLOCKS = Pass("loops and branches", _steps, scales=True)
