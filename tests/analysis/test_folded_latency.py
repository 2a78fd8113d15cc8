"""The further rounds of a folded ring are latency, as they are in the stepwise ring."""

import json

import pytest

import netgraph as ng
from netgraph.analysis.report.perfetto import write_perfetto
from tests.support import SHARINGS

pytestmark = pytest.mark.parametrize("sharing", SHARINGS)

# 1 MB on 16 ranks takes 30 rounds, each of 1 us latency and 62.5 kB at 100 GB/s.
LATENCY, TRANSMISSION = 30 * 1000, 30 * 625


def all_reduce(detail="fluid", graph=None):
    work = ng.Workload(graph or ng.topologies.ring(16, "100 GB/s", "1 us"))
    ng.workloads.all_reduce(work, "1 MB", algorithm="ring", detail=detail)
    return work


def run(work, sharing):
    return ng.simulate(work, sharing=sharing, engine="simpy")


@pytest.mark.parametrize("detail", ["fluid", "full"])
def test_the_path_is_62_percent_latency_and_no_node_is_blamed(sharing, detail, tmp_path):
    told = ng.explain(run(all_reduce(detail), sharing).write(tmp_path / "trace"))
    parts = {"compute": 0, "transmission": TRANSMISSION, "latency": LATENCY, "contention": 0, "idle": 0}
    assert told.critical_path_ns == parts
    assert "62% latency" in told.findings[-1] and not told.nodes and not told.delays
    assert (told.lower_bound_ns, told.bounds[0]["bound"]) == (LATENCY + TRANSMISSION, "dependency_chain")
    assert told.link_classes[0]["latency_ns"] == pytest.approx(LATENCY)


def test_alike_hops_share_the_latency(sharing):
    """The chain crosses 30 hops of a ring of 16, so none of them more than three times."""
    told = ng.explain(run(all_reduce(), sharing))
    assert len(told.links) == 16 and all(1000 <= link["latency_ns"] <= 3000 for link in told.links)


def test_a_link_of_long_latency_is_blamed_as_in_the_stepwise_ring(sharing):
    graph = ng.topologies.ring(16, "100 GB/s", "1 us")
    graph.edges[5, 6]["latency"] = graph.edges[6, 5]["latency"] = 100e-6
    folded, stepwise = (ng.explain(run(all_reduce(detail, graph), sharing)) for detail in ("fluid", "full"))
    assert folded.links[0]["link"] == stepwise.links[0]["link"]
    assert folded.links[0]["link"] in ("5 -> 6", "6 -> 5")
    assert folded.links[0]["time_ns"] == pytest.approx(stepwise.links[0]["time_ns"], rel=0.4)
    assert sum(link["latency_ns"] for link in folded.links) == pytest.approx(folded.critical_path_ns["latency"])


def test_halving_the_latency_halves_every_round(sharing):
    work = all_reduce()
    best = ng.explain(run(work, sharing), what_if=work).what_if[0]
    assert (best["kind"], best["attribute"], best["gain_ns"]) == ("class", "latency", LATENCY / 2)


def test_figures_and_perfetto_show_it(sharing, tmp_path):
    result = run(all_reduce(), sharing)
    bars = ng.plot(result, "critical_path").axes[0].patches
    assert [bar.get_width() for bar in bars] == [0, TRANSMISSION / 1000, LATENCY / 1000, 0, 0]
    busiest = ng.plot(result, "utilization").axes[0].patches[0].get_data().values
    assert busiest.mean() == pytest.approx(TRANSMISSION / (LATENCY + TRANSMISSION))
    if sharing in ("fair", "hop"):  # the link is idle while the latency is waited out, first or last
        assert busiest[[0, -1]] == pytest.approx([0, 1] if sharing == "fair" else [18.75 / 19.75, 0], abs=1e-6)
    events = json.loads(write_perfetto(result, tmp_path / "t.json").read_text())["traceEvents"]
    flows = [event for event in events if event.get("cat") == "flow"]
    assert len(flows) == 16
    for flow in flows:
        assert (flow["dur"], flow["args"]["latency_ns"], flow["args"]["contention_ns"]) == (48.75, LATENCY, 0)


def test_a_trace_without_the_columns_is_explained_with_a_note(sharing, tmp_path, monkeypatch):
    work = ng.Workload(ng.topologies.ring(4, "1 GB/s", "1 us"))
    work.send(0, 1, "1 kB", delay="5 us")
    result = run(work, sharing)
    assert not ng.explain(result).notes
    older = result.flows.drop(["extra_latency_ns", "latency_rounds", "ring_size", "ring_passes"]).to_batches()
    monkeypatch.setitem(result._sources, "flows", lambda columns: iter(older))
    told = ng.explain(result.write(tmp_path / "trace"))
    assert [told.critical_path_ns[part] for part in ("idle", "latency", "transmission")] == [5000, 1000, 1000]
    assert "An earlier netgraph wrote this trace" in told.notes[0]
