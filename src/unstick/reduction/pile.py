"""The best file, and the drafts built on it. Only a file that has passed the test becomes the best.

A test of a slow compile is slow. So edits that look harmless at a glance are piled up as drafts, one test of the last
vouches for them all, and where that fails a bisection finds the draft that went wrong.
"""

import time
from collections.abc import Callable, Iterable, Sequence

from unstick.reduction.records import Program
from unstick.reduction.sweep import Draft, Move


class Pile:
    def __init__(self, start: Program, adopt: Callable[[Program], None]) -> None:
        self.best = start
        self.drafts: list[Draft] = []
        self.disproved: set[Move] = set()  # they look harmless, and are not
        self._adopt = adopt
        self._since = 0.0

    @property
    def top(self) -> Program:
        return self.drafts[-1].program if self.drafts else self.best

    @property
    def untested_seconds(self) -> float:
        return time.monotonic() - self._since

    def add(self, drafts: Sequence[Draft]) -> None:
        if not self.drafts:
            self._since = time.monotonic()
        self.drafts += drafts

    def height(self, program: Program) -> int | None:
        """How many drafts lead up to it, if it is still in the pile."""
        programs = [self.best, *(draft.program for draft in self.drafts)]
        return next((at for at, other in enumerate(programs) if other is program), None)

    def cut(self, height: int) -> list[Move]:
        """Returns the moves of the drafts that it takes off."""
        taken, self.drafts = self.drafts[height:], self.drafts[:height]
        return [draft.move for draft in taken]

    def vouch(self, height: int) -> None:
        """The draft at this height has passed the test."""
        if height:
            self.best, self.drafts = self.drafts[height - 1].program, self.drafts[height:]
            self._since = time.monotonic()
            self._adopt(self.best)

    def bisect(self, bad: int, test_all: Callable[[list[Program]], Iterable[bool]], at_once: int) -> list[Move]:
        """The draft at height `bad` has failed. Returns the moves after the first that does, which may well be good."""
        good, parts = 0, at_once + 1
        while tried := sorted({good + (bad - good) * part // parts for part in range(1, parts)} - {good, bad}):
            for height, passed in zip(tried, test_all([self.drafts[at - 1].program for at in tried]), strict=True):
                if height < bad:
                    good, bad = (height, bad) if passed else (good, height)
        culprit, *later = self.cut(good)
        self.disproved.add(culprit)
        self.vouch(good)
        return later
