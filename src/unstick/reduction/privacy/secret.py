"""A part of the original, and what stands in for it."""

import itertools
import math
import random
import re
import struct
from collections.abc import Collection, Iterable
from typing import NamedTuple

from unstick.reduction.tokens import NUMBER, WORD, edit, edited
from unstick.source.edits import Edit

_PREFIXES = {
    "function": ("f", "fn", "func"),
    "type": ("T", "Ty", "Type"),
    "value": ("v", "u", "var"),
}
_INTEGER = re.compile(rb"(0[xX][0-9a-fA-F]+|0[bB][01]+|\d+)([uUlLzZ]*)")
_FLOAT = re.compile(rb"((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|0[xX][0-9a-fA-F.]+[pP][-+]?\d+)([fFlLhH]?|f16|f32|f64)")
_LARGEST_SIZE = 1 << 20  # a smaller integer may be a size, whose magnitude matters


class Secret(NamedTuple):
    kind: str
    label: bytes  # what --keep takes
    edits: tuple[Edit, ...]


class Aliases:
    """Stand-ins depend on the order in which things are met, never on what they stand for, and are all new."""

    def __init__(self, original: bytes, names: dict[bytes, bytes] | None = None) -> None:
        words = set(WORD.findall(original))
        self.prefixes = {role: _unused(choices, words) for role, choices in _PREFIXES.items()}
        self.names = names or {}
        self._alias = re.compile(rb"((%s)\d+)(?:_\d*)?" % b"|".join(self.prefixes.values()))
        self._values = {value_of(number) for number in set(re.findall(rb"(?<!\w)" + NUMBER, original))}
        self._numbers: dict[bytes, bytes] = {}
        self._taken: set[float | None] = set(self._values)
        self._serial = itertools.count(101)

    def is_alias(self, word: bytes) -> bool:
        return bool(self._alias.fullmatch(word))

    def name(self, original: bytes, role: str = "value") -> bytes:
        if original not in self.names:
            self.names[original] = b"%s%d" % (self.prefixes[role], len(self.names) + 1)
        return self.names[original]

    def renumbered(self, text: bytes, spans: Iterable[tuple[int, int]]) -> tuple[bytes, dict[bytes, bytes]]:
        """The text with the aliases in these spans counted from 1, and the original of each."""
        counters = {prefix: itertools.count(1) for prefix in self.prefixes.values()}
        new: dict[bytes, bytes] = {}
        edits = []
        for start, end in sorted(spans):
            if match := self._alias.fullmatch(text, start, end):
                if match[1] not in new:
                    new[match[1]] = b"%s%d" % (match[2], next(counters[match[2]]))
                edits.append(edit(*match.span(1), new[match[1]]))
        return edited(text, edits), {new[alias]: original for original, alias in self.names.items() if alias in new}

    def number(self, spelled: bytes) -> bytes | None:
        """None for a number that is commonplace, or is none of the original's."""
        value = value_of(spelled)
        if value is None:
            return b"1"
        if value not in self._values or not is_distinctive(value):
            return None
        if spelled not in self._numbers:
            self._numbers[spelled] = self._stand_in(spelled.replace(b"'", b""), value)
        return self._numbers[spelled]

    def _stand_in(self, spelled: bytes, value: float) -> bytes:
        integer = _INTEGER.fullmatch(spelled)
        if not integer:
            fraction = self._first_free(serial / 100 for serial in self._serial)
            if spelled[:2].lower() in (b"0f", b"0d"):
                return spelled[:2] + _bits(fraction, len(spelled) - 2)
            return b"%.2f%s" % (fraction, match[2] if (match := _FLOAT.fullmatch(spelled)) else b"")
        if value >= _LARGEST_SIZE:
            width = int(value).bit_length()
            drawn = (random.Random(serial).getrandbits(width) | 1 << width - 1 | 1 for serial in self._serial)
            return b"%#x%s" % (int(self._first_free(drawn)), integer[2])
        step = 10 ** (len(str(value)) - 2)
        return b"%d%s" % (self._first_free(itertools.count(math.ceil(value / step) * step)), integer[2])

    def _first_free(self, values: Iterable[float]) -> float:
        value = next(value for value in values if value not in self._taken)
        self._taken.add(value)
        return value


def value_of(spelled: bytes) -> float | None:
    """Of a literal of C++ or PTX."""
    spelled = spelled.replace(b"'", b"")
    if match := _INTEGER.fullmatch(spelled):
        return int(match[1], 8 if re.fullmatch(rb"0[0-7]+", match[1]) else 10 if match[1].isdigit() else 0)
    if match := _FLOAT.fullmatch(spelled):
        return float.fromhex(match[1].decode()) if match[1][:2].lower() == b"0x" else float(match[1])
    if match := re.fullmatch(rb"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})", spelled):
        (value,) = struct.unpack(">f" if match[1] else ">d", bytes.fromhex(spelled[2:].decode()))
        return abs(float(f"{value:.7g}" if match[1] else value)) if math.isfinite(value) else 0.0
    return None


def is_distinctive(value: float) -> bool:
    """All but powers of two and their triples, masks, and numbers of one or two digits times a modest power of ten."""
    if not value or math.isinf(value) or math.frexp(value)[0] in (0.5, 0.75):
        return False
    if isinstance(value, int) and (set(f"{value:x}") <= {"0", "f"} or value & (value + 1) == 0):
        return False
    return float(f"{value:.1e}" if 1e-6 < value < 1e9 else f"{value:.0e}") != value


def _bits(value: float, digits: int) -> bytes:
    return struct.pack(">f" if digits == 8 else ">d", value).hex().upper().encode()


def _unused(choices: tuple[str, ...], words: Collection[bytes]) -> bytes:
    taken = {match[1] for word in words if (match := re.fullmatch(rb"([A-Za-z]+)\d+(?:_\d*)?", word))}
    longer = (choices[-1] + "x" * count for count in itertools.count(1))
    return next(prefix for choice in itertools.chain(choices, longer) if (prefix := choice.encode()) not in taken)
