"""Toolkits for the tests that compare them, installed once for all test processes."""

import pytest
from support import lacking

from unstick.errors import UnstickError
from unstick.toolchains import installing


@pytest.fixture
def install(tmp_path_factory, monkeypatch, worker_id):
    base = tmp_path_factory.getbasetemp()
    monkeypatch.setenv("UNSTICK_TOOLKITS", str((base if worker_id == "master" else base.parent) / "toolkits"))

    def installed(version):
        try:
            return installing.install(version)
        except UnstickError as error:
            return lacking(f"CUDA {version}: {error}")

    return installed


def kernel_of(build, name):
    (kernel,) = [kernel for kernel in build["kernels"] if kernel["name"].startswith(name)]
    return kernel


# Its registers follow HELD.
HOARD = """
#ifndef HELD
#define HELD 8
#endif
__global__ void hoard(volatile float* p) {
    float held[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++) held[i] = p[i];
#pragma unroll
    for (int i = 0; i < HELD; i++) p[i] = held[i];
}
__global__ void light(float* p) { p[threadIdx.x] += 1; }
"""
