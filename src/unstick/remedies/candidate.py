"""What a remedy is given and what it proposes. A remedy is a module with `propose`; it runs nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from unstick.blame.suspect import Suspect
from unstick.source.edits import merge
from unstick.source.syntax import Project
from unstick.trials.capture import Capture
from unstick.trials.records import Change

CONTRACTION = (
    "The compiler may now fuse multiplies and adds in other places, which can change the last bits of a result."
)


@dataclass(frozen=True)
class Candidate:
    title: str
    remedy: str
    change: Change
    slowdown: float = 1.0  # what the kernel's time is expected to be multiplied by
    risk: str | None = None  # set where the meaning cannot be shown to be kept
    notes: tuple[str, ...] = ()
    only_hints: bool = False  # the code is as written, so its spills and stack can be held against its rivals'
    parallel: bool = False  # it saves waiting, not CPU time


class Remedy(Protocol):
    def propose(self, suspect: Suspect, project: Project, capture: Capture) -> Iterable[Candidate]:
        """The most promising first."""


def combined(parts: Iterable[Candidate], notes: Iterable[str] = ()) -> Candidate:
    """Raises ConflictError where they rewrite the same text."""
    parts = list(dict.fromkeys(parts))
    changes = [part.change for part in parts]
    return Candidate(
        "; ".join(part.title for part in parts),
        "+".join(dict.fromkeys(part.remedy for part in parts)),
        Change(
            merge(*(change.edits for change in changes)),
            tuple(flag for change in changes for flag in change.flags),
            next((change.remove_flags for change in changes if change.remove_flags), ()),
            next((change.compiler for change in changes if change.compiler), None),
        ),
        max(part.slowdown for part in parts),
        "; ".join(part.risk for part in parts if part.risk) or None,
        (*dict.fromkeys(note for part in parts for note in part.notes), *notes),
        all(part.only_hints for part in parts),
        any(part.parallel for part in parts),
    )
