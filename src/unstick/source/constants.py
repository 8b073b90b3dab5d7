"""Works out integer expressions of literals, macros and constants."""

import ast
import operator
import re
from collections.abc import Callable
from functools import cache

from unstick.source.syntax import Project

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: a // (b or 1),
    ast.LShift: lambda a, b: a << min(abs(b), 62),
}


class Constants:
    def __init__(self, project: Project, defines: dict[bytes, bytes]) -> None:
        self._project, self._defines = project, defines
        self._meaning = cache(self._find_meaning)

    def evaluate(self, text: bytes, depth: int = 0) -> int | None:
        try:
            return self._value(ast.parse(re.sub(rb"(?<=\d)[uUlL]+\b|'", b"", text).strip(), mode="eval").body, depth)
        except SyntaxError, ValueError, RecursionError:
            return None

    def _value(self, node: ast.expr, depth: int) -> int | None:
        match node:
            case ast.Constant(value=int(value)):
                return value
            case ast.BinOp(left, operation, right) if type(operation) in _OPERATORS:
                a, b = self._value(left, depth), self._value(right, depth)
                return None if a is None or b is None else _OPERATORS[type(operation)](a, b)
            case ast.Name(id=name) if depth < 8:
                return self.evaluate(self._meaning(name.encode()), depth + 1)
        return None

    def _find_meaning(self, name: bytes) -> bytes:
        if name in self._defines:
            return self._defines[name]
        if macros := self._project.macros.definitions.get(name):
            return macros[0].body
        constant = re.compile(rb"\b(?:const|constexpr|enum)\b[^;()]*?\b%s\s*=([^;,}]+)" % name)
        found = (constant.search(source.code) for source in self._project.own_sources if name in source.text)
        return next((match[1] for match in found if match), b"")
