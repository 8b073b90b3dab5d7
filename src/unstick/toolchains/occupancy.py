"""How many warps of a kernel an NVIDIA multiprocessor can hold at once, and what stops it from holding more."""

import re
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from unstick.toolchains.base import Kernel

DEFAULT_BLOCK_SIZE = 256
LARGEST_BLOCK = 1024
MOST_REGISTERS = 255
WARP = 32

_REGISTER_FILE = 65536
_REGISTER_STEP = 8
_KB = 1024


class Gpu(NamedTuple):
    """The limits of one multiprocessor."""

    warps: int
    blocks: int
    shared_kb: int
    barriers: int | None = None  # they limit occupancy from sm_90 on
    registers_per_block: int = _REGISTER_FILE
    partitions: int = 4  # each has an equal share of the registers


GPUS = {
    35: Gpu(64, 16, 48),
    50: Gpu(64, 32, 64),
    52: Gpu(64, 32, 96),
    53: Gpu(64, 32, 64, registers_per_block=32768),
    60: Gpu(64, 32, 64, partitions=2),
    61: Gpu(64, 32, 96),
    62: Gpu(64, 32, 64, registers_per_block=32768),
    70: Gpu(64, 32, 96),
    72: Gpu(64, 32, 96),
    75: Gpu(32, 16, 64),
    80: Gpu(64, 32, 164),
    86: Gpu(48, 16, 100),
    87: Gpu(48, 16, 164),
    88: Gpu(48, 16, 100),
    89: Gpu(48, 24, 100),
    90: Gpu(64, 32, 228, barriers=64),
    100: Gpu(64, 32, 228, barriers=64),
    101: Gpu(48, 24, 228, barriers=24),
    103: Gpu(64, 32, 228, barriers=32),
    107: Gpu(32, 16, 228, barriers=16),
    110: Gpu(48, 24, 228, barriers=24),
    120: Gpu(48, 24, 100, barriers=24),
    121: Gpu(48, 24, 100, barriers=24),
}


class Step(Struct, frozen=True):
    """What one more block needs. A figure that is None can stay as it is."""

    percent: float
    registers: int | None
    shared: int | None


class Occupancy(Struct, frozen=True):
    block_size: int
    blocks: int  # on one multiprocessor; 0 where such a block cannot launch
    warps: int
    percent: float
    limiters: tuple[str, ...]
    largest_block: int  # that still launches
    next_step: Step | None


def occupancy(kernel: Kernel, block_size: int | None = None, dynamic_shared: int = 0) -> Occupancy | None:
    """None for an architecture that is not in the table. Launch bounds win over a larger `block_size`."""
    capability = _capability(kernel)
    if capability not in GPUS:
        return None
    size = min(block_size or kernel.max_threads or DEFAULT_BLOCK_SIZE, kernel.max_threads or 1 << 30)
    limits = _limits(capability, replace(kernel, shared=kernel.shared + dynamic_shared), size)
    blocks, warps_per_block = min(limits.values()), _pieces(size, WARP)
    limiters = tuple(name for name, limit in limits.items() if limit == blocks)
    return Occupancy(
        block_size=size,
        blocks=blocks,
        warps=blocks * warps_per_block,
        percent=_percent(capability, blocks, size),
        limiters=limiters,
        largest_block=largest_block(kernel) if limits["shared memory"] else 0,
        next_step=_next_step(capability, kernel, size, blocks, limiters, dynamic_shared),
    )


def largest_block(kernel: Kernel) -> int:
    per_block = GPUS[_capability(kernel)].registers_per_block if _capability(kernel) in GPUS else _REGISTER_FILE
    warps = per_block // _per_warp(kernel.registers) // 4 * 4
    return min(warps * WARP, kernel.max_threads or LARGEST_BLOCK, LARGEST_BLOCK)


def granted(registers: int) -> int:
    """Registers come in steps, so a kernel takes this many."""
    return _pieces(max(registers, 1), _REGISTER_STEP) * _REGISTER_STEP


def registers_for(kernel: Kernel, block_size: int, blocks: int) -> int | None:
    """The most registers with which that many blocks fit."""
    capability = _capability(kernel)
    if capability not in GPUS or blocks * _pieces(block_size, WARP) > GPUS[capability].warps:
        return None
    counts = range(MOST_REGISTERS + 1, 0, -_REGISTER_STEP)
    fitting = (count for count in counts if _blocks_by_registers(GPUS[capability], count, block_size) >= blocks)
    return min(next(fitting, 0), MOST_REGISTERS) or None


def _limits(capability: int, kernel: Kernel, block_size: int) -> dict[str, int]:
    gpu = GPUS[capability]
    limits = {
        "registers": _blocks_by_registers(gpu, kernel.registers, block_size),
        "shared memory": _blocks_by_shared_memory(capability, kernel.shared),
        "warps": gpu.warps // _pieces(block_size, WARP) * (block_size <= LARGEST_BLOCK),
        "blocks": gpu.blocks,
    }
    return limits | ({"barriers": gpu.barriers // kernel.barriers} if gpu.barriers and kernel.barriers else {})


def _blocks_by_registers(gpu: Gpu, registers: int, block_size: int) -> int:
    per_warp, warps = _per_warp(registers), _pieces(block_size, WARP)
    # A launch is checked as if the block filled four partitions alike.
    if per_warp * _pieces(warps, 4) * 4 > gpu.registers_per_block:
        return 0
    return _REGISTER_FILE // gpu.partitions // per_warp * gpu.partitions // warps


def _blocks_by_shared_memory(capability: int, shared: int) -> int:
    reserved, step = _shared_memory_rules(capability)
    granted = _pieces(shared + reserved, step) * step
    if capability < 70 and granted > 48 * _KB:
        return 0
    return GPUS[capability].shared_kb * _KB // max(granted, 1)


def _shared_memory_rules(capability: int) -> tuple[int, int]:
    """What the driver keeps of each block's, and the step in which it is granted."""
    return (_KB, 128) if capability >= 80 else (0, 256)


def _next_step(
    capability: int, kernel: Kernel, block_size: int, blocks: int, limiters: tuple[str, ...], dynamic_shared: int
) -> Step | None:
    if not set(limiters) <= {"registers", "shared memory"}:
        return None
    reserved, step = _shared_memory_rules(capability)
    shared = GPUS[capability].shared_kb * _KB // (blocks + 1) // step * step - reserved
    shared = min(shared, 48 * _KB) if capability < 70 else shared
    needed = Step(
        0,
        registers_for(kernel, block_size, blocks + 1) if "registers" in limiters else None,
        shared if "shared memory" in limiters else None,
    )
    total = kernel.shared + dynamic_shared if needed.shared is None else needed.shared
    smaller = replace(kernel, registers=needed.registers or kernel.registers, shared=total)
    return replace(
        needed, percent=_percent(capability, min(_limits(capability, smaller, block_size).values()), block_size)
    )


def _capability(kernel: Kernel) -> int:
    found = re.fullmatch(r"(?:sm|compute)_(\d+)[a-z]?", kernel.arch)
    return int(found[1]) if found else 0


def _percent(capability: int, blocks: int, block_size: int) -> float:
    return round(100 * blocks * _pieces(block_size, WARP) / GPUS[capability].warps, 1)


def _per_warp(registers: int) -> int:
    return granted(registers) * WARP


def _pieces(amount: int, piece: int) -> int:
    return -(-amount // piece)
