"""`why` and `fix` on the examples, with the real compiler."""

import subprocess

from support import COMPILE, NVCC, QUICK, copy_examples, report_of, snapshot


def test_fix_keeps_a_function_of_the_tree_out_of_line(project):
    copy_examples(project, "inline_tree.cu")
    before = snapshot(project)
    report = report_of("fix", *QUICK, "--", *COMPILE, "-c", "inline_tree.cu")
    assert snapshot(project) == before

    why = report["why"]
    finding = why["findings"][0]
    assert (why["verdict"], why["stage"]) == ("slow", "ptxas")
    assert (finding["function"], finding["line"], finding["multiplier"]) == ("falloff", 8, 2048)
    assert finding["kernel"].startswith("integrate(") and finding["confirmed"]
    assert report["best"]["confirmed"] and not report["before"]["finished"]
    subprocess.run(["patch", "-p1"], input=report["best"]["patch"], text=True, cwd=report["patch_root"], check=True)
    assert "__noinline__" in (project / "inline_tree.cu").read_text()
    subprocess.run([NVCC, *COMPILE[1:], "-c", "inline_tree.cu"], check=True)
