import numpy as np
import pytest

import netgraph as ng
from netgraph import topologies as t

MESH = t.mesh((8, 8), 1e9)


def traffic(graph=MESH, *args, **options):
    work = ng.Workload(graph)
    ng.workloads.traffic(work, *args, **options)
    return work


def pairs(work):
    return list(zip(work.column("src").tolist(), work.column("dst").tolist(), strict=True))


@pytest.mark.parametrize(
    ("pattern", "rule"),
    [
        ("transpose", lambda s: s % 8 * 8 + s // 8),
        ("bit-complement", lambda s: s ^ 63),
        ("Bit Reverse", lambda s: int(f"{s:06b}"[::-1], 2)),
        ("shuffle", lambda s: int(f"{s:06b}"[1:] + f"{s:06b}"[0], 2)),
        ("tornado", lambda s: s // 8 * 8 + (s + 3) % 8),
        ("neighbor", lambda s: s // 8 * 8 + (s + 1) % 8),
    ],
)
def test_permutations(pattern, rule):
    expected = [(src, rule(src)) for src in range(64)]
    assert pairs(traffic(MESH, pattern, flows=2)) == expected * 2
    assert pairs(traffic(t.star(64), pattern, shape=[8, 8])) == expected


@pytest.mark.parametrize(("pattern", "load"), [("uniform", 2), ("transpose", 7), ("bit_complement", 4), ("tornado", 3)])
def test_channel_loads_of_dimension_order(pattern, load):
    result = ng.simulate(traffic(MESH, pattern, 6400, exact=True), sharing="ideal")
    assert max(result.links["bytes"].to_pylist()) == load * 6400


def test_random_patterns():
    src, dst = zip(*pairs(traffic(MESH, "permutation")), strict=True)
    assert sorted(dst) == list(src) and all(a != b for a, b in zip(src, dst, strict=True))
    assert pairs(traffic(seed=1)) == pairs(traffic(seed=1)) != pairs(traffic(seed=2))
    assert pairs(traffic(MESH, "incast", dst=[1, 1])) == [(src, 9) for src in range(64) if src != 9]
    hot = traffic(MESH, "hotspot", hotspots=[3, 4], fraction=0.5, flows=500).column("dst")
    assert np.mean(hot == 3) == pytest.approx(0.25 + 0.5 / 64, abs=0.01)


def test_exact_parts_add_up():
    work = traffic(t.ring(7), "hotspot", 1000, exact=True)
    assert np.bincount(work.column("src"), work.column("amount")).tolist() == [1000] * 7


@pytest.mark.parametrize(
    "text",
    [
        "0,1 kB,0\n0,0,2000\n5,0,0",
        "# by source\n0\t1 kB\t0\t\n\n0\t0\t2000\n5\t0\t0\n",
        "0;\t1 kB;\t0\n0;\t0;\t2000\n5;\t0;\t0\n;;\n",
        " 0  1 kB  0\n 0  0  2000\n 5  0  0  # the last\n",
        '"0"|"1 kB"|"0"\n0|0|2000\n5|0|0',
    ],
)
def test_a_matrix_file_has_the_delimiters_of_a_table(tmp_path, text):
    (tmp_path / "m.txt").write_text(text)
    work = traffic(t.ring(3), matrix=tmp_path / "m.txt")
    assert (pairs(work), work.column("amount").tolist()) == ([(0, 1), (1, 2), (2, 0)], [1000, 2000, 5])


def test_a_matrix(tmp_path):
    (tmp_path / "m.csv").write_text("0;1 kB;0\r\n0;0;2000\r\n5;0;0\r\n")
    for matrix in (tmp_path / "m.csv", np.array([[0, 1000, 0], [0, 0, 2000], [5, 0, 0]])):
        work = traffic(t.ring(3), matrix=matrix)
        assert (pairs(work), work.column("amount").tolist()) == ([(0, 1), (1, 2), (2, 0)], [1000, 2000, 5])
    assert traffic(t.ring(2), [[0, 0.5], [2, 0]], 1000).column("amount").tolist() == [500, 2000]
    sources = traffic(t.star(2, 1e9), [[0, 1], [4, 0]], 1000, load=0.5, duration="10 ms").column("src")
    assert np.bincount(sources) == pytest.approx([1250, 5000], rel=0.08)


@pytest.mark.parametrize(
    ("size", "mean"),
    [
        (1000, 1000),
        ([500, "1.5 kB"], 1000),
        ({"kind": "choice", "sizes": [100, 1100], "weights": [1, 9]}, 1000),
        ({"kind": "uniform", "low": 0, "high": "2 kB"}, 1000),
        ({"kind": "exponential", "mean": "1 kB"}, 1000),
        ({"kind": "lognormal", "mean": "1 kB", "sigma": 0.8}, 1000),
        ({"kind": "pareto", "mean": "1 kB", "shape": 3}, 1000),
        ({"kind": "cdf", "points": [[100, 0.5], [300, 0.75], ["1 kB", 1]]}, 50 + 50 + 162.5),
    ],
)
def test_poisson_arrivals_offer_the_load(size, mean):
    work = traffic(MESH, size=size, load=0.25, duration="2 ms")
    assert work.column("amount").mean() == pytest.approx(mean, rel=0.03)
    assert work.column("amount").sum() == pytest.approx(0.25 * 1e9 * 2e-3 * 64, rel=0.03)
    assert work.annotations.facts["traffic"]["load"] == 0.25
    gaps = np.diff(work.column("at")[work.column("src") == 5])
    assert gaps.std() / gaps.mean() == pytest.approx(1, abs=0.15)  # as an exponential distribution has it


@pytest.mark.parametrize("gate", [{"at": "1 ms"}, {"after": "first"}])
def test_arrivals_count_from_the_start_of_their_step(gate):
    def ready(gate):
        steps = [{"kind": "wait", "name": "first", "duration": "1 ms"}, {"kind": "traffic", "load": "30%", **gate}]
        return ng.run({"topology": {"kind": "ring", "n": 2}, "workload": steps}).flows["ready_ns"].to_numpy()

    assert ready(gate) == pytest.approx(ready({}) + 1e6)


def test_faults_move_no_other_pair():
    work = traffic(t.with_faults(MESH, dead_nodes=[1], slow_links=3), "transpose")
    assert pairs(work) == [pair for pair in pairs(traffic(MESH, "transpose")) if 1 not in pair]
    assert "2 of 64 pairs" in work.annotations.notes[0]


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        (t.mesh((8, 2)), {"pattern": "transpose"}, "square grid, not 8 x 2"),
        (t.star(8), {"pattern": "transpose"}, "square number of ranks"),
        (t.mesh((3, 3)), {"pattern": "bit_reverse"}, "power of two ranks, not 9"),
        (t.mesh((2, 4)), {"pattern": "tornado"}, "3 or more"),
        (MESH, {"pattern": "tornedo"}, "did you mean 'tornado'"),
        (MESH, {"fraction": 0.5}, "it is for hotspot"),
        (MESH, {"duration": 1}, "needs a `load`"),
        (MESH, {"load": 30}, "'30%'"),
        (MESH, {"load": 0.5, "duration": 1e5, "size": 1}, "GB of memory"),
        (MESH, {"matrix": [[0, 1], [1, 0]]}, "each of the 64 ranks"),
    ],
)
def test_what_does_not_fit_says_why(graph, options, message):
    with pytest.raises(ng.NetgraphError, match=message):
        traffic(graph, **options)


def test_ranks_may_be_a_count_as_in_a_collective():
    work = ng.Workload(ng.topologies.star(8))
    ng.workloads.traffic(work, "bit_complement", ranks={"count": 4})
    flows = ng.simulate(work).flows
    assert (flows["src"].to_pylist(), flows["dst"].to_pylist()) == ([0, 1, 2, 3], [3, 2, 1, 0])


@pytest.mark.parametrize(("load", "noted"), [(0.4, False), (0.8, True)])
def test_a_load_past_saturation_is_noted(load, noted):
    work = ng.Workload(ng.topologies.star(3))
    ng.workloads.traffic(work, "incast", load=load)  # two ranks into one link: it saturates at 0.5
    assert any("past saturation" in note for note in ng.simulate(work).summary()["notes"]) == noted


@pytest.mark.parametrize("is_alone", [True, False])
def test_saturation_is_noted_when_flows_are_sprayed(is_alone):
    work = ng.Workload(ng.topologies.ring(4))
    ng.workloads.traffic(work, load=4)  # a rank's two links carry at most 2, and a quarter of its flows stay with it
    if not is_alone:
        work.send(0, 1, "1 MB")
    notes = ng.simulate(work, "spray").summary()["notes"]
    assert any("past saturation" in note for note in notes) == is_alone


def test_a_step_that_also_holds_a_collective_claims_the_facts_of_neither():
    work = ng.Workload(ng.topologies.ring(8))
    with work.step("both"):
        ng.workloads.all_reduce(work, "1 MB")
        ng.workloads.traffic(work, ranks=[0, 1, 2])
    assert not {"busbw", "ranks", "pattern"} & set(ng.simulate(work).summary()["steps"]["both"])
