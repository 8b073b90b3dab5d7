"""Symbols as people read them."""

import re
from functools import cache

import demangle

_OPERATOR = re.compile(r"operator\s*(?:\(\)|\[\]|<=>|<<=?(?=[<(]|$)|<=?|[-+*/%^&|~!=>,]+)")
_ANONYMOUS = re.compile(r"\(anonymous namespace\)::|_GLOBAL__N_\w+::|_INTERNAL\w+::")
_LAMBDA = "::'lambda"
_STATIC_PREFIX = re.compile(r"^__nv_static_\w*?(?=_Z)")


@cache
def readable(symbol: str) -> str:
    """`_Z4fluxILi9EEvPKdPd` gives `flux<9>(double const*, double*)`. It is the same from any directory."""
    text = _ANONYMOUS.sub("", demangle.demangle(_STATIC_PREFIX.sub("", symbol), language=("itanium",)))
    return text[_name_span(text)[0] :]


def instance(symbol: str) -> str:
    """Without the parameters: `Quadrature<0>::over`."""
    text = readable(symbol)
    return text[: _name_span(text)[1]]


def template(symbol: str) -> str:
    """What the instances of one template share: `Quadrature::over`."""
    name = instance(symbol)
    return "".join(char for char, depth in zip(name, _depths(name), strict=True) if depth == 0).removesuffix("::")


def is_lambda(symbol: str) -> bool:
    return bool(re.search(r"'lambda\d*'::operator\(\)$", template(symbol)))


def title(symbol: str) -> str:
    """For a sentence: `Quadrature::over()`, `Less::operator()` or `a lambda in sort()`."""
    name = template(symbol)
    if is_lambda(symbol):
        return f"a lambda in {brief(name.partition(_LAMBDA)[0])}()"
    return brief(name).removesuffix("()") + "()"


def template_arguments(symbol: str) -> list[str]:
    """The arguments of the enclosing classes, then of the function."""
    name = instance(symbol)
    arguments: list[str] = []
    inside = False
    for char, depth in zip(name, _depths(name), strict=True):
        if depth == 1 and char in "<>()":
            inside = char == "<"
            arguments += [""] * inside
        elif inside and depth == 1 and char == ",":
            arguments.append("")
        elif inside:
            arguments[-1] += char
    return [argument.strip() for argument in arguments]


def brief(name: str, width: int = 100) -> str:
    """A name short enough for a sentence. Library kernels have names of many thousand characters."""
    if len(name) <= width:
        return name
    shown = "".join(char for char, depth in zip(name, _depths(name), strict=True) if depth == 0)
    if len(shown) > width:
        shown = shown[-width - 2 :].partition("::")[2] or shown[-width:]
    return shown + ("<...>" if "<" in name else "")


def _depths(text: str) -> list[int]:
    """How deep in brackets each character is; a bracket counts as inside."""
    depths, depth = [], 0
    for char in _OPERATOR.sub(lambda match: "_" * len(match[0]), text):
        depth += char in "<("
        depths.append(depth)
        depth -= char in ">)"
    return depths


def _name_span(text: str) -> tuple[int, int]:
    """The name between a signature's return type and its parameters."""
    depths = _depths(text)
    opens = [at for at, char in enumerate(text) if char == "(" and depths[at] == 1]
    opens = [at for at in opens if not text.endswith("decltype", 0, at)]
    end = opens[-1] if opens else len(text)
    first = opens[0] if opens else end
    spaces = [at for at in range(first) if text[at] == " " and not depths[at] and not text[:at].endswith("operator")]
    return (spaces[-1] + 1 if spaces else 0), end
