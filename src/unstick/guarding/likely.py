"""Names the kernels that a stopped stage was most likely working on, from its input alone and at once."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator

from unstick import names
from unstick.process.supervise import Stage
from unstick.ptx import module

# Past these sizes, length stands for weight.
_WEIGHED_PTX, _WEIGHED_PREPROCESSED, _WEIGHED_OWN_CODE = 6 << 20, 16 << 20, 800 << 10
_CHUNK, _LONGEST_HEADER, _SEARCH_SECONDS = 4 << 20, 20_000, 0.35
_NAMED = 3
_LINE_MARKER = re.compile(rb'\n# \d+ "([^"\n]*)"([ \d]*)')
_KERNEL = b"__attribute__((global))"
_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)")
_DEFINITION = re.compile(
    rb"\b(?!__|if\b|for\b|while\b|switch\b|constexpr\b|launch_bounds\b)([A-Za-z_]\w*)\s*\([^(){};]*\)[\w\s]*\{"
)


def likely_kernels(stage: Stage) -> list[str]:
    inputs = [word for word in stage.argv[1:] if word.endswith((".ptx", ".ii")) and os.path.isfile(word)]
    if not inputs:
        return []
    with module.mapped(inputs[0]) as text:
        weights = _in_ptx(text) if inputs[0].endswith(".ptx") else _in_preprocessed(text)
    ranked = weights.most_common(_NAMED)
    return [names.brief(names.readable(name)) for name, weight in ranked if weight >= ranked[0][1] / 4]


def _in_ptx(text: module.Text) -> Counter[str]:
    return Counter(module.kernel_weights(text)) if len(text) <= _WEIGHED_PTX else _by_length(text, b".entry", _ENTRY)


def _in_preprocessed(text: module.Text) -> Counter[str]:
    """The user's kernels, by the length of their text and of all that they call."""
    if len(text) > _WEIGHED_PREPROCESSED:
        return _by_length(text, _KERNEL, _DEFINITION)
    markers = list(_LINE_MARKER.finditer(text))
    ends = [*(marker.start() for marker in markers[1:]), len(text)]
    pieces = (
        text[m.end() : end] for m, end in zip(markers, ends, strict=False) if b"3" not in m[2] and b"/../" not in m[1]
    )
    own = b"".join(pieces)
    if len(own) > _WEIGHED_OWN_CODE:
        return _by_length(own, _KERNEL, _DEFINITION)
    definitions = list(_DEFINITION.finditer(own))
    sizes: Counter[bytes] = Counter()
    kernels: Counter[str] = Counter()
    for before, definition, after in zip([None, *definitions], definitions, [*definitions[1:], None], strict=False):
        body = own[definition.end() : after.start() if after else len(own)]
        callees = re.findall(rb"(\w+)(?:<[^<>()]*>)?\(", body)
        weight = (len(body) + sum(sizes[callee] for callee in callees)) * 8 ** min(body.count(b"#pragma unroll"), 4)
        sizes[definition[1]] += weight
        if _KERNEL in own[max(before.end() if before else 0, definition.start() - 400) : definition.start()]:
            kernels[definition[1].decode()] = weight
    return kernels


def _by_length(text: module.Text, marker: bytes, naming: re.Pattern[bytes]) -> Counter[str]:
    """A kernel counts with the functions between it and the kernel before, which it most likely calls."""
    lengths: Counter[int] = Counter()
    starts = list(_find_in_time(text, marker))
    before = 0
    for start, following in zip(starts, [*starts[1:], len(text)], strict=False):
        closing = text.find(b"\n}", start, min(following, start + _CHUNK // 4))
        end = following if closing < 0 else closing
        lengths[start], before = end - before, end
    found = ((naming.search(text, at, at + _LONGEST_HEADER), length) for at, length in lengths.most_common(_NAMED))
    return Counter({name[1].decode(): length for name, length in reversed(list(found)) if name})


def _find_in_time(text: module.Text, word: bytes) -> Iterator[int]:
    """Gives up on the rest of a file that is too long. It searches copies, which is faster than the mapping."""
    deadline = time.monotonic() + _SEARCH_SECONDS
    for offset in range(0, len(text), _CHUNK):
        chunk = text[offset : offset + _CHUNK + len(word) - 1]
        at = -1
        while (at := chunk.find(word, at + 1)) >= 0:
            yield offset + at
        if time.monotonic() > deadline and offset >= 16 * _CHUNK:
            return
