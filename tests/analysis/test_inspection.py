import itertools
import json
from pathlib import Path

import networkx as nx
import pytest

import netgraph as ng
from netgraph.analysis.inspect import reachability
from tests.routing.helpers import irregular, routes, sends, shortest_allowed
from tests.support import ROOT, column, reference

T = ng.topologies
LOADS = reference("channel_loads.json")
PATTERNS = {
    "uniform": lambda x, y: list(itertools.product(range(8), range(8))),
    "transpose": lambda x, y: [(y, x)],
    "bit_complement": lambda x, y: [(7 - x, 7 - y)],
    "tornado": lambda x, y: [((x + 3) % 8, y)],
}


def pattern_on(graph, pattern):
    nodes = itertools.product(range(8), range(8))
    return sends(graph, [(x + 8 * y, u + 8 * v) for x, y in nodes for u, v in PATTERNS[pattern](x, y)])


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("policy", ["xy", "o1turn", "romm", "valiant"])
@pytest.mark.parametrize("kind", ["mesh", "torus"])
def test_the_textbook_channel_loads(kind, policy, pattern):
    work = pattern_on(getattr(T, kind)((8, 8)), pattern)
    found = ng.inspect(work, {"kind": "xy", "ties": "split"} if policy == "xy" else policy, route_self=True)
    assert found["max_load"] == pytest.approx(LOADS[kind][policy][LOADS["patterns"].index(pattern)], abs=5e-5)
    assert not found["max_load_is_estimate"]


def test_the_references_footnotes():
    torus, mesh = T.torus((8, 8)), T.mesh((8, 8))
    assert [ng.inspect(pattern_on(torus, name), "xy")["max_load"] for name in ("uniform", "transpose")] == [1.25, 4]
    for graph, policy, hops in ((mesh, "xy", 5.25), (torus, "xy", 4), (mesh, "valiant", 10.5), (torus, "valiant", 8)):
        links = ng.inspect(graph, policy, route_self=True)["link_loads"]
        assert sum(link["load"] for link in links) / 64 == pytest.approx(hops)
    # The 8 nodes of the diagonal send nothing in a simulation. Across the middle of a row, 4 sources
    # put 4 / 2 on first legs, and 28 destinations 28 / 16 on second legs.
    assert ng.inspect(pattern_on(mesh, "transpose"), "valiant")["max_load"] == pytest.approx(3.75)


def half_duplex(graph):
    nx.set_edge_attributes(graph, {edge: str(sorted(edge)) for edge in graph.edges}, "resource")
    return graph


@pytest.mark.parametrize(
    ("graph", "policy"),
    [(T.torus((4, 2)), name) for name in ("ecmp", "o1turn", "romm", "valiant", "spray", "up_down", "optimal")]
    + [(T.fat_tree(4), "ecmp"), (T.fat_tree(4), "valiant"), (half_duplex(T.mesh((4, 2))), "valiant")]
    + [(T.with_faults(T.mesh((3, 3)), dead_links=[[1, 2]]), {"kind": k, "fallback": "ecmp"}) for k in ("xy", "romm")],
)
def test_expected_loads_are_what_many_simulated_flows_give(graph, policy):
    work = sends(graph, [(0, 6), (1, 7), (5, 2), (0, 5)] * 5000, 1000)
    expected = ng.inspect(work, policy)["link_loads"]
    links = ng.simulate(work, policy, "ideal", engine="compiled").links
    assert column(links, "bytes") == pytest.approx([link["bytes"] for link in expected], abs=300_000)
    assert column(links, "resource_bound_ns") == pytest.approx([x["resource_bound_ns"] for x in expected], abs=3000)


@pytest.mark.parametrize(
    ("graph", "policy", "deadlock"),
    [
        (T.mesh((8, 8)), "xy", False),
        (T.torus((8, 8)), "xy", True),
        (T.torus((3, 3)), "xy", False),  # no route takes two steps round one ring
        (T.torus((8, 8)), "up_down", False),
        (T.mesh((3, 3)), "o1turn", True),
        (T.mesh((3, 3)), "ecmp", True),
        (T.fat_tree(4), "ecmp", False),
    ],
)
def test_deadlock_is_judged_on_all_routes_and_has_a_witness(graph, policy, deadlock):
    found = ng.inspect(sends(graph, [(0, 1)]), policy)
    assert (found["deadlock"], found["deadlock_is_estimate"]) == (deadlock, False)
    cycle = found["deadlock_cycle"]
    assert bool(cycle) == deadlock
    if deadlock:
        paths = routes(graph, list(itertools.permutations(graph, 2)) * (1 if policy == "xy" else 20), policy)
        turns = {tuple(path[at : at + 3]) for path in paths for at in range(len(path))}
        assert cycle[0] == cycle[-1]
        assert set(zip(cycle, cycle[1:], cycle[2:] + cycle[1:2], strict=False)) <= turns


@pytest.mark.parametrize(
    ("graph", "ports", "diameter", "links_cut"),
    [
        (T.mesh((8, 4)), 0, 10, 4),
        (T.torus((8, 8)), 0, 8, 16),
        (T.hypercube(5), 0, 5, 16),
        (T.ring(7), 0, 3, 2),
        (T.star(7), 7, 2, 3),
        (T.fully_connected(20), 0, 1, 100),
        (T.fat_tree(4), 20 * 4, 6, 8),
        (T.leaf_spine(4, 2, 8), 32 + 2 * 8, 4, 4),
    ],
    ids=str,
)
def test_structure_against_the_formulas(graph, ports, diameter, links_cut):
    found, bandwidth = ng.inspect(graph), min(width for *_, width in graph.edges(data="bandwidth"))
    assert (found["nodes"], found["links"], found["unreachable_pairs"]) == (len(graph), graph.size(), 0)
    assert (found["switch_ports"], found["diameter"]) == (ports, diameter)
    assert found["bisection_bandwidth"] == links_cut * bandwidth
    assert found["bisection_is_estimate"] == (graph.name in ("fat_tree", "leaf_spine"))


def test_a_narrow_waist_is_found_whatever_the_numbering():
    graph = nx.relabel_nodes(nx.barbell_graph(12, 0), lambda node: node * 7 % 24)
    graph = nx.Graph(nx.compose(nx.empty_graph(24), graph))
    nx.set_edge_attributes(graph, 5, "bandwidth")
    assert ng.inspect(graph)["bisection_bandwidth"] == 5


def test_estimates_say_so(monkeypatch):
    assert "an estimate; it may be less" in str(ng.inspect(T.jellyfish(20, 3)))
    monkeypatch.setattr(reachability, "_SEARCH_BUDGET", 0)
    monkeypatch.setattr("netgraph.analysis.inspect.routes._MOST_HOPS", 20_000)
    found = ng.inspect(T.mesh((10, 10)))
    assert (found["diameter"], found["deadlock"]) == (18, False)
    assert found["diameter_is_estimate"] and found["deadlock_is_estimate"] and found["max_load_is_estimate"]


@pytest.mark.parametrize("seed", range(15))
def test_diameter_and_unreachable_pairs_against_networkx(seed):
    graph = irregular(seed)
    found, paths = ng.inspect(graph), shortest_allowed(graph)
    assert found["unreachable_pairs"] == 56 - len(paths)
    assert found["diameter"] == max(len(some[0]) - 1 for some in paths.values())
    assert not {(int(src), int(dst)) for src, dst in found["unreachable_examples"]} & set(paths)


def test_the_command(cli):
    Path("s.yaml").write_text("topology: {kind: torus, shape: [8, 8]}")
    assert "round the cycle 0 -> 1 -> 2" in cli("inspect", "s.yaml")[1]
    found = json.loads(cli("inspect", "s.yaml", "--json", "--routing", "{kind: xy, ties: split}")[1])
    assert (found["max_load"], found["traffic"]) == (1, "uniform")
    code, out, _ = cli("inspect", "s.yaml", "--routing", "xy", "--set", "faults={dead_links: [[0, 1]]}")
    assert (code, "diameter" in out, "which is dead" in out) == (0, True, True)
    assert cli("inspect", ROOT / "scenarios/own_fabric.yaml")[0] == 0
    assert cli("inspect", "s.yaml", "--routing", "xy,yx")[0] == 2


def test_the_busiest_link_is_the_same_in_the_headline_and_the_table():
    """The slow link carries half of what the mean sender sends, and the fast one 1.5 times."""
    graph = nx.DiGraph([(0, 1, {"bandwidth": 1e9}), (1, 0, {"bandwidth": 1e10})])
    work = ng.Workload(graph)
    work.send([0, 1], [1, 0], [1000, 3000])
    text = " ".join(repr(ng.inspect(work)).split())
    assert "busiest link's load 0.5 x" in text and "highest load 1.5, on 1 -> 0" in text


def test_virtual_channels_without_classes_are_said_not_to_help():
    def clockwise(graph, src, dst):
        return [(src + hop) % 4 for hop in range((dst - src) % 4 + 1)]

    found = ng.inspect(T.ring(4, bandwidth=1e9), clockwise, sharing={"kind": "wormhole", "vcs": 8})
    assert "more `vcs` do not prevent it" in " ".join(repr(found).split())


@pytest.mark.parametrize(
    ("events", "step"), [([{"at": "1 us", "links": [[0, 1]], "factor": 0.5}], {}), (None, {"priority": 1})]
)
def test_a_note_gives_the_reason_why_a_run_would_be_refused(events, step):
    send = {"kind": "send", "src": 0, "dst": 1, "size": 64} | step
    scenario = {"topology": {"kind": "mesh", "shape": [2]}, "events": events, "workload": [send]}
    with pytest.raises(ng.NetgraphError) as refusal:
        ng.run(scenario | {"sharing": "wormhole"})
    assert ng.inspect(scenario, sharing="wormhole")["notes"] == [f"A run would be refused: {refusal.value}."]
    assert ng.inspect(scenario, sharing="fair")["notes"] == []
