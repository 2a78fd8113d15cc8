"""A split transfer is one flow, its bytes can follow the load, and pooling changes no result."""

import random

import networkx as nx
import pytest
import simpy

import netgraph as ng
from netgraph.engine import plan
from netgraph.engine.pooling import pooled
from tests.support import ENGINES, assert_engines_agree, column, random_workload

BY_LOAD = {"kind": "spray", "balance": "load"}


def fabric(slow=None):
    graph = ng.topologies.leaf_spine(3, spines=4, hosts_per_leaf=4, bandwidth="1 GB/s", latency=0)
    return ng.topologies.with_faults(graph, slow_links=slow, slow_factor=0.25) if slow else graph


def diamond(upper=1e9):
    graph = nx.DiGraph([(0, "a"), ("a", 1), (0, "b"), ("b", 1)])
    nx.set_edge_attributes(graph, 1e9, "bandwidth")
    graph.edges["a", 1]["bandwidth"] = upper
    return graph


def rows(result, *names):
    return list(zip(*(column(result.flows, name) for name in names), strict=True))


@pytest.mark.parametrize("routing", ["spray", BY_LOAD], ids=str)
def test_a_sprayed_transfer_takes_one_share(routing):
    work = ng.Workload(fabric())
    work.send([4, 1], 0, [8000, 1000])
    result = assert_engines_agree(work, "fair", routing=routing)
    assert rows(result, "op_id", "part", "bytes", "finish_ns") == [
        *((0, n, 2000, 9000) for n in range(4)),
        (1, 0, 1000, 2000),
    ]
    assert result.summary()["flows"] == result.summary()["steps"]["main"]["flows"] == 5


def test_equal_parts_wait_for_a_slow_path_and_say_so():
    work = ng.Workload(diamond(0.25e9))
    work.send(0, 1, 1000)
    equal = ng.simulate(work, "spray", "fair")
    assert equal.makespan_ns == 2000
    assert "balance: load" in equal.summary()["notes"][0]
    for sharing in ("fair", "reserve"):
        balanced = ng.simulate(work, BY_LOAD, sharing)
        assert (sorted(column(balanced.flows, "bytes")), balanced.makespan_ns) == ([200, 800], pytest.approx(800))
        assert not balanced.summary()["notes"]


def test_bytes_leave_a_path_that_becomes_busy():
    """From 100 ns, the path by `a` is taken by a higher priority. Each path had carried 100 of the 1,000 bytes."""
    work = ng.Workload(diamond())
    work.send(0, 1, 1000)
    work.send("a", 1, 5000, at="100 ns", priority=1)
    result = assert_engines_agree(work, "fair", routing=BY_LOAD)
    assert sorted(rows(result, "bytes", "finish_ns")) == [(100, 900), (900, 900), (5000, 5100)]
    assert sorted(column(result.links, "bytes")) == [100, 900, 900, 5100]
    env = simpy.Environment()
    net = ng.Network(env, work.graph, BY_LOAD, "fair")
    net.start(work)
    env.run()
    assert rows(net.result(), "bytes", "finish_ns") == rows(result, "bytes", "finish_ns")


def test_a_slow_spine_costs_only_its_bandwidth():
    work = ng.Workload(fabric([["leaf0", "spine0"]]))
    work.send(range(4), range(4, 8), 13_000)
    assert ng.simulate(work, BY_LOAD, "fair").makespan_ns == pytest.approx(4 * 13_000 / 3.25)


def test_the_engines_agree():
    for seed in range(50):
        work = random_workload(seed, sizes=(0, 1, 1000, 3000))
        results = [ng.simulate(work, BY_LOAD, "fair", engine=engine).flows for engine in ENGINES]
        assert column(results[0], "finish_ns") == pytest.approx(column(results[1], "finish_ns"), rel=1e-9, abs=0.005)
        assert column(results[0], "bytes") == pytest.approx(column(results[1], "bytes"), abs=1)
        assert sum(column(results[0], "bytes")) == work.column("amount")[work.column("kind") == 0].sum()


def test_pooling_changes_no_result(monkeypatch):
    pools = []
    for seed in range(24):
        rng = random.Random(seed)
        graphs = [
            fabric(),
            fabric([["leaf1", "spine2"]]),
            ng.topologies.fat_tree(4, "1 GB/s"),
            ng.topologies.torus((4, 4)),
        ]
        work = ng.Workload(graphs[seed % 4])
        for _ in range(rng.randint(1, 12)):
            options = {"weight": rng.choice([1, 3]), "max_rate": rng.choice([None, 4e8]), "at": rng.choice([0, 1e-3])}
            work.send(*rng.sample(range(12), 2), rng.randint(1, 5) * 720_720, **options)
        if seed % 8 == 0:
            work.send(0, 4, 10**6, path=[0, "leaf0", "spine1", "leaf1", 4])
        routing, results = BY_LOAD if seed % 3 else "spray", []
        for find in (lambda *args: pools.append(pooled(*args)) or pools[-1], lambda *args: None):
            monkeypatch.setattr(plan, "pooled", find)
            results.append(ng.simulate(work, routing, "fair", engine="compiled"))
        for table, name, error in (("links", "bytes", 40), ("links", "flows", 0), ("links", "resource_bound_ns", 200)):
            ours, theirs = (column(result.table(table), name) for result in results)
            assert ours == pytest.approx(theirs, abs=error)
        ours, theirs = ([time for _, time in sorted(rows(result, "op_id", "finish_ns"))] for result in results)
        assert ours == pytest.approx(theirs, rel=1e-4)
    assert sum(found is not None for found in pools) >= 18


def test_each_part_names_a_bottleneck_on_its_own_route():
    work = ng.Workload(ng.topologies.leaf_spine(2, spines=2, hosts_per_leaf=4, bandwidth="1 GB/s"))
    work.send(range(4), range(4, 8), 1001, max_rate="0.9 GB/s")
    result = ng.simulate(work, "spray", "fair")
    hops = set(zip(column(result.routes, "route_id"), column(result.routes, "link_id"), strict=True))
    assert set(rows(result, "route_id", "bottleneck_link_id")) <= hops
    assert column(result.flows, "bytes") == [501, 500] * 4
    assert sum(column(result.flows, "max_rate")) == pytest.approx(4 * 0.9e9)


def test_a_pair_with_one_path_is_not_split_under_wormhole():
    """Along a row, `xy` and `yx` are the same path."""
    work = ng.Workload(ng.topologies.mesh((3, 3)))
    work.send([0, 6], [2, 7], 1000)
    assert column(ng.simulate(work, ng.routing.spray("o1turn"), "wormhole").flows, "bytes") == [1000, 1000]
