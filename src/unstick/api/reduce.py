import os
import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import Unpack

from msgspec.structs import replace

from unstick.api.common import Compile, Directory, SearchOptions, open_lab
from unstick.errors import UsageError
from unstick.reduction import folder
from unstick.reduction.privacy.audit import Auditor
from unstick.reduction.records import Needed, ReduceReport, Status
from unstick.reduction.reducing import reduce_compile
from unstick.reduction.symptoms import Wish, other_version
from unstick.reports.reduce_files import bug_report, script


def reduce(
    command: Compile,
    directory: Directory = ".",
    *,
    output: Directory = "repro",
    test: Directory | None = None,
    registers: int | None = None,
    spills: int | None = None,
    against: str | None = None,
    kernel: str | None = None,
    as_ptx: bool = False,
    keep: Collection[str] = (),
    allow_large: bool = False,
    restart: bool = False,
    **options: Unpack[SearchOptions],
) -> ReduceReport:
    """Makes a small anonymous file that shows the same problem, and writes it to `output` with a bug report.

    The problem is what `why` finds, unless `registers`, `spills` or the script `test` names one. With `against`, that
    release must not show it. Nothing is written unless the report's `status` is "written".
    """
    if sum(map(bool, (test, registers, spills))) > 1 or (test and against):
        raise UsageError("give one of --test, --registers and --spills; --against goes with the last two")
    wish = Wish(
        script=_executable(test) if test else None,
        registers=registers,
        spills=spills,
        against=against,
        kernel=kernel,
        as_ptx=as_ptx,
        prefers_memory="slow_memory" in options and "slow_time" not in options,
    )
    other_version(wish)  # a toolkit that is missing is refused now
    with open_lab(command, directory, options) as lab:
        folder.check(Path(output), lab.capture)
        keep = [keep] if isinstance(keep, str) else keep
        report, text, public = reduce_compile(lab, wish, keep, allow_large, restart)
    if report.status != Status.WRITTEN:
        return report
    auditor = Auditor(lab.capture, public)
    report = auditor.redacted(report)
    prose = {folder.SCRIPT: script(report), folder.REPORT: bug_report(report, text)}
    report = replace(report, search_seconds=time.monotonic() - lab.started)
    if leaks := auditor.leaks(text, prose.values()):
        return replace(report, status=Status.NEEDS_PRIVATE, needed=tuple(Needed("word", leak) for leak in leaks))
    folder.check(Path(output), lab.capture)
    folder.write(Path(output), {report.file_name: text, **prose})
    return replace(report, output=os.fspath(output))


def _executable(script: Directory) -> str:
    found = shutil.which(os.path.abspath(script)) or shutil.which(script)
    if not found:
        raise UsageError(f"the test {os.fspath(script)} is not an executable file")
    return os.path.abspath(found)
