"""Grids whose nodes are routers, built in and users' own."""

import networkx as nx
import numpy as np
import pytest

import netgraph as ng
from netgraph.analysis.drawing.positions import place
from netgraph.analysis.inspect.bisection import bisection
from netgraph.analysis.trace_columns import Links
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.layout import grid_of, ring_order, snake_order

RANK_COORDS = {
    "none": lambda x, y, i: None,
    "shared": lambda x, y, i: (x, y),
    "finer": lambda x, y, i: (2 * x + i, y),
    "beside": lambda x, y, i: (x + 0.3, y + 0.2 * i),
    "third axis": lambda x, y, i: (x, y, i),
}


def own_mesh(coords):
    """4 x 4 routers with two ranks each, which are added in a shuffled order of routers."""
    graph = nx.relabel_nodes(nx.grid_2d_graph(4, 4), lambda at: f"r{at[0]}{at[1]}")
    for name in list(graph):
        graph.add_node(name, kind="switch", coord=(int(name[1]), int(name[2])))
    for place_number in np.random.default_rng(0).permutation(16).tolist():
        x, y = divmod(place_number, 4)
        for i in range(2):
            graph.add_node(f"c{x}{y}{i}", coord=RANK_COORDS[coords](x, y, i))
            graph.add_edge(f"c{x}{y}{i}", f"r{x}{y}")
    nx.set_edge_attributes(graph, 1e9, "bandwidth")
    return graph


def pairs_of(graph, pattern, **options):
    work = ng.Workload(graph)
    ng.workloads.traffic(work, pattern, **options)
    labels = work.fabric.labels
    return {labels[a]: labels[b] for a, b in zip(work.column("src"), work.column("dst"), strict=True)}


def test_ranks_hang_on_routers_by_links_of_their_own():
    graph = ng.topologies.torus((4, 3), "8 GB/s", "2 ns", concentration=3, terminal_bandwidth="1 GB/s")
    assert len(Fabric(graph).ranks) == 36
    assert graph.number_of_edges() == 4 * 12 + 2 * 36
    assert list(graph[16]) == ["router1_1"]
    work = ng.Workload(graph)
    work.send(0, [3, 9], 1000)  # east and west, but through one terminal, over three links each
    assert ng.simulate(work, sharing="fair").makespan == pytest.approx(2006e-9)


@pytest.mark.parametrize("option", [{"terminal_latency": 0}, {"terminal_bandwidth": "1 GB/s"}])
def test_either_terminal_option_gives_one_rank_a_router(option):
    for graph in (ng.topologies.ring(8, **option), ng.topologies.hypercube(3, **option)):
        assert (len(Fabric(graph).ranks), len(graph)) == (8, 16)


@pytest.mark.parametrize("option", [{"concentration": 0}, {"terminal_bandwidth": 0}, {"terminal_latency": "1 GB"}])
def test_bad_terminals_are_named(option):
    with pytest.raises(ng.NetgraphError, match=next(iter(option))):
        ng.topologies.mesh((2, 2), **option)


@pytest.mark.parametrize("coords", RANK_COORDS)
def test_a_users_concentrated_mesh_is_a_grid_of_routers(coords):
    graph = own_mesh(coords)
    fabric = Fabric(graph)
    grid = grid_of(fabric)
    assert grid.shape == (4, 4)
    assert (grid.position[fabric.ranks] == -1).all()
    assert ng.routing.xy()(graph, "c000", "c211") == ["c000", "r00", "r10", "r20", "r21", "c211"]
    assert ng.routing.yx()(graph, "c000", "c211") == ["c000", "r00", "r01", "r11", "r21", "c211"]
    rng = np.random.default_rng(0)
    for policy in (ng.routing.o1turn(), ng.routing.romm()):
        assert {len(policy(graph, "c000", "c211", rng)) for _ in range(5)} == {6}
        assert policy(graph, "c000", "c001", rng) == ["c000", "r00", "c001"]
    assert all(dst == f"c{src[2]}{src[1]}{src[3]}" for src, dst in pairs_of(graph, "transpose").items())
    assert bisection(fabric)[0] == 4e9
    for order in (np.append(ring_order(fabric), ring_order(fabric)[0]), snake_order(fabric)):
        at = np.array([[int(digit) for digit in fabric.labels[rank][1:3]] for rank in order])
        assert set(order) == set(fabric.ranks)
        assert np.abs(np.diff(at, axis=0)).sum(axis=1).max() == 1


@pytest.mark.parametrize("coords", RANK_COORDS)
def test_faults_go_by_routers_and_move_no_other_flow(coords):
    graph = ng.topologies.with_faults(own_mesh(coords), dead_nodes=["c120"], dead_links=[[[0, 0], [0, 1]]])
    assert not graph.has_edge("r00", "r01")
    whole = pairs_of(own_mesh(coords), "tornado")
    assert pairs_of(graph, "tornado") == {src: dst for src, dst in whole.items() if "c120" not in (src, dst)}


def test_a_dead_coord_is_the_router():
    graph = ng.topologies.with_faults(ng.topologies.mesh((3, 3), concentration=2), dead_nodes=[[1, 1]])
    assert graph.nodes["router1_1"]["dead"]
    assert graph.graph["cut_off"] == [8, 9]


@pytest.mark.parametrize("coords", ["none", "finer"])
def test_ranks_are_drawn_beside_their_routers(coords):
    work = ng.Workload(own_mesh(coords))
    ng.workloads.traffic(work, "transpose")
    links = Links(ng.simulate(work, "xy", "ideal"))
    positions = place(links, {})
    assert len(np.unique(positions.xy, axis=0)) == 48
    assert np.rint(positions.xy).tolist() == [[int(name[1]), int(name[2])] for name in links.names]


def test_bisection_cuts_the_long_axis():
    assert bisection(Fabric(ng.topologies.mesh((40, 14), "1 GB/s", concentration=1)))[0] == 14e9


def test_tornado_and_neighbour_along_all_axes():
    graph = ng.topologies.torus((8, 5))
    for pattern, (dx, dy) in {"tornado": (3, 2), "neighbour": (1, 1)}.items():
        expected = {8 * y + x: 8 * ((y + dy) % 5) + (x + dx) % 8 for x in range(8) for y in range(5)}
        assert pairs_of(graph, pattern, all_axes=True) == expected
    with pytest.raises(ng.NetgraphError, match="`all_axes` has no meaning"):
        pairs_of(graph, "uniform", all_axes=True)


@pytest.mark.parametrize("arrivals", [{}, {"load": 0.001, "flows": 3}])
def test_loopback_crosses_both_terminal_links(arrivals):
    work = ng.Workload(ng.topologies.mesh((2, 2), "1 GB/s", terminal_latency="5 ns"))
    ng.workloads.traffic(work, "transpose", 100, loopback=True, **arrivals)
    flows = ng.simulate(work, sharing="ideal").table("flows").to_pylist()
    assert {round(flow["finish_ns"] - flow["ready_ns"], 3) for flow in flows if flow["src"] == flow["dst"]} == {110}


def test_bernoulli_arrivals_fall_on_ticks_one_at_a_time():
    work = ng.Workload(ng.topologies.ring(4, "1 GB/s"))
    ng.workloads.traffic(work, "uniform", 2, load=0.8, duration="10 us", clock="1 ns")
    at, src = work.column("at"), work.column("src")
    assert (at % 1000 == 0).all()
    assert len(set(zip(at, src, strict=True))) == len(at)
    assert np.bincount(src) == pytest.approx([4000] * 4, abs=200)  # 0.4 of 10,000 ticks, with a deviation of 49
    with pytest.raises(ng.NetgraphError, match="shorten the clock"):
        ng.workloads.traffic(work, "uniform", 2, load=0.8, clock="3 ns")


@pytest.mark.parametrize("policy", ["xy", "yx", "o1turn", "romm"])
def test_grid_policies_reach_a_memory_on_a_rank(policy):
    graph = ng.topologies.with_memories(ng.topologies.mesh((2, 2), concentration=2), place="all", bandwidth=1e9)
    memory = {rank: next(node for node in graph[rank] if graph.nodes[node]["kind"] == "memory") for rank in range(8)}
    route = getattr(ng.routing, policy)()
    for src, dst in [(0, memory[0]), (memory[3], 3), (1, memory[0]), (memory[0], memory[2]), (memory[4], 7)]:
        assert route(graph, src, dst) == nx.shortest_path(graph, src, dst)


def test_a_joined_ranks_router_has_its_new_name():
    graph = ng.topologies.join({"a": ng.topologies.mesh((2, 2), concentration=1)})
    assert [graph.nodes[3]["router"]] == list(graph[3]) == ["a/router1_1"]
