"""Matches kernels across two builds, and judges whether what changed matters."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from unstick import names
from unstick.comparison.records import Build, Difference, Effect, KernelChange, Resources
from unstick.units import MB, duration, size

Pair = tuple[Resources | None, Resources | None]
_Pairing = Callable[[list[Resources], list[Resources]], Iterator[Pair]]

_MOST_PAIRINGS = 2500
_RUN_MARGIN = 1.1
_STACK_MARGIN = 64  # the maths library's slow paths take a little, and seldom run
_COMPILE_FACTOR, _COMPILE_SECONDS, _COMPILE_BYTES = 2, 2, 256 * MB
# CUB, Thrust and libcu++ put their version and the architectures into their namespaces.
_VERSIONED = re.compile(r"\b(?:(?:CUB|THRUST)_\d\w*|_V_\d\w*|__\d+)::")


def stable_name(name: str) -> str:
    return _VERSIONED.sub("", name)


def matched(before: Sequence[Resources], after: Sequence[Resources]) -> list[Pair]:
    """By name; then across a changed architecture; then, within one template, each with the one that is most like it.

    A library's release moves its kernels to other namespaces and changes their template arguments.
    """
    rounds: tuple[tuple[Callable[[Resources], Hashable], _Pairing], ...] = (
        (lambda it: (it.source, it.arch, stable_name(it.name)), _in_order),
        (lambda it: (it.source, stable_name(it.name)), _most_alike),
        (lambda it: (it.source, it.arch, names.template(it.name).rpartition("::")[2]), _most_alike),
    )
    pairs: list[Pair] = []
    for key, pairing in rounds:
        groups: dict[Hashable, tuple[list[Resources], list[Resources]]] = defaultdict(lambda: ([], []))
        for side, kernels in enumerate((before, after)):
            for kernel in kernels:
                groups[key(kernel)][side].append(kernel)
        pairs += [pair for old, new in groups.values() for pair in pairing(old, new)]
        taken = [{id(pair[side]) for pair in pairs} for side in (0, 1)]
        before, after = [it for it in before if id(it) not in taken[0]], [it for it in after if id(it) not in taken[1]]
    return [*pairs, *((kernel, None) for kernel in before), *((None, kernel) for kernel in after)]


def _in_order(old: list[Resources], new: list[Resources]) -> Iterator[Pair]:
    return zip(old, new, strict=False)


def _most_alike(old: list[Resources], new: list[Resources]) -> Iterator[Pair]:
    """Only two that are each the other's single best match."""
    if not 0 < len(old) * len(new) <= _MOST_PAIRINGS:
        return
    rows, columns = ([Counter(re.findall(r"\w+", it.name)) for it in side] for side in (old, new))
    likeness = [[(one & other).total() / (one | other).total() for other in columns] for one in rows]
    for kernel, scores in zip(old, likeness, strict=True):
        best = max(scores)
        rivals = [row[scores.index(best)] for row in likeness]
        if scores.count(best) == 1 and sum(rival >= best for rival in rivals) == 1:
            yield kernel, new[scores.index(best)]


def difference(reference: Build, build: Build) -> Difference:
    pairs = matched(reference.kernels, build.kernels)
    if not (reference.finished and build.finished):
        pairs = [pair for pair in pairs if all(pair)]
    changes = [_change(*pair) for pair in pairs]
    changed = sorted((change for change in changes if _differs(change)), key=_gravity)
    whole = tuple(_build_effects(reference, build))
    return Difference(
        label=build.label,
        matters=bool(whole) or any(change.effects for change in changed),
        effects=whole,
        changed=tuple(changed),
        unchanged=len(changes) - len(changed),
    )


def figures(kernel: Resources) -> tuple[int | None, ...]:
    return kernel.registers, kernel.scalar_registers, kernel.spills, kernel.stack, kernel.shared


def effects(before: Resources, after: Resources) -> Iterator[Effect]:
    old, new = before.occupancy, after.occupancy
    if old and new:
        if bool(old.blocks) != bool(new.blocks):
            how = "now launches" if new.blocks else "no longer launches"
            yield Effect("launch", not new.blocks, f"a block of {new.block_size} threads {how}")
        elif old.largest_block != new.largest_block:
            worse = new.largest_block < old.largest_block
            text = (
                f"the largest block that launches {_moves(not worse)} from {old.largest_block} to {new.largest_block}"
            )
            yield Effect("launch", worse, f"{text} threads")
        if old.percent != new.percent:
            worse = new.percent < old.percent
            text = f"occupancy {_moves(not worse)} from {old.percent:g}% to {new.percent:g}%"
            yield Effect("occupancy", worse, text + f", limited by {' and '.join(new.limiters)}" * worse)
    if before.waves and after.waves and before.waves != after.waves:
        worse = after.waves < before.waves
        yield Effect(
            "occupancy", worse, f"occupancy {_moves(not worse)} from {before.waves:g} to {after.waves:g} waves"
        )
    # A kernel that spills already moves by a few words with any change.
    if abs(after.spills - before.spills) > 0.1 * min(after.spills, before.spills):
        worse = after.spills > before.spills
        text = f"spills {'rise' if worse else 'fall'} from {before.spills:,} to {after.spills:,} bytes"
        yield Effect("spills", worse, text)
    elif abs(after.stack - before.stack) > max(_STACK_MARGIN, 0.1 * before.stack):
        worse = after.stack > before.stack
        yield Effect("stack", worse, f"the stack {_moves(worse)} from {before.stack:,} to {after.stack:,} bytes")


def _change(before: Resources | None, after: Resources | None) -> KernelChange:
    name = next(kernel.name for kernel in (after, before) if kernel)
    if not before or not after:
        return KernelChange(name=name, before=before, after=after, same_code=False)
    same_code = before.code_digest == after.code_digest if before.code_digest and after.code_digest else None
    return KernelChange(
        name=name, before=before, after=after, same_code=same_code, effects=tuple(effects(before, after))
    )


def _differs(change: KernelChange) -> bool:
    before, after = change.before, change.after
    return (
        not before
        or not after
        or change.same_code is False
        or bool(change.effects)
        or figures(before) != figures(after)
    )


def _gravity(change: KernelChange) -> tuple[int, int, int, str]:
    before, after = change.before, change.after
    shift = abs(after.registers - before.registers) if before and after else 0
    return -sum(effect.worse for effect in change.effects), -len(change.effects), -shift, change.name


def _build_effects(before: Build, after: Build) -> Iterator[Effect]:
    if before.finished != after.finished:
        text = f"it compiles, where {before.label} did not ({before.failure})" if after.finished else after.failure
        yield Effect("compile", not after.finished, text or "")
    if not (before.finished and after.finished):
        return
    if _far_apart(before.seconds, after.seconds, _COMPILE_SECONDS):
        worse = after.seconds > before.seconds
        text = f"compile time {_moves(worse)} from {duration(before.seconds)} to {duration(after.seconds)}"
        yield Effect("compile_time", worse, text)
    if _far_apart(before.memory, after.memory, _COMPILE_BYTES):
        worse = after.memory > before.memory
        text = f"compile memory {_moves(worse)} from {size(before.memory)} to {size(after.memory)}"
        yield Effect("compile_memory", worse, text)
    if after.run_problem and not before.run_problem:
        yield Effect("run", True, after.run_problem)
    if before.kernel_time and after.kernel_time:
        ratio = after.kernel_time / before.kernel_time
        if not 1 / _RUN_MARGIN < ratio < _RUN_MARGIN:
            yield Effect(
                "run", ratio > 1, f"it runs {max(ratio, 1 / ratio):.2f} times {'slower' if ratio > 1 else 'faster'}"
            )


def _far_apart(one: float, other: float, least: float) -> bool:
    return abs(one - other) >= least and max(one, other) >= _COMPILE_FACTOR * min(one, other)


def _moves(up: bool) -> str:
    return "rises" if up else "falls"
