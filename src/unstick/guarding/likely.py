"""Names the kernels that a stopped stage was most likely working on, from its input alone and at once."""

import os
import re
from collections import Counter

from unstick import names
from unstick.process.supervise import Stage
from unstick.ptx import module

_WEIGHED_BYTES = 12 << 20  # in a larger file, length stands for weight
_READ_BYTES = 600 << 10
_NAMED = 3
_LINE_MARKER = re.compile(rb'\n# \d+ "([^"\n]*)"([ \d]*)')
_KERNEL = re.compile(rb"__attribute__\(\(global\)\)")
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
    if len(text) <= _WEIGHED_BYTES:
        return Counter(module.kernel_weights(text))
    return Counter({it.symbol: it.end - it.start for it in module.functions(text) if it.is_kernel})


def _in_preprocessed(text: module.Text) -> Counter[str]:
    """The user's kernels, by the length of their text and of all that they call."""
    markers = list(_LINE_MARKER.finditer(text))
    ends = [*(marker.start() for marker in markers[1:]), len(text)]
    pieces = (
        text[m.end() : end] for m, end in zip(markers, ends, strict=False) if b"3" not in m[2] and b"/../" not in m[1]
    )
    own = b"".join(pieces)[-_READ_BYTES * 8 :]
    definitions = list(_DEFINITION.finditer(own))
    sizes: Counter[bytes] = Counter()
    kernels: Counter[str] = Counter()
    for before, definition, after in zip([None, *definitions], definitions, [*definitions[1:], None], strict=False):
        body = own[definition.end() : after.start() if after else len(own)]
        callees = re.findall(rb"(\w+)(?:<[^<>()]*>)?\(", body[:_READ_BYTES])
        weight = (len(body) + sum(sizes[callee] for callee in callees)) * 8 ** min(body.count(b"#pragma unroll"), 4)
        sizes[definition[1]] += weight
        if _KERNEL.search(own, max(before.end() if before else 0, definition.start() - 400), definition.start()):
            kernels[definition[1].decode()] = weight
    return kernels
