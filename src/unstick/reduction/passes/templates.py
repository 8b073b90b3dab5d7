"""Drops a template parameter that is only ever given one value."""

from collections.abc import Iterator

from tree_sitter import Node

from unstick.reduction.outline import declarations, flattened
from unstick.reduction.passes.step import Pass, Step, labelled, parsed, swap, without_item
from unstick.reduction.records import Program
from unstick.reduction.tokens import WORD, edit, uses
from unstick.source.edits import Edit
from unstick.source.syntax import Source, descendants

_INSTANCES = ("template_function", "template_type", "template_method")


def _steps(program: Program) -> list[Step]:
    source = parsed(program.text)
    templates = descendants(source.root, "template_declaration")
    return labelled(program.text, (group for node in templates for group in _fixed(source, node)), largest_first=True)


def _fixed(source: Source, template: Node) -> Iterator[list[Edit]]:
    listed = template.child_by_field_name("parameters")
    declared = declarations(source.written(template))
    if not listed or len(declared) != 1 or len(declared[0].names) != 1:
        return
    (name,) = declared[0].names
    lists = [
        arguments
        for node in descendants(source.root, *_INSTANCES)
        if source.of(node.child_by_field_name("name")) == name and (arguments := node.child_by_field_name("arguments"))
    ]
    instantiations = [it for it in flattened(declarations(source.text)) if it.is_instantiation and name in it.names]
    for at, parameter in enumerate(listed.named_children):
        own = WORD.findall(source.of(parameter).partition(b"=")[0])[-1:]
        given = [arguments.named_children[at] for arguments in lists if at < arguments.named_child_count]
        values = {source.written(argument) for argument in given} - {*own}
        if not own or len(values) != 1:
            continue
        if listed.named_child_count > 1:
            group = [without_item(node) for node in (parameter, *given)]
        else:
            group = [edit(it.start, it.end) for it in instantiations]
            group += [edit(template.start_byte, listed.end_byte), *map(swap, lists)]
        (value,) = values
        yield group + [
            edit(*use.span(), value) for use in uses(source.text, own[0], listed.end_byte, template.end_byte)
        ]


TEMPLATES = Pass("templates", _steps)
