"""What a guarded command is, as far as its words tell."""

import itertools
import os

from unstick.process.tuples import NamedTuple
from unstick.toolchains import launch

DEVICE_SUFFIXES = (".cu", ".ptx", ".cl", ".clcpp", ".hip")
CXX_SUFFIXES = (".cpp", ".cc", ".cxx", ".c++", ".C")
# A build holds these too, where they compile C++: one with PyTorch's headers takes gigabytes.
HOST_COMPILERS = ("g++", "c++", "gcc", "cc", "clang", "clang++")
_SOURCE_SUFFIXES = (*DEVICE_SUFFIXES, *CXX_SUFFIXES, ".c", ".ii")
_STREAMS = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")
_QUERIES = ("--version", "--help", "--dryrun", "-dryrun")


class Call(NamedTuple):
    argv: list[str]
    source: str  # empty for a link
    output: str
    is_compile: bool
    repeatable: bool  # killing it and starting again changes nothing
    searchable: bool  # `why` and `fix` can take it

    @property
    def subject(self) -> str:
        return self.source or self.output or self.argv[0]

    @property
    def is_query(self) -> bool:
        """Its answer must not be changed by the guard's temporary folder, and it needs no guard."""
        return self.is_compile and any(word in _QUERIES for word in self.argv)


def read_call(argv: list[str]) -> Call:
    words = from_compiler(argv)
    output = launch.option_value(words, "-o", "--output-file") or ""
    operands = [word for before, word in itertools.pairwise(words) if before != "-o"]
    sources = [word for word in operands if word.endswith(_SOURCE_SUFFIXES) and os.path.isfile(word)]
    source = next((word for word in reversed(sources) if word.endswith(DEVICE_SUFFIXES)), "".join(sources[-1:]))
    is_driver, is_stage = (is_named(words[0], names) for names in (tuple(launch.DRIVERS), launch.DEVICE_STAGES))
    is_host = is_named(words[0], HOST_COMPILERS)
    is_compile = is_driver or is_stage or is_host or bool(source and ("-c" in words or output.endswith(".o")))
    reads_stream = any(word == "-" or word.startswith(_STREAMS) for word in operands)
    repeatable = is_compile and not reads_stream and "-run" not in words and "--run" not in words
    on_device = source.endswith(DEVICE_SUFFIXES) or (is_driver and (not is_host or _names_device_language(words)))
    return Call(argv, source, output, is_compile, repeatable, is_compile and on_device and (is_driver or not is_stage))


def _names_device_language(words: list[str]) -> bool:
    spelled = {f"-x{launch.option_value(words, '-x')}", *words}
    return any(f"-x{language}" in spelled for language in ("cuda", "hip", "cl"))


def from_compiler(argv: list[str]) -> list[str]:
    return argv[1:] if os.path.basename(argv[0]) in launch.CACHES and argv[1:] else argv


def is_named(program: str, names: tuple[str, ...]) -> bool:
    """Whether it has one of the names, alone or with a target or a version: x86_64-linux-gnu-g++-12."""
    return any(part in names for part in os.path.basename(program).split("-"))
