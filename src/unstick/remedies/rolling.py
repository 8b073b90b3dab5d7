"""Rolls a run of like statements into a loop over a table of what differs.

The statements run in the same order, with the same operations on the same types, so side effects, NaN, signed zeros
and denormals are as before. A variable moves into an array only if its value alone is used. Long sums become loops
that add their terms in the order written.
"""

from collections import defaultdict
from collections.abc import Iterator

from tree_sitter import Node

from unstick.blame.records import Cause
from unstick.blame.suspect import Suspect
from unstick.remedies import rows, speed
from unstick.remedies.candidate import CONTRACTION, Candidate
from unstick.remedies.rows import Row, Slot
from unstick.remedies.value_arrays import ValueArrays, movable, unused_name
from unstick.source.edits import Edit
from unstick.source.lexing import tokens
from unstick.source.scalars import Scalars, blocks, declared_scalar
from unstick.source.syntax import Project
from unstick.trials.capture import Capture
from unstick.trials.records import Change

_LEAST_WORK = 400  # a run that compiles to less is left alone
_LONG_SUM = 12
_UNROLLED_WORK = 120
_STEP = b"    "
_TABLE_READ, _ALREADY_SPILLED = 1, 0.3
_FETCH_BOUND = 1.25  # straight code far larger than the instruction cache runs about this much slower than a loop

Shape = tuple[bytes | Slot, ...]


def propose(suspect: Suspect, project: Project, capture: Capture) -> Iterator[Candidate]:
    function = suspect.function
    if not function or suspect.finding.cause not in (Cause.HUGE_FUNCTION, Cause.CONST_CHAIN):
        return
    scalars = Scalars(function)
    names = movable(scalars)
    block = max(blocks(function), key=lambda block: block.named_child_count)
    runs = [run for run in rows.runs(scalars, block, names) if _work(scalars, run) >= _LEAST_WORK]
    if not runs:
        return
    roller = _Roller(scalars, block, runs)
    edits = roller.edits()
    spilled = _ALREADY_SPILLED if speed.live_bytes(scalars) > speed.REGISTER_BYTES else 1
    added = roller.table_reads * _TABLE_READ + roller.array_accesses * speed.MEMORY_ACCESS * spilled
    slowdown = max(1, (1 + added / speed.work_of(scalars.tokens)) / _FETCH_BOUND)
    count = sum(len(row.statements) for run in runs for row in run)
    title = f"{count:,} statements of {function.name}() rolled into a loop over a table"
    yield Candidate(title, "rolling", Change(edits), slowdown, notes=(CONTRACTION,))


def _work(scalars: Scalars, run: list[Row]) -> float:
    return speed.work_of(tokens(scalars.source.code, *_span(run)))


def _span(run: list[Row]) -> tuple[int, int]:
    return run[0].statements[0].start_byte, run[-1].statements[-1].end_byte


def _by_shape(run: list[Row]) -> dict[Shape, list[Row]]:
    grouped = defaultdict(list)
    for row in run:
        grouped[row.shape].append(row)
    return grouped


def _columns(like: list[Row]) -> Iterator[tuple[Slot, tuple[bytes, ...]]]:
    return zip(like[0].slots, zip(*(row.values for row in like), strict=True), strict=True)


class _Roller:
    def __init__(self, scalars: Scalars, block: Node, runs: list[list[Row]]) -> None:
        self._scalars, self._source, self._block, self._runs = scalars, scalars.source, block, runs
        self._indent = self._source.indent_at(_span(runs[0])[0])
        self.table_reads = self.array_accesses = 0
        first: dict[bytes, int] = {}
        for run in runs:
            for row in run:
                written = (name for slot, name in zip(row.slots, row.values, strict=True) if slot.role == "write")
                first.update(dict.fromkeys(written, row.statements[0].start_byte))
        self._rolled = set(first)  # they exist only in the array
        self._copied: list[list[bytes]] = []  # into the array, before each run
        for run in runs:
            columns = (column for like in _by_shape(run).values() for column in _columns(like))
            varying = (name for slot, names in columns if slot.role == "read" and len(set(names)) > 1 for name in names)
            self._copied.append([name for name in dict.fromkeys(varying) if name not in first])
            first.update(dict.fromkeys(self._copied[-1], _span(run)[0] - 1))
        self._arrays = ValueArrays(scalars, ((name, at, scalars.uses[name][-1].start) for name, at in first.items()))

    def edits(self) -> tuple[Edit, ...]:
        spans = [_span(run) for run in self._runs]
        sums, helpers = self._sums(spans)
        edits = list(sums)
        for number, (run, copied) in enumerate(zip(self._runs, self._copied, strict=True)):
            lines = [*self._arrays.declarations(), *helpers] * (number == 0)
            copied = sorted(copied, key=self._arrays.index.__getitem__)
            lines += [b"%s = %s;" % (self._arrays.element(name), name) for name in copied]
            lines += [b"{", *_indented(self._loop(run)), b"}"]
            text = b"\n".join(self._indent * (not line.startswith(b"#")) + line for line in lines)
            edits.append(self._source.edit(*spans[number], text.lstrip()))
        covered = sorted((edit.start, edit.end) for edit in edits)
        at = 0
        for use in sorted((use for name in self._rolled for use in self._scalars.uses[name]), key=lambda it: it.start):
            while at < len(covered) and covered[at][1] <= use.start:
                at += 1
            if at == len(covered) or use.start < covered[at][0]:
                edits.append(self._source.edit(use.start, use.end, self._arrays.element(use.text)))
                self.array_accesses += 1
        return tuple(edits)

    def _name(self, wanted: bytes) -> bytes:
        return unused_name(self._scalars, wanted)

    def _loop(self, run: list[Row]) -> list[bytes]:
        shapes = _by_shape(run)
        step, row = self._name(b"step"), self._name(b"row")
        lines, bodies = [], []
        for number, like in enumerate(shapes.values()):
            suffix = b"%d" % number if len(shapes) > 1 else b""
            table, counter = self._name(b"rows" + suffix), self._name(b"next" + suffix) if suffix else step
            fields, body = self._body(like, row, step if not suffix else None)
            if fields:
                members = b" ".join(b"%s %s;" % (kind, name) for name, kind, _ in fields)
                entries = (
                    b"{%s}," % b", ".join(entry) for entry in zip(*(values for *_, values in fields), strict=True)
                )
                lines += [b"static const struct { %s } %s[] = {" % (members, table), *_indented(list(entries)), b"};"]
                lines += [b"int %s = 0;" % counter] * bool(suffix)
                body.insert(0, b"const auto& %s = %s[%s];" % (row, table, counter + b"++" * bool(suffix)))
            bodies.append(body)
        unroll = max(1, min(8, int(_UNROLLED_WORK * len(run) / _work(self._scalars, run))))
        if len(shapes) > 1:
            numbers, kinds = {shape: number for number, shape in enumerate(shapes)}, self._name(b"kinds")
            listed = _wrapped([b"%d," % numbers[row.shape] for row in run])
            lines += [b"static const unsigned char %s[] = {" % kinds, *_indented(listed), b"};"]
            cases = [[b"case %d: {" % n, *_indented([*body, b"break;"]), b"}"] for n, body in enumerate(bodies)]
            bodies, unroll = (
                [[b"switch (%s[%s]) {" % (kinds, step), *(line for case in cases for line in case), b"}"]],
                1,
            )
        header = b"for (int %s = 0; %s < %d; %s++) {" % (step, step, len(run), step)
        return [*lines, b"#pragma unroll %d" % unroll, header, *_indented(bodies[0]), b"}"]

    def _body(
        self, like: list[Row], row: bytes, step: bytes | None
    ) -> tuple[list[tuple[bytes, bytes, tuple[bytes, ...]]], list[bytes]]:
        """The table's fields, each with its type and values, and the statements that use them."""
        fields: dict[tuple[bytes, tuple[bytes, ...]], bytes] = {}

        def column(kind: bytes, values: tuple[bytes, ...], stem: bytes) -> bytes:
            if len(set(values)) == 1:
                return b"(%s)" % values[0] if values[0].startswith(b"-") else values[0]
            if step and kind == b"int" and all(int(value) == int(values[0]) + at for at, value in enumerate(values)):
                return step if values[0] == b"0" else b"(%s + %s)" % (values[0], step)
            return b"%s.%s" % (row, fields.setdefault((kind, values), stem + b"%d" % len(fields)))

        texts = []
        for slot, values in _columns(like):
            if slot.role == "number":
                texts.append(column(slot.type, values, b"number"))
            elif slot.role == "local" or (len(set(values)) == 1 and values[0] not in self._rolled):
                texts.append(values[0] if slot.role == "read" else self._name(b"local%d" % slot.number))
            else:
                index = column(b"int", tuple(b"%d" % self._arrays.index[name] for name in values), b"index")
                texts.append(b"%s[%s]" % (self._arrays.array_of(slot.type), index))
                self.array_accesses += len(like)
        self.table_reads += len(fields) * len(like)
        filled = iter(texts)
        items = zip(like[0].shape, like[0].gaps, strict=True)
        text = b"".join(
            (next(filled) if isinstance(item, Slot) else item) + (b"\n" if item == b";" else gap) for item, gap in items
        )
        return [(name, kind, values) for (kind, values), name in fields.items()], text.splitlines()

    def _sums(self, spans: list[tuple[int, int]]) -> tuple[list[Edit], list[bytes]]:
        """Long chains of + and - over rolled values, and the table and lambda that add them up."""
        edits: list[Edit] = []
        terms: dict[bytes, list[bytes]] = defaultdict(list)
        for statement in self._block.named_children:
            value = self._assigned(statement)
            if not value or any(start <= statement.start_byte < end for start, end in spans):
                continue
            listed = [token.text for token in tokens(self._source.code, value.start_byte, value.end_byte)]
            lead = 2 if listed[0] in (b"-", b"+") else 1
            signs, names = listed[lead::2], listed[lead + 1 :: 2]
            if (
                len(names) < _LONG_SUM
                or len(signs) != len(names)
                or not (set(signs) <= {b"+", b"-"} and set(names) <= self._rolled)
            ):
                continue
            first = listed[lead - 1]
            kinds = {self._scalars.declared[name].type for name in (*names, first) if name in self._scalars.declared}
            kinds |= {rows.number_type(first) or b"?"} - {b"int"} if first not in self._scalars.declared else set()
            if len(kinds) == 1:
                kind = kinds.pop()
                start = len(terms[kind])
                terms[kind] += [
                    b"%s%d," % (b"~" * (sign == b"-"), self._arrays.index[name])
                    for sign, name in zip(signs, names, strict=True)
                ]
                first = b"".join(listed[: lead - 1]) + (self._arrays.element(first) if first in self._rolled else first)
                call = b"%s(%s, %d, %d)" % (
                    self._name(b"add_" + kind.replace(b" ", b"_")),
                    first,
                    start,
                    len(terms[kind]),
                )
                edits.append(self._source.replace(value, call))
                self.array_accesses += len(names)
        return edits, [line for kind, listed in terms.items() for line in self._adder(kind, listed)]

    def _adder(self, kind: bytes, terms: list[bytes]) -> list[bytes]:
        array, name = self._arrays.array_of(kind), self._name(b"add_" + kind.replace(b" ", b"_"))
        body = [
            b"static const int terms[] = {  // ~index is subtracted",
            *_indented(_wrapped(terms)),
            b"};",
            b"#pragma unroll 4",
            b"for (int at = first; at < end; at++) {",
            _STEP + b"const %s term = %s[terms[at] < 0 ? ~terms[at] : terms[at]];" % (kind, array),
            _STEP + b"total = terms[at] < 0 ? total - term : total + term;",
            b"}",
            b"return total;",
        ]
        return [b"const auto %s = [&%s](%s total, int first, int end) {" % (name, array, kind), *_indented(body), b"};"]

    def _assigned(self, statement: Node) -> Node | None:
        if scalar := declared_scalar(self._source, statement):
            return scalar.value
        first = (
            statement.named_children[0]
            if statement.type == "expression_statement" and statement.named_children
            else None
        )
        return first.child_by_field_name("right") if first and first.type == "assignment_expression" else None


def _indented(lines: list[bytes]) -> list[bytes]:
    return [line if line.startswith(b"#") else _STEP + line for line in lines]


def _wrapped(items: list[bytes]) -> list[bytes]:
    return [b" ".join(items[at : at + 16]) for at in range(0, len(items), 16)]
