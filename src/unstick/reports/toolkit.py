"""`toolkit`: what is on the machine, and what can be installed."""

from msgspec import Struct

from unstick.reports.terminal import Page
from unstick.toolchains.installing import RELEASES
from unstick.toolchains.toolkits import Toolkit


class ToolkitReport(Struct, frozen=True, kw_only=True):
    schema: int = 1
    toolkits: tuple[Toolkit, ...]


def render_toolkits(page: Page, report: ToolkitReport) -> None:
    rows = [
        (it.version, _parts(it), "unstick" if it.installed_as else "elsewhere", it.nvcc or it.ptxas)
        for it in report.toolkits
    ]
    if rows:
        page.table(("version", "has", "from", "path"), rows)
    else:
        page.line("No CUDA toolkit was found.")
    present = {toolkit.release for toolkit in report.toolkits}
    if missing := [release for release in RELEASES if release not in present]:
        page.line()
        page.line(f"Not here: {', '.join(missing)}. Of 11.x, only ptxas can be installed.")
        page.next_command(["unstick", "toolkit", "install", missing[-1]], "To install one")


def render_installed(page: Page, toolkit: Toolkit) -> None:
    page.line(f"CUDA {toolkit.version} ({_parts(toolkit)}) is at {toolkit.nvcc or toolkit.ptxas}")
    page.line(f"Use it with: --toolkit {toolkit.installed_as}", "bold")


def _parts(toolkit: Toolkit) -> str:
    return "nvcc, ptxas" if toolkit.nvcc else "ptxas"
