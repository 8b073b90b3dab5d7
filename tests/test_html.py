"""The page, as a browser shows it."""

import html
import os
import re
import subprocess

from support import COMPILE, EXAMPLES, tool, unstick

HOSTILE = '</td><script>document.title="run"</script><img src=x onerror=alert(1)> [red]\x1b[2J'


def in_browser(page):
    """The document once Chromium has loaded it and run any script."""
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    browser = [tool("chromium"), *flags.split(), f"--user-data-dir={page.parent / 'profile'}", page.as_uri()]
    # Chromium's socket path must be short.
    return subprocess.run(
        browser, capture_output=True, text=True, check=True, env=os.environ | {"TMPDIR": "/tmp"}
    ).stdout


def headings(document):
    return re.findall("<h2>(.*?)</h2>", document)


def test_the_page_of_a_fix_has_its_charts_and_keeps_source_as_text(project):
    source = (EXAMPLES / "inline_tree.cu").read_text().partition("int main")[0].replace('#include "harness.cuh"', "")
    (project / "<b>&.cu").write_text(source.replace("return __fdiv_rn(", f"return /* {HOSTILE} */ __fdiv_rn("))
    done = unstick("fix", "--slow-time", "2s", "--html", "fix.html", "--", *COMPILE, "-cubin", "<b>&.cu")
    assert done.returncode == 0 and "[red]" in done.stdout and "\x1b" not in done.stdout

    document = in_browser(project / "fix.html")
    assert "<title>unstick fix</title>" in document and not re.search("<(script|img|link|b>&)", document)
    assert html.escape(HOSTILE.partition("\x1b")[0], quote=False) in document
    assert headings(document) == [
        "Kernel time against compile time",
        "Inlined code, by estimated size",
        "Source, by its share of that code",
        "Memory over CPU time",
    ]
    assert "falloff x256" in document and re.search(r'class="added">\+.*noinline', document)


def test_the_pages_of_a_build_and_a_comparison(project):
    (project / "tiny.cu").write_text("__global__ void twice(float* x) { *x *= 2; }\n")
    command = ["--", "nvcc", "-cubin", "tiny.cu"]
    assert unstick("build", "--html", "build.html", *command).returncode == 0
    assert unstick("compare", "--flags", "-G", "--html", "compare.html", *command).returncode == 0
    assert "Memory of the whole build" in headings(in_browser(project / "build.html"))
    compared = in_browser(project / "compare.html")
    assert len(headings(compared)) == 2 and "twice(float*)" in compared
