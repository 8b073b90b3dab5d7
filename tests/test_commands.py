"""The commands that people really run: trials must reach their files, and write none of them."""

import os
import subprocess

import pytest
from support import COMPILE, EXAMPLES, NVCC, QUICK, report_of, snapshot, tool, unstick

from unstick.source.edits import Edit
from unstick.toolchains.base import Command, Request, Scope
from unstick.trials.capture import capture
from unstick.trials.lab import Lab
from unstick.trials.options import Options
from unstick.trials.records import Allowance, Change, Trial

BROKEN = b"no_such_type"
FORMS = {
    "several inputs": "nvcc -I{inc} main.cu other.cpp -o {out}/app --run -Xlinker -Map={out}/app.map",
    "x cu and rdc": "nvcc -x cu -rdc=true --include-path={inc} -c as_cuda.cpp -odir {out} -keep --keep-dir {out}",
    "gencodes": "nvcc -gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=compute_90 --threads 2"
    " -I ../link -c main.cu -MD -MF {out}/main.d --time {out}/time.csv",
    "debug": "nvcc -G -ccbin g++ -Xcompiler -I{inc},-fPIC -Xcompiler -MD,-MF,{out}/host.d -c main.cu -o {out}/main.o",
    "options file": "nvcc --options-file flags.txt -cubin main.cu --fdevice-time-trace={out}/trace",
    "environment": "NVCC_APPEND_FLAGS=-I{inc} nvcc -c main.cu",
    "script": "./compile.sh -I{inc} -c main.cu",
    "script with a folder of its own": "./compile.sh -c main.cu",
    "ccache": "ccache nvcc -I{inc} -c main.cu",
}


@pytest.mark.parametrize("form", FORMS)
def test_trials_see_an_edited_header_and_leave_the_tree_alone(project, monkeypatch, form):
    for folder in ("src", "inc", "out"):
        (project / folder).mkdir()
    (project / "link").symlink_to("inc")
    header = project / "inc" / "types.h"
    header.write_bytes(b"typedef " + BROKEN + b" real;\n")
    kernel = '#include <cstdio>\n#include "types.h"\n__global__ void twice(real* x) { *x *= 2; }\n'
    for name in ("main.cu", "as_cuda.cpp"):
        (project / "src" / name).write_text(kernel + f'int main() {{ fopen("{project}/ran", "w"); }}\n')
    (project / "src" / "other.cpp").write_text('#include "types.h"\nreal other;\n')
    (project / "src" / "flags.txt").write_text('-I "../inc"\r\n-O2\r\n')
    (project / "my headers").symlink_to("inc")
    own = f'"-I{project}/my headers"' * ("own" in form)
    (project / "src" / "compile.sh").write_text(f'#!/bin/sh\nexec "{NVCC}" -arch=sm_86 {own} "$@"\n')
    (project / "src" / "compile.sh").chmod(0o755)
    argv = FORMS[form].format(inc=project / "inc", out=project / "out").split()
    if form == "environment":
        monkeypatch.setenv(*argv.pop(0).split("="))
    if form == "ccache":
        tool("ccache")
    before = snapshot(project)

    captured = capture(Command.here(argv, project / "src"))
    mended = Change((Edit(str(header), 8, 8 + len(BROKEN), b"float"),))
    with Lab(captured, Options(jobs=1)) as lab:
        device, whole = (
            lab.run(Trial(Request(scope, captured.survey.units[-1]), Allowance(60), mended))
            for scope in (Scope.DEVICE, Scope.WHOLE)
        )
    assert device.finished and whole.finished, device.message + whole.message
    assert [kernel.name for kernel in whole.products.kernels] == ["twice(float*)"]
    assert len(captured.survey.units) == (2 if form == "gencodes" else 1)
    assert snapshot(project) == before
    assert not os.listdir(os.environ["TMPDIR"])


def test_a_header_as_saved_on_windows_is_patched_from_an_out_of_tree_build(project):
    """The patch keeps its bytes, two translation units still link, and g++ still takes it."""
    source, build = project / "my project", project / "build dir"
    (source / "inc é").mkdir(parents=True)
    build.mkdir()
    tree = (EXAMPLES / "inline_tree.cu").read_text().partition("#endif\n")[2].partition("__global__")[0]
    tree = tree.replace("__device__ __forceinline__", "__host__ __device__ __forceinline__")
    tree = tree.replace("__fdiv_rn(r, softening + 1.5f) + __fsqrt_rn(", "r / (softening + 1.5f) + sqrtf(")
    host_side = "#ifndef __CUDACC__\n#define __host__\n#define __device__\n#define __forceinline__ inline\n#endif\n"
    text = "// Größe\n#pragma once\n#include <math.h>\n" + host_side + tree
    original = b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode("latin-1")
    header = source / "inc é" / "tree.h"
    header.write_bytes(original)
    (source / "slow.cu").write_text(
        '#include "tree.h"\n__global__ void step(float* x) { *x = advance<8>(*x, x[1]); }\n'
    )
    (source / "also.cu").write_text('#include "tree.h"\n__global__ void once(float* x) { *x = cell(*x, x[1]); }\n')
    (source / "main.cpp").write_text('#include "tree.h"\nint main(int n, char**) { return !(cell(n, 1) > 0); }\n')
    include = f"-I{source / 'inc é'}"

    command = [*COMPILE, include, "-c", "../my project/slow.cu", "-o", "slow.o"]
    report = report_of("fix", *QUICK, "--output", project / "fix.patch", "--", *command, cwd=build)
    assert report["why"]["findings"][0]["file"] == str(header) and header.read_bytes() == original
    assert not os.listdir(build)

    subprocess.run(["patch", "-p1", "-i", project / "fix.patch"], cwd=report["patch_root"], check=True)
    changed = [
        pair for pair in zip(original.split(b"\n"), header.read_bytes().split(b"\n"), strict=True) if len(set(pair)) > 1
    ]
    assert changed and all(b"inline __attribute__((noinline))" in new and new.endswith(b"\r") for _, new in changed)
    subprocess.run(["g++", "-std=c++17", "-Wall", "-Werror", include, "-c", source / "main.cpp"], cwd=build, check=True)
    link = [NVCC, *COMPILE[1:], include, "-rdc=true", source / "slow.cu", source / "also.cu", "main.o", "-o", "app"]
    subprocess.run(link, cwd=build, check=True)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__global__ void k() { missing(); }", 'bad.cu(1): error: identifier "missing" is undefined'),
        ('#include "absent.h"', "absent.h: No such file"),
        ("void declared();\nint main() { declared(); }", "undefined reference"),
    ],
)
def test_code_that_does_not_compile_gets_the_compilers_message(project, source, message):
    (project / "bad.cu").write_text(source)
    done = unstick("why", "--", "nvcc", "bad.cu")
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["why"], "give the compile command"),
        (["why", "--", "/nowhere/nvcc", "a.cu"], "`cuda` extra"),
        (["why", "--", "true", "a.cu"], "not a compiler"),
        (["why", "--", "nvcc", "absent.cu"], "absent.cu"),
        (["fix", "--budget", "soon", "--", "nvcc", "a.cu"], "not a time"),
        (["fix", "--output", "/nowhere/fix.patch", "--", "nvcc", "a.cu"], "cannot write"),
        (["fix", "--run", "./app", "--", "nvcc", "a.cu"], "{output}"),
        (["fix", "--saved", "last"], "no saved compile"),
    ],
)
def test_a_wrong_call_gets_status_2_and_the_reason(project, arguments, message):
    done = unstick(*arguments)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr
