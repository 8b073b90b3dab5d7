"""The readers of PTX, of nvcc's plan and of names: right on real output, and calm on damaged input."""

import contextlib
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import NVCC

from unstick import names
from unstick.errors import UnstickError
from unstick.ptx import module
from unstick.ptx.outline import read_outline
from unstick.source.edits import Edit, apply, unified_diff
from unstick.toolchains.nvcc_plan import read_plan

LOOPS = """
__device__ int table[2] = {1, 2};
__device__ constexpr int width() { return 12; }
__device__ float repeat(float x, int count) { for (int k = 0; k < count; k++) x = x * x + table[k]; return x; }
template <int N> __global__ void loops(float* v, int unknown) {
    for (int k = 0; k < N; k++) v[k] /= 3 + v[0];
    for (int k = 100; k >= 0; k -= 10) v[k] += 1;
    for (unsigned k = 1; k <= 64; k <<= 1) v[k] += 1;
    for (int k = 0; k < width(); k++) v[k] += 1;
    for (int k = 0; k < unknown; k++) v[k] = repeat(v[k], 2 * N);
    for (int i = 0; i < 10; i++) for (int j = 0; j < i; j++) v[i] += v[j];
    int n = 0;
    do {
        if (n < 3) v[n] += 1;
    } while (++n < 50);
    for (int k = 0;; k++) { if (k >= 80) break; v[k] += 1; }
    for (int k = 0; k < unknown; k++) if (k < 3) v[k] += 1;
    float row[33];
    for (float& each : row) each = v[0]++;
    for (int k = 5; k < N - 7; k++) v[k] = row[k];
}
template __global__ void loops<7>(float*, int);
__global__ void tiny() { asm volatile("{\\n.reg .b32 t;\\n}"); }
"""


@pytest.fixture(scope="module")
def ptx(tmp_path_factory):
    source = tmp_path_factory.mktemp("ptx") / "loops.cu"
    source.write_text(LOOPS)
    subprocess.run([NVCC, "-ptx", "-lineinfo", "-Xcicc", "-O0", source, "-o", source.with_suffix(".ptx")], check=True)
    return source.with_suffix(".ptx").read_bytes()


@pytest.fixture(scope="module")
def plan():
    targets = ["-gencode=arch=compute_80,code=[sm_80,sm_86]", "-gencode=arch=compute_90,code=compute_90"]
    return subprocess.run([NVCC, "--dryrun", "-t2", *targets, "a b.cu"], capture_output=True, text=True).stderr


def damaged(text, data):
    for _ in range(data.draw(st.integers(1, 6))):
        start, other = (data.draw(st.integers(0, len(text))) for _ in range(2))
        filler = text[other : other + data.draw(st.integers(0, 60))]
        text = text[:start] + filler + text[start + data.draw(st.sampled_from((0, 1, 7, 300, 10**6))) :]
    return text


def test_loop_counts_are_followed_through_templates_calls_and_arguments(ptx):
    outline = {names.instance(symbol): routine for symbol, routine in read_outline(ptx).items()}
    loops = [(loop.place.line, loop.trips) for loop in outline["loops<7>"].loops]
    others = [(13, 50), (16, 80), (17, None), (19, 33), (20, None)]
    assert loops == [(6, 7), (7, 11), (8, 7), (9, 12), (10, None), (11, 10), (11, 5), *others]
    assert [loop.trips for loop in outline["repeat"].loops] == [14]


def test_a_module_cut_down_to_one_kernel_still_assembles(ptx, tmp_path):
    weights = module.kernel_weights(ptx)
    assert list(map(names.instance, weights)) == ["loops<7>", "tiny"]
    for kept in weights:
        (tmp_path / "one.ptx").write_bytes(text := b"".join(module.only_kernels(ptx, {kept})))
        assert module.kernel_weights(text)[kept] == weights[kept] and len(text) < len(ptx)
        subprocess.run([NVCC, "-cubin", "one.ptx"], cwd=tmp_path, check=True)


@settings(max_examples=400)
@given(data=st.data())
def test_damaged_ptx_is_read_as_far_as_it_goes(ptx, data):
    text = damaged(ptx, data)
    assert module.kernel_weights(text).keys() <= read_outline(text).keys()


def test_a_threaded_plan_is_linked_by_its_files(plan):
    chains = read_plan(plan).chains()
    assert [[step.stage for step in chain] for chain in chains] == [["preprocessor", "cicc", "ptxas"]] * 3
    assert all("a b.cu" in chain[0].argv and ">" not in chain[1].argv for chain in chains)


@settings(max_examples=150)
@given(data=st.data())
def test_a_damaged_plan_is_read_or_refused(plan, data):
    with contextlib.suppress(UnstickError):
        assert all(chain[-1].stage in ("cicc", "ptxas") for chain in read_plan(damaged(plan, data)).chains())


@pytest.mark.parametrize(
    ("symbol", "instance", "template", "arguments"),
    [
        ("_Z4fluxILi9EEvPKdPd", "flux<9>", "flux", ["9"]),
        ("_ZN10QuadratureILi0EE4overEdd", "Quadrature<0>::over", "Quadrature::over", ["0"]),
        ("_ZNK4LessclEdd", "Less::operator()", "Less::operator()", []),
        ("_ZltIfEb4PairIT_ES2_", "operator<<float>", "operator<", ["float"]),
        ("_ZN12_GLOBAL__N_14stepEv", "step", "step", []),
        ("_Z4leafIiEDcT_", "leaf<int>", "leaf", ["int"]),
        ("_Z4leafIiEDTcl1gfp_EET_", "leaf<int>", "leaf", ["int"]),
        ("plain", "plain", "plain", []),
    ],
)
def test_names(symbol, instance, template, arguments):
    assert (names.instance(symbol), names.template(symbol)) == (instance, template)
    assert names.template_arguments(symbol) == arguments


def test_a_long_name_loses_whole_scopes():
    assert names.brief("cub::CUB_300001_SM_900::BlockMergeSort::Sort", 25) == "BlockMergeSort::Sort"


@settings(max_examples=40)
@given(
    pieces=st.lists(st.sampled_from([b"a", b"\n", b"\r\n", b"\xe9", b"\x0c", b"--", b" "]), min_size=1, max_size=40),
    data=st.data(),
)
def test_patch_makes_exactly_the_edit(tmp_path_factory, pieces, data):
    folder, text = tmp_path_factory.mktemp("patch"), b"".join(pieces)
    path = folder / "my file.cu"
    path.write_bytes(text)
    start = data.draw(st.integers(0, len(text)))
    edits = [Edit(str(path), start, data.draw(st.integers(start, len(text))), b"new")]
    subprocess.run(["patch", "-sp1"], input=unified_diff({str(path): text}, edits, str(folder)), cwd=folder, check=True)
    assert path.read_bytes() == apply({str(path): text}, edits)[str(path)]
