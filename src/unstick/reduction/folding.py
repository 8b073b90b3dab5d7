"""Folds the user's headers, macros and `-D` values into one file, and keeps the toolkit's headers as includes.

Only the compiler knows what `#if` makes of its own macros. So conditions are guessed, the compiler is asked about all
of them at once, and the files are read again until every guess was right.
"""

import os
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from unstick.errors import UnstickError
from unstick.reduction.command import Recipe
from unstick.reduction.layout import laid_out
from unstick.reduction.macros import Expander, quoted
from unstick.reduction.privacy.vocabulary import is_public_header, is_public_pragma, is_toolkit_setting
from unstick.reduction.tokens import CHARACTER, NUMBER, STRING
from unstick.trials.capture import Capture

_RAW_STRING = rb'\b(?:u8|[uUL])?R"(?P<fence>[^ ()\\\n]*)\((?P<raw>.*?)\)(?P=fence)"'
_FOREIGN = rb"[$\x80-\xff]|\\[uU](?=[0-9a-fA-F]{4})"
_LEXEME = re.compile(
    rb"%s|(?P<comment>//[^\n]*|/\*.*?\*/)|%s|\b%s|%s|(?P<foreign>%s)"
    % (_RAW_STRING, STRING, NUMBER, CHARACTER, _FOREIGN),
    re.DOTALL,
)
_DIRECTIVE = re.compile(rb"^[ \t\f]*#[ \t]*(\w*)(.*)", re.MULTILINE)
_DEFINED = re.compile(rb"\bdefined\s*(?:\(\s*(\w+)\s*\)|(\w+))")
_HAS_INCLUDE = re.compile(rb'__has_include\s*\(\s*("[^"]*"|<[^>]*>)\s*\)')
_PRAGMA = re.compile(rb"\b_Pragma\s*\(\s*(%s)\s*\)" % STRING)
_ANSWERS = re.compile(r"unstick_answers((?: ?[01])+)")
_MOST_ROUNDS, _DEEPEST = 40, 200


def fold(capture: Capture, recipe: Recipe, source: str, complaint_about: Callable[[bytes], str]) -> bytes:
    """`complaint_about` compiles a text and returns the compiler's message."""
    guesses: dict[tuple[int, bytes], bool] = {}
    files = _Files(capture, recipe)
    for _ in range(_MOST_ROUNDS):
        reading = _Reading(files, guesses, source)
        if not reading.questions:
            return reading.text()
        message = complaint_about(reading.questionnaire())
        told = _ANSWERS.search(message)
        if not told:
            raise UnstickError(f"cannot fold the headers of {source} into one file. The compiler says:\n{message}")
        answers = dict(zip(reading.questions, (bit == "1" for bit in told[1].replace(" ", "")), strict=True))
        if answers == reading.questions:
            return reading.text()
        guesses = {(-1, condition): answer for (_, condition), answer in answers.items()} | guesses | answers
    raise UnstickError(f"cannot settle the #if lines of {source}")


def logical(text: bytes) -> bytes:
    """Without comments, continued lines and raw strings, and with names in plain ASCII."""

    def replacement(match: re.Match[bytes]) -> bytes:
        if match["foreign"]:
            return b"_%s" % match[0].hex().encode()
        return b" " if match["comment"] else match[0] if match["raw"] is None else quoted(match["raw"])

    text = re.sub(rb"\r\n?", b"\n", text.removeprefix(b"\xef\xbb\xbf"))
    return _LEXEME.sub(replacement, re.sub(rb"\\[ \t]*\n", b"", text))


class _Line(NamedTuple):
    """A directive, and the text before it."""

    before: bytes
    word: bytes
    rest: bytes


class _Files:
    """What is the same on every reading. A library's headers are included thousands of times."""

    def __init__(self, capture: Capture, recipe: Recipe) -> None:
        self.capture, self.recipe = capture, recipe
        self.lines, self.find = cache(self._lines), cache(self._find)

    def _lines(self, path: str) -> list[_Line]:
        text = self.capture.files.get(path)
        return _lines_of(Path(path).read_bytes() if text is None else text)

    def _find(self, name: str, includer: str, is_local: bool, is_next: bool) -> str | None:
        """The file to fold in. The reproducer may need nothing but the toolkit, so libraries are folded in too."""
        capture = self.capture
        folders = [os.path.dirname(includer)] * is_local + list(self.recipe.folders)
        searched = [os.path.realpath(os.path.join(folder, name)) for folder in folders]
        reads = (path for path in capture.survey.reads if path.endswith(f"/{name}"))
        elsewhere = [capture.command.real_path(path) for path in sorted(reads, key=len)]
        searched = searched[searched.index(includer) + 1 :] if is_next and includer in searched else searched
        elsewhere = [path for path in elsewhere if not (is_next and path == includer)]
        if not is_public_header(_short(name)):
            return next((path for path in (*searched, *elsewhere) if os.path.isfile(path)), None)
        shipped = (Path(folder, inner, name) for folder in capture.survey.toolkit_folders for inner in ("", "cccl"))
        if any(path.is_file() for path in shipped):
            # A project's own copy of Thrust or CUB would clash with the toolkit's, which the toolkit includes itself.
            return next((path for path in searched if path in capture.editable and "/" not in name), None)
        return next((path for path in (*searched, *elsewhere * ("/" in name)) if path in capture.files), None)


def _lines_of(text: bytes) -> list[_Line]:
    parts = [*_DIRECTIVE.split(logical(text)), b"", b""]
    return [_Line(parts[at], parts[at + 1], parts[at + 2].strip()) for at in range(0, len(parts), 3)]


def _short(header: str) -> str:
    """A toolkit's header may have been included by its whole path."""
    return header.rpartition("/include/")[2] if os.path.isabs(header) else header


class _Reading:
    """One pass over the files, on one set of guesses. Only the last has its macros expanded, which is slow."""

    def __init__(self, files: _Files, guesses: dict[tuple[int, bytes], bool], source: str) -> None:
        self._files, self._guesses = files, guesses
        self._expander = Expander()
        self._undefined: set[bytes] = set()
        self._once: set[str] = set()
        self._includes: list[bytes] = []
        self._pending: list[bytes] = []  # a macro's arguments can span conditionals and pragmas
        self._live: list[_Line] = []  # the code, and what changes its meaning
        self._asked: list[bytes] = []
        self.questions: dict[tuple[int, bytes], bool] = {}  # by the number of includes before it, and its text
        self._read(_lines_of(os.fsencode("\n".join(files.recipe.prelude))), f"{files.capture.command.directory}/", 0)
        self._read(files.lines(source), source, 0)
        self._note(b"", b"")

    def text(self) -> bytes:
        expander, parts = Expander(), []

        def pragma(match: re.Match[bytes]) -> bytes:
            words = re.sub(rb'\\(["\\])', rb"\1", match[1][1:-1]).strip()
            return b"\n#pragma %s\n" % expander.expand(words).strip() if is_public_pragma(words) else b" "

        for code, word, rest in self._live:
            parts.append(_PRAGMA.sub(pragma, expander.expand(code, keep_repeaters=True)))
            if word == b"define":
                expander.define(rest)
            elif word == b"undef":
                expander.macros.pop(rest, None)
            else:
                parts.append(rest)
        return laid_out(b"\n".join(parts))

    def questionnaire(self) -> bytes:
        """A file that fails to include a header whose name holds the answers."""
        answers = b" ".join(b"UNSTICK_%d" % number for number in range(len(self.questions)))
        tell = b"#define UNSTICK_QUOTE(x) #x\n#define UNSTICK_TELL(x) UNSTICK_QUOTE(x)\n"
        return b"".join(self._asked) + tell + b"#include UNSTICK_TELL(unstick_answers %s)\n" % answers

    def _read(self, lines: list[_Line], path: str, depth: int) -> None:
        branches: list[tuple[bool, bool]] = []  # for each open conditional: is it live, and is it past its live branch
        for before, word, rest in lines:
            live = not branches or branches[-1][0]
            self._pending += [before] * live
            if word in (b"if", b"ifdef", b"ifndef"):
                taken = live and self._holds(word, rest)
                branches.append((taken, taken or not live))
            elif word.startswith(b"el") and branches:
                taken = not branches[-1][1] and (word == b"else" or self._holds(word, rest))
                branches[-1] = (taken, taken or branches[-1][1])
            elif word == b"endif":
                del branches[-1:]
            elif live:
                self._obey(word, rest, path, depth)

    def _obey(self, word: bytes, rest: bytes, path: str, depth: int) -> None:
        if word == b"pragma" and rest == b"once":
            self._once.add(path)
        elif word == b"pragma":
            self._pending.append(b"_Pragma(%s)" % quoted(rest))
        elif word == b"define":
            self._note(word, rest)
            name = self._expander.define(rest)
            if is_toolkit_setting(name) and self._expander.macros[name].parameters is None:
                self._emit(b"#define %s %s" % (name, self._expander.expand(rest[len(name) :]).strip()))
        elif word == b"undef":
            self._note(word, rest)
            self._expander.macros.pop(rest, None)
            self._undefined.add(rest)
        elif word in (b"include", b"include_next", b"import"):
            spelled = rest if rest.startswith((b'"', b"<")) else self._expander.expand(rest).strip()
            header = os.fsdecode(spelled[1:-1])
            if found := self._files.find(header, path, spelled.startswith(b'"'), word == b"include_next"):
                if depth < _DEEPEST and found not in self._once:
                    self._read(self._files.lines(found), found, depth + 1)
            elif (line := b"#include <%s>" % os.fsencode(_short(header))) not in self._includes:
                self._includes.append(line)
                self._emit(line)

    def _holds(self, word: bytes, rest: bytes) -> bool:
        if word.endswith(b"def"):
            rest = b"!" * word.endswith(b"ndef") + b"defined(%s)" % rest.partition(b" ")[0]
        rest = _HAS_INCLUDE.sub(lambda match: b"1" if self._has(match[1]) else match[0], rest)
        rest = _DEFINED.sub(lambda match: self._defined(match[1] or match[2]), rest)
        condition = self._expander.expand(rest).strip().replace(b"UNSTICK_DEFINED_", b"defined ")
        if condition in (b"0", b"1", b"!0", b"!1"):
            return condition in (b"1", b"!0")
        key = (len(self._includes), condition)
        if key not in self.questions:
            guess = self._guesses.get(key, self._guesses.get((-1, condition), condition.startswith(b"!")))
            # After a wrong guess, the includes that follow may be of files that do not exist.
            number, wrong = len(self.questions), b"#define UNSTICK_WRONG\n"
            self._asked.append(
                b"#if %s\n#define UNSTICK_%d 1\n%s#else\n#define UNSTICK_%d 0\n%s#endif\n"
                % (condition, number, wrong * (not guess), number, wrong * guess)
            )
            self.questions[key] = guess
        return self.questions[key]

    def _has(self, spelled: bytes) -> bool:
        return any(path.endswith(f"/{os.fsdecode(spelled[1:-1])}") for path in self._files.capture.files)

    def _defined(self, name: bytes) -> bytes:
        if name in self._expander.macros:
            return b"1"
        return b"0" if name in self._undefined else b"UNSTICK_DEFINED_" + name

    def _emit(self, directive: bytes) -> None:
        self._note(b"", directive)
        self._asked.append(b"#ifndef UNSTICK_WRONG\n%s\n#endif\n" % directive)

    def _note(self, word: bytes, rest: bytes) -> None:
        self._live.append(_Line(b"\n".join(self._pending), word, rest))
        self._pending = []
