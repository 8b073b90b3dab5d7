"""Reads the cross-reference listing of the EDG front end, which cudafe++ and cicc are built on.

The listing is written as the front end goes, so one that is cut off still shows what was being instantiated.
"""

import os
import re
from collections import Counter
from collections.abc import Callable

from unstick.outline import Place
from unstick.ptx.module import mapped
from unstick.toolchains.base import Instances

_INSTANTIATION = re.compile(rb"\t([^\t\n]+)\tT\t([^\t\n]+)\t(\d+)\t")
_KEPT = 20


def read_instances(listing: str, original: Callable[[str], str]) -> list[Instances]:
    """The templates with the most instances."""
    counts: Counter[tuple[bytes, bytes]] = Counter()
    first: dict[tuple[bytes, bytes], bytes] = {}
    if os.path.exists(listing):
        with mapped(listing) as text:
            for name, file, line in (match.groups() for match in _INSTANTIATION.finditer(text)):
                counts[file, line] += 1
                first.setdefault((file, line), name)
    return [
        Instances(
            (name := os.fsdecode(first[file, line])).partition("<")[0],
            Place(original(os.fsdecode(file)), int(line)),
            count,
            name[:400],
        )
        for (file, line), count in counts.most_common(_KEPT)
    ]
