"""Splits a folded file into its declarations by brackets alone, so that what the parser cannot read splits too."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from unstick.reduction.privacy.vocabulary import KEYWORDS
from unstick.reduction.tokens import OPENERS, WORD, Piece, partners, pieces

_CLASS_KEYS = {b"struct", b"class", b"union", b"enum"}
_AFTER_A_NAME = {b"=", b";", b",", b"[", b"{", b":"}
_ATTACHED = (b"#pragma nv_", b"#pragma hd_")  # to the declaration that follows
_ACCESS = {b"public", b"private", b"protected"}


@dataclass
class Declaration:
    start: int
    end: int
    head: list[bytes]  # its tokens before any body, without those in brackets
    names: set[bytes]  # what it declares
    words: set[bytes]  # all that it mentions
    body: tuple[int, int] | None = None  # between its braces
    members: list[Declaration] = field(default_factory=list)

    @property
    def is_scope(self) -> bool:
        return bool(self.body) and (b"namespace" in self.head or self.head[1:] in ([b'"C"'], [b'"C++"']))

    @property
    def is_class(self) -> bool:
        return bool(self.body) and b"(" not in self.head and not _CLASS_KEYS.isdisjoint(self.head)

    @property
    def is_kernel(self) -> bool:
        return not {b"__global__", b"__kernel", b"kernel"}.isdisjoint(self.head[: self._parameters - 1])

    @property
    def is_instantiation(self) -> bool:
        return self.head[0] == b"template" and self.head[1:2] != [b"<"]

    @property
    def _parameters(self) -> int:
        return self.head.index(b"(") if b"(" in self.head else 1


def declarations(text: bytes) -> list[Declaration]:
    listed = pieces(text, whole_directives=True)
    return list(_split(listed, partners(listed), 0, len(listed)))


def flattened(found: list[Declaration], into_classes: bool = False) -> Iterator[Declaration]:
    """What namespaces hold, in place of the namespaces."""
    for declaration in found:
        if not declaration.is_scope:
            yield declaration
        if declaration.is_scope or into_classes:
            yield from flattened(declaration.members, into_classes)


def _split(listed: list[Piece], closes: dict[int, int], at: int, stop: int) -> Iterator[Declaration]:
    while at < stop:
        if listed[at].text in _ACCESS:
            at += 2
            continue
        start = listed[at].start
        while listed[at].text.startswith(_ATTACHED) and at + 1 < stop:
            at += 1
        level, braces = _scan(listed, closes, at, stop)
        last = min(closes.get(level[-1], level[-1]), stop - 1)
        texts = [listed[index].text for index in level]
        words = {word for piece in listed[at : last + 1] for word in WORD.findall(piece.text)}
        head = texts[: level.index(braces)] if braces else texts
        declaration = Declaration(start, listed[last].end, head or texts, set(), words)
        if braces:
            declaration.body = (listed[braces].end, listed[closes[braces]].start)
        if braces and (declaration.is_scope or (declaration.is_class and b"enum" not in head)):
            declaration.members = list(_split(listed, closes, braces + 1, closes[braces]))
        declaration.names = _declared(declaration, texts) - KEYWORDS
        yield declaration
        at = last + 1


def _scan(listed: list[Piece], closes: dict[int, int], at: int, stop: int) -> tuple[list[int], int | None]:
    """The indices of one declaration's tokens outside brackets and attributes, and that of the brace of its body."""
    level: list[int] = []
    seen: set[bytes] = set()
    braces = None
    while at < stop:
        text = listed[at].text
        following = listed[at + 1].text if at + 1 < stop else b""
        if listed[at].is_directive and not level:
            return [at], None
        if following == b"(" and _is_attribute(text) and level:
            at = closes[at + 1] + 1
            continue
        level.append(at)
        if text == b"<" and b"operator" not in seen and b"=" not in seen:
            at = _past_arguments(listed, closes, at, stop)
            continue
        if text == b";":
            break
        if text == b"{":
            after = listed[closes[at] + 1].text if closes[at] + 1 < stop else b""
            is_value = b"=" in seen and b"operator" not in seen
            if after not in (b",", b"{") and not is_value:
                braces = braces or at
                if after != b";" and (b"(" in seen or _CLASS_KEYS.isdisjoint(seen)):
                    break
        seen.add(text)
        at = closes[at] + 1 if text in OPENERS else at + 1
    return level, braces


def _past_arguments(listed: list[Piece], closes: dict[int, int], opening: int, stop: int) -> int:
    depth, at = 0, opening
    while at < stop and listed[at].text != b";":
        depth += (listed[at].text == b"<") - (listed[at].text == b">")
        at = closes.get(at, at) + 1
        if not depth:
            return at
    return opening + 1


def _is_attribute(word: bytes) -> bool:
    return word in KEYWORDS and (word.startswith(b"__") or word in (b"alignas", b"decltype"))


def _declared(declaration: Declaration, texts: list[bytes]) -> set[bytes]:
    """Nothing, where that is not plain."""
    texts = [text for text in texts if text != b"<"]
    if texts[0].startswith(b"#define"):
        return set(WORD.findall(texts[0])[1:2])
    if b"operator" in texts or texts[:2] == [b"using", b"namespace"] or texts[0].startswith(b"#"):
        return set()
    if b"enum" in texts:
        return {word for word in declaration.words if not word.endswith(b"_t")}
    call = texts.index(b"(") if b"(" in texts else len(texts)
    if call < len(texts) and b"=" not in texts[:call]:
        named = texts[call - 1]
        return {named} if WORD.fullmatch(named) and named not in KEYWORDS else set()
    names = set()
    in_value = False
    for text, following in itertools.pairwise(texts):
        if not in_value and following in _AFTER_A_NAME | {b"final"} and WORD.fullmatch(text):
            names.add(text)
        in_value = text in (b"=", b":") or (in_value and text not in (b",", b"{"))
    return names
