"""Runs a built program, to time it and to compare its results."""

import math
import os
import re
import shlex
import tempfile
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from unstick.errors import UsageError
from unstick.process.run import run
from unstick.process.supervise import Limits
from unstick.toolchains.base import Products

_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")
_REPEATS, _REPEAT_WITHIN_SECONDS = 3, 5


class Runner(Struct, frozen=True):
    command: str  # for the shell; `{output}` stands for what the compile built
    time_pattern: str | None = None  # its first group is the time that the program prints
    tolerance: float = 1e-6  # relative

    def __post_init__(self) -> None:
        if "{output}" not in self.command:
            raise UsageError("--run needs {output} where the built file goes, as in --run '{output} input.dat'")
        try:
            re.compile(self.time_pattern or "")
        except re.error as error:
            raise UsageError(f"--time-pattern is not a regular expression: {error}") from error


class Ran(NamedTuple):
    failure: str | None
    results: str = ""  # what it printed, without its time
    time: float = 0  # the best of a few runs


def execute(runner: Runner, built: Products, directory: str, seconds: float) -> Ran:
    if built.artifact is None:
        return Ran("the compile left no output file to run")
    with tempfile.TemporaryDirectory(prefix="unstick-") as scratch:
        program = Path(scratch, built.artifact_name)
        program.write_bytes(built.artifact)
        program.chmod(0o700)
        # Quotes that the user put around the placeholder are ours to make.
        line = re.sub(r"""(?:\./)?(["']?)\{output\}\1""", lambda _: shlex.quote(str(program)), runner.command)
        times, results = [], ""
        for _ in range(_REPEATS):
            finished = run(["/bin/sh", "-c", line], directory, os.environ, Limits(wall=seconds))
            if not finished.ok:
                how = "did not end in time" if finished.usage.stop else f"ended with status {finished.status}"
                return Ran(f"the program {how}: {finished.text[-300:].strip()}".removesuffix(": "))
            results = finished.stdout.replace(scratch, "")
            times.append(finished.usage.wall)
            if runner.time_pattern:
                printed = [
                    _NUMBER.search(match[match.re.groups and 1] or "")
                    for match in re.finditer(runner.time_pattern, finished.text)
                ]
                if not any(printed):
                    return Ran(f"the program printed no time that matches {runner.time_pattern!r}")
                times[-1] = sum(float(number[0]) for number in printed if number)
                results = re.sub(runner.time_pattern, "", results)
            if finished.usage.wall > _REPEAT_WITHIN_SECONDS:
                break
    return Ran(None, results, min(times))


def difference(expected: str, got: str, tolerance: float) -> str | None:
    """The first. Whole numbers and words must be equal; other numbers may differ by the tolerance."""
    wanted, found = _NUMBER.split(expected), _NUMBER.split(got)
    if len(wanted) != len(found):
        return "it printed another number of values"
    for at, (one, other) in enumerate(zip(wanted, found, strict=True)):
        is_real = at % 2 and not (one.lstrip("+-").isdigit() and other.lstrip("+-").isdigit())
        if one.split() != other.split() and not (is_real and math.isclose(float(one), float(other), rel_tol=tolerance)):
            return f"it printed {other.strip()[:40]!r} for {one.strip()[:40]!r}"
    return None
