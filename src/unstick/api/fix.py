import os
from typing import Unpack

from msgspec.structs import replace

from unstick import storage
from unstick.api.common import Compile, Directory, SearchOptions, open_lab
from unstick.blame.diagnose import diagnose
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
    **options: Unpack[SearchOptions],
) -> FixReport:
    """Searches for a patch or flags that make a slow compile fast and keep the kernel's speed.

    The patch is written to `output`, and with `apply` made in the user's files. `run` is a shell command in which
    `{output}` stands for each finalist's build.
    """
    runner = Runner(run, time_pattern, tolerance) if run else None
    with open_lab(command, directory, options) as lab:
        report, edits = find_fix(lab, diagnose(lab), runner)
    if output:
        storage.write_output(os.fspath(output), report.patch)
    if apply and edits:
        patch.apply(lab.capture, edits)
    return replace(report, applied=apply and bool(edits))
