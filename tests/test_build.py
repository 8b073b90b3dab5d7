"""`unstick build` on real builds, with the real compiler."""

import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from guard_support import MB, TINY, gauged
from support import NVCC, UNSTICK, copy_examples, lacking, report_of, tool, unstick

from unstick.trials import lookup, saved

CMAKE_LISTS = """cmake_minimum_required(VERSION 3.18)
project(demo CXX CUDA)
add_library(demo STATIC "my kernel.cu" host.cpp)
"""

SETUP = """import subprocess
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class WithCuda(build_ext):
    def build_extension(self, extension):
        subprocess.run([{nvcc!r}, "-Xcompiler", "-fPIC", "-c", "kernel.cu", "-o", "kernel.o"], check=True)
        extension.extra_objects = ["kernel.o"]
        super().build_extension(extension)

setup(name="demo", version="1", ext_modules=[Extension("demo", ["module.cpp"])], cmdclass={{"build_ext": WithCuda}})
"""

TRITON = """import sys
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def relax(x, STEPS: tl.constexpr):
    at = tl.arange(0, 1024)
    value = tl.load(x + at)
    for step in tl.static_range(STEPS):
        value = tl.div_rn(value, value + step) + tl.sqrt_rn(value)
    tl.store(x + at, value)

source = triton.compiler.ASTSource(relax, {"x": "*fp32", "STEPS": "constexpr"}, {"STEPS": int(sys.argv[1])})
print("cubin of", len(triton.compile(source, target=GPUTarget("cuda", 90, 32)).asm["cubin"]), "bytes")
"""


def files_of(report):
    return sorted(Path(compile["file"]).name for compile in report["compiles"])


def test_eight_large_compiles_fit_a_budget_that_plain_make_overruns(project):
    copy_examples(project, "front_end.cu")
    # Each takes 350 MB. The compiler is called by its absolute path.
    rule = f"$(OBJECTS): front_end.cu\n\t{NVCC} -std=c++17 -arch=sm_90 -DSIZE=13 -c $< -o $@\n"
    Path("Makefile").write_text(f"OBJECTS = {' '.join(f'{n}.o' for n in range(8))}\nall: $(OBJECTS)\n{rule}")
    most = 1320 * MB
    assert gauged([tool("make"), "-j8"], stop_above=most)[2] > most

    status, printed, peak = gauged([UNSTICK, "build", "--max-memory=1200M", "--json=r.json", "--", "make", "-B", "-j8"])
    assert status == 0 and peak <= most, printed
    assert [b"_Z4saltPKfPf" in path.read_bytes() for path in project.glob("?.o")] == [True] * 8
    report = json.loads(Path("r.json").read_text())
    assert [300 * MB < compile["memory"] < 400 * MB for compile in report["compiles"]] == [True] * 8
    assert {total["name"] for total in report["stages"][:2]} == {"cudafe++", "cicc"}
    assert [total["name"] for total in report["architectures"]] == ["sm_90"]
    assert "waited for memory" in printed and "Critical path" in printed


def test_cmake_with_ninja_and_then_a_file_by_its_name(project):
    Path("CMakeLists.txt").write_text(CMAKE_LISTS)
    Path("my kernel.cu").write_text(TINY)
    Path("host.cpp").write_text("int answer() { return 42; }\n")
    settings = {"CUDA_COMPILER": NVCC, "CUDA_ARCHITECTURES": 90, "EXPORT_COMPILE_COMMANDS": 1}
    settings |= {"CUDA_COMPILER_WORKS": 1, "CXX_COMPILER_WORKS": 1, "MAKE_PROGRAM": tool("ninja")}
    configure = [tool("cmake"), "-GNinja", "-Bbuild", *(f"-DCMAKE_{name}={value}" for name, value in settings.items())]
    # NVIDIA's wheels keep their libraries where nvcc does not look.
    environment = os.environ | {"LIBRARY_PATH": str(Path(NVCC).parents[1] / "lib")}
    subprocess.run(configure, check=True, capture_output=True, env=environment)
    from_database = lookup.command_for("my kernel.cu")

    report = report_of("build", "--trace", "trace.json", "--", "cmake", "--build", "build")
    assert files_of(report) == ["host.cpp", "my kernel.cu"] and Path("build/libdemo.a").exists()
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert {"my kernel.cu", "host.cpp", "memory"} <= {event["name"] for event in events}
    Path("build/compile_commands.json").unlink()
    from_build = lookup.command_for("my kernel.cu")
    assert from_build.directory == from_database.directory == str(project / "build")
    assert set(from_database.argv) <= set(from_build.argv)

    # As CMake's launcher, inside a build or not, each file is guarded once.
    subprocess.run([*configure, f"-DCMAKE_CUDA_COMPILER_LAUNCHER={UNSTICK}"], check=True, capture_output=True)
    Path("my kernel.cu").touch()
    assert files_of(report_of("build", "--", "ninja", "-C", "build")) == ["my kernel.cu"]
    Path("my kernel.cu").touch()
    limited = subprocess.run(["ninja", "-Cbuild"], capture_output=True, env=os.environ | {"UNSTICK_MAX_MEMORY": "20M"})
    assert limited.returncode and b"at the memory limit of 20 MB" in limited.stdout


def test_pip_with_a_cuda_extension(project):
    Path("setup.py").write_text(SETUP.format(nvcc=NVCC))
    Path("kernel.cu").write_text(TINY)
    Path("module.cpp").write_text('extern "C" void* PyInit_demo() { return nullptr; }\n')
    install = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index", "--target", "site", "."]
    report = report_of("build", "--max-memory", "1G", "--", *install)
    assert files_of(report) == ["kernel.cu", "module.cpp"]
    assert b"_Z4tinyPf" in next(Path("site").glob("demo*.so")).read_bytes()


def test_triton_goes_through_the_guarded_ptxas_and_its_ptx_is_kept(project, monkeypatch):
    importlib.util.find_spec("triton") or lacking("triton")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(project / "triton"))
    Path("train.py").write_text(TRITON)
    done = unstick("build", "--json", "r.json", "--", sys.executable, "train.py", 2)
    assert done.returncode == 0 and done.stdout.startswith("cubin of"), done.stderr
    (compile,) = json.loads(Path("r.json").read_text())["compiles"]
    assert "triton" in compile["command"][0] and "ptxas" in compile["command"][0]

    done = unstick("build", "--max-compile-memory", "60M", "--", sys.executable, "train.py", 60)
    assert done.returncode == 137 and "Likeliest kernel: relax" in done.stderr
    name = done.stderr.rpartition("Next: unstick why --saved ")[2].strip()
    (ptx,) = (word for word in saved.load(name).argv if word.endswith(".ptx"))
    assert ".entry relax" in Path(ptx).read_text()
    why = report_of("why", "--slow-time", "0.2s", "--budget", "6s", "--saved", name)
    assert (why["verdict"], why["stage"]) == ("slow", "ptxas")


@pytest.fixture
def sccache(project, monkeypatch):
    """A server of this test's own, on a free port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        monkeypatch.setenv("SCCACHE_SERVER_PORT", str(probe.getsockname()[1]))
    monkeypatch.setenv("SCCACHE_DIR", str(project / "sccache"))
    monkeypatch.setenv("SCCACHE_IDLE_TIMEOUT", "120")
    yield tool("sccache")
    subprocess.run(["sccache", "--stop-server"], capture_output=True)


@pytest.fixture
def linked(project):
    """unstick under nvcc's name."""
    (project / "links").mkdir()
    (project / "links/nvcc").symlink_to(UNSTICK)
    return str(project / "links/nvcc")


@pytest.mark.parametrize("form", ["in front", "behind", "in a build"])
def test_with_sccache(project, sccache, linked, form):
    copy_examples(project, "front_end.cu")
    Path("tiny.cu").write_text(TINY)
    prefix = {
        "in front": [UNSTICK, sccache, NVCC],
        "behind": [sccache, linked],
        "in a build": [UNSTICK, "build", "--", sccache, NVCC],
    }[form]
    environment = os.environ | {"UNSTICK_MAX_MEMORY": "300M"}
    options = {"capture_output": True, "text": True, "env": environment}
    fits = subprocess.run([*prefix, "-c", "tiny.cu", "-o", "tiny.o"], **options)
    assert fits.returncode == 0 and Path("tiny.o").exists(), fits.stderr
    large = subprocess.run([*prefix, "-std=c++17", "-DSIZE=14", "-c", "front_end.cu", "-o", "large.o"], **options)
    assert large.returncode == 137 and "at the memory limit of 300 MB" in large.stderr
    # The server is nobody's child: it has outlived both, and still has its count.
    statistics = subprocess.run([sccache, "--show-stats", "--stats-format=json"], **options).stdout
    assert json.loads(statistics)["stats"]["compile_requests"] == 2


@pytest.mark.parametrize("form", ["in front", "behind", "both"])
def test_with_ccache(project, monkeypatch, form):
    copy_examples(project, "front_end.cu")
    Path("tiny.cu").write_text(TINY)
    monkeypatch.setenv("CCACHE_DIR", str(project / "ccache"))
    monkeypatch.setenv("UNSTICK_MAX_MEMORY", "300M")
    monkeypatch.setenv("CCACHE_PREFIX", "" if form == "in front" else UNSTICK)
    prefix = [*[UNSTICK] * (form != "behind"), tool("ccache"), NVCC, "-std=c++17", "-DSIZE=14", "-c"]
    for _ in range(2):
        subprocess.run([*prefix, "tiny.cu"], check=True)
    assert "direct_cache_hit\t1" in subprocess.run(["ccache", "--print-stats"], capture_output=True, text=True).stdout
    large = subprocess.run([*prefix, "front_end.cu"], capture_output=True, text=True)
    assert large.returncode and large.stderr.count("at the memory limit of 300 MB") == 1


def test_a_program_under_address_sanitizer_still_runs(project):
    Path("main.c").write_text("int main(void) { return 3; }\n")
    if subprocess.run([shutil.which("cc"), "-fsanitize=address", "main.c"]).returncode:
        lacking("libasan")
    assert unstick("build", "--", "./a.out").returncode == subprocess.run(["./a.out"]).returncode
