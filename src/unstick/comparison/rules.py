"""What fails a check: a step back from the baseline, or a limit that is passed."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from unstick.comparison import differences
from unstick.comparison.baseline import StoredCompile
from unstick.comparison.limits import KernelLimits, Limits
from unstick.comparison.records import Build, Launch, Resources
from unstick.toolchains.base import Kernel
from unstick.toolchains.occupancy import occupancy
from unstick.units import MB, UNLIMITED, duration, parse_bytes, parse_seconds, size

RULES = {
    "occupancy": "Occupancy fell",
    "launch": "A block no longer fits",
    "spills": "New register spills",
    "stack": "The stack grew",
    "registers": "More registers",
    "compile": "The compile does not end well",
    "compile_time": "The compile takes longer",
    "compile_memory": "The compile needs more memory",
    "baseline": "The baseline is out of date",
}

# A short compile is measured coarsely.
_SLACK_SECONDS, _SLACK_BYTES = 0.5, 64 * MB
_OTHER_MACHINE = 2


class Verdict(NamedTuple):
    rule: str
    level: Literal["error", "note"]
    text: str


def launched(kernel: Resources, limits: KernelLimits, launch: Launch) -> Resources:
    """With the occupancy that it has under these settings."""
    compiled = Kernel(
        kernel.symbol,
        kernel.name,
        kernel.arch,
        kernel.registers,
        shared=kernel.shared,
        barriers=kernel.barriers,
        max_threads=kernel.max_threads,
    )
    dynamic_shared = launch.dynamic_shared if limits.dynamic_shared is None else limits.dynamic_shared
    return replace(kernel, occupancy=occupancy(compiled, limits.block_size or launch.block_size, dynamic_shared))


def of_kernel(before: Resources | None, after: Resources, limits: KernelLimits, launch: Launch) -> Iterator[Verdict]:
    yield from _past_limits(after, limits)
    now = after.occupancy
    if not before and now and not now.blocks:
        yield Verdict("launch", "error", f"a block of {now.block_size} threads cannot launch")
    # A limit says what is acceptable, so within it a step back is only noted.
    accepted = {"stack"} | {"occupancy" if limits.min_occupancy is not None else ""}
    if now and now.blocks and (block_size := limits.block_size or launch.block_size):
        accepted |= {"launch"} if block_size <= now.largest_block else set()
    for effect in differences.effects(before, after) if before else ():
        if effect.kind != "spills" or not effect.worse:
            fails = effect.worse and effect.kind not in accepted
            yield Verdict(effect.kind if effect.worse else "baseline", "error" if fails else "note", effect.text)
    if after.spills > (spilled := before.spills if before else 0):
        level: Literal["error", "note"] = "error" if limits.max_spills is None else "note"
        yield Verdict("spills", level, f"spills rise from {spilled:,} to {after.spills:,} bytes")


def allowed_cost(stored: StoredCompile | None, limits: Limits, machine: str) -> tuple[float, float]:
    """Seconds and bytes."""
    seconds = parse_seconds(limits.max_compile_time) if limits.max_compile_time else UNLIMITED
    memory = parse_bytes(limits.max_compile_memory) if limits.max_compile_memory else UNLIMITED
    if stored:
        factor = limits.time_factor * (1 if stored.machine == machine else _OTHER_MACHINE)
        seconds = min(seconds, factor * stored.compile_seconds + _SLACK_SECONDS)
        memory = min(memory, limits.memory_factor * stored.compile_megabytes * MB + _SLACK_BYTES)
    return seconds, memory


def of_cost(build: Build, stored: StoredCompile | None, limits: Limits) -> Iterator[Verdict]:
    seconds, memory = allowed_cost(stored, limits, build.machine)
    over = "over " * (not build.finished)
    if build.seconds > seconds:
        was = f" (baseline {duration(stored.compile_seconds)})" if stored else ""
        text = f"the compile takes {over}{duration(build.seconds)}{was}; {duration(seconds)} is allowed"
        yield Verdict("compile_time", "error", text)
    if build.memory > memory:
        was = f" (baseline {size(stored.compile_megabytes * MB)})" if stored else ""
        yield Verdict(
            "compile_memory", "error", f"the compile needs {over}{size(build.memory)}{was}; {size(memory)} is allowed"
        )
    if not build.finished and build.seconds <= seconds and build.memory <= memory:
        yield Verdict("compile", "error", build.failure or "")


def _past_limits(kernel: Resources, limits: KernelLimits) -> Iterator[Verdict]:
    for rule, used, limit, unit in (
        ("registers", kernel.registers, limits.max_registers, "registers"),
        ("spills", kernel.spills, limits.max_spills, "bytes of spills"),
        ("stack", kernel.stack, limits.max_stack, "bytes of stack"),
    ):
        if limit is not None and used > limit:
            yield Verdict(rule, "error", f"it has {used:,} {unit}, and max_{rule} is {limit:,}")
    if kernel.occupancy and limits.min_occupancy and kernel.occupancy.percent < limits.min_occupancy:
        text = f"occupancy is {kernel.occupancy.percent:g}%, and min_occupancy is {limits.min_occupancy:g}%"
        yield Verdict("occupancy", "error", text)
