"""Rewrites a function that ends by calling itself as a loop.

A template such as `step<N>` that calls `step<N - 1>` becomes a loop over a variable in N's place. Where N is needed as
a constant, the result does not compile, so a trial finds that out. What a compile cannot find out is refused here.
"""

import re
from typing import NamedTuple

from tree_sitter import Node

from unstick.source import inlining
from unstick.source.edits import Edit, apply
from unstick.source.lexing import NAME
from unstick.source.syntax import Function, Project, ancestors, descendants

_SCOPES = ("lambda_expression", "class_specifier", "struct_specifier")
_VECTOR = re.compile(rb"(?:u?(?:char|short|int|long|longlong)|float|double)[1-4]")
# These differ between instances or calls, or give another answer for a variable than for a constant.
_UNSAFE = re.compile(
    rb"\b(?:static|thread_local|__shared__|goto|asm|decltype|alloca|__builtin_constant_p|__PRETTY_FUNCTION__)\b|\.\.\."
)


class _Recursion(NamedTuple):
    """The template parameter that changes from call to call."""

    name: bytes
    following: bytes  # its value in the next call
    last: bytes | None  # the value for which a specialisation ends the recursion
    last_call: bytes  # and that specialisation's name


def as_loop(function: Function, project: Project, pragma: bytes) -> Edit | None:
    """None where the function has no single tail call, or where a loop might mean something else."""
    source, body = function.source, function.body
    calls = [it for it in descendants(body, "call_expression") if _callee(function, it) == function.name.encode()]
    statement = _tail_statement(function, calls[0]) if len(calls) == 1 else None
    if not statement or function.is_lambda or not _is_plain(function, project):
        return None
    call = calls[0]
    is_template = bool(list(descendants(_field(call, "function"), "template_argument_list")))
    recursion = _recursion(function, project, call) if is_template else None
    updates = _updates(function, project, call)
    if updates is None or (not recursion and (is_template or _namesakes(function, project))):
        return None
    counter = recursion.name.lower() + b"_now" if recursion else b""
    introduced = filter(None, (counter, *(name + b"_next" for name in updates)))
    if any(name in source.text or name in source.macros.definitions for name in introduced):
        return None

    def renamed(text: bytes) -> bytes:
        return re.sub(rb"(?<![.\w])(?<!->)(?<!::)%s\b" % recursion.name, counter, text) if recursion else text

    steps = [b"%s = %s;" % (name, renamed(value)) for name, value in updates.items()]
    if len(updates) > 1:  # each new value is made from the old ones
        steps = [b"decltype(%s) %s_next = %s;" % (name, name, renamed(value)) for name, value in updates.items()]
        steps += [b"%s = %s_next;" % (name, name) for name in updates]
    if recursion:
        steps.append(b"%s = %s;" % (counter, renamed(recursion.following)))
        if recursion.last is not None:
            arguments = b", ".join(name for name, _ in _parameters(function))
            steps.append(b"if (%s == %s) return %s(%s);" % (counter, recursion.last, recursion.last_call, arguments))
    edits = [_in_place_of(function, statement, [*steps, b"continue;"])]
    for node in descendants(body, "identifier", "type_identifier", "if_statement") if recursion else ():
        if statement.start_byte <= node.start_byte < statement.end_byte or not recursion:
            continue
        if source.of(node) == recursion.name:
            edits.append(source.replace(node, counter))
        elif node.type == "if_statement" and recursion.name in NAME.findall(source.of(_field(node, "condition"))):
            edits.append(source.edit(node.start_byte, _field(node, "condition").start_byte, b"if "))
    edited = apply({source.path: source.text[: body.end_byte - 1]}, edits)[source.path][body.start_byte + 1 :]
    return source.replace(
        body, _wrapped(function, edited, pragma, b"auto %s = %s" % (counter, recursion.name) if recursion else b"")
    )


def _in_place_of(function: Function, statement: Node, steps: list[bytes]) -> Edit:
    source = function.source
    line = b"\n" + source.indent_at(statement.start_byte)
    if statement.parent and statement.parent.type == "compound_statement":
        return source.replace(statement, (line if source.starts_line(statement.start_byte) else b" ").join(steps))
    return source.replace(statement, b"{" + b"".join(line + _step(function) + step for step in steps) + line + b"}")


def _step(function: Function) -> bytes:
    """One level of the user's indentation."""
    indent_at = function.source.indent_at
    return indent_at(function.body.named_children[0].start_byte)[len(indent_at(function.start)) :] or b"    "


def _wrapped(function: Function, inside: bytes, pragma: bytes, start: bytes) -> bytes:
    outer, step = function.source.indent_at(function.start), _step(function)
    lines = inside.replace(b"\r\n", b"\n").strip().split(b"\n")
    lines[0] = outer + step + lines[0]
    lines += [outer + step + b"return;"] * _returns_nothing(function)
    indented = [step * bool(line.strip() and not line.startswith(b"#")) + line for line in lines]
    return b"\n".join(
        [b"{", pragma, b"%s%sfor (%s;;) {" % (outer, step, start), *indented, outer + step + b"}", outer + b"}"]
    )


def _is_plain(function: Function, project: Project) -> bool:
    source = function.source
    text = source.text[function.body.start_byte : function.body.end_byte]
    destructors = {it.name.lstrip("~").encode() for it in project.device_functions if it.name.startswith("~")}
    parameters = set(filter(None, map(str.encode, inlining.template_parameters(function))))
    through_macros = (macro.body for name in function.names for macro in source.macros.definitions.get(name, ()))
    return not (
        function.body.has_error
        or _UNSAFE.search(source.macros.reach(text) + source.of(function.declarator))
        or re.search(rb"\b(?:auto|virtual)\b", function.qualifiers)
        or re.search(rb'R"|\\\r?\n|#\s*if', text)  # text that cannot be indented, or that the parser did not see
        or destructors & set(NAME.findall(source.of(function.node)))
        or any(parameters & set(NAME.findall(body)) for body in through_macros)
    )


def _callee(function: Function, call: Node) -> bytes:
    named = _field(call, "function")
    while inner := named.child_by_field_name("name") or named.child_by_field_name("field"):
        named = inner
    return function.source.of(named)


def _tail_statement(function: Function, call: Node) -> Node | None:
    """The statement of the call, if nothing runs after it and no loop is around it."""
    statement = call.parent
    if not statement or _field(call, "function").type == "field_expression":
        return None
    returns = statement.type == "return_statement"
    if not returns and not (statement.type == "expression_statement" and _returns_nothing(function)):
        return None
    node = statement
    for parent in ancestors(statement):
        if parent.type not in ("compound_statement", "if_statement", "else_clause"):
            return None
        if parent.type == "compound_statement" and not returns and parent.named_children[-1] != node:
            return None
        if parent == function.body:
            return statement
        node = parent
    return None


def _updates(function: Function, project: Project, call: Node) -> dict[bytes, bytes] | None:
    """The new value of each parameter that changes. None where assigning it is not the same as passing it."""
    source = function.source
    parameters, arguments = _parameters(function), _field(call, "arguments").named_children
    declarators = (
        declarator
        for declaration in descendants(function.body, "declaration")
        for declarator in declaration.children_by_field_name("declarator")
    )
    hidden = {name for it in declarators for name in NAME.findall(source.of(it).partition(b"=")[0])}
    if len(parameters) != len(arguments) or not all(name and name not in hidden for name, _ in parameters):
        return None
    generic = set(filter(None, map(str.encode, inlining.template_parameters(function))))
    updates = {}
    for (name, declaration), argument in zip(parameters, arguments, strict=True):
        value = source.written(argument)
        if value == name:
            continue
        words = set(NAME.findall(source.of(declaration)))
        is_pointer = bool(re.search(rb"[*\[]", source.of(declaration)))
        is_number = not is_pointer and _is_number(function, declaration)
        # A reference cannot be rebound, and a name of a type may stand for one.
        if b"&" in source.of(declaration) or not (is_pointer or is_number or _is_class(function, project, declaration)):
            return None
        # A deduced type may change from call to call.
        if generic & words and not (is_pointer and re.match(rb"%s\s*[-+][^>]" % name, value)):
            return None
        if not is_number and _may_point_to_a_local(function):
            return None
        updates[name] = value
    return updates


def _may_point_to_a_local(function: Function) -> bool:
    """A local outlives the call, but not its turn of the loop."""
    source, body = function.source, function.body
    declared = [(it, source.of(it).partition(b"=")[0]) for it in descendants(body, "declaration")]
    has_storage = any(b"[" in text or not (b"*" in text or _is_number(function, it)) for it, text in declared)
    return has_storage or any(source.of(it).startswith(b"&") for it in descendants(body, "pointer_expression"))


def _is_number(function: Function, declaration: Node) -> bool:
    kind = _field(declaration, "type")
    return kind.type in ("primitive_type", "sized_type_specifier") or bool(_VECTOR.fullmatch(function.source.of(kind)))


def _is_class(function: Function, project: Project, declaration: Node) -> bool:
    definition = re.compile(rb"\b(?:struct|class)\s+%s\b" % re.escape(function.source.of(_field(declaration, "type"))))
    return any(definition.search(source.text) for source in project.own_sources)


def _recursion(function: Function, project: Project, call: Node) -> _Recursion | None:
    source, named = function.source, _field(call, "function")
    given = [
        argument
        for it in descendants(named, "template_argument_list", stop=("template_argument_list",))
        for argument in it.named_children
    ]
    parameters = [name.encode() for name in inlining.template_parameters(function)]
    moved = [at for at, argument in enumerate(given) if parameters[at : at + 1] != [source.of(argument)]]
    if len(moved) != 1 or len(given) > len(parameters) or not _names_itself(function, named):
        return None
    at = moved[0]
    name, following = parameters[at], source.of(given[at])
    deduced = set(NAME.findall(source.of(function.declarator)))
    # A parameter that is left out takes its default again, unless it is deduced.
    if (
        not name
        or name not in NAME.findall(following)
        or name in deduced
        or not deduced >= set(parameters[len(given) :])
    ):
        return None
    # Another member that is made from it would keep its first value.
    if (holder := _class_of(function)) and name in NAME.findall(
        source.text[holder.start_byte : function.node.start_byte]
        + source.text[function.node.end_byte : holder.end_byte]
    ):
        return None
    others = _namesakes(function, project)
    if not others:
        return _Recursion(name, following, None, b"")
    last = _specialised_for(others[0], at) if len(others) == 1 else None
    if last is None:
        return None
    # Written in terms of the parameter, it is looked up only once the specialisation has been declared.
    dependent = b"0 * %s" % name + b" + %s" % last * (last != b"0")
    last_call = (
        source.code[named.start_byte : given[at].start_byte]
        + dependent
        + source.code[given[at].end_byte : named.end_byte]
    )
    return _Recursion(name, following, last, last_call)


def _specialised_for(function: Function, position: int) -> bytes | None:
    """The whole number that a specialisation has for this parameter, if it leaves the others free."""
    holder = _class_of(function)
    named = holder.child_by_field_name("name") if holder else function.declarator
    listed = named and next(descendants(named, "template_argument_list", stop=("parameter_list",)), None)
    arguments = [function.source.of(argument) for argument in listed.named_children] if listed else []
    header = next((it for it in ancestors(function.node) if it.type == "template_declaration"), None)
    free = set(NAME.findall(function.source.of(_field(header, "parameters")))) if header else set()
    if (
        arguments[position:]
        and arguments[position].isdigit()
        and free >= {*arguments[:position], *arguments[position + 1 :]}
    ):
        return arguments[position]
    return None


def _names_itself(function: Function, named: Node) -> bool:
    """`Other<N - 1>::run` is not a call of `This<N>::run`."""
    scope = named.child_by_field_name("scope")
    return _first_name(function, scope) == _class_name(function) if scope else not _class_name(function)


def _namesakes(function: Function, project: Project) -> list[Function]:
    """Its overloads and specialisations."""
    same_name = (it for it in project.device_functions if it.name == function.name and it != function)
    return [it for it in same_name if _class_name(it) == _class_name(function)]


def _class_of(function: Function) -> Node | None:
    return next((it for it in ancestors(function.node) if it.type in _SCOPES), None)


def _class_name(function: Function) -> bytes:
    holder = _class_of(function)
    named = function.declarator and function.declarator.child_by_field_name("declarator")
    return _first_name(
        function, holder.child_by_field_name("name") if holder else named and named.child_by_field_name("scope")
    )


def _first_name(function: Function, node: Node | None) -> bytes:
    return next(iter(NAME.findall(function.source.of(node))), b"")


def _parameters(function: Function) -> list[tuple[bytes, Node]]:
    """Each one's name, and its declaration."""
    listed = _field(function.declarator, "parameters").named_children if function.declarator else []
    names = (NAME.findall(function.source.of(it.child_by_field_name("declarator"))) for it in listed)
    return [
        (next((word for word in words if word != b"const"), b""), it) for words, it in zip(names, listed, strict=True)
    ]


def _returns_nothing(function: Function) -> bool:
    is_plain = bool(function.declarator and function.declarator.parent == function.node)
    return is_plain and function.source.of(function.node.child_by_field_name("type")) == b"void"


def _field(node: Node, name: str) -> Node:
    return node.child_by_field_name(name) or node
