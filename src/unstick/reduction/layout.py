"""One statement a line, indented by depth. It keeps a file readable through edits, and hides its author's style."""

from unstick.reduction.tokens import Piece, partners, pieces

_INDENT = b"  "
_HUG_LEFT = {b",", b";", b")", b"]"}


def laid_out(text: bytes) -> bytes:
    listed = pieces(text, whole_directives=True)
    blocks = _blocks(listed)
    page = _Page()
    parentheses = [0]  # for each open block
    for at, piece in enumerate(listed):
        following = listed[at + 1] if at + 1 < len(listed) else piece
        if piece.is_directive:
            page.end_line()
            page.lines.append(piece.text.rstrip())
            continue
        if at in blocks and piece.text == b"}":
            page.end_line()
            page.depth -= 1
            parentheses.pop()
        if piece.text == b";" and not page.line and not parentheses[-1] and page.ends_statement():
            continue
        page.add(piece.text, piece.spaced or (at in blocks and piece.text == b"{"))
        parentheses[-1] += (piece.text == b"(") - (piece.text == b")")
        if at in blocks and piece.text == b"{":
            page.end_line()
            page.depth += 1
            parentheses.append(0)
        elif not parentheses[-1] and (piece.text == b";" or (piece.text == b"}" and _starts_anew(following))):
            page.end_line()
    page.end_line()
    return b"\n".join(page.lines) + b"\n"


class _Page:
    def __init__(self) -> None:
        self.lines: list[bytes] = []
        self.line: list[bytes] = []
        self.depth = 0

    def add(self, text: bytes, spaced: bool) -> None:
        if self.line and spaced and text not in _HUG_LEFT and self.line[-1] not in (b"(", b"["):
            self.line.append(b" ")
        self.line.append(text)

    def end_line(self) -> None:
        if self.line:
            self.lines.append(_INDENT * self.depth + b"".join(self.line))
        self.line = []

    def ends_statement(self) -> bool:
        return not self.lines or self.lines[-1].endswith((b";", b"{"))


def _blocks(listed: list[Piece]) -> set[int]:
    """The braces that hold statements. The others, such as an initialiser's, stay on their line."""
    found: set[int] = set()
    for opening, closing in partners(listed).items():
        if (listed[opening].text, listed[closing].text) == (b"{", b"}") and closing not in found:
            inside = (listed[at] for at in range(opening + 1, closing))
            if any(piece.text == b";" or piece.is_directive for piece in inside):
                found |= {opening, closing}
    return found


def _starts_anew(piece: Piece) -> bool:
    return piece.is_word and piece.text != b"else"
