"""How events are given: by hand, from a table, and drawn. What they do is in tests/engine/test_events.py."""

import pickle
from datetime import datetime

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import netgraph as ng
from netgraph.errors import InputError, LimitError
from netgraph.topologies import gpu_like, with_events, with_faults
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.link_changes import link_changes

LINE = ng.topologies.mesh([3], 1e9)
FLAP = [
    ("0 -> 1", 1, 0),
    ("1 -> 0", 1, 0),
    ("0 -> 1", 2.5, 0.5),
    ("1 -> 0", 2.5, 0.5),
    ("0 -> 1", 4, 1),
    ("1 -> 0", 4, 1),
]


def changes(graph):
    """Link, milliseconds and factor."""
    fabric = Fabric(graph)
    return [
        (fabric.link_name(link), time / 1e9, factor) for time, link, factor in zip(*link_changes(fabric), strict=True)
    ]


def test_a_copy_carries_the_events_through_pickles_files_and_joins(tmp_path):
    first = {"at": "1 ms", "links": [[0, 1]], "factor": 0, "duration": "1.5 ms"}
    graph = with_events(with_events(LINE, first, "2 ms"), [first | {"factor": "50%", "duration": "3 ms"}])
    assert (changes(graph), changes(LINE), graph.graph["reroute_after"]) == (FLAP, [], 0.002)
    assert changes(pickle.loads(pickle.dumps(graph))) == changes(with_faults(graph, dead_links=[[1, 2]])) == FLAP
    assert changes(nx.relabel_nodes(graph, str)) == FLAP
    assert len(changes(ng.topologies.join([graph, graph]))) == 2 * len(FLAP)
    for name in ("a.graphml", "a.csv", "a.parquet"):
        saved = ng.read_topology(ng.write_topology(graph, tmp_path / name))
        assert (changes(saved), saved.graph["reroute_after"]) == (FLAP, 0.002), name


def test_nodes_switches_and_draws_are_those_of_faults():
    graph = gpu_like(16, fabric="fat_tree")
    for nodes in (["spine_chassis0"], {"count": 1, "kind": "chassis", "tier": 2}):
        found = changes(with_events(graph, {"at": 1, "nodes": nodes, "factor": 0}))
        assert len(found) == 2 * 4 * 16 and all("spine" in link for link, _, _ in found)
    assert len(changes(with_events(graph, {"links": {"link_class": "leaf_spine"}, "factor": 0}))) == 2 * 4 * 32
    draws = [changes(with_events(graph, {"links": 3, "factor": 0}, seed=seed)) for seed in (0, 0, 1)]
    assert draws[0] == draws[1] != draws[2] and len(draws[0]) == 6


def test_a_gpu_that_has_borrowed_a_nic_loses_it_with_its_lender():
    graph = with_faults(gpu_like(2, 2), dead_links=[[0, "switch"]])
    dead = {link for link, _, _ in changes(with_events(graph, {"links": "1->switch", "factor": 0}))}
    assert dead == {"1 -> switch", "0 -> switch"}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("time,src,dst,factor\n0.001,0,1,0\n0.0025,1,0,0.5\n0.004,0,1,1\n", {}),
        ("time,src,dst,factor\n0.001,0.0,1.0,0\n0.0025,1.0,0.0,0.5\n0.004,0.0,1.0,1\n", {}),
        ("\ufeffTime (ms);Source;Target;Factor\r\n4;0;1;1\r\n\r\n2,5;0;1;50%\r\n1;0;1;0\r\n", {}),
        ("time\tsrc\tdst\tfactor\tduration\n1 ms\t0\t1\t0\t1.5 ms\n2 ms\t0\t1\t0.5\t2 ms\n", {}),
        ("time,src,dst,state\n101 ms,0,1,DOWN\n102.5 ms,0,1,0.5\n104 ms,0,1,up\n9 ms,1,2,up\n", {"start": "100 ms"}),
        (
            "timestamp,src,dst,factor\n2025-03-01 14:00:00.001,0,1,0\n2025-03-01T14:00:00.0025,0,1,.5\n"
            "2025-03-01 14:00:00.004,0,1,1\n",
            {"start": datetime(2025, 3, 1, 14)},
        ),
    ],
)
def test_a_table_as_people_save_it(tmp_path, text, options):
    (tmp_path / "flaps.csv").write_bytes(text.encode())
    assert changes(with_events(LINE, {"file": tmp_path / "flaps.csv", **options})) == FLAP


def test_a_table_may_be_directed_be_parquet_and_start_in_an_outage(tmp_path):
    pq.write_table(
        pa.table({"time": [1.0, 3], "src": [0, 0], "dst": [1, 1], "factor": [0, 1]}), tmp_path / "log.parquet"
    )
    graph = with_events(LINE, {"file": tmp_path / "log.parquet", "directed": True, "start": 2})
    assert changes(graph) == [("0 -> 1", 0, 0), ("0 -> 1", 1000, 1)]


def test_a_scenario_has_events_and_a_table_beside_it(tmp_path):
    (tmp_path / "flaps.csv").write_text("time,src,dst,factor\n0.5 ms,0,1,0\n3.5 ms,0,1,1\n")
    (tmp_path / "job.yaml").write_text(
        "topology: {kind: ring, n: 4, bandwidth: 1 GB/s}\nevents: flaps.csv\n"
        "workload: [{kind: send, src: 0, dst: 1, size: 1 MB}]\n"
    )
    assert ng.run(tmp_path / "job.yaml").makespan == 0.004
    assert ng.run(tmp_path / "job.yaml", {"reroute_after": "1 ms"}).makespan == 0.002
    assert ng.run(tmp_path / "job.yaml", {"reroute_after": 0, "endpoints": {"send_latency": 0}}).makespan == 0.001


@pytest.mark.parametrize("repair", ["mttr", "duration"])
def test_drawn_failures_have_their_mean_times(repair):
    spec = {"mtbf": "3 ms", repair: "1 ms", "until": "4 s", "links": [[0, 1], [1, 2]]}
    found = changes(with_events(LINE, spec))
    times = np.array([time for link, time, _ in found if link == "0 -> 1"])
    down, up = np.diff(times)[::2], np.diff(times)[1::2]
    # Of about 1,000 exponential draws, the mean and the deviation are within 3% of the true mean, give or take.
    assert (up.mean(), up.std(), down.mean()) == pytest.approx((3, 3, 1), rel=0.15)
    assert down.std() == pytest.approx(1 if repair == "mttr" else 0, abs=0.15)
    assert times.tolist() != [time for link, time, _ in found if link == "1 -> 2"]
    assert found == changes(with_events(LINE, spec)) != changes(with_events(LINE, spec, seed=1))
    shorter = changes(with_events(LINE, spec | {"until": "1 s"}))
    assert [one for one in shorter if one[1] < 1000] == [one for one in found if one[1] < 1000]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"links": [[0, 2]]}, "links: there is no link from 0 to 2"),
        ({"nodes": ["spine"]}, "nodes: the topology has no node 'spine'"),
        ({"at": "-1 ms"}, "at must be finite and not negative"),
        ({"factor": -0.5}, "factor must be from 0 .dead. to 1"),
        ({"factor": 50}, "factor must be from 0 .dead. to 1"),
        ({"factor": None}, "it needs `links` or `nodes`, and a `factor`"),
        ({"duration": 0}, "duration must be at least 1 ps"),
        ({"durtion": 1}, "did you mean 'duration'"),
        ({"every": 1, "times": 3}, "needs all of `every`, `times` and `duration`"),
        ({"every": 1, "duration": 1}, "needs all of"),
        ({"mttr": 1}, "`mttr` needs `mtbf`"),
        ({"mtbf": 1, "mttr": 1}, "`mtbf` needs `until`"),
        ({"mtbf": 1, "until": 1, "times": 2}, "`times` cannot go with `mtbf`"),
        ({"every": "1 day", "duration": 1, "times": 100}, "past the clock's range"),
        ({"every": 1, "duration": 1, "times": 10**12}, "limit of 100,000"),
        ({"mtbf": "1 ns", "mttr": "1 ns", "until": "1 h"}, "limit of 100,000"),
    ],
)
def test_a_bad_event_is_named(changed, message):
    good = {"at": 0, "links": [[0, 1]], "factor": 0.5}
    with pytest.raises((InputError, LimitError), match=f"event 2: .*{message}"):
        with_events(LINE, [good, good | changed])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,0,2,0", "flaps.csv:3: .*no link from 0 to 2"),
        ("-1,0,1,0", "flaps.csv:3: column 'time'.*not negative"),
        ("1,0,1,-1", "flaps.csv:3: column 'factor'.*from 0"),
        ("1,0,1,", "flaps.csv:3: column 'factor': the cell is empty"),
        ("1740837600,0,1,0", "flaps.csv:3: .*20,149 days into the run.*`start`"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    (tmp_path / "flaps.csv").write_text(f"time,src,dst,factor\n0,0,1,1\n{row}\n")
    with pytest.raises(InputError, match=message):
        with_events(LINE, tmp_path / "flaps.csv")


def test_a_date_in_another_form_is_refused_with_the_right_one(tmp_path):
    (tmp_path / "flaps.csv").write_text("time,src,dst,factor\n3/4/2025 14:00:00,0,1,0\n")
    with pytest.raises(InputError, match="such as 2025-03-01 14:05"):
        with_events(LINE, tmp_path / "flaps.csv")


def unit_notes(events, reroute_after=None):
    graph = ng.topologies.with_events(ng.topologies.ring(4), events, reroute_after)
    return [note for note in graph.graph.get("notes", []) if "bare number" in note]


@pytest.mark.parametrize("key", ["at", "duration", "every", "mtbf", "mttr", "until"])
def test_a_time_that_has_probably_lost_its_unit_is_noted_once(key):
    drawn = {"mtbf": "500 s", "mttr": "1 s", "until": "1 s"}
    event = drawn if key in drawn else {"links": [[0, 1]], "factor": 0, "duration": "1 s", "every": "200 s", "times": 2}
    (note,) = unit_notes([event | {key: 100}] * 2)
    assert note.startswith(f"event 1: `{key}` is the bare number 100")
    assert not unit_notes([event | {key: "100 s"}, event | {key: 99}])


def test_reroute_after_is_judged_as_a_delay():
    assert "`reroute_after` is the bare number 10, which means 10 s" in unit_notes([], 10)[0]
    assert not unit_notes([], "10 s") + unit_notes([], 0.01)


@pytest.mark.parametrize(
    ("heading", "row", "options", "count"),
    [
        ("time,duration", "500,200", {}, 2),
        ("time,duration", "500,2", {"start": 499}, 0),
        ("time (ms),duration", "500,200 ms", {}, 0),
        ("time,duration", "2025-03-01 14:00:00,", {}, 0),
    ],
)
def test_bare_times_in_a_log_are_noted(heading, row, options, count, tmp_path):
    (tmp_path / "log.csv").write_text(f"src,dst,factor,{heading}\n0,1,0,{row}\n")
    assert len(unit_notes({"file": tmp_path / "log.csv", **options})) == count


@pytest.mark.parametrize("event", [{"links": [[0, 1]], "factor": 0}, {"file": "log.csv"}])
def test_reroute_after_inside_an_event_is_sent_to_the_top_level(event):
    with pytest.raises(ng.NetgraphError, match=r"`reroute_after` .* belongs at the top level"):
        unit_notes([event | {"reroute_after": "1 ms"}])


def test_the_losses_of_switches_that_one_node_pools_add_up():
    """The spine is two switches, so it keeps the mean of their factors."""
    graph = gpu_like(4, 4, fabric="fat_tree", radix=8, planes=2)
    events = [
        {"nodes": ["plane0_spine_chassis0"], "factor": 0, "at": "1 ms", "duration": "4 ms"},
        {"nodes": ["plane0_spine_chassis1"], "factor": 0.5, "at": "2 ms"},
        {"nodes": ["plane0_spine_chassis1"], "factor": 0, "at": "3 ms", "duration": "1 ms"},
    ]
    found = [one[1:] for one in changes(with_events(graph, events)) if one[0] == "plane0_leaf0 -> plane0_spine0"]
    assert found == [(1, 0.5), (2, 0.25), (3, 0), (4, 0.25), (5, 0.75)]


def test_a_part_is_rerouted_in_a_join_as_it_is_alone():
    """Half of the 1 ms transfer is sent, it waits 1 ms for its new route, and the other half follows."""
    ring, outage = ng.topologies.ring(4, 1e9), {"at": "0.5 ms", "links": [[0, 1]], "factor": 0, "duration": "3 ms"}
    part = with_events(ring, outage, "1 ms")
    work = ng.Workload(ng.topologies.join([part, ring], [((0, 2), (1, 0))]))
    work.send(0, 1, "1 MB")
    assert ng.simulate(work).makespan == 0.002
    for other in (with_events(ring, outage), with_events(ring, outage, "2 ms")):
        with pytest.raises(InputError, match="the parts 0, 1 differ in `reroute_after`"):
            ng.topologies.join([part, other])
    drawn = [with_events(ring, {"mtbf": "1 s", "until": until}) for until in ("3 s", "2 s")]
    assert ng.topologies.join([*drawn, ring]).graph["events_until"] == 2
