"""Max-min sharing against SimGrid, against its own definition, and on what breaks fluid solvers."""

import random
from collections import defaultdict
from itertools import pairwise

import networkx as nx
import numpy as np
import pytest

import netgraph as ng
from benchmarks import peer_workloads
from netgraph.engine import compiled
from netgraph.engine.compiled import fair_state
from tests.support import ENGINES, assert_engines_agree, column, random_workload, reference


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", reference("maxmin.json")["cases"], ids=lambda case: case["name"])
def test_matches_simgrid(case, engine):
    work = ng.Workload(nx.DiGraph((link["src"], link["dst"], link) for link in case["links"]))
    flows = {key: [flow[key] for flow in case["flows"]] for key in case["flows"][0]}
    work.send(flows["src"], flows["dst"], flows["bytes"], at=flows["start"], path=flows["path"])
    finish = ng.simulate(work, sharing="fair", engine=engine).flows["finish_ns"].to_numpy() / 1e9
    assert finish == pytest.approx(flows["finish"], rel=1e-6, abs=5e-12)


# Makespans in ms and mean flow times in us: SimGrid 3.32, and ASTRA-sim's congestion-aware analytical back end.
@pytest.mark.parametrize(
    ("workload", "size", "simgrid", "mean", "astra"),
    [
        ("ring_all_reduce", 256, 21.9009504, None, 21.900930),
        ("ring_all_reduce", 1024, 23.49986496, None, 23.498310),
        ("torus_all_to_all", 8, 0.8398608, 717.2576482, None),
        ("torus_all_to_all", 16, 6.04079776, 5473.092169, None),
        ("switch_all_to_all", 256, 2.6758688, None, 2.686160),
        ("switch_all_to_all", 1024, 10.72893248, None, 10.738640),
        ("random_flows", 20_000, 4.95736303929, 78.88696403, None),
    ],
)
def test_matches_the_peers_on_their_workloads(workload, size, simgrid, mean, astra):
    work = getattr(peer_workloads, workload)(size)
    result = ng.simulate(work, sharing="fair")
    assert result.makespan * 1e3 == pytest.approx(simgrid, rel=1e-6)
    if mean:
        times = result.flows["finish_ns"].to_numpy() - result.flows["start_ns"].to_numpy()
        assert times.mean() / 1e3 == pytest.approx(mean, rel=1e-6)
    if astra:
        assert ng.simulate(work, sharing="hop").makespan * 1e3 == pytest.approx(astra, rel=1e-3)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_bottleneck_is_the_link_that_limited_longest(engine):
    graph = nx.DiGraph([(0, 1, {"bandwidth": 2e9}), (1, 2, {"bandwidth": 3e9})])
    for crowd, bottleneck in ((100, 0), (900, 1)):
        # Three flows share the second link at 1 byte/ns; then the first link lets the long one go at 2.
        work = ng.Workload(graph)
        work.send([0, 1, 1], 2, [1000, crowd, crowd], delay="5 ns")
        flows = ng.simulate(work, sharing="fair", engine=engine).flows
        assert column(flows, "finish_ns") == [5 + crowd + (1000 - crowd) / 2, 5 + crowd, 5 + crowd]
        assert (column(flows, "start_ns"), column(flows, "bottleneck_link_id")) == ([5] * 3, [bottleneck, 1, 1])


def water_fill(flows, capacity):
    """Rates by raising all in small exact steps, checked against the definition of max-min fairness."""
    rates, rising = dict.fromkeys(flows, 0.0), set(flows)
    users = {resource: [op for op in flows if resource in flows[op][0]] for resource in capacity}
    while rising:
        spare = {r: capacity[r] - sum(rates[op] for op in ops) for r, ops in users.items()}
        steps = [spare[r] / len(rising.intersection(ops)) for r, ops in users.items() if rising.intersection(ops)]
        step = min(steps + [flows[op][1] - rates[op] for op in rising])
        rates.update({op: rates[op] + step for op in rising})
        full = {r for r, ops in users.items() if sum(rates[op] for op in ops) >= capacity[r] * (1 - 1e-12)}
        rising = {op for op in rising if rates[op] < flows[op][1] * (1 - 1e-12) and not full & flows[op][0]}
    for resource, ops in users.items():
        assert sum(rates[op] for op in ops) <= capacity[resource] * (1 + 1e-9)
    for op, (resources, limit) in flows.items():
        fastest = [r for r in resources & full if all(rates[other] <= rates[op] * (1 + 1e-9) for other in users[r])]
        assert fastest or rates[op] == pytest.approx(limit)
    return rates


@pytest.mark.parametrize("engine", ENGINES)
def test_max_min_rates_move_exactly_each_flows_bytes(engine):
    """Between any two events the rates are fixed by who is draining, so the trace shows whether they were fair."""
    for seed in range(40):
        result = ng.simulate(random_workload(seed, sizes=(10**4, 3 * 10**4, 10**5)), sharing="fair", engine=engine)
        links, routes = result.links.to_pylist(), defaultdict(list)
        for row in result.routes.to_pylist():
            routes[row["route_id"]].append(links[row["link_id"]])
        capacity = {link["resource"]: link["bandwidth"] * link["lanes"] / 1e9 for link in links}
        flows, spans, left = {}, {}, {}
        for flow in result.flows.to_pylist():
            if path := routes[flow["route_id"]]:
                op, limit = flow["op_id"], min(flow["max_rate"] or np.inf, *(link["bandwidth"] for link in path)) / 1e9
                flows[op] = {link["resource"] for link in path}, limit
                spans[op] = round(flow["start_ns"] + sum(link["latency_ns"] for link in path), 3), flow["finish_ns"]
                left[op] = flow["bytes"] / (flow["efficiency"] or 1)
        for begin, end in pairwise(sorted({time for span in spans.values() for time in span})):
            draining = {op: flows[op] for op, span in spans.items() if span[0] <= begin < span[1]}
            for op, rate in water_fill(draining, capacity).items():
                left[op] -= rate * (end - begin)
        assert all(abs(left[op]) <= flows[op][1] * 0.001 for op in left)  # a picosecond's worth


def test_bandwidths_nine_orders_apart_and_sizes_eleven():
    for seed in range(60):
        work = random_workload(seed, sizes=(1, 1, 1000, 10**11), bandwidths=(1e6, 1e9, 1e15))
        if work.column("amount").sum() < 5e11:  # within the clock's range
            assert_engines_agree(work, "fair")


@pytest.mark.parametrize("at", [0, 1e6])
def test_thousands_of_exact_ties_end_together_however_late(at):
    work = ng.Workload(ng.topologies.star(3001, "3 GB/s"))
    work.send(np.arange(1, 3001), 0, 1000, at=at)
    assert set(column(assert_engines_agree(work, "fair").flows, "finish_ns")) == {at * 1e9 + 1e6}


def crowded_torus(seed, flows):
    rng, graph = random.Random(seed), ng.topologies.torus((7, 7), 1e9, 1e-8)
    for edge in rng.sample(sorted(graph.edges), 60):
        graph.edges[edge].update(rng.choice([{"lanes": 2}, {"bandwidth": 4e8}, {"resource": "bus"}][: 1 + seed]))
    work = ng.Workload(graph)
    for _ in range(flows):
        size, limit = rng.choice([1000, 2000, rng.randint(1, 9000)]), rng.choice([None, None, 3e8])
        work.send(*rng.sample(range(49), 2), size, at=rng.randint(0, flows) * 1e-7, max_rate=limit)
    return work


@pytest.mark.parametrize("seed", range(4))
def test_local_changes_on_a_large_fabric(seed, monkeypatch):
    """Here the compiled solver relaxes instead of starting again, and must also grow its arrays and pause."""
    monkeypatch.setattr(fair_state, "FIRST_SLOTS", 1)
    monkeypatch.setattr(compiled, "_SLICE", 50)
    assert_engines_agree(crowded_torus(seed, flows=250), "fair")
