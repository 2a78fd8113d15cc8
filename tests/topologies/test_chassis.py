"""Faults of whole physical switches, and of planes."""

from collections import Counter

import pytest

import netgraph as ng
from netgraph import topologies as t

NIC = 50e9


def cluster(**options):
    """Four leaves of four NICs. Their 16 uplinks fill two spines of 8 ports, each of them two nodes."""
    figures = {"nic_latency": 0, "uplink_latency": 0, "latency": 0}
    return t.gpu_like(4, 4, fabric="fat_tree", radix=8, **figures, **options)


def seconds(graph):
    """Each GPU sends 100 MB to another leaf."""
    work = ng.Workload(graph)
    ng.workloads.traffic(work, pattern="bit_complement", size="100 MB")
    return ng.simulate(work, "spray", sharing="fair").makespan


def uplinks(graph, leaf):
    edges = graph[leaf].values()
    return sum(edge["bandwidth"] * edge["lanes"] for edge in edges if edge["link_class"] == "leaf_spine")


def dead(graph):
    return {node for node, flag in graph.nodes(data="dead") if flag}


@pytest.mark.parametrize(
    ("options", "spines", "cores"),
    [
        ({"nodes": 32, "fabric": "fat_tree"}, 4, 0),  # 256 cables over 64 ports
        ({"nodes": 12, "fabric": "fat_tree"}, 2, 0),  # 96
        ({"nodes": 33, "fabric": "rail"}, 8, 0),  # 16 leaves of 32
        ({"nodes": 48, "fabric": "rail", "oversubscription": 3}, 2, 0),  # 8 leaves of 16
        ({"nodes": 16, "fabric": "rail", "radix": 8}, 32, 16),  # the fat tree of k = 8
        ({"nodes": 8, "fabric": "rail", "radix": 8}, 16, 8),  # half of it
        ({"nodes": 8, "fabric": "rail", "radix": 8, "planes": 2}, 32, 16),
        ({"nodes": 8, "fabric": "rail_only", "radix": 4}, 16, 0),  # 8 rails of 8 cables
    ],
)
def test_physical_switches_are_as_few_as_the_radix_allows(options, spines, cores):
    graph, ports = t.gpu_like(**options), Counter()
    for node, names in graph.nodes(data="chassis"):
        for name in names.split(",") if names else ():
            ports[name] += graph.out_degree(node, "lanes") / len(names.split(","))
    assert [sum(tier in name for name in ports) for tier in ("spine", "core")] == [spines, cores]
    assert max(ports.values()) <= options.get("radix", 64)


def test_a_dead_chassis_takes_all_its_nodes_and_a_dead_node_is_noted():
    whole, part = (t.with_faults(cluster(), dead_nodes=[name]) for name in ("spine_chassis0", "spine0"))
    assert (dead(whole), dead(part)) == ({"spine0", "spine1"}, {"spine0"})
    assert [seconds(whole), seconds(part)] == pytest.approx([1e8 / NIC * 4 / 2, 1e8 / NIC * 4 / 3], rel=1e-6)
    assert whole.graph["notes"] == ["Dead nodes (1): spine_chassis0."]
    assert "spine0 is only one of the 2 nodes of the physical switch spine_chassis0" in part.graph["notes"][1]
    assert len(t.with_faults(cluster(), dead_nodes=["spine0", "spine1"]).graph["notes"]) == 1


def test_draws_take_whole_switches():
    draw = {"count": 1, "kind": "chassis", "tier": 2}
    found = {frozenset(dead(t.with_faults(cluster(), dead_nodes=draw, seed=seed))) for seed in range(8)}
    assert found == {frozenset({"spine0", "spine1"}), frozenset({"spine2", "spine3"})}
    for seed in range(4):  # the slowed one is never the dead one
        both = t.with_faults(cluster(), dead_nodes=draw, slow_nodes=draw | {"factor": 0.25}, seed=seed)
        assert uplinks(both, "leaf0") == 2 * NIC / 4
    assert len(dead(t.with_faults(t.leaf_spine(), dead_nodes=draw))) == 1  # each of its nodes is a switch


def test_slowed_nodes_have_all_their_links_slowed():
    graph = t.with_faults(cluster(), slow_nodes=["spine_chassis1", {"node": "spine0", "factor": 0.1}])
    for edges in (graph.succ["leaf2"], graph.pred["leaf2"]):
        assert [edges[f"spine{n}"]["bandwidth"] / NIC for n in range(4)] == [0.1, 1, 0.5, 0.5]


def test_a_planes_spine_loses_the_lanes_of_one_switch():
    graph = cluster(planes=2)
    once = t.with_faults(graph, dead_nodes=["plane1_spine_chassis0"])
    assert not dead(once) and [uplinks(once, f"plane{n}_leaf0") for n in (0, 1)] == [4 * NIC / 2, 2 * NIC / 2]
    assert dead(t.with_faults(once, dead_nodes=["plane1_spine_chassis1"])) == {"plane1_spine0"}
    slowed = t.with_faults(graph, slow_nodes=["plane0_spine_chassis1"])
    assert uplinks(slowed, "plane0_leaf0") == (2 + 2 * 0.5) * NIC / 2
    both = t.with_faults(graph, dead_nodes=["plane0_spine_chassis0"], slow_nodes=["plane0_spine_chassis1"])
    assert uplinks(both, "plane0_leaf0") == 2 * 0.5 * NIC / 2
    plane = t.with_faults(graph, dead_nodes=["plane0_spine0"])
    assert "stands for 2 physical switches" in plane.graph["notes"][1]
    assert seconds(plane) == pytest.approx(1e8 / (NIC / 2), rel=1e-6)


def test_gpus_that_have_lost_different_planes_still_talk_on_the_others():
    graph = t.with_faults(cluster(planes=3), dead_links=[[gpu, f"plane{gpu}_leaf0"] for gpu in range(3)])
    assert len(graph.graph["notes"]) == 1
    assert seconds(graph) == pytest.approx(1e8 / (NIC * 2 / 3), rel=1e-6)


def test_joined_clusters_keep_their_switches_apart():
    graph = t.join({"a": cluster(), "b": cluster()}, [(("a", "spine3"), ("b", "spine3"))])
    assert dead(t.with_faults(graph, dead_nodes=["b/spine_chassis0"])) == {"b/spine0", "b/spine1"}


def test_joined_clusters_still_use_all_their_planes():
    work = ng.Workload(t.join([cluster(planes=2)] * 2, [((0, "plane0_spine0"), (1, "plane0_spine0"))]))
    work.send(0, 15, "100 MB")
    assert ng.simulate(work, sharing="fair").makespan == pytest.approx(1e8 / NIC)


@pytest.mark.parametrize(
    ("faults", "message"),
    [
        ({"dead_nodes": ["spine_chassis2"]}, "spine_chassis0, spine_chassis1"),
        ({"dead_nodes": {"count": 3, "kind": "chassis", "tier": 2}}, "has 2 live physical switches in tier 2"),
        ({"dead_nodes": [{"node": "spine0", "factor": 0.5}]}, "factor"),
        ({"slow_nodes": [{"node": "spine0", "factor": 2}]}, "at most 1"),
    ],
)
def test_bad_faults(faults, message):
    with pytest.raises(ng.NetgraphError, match=message):
        t.with_faults(cluster(), **faults)
