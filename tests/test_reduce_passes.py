"""Each pass, on a small input: the text that one of its steps must give."""

import pytest

from unstick.reduction.layout import laid_out
from unstick.reduction.passes import (
    blocks,
    bounds,
    calls,
    declarations,
    expressions,
    flags,
    operands,
    parameters,
    ptx,
    qualifiers,
    statements,
    templates,
    variables,
)
from unstick.reduction.records import Program
from unstick.reduction.slicing import slices

STEPS = [
    (
        declarations.UNUSED,
        "struct S { int a; int b; }; int f(S s) { return s.a; }",
        "struct S { int a; }; int f(S s) { return s.a; }",
    ),
    (declarations.DECLARATIONS, "#include <vector>\nint a;", "int a;"),
    (declarations.DECLARATIONS, "int f(int); int f(float);", "int f(float);"),
    (declarations.NAMESPACES, "namespace n { int a; } int b = n::a;", "int a; int b = a;"),
    (statements.STATEMENTS, "int f(int a) { int b = a * 2; return b; }", "int f(int a) { return a; }"),
    (statements.STATEMENTS, "void f() { g();\n#pragma unroll\nfor (;;) h(); }", "void f() { g(); }"),
    (blocks.BLOCKS, "void f() { for (int i = 0; i < 9; i++) g(i); }", "void f() { g(0); }"),
    (blocks.BLOCKS, "void f() { if (a) g(); else h(); }", "void f() { h(); }"),
    (expressions.EXPRESSIONS, "int a = g(b + c) * d;", "int a = g(c) * d;"),
    (operands.OPERANDS, "float a = 0.25f * b;", "float a = b;"),
    (variables.VARIABLES, "int f(int a) { int b = a + 1; return b * 2; }", "int f(int a) { return (a + 1) * 2; }"),
    (variables.VARIABLES, "typedef unsigned long word; word a;", "unsigned long a;"),
    (
        parameters.PARAMETERS,
        "int f(int a, int b) { return a * b; } int c = f(1, 2);",
        "int f(int a) { return a * a; } int c = f(1);",
    ),
    (
        templates.TEMPLATES,
        "template <int N> int f() { return N; } int a = f<3>();",
        "int f() { return 3; } int a = f();",
    ),
    (qualifiers.QUALIFIERS, "__global__ void __launch_bounds__(64) f();", "__global__ void f();"),
    (
        bounds.BOUNDS,
        "void f() { int a[64]; for (int i = 0; i < 64; i++) g(); }",
        "void f() { int a[32]; for (int i = 0; i < 32; i++) g(); }",
    ),
    (calls.CALLS, "int g(int a) { return f(f(f(a))); } int b = g(h<5>());", "int b = f(h<15>());"),
    (calls.CALLS, "int g(int a) { return a * a; } int b = g(c + 1);", "int b = ((c + 1) * (c + 1));"),
]


@pytest.mark.parametrize(("chosen", "before", "after"), STEPS, ids=[step[0].name for step in STEPS])
def test_step(chosen, before, after):
    program = Program(laid_out(before.encode()))
    results = [chosen.apply(program, [step]).text.decode() for step in chosen.steps(program)]
    assert "".join(after.split()) in ["".join(result.split()) for result in results], results


def test_flags_go_but_for_the_standard():
    program = Program(b"", (("-std=c++17",), ("-Xptxas", "-O2"), ("-G",)))
    assert flags.FLAGS.apply(program, flags.FLAGS.steps(program)).flags == (("-std=c++17",),)


def test_a_file_that_falls_short_grows_by_its_template_argument_first():
    text = b"for (int i = 0; i < 40; i++) for (int j = 0; j < 40; j++) walk<8>(i, j);"
    larger = [program.text for program in bounds.grown(Program(text), [1.5])]
    assert larger == [text.replace(b"<8>", b"<12>"), text.replace(b"40", b"60")]


def test_layout_is_one_statement_a_line():
    text = b"struct S{int a[2]={1,2};};void f(){for(int i=0;i<2;i++){g([&]{h();});}"
    text += b"\n#pragma unroll\nif (a) b(); else c();}"
    assert laid_out(text).decode().splitlines() == [
        *("struct S {", "  int a[2]={1,2};", "};", "void f() {", "  for(int i=0;i<2;i++) {", "    g([&] {"),
        *("      h();", "    });", "  }", "#pragma unroll", "  if (a) b();", "  else c();", "}"),
    ]


PROGRAM = b"""#include <vector>
namespace maths { struct Pair { float a, b; }; struct Other { int c; };
__device__ Pair operator+(Pair x, Pair y) { return {x.a + y.a, x.b}; }
__device__ Other operator+(Other x, Other y) { return x; }
enum Mode { kFast, kExact };
template <class T, int N = 3> __device__ auto twice(T x) -> decltype(x + x) { return x + x; } }
constexpr int kWidth = 4, kUnused = 5;
#pragma nv_exec_check_disable
__device__ float helper(float x) { return x; }
__global__ void innocent(float* out) { *out = helper(1); }
template <int N> __global__ void __launch_bounds__(64) guilty(maths::Pair* out) { out[kWidth + maths::kExact] = maths::twice(*out); }
template __global__ void guilty<1>(maths::Pair*);
int main() { guilty<7><<<1, 1>>>(nullptr); innocent<<<1, 1>>>(nullptr); }
"""  # noqa: E501


def test_the_first_slice_is_what_the_guilty_instance_reaches():
    first, *others = slices(laid_out(PROGRAM), "guilty<7>(maths::Pair*)", None)
    for kept in (b"struct Pair", b"Pair operator+", b"kExact", b"twice(T", b"kWidth", b"guilty<7>"):
        assert kept in first
    for dropped in (b"Other", b"helper", b"innocent", b"main", b"guilty<1>", b"#"):
        assert dropped not in first
    assert others and not any(b"helper(1)" in text for text in others)


def test_a_library_kernel_is_reached_through_its_functor():
    text = laid_out(b"struct Slow { int operator()(); }; void other() { sort(1); } void run() { sort(Slow{}); }")
    first = next(slices(text, "cub::sort_kernel<Slow>(int*)", "Slow::operator()"))
    assert b"run" in first and b"other" not in first


def test_ptx_loses_what_nothing_names():
    text = ptx.stripped(
        b".version 8.0\n.global .u32 table[2] = {1, 2};\n.func helper()\n{\n\tret;\n}\n"
        b".visible .entry other()\n{\n\tcall.uni\n\thelper,\n\t();\n}\n"
        b".visible .entry kept() // note\n{\n\t.reg .b32 %r<2>;\n\t.loc 1 2 3\n$L__BB0_1:\n\tret;\n}\n"
    )
    assert ptx.only_kernel(text, "kept") == b".version 8.0\n.visible .entry kept()\n{\n  ret;\n}\n"
