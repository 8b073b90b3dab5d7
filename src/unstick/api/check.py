import os
from typing import Unpack

from unstick.api.common import Compile, Directory, SearchOptions, as_command
from unstick.comparison import baseline as baseline_file
from unstick.comparison import limits as limits_file
from unstick.comparison.bench import Bench
from unstick.comparison.checking import Checker, CheckReport
from unstick.comparison.records import Launch
from unstick.errors import UsageError
from unstick.toolchains import toolkits
from unstick.trials import compile_commands as database
from unstick.trials.options import Options

_BUDGET_PER_COMPILE = 3600  # a check has no partial answer, so by default it waits


def check(
    command: Compile = (),
    directory: Directory = ".",
    *,
    compile_commands: Directory | None = None,
    baseline: Directory | None = None,
    update: bool = False,
    config: Directory | None = None,
    block_size: int | None = None,
    dynamic_shared: int = 0,
    **options: Unpack[SearchOptions],
) -> CheckReport:
    """Holds one compile, or every GPU compile of a compile_commands.json, to a baseline and to unstick.toml.

    With `update` it writes the baseline. A baseline that cannot be read is never overwritten.
    """
    if bool(command) == bool(compile_commands):
        raise UsageError("give either a compile command after --, or --compile-commands FILE")
    commands = database.read(compile_commands) if compile_commands else [as_command(command, directory)]
    if not commands:
        raise UsageError(f"{compile_commands} holds no GPU compile")
    settings = Options(**({"budget": _BUDGET_PER_COMPILE * len(commands)} | options))
    if settings.toolkit:
        commands = [toolkits.with_compiler(it, settings.toolkit) for it in commands]
    config = config or limits_file.find(os.path.realpath(directory))
    limits = limits_file.read(os.fspath(config)) if config else limits_file.Limits()
    named = os.fspath(baseline) if baseline else limits.baseline
    path = named or os.path.join(os.path.dirname(config) if config else directory, baseline_file.DEFAULT_NAME)
    path = os.path.abspath(path)
    if update and not os.access(os.path.dirname(path), os.W_OK):
        raise UsageError(f"cannot write a baseline at {path}")
    has_baseline = update or os.path.exists(path)
    if not has_baseline and (named or not limits.sets_a_limit):
        raise UsageError(f"there is no baseline at {path}. Make it with --update, and commit it")
    with Bench(settings, Launch(block_size, dynamic_shared)) as bench:
        return Checker(bench, limits, path if has_baseline else None, update).check(commands, bool(compile_commands))
