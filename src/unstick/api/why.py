import time
from typing import Unpack

from msgspec.structs import replace

from unstick.api.common import Compile, Directory, SearchOptions, open_lab
from unstick.blame.records import WhyReport
from unstick.trials import cache
lazy from unstick.blame.diagnose import diagnose  # a repeated question need not load the parser


def why(command: Compile, directory: Directory = ".", **options: Unpack[SearchOptions]) -> WhyReport:
    """Says whether a compile is slow and, if so, in which stage, kernel, function and line."""
    with open_lab(command, directory, options) as lab:
        limits = lab.options
        key = cache.key(
            "why",
            lab.capture.digest,
            limits.slow_time,
            limits.slow_memory,
            limits.max_time,
            limits.max_memory,
            limits.scheduler,
        )
        if known := cache.load(key, WhyReport):
            return replace(known, search_seconds=time.monotonic() - lab.started)
        report = diagnose(lab).report
        # Only a slow verdict is kept: a healthy one also vouches for a link, whose libraries are not captured.
        if not lab.notes and report.findings and all(finding.confirmed for finding in report.findings):
            cache.store(key, report)
        return report
