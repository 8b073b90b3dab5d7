"""Kernels' resources as a table, and where their registers go."""

import os
from collections.abc import Callable, Sequence

from unstick import names
from unstick.comparison.differences import stable_name
from unstick.comparison.records import Pressure, Resources
from unstick.reports.terminal import Page, shown_path
from unstick.toolchains.occupancy import Occupancy

_LINES, _FUNCTIONS = 6, 6


def short_name(name: str) -> str:
    return names.brief(stable_name(name))


def occupancy_cell(kernel: Resources) -> str:
    if kernel.occupancy:
        return f"{kernel.occupancy.percent:g}%"
    return f"{kernel.waves:g} waves" if kernel.waves else ""


def occupancy_sentence(occupancy: Occupancy) -> str:
    limiters = " and ".join(occupancy.limiters)
    if not occupancy.blocks:
        text = f"A block of {occupancy.block_size} threads cannot launch, for its {limiters}."
    elif occupancy.percent == 100:
        text = f"With blocks of {occupancy.block_size} threads, occupancy is full."
    else:
        text = f"With blocks of {occupancy.block_size} threads, {limiters} hold occupancy at {occupancy.percent:g}%."
    if step := occupancy.next_step:
        needs = [f"{step.registers} registers"] * bool(step.registers)
        needs += [f"{step.shared or 0:,} bytes of shared memory"] * (step.shared is not None)
        text += f" With {' and '.join(needs)} it would be {step.percent:g}%."
    return text


def _next_step(kernel: Resources) -> str:
    step = kernel.occupancy and kernel.occupancy.next_step
    if not step:
        return ""
    needs = [f"{step.registers} regs"] * bool(step.registers) + [f"{step.shared or 0:,} B"] * (step.shared is not None)
    return f"{step.percent:g}% at {', '.join(needs)}"


def _limiter(kernel: Resources) -> str:
    return ", ".join(kernel.occupancy.limiters) if kernel.occupancy and kernel.occupancy.percent < 100 else ""


_COLUMNS: dict[str, Callable[[Resources], str]] = {
    "registers": lambda it: str(it.registers or ""),
    "scalar": lambda it: str(it.scalar_registers or ""),
    "spill st/ld": lambda it: (
        f"{it.spill_stores:,}/{it.spill_loads:,}" + f" +{it.callee_spills:,}" * bool(it.callee_spills)
    ),
    "stack": lambda it: f"{it.stack:,}",
    "shared": lambda it: f"{it.shared:,}",
    "code": lambda it: f"{it.code_size:,}" if it.code_size else "",
    "occupancy": occupancy_cell,
    "limiter": _limiter,
    "next step": _next_step,
    "max block": lambda it: str(it.occupancy.largest_block) if it.occupancy else "",
}


class KernelTable:
    """A column that no row fills is left out."""

    def __init__(self, kernels: Sequence[Resources]) -> None:
        self._several_sources = len({kernel.source for kernel in kernels}) > 1
        self._several_architectures = len({kernel.arch for kernel in kernels}) > 1
        self._rows: list[list[str]] = []

    def add(self, kernel: Resources) -> None:
        self._rows.append([*(cell(kernel) for cell in _COLUMNS.values()), self._title(kernel)])

    def add_group(self, kernel: Resources, builds: Sequence[tuple[str, Resources, bool | None]]) -> None:
        for at, (label, built, same_code) in enumerate(builds):
            title = label + " (same code)" * bool(same_code) + f": {self._title(kernel)}" * (not at)
            self._rows.append([*(cell(built) for cell in _COLUMNS.values()), title])

    def render(self, page: Page) -> bool:
        """Whether there was anything to show."""
        kept = [at for at in range(len(_COLUMNS) + 1) if any(row[at] for row in self._rows)]
        if kept:
            page.table([[*_COLUMNS, ""][at] for at in kept], [[row[at] for at in kept] for row in self._rows])
        return bool(kept)

    def _title(self, kernel: Resources) -> str:
        where = [os.path.basename(kernel.source)] * self._several_sources + [kernel.arch] * self._several_architectures
        return short_name(kernel.name) + f" [{', '.join(where)}]" * bool(where)


def render_pressure(page: Page, pressure: Pressure, named: bool) -> None:
    page.line()
    build = f" with {pressure.label}" * named
    path = pressure.peak_path
    path = (*path[:2], "...", *path[-2:]) if len(path) > _FUNCTIONS else path
    where = f", in {' -> '.join(path)}" * bool(path)
    page.line(f"{short_name(pressure.kernel)}{build} peaks at {pressure.peak} live registers{where}.", "bold")
    if not pressure.exact:
        page.line("  Line information changed the machine code, so these figures are close, not exact.", "dim")
    spilling = sorted((it for it in pressure.lines if it.local_accesses), key=lambda it: -it.local_accesses)[:2]
    rows = [
        (str(it.held), str(it.most_live), str(it.local_accesses), f"{shown_path(it.file)}:{it.line}  {it.text[:90]}")
        for it in dict.fromkeys((*pressure.lines[:_LINES], *spilling))
    ]
    if rows:
        page.table(("held at peak", "most live", "local ld/st", ""), rows)
    if pressure.functions[1:]:
        shares = ", ".join(f"{it.name} {it.held}" for it in pressure.functions[:_FUNCTIONS] if it.held)
        page.line(f"  Held by function, with what it inlines: {shares}")
