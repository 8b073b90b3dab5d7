"""Finds which stage made a change, by building each side's PTX with the other side's ptxas."""

from msgspec.structs import replace

from unstick.comparison.bench import Bench, resources, symbols_to_compile
from unstick.comparison.differences import figures, stable_name
from unstick.comparison.records import Difference, KernelChange, Resources, Stage
from unstick.comparison.variants import Variant
from unstick.toolchains.base import Request, Scope

_Crossed = dict[tuple[str, str, str], Resources]


def attributed(bench: Bench, reference: Variant, variant: Variant, difference: Difference) -> Difference:
    asked = [change for change in difference.changed if _is_worth_asking(change)]
    if not asked or bench.lab(variant).capture.toolchain != "nvcc":
        return difference
    bench.options.progress("swapping one stage")
    old_ptx, new_ptx = bench.map(
        lambda sides: _crossed(bench, *sides),
        [(reference, variant, [it.before for it in asked]), (variant, reference, [it.after for it in asked])],
    )

    def explained(change: KernelChange) -> KernelChange:
        before, after = change.before, change.after
        if not before or not after or not _is_worth_asking(change):
            return change
        new_ptxas, new_front_end = old_ptx.get(_key(before)), new_ptx.get(_key(after))
        evidence = [
            f"the PTX of [{front.label}] through the ptxas of [{back.label}] gives {kernel.registers} registers"
            + f" and {kernel.spills:,} bytes of spills" * bool(before.spills or after.spills)
            for front, back, kernel in ((reference, variant, new_ptxas), (variant, reference, new_front_end))
            if kernel
        ]
        made_by = _guilty(before, after, new_ptxas, new_front_end)
        return replace(change, made_by=made_by, evidence="; ".join(evidence) or None)

    return replace(difference, changed=tuple(map(explained, difference.changed)))


def _is_worth_asking(change: KernelChange) -> bool:
    before, after = change.before, change.after
    return bool(before and after and before.arch == after.arch and figures(before) != figures(after))


def _crossed(bench: Bench, front: Variant, back: Variant, wanted: list[Resources | None]) -> _Crossed:
    last_stage = back.last_stage or bench.lab(back).capture.command.argv
    found: _Crossed = {}
    for unit in bench.lab(front).capture.survey.units:
        if chosen := [it for it in wanted if it and (it.source, it.arch) == (unit.source, unit.arch)]:
            outcome = bench.trial(front, Request(Scope.DEVICE, unit, symbols_to_compile(chosen), last_stage=last_stage))
            kernels = (resources(kernel, unit.source, bench.launch) for kernel in outcome.products.kernels)
            found |= {_key(kernel): kernel for kernel in kernels}
    return found


def _key(kernel: Resources) -> tuple[str, str, str]:
    return kernel.source, kernel.arch, stable_name(kernel.name)


def _guilty(
    before: Resources, after: Resources, new_ptxas: Resources | None, new_front_end: Resources | None
) -> Stage | None:
    """By the share of the change that comes with the new ptxas, in the first figure that moved."""
    at = next(at for at, (old, new) in enumerate(zip(figures(before), figures(after), strict=True)) if old != new)

    def share(kernel: Resources) -> float:
        old, new, crossed = (figures(it)[at] or 0 for it in (before, after, kernel))
        return (crossed - old) / (new - old)

    shares = [share(new_ptxas)] if new_ptxas else []
    shares += [1 - share(new_front_end)] if new_front_end else []
    if not shares:
        return None
    return "front end" if max(shares) <= 1 / 3 else "ptxas" if min(shares) >= 2 / 3 else "both"
