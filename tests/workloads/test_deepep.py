import numpy as np
import pytest

import netgraph as ng
from netgraph.topologies import gpu_like
from tests.support import sample
from validation import deepep

TOKENS, TOKEN_BYTES = 4096, 14336
V3 = {"top_k": 8, "experts": 256, "max_servers": 4}


def build(graph, size=None, **options):
    work = ng.Workload(graph)
    size = TOKENS * options["top_k"] * TOKEN_BYTES if size is None else size
    ng.workloads.all_to_all(work, size, algorithm="deepep", **options)
    return work


def sent(graph, size=None, **options):
    """Bytes by source and destination, and which of the pairs are in different servers."""
    flows = ng.simulate(build(graph, size, **options)).flows
    server = np.array([server for _, server in graph.nodes(data="server") if server is not None])
    matrix = np.zeros((len(server), len(server)))
    np.add.at(matrix, (flows["src"].to_numpy(), flows["dst"].to_numpy()), flows["bytes"].to_numpy())
    return matrix, server[:, None] != server


def drawn_copies(servers, top_k, experts, max_servers):
    """The servers and the GPUs that a token goes to, on average, by drawing scores and gating as DeepSeek-V3 does."""
    scores = np.random.default_rng(0).random((8000, servers, experts // servers))
    worse = np.argsort(-scores.max(axis=2), axis=1)[:, max_servers:]
    scores[np.arange(len(scores))[:, None], worse] = 0
    picks = np.sort(np.argsort(-scores.reshape(len(scores), -1), axis=1)[:, :top_k], axis=1)
    return [1 + (np.diff(picks // (experts // count)) > 0).sum(axis=1).mean() for count in (servers, servers * 8)]


@pytest.mark.parametrize(
    ("servers", "top_k", "experts", "limit"), [(2, 8, 256, 4), (8, 8, 256, 4), (8, 8, 128, 8), (4, 2, 32, 1)]
)
def test_bytes_are_those_of_a_drawn_routing(servers, top_k, experts, limit):
    matrix, remote = sent(gpu_like(servers, gpu="H800"), top_k=top_k, experts=experts, max_servers=limit)
    to_servers, to_gpus = np.array(drawn_copies(servers, top_k, experts, limit)) * TOKENS * TOKEN_BYTES
    assert (matrix * remote).sum(axis=1) == pytest.approx(to_servers * (servers - 1) / servers, rel=0.01)
    assert (matrix * ~remote).sum(axis=0) == pytest.approx(to_gpus * 7 / 8, rel=0.03)
    src, dst = np.nonzero(matrix * remote)
    assert (src % 8 == dst % 8).all()


def test_published_timings_are_matched():
    sample("training/deepep.csv")
    errors = [abs(case.simulated() / case.seconds - 1) for case in deepep.read_cases()]
    assert len(errors) == 20
    assert max(errors) < 0.15


def test_the_fit_recovers_the_constants_of_made_up_timings(tmp_path, monkeypatch):
    """At low latency no copy is saved, so 7 of a token's 8 cross the H800's 200 GB/s of NVLink."""
    lines = [f"low latency,combine,8,{n},{40 + n * 7 * TOKEN_BYTES / (0.6 * 200e3)}" for n in (16, 128, 1024)]
    monkeypatch.setattr(deepep, "MEASURED", tmp_path / "deepep.csv")
    deepep.MEASURED.write_text("\n".join(["kernel,phase,ep,tokens,measured_us", *lines]))
    found = deepep.fit_constants(deepep.read_cases())
    assert found == pytest.approx({"deepep_launch": 40e-6, "deepep_efficiency": 0.6})


def test_only_dispatch_is_8_bit():
    graph = gpu_like(2, gpu="H800")
    wide, narrow, back = (
        sent(graph, **V3, **options)[0].sum() for options in ({}, {"fp8": True}, {"fp8": True, "phase": "combine"})
    )
    assert narrow / wide == pytest.approx((7168 + 56 * 4) / TOKEN_BYTES)
    assert back == wide


def test_combine_retraces_an_uneven_dispatch():
    graph, sizes = gpu_like(3, 4, gpu="H800"), np.random.default_rng(0).integers(0, 10**7, (12, 12))
    there, _ = sent(graph, sizes, top_k=4)
    back, _ = sent(graph, sizes.T, top_k=4, phase="combine")
    assert (back == there.T).all()


def test_with_one_expert_a_token_nothing_is_saved():
    sizes = np.random.default_rng(1).integers(0, 10**7, (12, 12))
    matrix, remote = sent(gpu_like(3, 4, gpu="H800"), sizes, top_k=1)
    assert (matrix * remote).sum(axis=1) == pytest.approx((sizes * remote).sum(axis=1))
    assert (sent(gpu_like(3, 4, gpu="H800"), sizes, top_k=8, low_latency=True)[0] == sizes * (1 - np.eye(12))).all()


def test_merging_flows_changes_no_time():
    graph = gpu_like(8, gpu="H800", fabric="rail")
    even = build(graph, 64 * 10**7, **V3)
    nearly = build(graph, 10**7 + 10 * np.random.default_rng(0).permutation(64 * 64).reshape(64, 64) // 1000, **V3)
    assert (len(even), len(nearly)) == (64 * 2 + 2, 64 * 14 + 2)
    assert ng.simulate(even).makespan == pytest.approx(ng.simulate(nearly).makespan, rel=1e-4)


def test_flows_between_leaves_feel_the_uplinks():
    def seconds(ratio):
        graph = gpu_like(8, gpu="H800", fabric="fat_tree", oversubscription=ratio, nics_per_leaf=32)
        return ng.simulate(build(graph, **V3), "spray").makespan

    # Four of a GPU's seven peers are under the other leaf.
    assert seconds(8) / seconds(1) == pytest.approx(8 * 4 / 7, rel=0.02)


def test_it_is_timed_again_on_another_graph():
    slow = gpu_like(4, gpu="H800", transport="efa")
    moved = ng.simulate(build(gpu_like(4, gpu="H800"), **V3).on(slow))
    assert (moved.makespan, moved.summary()["notes"]) == (ng.simulate(build(slow, **V3)).makespan, [])
    moved = ng.simulate(build(slow, **V3).on(gpu_like(4, gpu="H800", fabric="fat_tree")))
    assert "build the workload again" in moved.summary()["notes"][-1]


@pytest.mark.parametrize("ranks", [[5], [0, 9], [17, 0, 1, 9, 2, 3], list(range(11))])
def test_any_group(ranks):
    result = ng.simulate(build(gpu_like(3, gpu="H100", nics_per_node=4, fabric="rail"), ranks=ranks, **V3))
    assert set(result.flows["dst"].to_pylist()) == (set(ranks) if len(ranks) > 1 else set())


@pytest.mark.parametrize(
    ("gpu", "options", "message"),
    [
        ("H800", {}, "top_k"),
        ("A100", {"top_k": 2, "fp8": True}, "A100 has no FP8"),
        ("H800", {"top_k": 8, "experts": 4}, "experts"),
        ("H800", {"top_k": 8, "experts": 16, "max_servers": 1}, "hold 4 of the 16 experts"),
        ("H800", {"top_k": 8, "phase": "back"}, "dispatch"),
    ],
)
def test_bad_options(gpu, options, message):
    with pytest.raises(ng.NetgraphError, match=message):
        build(gpu_like(4, gpu=gpu), 1000, **options)
