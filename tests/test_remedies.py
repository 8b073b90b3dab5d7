"""Every remedy's edit still compiles and, run on the host, computes the same bits."""

import random
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import NVCC

from unstick.blame import initialisers
from unstick.blame.records import Cause, Finding
from unstick.blame.suspect import Suspect
from unstick.outline import Place
from unstick.remedies import comparisons, const_chain, initialiser, maths_wrappers, rolling, splitting
from unstick.source import inlining, unrolling
from unstick.source.edits import apply
from unstick.source.syntax import Project
from unstick.toolchains.base import Command, Survey, Unit

PATH = "/project/code.cu"
CAPTURE = SimpleNamespace(
    command=(COMMAND := Command(("nvcc",), "/project", {})),
    survey=Survey(COMMAND, (Unit(PATH, "sm_90"),), (), (), (), (), "13.0"),
)
HOST = """
#include <array>
#include <cstdio>
#include <math.h>
#include <string.h>
#define __device__
#define __host__
#define __constant__
#define __global__
#define __forceinline__ inline __attribute__((always_inline))
#define __noinline__ __attribute__((noinline))
"""
MAIN = """
int main() {
    const double edges[] = {0.0, -0.0, 1e-310, INFINITY, NAN, -2.5};
    for (int round = 0; round < 14; round++) {
        double in[64], out[64] = {};
        for (int k = 0; k < 64; k++) in[k] = 0.5 + (k * 37 + round * 11) % 23 / 16.0;
        if (round < 12) in[round / 6] = edges[round % 6];
        if (round < 6) in[1] = edges[round ^ 1];
        compute(in, out);
        for (double value : out) printf("%a ", value != value ? NAN : value);
    }
}
"""


def results(code, folder):
    (folder / "host.cpp").write_bytes(HOST.encode() + code + MAIN.encode())
    subprocess.run(["g++", "-std=c++17", "-ffp-contract=off", "-w", "host.cpp", "-o", "host"], cwd=folder, check=True)
    return subprocess.check_output([folder / "host"])


def project_of(code):
    return Project({PATH: code}, {PATH})


def proposals(remedy, code, cause, line=None):
    project = project_of(code)
    function = next(it for it in project.device_functions if it.name == "compute")
    finding = Finding(cause=cause, summary="", file=PATH, line=line, end_line=line)
    return list(remedy.propose(Suspect(finding, (), "", function=function), project, CAPTURE))


def assert_same(code, edit_sets, folder):
    assert edit_sets and all(edit_sets)
    expected = results(code, folder)
    for edits in edit_sets:
        assert results(apply({PATH: code}, edits)[PATH], folder) == expected


def generated_function(seed):
    """Runs of like statements, with what generators throw in: sums, stores, side effects and references."""
    rng = random.Random(seed)
    forms = [
        "{c} * exp(-{a} * {a}) {sign} {c} * pow({b} * {b} + 1, {c})",
        "{a} {sign} {c} / (2 + sin({b}))",
        "({a} > {b} ? {a} : -{c}) * log(2 + {b} * {b}) + in[{k}]",
        "{f}f * cosf(float({a})) {sign} exp(0.25) * {b}",
        "tick(count) * 0.001 + atan({a} {sign} {c})",
    ]
    forms = rng.sample(forms, rng.randint(1, 4))
    const = rng.choice(("const ", ""))
    names = [f"x{k}" for k in range(6)]
    lines = [f"{const}double x{k} = in[{k}];" for k in range(6)] + ["int count = 0;", "double total = 0;"]
    for k in range(260):
        a, b = names[-1] if rng.random() < 0.5 else rng.choice(names), rng.choice(names)
        number = f"{rng.uniform(0.1, 0.9):.3f}"
        value = rng.choice(forms).format(a=a, b=b, c=number, f=number, k=rng.randrange(64), sign=rng.choice("+-"))
        if seed % 2:
            lines += [f"{const}double t{k} = {value};", f"{const}double v{k} = t{k} / (1 + t{k} * t{k});"]
        else:
            lines.append(f"{const}double v{k} = tanh({value});")
        names.append(f"v{k}")
        if seed % 3 == 0:
            lines.append(f"total += {number} * v{k};")
        if k == 100:
            lines += [f"double changed = v{k};", "bump(changed);", "out[60] = changed + kind(v50);"]
    for k in range(4):
        terms = "".join(f" {rng.choice('+-')} {name}" for name in rng.sample(names[6:], 30))
        lines.append(f"out[{k}] = {rng.choice(('0.0', 'v7', '-v9'))}{terms};")
    lines += [
        f"for (int k = 0; k < 3; k++) out[10 + k] = {rng.choice(names)} * k + {names[-1]};",
        "out[20] = total + count;",
    ]
    helpers = (
        "__device__ int tick(int& count) { return ++count; }\n__device__ void bump(double& x) { x += 1; }\n"
        "__device__ int kind(const double&) { return 1; }\n__device__ int kind(double&) { return 2; }\n"
    )
    body = "".join(f"    {line}\n" for line in lines)
    code = f"{helpers}__global__ void compute(const double* in, double* out) {{\n{body}}}\n"
    return code.replace("\n", rng.choice(("\n", "\r\n"))).encode()


@settings(max_examples=8)
@given(seed=st.integers(0, 10_000))
def test_rewrites_of_long_functions(tmp_path_factory, seed):
    code = generated_function(seed)
    for remedy in (rolling, splitting, maths_wrappers):
        assert proposals(remedy, code, Cause.HUGE_FUNCTION), remedy.__name__
    candidates = [
        it for remedy in (rolling, splitting, maths_wrappers) for it in proposals(remedy, code, Cause.HUGE_FUNCTION)
    ]
    candidates += [it for it in proposals(const_chain, code, Cause.CONST_CHAIN) if not it.risk]
    assert_same(code, [it.change.edits for it in candidates], tmp_path_factory.mktemp("host"))


def test_const_is_kept_where_an_overload_could_tell():
    code = generated_function(next(seed for seed in range(99) if b"const double v50" in generated_function(seed)))
    safe, risky = proposals(const_chain, code, Cause.CONST_CHAIN)
    assert b"const double v50" in apply({PATH: code}, safe.change.edits)[PATH]
    assert "overload" in risky.risk


@pytest.mark.parametrize("call", ["fmax(in[0], in[1])", "fminf(in[1], in[0])", "fmax(in[count++], -1.0) + count"])
def test_min_and_max_as_comparisons(tmp_path, call):
    # The C library leaves the sign of a tie between zeros open, so adding zero hides it here; the GPU check has it.
    code = f"__global__ void compute(const double* in, double* out) {{ int count = 0;\n out[0] = {call} + 0.0;\n}}\n"
    candidates = proposals(comparisons, code.encode(), Cause.CRASH, line=2)
    assert_same(code.encode(), [it.change.edits for it in candidates], tmp_path)


@pytest.mark.parametrize(
    "declaration",
    [
        "Table table{}; out[0] = table.bins[int(in[5])].weight + table.count + table.loose[7].extra;",
        "Bin bins[3000] = {}; out[0] = bins[int(in[5])].weight + sizeof bins;",
        "Loose all[3000] = {}; out[0] = all[int(in[5])].extra + all[9].weight;",
        "const double steps[] = {" + "1.5, " * 2500 + "}; out[0] = steps[int(in[5])];",
        "int best[9000] = {-1, 4}; best[int(in[5])]++; out[0] = best[0] * 9 + best[1] + best[2] + sizeof best;",
        "float grid[90][100]{{1}, {2, 3}}; out[0] = grid[int(in[5])][1] + grid[0][0] + grid[1][2] + grid[89][99];",
        "Loose all[3000] = {1, 2, 4}; out[0] = all[0].extra + all[1].weight + all[1].extra + all[2].weight;",
        'char text[9000] = "ab"; out[0] = text[int(in[5])] + text[2] + text[8999];',
        "const int best[9000] = {-1}; out[0] = best[int(in[5])];",
        "std::array<Loose, 3000> all{}; out[0] = all[int(in[5])].extra + all[9].weight + all.size();",
        "using Bins = std::array<Bin, 3000>; Bins bins = {}; out[0] = bins[int(in[5])].weight;",
        "Pool<Bin, 3000> pool; Pool<int, 900> few; out[0] = pool.all[9].weight + few.all[int(in[5])];",
        "Row<int, 9000> row; out[0] = row.all[int(in[5])];",
        "Mixed mixed; out[0] = mixed.bins[9].weight + mixed.few[int(in[5])];",
        'char größe[9000] = "é"; out[0] = größe[int(in[5])] + größe[1] + größe[2];',
        "int best[9000] = {\n#ifdef NEVER\n1,\n#else\n2,\n#endif\n3}; out[0] = best[0] * 9 + best[1];",
        "int low[9000] = {-1}, twice = 2 * low[0], high[9000] = {twice}; out[0] = low[0] * 9 + high[0] + high[1];",
    ],
    ids=[
        *("struct", "array", "members to zero", "table", "padded", "rows", "no braces", "text", "const"),
        *("library array", "alias", "template", "an alias of the same name", "a temporary", "accents", "a condition"),
        "several in one declaration",
    ],
)
def test_large_initialisers(tmp_path, declaration):
    code = f"""
struct Bin {{ double weight = 2; }};
struct Loose {{ double weight = 3; int extra; }};
template <class T, int N> struct Pool {{ std::array<T, N> all{{}}; }};
struct Other {{ using Item = Bin; }};
template <class Item, int N> struct Row {{ Item all[N] = {{}}; }};
using Few = std::array<int, 3>;
struct Mixed {{ Bin bins[3000]; Few few = Few{{}}; }};
struct Table {{
    Bin bins[3000] = {{}};
    Loose loose[16];
    int count;
}};
__device__ void soil() {{ volatile char stack[99000]; for (auto& byte : stack) byte = 77; }}
__device__ __noinline__ void fill(const double* in, double* out) {{ {declaration} }}
__global__ void compute(const double* in, double* out) {{ soil(); fill(in, out); }}
""".encode()
    candidates = proposals(initialiser, code, Cause.LARGE_INITIALISER, line=15)
    assert_same(code, [it.change.edits for it in candidates if not it.risk], tmp_path)


@pytest.mark.parametrize(
    ("declaration", "counts"),
    [
        ("float v[9000] = {0.0f}; bool w[9000] = {false}; int x[N] = {1, 2}; std::array<int, 9000> y{};", []),
        ("Hit* v[9000] = {}; std::array<Hit*, 9000> w{}; Vec<Hit, 3> x; Round y;", []),
        ("Vec<Hit, 2 * K> v{};", [6000]),
        ("auto v = Vec<Vec<int, K>, 3>{};", [4500]),
        ("Hits<K> v; cuda::std::array<Hits<K>, 2> w{};", [6000, 3000]),
        ("std::array<int, 9000> v{1};", [9000]),
        ("Vec<Hit, N> v{};", [None]),
    ],
)
def test_initialisers_are_counted_through_aliases_and_templates(declaration, counts):
    code = f"""
constexpr int K = 1500;
typedef struct {{ float t = 1; int id; }} Hit;
template <class T, int N = 1> struct Vec {{ T v[N]; }};
template <int N> using Hits = std::array<Hit, N>;
using Round = std::array<Round, 1>;
template <int N> __global__ void compute() {{ {declaration} }}
""".encode()
    assert [it.finding.multiplier for it in initialisers.suspects(project_of(code), ["nvcc"])] == counts


LISTED = """
#define TWO 1, 2
#define MORE int more;
struct Point { short x, y; };
struct Tally { int count; constexpr static int most = 9; float scale = 2; int bins[9000]; int last = -1;
               __device__ int first() const { return bins[0]; } };
struct Nested { Point at; Tally tally; std::array<Point, 900> path; };
template <int N> struct Row { int all[N]; };
template <int N> struct Ramp { int all[N]; constexpr Ramp() : all() { for (int k = 0; k < N; k++) all[k] = k; } };
template <int N> constexpr auto ramp() { return Ramp<N>(); }
"""


def listed_in(declaration):
    code = f"""{LISTED}__global__ void compute(const double* in, double* out) {{ {declaration}
        const unsigned char* bytes = (const unsigned char*)&it;
        for (unsigned at = 0; at < sizeof it; at++) out[at % 61] += bytes[at] * (at + 1.0); }}""".encode()
    candidates = proposals(initialiser, code, Cause.LARGE_INITIALISER, line=LISTED.count("\n") + 1)
    return code, [it.change.edits for it in candidates if not it.risk]


@pytest.mark.parametrize(
    "declaration",
    [
        "Tally it = {1};",
        "Tally it{1, 0, {3, 4}, 5};",
        "Tally it = {1, 7, 3, 4};",
        "auto it = Tally{.scale = 5, .last = 6};",
        "const Tally it = {1, 7};",
        "Tally it = Tally{1, 7};",
        "constexpr Tally it = {Tally::most};",
        "constexpr Ramp<9000> it;",
        "constexpr auto it = ramp<9000>(); out[63] = it.all[int(in[5])];",
        "Nested it = {{1, 2}, {3, 4, {5}}, {{{6, 7}, {8}}}};",
        "Row<9000> it = {1, 2};",
        "std::array<int, 9000> it = {-1, 2};",
        "std::array<Point, 9000> it{{{1, 2}, {3}}};",
    ],
)
def test_a_short_list_for_a_large_struct_gives_the_same_bytes(tmp_path, declaration):
    assert_same(*listed_in(declaration), tmp_path)


@pytest.mark.parametrize(
    "declaration",
    [
        "Tally it = {TWO};",
        "struct S { int few[1]; int next; int all[9000]; }; S it = {1, 2};",
        "struct S { int all[9000] = {4, 5}; }; S it = {{1}};",
        "struct S { int n; int twice = 2 * n; int all[9000]; }; S it = {1};",
        "struct S : Point { int n; int all[9000]; }; S it = {{1}, 2};",
        "struct S { S(int = 0, int = 0) {} int n, m; int all[9000]; }; S it = {1, 2};",
        "struct S { union { int u; }; int n; int all[9000]; }; S it = {1};",
        "struct S { MORE int n; int all[9000]; }; S it = {1};",
        "struct S { int (*call)(); long n; long all[9000]; }; S it = {0, 1};",
        "struct S { mutable int n; int all[9000]; }; const S it = {1};",
    ],
)
def test_a_list_is_left_where_assigning_its_values_could_differ(declaration):
    assert listed_in(declaration)[1] == []


@pytest.mark.parametrize(("default", "names"), [(0, [b"one", b"two"]), (1, [b"more", b"one", b"two"])])
def test_variables_of_one_type_share_a_cure_and_zeros_are_not_blamed_with_them(default, names):
    code = b"""struct S { int n = %d; int all[9000]; };
        __global__ void compute() { S one = {1}, two = {1, {2}}, more[2] = {}; }"""
    found = list(initialisers.suspects(project_of(code % default), ["nvcc"]))
    assert [it.variable for it in found] == names
    assert len({it.cure for it in found}) == 1


@pytest.mark.parametrize("making", [b"return S{1};", b"return {1};", b"S made; made = S{1}; return made;"])
def test_a_temporary_is_blamed_and_not_the_variable_that_receives_it(making):
    code = b"""struct S { int n, all[9000]; };
        __device__ S make() { %s }
        __global__ void compute() { S received = make(); }"""
    (found,) = initialisers.suspects(project_of(code % making), ["nvcc"])
    assert (found.finding.function, found.finding.line, found.finding.multiplier) == ("make", 2, 9001)


def test_an_array_of_pointers_to_const_can_change_and_is_not_made_static():
    code = b"__global__ void compute() { const char* words[] = {%s}; }" % (b'"1", ' * 2500)
    assert proposals(initialiser, code, Cause.LARGE_INITIALISER, line=1) == []


def test_a_const_template_argument_does_not_make_an_array_static():
    code = b"__global__ void compute() { Pair<const int, int> all[9000] = {{1, 2}}; }"
    titles = [it.title for it in proposals(initialiser, code, Cause.LARGE_INITIALISER, line=1)]
    assert titles == ["all zeroed, and its first values copied in"]


def test_a_constructor_is_only_an_alternative_where_the_aggregate_is_relied_on():
    code = (
        b"struct Big { float v[9000] = {}; int n; };\n__global__ void compute() { Big big{}; }\nBig other = {{1}, 2};"
    )
    (candidate,) = proposals(initialiser, code, Cause.LARGE_INITIALISER, line=2)
    assert "aggregate" in candidate.risk


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_line_that_a_patch_breaks_has_no_blanks_at_its_end(line_end):
    code = b"struct Big { float v[9000] = {}; int n; };" + line_end + b"__global__ void compute() { Big big{}; }"
    (candidate,) = proposals(initialiser, code, Cause.LARGE_INITIALISER, line=2)
    assert apply({PATH: code}, candidate.change.edits)[PATH].split(line_end)[0].endswith(b"int n;")


SPELLINGS = b"""
#define HD __host__ __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define EACH(k, n) UNROLL \\
    for (int k = 0; k < n; k++)
__device__ __forceinline__ double declared(double);
HD double by_macro(double x) { return x * 3; }
static __device__ double plain(double x) { return x + 1; }
template <class T>
__device__ inline __attribute__((always_inline)) T templated(T x) { return x - 2; }
struct Pair {
    double a;
    __device__ __forceinline__ Pair operator+(Pair other) const { return {a + other.a}; }
    template <int N> __device__ __forceinline__ double halved(double x, double& sum) const {
        sum += a;
        if constexpr (N == 0) return x; else return halved<N - 1>(x / 2, sum) + halved<N - 1>(x / 3, sum);
    }
};
__device__ __forceinline__ double
declared(double x) { return x * x; }
__global__ void compute(const double* in, double* out) {
    double sum = 0;
    auto scaled = [&](double x) -> double { return x * in[3]; };
    auto bare = [=] { return in[4]; };
    #pragma unroll  // all of it
    for (int k = 0; k < 8; k++)
        for (int j = 0; j < 2; j++) out[k] += by_macro(in[k]) + plain(in[j]) + templated(in[2]);
    UNROLL for (int k = 0; k < 4; k++) out[10 + k] = scaled(in[k]) + bare() + declared(in[k]);
    EACH(k, 4) out[20 + k] = (Pair{in[k]} + Pair{1}).halved<3>(in[0], sum);
    if (sum > 0) for (int k = 0; k < 2; k++) out[30] += sum;
}
"""


def test_hints_reach_every_spelling(tmp_path):
    project = project_of(SPELLINGS)
    helpers = [it for it in project.device_functions if not it.is_kernel]
    assert len(helpers) == 8
    out_of_line = [edit for function in helpers for edit in inlining.keep_out_of_line(function, project)]
    sites = [unrolling.find_loop(project, Place(PATH, line), 0) for line in range(26, 31)]
    assert [site.factor for site in sites] == [unrolling.FULLY, None, unrolling.FULLY, unrolling.FULLY, None]
    rolled = [unrolling.limit_unrolling(site, 1) for site in sites]
    one_instance = inlining.keep_instance_out_of_line(next(it for it in helpers if it.name == "halved"), "N == 2")
    assert_same(SPELLINGS, [out_of_line + rolled, one_instance], tmp_path)

    (tmp_path / "code.cu").write_bytes(apply({PATH: SPELLINGS}, out_of_line + rolled)[PATH])
    subprocess.run([NVCC, "-std=c++17", "-Werror", "all-warnings", "-ptx", "code.cu"], cwd=tmp_path, check=True)
    ptx = (tmp_path / "code.ptx").read_text()
    assert all(f"{len(name)}{name}" in ptx for name in ("by_macro", "plain", "templated", "declared", "halved"))
    assert ptx.count("nounroll") == len(sites)
