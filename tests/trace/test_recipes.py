"""The recipes of docs/reference/trace.md, run on traces whose answers can be worked out by hand."""

import re

import networkx as nx
import pytest

import netgraph as ng
from tests.engine.test_events import event, sent, triangle
from tests.support import ROOT

MS = 1e6
PAGE = (ROOT / "docs/reference/trace.md").read_text("utf-8")


def code_under(heading):
    return re.search(rf"^#+ {heading}\n.*?^```python\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1]


@pytest.fixture
def answers(tmp_path, monkeypatch):
    """Write the two traces, run a recipe, and check the rows of both tools."""
    monkeypatch.chdir(tmp_path)

    def check(heading, expected, out, faster=None):
        out.write("out")
        (faster or out).write("faster")
        names = {}
        exec(re.sub(r"^for folder.*?\n\n", "", code_under("Recipes"), flags=re.MULTILINE | re.DOTALL), names)
        exec(code_under(heading), names)
        assert names["in_duckdb"].columns == names["in_polars"].collect_schema().names()
        for rows in (names["in_duckdb"].fetchall(), names["in_polars"].collect().rows()):
            assert sorted(rows, key=str) == [pytest.approx(row) for row in sorted(expected, key=str)]

    return check


def shared_link(sharing="fair", bandwidth=1e9, names=("long", "short")):
    """On a line, 3 MB go from 0 to 2 and, from 1 ms, 1 MB from 0 to 1. After a pause, 0.55 MB follow at 5 ms.

    Under `fair` the two share a link from 1 to 3 ms, and the long one ends at 4. Under `reserve` the short one waits
    until 3 ms, and ends at 4.
    """
    graph = ng.topologies.mesh([3], bandwidth)
    nx.set_edge_attributes(graph, {(0, 1): 1.0, (1, 2): 4.0}, "pj_per_bit")
    work = ng.Workload(graph)
    with work.step(names[0]):
        work.send(0, 2, "3 MB")
    with work.step(names[1]):
        work.send(0, 1, ["1 MB", "0.55 MB"], at=["1 ms", "5 ms"])
        work.send(1, 1, "1 kB")
    return ng.simulate(work, sharing=sharing, interval="1 ms", engine="simpy")


@pytest.mark.parametrize(("sharing", "long", "short"), [("fair", 1, 1), ("reserve", 0, 2), ("ideal", 0, 0)])
def test_time_lost_to_contention(answers, sharing, long, short):
    p99 = 0.55 + 0.98 * (1 + short - 0.55)  # of three times, it is 98% of the way from the second to the third
    expected = [("long", long * MS, (3 + long) * MS), ("short", short * MS, p99 * MS)]
    answers("Time lost to contention", expected, shared_link(sharing))


def test_utilization_is_full_whenever_the_link_has_work(answers):
    """Spreading each flow evenly would give 125% from 1 to 3 ms."""
    answers("A link's utilization over time", [(ms * MS, 1) for ms in (0, 1, 2, 3, 5)], shared_link())


def test_slowdown_by_size(answers):
    """The short flows' slowdowns are 2 and 1."""
    answers("Slowdown by size", [(2**19, 1.5, 2), (2**21, 4 / 3, 4 / 3)], shared_link())


@pytest.mark.parametrize("sharing", ["fair", "reserve"])
def test_which_collective_hurt_which(answers, sharing):
    """Two all-gathers on two nodes send 3 MB and, from 1 ms, 1 MB each way. A third comes when they are done."""
    work = ng.Workload(ng.topologies.mesh([2], "1 GB/s"))
    for name, size, at in (("big", "6 MB", 0), ("small", "2 MB", "1 ms"), ("late", "2 MB", "9 ms")):
        ng.workloads.all_gather(work, size, name=name, at=at)
    with work.step("copy"):  # it is as long as `late`, but starts 0.5 ms after it
        work.send(0, 1, "1 MB", at="9.5 ms")
    expected = {
        "fair": [
            ("big", 0, "small", 1, 2),
            ("small", 1, "big", 0, 2),
            ("copy", None, "late", 2, 0.5),
            ("late", 2, "copy", None, 0.5),
        ],
        "reserve": [("small", 1, "big", 0, 4), ("copy", None, "late", 2, 0.5)],
    }[sharing]
    result = ng.simulate(work, sharing=sharing, interval="1 ms", engine="simpy")
    answers("Which collective hurt which", [(*names, ms * MS) for *names, ms in expected], result)


def test_a_loss_is_divided_by_overlap(answers):
    """Under `reserve`, the last of three flows waits 2.5 ms for the first and 1 ms for the second."""
    work = ng.Workload(ng.topologies.mesh([2], "1 GB/s"))
    for name, size, at in (("a", "3 MB", 0), ("b", "1 MB", 0), ("c", "1 MB", "0.5 ms")):
        with work.step(name):
            work.send(0, 1, size, at=at)
    expected = [("b", None, "a", None, 3 * MS), ("c", None, "a", None, 2.5 * MS), ("c", None, "b", None, MS)]
    answers("Which collective hurt which", expected, ng.simulate(work, interval="1 ms", engine="simpy"))


def test_energy(answers):
    answers("Energy from your own attribute", [("long", 24e6 * 5e-12), ("short", 12.4e6 * 1e-12)], shared_link())


def test_two_runs_compared(answers):
    """At 4 GB/s the long flow is alone, and takes 0.75 ms."""
    expected = [
        ("brief", None, 5.1375 * MS, None),
        ("long", 4 * MS, 0.75 * MS, -3.25 * MS),
        ("short", 5.55 * MS, None, None),
    ]
    answers("Two runs compared", expected, shared_link(), shared_link(bandwidth=4e9, names=("long", "brief")))


@pytest.mark.parametrize("sharing", ["fair", "reserve"])
def test_a_rerouted_transfer_counts_once_and_its_stall_is_not_contention(answers, sharing):
    """1,000 bytes take 1,000 ns, and stand for 300 ns at a dead link."""
    result = ng.simulate(sent(triangle(), [event(400, 0)], 300), sharing=sharing, interval="1 us")
    answers("Time lost to contention", [("main", 0, 1300)], result)
    answers("Slowdown by size", [(512, 1.3, 1.3)], result)


def test_a_split_transfer_counts_once(answers):
    """Two transfers of 4 MB, each over four spines, share the link into one host for 8 ms."""
    work = ng.Workload(ng.topologies.leaf_spine(leaves=2, spines=4, hosts_per_leaf=4, bandwidth="1 GB/s", latency=0))
    work.send([0, 1], 4, "4 MB")
    result = ng.simulate(work, "spray", "fair", interval="1 ms")
    answers("Time lost to contention", [("main", 8 * MS, 8 * MS)], result)
    answers("Slowdown by size", [(2**21, 2, 2)], result)
    answers("Which collective hurt which", [("main", None, "main", None, 8 * MS)], result)
