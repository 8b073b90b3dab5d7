"""Drops the flags that do not matter."""

from unstick.reduction.passes.step import Pass, Step
from unstick.reduction.records import Program


def _steps(program: Program) -> list[Step]:
    # Without its standard, code that compiles here may not with an older toolkit.
    return [Step(flag, (), flag) for flag in program.flags if not flag[0].lstrip("-").startswith("std")]


FLAGS = Pass("flags", _steps, together=True, scales=True, unseen=True, patience=8)
