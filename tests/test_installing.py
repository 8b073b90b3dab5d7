"""The package, installed as users install it."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

from support import COMPILE, copy_examples, report_of, unstick

ROOT = Path(__file__).parents[1]


def test_a_built_wheel_holds_everything_and_fixes_the_example_elsewhere(project):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", project, ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", "site", *project.glob("*.whl")], check=True)
    files = (path for path in (ROOT / "src").rglob("*") if path.is_file() and path.suffix != ".pyc")
    assert all((project / "site" / path.relative_to(ROOT / "src")).exists() for path in files)

    copy_examples(project, "unroll_nest.cu")
    # Without `site`, the editable install of the checkout cannot be reached.
    search_path = f"PYTHONPATH={project / 'site'}:{sysconfig.get_path('purelib')}"
    command = ["env", search_path, sys.executable, "-S", "site/bin/unstick", "fix", "--slow-time", "2s", "--apply"]
    subprocess.run([*command, "--", *COMPILE, "-c", "unroll_nest.cu"], check=True)
    assert "#pragma unroll " in (project / "unroll_nest.cu").read_text()


def test_the_nvcc_of_the_cuda_extra_links_under_the_guard_and_in_a_search(project):
    nvcc = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin", "nvcc")
    (project / "main.cu").write_text("__global__ void idle() {}\nint main() { idle<<<1, 1>>>(); }\n")
    assert report_of("why", "--", nvcc, "main.cu")["verdict"] == "healthy"
    assert unstick(nvcc, "main.cu").returncode == 0 and (project / "a.out").exists()


def test_a_build_finds_the_nvcc_of_the_cuda_extra(project, monkeypatch):
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setenv("CUDA_HOME", f"{sysconfig.get_path('purelib')}/nvidia/cu13")  # ahead of the machine's own
    (project / "main.cu").write_text("__global__ void idle() {}\nint main() {}\n")
    report = report_of("build", "--", "sh", "-c", "nvcc main.cu -o main")
    assert len(report["compiles"]) == 1 and (project / "main").exists()


def test_the_signature_of_build_opencl_can_be_read_without_the_extra():
    script = "import inspect, sys, unstick; sys.modules['pyopencl'] = None; inspect.signature(unstick.build_opencl)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
