"""Any report as one self-contained page: the text that the terminal shows, and then its charts."""

import io
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jinja2
from msgspec import Struct

from unstick.reports import charts
from unstick.reports.terminal import Page, plain

_MOST_DIFF_LINES = 3000


class Block(NamedTuple):
    kind: str  # "line", "table" or "diff"
    style: str
    rows: list[Sequence[str]]


class _Recorder(Page):
    def __init__(self) -> None:
        super().__init__(io.StringIO())
        self.blocks: list[Block] = []

    def line(self, text: str = "", style: str = "") -> None:
        self.blocks.append(Block("line", style, [[text]]))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        self.blocks.append(Block("table", "", [header, *rows]))

    def diff(self, patch: str, most_lines: int) -> None:
        lines = patch.replace("\r\n", "\n").removesuffix("\n").split("\n")
        left = len(lines) - _MOST_DIFF_LINES
        shown = lines[:_MOST_DIFF_LINES] + [f"... and {left:,} more lines"] * (left > 0)
        self.blocks.append(Block("diff", "", [[line] for line in shown]))


def page_of(report: Struct, render: Callable[[Page], None]) -> str:
    recorder = _Recorder()
    render(recorder)
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("unstick.reports", "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: (
            plain(value) if type(value) is str else round(value, 2) if type(value) is float else value
        ),
    )
    verb = type(report).__name__.removesuffix("Report").lower()
    template = environment.get_template("report.html")
    return template.render(verb=verb, blocks=recorder.blocks, charts=charts.charts_of(report), size=charts.SIZE)
