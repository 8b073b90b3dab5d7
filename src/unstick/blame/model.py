"""Works out how large inlining and unrolling will make the code, and what a cut would change."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, cached_property, partial
from typing import NamedTuple

from unstick import names
from unstick.outline import NO_LOOP, Outline, Routine
from unstick.source.inlining import is_out_of_line
from unstick.source.syntax import Function, Project
from unstick.source.unrolling import FULLY, LoopSite, find_loop

CALL_SIZE = 6  # instructions that a real call leaves in its caller
CALL_TIME = 14  # and what it costs when it runs, in instructions
_LOOP_TIME = 6
_USUAL_TRIPS = 16
_UNROLLED_UNASKED = 600  # the compiler unrolls a loop that has no pragma if the result is about this small
_SIZE_PER_SECOND, _GROWTH = 9000, 1.25


def seconds_for(size: float) -> float:
    """A rough compile time for one function, good for ranking."""
    return math.pow(min(size, 1e30) / _SIZE_PER_SECOND, _GROWTH)


class Cut(NamedTuple):
    """Keeps routines out of line, or limits the unrolling of a loop."""

    symbols: frozenset[str]  # the routines, or those that hold the loop
    loop: LoopSite | None = None
    factor: int = 1
    condition: str = ""  # on template parameters, where only some instances are cut


Cuts = frozenset[Cut]


class Shape(NamedTuple):
    """A routine, with everything inlined into it."""

    size: int
    work: float  # instructions that one run executes
    overhead: float  # instructions that the cuts add to one run
    factors: list[int]  # copies of the body of each loop
    called: frozenset[str]  # what it reaches that stays out of line


class Model:
    def __init__(self, outline: Outline, project: Project, unknown_trips: int = 1) -> None:
        """`unknown_trips` stands in for counts that only the optimiser can work out."""
        self.outline, self.project = outline, project
        self.kernels = [symbol for symbol, routine in outline.items() if routine.is_kernel]
        self.order = _callees_first(outline)
        self._find_loop = cache(partial(find_loop, project))  # the instances of a template share their loops
        self.function = cache(self._function)
        self.sites = {symbol: self._loop_sites(routine) for symbol, routine in outline.items()}
        self._own_weights = {symbol: [0] * (len(routine.loops) + 1) for symbol, routine in outline.items()}
        for symbol, routine in outline.items():
            for piece in routine.work:
                self._own_weights[symbol][piece.loop] += piece.weight
        self._unknown_trips = unknown_trips
        self._rank = {symbol: rank for rank, symbol in enumerate(self.order)}
        self._callers: dict[str, set[str]] = defaultdict(set)
        for symbol, routine in outline.items():
            for call in routine.calls:
                self._callers[call.callee].add(symbol)
        # A function that is reached through a pointer, a vtable or another file is compiled by itself, as a kernel is.
        self.roots = [it for it in outline if outline[it].is_kernel or self._callers[it] <= {it}]
        self._kept_out = {symbol for symbol in outline if self._is_kept_out(outline[symbol])}
        self.reaching = cache(self._reaching)
        self.uncut: dict[str, Shape] = {}
        for symbol in self.order:
            self.uncut[symbol] = self._shape(outline[symbol], self.uncut, set(), {})

    def _function(self, symbol: str) -> Function | None:
        """The user's source of a routine."""
        place = self.outline[symbol].place
        if not place or place.file not in self.project.editable:
            return None
        return self.project.function_at(place, lambda_="Ul" in symbol and names.is_lambda(symbol))

    @cached_property
    def overloaded(self) -> set[str]:
        """The names that stand for more than one of the user's functions."""
        own = {function: symbol for symbol in self.outline if (function := self.function(symbol))}
        return {name for name, count in Counter(map(names.title, own.values())).items() if count > 1}

    def shapes(self, cuts: Cuts) -> dict[str, Shape]:
        shapes = dict(self.uncut)
        outlined, limits = _effects(cuts)
        affected = set().union(*(self.reaching(cut.symbols) for cut in cuts))
        for symbol in sorted(affected, key=self._rank.__getitem__):
            shapes[symbol] = self._shape(self.outline[symbol], shapes, outlined, limits)
        return shapes

    def reshaped(self, symbol: str, shapes: dict[str, Shape], cuts: Cuts) -> Shape:
        """One routine under these cuts, with its callees as they are."""
        return self._shape(self.outline[symbol], shapes, *_effects(cuts))

    def seconds(self, shapes: dict[str, Shape], kernels: Iterable[str]) -> float:
        """Each kernel gets its own copy of what it calls."""
        return sum(
            seconds_for(shapes[symbol].size) for kernel in kernels for symbol in (kernel, *shapes[kernel].called)
        )

    def copies(self, shapes: dict[str, Shape], roots: Iterable[str]) -> dict[str, int]:
        """How many times each routine's body ends up in these."""
        copies: dict[str, int] = defaultdict(int, dict.fromkeys(roots, 1))
        for symbol in reversed(self.order):
            if symbol in copies:
                for call in self.outline[symbol].calls:
                    if self.is_inlined(shapes, symbol, call.callee):
                        copies[call.callee] += copies[symbol] * self.repeats(shapes, symbol, call.loop)
        return dict(copies)

    def is_inlined(self, shapes: dict[str, Shape], caller: str, callee: str) -> bool:
        return callee in self.outline and callee not in shapes[caller].called and callee != caller

    def nest(self, symbol: str, loop: int) -> list[int]:
        """A loop and those around it, outermost first."""
        nest = []
        while loop != NO_LOOP:
            nest.append(loop)
            loop = self.outline[symbol].loops[loop].parent
        return nest[::-1]

    def repeats(self, shapes: dict[str, Shape], symbol: str, loop: int) -> int:
        count = 1
        for index in self.nest(symbol, loop):
            count *= shapes[symbol].factors[index]
        return count

    def _shape(
        self, routine: Routine, shapes: dict[str, Shape], outlined: set[str], limits: dict[LoopSite, int]
    ) -> Shape:
        # One slot for each loop; NO_LOOP indexes the last, which is the routine itself.
        size = list(self._own_weights[routine.symbol])
        work, overhead = list(map(float, size)), [0.0] * len(size)
        called: set[str] = set()
        for call in routine.calls:
            callee = shapes.get(call.callee) if self._rank.get(call.callee, 0) < self._rank[routine.symbol] else None
            if callee:
                work[call.loop] += callee.work * (not self.outline[call.callee].never_inlined)
                overhead[call.loop] += callee.overhead + CALL_TIME * (call.callee in outlined)
                called |= callee.called
            fits = callee and callee.size <= (self.outline[call.callee].inlined_up_to or callee.size)
            if callee and fits and call.callee not in outlined and call.callee not in self._kept_out:
                size[call.loop] += callee.size
            else:
                size[call.loop] += CALL_SIZE
                called |= {call.callee} & self.outline.keys()
        factors = [1] * len(routine.loops)
        for index, loop in reversed(list(enumerate(routine.loops))):
            site, trips = self.sites[routine.symbol][index], loop.trips or _USUAL_TRIPS
            factors[index] = 1 if loop.rolled else self._factor(site, loop.trips, size[index])
            if site in limits and site:
                factors[index] = min(factors[index], limits[site])
                overhead[index] += _LOOP_TIME / factors[index]
            size[loop.parent] += size[index] * factors[index]
            work[loop.parent] += work[index] * trips
            overhead[loop.parent] += overhead[index] * trips
        return Shape(size[NO_LOOP], work[NO_LOOP], overhead[NO_LOOP], factors, frozenset(called))

    def _factor(self, site: LoopSite | None, trips: int | None, body: int) -> int:
        asked = site.factor if site else None
        if asked is None:
            return trips if trips and trips * body <= _UNROLLED_UNASKED * self._unknown_trips else 1
        if asked == FULLY:
            return trips or self._unknown_trips
        return min(asked, trips or asked)

    def _loop_sites(self, routine: Routine) -> list[LoopSite | None]:
        sites = []
        for index, loop in enumerate(routine.loops):
            earlier_on_line = sum(other.place == loop.place for other in routine.loops[max(0, index - 8) : index])
            sites.append(self._find_loop(loop.place, earlier_on_line) if loop.place else None)
        return sites

    def _is_kept_out(self, routine: Routine) -> bool:
        if function := self.function(routine.symbol):
            return is_out_of_line(function)
        return routine.never_inlined

    def _reaching(self, symbols: frozenset[str]) -> set[str]:
        """These routines and all that call them, however indirectly."""
        reached, frontier = set(symbols), set(symbols)
        while frontier := {caller for symbol in frontier for caller in self._callers[symbol]} - reached:
            reached |= frontier
        return reached


def _effects(cuts: Cuts) -> tuple[set[str], dict[LoopSite, int]]:
    outlined = {symbol for cut in cuts if not cut.loop for symbol in cut.symbols}
    return outlined, {cut.loop: cut.factor for cut in cuts if cut.loop}


def _callees_first(outline: Outline) -> list[str]:
    """In recursion, the call that closes the cycle is the one that cannot be inlined."""
    order: dict[str, None] = {}
    entered: set[str] = set()
    stack = [(symbol, False) for symbol in outline]
    while stack:
        symbol, leaving = stack.pop()
        if leaving:
            order[symbol] = None
        elif symbol in outline and symbol not in entered:
            entered.add(symbol)
            stack += [(symbol, True), *((call.callee, False) for call in outline[symbol].calls)]
    return list(order)
