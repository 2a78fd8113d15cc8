import json

import networkx as nx
import numpy as np
import pytest

import netgraph as ng
from netgraph.analysis.diff import measures
from tests.analysis.traces import simulate_with
from tests.support import ROOT, random_workload

MS = 1e6
RELEASED = ROOT / "tests/reference/format_1"


def changes(entries):
    """Names and changes in milliseconds, in order."""
    return [(entry["name"], pytest.approx(entry["change_ns"] / MS)) for entry in entries]


def line(bandwidths, nodes="abc"):
    graph = nx.DiGraph()
    graph.add_nodes_from(nodes)
    graph.add_edge("a", "b", bandwidth=bandwidths[0], link_class="near")
    graph.add_edge("b", "c", bandwidth=bandwidths[1], link_class="far")
    return graph


def relay(graph, noise=False, **options):
    """2 MB from a to b, 1 ms of compute there, and 1 MB on to c."""
    work = ng.Workload(graph)
    if noise:
        with work.step("noise"):
            work.send("a", "b", "3 MB")
    with work.step("load"):
        loaded = work.send("a", "b", "2 MB")
    with work.step("use"):
        used = work.compute("b", "1 ms", after=loaded)
    with work.step("store"):
        work.send("b", "c", "1 MB", after=used)
    return ng.simulate(work, **options)


def test_changed_links_are_matched_by_name_whatever_their_ids():
    """`load` goes from 2 ms to 8, and `store` from 1 ms to 0.5."""
    difference = ng.diff(relay(line([1e9, 1e9])), relay(line([0.25e9, 2e9], nodes="cba")))
    assert (difference.a_ns, difference.b_ns, difference.change_ns) == (4 * MS, 9.5 * MS, 5.5 * MS)
    assert changes(difference.critical_path) == [("transmission", 5.5)]
    assert changes(difference.path_steps) == [("load", 6), ("store", -0.5)]
    assert changes(difference.steps) == [("load", 6), ("store", -0.5), ("use", 0)]
    assert (difference.steps[2]["a_finish_ns"], difference.steps[2]["b_finish_ns"]) == (3 * MS, 9 * MS)
    assert changes(difference.links) == [("a -> b", 6), ("b -> c", -0.5)]
    assert changes(difference.link_classes) == [("near", 6), ("far", -0.5)]
    assert difference.settings == [
        {"setting": "bandwidth of a -> b", "a": "1 GB/s", "b": "250 MB/s"},
        {"setting": "bandwidth of b -> c", "a": "1 GB/s", "b": "2 GB/s"},
    ]
    assert difference.findings == [
        "B took 9.5 ms and A 4 ms: 5.5 ms more (+138%).",
        "On the critical path: transmission +5.5 ms. By step: load +6 ms.",
        "Link a -> b was busy for 8 ms in B and 2 ms in A.",
        "The mean flow of step load took 8 ms in B and 2 ms in A.",
    ]
    assert not difference.notes


def test_an_added_step_shifts_the_ids_and_is_named_as_unmatched():
    """Under `fair`, `load` shares its link with `noise` throughout, so it takes 4 ms for 2."""
    difference = ng.diff(relay(line([1e9, 1e9])), relay(line([1e9, 1e9]), noise=True, sharing="fair"))
    assert changes(difference.critical_path) == [("contention", 2)]
    assert changes(difference.path_steps) == [("load", 2)]
    assert [(link["name"], link["a_bytes"], link["b_bytes"]) for link in difference.links] == [("a -> b", 2e6, 5e6)]
    assert difference.settings == [{"setting": "sharing", "a": "reserve", "b": "fair"}]
    assert difference.unmatched["steps"] == {"a": [], "b": ["noise"]}
    assert difference.notes == ["Of the steps, 3 matched by name; 1 only in B (noise)."]


def test_collectives_are_matched_by_step_and_kind():
    """On a ring an all-gather of S on n ranks takes (n - 1) / n x S / bandwidth, and an all-reduce twice that."""

    def run(ranks, extra):
        work = ng.Workload(ng.topologies.ring(ranks, "1 GB/s"))
        if extra:
            ng.workloads.reduce_scatter(work, "4 MB", name="extra", at="50 ms")
        weights = ng.workloads.all_gather(work, "4 MB", name="weights")
        ng.workloads.all_reduce(work, "8 MB", name="grads", after=weights)
        return ng.simulate(work)

    difference = ng.diff(run(2, extra=False), run(4, extra=True))
    assert changes(difference.collectives) == [("grads (all_reduce)", 12 - 8), ("weights (all_gather)", 3 - 2)]
    assert [difference.collectives[0][key] for key in ("a_ranks", "b_ranks", "b_mean_ns")] == [2, 4, 12 * MS]
    assert difference.unmatched["collectives"] == {"a": [], "b": ["extra (reduce_scatter)"]}
    assert "8 ms to 12 ms  2 to 4" in str(difference)


def test_collectives_that_overlap_count_their_time_once():
    assert measures._covered(np.array([6.0, 0, 1, 2]), np.array([7.0, 4, 2, 5])) == 6


def test_capacity_events_are_settings():
    work = ng.Workload(line([1e9, 1e9]))
    work.send("a", "c", "3 MB")
    healthy, flapping = ng.simulate(work), simulate_with(work, [("b", "c", 2, 1), ("b", "c", 1, 0)])
    change = {"setting": "events of b -> c", "a": "none", "b": "down from 1 ms, restored from 2 ms"}
    assert ng.diff(healthy, flapping).settings == [change]


def test_a_change_that_no_setting_shows_is_noted():
    def computing(duration):
        work = ng.Workload(line([1e9, 1e9]))
        work.compute("a", duration)
        return ng.simulate(work)

    difference = ng.diff(computing("3 ms"), computing(0))
    assert changes(difference.critical_path) == [("compute", -3)]
    assert difference.notes[0].startswith("No setting that the traces record differs")
    assert "B took 3 ms and A 0 ns: 3 ms more." in str(ng.diff(computing(0), computing("3 ms")))


def test_scenarios_steps_are_matched_by_name():
    send = {"kind": "send", "src": 0, "dst": 1, "size": "1 MB"}
    mesh, note = {"kind": "mesh", "shape": [3]}, send | {"name": "note"}
    before = ng.run({"topology": mesh, "workload": send})
    after = ng.run({"topology": mesh | {"latency": "1 us"}, "workload": [note, send | {"size": "2 MB"}, send]})
    assert [tuple(change.values()) for change in ng.diff(before, after).settings] == [
        ("topology.latency", None, "1 us"),
        ("workload.send.size", "1 MB", "2 MB"),
        ("workload.note", None, note),
        ("workload.send_2", None, send),
        ("workload.send.bytes", 10**6, 2 * 10**6),
        ("latency of 0 -> 1 and 3 other links", "0 ns", "1 us"),
    ]


def test_on_unrelated_runs_the_paths_changes_still_sum_to_the_makespans():
    results = [ng.simulate(random_workload(seed), sharing="fair", engine="simpy") for seed in range(8)]
    for a, b in zip(results, results[1:] + results[:1], strict=True):
        difference = ng.diff(a, b)
        for entries in (difference.critical_path, difference.path_steps):
            assert sum(entry["change_ns"] for entry in entries) == pytest.approx(b.makespan_ns - a.makespan_ns)
        assert json.loads(json.dumps(difference.summary())) == difference.summary()
        assert str(ng.diff(a, a)).startswith("Both runs took") and "\n" not in str(ng.diff(a, a))


def test_a_trace_of_the_first_release_equals_its_scenario_run_now():
    difference = ng.diff(RELEASED / "trace", ng.run(RELEASED / "scenario.yaml"))
    assert not any(difference[key] for key in ("change_ns", "settings", "critical_path", "steps", "links"))
    assert difference.notes == [
        "The release that wrote A did not record collectives, so they are compared only as steps."
    ]


def test_the_command_on_unrelated_traces(cli, tmp_path):
    graph = line([1e9, 1e9])
    graph.add_edge("c", "<script>\x1b", bandwidth=1e9)
    relay(graph).write(tmp_path / "relay")
    code, text, _ = cli("diff", RELEASED / "trace", "relay")
    text = text.replace("\n  ", " ")  # notes are wrapped
    assert code == 0 and "Of the steps, 1 matched by name; 3 only in A" in text and "\x1b" not in text
    assert "Different releases wrote the two traces" in text
    assert "Of the links, none matched by name; 4 only in A" in text and "3 only in B (a -> b, b -> c, c -> <s" in text
    code, printed, _ = cli("diff", RELEASED / "trace", "relay", "--json", "-o", "diff.html")
    assert json.loads(printed)["unmatched"]["steps"]["b"][0] == "load"
    page = (tmp_path / "diff.html").read_text("utf-8")
    assert "B took 4 ms" in page and "<svg" in page and "&lt;script&gt;" in page and "<script>" not in page
    for arguments, cause in ((["relay", "none"], "run B: none: no such"), ([RELEASED / "sweep", "relay"], "run A")):
        code, _, error = cli("diff", *arguments)
        assert code == 2 and cause in error


def test_flow_times_that_move_are_reported_though_the_makespan_does_not():
    """Beside the backup, the first request takes 2 ms, and with a priority 1 ms. The second comes after the backup."""

    def run(priority):
        work = ng.Workload(line([1e9, 1e9]))
        with work.step("backup"):
            work.send("a", "b", "5 MB")
        with work.step("requests"):
            work.send("a", "b", "1 MB", at=["0 ms", "9 ms"], priority=priority)
        return ng.simulate(work, sharing="fair")

    difference = ng.diff(run(0), run(1))
    assert changes(difference.flow_times) == [("requests", -0.5)]
    figures = [difference.flow_times[0][key] / MS for key in ("a_p99_ns", "a_worst_ns", "b_worst_ns")]
    assert figures == pytest.approx([1.99, 2, 1])
    assert difference.findings == [
        "Both runs took 10 ms.",
        "The mean flow of step requests took 1 ms in B and 1.5 ms in A. The worst took 1 ms in B and 2 ms in A.",
    ]


def test_a_split_transfer_has_one_flow_time():
    """Two paths join opposite nodes of a ring. Split over both, 3 MB take 1.5 ms where one path takes 3."""
    work = ng.Workload(ng.topologies.ring(4, "1 GB/s", latency=0))
    work.send(0, 2, "3 MB")
    work.send(1, 1, "1 MB")  # takes no time, and halves the mean
    (entry,) = ng.diff(ng.simulate(work, "shortest", "fair"), ng.simulate(work, "spray", "fair")).flow_times
    assert [entry["a_ns"], entry["b_ns"]] == pytest.approx([1.5 * MS, 0.75 * MS])


def test_a_negligible_change_is_given_no_reason():
    """2 MB take 0.16 ns less at 80 bytes a second more."""
    difference = ng.diff(relay(line([1e9, 1e9])), relay(line([1e9 + 80, 1e9])))
    assert difference.change_ns == pytest.approx(-0.16)
    assert difference.findings == ["Both runs took 4 ms, to within 0.16 ns."]
    assert "%" not in str(difference) and "critical path" not in str(difference)


def test_run_explain_and_diff_give_the_latency_of_an_offered_load(cli, tmp_path):
    """Under `ideal`, 1 kB takes 1 us to a neighbour at 1 GB/s, and half that at twice the bandwidth."""
    step = {"kind": "traffic", "pattern": "neighbour", "size": 1000, "load": 0.1, "flows": 5}
    for name, bandwidth in (("a", 1e9), ("b", 2e9)):
        scenario = {"topology": {"kind": "ring", "n": 4, "bandwidth": bandwidth}, "sharing": "ideal"}
        (tmp_path / "load.json").write_text(json.dumps(scenario | {"workload": [step]}))
        text = cli("run", str(tmp_path / "load.json"), "-o", str(tmp_path / name))[1]
    assert "mean 500 ns, p99 500 ns" in text
    assert ng.explain(tmp_path / "a").findings[0].startswith("Latency at the offered load: mean 1 us, p99 1 us.")
    difference = ng.diff(tmp_path / "a", tmp_path / "b")
    assert difference.findings[0].endswith("mean 500 ns, p99 500 ns in B; mean 1 us, p99 1 us in A.")
    assert "steps' spans over all ranks" in str(difference)
