import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import netgraph as ng
from netgraph.analysis.compare import runs, workers
from netgraph.analysis.compare.comparison import run_comparison
from netgraph.analysis.compare.flow_times import flow_statistics
from tests.routing.helpers import sends
from tests.support import ROOT

SCENARIO = """\
topology: {kind: mesh, shape: [2, 2], bandwidth: 1 GB/s}
workload:
  - {kind: send, src: 0, dst: 3, size: 2 kB}
  - {kind: send, src: 1, dst: 3, size: 2 kB}
"""


def test_valiant_beats_xy_on_transpose_under_fair_and_loses_under_reserve():
    table = ng.compare(ROOT / "scenarios/transpose.yaml", "xy,valiant", "reserve,fair", seeds=3, engine="compiled")
    time = {(row["sharing"], row["routing"]): row["makespan_ns"] for row in table.to_pylist()}
    assert time["fair", "xy"] == pytest.approx(7 * 16 * 640, rel=0.01)  # a load of 7, in 16 flows of 640 ns
    assert 1.4 < time["fair", "xy"] / time["fair", "valiant"] < 2
    assert time["reserve", "xy"] < time["reserve", "valiant"]
    assert b"rank the policies differently" in table.schema.metadata[b"netgraph.notes"]


def test_rows_by_hand(cli):
    Path("s.yaml").write_text(SCENARIO)
    Path("mine.py").write_text("def route(graph, src, dst):\n    print('noise')\n    return [src, dst]")
    code, out, _ = cli("compare", "s.yaml", "--routing", "xy,yx,mine.py:route", "--json", "-o", "out")
    rows, run = json.loads(out), json.loads(cli("run", "s.yaml", "--json", "--no-trace")[1])
    assert code == 0
    assert [(row["routing"], row["sharing"]) for row in rows] == [
        (routing, sharing) for sharing in ("reserve", "fair") for routing in ("xy", "yx", "mine.py:route")
    ]
    assert set(run) <= set(rows[0])
    assert rows[0]["topology"] == run["topology"] and rows[0]["topology"]["links"] == 8
    keys = ("makespan_ns", "mean_flow_ns", "mean_hops", "busiest_link_bytes", "resource_bound_ns", "optimal_ratio")
    assert [rows[0][key] for key in keys] == pytest.approx([4000, 3000, 1.5, 4000, 4000, 2])
    assert [rows[4][key] for key in keys] == pytest.approx([2000, 2000, 1.5, 2000, 2000, 1])
    assert rows[2]["makespan_ns"] is None
    assert "0 -> 3, which is not in the graph" in rows[2]["error"]
    assert pq.read_table("out/compare.parquet")["makespan_ns"].to_pylist() == [row["makespan_ns"] for row in rows]
    assert "failed: routing mine.py:route" in cli("compare", "s.yaml", "--routing", "xy,mine.py:route")[1]


def test_random_policies_run_several_seeds_on_the_same_traffic():
    work = sends(ng.topologies.mesh((3, 3)), [(0, 8), (2, 6), (1, 7)] * 4, 1000)
    fixed, random = ng.compare(work, ["xy", ng.routing.romm()], "fair").to_pylist()
    times = sorted(ng.simulate(work, "romm", "fair", seed=seed).makespan_ns for seed in range(5))
    assert (fixed["seeds"], random["seeds"]) == (1, 5)
    assert [random[f"makespan{key}_ns"] for key in ("_min", "", "_max")] == times[::2]
    assert times[0] < times[-1]


def test_defaults_options_and_mistakes(cli):
    Path("s.yaml").write_text(SCENARIO + "sharing: hop")
    rows = json.loads(cli("compare", "s.yaml", "--json")[1])
    assert {row["sharing"] for row in rows} == {"hop"}
    assert {"xy", "valiant", "adaptive"} <= {row["routing"] for row in rows}
    assert "spray(o1turn, k=2)" in cli("compare", "s.yaml", "--routing", "xy, {kind: spray, over: o1turn, k: 2}")[1]
    for option, value, cause in [
        ("--routing", "xy,valient", "did you mean 'valiant'"),
        ("--routing", "none.py:route", "no such file"),
        ("--routing", ",", "nothing to compare"),
        ("--sharing", "fiar", "did you mean 'fair'"),
        ("--seeds", "0", "at least 1"),
        ("-o", "s.yaml", "cannot save"),
    ]:
        code, _, err = cli("compare", "s.yaml", option, value)
        assert (code, cause in err) == (2, True)


def test_a_policy_file_is_looked_for_here_and_then_beside_the_scenario(cli):
    Path("study").mkdir()
    Path("study/s.yaml").write_text(SCENARIO)
    Path("study/mine.py").write_text("def route(graph, src, dst):\n    return [0, 2, 3] if src == 0 else [1, 3]")
    assert ng.compare("study/s.yaml", "mine.py:route", "fair")["makespan_ns"].to_pylist() == [2000]
    Path("mine.py").write_text("raise OSError('no such file')")  # it exists, whatever its own error says
    with pytest.raises(ng.NetgraphError, match=r"loading mine\.py failed"):
        ng.compare("study/s.yaml", "mine.py:route", "fair")


def test_a_topology_and_a_policy_of_under_20_lines_each():
    for name in ("express_ring.py", "two_ways.py"):
        assert len((ROOT / "scenarios" / name).read_text().splitlines()) < 20
    summary = ng.run(ROOT / "scenarios/own_fabric.yaml").summary()
    assert (summary["routing"], summary["topology"]["links"]) == ("adaptive(two_ways.py:route)", 2 * (32 + 8))


def test_the_parts_of_a_split_transfer_are_one_flow(monkeypatch):
    monkeypatch.setattr("netgraph.engine.results.tables._BATCH", 1)
    work = sends(ng.topologies.ring(4, 1e9), [(0, 1), (0, 1)], [4000, 8000])
    result = ng.simulate(work, ng.routing.spray(lambda *_: {(0, 1): 3, (0, 3, 2, 1): 1}), "ideal")
    assert flow_statistics(result) == pytest.approx({"mean_flow_ns": 4500, "p99_flow_ns": 5970, "mean_hops": 1.5})
    assert set(flow_statistics(ng.simulate(ng.Workload(ng.topologies.ring(2)))).values()) == {None}


def test_a_comparison_from_a_newer_release_is_refused(cli):
    assert cli("compare", ROOT / "scenarios/own_fabric.yaml", "--routing", "shortest", "-o", "out")[0] == 0
    table = pq.read_table("out/compare.parquet")
    assert table.schema.metadata[b"netgraph.format_version"] == b"1"
    pq.write_table(table.replace_schema_metadata({"netgraph.format_version": "2"}), "out/compare.parquet")
    code, _, err = cli("report", "out")
    assert code == 2 and "newer netgraph" in err


def test_topologies_side_by_side(cli):
    Path("s.yaml").write_text(SCENARIO + "routing: xy\nsharing: fair")
    Path("links.csv").write_text("src,dst,bandwidth\n0,3,1 GB/s\n1,3,1 GB/s\n2,3,1 GB/s\n")
    Path("star.yaml").write_text("{kind: star, n: 4, bandwidth: 4 GB/s}")
    rings = "{kind: ring, n: 4, bandwidth: 1 GB/s},{kind: ring, n: 6, bandwidth: 1 GB/s}"
    flags = [part for one in ("s.yaml", "links.csv", "star.yaml", rings) for part in ("--topology", one)]
    code, out, _ = cli("compare", "s.yaml", *flags, "-o", "out")
    assert code == 0 and "bisection" in out and "differ in their ranks" in out
    keys = ("topology", "routing", "makespan_ns", "links", "switch_ports", "bisection_bandwidth")
    assert [[row[key] for key in keys] for row in pq.read_table("out/compare.parquet").to_pylist()] == [
        ["s.yaml", "xy", 4000, 8, 0, 2e9],
        ["links.csv", "shortest", 2000, 6, 0, 2e9],
        ["star.yaml", "shortest", 1000, 8, 4, 8e9],
        ["ring(n=4)", "xy", 2000, 8, 0, 2e9],
        ["ring(n=6)", "xy", 4000, 12, 0, 2e9],
    ]
    assert "star.yaml, shortest" in [label.get_text() for label in ng.plot("out").axes[0].get_yticklabels()]
    code, _, err = cli("compare", "s.yaml", "--topology", "{kind: ring, n: 3}")
    assert code == 2 and "topology ring" in err and "no node 3" in err


def test_a_workload_moves_to_any_fabric_with_its_ranks():
    work = sends(ng.topologies.mesh((4, 4)), [(0, 15)], 1000)
    fabrics = {"tree": ng.topologies.fat_tree(4), "routers": ng.topologies.mesh((2, 2), concentration=4)}
    table = ng.compare(work, sharing="fair", topologies=fabrics)
    assert table.select(["topology", "mean_hops"]).to_pydict() == {"topology": ["tree", "routers"], "mean_hops": [6, 4]}
    with pytest.raises(ng.NetgraphError, match="8 is missing"):
        work.on(ng.topologies.star(8))


def test_flows_that_cross_the_fabric_are_shown_apart_from_those_to_oneself(cli):
    Path("s.yaml").write_text(
        "topology: {kind: mesh, shape: [4, 4], bandwidth: 1 GB/s, latency: 3 ns}\nsharing: ideal\n"
        "workload: [{kind: traffic, pattern: transpose, size: 10 B}]"
    )
    (row,) = ng.compare("s.yaml", "xy").to_pylist()
    assert (row["mean_crossing_ns"], row["mean_flow_ns"]) == (20, 15)  # 12 of 16 flows cross, by 10 / 3 hops
    assert {"15", "20"} <= set(cli("compare", "s.yaml", "--routing", "xy")[1].split())


@pytest.mark.parametrize("latency", [0, "200 us"])
def test_at_an_offered_load_latency_and_accepted_throughput_lead(cli, latency):
    Path("s.yaml").write_text(
        f"topology: {{kind: ring, n: 4, bandwidth: 1 GB/s, latency: {latency}}}\nsharing: hop\nengine: compiled\n"
        "workload: [{kind: traffic, pattern: neighbour, size: 1 kB, load: 0.5, flows: 2000}]"
    )
    # The long way round, three flows share each link.
    routing = ["--routing", "xy,{kind: ring, direction: backward}"]
    out = cli("compare", "s.yaml", *routing, "-o", "out")[1]
    assert out.split()[:8] == ["routing", "sharing", "mean", "latency", "p99", "latency", "offered", "accepted"]
    assert "optimal" not in out and "makespan" not in out
    short, long = pq.read_table("out/compare.parquet").to_pylist()
    assert (short["load"], short["accepted"]) == pytest.approx((0.5, 0.5), rel=0.01)
    assert long["accepted"] <= 0.34
    assert "latency" in ng.plot("out").axes[0].get_xlabel()
    Path("s.yaml").write_text(Path("s.yaml").read_text().replace("}]", "}, {kind: all_reduce, size: 1 MB}]"))
    assert "makespan" in cli("compare", "s.yaml", "--routing", "xy")[1]


def test_a_policy_routes_in_a_comparison_as_it_does_alone():
    work = ng.Workload(ng.topologies.mesh((3, 3), concentration=1))
    ng.workloads.traffic(work, "transpose", loopback=True)
    alone = flow_statistics(ng.simulate(work, "valiant", "ideal"))
    assert ng.compare(work, "valiant", "ideal", seeds=1)["mean_hops"].to_pylist() == [alone["mean_hops"]]


def test_auto_compiles_for_many_runs_where_one_would_not_pay():
    work = ng.Workload(ng.topologies.mesh((12, 12)))
    ng.workloads.traffic(work, "permutation")
    assert ng.simulate(work, "ecmp").summary()["engine"] == "simpy"
    for seeds, engine in ((1, "simpy"), (50, "compiled")):
        assert run_comparison(work, "ecmp", "reserve", seeds).rows[0]["engine"] == engine


def test_rows_from_other_processes_are_the_same_and_users_code_stays_here(monkeypatch):
    work, asked, sent = sends(ng.topologies.mesh((3, 3)), [(0, 8), (1, 8), (3, 5)], 1000), [], []

    def own(graph, src, dst):
        asked.append((src, dst))
        return ng.routing.yx()(graph, src, dst)

    policies = ["xy", own, "ecmp", ng.routing.spray(own), {"kind": "up_down", "root": 99}, "valiant"]
    here, calls = ng.compare(work, policies, "fair", engine="simpy"), len(asked)
    in_parallel = workers.Workers._in_parallel

    def watched(self, jobs):
        yield from (sent.append(self.count) or outcome for outcome in in_parallel(self, jobs))

    monkeypatch.setattr(workers.Workers, "_in_parallel", watched)
    monkeypatch.setattr(runs, "_worker_count", lambda *_: 2)
    assert ng.compare(work, policies, "fair", engine="simpy").equals(here, check_metadata=True)
    assert len(asked) == 2 * calls
    assert sent == [2] * 4  # a job that fails there sets the count to 1


@pytest.mark.parametrize(
    ("jobs", "seconds", "memory", "count"),
    [(10, 0.1, 1e12, 1), (10, 1, 1e12, 4), (1, 60, 1e12, 1), (2, 1.5, 1e12, 1), (10, 1, 0.9e9, 2), (10, 1, 0.1e9, 1)],
)
def test_workers_start_only_if_they_save_time_and_fit(jobs, seconds, memory, count, monkeypatch):
    monkeypatch.setattr(runs.loky, "cpu_count", lambda: 4)
    monkeypatch.setattr(runs.multiprocessing, "parent_process", lambda: None)
    monkeypatch.setattr(runs, "available_memory", lambda: memory)
    assert runs._worker_count(sends(ng.topologies.ring(3), [(0, 1)]), jobs, seconds) == count


def test_the_fabrics_sizes_are_a_table_of_their_own_with_ports_only_if_there_are_switches(cli):
    Path("s.yaml").write_text(SCENARIO)
    ring = "compare", "s.yaml", "--sharing", "fair", "--routing", "shortest,ecmp", "--topology", "{kind: ring, n: 4}"
    runs, sizes = cli(*ring)[1].split("\n\n")[:2]
    assert "bisection" not in runs and "ports" not in sizes
    assert [line.split()[:3] for line in sizes.splitlines()] == [["topology", "ranks", "links"], ["ring", "4", "8"]]
    sizes = cli(*ring, "--topology", "{kind: star, n: 4}")[1].split("\n\n")[1]
    assert "switch ports" in sizes and [line.split()[3] for line in sizes.splitlines()[1:]] == ["0", "4"]


def test_seeds_that_agree_show_no_range():
    work = ng.Workload(ng.topologies.mesh([2, 2], bandwidth="1 GB/s"))
    work.send(0, 3, "1 kB")  # as long by either path
    comparison = run_comparison(work, "o1turn", "fair", seeds=3)
    assert comparison.rows[0]["seeds"] == 3 and "over seeds" not in str(comparison)


def test_the_optimal_bound_is_said_to_ignore_events():
    work = ng.Workload(ng.topologies.mesh([2], bandwidth="1 GB/s"))
    work.send(0, 1, "1 kB")
    slowed = work.on(ng.topologies.with_events(work.graph, [{"at": 0, "links": [[0, 1]], "factor": 0.5}]))
    healthy, with_events = (run_comparison(one, "xy", "fair", seeds=1) for one in (work, slowed))
    assert with_events.rows[0]["optimal_ratio"] == pytest.approx(2)
    assert "without its events" in with_events.notes[-1] and "events" not in healthy.notes[-1]


def test_a_table_of_events_is_found_beside_the_scenario_wherever_the_topology_is(cli):
    Path("study").mkdir()
    Path("study/s.yaml").write_text(SCENARIO + "events: log.csv")
    Path("study/log.csv").write_text("time,src,dst,factor\n0,1,3,0.5\n")
    Path("other.yaml").write_text("{kind: mesh, shape: [2, 2], bandwidth: 2 GB/s}")
    table = ng.compare("study/s.yaml", "xy", "fair", topologies="other.yaml")
    assert table["makespan_ns"].to_pylist() == [4000]  # 4 kB at half of 2 GB/s


def test_the_topologys_own_sharing_is_among_those_compared_by_default():
    work = sends(ng.topologies.ring(4), [(0, 1)], 1000)
    work.graph.graph["sharing"] = "hop"
    assert ng.compare(work, "xy")["sharing"].to_pylist() == ["reserve", "fair", "hop"]


def test_a_note_about_one_sharing_model_is_not_blamed_on_the_policies():
    step = {"kind": "all_reduce", "size": "1 MB", "algorithm": "nccl"}
    found = run_comparison({"topology": {"kind": "dgx_h100", "nodes": 1}, "workload": step}, "shortest,ecmp", None, 1)
    assert found.notes[0].startswith("under reserve: nccl was fitted under `fair`")


@pytest.mark.parametrize(("ranks", "load"), [([0, 1], 0.5), ([2, 3], 0.3)])
def test_the_loads_of_two_steps_add_up_only_on_the_same_ranks(ranks, load):
    step = {"kind": "traffic", "size": "1 kB", "duration": "1 ms"}
    steps = [step | {"load": 0.2, "ranks": [0, 1]}, step | {"load": 0.3, "ranks": ranks}]
    scenario = {"topology": {"kind": "ring", "n": 4, "bandwidth": "1 GB/s"}, "workload": steps}
    (row,) = ng.compare(scenario, "xy", "fair").to_pylist()
    assert (row["load"], row["accepted"]) == pytest.approx((load, load), rel=0.02)
