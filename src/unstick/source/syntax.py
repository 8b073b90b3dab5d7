"""The functions and statements of the user's files."""

import bisect
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import tree_sitter
import tree_sitter_cuda
from tree_sitter import Node

from unstick.outline import Place
from unstick.source.dialect import Dialect
from unstick.source.edits import Edit
from unstick.source.lexing import COMMENT, DIRECTIVE, NAME, Macros
from unstick.source.masking import mask

_LANGUAGE = tree_sitter.Language(tree_sitter_cuda.language())
_FUNCTIONS = tree_sitter.Query(_LANGUAGE, "[(function_definition body: (compound_statement)) (lambda_expression)] @it")
_KERNEL = re.compile(rb"\b(?:__global__|__kernel)\b")
_OPENCL_KERNEL = re.compile(rb"\b(?:__)?kernel\b")
_DEVICE = re.compile(rb"\b(?:__device__|__global__|__kernel|constexpr|\w+_DEVICE)\b")
_HOST = re.compile(rb"\b(?:__host__|constexpr|\w*HOST_DEVICE)\b")
_NOT_C = (".ptx", ".o", ".obj")
_NAMESPACE_LEVEL = ("translation_unit", "declaration_list")
_DIRECTIVE = re.compile(DIRECTIVE, re.DOTALL | re.MULTILINE)
_SPACE = re.compile(rb"(?:\xef\xbb\xbf|\s+|%s)*" % COMMENT, re.DOTALL)


def parse(text: bytes) -> Node:
    return tree_sitter.Parser(_LANGUAGE).parse(text).root_node


def descendants(node: Node, *kinds: str, stop: Collection[str] = ()) -> Iterator[Node]:
    """In source order, without going into nodes of the `stop` kinds. Generated code is too deep for recursion."""
    stack = node.named_children[::-1]
    while stack:
        node = stack.pop()
        if node.type in kinds:
            yield node
        if node.type not in stop:
            stack += node.named_children[::-1]


def ancestors(node: Node) -> Iterator[Node]:
    parent = node.parent
    while parent:
        yield parent
        parent = parent.parent


def declared(node: Node) -> Node | None:
    """The name that a parameter or a declarator declares."""
    while node.type not in ("identifier", "field_identifier"):
        inner = node.child_by_field_name("declarator")
        if not inner and not (node.type.endswith("declarator") and node.named_children):
            return None
        node = inner or node.named_children[-1]
    return node


class Source:
    """One file. `code` is its text with comments, directives and qualifiers blank, and is what was parsed."""

    def __init__(self, path: str, text: bytes, macros: Macros) -> None:
        self.path, self.text, self.macros = path, text, macros

    @cached_property
    def code(self) -> bytes:
        return mask(self.text, self.macros)

    @cached_property
    def root(self) -> Node:
        return parse(self.code)

    @cached_property
    def functions(self) -> list[Function]:
        """Definitions and lambdas, in source order."""
        nodes = tree_sitter.QueryCursor(_FUNCTIONS).captures(self.root).get("it", [])
        return [Function(self, node) for node in sorted(nodes, key=lambda node: node.start_byte)]

    @cached_property
    def _line_starts(self) -> list[int]:
        return [3 * self.text.startswith(b"\xef\xbb\xbf"), *(match.end() for match in re.finditer(b"\n", self.text))]

    def line_of(self, offset: int) -> int:
        return max(1, bisect.bisect_right(self._line_starts, offset))

    def place_of(self, offset: int) -> Place:
        return Place(self.path, self.line_of(offset))

    def line_span(self, line: int) -> tuple[int, int]:
        starts = self._line_starts
        return starts[min(line, len(starts)) - 1], starts[line] if line < len(starts) else len(self.text)

    def line_text(self, line: int) -> str:
        return self.text[slice(*self.line_span(line))].decode(errors="replace").strip()

    def of(self, node: Node | None) -> bytes:
        """To search in. Directives and accents are masked, so a patch must copy from `written`."""
        return self.code[node.start_byte : node.end_byte] if node else b""

    def written(self, node: Node | None) -> bytes:
        return self.text[node.start_byte : node.end_byte] if node else b""

    def indent_at(self, offset: int) -> bytes:
        line = self.text[slice(*self.line_span(self.line_of(offset)))]
        return line[: len(line) - len(line.lstrip(b" \t"))]

    def starts_line(self, offset: int) -> bool:
        return not self.text[self.line_span(self.line_of(offset))[0] : offset].strip()

    def edit(self, start: int, end: int, text: bytes) -> Edit:
        """New lines get the file's own line ends."""
        crlf = self.text[slice(*self.line_span(self.line_of(start)))].endswith(b"\r\n")
        return Edit(self.path, start, end, re.sub(b"\r?\n", b"\r\n", text) if crlf else text)

    def replace(self, node: Node, text: bytes) -> Edit:
        return self.edit(node.start_byte, node.end_byte, text)

    def insert_lines(self, offset: int, lines: bytes) -> Edit:
        """Whole lines, before the code at `offset`."""
        if self.starts_line(offset):
            start = self.line_span(self.line_of(offset))[0]
            return self.edit(start, start, lines + b"\n")
        return self.edit(offset, offset, b"\n" + lines + b"\n" + self.indent_at(offset))

    def gap_before(self, node: Node) -> int:
        """The end of the last token that the parser saw before this node."""
        at = node.start_byte
        while at and self.code[at - 1] in b" \t\r\n":
            at -= 1
        return at

    def lead_in(self, node: Node) -> int:
        """Where a declaration starts, counting the qualifiers before it, but no comment or directive."""
        at = self.gap_before(node)
        for directive in _DIRECTIVE.finditer(self.text, at, node.start_byte):
            at = directive.end()
        skipped = _SPACE.match(self.text, at, node.start_byte)
        return skipped.end() if skipped else at

    def function_around(self, offset: int) -> Function | None:
        around = (f for f in reversed(self.functions) if f.node.start_byte <= offset < f.node.end_byte)
        return next(around, None)


@dataclass(frozen=True)
class Function:
    source: Source
    node: Node

    @property
    def is_lambda(self) -> bool:
        return self.node.type == "lambda_expression"

    @cached_property
    def body(self) -> Node:
        return self.node.child_by_field_name("body") or self.node

    @cached_property
    def declarator(self) -> Node | None:
        """The name with its parameters."""
        if self.is_lambda:
            return self.node.child_by_field_name("declarator")
        return next(descendants(self.node, "function_declarator", stop=("compound_statement", "parameter_list")), None)

    @cached_property
    def name(self) -> str:
        """Without its class and its template arguments."""
        named = self.declarator and self.declarator.child_by_field_name("declarator")
        while named and (inner := named.child_by_field_name("name")):
            named = inner
        return self.source.of(named).decode() if named and not self.is_lambda else "lambda"

    @cached_property
    def start(self) -> int:
        return self.node.start_byte if self.is_lambda else self.source.lead_in(self.node)

    @property
    def place(self) -> Place:
        return self.source.place_of((self.declarator or self.node).start_byte)

    @cached_property
    def qualifiers(self) -> bytes:
        """All that is written before the body, and all that its macros may stand for."""
        start = self.start if self.is_lambda else self.source.gap_before(self.node)
        header = self.source.text[start : self.body.start_byte]
        return self.source.macros.reach(re.sub(rb"(?s)//[^\n]*|/\*.*?\*/|#\s*define(?:\\\r?\n|[^\n])*", b"", header))

    @cached_property
    def names(self) -> set[bytes]:
        """Every name in its body, through macros too."""
        written = b" ".join(set(NAME.findall(self.source.of(self.body))))
        return set(NAME.findall(self.source.macros.reach(written)))

    @property
    def is_kernel(self) -> bool:
        return bool((_OPENCL_KERNEL if self.source.macros.dialect.is_opencl else _KERNEL).search(self.qualifiers))

    @cached_property
    def on_device(self) -> bool:
        if self.source.macros.dialect.is_opencl or _DEVICE.search(self.qualifiers):
            return True
        outer = self.source.function_around(self.node.start_byte - 1) if self.is_lambda else None
        return bool(outer and outer.on_device)

    @property
    def on_host(self) -> bool:
        return bool(_HOST.search(self.qualifiers))

    @cached_property
    def outermost(self) -> Node:
        """The declaration at namespace level that holds it, before which a helper can go."""
        chain = [self.node, *ancestors(self.node)]
        holders = (node for node, parent in itertools.pairwise(chain) if parent.type in _NAMESPACE_LEVEL)
        return next(holders, self.node)


class Project:
    """The files of a compile. Only the user's own can be edited; a library's are read when they are asked for."""

    def __init__(self, files: Mapping[str, bytes], editable: Collection[str], dialect: Dialect = Dialect()) -> None:  # noqa: B008
        self._files = {path: text for path, text in files.items() if not path.endswith(_NOT_C)}
        self.editable = {path for path in editable if path in self._files}
        self.dialect = dialect
        self._sources: dict[str, Source] = {}

    def without(self, paths: Collection[str]) -> Project:
        """One in which these files are not the user's own. What has been parsed is shared."""
        if self.editable.isdisjoint(paths):
            return self
        part = Project(self._files, self.editable.difference(paths), self.dialect)
        part.macros, part._sources = self.macros, self._sources
        return part

    @cached_property
    def macros(self) -> Macros:
        return Macros(self._files.items(), self.dialect)

    def source(self, path: str) -> Source:
        if path not in self._sources:
            text = self._files.get(path)
            if text is None:
                text = Path(path).read_bytes() if Path(path).is_file() else b""
            self._sources[path] = Source(path, text, self.macros)
        return self._sources[path]

    @property
    def own_sources(self) -> list[Source]:
        return [self.source(path) for path in sorted(self.editable)]

    @cached_property
    def device_functions(self) -> list[Function]:
        return [function for source in self.own_sources for function in source.functions if function.on_device]

    def function_at(self, place: Place, lambda_: bool = False) -> Function | None:
        """The user's function whose header is on this line."""
        if place.file not in self.editable:
            return None
        source = self.source(place.file)
        start, end = source.line_span(place.line)
        on_line = (f for f in source.functions if f.node.start_byte < end and f.body.start_byte >= start)
        return next((function for function in on_line if function.is_lambda == lambda_), None)
