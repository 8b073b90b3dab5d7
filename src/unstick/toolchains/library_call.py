"""The command line of a compiler that is a library: `nvrtc FILE OPTIONS...` or `opencl FILE OPTIONS...`."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from unstick.errors import UsageError

REJECTED, WRONG_CALL = 1, 2  # the exit statuses of those programs

# These are for the program that calls the library. Every other option is the library's.
_OWN = ("-o", "--device", "--library", "--name-expression", "--lowered-names")
_OWN_SWITCHES = ("--driver-cache", "--describe")
_JOINED = ("-I", "-D", "-U")
_SAME = {"--include-path": "-I", "--define-macro": "-D", "--undefine-macro": "-U"}
_SEPARATE = ("-include", "--pre-include", "-arch", "--gpu-architecture", "-std", "--std", "-Xptxas", "-x")


class Options(NamedTuple):
    """Those of a library. An include folder, a definition and their like are one word each."""

    words: list[str]

    def values(self, prefix: str) -> list[str]:
        return [word.removeprefix(prefix) for word in self.words if word.startswith(prefix)]

    @property
    def defines(self) -> dict[str, str]:
        return dict(definition.partition("=")[::2] for definition in self.values("-D"))


class LibraryCall(NamedTuple):
    source: str
    options: Options
    own: dict[str, list[str]]

    def value(self, name: str) -> str | None:
        """The last one given, so that a comparison can add its own."""
        return self.own[name][-1] if name in self.own else None

    def own_words(self, *names: str) -> list[str]:
        return [f"{name}={value}" for name in names for value in self.own.get(name, ())]


def read_call(argv: Sequence[str], directory: str = ".") -> LibraryCall:
    """`--describe` needs no file."""
    own: dict[str, list[str]] = {}
    rest = []
    words = iter(argv[1:])
    for word in words:
        name, equals, value = word.partition("=")
        if name in _OWN or name in _OWN_SWITCHES:
            own.setdefault(name, []).append(value if equals or name in _OWN_SWITCHES else next(words, ""))
        else:
            rest.append(word)
    rest = read_options(rest).words
    operands = [word for word in rest if not word.startswith("-")]
    source = next((word for word in operands if os.path.isfile(os.path.join(directory, word))), "")
    if source:
        rest.remove(source)
    elif "--describe" not in own:
        program = os.path.basename(argv[0])
        raise UsageError(
            f"cannot find {operands[0]}" if operands else f"give the file, as in: {program} FILE OPTIONS..."
        )
    return LibraryCall(source, Options(rest), own)


def split_options(text: str) -> list[str]:
    """OpenCL takes its options as one string. Only double quotes group words, and they stay in a definition."""
    words = read_options(re.findall(r'(?:"[^"]*"|\S)+', text)).words
    return [word.replace('"', "") if word.startswith("-I") else word for word in words]


def joined_options(words: Sequence[str]) -> str:
    def quoted(word: str) -> str:
        name, equals, value = ("-I", " ", word[2:]) if word.startswith("-I") else word.partition("=")
        return f'{name}{equals}"{value}"' if " " in value and '"' not in value else word

    return " ".join(map(quoted, words))


def read_options(arguments: Sequence[str]) -> Options:
    joined = []
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if name in _SAME or name in _JOINED:
            word = _SAME.get(name, name) + (value if equals else next(words, ""))
        elif word in _SEPARATE:
            word = f"{word}={next(words, '')}"
        joined.append(word)
    return Options(joined)
