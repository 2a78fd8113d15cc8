"""The manual's examples, run page by page in an empty folder.

A block marked `output` quotes what the example before it prints, with `...` for what is left out. A tutorial must
also draw each figure that it shows, under the name that the figure has in docs/images.
"""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import pytest
from matplotlib.image import imread

import netgraph as ng
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
BORDERS = re.compile("[\u2500-\u257f]")  # Unicode's box-drawing characters

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())


def test_examples_run(page, cli, capsys):
    is_tutorial = page.parent.name == "tutorials"
    if not is_tutorial:
        shutil.copytree(ROOT / "scenarios", "scenarios")
    names, printed = {"__name__": "example"}, ""
    for skipped, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if skipped:
            continue
        if saved := re.match(r"# file: (\S+)\n", text):
            Path(saved[1]).write_text(text if language in ("python", "yaml") else text[saved.end() :], "utf-8")
        if language == "python":
            exec(compile(text, str(page), "exec"), names)
            printed = capsys.readouterr().out
        elif language == "yaml" and re.search("^topology:", text, re.M) and re.search("^workload:", text, re.M):
            Path("example.yaml").write_text(text, "utf-8")
            assert ng.run("example.yaml").makespan > 0
        elif language == "sh":
            printed = run_commands(text, cli)
        elif language == "output":
            assert is_quoted(text, printed), f"The page quotes\n{text}\nbut the example printed\n{printed}"
    if is_tutorial:
        assert_figures_were_drawn(page)


def run_commands(text, cli):
    printed = ""
    for line in re.findall("^netgraph (.*)", text.replace("\\\n", " "), re.MULTILINE):
        code, out, err = cli(*shlex.split(line, comments=True))
        assert code == 0, f"netgraph {line}: {err}"
        printed += out
    return printed


def is_quoted(quote, printed):
    """Spacing and the borders of tables are ignored, since they vary with the versions of DuckDB and Polars."""
    quote, printed = (" ".join(BORDERS.sub(" ", text).split()) for text in (quote, printed))
    return doctest.OutputChecker().check_output(quote, printed, doctest.ELLIPSIS)


def assert_figures_were_drawn(page):
    for image in re.findall(r"!\[.*?\]\((.*?)\)", page.read_text(encoding="utf-8"), re.DOTALL):
        shown, drawn = imread(page.parent / image), imread(Path(image).name)
        assert drawn.shape == pytest.approx(shown.shape, rel=0.05), image
        # The share of the picture that is ink, which fonts hardly change.
        assert 1 - drawn[..., :3].mean() == pytest.approx(1 - shown[..., :3].mean(), rel=0.1), image


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere(page):
    text = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
