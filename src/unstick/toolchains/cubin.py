"""Reads each function's size, identity and launch bounds from a cubin.

It touches only the section table and a few small sections, since it runs in every trial and a file can hold
thousands of kernels.
"""

import hashlib
import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATIONS = {4: struct.Struct("<QIIq"), 9: struct.Struct("<QII")}  # SHT_RELA and SHT_REL
_SYMBOL_TABLE, _FUNCTION = 2, 2
_CODE = ".text."
# Attributes in a function's .nv.info section.
_SIZED, _MAX_THREADS, _REQUIRED_THREADS, _BARRIERS = 0x04, 0x05, 0x10, 0x4C


class Code(NamedTuple):
    size: int  # with the functions that it calls
    digest: str
    symbol_index: int
    max_threads: int | None
    barriers: int
    callees: frozenset[str]  # those that have a section of their own, as in relocatable or debug code


class _Section(NamedTuple):
    kind: int
    flags: int
    link: int
    info: int
    content: memoryview


def read_functions(image: bytes) -> dict[str, Code]:
    """By symbol. Empty for anything but a 64-bit ELF file."""
    if not image.startswith(b"\x7fELF\x02"):
        return {}
    ordered = _sections(image)
    sections = dict(ordered)
    table = next(section for section in sections.values() if section.kind == _SYMBOL_TABLE)
    strings = bytes(ordered[table.link][1].content)
    functions = {
        index: name
        for index, (at, kind, *_) in enumerate(_SYMBOL.iter_unpack(table.content))
        if kind & 15 == _FUNCTION and _CODE + (name := _string(strings, at)) in sections
    }
    calls: dict[str, dict[str, None]] = {name: {} for name in functions.values()}
    for section in sections.values():
        if section.kind in _RELOCATIONS and (caller := ordered[section.info][0].removeprefix(_CODE)) in calls:
            entries = sorted(_RELOCATIONS[section.kind].iter_unpack(section.content))
            calls[caller] |= {functions[entry[2]]: None for entry in entries if entry[2] in functions}
    return {name: _code(name, index, calls, sections) for index, name in functions.items()}


def _code(name: str, index: int, calls: dict[str, dict[str, None]], sections: dict[str, _Section]) -> Code:
    reached = [name]
    for caller in reached:
        reached += [callee for callee in calls[caller] if callee not in reached]
    digest = hashlib.sha256()
    for function in reached:
        # Literals that do not fit in an instruction are in the function's own constant bank.
        for part in (_CODE + function, f".nv.constant2.{function}"):
            digest.update(sections[part].content if part in sections else b"")
    info = sections.get(f".nv.info.{name}")
    attributes = dict(_attributes(info.content)) if info else {}
    bounds = attributes.get(_REQUIRED_THREADS) or attributes.get(_MAX_THREADS)
    in_flags = sections[_CODE + name].flags >> 20 & 0x1F  # where releases before 12.8 put the barriers
    return Code(
        size=sum(len(sections[_CODE + function].content) for function in reached),
        digest=digest.hexdigest()[:16],
        symbol_index=index,
        max_threads=math.prod(struct.unpack("<3I", bounds)) if bounds else None,
        barriers=attributes[_BARRIERS][0] if _BARRIERS in attributes else in_flags,
        callees=frozenset(reached[1:]),
    )


def _sections(image: bytes) -> list[tuple[str, _Section]]:
    (start,) = struct.unpack_from("<Q", image, 0x28)
    count, names_index = struct.unpack_from("<HH", image, 0x3C)
    # With over 65,279 sections these two move into the first header.
    first = _SECTION.unpack_from(image, start)
    count, names_index = count or first[5], first[6] if names_index == 0xFFFF else names_index
    view = memoryview(image)
    headers = list(_SECTION.iter_unpack(view[start : start + count * _SECTION.size]))
    names = image[headers[names_index][4] :][: headers[names_index][5]]
    return [
        (_string(names, name), _Section(kind, flags, link, info, view[offset : offset + size]))
        for name, kind, flags, _, offset, size, link, info, _, _ in headers
    ]


def _attributes(content: memoryview) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while at + 4 <= len(content):
        form, attribute, size = struct.unpack_from("<BBH", content, at)
        yield attribute, content[at + 4 : at + 4 + size] if form == _SIZED else content[at + 2 : at + 4]
        at += 4 + size * (form == _SIZED)


def _string(table: bytes, at: int) -> str:
    return table[at : table.index(0, at)].decode(errors="replace")
