"""nvcc's command line: which words are options, and which of them name files."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from unstick.errors import UsageError
from unstick.toolchains import gnu
from unstick.toolchains.base import Command, Job

FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_DEEPEST_OPTIONS_FILE = 15


class Kind(Enum):
    SWITCH = auto()
    VALUE = auto()
    INPUTS = auto()
    OUTSIDE = auto()
    OUTPUT = auto()
    OUTPUT_FOLDER = auto()
    PASSED_ON = auto()


# Each row is an option's short name and then its long one. What is not here takes no separate value.
_TABLE = {
    Kind.SWITCH: "c compile,dc device-c,dw device-w,cubin cubin,ptx ptx,fatbin fatbin,cuda cuda,ltoir ltoir,"
    "optix-ir optix-ir,E preprocess,M generate-dependencies,MM generate-nonsystem-dependencies,lib lib,link link,"
    "dlink device-link,run run,clean clean-targets,dryrun dryrun,G device-debug,lineinfo generate-line-info,"
    "keep keep,save-temps save-temps,objtemp objdir-as-tempdir,v verbose,dlto dlink-time-opt,lto lto,ldc ldc",
    Kind.INPUTS: "I include-path,isystem system-include,include pre-include",
    Kind.OUTSIDE: "L library-path,ccbin compiler-bindir,arbin archiver-binary,ldir libdevice-directory",
    Kind.OUTPUT: "o output-file,MF dependency-output,time time,fdevice-time-trace fdevice-time-trace",
    Kind.OUTPUT_FOLDER: "odir output-directory,keep-dir keep-dir",
    Kind.PASSED_ON: "Xcompiler compiler-options,Xlinker linker-options,Xptxas ptxas-options,Xcudafe Xcudafe,"
    "Xnvlink nvlink-options,Xarchive archive-options,Xcicc Xcicc,Xfatbin Xfatbin",
    Kind.VALUE: "l library,D define-macro,U undefine-macro,O optimize,Ofc Ofast-compile,x x,std std,m machine,"
    "t threads,e entries,arch gpu-architecture,code gpu-code,gencode generate-code,rdc relocatable-device-code,"
    "optf options-file,run-args run-args,MT dependency-target-name,cudart cudart,cudadevrt cudadevrt,dopt dopt,"
    "maxrregcount maxrregcount,ftz ftz,prec-div prec-div,prec-sqrt prec-sqrt,fmad fmad,Werror Werror,"
    "default-stream default-stream,split-compile split-compile,split-compile-extended split-compile-extended,"
    "diag-suppress diag-suppress,diag-error diag-error,diag-warn diag-warn,ftemplate-depth ftemplate-depth,"
    "ftemplate-backtrace-limit ftemplate-backtrace-limit,opt-info optimization-info,frandom-seed frandom-seed,"
    "target-dir target-directory,hls host-linker-script,compress-mode compress-mode,jtd jump-table-density",
}
_OPTIONS = {
    spelling: (f"-{row.split()[0]}", kind)
    for kind, rows in _TABLE.items()
    for row in rows.split(",")
    for spelling in (f"-{row.split()[0]}", f"--{row.split()[1]}")
}
_JOINED = re.compile(r"(-[ILDUlO]|-t(?=\d))(.+)", re.DOTALL)
_SUFFIXES = {"-c": ".o", "-dc": ".o", "-dw": ".o", "-cubin": ".cubin", "-ptx": ".ptx", "-fatbin": ".fatbin"}
_SUFFIXES |= {"-cuda": ".cu.cpp.ii", "-ltoir": ".ltoir", "-optix-ir": ".optixir"}
_LINKED = {"-lib": "a.a", "-dlink": "a_dlink.o"}
# A trial neither runs the program nor deletes or keeps anything.
_NEVER_IN_A_TRIAL = ("-run", "-run-args", "-clean", "-dryrun", "-keep", "-save-temps", "-objtemp", "-v")


class Option(NamedTuple):
    name: str  # the short spelling; empty for an input file or an option that is not in the table
    kind: Kind
    value: str
    words: tuple[str, ...]


def parse(arguments: Sequence[str]) -> Iterator[Option]:
    words = iter(arguments)
    for word in words:
        spelling, equals, value = word.partition("=")
        if spelling in _OPTIONS:
            name, kind = _OPTIONS[spelling]
            separate = (next(words, ""),) if kind != Kind.SWITCH and not equals else ()
            yield Option(name, kind, separate[0] if separate else value, (word, *separate))
        elif joined := _JOINED.fullmatch(word):
            yield Option(*_OPTIONS[joined[1]], joined[2], (word,))
        else:
            yield Option("", Kind.SWITCH, word, (word,))


def spelled_out(command: Command) -> Command:
    """With the flags of the environment and of options files on the command line."""
    before, after = (shlex.split(command.environment.get(name, "")) for name in FLAG_VARIABLES)
    arguments = _expand([*before, *command.argv[1:], *after], command.directory, 0)
    environment = command.environment | dict.fromkeys(FLAG_VARIABLES, "")
    return Command((command.argv[0], *arguments), command.directory, environment)


def _expand(arguments: Sequence[str], directory: str, depth: int) -> Iterator[str]:
    for option in parse(arguments):
        if option.name != "-optf":
            yield from option.words
            continue
        for name in option.value.split(","):
            try:
                if depth > _DEEPEST_OPTIONS_FILE:
                    raise ValueError("options files include each other")
                words = shlex.split(Path(directory, name).read_text("utf-8-sig", "surrogateescape"))
            except (OSError, ValueError) as error:
                raise UsageError(f"cannot read the options file {name}: {error}") from error
            yield from _expand(words, directory, depth + 1)


def without(arguments: Sequence[str], *names: str) -> list[str]:
    return [word for option in parse(arguments) if option.name not in names for word in option.words]


def harmless(arguments: Sequence[str]) -> list[str]:
    return without(arguments, *_NEVER_IN_A_TRIAL)


def dry_run(argv: Sequence[str]) -> list[str]:
    """The command that prints the plan, as one line of steps with no timing among them."""
    return [argv[0], *without(argv[1:], "-t", "-time", "-fdevice-time-trace"), "--dryrun"]


def outputs(arguments: Sequence[str]) -> list[str]:
    options = list(parse(arguments))
    values = {option.name: option.value for option in options}
    suffix = next((_SUFFIXES[name] for name in values if name in _SUFFIXES), None)
    if "-o" in values:
        names = [values["-o"]]
    elif suffix:
        inputs = [option.value for option in options if not option.name and not option.value.startswith("-")]
        names = [Path(name).stem + suffix for name in inputs]
    else:
        names = [next((_LINKED[name] for name in values if name in _LINKED), "a.out")]
    return [os.path.join(values.get("-odir", ""), name) for name in names]


def relocated(arguments: Sequence[str], job: Job) -> list[str]:
    """The same arguments, reading from the mirror and writing to scratch."""
    moved: list[str] = []
    last_passed: dict[str, str] = {}  # `-Xcompiler -MF -Xcompiler FILE` is one option
    for option in parse(harmless(arguments)):
        match option.kind:
            case Kind.INPUTS:
                value = ",".join(map(job.input_path, option.value.split(",")))
            case Kind.OUTSIDE:
                value = ",".join(map(job.outside_path, option.value.split(",")))
            case Kind.OUTPUT:
                value = job.output_path(option.value)
            case Kind.OUTPUT_FOLDER:
                continue
            case Kind.PASSED_ON:
                value = _relocate_list(option, last_passed, job)
            case _:
                is_known = option.name and option.name != "-Werror"
                moved += (
                    option.words if is_known else gnu.relocate([*moved[-1:], *option.words], job)[-len(option.words) :]
                )
                continue
        moved += option.words if value == option.value else (option.name, value)
    return moved


def _relocate_list(option: Option, last_passed: dict[str, str], job: Job) -> str:
    """nvcc splits such a value at commas, and its shell at spaces; quotes and backslashes protect both."""
    pieces = re.split(r'((?:"[^"]*"|\\.|[^,\s])+)', option.value)
    plain = [re.sub(r'\\(,)|"', r"\1", piece) for piece in pieces[1::2]]
    moved = gnu.relocate([last_passed.get(option.name, ""), *plain], job)[1:]
    last_passed[option.name] = plain[-1] if plain else ""
    pieces[1::2] = [
        piece if new == old else f'"{new}"' for piece, old, new in zip(pieces[1::2], plain, moved, strict=True)
    ]
    return "".join(pieces)
