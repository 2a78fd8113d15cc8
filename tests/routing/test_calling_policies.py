from itertools import permutations

import networkx as nx
import numpy as np
import pytest

import netgraph as ng
from netgraph.routing.policies.shortest import Shortest
from tests.routing.helpers import routes


def hops_under(graph, policy, pairs):
    work = ng.Workload(graph)
    work.send(*map(list, zip(*pairs, strict=True)), 1)
    return ng.simulate(work, routing=policy, sharing="ideal").flows["hops"].to_pylist()


@pytest.mark.parametrize("inner", [ng.routing.xy(ties="split"), ng.routing.shortest()])
def test_a_called_policy_answers_for_the_pair_asked(inner):
    graph = ng.topologies.torus((10, 8))
    pairs = list(permutations(range(0, 80, 7), 2)) * 2
    hops = hops_under(graph, lambda graph, src, dst, rng: inner(graph, src, dst, rng), pairs)
    assert hops == [nx.shortest_path_length(graph, *pair) for pair in pairs]


def test_a_dead_link_troubles_only_the_pairs_that_meet_it():
    graph, xy = ng.topologies.with_faults(ng.topologies.mesh((3, 3)), dead_links=[[0, 1]]), ng.routing.xy()
    assert xy(graph, 8, 2) == [8, 5, 2]
    with pytest.raises(ng.NetgraphError, match="from 0 to 2"):
        xy(graph, 0, 2)


def test_draws_vary_by_pair_without_a_generator_and_by_call_with_one():
    graph, o1turn, rng = ng.topologies.mesh((4, 4)), ng.routing.o1turn(), np.random.default_rng(0)
    assert {o1turn(graph, 0, dst)[1] for dst in (5, 6, 7, 9, 10, 11, 13, 14, 15)} == {1, 4}
    assert {o1turn(graph, 0, 5, rng)[1] for _ in range(12)} == {1, 4}


def test_a_policy_made_anew_for_each_call_routes_all_the_pairs_once(monkeypatch):
    graph, pairs = ng.topologies.mesh((12, 12)), [(src, 143 - src) for src in range(144)]
    direct, demands, assign = routes(graph, pairs, "shortest"), [], Shortest.assign
    monkeypatch.setattr(Shortest, "assign", lambda *arguments: demands.append(arguments[2]) or assign(*arguments))
    assert routes(graph, pairs, lambda graph, src, dst: ng.routing.shortest()(graph, src, dst)) == direct
    assert [len(demand.src) for demand in demands] == [144]


def test_called_policies_with_other_options_do_not_share_paths():
    graph, make = ng.topologies.torus((4, 4), latency="1 ns"), ng.routing
    graph.edges[0, 1]["latency"] = "1 us"
    inner = [make.shortest(), make.shortest(weight="latency"), make.xy(), make.yx(), make.xy(ties="negative")]
    pairs, answers = list(permutations(graph, 2)), {}

    def policy(graph, src, dst):
        answers[src, dst] = [[str(node) for node in one(graph, src, dst)] for one in inner]
        return inner[0](graph, src, dst)

    routes(graph, pairs, policy)
    for number, one in enumerate(inner):
        assert [answers[pair][number] for pair in pairs] == routes(graph, pairs, one)


def test_a_policy_may_ask_about_other_pairs_than_its_own():
    graph, shortest = ng.topologies.mesh((3, 3)), ng.routing.shortest()

    def by_the_corner(graph, src, dst):
        return shortest(graph, src, 8)[:-1] + shortest(graph, 8, dst)

    assert routes(graph, [(2, 6), (5, 7)], by_the_corner) == [list("25876"), list("587")]


def test_a_pair_that_is_blocked_does_not_change_the_draws_of_the_others():
    graph, o1turn = ng.topologies.with_faults(ng.topologies.mesh((4, 4)), dead_links=[[0, 1]]), ng.routing.o1turn()
    pairs = [(src, 15) for src in (4, 5, 6, 8, 9, 10)]

    def policy(graph, src, dst):
        return ng.routing.shortest()(graph, src, dst) if src == 0 else o1turn(graph, src, dst)

    assert routes(graph, [*pairs, (0, 15)], policy)[:-1] == routes(graph, pairs, policy)
