"""Drops declarations, members, includes and namespaces."""

import re
from collections import Counter

from unstick.reduction.outline import Declaration, declarations, flattened
from unstick.reduction.passes.step import Pass, Step, labelled
from unstick.reduction.records import Program
from unstick.reduction.tokens import WORD, edit


def _unused(program: Program) -> list[Step]:
    text = program.text
    counts = Counter(WORD.findall(text))

    def is_unused(declaration: Declaration) -> bool:
        own = Counter(WORD.findall(text, declaration.start, declaration.end))
        is_root = declaration.is_kernel or declaration.is_instantiation
        return not is_root and bool(declaration.names) and all(counts[name] == own[name] for name in declaration.names)

    found = flattened(declarations(text), into_classes=True)
    return labelled(text, ([edit(it.start, it.end)] for it in found if is_unused(it)))


def _any(program: Program) -> list[Step]:
    """What no name shows to be needed: operators, overloads, specialisations, instantiations and directives."""
    found = list(flattened(declarations(program.text), into_classes=True))
    counts = Counter(name for declaration in found for name in declaration.names)
    kernels = sum(declaration.is_kernel for declaration in found)
    doubtful = (it for it in found if all(counts[name] > 1 for name in it.names) or (it.is_kernel and kernels > 1))
    return labelled(program.text, ([edit(it.start, it.end)] for it in doubtful))


def _namespaces(program: Program) -> list[Step]:
    text = program.text
    groups = []
    scopes = [declaration for declaration in declarations(text) if declaration.is_scope]
    for scope in scopes:
        group = []
        for same in (other for other in scopes if other.head == scope.head):
            start, end = same.body or (0, 0)
            group += [edit(same.start, start), edit(end, same.end)]
        if names := b"".join(scope.head[scope.head.index(b"namespace") + 1 :]) if b"namespace" in scope.head else b"":
            mentions = re.finditer(rb"using namespace %s;|(?<!namespace )(?<![\w:])(?:::)?%s::" % (names, names), text)
            group += [edit(*mention.span()) for mention in mentions]
        groups += [group] * (group not in groups)
    return labelled(text, groups)


UNUSED = Pass("unused declarations", _unused, together=True, patience=2)
DECLARATIONS = Pass("declarations", _any, together=True, patience=2)
NAMESPACES = Pass("namespaces", _namespaces, together=True)
