"""Runs one compile under limits. This is the launcher's path: what only a stop needs is imported then."""

import os
import sys
import time
from typing import NamedTuple

from unstick.guarding.live import Live
from unstick.process.child import Child
from unstick.process.signals import Relay
from unstick.process.supervise import Limits, Stop, Usage, supervise
from unstick.toolchains import launch

_STATUS = {Stop.TIME: 124, Stop.MEMORY: 137, Stop.HOST_MEMORY: 137}
_SOURCE_SUFFIXES = (".cu", ".ptx", ".cl", ".hip", ".cpp", ".cc", ".cxx", ".c")


class Guarded(NamedTuple):
    status: int  # the compiler's own, negative for a signal; 124 at the time limit and 137 at the memory limit
    usage: Usage
    explanation: str = ""  # where a stopped compile was stuck, and what to do next


def run_guarded(argv: list[str], limits: Limits, relay: Relay | None = None) -> Guarded:
    """The compiler shares this process's streams."""
    argv = [launch.find_program(argv[0]), *argv[1:]]
    environment = dict(os.environ)
    scratch = ""
    if launch.uses_shared_server(argv[0]):
        # The server may be started from here and must not inherit a temporary folder that goes away.
        print("unstick: sccache compiles in its own server, so this compile is unguarded", file=sys.stderr)
        limits = Limits()
    else:
        # A killed compiler cannot remove its temporary files, so it gets a folder that can go whole.
        scratch = os.path.join(os.path.abspath(environment.get("TMPDIR") or "/tmp"), f"unstick-{os.urandom(6).hex()}")
        os.mkdir(scratch, 0o700)
        environment["TMPDIR"] = scratch
    live = Live(next((word for word in reversed(argv) if word.endswith(_SOURCE_SUFFIXES)), argv[0]))

    def watch(usage: Usage) -> Stop | None:
        live.show(usage)
        return Stop.CANCELLED if relay and relay.received else None

    began = time.time()
    try:
        with Child(argv, environment=environment) as child:
            if relay:
                relay.child = child
            usage = supervise(child, limits, launch.stage_of, watch)
        live.clear()
        if not usage.stop:
            return Guarded(child.status or 0, usage)
        from unstick.guarding import stopped

        stopped.remove_partial_outputs(argv, began)
        status = _STATUS.get(usage.stop) or -((relay and relay.received) or 0)
        return Guarded(status, usage, stopped.explain(argv, usage, limits))
    finally:
        if scratch:
            _remove(scratch)


def _remove(folder: str) -> None:
    try:
        os.rmdir(folder)
    except OSError:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)
