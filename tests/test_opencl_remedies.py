"""Edits in OpenCL C: each is compiled, and where it must keep the meaning, run."""

import random
import subprocess

import pytest
from opencl_support import amd, cayman, results_on_pocl
from support import tool

import unstick
from unstick.outline import Place
from unstick.source import edits, hollowing, unrolling
from unstick.source.call_loops import call_loop
from unstick.source.dialect import Dialect
from unstick.source.syntax import Project

CALLEES = """#define TWICE(x) ((x) + (x))
#define DECLARE(name) float name = 9
typedef struct { float a, b; } Pair;
float f(const float x, float y) { return x * 0.5f + y / (2 + x * x); }
void stir(float state[2], global const float* restrict in, int at) { state[at & 1] += state[~at & 1] * in[at]; }
float draw(float* seed) { return *seed = *seed * 0.75f + 0.5f; }
Pair swap(Pair p) { Pair q = {p.b + 1, p.a * 2}; return q; }
"""
KERNEL = """kernel void run%d(global const float* in, global float* out) {
    float x = in[get_global_id(0)], y = in[7], state[2] = {x, y};
    {
        %s
    }
    out[get_global_id(0) + 4 * %d] = x + y + state[0] - state[1];
}
"""
LOOPED = [
    ("f", "const float a = f(x, y), b = a + 1; // kept\n float c = f(b, a);\n x = f(f(c, 1), f(a, b)) - 2 * f(y, c);"),
    ("f", "x = f(x, 1); if (x > 1) y = f(y, x); for (int i = 0; i < 3; i++) { y += x; } x += f(y, 2);"),
    (
        "stir",
        "stir(state, in, 1); float more[2]; more[0] = more[1] = x; stir(more, in, 2); stir(state, in, 4); y = *more;",
    ),
    ("draw", "float a = draw(&x); y *= x; a += draw(&x); y = draw(&y); x -= a;"),
    ("swap", "Pair p = {x, y}; Pair q = swap(p); p = swap(swap(q)); x = p.a; y = q.b;"),
]
LEFT_ALONE = [
    ("f", "x = x > 1 ? f(x, 1) : f(y, 2);"),
    ("f", "y = x > 1 && f(x, 1) + f(y, 2) > 0;"),
    ("f", "x = f(x, y); float y = f(x, 2); x = f(y, y);"),
    ("f", "x = f(x, y); DECLARE(y); x = f(y, x);"),
    ("f", "x = TWICE(f(x, y)) + TWICE(f(y, x));"),
    ("f", "x = draw(&y) + f(y, 1) + f(y, 2);"),
    ("f", "x = f(x, y);\n#ifdef MORE\n x = f(x, 1);\n#endif\n x = f(x, 2);"),
    ("f", "do { x = f(x, y); if (x > 2) break; x = f(x, 1); } while (x < 0);"),
    ("draw", "y = x + draw(&x) + draw(&x);"),
]


def project_of(text):
    return Project({"a.cl": text.encode()}, {"a.cl"}, Dialect("opencl"))


def edited(project, changes):
    return edits.apply({"a.cl": project.source("a.cl").text}, changes)["a.cl"].decode()


def loops_in(cases):
    project = project_of(CALLEES + "".join(KERNEL % (at, body, at) for at, (_, body) in enumerate(cases)))
    named = {function.name: function for function in project.device_functions}
    return project, [call_loop(named[f"run{at}"], named[callee], project) for at, (callee, _) in enumerate(cases)]


def test_calls_made_loops_compute_the_same(project):
    parsed, loops = loops_in(LOOPED)
    assert [len(loop.lines) for loop in loops] == [6, 2, 3, 3, 3]
    calls = "".join(f"run{at}(in, out); " for at in range(len(LOOPED)))
    both = f"kernel void all_of_them(global const float* in, global float* out) {{ {calls}}}"
    (project / "before.cl").write_text(parsed.source("a.cl").text.decode() + both)
    (project / "after.cl").write_text(edited(parsed, [loop.edit for loop in loops]) + both)
    before, after = results_on_pocl("all_of_them", "before.cl", "after.cl")
    assert before == after and "// kept" in (project / "after.cl").read_text()


@pytest.mark.parametrize("case", LEFT_ALONE)
def test_calls_stay_where_a_loop_could_change_the_meaning(case):
    assert loops_in([case])[1] == [None]


def test_hollowed_and_stubbed_functions_still_compile(project):
    parsed = project_of(CALLEES + "".join(KERNEL % (at, body, at) for at, (_, body) in enumerate(LOOPED)))
    functions = parsed.device_functions
    assert [function.is_kernel for function in functions] == [False] * 4 + [True] * len(LOOPED)
    hollow = [edit for it in functions for edit in hollowing.hollowed(it.source, hollowing.statements(it))]
    for changes in (hollow, map(hollowing.stubbed, functions)):
        (project / "a.cl").write_text(edited(parsed, changes))
        subprocess.run([*cayman(), "-w", "-fsyntax-only", "a.cl"], check=True)


@pytest.mark.parametrize(
    ("hint", "factor"),
    [
        ("__attribute__((opencl_unroll_hint))", unrolling.FULLY),
        ("__attribute__((opencl_unroll_hint(4)))", 4),
        ("#pragma clang loop unroll(full)", unrolling.FULLY),
        ("#pragma clang loop unroll_count(8)", 8),
        ("#pragma clang loop unroll(disable)", 1),
    ],
)
def test_each_spelling_of_an_unroll_hint_is_read_and_replaced(hint, factor):
    parsed = project_of(f"void f(int n) {{\n{hint}\nfor (;n--;) {{}}\n}}")
    site = unrolling.find_loop(parsed, Place("a.cl", 3), 0)
    assert site.factor == factor
    assert edited(parsed, [unrolling.limit_unrolling(site, 2)]).splitlines()[1] in (
        "#pragma unroll 2",
        '_Pragma("unroll 2")',
    )


def test_a_huge_kernel_is_rolled_in_c_and_shown_where_to_split(project):
    rng = random.Random(3)
    lines = [f"float y{at} = in[{at}];" for at in range(8)]
    lines += [
        f"float rate{at} = pow(y{rng.randrange(8)}, {rng.uniform(0.5, 2):.3f}f) * sin(y{rng.randrange(8)} + {at}.5f);"
        for at in range(320)
    ]
    lines += [f"out[{at}] = " + " - ".join(f"rate{it}" for it in range(at, 320, 8)) + ";" for at in range(8)]
    source = "kernel void react(global const float* in, global float* out) {\n    " + "\n    ".join(lines) + "\n}\n"
    (project / "a.cl").write_text(source)
    (project / "before.cl").write_text(source)
    report = unstick.fix([*amd(), "-c", "a.cl"], slow_time=1)
    rolled = next(fix for fix in (report.best, *report.alternatives) if fix and fix.remedy == "rolling")
    assert rolled.after.finished and "__constant" in rolled.patch
    assert "react() lines 2-" in "".join(report.notes) and "pass on y0, " in "".join(report.notes)
    subprocess.run([tool("patch"), "-p1"], input=rolled.patch, text=True, check=True)
    assert len(set(results_on_pocl("react", "before.cl", "a.cl"))) == 1
