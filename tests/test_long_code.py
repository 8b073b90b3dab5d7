"""Generated code that is long in other ways than a run of statements."""

import subprocess

import pytest
from support import COMPILE

from unstick.blame import long_code
from unstick.source.edits import apply
from unstick.source.syntax import Project

PATH = "/project/code.cu"
FORMULA = "\n  + ".join(f"{k}.5f * powf(x[{k % 9}], 1.5f) / x[{k % 7}]" for k in range(600))
BRANCHES = "".join(f"if (x[{k % 9}] < {k}.5f) {{ *y += {k}; }} else {{ *y -= 1; }}\n" for k in range(400))


def suspects_in(body):
    code = f"__global__ void run(const float* x, float* y) {{\n*y = 1;\n{body}}}\n".encode()
    return code, list(long_code.suspects(Project({PATH: code}, {PATH})))


@pytest.mark.parametrize(
    ("body", "lines", "count"),
    [(f"*y += {FORMULA};", (3, 602), 2401), (BRANCHES, (2, 402), 1201)],
    ids=["one formula", "branches"],
)
def test_it_is_suspected_and_its_cure_leaves_nothing_to_compile(project, body, lines, count):
    code, (found,) = suspects_in(body)
    assert ((found.finding.line, found.finding.end_line), found.finding.multiplier) == (lines, count)
    cured = apply({PATH: code}, found.cure)[PATH]
    (project / "cured.cu").write_bytes(cured)
    subprocess.run([*COMPILE, "-w", "-ptx", "cured.cu"], check=True)
    assert cured.count(b"\n") == code.count(b"\n") and "setp" not in (project / "cured.ptx").read_text()


def test_a_long_list_of_numbers_is_no_formula():
    assert suspects_in("const float table[] = {" + "-1.5e-3f, " * 3000 + "}; *y = table[int(*x)];")[1] == []
