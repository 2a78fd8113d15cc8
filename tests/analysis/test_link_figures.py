"""The figures of links over time, of capacity events and of slowdown."""

import networkx as nx
import numpy as np
import pytest

import netgraph as ng
from netgraph.analysis.capacity_events import capacity_events
from netgraph.analysis.drawing import activity, link_use, slowdown
from netgraph.analysis.trace_view import TraceView
from tests.analysis.traces import simulate_with
from tests.support import ROOT, SHARINGS, random_workload

RELEASED = ROOT / "tests/reference/format_1/trace"


def heat_map_of(result):
    """Each row by its name, and the label of the scale."""
    axes, scale = ng.plot(result, "heat_map").axes
    rows = axes.collections[0].get_array().filled(np.nan)
    return {name.get_text(): row for name, row in zip(axes.get_yticklabels(), rows, strict=True)}, scale.get_xlabel()


def quarters(shares):
    return shares.reshape(4, -1).mean(axis=1)


def test_real_rates_show_what_the_estimate_cannot():
    """A flow of 2 MB is held to half its rate for 2 ms by another on its second link, so its first is half used."""
    work = ng.Workload(ng.topologies.mesh([3], "1 GB/s"))
    work.send([0, 1], 2, ["2 MB", "1 MB"])
    work.wait("4 ms")
    real, estimated = (ng.simulate(work, sharing="fair", interval=interval) for interval in ("1 ms", None))
    rows, scale = heat_map_of(real)
    assert list(rows) == ["1 -> 2", "0 -> 1"] and scale == "utilization"
    assert rows["0 -> 1"] == pytest.approx([0.5, 0.5, 1, 0])
    rows, scale = heat_map_of(estimated)
    assert quarters(rows["0 -> 1"]) == pytest.approx([2 / 3, 2 / 3, 2 / 3, 0]) and scale == "utilization (estimated)"
    axes = ng.plot(real, "utilization").axes[0]
    busiest, mean = (patch.get_data().values for patch in axes.patches)
    assert busiest == pytest.approx([1, 1, 1, 0]) and mean == pytest.approx([1.5 / 4, 1.5 / 4, 2 / 4, 0])
    assert axes.get_ylabel() == "utilization"


@pytest.mark.parametrize(("interval", "bins"), [("2 ms", 2), ("4 ms", 2), ("1 s", 1), ("1 us", 715)])
def test_bins_are_whole_intervals_even_where_nothing_was_carried(interval, bins):
    """Only the last millisecond of 10 is busy. Idle intervals may be one bin, and 10,000 are drawn 14 at a time."""
    work = ng.Workload(ng.topologies.mesh([2], "1 GB/s"))
    work.send(0, 1, "1 MB", at="9 ms")
    use = link_use.utilization_of(TraceView(ng.simulate(work, interval=interval)), [0])
    assert use.shares[0] * np.diff(use.edges) == pytest.approx(np.diff(use.edges.clip(9e9)))
    assert len(use.edges) - 1 == bins


@pytest.mark.parametrize("sharing", SHARINGS)
def test_the_estimate_averages_to_each_resources_bound(sharing):
    for seed in range(10):
        trace = TraceView(ng.simulate(random_workload(seed), sharing=sharing, engine="simpy"))
        links = link_use.notable_links(trace, 99)
        shares = link_use.utilization_of(trace, links).shares
        assert shares.mean(axis=1) == pytest.approx(trace.links.bound_ns[links] * 1000 / trace.end, 1e-3)
        assert sharing == "ideal" or shares.max(initial=0) <= 1


@pytest.mark.parametrize("interval", ["1 ms", None])
def test_a_bus_counts_all_its_links_but_each_flow_once(interval):
    graph = ng.topologies.mesh([3], "1 GB/s")
    nx.set_edge_attributes(graph, "bus", "resource")
    work = ng.Workload(graph)
    work.send([0, 2], [2, 1], "0.5 MB", at=[0, "2 ms"], max_rate="250 MB/s")
    rows, _ = heat_map_of(ng.simulate(work, sharing="fair", interval=interval))
    assert list(rows) == ["bus"] and quarters(rows["bus"]) == pytest.approx([0.25] * 4)


@pytest.mark.parametrize("interval", ["1 ms", None])
def test_utilization_is_a_share_of_the_capacity_at_the_time(interval):
    """250 MB/s for 3 ms, on a link of 1 GB/s that is halved at 1 ms, at 80% from 2 and down from 3."""
    work = ng.Workload(ng.topologies.mesh([2], "1 GB/s"))
    work.send(0, 1, "0.75 MB", max_rate="250 MB/s")
    work.wait("4 ms")
    events = [(0, 1, 3, 0), (0, 1, 1, 0.5), (0, 1, 2, 0.8), (0, 1, 9, 1)]
    result = simulate_with(work, events, interval=interval)
    assert quarters(heat_map_of(result)[0]["0 -> 1"]) == pytest.approx([0.25, 0.5, 0.3125, np.nan], nan_ok=True)
    mean = link_use.class_utilization(TraceView(result)).shares[0]
    assert quarters(mean) == pytest.approx([0.25 / 2, 0.25 / 1.5, 0.25 / 1.8, 0])


def test_the_heat_map_has_each_class_and_an_idle_link_that_failed():
    graph = ng.topologies.mesh([60], "1 GB/s")
    graph.edges[59, 58]["link_class"] = "quiet"
    work = ng.Workload(graph)
    work.send([0, 59], [59, 58], ["1 MB", "1 kB"])
    rows, _ = heat_map_of(simulate_with(work, [(1, 0, 0, 0)]))
    assert len(rows) == 40 and "59 -> 58" in rows and np.isnan(rows["1 -> 0"]).all()


def idle_for_4_ms(nodes):
    work = ng.Workload(ng.topologies.mesh([nodes]))
    work.wait("4 ms")
    return work


def test_the_timeline_has_a_row_for_links_that_change_together():
    events = [(src, 1 - src, ms, factor) for src in (0, 1) for ms, factor in ((2, 0.1), (3, 1))] + [(1, 2, 1, 0)]
    figure = ng.plot(simulate_with(idle_for_4_ms(3), events), "timeline")
    assert [name.get_text() for name in figure.axes[0].get_yticklabels()][-2:] == ["1 -> 2", "0 <-> 1"]
    assert [text.get_text() for text in figure.legends[0].texts][-2:] == ["link down", "link slowed"]
    down, slowed = (patch.get_data() for patch in figure.axes[0].patches)
    assert quarters(down.baseline - down.values) / 0.7 == pytest.approx([0, 1, 1, 1])
    assert quarters(slowed.baseline - slowed.values) / 0.7 == pytest.approx([0, 0, 1, 0])


def test_thousands_of_events_fold_into_five_rows():
    """Four links flap, 1 us down and 1 us up. Of 40 others, 10 fail at about 1 ms and the rest at about 2."""
    events = [(link, link + 1, (link / 10 + flap) / 1000, flap % 2) for link in range(4) for flap in range(4000)]
    events += [(link + 1, link, 1 + (link >= 10) + link * 1e-7, 0) for link in range(40)]
    trace = TraceView(simulate_with(idle_for_4_ms(41), events))
    names, row = activity.capacity_rows(trace, found := capacity_events(trace))
    assert names == ["0 -> 1", "1 -> 2", "2 -> 3", "3 -> 4", "40 more links"]
    down = activity.capacity_shares(trace, found, row, 5)[0]
    assert quarters(down[4]) == pytest.approx([0, 0.25, 1, 1], abs=1e-4) and down[0].all()


def test_slowdown_by_size():
    """Three flows of 1 MB end after 1, 2 and 3 ms, and one of 5 MB behind them after 8."""
    work = ng.Workload(ng.topologies.mesh([2], "1 GB/s"))
    work.send(0, 1, ["1 MB"] * 3 + ["5 MB"])
    work.send([1, 1], [1, 0], ["1 GB", 0])
    axes = ng.plot(ng.simulate(work), "slowdown").axes[0]
    lines = {line.get_label(): line.get_xydata().tolist() for line in axes.lines}
    assert lines["median"] == [[1e6, 2], [5e6, 1.6]] and lines["worst"] == [[1e6, 3], [5e6, 1.6]]
    assert axes.get_ylabel() == "slowdown"


def test_a_split_transfer_has_one_size_and_slowdown():
    work = ng.Workload(ng.topologies.ring(4, "1 GB/s"))
    work.send(0, 2, "2 MB")
    result = ng.simulate(work, routing="spray", sharing="fair")
    size, slowed, _ = slowdown._transfers(TraceView(result))
    assert len(result.flows) == 2 and (size.tolist(), slowed.tolist()) == ([2e6], [1])


def test_a_trace_of_the_first_release_draws_by_the_estimate():
    """`far` waits 1.1 us for `near`, and then takes 1.2 us."""
    axes = ng.plot(RELEASED, "slowdown").axes[0]
    assert axes.get_ylabel() == "slowdown (estimated)" and axes.lines[0].get_ydata() == pytest.approx([2.3 / 1.2])
    assert ng.plot(RELEASED, "utilization").axes[0].get_ylabel() == "utilization (estimated)"
    assert heat_map_of(RELEASED)[0]["0 -> 1"].mean() == pytest.approx(4 / 5.5)
