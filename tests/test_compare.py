"""`compare`, with real compilers."""

import subprocess

import pytest
from compare_support import HOARD, install, kernel_of  # noqa: F401 - a fixture
from support import COMPILE, NVCC, copy_examples, report_of, snapshot, tool, unstick

import unstick as api
from unstick.comparison.differences import matched
from unstick.comparison.records import Resources


def test_a_register_shift_is_blamed_on_the_front_end_and_bisected(project, install):  # noqa: F811
    for version in ("11.8", "12.9", "13.3", "13.4", "13.5"):
        install(version)
    copy_examples(project, "register_shift.cu")
    words = [
        "--toolkit",
        "12.9",
        "--toolkit",
        "13.5",
        "--bisect",
        "--",
        "nvcc",
        "-arch=sm_75",
        "-c",
        "register_shift.cu",
    ]
    report = report_of("compare", *words)
    assert [(it["label"], kernel_of(it, "peak")["registers"]) for it in report["builds"]] == [
        ("12.9", 21),
        ("13.5", 26),
    ]
    assert report["differences"][0]["changed"][0]["made_by"] == "front end" and not report["matters"]
    assert (report["bisect"]["first_changed"], report["bisect"]["untested"]) == ("13.4", [])
    assert [pressure["lines"][0]["line"] for pressure in report["pressure"]] == [8, 8]
    assert "Occupancy is unchanged, at 100%" in unstick("compare", "--no-lines", *words).stdout

    old, _ = api.compare(words[6:], toolkits=["11.8", "13.5"], lines=False).builds
    assert old.finished and old.compiler_version.startswith("11.8") and old.kernels


def test_a_release_that_lacks_the_architecture_is_a_row(project, install):  # noqa: F811
    install("12.9")
    (project / "k.cu").write_text(HOARD)
    new, old = report_of("compare", "--toolkit", "12.9", "--", "nvcc", "-arch=sm_70", "-c", "k.cu")["builds"]
    assert (new["ending"], old["ending"]) == ("rejected", "finished")
    assert "sm_70" in new["failure"] or "compute_70" in new["failure"]


def test_flags_that_stop_a_launch_or_spill_matter(project):
    (project / "k.cu").write_text(HOARD)
    flags = ["--flags", "-DHELD=50", "--flags", "-DHELD=72", "--flags", "-DHELD=50 -Xptxas -maxrregcount=32"]
    report = report_of("compare", *flags, "--block-size", "1024", "--no-lines", "--", *COMPILE, "-c", "k.cu")
    larger, capped = (difference["changed"][0] for difference in report["differences"])
    assert "a block of 1024 threads no longer launches" in [effect["text"] for effect in larger["effects"]]
    assert larger["made_by"] == "front end" and larger["after"]["occupancy"]["next_step"]["registers"] == 64
    assert capped["made_by"] == "ptxas" and ("spills", True) in [(it["kind"], it["worse"]) for it in capped["effects"]]
    assert [difference["unchanged"] for difference in report["differences"]] == [1, 1]


def test_registers_are_charged_to_the_line_and_function_that_hold_them(project):
    (project / "my dir").mkdir()
    (project / "my dir/load.cuh").write_bytes(
        b"\xef\xbb\xbf// caf\xe9\r\n__device__ inline void load(float* held, volatile float* p) {\r\n"
        b"    for (int i = 0; i < 40; i++) held[i] = p[i];\r\n}\r\n"
    )
    (project / "k.cu").write_text(
        '#include "my dir/load.cuh"\nnamespace {\n__global__ void k(volatile float* p) {\n    float held[40];\n'
        "    load(held, p);\n    for (int i = 0; i < 40; i++) p[i] = held[i];\n}\n}\nvoid f() { k<<<1, 1>>>(0); }\n"
    )
    (project / "k.cubin").write_bytes(b"from an earlier build")
    (pressure,) = api.compare([*COMPILE, "-cubin", "k.cu"]).pressure
    line = pressure.lines[0]
    assert (line.file, line.line, line.function) == (str(project / "my dir/load.cuh"), 3, "load")
    assert (
        40 <= line.held == {it.name: it.held for it in pressure.functions}["load"] <= pressure.peak and pressure.exact
    )


def test_builds_that_hang_or_crash_are_rows(project):
    copy_examples(project, "inline_tree.cu")
    (project / "k.cu").write_text(f'#ifdef HANG\n#include "inline_tree.cu"\n#endif\n{HOARD}')
    # No input is known that crashes this ptxas, so a script that stands for the host compiler does.
    (project / "g++").write_text('#!/bin/sh\ncase "$*" in *CRASH*.ii*) kill -SEGV $$;; esac\nexec g++ "$@"\n')
    (project / "g++").chmod(0o755)
    flags = ["--flags=", "--flags=-DHANG", "--flags=-DCRASH"]
    done = report_of(
        "compare", *flags, "--slow-time", "1s", "--max-time", "8s", "--", *COMPILE, "-ccbin", "./g++", "-c", "k.cu"
    )
    assert [build["ending"] for build in done["builds"]] == ["finished", "out_of_time", "crashed"]
    assert all(difference["matters"] for difference in done["differences"])


def test_revisions_show_whose_device_code_changed(project):
    def git(*words):
        subprocess.run([tool("git"), "-c", "user.name=test", "-c", "user.email=test@example.com", *words], check=True)

    for folder in ("src", "include", "build"):
        (project / folder).mkdir()
    (project / "build/generated.h").write_text("#define SCALE 3\n")
    (project / "include/step.cuh").write_text("__device__ __noinline__ float step(float x) { return x * SCALE; }\n")
    kernels = '#include "generated.h"\n#include "step.cuh"\n__global__ void a(float* p) { *p = step(*p); }\n'
    kernels += "static __global__ void b(float* p) { *p += 1; }\n"
    (project / "src/k.cu").write_text(kernels + "void launch() { b<<<1, 1>>>(0); }\n")
    git("init", "-q")
    git("add", "src", "include")
    git("commit", "-qm", "one")
    (project / "src/k.cu").write_text("// moved down\n" + kernels + "void launch() { b<<<2, 64>>>(0); }\n")
    git("commit", "-qam", "only the calling code")
    (project / "include/step.cuh").write_text("__device__ __noinline__ float step(float x) { return x + SCALE; }\n")
    before = snapshot(project)
    words = ["--", *COMPILE, "-rdc=true", "-I.", f"-I{project}/include", "-c", "../src/k.cu"]

    (same,) = report_of("compare", "--rev", "HEAD~1", "--rev", "HEAD", *words, cwd="build")["differences"]
    assert (same["changed"], same["unchanged"]) == ([], 2)
    (edited,) = report_of("compare", "--rev", "HEAD", *words, cwd="build")["differences"]
    assert [(it["name"], it["same_code"]) for it in edited["changed"]] == [("a(float*)", False)]
    assert "is not a revision" in unstick("compare", "--rev", "nonesuch", *words, cwd="build").stderr
    assert snapshot(project) == before


def test_run_compares_times_and_results(project):
    (project / "k.cu").write_text(
        f'{HOARD}#include <cstdio>\nint main() {{ printf("answer %d\\ntook %d ms\\n", HELD > 9, HELD); }}\n'
    )
    timed = ["--run", "{output}", "--time-pattern", r"took (\d+)", "--no-lines"]
    report = report_of("compare", "--flags=-DHELD=16", *timed, "--", *COMPILE, "k.cu")
    assert [build["kernel_time"] for build in report["builds"]] == [8, 16]
    texts = [effect["text"] for effect in report["differences"][0]["effects"]]
    assert texts == ["its results differ: it printed '1' for '0'", "it runs 2.00 times slower"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--flags=-G", "--rev", "HEAD"], "exactly one thing"),
        (["--toolkit", "12.7"], "unstick toolkit install 12.7"),
        (["--toolkit", "/nonesuch/nvcc"], "neither a version"),
        (["--rev", "HEAD"], "needs a git checkout"),
        (["--flags", "'"], "cannot read the flags"),
        (["--kernel", "nonesuch"], "no kernel is called"),
        (["--flags=-DHELD=x", "--flags=-DHELD=y"], "does not compile"),
    ],
)
def test_a_wrong_call_says_what_is_wrong(project, options, message):
    (project / "k.cu").write_text(HOARD)
    done = unstick("compare", *options, "--", NVCC, "-arch=sm_90", "-c", "k.cu")
    assert done.returncode == 2 and message in done.stderr


def test_kernels_are_matched_across_a_library_s_releases_but_not_by_guessing():
    def kernels(*names):
        return [Resources(name=name, symbol="", source="k.cu", arch="sm_90", registers=8) for name in names]

    old = kernels("lib::CUB_200802_SM_900::sum<Old, int>()", "lib::CUB_200802_SM_900::sum<Old, long>()", "k<4>()")
    new = kernels("lib::_V_3005::detail::sum<New, long>()", "lib::_V_3005::detail::sum<New, int>()", "k<8>()", "k<9>()")
    assert [pair for pair in matched(old, new) if all(pair)] == [(old[0], new[1]), (old[1], new[0])]
