"""A lab whose one file can be given any text."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from msgspec.structs import replace

from unstick import storage
from unstick.reduction.command import Recipe, words_of
from unstick.reduction.passes import bounds
from unstick.reduction.records import Flag, Program
from unstick.source.edits import Edit
from unstick.toolchains.base import Command, Request, Scope
from unstick.trials.capture import capture
from unstick.trials.lab import Lab
from unstick.trials.options import Options
from unstick.trials.records import Allowance, Change, Ending, Outcome, StageCost, Trial

_INCLUDE_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_CONSTANT_FLOAT = re.compile(rb"^( +)const ((?:float|double) \w+ =)", re.MULTILINE)
_PARSING_TIME = 8
_IS_ABANDONED: ContextVar[Callable[[], bool]] = ContextVar("is_abandoned", default=bool)


@contextmanager
def until(is_abandoned: Callable[[], bool]) -> Iterator[None]:
    """Once that holds, the trials that this thread asks of a bench end as cancelled."""
    token = _IS_ABANDONED.set(is_abandoned)
    try:
        yield
    finally:
        _IS_ABANDONED.reset(token)


def open_lab(recipe: Recipe, program: Program, folder: str, environment: dict[str, str], options: Options) -> Lab:
    """For a compile of this program that can reach none of the user's headers."""
    os.makedirs(folder, mode=0o700, exist_ok=True)
    storage.write_atomically(os.path.join(folder, recipe.file_name), program.text)
    environment = {name: value for name, value in environment.items() if name not in _INCLUDE_PATHS}
    return Lab(capture(Command(recipe.argv(program.flags), os.path.realpath(folder), environment)), options)


class Bench:
    def __init__(self, lab: Lab, flags: tuple[Flag, ...]) -> None:
        """`flags` are those of the lab's command that each program replaces with its own."""
        self.lab, self._flags = lab, flags
        self.parse_seconds = 1.0  # what the latest took
        self._unit = lab.capture.survey.units[0]
        self._taming: Callable[[bytes], bytes] | None = None
        self._stages: dict[Scope, list[StageCost]] = {}
        self._searches_left = 2
        self._lock = threading.Lock()

    def branch(self) -> Lab:
        """The lab as this thread sees it: see `until`."""
        return self.lab.branch(_IS_ABANDONED.get())

    def run(
        self, program: Program, request: Request, allowance: Allowance, compiler: str | None = None, fresh: bool = False
    ) -> Outcome:
        whole = Edit(self._unit.source, 0, len(self.lab.capture.files[self._unit.source]), program.text)
        change = Change((whole,), words_of(program.flags), words_of(self._flags), compiler)
        return self.branch().run(Trial(replace(request, unit=self._unit), allowance, change, fresh))

    def complaint(self, program: Program) -> Outcome:
        """For a text that is meant to fail in the preprocessor."""
        return self.run(program, Request(Scope.DEVICE), Allowance(_PARSING_TIME * 10))

    def stages(self, scope: Scope) -> list[StageCost]:
        """The device stages that such a trial runs."""
        if scope not in self._stages:
            with until(bool):
                outcome = self.run(Program(b"", self._flags), Request(scope), Allowance(_PARSING_TIME * 10))
            self._stages[scope] = outcome.device_stages
        return self._stages[scope]

    def parse(self, program: Program) -> Outcome:
        """Finds errors quickly. A slow front end that is cut off reports none, so it is given a miniature."""
        with self._lock:
            # Any one program may be broken, so the way that works is looked for until one is found.
            if not self._taming and self._searches_left:
                outcomes = ((way, self._outline(program, way)) for way in _TAMINGS)
                self._taming = next((way for way, outcome in outcomes if outcome.finished), None)
                self._searches_left -= not self._taming and self._outline(program, _TAMINGS[-1]).cut_off
        outcome = self._outline(program, self._taming or _TAMINGS[-1])
        self.parse_seconds = outcome.wall
        return outcome

    def miniature(self, program: Program, cpu: float) -> Outcome:
        """The stages before the last, at the sizes that `parse` uses."""
        text = (self._taming or _TAMINGS[-1])(program.text)
        return self.run(replace(program, text=text), Request(Scope.FRONT), Allowance(cpu))

    def rejects(self, program: Program) -> bool:
        """For a closed compiler another front end stands in, which counts only once it has accepted something."""
        return self.parse(program).ending == Ending.REJECTED and self._taming is not None

    def _outline(self, program: Program, taming: Callable[[bytes], bytes]) -> Outcome:
        return self.run(replace(program, text=taming(program.text)), Request(Scope.OUTLINE), Allowance(_PARSING_TIME))


def _without_constants(text: bytes) -> bytes:
    return _CONSTANT_FLOAT.sub(rb"\1\2", text)


_TAMINGS: tuple[Callable[[bytes], bytes], ...] = (
    lambda text: bounds.smallest(_without_constants(text)),
    _without_constants,
    lambda text: text,
)
