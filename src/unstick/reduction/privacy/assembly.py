"""Surveys PTX: a whole file, or the text of an `asm` statement."""

import re
from collections.abc import Collection

from unstick.reduction.privacy.secret import value_of
from unstick.reduction.privacy.survey import Literal, Survey, Use
from unstick.reduction.tokens import NUMBER, STRING

_OPCODES = frozenset(
    b"""abs activemask add addc alloca and applypriority atom bar barrier bfe bfi bfind bmsk bra brev brkpt brx call
    clusterlaunchcontrol clz cnot copysign cos cp createpolicy cvt cvta discard div dp2a dp4a elect ex2 exit fence fma
    fns getctarank griddepcontrol isspacep istypep ld ldmatrix ldu lg2 lop3 mad mad24 madc mapa match max mbarrier
    membar min mma mov movmatrix mul mul24 multimem nanosleep neg not or pmevent popc prefetch prefetchu prmt rcp red
    redux rem ret rsqrt sad selp set setmaxnreg setp shf shfl shl shr sin slct sqrt st stackrestore stacksave stmatrix
    sub subc suld suq sured sust szext tanh tcgen05 tensormap testp tex tld4 trap txq vabsdiff vabsdiff2 vabsdiff4 vadd
    vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vote vset vset2 vset4 vshl vshr vsub vsub2 vsub4
    wgmma wmma xor s_barrier s_nop s_waitcnt""".split()
)
_MODIFIERS = _OPCODES | frozenset(
    b"""acq_rel acquire align aligned all any approx arrive async ballot bfly bulk cas clamp cluster col commit_group
    complete_tx const cta dec down equ exch expect_tx ftz full generic geu global gpu gtu idx inc init leu load local
    ltu mma_async nan neu noftz num pack param parity pred proxy reg relaxed release relu rmi rna rni row rpi rzi sat
    satfinite shared shiftamt store sync sys tensor test_wait trans try_wait uni volatile wait wait_all wait_group warp
    wide wrap bytes cache_hint evict_first evict_last no_allocate""".split()
)
_SHORT_MODIFIER = re.compile(rb"[a-z]{1,2}|(?:[a-zL]|bf|tf|ue)\d+(?:[a-z]\d+){0,2}|\d+[a-zB]")
# What the compiler itself calls its registers, labels and parameters.
_BUILT_IN = re.compile(
    rb"%(?:r|rd|rs|rq|f|fd|p|h|hh|SPL?|envreg|pm|clock|clock_hi|n?tid|n?ctaid|n?warpid|n?smid|laneid|gridid"
    rb"|globaltimer(?:_lo|_hi)?|lanemask_[elg][qet]|n?clusterid|cluster_n?cta(?:id|rank)|(?:total|dynamic)_smem_size)\d*"
    rb"|\$L__BB\d+_\d+|(?:param|retval|func_retval|__local_depot)\d+|temp_param_reg|_|WARP_SZ|generic|vprintf|malloc"
    rb"|free|__assertfail|(?:sm|compute)_\d+[af]?|texmode_\w+ent|texmode_unified|lgkmcnt|vmcnt"
)
_LEXEME = re.compile(
    rb"(?P<comment>//[^\n]*|/\*.*?\*/)|(?P<string>%s)|(?P<modifier>(?:\.|::)(?:[A-Za-z_]|(?<=[a-z:]\.)\d|(?<=::)\d)\w*)"
    rb"|%%[a-z]?\d+(?![\w$])|(?P<number>%s)|(?P<word>[%%$]?[A-Za-z_$][\w$]*)" % (STRING, NUMBER),
    re.DOTALL,
)
_STARTS_STATEMENT = re.compile(rb"(?:\A|[;{}:]|\*/)\s*(?:@!?[%\w$]+\s+)?\Z")
_FAMILY = re.compile(rb"%?([A-Za-z_$][\w$]*)<\d+>")
_OFFSET = re.compile(rb"\b\d+(?=\])")
_SMALL_OFFSET, _STEPS = 1024, [sign * size for size in (1, 2, 4, 8, 16) for sign in (1, -1)]
_TABLE = re.compile(rb"=\s*\{[^;]*")
_PRAGMA = re.compile(rb'"(?:nounroll|enable_smem_spilling|used_bytes_mask \w{1,10})?"')


def survey_ptx(text: bytes) -> Survey:
    survey = Survey()
    _add(survey, text, 0, is_whole_file=True)
    for table in _TABLE.finditer(text):
        survey.tables.append([number for number in survey.numbers if table.start() < number.start < table.end()])
    return survey


def add_inline(survey: Survey, template: bytes, offset: int) -> None:
    """`template` is the inside of a C string, whose length is kept as its escapes become white space."""
    _add(survey, template.replace(b"\\n", b"\n ").replace(b"\\t", b"  "), offset, is_whole_file=False)


def _add(survey: Survey, text: bytes, offset: int, is_whole_file: bool) -> None:
    families = set(_FAMILY.findall(text))  # `.reg .b32 name<4>` declares name0 to name3
    offsets = set(map(value_of, _OFFSET.findall(text)))
    for match in _LEXEME.finditer(text):
        literal = Literal(match[0], offset + match.start(), offset + match.end())
        if match["comment"]:
            survey.comments.append(literal)
        elif match["string"] and not _PRAGMA.fullmatch(match[0]):
            survey.strings.append(literal)
        elif match["number"] and not _is_layout(text, match, offsets):
            survey.numbers.append(literal)
        elif match["modifier"] and not is_whole_file:
            # ptxas has checked every word of a file, but never sees an `asm` statement that nothing calls.
            name = match[0].lstrip(b".:")
            if name not in _MODIFIERS and not _SHORT_MODIFIER.fullmatch(name):
                survey.names.append(Use(name, literal.end - len(name), literal.end))
                survey.declared.add(name)
        elif match["word"] and not _BUILT_IN.fullmatch(match[0]) and not _is_opcode(text, match):
            name = match[0].lstrip(b"%")
            start, family = literal.end - len(name), name.rstrip(b"0123456789")
            suffix = b"_" + name[len(family) :] if family in families and not family.endswith(b"_") else b""
            name = family if suffix else name
            survey.names.append(Use(name, start, literal.end, suffix=suffix))
            survey.declared.add(name)


def _is_opcode(text: bytes, match: re.Match[bytes]) -> bool:
    if match[0] not in _OPCODES or text[match.end() : match.end() + 8].lstrip()[:1] in (b":", b",", b"}"):
        return False
    before = text[max(0, match.start() - 80) : match.start()]
    return text.startswith(b".", match.end()) or bool(_STARTS_STATEMENT.search(before))


def _is_layout(text: bytes, match: re.Match[bytes], offsets: Collection[float | None]) -> bool:
    """A count of registers, or a size or offset that is small or one of a run: those must stay in step."""
    if text.startswith(b"]", match.end()):
        value = value_of(match[0]) or 0
        return value < _SMALL_OFFSET or any(value + step in offsets for step in _STEPS)
    return text.startswith(b">", match.end()) or text.endswith(b".version ", 0, match.start())
