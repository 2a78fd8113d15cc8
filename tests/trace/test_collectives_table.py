"""`collectives.parquet` and the flows' `collective_id`. Plain links carry 1 GB/s, so a byte takes 1 ns."""

from collections import Counter, defaultdict

import networkx as nx
import numpy as np
import pytest
import simpy

import netgraph as ng
from netgraph.formats import read_workload
from netgraph.workloads.collectives.algorithm import ALGORITHMS, CollectiveRequest
from netgraph.workloads.collectives.dispatch import add_collective
from tests.formats import workload_fixtures as files
from tests.support import assert_engines_agree, column

MODEL = {"layers": 4, "hidden": 512, "heads": 8}


def plain(ranks=4):
    return ng.Workload(ng.topologies.fully_connected(ranks, bandwidth=1e9, latency=0))


def rows(result, *names):
    return [tuple(row.values()) for row in result.table("collectives", names).to_pylist()]


def flows_by_collective(result):
    found = defaultdict(list)
    for flow in result.flows.to_pylist():
        found[flow["collective_id"]].append(flow)
    return found


def with_flows(result):
    """Each collective and its flows, which must be of its step, within its times and among its ranks."""
    flows = flows_by_collective(result)
    for number, row in enumerate(result.table("collectives").to_pylist()):
        own = flows[number]
        assert row["collective_id"] == number
        assert {flow["step"] for flow in own} == {row["step"]}
        assert all(row["ready_ns"] <= flow["ready_ns"] <= flow["finish_ns"] <= row["finish_ns"] for flow in own)
        assert len({flow[end] for flow in own for end in ("src", "dst")}) == row["ranks"]
        yield row, own


def test_a_row_for_each_collective_and_null_for_other_flows(tmp_path):
    work = plain()
    first = ng.workloads.all_reduce(work, 4000, name="sum", after=work.send(0, 1, 500))
    ng.workloads.all_to_all(work, [[0, 300], [100, 0]], ranks=[2, 3], after=first)
    ng.workloads.barrier(work, ranks=[1], at="1 us")
    work.send(0, 1, 1, after=first)
    result = assert_engines_agree(work.on(work.graph.copy()), "fair")
    for found in (result, ng.load(result.write(tmp_path / "out"))):
        assert rows(found, "step", "kind", "algorithm", "size", "ranks", "ready_ns", "finish_ns") == [
            ("sum", "all_reduce", "ring", 4000, 4, 500, 6500),
            ("all_to_all", "all_to_all", "direct", 200, 2, 6500, 6800),
            ("barrier", "barrier", "halving_doubling", 0, 1, 1000, 1000),
        ]
        assert rows(found, "repeats", "layer", "microbatch") == [(1, None, None)] * 3
        assert column(found.flows, "collective_id") == [None, *[0] * 24, 1, 1, None]


def test_a_run_without_collectives_has_no_table(tmp_path):
    work = plain()
    work.send(0, 1, 1)
    loaded = ng.load(ng.simulate(work).write(tmp_path / "out"))
    assert loaded.table_names == ["flows", "tasks", "routes", "links", "nodes"]
    assert column(loaded.flows, "collective_id") == [None]


@pytest.mark.parametrize("fluid", [False, True])
@pytest.mark.parametrize(
    "algorithm", ["ring", "direct", "halving_doubling", "tree", "hierarchical", "nccl", "astra", "deepep"]
)
def test_groups_added_at_once_have_the_rows_and_flows_of_groups_added_singly(algorithm, fluid):
    graph = ng.topologies.gpu_like(3, 4, gpu="H100")
    graph.graph |= {"shape": [4, 3], "astra_system": {"endpoint_delay": "1 us"}}
    groups, options = (
        np.array([[4, 5, 8, 9], [0, 1, 2, 3], [6, 7, 10, 11]]),
        {"top_k": 2} if algorithm == "deepep" else {},
    )
    for kind in sorted({"all_reduce", "all_to_all", "send_recv"} & set(ALGORITHMS.entries[algorithm].kinds)):
        found = []
        for batches in ([slice(0, 3)], [slice(0, 1), slice(1, 2), slice(2, 3)]):
            work = ng.Workload(graph)
            entries = work.compute(groups.ravel(), np.arange(12) % 5 * 1e-6).reshape(groups.shape)
            for batch in batches:
                request = CollectiveRequest(work, kind, groups[batch], 4_000_000, entries[batch], fluid)
                add_collective(request, algorithm, **options)
            result = ng.simulate(work, sharing="ideal", engine="simpy")
            nodes = [{flow["src"] for flow in own} | {flow["dst"] for flow in own} for _, own in with_flows(result)]
            assert nodes == list(map(set, groups.tolist()))
            assert None not in flows_by_collective(result)
            found.append(result.table("collectives").to_pylist())
        assert found[0] == found[1]


def test_nccl_names_what_it_picked_for_each_group():
    work, groups = ng.Workload(ng.topologies.gpu_like(5, gpu="H100")), [[0, 1, 2, 3], [8, 16, 24, 32]]
    add_collective(CollectiveRequest(work, "all_reduce", np.array(groups), 2**20), "nccl")
    for ranks, name in zip(groups, ("inside", "across"), strict=True):
        ng.workloads.all_reduce(work, 2**20, ranks=ranks, algorithm="nccl", name=name)
    result = ng.simulate(work)
    inside, across = (result.summary()["steps"][name]["algorithm"] for name in ("inside", "across"))
    assert inside != across
    assert column(result.table("collectives"), "algorithm") == [inside, across] * 2


@pytest.mark.parametrize("sharing", ["reserve", "fair"])
def test_every_part_of_a_split_transfer_has_the_id(sharing):
    work = ng.Workload(ng.topologies.mesh((3, 3), bandwidth=1e9))
    sent = work.send(0, 8, 1000)
    ng.workloads.all_gather(
        work, 8000, ranks=[0, 8], after=ng.workloads.all_reduce(work, 4000, ranks=[2, 6], after=sent)
    )
    result = ng.simulate(work, "spray", sharing)
    assert max(column(result.flows, "part")) > 0
    assert [sum(flow["bytes"] for flow in own) for _, own in with_flows(result)] == [8000, 8000]
    assert sum(flow["bytes"] for flow in flows_by_collective(result)[None]) == 1000


def trained(**options):
    work = ng.Workload(ng.topologies.dgx_a100(nodes=1))
    ng.workloads.training(work, **MODEL | options)
    return ng.simulate(work, sharing="fair", engine="simpy")


@pytest.mark.parametrize("interleave", [1, 2])
def test_training_has_four_tensor_all_reduces_for_each_layer_microbatch_and_replica(interleave):
    """Megatron-LM sums twice going forward and twice going back, and once each for the embedding and the output."""
    result = trained(tp=2, pp=2, batch=8, interleave=interleave, fold=False, algorithm="ring")
    tensor, data = Counter(), []
    for row, own in with_flows(result):
        if row["step"].endswith("/tp"):
            tensor[row["layer"], row["microbatch"]] += 1
            assert sum(flow["bytes"] for flow in own) == 2 * row["size"]
            assert row["layer"] is None or row["step"] == f"training/stage{row['layer'] * interleave // 2 % 2}/tp"
        elif row["step"].endswith("/dp"):
            data.append((row["kind"], row["layer"], row["microbatch"]))
    assert tensor == {(layer, batch): 4 if layer is None else 8 for layer in (None, 0, 1, 2, 3) for batch in range(4)}
    assert data == [("all_reduce", None, None)] * 4
    assert {flow["step"][-3:] for flow in flows_by_collective(result)[None]} == {"/pp"}


def test_layers_are_in_the_order_of_the_passes():
    found = rows(trained(tp=8, batch=2, fold=False), "ready_ns", "microbatch", "layer")
    forward = [0, 0, 1, 1, 2, 2, 3, 3]
    one_microbatch = [None, *forward, None, *reversed(forward)]
    assert [row[1:] for row in sorted(found)] == [(batch, layer) for batch in (0, 1) for layer in one_microbatch]


def test_a_folded_collective_has_a_layer_only_if_all_its_repeats_have_that_one():
    result = trained(tp=2, pp=3, batch=1, tp_overlap=False, algorithm="ring")
    found = defaultdict(list)
    for row, own in with_flows(result):
        if row["step"].endswith("/tp"):
            assert sum(flow["bytes"] for flow in own) == 2 * row["size"] * row["repeats"]
            found[row["step"]].append((row["repeats"], row["layer"]))
    # The stages hold 1, 2 and 1 layers. The embedding adds a sum going forward, and the output layer one going back.
    assert list(found.values()) == [[(3, None), (2, 0)], [(4, None), (4, None)], [(2, 3), (3, None)]]


@pytest.mark.parametrize(("zero", "gathers"), [(1, {0: 1}), (3, {0: 2, 1: 2})])
def test_weights_that_are_fetched_ahead_have_their_own_layer(zero, gathers):
    result = trained(pp=2, interleave=2, batch=8, zero=zero, overlap=True, gather_overlap=True)
    found = Counter(row[1:] for row in rows(result, "kind", "layer", "microbatch") if row[0] == "all_gather")
    expected = {(layer, batch): count for layer in range(4) for batch, count in gathers.items()}
    assert {key: count for key, count in found.items() if key[0] is not None} == expected


def test_passes_that_overlap_keep_their_own_microbatches():
    model = MODEL | {"experts": 8, "top_k": 2}
    work = ng.Workload(ng.topologies.dgx_a100(nodes=1))
    ng.workloads.training(work, model, pp=2, ep=4, batch=16, ep_overlap=True)
    found = Counter(
        (row["layer"], row["microbatch"]) for row, _ in with_flows(ng.simulate(work)) if row["kind"] == "all_to_all"
    )
    assert found == {(layer, batch): 4 for layer in range(4) for batch in range(4)}


@pytest.mark.parametrize(("fold", "repeats"), [(False, [1, 1, 1]), (True, [3])])
@pytest.mark.parametrize("algorithm", ["ring", "halving_doubling"])
def test_aicb(tmp_path, algorithm, fold, repeats):
    """Two ranks take 2 rounds of 400 ns, and then the row's 50 ns pass."""
    (tmp_path / "job").write_text(files.aicb_text([files.aicb_row("0 ALLREDUCE 800", delay=50)] * 3, tp=2))
    work = plain()
    read_workload(work, tmp_path / "job", fold=fold, algorithm=algorithm)
    found = [
        (row["step"], row["size"], row["repeats"], row["finish_ns"] - row["ready_ns"])
        for row, _ in with_flows(ng.simulate(work))
    ]
    assert found == [("aicb/tp_all_reduce", 800, count, 850 * count) for count in repeats for _ in range(2)]


def test_chakra_and_msccl(tmp_path):
    nodes = [
        files.compute(0, 1),
        files.collective(1, 4000, [0]),
        files.collective(2, 500, [1], files.ALL_GATHER),
        files.collective(3, 4000, [2]),
    ]
    (tmp_path / "ring.xml").write_text(files.msccl_ring(4))
    work = plain()
    read_workload(work, tmp_path / "ring.xml", size=400)
    read_workload(work, files.write_trace(tmp_path, [nodes] * 4))
    result = ng.simulate(work)
    assert [len(own) for _, own in with_flows(result)] == [24, 24, 12, 24]
    assert rows(result, "kind", "algorithm", "size", "ready_ns", "finish_ns") == [
        ("all_reduce", "mine", 400, 0, 600),
        ("all_reduce", "ring", 4000, 1000, 7000),
        ("all_gather", "ring", 2000, 7000, 8500),
        ("all_reduce", "ring", 4000, 8500, 14500),
    ]


def test_a_network_numbers_the_collectives_of_all_its_workloads():
    work = plain()
    ng.workloads.all_gather(work, 4000)
    net = ng.Network(simpy.Environment(), work.graph)
    for event in (lambda: net.start(work), lambda: net.send(0, 1, 100), lambda: net.start(work)):
        net.env.run(event())
    net.env.run(net.start(ng.Workload(nx.DiGraph(work.graph))))
    assert rows(net.result(), "ready_ns", "finish_ns") == [(0, 3000), (3100, 6100)]
    assert column(net.result().flows, "collective_id") == [*[0] * 12, None, *[1] * 12]


def test_crossings_of_a_bus_move_no_flow_to_another_collective():
    found = []
    for bus in (None, {"latency": 100, "overhead": 20, "gap": 50, "gap_per_byte": 0.5}):
        work = ng.Workload(ng.topologies.dgx_a100(nodes=1))
        ng.devices.add_endpoints(work, bus=bus)
        ng.workloads.training(work, **MODEL, tp=2, pp=2, batch=4, algorithm="ring", detail="full")
        result = ng.simulate(work)
        found.append([[(flow["src"], flow["bytes"]) for flow in own] for _, own in with_flows(result)])
    assert "bus_transfers" in result.table_names
    assert found[0] == found[1]
