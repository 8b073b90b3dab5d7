"""`fix --max-registers` and `--like-toolkit`, and the rewriting of tail recursion."""

import subprocess

import pytest
from compare_support import HOARD, install, kernel_of  # noqa: F401 - a fixture
from support import COMPILE, copy_examples, report_of, snapshot, tool, unstick

from unstick.source import edits, tail_calls
from unstick.source.syntax import Project


def built(*words):
    return report_of("compare", "--no-lines", "--", *words)["builds"][0]


def test_a_recursive_template_gets_its_registers_back_without_spills(project):
    copy_examples(project, "window_weights.cu")
    words = [*COMPILE, "--restrict", "-DSIZE=48", "-c", "window_weights.cu"]
    before = snapshot(project)
    report = report_of("fix", "--max-registers", "32", "--output", project.parent / "fix.patch", "--", *words)
    assert snapshot(project) == before
    best = report["best"]
    assert best["remedy"] == "tail_loop" and best["confirmed"] and (best["flags"], best["toolkit"]) == ([], None)
    capped = next(choice for choice in report["alternatives"] if choice["remedy"] == "cap")
    assert capped["kernels"][0]["spill_stores"] > 0 and report["kernels"][0]["registers"] > 48

    subprocess.run(["patch", "-p1", "-i", project.parent / "fix.patch"], cwd=report["patch_root"], check=True)
    kernel = kernel_of(built(*words), "follow")
    assert kernel["registers"] == best["kernels"][0]["registers"] <= 32 and kernel["spill_stores"] == 0


def test_a_cap_that_spills_says_so_and_keeps_the_launch_bounds(project):
    loads, stores = (
        "".join(form.format(at) for at in range(44)) for form in ("float v{0} = p[{0}];", "p[{0}] = v{0};")
    )
    (project / "k.cu").write_text(
        f"__global__ void __launch_bounds__(2 * 64) hoard(volatile float* p) {{{loads}{stores}}}"
    )
    words = [*COMPILE, "-c", "k.cu"]
    assert "nothing to fix" in unstick("fix", "--max-registers", "64", "--", *words).stdout
    done = unstick("fix", "--max-registers", "40", "--apply", "--", *words)
    assert done.returncode == 0 and "bytes of spills" in done.stdout
    kernel = kernel_of(built(*words), "hoard")
    assert kernel["registers"] <= 40 and kernel["max_threads"] == 128


@pytest.mark.parametrize(("capped_time", "status"), [(2, 0), (9, 1)])
def test_run_recommends_only_what_is_faster(project, capped_time, status):
    # With no GPU here, the command that is run reads its time off the PTX that was built.
    (project / "k.cu").write_text(HOARD)
    script = f"if grep -q maxnreg {{output}}; then echo took {capped_time}; else echo took 5; fi"
    timed = ["--run", script, "--time-pattern", r"took (\d+)"]
    words = [*COMPILE, "-DHELD=44", "--no-compress", "-fatbin", "k.cu"]
    done = unstick("fix", "--max-registers", "40", *timed, "--", *words)
    assert done.returncode == status and f"{capped_time} ({capped_time / 5:.2f}x)" in done.stdout
    assert ("Fix: __maxnreg__(40)" if status == 0 else "keep the code as it is") in done.stdout


def test_like_toolkit_aims_at_that_release_s_registers(project, install):  # noqa: F811
    install("12.9"), install("13.5")
    copy_examples(project, "register_shift.cu")
    words = ["--toolkit", "13.5", "--like-toolkit", "12.9", "--", "nvcc", "-arch=sm_75", "-c", "register_shift.cu"]
    report = report_of("fix", *words)
    assert (report["kernels"][0]["registers"], kernel_of(report["like"], "peak")["registers"]) == (26, 21)
    assert report["best"]["kernels"][0]["registers"] <= 24 and report["best"]["estimated_slowdown"] == 1


def as_loop(text):
    files = {"/k.cu": text.encode()}
    project = Project(files, files)
    found = [tail_calls.as_loop(it, project, b"") for it in project.device_functions if it.name == "f"]
    return edits.apply(files, filter(None, found)).get("/k.cu", b"").decode()


REWRITTEN = [
    ("__device__ int f(int a, int b) {\n    if (!b) return a;\n    return f(b, a % b);\n}", "f(84, 36)"),
    ("template <int N> __device__ int f(int x) { if constexpr (N) return f<N-1>(x>N?x*2:N); return x; }", "f<5>(0)"),
    (
        "struct Pair { int a, b; };\n"
        "__device__ int f(Pair p, int n) { if (n) return f({p.b, p.a + p.b}, n - 1); return p.a; }",
        "f({0, 1}, 9)",
    ),
    (
        "template <int N> __device__ void f(int* p, int& sum) {\r\n\tif constexpr (N > 0) {\r\n"
        "\t\tsum = sum * 3 + *p * N;\r\n\t\tf<N - 1>(p + 1, sum);\r\n\t}\r\n}",
        "(f<4>(data, total), total)",
    ),
    (
        "template <class T, int N> __device__ T f(T* p, int x) { return f<T, N - 2>(p, x * 2 + p[N]); }\n"
        "template <> __device__ int f<int, 0>(int* p, int x) { return -x; }",
        None,
    ),
    (
        "template <int N> __device__ int f(int* p, int x) { return f<N - 1>(p, x * 2 + p[N]); }\n"
        "template <> __device__ int f<1>(int* p, int x) { return -x; }",
        "f<4>(data, 1)",
    ),
    (
        "template <int N, class T> struct S { __device__ static int f(T* p, int x) {\n"
        "    return S<N - 1, T>::f(p, x * 2 + p[N]); } };\n"
        "template <class T> struct S<0, T> { __device__ static int f(T* p, int x) { return -x; } };",
        "S<4, int>::f(data, 1)",
    ),
]


@pytest.mark.parametrize(("definition", "call"), [case for case in REWRITTEN if case[1]])
def test_a_loop_computes_what_the_recursion_did(project, definition, call):
    def result(text):
        main = f'int main() {{ int data[] = {{3, 1, 4, 1, 5}}, total = 0; __builtin_printf("%d", ({call})); }}'
        (project / "k.cpp").write_text(f"{text}\n{main}")
        subprocess.run([tool("g++"), "-std=c++17", "-D__device__=", "k.cpp"], check=True)
        return subprocess.check_output("./a.out", timeout=60)

    rewritten = as_loop(definition)
    assert "continue;" in rewritten and result(rewritten) == result(definition)


@pytest.mark.parametrize(
    "definition",
    [
        *(definition for definition, call in REWRITTEN if not call),
        "__device__ int f(int n) { return n ? n * f(n - 1) : 1; }",
        "__device__ void f(int* p, int n) { if (n) f(p, n - 1); p[n] = 0; }",
        "__device__ int f(int n) { for (int i = 0; i < n; i++) if (i == 3) return f(n - 1); return 0; }",
        "__device__ int f(int* p, int n) { int local = *p + 1; if (n) return f(&local, n - 1); return *p; }",
        "__device__ int f(int n, int x) { if (n) { int x = 2; return f(n - 1, x); } return x; }",
        "using Ref = int&;\n__device__ int f(Ref a, int* p, int n) { if (n) return f(p[n], p, n - 1); return a; }",
        "__device__ int f(int& a, int& b, int n) { if (n) return f(b, a, n - 1); return a; }",
        "__device__ int f(float x) { return 1; }\n__device__ int f(int n) { return f(0.5f * n); }",
        "template <class T> __device__ int f(T x, int n) { if (n) return f(x * 0.5, n - 1); return x; }",
        "template <int N> __device__ void f() { __shared__ int s; s = N; if constexpr (N) f<N - 1>(); }",
        "#define AT p[N]\ntemplate <int N> __device__ void f(int* p) { AT = 0; if constexpr (N) f<N - 1>(p); }",
        "template <int N, int M = 1> __device__ int f() { if constexpr (N) return f<N - 1>(); else return M; }",
        "template <int N> struct S { static const int H = N / 2; __device__ static void f(int* p) {\n"
        "    p[H]++; if constexpr (N) S<N - 1>::f(p); } };",
        "struct G { __device__ ~G() {} };\n__device__ void f(int n) { G g; if (n) f(n - 1); }",
    ],
)
def test_recursion_whose_meaning_a_loop_might_change_is_left(definition):
    assert not as_loop(definition)
