"""Moves scalar variables into arrays, one for each type, so that a loop or another function can reach them."""

import heapq
import re
from collections import defaultdict
from collections.abc import Iterable

from unstick.source.lexing import NAME
from unstick.source.scalars import Scalars


def unused_name(scalars: Scalars, wanted: bytes) -> bytes:
    while wanted in scalars.function.names or wanted in scalars.source.macros.definitions:
        wanted += b"_"
    return wanted


def movable(scalars: Scalars) -> set[bytes]:
    """Run-time values whose every use can read a copy. A jump could skip the code that makes the copy."""
    if scalars.function.names & {b"goto", b"case", b"asm", b"__asm__"}:
        return set()
    found: set[bytes] = set()
    for name, scalar in scalars.declared.items():
        value = scalars.source.of(scalar.value)
        is_real = scalar.type not in (b"int", b"unsigned", b"unsigned int", b"size_t", b"long")
        read = [word for word in NAME.findall(value) if word not in scalars.declared or word in found]
        # An integer may be a compile-time constant unless it plainly comes from memory or from a run-time value.
        if (
            name in scalars.values_only
            and read
            and (is_real or re.search(rb"[\[.]", value) or found.intersection(read))
        ):
            found.add(name)
    return found


class ValueArrays:
    def __init__(self, scalars: Scalars, lifetimes: Iterable[tuple[bytes, int, int]]) -> None:
        """Each lifetime is a name, the offset by which it needs a slot, and the offset of its last use."""
        self._scalars = scalars
        self.index: dict[bytes, int] = {}
        self._lengths: dict[bytes, int] = defaultdict(int)
        # A lambda can read a value long after the place where it is written.
        reusing = not re.search(rb"\]\s*(?:\(|\{|mutable)", scalars.source.of(scalars.function.body))
        taken: dict[bytes, list[tuple[int, int]]] = defaultdict(list)
        for name, first, last in sorted(lifetimes, key=lambda lifetime: lifetime[1]):
            kind = scalars.declared[name].type
            if reusing and taken[kind] and taken[kind][0][0] < first:
                self.index[name] = heapq.heappop(taken[kind])[1]
            else:
                self.index[name] = self._lengths[kind]
                self._lengths[kind] += 1
            heapq.heappush(taken[kind], (last, self.index[name]))

    @property
    def bytes_held(self) -> int:
        return sum(length * (8 if kind == b"double" else 4) for kind, length in self._lengths.items())

    def array_of(self, kind: bytes) -> bytes:
        return unused_name(self._scalars, kind.replace(b" ", b"_") + b"_values")

    def element(self, name: bytes) -> bytes:
        return b"%s[%d]" % (self.array_of(self._scalars.declared[name].type), self.index[name])

    def declarations(self) -> list[bytes]:
        return [b"%s %s[%d];" % (kind, self.array_of(kind), length) for kind, length in self._lengths.items()]
