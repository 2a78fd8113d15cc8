"""The routing, wafer yield and memory placement studies at small sizes, against hand calculations."""

from collections import Counter

import pytest

import netgraph as ng
from netgraph.scenario import load_scenario
from tests.support import ROOT


def swept(name, folder, changes):
    scenario = load_scenario(ROOT / "scenarios" / f"{name}.yaml").with_values(changes)
    rows = ng.sweep(scenario, folder, workers=1).to_pylist()
    assert [row["error"] for row in rows if row["error"]] == []
    return rows


def test_routing():
    scenario = load_scenario(ROOT / "scenarios" / "routing_study.yaml")
    own, options = "express_mesh.py:north_last", {"seeds": 1, "workers": 1, "window": "4 us"}
    small = scenario.with_values({"topology.shape": [4, 4]})
    xy, o1turn = ng.curve(small, ["xy", "o1turn"], **options).to_pylist()
    # `xy` puts three ranks' flows on one link, and `o1turn` halves that load.
    assert (xy["load_bound"], o1turn["load_bound"]) == pytest.approx((1 / 3, 2 / 3))
    assert 0.9 / 3 < xy["saturation"] < 1.1 / 3 < o1turn["saturation"]
    # Four flits and two terminals. Off the diagonal, |x - y| averages 5/3 along each axis.
    assert xy["zero_load_ns"] == pytest.approx(4 + 2 * (2 + 10 / 3), rel=1e-3)
    express = [{"kind": "express_mesh.py:build", "side": 5}]
    (row,) = ng.curve(scenario, own, topologies=express, loads=[0.1], search=False, **options).to_pylist()
    # On a line of 5, |x - y| averages 2. The link from 1 to 4 saves two hops for 4 of the 20 pairs.
    assert row["zero_load_ns"] == pytest.approx(4 + 2 * (2 + 2 * 1.6), rel=1e-3)
    assert row["notes"] == []


def test_wafer_yield(tmp_path):
    changes = {"topology.shape": [6, 6], "sweep.faults.dead_nodes": ["0%", [1]], "sweep.seed": [0]}
    ring, damaged_ring, synthesized, damaged = (row["makespan_ns"] for row in swept("wafer_yield", tmp_path, changes))

    def rounds(ranks):
        return 2 * (ranks - 1) * (256e6 / ranks / 100 + 10)

    assert ring == pytest.approx(rounds(36), rel=1e-6)
    assert damaged_ring == pytest.approx(rounds(35), rel=1e-3)
    # A corner has two links, and only one when the tile beside it is dead.
    assert rounds(36) / 2 <= synthesized < 1.1 * rounds(36) / 2
    assert 0.999 * rounds(35) < damaged < 1.1 * rounds(35)


def test_memory_placement(tmp_path):
    changes = {
        "topology.shape": [8, 8],
        "memories.count": 4,
        "workload.activations.detail": "fluid",
        "sweep.routing": ["xy"],
        "sweep.topology.bandwidth": ["25 GB/s", "1 TB/s"],
    }
    rows = swept("memory_placement", tmp_path, changes)
    for slow, fast in (rows[:2], rows[2:]):
        # Each controller serves 16 tiles, and at least 15 of those reads leave its tile by four links at most.
        assert fast["makespan_ns"] == pytest.approx(16 * 64e6 / 256, rel=0.01)
        assert slow["makespan_ns"] > 15 * 64e6 / (4 * 25)


@pytest.mark.parametrize("place", ["edges", "diagonal"])
def test_each_of_eight_controllers_serves_as_many_tiles(place):
    graph = ng.topologies.with_memories(ng.topologies.mesh((16, 16)), place, count=8)
    assert list(Counter(graph.nodes[rank]["memory"] for rank in range(256)).values()) == [32] * 8
