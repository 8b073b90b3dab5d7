"""Expands the user's macros, and leaves the toolkit's as they are written."""

import re
from typing import NamedTuple

from unstick.reduction.tokens import WORD, pieces

_DEFINITION = re.compile(rb"(\w+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
# A macro that only repeats code is the smallest way to write that code, so it stays a macro.
_LONG_EXPANSION, _SAVING = 1000, 8


class Token(NamedTuple):
    text: bytes
    spaced: bool
    hidden: frozenset[bytes] = frozenset()  # the macros that it came from, which it cannot call again


class Macro(NamedTuple):
    parameters: tuple[bytes, ...] | None
    variadic: bool
    body: list[Token]
    definition: bytes


class Expander:
    def __init__(self) -> None:
        self.macros: dict[bytes, Macro] = {}

    def define(self, definition: bytes) -> bytes:
        """Returns the macro's name."""
        match = _DEFINITION.match(definition.strip())
        if not match:
            return b""
        name, listed, body = match.groups()
        parameters = None
        if listed is not None:
            words = [word.strip() for word in listed.split(b",") if word.strip()]
            parameters = tuple(word.removesuffix(b"...").strip() or b"__VA_ARGS__" for word in words)
        self.macros[name] = Macro(parameters, b"..." in (listed or b""), _tokens(body), match[0])
        return name

    def expand(self, text: bytes, keep_repeaters: bool = False) -> bytes:
        if self.macros.keys().isdisjoint(WORD.findall(text)):
            return text
        return _spelled(self._expand(_tokens(text), keep_repeaters))

    def _expand(self, tokens: list[Token], keep_repeaters: bool = False) -> list[Token]:
        done: list[Token] = []
        ahead = tokens[::-1]
        while ahead:
            token = ahead.pop()
            macro = self.macros.get(token.text)
            called = macro and (macro.parameters is None or (ahead and ahead[-1].text == b"("))
            if not macro or not called or token.text in token.hidden:
                done.append(token)
                continue
            call = [] if macro.parameters is None else _take_call(ahead)
            hidden = (token.hidden & call[-1].hidden if call else token.hidden) | {token.text}
            body = self._substituted(macro, macro.body, _arguments(macro, call))
            body = [Token(part.text, part.spaced, part.hidden | hidden) for part in body]
            if keep_repeaters and not token.hidden:
                body = self._expand(body)
                if len(body) > _LONG_EXPANSION and (kept := self._as_written([token, *call], len(body))):
                    done += kept
                    continue
            if body:
                body[0] = body[0]._replace(spaced=token.spaced)
            elif ahead:
                ahead[-1] = ahead[-1]._replace(spaced=True)
            ahead += reversed(body)
        return done

    def _substituted(self, macro: Macro, body: list[Token], arguments: dict[bytes, list[Token]]) -> list[Token]:
        done: list[Token] = []
        expanded: dict[bytes, list[Token]] = {}
        ahead = body[::-1]
        pasting = was_empty = False
        while ahead:
            token = ahead.pop()
            if token.text == b"##":
                pasting = True
                continue
            new = [token]
            if token.text == b"#" and ahead and ahead[-1].text in arguments:
                new = [Token(quoted(_spelled(arguments[ahead.pop().text]).strip()), token.spaced)]
            elif token.text == b"__VA_OPT__" and macro.variadic and macro.parameters:
                optional = _take_call(ahead)[1:-1]
                new = self._substituted(macro, optional, arguments) if arguments[macro.parameters[-1]] else []
            elif token.text in arguments:
                new = arguments[token.text]
                if not pasting and not (ahead and ahead[-1].text == b"##"):
                    new = expanded[token.text] = expanded.get(token.text) or self._expand(new)
                new = [part._replace(spaced=token.spaced) for part in new[:1]] + new[1:]
            if pasting and done and not was_empty and done[-1].text == b"," and macro.variadic:
                done = done + new if new else done[:-1]
            elif pasting and done and new and not was_empty:
                done[-1:] = [Token(done[-1].text + new[0].text, done[-1].spaced), *new[1:]]
            else:
                done += new
            was_empty = not new and (was_empty or not pasting)
            pasting = False
        return done

    def _as_written(self, call: list[Token], expanded_length: int) -> list[Token]:
        """The call, after the definitions that it needs. Pasted names could not be renamed, so they rule that out."""
        names = list(dict.fromkeys(token.text for token in call if token.text in self.macros))
        for name in names:
            names += sorted({part.text for part in self.macros[name].body if part.text in self.macros} - {*names})
        bodies = [part.text for name in names for part in self.macros[name].body]
        if b"#" in bodies or b"##" in bodies or _SAVING * (len(bodies) + len(call)) > expanded_length:
            return []
        return [*(Token(b"\n#define %s\n" % self.macros[name].definition, False) for name in reversed(names)), *call]


def quoted(text: bytes) -> bytes:
    return b'"%s"' % re.sub(rb'["\\]', rb"\\\g<0>", text).replace(b"\n", b"\\n")


def _tokens(text: bytes) -> list[Token]:
    return [Token(piece.text, piece.spaced) for piece in pieces(text)]


def _spelled(tokens: list[Token]) -> bytes:
    parts = []
    last = Token(b" ", False)
    for token in tokens:
        # Tokens from different macros must not run together into one.
        edge = last.text[-1:] + token.text[:1]
        merges = last.hidden != token.hidden and re.fullmatch(rb"\w\w|([-+&|<])\1|/[*/]", edge)
        parts += [b" "] * bool(token.spaced or merges) + [token.text]
        last = token
    return b"".join(parts)


def _take_call(ahead: list[Token]) -> list[Token]:
    """The parenthesised tokens at the top of the stack."""
    call: list[Token] = []
    depth = 0
    while ahead and (depth or not call):
        call.append(ahead.pop())
        depth += (call[-1].text == b"(") - (call[-1].text == b")")
    return call


def _arguments(macro: Macro, call: list[Token]) -> dict[bytes, list[Token]]:
    parameters = macro.parameters or ()
    given: list[list[Token]] = [[]]
    depth = 0
    for token in call[1:-1]:
        depth += (token.text == b"(") - (token.text == b")")
        if token.text == b"," and not depth and len(given) < len(parameters):
            given.append([])
        else:
            given[-1].append(token)
    return {name: given[at] if at < len(given) else [] for at, name in enumerate(parameters)}
