"""Drafts that are each made in the one before, and the bisection that finds how many of them hold.

Verdicts may come in any order, so any number of the drafts can be judged at once.
"""

from collections import deque
from collections.abc import Iterator

from unstick.reduction.records import Program
from unstick.reduction.sweep import Draft


class Chain:
    def __init__(self, base: Program) -> None:
        self.base = base  # it is known to hold
        self.drafts: list[Draft] = []
        self.is_broken = False  # the last draft is known not to

    @property
    def top(self) -> Program:
        return self.drafts[-1].program if self.drafts else self.base

    def height(self, program: Program) -> int | None:
        """How many drafts lead up to it, if it is still in the chain."""
        programs = [self.base, *(draft.program for draft in self.drafts)]
        return programs.index(program) if program in programs else None

    def undecided(self) -> Iterator[int]:
        """Heights, those first whose verdict would tell most."""
        if self.drafts and not self.is_broken:
            yield len(self.drafts)
        spans = deque([(0, len(self.drafts))])
        while spans:
            low, high = spans.popleft()
            if high - low > 1:
                yield (middle := (low + high) // 2)
                spans += (low, middle), (middle, high)

    def hold(self, height: int) -> list[Draft]:
        """The draft at this height becomes the base. Returns it and those before it."""
        held, self.drafts = self.drafts[:height], self.drafts[height:]
        self.base, self.is_broken = held[-1].program, self.is_broken and bool(self.drafts)
        return held

    def cut(self, height: int) -> list[Draft]:
        """Returns the drafts above this height."""
        taken, self.drafts = self.drafts[height:], self.drafts[:height]
        self.is_broken &= not taken
        return taken

    def fail(self, height: int) -> list[Draft]:
        """Returns the drafts above the one that has failed, whose moves may well be good."""
        later = self.cut(height)
        self.is_broken = True
        return later

    def take_culprit(self) -> list[Draft]:
        """The first draft that fails, once the bisection has come down to it."""
        return self.cut(0) if self.is_broken and len(self.drafts) == 1 else []
