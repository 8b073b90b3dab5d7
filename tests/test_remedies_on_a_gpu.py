"""Rewrites of arithmetic give the same bits on a GPU, on edge values. CI has no GPU and skips these."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest
import test_remedies
from msgspec.structs import replace
from support import NVCC
from test_remedies import CAPTURE, PATH, generated_function, proposals

from unstick.blame.records import Cause
from unstick.remedies import comparisons, maths_wrappers, rolling, splitting
from unstick.source.edits import apply

pytestmark = pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")

MAIN = b"""
#include <cmath>
#include <cstdio>
int main() {
    const double edges[] = {0.0, -0.0, 1e-310, 1e-40, -1e-40, 3e-40, INFINITY, -INFINITY, NAN, -2.5, 1e300};
    double in[64], out[64], *device;
    if (cudaMalloc(&device, 2 * sizeof in)) return 1;
    for (double first : edges) for (double second : edges) {
        for (int k = 0; k < 64; k++) in[k] = 0.5 + k * 37 % 23 / 16.0;
        in[0] = first, in[1] = second;
        cudaMemset(device, 0, 2 * sizeof in);
        cudaMemcpy(device, in, sizeof in, cudaMemcpyHostToDevice);
        compute<<<1, 1>>>(device, device + 64);
        if (cudaMemcpy(out, device + 64, sizeof out, cudaMemcpyDeviceToHost)) return 1;
        for (double value : out) printf("%a ", value != value ? NAN : value);
    }
}
"""
MIN_AND_MAX = b"""__global__ void compute(const double* in, double* out) { float a = in[0], b = in[1]; unsigned bits[2];
    bits[0] = __float_as_uint(fmaxf(a, b)), bits[1] = __float_as_uint(fminf(a, b)), out[2] = fmax(in[0], in[1]), out[3] = min(in[0], in[1]);
    for (int k = 0; k < 2; k++) out[k] = (bits[k] << 1) > 0xff000000u ? -1.0 : bits[k];
}
"""  # noqa: E501


def results(code, folder, flags):
    (folder / "edges.cu").write_bytes(code + MAIN)
    # Contraction is the one difference that a fix may make, so it is off.
    command = [NVCC, "-std=c++17", "-arch=native", "-w", *flags, "--fmad=false", "edges.cu", "-o", "edges"]
    subprocess.run(command, cwd=folder, check=True)
    return subprocess.check_output([folder / "edges"]).split()


@pytest.mark.parametrize("flags", [[], ["--use_fast_math"]], ids=["precise", "fast"])
@pytest.mark.parametrize("remedy", [rolling, splitting, maths_wrappers, comparisons], ids=lambda it: it.__name__)
def test_edge_values(tmp_path, monkeypatch, remedy, flags):
    survey = replace(CAPTURE.survey, flushes_denormals=bool(flags))
    monkeypatch.setattr(test_remedies, "CAPTURE", SimpleNamespace(command=CAPTURE.command, survey=survey))
    code, cause = (MIN_AND_MAX, Cause.CRASH) if remedy is comparisons else (generated_function(0), Cause.HUGE_FUNCTION)
    candidate = proposals(remedy, code, cause, line=2)[-1]
    assert results(apply({PATH: code}, candidate.change.edits)[PATH], tmp_path, flags) == results(code, tmp_path, flags)
