"""Watches the builds that a program asks of OpenCL or NVRTC in its own process: see guarding/library_calls.c."""

import contextlib
import os
import signal
import time
from collections import defaultdict

from unstick.errors import UnstickError
from unstick.guarding import enclosing
from unstick.guarding.interception import DEFERRED, LIBRARY_CALLS
from unstick.process.child import send_each
from unstick.process.procfs import read_process
from unstick.process.supervise import Stop
from unstick.toolchains.launch import LIBRARY_STAGES
from unstick.units import UNLIMITED, duration, size
lazy from unstick.guarding.live import printable
lazy from unstick.toolchains.base import Command, is_relevant
lazy from unstick.toolchains.library_call import split_options
lazy from unstick.trials import saved
lazy from unstick.trials.sources import LibraryBuild

_SUFFIX = ".call"
_LIMITS = {Stop.TIME: "time", Stop.MEMORY: "memory"}


def variables(build: enclosing.Build) -> dict[str, str]:
    is_limited = min(build.compile_time, build.compile_memory) < UNLIMITED
    return {LIBRARY_CALLS: build.folder} | ({DEFERRED: "1"} if is_limited else {})


class _Call:
    def __init__(self, path: str) -> None:
        self._file = open(path, "rb")  # noqa: SIM115 - the program appends to it when the build ends
        os.unlink(path)
        self.pid = int(os.path.basename(path).partition("-")[0])
        self._fields: dict[bytes, list[bytes]] = defaultdict(list)
        self._rest = b""
        self._read()
        self.compiler, self.directory = self._text(b"compiler"), self._text(b"directory")
        self.started, self._cpu_before = map(float, self._text(b"started").split())
        self.seconds = self.cpu = 0.0
        self.device = os.fsdecode([*self._fields[b"gpu"], *self._fields[b"device"], b""][0]).strip()
        process = read_process(self.pid)
        self._memory_before, self.memory = process.memory if process else 0, 0
        self.ended = False
        self.argv = self._keep() if self._text(b"source") else []

    def sample(self) -> bool:
        """Whether its process lives. Its figures are what that has used since the build began."""
        if process := read_process(self.pid):
            self.seconds, self.cpu = time.monotonic() - self.started, max(process.cpu - self._cpu_before, 0)
            self.memory = max(self.memory, process.memory - self._memory_before)
        if not self.ended:
            self._read()
            if self._fields[b"ended"]:
                moment, cpu = map(float, self._text(b"ended").split())
                self.seconds, self.cpu, self.ended = moment - self.started, cpu - self._cpu_before, True
        if self.ended or not process:
            self._file.close()
        return bool(process)

    def record(self, stop: Stop | None, headline: str) -> dict[str, object]:
        """`builds.records.Record` has the keys."""
        pairs = (os.fsdecode(pair).partition("=")[::2] for pair in self._fields[b"variable"])
        environment = {name: value for name, value in pairs if is_relevant(name)}
        stage, explanation, next_command = LIBRARY_STAGES[self.compiler], "", ""
        if headline:
            with contextlib.suppress(OSError, UnicodeError):
                name, _ = saved.save(Command(tuple(self.argv), self.directory, environment))
                next_command = f"unstick why --saved {name}"
            where = stage + f" for {printable(self.device)}" * bool(self.device)
            lines = [f"unstick: {headline}.", f"File: {printable(self.argv[1])}"]
            lines += [f"In {where}: {duration(self.cpu)} of CPU, {size(self.memory)}.", f"Next: {next_command}"]
            explanation = "\n  ".join(lines)
        return {
            "argv": self.argv,
            "directory": self.directory,
            "environment": environment,
            "source": self.argv[1],
            "output": "",
            "queued": self.started,
            "abandoned": [],
            "started": self.started,
            "ended": self.started + self.seconds,
            "cpu": self.cpu,
            "peak_memory": self.memory,
            "stages": [(stage, self.device, 0.0, self.seconds, self.cpu, self.memory)],
            "status": int(self._text(b"failed") or 1),
            "stop": stop and stop.value,
            "stuck_in": stop and stage,
            "explanation": explanation,
            "next_command": next_command,
        }

    def _read(self) -> None:
        *words, self._rest = (self._rest + self._file.read()).split(b"\0")
        if len(words) % 2:
            self._rest = words.pop() + b"\0" + self._rest
        for key, value in zip(words[::2], words[1::2], strict=True):
            self._fields[key].append(value)

    def _text(self, key: bytes) -> str:
        return os.fsdecode(b"".join(self._fields[key]))

    def _keep(self) -> list[str]:
        """A program that is stopped cannot be asked for its source, so that is saved at once."""
        options = [*split_options(self._text(b"options")), *map(os.fsdecode, self._fields[b"option"])]
        options += [f"--name-expression={os.fsdecode(name)}" for name in self._fields[b"expression"]]
        options += [f"--device={self.device}"] * bool(self.device)
        options += [f"--library={os.fsdecode(path)}" for path in self._fields[b"library"]]
        headers = dict(
            zip(map(os.fsdecode, self._fields[b"header name"]), self._fields.pop(b"header", []), strict=True)
        )
        name = self._text(b"name")
        if os.path.dirname(name):  # NVRTC looks for headers beside the name that it is given
            options.append(f"-I{os.path.dirname(name)}")
        try:
            return LibraryBuild(self.compiler, self._fields.pop(b"source")[0], options, headers, name).keep()
        except OSError, UnstickError:
            return []


class LibraryCalls:
    """They are held to the limits for each compile. The only way to stop one is to kill its program."""

    def __init__(self, build: enclosing.Build) -> None:
        self._build, self._folder = build, build.folder
        self._running: list[_Call] = []
        self._latest: dict[int, _Call] = {}  # each process's last OpenCL build, whose code may be still to generate

    def poll(self) -> None:
        paths = [entry.path for entry in os.scandir(self._folder) if entry.name.endswith(_SUFFIX)]
        self._running += sorted(map(_Call, paths), key=lambda call: call.started)
        for call in list(self._running):
            alive = call.sample()
            limits = {
                Stop.TIME: call.seconds >= self._build.compile_time,
                Stop.MEMORY: call.memory > self._build.compile_memory,
            }
            if call.ended:
                self._finish(call)
            elif not alive:
                self._leave(call, None, f"the program ended inside this build, after {duration(call.seconds)}")
            elif stop := next((stop for stop, is_past in limits.items() if is_past), None):
                send_each([call.pid], signal.SIGKILL)
                reason = f"at the {_LIMITS[stop]} limit for a compile, after {duration(call.seconds)}"
                self._leave(call, stop, f"stopped a program inside this build {reason}")
            else:
                continue
            self._running.remove(call)

    def close(self, stop: Stop | None) -> None:
        """While the programs still live, if the build is being stopped."""
        self.poll()
        for call in self._running:
            self._leave(call, stop or Stop.CANCELLED, f"a program was inside this build, for {duration(call.seconds)}")
        busy = {call.pid for call in self._running}
        for call in self._latest.values():
            if stop and call.pid not in busy and call.sample():
                headline = "this was a program's last build, and a driver may generate code only at the first launch"
                self._leave(call, stop, headline)
            else:
                self._leave(call)
        self._running, self._latest = [], {}

    def _finish(self, call: _Call) -> None:
        if call.compiler != "opencl" or not call.argv:
            self._leave(call)
            return
        if earlier := self._latest.get(call.pid):
            self._leave(earlier)
        self._latest[call.pid] = call

    def _leave(self, call: _Call, stop: Stop | None = None, headline: str = "") -> None:
        if call.argv:  # a program that is built from a binary has no source
            enclosing.leave_record([self._build, *enclosing.builds()], call.record(stop, headline))
