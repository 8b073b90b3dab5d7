"""`unstick reduce`, through the command line and the real compilers."""

import getpass
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from support import (
    COMPILE,
    NVCC,
    UNSTICK,
    copy_examples,
    processes_using,
    report_of,
    script,
    snapshot,
    unstick,
    wait_until,
)

from unstick.toolchains import toolkits

PTXAS = toolkits.at_path(NVCC).ptxas
HEAD = ".version 8.0\n.target sm_90\n.address_size 64\n"


def kernel(name, body):
    declarations = ".reg .f32 %f<99>;\n.reg .b64 %rd<2>;\nld.param.u64 %rd1, [address];\n"
    return f".visible .entry {name}(.param .u64 address)\n{{\n{declarations}{body}ret;\n}}\n"


def live_values(count):
    loads = "".join(f"ld.volatile.global.f32 %f{at}, [%rd1+{4 * at}];\n" for at in range(count))
    return loads + "".join(f"st.volatile.global.f32 [%rd1], %f{at};\n" for at in reversed(range(count)))


@pytest.fixture
def module(project):
    """PTX compiles in a hundredth of a second, so it serves for all that is not about source."""
    root = "sqrt.rn.f32 %f1, %f2;\nmul.f32 %f1, %f1, 0f40490FDB;\n"
    (project / "engine.ptx").write_text(
        HEAD + kernel("modest", root + live_values(4)) + kernel("hungry", live_values(40))
    )
    return [PTXAS, "-arch=sm_90", "engine.ptx"]


def failure(*arguments, status=1):
    done = unstick("reduce", *arguments)
    assert done.returncode == status, done.stderr
    assert not Path("repro").exists()
    return done.stdout + done.stderr


def written_report(*arguments):
    """A slow case fills any budget. A busy machine needs a larger one, and goes on from where the last ended."""
    for budget in ("30s", "70s", "200s"):
        done = unstick("reduce", "--json", "-", "--jobs", "1", "--budget", budget, *arguments)
        if done.returncode == 0:
            return json.loads(done.stdout)
    raise AssertionError(done.stderr)


def interrupted(arguments, once):
    """What it says after Ctrl-C."""
    with subprocess.Popen([UNSTICK, *arguments], stderr=subprocess.PIPE, text=True) as process:
        wait_until(once)
        process.send_signal(signal.SIGINT)
        said = process.stderr.read()
    assert process.returncode == -signal.SIGINT
    return said


def shared():
    return "".join(path.read_text() for path in Path("repro").iterdir())


def test_a_slow_compile_becomes_a_folder_that_needs_only_the_toolkit(project):
    copy_examples(project, "inline_tree.cu")
    before = snapshot(project)
    command = [*COMPILE, "-DSIZE=4", "-Xptxas", "--warn-on-spills", "-c", "inline_tree.cu"]
    report = written_report("--slow-time", "1.5s", "--", *command)
    assert (report["status"], report["symptom"]["stage"]) == ("written", "ptxas")
    assert report["size"] < 1200 and report["surviving"] < 0.5
    assert sorted(os.listdir("repro")) == ["REPORT.md", "repro.cu", "repro.sh"]
    assert before.items() <= snapshot(project).items()
    assert not re.search(rf"falloff|runge|integrate|inline_tree|harness|SIZE|{project}", shared())
    assert "structure of the code remains" in shared()
    assert json.loads(Path(report["names_file"]).read_text())["names"]["f1"] in ("falloff", "axis", "face", "cell")
    environment = {"PATH": "/usr/bin:/bin", "NVCC": NVCC}
    rerun = subprocess.run(["repro/repro.sh", "-Xptxas", "-v"], env=environment, capture_output=True, text=True)
    assert rerun.returncode == 0
    assert float(re.search(r"Compile time = ([\d.]+) ms", rerun.stderr)[1]) > 1000


def test_memory_in_the_front_end(project):
    copy_examples(project, "front_end.cu")
    report = written_report("--slow-memory", "300M", "--", *COMPILE, "-DSIZE=14", "-c", "front_end.cu")
    assert report["symptom"]["kind"] == "memory" and report["size"] < 500
    assert all(run["memory"] > 300 << 20 for run in report["evidence"]["runs"])
    assert not re.search(r"Tree|salt|2654435761", shared())
    subprocess.run([NVCC, "-cubin", "repro.cu"], cwd="repro", check=True)


def test_a_register_count_keeps_the_kernel_that_has_it(module):
    report = report_of("reduce", "--registers", "30", "--", *module, "--warn-on-spills")
    assert report["command"] == ["ptxas", "-arch=sm_90", "repro.ptx"]
    assert report["exhausted"] and Path("repro/repro.ptx").read_text().count(".entry") == 1
    assert "hungry" in Path(report["names_file"]).read_text() and "hungry" not in shared()
    rerun = subprocess.run(["repro/repro.sh"], env=os.environ | {"PTXAS": PTXAS}, capture_output=True, text=True)
    assert 30 <= int(re.search(r"Used (\d+) registers", rerun.stderr)[1]) < 40


def test_spills_keep_the_flag_that_causes_them(module):
    report = report_of("reduce", "--spills", "64", "--", *module, "--maxrregcount", "24", "--warn-on-spills")
    assert report["command"] == ["ptxas", "-arch=sm_90", "--maxrregcount", "24", "repro.ptx"]
    assert all(run["spills"] >= 64 for run in report["evidence"]["runs"])


def test_a_difference_between_toolkits(module, project):
    """Only one release can be counted on, so the better one is the same behind a cap on registers."""
    version = '[ "$1" = --version ] && echo "ptxas release 99.1, V99.1.2" && exit'
    better = script(project / "better" / "ptxas", f'{version}\nexec {PTXAS} --maxrregcount 32 "$@"')
    report = report_of("reduce", "--against", better, "--", *module)
    (other,) = [it["measurement"] for it in report["evidence"]["toolkits"] if it["version"] == "99.1.2"]
    assert report["evidence"]["runs"][0]["registers"] - other["registers"] >= report["symptom"]["gap"] > 0
    assert "| 99.1.2 | no |" in shared() and "better" not in shared()


@pytest.mark.parametrize("jobs", ["2", "16"])
def test_a_crash_stays_the_same_crash_and_its_text_is_from_the_anonymous_file(module, project, jobs):
    """No input is known to crash every ptxas. This one crashes in two ways, and says too much."""
    crashing = f"""file=$(printf '%s\\n' "$@" | grep '[.]ptx$')
if [ -n "$file" ] && grep -q 'sqrt' "$file"; then
    grep -q 'mul[.]f32' "$file" && cause=folding || cause=scheduling
    echo "Internal error in $cause: $(realpath "$file")" >&2
    echo "built by $(id -un) on $(hostname) in {project}, for modest" >&2
    kill -SEGV $$
fi
exec {PTXAS} "$@" """
    report = report_of("reduce", "--jobs", jobs, "--", script(project / "bin" / "ptxas", crashing), *module[1:])
    assert len(report["evidence"]["runs"]) == 3
    assert report["symptom"]["kind"] == "crash"
    assert Path("repro/repro.ptx").read_text().count(";") == 3
    assert "Internal error in folding: repro.ptx" in shared()
    for private in (str(project), "modest", "engine", "40490FDB", getpass.getuser(), socket.gethostname()):
        assert private not in shared()


def test_what_the_problem_needs_is_withheld_until_it_is_allowed(module, project):
    test = script(project / "test.sh", "grep -q modest engine.ptx && grep -q 0f40490FDB $1")
    text = failure("--test", test, "--", *module)
    assert "--keep=modest --keep=0f40490FDB" in text
    assert "0f40490FDB" in failure("--test", test, "--keep", "modest", "--", *module)
    report = report_of("reduce", "--test", test, "--keep", "modest", "--keep", "0f40490FDB", "--", *module)
    assert report["resumed"] and report["kept"] == ["modest", "0f40490FDB"]
    assert "modest" in shared() and "hungry" not in shared()


def test_a_noisy_test_never_yields_a_file_without_the_problem(module, project):
    """Every third run says yes, whatever the file holds."""
    counted = f"echo >> {project}/runs; [ $(($(wc -l < {project}/runs) % 3)) = 0 ]"
    test = script(project / "test.sh", f'{counted} || grep -q sqrt "$1"')
    report = report_of("reduce", "--test", test, "--jobs", "1", "--", *module)
    assert "sqrt" in Path("repro/repro.ptx").read_text() and report["size"] < 300


def test_much_code_is_shared_only_when_asked_for(project):
    (project / "long.ptx").write_text(HEAD + kernel("long", live_values(90)))
    test = script(project / "test.sh", '[ "$(grep -c volatile "$1")" = 180 ]')
    arguments = ["--test", test, "--", PTXAS, "-arch=sm_90", "long.ptx"]
    assert re.search(r"has [4-9],\d{3} bytes.*% as many tokens.*--allow-large", failure(*arguments), re.DOTALL)
    assert report_of("reduce", "--allow-large", *arguments)["size"] > 4096


def test_ctrl_c_loses_nothing(module, project, own_storage):
    stalling = f'[ -e {project}/stall ] && [ "$(wc -c < "$1")" -lt 400 ] && touch {project}/stalled && sleep 300'
    test = script(project / "test.sh", f'{stalling}\ngrep -q sqrt "$1"')
    (project / "stall").touch()
    arguments = ["reduce", "--test", test, "--", *module]
    assert re.search(r"[\d,]+ bytes", interrupted(arguments, once=(project / "stalled").exists))
    assert not processes_using(own_storage) and not Path("repro").exists()
    (best,) = own_storage.glob("UNSTICK_STATE/reductions/*/best.ptx")
    assert not best.stat().st_mode & 0o077
    size = best.stat().st_size
    (project / "stall").unlink()
    report = report_of(*arguments)
    assert report["resumed"] and report["history"][0]["size"] == size > report["size"]


def test_ctrl_c_in_the_search_for_a_workaround_loses_nothing(module, project, own_storage):
    crashing = f"""file=$(printf '%s\\n' "$@" | grep '[.]ptx$')
if [ -n "$file" ] && grep -q sqrt "$file"; then
    [ -e {project}/stall ] && [ -d {own_storage}/UNSTICK_STATE/reductions/*/final ] &&
        touch {project}/stalled && sleep 300
    kill -SEGV $$
fi
exec {PTXAS} "$@" """
    (project / "stall").touch()
    arguments = ["reduce", "--", script(project / "bin" / "ptxas", crashing), *module[1:]]
    assert "Traceback" not in interrupted(arguments, once=(project / "stalled").exists)
    assert not processes_using(own_storage) and not Path("repro").exists()
    (project / "stall").unlink()
    report = report_of(*arguments)
    assert report["resumed"] and report["history"][0]["size"] < 200 and "sqrt" in shared()


def test_with_nothing_to_reduce_it_says_what_to_try(module, project):
    assert "healthy" in failure("--", *module)
    assert "No kernel has 200 registers" in failure("--registers", "200", "--", *module)
    assert "must exit 0" in failure("--test", script(project / "never.sh", "exit 1"), "--", *module)


def test_a_wrong_call_is_refused_before_the_search(module, project):
    (project / "notes").mkdir()
    (project / "notes" / "REPORT.md").write_text("mine")
    assert "holds other files" in failure("--output", "notes", "--", *module, status=2)
    assert "engine.ptx" in failure("--output", ".", "--", *module, status=2)
    assert "outside --output" in failure("--output", "notes", "--json", "notes/r.json", "--", *module, status=2)
    assert "not an executable" in failure("--test", "engine.ptx", "--", *module, status=2)
    assert "give one of" in failure("--registers", "9", "--spills", "9", "--", *module, status=2)
    assert (project / "notes" / "REPORT.md").read_text() == "mine"
