"""Where a kernel's registers go, by source line and inlined function, from its machine code.

A register that is live at the kernel's peak is charged to the line that last wrote it.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from unstick.comparison.bench import Bench, symbols_to_compile
from unstick.comparison.differences import stable_name
from unstick.comparison.records import FunctionUse, LineUse, Pressure, Resources
from unstick.comparison.variants import Variant
from unstick.errors import UnstickError
from unstick.outline import Place
from unstick.remedies.contest import failure
from unstick.source.syntax import Project
from unstick.toolchains import liveness
from unstick.toolchains.base import Request, Scope
from unstick.toolchains.liveness import Instruction
from unstick.trials.records import Change

_MAKE_CUBINS = ("nvcc", "ptxas", "nvrtc")
_MIRROR = re.compile(r"^.*?/unstick-\w+/mirror-\w+(?=/)")
_LOCAL_MEMORY = ("LDL", "STL")


def is_possible(bench: Bench, variant: Variant) -> bool:
    return bench.lab(variant).capture.toolchain in _MAKE_CUBINS


def pressure_of(bench: Bench, variant: Variant, kernels: Sequence[Resources]) -> list[Pressure]:
    """Raises UnstickError with the reason where it cannot be told."""
    capture = bench.lab(variant).capture
    project = Project(capture.files, capture.editable)
    has_lines = any(word in ("-G", "--device-debug") for word in capture.command.argv[1:])
    change = Change(flags=() if has_lines else ("-lineinfo",))
    found = []
    for unit in capture.survey.units:
        source = unit.source.removeprefix(variant.root)
        wanted = {stable_name(it.name): it for it in kernels if (it.source, it.arch) == (source, unit.arch)}
        if not wanted:
            continue
        symbols = symbols_to_compile(list(wanted.values()))
        request = Request(Scope.DEVICE, unit, symbols, keep=True, last_stage=variant.last_stage)
        outcome = bench.trial(variant, request, change)
        if not outcome.finished or not outcome.products.artifact:
            raise UnstickError(f"with line information: {failure(outcome)}")
        built = {it.symbol: it for it in outcome.products.kernels if stable_name(it.name) in wanted}
        compiler = variant.toolkit.ptxas if variant.toolkit else capture.command.argv[0]
        listings = liveness.read_instructions(outcome.products.artifact, built, compiler, max(bench.time_left, 5))
        reader = _Reader(project, capture.command.directory, variant.root)
        for symbol, kernel in built.items():
            plain = wanted[stable_name(kernel.name)]
            if instructions := listings.get(symbol):
                found.append(
                    reader.pressure(variant.label, plain, instructions, plain.code_digest == kernel.code_digest)
                )
    return found


class _Reader:
    def __init__(self, project: Project, directory: str, root: str) -> None:
        self._project, self._directory, self._root = project, directory, root
        self._original: Callable[[Place], Place] = cache(self._as_the_user_knows_it)
        self._function: Callable[[Place], str | None] = cache(self._function_at)

    def pressure(self, label: str, kernel: Resources, instructions: list[Instruction], exact: bool) -> Pressure:
        peak_at = max(range(len(instructions)), key=lambda at: instructions[at].live)
        held = Counter(instructions[at].stack for at in _writers(instructions, peak_at))
        live: dict[tuple[Place, ...], int] = defaultdict(int)
        local: Counter[tuple[Place, ...]] = Counter()
        for instruction in instructions:
            live[instruction.stack] = max(live[instruction.stack], instruction.live)
            local[instruction.stack] += instruction.operation in _LOCAL_MEMORY
        by_line: dict[Place, list[tuple[Place, ...]]] = defaultdict(list)
        by_function: dict[str, list[tuple[Place, ...]]] = defaultdict(list)
        for stack in filter(None, live):
            by_line[self._own_line(stack)].append(stack)
            for name in self._path(stack):
                by_function[name].append(stack)
        lines = [
            LineUse(
                place.file.removeprefix(self._root),
                place.line,
                self._function(place),
                self._project.source(place.file).line_text(place.line)[:200],
                held=sum(held[stack] for stack in stacks),
                most_live=max(live[stack] for stack in stacks),
                local_accesses=sum(local[stack] for stack in stacks),
            )
            for place, stacks in by_line.items()
        ]
        functions = [
            FunctionUse(name, sum(held[stack] for stack in stacks), max(live[stack] for stack in stacks))
            for name, stacks in by_function.items()
        ]
        return Pressure(
            label=label,
            kernel=kernel.name,
            registers=kernel.registers,
            peak=instructions[peak_at].live,
            peak_path=self._path(instructions[peak_at].stack),
            lines=tuple(sorted(lines, key=lambda it: (-it.held, -it.most_live, it.file, it.line))),
            functions=tuple(sorted(functions, key=lambda it: (-it.held, -it.most_live, it.name))),
            exact=exact,
        )

    def _own_line(self, stack: tuple[Place, ...]) -> Place:
        """The innermost that the user wrote, since they cannot change a library's."""
        places = [self._original(place) for place in stack]
        return next((place for place in places if place.file in self._project.editable), places[0])

    def _path(self, stack: tuple[Place, ...]) -> tuple[str, ...]:
        """Outermost first. A recursive template counts once."""
        names = (self._function(self._original(place)) for place in reversed(stack))
        return tuple(dict.fromkeys(filter(None, names)))

    def _as_the_user_knows_it(self, place: Place) -> Place:
        return Place(os.path.realpath(os.path.join(self._directory, _MIRROR.sub("", place.file))), place.line)

    def _function_at(self, place: Place) -> str | None:
        source = self._project.source(place.file)
        start, end = source.line_span(place.line)
        around = (f for f in reversed(source.functions) if f.node.start_byte < end and f.node.end_byte > start)
        return next((function.name for function in around), None)


def _writers(instructions: list[Instruction], peak_at: int) -> list[int]:
    """For each register that is live at the peak, the nearest instruction before it that wrote it."""
    waiting = {register for register, mark in enumerate(instructions[peak_at].marks) if mark != " "}
    writers: list[int] = []
    for at in range(peak_at, -1, -1):
        written = waiting.intersection(found.start() for found in re.finditer(r"[\^x]", instructions[at].marks))
        writers += [at] * len(written)
        if not (waiting := waiting - written):
            break
    return writers
