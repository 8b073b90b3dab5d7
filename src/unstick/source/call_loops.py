"""Turns the calls of one function, written out one after another, into a loop around a single call.

Each pass runs the statements that came before one call, sets its arguments, and makes it. The variables that those
statements declare move in front of the loop. Statements and calls run in the order in which they did before.
"""

import re
from typing import NamedTuple

from tree_sitter import Node

from unstick.source.edits import Edit
from unstick.source.lexing import NAME
from unstick.source.scalars import MATHS, blocks
from unstick.source.syntax import Function, Project, Source, ancestors, declared, descendants

_STEP = b"    "
_SIMPLE = ("expression_statement", "return_statement")
_CONDITIONAL = ("conditional_expression", "comma_expression", "sizeof_expression", "compound_statement")
_JUMPS = {b"break", b"continue", b"goto", b"case", b"default"}
_WRITES = re.compile(rb"\+\+|--|<<=|>>=|(?<![=!<>])=(?!=)")
_CALLED = re.compile(rb"(\w+)\s*\(")
_DECLARES = re.compile(rb"(?:^|;)\s*(?!return\b)\w+[\s*]+\w+\s*[=;\[,]")
_DIRECTIVE = re.compile(rb"(?m)^\s*#(?!\s*pragma)")
_LASTING = re.compile(rb"\b(?:static|(?:__)?constant|(?:__)?local)\b")
_CONST = re.compile(rb"\bconst\b\s*")


class Piece(NamedTuple):
    """A statement, or one variable's initialiser."""

    node: Node
    before: bytes  # its comments, and what is written in front of it
    after: bytes
    calls: list[Node]  # those that go into the loop, in the order in which they run


class CallLoop(NamedTuple):
    edit: Edit
    lines: list[int]  # of each call
    moves_pointers: bool  # an array that is passed may no longer stay in registers


def call_loop(caller: Function, callee: Function, project: Project) -> CallLoop | None:
    """For the block with most calls. None where it has fewer than two, or the meaning could change."""
    name = callee.name.encode()
    plain = callee.declarator and callee.declarator.parent == callee.node
    is_overloaded = sum(other.name == callee.name for other in project.device_functions) > 1
    if not plain or is_overloaded or name in project.macros.definitions:
        return None
    found = (
        _Block(caller, callee, project, block).looped() for block in blocks(caller) if name in caller.source.of(block)
    )
    return max(filter(None, found), key=lambda loop: len(loop.lines), default=None)


class _Block:
    def __init__(self, caller: Function, callee: Function, project: Project, block: Node) -> None:
        self._caller, self._callee, self._project, self._source = caller, callee, project, caller.source
        calling = [at for at, statement in enumerate(block.named_children) if any(map(self._calls, _values(statement)))]
        self._statements = block.named_children[calling[0] : calling[-1] + 1] if calling else []
        self._hoisted: list[bytes] = []
        self._results: dict[Node, bytes] = {}

    def looped(self) -> CallLoop | None:
        source = self._source
        if not self._statements or not self._can_move():
            return None
        pieces = [piece for statement in self._statements for piece in self._pieces(statement)]
        calls = [call for piece in pieces for call in piece.calls]
        listed = self._callee.declarator and self._callee.declarator.child_by_field_name("parameters")
        parameters = [it for it in listed.named_children if self._callee.source.of(it) != b"void"] if listed else []
        if len(calls) < 2 or any(len(_arguments(call)) != len(parameters) for call in calls):
            return None
        passed, varying = [], {}
        for at, parameter in enumerate(parameters):
            texts = {self._text(_arguments(call)[at]) for call in calls}
            if len(texts) == 1 and not re.search(rb"[(=]|\+\+|--", source.macros.reach(min(texts))):
                passed.append(texts.pop())
            else:
                passed.append(self._name(b"argument%d" % (at + 1)))
                varying[at] = _as_variable(self._callee.source, parameter, passed[-1])
        lines = self._lines(pieces, passed, varying)
        start, indent = source.lead_in(self._statements[0]), source.indent_at(self._statements[0].start_byte)
        text = b"\n".join(indent * (not line.startswith(b"#")) + line for line in lines).lstrip()
        return CallLoop(
            source.edit(start, self._statements[-1].end_byte, text),
            [source.line_of(call.start_byte) for call in calls],
            any(b"*" in declaration for declaration in varying.values()),
        )

    def _lines(self, pieces: list[Piece], passed: list[bytes], varying: dict[int, bytes]) -> list[bytes]:
        kind = self._callee.source.of(self._callee.node.child_by_field_name("type"))
        result, step = self._name(b"result") * (kind != b"void"), self._name(b"call")
        passes: list[list[bytes]] = []
        waiting: list[bytes] = []
        for piece in pieces:
            for call in piece.calls:
                waiting += [b"%s = %s;" % (passed[at], self._text(_arguments(call)[at])) for at in varying]
                passes.append(waiting)
                is_last = call == piece.calls[-1]
                self._results[call] = result if is_last else self._name(b"result%d" % len(passes))
                waiting = [] if is_last else [b"%s = %s;" % (self._results[call], result)]
            if not (piece.calls and self._text(piece.node) == result + b";"):
                waiting += _unindented(piece.before + self._text(piece.node) + piece.after)
        names = list(dict.fromkeys(filter(None, self._results.values())))
        body = [declaration + b";" for declaration in varying.values()]
        for number, lines in enumerate(passes):
            test = b"if (%s == %d) " % (step, number) if number < len(passes) - 1 else b""
            body += [b"} else " * bool(number) + test + b"{", *_indented(lines)]
        made = b"%s(%s);" % (self._callee.name.encode(), b", ".join(passed))
        return [
            *self._hoisted,
            *[b"%s %s;" % (kind, b", ".join(names))] * bool(names),
            b"#pragma unroll 1",
            b"for (int %s = 0; %s < %d; %s++) {" % (step, step, len(passes), step),
            *_indented([*body, b"}", (result + b" = ") * bool(result) + made]),
            b"}",
            *waiting,
        ]

    def _name(self, role: bytes) -> bytes:
        name = b"%s_%s" % (self._callee.name.encode(), role)
        while name in self._caller.names or name in self._source.macros.definitions:
            name += b"_"
        return name

    def _text(self, node: Node) -> bytes:
        """With the calls that have been made replaced by their results."""
        text, at = b"", node.start_byte
        for call in sorted(self._results, key=lambda call: (call.start_byte, -call.end_byte)):
            if at <= call.start_byte and call.end_byte <= node.end_byte:
                text, at = text + self._source.text[at : call.start_byte] + self._results[call], call.end_byte
        return text + self._source.text[at : node.end_byte]

    def _pieces(self, statement: Node) -> list[Piece]:
        source = self._source
        is_first, start = statement == self._statements[0], source.lead_in(statement)
        comments = b"" if is_first else source.text[source.gap_before(statement) : start].lstrip()
        if statement.type != "declaration":
            lead = source.text[start : statement.start_byte]
            return [Piece(statement, comments + lead, b"", self._calls(statement) if statement.type in _SIMPLE else [])]
        declarators = statement.children_by_field_name("declarator")
        kind = source.text[start : declarators[0].start_byte]
        pieces = []
        for declarator in declarators:
            value = declarator.child_by_field_name("value")
            named = (declarator.child_by_field_name("declarator") if value else None) or declarator
            self._hoisted.append(_assignable(kind + source.written(named)) + b";")
            if value:
                pieces.append(Piece(value, comments + source.of(declared(named)) + b" = ", b";", self._calls(value)))
                comments = b""
        return pieces

    def _calls(self, holder: Node) -> list[Node]:
        """Those that always run, and that can run before the rest of their expression."""
        source, name = self._source, self._callee.name.encode()
        nodes = [*[holder] * (holder.type == "call_expression"), *descendants(holder, "call_expression")]
        calls = [call for call in nodes if source.of(call.child_by_field_name("function")) == name]
        value = holder.named_children[0] if holder.type in _SIMPLE and holder.named_children else holder
        left = value.child_by_field_name("left") if value.type == "assignment_expression" else None
        value = value.child_by_field_name("right") or value if left else value
        if calls == [value] and (not left or left.type == "identifier"):
            return calls
        if not calls or not self._is_pure(source.macros.reach(source.of(left) + b" " + source.of(value))):
            return []
        return sorted(calls, key=lambda call: call.end_byte) * all(self._always_runs(call, holder) for call in calls)

    def _always_runs(self, call: Node, holder: Node) -> bool:
        for node in (call, *ancestors(call)):
            operator = node.child_by_field_name("operator")
            is_macro = self._source.of(node.child_by_field_name("function")) in self._source.macros.definitions
            if node.type in _CONDITIONAL or is_macro or (operator and operator.type in ("&&", "||")):
                return False
            if node == holder:
                break
        return True

    def _is_pure(self, expression: bytes) -> bool:
        """Whether nothing in it can change what another part reads. A function can only through a pointer."""
        by_value = {
            function.name.encode()
            for function in self._project.device_functions
            if function.name.encode() in expression
            and not re.search(rb"[*\[]", function.source.macros.reach(function.source.of(function.declarator)))
        }
        harmless = by_value | self._source.macros.definitions.keys()
        called = (name for name in _CALLED.findall(expression) if name not in harmless)
        is_plain = all(MATHS.fullmatch(name) or name.startswith((b"get_", b"convert_", b"as_")) for name in called)
        return is_plain and not _WRITES.search(expression) and not _has_variables(self._project)

    def _can_move(self) -> bool:
        source, first = self._source, self._statements[0]
        if _DIRECTIVE.search(source.text, first.start_byte, self._statements[-1].end_byte):
            return False
        for statement in self._statements:
            words = NAME.findall(source.of(statement))
            if statement.has_error or _JUMPS.intersection(NAME.findall(source.macros.reach(source.of(statement)))):
                return False
            if statement.type == "declaration":
                if not all(self._can_hoist(statement, it) for it in statement.children_by_field_name("declarator")):
                    return False
            elif not statement.type.endswith("_statement") or statement.type == "labeled_statement":
                return False
            # A macro may declare a variable, which would end up in a block of its own.
            bodies = (macro.body for word in words[:1] for macro in source.macros.definitions.get(word, ()))
            if any(_DECLARES.search(body) and not body.startswith((b"{", b"do")) for body in bodies):
                return False
        return True

    def _can_hoist(self, statement: Node, declarator: Node) -> bool:
        source, value = self._source, declarator.child_by_field_name("value")
        written = source.text[source.lead_in(statement) : value.start_byte if value else declarator.end_byte]
        if value and (value.type == "initializer_list" or b"[" in written):
            return False
        earlier = source.macros.reach(source.code[self._statements[0].start_byte : declarator.start_byte])
        is_lasting = b"*" not in written and _LASTING.search(source.macros.reach(written))
        return not is_lasting and source.of(declared(declarator)) not in NAME.findall(earlier)


def _values(statement: Node) -> list[Node]:
    if statement.type == "declaration":
        values = (
            declarator.child_by_field_name("value") for declarator in statement.children_by_field_name("declarator")
        )
        return [value for value in values if value]
    return [statement] * (statement.type in _SIMPLE)


def _arguments(call: Node) -> list[Node]:
    listed = call.child_by_field_name("arguments")
    return listed.named_children if listed else []


def _assignable(declaration: bytes) -> bytes:
    """Without the `const` of the variable itself."""
    pointed_to, star, rest = declaration.rpartition(b"*")
    return pointed_to + star + _CONST.sub(b"", rest)


def _as_variable(source: Source, parameter: Node, name: bytes) -> bytes:
    written = source.text[source.lead_in(parameter) : parameter.end_byte]
    own = re.escape(source.of(declared(parameter)))
    written = re.sub(rb"\b%s\s*\[[^\]]*\]$" % own, b"* " + name, written)
    return re.sub(rb"\b(?:__)?restrict\w*\s*", b"", _assignable(re.sub(rb"\b%s$" % own, name, written)))


def _has_variables(project: Project) -> bool:
    """At program scope, as OpenCL 2.0 allows."""
    return any(
        node.type == "declaration"
        and b"(" not in source.of(node).partition(b"=")[0]
        and b"const" not in source.macros.reach(source.text[source.lead_in(node) : node.end_byte].partition(b"=")[0])
        for source in project.own_sources
        for node in source.root.named_children
    )


def _unindented(text: bytes) -> list[bytes]:
    first, *rest = text.splitlines()
    margin = min((len(line) - len(line.lstrip()) for line in rest if line.strip() and line[:1] != b"#"), default=0)
    return [first, *(line if line.startswith(b"#") else line[margin:] for line in rest)]


def _indented(lines: list[bytes]) -> list[bytes]:
    return [line if line.startswith(b"#") or not line else _STEP + line for line in lines]
