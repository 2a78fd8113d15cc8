"""What the figures show, read back from Matplotlib's own objects."""

import itertools
import json

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import netgraph as ng
from netgraph.analysis.drawing import activity
from netgraph.analysis.drawing.fabric import marked_fabric
from netgraph.analysis.drawing.failures import losses_over_time
from netgraph.analysis.drawing.positions import place
from netgraph.analysis.trace_view import TraceView

FIGURES = ("fabric", "timeline", "utilization", "heat_map", "flow_times", "slowdown", "critical_path")


def one_flow(graph, **options):
    work = ng.Workload(graph)
    work.send(*work.fabric.labels[:2], "1 MB")
    return ng.simulate(work, **options)


def placed(graph):
    trace = TraceView(one_flow(graph))
    placement = place(trace.links, trace.summary["topology"])
    return placement.kind, dict(zip(trace.links.names, map(tuple, placement.xy.tolist()), strict=True))


def wired(graph):
    nx.set_edge_attributes(graph, 1e9, "bandwidth")
    return graph


def test_a_wafer_is_a_grid_with_each_memory_by_its_tile_and_die_borders():
    graph = ng.topologies.wafer((2, 1), (4, 4), edge_memory_bandwidth=1e9)
    kind, spots = placed(graph)
    assert kind == "grid" and all(spots[str(tile)] == (tile % 8, tile // 8) for tile in range(32))
    assert np.rint(spots["dram_3_1"]).tolist() == [3, 1] and spots["dram_3_1"] != (3, 1)
    borders = [c for c in ng.plot(one_flow(graph)).axes[0].collections if hasattr(c, "get_segments")]
    assert [line[0, 0] for line in borders[0].get_segments()] == [-0.5, 3.5, 7.5]


def test_a_fat_tree_is_drawn_in_tiers():
    kind, spots = placed(ng.topologies.fat_tree(4))
    tiers = {(name.rstrip("0123456789"), y) for name, (_, y) in spots.items()}
    assert kind == "tiers" and tiers == {("", 0), ("edge", 1), ("agg", 2), ("core", 3)}


@pytest.mark.parametrize(
    "build",
    [
        lambda: ng.topologies.torus((3, 3, 3)),
        lambda: ng.topologies.torus((2, 1, 5)),
        lambda: ng.topologies.ring(6),
        lambda: ng.topologies.hypercube(4),
        lambda: ng.topologies.gpu_like(2, 4, memory_bandwidth=1e9),
        lambda: ng.topologies.product([4, 2], ["fully_connected", "switch"]),
        lambda: ng.topologies.product([4, 4], "fully_connected"),
        lambda: ng.topologies.wafer((1, 1), (3, 3), edge_memory_bandwidth=1e9, tile_memory_bandwidth=1e9),
        lambda: wired(nx.petersen_graph()),
        lambda: wired(nx.grid_2d_graph(3, 2)),
        lambda: wired(nx.disjoint_union(nx.star_graph(170), nx.path_graph(3))),
    ],
)
def test_no_node_hides_another_and_every_link_is_drawn_once(build):
    graph = build()
    spots = placed(graph)[1]
    assert np.isfinite(list(spots.values())).all() and len(set(spots.values())) == len(graph)
    trace = TraceView(one_flow(graph))
    drawn = [link for mark in marked_fabric(trace)[1] if mark.kind == "link" for link in mark.ids.tolist()]
    assert sorted(drawn) == list(range(len(trace.links)))


def test_each_direction_has_its_own_colour_and_place():
    figure, marks = marked_fabric(TraceView(one_flow(ng.topologies.mesh([2]))))
    idle, busy = figure.axes[0].collections[0].get_facecolors()[:, :3].mean(axis=1)
    assert idle > 0.8 and busy < 0.3
    forward, back = marks[0].points
    assert forward[0, 0] < forward[1, 0] and forward[0, 1] < 0 < back[0, 1]


def test_a_pipeline_has_a_row_per_stage_and_many_steps_fold():
    names = ["other", *(f"job/stage{stage}/{phase}" for stage in (10, 2) for phase in ("forward", "pp"))]
    rows, row, phases = activity.timeline_rows(names)
    assert (rows, row.tolist()) == (["other", "job/stage2", "job/stage10"], [0, 2, 2, 1, 1])
    assert phases == ["", "forward", "pp", "forward", "pp"]
    assert activity.timeline_rows([f"{job}/{i}" for job in "ab" for i in range(99)])[0] == ["a", "b"]
    assert activity.timeline_rows([f"s{i}" for i in range(99)])[0][-2:] == ["s38", "60 more steps"]


@pytest.mark.parametrize("sharing", ["reserve", "fair"])
def test_the_timeline_shows_when_a_step_ran_and_what_it_lost(sharing):
    """Two flows share a link from 1 to 3 ms of 4."""
    work = ng.Workload(ng.topologies.mesh([2], "1 GB/s"))
    work.send(0, 1, ["1 MB"] * 2, at="1 ms")
    work.wait("4 ms")
    trace, row = TraceView(ng.simulate(work, sharing=sharing)), np.zeros(2, int)
    assert np.array(activity.bars(trace, row, trace.requested[:2], trace.finish[:2])).tolist() == [[0], [0.25], [0.75]]
    shares = activity.lost_shares(trace, losses_over_time(trace), row, 1)[1, 0].reshape(4, -1).mean(axis=1)
    assert shares == pytest.approx([0, 0.5, 0.5 if sharing == "fair" else 0, 0])


def test_flow_times_count_every_flow():
    work = ng.Workload(ng.topologies.mesh([2], "1 GB/s"))
    work.send(0, 1, ["1 MB"] * 3 + ["4 MB"])
    counts, edges, _ = ng.plot(ng.simulate(work, sharing="ideal"), "flow_times").axes[0].patches[0].get_data()
    assert [counts[np.searchsorted(edges, time) - 1] for time in (1, 4)] == [3, 1] and counts.sum() == 4


@pytest.mark.parametrize("ops", ["none", "late join", "compute", "to itself"])
def test_runs_with_nothing_to_show_still_get_every_figure(ops):
    work = ng.Workload(ng.topologies.mesh([1]))
    {
        "none": lambda: None,
        "late join": lambda: work.wait(at=1),
        "compute": lambda: work.compute(0, 1),
        "to itself": lambda: work.send(0, 0, 1),
    }[ops]()
    result = ng.simulate(work, interval="auto" if ops in ("none", "to itself") else None)
    assert sum(ng.explain(result, work).critical_path_ns.values()) == result.makespan_ns
    assert all(ng.plot(result, name).axes for name in FIGURES)


def test_files_in_each_format(cli, tmp_path):
    one_flow(ng.topologies.mesh((2, 2))).write(tmp_path / "run")
    for name, start in (("a.png", b"\x89PNG"), ("a.svg", b"<?xml"), ("a.PDF", b"%PDF")):
        assert cli("plot", "run", "timeline", "-o", name)[0] == 0
        assert (tmp_path / name).read_bytes().startswith(start)
    assert b"/Type3" not in (tmp_path / "a.PDF").read_bytes()
    assert cli("plot", "run", "--format", "svg")[0] == 0
    assert {path.name for path in (tmp_path / "figures" / "run").iterdir()} == {f"{name}.svg" for name in FIGURES}
    assert (tmp_path / "figures/run/timeline.svg").read_bytes() == (tmp_path / "a.svg").read_bytes()
    for arguments, cause in (
        (["timelin"], "did you mean 'timeline'"),
        (["-o", "a.gif"], ".png, .svg or .pdf"),
        (["fabric", "--x", "seed"], "figures of a sweep"),
        (["-o", "a.png/b.png"], "cannot write"),
    ):
        code, _, error = cli("plot", "run", *arguments)
        assert code == 2 and cause in error


def sweep_table(makespan, **keys):
    points = [dict(zip(keys, values, strict=True)) for values in itertools.product(*keys.values())]
    rows = [
        {"point": number} | point | {"makespan_ns": (time := makespan(point)), "mean_flow_ns": time and time / 2}
        for number, point in enumerate(points)
    ]
    return pa.Table.from_pylist(rows).replace_schema_metadata({"netgraph.keys": json.dumps(list(keys))})


def test_load_against_latency_has_a_curve_per_policy_and_a_panel_for_the_rest():
    keys = {"topology": ["mesh", "torus"], "pattern": list("abcd"), "routing": list("xyz"), "w.load": [0.2, 0.1]}
    figure = ng.plot(sweep_table(lambda p: 1000 * p["w.load"] * (1 + "xyz".index(p["routing"])), **keys))
    assert [axes.get_title() for axes in figure.axes] == [f"{t}\n{p}" for t in ("mesh", "torus") for p in "abcd"]
    assert [text.get_text().strip() for text in figure.legends[0].texts] == list("xyz")
    assert figure.axes[5].lines[2].get_xydata().tolist() == [[0.1, 150], [0.2, 300]]


def test_seeds_become_a_spread_and_failed_points_are_counted():
    table = sweep_table(
        lambda p: None if p["seed"] == 9 else 100.0 + p["seed"] ** 2, size=["2 MB", "1 MB"], seed=[1, 2, 5, 9]
    )
    figure = ng.plot(table)
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[1e6, 104], [2e6, 104]]
    assert set(figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]) == {101, 125}
    assert "2 of 8 points failed" in figure.legends[0].texts[-1].get_text()


def test_choosing_axes_and_points(cli, tmp_path):
    table = sweep_table(lambda p: float(p["a.n"] * p["b.n"]), **{"a.n": range(1, 41), "b.n": range(1, 41), "c": [1, 2]})
    (tmp_path / "sweep").mkdir()
    pq.write_table(table, tmp_path / "sweep" / "summary.parquet")
    figure = ng.plot(tmp_path / "sweep", x="b.n", where={"a.n": "3", "c": 2})
    assert figure.axes[0].lines[0].get_xydata()[:2].tolist() == [[1, 3], [2, 6]]
    for arguments, cause in (
        (["--x", "n"], "could mean a.n, b.n"),
        (["--x", "c"], "past the limit of 36"),
        (["--where", "c=7"], "no point has c = '7'"),
        (["--y", "p99"], "has no 'p99'"),
    ):
        code, _, error = cli("plot", "sweep", *arguments)
        assert code == 2 and cause in error
    assert "not one run" in cli("explain", "sweep")[2]


def test_the_critical_paths_strip_has_each_part_in_its_place():
    work = ng.Workload(ng.topologies.mesh([2], "1 GB/s"))
    work.compute(1, "2 ms", after=work.send(0, 1, "1 MB", at="1 ms"))
    drawn = ng.plot(ng.simulate(work), "timeline").axes[0].collections[-3:]
    spans = [layer.get_paths()[0].get_extents().intervalx for layer in drawn]
    assert np.array(spans) == pytest.approx(np.array([[0, 1], [1, 2], [2, 4]]), abs=0.02)


def test_keys_that_move_together_give_one_curve_each_and_short_labels():
    fabrics = [json.dumps({"kind": "fat_tree", "k": 8, "oversubscription": ratio}) for ratio in (1, 3)]
    table = sweep_table(lambda point: 1.0, topology=fabrics, size=[1, 2, 4])
    table = table.append_column("name", pa.array(["full"] * 3 + ["thin"] * 3))
    figure = ng.plot(table.replace_schema_metadata({"netgraph.keys": '["topology", "size", "name"]'}))
    assert len(figure.axes) == 1
    assert [text.get_text().strip() for text in figure.legends[0].texts] == ["oversubscription=1", "oversubscription=3"]


def express_mesh():
    """A 4 x 4 grid of routers with a rank each, and links that skip one router along x."""
    graph = nx.Graph()
    graph.add_nodes_from(range(16))
    for rank in range(16):
        graph.add_node(f"r{rank}", kind="switch", coord=(rank % 4, rank // 4))
        graph.add_edge(rank, f"r{rank}")
    graph.add_edges_from((f"r{i}", f"r{i + step}") for i in range(16) for step in (1, 2) if i % 4 + step < 4)
    graph.add_edges_from((f"r{i}", f"r{i + 4}") for i in range(12))
    return wired(graph)


def test_express_links_are_arcs_from_router_to_router():
    trace = TraceView(one_flow(express_mesh()))
    names = [trace.links.name(link) for link in range(len(trace.links))]
    lines = dict(zip(names, marked_fabric(trace)[1][0].points, strict=True))
    arc = lines["r0 -> r2"]
    assert np.abs(arc[[0, -1]] - [[0, 0], [2, 0]]).max() < 0.15 and arc[:, 1].min() < -0.2


def test_a_dropped_rank_stays_beside_its_dead_router():
    spots = placed(ng.topologies.with_faults(express_mesh(), dead_nodes=["r10"], drop_cut_off=True))[1]
    assert spots["10"] == placed(express_mesh())[1]["10"]


def test_a_dead_switch_stays_in_its_tier():
    spots = placed(ng.topologies.with_faults(ng.topologies.fat_tree(4), dead_nodes=["core1"]))[1]
    assert spots["core1"] == placed(ng.topologies.fat_tree(4))[1]["core1"]


def test_whole_numbers_get_whole_ticks():
    axes = ng.plot(sweep_table(lambda point: 1.0, priority=[0, 1])).axes[0]
    assert [tick for tick in axes.get_xticks() if 0 <= tick <= 1] == [0, 1]
