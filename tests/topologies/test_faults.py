import random

import networkx as nx
import pytest

import netgraph as ng
from netgraph import topologies as t
from tests.support import paths_of


def dead(graph):
    return {node for node, flag in graph.nodes(data="dead") if flag}


@pytest.mark.parametrize(
    ("links", "gone"),
    [
        ([[0, 1]], {(0, 1), (1, 0)}),
        ((0, 1), {(0, 1), (1, 0)}),
        ([[[0, 0], [0, 1]]], {(0, 4), (4, 0)}),
        ([{"src": 0, "dst": 1}], {(0, 1), (1, 0)}),
        (["0 -> 1", "5<->6"], {(0, 1), (5, 6), (6, 5)}),
    ],
)
def test_named_links(links, gone):
    mesh = t.mesh((4, 4))
    assert set(mesh.edges) - set(t.with_faults(mesh, dead_links=links).edges) == gone
    assert nx.utils.graphs_equal(mesh, t.mesh((4, 4)))


def test_dead_nodes_keep_their_place_and_are_skipped():
    scenario = {"topology": {"kind": "mesh", "shape": [4, 4]}, "faults": {"dead_nodes": [[1, 1]]}}
    result = ng.run(scenario | {"workload": [{"kind": "all_reduce", "size": 1500, "algorithm": "ring"}]})
    assert result.nodes["name"].to_pylist() == [str(node) for node in range(16)]
    assert set(result.flows["src"].to_pylist()) == set(range(16)) - {5}
    assert not any("5" in path for path in paths_of(result))


def test_draws_are_seeded_nested_and_free_of_edge_order():
    mesh = t.mesh((10, 10))
    few, many = (t.with_faults(mesh, dead_nodes=share, seed=1) for share in ("2%", 0.05))
    assert (len(dead(few)), len(dead(many))) == (2, 5) and dead(few) < dead(many)
    assert dead(t.with_faults(mesh, dead_nodes=5, seed=2)) != dead(many)
    shuffled = nx.create_empty_copy(mesh)
    shuffled.add_edges_from(random.Random(0).sample(list(mesh.edges(data=True)), 360))
    one, other = (set(t.with_faults(graph, dead_links=0.1).edges) for graph in (mesh, shuffled))
    assert one == other and len(one) == 360 - 2 * 18


def test_draws_by_class_and_tier():
    tree = t.fat_tree(4)
    graph = t.with_faults(tree, dead_links={"count": 3, "link_class": "uplink"})
    assert [tree.edges[edge]["link_class"] for edge in tree.edges - graph.edges] == ["uplink"] * 6
    assert [node[:4] for node in dead(t.with_faults(tree, dead_nodes={"fraction": 0.5, "tier": 3}))] == ["core"] * 2


def test_slowing_follows_a_shared_resource():
    graph = nx.DiGraph()
    graph.add_edges_from([(0, 1), (1, 0), (1, 2)], bandwidth="8 GB/s", resource="bus")
    graph.add_edge(2, 1, bandwidth=8e9)
    slowed = t.with_faults(graph, slow_links=[[0, 1, 0.25], {"link": "1->2"}])
    assert [speed for *_, speed in slowed.edges(data="bandwidth")] == [2e9, 2e9, 2e9, 8e9]
    t.check(slowed)


def test_cut_off_ranks_are_named_and_dropped_on_request():
    kept, dropped = (t.with_faults(t.mesh((4, 4)), dead_nodes=[1, 4], drop_cut_off=drop) for drop in (False, True))
    assert kept.graph["cut_off"] == [0] and "cut off from the rest (1): 0" in kept.graph["notes"][-1]
    assert (dead(kept), dead(dropped)) == ({1, 4}, {0, 1, 4})


def test_without_failover_a_gpu_that_does_not_forward_is_cut_off_with_its_nic():
    assert t.with_faults(t.gpu_like(2, 4), dead_links=[[5, "switch"]], failover=False).graph["cut_off"] == [5]
    assert "cut_off" not in t.with_faults(t.gpu_like(2, 4), dead_links=[[5, "nvswitch1"]]).graph


@pytest.mark.parametrize("seed", range(8))
def test_what_is_left_can_all_talk(seed):
    graph = t.with_faults(t.mesh((5, 5)), dead_nodes=4, dead_links=12, drop_cut_off=True, seed=seed)
    whole = t.with_faults(t.mesh((5, 5)), dead_nodes=4, dead_links=12, seed=seed)
    assert 25 - len(dead(graph)) == max(map(len, nx.strongly_connected_components(whole)))
    work = ng.Workload(graph)
    ng.workloads.traffic(work, exact=True)
    assert len(ng.simulate(work, sharing="ideal").flows) == (25 - len(dead(graph))) ** 2


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"dead_links": [[0, 5]]}, "no link from 0 to 5; 0 has links to 1, 4"),
        ({"dead_links": [0, 1]}, "two ends"),
        ({"dead_links": 25}, "has 24"),
        ({"dead_links": {"count": 1, "link_class": "grd"}}, "did you mean 'grid'"),
        ({"dead_nodes": [3, 3]}, r"\[\[3, 3\]\]"),
        ({"dead_nodes": 1.0}, "one or all"),
        ({"dead_nodes": True}, "whole number"),
        ({"dead_nodes": {"cuont": 1}}, "did you mean 'count'"),
        ({"slow_links": [[0, 1, 2]]}, "at most 1"),
    ],
)
def test_bad_faults(faults, message):
    with pytest.raises(ng.NetgraphError, match=message):
        t.with_faults(t.mesh((4, 4)), **faults)


@pytest.mark.parametrize("key", ["dead_nodes", "dead_links", "slow_nodes", "slow_links"])
@pytest.mark.parametrize(
    ("spec", "is_noted"),
    [("1%", True), (0.01, True), ([{"fraction": 0.01}], True), ("0%", False), (0, False), ("25%", False)],
)
def test_a_fraction_that_rounds_to_no_fault_is_noted(key, spec, is_noted):
    notes = ng.topologies.with_faults(ng.topologies.ring(4), **{key: spec}).graph.get("notes", [])
    assert any(f"`{key}` is too small" in note for note in notes) == is_noted
