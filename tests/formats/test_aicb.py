"""Links carry 1 GB/s, so a byte takes a nanosecond."""

import random

import pytest

import netgraph as ng
from netgraph.errors import InputError
from netgraph.formats import read_workload
from netgraph.formats.workload.aicb import ops
from netgraph.formats.workload.aicb.repeats import folded
from tests.formats.workload_fixtures import aicb_row as row
from tests.formats.workload_fixtures import aicb_text
from tests.support import column


def run(folder, text, graph=4, encoding="utf-8", sharing="fair", **options):
    (folder / "job").write_text(text, encoding)
    work = ng.Workload(ng.topologies.fully_connected(graph, 1e9, 0) if isinstance(graph, int) else graph)
    read_workload(work, folder / "job", **options)
    return ng.simulate(work, sharing=sharing)


def ns(result):
    return pytest.approx(result.makespan * 1e9)


def peers(result, rank):
    return {flow["dst"] for flow in result.flows.to_pylist() if flow["src"] == rank}


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"forward": "0 ALLTOALL 800"}, {20}),
        ({"inputs": "0 ALLTOALL 800"}, {20}),
        ({"weights": "0 ALLTOALL 800"}, {17, 19, 23, 25, 27, 29, 31}),
        ({"forward": "0 ALLTOALL_EP 800"}, {17, 19, 23}),
        ({"weights": "0 ALLTOALL_DP_EP 800"}, {29}),
    ],
)
def test_groups_of_rank_21(tmp_path, entry, expected):
    """It is tensor rank 1 of replica 2 in stage 1."""
    assert peers(run(tmp_path, aicb_text([row(**entry)], 2, "ep: 4 pp: 2 all_gpus: 32"), 34), 21) == expected


@pytest.mark.parametrize("detail", ["full", "fluid"])
@pytest.mark.parametrize(("word", "rounds"), [("ALLREDUCE", 6), ("ALLGATHER", 3), ("REDUCESCATTER", 3)])
def test_sizes_are_the_full_buffer(tmp_path, word, rounds, detail):
    result = run(tmp_path, aicb_text([row(f"50 {word} 4000", delay=7)], 4), detail=detail)
    assert (ns(result), result.summary()["bytes"]) == (50 + rounds * 1000 + 7, 4 * rounds * 1000)


def test_only_the_weight_gradients_collective_runs_behind(tmp_path):
    rows = [row("1 NONE 0", "300 NONE 0", "4 NONE 0"), row("10 ALLREDUCE 20", "30 ALLREDUCE 40", "50 ALLREDUCE 1000")]
    started = 1 + 10 + 20 + 30 + 40 + 50
    assert ns(run(tmp_path, aicb_text(rows, 2))) == started + 1000
    # The next pass does its first row, and waits at the second.
    assert ns(run(tmp_path, aicb_text(rows, 2), passes=2)) == 2 * (started + 1000) - 1


def test_a_pipeline_has_its_bubble(tmp_path):
    batch = [row("100 NONE 0", "50 NONE 0", name="a"), row("200 NONE 0", "70 NONE 0", "80 NONE 0", name="b")]
    text = aicb_text([row(name="first"), *batch * 6], 1, "pp: 4 ga: 6 all_gpus: 4 pp_comm 20.0")
    apart, piped = run(tmp_path, text), run(tmp_path, text, pipeline=True)
    assert ns(apart) == 6 * 500
    assert "no bubble" in apart.summary()["notes"][0]
    assert ns(piped) == (6 + 3) * 500 + 2 * 3 * 20
    assert column(piped.flows, "bytes") == [20] * (2 * 3 * 6)


def test_micro_runs_its_sweep_in_turn(tmp_path):
    rows = [row(weights=f"0 ALLTOALL {size}") for size in (400, 800)]
    result = run(tmp_path, "\n".join(["MICRO", "2", *rows]))
    assert ns(result) == 100 + 200
    assert result.summary()["steps"]["aicb/all_to_all of 800"]["bytes"] == 12 * 200


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them(tmp_path, encoding):
    header, rows = "hybrid_transformer model_parallel_NPU_group:4 ", "层 -1 5.0 allreduce 4e3 0 NONE 0 0 NONE 0 0"
    text = "\r\n".join(["", "# mine", header, "", "1", rows, "", ""])
    assert ns(run(tmp_path, text, encoding=encoding)) == 6005


def test_what_is_left_out_is_said(tmp_path):
    result = run(tmp_path, aicb_text([row("5 BROADCAST 64", "0 ALLREDUCE 0")], 4, "checkpoints: 2 0 0 ga: 1"))
    assert (ns(result), len(result.flows)) == (5, 0)
    assert "`checkpoints`" in result.summary()["notes"][0]
    assert "BROADCAST (line 3)" in result.summary()["notes"][1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (aicb_text([row()] * 3).rsplit("layer", 1)[0], r"job:2: the file declares 3 rows and holds 2; it is truncated"),
        (aicb_text([row()]) + row(), r"job:2: the file declares 1 row and holds 2"),
        (aicb_text([row()] * 2)[:-4], r"job:4: a row has 12 columns.*truncated"),
        (aicb_text([row("-5 NONE 0")]), r"job:3: column 3 \(compute ns\) must be a number"),
        (aicb_text([row()], 3), r"job: line 1: 4 GPUs do not divide into tp 3"),
        (aicb_text([row()], 0), r"job:1: `model_parallel_NPU_group` must be"),
        (aicb_text([row()], 1, "all_gpus: 8"), r"job is for 8 ranks, but the topology has only 4"),
        (aicb_text([row()], policy="HYBRID_DLRM"), r"job:1: 'HYBRID_DLRM' is not a policy"),
        ("comm_type,comm_group,comm_group_size,msg_size\n", r"job:1: this is AICB's CSV"),
    ],
)
def test_bad_files(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        run(tmp_path, text)


@pytest.mark.parametrize("seed", range(20))
def test_folding_keeps_every_items_count(seed):
    rng = random.Random(seed)
    block = rng.choices("abc", k=rng.randint(1, 4)) * rng.randint(2, 9) + ["d"]
    items, most = ["x", *block * rng.randint(2, 9), *rng.choices("abcd", k=9)], rng.choice([2, 3, 8, 100])
    kept = folded(items, most)
    assert sorted(items[index] for index, weight in kept for _ in range(weight)) == sorted(items)
    assert len(kept) < len(items)
    assert max(weight for _, weight in kept) <= most


def experts(layers=4, batches=3):
    layer = [
        row("900 ALLGATHER 8000", "900 REDUCESCATTER 8000", delay=9),
        row("1 ALLTOALL_EP 40000", "1 ALLTOALL_EP 40000"),
    ]
    rows = [
        row(weights="1 ALLREDUCE 80000", name="grads"),
        *[row("70 ALLREDUCE 800", name="embed"), *layer * layers] * batches,
    ]
    return aicb_text(rows, 2, "ep: 4")


@pytest.mark.parametrize("fold", [3, True])
def test_a_folded_run_matches_and_sees_a_slow_link(tmp_path, fold):
    graph = ng.topologies.leaf_spine(4, 1, 2, bandwidth=1e9, latency="2 us")
    slowed = ng.topologies.with_faults(graph, slow_links=[["leaf0", "spine0", 0.25]])
    healthy, whole, short = (run(tmp_path, experts(), g, fold=f) for g, f in ((graph, 1), (slowed, 1), (slowed, fold)))
    assert whole.makespan > 2 * healthy.makespan
    assert short.makespan == pytest.approx(whole.makespan, rel=0.01)
    assert column(short.links, "bytes") == column(whole.links, "bytes")
    assert len(short.flows) < len(whole.flows) / 2


def test_only_large_jobs_fold_unasked_and_they_say_so(tmp_path, monkeypatch):
    assert not run(tmp_path, experts(), 8).summary()["notes"]
    monkeypatch.setattr(ops, "FOLD_ABOVE_OPS", 900)
    result = run(tmp_path, experts(), 8)
    assert len(result.flows) + len(result.tasks) < 1000
    assert "`fold: false`" in result.summary()["notes"][0]
