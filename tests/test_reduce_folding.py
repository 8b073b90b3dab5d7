"""Folding a project into one file, against the real preprocessor."""

import subprocess

import pytest
from support import COMPILE, tool

from unstick.reduction import command
from unstick.reduction.bench import Bench, open_lab
from unstick.reduction.folding import fold, logical
from unstick.reduction.macros import Expander
from unstick.reduction.records import Program
from unstick.reduction.tokens import pieces
from unstick.toolchains.base import Command
from unstick.trials.capture import capture
from unstick.trials.options import Options

MACROS = [
    ("A B + A\nB A", "A B"),
    ("CAT(a, b) a##b\nX(a, b) CAT(a, b)\nN 3", "CAT(v, N) X(v, N) CAT(, z) CAT(y, ) CAT(,) CAT(+, =)"),
    ('S(x) #x\nT(x) S(x)\nN 3', r'S(N) T(N) S(a  +  "q\n")'),
    ("LOG(f, ...) p(f, ##__VA_ARGS__)\nV(a, rest...) g(rest)", "LOG(1) LOG(1, (2, 3), 4) V(1, 2, 3)"),
    ("O(a, ...) f(a __VA_OPT__(,) __VA_ARGS__)", "O(1) O(1, 2)"),
    ("F(x) x * G\nG(x) F(x)\nE\nCALL F", "F(2)(9) F E (1) CALL(4) F"),
    ("NEG -1\nID(x) x", "-NEG ID(int)a ID(ID(ID(1)))"),
]  # fmt: skip


@pytest.mark.parametrize(("definitions", "text"), MACROS)
def test_macros_expand_as_in_gcc(definitions, text):
    source = "".join(f"#define {line}\n" for line in definitions.split("\n")) + text
    gcc = subprocess.run(
        [tool("g++"), "-E", "-P", "-xc++", "-"], input=source.encode(), capture_output=True, check=True
    )
    expander = Expander()
    for line in definitions.split("\n"):
        expander.define(line.encode())
    assert [it.text for it in pieces(expander.expand(text.encode()))] == [it.text for it in pieces(gcc.stdout)]


def test_a_macro_that_only_repeats_stays_a_macro():
    expander = Expander()
    for line in (b"X4(s) s s s s", b"X64(s) X4(X4(X4(s)))"):
        expander.define(line)
    expanded = expander.expand(b"X64(X64(a++;)) X4(b;)", keep_repeaters=True)
    assert expanded.split() == b"#define X4(s) s s s s #define X64(s) X4(X4(X4(s))) X64(X64(a++;)) b; b; b; b;".split()


def test_files_as_users_save_them():
    text = b'\xef\xbb\xbfint caf\xc3\xa9; // \xe9\\\r\nstill\r\nchar* s = R"x(a"\r\n#b)x"; /* " */ int n = 1\'000;'
    assert logical(text).split() == rb"""int caf_c3_a9; char* s = "a\"\n#b"; int n = 1'000;""".split()


FILES = {
    "my include/config.h": "#ifndef CONFIG_H\n#define CONFIG_H\n#define TWICE(x) (2 * (x))\nint once;\n#endif\n",
    "src/fields.def": "FIELD(a) FIELD(b)\n",
    "forced.h": "#pragma once\nint forced;\n",
    "src/main.cu": """
#include <config.h>
#include "config.h"
#include "../forced.h"
#if !defined(__CUDACC__)
#include <hip/hip_runtime.h>
#elif __CUDA_ARCH__ >= 1000
int newer;
#elif defined(__CUDA_ARCH__) && WIDTH == 8
#include <cuda_fp16.h>
#if CUDART_VERSION > 11000 && __has_include("fields.def")
int live = TWICE(WIDTH);
#endif
#else
int older;
#endif
#define FIELD(name) int name##_field;
#include "fields.def"
#ifdef GONE
int gone;
#endif
#pragma message "private"
__global__ void kernel(int* out) {
#pragma unroll
    for (int i = 0; i < WIDTH; i++) out[i] = M_PI;
}
""",
}


def test_headers_and_definitions_are_folded_in_and_the_toolkit_is_not(project):
    for name, text in FILES.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    flags = ["-Imy include", "-DWIDTH=8,GONE", "-UGONE", "-include", "forced.h", "-O3", "-MD", "-o", "x.o", "-lm"]
    captured = capture(Command.here([*COMPILE, *flags, "-Xcompiler", "-Wall,-fPIC", "-c", "src/main.cu"]))
    (unit,) = captured.survey.units
    recipe = command.recipe_for(captured, unit, "ptxas")
    assert recipe.argv(recipe.optional)[1:] == (
        *("-arch=sm_90", "-cubin", "-std=c++17", "-O3", "-Xcompiler", "-fPIC", "repro.cu"),
    )
    with open_lab(recipe, Program(b""), "folded", captured.command.environment, Options()) as lab:
        bench = Bench(lab, ())
        text = fold(captured, recipe, unit.source, lambda text: bench.complaint(Program(text)).message)
    assert text.decode().splitlines() == [
        *("int forced;", "int once;", "#include <cuda_fp16.h>", "int live = (2 * (8));", "int a_field;"),
        *("int b_field;", "__global__ void kernel(int* out) {", "#pragma unroll"),
        *("  for (int i = 0; i < 8; i++) out[i] = M_PI;", "}"),
    ]
