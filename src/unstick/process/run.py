"""Runs a command to its end or its limit, and collects what it printed."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import IO, NamedTuple

from unstick.errors import FULL_DISK_ADVICE
from unstick.process.child import GUARDED, Child
from unstick.process.supervise import Limits, StageNamer, Stop, Usage, supervise
from unstick.units import MB

KEPT_OUTPUT = 16 * MB
# Only samples tell how the time is shared among stages. With many jobs they are most of unstick's own work.
_PAUSE, _PAUSE_FOR_STAGES = 0.12, 0.04


class Finished(NamedTuple):
    status: int  # negative for a signal
    usage: Usage
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.usage.stop

    @property
    def text(self) -> str:
        return self.stdout + self.stderr


def run(
    argv: Sequence[str],
    directory: str | None = None,
    environment: Mapping[str, str] | None = None,
    limits: Limits = Limits(),  # noqa: B008 - immutable
    name_stage: StageNamer | None = None,
    watch: Callable[[Usage], Stop | None] = lambda usage: None,
) -> Finished:
    """Keeps the first KEPT_OUTPUT bytes of each stream, so that a flood fills neither memory nor disk."""
    environment = {**(os.environ if environment is None else environment), GUARDED: "1"}
    with tempfile.TemporaryFile("a+b") as stdout, tempfile.TemporaryFile("a+b") as stderr:

        def trim_and_watch(usage: Usage) -> Stop | None:
            for stream in (stdout, stderr):
                if os.fstat(stream.fileno()).st_size > KEPT_OUTPUT:
                    stream.truncate(KEPT_OUTPUT)
            return watch(usage)

        # TemporaryFile does not open for appending, and a writer must follow the trimmed end.
        for stream in (stdout, stderr):
            fcntl.fcntl(stream, fcntl.F_SETFL, os.O_APPEND)
        with Child(argv, directory, environment, (stdout.fileno(), stderr.fileno())) as child:
            pause = _PAUSE_FOR_STAGES if name_stage else _PAUSE
            usage = supervise(child, limits, name_stage or (lambda argv: None), trim_and_watch, pause)
        return Finished(child.status or 0, usage, _read(stdout), _read(stderr))


def check_scratch_space(message: str) -> None:
    """For after a failure. On a full disk the compiler's message can be lost, so the disk is asked too."""
    folder = tempfile.gettempdir()
    if "No space left on device" in message or shutil.disk_usage(folder).free < KEPT_OUTPUT:
        raise OSError(f"no space is left in {folder}{FULL_DISK_ADVICE}")


def _read(stream: IO[bytes]) -> str:
    stream.seek(0)
    return os.fsdecode(stream.read(KEPT_OUTPUT))
