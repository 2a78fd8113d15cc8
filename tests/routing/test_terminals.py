"""A transfer to oneself can go through the terminals."""

import networkx as nx
import pytest

import netgraph as ng
from tests.support import ENGINES, paths_of


@pytest.mark.parametrize("engine", ENGINES)
def test_a_loopback_crosses_the_two_terminal_links(engine, tmp_path):
    work = ng.Workload(ng.topologies.star(3, "1 GB/s", "5 ns"))
    work.append(3, src=[0, 1, 2], dst=[0, 1, 0], amount=1000, loopback=[1, 0, 1])
    result = ng.simulate(work, sharing="ideal", engine=engine)
    assert paths_of(result) == [["0", "switch", "0"], ["1"], ["2", "switch", "0"]]
    assert result.flows["finish_ns"].to_pylist() == [1010, 0, 1010]
    result.write(tmp_path / "trace")
    replay = ng.Workload(work.graph)
    ng.formats.read_workload(replay, tmp_path / "trace")
    assert paths_of(ng.simulate(replay)) == paths_of(result)


def test_a_node_without_a_router_has_no_loopback():
    work = ng.Workload(ng.topologies.ring(4))
    work.append(1, src=0, dst=0, amount=1000, loopback=1)
    assert ng.simulate(work, "valiant").makespan == 0


def test_valiant_takes_a_loopback_to_its_waypoint():
    graph = nx.Graph([(0, "a"), ("a", "b"), ("b", 1)])
    nx.set_node_attributes(graph, {"a": "switch", "b": "switch"}, "kind")
    nx.set_edge_attributes(graph, 1e9, "bandwidth")
    work = ng.Workload(graph)
    work.append(1, src=0, dst=0, amount=1000, loopback=1)
    assert paths_of(ng.simulate(work, ng.routing.valiant(via=["b"]))) == [["0", "a", "b", "a", "0"]]
    assert paths_of(ng.simulate(work, "valiant")) == [["0", "a", "0"]]


def test_valiant_turns_at_a_router_and_not_at_its_rank():
    work = ng.Workload(ng.topologies.mesh((3, 3), concentration=2))
    ng.workloads.traffic(work, "uniform", flows=10)
    inner = {node for path in paths_of(ng.simulate(work, "valiant")) for node in path[1:-1]}
    assert inner == {f"router{x}_{y}" for x in range(3) for y in range(3)}


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("routing", ["west_first", "odd_even", "min_adaptive", "ugal"])
def test_hop_by_hop_policies_reach_the_memories_on_ranks(routing, engine):
    """A row of routers is a tree, so each pair has one path. A memory's 1 GB/s sets the time."""
    graph = ng.topologies.with_memories(ng.topologies.mesh((2, 1), concentration=2), [0, 0, 1, 3], "1 GB/s")
    for other in (0, 1, 3, "memory1", "memory2", "memory3"):
        for pair in (("memory0", other), (other, "memory0")):
            work = ng.Workload(graph)
            work.send(*pair, 1000)
            result = ng.simulate(work, routing, "fair", engine=engine)
            assert paths_of(result) == [list(map(str, nx.shortest_path(graph, *pair)))]
            assert result.makespan_ns == 1000


@pytest.mark.parametrize("pair", [("memory0", 3), (3, "memory0")])
@pytest.mark.parametrize("concentration", [None, 1])
def test_a_routing_function_does_not_pass_a_rank_that_does_not_forward(concentration, pair):
    graph = ng.topologies.with_memories(ng.topologies.mesh((2, 2), concentration=concentration), [0])
    graph.nodes[0]["transit"] = False
    with pytest.raises(ng.NetgraphError, match="`transit` is false, such as 0"):
        ng.routing.west_first()(graph, *pair)
