import os
from typing import Unpack

from msgspec.structs import replace

from unstick import storage
from unstick.api.common import Compile, Directory, SearchOptions, open_lab
from unstick.comparison.records import Launch
from unstick.comparison.register_goal import Goal, like
from unstick.comparison.register_records import RegisterReport
from unstick.comparison.register_search import RegisterSearch
from unstick.errors import UsageError
from unstick.remedies import patch
from unstick.remedies.records import FixReport
from unstick.remedies.running import Runner
from unstick.remedies.search import find_fix


def fix(
    command: Compile,
    directory: Directory = ".",
    *,
    output: Directory | None = None,
    apply: bool = False,
    run: str | None = None,
    time_pattern: str | None = None,
    tolerance: float = 1e-6,
    max_registers: int | None = None,
    like_toolkit: str | None = None,
    block_size: int | None = None,
    dynamic_shared: int = 0,
    **options: Unpack[SearchOptions],
) -> FixReport | RegisterReport:
    """Searches for a patch or flags that make a slow compile fast and keep the kernel's speed.

    With `max_registers` or `like_toolkit` it searches for those that save registers, and gives a RegisterReport.
    The patch is written to `output`, and with `apply` made in the user's files. `run` is a shell command in which
    `{output}` stands for each finalist's build.
    """
    if max_registers is not None and (like_toolkit or max_registers < 1):
        raise UsageError("give either a number of registers above zero, or a toolkit to be like")
    runner = Runner(run, time_pattern, tolerance) if run else None
    launch = Launch(block_size, dynamic_shared)
    report: FixReport | RegisterReport
    with open_lab(command, directory, options) as lab:
        if max_registers or like_toolkit:
            goal = like(like_toolkit, lab, launch, runner) if like_toolkit else Goal(max_registers)
            report, edits = RegisterSearch(lab, goal, launch, runner).run()
        else:
            report, edits = find_fix(lab, runner)
    if output:
        storage.write_output(os.fspath(output), report.patch)
    if apply and edits:
        patch.apply(lab.capture, edits)
    return replace(report, applied=apply and bool(edits))
