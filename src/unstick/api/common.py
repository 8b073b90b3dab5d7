"""What the searches have in common."""

import os
from collections.abc import Callable, Sequence
from typing import TypedDict

from unstick.errors import UsageError
from unstick.toolchains import toolkits
from unstick.toolchains.base import Command
from unstick.trials import lookup
from unstick.trials.capture import capture
from unstick.trials.lab import Lab
from unstick.trials.options import Options

Compile = Sequence[str] | Command
Directory = str | os.PathLike[str]


class SearchOptions(TypedDict, total=False):
    """The fields of `trials.options.Options`, as keywords."""

    budget: float
    jobs: int | None
    scheduler: str | None
    max_time: float
    max_memory: float
    slow_time: float
    slow_memory: float
    toolkit: str | None
    progress: Callable[[str], None]


def as_command(command: Compile, directory: Directory) -> Command:
    if isinstance(command, str):
        raise UsageError("give the compile command as a list of words, not as one string")
    return lookup.resolved(command if isinstance(command, Command) else Command.here(command, directory))


def open_lab(command: Compile, directory: Directory, options: SearchOptions) -> Lab:
    settings = Options(**options)
    given = as_command(command, directory)
    return Lab(capture(toolkits.with_compiler(given, settings.toolkit) if settings.toolkit else given), settings)
