"""Reads the plan that `clang -###` prints, and makes other jobs from its device compiles."""

import os
import re
from typing import NamedTuple

from unstick.source.dialect import Dialect
from unstick.toolchains import launch
from unstick.toolchains.base import Unit

_WORD = re.compile(r'"((?:\\.|[^"\\])*)"')
_ACTIONS = ("-emit-obj", "-S", "-emit-llvm-bc", "-emit-llvm", "-fsyntax-only", "-E")
_TAKES_A_FILE = ("-o", "-dependency-file", "-MT", "-split-dwarf-output", "-fcuda-include-gpubinary")
_LINKS_A_LIBRARY = ("-mlink-builtin-bitcode", "-mlink-bitcode-file")
_OWN_HEADERS = ("-resource-dir", "-internal-isystem", "-internal-externc-isystem")


class Compile(NamedTuple):
    """One `clang -cc1` job. Its last three words are `-x`, the language and the input."""

    argv: list[str]
    assembler: list[str] | None = None  # the ptxas command that takes its output

    @property
    def source(self) -> str:
        return self.argv[-1]

    @property
    def language(self) -> str:
        return self.argv[-2]

    @property
    def triple(self) -> str:
        return launch.option_value(self.argv, "-triple") or ""

    @property
    def arch(self) -> str:
        return launch.option_value(self.argv, "-target-cpu") or self.triple

    @property
    def action(self) -> str:
        """Before clang 19, textual IR was `-emit-llvm` with `-S` after it."""
        return max((word for word in self.argv if word in _ACTIONS), key=lambda word: "llvm" in word, default="")

    @property
    def makes_code(self) -> bool:
        """Otherwise it stops at IR, and a link or a driver does the rest."""
        return self.action in ("-emit-obj", "-S")

    @property
    def dialect(self) -> Dialect:
        if self.language.startswith(("hip", "cuda")):
            return Dialect("hip" if self.language.startswith("hip") else "cuda")
        return Dialect("opencl", has_calls=not self.triple.startswith("r600"))

    @property
    def inlines_all(self) -> bool:
        """Whatever its size. ptxas does so itself, and an older hipcc asks for it."""
        return not self.triple.startswith("amdgcn") or "-amdgpu-function-calls=false" in self.argv

    @property
    def libraries(self) -> list[str]:
        return self._values(_LINKS_A_LIBRARY)

    @property
    def own_headers(self) -> list[str]:
        return self._values(_OWN_HEADERS)

    def unit(self, directory: str) -> Unit:
        return Unit(os.path.realpath(os.path.join(directory, self.source)), self.arch)

    def of_source(self, *words: str) -> list[str]:
        """The same job with another action and no output."""
        return [*self._options(_TAKES_A_FILE), *words, *self.argv[-3:]]

    def of_ir(self, path: str, *words: str) -> list[str]:
        """The same job on IR, which has its libraries linked in already."""
        return [*self._options(_TAKES_A_FILE + _LINKS_A_LIBRARY), *words, "-x", "ir", path]

    def _options(self, dropped: tuple[str, ...]) -> list[str]:
        pairs = zip(["", *self.argv], self.argv[:-3], strict=False)
        return [word for before, word in pairs if word not in (*_ACTIONS, *dropped) and before not in dropped]

    def _values(self, options: tuple[str, ...]) -> list[str]:
        return [word for before, word in zip(self.argv, self.argv[1:], strict=False) if before in options]


def read_plan(printed: str) -> list[Compile]:
    lines = (line for line in printed.split("\n") if line.startswith(' "'))
    steps = [[re.sub(r"\\(.)", r"\1", word) for word in _WORD.findall(line)] for line in lines]
    assemblers = [step for step in steps if os.path.basename(step[0]) == "ptxas"]
    return [
        Compile(step, next((it for it in assemblers if launch.option_value(step, "-o") in it), None))
        for step in steps
        if step[1:2] == ["-cc1"] and step[-3:-2] == ["-x"]
    ]


def on_device(plan: list[Compile]) -> list[Compile]:
    return [job for job in plan if launch.compiles_for_device(job.argv[:-1]) and job.action not in ("-E", "")]
