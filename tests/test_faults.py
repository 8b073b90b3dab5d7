"""A compiler that spins or crashes on one construct. No release is known to, so a script around the real ptxas does."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import NVCC, copy_examples, report_of, unstick

SOURCE = """\
__device__ float blend(float a, float b) {
    float sum = a + 2 * b;
    float peak = fmaxf(sum, a * b);
    return peak * 0.5f + sum;
}

__global__ void other(int* x) { x[1] = x[2] * 3; }

__global__ void shade(const float* in, float* out) {
    int i = threadIdx.x;
    float low = in[i] * in[i + 1];
    float mixed = blend(low, in[i + 2]);
    out[i] = mixed + __popc(i);
}
"""


@pytest.fixture
def faulty_nvcc(tmp_path_factory, monkeypatch):
    """Makes a toolkit whose ptxas runs `action` on any PTX that holds `instruction`.

    It also poses as the newest release, or `fix` would find that a real one has no such fault.
    """
    plan = subprocess.run([NVCC, "--dryrun", "-c", "a.cu"], capture_output=True, text=True).stderr
    real = Path(re.search(r"_HERE_=(.*)", plan)[1]).parent
    toolkit = tmp_path_factory.mktemp("toolkits") / "99.0"
    monkeypatch.setenv("UNSTICK_TOOLKITS", str(toolkit.parent))
    (toolkit / "bin").mkdir(parents=True)
    for entry in (*real.iterdir(), *(real / "bin").iterdir()):
        if entry.name not in ("bin", "nvcc", "ptxas"):
            (toolkit / entry.relative_to(real)).symlink_to(entry)
    shutil.copy(real / "bin" / "nvcc", toolkit / "bin")

    def make(instruction, action):
        ptxas = toolkit / "bin" / "ptxas"
        check = f'for word; do case "$word" in *.ptx) grep -qF "{instruction}" "$word" && {action};; esac; done'
        banner = '[ "$1" = --version ] && exec echo V99.0'
        ptxas.write_text(f'#!/bin/sh\n{banner}\n{check}\nexec "{real}/bin/ptxas" "$@"\n')
        ptxas.chmod(0o755)
        return toolkit / "bin" / "nvcc"

    return make


def test_the_line_that_ptxas_spins_on_is_named_and_rewritten(project, faulty_nvcc):
    (project / "shade.cu").write_text(SOURCE)
    nvcc = faulty_nvcc("max.f32", "while :; do :; done")
    report = report_of("fix", "--slow-time", "2s", "--", nvcc, "-c", "shade.cu")
    finding = report["why"]["findings"][0]
    assert (report["why"]["stage"], finding["cause"], finding["confirmed"]) == ("ptxas", "construct", True)
    assert (finding["kernel"], finding["function"], finding["line"]) == ("shade", "blend", 3)
    assert report["best"]["remedy"] == "comparisons"


def test_the_line_that_ptxas_crashes_on_is_named_and_no_fix_is_made_up(project, faulty_nvcc):
    (project / "shade.cu").write_text(SOURCE)
    done = unstick("fix", "--apply", "--", faulty_nvcc("popc.b32", "kill -SEGV $$"), "-c", "shade.cu")
    assert done.returncode == 1 and (project / "shade.cu").read_text() == SOURCE
    for said in (
        "ptxas crashes on shade",
        "shade.cu:13",
        "Nothing that was tried",
        "Tried -Xptxas -O1",
        "unstick reduce",
    ):
        assert said in done.stdout
    assert not os.listdir(os.environ["TMPDIR"])


def test_many_small_kernels_are_not_blamed_for_the_spin_in_one_of_them(project, faulty_nvcc):
    others = "".join(f"__global__ void small{k}(float* v) {{ *v = v[{k}] / v[1]; }}\n" for k in range(20))
    (project / "shade.cu").write_text(SOURCE + others)
    nvcc = faulty_nvcc("max.f32", "while :; do :; done")
    finding = report_of("why", "--slow-time", "2s", "--", nvcc, "-c", "shade.cu")["findings"][0]
    assert (finding["cause"], finding["function"], finding["line"]) == ("construct", "blend", 3)


def test_a_source_with_a_remedy_is_named_when_another_has_none(project, faulty_nvcc):
    (project / "shade.cu").write_text(SOURCE)
    copy_examples(project, "unroll_nest.cu")
    nvcc = faulty_nvcc("popc.b32", "kill -SEGV $$")
    done = unstick("fix", "--slow-time", "3s", "--", nvcc, "-c", "shade.cu", "unroll_nest.cu")
    assert done.returncode == 1
    assert re.findall(r"(\S+) has a remedy of its own", done.stdout) == ["unroll_nest.cu"]


def test_many_small_kernels_are_told_from_one_large_one(project):
    body = "float x = v[threadIdx.x];\n#pragma unroll\nfor (int k = 0; k < 6; k++) x = sinf(x * N) / (x + k);\n*v = x;"
    instances = "".join(f"template __global__ void wave<{n}>(float*);\n" for n in range(1, 201))
    (project / "many.cu").write_text(f"template <int N> __global__ void wave(float* v) {{\n{body}\n}}\n{instances}")
    report = report_of("why", "--slow-time", "3s", "--", "nvcc", "-c", "many.cu")
    finding = report["findings"][0]
    assert (finding["cause"], finding["multiplier"], finding["line"], finding["confirmed"]) == (
        "many_kernels",
        200,
        1,
        True,
    )
    assert (report["kernels"][0]["name"], report["kernels"][0]["instances"]) == ("wave", 200)


def test_why_takes_ptx_and_its_line_information(project):
    steps = "".join(f"    x = __fdiv_rn(x, v[{k}]) + __fsqrt_rn(x);\n" for k in range(3))
    loop = f"#pragma unroll\n    for (int k = 0; k < 500; k++) {{\n{steps}    }}\n"
    (project / "a.cu").write_text(
        f"__global__ void tiny() {{}}\n__global__ void big(float* v) {{\n float x = *v;\n{loop} *v = x;\n}}\n"
    )
    subprocess.run([NVCC, "-arch=sm_90", "-ptx", "-lineinfo", "a.cu"], check=True)
    report = report_of("why", "--slow-time", "2s", "--", "ptxas", "-arch=sm_90", "a.ptx", "-o", "a.cubin")
    finding = report["findings"][0]
    assert (report["stage"], finding["kernel"], finding["confirmed"]) == ("ptxas", "big(float*)", True)
    assert finding["file"].endswith("a.cu") and finding["line"] in (6, 7, 8)
    assert not (project / "a.cubin").exists()
