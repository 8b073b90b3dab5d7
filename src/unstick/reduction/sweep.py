"""The order in which one pass's steps are tried: all together, then by halves and so on."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from unstick.reduction.passes.step import Pass, Step
from unstick.reduction.records import Program


class Move(NamedTuple):
    """Steps by their labels, so that they can be taken in a later version of the file too."""

    chosen: Pass
    labels: tuple[object, ...]

    def made_in(self, program: Program) -> Draft | None:
        wanted = set(self.labels)
        return _draft(self, program, [step for step in self.chosen.steps(program) if step.label in wanted])


class Draft(NamedTuple):
    program: Program
    move: Move


class Place(NamedTuple):
    together: int  # how many steps, or 0 for all
    first: int


class Sweep:
    def __init__(self, chosen: Pass, width: int) -> None:
        self.chosen = chosen
        self.failures_left = width * chosen.patience
        self.running = 0
        self.place = Place(0, 0)  # where it goes on once the file has changed
        self._base: Program | None = None
        self._untried: Iterator[tuple[Draft, Place]] = iter(())

    def propose(self, current: Program, is_spent: Callable[[Move], bool]) -> tuple[Draft, Place] | None:
        if current is not self._base:
            self._base, self._untried = current, self._drafts(current, is_spent)
        return next(self._untried, None)

    def _drafts(self, current: Program, is_spent: Callable[[Move], bool]) -> Iterator[tuple[Draft, Place]]:
        steps = self.chosen.steps(current)
        count, first = self.place if self.chosen.together else Place(1, 0)
        count = min(count or len(steps), len(steps))
        while count:
            for at in range(first, len(steps), count):
                move = Move(self.chosen, tuple(step.label for step in steps[at : at + count]))
                if not is_spent(move) and (draft := _draft(move, current, steps[at : at + count])):
                    self.place = Place(count, at + count)
                    yield draft, Place(count, at)
            count, first = (count + 1) // 2 if count > 1 else 0, 0


def _draft(move: Move, before: Program, steps: Sequence[Step]) -> Draft | None:
    after = move.chosen.apply(before, steps)
    is_progress = _size(after) < _size(before) if move.chosen.shrinks else after != before
    return Draft(after, move) if is_progress else None


def _size(program: Program) -> tuple[int, int, bytes]:
    """Every step goes down in this order, so the search ends."""
    return len(program.text), len(program.flags), program.text
