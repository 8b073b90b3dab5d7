"""The `[check]` table of unstick.toml."""

import os
import tomllib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import asdict

from unstick.comparison.comparing import is_named
from unstick.errors import UsageError
from unstick.units import parse_bytes, parse_seconds

NAME = "unstick.toml"

_Count = Annotated[int, Meta(ge=0)]
_Factor = Annotated[float, Meta(ge=1)]


class KernelLimits(Struct, frozen=True, forbid_unknown_fields=True):
    block_size: Annotated[int, Meta(ge=1)] | None = None
    dynamic_shared: _Count | None = None
    max_registers: _Count | None = None
    min_occupancy: Annotated[float, Meta(ge=0, le=100)] | None = None  # percent
    max_spills: _Count | None = None  # bytes, stores and loads together
    max_stack: _Count | None = None


class Limits(KernelLimits, frozen=True, forbid_unknown_fields=True):
    baseline: str | None = None
    # A busy machine alone can make a compile take 1.7 times the CPU time.
    time_factor: _Factor = 2.0
    memory_factor: _Factor = 1.5
    max_compile_time: str | None = None
    max_compile_memory: str | None = None
    kernels: dict[str, KernelLimits] = {}  # by name or pattern; a later one wins

    def for_kernel(self, name: str) -> KernelLimits:
        values = {field: getattr(self, field) for field in KernelLimits.__struct_fields__}
        for pattern, limits in self.kernels.items():
            if is_named(name, pattern):
                values |= {field: value for field, value in asdict(limits).items() if value is not None}
        return KernelLimits(**values)

    @property
    def sets_a_limit(self) -> bool:
        tables = (self, *self.kernels.values())
        return any(
            name[:4] in ("max_", "min_") and value is not None for it in tables for name, value in asdict(it).items()
        )


class _File(Struct):
    check: Limits = Limits()


def find(directory: str) -> str | None:
    """In this folder or above it, as far as the top of a checkout."""
    for folder in (Path(directory), *Path(directory).parents):
        if (folder / NAME).is_file():
            return str(folder / NAME)
        if (folder / ".git").exists():
            break
    return None


def read(path: str) -> Limits:
    try:
        limits = msgspec.convert(tomllib.loads(Path(path).read_text("utf-8-sig")), _File).check
        parse_seconds(limits.max_compile_time or "1s")
        parse_bytes(limits.max_compile_memory or "1G")
    except (ValueError, msgspec.ValidationError, UsageError) as error:
        raise UsageError(f"{path}: {error}") from error
    baseline = limits.baseline and os.path.join(os.path.dirname(path), limits.baseline)
    return msgspec.structs.replace(limits, baseline=baseline)
