"""The manual's examples, run page by page in an empty folder."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import netgraph as ng
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def test_examples_run(page, cli):
    shutil.copytree(ROOT / "scenarios", "scenarios")
    names = {"__name__": "example"}
    for skipped, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if skipped:
            continue
        if saved := re.match(r"# file: (\S+)\n", text):
            Path(saved[1]).write_text(text if language in ("python", "yaml") else text[saved.end() :], "utf-8")
        if language == "python":
            exec(compile(text, str(page), "exec"), names)
        elif language == "yaml" and re.search("^topology:", text, re.M) and re.search("^workload:", text, re.M):
            Path("example.yaml").write_text(text, "utf-8")
            assert ng.run("example.yaml").makespan > 0
        elif language == "sh":
            for line in re.findall("^netgraph (.*)", text.replace("\\\n", " "), re.MULTILINE):
                code, _, err = cli(*shlex.split(line, comments=True))
                assert code == 0, f"netgraph {line}: {err}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
