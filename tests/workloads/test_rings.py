import pytest

import netgraph as ng
from tests.support import ENGINES, column, paths_of


@pytest.mark.parametrize("engine", ENGINES)
def test_closed_form(engine):
    work = ng.Workload(ng.topologies.ring(8, "100 GB/s", "1 us"))
    ng.workloads.all_reduce(work, "1 GB")
    result = ng.simulate(work, engine=engine)
    assert result.makespan == pytest.approx(17.514e-3, rel=1e-12)  # 2(P - 1)(L + S / PB) = 14 x (1 us + 1.25 ms)
    assert result.summary()["steps"]["all_reduce"]["busbw"] == pytest.approx(1e9 / 17.514e-3 * 14 / 8)


@pytest.mark.parametrize(("collective", "passes"), [("all_reduce", 2), ("all_gather", 1), ("reduce_scatter", 1)])
@pytest.mark.parametrize("size", [0, 3, 1003])
def test_no_byte_is_lost(collective, passes, size):
    work = ng.Workload(ng.topologies.star(7))
    getattr(ng.workloads, collective)(work, size=size, ranks=[4, 0, 2, 6, 5])
    flows = ng.simulate(work).flows
    assert sum(column(flows, "bytes")) == passes * 4 * size
    assert (column(flows, "src")[:5], column(flows, "dst")[:5]) == ([4, 0, 2, 6, 5], [0, 2, 6, 5, 4])


def test_handles_chain_rank_by_rank():
    work = ng.Workload(ng.topologies.ring(4, "1 GB/s"))
    work.graph.edges[0, 1]["bandwidth"] = "0.1 GB/s"
    done = ng.workloads.all_gather(work, 400, after=work.compute([0, 1, 2, 3], 0))
    work.send([0, 1, 2, 3], [0, 1, 2, 3], 0, after=done)
    # The slow link carries its three chunks until 3000; rank 1 passes on the first two, and rank 2 the first.
    assert column(ng.simulate(work).flows, "ready_ns")[-4:] == [3000, 3000, 2100, 1200]


def test_all_to_all_is_numbered_round_by_round():
    work = ng.Workload(ng.topologies.star(3, "1 GB/s"))
    ng.workloads.all_to_all(work, 300)
    flows = ng.simulate(work).flows
    assert (column(flows, "dst"), column(flows, "finish_ns")) == ([1, 2, 0, 2, 0, 1], [100] * 3 + [200] * 3)


@pytest.mark.parametrize(
    ("kind", "options", "channels"),
    [
        ("all_reduce", {}, 1),
        ("all_reduce", {"algorithm": "direct"}, 1),
        ("all_reduce", {"algorithm": "halving_doubling"}, 1),
        ("all_reduce", {"algorithm": "tree", "chunks": 8}, 2),
        ("broadcast", {"chunks": 8}, 1),
        ("reduce", {"chunks": 8, "channels": 3}, 3),
        ("all_to_all", {"algorithm": "ring", "channels": 2}, 2),
    ],
)
def test_a_channel_keeps_its_path_for_the_whole_collective(kind, options, channels):
    work = ng.Workload(ng.topologies.fat_tree(4))
    getattr(ng.workloads, kind)(work, "1 MB", ranks=[0, 4, 8, 12], **options)  # four paths join any two pods
    result = ng.simulate(work, "ecmp")
    used = set(zip(column(result.flows, "connection"), map(tuple, paths_of(result)), strict=True))
    assert len(used) == len({(channel, path[0], path[-1]) for channel, path in used})
    assert {channel for channel, _ in used} == set(range(channels))


def has_overlap_note(result):
    return any("in_order: true" in note for note in result.summary()["notes"])


def ring_beside_three_flows(sharing, **options):
    work = ng.Workload(ng.topologies.ring(8, "10 GB/s", latency=0))
    work.send([0, 0, 0], 1, "3 MB")
    ng.workloads.all_reduce(work, "16 MB", **options)
    return ng.simulate(work, sharing=sharing)


@pytest.mark.parametrize("options", [{}, {"channels": 2}, {"bidirectional": True}])
def test_messages_that_share_a_link_with_each_other_get_a_note(options):
    assert has_overlap_note(ring_beside_three_flows("fair", **options))


@pytest.mark.parametrize(
    ("sharing", "options"),
    [("fair", {"in_order": True}), ("fair", {"detail": "fluid"}), ("fair", {"lockstep": True}), ("reserve", {})],
)
def test_messages_in_turn_keep_the_shared_link_busy(sharing, options):
    result = ring_beside_three_flows(sharing, **options)
    # The link from 0 to 1 carries 14 messages of 2 MB, and 9 MB more.
    assert (result.makespan, has_overlap_note(result)) == (pytest.approx(37e6 / 10e9), False)


def test_messages_that_follow_each_other_down_a_long_hop_get_no_note():
    work = ng.Workload(ng.topologies.mesh((8,), "1 GB/s", "1 us"))
    ng.workloads.all_gather(work, 800)
    result = ng.simulate(work, sharing="fair")
    # A chunk makes seven hops, one of which may be the seven links back along the line.
    assert (result.makespan, has_overlap_note(result)) == (pytest.approx(13e-6 + 7 * 100e-9), False)


@pytest.mark.parametrize("detail", ["full", "fluid"])
@pytest.mark.parametrize(
    ("sharing", "options", "expected", "is_noted"),
    [
        ("fair", {}, 7 * 7.1e-6, True),  # seven rounds, each as long as the hop back along the line
        ("fair", {"in_order": True}, 7 * 7.1e-6, False),
        ("reserve", {}, 7 * 7.1e-6, False),
        ("fair", {"in_order": False}, 13.7e-6, False),
    ],
)
def test_a_long_hop_gets_a_note_if_the_order_was_not_asked_for(detail, sharing, options, expected, is_noted):
    work = ng.Workload(ng.topologies.mesh((8,), "1 GB/s", "1 us"))
    ng.workloads.all_gather(work, 800, after=work.compute(list(range(8)), 0), detail=detail, **options)
    result = ng.simulate(work, sharing=sharing)
    assert result.makespan == pytest.approx(expected)
    assert any("in_order: false" in note for note in result.summary()["notes"]) == is_noted


@pytest.mark.parametrize("detail", ["full", "fluid"])
@pytest.mark.parametrize(("topology", "is_noted"), [("mesh", True), ("torus", False)])
def test_a_training_step_gets_the_note_on_a_long_hop(detail, topology, is_noted):
    work = ng.Workload(getattr(ng.topologies, topology)((8,), "100 GB/s", "10 us"))
    model = {"layers": 4, "hidden": 64, "heads": 8, "vocab": 256, "sequence": 16}
    ng.workloads.training(work, **model, tp=8, batch=2, flops="100 TFLOPS", hbm_bandwidth="1 TB/s", detail=detail)
    notes = ng.simulate(work, sharing="fair").summary()["notes"]
    assert any("in_order: false" in note for note in notes) == is_noted
