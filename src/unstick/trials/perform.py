"""Performs one trial: the one operation that every search is made of."""

import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence

from unstick.llvm.dump import running_pass
from unstick.process.last_words import aborting
from unstick.process.run import Finished, check_scratch_space, run
from unstick.process.supervise import Limits, StageNamer, Stop, Usage
from unstick.toolchains import launch, registry
from unstick.toolchains.base import Command, Products, is_relevant
from unstick.trials.records import Change, Ending, Outcome, StageCost, Trial
from unstick.trials.workspace import Workspace

_TRACE_POINTS = 24
_KEPT_MESSAGE = 16_000
_STOPS = {
    Stop.TIME: Ending.OUT_OF_TIME,
    Stop.MEMORY: Ending.OUT_OF_MEMORY,
    Stop.HOST_MEMORY: Ending.OUT_OF_MEMORY,
    Stop.CANCELLED: Ending.CANCELLED,
}
_NO_MEMORY = re.compile(r"Memory allocation failure|(?:error|ERROR): out of memory|std::bad_alloc")
_CRASH = re.compile(
    r"died (?:due to signal|with status)|[Ii]nternal (?:[Cc]ompiler )?[Ee]rror|LLVM ERROR|^Segmentation fault"
    r"|Assertion .* failed|PLEASE submit a bug report",
    re.MULTILINE,
)
# These would make the host compiler write outside the mirror.
_WITHHELD = ("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES", "MAKEFLAGS")
_INCLUDE_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


class _EndedError(Exception):
    def __init__(self, ending: Ending, message: str) -> None:
        self.ending, self.message = ending, message


def perform(workspace: Workspace, trial: Trial, cancelled: Callable[[], bool]) -> Outcome:
    with workspace.mirror(trial.change) as root, tempfile.TemporaryDirectory(dir=workspace.root) as scratch:
        job = _Job(workspace, trial, root, scratch, cancelled)
        ending, message = Ending.FINISHED, ""
        try:
            registry.load(workspace.capture.toolchain).build(job)
        except _EndedError as ended:
            ending, message = ended.ending, ended.message.replace(root, "")[:_KEPT_MESSAGE]
        message = os.fsencode(message).decode(errors="replace")
        return Outcome(ending, tuple(job.costs), job.cpu, job.wall, job.memory, message, job.products)


def changed(command: Command, change: Change) -> Command:
    argv = list(command.argv)
    for at in reversed(range(1, len(argv))):
        if change.remove_flags and tuple(argv[at : at + len(change.remove_flags)]) == change.remove_flags:
            del argv[at : at + len(change.remove_flags)]
    return Command((change.compiler or argv[0], *argv[1:], *change.flags), command.directory, command.environment)


class _Job:
    """See `toolchains.base.Job`."""

    def __init__(self, workspace: Workspace, trial: Trial, root: str, scratch: str, cancelled: Callable[[], bool]):
        self.command = changed(workspace.capture.command, trial.change)
        self.request = trial.request
        self.products = Products()
        self.directory = root + self.command.directory
        if not os.path.isdir(self.command.directory):  # on a worker that shares no disk, the mirror is all there is
            argv = (root + word if word in workspace.capture.files else word for word in self.command.argv)
            self.command = Command(tuple(argv), self.directory, self.command.environment)
        self.scratch = scratch
        self.costs: list[StageCost] = []
        self.cpu = self.wall = 0.0
        self.memory = 0
        self._workspace, self._trial, self._root, self._cancelled = workspace, trial, root, cancelled
        self._started = time.monotonic()
        inherited = {name: value for name, value in os.environ.items() if not is_relevant(name)}
        self._environment = inherited | self.command.environment | {"TMPDIR": scratch}
        self._environment |= launch.linker_variables(self.command.argv[0], self._environment.get("LIBRARY_PATH"))
        for name in _WITHHELD:
            self._environment.pop(name, None)
        for name in self._environment.keys() & _INCLUDE_PATHS:
            self._environment[name] = ":".join(map(self.input_path, self._environment[name].split(":")))

    def input_path(self, path: str) -> str:
        mirrored = self._root + os.path.join(self._workspace.capture.command.directory, path)
        capture, real = self._workspace.capture, os.path.realpath(mirrored).removeprefix(self._root)
        if (real in capture.files or real in capture.folders) and os.path.exists(mirrored):
            return self._root + path if os.path.isabs(path) else path
        return self.outside_path(path)

    def outside_path(self, path: str) -> str:
        absolute = os.path.join(self.command.directory, path)
        return absolute if os.path.exists(absolute) else path  # it may be a name to search for

    def output_path(self, path: str) -> str:
        return os.path.join(tempfile.mkdtemp(dir=self.scratch), os.path.basename(path) or "output")

    def original_path(self, path: str) -> str:
        real = os.path.realpath(os.path.join(self.directory, path))
        return real.removeprefix(self._root)

    def ask(self, argv: Sequence[str], environment: Mapping[str, str] | None = None) -> Finished:
        return self._check(self._start(argv, environment, Limits(cpu=60), [], None))

    def run(
        self, argv: Sequence[str], stage: str | None = None, environment: Mapping[str, str] | None = None
    ) -> Finished:
        allowance = self._trial.allowance
        cpu = max(allowance.cpu - self.cpu, allowance.patience * max((cost.cpu for cost in self.costs), default=0))
        wall = allowance.wall - (time.monotonic() - self._started)
        samples: list[tuple[float, int]] = []
        name_stage = launch.stage_of if not stage or "-cc1" in argv else None
        finished = self._start(argv, environment, Limits(wall, cpu, allowance.memory), samples, name_stage)
        usage = finished.usage
        if stage:
            trace = tuple(samples[:: len(samples) // _TRACE_POINTS + 1])
            self.costs.append(StageCost(stage, usage.cpu, usage.peak_memory, finished.ok, trace))
        else:
            self.costs += [
                StageCost(seen.name, seen.cpu, seen.peak_memory, finished.ok or not seen.running)
                for seen in usage.stages
            ]
        self.cpu += usage.cpu
        self.wall += usage.wall
        self.memory = max(self.memory, usage.peak_memory)
        return self._check(finished)

    def remember(self, path: str) -> None:
        kept = os.path.join(tempfile.mkdtemp(dir=self._workspace.root), os.path.basename(path))
        shutil.move(path, kept)
        self._workspace.remembered[self._trial.change, self.request.unit] = (kept, tuple(self.costs))

    def recall(self) -> str | None:
        key = (self._trial.change, self.request.unit)
        if self._trial.fresh or key not in self._workspace.remembered:
            return None
        path, costs = self._workspace.remembered[key]
        self.costs += costs
        self.cpu = self.wall = sum(cost.cpu for cost in costs)
        self.memory = max((cost.memory for cost in costs), default=0)
        return path

    def _start(
        self,
        argv: Sequence[str],
        environment: Mapping[str, str] | None,
        limits: Limits,
        samples: list[tuple[float, int]],
        name_stage: StageNamer | None,
    ) -> Finished:
        def watch(usage: Usage) -> Stop | None:
            samples.append((round(usage.cpu, 2), usage.memory))
            return Stop.CANCELLED if self._cancelled() else None

        limits, watcher = aborting(limits, watch) if "-cc1" in argv else (limits, watch)
        return run(argv, self.directory, {**self._environment, **(environment or {})}, limits, name_stage, watcher)

    def _check(self, finished: Finished) -> Finished:
        self.products.llvm_pass = None if finished.ok else running_pass(finished.stderr)
        if finished.usage.stop:
            raise _EndedError(_STOPS[finished.usage.stop], "")
        if finished.ok:
            return finished
        text = "".join(line for line in finished.text.splitlines(keepends=True) if not line.startswith("ptxas info"))
        check_scratch_space(text)
        if _NO_MEMORY.search(text):
            raise _EndedError(Ending.OUT_OF_MEMORY, text)
        if finished.status < 0 or 128 < finished.status < 160 or _CRASH.search(text):
            signal = f"ended by signal {abs(finished.status) % 128}"
            raise _EndedError(Ending.CRASHED, text or signal)
        raise _EndedError(Ending.REJECTED, text)
