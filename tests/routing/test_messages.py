"""What routing says about faults, and about the usual slips in a user's own function."""

import re

import networkx as nx
import pytest

import netgraph as ng
from tests.support import ROOT, column


def closer(graph, node, dst):
    hops = nx.shortest_path_length(graph, target=dst)
    return [other for other in graph[node] if hops[other] < hops[node]]


def whole_path(graph, src, dst):
    return nx.shortest_path(graph, src, dst)


def run(routing, dead_links=(), ends=(0, 8), **mesh):
    work = ng.Workload(ng.topologies.with_faults(ng.topologies.mesh((3, 3), **mesh), dead_links=list(dead_links)))
    work.send(*ends, 1000)
    return ng.simulate(work, routing)


@pytest.mark.parametrize("ends", [(0, 8), (8, 0)])
@pytest.mark.parametrize(
    ("dead_links", "mesh"),
    [([[0, 1], [0, 3]], {}), ([[0, "router0_0"]], {"concentration": 1})],
    ids=["tile", "terminal"],
)
@pytest.mark.parametrize(
    "routing",
    [
        None,
        "xy",
        "o1turn",
        "romm",
        "valiant",
        "ugal",
        "odd_even",
        "min_adaptive",
        ng.routing.per_hop(closer),
        whole_path,
    ],
)
def test_a_rank_that_is_cut_off_is_blamed_on_the_faults(routing, dead_links, mesh, ends):
    with pytest.raises(ng.NetgraphError, match="the faults cut off ranks 0; set `drop_cut_off: true`"):
        run(routing, dead_links, ends, **mesh)


@pytest.mark.parametrize("routing", ["xy", ng.routing.per_hop(closer), whole_path])
def test_ranks_that_are_cut_off_together_reach_each_other(routing):
    assert column(run(routing, [[0, 3], [1, 4], [1, 2]], (0, 1)).flows, "hops") == [1]


@pytest.mark.parametrize(
    ("routing", "message"),
    [
        ("min_adaptive", "needs the link 1 -> 2, which is dead or missing; `up_down` and `shortest` go round"),
        (ng.routing.per_hop(lambda graph, node, dst: [node + 1]), "1 -> 2 is dead or missing; offer only .* 0, 4"),
        (lambda graph, src, dst: [0, 1, 2], "1 -> 2, .*dead or missing"),
    ],
)
def test_a_dead_link_is_named(routing, message):
    with pytest.raises(ng.NetgraphError, match=message):
        run(routing, [[1, 2]], (0, 2))


@pytest.mark.parametrize("routing", ["xy", "o1turn", "romm"])
def test_a_dead_link_is_named_under_wormhole(routing):
    work = ng.Workload(ng.topologies.with_faults(ng.topologies.torus((5, 5)), dead_links=[[0, 5]]))
    work.send(5, 0, 1000)
    with pytest.raises(ng.NetgraphError, match="needs the link 5 -> 0, which is dead"):
        ng.simulate(work, routing, {"kind": "wormhole", "vcs": 4})


@pytest.mark.parametrize(
    "function",
    [
        closer,
        lambda graph, here, dst: closer(graph, here, dst),
        lambda graph, here, dst: closer(graph, here, dst)[0],
        lambda graph, here, dst: [(other, 0) for other in closer(graph, here, dst)],
        lambda graph, here, dst, previous: closer(graph, here, dst),
        lambda graph, node, dst: graph.nodes[node]["only_on_routers"],
    ],
)
@pytest.mark.parametrize("mesh", [{}, {"concentration": 1}])
def test_a_forgotten_decorator_is_suggested(function, mesh):
    with pytest.raises(ng.NetgraphError, match=r"decorate it with `@ng\.routing\.per_hop`"):
        run(function, **mesh)


def test_a_wrong_path_is_not_taken_for_next_hops():
    with pytest.raises(ng.NetgraphError, match=r"must run from 0 to 8$"):
        run(lambda graph, src, dst: [0, 1])


def test_a_misnamed_parameter_is_told_the_allowed_names():
    with pytest.raises(ng.NetgraphError, match="needs `prev`; netgraph fills in only `previous`, `src` and `vc_class`"):
        run(ng.routing.per_hop(lambda graph, node, dst, prev: closer(graph, node, dst)))
    result = run(ng.routing.per_hop(lambda graph, node, dst, prev=None: closer(graph, node, dst)))
    assert any("did you mean `previous`" in note for note in result.summary()["notes"])


def test_a_routing_function_goes_by_the_name_in_the_scenario(tmp_path):
    source = "import netgraph as ng\ndef _next(graph, node, dst): return [node + 1]\nmine = ng.routing.per_hop(_next)\n"
    (tmp_path / "own.py").write_text(source)
    kind = f"{tmp_path / 'own.py'}:mine"
    assert run(kind, ends=(0, 2)).summary()["routing"] == "own.py:mine"
    assert run({"kind": kind, "select": "first"}, ends=(0, 2)).summary()["routing"] == "own.py:mine(first)"
    for routing in (kind, {"kind": kind, "depth": 1}):
        with pytest.raises(ng.NetgraphError, match=r"own\.py:mine") as caught:
            run(routing)
        assert "_next" not in str(caught.value)


def test_the_guides_routing_function_is_right_between_terminals():
    guide, names = (ROOT / "docs/guides/routing.md").read_text(encoding="utf-8"), {"ng": ng}
    exec(re.search(r"@ng\.routing\.per_hop\ndef north_last.*?\n\n\n", guide, re.DOTALL)[0], names)
    graph = ng.topologies.mesh((3, 3), concentration=2)
    pairs = [(src, dst) for src in range(18) for dst in range(18) if src != dst]
    work = ng.Workload(graph)
    work.send(*map(list, zip(*pairs, strict=True)), 1000)
    hops = column(ng.simulate(work, names["north_last"]).flows, "hops")
    assert hops == [nx.shortest_path_length(graph, *pair) for pair in pairs]
