"""Routing functions, selections, and the policies that are built on them."""

import itertools

import networkx as nx
import pytest

import netgraph as ng
from netgraph.errors import InputError, RoutingError
from tests.support import ENGINES, SHARINGS, assert_engines_agree, column, paths_of, random_workload

WORMHOLE = {"kind": "wormhole", "flit": 250, "packet": 1000}
EAST, WEST, NORTH, SOUTH = (1, 0), (-1, 0), (0, 1), (0, -1)


def closer(graph, node, dst):
    hops = nx.shortest_path_length(graph, target=dst)
    return [other for other in graph[node] if hops[other] < hops[node]]


def paths_taken(graph, routing, flows=150):
    """Enough flows between each pair that a random selection takes every path."""
    pairs = list(itertools.permutations(graph, 2)) * flows
    work = ng.Workload(graph)
    work.send([src for src, _ in pairs], [dst for _, dst in pairs], 1)
    result = ng.simulate(work, {"kind": routing, "select": "random"}, "ideal", engine="compiled")
    return {tuple(map(int, path)) for path in paths_of(result)}


def is_forbidden(routing, column, before, after):
    """The turns that each paper forbids."""
    if routing == "west_first":
        return after == WEST
    if routing == "negative_first":
        return before in (EAST, NORTH) and after in (WEST, SOUTH)
    if routing == "odd_even":
        return before == EAST if column % 2 == 0 else after == WEST
    return False


@pytest.mark.parametrize("routing", ["west_first", "negative_first", "odd_even", "min_adaptive"])
def test_a_policy_takes_every_minimal_path_without_a_forbidden_turn(routing):
    graph, legal = ng.topologies.mesh((4, 3)), set()
    for src, dst in itertools.permutations(graph, 2):
        for path in nx.all_shortest_paths(graph, src, dst):
            steps = [(b % 4 - a % 4, b // 4 - a // 4) for a, b in itertools.pairwise(path)]
            turns = [(node % 4, *pair) for node, pair in zip(path[1:], itertools.pairwise(steps), strict=False)]
            if not any(is_forbidden(routing, *turn) for turn in turns if turn[1] != turn[2]):
                legal.add(tuple(path))
    assert paths_taken(graph, routing) == legal


@pytest.mark.parametrize("sharing", [*SHARINGS, WORMHOLE | {"vcs": 16}], ids=str)
def test_the_engines_agree_on_any_graph(sharing):
    for seed in range(15):
        policies = [ng.routing.per_hop(closer), ng.routing.per_hop(closer, select="random"), "ugal"]
        assert_engines_agree(random_workload(seed), sharing, routing=policies[seed % 3], seed=seed)


@pytest.mark.parametrize("routing", ["odd_even", "min_adaptive", "ugal"])
@pytest.mark.parametrize("sharing", ["reserve", "hop", WORMHOLE | {"vcs": 4, "buffer": 2}], ids=str)
def test_the_engines_agree_on_a_loaded_torus(routing, sharing):
    work = ng.Workload(ng.topologies.torus((4, 4), "1 GB/s", "100 ns", concentration=1))
    ng.workloads.traffic(work, "uniform", [500, 2500], load=1, flows=8)
    assert_engines_agree(work, sharing, routing=routing)


@pytest.mark.parametrize("engine", ENGINES)
def test_hop_decides_at_each_node_and_the_others_at_the_source(engine):
    """The link from 1 to 2 fills while the first flow is on its way to 1."""
    graph = nx.DiGraph([(0, 1), (1, 2), (1, 3), (2, 4), (3, 4)])
    nx.set_edge_attributes(graph, 1e9, "bandwidth")
    nx.set_edge_attributes(graph, 1e-6, "latency")
    work = ng.Workload(graph)
    work.send([0, 1], [4, 2], [100, 5000], at=[0, "500 ns"])
    routing = ng.routing.per_hop(lambda graph, node, dst: [dst] if dst in graph[node] else list(graph[node]))
    for sharing, via in (("hop", "3"), ("wormhole", "3"), ("fair", "2"), ("reserve", "2")):
        assert paths_of(ng.simulate(work, routing, sharing, engine=engine))[0] == ["0", "1", via, "4"]


def test_a_users_selection_reads_backlogs():
    seen = []

    def busiest(node, choices, state):
        seen.append([state.backlog(node, choice) for choice in choices])
        return max(choices, key=lambda choice: state.backlog(node, choice))

    work = ng.Workload(ng.topologies.ring(4, "1 GB/s"))
    work.send([0, 0], [3, 2], 1000)
    routing = ng.routing.per_hop(closer, select=busiest)
    assert paths_of(ng.simulate(work, routing, "fair"))[1] == ["0", "3", "2"]
    assert sorted(seen[0]) == [0, 1e-6]
    with pytest.raises(InputError, match="compiled engine cannot call"):
        ng.simulate(work, routing, engine="compiled")


def test_a_function_is_asked_once_for_each_state():
    asked = []

    def counting(graph, node, dst):
        asked.append((node, dst))
        return closer(graph, node, dst)

    work = ng.Workload(ng.topologies.mesh((3, 3)))
    work.send([0] * 20, 4, 1000)
    ng.simulate(work, ng.routing.per_hop(counting), "hop")
    assert sorted(asked) == [(0, 4), (1, 4), (3, 4)]


def test_ugal_is_minimal_when_idle_and_detours_round_a_full_global_link():
    graph = ng.topologies.dragonfly(switches_per_group=4, hosts_per_switch=2, global_links=2, bandwidth="1 GB/s")
    ranks = range(72)

    def run(routing, at):
        work = ng.Workload(graph)
        work.send([*ranks] * 20, [(rank + 8) % 72 for rank in ranks] * 20, 256, at=at)  # each group to the next
        return ng.simulate(work, routing, "wormhole", engine="compiled")

    in_turn = [index * 1e-3 for index in range(72 * 20)]
    assert column(run("ugal", in_turn).flows, "hops") == column(run("shortest", in_turn).flows, "hops")
    assert run("ugal", 0).makespan < 0.7 * run("shortest", 0).makespan


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda graph, node, dst: [8], "at 0 for destination 8: it offers 8, but the link 0 -> 8 is dead or missing"),
        (lambda graph, node, dst: [99], "it offers 99, which is not a neighbour; those are 1, 3"),
        (lambda graph, node, dst: [1] if node == 0 else [], "at 1 for destination 8: .* no way on"),
        (lambda graph, node, dst: list(graph[node]), r"at \d for destination 8: it can go round the loop"),
        (lambda graph, node, dst: [(1, -1)], "at 0 for destination 8: a class"),
        (lambda graph, node, dst: 1 / 0, "at 0 for destination 8"),
    ],
)
def test_a_bad_function_is_refused_before_the_run(function, message):
    work = ng.Workload(ng.topologies.mesh((3, 3)))
    work.send(0, 8, 1000)
    with pytest.raises((RoutingError, InputError), match=message):
        ng.simulate(work, ng.routing.per_hop(function))


def test_inspect_counts_escape_channels():
    xy, mesh = ng.routing.xy(), ng.topologies.mesh((4, 4))

    def duato(graph, node, dst):  # a packet may leave the escape channel again
        return [*((other, 1) for other in closer(graph, node, dst)), (xy(graph, node, dst)[1], 0)]

    def no_way_out(graph, node, dst):
        return [(other, vc_class) for other in closer(graph, node, dst) for vc_class in (0, 1)]

    found = ng.inspect(mesh, ng.routing.per_hop(duato, escape=1))
    assert (found["deadlock"], found["deadlock_is_estimate"], found["virtual_channels"]) == (False, False, 2)
    for function in (closer, no_way_out):
        cycle = ng.inspect(mesh, ng.routing.per_hop(function))["deadlock_cycle"]
        assert len(cycle) == 5
        assert all(mesh.has_edge(int(a), int(b)) for a, b in itertools.pairwise(cycle))


def test_inspect_counts_datelines_only_under_wormhole():
    scenario = {"topology": {"kind": "torus", "shape": [5, 5]}}
    assert ng.inspect(scenario)["deadlock"]
    found = ng.inspect(scenario | {"sharing": {"kind": "wormhole", "vcs": 1}})
    assert not found["deadlock"]
    assert found["notes"] == ["A run needs 2 virtual channels, and `vcs` is 1."]
