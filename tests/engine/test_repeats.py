"""A training step's passes are stored and planned once each. That must equal a row for every op."""

import numpy as np
import pytest

import netgraph as ng
from netgraph import limits
from netgraph.engine.models import sharing_model
from netgraph.engine.plan import make_plan
from netgraph.ops.block import BlockWriter, OpBlock
from netgraph.routing.resolve import resolve

JOB = {"layers": 8, "hidden": 1024, "heads": 16, "tp": 2, "pp": 4, "dp": 2, "batch": 16}


def cluster():
    return ng.topologies.gpu_like(8, gpu="H100", gpus_per_node=4, fabric="fat_tree", radix=8)


def two_jobs(**options):
    """With ops before, between and after the repeats."""
    work = ng.Workload(cluster())
    first = work.send(0, 31, "10 MB")
    with work.step("late", at="1 ms", after=first):
        done = ng.workloads.training(work, name="one", **JOB | options)
    ng.workloads.all_to_all(work, "4 MB", ranks=list(range(8, 24)), at="2 ms", algorithm="direct")
    ng.workloads.training(work, name="two", placement="scattered", **JOB | {"batch": 6})
    work.send(3, 20, "1 MB", after=work.last_ops(range(len(work))).tolist())
    ng.workloads.all_reduce(work, "1 MB", ranks=list(range(8)), after=done)
    return work


def random_spine(graph, src, dst, rng):
    return ng.routing.ecmp()(graph, src, dst, rng)


CASES = [
    ({}, "ecmp", "fair"),
    ({"interleave": 2, "zero": 1, "sequence_parallel": True}, "ecmp", "reserve"),
    ({"zero": 3, "overlap": True, "algorithm": "ring"}, "ecmp", "hop"),
    ({"algorithm": "ring", "weight": 2, "priority": 1}, "shortest", "fair"),
    ({"experts": 4, "ep": 2, "ep_overlap": True}, "ecmp", {"kind": "fair", "mtu": 4096, "header": 64, "ack": True}),
    ({"schedule": "zero_bubble"}, random_spine, {"kind": "fair", "tolerance": 0.01}),
    ({"tp_overlap": True}, "shortest", "ideal"),
    ({}, "spray", "fair"),
    ({}, "adaptive", "reserve"),
]


def paths(result):
    by_route = {}
    for route, link in zip(*(result.routes[name].to_pylist() for name in ("route_id", "link_id")), strict=True):
        by_route.setdefault(route, []).append(link)
    return [by_route.get(route) for route in result.flows["route_id"].to_pylist()]


@pytest.mark.parametrize(("options", "routing", "sharing"), CASES)
def test_shared_rows_give_the_same_trace(options, routing, sharing):
    work = two_jobs(**options)
    assert len(work.stored()) < 0.7 * len(work)
    shared, plain = (
        ng.simulate(w, routing, sharing, engine="compiled", interval="auto") for w in (work, work.expanded())
    )
    assert paths(shared) == paths(plain)
    assert shared.flows.drop(["route_id"]) == plain.flows.drop(["route_id"])
    for name in set(plain.table_names) - {"flows", "routes"}:
        assert shared.table(name) == plain.table(name), name
    assert shared.summary()["steps"] == plain.summary()["steps"]


@pytest.mark.parametrize("sharing", ["reserve", "fair"])
def test_the_engines_agree(sharing):
    work = two_jobs()
    compiled, simpy = (ng.simulate(work, "ecmp", sharing, engine=engine) for engine in ("compiled", "simpy"))
    for table in ("flows", "tasks"):
        assert compiled.table(table)["finish_ns"].to_numpy() == pytest.approx(
            simpy.table(table)["finish_ns"].to_numpy()
        )


def test_each_copy_waits_as_a_block_added_by_itself_would():
    work = ng.Workload(ng.topologies.star(2))
    draft = work.draft()
    inputs = draft.append(2, kind=2)
    sent = draft.append(2, inputs[::-1], src=[0, 1], dst=[1, 0], amount=5)
    block = OpBlock.record(draft, 2, draft.append(1, np.append(sent, inputs[0])[None], kind=2))
    work.append(2, kind=2)
    writer = BlockWriter(work)
    writer.add(block, np.array([0, 1]))
    writer.add(block, np.array([4, 2]))
    writer.flush(0)
    work.append(1, np.array([[7, 3]]), kind=2, amount=9)
    assert [work.after.row(op).tolist() for op in range(9)] == [
        [],
        [],
        [1],
        [0],
        [2, 3, 0],
        [2],
        [4],
        [5, 6, 4],
        [7, 3],
    ]
    assert work.column("amount").tolist() == [0, 0, 5, 5, 0, 5, 5, 0, 9]
    assert work.last_ops(range(2, 8)).tolist() == [7]


def test_more_microbatches_add_only_their_hashed_sends_to_the_plan():
    def planned(batch, routing):
        work = ng.Workload(cluster())
        ng.workloads.training(work, **JOB | {"batch": batch})
        return len(make_plan(work, resolve(routing, work.fabric), sharing_model("fair"), 0).stored_rows)

    assert planned(32, "shortest") == planned(16, "shortest")
    # 8 more microbatches, each sent forward and back across 3 boundaries by 4 ranks.
    assert planned(32, "ecmp") - planned(16, "ecmp") == 8 * 2 * 3 * 4


def test_another_fabric_changes_every_copy():
    work, slower = (
        two_jobs(),
        ng.topologies.with_faults(cluster(), slow_links={"fraction": 0.5, "factor": 0.25}, seed=1),
    )
    shared, plain = (ng.simulate(w.on(slower), "ecmp", "fair", engine="compiled") for w in (work, work.expanded()))
    assert shared.makespan == plain.makespan > ng.simulate(work, "ecmp", "fair").makespan


def test_a_run_that_needs_a_row_for_each_op_is_refused_if_they_would_not_fit(monkeypatch):
    work = ng.Workload(cluster())
    ng.workloads.training(work, **JOB | {"batch": 8192})
    monkeypatch.setattr(limits, "available_memory", lambda: 100 * len(work))
    with pytest.raises(ng.NetgraphError, match="a row for each of its"):
        ng.simulate(work, "spray", "fair")
