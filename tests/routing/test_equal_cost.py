import itertools
from collections import Counter

import pytest
import simpy

import netgraph as ng
from netgraph.routing.search import shortest_path_dag
from tests.routing.helpers import irregular, route, routes, sends, shortest_allowed, two_tiers
from tests.support import column, paths_of


@pytest.mark.parametrize("seed", range(20))
def test_flows_take_the_shortest_allowed_paths_and_all_of_them(seed, monkeypatch):
    monkeypatch.setattr(shortest_path_dag, "BLOCK", 500)
    graph = irregular(seed)
    expected = shortest_allowed(graph)
    pairs = [pair for pair, paths in expected.items() for _ in range(2 if len(paths) == 1 else 80)]
    taken = {(pair, tuple(path)) for pair, path in zip(pairs, routes(graph, pairs, "ecmp"), strict=True)}
    assert taken == {(pair, tuple(path)) for pair, paths in expected.items() for path in paths}
    for pair in sorted(set(itertools.permutations(graph, 2)) - set(expected))[:3]:
        with pytest.raises(ng.NetgraphError, match=f"no path from {pair[0]} to {pair[1]}"):
            route(graph, *pair, "ecmp")


def test_hashing_is_even_by_lane_and_seeded():
    graph = two_tiers(spines=3)
    graph.edges["l0", "s0"]["lanes"] = 2
    first, again, other = (routes(graph, [(0, 4)] * 2000, "ecmp", seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert Counter(path[2] for path in first) == pytest.approx({"s0": 1000, "s1": 500, "s2": 500}, abs=90)
    assert len({path[2] for path in routes(graph, [(0, 4)] * 50, {"kind": "ecmp", "per": "pair"})}) == 1


def test_hops_are_hashed_independently():
    # Corner to corner on 3 x 3: the two paths along the rim need two choices, the other four need three.
    counts = Counter(map(tuple, routes(ng.topologies.mesh((3, 3)), [(0, 8)] * 4000, "ecmp")))
    assert sorted(counts.values()) == pytest.approx([500] * 4 + [1000] * 2, abs=110)


def test_gpus_of_a_server_share_one_route_through_their_nvswitch():
    result = ng.simulate(sends(ng.topologies.gpu_like(2, 4), [(0, 1)] * 30), "ecmp", "ideal")
    assert {tuple(path) for path in paths_of(result)} == {("0", "nvswitch0", "1")}
    assert len(set(column(result.flows, "route_id"))) == 1


def test_switches_do_not_see_that_a_link_is_slow():
    graph = two_tiers(spines=2)
    graph.edges["l0", "s0"]["bandwidth"] = 1e8
    assert {path[2] for path in routes(graph, [(0, 4)] * 40, "ecmp")} == {"s0", "s1"}


def test_astronomically_many_paths_are_sampled():
    assert {len(path) for path in routes(ng.topologies.mesh((40, 40)), [(0, 1599)] * 5, "ecmp")} == {79}


@pytest.mark.parametrize("routing", ["ecmp", "spray", "adaptive", "o1turn", "romm", "valiant", "up_down"])
def test_one_send_at_a_time_takes_the_same_paths(routing):
    graph, pairs = ng.topologies.torus((4, 4)), [(0, 10), (0, 1), (3, 9), (0, 2), ("m", 5), (6, "m")] * 6
    graph.edges[0, 1]["lanes"] = 3
    graph.add_node("m", kind="memory")
    graph.add_edges_from([("m", 0), (0, "m"), ("m", 2), (3, "m")], bandwidth=1e9)
    env = simpy.Environment()
    net = ng.Network(env, graph, routing, "ideal", seed=3)
    for pair in pairs:
        net.send(*pair, 100)
    env.run()
    assert paths_of(net.result()) == routes(graph, pairs, routing, 100, seed=3)
