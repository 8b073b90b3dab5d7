"""Runs one compile under limits. This is the launcher's path: what only a stop needs is imported then."""

import contextlib
import os
import time
from collections.abc import Iterator
lazy import shutil

from unstick.errors import UnstickError
from unstick.guarding import enclosing
from unstick.guarding.call import Call, read_call
from unstick.guarding.live import Live, doing
from unstick.guarding.peaks import Peak
from unstick.guarding.spool import Spool
from unstick.process.child import GUARDED, Child
from unstick.process.ledger import PINNED, WAITING
from unstick.process.policy import Pool
from unstick.process.share import Share
from unstick.process.signals import Relay
from unstick.process.supervise import Limits, Stop, Usage, supervise
from unstick.process.tuples import NamedTuple
from unstick.toolchains import launch
from unstick.units import UNLIMITED
lazy from unstick.guarding import stopped

STATUS = {Stop.TIME: 124, Stop.MEMORY: 137, Stop.HOST_MEMORY: 137}


class Guarded(NamedTuple):
    status: int  # the compiler's own, negative for a signal; 124 at the time limit and 137 at the memory limit
    usage: Usage
    explanation: str = ""  # where a stopped compile was stuck, and what to do next


def run_guarded(argv: list[str], limits: Limits, relay: Relay | None = None) -> Guarded:
    """The compiler shares this process's streams. It waits for memory, and runs again if it had to give way."""
    call = read_call([launch.find_program(argv[0]), *argv[1:]])
    # Inside another guard, which holds the share and reports, this one only adds its limits.
    is_outermost = GUARDED not in os.environ
    builds = enclosing.builds() if call.is_compile and is_outermost else []
    budgets = [build.pool for build in builds]
    can_wait = call.repeatable and is_outermost
    if can_wait and limits.memory < UNLIMITED:
        budgets.insert(0, Pool(b"m%x" % int(limits.memory), limits.memory))
    limits = Limits(
        wall=min([limits.wall, *(build.compile_time for build in builds)]),
        cpu=limits.cpu,
        memory=min([limits.memory, *(build.compile_memory for build in builds)]),
    )
    peak = Peak(call) if can_wait else None
    with Share(WAITING if can_wait else PINNED, budgets, call.subject, peak.learned if peak else 0) as share:
        guard = _Guard(call, limits, share, builds, relay or Relay())
        with _scratch_folder() as scratch:
            status, usage = guard.run(scratch)
            guarded = guard.conclude(status, usage)
        if not guarded.status:
            share.finish(usage.peak_memory)
    if peak:
        compiled = any(stage.name != launch.PREPROCESSOR for stage in usage.stages)
        peak.learn(usage.peak_memory, is_whole=compiled and not guarded.status)
    return guarded


class _Guard:
    def __init__(self, call: Call, limits: Limits, share: Share, builds: list[enclosing.Build], relay: Relay) -> None:
        self._call, self._limits, self._share, self._builds, self._relay = call, limits, share, builds, relay
        self._live = Live(call.subject, shown=not builds)
        self._began = time.time()
        self._queued = self._started = time.monotonic()
        self._abandoned: list[tuple[float, float, float]] = []  # start, end and CPU time of each run that gave way

    def run(self, scratch: str) -> tuple[int, Usage]:
        environment = {**os.environ, "TMPDIR": scratch} | ({GUARDED: "1"} if self._call.is_compile else {})
        environment |= launch.linker_variables(self._call.argv[0], environment.get("LIBRARY_PATH"))
        while self._await_turn():
            with (
                Spool(scratch, () if self._share.take_precedence() else (1, 2)) as spool,
                Child(self._call.argv, environment=environment, redirected=spool.redirected) as child,
                self._relay.serving(child),
            ):
                self._started = child.started
                usage = supervise(child, self._limits, launch.stage_of, self._watch, share=self._share)
                self._live.clear()
                if usage.stop != Stop.GAVE_WAY:
                    # The true peak fell between samples. The kernel knows it, but counts this process's fork too.
                    if usage.peak_memory > 2 * self._share.overhead > 0:
                        usage.peak_memory = max(usage.peak_memory, child.largest_resident - usage.mapped_at_peak)
                    spool.pass_on()
                    return child.status or 0, usage
            self._abandoned.append((self._started, time.monotonic(), usage.cpu))
        usage = Usage(launch.stage_of)
        usage.stop, self._started = Stop.CANCELLED, time.monotonic()
        return 0, usage

    def conclude(self, status: int, usage: Usage) -> Guarded:
        explanation = next_command = ""
        if usage.stop:
            status = STATUS.get(usage.stop) or -(self._relay.received or 0)
        if usage.stop and (usage.wall or self._abandoned):
            stopped.remove_partial_outputs(self._call, self._began)
            if usage.wall:
                next_command = stopped.next_command(self._call, in_build=bool(self._builds))
                explanation = stopped.explain(self._call, usage, self._limits, self._share.short_in, next_command)
        if self._builds:
            enclosing.leave_record(self._builds, self._record(status, usage, explanation, next_command))
        # A build that is stopped explains its slowest compiles itself, once.
        return Guarded(status, usage, "" if self._builds and usage.stop == Stop.CANCELLED else explanation)

    def _await_turn(self) -> bool:
        while not self._relay.received:
            may_start = self._share.try_start()
            self._check_builds()
            if may_start:
                break
            self._live.show_waiting(time.monotonic() - self._queued)
            self._relay.sleep(self._share.pause)
        self._live.clear()
        return not self._relay.received

    def _watch(self, usage: Usage) -> Stop | None:
        usage.doing = doing(usage)
        self._live.show(usage)
        self._relay.tend_terminal()
        self._check_builds()
        return Stop.CANCELLED if self._relay.received else None

    def _check_builds(self) -> None:
        """A compile in a server, or one that started a moment ago, is not in the tree that died with its build."""
        if any(build.was_killed(self._share.others) for build in self._builds):
            raise UnstickError("the build that this compile belongs to was killed")

    def _record(self, status: int, usage: Usage, explanation: str, next_command: str) -> dict[str, object]:
        # A stage ran on after it was last seen, on average until halfway to the next sample.
        tails = [((it.gone_by or usage.wall) - it.last_seen) / 2 for it in usage.stages]
        busy = min(max(usage.cpu - sum(it.cpu for it in usage.stages), 0) / (sum(tails) or 1), 1)
        stages = [
            (
                it.name,
                launch.architecture_of(it.argv) or "",
                it.started,
                it.last_seen + tail,
                it.cpu + tail * busy,
                it.peak_memory,
            )
            for it, tail in zip(usage.stages, tails, strict=True)
        ]
        return {
            "argv": self._call.argv,
            "directory": os.getcwd(),
            "environment": dict(os.environ) if self._call.searchable else None,
            "source": self._call.source,
            "output": self._call.output,
            "queued": self._queued,
            "abandoned": self._abandoned,
            "started": self._started,
            "ended": self._started + usage.wall,
            "cpu": usage.cpu,
            "peak_memory": usage.peak_memory,
            "stages": stages,
            "status": status,
            "stop": usage.stop and usage.stop.value,
            "stuck_in": usage.stop and usage.busiest and usage.busiest.name,
            "explanation": explanation,
            "next_command": next_command,
        }


@contextlib.contextmanager
def _scratch_folder() -> Iterator[str]:
    """A killed compiler cannot remove its temporary files, so it gets a folder that can go whole."""
    parent = os.environ.get("TMPDIR", "")
    folder = os.path.join(
        os.path.abspath(parent) if os.path.isdir(parent) else "/tmp", f"unstick-{os.urandom(6).hex()}"
    )
    os.mkdir(folder, 0o700)
    try:
        yield folder
    finally:
        try:
            os.rmdir(folder)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
