"""A build as it runs."""

from typing import NamedTuple


class Active(NamedTuple):
    file: str
    stage: str
    memory: int
    seconds: float
    waiting: bool


class Snapshot(NamedTuple):
    seconds: float
    memory: int
    budget: int  # the limit, or else what it holds and what the machine can still give
    finished: int
    active: list[Active]
