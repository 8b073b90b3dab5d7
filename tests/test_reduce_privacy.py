"""Secrets are planted wherever a program can hold them, and looked for in all that comes out."""

import getpass
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import COMPILE, NVCC

import unstick
from unstick.reduction.folding import logical
from unstick.reduction.layout import laid_out
from unstick.reduction.passes.ptx import stripped
from unstick.reduction.privacy.audit import Auditor, is_plain
from unstick.reduction.privacy.disguise import Disguise
from unstick.reduction.privacy.secret import Aliases
from unstick.toolchains.base import Command
from unstick.trials.capture import capture

# Each @ becomes a secret word, and each ? a secret number.
PLACES = [
    "namespace @0 { struct @1 { int @2; __device__ int @3() const { return @2 + ?0; } }; }",
    "enum class @0 : int { @1 = ?0, @2 }; typedef float @3; using @4 = @3;",
    "template <class @0, int... @1> __device__ auto @2(@0& @3) { auto [@4, @5] = @3; return @4 + @5; }",
    '__device__ void @0(int @1) { @2: if (@1--) goto @2; printf("@3 %d", @1); } // @4',
    "__device__ float @0(float @1) { auto @2 = [@3 = @1](auto @4) { return @4 * ?0.5f; }; return @2(@1); } /* @5 */",
    '__device__ const char* @0 = R"(@1\n@2)"; __device__ const wchar_t* @3 = L"@4";',
    '__device__ void @0(int @1) { asm volatile("{ .reg .b32 @2, %%@3<2>; // @4\\n@5: add.s32 @2, %0, ?0; "\n'
    '"mov.b32 %%@31, @2; }" :: "r"(@1)); }',
    '__device__ inline void @0() { asm("@1.@2 @3;"); static_assert(true, "@4"); }',
    "__constant__ double @0[] = {?0, -?1.25, 3, ?2e-3}; __device__ int (*@1)(int @2);",
    "struct @0 { int @1 : 3; union { int @2; }; @0(int @3) : @1(@3) {} ~@0(); };",
    "template <class @0> __device__ void @1() { @0::@2(); typename @0::@3 @4; @4.@5 = ?0; }",
]
words = st.lists(st.text("bcdfghjkmpqvwxz", min_size=7, max_size=9), min_size=6, max_size=6, unique=True)
numbers = st.lists(st.integers(10_000, 99_999).map(lambda n: 10 * n + 7), min_size=3, max_size=3, unique=True)


def planted(template, secrets, constants, tag=""):
    for at, word in enumerate(secrets):
        template = template.replace(f"@{at}", word + tag)
    for at, number in enumerate(constants):
        template = template.replace(f"?{at}", str(number))
    return template


def found_in(text, secrets, constants=()):
    return [secret for secret in (*secrets, *map(str, constants)) if secret in text]


@given(st.lists(st.sampled_from(PLACES), min_size=1, max_size=5), words, numbers)
def test_a_secret_in_source_is_hidden_or_reported(places, secrets, constants):
    source = "\n".join(planted(place, secrets, constants, "_" + "abcde"[at]) for at, place in enumerate(places))
    original = laid_out(logical(source.encode()))
    disguise = Disguise(Aliases(original), is_ptx=False)
    text = disguise.hidden(original)
    # What no declaration shows to be the author's waits for the compiler's word, and meanwhile bars the output.
    waiting = disguise.unproven(text)
    assert [secret.label for secret in disguise.exposed(text)] == waiting
    disguise.private.update(set(waiting) - {b"printf"})
    assert not found_in(disguise.hidden(text).decode(), secrets, constants)


PTX = """// @0
.version 8.0
.target sm_90, debug
.address_size 64
.file 1 "/home/@1/@2.cu", 1700000000, 99
.global .align 1 .b8 $@3[8] = {%s, 0};
.visible .entry _Z7@4Pf(.param .u64 _Z7@4Pf_param_0)
{
    .reg .b32 %%r<3>, %%@5<2>; /* @0 */
    .loc 1 4 2, function_name $L__info_string0, inlined_at 1 9 3
    .pragma "@2";
@1: add.s32 %%@51, %%r1, ?0;
    ld.global.u32 %%r2, [?1+?2];
    bra @1;
}
.section .debug_str { $L__info_string0: .b8 %s, 0 }
"""


@given(words, numbers, st.booleans())
def test_a_secret_in_ptx_is_hidden(secrets, constants, keep_lines):
    codes = ", ".join(str(ord(letter)) for letter in secrets[0][:7])
    original = (planted(PTX, secrets, constants) % (codes, codes)).encode()
    disguise = Disguise(Aliases(original), is_ptx=True)
    text = disguise.hidden(stripped(original, keep_lines))
    assert not found_in(text.decode(), [*secrets, codes], constants)
    assert not disguise.exposed(text)
    assert (b".loc 1 4 2" in text) == keep_lines


def test_offsets_that_run_on_from_one_another_stay():
    loads = [b"ld.global.u32 %%r1, [%%rd1+%d];\n" % offset for offset in (124, 2044, 2052, 31337)]
    original = b"".join(loads)
    hidden = Disguise(Aliases(original), is_ptx=True).hidden(original)
    assert [load in hidden for load in loads] == [True, True, True, False]


def test_aliases_and_stand_ins_are_none_of_the_original():
    original = laid_out(b"float f1(float v1, float v2) { return v1 * 1.01f + v2 * 7.123f + 0.5f + 1024; }")
    hidden = Disguise(Aliases(original), is_ptx=False).hidden(original)
    assert hidden == laid_out(b"float fn1(float u2, float u3) { return u2 * 1.02f + u3 * 1.03f + 0.5f + 1024; }")


def test_a_member_of_the_toolkit_keeps_its_name_beside_a_variable_of_that_name():
    original = laid_out(b"void f(float4 a) { int x = threadIdx.x + a.x; std::min(x, x); }")
    hidden = Disguise(Aliases(original), is_ptx=False).hidden(original)
    assert hidden == laid_out(b"void f1(float4 v2) { int v3 = threadIdx.x + v2.x; std::min(v3, v3); }")


def test_a_namespace_of_the_author_is_not_taken_for_the_toolkit():
    for text, left in ((b"namespace acme::cuda { using ::secret; } ", [b"secret"]), (b"", [])):
        text = laid_out(text + b"int f1 = cuda::secret;")
        disguise = Disguise(Aliases(b""), is_ptx=False)
        disguise.trust_lookups(text)
        assert [name for name in disguise.unproven(text) if name != b"acme"] == left


@pytest.mark.parametrize(
    ("flag", "plain"),
    [
        ("-arch=sm_90a", True),
        ("--expt-relaxed-constexpr", True),
        ("-Xptxas -dlcm=cg,-O2", True),
        ("-lineinfo", True),
        ("--rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode", True),
        ("--rocm-device-lib-path=/opt/acme/bitcode", False),
        ("-device dg2", True),
        ("--offload-arch=gfx90a:xnack+", True),
        ("-Xptxas -e,secret", False),
        ("-Xcicc -DSECRET", False),
        ("-Xcicc -Isecret-folder", False),
    ],
)
def test_which_flags_may_be_shown(flag, plain):
    assert is_plain(tuple(flag.split())) == plain


def test_the_last_check_reads_the_finished_files(project):
    (project / "warpdrive.cu").write_text("// dilithium\n__global__ void nacelle(float* out) { *out = sinf(1); }")
    auditor = Auditor(capture(Command.here([*COMPILE, "-c", "warpdrive.cu"])), ["sinf", "__global__", "void", "float"])
    assert auditor.leaks(b"__global__ void f1(float* v1) { *v1 = sinf(1); }", [b"a float"]) == []
    leaks = auditor.leaks(b"int nacelle;", [b"dilithium", f"{project}/warpdrive.cu".encode()])
    assert {"nacelle", "dilithium", "warpdrive", str(project)} <= set(leaks)


KERNEL = """#include "@1.cuh"
template <class Source> __device__ void unused() { Source::@5_call(); }
__global__ void @3(float4* @4, int size) {
    asm volatile("{ .reg .b32 @5; mov.b32 @5, ?1; } // @2");
    printf("@0 %s %f", __FILE__, @2_TABLE[size] * ?2.5f * norm(@4[threadIdx.x].x) + @0);
}
"""
HEADER = """// Copyright @0
#define @2_TABLE @1::table
namespace @1 { __constant__ int table[] = {?0, 9, 4, 7}; }
__device__ inline float norm(float x) { return sinf(x); }
"""


@settings(max_examples=2)
@given(secrets=words, constants=numbers)
@pytest.mark.parametrize("as_ptx", [False, True])
def test_nothing_planted_reaches_the_folder(as_ptx, secrets, constants):
    """The test lets nothing be deleted, so that all must be disguised."""
    with tempfile.TemporaryDirectory(prefix=secrets[0]) as name:
        root = Path(name)
        (root / f"{secrets[1]}.cuh").write_text(planted(HEADER, secrets, constants))
        (root / f"{secrets[2]}.cu").write_text(planted(KERNEL, secrets, constants))
        needs = "'\\.loc' vprintf '\\.const' '\\.global' 'mul'" if as_ptx else "asm printf __constant__ template sinf"
        count = "" if as_ptx else '[ "$(tr -cd "(;*:[" < "$1" | wc -c)" -ge "$(cat {0}/count)" ] || exit 1'
        script = f'#!/bin/sh\n[ -e {root}/count ] || tr -cd "(;*:[" < "$1" | wc -c > {root}/count\n{count}\n'
        script += f'for word in {needs}; do grep -q "$word" "$1" || exit 1; done\n'
        script += f'{Path(NVCC).parent}/nvcc -arch=sm_90 -cubin "$1"\n' * as_ptx
        (root / "test.sh").write_text(script.format(root))
        (root / "test.sh").chmod(0o755)
        command = [*COMPILE, f"-D{secrets[0]}={constants[1]}", "-lineinfo", "-c", root / f"{secrets[2]}.cu"]
        report = unstick.reduce(command, root, output=root / "out", test=root / "test.sh", as_ptx=as_ptx)
        assert report.status == "written", report
        shared = "".join(path.name + path.read_text() for path in (root / "out").iterdir())
        assert not found_in(shared, [*secrets, name, socket.gethostname(), getpass.getuser(), "norm"], constants)
        assert secrets[3] in Path(report.names_file).read_text()
        subprocess.run([NVCC, "-arch=sm_90", "-cubin", report.file_name], cwd=root / "out", check=True)
