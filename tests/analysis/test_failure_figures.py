"""How figures show links and nodes that failed."""

import numpy as np
import pytest
from matplotlib.colors import to_hex

import netgraph as ng
from netgraph.analysis.drawing.activity import lost_shares
from netgraph.analysis.drawing.failures import dead_links, losses_over_time
from netgraph.analysis.drawing.style import PART_COLOURS
from netgraph.analysis.trace_view import TraceView

LINE = {"kind": "mesh", "shape": [2], "bandwidth": "1 GB/s"}
GRID = {"kind": "mesh", "shape": [4, 4], "bandwidth": "1 GB/s"}
SEND = {"kind": "send", "src": 0, "dst": 1, "size": "1 MB"}


def run(topology, sends=1, **settings):
    return ng.run({"topology": topology, "workload": [SEND] * sends, **settings})


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_the_fabric_marks_a_node_for_its_links_and_a_slowed_link_at_its_middle():
    events = [{"at": "1 us", "nodes": [10], "factor": 0}, {"at": "1 us", "links": ["12->13"], "factor": 0.5}]
    figure = ng.plot(run(GRID, events=events))
    marked = {line.get_marker(): line.get_xydata() for line in figure.axes[0].lines}
    assert marked["X"].tolist() == [[2, 2]] and marked["v"] == pytest.approx(np.array([[0.5, 3]]), abs=0.1)
    assert {"went down", "was slowed"} <= set(legend(figure))


def test_links_dead_from_the_start_are_all_marked():
    result = run(GRID, faults={"dead_links": [[14, 15], "4->8"]})
    assert dead_links(TraceView(result)).tolist() == [[14, 15], [4, 8]]
    crosses = ng.plot(result).axes[0].collections[-1].get_offsets()
    assert np.array(crosses) == pytest.approx(np.array([[2.5, 3], [0, 1.5]]))
    rungs = [[node, node + 1] for node in range(4, 16) if node % 4 < 3]
    figure = ng.plot(run(GRID, faults={"dead_links": rungs}))
    assert "dead link" in legend(figure) and len(figure.axes[0].collections[-1].get_offsets()) == 9


def test_a_link_that_faults_slowed_is_marked():
    figure = ng.plot(run(GRID, faults={"slow_links": ["12->13"]}))
    assert figure.axes[0].lines[0].get_xydata() == pytest.approx(np.array([[0.5, 3]]), abs=0.1)
    assert "was slowed" in legend(figure)


def test_a_dead_switch_is_named_in_the_timeline_and_switches_are_numbered_in_the_fabric():
    result = run({"kind": "fat_tree", "k": 4}, events=[{"at": "1 ns", "nodes": ["core3"], "factor": 0}])
    figure = ng.plot(result, "timeline")
    assert figure.axes[0].get_yticklabels()[-1].get_text() == "core3"
    colours = [to_hex(patch.get_facecolor()) for patch in figure.legends[0].get_patches()]
    assert colours[-1] not in PART_COLOURS.values()
    assert [text.get_text() for text in ng.plot(result).axes[0].texts if text.get_position()[1] == 3] == list("0123")


def test_time_lost_to_an_outage_is_drawn_during_the_outage():
    """Two flows share a link for 2 ms in all, and it is down from 1 to 3 ms."""
    events = [{"at": "1 ms", "links": [[0, 1]], "factor": 0, "duration": "2 ms"}]
    result = run(LINE, sends=2, sharing="fair", events=events)
    trace = TraceView(result)
    shares = lost_shares(trace, losses_over_time(trace), np.zeros(2, int), 1).reshape(2, 4, -1).mean(axis=2)
    assert shares == pytest.approx(np.array([[0, 1, 1, 0], [0.5, 0, 0, 0.5]]), abs=1e-3)
    layers = ng.plot(result, "timeline").axes[0].collections
    (strip,) = (one for one in layers if PART_COLOURS["events"] in map(to_hex, one.get_facecolor()))
    assert strip.get_paths()[0].get_extents().intervalx == pytest.approx([1, 3], abs=0.02)
