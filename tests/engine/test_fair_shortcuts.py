"""The virtual clocks, which are exact, and `tolerance`, which says how far it may be off."""

import math

import numpy as np
import pytest
import simpy

import netgraph as ng
from netgraph.engine import compiled
from netgraph.engine.compiled import fair_state
from netgraph.engine.interactive import crowded_fair
from netgraph.errors import InputError
from tests.engine.test_event_properties import ROUTINGS, random_case
from tests.support import ENGINES, assert_engines_agree, column


def finishes(result):
    return result.flows["finish_ns"].to_numpy()


def test_flows_into_one_link_finish_as_under_processor_sharing():
    """The k-th shortest of n ends when the link has carried the k shortest, and as much again of each of the rest."""
    sizes = np.random.default_rng(0).integers(1, 10**6, 20_000)
    work = ng.Workload(ng.topologies.star(65, bandwidth=1e9))
    work.send(np.arange(len(sizes)) % 64, 64, sizes)
    ordered = np.sort(sizes)
    expected = np.cumsum(ordered) + ordered * np.arange(len(sizes))[::-1]
    assert np.sort(finishes(ng.simulate(work, sharing="fair", engine="compiled"))) == pytest.approx(expected, rel=1e-9)


def incast(seed):
    """Two hot hosts. Some runs have weights, limits, priorities, slow senders, later arrivals or traffic across."""
    rng, count = np.random.default_rng(seed), 200
    graph = ng.topologies.star(12, bandwidth=1e9, latency="5 ns")
    work = ng.Workload(ng.topologies.with_faults(graph, slow_links=[[0, "switch", rng.choice([1, 0.2])]]))
    side = rng.random(count) < rng.choice([0, 0.4])
    options = {
        "weight": rng.choice([1, 2, 0.001], count),
        "max_rate": rng.choice([1e9, 2e7], count, p=[0.95, 0.05]),
        "priority": (rng.random(count) < 0.02).astype(int),
        "at": rng.choice([0, 1], count, p=[0.7, 0.3]) * rng.integers(0, 10**5, count) * 1e-9,
    }
    chosen = {name: values for name, values in options.items() if rng.random() < 0.4}
    senders = rng.integers(0, rng.choice([1, 5]), count) + 5 * side
    work.send(senders, 10 + side, rng.integers(1, 50, count) * rng.choice([20, 37], count), **chosen)
    work.send(rng.integers(0, 10, 2), 7, 3000, at=rng.integers(0, 10**5, 2) * 1e-9)
    return work


@pytest.mark.parametrize("seed", range(8))
def test_the_engines_agree_where_clocks_start_and_stop(seed, monkeypatch):
    monkeypatch.setattr(fair_state, "FIRST_SLOTS", 1)
    work = incast(seed)
    slow, fast = (ng.simulate(work, sharing="fair", engine=engine) for engine in ENGINES)
    assert finishes(fast) == pytest.approx(finishes(slow), rel=1e-7, abs=0.005)
    assert column(fast.flows, "bottleneck_link_id") == column(slow.flows, "bottleneck_link_id")


def uneven_all_to_all(rng):
    work, (src, dst) = ng.Workload(ng.topologies.star(48)), np.nonzero(~np.eye(48, dtype=bool))
    work.send(src, dst, rng.integers(1, 10**6, len(src)))
    return work


def overloaded(rng):
    work = ng.Workload(ng.topologies.torus((6, 6)))
    sizes = (10 ** rng.uniform(4, 7, 2500)).astype(int)
    work.send(*rng.integers(0, 36, (2, 2500)), sizes, at=np.sort(rng.uniform(0, 2e-4, 2500)))
    return work


def chain_beside_a_crowd(rng):
    """Short messages, one after another, set the makespan. They share links with many long flows, and with two."""
    work, last = ng.Workload(ng.topologies.star(40)), None
    work.send(rng.integers(4, 40, 2000), rng.integers(4, 40, 2000), rng.integers(10**6, 10**7, 2000))
    for turn in range(150):
        work.send(2, 1, 3 * 10**5, at=turn * 7e-6)
        last = work.send([0, 5][turn % 10 == 0], 1, 10**6, after=last)
    return work


@pytest.mark.parametrize("make", [uneven_all_to_all, overloaded, chain_beside_a_crowd])
@pytest.mark.parametrize("tolerance", [0.01, 0.05])
def test_times_stay_within_the_tolerance_and_no_link_is_over_capacity(make, tolerance):
    work = make(np.random.default_rng(0))
    exact = ng.simulate(work, sharing="fair", engine="compiled")
    near = ng.simulate(work, sharing={"kind": "fair", "tolerance": tolerance}, engine="compiled", interval="auto")
    took = [(finishes(result) - result.flows["ready_ns"].to_numpy()).mean() for result in (near, exact)]
    assert near.makespan == pytest.approx(exact.makespan, rel=tolerance) and near.makespan != exact.makespan
    assert took[0] == pytest.approx(took[1], rel=tolerance)
    carried = near.table("link_bytes")
    assert (
        carried["bytes"].to_numpy() <= 100 * (carried["finish_ns"].to_numpy() - carried["start_ns"].to_numpy()) + 2
    ).all()


@pytest.mark.parametrize("seed", range(14))
def test_the_engines_agree_with_a_tolerance(seed):
    work, events, delay = random_case(seed)
    for graph in (work.graph, ng.topologies.with_events(work.graph, events, delay)):
        assert_engines_agree(work.on(graph), {"kind": "fair", "tolerance": 0.3}, routing=ROUTINGS[seed // 2])


@pytest.mark.parametrize("tolerance", [-0.01, 1, "tight", True])
def test_a_bad_tolerance(tolerance):
    with pytest.raises(InputError, match="tolerance"):
        ng.simulate(incast(0), sharing={"kind": "fair", "tolerance": tolerance})


def test_a_run_that_is_heading_for_minutes_names_the_tolerance_once(monkeypatch, capsys):
    work = uneven_all_to_all(np.random.default_rng(0))
    monkeypatch.setattr(compiled, "_SLICE", 100_000)
    ng.simulate(work, sharing="fair", engine="compiled")
    assert "tolerance" not in capsys.readouterr().err
    monkeypatch.setattr(compiled, "_PATIENCE", 0)
    ng.simulate(work, sharing="fair", engine="compiled")
    assert capsys.readouterr().err.count("tolerance: 0.01") == 1


def senders(seed, **sharing):
    """Closed loops on a mesh. Some runs spray, have weights, or late on meet a priority or a slowed link."""
    rng, graph = np.random.default_rng(seed), ng.topologies.mesh((4, 4), bandwidth=1e9, latency="10 ns")
    routing = ["ecmp", "spray", {"kind": "spray", "balance": "load"}][seed % 3]
    net = ng.Network(simpy.Environment(), graph, routing, {"kind": "fair", **sharing}, interval="5 us")
    dst, size, weight = rng.integers(16, size=(16, 10)), rng.integers(1, 10**4, (16, 10)), rng.choice([1, 3], (16, 10))

    def sender(src):
        for turn in range(10):
            options = {"weight": int(weight[src, turn]) if turn > 3 else 1, "priority": int(seed == 3 and turn == 7)}
            yield net.send(src, int(dst[src, turn]), int(size[src, turn]), **options)
            if (seed, src, turn) == (4, 0, 6):
                net.set_capacity([[5, 6]], 0.5)

    for src in range(16):
        net.env.process(sender(src))
    net.env.run()
    return net.result()


@pytest.mark.parametrize("seed", range(7))
def test_a_network_gives_the_same_flows_with_the_compiled_solver(seed, monkeypatch):
    options = {"tolerance": 0.2} if seed == 6 else {}
    monkeypatch.setattr(crowded_fair, "PATIENCE", math.inf)
    python = senders(seed, **options)
    monkeypatch.setattr(crowded_fair, "PATIENCE", 0)
    fast = senders(seed, **options)
    assert finishes(fast) == pytest.approx(finishes(python), abs=0.02)
    assert column(fast.flows, "bottleneck_link_id") == column(python.flows, "bottleneck_link_id")
    carried = [result.table("link_bytes")["bytes"].to_numpy() for result in (fast, python)]
    assert carried[0] == pytest.approx(carried[1], abs=1)
