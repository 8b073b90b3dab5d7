"""The scalar variables of a function, and how they are used. Generated code is little else."""

import bisect
import re
from collections import defaultdict
from functools import cached_property, lru_cache
from typing import NamedTuple

from tree_sitter import Node

from unstick.source.lexing import NAME, Token, tokens
from unstick.source.syntax import Function, Source, descendants

# They take their arguments by value, and have no effect but their result.
MATHS = re.compile(
    rb"_*(?:a?(?:sin|cos|tan)h?|atan2|sinpi|cospi|exp(?:2|10|m1)?|log(?:2|10|1p)?|pow|r?sqrt|r?cbrt|erfc?|[lt]gamma"
    rb"|hypot|fmod|fma|f?abs|f?min|f?max|floor|ceil|trunc|rint|round|copysign|[fd](?:add|sub|mul|div|sqrt|rcp)_r[nzud])f?"
)
_ARITHMETIC_TYPE = re.compile(rb"(?:(?:unsigned|signed|long|short|int|float|double|u?int\d+_t|size_t)\s*)+")
_OPERATORS = {b"+", b"-", b"*", b"/", b"%", b"<", b">", b"<=", b">=", b"==", b"!=", b"^", b"|"}
_ASSIGNMENTS = {b"=", b"+=", b"-=", b"*=", b"/=", b"%=", b"&=", b"|=", b"^=", b"<<=", b">>=", b"++", b"--"}
_MEMBER_ACCESS = {b".", b"->", b"::"}
EXPRESSIONS = ("declaration", "expression_statement", "return_statement", "lambda_expression")


class Scalar(NamedTuple):
    """A variable of arithmetic type that is declared alone, with a value."""

    name: bytes
    type: bytes
    statement: Node
    value: Node
    const: Node | None


def blocks(function: Function) -> list[Node]:
    return [function.body, *descendants(function.body, "compound_statement", stop=EXPRESSIONS)]


def declared_scalar(source: Source, statement: Node) -> Scalar | None:
    if statement.type != "declaration":
        return None
    *specifiers, declarator = statement.named_children
    name, value = declarator.child_by_field_name("declarator"), declarator.child_by_field_name("value")
    const = next((node for node in specifiers if source.of(node) == b"const"), None)
    kind = b" ".join(source.of(node) for node in specifiers if node != const)
    plain = name and name.type == "identifier" and value and value.type not in ("argument_list", "initializer_list")
    qualified = b"__" in source.text[source.lead_in(statement) : declarator.start_byte]
    if name and value and plain and not qualified and is_arithmetic(source, kind):
        return Scalar(source.of(name), kind, statement, value, const)
    return None


def is_arithmetic(source: Source, kind: bytes) -> bool:
    """Also through an alias or a macro, as in `typedef double real`."""
    if _ARITHMETIC_TYPE.fullmatch(kind):
        return True
    meanings = source.macros.aliases.get(kind) or [macro.body for macro in source.macros.definitions.get(kind, ())]
    return bool(meanings) and all(_ARITHMETIC_TYPE.fullmatch(meaning) for meaning in meanings)


class Scalars:
    def __init__(self, function: Function) -> None:
        self.source = function.source
        self.function = function
        found = [declared_scalar(self.source, node) for block in blocks(function) for node in block.named_children]
        self.by_statement = {scalar.statement: scalar for scalar in found if scalar}
        self.declared: dict[bytes, Scalar] = {}
        self._redeclared: set[bytes] = set()
        for scalar in sorted(self.by_statement.values(), key=lambda scalar: scalar.statement.start_byte):
            if self.declared.setdefault(scalar.name, scalar) is not scalar:
                self._redeclared.add(scalar.name)

    @cached_property
    def tokens(self) -> list[Token]:
        return list(tokens(self.source.code, self.function.body.start_byte, self.function.body.end_byte))

    def tokens_between(self, start: int, end: int) -> list[Token]:
        first, last = (bisect.bisect_left(self.tokens, at, key=lambda token: token.start) for at in (start, end))
        return self.tokens[first:last]

    @cached_property
    def uses(self) -> dict[bytes, list[Token]]:
        """Where each is named, apart from its declaration."""
        return self._scan[0]

    @cached_property
    def values_only(self) -> set[bytes]:
        """Those whose value alone is ever used. Nothing can tell their address or their constness, or change them."""
        hidden = set(
            re.findall(
                rb"\w+",
                self.source.macros.reach(
                    b" ".join({t.text for t in self.tokens} & self.source.macros.definitions.keys())
                ),
            )
        )
        return self.declared.keys() - self._scan[1] - self._redeclared - hidden

    @cached_property
    def _scan(self) -> tuple[dict[bytes, list[Token]], set[bytes]]:
        uses: dict[bytes, list[Token]] = defaultdict(list)
        doubtful: set[bytes] = set()
        by_value = [False]  # for each open bracket: whether all that stands in it is only read
        statement = 0
        listed = self.tokens
        for at in range(1, len(listed) - 1):
            before, token, after = listed[at - 1].text, listed[at], listed[at + 1].text
            if token.text == b"(" and before in (b"(", b",", b"?", b":", *_ASSIGNMENTS):
                by_value.append(by_value[-1] if by_value[1:] else _is_copied(listed[statement:at]))
            elif token.text == b"(":
                by_value.append(self._takes_values(before, listed[at - 2].text))
            elif token.text == b"[":  # a subscript, and not a lambda's captures
                by_value.append(before == b"]" or (bool(NAME.match(before)) and before != b"return"))
            elif token.text in (b")", b"]") and by_value[1:]:
                by_value.pop()
            elif token.text in (b";", b"{", b"}"):
                statement = at + 1
            elif (scalar := self.declared.get(token.text)) and before not in _MEMBER_ACCESS:
                if scalar.statement.start_byte <= token.start < scalar.value.start_byte:
                    continue
                uses[token.text].append(token)
                changed = after in _ASSIGNMENTS or before in (b"++", b"--", b"&")
                shadowed = token.start < scalar.statement.end_byte or (NAME.match(before) and before != b"return")
                read = before in _OPERATORS or after in _OPERATORS or by_value[-1]
                if changed or shadowed or not (read or (not by_value[1:] and _is_copied(listed[statement:at]))):
                    doubtful.add(token.text)
        return uses, doubtful

    def _takes_values(self, before: bytes, earlier: bytes) -> bool:
        """Whether the parenthesis after these tokens can only read what it holds."""
        if not NAME.match(before):
            return before in _OPERATORS - {b">"}
        known = MATHS.fullmatch(before) or _ARITHMETIC_TYPE.fullmatch(before) or before in (b"if", b"while")
        by_value = self._own_functions.get(before, bool(known))
        return by_value and earlier not in (b".", b"->") and before not in self.source.macros.definitions

    @cached_property
    def _own_functions(self) -> dict[bytes, bool]:
        """For each name that the file defines, whether no function of that name has a reference parameter."""
        by_value: dict[bytes, bool] = {}
        for function in self.source.functions:
            name = function.name.encode()
            by_value[name] = by_value.get(name, True) and b"&" not in self.source.of(function.declarator)
        return by_value


@lru_cache(maxsize=2)
def scalars_of(function: Function) -> Scalars:
    """Blame and several remedies ask about the same function, and a generated one takes a second to read."""
    return Scalars(function)


def _is_copied(before: list[Token]) -> bool:
    """Whether a statement that starts so returns or assigns a value, and binds no reference."""
    words = {token.text for token in before}
    return bool(words & {b"return", *_ASSIGNMENTS}) and not words & {b"&", b"&&", b"decltype"}
