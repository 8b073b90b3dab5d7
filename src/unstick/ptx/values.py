"""Works out loop counts from unoptimised PTX, following constants through registers, parameters and returns."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

from unstick.outline import COMPARISONS, counter_values
from unstick.ptx.module import CALL, Function, Text

_DEEPEST = 24

_ARITHMETIC: dict[bytes, Callable[[int, int], int]] = {
    b"add": operator.add,
    b"sub": operator.sub,
    b"mul": operator.mul,
    b"div": lambda a, b: a // (b or 1),
    b"shl": lambda a, b: a << min(max(b, 0), 63),
    b"shr": lambda a, b: a >> min(max(b, 0), 63),
    b"and": operator.and_,
    b"min": min,
    b"max": max,
}
_DEFINITION = re.compile(rb"^\s*([a-z][\w.]*)\s+(%\w+),([^;]*);", re.MULTILINE)
_TEST = re.compile(rb"setp\.(\w\w)\.[sub]\d+\s+%\w+,\s*([^,]+),\s*([^;,]+);")
_ARGUMENT = re.compile(rb"st\.param\.\w+\s+\[param(\d+)(?:\+0)?\],\s*([^;]+);")
_RETURNED = re.compile(rb"st\.param\.\w+\s+\[func_retval0(?:\+0)?\],\s*([^;]+);")
_PARAMETER = re.compile(rb"_param_(\d+)\]")
_INTEGER = re.compile(rb"-?\d{1,19}")

Definition = tuple[int, bytes, list[bytes]]  # where, operation, operands


class Values:
    """The counts are estimates, good for choosing what to try: the largest argument of any caller stands for all."""

    def __init__(self, text: Text, functions: list[Function]) -> None:
        self._text = text
        self._functions = {function.symbol: function for function in functions}
        self._definitions: dict[str, dict[bytes, list[Definition]]] = {}
        self._known: dict[tuple[str, bytes], int | None] = {}

    def trips(self, function: Function, start: int, end: int, tests_last: bool) -> int | None:
        """For the loop between two offsets. Loops around it must have been asked for first."""
        tests = _TEST.findall(self._text[start:end])
        for word, *operands in tests[-1:] if tests_last else tests[:1]:
            for side in (0, 1):
                counter = self._counter(function, operands[side], start, end)
                bound = self._value(function, operands[1 - side]) if counter else None
                if counter and bound is not None and (test := COMPARISONS.get(word)):
                    register, first, step = counter
                    if taken := counter_values(first, step, bound, test[side]):
                        # An inner loop that is bounded by this counter sees its middle value.
                        self._known[function.symbol, register] = taken[len(taken) // 2]
                    return len(taken) or None
        return None

    def is_constant(self, function: Function, operand: bytes) -> bool:
        """Whether it is a literal once the loops around it are unrolled."""
        source, _ = self._through_copies(function, operand.strip())
        return not source.startswith(b"%") or self._value(function, source) is not None

    def _counter(
        self, function: Function, operand: bytes, start: int, end: int
    ) -> tuple[bytes, int, Callable[[int], int]] | None:
        """A register that is set before the loop and stepped by a constant inside it."""
        register, definitions = self._through_copies(function, operand)
        if len(definitions) == 1 and definitions[0][1] in _ARITHMETIC and start < definitions[0][0] < end:
            register, definitions = self._through_copies(function, definitions[0][2][0])
        before = [operands for at, _, operands in definitions if at < start]
        inside = [operands for at, _, operands in definitions if start <= at < end]
        if not before or not inside:
            return None
        first = self._value(function, before[-1][0])
        _, steps = self._through_copies(function, inside[-1][0])
        if first is None or len(steps) != 1 or steps[0][1] not in _ARITHMETIC or len(steps[0][2]) != 2:
            return None
        operation, amount = _ARITHMETIC[steps[0][1]], self._value(function, steps[0][2][1])
        return None if amount is None else (register, first, lambda value: operation(value, amount))

    def _through_copies(self, function: Function, operand: bytes) -> tuple[bytes, list[Definition]]:
        if function.symbol not in self._definitions:
            table = self._definitions[function.symbol] = defaultdict(list)
            for match in _DEFINITION.finditer(self._text, function.body, function.end):
                operands = [part.strip() for part in match[3].split(b",")]
                table[match[2]].append((match.start(1), match[1].partition(b".")[0], operands))
        for _ in range(_DEEPEST):
            definitions = self._definitions[function.symbol].get(operand, [])
            if len(definitions) != 1 or definitions[0][1] not in (b"mov", b"cvt"):
                break
            operand = definitions[0][2][0]
        return operand, definitions

    def _value(self, function: Function, operand: bytes, depth: int = 0) -> int | None:
        operand, definitions = self._through_copies(function, operand.strip())
        if _INTEGER.fullmatch(operand):
            return int(operand)
        if operand == b"%SP":  # any address will do for the distance from an array's start to its end
            return 0
        key = (function.symbol, operand)
        if key not in self._known and len(definitions) == 1 and depth < _DEEPEST:
            self._known[key] = None  # recursion ends here
            self._known[key] = self._evaluate(function, definitions[0], depth + 1)
        return self._known.get(key)

    def _evaluate(self, function: Function, definition: Definition, depth: int) -> int | None:
        at, operation, operands = definition
        if operation in _ARITHMETIC and len(operands) == 2:
            left, right = (self._value(function, operand, depth) for operand in operands)
            return None if left is None or right is None else _ARITHMETIC[operation](left, right)
        if operation == b"ld" and (parameter := _PARAMETER.search(operands[0])):
            passed = self._arguments.get((function.symbol, parameter[1]), [])
            values = [self._value(caller, operand, depth) for caller, operand in passed]
            return max((value for value in values if value is not None), default=None)
        if operation == b"ld" and operands[0].startswith(b"[retval0"):
            call = CALL.search(self._text, self._text.rfind(b"\tcall", function.body, at), at)
            callee = self._functions.get(call[1].decode()) if call else None
            if callee and len(returned := _RETURNED.findall(self._text, callee.body, callee.end)) == 1:
                return self._value(callee, returned[0], depth)
        return None

    @cached_property
    def _arguments(self) -> dict[tuple[str, bytes], list[tuple[Function, bytes]]]:
        passed = defaultdict(list)
        for caller in self._functions.values():
            at = caller.body
            for call in CALL.finditer(self._text, caller.body, caller.end):
                for index, operand in _ARGUMENT.findall(self._text, at, call.start()):
                    passed[call[1].decode(), index].append((caller, operand))
                at = call.end()
        return passed
