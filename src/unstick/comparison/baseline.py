"""The file that `check` holds a compile to. Users commit it, so it has one kernel a line and no path of a machine."""

import itertools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from unstick import storage
from unstick.comparison.records import Build, Launch, Resources
from unstick.errors import UsageError
from unstick.units import MB

DEFAULT_NAME = "unstick-baseline.json"

_SCHEMA = 1
_NAME_OUTPUTS = ("-o", "--output-file", "-MF", "-MT", "--dependency-output", "--dependency-target-name")


class StoredKernel(Struct, frozen=True, omit_defaults=True):
    name: str
    arch: str
    registers: int
    occupancy: float | None = None  # for the reader; it is worked out anew
    spill_stores: int = 0
    spill_loads: int = 0
    callee_spills: int = 0
    stack: int = 0
    shared: int = 0
    barriers: int = 0
    max_threads: int | None = None
    scalar_registers: int | None = None
    waves: int | None = None
    source: str | None = None  # where the compile has several


_SHARED_FIELDS = [name for name in StoredKernel.__struct_fields__ if name not in ("occupancy", "source")]


class StoredCompile(Struct, frozen=True, omit_defaults=True, kw_only=True):
    source: str  # relative to the baseline's folder
    flags: str
    compiler: str
    machine: str
    compile_seconds: float
    compile_megabytes: int
    block_size: int | None = None
    dynamic_shared: int = 0
    kernels: list[StoredKernel]


class _Header(Struct):
    schema: int


class _File(Struct):
    compiles: list[StoredCompile]


def read(path: str) -> list[StoredCompile]:
    left = "It was left as it is"
    try:
        content = json.loads(Path(path).read_bytes())
        if (schema := msgspec.convert(content, _Header).schema) > _SCHEMA:
            raise UsageError(f"{path} is from a newer unstick (format {schema}); upgrade to use it. {left}")
        return msgspec.convert(content, _File).compiles
    except (ValueError, msgspec.ValidationError) as error:
        advice = "restore it or settle its merge conflict, or delete it and run with --update"
        raise UsageError(f"{path} is damaged, or is not a baseline ({error}). {left}: {advice}") from error


def write(path: str, compiles: Sequence[StoredCompile]) -> None:
    entries = []
    for stored in sorted(compiles, key=lambda it: (it.source, it.flags)):
        fields = msgspec.to_builtins(stored)
        kernels = ",".join(f"\n        {json.dumps(kernel)}" for kernel in fields.pop("kernels"))
        lines = [f'      "{name}": {json.dumps(value)},\n' for name, value in fields.items()]
        entries.append(f'\n    {{\n{"".join(lines)}      "kernels": [{kernels}\n      ]\n    }}')
    storage.write_output(path, f'{{\n  "schema": {_SCHEMA},\n  "compiles": [{",".join(entries)}\n  ]\n}}\n'.encode())


def stored(build: Build, sources: Sequence[str], directory: str, folder: str, launch: Launch) -> StoredCompile:
    """`folder` is the baseline's."""
    kernels = [
        StoredKernel(
            **{name: getattr(kernel, name) for name in _SHARED_FIELDS},
            occupancy=kernel.occupancy.percent if kernel.occupancy else None,
            source=os.path.relpath(kernel.source, folder) if sources[1:] else None,
        )
        for kernel in build.kernels
    ]
    return StoredCompile(
        source=" ".join(os.path.relpath(source, folder) for source in sources),
        flags=portable_flags(build.command, sources, directory, folder),
        compiler=f"{os.path.basename(build.command[0])} {build.compiler_version}",
        machine=build.machine,
        compile_seconds=round(build.seconds, 1),
        compile_megabytes=round(build.memory / MB),
        block_size=launch.block_size,
        dynamic_shared=launch.dynamic_shared,
        kernels=kernels,
    )


def restored(kernel: StoredKernel, only_source: str, folder: str) -> Resources:
    source = os.path.normpath(os.path.join(folder, kernel.source)) if kernel.source else only_source
    return Resources(**{name: getattr(kernel, name) for name in _SHARED_FIELDS}, symbol="", source=source)


def portable_flags(argv: Sequence[str], sources: Sequence[str], directory: str, folder: str) -> str:
    """Without the sources and outputs, and the same in any checkout."""
    words = [
        _within(_within(word, folder, "."), os.path.expanduser("~"), "~")
        for before, word in itertools.pairwise(argv)
        if before not in _NAME_OUTPUTS
        and word.partition("=")[0] not in _NAME_OUTPUTS
        and os.path.realpath(os.path.join(directory, word)) not in sources
    ]
    return " ".join(words)


def _within(word: str, folder: str, shorthand: str) -> str:
    return re.sub(rf"{re.escape(folder)}(?=[/,]|$)", shorthand, word)
