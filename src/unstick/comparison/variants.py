"""The commands to compare: the user's own, with exactly one thing changed."""

import os
import shlex
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from unstick.errors import UsageError
from unstick.toolchains import launch, toolkits
from unstick.toolchains.base import Command
from unstick.toolchains.toolkits import Toolkit

_NO_FLAGS = "no added flags"


class Variant(Struct, frozen=True, eq=False):
    label: str
    command: Command
    last_stage: tuple[str, ...] = ()  # a ptxas that may be older than the PTX that it is given
    borrows_front_end: bool = False  # the release has only ptxas, which runs behind the command's own nvcc
    toolkit: Toolkit | None = None
    root: str = ""  # the folder that stands for `/`, where the files are those of a revision


def with_toolkit(command: Command, wanted: str) -> Variant:
    """`wanted` is a version or a path. The path may be that of any compiler, such as another clang."""
    _, program = toolkits.program_of(command.argv)
    toolkit = toolkits.resolve(wanted) if program in toolkits.PROGRAMS else None
    if toolkit and not toolkit.nvcc and program == "nvcc":
        return Variant(f"ptxas {wanted}", command, (toolkit.ptxas,), borrows_front_end=True, toolkit=toolkit)
    last_stage = (toolkit.ptxas,) if toolkit and program == "ptxas" else ()
    return Variant(wanted, toolkits.with_compiler(command, wanted), last_stage, toolkit=toolkit)


def own_toolkit(command: Command) -> Variant:
    if toolkits.program_of(command.argv)[1] not in toolkits.PROGRAMS:
        return Variant(command.argv[0], command)
    search_path = command.environment.get("PATH", os.defpath)
    toolkit = toolkits.at_path(launch.without_caches(list(command.argv), command.directory, search_path)[0])
    return Variant(toolkit.release, command, toolkit=toolkit)


def with_flags(base: Variant, flags: str | Sequence[str]) -> Variant:
    try:
        words = shlex.split(flags) if isinstance(flags, str) else list(flags)
    except ValueError as error:
        raise UsageError(f"cannot read the flags {flags!r}: {error}") from error
    command = replace(base.command, argv=(*base.command.argv, *words))
    return replace(base, label=shlex.join(words) or _NO_FLAGS, command=command)


def distinct(variants: Sequence[Variant]) -> list[Variant]:
    """The report refers to builds by their labels."""
    labels = [variant.label for variant in variants]
    return [
        replace(variant, label=f"{variant.label} ({repeats + 1})")
        if (repeats := labels[:at].count(variant.label))
        else variant
        for at, variant in enumerate(variants)
    ]
