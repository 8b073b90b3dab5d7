"""The first and largest step: keep what the guilty kernel reaches, and nothing else."""

import re
from collections import defaultdict
from collections.abc import Iterator

from unstick import names
from unstick.reduction.layout import laid_out
from unstick.reduction.outline import Declaration, declarations, flattened
from unstick.reduction.tokens import WORD, edit, edited


def slices(text: bytes, kernel: str | None, function: str | None) -> Iterator[bytes]:
    """Ever larger parts of the file. None holds the body of another kernel, which could be slow for its own reasons."""
    found = list(flattened(declarations(text)))
    name = _plain(kernel)
    guilty = [it for it in found if it.is_kernel and name in it.names]
    if guilty:
        definitions = [it for it in guilty if not it.is_instantiation]
        if kernel and b"<" in (instance := names.instance(kernel).encode()):
            # A kernel template is compiled only where something uses it.
            unused = [it for it in found if it.is_instantiation and it.is_kernel]
            for use in (b"void* kernel_instance = (void*)%s;", b"template __global__ decltype(%s) %s;"):
                yield from _reached(text, found, definitions, unused, use.replace(b"%s", instance))
        elif all(it.head[0] != b"template" for it in definitions):
            yield from _reached(text, found, definitions, [])
        others = [it.body for it in found if it.is_kernel and it.body and name not in it.names]
        text = laid_out(edited(text, (edit(*body) for body in others)))
        found = list(flattened(declarations(text)))
    # A library's kernel is reached through host code, which hands it the user's functor.
    leads = {name} if guilty else set(WORD.findall(f"{kernel or ''} {function or ''}".encode()))
    leads &= {name for declaration in found for name in declaration.names}
    if users := _users(found, leads):
        yield from _reached(text, found, users, [])
    yield text


def _plain(kernel: str | None) -> bytes:
    return names.template(kernel).rpartition("::")[2].encode() if kernel else b""


def _users(found: list[Declaration], leads: set[bytes]) -> list[Declaration]:
    """What mentions these names, and for a template or an inline function, what mentions that."""
    users: dict[int, Declaration] = {}
    while more := [it for it in found if not leads.isdisjoint(it.words) and it.start not in users]:
        users |= {declaration.start: declaration for declaration in more}
        lazy = (it for it in more if it.is_class or not {b"template", b"inline", b"static"}.isdisjoint(it.head))
        leads = leads.union(*(declaration.names for declaration in lazy))
    return list(users.values())


def _reached(
    text: bytes, found: list[Declaration], roots: list[Declaration], barred: list[Declaration], tail: bytes = b""
) -> Iterator[bytes]:
    """First without the includes, which most kernels do not need and every trial would pay for."""
    declaring: dict[bytes, list[Declaration]] = defaultdict(list)
    for declaration in (it for it in found if not any(it is other for other in barred)):
        for name in declaration.names:
            declaring[name].append(declaration)
    nameless = [it for it in found if not it.names and it.head[0] != b"static_assert" and it.head[0][:1] != b"#"]
    kept = {id(root): root for root in roots}
    seen: set[bytes] = set()
    words = set(WORD.findall(tail)).union(*(root.words for root in roots))
    while words - seen:
        reached = [it for word in words - seen for it in declaring.get(word, ())]
        seen |= words
        # An operator is needed where the types of its operands are.
        reached += [it for it in nameless if (_signature(text, it) & declaring.keys()) <= seen]
        kept |= {id(declaration): declaration for declaration in reached}
        words = words.union(*(declaration.words for declaration in reached))
    dropped = (it for it in found if id(it) not in kept and it.head[0][:1] != b"#")
    text = edited(text, (edit(it.start, it.end) for it in dropped)) + tail
    bare = re.sub(rb"(?m)^(?:#include[^\n]*|using namespace (?:std|thrust|cub|cuda|coop|nvcuda)[\w:]*;)", b"", text)
    yield from dict.fromkeys(map(laid_out, (bare, text)))


def _signature(text: bytes, declaration: Declaration) -> set[bytes]:
    return set(WORD.findall(text, declaration.start, declaration.body[0] if declaration.body else declaration.end))
