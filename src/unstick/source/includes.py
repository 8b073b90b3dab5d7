"""Finds the headers of a source file, for compilers that cannot list them.

Their own macros are not known, so every branch counts, and so does any file name in an `#include` made by a macro.
"""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

_INCLUDE = re.compile(rb"^(?:\xef\xbb\xbf)?[ \t]*#[ \t]*include\b[ \t]*(.*)", re.MULTILINE)
_QUOTED = re.compile(rb'"([^"]+)"|<([^>]+)>')
_FILE_NAME = re.compile(rb"[\w-]+(?:\.\w+)+")
_DEFINED_NAME = re.compile(rb'#[ \t]*define[ \t]+(\w+)[ \t]+["<]([^">\n]+)[">]')


def included(sources: Iterable[str], folders: Sequence[str], directory: str, defines: dict[str, str]) -> list[str]:
    """The sources and all that they may include, spelled from `directory` as the compiler would spell them."""
    values = {name: value.strip('"<>') for name, value in defines.items()}
    folders = [*folders, *(value for value in values.values() if os.path.isdir(os.path.join(directory, value)))]
    found = list(sources)
    seen = {os.path.realpath(os.path.join(directory, path)) for path in found}
    for path in found:
        text = Path(directory, path).read_bytes()
        values |= {os.fsdecode(name): os.fsdecode(value) for name, value in _DEFINED_NAME.findall(text)}
        for name in (name for operand in _INCLUDE.findall(text) for name in _names(operand, values)):
            for candidate in (os.path.join(folder, name) for folder in (os.path.dirname(path), *folders)):
                real = os.path.realpath(os.path.join(directory, candidate))
                if real not in seen and os.path.isfile(os.path.join(directory, candidate)):
                    seen.add(real)
                    found.append(candidate)
    return found


def _names(operand: bytes, values: dict[str, str]) -> list[str]:
    if quoted := _QUOTED.match(operand):
        return [os.fsdecode(quoted[1] or quoted[2])]
    macros = [values[word] for word in re.findall(r"\w+", os.fsdecode(operand)) if word in values]
    below = [os.fsdecode(path) for path in re.findall(rb"/([\w./-]+)", operand)]
    return [*macros, *below, *map(os.fsdecode, _FILE_NAME.findall(operand))]
