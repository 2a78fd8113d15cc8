import json
import os
import re
import shutil
import subprocess
from collections import defaultdict
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path

import networkx as nx
import pytest

import netgraph as ng
from netgraph.analysis.report import page as report_page
from netgraph.analysis.report import perfetto
from tests.analysis.traces import simulate_with
from tests.support import random_workload

MARKUP = '</svg><script>document.title="ran"</script>'
STEP = '<img src=x> $a^$ & "b"'


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.addresses, self.ids, self.texts = [], [], [], defaultdict(list)
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name.endswith(("src", "href"))]
        self.ids += [value for name, value in attributes if name == "id"]

    def handle_data(self, data):
        self.texts[self.tags[-1] if self.tags else ""].append(data)


def awkward_run():
    graph = nx.relabel_nodes(ng.topologies.mesh((2, 2), "1 GB/s"), {0: MARKUP, 3: "节点\x1b"})
    work = ng.Workload(graph)
    with work.step(STEP):
        work.compute(1, "1 ms", after=work.send(MARKUP, 1, "1 MB"))
    return ng.simulate(work)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return ng.report(awkward_run().write(tmp_path_factory.mktemp("report") / "trace"))


def test_the_page_stands_alone_and_names_stay_text(report):
    markup = report.read_text("utf-8")
    page = Page(markup)
    assert report.name == "report.html" and page.tags.count("svg") == 7
    assert not {"script", "img"} & set(page.tags) and "http" not in markup.replace("http-equiv", "")
    assert all(address.startswith(("#", "data:")) for address in page.addresses)
    assert len(page.ids) == len(set(page.ids))
    assert set(re.findall(r"url\(#(\w+)\)", markup)) <= set(page.ids)
    assert STEP in page.texts["td"] and STEP in page.texts["text"]
    assert "1 -> 节点\\x1b\n0.0% of 1 GB/s, 0 B in 0 flows" in page.texts["title"]
    assert "This figure and the next are estimates" in markup
    assert "<script>" not in ng.explain(report.parent)._repr_html_()


def chromium(page, folder):
    """The page as the browser has built it."""
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=1000,2400 --dump-dom --enable-logging=stderr"
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags += " --no-sandbox"
    command = ["chromium", *flags.split(), f"--user-data-dir={folder}", page.as_uri()]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)


def test_in_a_browser_pointing_at_a_link_names_it(report, tmp_path):
    """A copy of the page gets a probe, which asks what lies under the middle of each coloured arrow."""
    probe = """<script>
    const arrows = [...document.querySelectorAll('#fabric path[clip-path]')].slice(0, 8).map(arrow => {
      const box = arrow.getBoundingClientRect();
      const hit = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
      return [getComputedStyle(arrow).fill, hit.querySelector('title').textContent];
    });
    const sizes = [...document.querySelectorAll('svg')].map(svg => svg.getBoundingClientRect().height);
    const overflow = document.documentElement.scrollWidth > innerWidth;
    document.body.textContent = escape(JSON.stringify({arrows, sizes, overflow, title: document.title}));
    </script>"""
    markup = report.read_text("utf-8").replace("default-src 'none';", "default-src 'none'; script-src 'unsafe-inline';")
    (tmp_path / "probed.html").write_text(markup.replace("</body>", probe + "</body>"), "utf-8")
    shown = chromium(tmp_path / "probed.html", tmp_path / "profile")
    assert "CONSOLE" not in shown.stderr
    text = "".join(Page(shown.stdout).texts["body"])
    seen = json.loads(re.sub(r"%u(....)|%(..)", lambda code: chr(int(code[1] or code[2], 16)), text))
    assert seen["title"] == "netgraph run trace" and not seen["overflow"]
    assert len(seen["sizes"]) == 7 and min(seen["sizes"]) > 100
    assert len({title for _, title in seen["arrows"]}) == 8
    (busy,) = [title for fill, title in seen["arrows"] if fill != "rgb(220, 220, 220)"]
    assert busy.endswith("-> 1\n50.0% of 1 GB/s, 1 MB in 1 flow") and busy.startswith("</svg><script>")


def test_a_later_run_may_replace_a_reported_trace_but_a_users_page_is_kept(report, tmp_path):
    folder = shutil.copytree(report.parent, tmp_path / "trace")
    awkward_run().write(folder)
    assert not (folder / "report.html").exists()
    (folder / "report.html").write_text("mine")
    with pytest.raises(ng.NetgraphError, match="left alone"):
        ng.report(folder)
    with pytest.raises(ng.NetgraphError, match=r"must end in \.html"):
        ng.report(folder, folder / "flows.parquet")
    assert (folder / "report.html").read_text() == "mine"


def test_a_large_fabric_is_an_image_with_its_busiest_links_on_hover(tmp_path, monkeypatch):
    monkeypatch.setattr(report_page, "MAX_HOVER_LINKS", 50)
    work = ng.Workload(ng.topologies.mesh((30, 30)))
    work.send(899, 898, "1 MB")
    page = Page(ng.report(ng.simulate(work), tmp_path / "large.html").read_text("utf-8"))
    links = [title for title in page.texts["title"] if " -> " in title]
    assert len(links) == 50 and any(title.startswith("899 -> 898\n100.0%") for title in links)
    assert "image" in page.tags and page.tags.count("path") < 1500


def test_the_folders_of_compare_and_sweep(cli, tmp_path):
    scenario = "topology: {kind: mesh, shape: [2, 2], bandwidth: 1 GB/s}\nsharing: fair\nworkload:\n"
    scenario += "  - {kind: send, src: 0, dst: 3, size: 1 MB}\n  - {kind: send, src: 1, dst: 3, size: 1 MB}\n"
    (tmp_path / "s.yaml").write_text(scenario)
    (tmp_path / "sweep.yaml").write_text(scenario + "sweep: {routing: [xy, yx], workload.0.dst: [3, 99]}\n")
    assert cli("compare", "s.yaml", "--routing", "xy", "--routing", "yx", "-o", "compared")[0] == 0
    cli("sweep", "sweep.yaml", "-o", "swept", "--workers", "1")
    for folder in ("compared", "swept"):
        assert cli("report", folder)[0] == 0
        page = Page((tmp_path / folder / "report.html").read_text("utf-8"))
        assert "The shortest makespan is 1 ms, with routing yx" in "".join(page.texts["p"])
        assert "2 ms" in page.texts["td"] and "svg" in page.tags
    assert "no node 99" in "".join(page.texts["td"])
    assert [bar.get_width() for bar in ng.plot(tmp_path / "compared").axes[0].patches] == [1, 2]


def slices_of(result, path):
    events = json.loads(perfetto.write_perfetto(result, path).read_text())["traceEvents"]
    threads = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            threads[event["pid"], event["tid"]].append((round(event["ts"] * 1000), round(event["dur"] * 1000)))
    assert all(a[0] + a[1] <= b[0] for spans in threads.values() for a, b in pairwise(spans))
    assert set(threads) == {(event["pid"], event["tid"]) for event in events if event["name"] == "thread_name"}
    return events


def test_perfetto_has_every_flow_at_its_time_and_no_overlap_on_a_thread(tmp_path):
    for seed in range(10):
        result = ng.simulate(random_workload(seed), sharing="fair", engine="simpy")
        flows = {e["args"]["op_id"]: e for e in slices_of(result, tmp_path / "t.json") if e.get("cat") == "flow"}
        assert len(flows) == len(result.flows)
        for flow in result.flows.to_pylist():
            event = flows[flow["op_id"]]
            times = [1000 * event["ts"], 1000 * (event["ts"] + event["dur"])]
            assert times == pytest.approx([flow["start_ns"], flow["finish_ns"]], abs=0.501)


def test_perfetto_merges_a_large_run_at_its_shortest_gaps(tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "MAX_PERFETTO_SLICES", 3)
    work = ng.Workload(ng.topologies.mesh([2], "1 GB/s"))
    work.send(0, 1, 1000, at=[burst * 1e-3 + flow * 2e-6 for burst in range(3) for flow in range(10)])
    events = slices_of(ng.simulate(work), tmp_path / "t.json")
    merged = [(e["ts"], e["dur"], e["args"]["ops"]) for e in events if e.get("cat") == "flow"]
    assert merged == [(0, 19, 10), (1000, 19, 10), (2000, 19, 10)]
    assert events[0]["args"]["name"] == "run (30 ops merged into 3 slices)"


def arrows_of(events):
    """The slices at the two ends of each arrow."""

    def enclosing(point):
        on_thread = [e for e in events if e["ph"] == "X" and (e["pid"], e["tid"]) == (point["pid"], point["tid"])]
        (found,) = [e for e in on_thread if e["ts"] <= point["ts"] < e["ts"] + e["dur"] - 1e-6]
        return found

    tails, heads = ({e["id"]: e for e in events if e["ph"] == phase} for phase in "sf")
    assert tails.keys() == heads.keys() and all(
        tails[i]["ts"] < heads[i]["ts"] and heads[i]["bp"] == "e" for i in tails
    )
    return [(enclosing(tails[i]), enclosing(heads[i])) for i in tails]


@pytest.mark.parametrize("most_slices", [99, 3])
def test_perfettos_arrows_follow_the_critical_path(tmp_path, monkeypatch, most_slices):
    monkeypatch.setattr(perfetto, "MAX_PERFETTO_SLICES", most_slices)
    work, last = ng.Workload(ng.topologies.mesh([3], "1 GB/s")), None
    with work.step("aside"):
        work.send(2, 1, ["1 kB"] * 5)
    with work.step("there"):
        last = work.join(work.send(0, 1, ["1 MB", "2 MB"]))
    with work.step("use"):
        last = work.compute(1, "1 ms", after=last)
    with work.step("back"):
        work.send(1, 0, "1 MB", after=last)
    events = slices_of(ng.simulate(work), tmp_path / "t.json")
    ends = [(tail["name"], tail["ts"] + tail["dur"], head["name"], head["ts"]) for tail, head in arrows_of(events)]
    assert ends == [("there", 3000, "use", 3000), ("use", 4000, "back", 4000)]
    monkeypatch.setattr(perfetto, "MAX_PERFETTO_ARROWS", 1)
    ((tail, head),) = arrows_of(slices_of(ng.simulate(work), tmp_path / "t.json"))
    assert (tail["name"], head["name"]) == ("there", "back")


def test_perfetto_counts_utilization_and_marks_capacity_events(tmp_path):
    """A flow at 250 MB/s for 4 ms has a quarter of its link, and half while the link is at 50%."""
    work = ng.Workload(ng.topologies.mesh([2], "1 GB/s"))
    work.send(0, 1, "1 MB", max_rate="250 MB/s")
    changes = [(src, 1 - src, ms, factor) for src in (0, 1) for ms, factor in ((1, 0.5), (3, 1))]
    result = simulate_with(work, changes, interval="1 ms")
    events = json.loads(perfetto.write_perfetto(result, tmp_path / "t.json").read_text())["traceEvents"]
    counters = defaultdict(list)
    for event in events:
        for series, value in event["args"].items() if event["ph"] == "C" else ():
            counters[f"{event['name']} {series}"].append((event["ts"], value))
    assert counters["0 -> 1 utilization %"] == [(0, 25), (1000, 50), (3000, 25), (4000, 0)]
    assert counters["mean of grid links utilization %"] == [(0, 12.5), (1000, 25), (3000, 12.5), (4000, 0)]
    assert counters["1 -> 0 capacity %"] == [(0, 100), (1000, 50), (3000, 100)]
    assert counters["all links slowed or down"] == [(0, 0), (1000, 2), (3000, 0)]
    marks = [(event["ts"], event["name"]) for event in events if event["ph"] == "i"]
    assert marks == [(1000, "0 <-> 1 at 50%"), (3000, "0 <-> 1 restored")]
    assert "utilization % (estimated)" in perfetto.write_perfetto(ng.simulate(work), tmp_path / "t.json").read_text()


def test_a_comparisons_page_says_that_its_topologies_differ_in_ranks(tmp_path):
    scenario = {"topology": {"kind": "ring", "n": 4}, "workload": [{"kind": "all_to_all", "size": "1 MB"}]}
    meshes = {"small": ng.topologies.mesh([2]), "large": ng.topologies.mesh([3])}
    page = ng.report(ng.compare(scenario, routing=["shortest"], topologies=meshes), tmp_path)
    assert "differ in their ranks (2 in small, 3 in large)" in page.read_text("utf-8")


def test_a_comparisons_page_has_the_notes_that_were_printed(cli):
    Path("s.yaml").write_text(
        "topology: {kind: mesh, shape: [4, 4]}\nfaults: {dead_links: [[0, 1]]}\n"
        "workload: [{kind: send, src: 2, dst: 3, size: 1 MB}]"
    )
    assert "Dead links (1)" in cli("compare", "s.yaml", "-o", "out")[1]
    assert "Dead links (1)" in ng.report("out").read_text("utf-8")
