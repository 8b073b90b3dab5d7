"""Works out loop counts from unoptimised IR, where each variable is a stack slot that is stored to and loaded from."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

from unstick.llvm.module import CALL, Function, Module
from unstick.outline import COMPARISONS, counter_values

_DEEPEST = 24

_OPERATIONS: dict[bytes, Callable[[int, int], int]] = {
    b"add": operator.add,
    b"sub": operator.sub,
    b"mul": operator.mul,
    b"and": operator.and_,
    b"shl": lambda value, by: value << by % 64,
    **dict.fromkeys((b"lshr", b"ashr"), lambda value, by: value >> by % 64),
    **dict.fromkeys((b"sdiv", b"udiv"), lambda value, by: value // (by or 1)),
}
_CONVERSIONS = (b"sext", b"zext", b"trunc", b"addrspacecast", b"bitcast")
_OPERAND = re.compile(rb"(%[\w.]+|(?<= )-?\d+)(?=[,)]| to |$)")
_ATTRIBUTES = re.compile(rb", (?:align|!).*|addrspace\(\d+\)")
_TYPED_INTEGER = re.compile(rb"\s*i\d+ (?:\w+ )*(%[\w.]+|-?\d+)")


def operands(instruction: bytes) -> list[bytes]:
    return _OPERAND.findall(_ATTRIBUTES.sub(b"", instruction))


class Frame:
    """What one function defines and stores."""

    def __init__(self, module: Module, function: Function) -> None:
        self.function = function
        self.lines = module.lines(function)
        pairs = (line[2:].partition(b" = ") for line in self.lines if line.startswith(b"  %"))
        self.definitions = {name: instruction for name, _, instruction in pairs}

    @cached_property
    def stores(self) -> dict[bytes, list[tuple[int, bytes]]]:
        """For each slot, where an integer is stored in it, and which."""
        stores = defaultdict(list)
        for at, line in enumerate(self.lines):
            if line.startswith(b"  store i") and len(found := operands(line)) == 2:
                stores[self.unconverted(found[1])].append((at, found[0]))
        return stores

    def unconverted(self, operand: bytes) -> bytes:
        while (instruction := self.definitions.get(operand, b"")).startswith(_CONVERSIONS):
            operand = (operands(instruction) or [b""])[-1]
        return operand

    def is_variable(self, address: bytes) -> bool:
        return self.definitions.get(self.unconverted(address), b"").startswith(b"alloca")

    def parts(self, operand: bytes) -> tuple[bytes, list[bytes]]:
        """The operation that makes it, and what from."""
        instruction = self.definitions.get(self.unconverted(operand), b"")
        return instruction.partition(b" ")[0], operands(instruction)

    def slot_of(self, operand: bytes) -> bytes | None:
        operation, sources = self.parts(operand)
        return self.unconverted(sources[-1]) if operation == b"load" and sources else None


class Values:
    """The counts are estimates, good for choosing what to try: the largest argument of any caller stands for all."""

    def __init__(self, frames: dict[str, Frame]) -> None:
        self._frames = frames
        self._known: dict[tuple[str, bytes], int | None] = {}

    def trips(self, frame: Frame, first: int, last: int) -> int | None:
        """For the loop between two lines. Loops around it must have been asked for first."""
        tests = [line.partition(b"icmp ")[2] for line in frame.lines[first:last] if b" = icmp " in line]
        tests_last = frame.lines[last].startswith(b"  br i1")  # as a `do` does
        for test in tests[-1:] if tests_last else tests[:1]:
            compare, sides = COMPARISONS.get(test.split()[0][-2:]), operands(test)
            for side in (0, 1) if len(sides) == 2 else ():
                counter = self._counter(frame, sides[side], first, last)
                bound = self._value(frame, sides[1 - side]) if counter else None
                if compare and counter and bound is not None:
                    slot, start, step = counter
                    if taken := counter_values(start, step, bound, compare[side]):
                        # An inner loop that is bounded by this counter sees its middle value.
                        self._known[frame.function.symbol, slot] = taken[len(taken) // 2]
                    return len(taken) or None
        return None

    def _counter(
        self, frame: Frame, operand: bytes, first: int, last: int
    ) -> tuple[bytes, int, Callable[[int], int]] | None:
        """A variable that is set before the loop and stepped by a constant inside it."""
        operation, sources = frame.parts(operand)
        slot = frame.slot_of(sources[0] if operation in _OPERATIONS and sources else operand)
        stores = frame.stores.get(slot or b"", [])
        before = [value for at, value in stores if at < first]
        inside = [value for at, value in stores if first <= at <= last]
        if not slot or not before or not inside:
            return None
        operation, sources = frame.parts(inside[-1])
        if operation not in _OPERATIONS or len(sources) != 2 or frame.slot_of(sources[0]) != slot:
            return None
        start, amount = self._value(frame, before[-1]), self._value(frame, sources[1])
        if start is None or amount is None:
            return None
        return slot, start, lambda value: _OPERATIONS[operation](value, amount)

    def _value(self, frame: Frame, operand: bytes, depth: int = 0) -> int | None:
        operand = frame.slot_of(operand) or frame.unconverted(operand)
        if not operand.startswith(b"%"):
            return int(operand) if operand else None
        key = (frame.function.symbol, operand)
        if key not in self._known and depth < _DEEPEST:
            self._known[key] = None  # recursion ends here
            sources = [self._value(*source, depth + 1) for source in self._sources(frame, operand)]
            known = [value for value in sources if value is not None]
            if combine := _OPERATIONS.get(frame.parts(operand)[0]):
                self._known[key] = combine(*known) if len(known) == 2 else None
            else:
                self._known[key] = max(known, default=None)
        return self._known.get(key)

    def _sources(self, frame: Frame, operand: bytes) -> list[tuple[Frame, bytes]]:
        operation, sources = frame.parts(operand)
        if operation in _OPERATIONS:
            return [(frame, source) for source in sources]
        if operation == b"alloca":
            stores = frame.stores.get(operand, [])
            return [(frame, value) for _, value in stores if len(stores) == 1]
        if not operation:
            return self._arguments.get((frame.function.symbol, operand), [])
        called = CALL.search(frame.definitions[operand])
        callee = self._frames.get(called[1].decode()) if called else None
        returns = [operands(line) for line in callee.lines if line.startswith(b"  ret i")] if callee else []
        return [(callee, value) for found in returns for value in found if callee]

    @cached_property
    def _arguments(self) -> dict[tuple[str, bytes], list[tuple[Frame, bytes]]]:
        """The integers that are passed to each parameter, which clang numbers from %0."""
        passed = defaultdict(list)
        for frame in self._frames.values():
            for line in frame.lines:
                if b"call " in line and (called := CALL.search(line)) and called[1].decode() in self._frames:
                    for index, argument in enumerate(line[called.end() :].split(b",")):
                        if integer := _TYPED_INTEGER.match(argument):
                            passed[called[1].decode(), b"%%%d" % index].append((frame, integer[1]))
        return passed
