import os
import tempfile
from collections.abc import Sequence
from typing import Unpack

from unstick.api.common import Compile, Directory, SearchOptions, as_command
from unstick.comparison import comparing, revisions, variants
from unstick.comparison.bench import Bench
from unstick.comparison.records import Axis, CompareReport, Launch
from unstick.comparison.variants import Variant
from unstick.errors import UsageError
from unstick.remedies.running import Runner
from unstick.toolchains import installing
from unstick.toolchains import toolkits as known_toolkits
from unstick.toolchains.base import Command
from unstick.trials.options import Options


def compare(
    command: Compile,
    directory: Directory = ".",
    *,
    toolkits: Sequence[str] = (),
    flags: Sequence[str | Sequence[str]] = (),
    revisions: Sequence[str] = (),
    bisect: bool = False,
    install: bool = False,
    kernel: str | None = None,
    lines: bool | None = None,
    block_size: int | None = None,
    dynamic_shared: int = 0,
    run: str | None = None,
    time_pattern: str | None = None,
    tolerance: float = 1e-6,
    **options: Unpack[SearchOptions],
) -> CompareReport:
    """Builds the same code with several toolkits, sets of flags or git revisions, and says what changed.

    One value is compared with the command as it is. With none, the report is of that command alone.
    """
    if any(isinstance(values, str) for values in (toolkits, flags, revisions)):
        raise UsageError("give toolkits, flags and revisions as lists")
    settings = Options(**options)
    given = as_command(command, directory)
    given = known_toolkits.with_compiler(given, settings.toolkit) if settings.toolkit else given
    toolkits = [os.fspath(it) for it in toolkits]
    axis = _axis(toolkits, flags, revisions, bisect)
    runner = Runner(run, time_pattern, tolerance) if run else None
    for version in toolkits if install else ():
        installing.install_if_missing(version, settings.progress)
    with (
        tempfile.TemporaryDirectory(prefix="unstick-") as scratch,
        Bench(settings, Launch(block_size, dynamic_shared)) as bench,
    ):
        if axis == "toolkit":
            chosen = _across_toolkits(given, toolkits)
        else:
            base = variants.with_toolkit(given, toolkits[0]) if toolkits else Variant("as given", given)
            chosen = _across_revisions(base, revisions, scratch) if revisions else _across_flags(base, flags)
        question = comparing.Question(given, axis, kernel, lines, bisect, install, runner)
        return comparing.compare(bench, variants.distinct(chosen), question)


def _axis(toolkits: Sequence[str], flags: Sequence[object], revs: Sequence[str], bisect: bool) -> Axis:
    if bisect and (flags or revs):
        raise UsageError("--bisect searches releases. For revisions, use: git bisect run unstick check -- COMPILE")
    if bool(flags) + bool(revs) + (len(toolkits) > 1) > 1:
        raise UsageError("a comparison changes exactly one thing: give several --toolkit, or --flags, or --rev")
    return "flags" if flags else "revision" if revs else "toolkit" if toolkits or bisect else "none"


def _across_toolkits(command: Command, wanted: Sequence[str]) -> list[Variant]:
    if not wanted:  # --bisect alone
        releases = list(dict.fromkeys(toolkit.release for toolkit in known_toolkits.installed() if toolkit.nvcc))
        if len(releases) < 2:
            raise UsageError("--bisect needs two releases, as in: --toolkit 12.9 --toolkit 13.5 --install")
        wanted = (releases[0], releases[-1])
    chosen = [variants.with_toolkit(command, version) for version in wanted]
    return chosen if chosen[1:] else [variants.own_toolkit(command), *chosen]


def _across_flags(base: Variant, flags: Sequence[str | Sequence[str]]) -> list[Variant]:
    return [variants.with_flags(base, words) for words in (flags if flags[1:] else ["", *flags])] if flags else [base]


def _across_revisions(base: Variant, wanted: Sequence[str], scratch: str) -> list[Variant]:
    checkout = revisions.Checkout(base, os.path.realpath(scratch))
    return [checkout.variant(name) for name in (wanted if wanted[1:] else [*wanted, revisions.WORKING_TREE])]
