"""How many registers each kernel may have: a number, or what it had with another toolkit."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from unstick.comparison import differences, variants
from unstick.comparison.bench import Bench
from unstick.comparison.records import Build, Launch, Resources
from unstick.comparison.timing import Timer
from unstick.errors import UsageError
from unstick.remedies.running import Runner
from unstick.toolchains.base import Kernel
from unstick.toolchains.occupancy import MOST_REGISTERS, granted, registers_for
from unstick.trials.lab import Lab


class Goal(Struct, frozen=True):
    max_registers: int | None = None
    like: Build | None = None

    @property
    def text(self) -> str:
        return f"the registers of {self.like.label}" if self.like else f"{self.max_registers} registers"

    def targets(self, kernels: Sequence[Resources]) -> dict[Resources, int]:
        """The kernels that are over, each with its limit."""
        limits = dict.fromkeys(kernels, self.max_registers or MOST_REGISTERS)
        if self.like:
            pairs = differences.matched(self.like.kernels, kernels)
            limits = {now: _as_good_as(good, now) for good, now in pairs if good and now}
        over = {kernel: limit for kernel, limit in limits.items() if kernel.registers > limit}
        # A few registers that cost no occupancy are not worth a change beside those that do.
        costly = {kernel: limit for kernel, limit in over.items() if self._lost_occupancy(kernel)}
        return costly or over

    def limit(self, kernel: Resources, targets: Mapping[Resources, int]) -> int:
        """A kernel that was not over must not go over."""
        return targets.get(kernel) or self.max_registers or max(kernel.registers, _ceiling(kernel) or 0)

    def _lost_occupancy(self, kernel: Resources) -> bool:
        pairs = differences.matched(self.like.kernels, [kernel]) if self.like else []
        return any(_is_worse(good, now) for good, now in pairs if good and now)


def like(toolkit: str, lab: Lab, launch: Launch, runner: Runner | None) -> Goal:
    command = lab.capture.command
    variant = variants.with_toolkit(command, toolkit)
    with Bench(lab.options, launch) as bench:
        builds = bench.build_all([variant])
        (build,) = Timer(bench, runner, command.directory).timed([variant], builds) if runner else builds
    if not build.finished:
        raise UsageError(f"with {toolkit} there is nothing to be like: {build.failure}")
    return Goal(like=build)


def _as_good_as(good: Resources, now: Resources) -> int:
    """The most that keep the good build's occupancy; where that was not lost, as many as it was granted."""
    return (_is_worse(good, now) and _ceiling(good)) or (granted(good.registers) if good.occupancy else good.registers)


def _is_worse(good: Resources, now: Resources) -> bool:
    return any(effect.worse and effect.kind in ("occupancy", "launch") for effect in differences.effects(good, now))


def _ceiling(kernel: Resources) -> int | None:
    """The most registers that keep its occupancy and its largest block."""
    if not (occupancy := kernel.occupancy) or not occupancy.largest_block:
        return None
    compiled = Kernel(kernel.symbol, kernel.name, kernel.arch, kernel.registers)
    needs = ((occupancy.block_size, max(occupancy.blocks, 1)), (occupancy.largest_block, 1))
    return min(registers_for(compiled, threads, blocks) or kernel.registers for threads, blocks in needs)
