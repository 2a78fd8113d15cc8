"""Latency against load. On a ring under neighbour traffic each link is a queue of its own, with a closed form."""

import json
import math
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import netgraph as ng
from netgraph.analysis.curve import curves, measuring, search
from netgraph.engine.simulate import simulate_on_fabric
from netgraph.errors import StalledError

RING = {"kind": "ring", "n": 4, "bandwidth": "1 GB/s"}
MESH = {"kind": "mesh", "shape": [4, 4], "bandwidth": "1 GB/s", "latency": "10 ns"}
QUICK = {"seeds": 1, "workers": 1, "engine": "compiled"}


def scenario(topology=RING, pattern="neighbour", **step):
    return {"topology": topology, "workload": [{"kind": "traffic", "pattern": pattern, "size": 1000, **step}]}


def one_curve(*arguments, **options):
    (row,) = ng.curve(*arguments, **QUICK | options).to_pylist()
    return row


@pytest.mark.parametrize(
    ("sharing", "slowdown", "saturation"),
    [
        ("hop", lambda load: 1 + load / (2 - 2 * load), 0.8),  # M/D/1
        ("reserve", lambda load: 1 + load / (2 - 2 * load), 0.8),
        ("fair", lambda load: 1 / (1 - load), 2 / 3),  # processor sharing
    ],
)
def test_queues_with_a_closed_form(sharing, slowdown, saturation, monkeypatch):
    runs = []
    monkeypatch.setattr(measuring, "simulate_on_fabric", lambda *args: runs.append(1) or simulate_on_fabric(*args))
    row = one_curve(scenario(), "xy", sharing)
    assert (row["zero_load_ns"], row["load_bound"]) == pytest.approx((1000, 1))
    assert row["saturation"] == pytest.approx(saturation, rel=0.03)
    assert len(runs) == row["runs"] <= 12
    steady = [point for point in row["points"] if point["load"] < 0.7]
    assert len(steady) >= 3
    for point in steady:
        assert point["mean_flow_ns"] == pytest.approx(1000 * slowdown(point["load"]), rel=0.06)
        assert point["accepted"] == pytest.approx(point["load"], rel=0.03)


@pytest.mark.parametrize("sharing", ["hop", "fair"])
def test_an_overloaded_link_accepts_its_bandwidth(sharing):
    (point,) = one_curve(scenario(), "xy", sharing, loads=[1.2], search=False, window="1 ms")["points"]
    assert point["accepted"] == pytest.approx(1, rel=0.03)


@pytest.mark.parametrize("exact", [True, False])
def test_the_search_takes_at_most_a_dozen_runs_however_wrong_its_guess(exact):
    for true in np.geomspace(1e-3, 1.05 if exact else 140, 150):
        for steepness in (0.02, 0.5, 5):  # of a queue that is full a little past `true`
            full = true * (2 + steepness) / 2
            slowdowns, accepted = {}, {}
            rising = search.rising_loads(1 if exact else None, 1, math.inf)
            while load := search.next_load(slowdowns, accepted, rising):
                slowdowns[load] = 1 + steepness * load / (full - load) if load < full else 1000 * load / full
                accepted[load] = min(load, full)
            assert 1 + len(slowdowns) <= 12
            assert search.saturation(slowdowns) == pytest.approx(true, rel=0.03)


def test_zero_load_latency_and_the_bound_count_every_pair():
    quick = {"loads": 0.01, "search": False, "window": "1 ms"}
    # Two distinct nodes of a 4 x 4 mesh are 8 / 3 hops apart, and a middle link carries as much as a node sends.
    row = one_curve(scenario(MESH, "uniform"), "xy", "fair", **quick)
    assert (row["zero_load_ns"], row["load_bound"]) == pytest.approx((1000 + 80 / 3, 1))
    # With flows to oneself it is 2.5 hops and two terminals, which now carry all that is offered.
    terminals = scenario(MESH | {"terminal_bandwidth": "0.5 GB/s"}, "uniform", loopback=True)
    row = one_curve(terminals, "xy", "fair", **quick)
    assert (row["zero_load_ns"], row["load_bound"], row["link_bandwidth"]) == pytest.approx((2045, 1, 0.5e9))
    assert one_curve(scenario(MESH, "transpose"), "xy", "fair", **quick)["load_bound"] == pytest.approx(1 / 3)
    sampled = {"kind": "spray", "k": 2}  # of up to 20 paths
    assert one_curve(scenario(MESH, "transpose"), sampled, "fair", **quick)["load_bound"] is None


def test_a_policy_that_adapts_has_no_bound_and_may_pass_that_of_its_first_path():
    row = one_curve(scenario(MESH, "transpose"), "adaptive", "hop", window="300 us")
    assert row["load_bound"] is None
    assert 1 / 3 < row["saturation"] < 1
    assert row["runs"] <= 12


def test_fabrics_that_never_saturate():
    assert "do not contend" in one_curve(scenario(), "xy", "ideal", window="100 us")["notes"][0]
    row = one_curve(scenario(clock="1 us"), "xy", "hop", window="100 us")  # a flow has left by the next tick
    assert row["saturation"] is None
    assert {point["mean_flow_ns"] for point in row["points"]} == {1000}
    assert "up to 1, the highest" in row["notes"][0]


def test_a_window_that_is_too_short_is_noted():
    row = one_curve(scenario(RING | {"latency": "100 us"}), "xy", "hop", window="300 us")
    assert row["saturation"] > 1.1
    assert "lengthen the `window`" in row["notes"][-1]


def test_a_deadlock_is_one_policys_result(monkeypatch):
    def simulate(work, strategy, *args):
        if strategy.name == "yx" and 1000 < len(work) < 10_000:
            raise StalledError("a deadlock")
        return simulate_on_fabric(work, strategy, *args)

    monkeypatch.setattr(measuring, "simulate_on_fabric", simulate)
    stuck, free = ng.curve(scenario(), "yx,xy", "hop", window="240 us", **QUICK).to_pylist()
    assert (stuck["error"], stuck["saturation"]) == ("at a load of 0.75: a deadlock", None)
    assert [point["load"] for point in stuck["points"]] == [0.5]
    assert free["error"] is None and free["saturation"]


def test_workers_give_the_same_result_even_for_a_policy_that_only_this_process_knows(monkeypatch):
    monkeypatch.setitem(ng.routing.strategy.ROUTINGS.entries, "direct", lambda graph, src, dst: [src, dst])
    monkeypatch.setattr(measuring, "_ZERO_LOAD_FLOWS", 4)
    options = {"loads": [0.3, "0.6 GB/s"], "search": False, "window": "50 us", "seeds": 2, "engine": "simpy"}
    for routing in ("xy", "direct"):
        assert one_curve(scenario(), routing, "hop", **options | {"workers": 2}) == (
            row := one_curve(scenario(), routing, "hop", **options)
        )
        assert all(point["mean_flow_min_ns"] < point["mean_flow_max_ns"] for point in row["points"])


def test_the_command_across_topologies(cli):
    Path("s.json").write_text(json.dumps(scenario(load=0.1) | {"sharing": "hop", "routing": "xy"}))
    fabrics = ["--topology", "{kind: ring, n: 4}", "--topology", "{kind: star, n: 4, bandwidth: 50 GB/s}"]
    quick = ["--window", "4 us", "--seeds", "2", "--workers", "1", "--engine", "compiled"]
    code, out, _ = cli("curve", "s.json", *fabrics, *quick, "--json", "-o", "out")
    rows = json.loads(out)
    assert code == 0
    keys = ("topology", "routing", "zero_load_ns", "links", "switch_ports", "bisection_bandwidth")
    expected = [["ring", "xy", 10, 8, 0, 200e9], ["star", "shortest", 40, 8, 4, 100e9]]
    assert [[row[key] for key in keys] for row in rows] == expected
    assert all(row["saturation_min"] <= row["saturation"] <= row["saturation_max"] for row in rows)
    assert pq.read_table("out/curve.parquet").to_pylist() == rows
    assert Path("out/curve.png").stat().st_size
    axes = ng.plot("out").axes[0]
    assert "GB/s" in axes.get_xlabel()  # since a load of 1 differs between them
    assert {(100, 100), (50, 50)} <= {tuple(np.round(line.get_xdata(), 6)) for line in axes.lines}  # the bounds
    assert "Accepted throughput" in ng.report("out").read_text("utf-8")
    text = cli("curve", "s.json", *fabrics, *quick, "--loads", "20 GB/s", "--no-search")[1]
    assert "bisection" in text and "give loads as rates" in text


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (ng.Workload(ng.topologies.ring(3)), {}, "needs a scenario"),
        ({"topology": RING, "workload": [{"kind": "all_reduce", "size": 1}]}, {}, "needs a traffic step"),
        (scenario() | {"endpoints": True}, {}, "endpoints"),
        (scenario(sise=1), {}, "did you mean 'size'"),
        (scenario(size=0), {}, "offer no load"),
        (scenario(exact=True), {}, "for a burst"),
        (scenario(loopback=True), {}, "give the grid a `concentration`"),
        (scenario(clock="2 us"), {"loads": [0.6]}, "past 0.5"),
        (scenario(), {"loads": [0]}, "load must be"),
        (scenario(), {"window": 0}, "longer than 0"),
        (scenario(), {"search": False}, "needs `loads`"),
    ],
)
def test_mistakes(source, options, cause):
    with pytest.raises(ng.NetgraphError, match=cause):
        ng.curve(source, **options)


@pytest.mark.parametrize(
    ("sharing", "bound"),
    [
        ({"kind": "wormhole", "flit": 32}, 40 / 64),
        ({"kind": "wormhole", "flit": 32, "packet": 16}, 40 / 96),
        ({"kind": "fair", "mtu": 30, "header": 10}, 40 / 60),
    ],
)
def test_the_load_bound_counts_padding_and_headers(sharing, bound):
    row = one_curve(scenario(MESH, size=40), "xy", sharing, loads=0.1, search=False, window="5 us")
    plain = one_curve(scenario(MESH, size=40), "xy", "fair", loads=0.1, search=False, window="5 us")
    assert row["load_bound"] == pytest.approx(bound * plain["load_bound"])


def test_a_note_says_that_events_are_kept():
    events = {"events": [{"at": "1 us", "links": [[0, 1]], "factor": 0, "duration": "2 us"}]}
    row = one_curve(scenario() | events, "xy", "fair", loads=0.3, search=False, window="50 us")
    assert any("`events`" in note for note in row["notes"])


def test_the_scenarios_policy_is_the_file_beside_it_and_not_one_of_that_name_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("study").mkdir()
    Path("study/s.json").write_text(json.dumps(scenario() | {"routing": "mine.py:route"}))
    Path("study/mine.py").write_text("def route(graph, src, dst):\n    return [src, dst]")
    Path("mine.py").write_text("def route(graph, src, dst):\n    return [(src - hop) % 4 for hop in range(4)]")
    quick = {"sharing": "hop", "loads": 0.01, "search": False, "window": "1 ms"}
    assert one_curve("study/s.json", **quick)["zero_load_ns"] == 1000
    assert one_curve("study/s.json", "mine.py:route", **quick)["zero_load_ns"] == 3000


def test_the_search_stops_just_past_the_bound_if_latency_hides_the_queues():
    """The window is 12 latencies or more, and an overload of 10% adds about a tenth of that to the mean."""
    row = one_curve(scenario(RING | {"latency": "5 ms"}), "xy", "hop")
    assert (row["saturation"], row["saturation_min"], row["saturation_max"]) == pytest.approx((1, 1, 1))
    assert max(point["load"] for point in row["points"]) == pytest.approx(1.1)
    assert "is the channel-load bound" in row["notes"][-1]


@pytest.mark.parametrize(("sharing", "times"), [("fair", 1), ({"kind": "fair", "tolerance": 0.01}, 0), ("hop", 0)])
def test_a_slow_curve_under_exact_fair_says_once_what_is_quicker(sharing, times, monkeypatch, capsys):
    monkeypatch.setattr(curves, "_PATIENCE", -1)
    one_curve(scenario(), "xy", sharing, window="100 us")
    assert capsys.readouterr().err.count("this curve may take minutes") == times
