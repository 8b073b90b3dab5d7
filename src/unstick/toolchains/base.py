"""What a toolchain is given, and what it hands back. It plans and reads; it never measures or kills."""

import os
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from unstick.outline import Outline, Place
from unstick.process.run import Finished
from unstick.source.dialect import Dialect

_RELEVANT = (
    "NVCC_",
    "CUDA",
    "PTXAS_",
    "HIP",
    "ROCM",
    "OCL_",
    "POCL_",
    "PYOPENCL_",
    "RUSTICL_",
    "IGC_",
    "GCC_",
    "CONDA_",
)
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


class Command(Struct, frozen=True):
    argv: tuple[str, ...]
    directory: str
    environment: dict[str, str]  # only the variables that bear on a compile

    @classmethod
    def here(cls, argv: Sequence[str], directory: str | os.PathLike[str] = ".") -> Command:
        environment = {name: value for name, value in os.environ.items() if is_relevant(name)}
        return cls(tuple(map(os.fspath, argv)), os.path.realpath(directory), environment)

    def real_path(self, path: str) -> str:
        return os.path.realpath(os.path.join(self.directory, path))


def is_relevant(variable: str) -> bool:
    return variable in _SEARCH_PATHS or variable.startswith(_RELEVANT)


class Unit(Struct, frozen=True):
    """One source file, compiled for one architecture."""

    source: str
    arch: str


class Scope(StrEnum):
    """How much of the compile a trial runs. All but WHOLE work on one unit."""

    WHOLE = "whole"  # the user's real command
    DEVICE = "device"  # as far as machine code
    FRONT = "front"  # all before the last device stage; a later DEVICE trial goes on from there
    OUTLINE = "outline"  # without inlining or unrolling, to read the outline
    TEMPLATES = "templates"  # the front end alone, listing what it instantiates


class Request(Struct, frozen=True):
    scope: Scope
    unit: Unit | None = None
    kernels: tuple[str, ...] = ()  # compile only these symbols to machine code
    host_front_end: bool = False  # also run the host side's front end, which the device side repeats
    keep: bool = False  # hand back what was built
    last_stage: tuple[str, ...] = ()  # another compile command, whose last device stage stands in for this one's


class Survey(Struct, frozen=True):
    """What a command reads and builds."""

    command: Command  # with options files and flags from the environment written out
    units: tuple[Unit, ...]
    reads: tuple[str, ...]  # every source and header, as the compiler spells its path
    toolkit_folders: tuple[str, ...]  # headers that come with the compiler
    library_folders: tuple[str, ...]  # headers that the command marks as other people's
    programs: tuple[str, ...]  # the executables of its stages
    version: str
    flushes_denormals: bool = False
    dialect: Dialect = Dialect()
    reads_by_source: tuple[tuple[str, tuple[str, ...]], ...] = ()  # for compilers that take several sources


class Kernel(Struct, frozen=True):
    """A compiled kernel's resources. Spills, stack and shared memory are in bytes."""

    symbol: str
    name: str
    arch: str
    registers: int
    spill_stores: int = 0
    spill_loads: int = 0
    stack: int = 0
    shared: int = 0
    callee_spills: int = 0  # stores and loads, in the functions that it calls
    seconds: float | None = None  # in the last device stage, where the compiler tells
    barriers: int = 0
    max_threads: int | None = None  # its launch bounds
    code_size: int | None = None
    code_digest: str | None = None  # equal only for the same machine code
    scalar_registers: int | None = None  # AMD's SGPRs; `registers` is then its VGPRs
    occupancy: int | None = None  # waves per SIMD, where the compiler tells


class Instances(Struct, frozen=True):
    """How often one template was instantiated."""

    name: str
    place: Place
    count: int
    first: str


class Products(Struct):
    """Filled in as a build goes, so that one that is cut off keeps what it had."""

    kernels: list[Kernel] = []
    weights: dict[str, int] = {}  # by kernel symbol: the size of the code that reaches the last stage
    outline: Outline = {}
    templates: list[Instances] = []
    artifact: bytes | None = None
    artifact_name: str = ""
    llvm_pass: str | None = None  # where an LLVM compiler was when it crashed or was cut off


class FlagChange(Struct, frozen=True):
    """Flags that may make a compile faster."""

    add: tuple[str, ...]
    remove: tuple[str, ...] = ()
    slowdown: float = 1.0  # what the kernel's time is expected to be multiplied by
    risk: str | None = None  # why it is only ever an alternative
    note: str | None = None
    parallel: bool = False  # it saves waiting, not CPU time
    for_faults: bool = False  # worth trying only against a crash or a spin


class Job(Protocol):
    """One trial, as its toolchain sees it. It works in a mirror of the user's files."""

    command: Command
    request: Request
    products: Products
    directory: str  # the mirror of the command's directory, where everything runs
    scratch: str  # an empty folder

    def input_path(self, path: str) -> str:
        """The mirror's copy of a file or an include folder, or else the original."""

    def outside_path(self, path: str) -> str:
        """The original of what is only read and never mirrored, such as a library."""

    def output_path(self, path: str) -> str:
        """A place in scratch, in place of one that the user's command would write."""

    def original_path(self, path: str) -> str:
        """The user's file that the compiler, in the mirror, knows by this path."""

    def ask(self, argv: Sequence[str], environment: Mapping[str, str] | None = None) -> Finished:
        """Runs a command that is no part of the compile's cost."""

    def run(
        self, argv: Sequence[str], stage: str | None = None, environment: Mapping[str, str] | None = None
    ) -> Finished:
        """Runs one stage, or a driver whose stages are told by their processes. A failure ends the job."""

    def remember(self, path: str) -> None:
        """Keeps the input of the last stage for later trials of the same code."""

    def recall(self) -> str | None:
        """What `remember` kept. What it cost counts towards this trial."""


class Toolchain(Protocol):
    """A module in this package."""

    def survey(self, command: Command, scratch: str) -> Survey: ...

    def build(self, job: Job) -> None: ...

    def flag_changes(self, survey: Survey) -> list[FlagChange]: ...

    def outputs(self, argv: list[str]) -> list[str]:
        """The files that the command builds."""
