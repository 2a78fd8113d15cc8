"""What `explain`, `compare`, `diff` and a replay make of events. Times are nanoseconds, and a byte takes one."""

import json

import numpy as np
import pytest

import netgraph as ng
from netgraph.analysis.report.perfetto import write_perfetto
from netgraph.formats import read_workload
from netgraph.topologies import with_events
from tests.engine.test_event_properties import ROUTINGS, random_case
from tests.engine.test_events import CONTENDING, event, on_spine, pair, sent, triangle, two_spines
from tests.support import SHARINGS, column
from tests.topologies.test_chassis import cluster


def parts(explanation):
    return {part: time for part, time in explanation.critical_path_ns.items() if time}


@pytest.mark.parametrize("sharing", SHARINGS)
def test_an_outage_and_a_slowdown_are_charged_to_the_events(sharing, tmp_path):
    work = sent(pair(), [event(100, 0, 500), event(600, 0.5, 400)])
    told = ng.explain(ng.simulate(work, sharing=sharing).write(tmp_path / "out"), what_if=work)
    assert parts(told) == {"transmission": 1000, "events": 700}
    assert told.events == [{"link": "0 <-> 1", "link_id": 0, "time_ns": 700, "down_ns": 500, "slowed_ns": 400}]
    assert told.stalls == [
        {"op_id": 0, "step": "main", "src": "0", "dst": "1", "link": "0 -> 1", "stalled_ns": 500, "rerouted": False}
    ]
    assert "cost an estimated 700 ns (41% of the run), all of it in the outage of 0 <-> 1" in told.findings[0]
    assert "1 transfer stalled" in told.findings[0] and "longest stalls" in str(told)
    assert [change["gain_ns"] for change in told.what_if if change["kind"] == "events"] == [700]
    bounds = {bound["bound"]: bound["time_ns"] for bound in told.bounds}
    expected = {} if sharing == "ideal" else dict.fromkeys(("resource", "injection", "ejection"), 1700)
    assert bounds == pytest.approx(expected | {"dependency_chain": 1000})


@pytest.mark.parametrize("sharing", CONTENDING)
def test_flows_that_share_a_slowed_link_still_contend(sharing):
    """Together they need 2,000 ns, and the link loses 1,000."""
    told = ng.explain(ng.simulate(sent(pair(), [event(500, 0.5, 2000)], src=[0, 0]), sharing=sharing))
    assert parts(told) == {"transmission": 1000, "contention": 1000, "events": 1000}


@pytest.mark.parametrize(
    ("sharing", "sending", "latency"), [("reserve", 1000, 20), ("fair", 1000, 30), ("hop", 1600, 20)]
)
def test_the_path_runs_through_both_parts_of_a_rerouted_transfer(sharing, sending, latency):
    told = ng.explain(ng.simulate(sent(triangle(10), [event(400, 0)], 300), sharing=sharing))
    assert parts(told) == {"transmission": sending, "latency": latency, "events": 300}
    assert told.stalls[0]["rerouted"] and "1 transfer stalled and 1 rerouted" in told.findings[0]


def test_events_that_miss_the_path_are_said_to():
    told = ng.explain(ng.simulate(sent(triangle(), [event(400, 0, 100, [[1, 2]])])))
    assert told.findings[0] == "The events held up no flow on the critical path."


@pytest.mark.parametrize("sharing", SHARINGS)
def test_parts_sum_to_the_makespan_and_no_bound_exceeds_it(sharing):
    for seed in range(14):
        work, events, delay = random_case(seed)
        result = ng.simulate(work.on(with_events(work.graph, events, delay)), ROUTINGS[seed // 2], sharing)
        told = ng.explain(result)
        assert sum(told.critical_path_ns.values()) == pytest.approx(result.makespan_ns)
        assert min(told.critical_path_ns.values()) >= -0.005 and told.gap_ns >= 0


def test_compare_ranks_policies_under_the_same_events():
    work = sent(two_spines(), [on_spine(1, 0.1)], at="5 ns")
    table = ng.compare(work, ["spray", "adaptive"], "fair")
    assert dict(zip(column(table, "routing"), column(table, "makespan_ns"), strict=True)) == {
        "adaptive": 1005,
        "spray": 5005,
    }


def test_diff_and_the_report_show_the_events(tmp_path):
    healthy, failing = (ng.simulate(sent(triangle(), events, 300)) for events in ([], [event(400, 0)]))
    difference = ng.diff(healthy, failing)
    assert [(part["name"], part["change_ns"]) for part in difference.critical_path] == [("events", 300)]
    assert "events of 0 -> 1, 1 -> 0" in [change["setting"] for change in difference.settings]
    assert "link down" in ng.report(failing, tmp_path).read_text("utf-8")


def test_a_replay_joins_a_rerouted_transfer_again(tmp_path):
    result = ng.simulate(sent(triangle(), [event(400, 0)], 300, max_rate=5e8))
    work = ng.Workload(triangle())
    read_workload(work, result.write(tmp_path / "out"))
    assert ng.simulate(work).makespan_ns == 2000


def sprayed(src, dst, dead, at, **options):
    """Transfers of 10,000 bytes, sprayed by load over four spines."""
    graph = ng.topologies.leaf_spine(leaves=2, spines=4, hosts_per_leaf=4, bandwidth="1 GB/s", latency=0)
    work = ng.Workload(with_events(graph, [{"at": at, "nodes": [f"spine{n}" for n in dead], "factor": 0}]))
    work.send(src, dst, 10_000, **options)
    return ng.explain(ng.simulate(work, ng.routing.spray(balance="load"), "fair", engine="simpy"))


@pytest.mark.parametrize(
    ("src", "dst", "dead", "options", "expected"),
    [
        ([0, 1, 2, 3], [4, 5, 6, 7], [1], {}, {"transmission": 10_000, "events": 2000}),  # 24,000 bytes on 3 spines
        (0, 4, [1], {}, {"transmission": 10_000}),  # the other spines have room
        ([0, 1], 4, [1], {}, {"transmission": 10_000, "contention": 10_000}),  # the host's link is the limit
        ([0, 1], [4, 5], [1, 2, 3], {}, {"transmission": 10_000, "events": 6000}),  # 12,000 bytes on 1 spine
        (0, 4, [1, 2, 3], {"max_rate": 5e8}, {"transmission": 20_000}),
    ],
)
def test_a_dead_spine_costs_a_sprayed_transfer_what_it_would_gain_without(src, dst, dead, options, expected):
    told = sprayed(src, dst, dead, "4 us", **options)
    assert {part: time for part, time in parts(told).items() if abs(time) > 2} == pytest.approx(expected, abs=2)
    assert "collisions" not in [cause["cause"] for cause in told.causes]
    chain = next(bound for bound in told.bounds if bound["bound"] == "dependency_chain")
    assert chain["time_ns"] == pytest.approx(expected["transmission"], abs=2)


@pytest.mark.parametrize(("src", "dst", "cost"), [([0, 1, 2, 3], [4, 5, 6, 7], 10_000), ([0, 1, 2], 4, 0)])
def test_transfers_that_start_after_an_outage_pay_for_the_spines_that_they_lack(src, dst, cost):
    """Four take twice as long on two spines. Three to one host are held back by its link either way."""
    events = sprayed(src, dst, [1, 2], 0).causes
    assert next(one["time_ns"] for one in events if one["cause"] == "events") == pytest.approx(cost, abs=2)
    if cost:
        assert events[0]["subject"] == "spine1 and 1 other node" and "10 us is contention" in events[0]["text"]


@pytest.mark.parametrize("dead", ["spine0", "spine_chassis0"])
def test_a_dead_switch_or_chassis_has_its_own_name(dead, tmp_path):
    work = ng.Workload(with_events(cluster(), [{"at": "1 us", "nodes": [dead], "factor": 0, "duration": "1 ms"}]))
    ng.workloads.all_to_all(work, "1 MB")
    result = ng.simulate(work, "spray", "fair", engine="simpy")
    assert ng.explain(result).causes[0]["subject"] == dead
    marks = json.loads(write_perfetto(result, tmp_path / "t.json").read_text())["traceEvents"]
    assert [mark["name"] for mark in marks if mark["ph"] == "i"] == [f"{dead} down", f"{dead} restored"]


def test_figures_count_a_rerouted_transfer_once():
    """It takes 1,000 ns alone, and stalls for 300."""
    result = ng.simulate(sent(triangle(), [event(400, 0)], 300))
    assert ng.plot(result, "slowdown").axes[0].lines[0].get_ydata() == pytest.approx([1.3])
    counts, edges, _ = ng.plot(result, "flow_times").axes[0].patches[0].get_data()
    assert counts.sum() == counts[np.searchsorted(edges, 1.3) - 1] == 1


def test_a_note_tells_busy_from_utilization():
    told = ng.explain(ng.simulate(sent(pair(), [event(100, 0, 500)])))
    assert any("capacity that the events left it" in note for note in told.notes)
