"""What `fix --max-registers` finds. It has the keys of `fix`."""

from typing import Literal

from msgspec import Struct

from unstick.comparison.records import Build, Resources
from unstick.remedies.records import Attempt, Figures, Fix, Reference


class Choice(Fix, frozen=True, kw_only=True):
    meets_target: bool
    kernels: tuple[Resources, ...]  # those that were over the target


class RegisterReport(Struct, frozen=True, kw_only=True):
    schema: int = 1
    verdict: Literal["healthy", "over"]
    best: Choice | None
    patch_root: str
    alternatives: tuple[Choice, ...] = ()
    tried: tuple[Attempt, ...] = ()
    target: str
    before: Figures
    kernels: tuple[Resources, ...]  # those that are over the target; where none is, all
    like: Build | None = None  # with --like-toolkit
    reference: Reference | None = None
    notes: tuple[str, ...] = ()
    search_seconds: float = 0
    patch: bytes = b""  # base64 in JSON, since source need not be UTF-8
    applied: bool = False
