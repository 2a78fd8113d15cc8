"""Links carry 1 GB/s with no latency, so 1,000 bytes take 1 us."""

import gzip
import json
import random
import struct
import tracemalloc

import networkx as nx
import pytest

import netgraph as ng
from netgraph.errors import InputError, LimitError
from netgraph.formats import read_workload
from tests.formats import workload_fixtures as f
from tests.formats.workload_fixtures import collective, compute, field, node, recv, send, write_trace
from tests.support import column


def run(file, graph=None, sharing="fair", **options):
    work = ng.Workload(graph or ng.topologies.fully_connected(4, bandwidth=1e9, latency=0))
    read_workload(work, file, **options)
    return ng.simulate(work, sharing=sharing)


def micros(result):
    return pytest.approx(result.makespan * 1e6)


def pairs(result):
    return set(zip(column(result.flows, "src"), column(result.flows, "dst"), strict=True))


def notes(result):
    return " ".join(result.summary()["notes"])


@pytest.mark.parametrize("name", ["job", "job.", ".", "job.1.et"])
@pytest.mark.parametrize(("metadata", "packed"), [(True, False), (False, False), (True, True)])
def test_a_trace_is_found_by_prefix_folder_or_file(tmp_path, name, metadata, packed):
    ranks = [[compute(0, 5 + rank), collective(1, 4000, [0])] for rank in range(2)]
    write_trace(tmp_path, ranks, metadata=metadata, packed=packed)
    result = ng.run(
        {
            "topology": {"kind": "fully_connected", "n": 2, "bandwidth": 1e9, "latency": 0},
            "workload": [{"kind": "wait", "name": "a", "duration": "1 us"}, {"file": tmp_path / name, "after": "a"}],
        }
    )
    assert micros(result) == 1 + 6 + 2 * 2


def test_ranks_are_numbered_not_spelt_and_can_be_placed(tmp_path):
    prefix = write_trace(tmp_path, [[compute(0, rank + 1)] for rank in range(12)])
    tasks = run(prefix, ng.topologies.ring(20), ranks=list(range(19, 5, -1))).tasks.to_pylist()
    assert {task["node"]: task["finish_ns"] for task in tasks} == {19 - r: 1000 * (r + 1) for r in range(12)}
    with pytest.raises(InputError, match="12 ranks, but the topology has only 4"):
        run(prefix)


def test_a_lone_file_is_told_by_its_content_and_can_be_replicated(tmp_path):
    (tmp_path / "capture.bin").write_bytes(f.encoded([collective(1, 4000)]))
    assert "replicate" in notes(run(tmp_path / "capture.bin"))
    assert micros(run(tmp_path / "capture.bin", replicate=4)) == 6


def test_cpu_gpu_and_communication_overlap_but_each_takes_turns(tmp_path):
    nodes = [
        compute(1, 3),
        compute(2, 3),
        compute(3, 5, is_cpu_op=field(7, 1)),
        collective(4, 4000),
        collective(5, 3000),
    ]
    nodes.append(node(6, f.COLL, micros=1, is_cpu_op=True))  # a wrapper on the host
    result = run(write_trace(tmp_path, [nodes] * 2))
    computes = [task for task in result.tasks.to_pylist() if task["kind"] == "compute" and task["node"] == 0]
    assert sorted(task["finish_ns"] for task in computes) == [3000, 5000, 6000, 6000]
    assert micros(result) == 4 + 3


def test_communication_goes_when_ready_and_then_by_lowest_id(tmp_path):
    # 9 is ready first and lasts until 4 us; by then 3 and 2 are waiting, and 2 goes first.
    sender = [compute(0, 1), compute(1, 1, [0]), send(2, 1, 2000, [1]), send(3, 1, 3000, [0]), send(9, 1, 4000)]
    result = run(write_trace(tmp_path, [sender, [recv(size, 0, size) for size in (2000, 3000, 4000)]]))
    assert {flow["bytes"]: flow["start_ns"] for flow in result.flows.to_pylist()} == {4000: 0, 2000: 4000, 3000: 6000}


def test_messages_meet_by_tag_and_in_order(tmp_path):
    sender = [send(1, 1, 1000, tag=7), send(2, 1, 1000, [1], tag=8), send(3, 1, 1000, [2], tag=7)]
    receiver = [recv(1, 0, 1000, tag=8), compute(2, 10, [1]), recv(3, 0, 1000, [2], tag=7), recv(4, 0, 1000, tag=7)]
    assert micros(run(write_trace(tmp_path, [sender, receiver]))) == 2 + 10


@pytest.mark.parametrize(
    ("kind", "moved"),
    {
        f.ALL_REDUCE: 4 * 6 * 1000,
        f.ALL_GATHER: 4 * 3 * 4000,  # the size is one rank's input
        f.REDUCE_SCATTER: 4 * 3 * 1000,
        f.BLOCK: 4 * 3 * 1000,
        f.ALL_TO_ALL: 4 * 3 * 1000,
        f.BROADCAST: 3 * 4000,
        f.REDUCE: 3 * 4000,
        f.GATHER: 3 * 4000,
        f.SCATTER: 3 * 1000,
        f.BARRIER: 0,
    }.items(),
)
def test_each_collective_moves_its_bytes(tmp_path, kind, moved):
    assert (
        run(write_trace(tmp_path, [[collective(rank, 4000, kind=kind)] for rank in range(4)])).summary()["bytes"]
        == moved
    )


def test_an_all_to_all_may_differ_by_rank(tmp_path):
    prefix = write_trace(tmp_path, [[collective(1, size, kind=f.ALL_TO_ALL)] for size in (2000, 6000)])
    assert sorted(column(run(prefix).flows, "bytes")) == [1000, 3000]


@pytest.mark.parametrize(
    "value",
    [
        field(7, 4000),
        field(13, 4000),
        field(17, 8000),
        b"\xa9\x01" + struct.pack("<Q", 4000),
        b"\x19" + struct.pack("<d", 4000),
    ],
)
def test_a_number_may_have_any_type(tmp_path, value):
    assert micros(run(write_trace(tmp_path, [[collective(1, value)]] * 2))) == 4


def test_control_dependencies_count_only_where_there_are_no_others(tmp_path):
    assert micros(run(write_trace(tmp_path, [[compute(1, 2, is_cpu_op=True), compute(2, 3, ctrl=[1])]]))) == 5
    tangled = [compute(1, 2, ctrl=[2, 99], is_cpu_op=True), compute(2, 3, raw=field(5, 1))]  # unpacked
    assert micros(run(write_trace(tmp_path, [tangled]))) == 5


@pytest.mark.parametrize("source", ["file", "mapping", "metadata"])
def test_groups(tmp_path, source):
    groups = {"1": [2, 0], "2": [1, 3]}
    described = json.dumps([{"pg_name": name, "ranks": ranks} for name, ranks in groups.items()])
    first = [node(0, f.METADATA, raw=field(8, field(1, f"['{described}']")))] * (source == "metadata")
    ranks = [
        [*first, compute(1, 1 + rank), collective(2, 2000, [1], pg_name=["1.0", "2"][rank % 2])] for rank in range(4)
    ]
    (tmp_path / "groups.json").write_text(json.dumps(groups), "utf-16")
    given = {"file": tmp_path / "groups.json", "mapping": {1: [2, 0], 2: [1, 3]}, "metadata": None}[source]
    result = run(write_trace(tmp_path, ranks), groups=given)
    assert pairs(result) == {(0, 2), (2, 0), (1, 3), (3, 1)}
    first_sends = {flow["src"]: flow["start_ns"] for flow in reversed(result.flows.to_pylist())}
    assert first_sends == {rank: 1000 * (1 + rank) for rank in range(4)}


def test_involved_dim_picks_slices_of_the_network(tmp_path):
    prefix = write_trace(tmp_path, [[collective(1, 2000, involved_dim=[False, True, True])]] * 4)
    assert pairs(run(prefix, ng.topologies.product((2, 2), "switch"))) == {(0, 2), (2, 0), (1, 3), (3, 1)}
    assert pairs(run(prefix, ng.topologies.ring(6), shape=[2, 2])) == {(0, 2), (2, 0), (1, 3), (3, 1)}
    with pytest.raises(InputError, match="give `shape`"):
        run(prefix, ng.topologies.ring(6))


def test_durations_scale_or_come_from_a_roofline(tmp_path):
    nodes = [compute(1, 7, num_ops=4000, tensor_size=1000), compute(2, 7, num_ops=1000, tensor_size=3000)]
    prefix = write_trace(tmp_path, [nodes])
    assert micros(run(prefix, time_scale=0.5)) == 7
    assert micros(run(prefix, flops="1 GFLOP/s", hbm_bandwidth="1 GB/s")) == 4 + 3
    with pytest.raises(InputError, match="needs `flops`"):
        run(prefix, roofline=True)
    write_trace(tmp_path, [[compute(1, 0, num_ops=4000), node(2, f.MEM_LOAD, [1], tensor_size=2000)]])
    assert micros(run(prefix)) == 0.002
    assert "`flops`" in notes(run(prefix))
    graph = ng.topologies.ring(2)
    graph.nodes[0].update(flops=1e9, hbm_bandwidth=1e9)
    assert micros(run(prefix, graph)) == 4 + 2


def test_a_given_rate_leaves_a_straggler_its_own(tmp_path):
    prefix = write_trace(tmp_path, [[compute(1, 0, num_ops=4000)]] * 2)
    graph = ng.topologies.ring(4)
    graph.nodes[1]["flops"] = 1e9
    assert micros(run(prefix, graph, flops=4e9, ranks={"count": 2})) == 4


@pytest.mark.parametrize("options", [{"algorithm": "direct"}, {"algorithm": "tree"}, {"detail": "fluid"}, {}])
def test_imported_collectives_are_ours(tmp_path, options):
    graph = ng.topologies.mesh((2, 2), latency="1 us")
    work = ng.Workload(graph)
    first = ng.workloads.all_reduce(work, 10**6, ranks=[0, 1, 2, 3], **options)
    late = work.compute([0, 1, 2, 3], [1e-6, 2e-6, 3e-6, 4e-6], after=first)
    ng.workloads.all_reduce(work, 10**6, ranks=[0, 1, 2, 3], after=late, **options)
    ranks = [[collective(1, 10**6), compute(2, 1 + rank, [1]), collective(3, 10**6, [2])] for rank in range(4)]
    prefix = write_trace(tmp_path, ranks)
    assert run(prefix, graph, **options).makespan == pytest.approx(ng.simulate(work, sharing="fair").makespan)


def test_named_hardware_defaults_to_nccl(tmp_path):
    graph, prefix = ng.topologies.dgx_h100(2), write_trace(tmp_path, [[collective(1, 10**8)]] * 16)
    work = ng.Workload(graph)
    ng.workloads.all_reduce(work, 10**8, algorithm="nccl")
    assert run(prefix, graph).makespan == pytest.approx(ng.simulate(work).makespan)
    assert run(prefix, graph, algorithm="ring").makespan != pytest.approx(ng.simulate(work).makespan)


def test_an_algorithm_is_never_swapped_in_silence(tmp_path):
    prefix = write_trace(tmp_path, [[collective(1, 4000), collective(2, 4000, kind=f.ALL_GATHER)]] * 4)
    assert "tree has no all_gather" in notes(run(prefix, algorithm="tree"))
    assert micros(run(prefix, algorithm={"all_gather": "direct"})) == 6 + 4
    write_trace(tmp_path, [[collective(2, 4000, kind=f.ALL_GATHER)]] * 4)
    with pytest.raises(InputError, match="does none of"):
        run(prefix, algorithm="tree")


def test_independent_collectives_in_conflicting_orders_run_with_a_note(tmp_path):
    ranks = [[collective(1, 2000, pg_name=a), collective(2, 2000, pg_name=b)] for a, b in ("12", "21")]
    result = run(write_trace(tmp_path, ranks), groups={1: [0, 1], 2: [0, 1]})
    assert micros(result) == 4
    assert "conflicting orders" in notes(result)


@pytest.mark.parametrize("seed", range(10))
def test_a_random_job_takes_its_longest_path(tmp_path, seed):
    """Each rank is one chain, with ids and records shuffled. An all-reduce of one fluid ring is a barrier."""
    rng = random.Random(seed)
    ids = [rng.sample(range(1000), 100) for _ in range(4)]
    ranks, clocks = [[] for _ in range(4)], [0] * 4

    def add(rank, make, *values):
        count = len(ranks[rank])
        ranks[rank].append(make(ids[rank][count], *values, ids[rank][max(count - 40, 0) : count]))

    for _ in range(60):
        (a, b), time, action = rng.sample(range(4), 2), rng.randint(1, 9), rng.random()
        if action < 0.5:
            add(a, compute, time)
            clocks[a] += time
        elif action < 0.9:
            add(a, send, b, time * 1000)
            add(b, recv, a, time * 1000)
            clocks[a] += time
            clocks[b] = max(clocks[a], clocks[b])
        else:
            for rank in range(4):
                add(rank, collective, time * 4000)
            clocks = [max(clocks) + 6 * time] * 4
    prefix = write_trace(tmp_path, [rng.sample(nodes, len(nodes)) for nodes in ranks])
    assert micros(run(prefix, nx.DiGraph(ng.topologies.fully_connected(4, 1e9, 0)), detail="fluid")) == max(clocks)


IDLE = [compute(1, 1)]


@pytest.mark.parametrize(
    ("ranks", "message"),
    [
        ([[send(4, 1, 10)], IDLE], r"job.0.et: node 4 is an unmatched send"),
        ([IDLE, [recv(4, 0, 10)]], r"job.1.et: node 4 is an unmatched recv"),
        ([[send(4, 1, 10)], [recv(4, 0, 11)]], r"job.0.et: node 4 is an unmatched send.* 10 bytes"),
        ([[send(4, 2, 10)], IDLE], r"node 4 is an unmatched send: its peer is rank 2"),
        ([[node(4, f.SEND, comm_size=1)], IDLE], r"node 4 .*no `comm_dst`.*PyTorch"),
        ([[collective(4, 8, name="grads")], IDLE], r"job.0.et: node 4 \('grads'\) .* rank 1 never joins.*job.1.et"),
        ([[collective(4, 8)], [collective(4, 16)]], r"never joins.*instead has the all_reduce of 16 bytes"),
        ([[collective(4, 8, pg_name="5")]], r"node 4 .*group '5', which is not defined; give `groups`"),
        ([[collective(4, 8, kind=11)]], r"node 4 has a `comm_type` that Chakra lacks"),
        ([[collective(4, -8)]], r"node 4 has a `comm_size` of -8"),
        ([[compute(1, 1, [2]), compute(2, 1, [3]), compute(3, 1, [2])]], r"job.0.et: node 2 is in a dependency cycle"),
        ([[recv(1, 1 - r, 8), send(2, 1 - r, 8, [1])] for r in (0, 1)], r"cycle.*node 1 of rank 0, node 2 of rank 1"),
        ([[collective(1, a), collective(2, b, [1])] for a, b in ((8, 16), (16, 8))], r"dependency cycle"),
        ([[compute(1, 1, [7])]], r"job.0.et: node 1 depends on node 7, which is not in the file"),
        ([IDLE * 2], r"two nodes have the id 1"),
        ([[compute(1, 2**63)]], r"node 1 lasts past the clock"),
        ([[node(1, 8)]], r"node 1 has type 8.*LLMServingSim"),
        ([[node(1, 5, micros=3)]], r"node 1 .*no `comm_size`.*foreign dialect"),
        ([[node(1, 6, raw=field(18, 1024))]], r"node 1 .*early 2023"),
        ([[node(1, 3, micros=2)]], r"node 1 .*early 2023"),
        ([[*IDLE, b"\x12\x30ab", compute(3, 1)]], r"job.0.et: record 3 is corrupt"),
        ([[]], r"no nodes"),
    ],
)
def test_what_would_hang_is_refused_with_file_place_and_cause(tmp_path, ranks, message):
    with pytest.raises(InputError, match=message):
        run(write_trace(tmp_path, ranks))


def test_missing_and_ambiguous_files(tmp_path):
    write_trace(tmp_path, [[collective(1, 8, pg_name="1")]] * 3)
    with pytest.raises(InputError, match="rank 3 of group '1' never joins"):
        run(tmp_path, groups={1: [0, 1, 2, 3]})
    assert "on the first 3 of 4" in notes(run(tmp_path, groups={1: [0, 1, 2]}))
    (tmp_path / "twice.json").write_text('{"1": [0, 1, 2], "1.0": [0]}')
    with pytest.raises(InputError, match=r"twice.json: group '1' is defined twice"):
        run(tmp_path, groups=tmp_path / "twice.json")
    (tmp_path / "job.1.et").unlink()
    with pytest.raises(InputError, match=r"job.1.et: the file of rank 1 is missing"):
        run(tmp_path)
    write_trace(tmp_path, [IDLE], prefix="other")
    with pytest.raises(InputError, match=r"several Chakra traces.*job, other"):
        run(tmp_path)
    with pytest.raises(InputError, match="no such file"):
        run(tmp_path / "jab")


@pytest.mark.parametrize("packed", [False, True])
def test_a_cut_file_is_called_truncated(tmp_path, packed):
    write_trace(tmp_path, [[compute(id, 1, name="layer") for id in range(9)]], packed=packed)
    (tmp_path / "job.0.et").write_bytes((tmp_path / "job.0.et").read_bytes()[:-3])
    with pytest.raises(InputError, match=r"job.0.et: the file is truncated"):
        run(tmp_path)


def test_records_may_straddle_the_blocks_that_are_read(tmp_path):
    nodes = [compute(id, 1, [id - 1][:id], name="x" * 150) for id in range(17_000)]
    work = ng.Workload(ng.topologies.ring(2))
    read_workload(work, write_trace(tmp_path, [nodes], packed=True))
    assert work.column("amount").sum() == 17_000 * 10**6
    assert work.after.values.tolist() == list(range(16_999))


@pytest.mark.parametrize(
    ("start", "filler", "error"),
    [
        (b"", b"\0", InputError),  # endless empty nodes
        (f.varint(2**40), b"\0", LimitError),  # one endless record
        (f.varint(2**26), b"\0", LimitError),
    ],
)
def test_a_gzip_bomb_is_refused_in_little_memory(tmp_path, start, filler, error):
    (tmp_path / "job.0.et").write_bytes(gzip.compress(start) + gzip.compress(filler * 2**22) * 1000)
    tracemalloc.start()
    try:
        with pytest.raises(error, match=r"job\.0\.et"):
            run(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 60e6
    finally:
        tracemalloc.stop()


def launched(streams):
    """As the PyTorch converter writes a compute, an all-reduce and a compute: each waits only for its launch."""
    hosts = [compute(id, 1, [id - 2] if id else [], is_cpu_op=True) for id in (0, 2, 4)]
    kernels = [compute(1, 10, [0], stream=streams[0]), collective(3, 100_000, [2], stream=streams[1])]
    return [*hosts, *kernels, compute(5, 10, [4], stream=streams[2])]


@pytest.mark.parametrize("speed", [1, 10])
def test_the_kernels_of_a_stream_run_in_order(tmp_path, speed):
    graph = ng.topologies.fully_connected(2, bandwidth=speed * 1e9)
    result = run(write_trace(tmp_path, [launched([7, 7, 7])] * 2), graph)
    assert micros(result) == 1 + 10 + 100 / speed + 10 and not notes(result)


def test_a_collective_that_nothing_waits_for_is_noted(tmp_path):
    result = run(write_trace(tmp_path, [launched([7, 20, 7])] * 2))
    assert micros(result) == 2 + 100 and "does not say which kernels wait for 2 of its" in notes(result)


def test_sends_and_collectives_alike_get_the_priority_of_their_step(tmp_path):
    trace = write_trace(
        tmp_path, [[collective(0, 4000), send(1, 1, 1000, [0])], [collective(0, 4000), recv(1, 0, 1000, [0])]]
    )
    work = ng.Workload(ng.topologies.fully_connected(2, bandwidth=1e9, latency=0))
    work.send(0, 1, "1 MB")
    read_workload(work, trace, weight=3, priority=1)
    flows = ng.simulate(work, sharing="fair").flows[1:]
    assert max(column(flows, "finish_ns")) == 2 * 2000 + 1000  # as if the other flow were not there
    assert set(column(flows, "weight")) == {3}


@pytest.mark.parametrize(
    ("work_us", "options", "is_noted"),
    [(1, {}, True), (1, {"in_order": True}, False), (1, {"in_order": False}, False), (2000, {}, False)],
)
def test_small_rings_get_a_note_if_together_they_lose_much_to_a_long_hop(tmp_path, work_us, options, is_noted):
    # On a line of 8 the hops take 1.75 us on average and 7 us at most, so each all-reduce loses 14 x 5.25 us.
    # One is less than a tenth of the run, and all twenty are more, unless the ranks compute for 2 ms between them.
    nodes = [compute(0, work_us)]
    for turn in range(1, 40, 2):
        nodes += [collective(turn, 800, [turn - 1]), compute(turn + 1, work_us, [turn])]
    line = ng.topologies.mesh((8,), "1 GB/s", "1 us")
    result = run(write_trace(tmp_path, [nodes] * 8), line, algorithm={"kind": "ring", **options})
    assert ("in_order: false" in notes(result)) == is_noted
