"""Puts a variable's value, or an alias's meaning, in the place of its name."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from unstick.reduction.passes.step import Pass, Step, labelled, name_in, parsed, without_item
from unstick.reduction.records import Program
from unstick.reduction.tokens import edit, uses
from unstick.source.edits import Edit
from unstick.source.syntax import Source, descendants

_LOOSE = ("binary_expression", "conditional_expression", "assignment_expression")
_ALIAS = re.compile(rb"^ *(?:typedef ([^;{}()\[\n]+?) ?\b(\w+)|using (\w+) = ([^;{}\n]+));", re.MULTILINE)
_MOST_CONSIDERED = 300  # each is a search of its scope


def _steps(program: Program) -> list[Step]:
    source = parsed(program.text)
    nodes = list(descendants(source.root, "declaration"))[-_MOST_CONSIDERED:]
    groups = [*(group for node in nodes for group in _inlined(source, node)), *_aliases(program.text)]
    saving = [group for group in groups if sum(part.end - part.start - len(part.text) for part in group) > 0]
    return labelled(program.text, saving, largest_first=True)


def _inlined(source: Source, declaration: Node) -> Iterator[list[Edit]]:
    declarators = declaration.children_by_field_name("declarator")
    scope = declaration.parent
    for declarator in declarators if scope and scope.type != "for_statement" else ():
        name, value = name_in(source, declarator), declarator.child_by_field_name("value")
        found = list(uses(source.text, name, declarator.end_byte, scope.end_byte)) if name and scope else []
        gone = without_item(declarator) if declarators[1:] else edit(source.lead_in(declaration), declaration.end_byte)
        if not found and value:
            yield [gone]
        elif value and value.type not in ("initializer_list", "argument_list"):
            yield [gone, *(edit(*use.span(), _fitted(source, value, use)) for use in found)]


def _fitted(source: Source, value: Node, use: re.Match[bytes]) -> bytes:
    """In parentheses, where its new neighbours would bind more tightly."""
    alone = source.text[: use.start()][-8:].rstrip()[-1:] in b"([,=n" and source.text[use.end() :][:1] in b")],;"
    return b"(%s)" % source.written(value) if value.type in _LOOSE and not alone else source.written(value)


def _aliases(text: bytes) -> Iterator[list[Edit]]:
    for alias in _ALIAS.finditer(text):
        name, meaning = alias[2] or alias[3], alias[1] or alias[4]
        yield [edit(*alias.span()), *(edit(*use.span(), meaning) for use in uses(text, name, alias.end()))]


VARIABLES = Pass("variables", _steps, patience=1.5)
