"""Lists what a file still gives away, each with the edits that would hide it.

A word that is not known to be the language's, the toolkit's or an alias is a secret.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import lru_cache

from unstick.reduction.privacy.assembly import survey_ptx
from unstick.reduction.privacy.code import survey_code
from unstick.reduction.privacy.secret import Aliases, Secret, value_of
from unstick.reduction.privacy.survey import Literal, Survey, Use
from unstick.reduction.privacy.vocabulary import COMMON, is_public_header
from unstick.reduction.tokens import WORD, edit, edited
from unstick.source.edits import Edit

_SHORTEST_TABLE = 4
_PLAIN_CHARACTER = re.compile(rb"\w*'\\(?:n|[0-7]{1,2})'")


class Disguise:
    def __init__(self, aliases: Aliases, is_ptx: bool, keep: Collection[str] = ()) -> None:
        self.aliases = aliases
        self.keep = set(map(os.fsencode, keep))
        self.public = set(COMMON)  # names that the compiler knows by itself
        self.private: set[bytes] = set()  # names that the file does not seem to declare, and the compiler does not know
        self.is_ptx = is_ptx

    def secrets(self, text: bytes) -> list[Secret]:
        """Those that can be hidden now. A name of unknown owner must wait for a trial."""
        survey = _survey(text, self.is_ptx)
        found = [*self._names(survey), *self._literals(survey)]
        return [secret for secret in found if secret.label not in self.keep]

    def hidden(self, text: bytes) -> bytes:
        return edited(text, (change for secret in self.secrets(text) for change in secret.edits))

    def unproven(self, text: bytes) -> list[bytes]:
        """The names that are left, and that may be the author's."""
        names = dict.fromkeys(use.name for use in _survey(text, self.is_ptx).names)
        return [name for name in names if name not in self.public and not self.aliases.is_alias(name)]

    def trust_lookups(self, text: bytes) -> None:
        """For a text that compiles."""
        self.public |= _survey(text, self.is_ptx).looked_up

    def exposed(self, text: bytes) -> list[Secret]:
        """All that sharing this text would give away, with what the user allowed."""
        names = [Secret("name", name, ()) for name in self.unproven(text)]
        return [*names, *self._literals(_survey(text, self.is_ptx))]

    def vocabulary(self, text: bytes) -> set[bytes]:
        """Its words that are the language's or the toolkit's. A secret string or comment has ruled it out before."""
        survey = _survey(text, self.is_ptx)
        names = {use.name for use in survey.names}
        return (set(WORD.findall(text)) - names) | (names & self.public)

    def with_names(self, text: bytes, new: dict[bytes, bytes]) -> bytes:
        uses = (use for use in _survey(text, self.is_ptx).names if use.name in new)
        return edited(text, (edit(use.start, use.end, new[use.name] + use.suffix) for use in uses))

    def renumbered(self, text: bytes) -> tuple[bytes, dict[bytes, bytes]]:
        return self.aliases.renumbered(text, ((use.start, use.end) for use in _survey(text, self.is_ptx).names))

    def _names(self, survey: Survey) -> Iterator[Secret]:
        by_name: dict[bytes, list[Use]] = defaultdict(list)
        for use in survey.names:
            by_name[use.name].append(use)
        for name, uses in by_name.items():
            # In `typedef size_t (*name)(int)` the parser takes the standard type for the name declared.
            if self.aliases.is_alias(name) or name == b"main" or (name in COMMON and name.endswith(b"_t")):
                continue
            if name not in self.private:
                is_member = name in survey.members
                own = (use for use in uses if not use.qualified or (is_member and not use.in_library))
                uses = list(own) if name in survey.declared else []
            if uses:
                alias = self.aliases.name(name, uses[0].role)
                yield Secret("name", name, tuple(edit(use.start, use.end, alias + use.suffix) for use in uses))

    def _literals(self, survey: Survey) -> Iterator[Secret]:
        found: dict[tuple[str, bytes], list[Edit]] = defaultdict(list)

        def note(kind: str, literal: Literal, stand_in: bytes, label: bytes | None = None) -> None:
            found[kind, label or literal.text].append(edit(literal.start, literal.end, stand_in))

        in_tables = set()
        for table in filter(_is_telling, survey.tables):
            for at, value in enumerate(table):
                note("table", value, _table_value(at, value.text), b",".join(first.text for first in table[:3]))
                in_tables.add(value.end)
        for number in survey.numbers:
            if number.end not in in_tables and (stand_in := self.aliases.number(number.text)):
                note("constant", number, stand_in)
        for string in survey.strings:
            prefix, _, content = string.text.partition(b'"')
            if content[:-1] or not content:
                note("string", string, prefix + b'""', content[:-1])
        characters = [literal for literal in survey.characters if not _PLAIN_CHARACTER.fullmatch(literal.text)]
        codes = {text: 1 + at % 63 for at, text in enumerate(dict.fromkeys(literal.text for literal in characters))}
        for character in characters:
            note("character", character, b"'\\%o'" % codes[character.text])
        for comment in survey.comments:
            note("comment", comment, b"")
        for header in survey.headers:
            if not is_public_header(os.fsdecode(name := header.text.partition(b"<")[2][:-1])):
                note("header", header, b"", name)
        return (Secret(kind, label, tuple(edits)) for (kind, label), edits in found.items())


@lru_cache(maxsize=4)
def _survey(text: bytes, is_ptx: bool) -> Survey:
    return survey_ptx(text) if is_ptx else survey_code(text)


def _is_telling(table: list[Literal]) -> bool:
    """Small values tell as much as large ones, when there are many of them."""
    values = [value_of(value.text) for value in table]
    is_stand_in = all(value == 1 + at % 9 for at, value in enumerate(values))
    return len(table) >= _SHORTEST_TABLE and len(set(values)) > 1 and not is_stand_in


def _table_value(at: int, old: bytes) -> bytes:
    value = 1 + at % 9
    if isinstance(value_of(old), int):
        return b"%d" % value
    return b"%d.0" % value + b"f" * (old.endswith((b"f", b"F")) and old[:2].lower() not in (b"0f", b"0d"))
