"""`check`, with the real compiler."""

import json
import shutil

import pytest
from compare_support import HOARD
from support import COMPILE, copy_examples, report_of, unstick

BUILD = ["--", *COMPILE, "-c", "k.cu"]
# As the first release wrote it; every later one must read it.
FIRST_FORMAT = """{
  "schema": 1,
  "compiles": [
    {
      "source": "k.cu",
      "flags": "-std=c++17 -arch=sm_90 -c",
      "compiler": "nvcc 12.9.86",
      "machine": "x86_64 another",
      "compile_seconds": 5.0,
      "compile_megabytes": 70,
      "kernels": [
        {"name": "hoard(float volatile*)", "arch": "sm_90", "registers": 16, "occupancy": 100.0},
        {"name": "light(float*)", "arch": "sm_90", "registers": 8, "occupancy": 100.0}
      ]
    }
  ]
}
"""


@pytest.fixture
def stored(project):
    (project / "k.cu").write_text(HOARD)
    (project / "unstick-baseline.json").write_text(FIRST_FORMAT)
    return project / "unstick-baseline.json"


def errors(*arguments):
    done = unstick("check", "--json", "-", *arguments)
    found = {finding["rule"] for finding in json.loads(done.stdout)["findings"] if finding["level"] == "error"}
    assert done.returncode == bool(found), done.stderr
    return found


def test_a_larger_median_fails_and_says_where(project):
    copy_examples(project, "median.cu")
    words = ["--baseline", "base.json", "--", *COMPILE, "-c", "median.cu"]
    assert "--update" in unstick("check", *words).stderr
    assert report_of("check", "--update", *words, "-DSIZE=5")["updated"]
    written = (project / "base.json").read_text()
    assert str(project) not in written and not errors(*words, "-DSIZE=5")

    done = unstick("check", "--markdown", "summary.md", "--sarif", "out.sarif", *words, "-DSIZE=7")
    assert done.returncode == 1 and "occupancy falls from 75% to 50%" in done.stdout and "-DSIZE=7" in done.stdout
    assert r"median(unsigned char const\*" in (project / "summary.md").read_text()
    result = json.loads((project / "out.sarif").read_text())["runs"][0]["results"][0]
    place = result["locations"][0]["physicalLocation"]
    assert (result["ruleId"], place["artifactLocation"]["uri"], place["region"]["startLine"]) == (
        "occupancy",
        "median.cu",
        22,
    )
    assert (project / "base.json").read_text() == written


def test_only_a_change_that_matters_fails(stored):
    stored.write_bytes(b"\xef\xbb\xbf" + FIRST_FORMAT.replace("\n", "\r\n").encode())
    assert errors(*BUILD, "-DHELD=20") == set()
    assert errors(*BUILD, "-DHELD=50", "-maxrregcount=32") == {"spills"}
    assert errors("--block-size", "1024", *BUILD, "-DHELD=72") == {"occupancy", "launch"}


def test_compile_time_past_the_margin_fails(stored):
    copy_examples(stored.parent, "inline_tree.cu")
    stored.write_text(FIRST_FORMAT.replace("5.0", "0.1"))
    assert "compile_time" in errors("--slow-time", "1s", *BUILD, "-include", "inline_tree.cu")


def test_limits_come_from_unstick_toml(stored):
    config = stored.with_name("unstick.toml")
    config.write_text("[check]\nmax_registers = 16\n[check.kernels.hoard]\nmax_registers = 64\nmin_occupancy = 50\n")
    assert errors(*BUILD, "-DHELD=50") == set()
    stored.unlink()
    config.write_text('[check]\nmax_registers = 16\nmax_compile_memory = "1M"\n')
    assert errors(*BUILD, "-DHELD=50") == {"registers", "compile_memory"}
    config.write_text("[check]\nmax_registres = 16\n")
    done = unstick("check", *BUILD)
    assert done.returncode == 2 and "max_registres" in done.stderr and "unstick.toml" in done.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (FIRST_FORMAT[:200], "damaged"),
        ("", "damaged"),
        ('{"name": "something else"}', "not a baseline"),
        (FIRST_FORMAT.replace('"registers": 8', '"registers": "8"'), "damaged"),
        ('{"schema": 2, "units": {}}', "newer unstick"),
    ],
)
def test_a_broken_or_newer_baseline_is_explained_and_kept(stored, content, message):
    stored.write_text(content)
    for update in ([], ["--update"]):
        done = unstick("check", *update, *BUILD)
        assert done.returncode == 2 and message in done.stderr and stored.read_text() == content


def test_an_update_keeps_other_files_and_needs_code_that_compiles(stored):
    (stored.parent / "other.cu").write_text(HOARD)
    assert "holds nothing about other.cu" in unstick("check", "--", *COMPILE, "-c", "other.cu").stderr
    assert unstick("check", "--update", *BUILD, "-DHELD=x").returncode == 2 and stored.read_text() == FIRST_FORMAT
    report_of("check", "--update", "--", *COMPILE, "-c", "other.cu")
    assert [entry["source"] for entry in json.loads(stored.read_text())["compiles"]] == ["k.cu", "other.cu"]


def test_a_database_is_checked_in_another_checkout(project):
    def configure(root):
        entries = [
            {
                "directory": str(root),
                "file": "k.cu",
                "arguments": [*COMPILE, f"-I{root}", f"-DHELD={held}", "-c", f"{root}/k.cu"],
            }
            for held in (8, 50)
        ]
        (root / "compile_commands.json").write_text(json.dumps(entries))
        return ["--compile-commands", root, "--baseline", root / "base.json"]

    (project / "one").mkdir()
    (project / "one/k.cu").write_text(HOARD)
    report_of("check", "--update", *configure(project / "one"))
    shutil.move(project / "one", project / "two")
    report = report_of("check", *configure(project / "two"))
    assert report["findings"] == [] and len(report["builds"]) == 2
