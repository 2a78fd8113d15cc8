"""What must hold of the explanation of any run."""

import itertools

import networkx as nx
import numpy as np
import pytest

import netgraph as ng
from netgraph.analysis.explain import attribution
from netgraph.analysis.trace_view import TraceView
from tests.support import SHARINGS, column, random_workload


def two_paths(graph, src, dst):
    return list(itertools.islice(nx.shortest_simple_paths(graph, src, dst), 2))


def routing_for(seed):
    return ["shortest", ng.routing.spray(two_paths), ng.routing.adaptive(two_paths)][seed % 3]


@pytest.mark.parametrize("sharing", SHARINGS)
def test_parts_sum_to_the_makespan_and_no_bound_exceeds_it(sharing):
    split = contended = 0
    for seed in range(75):
        result = ng.simulate(random_workload(seed), routing_for(seed), sharing, engine="simpy")
        told = ng.explain(result)
        parts = told.critical_path_ns
        assert list(parts) == ["compute", "transmission", "latency", "contention", "idle"]
        assert min(parts.values()) >= 0, seed
        assert sum(parts.values()) == pytest.approx(result.makespan_ns, rel=1e-12), seed
        assert all(bound["time_ns"] <= result.makespan_ns for bound in told.bounds), seed
        assert sum(step["time_ns"] for step in told.steps) == pytest.approx(result.makespan_ns), seed
        assert sum(delay["time_ns"] for delay in told.delays) == pytest.approx(parts["contention"]), seed
        split += any(column(result.flows, "part"))
        contended += parts["contention"] > 0
    assert split > 5 and contended > 2


@pytest.mark.parametrize("sharing", SHARINGS)
def test_the_bound_also_holds_for_the_same_ops_under_slower_models(sharing):
    """A bound found under one model is no accident of that run: `reserve` can only add to `ideal`, and so on."""
    for seed in range(15):
        work = random_workload(seed)
        bounds = ng.explain(ng.simulate(work, sharing=sharing, engine="simpy")).bounds
        for other in ("reserve", "fair", "hop"):
            makespan = ng.simulate(work, sharing=other, engine="simpy").makespan_ns
            for bound in bounds:
                if sharing != "hop" or other == "hop" or bound["bound"] != "dependency_chain":
                    assert bound["time_ns"] <= makespan + 0.05, (seed, other, bound)


@pytest.mark.parametrize("sharing", ["reserve", "fair", "hop"])
def test_contention_is_the_time_over_a_run_alone(sharing):
    for seed in range(8):
        work = random_workload(seed)
        result = ng.simulate(work, sharing=sharing, engine="simpy")
        lost = TraceView(result).contention / 1000
        for row, flow in enumerate(result.flows.to_pylist()):
            alone, op = ng.Workload(work.graph), flow["op_id"]
            alone.paths = work.paths
            names = ("src", "dst", "amount", "delay", "max_rate", "efficiency", "path")
            alone.append(1, **{name: work.column(name)[op] for name in names})
            needed = ng.simulate(alone, sharing=sharing, engine="simpy").makespan_ns
            assert lost[row] == pytest.approx(flow["finish_ns"] - flow["ready_ns"] - needed, abs=0.004), (seed, op)


@pytest.mark.parametrize("sharing", ["reserve", "fair", "hop"])
def test_every_loss_is_charged_once_and_to_a_step_that_was_there(sharing):
    for seed in range(30):
        work = random_workload(seed)
        work.steps = {name: step for step, name in enumerate("abc")}
        work._columns["step"] = np.arange(len(work), dtype=np.int32) % 3
        trace = TraceView(ng.simulate(work, routing_for(seed), sharing, engine="simpy"))
        rows = np.arange(len(trace.op))
        charges = attribution.row_charges(trace, rows)
        assert np.bincount(charges.victim, charges.time, len(rows)) == pytest.approx(trace.contention), seed
        for victim, by, time in zip(charges.victim, charges.by, charges.time, strict=True):
            there = (trace.step == by) & (trace.requested <= trace.finish[victim]) & (rows != victim)
            assert not time or (there & (trace.finish >= trace.requested[victim])).any(), (seed, victim)
