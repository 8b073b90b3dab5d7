"""Follows a type's name through aliases and template arguments, to a struct of the user's or a library's array."""

import re
from typing import NamedTuple

from tree_sitter import Node

from unstick.source.lexing import NAME
from unstick.source.scalars import EXPRESSIONS
from unstick.source.syntax import Project, Source, descendants

_MOST_STEPS = 16
_RECORDS = ("struct_specifier", "class_specifier")
_INNER = {"type_descriptor": "type", "qualified_identifier": "name"} | dict.fromkeys(_RECORDS, "name")


class Spelled(NamedTuple):
    """A type or a template argument, and what the template parameters in it stand for."""

    source: Source
    node: Node
    bindings: dict[bytes, Spelled]

    @property
    def text(self) -> bytes:
        """With those parameters filled in."""
        written = self.source.of(self.node)
        return NAME.sub(lambda it: b"(%s)" % bound.text if (bound := self.bindings.get(it[0])) else it[0], written)


class Record(NamedTuple):
    """A struct or class."""

    source: Source
    node: Node
    name: bytes
    body: Node
    bindings: dict[bytes, Spelled]

    @property
    def fields(self) -> list[Node]:
        members = (node for node in self.body.named_children if node.type == "field_declaration")
        return [it for it in members if not _is_function(it) and b"static" not in map(self.source.of, it.children)]

    @property
    def has_base(self) -> bool:
        return any(child.type == "base_class_clause" for child in self.node.children)

    @property
    def has_constructor(self) -> bool:
        """Or a destructor."""
        return bool(re.search(rb"\b%s\s*\(" % re.escape(self.name), self.source.of(self.body)))


class LibraryArray(NamedTuple):
    """`std::array` and its like."""

    element: Spelled
    length: Spelled


class TypeNames:
    def __init__(self, project: Project) -> None:
        self._records: dict[bytes, Record] = {}
        self._aliases: dict[bytes, tuple[Source, Node, Node]] = {}  # the definition, and the type that it names
        for source in project.own_sources:
            for node in descendants(
                source.root, *_RECORDS, "alias_declaration", "type_definition", stop=EXPRESSIONS[1:]
            ):
                self._learn(source, node)

    def _learn(self, source: Source, node: Node) -> None:
        name = source.of(node.child_by_field_name("name") or node.child_by_field_name("declarator"))
        kind = node.child_by_field_name("type") or node
        if body := kind.child_by_field_name("body"):
            if kind.type in _RECORDS and name:
                own_name = source.of(kind.child_by_field_name("name")) or name
                self._records[name] = Record(source, kind, own_name, body, {})
        elif node.type not in _RECORDS:
            self._aliases[name] = source, node, kind

    def of(self, source: Source, declaration: Node, bindings: dict[bytes, Spelled]) -> Record | LibraryArray | None:
        kind = declaration.child_by_field_name("type")
        if source.of(kind) == b"auto":
            declarator = declaration.child_by_field_name("declarator")
            value = declarator and declarator.child_by_field_name("value")
            kind = value and (value.child_by_field_name("type") or value.child_by_field_name("function"))
        return self.meaning(Spelled(source, kind, bindings)) if kind else None

    def meaning(self, spelled: Spelled) -> Record | LibraryArray | None:
        for _ in range(_MOST_STEPS):
            source, node, bindings = spelled
            if node.child_by_field_name("declarator"):  # a pointer or a reference
                break
            if node.type in _INNER and (inner := node.child_by_field_name(_INNER[node.type])):
                spelled = Spelled(source, inner, bindings)
                continue
            name, listed = source.of(node.child_by_field_name("name") or node), node.child_by_field_name("arguments")
            arguments = [Spelled(source, it, bindings) for it in listed.named_children] if listed else []
            if name in bindings:
                spelled = bindings[name]
            elif record := self._records.get(name):
                return record._replace(bindings=_bound(record.source, record.node, arguments))
            elif name in self._aliases:
                source, definition, kind = self._aliases[name]
                spelled = Spelled(source, kind, _bound(source, definition, arguments))
            else:
                return LibraryArray(*arguments) if name.lower() == b"array" and len(arguments) == 2 else None
        return None


def _bound(source: Source, definition: Node, arguments: list[Spelled]) -> dict[bytes, Spelled]:
    listed = definition.parent and definition.parent.child_by_field_name("parameters")
    declared = (source.of(it).partition(b"=")[0] for it in (listed.named_children if listed else ()))
    names = (b"".join(NAME.findall(text)[-1:]) for text in declared)
    return dict(zip(names, arguments, strict=False))


def _is_function(member: Node) -> bool:
    return next(descendants(member, "function_declarator", stop=("initializer_list",)), None) is not None
