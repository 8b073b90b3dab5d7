"""Rolls a run of like statements into a loop over a table of what differs.

The statements run in the same order, with the same operations on the same types, so side effects, NaN, signed zeros
and denormals are as before. A variable moves into an array only if its value alone is used. Long sums become loops
that add their terms in the order written. OpenCL C has no lambdas and no static variables, so there the tables and
the adder go in front of the function.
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
from unstick.source.scalars import Scalars, blocks, scalars_of
from unstick.source.syntax import Project
from unstick.trials.capture import Capture
from unstick.trials.records import Change

_LEAST_WORK = 400  # a run that compiles to less is left alone
_LONG_SUM = 12
_UNROLLED_WORK = 500
_CONSTANT_BYTES = 48 << 10
_GLOBAL_READ = 3  # in reads of constant memory
_RELOCATABLE = ("-rdc", "--relocatable-device-code", "-dc", "--device-c", "-dlto", "--dlink-time-opt", "-fgpu-rdc")
_STEP = b"    "
_ALREADY_SPILLED = 0.65  # the share of the array's traffic that a function out of registers had before
_FETCH_BOUND = 1.1  # straight code far larger than the instruction cache runs about this much slower than a loop

Shape = tuple[bytes | Slot, ...]
Column = tuple[bytes, bytes, tuple[bytes, ...]]  # a field's name, its type and its values


def propose(suspect: Suspect, project: Project, capture: Capture) -> Iterator[Candidate]:
    function = suspect.function
    if not function or suspect.finding.cause not in (Cause.HUGE_FUNCTION, Cause.CONST_CHAIN):
        return
    scalars = scalars_of(function)
    names = movable(scalars)
    block = max(blocks(function), key=lambda block: block.named_child_count)
    runs = [run for run in rows.runs(scalars, block, names) if _work(scalars, run) >= _LEAST_WORK]
    if not runs:
        return
    count = sum(len(row.statements) for run in runs for row in run)
    title = f"{count:,} statements of {function.name}() rolled into a loop over a table"
    # Relocatable code shares its constant memory with other files. OpenCL's tables are always there.
    is_shared = any(word.startswith(_RELOCATABLE) for word in capture.command.argv)
    may_be_constant = project.dialect.language == "cuda" and not function.on_host and not is_shared
    for in_constant in (True, False) if may_be_constant else (project.dialect.is_opencl,):
        roller = _Roller(scalars, block, runs, in_constant)
        edits = roller.edits()
        if may_be_constant and in_constant and not 0 < roller.table_bytes <= _CONSTANT_BYTES:
            continue
        work, accesses = speed.work_of(scalars.tokens), roller.array_accesses * speed.MEMORY_ACCESS
        spills = _ALREADY_SPILLED * accesses * (speed.live_bytes(scalars) > speed.REGISTER_BYTES)
        reads = roller.table_reads * (1 if in_constant else _GLOBAL_READ)
        slowdown = max(1, (work + accesses + reads) / (work + spills) / _FETCH_BOUND)
        yield Candidate(title, "rolling", Change(edits), slowdown, notes=(CONTRACTION,))
        title += ", in global memory"  # for a module whose constant memory is full


def _work(scalars: Scalars, run: list[Row]) -> float:
    return speed.work_of(scalars.tokens_between(*_span(run)))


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
    def __init__(self, scalars: Scalars, block: Node, runs: list[list[Row]], in_constant: bool) -> None:
        self._scalars, self._source, self._block, self._runs = scalars, scalars.source, block, runs
        self._indent = self._source.indent_at(_span(runs[0])[0])
        self.table_reads = self.table_bytes = self.array_accesses = 0
        self._storage = b"static __constant__ const" if in_constant else b"static const"
        self._in_c = self._source.macros.dialect.is_opencl
        self._program_scope: list[bytes] = []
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
        if self._program_scope:
            start = self._source.lead_in(self._scalars.function.outermost)
            edits.append(self._source.insert_lines(start, b"\n".join([*self._program_scope, b""])))
        return tuple(edits)

    def _name(self, wanted: bytes) -> bytes:
        return unused_name(self._scalars, wanted)

    def _shared_name(self, wanted: bytes) -> bytes:
        """For what, in C, is at program scope."""
        return self._name((self._scalars.function.name.encode() + b"_") * self._in_c + wanted)

    def _table(self, members: bytes, rows: list[bytes]) -> tuple[bytes, bytes, list[bytes]]:
        """Its name, the type of a row, and the lines that define it in the function. One spare row ends it."""
        kind, name = b"struct { %s }" % members, self._name(b"rows")
        if not self._in_c:
            return (
                name,
                b"auto",
                [b"%s %s %s[%d] = {" % (self._storage, kind, name, len(rows) + 1), *_indented(rows), b"};"],
            )
        number = 1 + sum(line.startswith(b"typedef") for line in self._program_scope)
        row, name = self._shared_name(b"row%d" % number), self._shared_name(b"rows%d" % number)
        opening = b"__constant %s %s[%d] = {" % (row, name, len(rows) + 1)
        self._program_scope += [b"typedef %s %s;" % (kind, row), opening, *_indented(rows), b"};"]
        return name, row, []

    def _loop(self, run: list[Row]) -> list[bytes]:
        shapes = _by_shape(run)
        step, row = self._name(b"pass" if self._in_c else b"step"), self._name(b"row")  # step() is a built-in there
        fields: dict[bytes, bytes] = {b"kind": b"int"} if len(shapes) > 1 else {}
        entries: dict[int, dict[bytes, bytes]] = {}
        cases = []
        for number, like in enumerate(shapes.values()):
            columns, body = self._body(like, row, step if len(shapes) == 1 else None)
            fields |= {name: kind for name, kind, _ in columns}
            for at, one in enumerate(like):
                entries[id(one)] = {b"kind": b"%d" % number} | {name: values[at] for name, _, values in columns}
            cases += [b"case %d: {" % number, *_indented([*body, b"break;"]), b"}"]
        if len(shapes) > 1:
            body = [b"switch (%s.kind) {" % row, *cases, b"}"]
        unroll = max(1, min(8, int(_UNROLLED_WORK * len(run) / _work(self._scalars, run) / len(shapes))))
        lines: list[bytes] = []
        if fields:
            self.table_reads += len(fields) * len(run)
            width = sum(8 if kind == b"double" or b"long" in kind else 4 for kind in fields.values())
            self.table_bytes += (width + width % 8 * (b"double" in fields.values())) * (len(run) + 1)
            order = sorted(fields, key=lambda name: (fields[name] != b"double", name))
            listed = [b"{%s}," % b", ".join(entries[id(one)].get(name, b"0") for name in order) for one in run]
            members = b" ".join(b"%s %s;" % (fields[name], name) for name in order)
            ahead = self._name(b"next_row")
            table, kind, lines = self._table(members, listed)
            lines.append(b"%s %s = %s[0];  // read one step early, which hides the load" % (kind, ahead, table))
            body = [b"const %s %s = %s;" % (kind, row, ahead), b"%s = %s[%s + 1];" % (ahead, table, step), *body]
        header = b"for (int %s = 0; %s < %d; %s++) {" % (step, step, len(run), step)
        return [*lines, b"#pragma unroll %d" % unroll, header, *_indented(body), b"}"]

    def _body(self, like: list[Row], row: bytes, step: bytes | None) -> tuple[list[Column], list[bytes]]:
        """The table's columns for one shape, and the statements that use them."""
        names: dict[tuple[bytes, tuple[bytes, ...]], bytes] = {}

        def column(kind: bytes, values: tuple[bytes, ...]) -> bytes:
            if len(set(values)) == 1:
                return b"(%s)" % values[0] if values[0].startswith(b"-") else values[0]
            if step and kind == b"int" and all(int(value) == int(values[0]) + at for at, value in enumerate(values)):
                return step if values[0] == b"0" else b"(%s + %s)" % (values[0], step)
            name = kind[:1] + b"%d" % sum(other == kind for other, _ in names)
            return b"%s.%s" % (row, names.setdefault((kind, values), name))

        texts = []
        for slot, values in _columns(like):
            if slot.role == "number":
                texts.append(column(slot.type, values))
            elif slot.role == "local" or (len(set(values)) == 1 and values[0] not in self._rolled):
                texts.append(values[0] if slot.role == "read" else self._name(b"local%d" % slot.number))
            else:
                index = column(b"int", tuple(b"%d" % self._arrays.index[name] for name in values))
                texts.append(b"%s[%s]" % (self._arrays.array_of(slot.type), index))
                self.array_accesses += len(like)
        filled = iter(texts)
        words = (next(filled) if isinstance(item, Slot) else item for item in like[0].shape)
        text = b"".join(word + (b"\n" if word == b";" else gap) for word, gap in zip(words, like[0].gaps, strict=True))
        return [(name, kind, values) for (kind, values), name in names.items()], text.splitlines()

    def _sums(self, spans: list[tuple[int, int]]) -> tuple[list[Edit], list[bytes]]:
        """Long chains of + and - over rolled values, and the table and lambda that add them up."""
        edits: list[Edit] = []
        terms: dict[bytes, list[bytes]] = defaultdict(list)
        for statement in self._block.named_children:
            value = self._assigned(statement)
            if not value or any(start <= statement.start_byte < end for start, end in spans):
                continue
            listed = [token.text for token in self._scalars.tokens_between(value.start_byte, value.end_byte)]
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
                call = b"%s(%s%s, %d, %d)" % (
                    self._shared_name(b"add_" + kind.replace(b" ", b"_")),
                    (self._arrays.array_of(kind) + b", ") * self._in_c,
                    first,
                    start,
                    len(terms[kind]),
                )
                edits.append(self._source.replace(value, call))
                self.array_accesses += len(names)
        return edits, [line for kind, listed in terms.items() for line in self._adder(kind, listed)]

    def _adder(self, kind: bytes, terms: list[bytes]) -> list[bytes]:
        array, name = self._arrays.array_of(kind), self._shared_name(b"add_" + kind.replace(b" ", b"_"))
        storage, table = (b"__constant", name + b"_terms") if self._in_c else (b"static const", b"terms")
        listed = [b"%s int %s[] = {  // ~index is subtracted" % (storage, table), *_indented(_wrapped(terms)), b"};"]
        body = [
            b"#pragma unroll 4",
            b"for (int at = first; at < end; at++) {",
            _STEP + b"const int index = %s[at];" % table,
            _STEP + b"const %s term = %s[index < 0 ? ~index : index];" % (kind, array),
            _STEP + b"total = index < 0 ? total - term : total + term;",
            b"}",
            b"return total;",
        ]
        parameters = b"%s total, int first, int end" % kind
        if self._in_c:
            header = b"static %s %s(const %s* %s, %s) {" % (kind, name, kind, array, parameters)
            self._program_scope += [*listed, header, *_indented(body), b"}"]
            return []
        return [b"const auto %s = [&%s](%s) {" % (name, array, parameters), *_indented(listed + body), b"};"]

    def _assigned(self, statement: Node) -> Node | None:
        if scalar := self._scalars.by_statement.get(statement):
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
