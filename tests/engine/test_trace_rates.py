"""`link_bytes`, `ideal_ns` and users' attributes. Links carry a byte per nanosecond unless a test says otherwise."""

import re
from collections import Counter

import networkx as nx
import pytest

import netgraph as ng
from netgraph.engine import compiled, link_bytes
from netgraph.engine.compiled import sending_log
from netgraph.errors import InputError, LimitError
from tests.support import ENGINES, SHARINGS, column, random_workload

WORMHOLE = {"kind": "wormhole", "flit": 100, "packet": 500}
PACKETS = {"kind": "fair", "mtu": 600, "header": 100, "ack": True}


def carried(result):
    """By link and start of the interval."""
    return {(row["link_id"], row["start_ns"]): row["bytes"] for row in result.table("link_bytes").to_pylist()}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("sharing", "first", "second"),
    [
        # 0 -> 2 sends 3,000 bytes from time 0, and 1 -> 2 sends 1,000 from 500 ns. Intervals are 1,000 ns.
        ("reserve", [1000, 1000, 1000, 0], [1000, 1000, 1000, 1000]),
        ("fair", [750, 500, 750, 1000], [1000, 1000, 1000, 1000]),  # both run at half speed from 500 to 2,500
        ("hop", [1000, 1000, 1000, 0, 0, 0], [500, 500, 0, 1000, 1000, 1000]),
        ("ideal", [1000, 1000, 1000], [1500, 1500, 1000]),
        ({"kind": "wormhole", "flit": 100}, [1000, 1000, 1000, 0], [1000, 1000, 1000, 1000]),
    ],
)
def test_intervals_by_hand(engine, sharing, first, second):
    work = ng.Workload(ng.topologies.mesh([3], bandwidth=1e9))
    work.send([0, 1], 2, [3000, 1000], at=[0, 500e-9])
    found = carried(ng.simulate(work, sharing=sharing, engine=engine, interval="1 us"))
    wanted = {
        (link, 1000 * i): size for link, sizes in ((0, first), (2, second)) for i, size in enumerate(sizes) if size
    }
    assert found == wanted


def check_intervals(work, sharing, interval, routing=None):
    results = [ng.simulate(work, routing, sharing, engine=engine, interval=interval) for engine in ENGINES]
    ours, theirs = map(carried, results)
    assert all(abs(ours.get(key, 0) - theirs.get(key, 0)) <= 1 for key in ours.keys() | theirs.keys())
    links, totals = results[1].links.to_pylist(), Counter()
    for row in results[1].table("link_bytes").to_pylist():
        link = links[row["link_id"]]
        totals[row["link_id"]] += row["bytes"]
        offered = link["bandwidth"] * link["lanes"] * (row["finish_ns"] - row["start_ns"] + 0.01) / 1e9
        assert sharing == "ideal" or row["bytes"] <= offered + 1
    assert totals == Counter({link["link_id"]: link["bytes"] for link in links})
    return results[1]


@pytest.mark.parametrize("sharing", [*SHARINGS, PACKETS, WORMHOLE])
def test_intervals_add_up_fit_the_links_and_agree(sharing, monkeypatch):
    monkeypatch.setattr(compiled, "_SLICE", 40)  # so that `auto` widens its interval during the run
    monkeypatch.setattr(sending_log, "_BATCH", 20)
    for seed in range(8):
        check_intervals(random_workload(seed, bandwidths=(1e9, 2e9, 4e9)), sharing, ["auto", "700 ns"][seed % 2])


@pytest.mark.parametrize("routing", ["spray", {"kind": "spray", "balance": "load"}, "adaptive"])
def test_intervals_of_several_paths(routing):
    graph = ng.topologies.leaf_spine(2, spines=4, hosts_per_leaf=2, bandwidth=1e9)
    work = ng.Workload(ng.topologies.with_faults(graph, slow_nodes=["spine0"], slow_factor=0.2))
    ng.workloads.all_to_all(work, 400_000)
    result = check_intervals(work, "fair", "auto", routing)
    width = result.table("link_bytes")["finish_ns"][0].as_py() - result.table("link_bytes")["start_ns"][0].as_py()
    assert 150 <= result.makespan_ns / width <= 750


def test_an_interval_that_is_too_fine_is_refused_with_one_that_fits(monkeypatch):
    monkeypatch.setattr(link_bytes, "MAX_LINK_INTERVALS", 1000)
    work = ng.Workload(ng.topologies.mesh([3], bandwidth=1e9))
    work.send(0, 2, 10**6)
    with pytest.raises(LimitError, match="1,000,000 intervals for each of 2 links") as refusal:
        ng.simulate(work, interval="1 ns")
    assert (
        len(ng.simulate(work, interval=re.search("use (.*) or more", str(refusal.value))[1]).table("link_bytes")) < 1000
    )
    with pytest.raises(InputError, match="interval must be `auto` or a time"):
        ng.simulate(work, interval=0)


def test_a_scenario_and_a_network_write_intervals(tmp_path):
    scenario = {"topology": {"kind": "ring", "n": 2, "bandwidth": 1e9}, "interval": "1 us"}
    for more in ({}, {"endpoints": True}):
        result = ng.run(scenario | more | {"workload": [{"kind": "send", "src": 0, "dst": 1, "size": 1500}]})
        assert list(carried(ng.load(result.write(tmp_path / "out"))).values()) == [1000, 500]
    assert ng.simulate(ng.Workload(ng.topologies.ring(2)), interval="auto").table("link_bytes").num_rows == 0


@pytest.mark.parametrize("sharing", [*SHARINGS, PACKETS, {"kind": "wormhole", "flit": 100}, WORMHOLE])
def test_the_ideal_time_is_that_of_the_flow_alone(sharing):
    for seed in range(4):
        work = random_workload(seed)
        result = ng.simulate(work, sharing=sharing)
        heads, routes = column(result.links, "dst"), result.routes.to_pylist()
        for flow in result.flows.to_pylist()[:10]:
            alone = ng.Workload(work.graph)
            path = [flow["src"], *(heads[hop["link_id"]] for hop in routes if hop["route_id"] == flow["route_id"])]
            options = {name: flow[name] for name in ("max_rate", "efficiency") if flow[name]}
            alone.send(
                flow["src"], flow["dst"], flow["bytes"], path=path, delay=(flow["delay_ns"] or 0) / 1e9, **options
            )
            rounding = 0.001 * (2 + flow["bytes"] / 500 * (sharing is WORMHOLE))  # a picosecond for each packet
            assert flow["ideal_ns"] == pytest.approx(ng.simulate(alone, sharing=sharing).makespan_ns, abs=rounding)


def test_a_path_that_crosses_a_link_again_takes_it_once():
    work = ng.Workload(ng.topologies.mesh([2], bandwidth=1e9))
    work.send(0, 1, 1000, path=[0, 1, 0, 1])
    result = ng.simulate(work, sharing="hop")
    assert column(result.flows, "ideal_ns") == [2000] == column(result.flows, "finish_ns")


def test_a_sprayed_transfer_alone_is_not_slowed():
    work = ng.Workload(ng.topologies.leaf_spine(2, spines=4, hosts_per_leaf=1, bandwidth=1e9))
    work.send(0, 1, 4000)
    for sharing in ("fair", "reserve"):
        result = ng.simulate(work, "spray", sharing)
        assert column(result.flows, "ideal_ns") == [4000] * 4 and result.makespan_ns == 4000


def test_attributes_reach_the_trace_and_overwrite_nothing(tmp_path):
    graph = nx.DiGraph()
    graph.add_node(0, name="left", capacity=3, rack=1, spare=True)
    graph.add_node(1, rack="B", huge=2**70)
    graph.add_edge(0, 1, bandwidth=1e9, length_mm=2, Bytes=7, attr_bytes="mine", shape=[1, 2])
    graph.add_edge(1, 0, bandwidth=1e9, length_mm=0.5)
    work = ng.Workload(graph)
    work.send(0, 1, 1000)
    result = ng.simulate(work)
    graph.edges[0, 1]["length_mm"] = 9  # too late
    trace = ng.load(result.write(tmp_path / "out"))
    nodes, links = trace.nodes.to_pydict(), trace.links.to_pydict()
    assert (nodes["name"], nodes["attr_name"], nodes["attr_capacity"]) == (["0", "1"], ["left", None], [3, None])
    assert (nodes["rack"], nodes["spare"], nodes["huge"]) == (["1", "B"], [True, None], [None, str(2**70)])
    assert (links["length_mm"], links["bytes"], links["attr_bytes"]) == ([2, 0.5], [1000, 0], ["mine", None])
    assert links["attr_attr_Bytes"] == [7, None] and "shape" not in links
