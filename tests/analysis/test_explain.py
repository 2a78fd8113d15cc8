"""Planted causes, figures worked by hand, and what-if."""

import json

import networkx as nx
import numpy as np
import pytest

import netgraph as ng
from netgraph.analysis.explain import attribution
from tests.support import ROOT, SHARINGS

CONTENDED = ("reserve", "fair", "hop")
MS = 1e6  # nanoseconds, and the time that 1 MB takes at 1 GB/s


def explained(work, sharing, **options):
    return ng.explain(ng.simulate(work, sharing=sharing, engine="simpy"), **options)


def line(nodes, latency=0):
    return ng.topologies.mesh([nodes], "1 GB/s", latency)


def lead(told):
    return " ".join(told.findings)


@pytest.mark.parametrize("sharing", SHARINGS)
def test_the_five_parts_of_a_chain(sharing):
    work = ng.Workload(line(3, "10 us"))
    sent = work.send(0, 2, "1 MB", at="3 ms", delay="1 ms", efficiency=0.5)
    done = work.compute(2, "5 ms", after=sent)
    work.wait("7 ms", after=done)
    told = explained(work, sharing)
    crossings = 2 if sharing == "hop" else 1
    parts = {"compute": 5, "transmission": 2 * crossings, "latency": 0.02, "contention": 0, "idle": 3 + 1 + 7}
    assert told.critical_path_ns == pytest.approx({part: time * MS for part, time in parts.items()})
    assert (told.lower_bound_ns, told.gap_ns, told.critical_path_ops) == (told.makespan_ns, 0, 3)


@pytest.mark.parametrize("sharing", SHARINGS)
def test_each_bound(sharing):
    """Node 0 sends 6 MB over two links, 4 MB of it over one; node 2 computes for 1 + 2 ms."""
    work = ng.Workload(ng.topologies.ring(3, "1 GB/s"))
    work.send(0, [1, 1, 2], "2 MB")
    work.compute(2, ["1 ms", "2 ms"])
    bounds = {bound["bound"]: (bound["time_ns"] / MS, bound["where"]) for bound in explained(work, sharing).bounds}
    expected = {"compute_unit": (3, "unit main of 2"), "dependency_chain": (2, "to op 0 of main")}
    if sharing != "ideal":
        expected |= {"resource": (4, "0 -> 1"), "injection": (3, "node 0"), "ejection": (2, "node 1")}
    assert bounds == expected


def test_the_longest_chain_need_not_be_the_critical_path():
    work = ng.Workload(line(4))
    work.send(0, 1, ["3 MB"] * 3)  # ends at 9 ms, by queueing
    last = None
    for _ in range(7):
        last = work.send(2, 3, "1 MB", after=last)
    bounds = {bound["bound"]: bound["time_ns"] for bound in explained(work, "reserve").bounds}
    assert bounds["dependency_chain"] == 7 * MS


def test_rounding_to_picoseconds_cannot_lift_the_bound_past_the_makespan():
    work = ng.Workload(ng.topologies.mesh([2], 3e12))
    work.send(0, 1, [4] * 30)  # 1.33 ps each, which the clock makes 1
    told = explained(work, "reserve")
    assert told.lower_bound_ns == told.makespan_ns == 0.03


@pytest.mark.parametrize("sharing", SHARINGS)
@pytest.mark.parametrize("traffic", ["ring", "uniform"])
def test_one_slow_link(sharing, traffic):
    graph = ng.topologies.mesh((4, 4), "100 GB/s", "10 ns")
    graph.edges[5, 6]["bandwidth"] = 4e9
    work = ng.Workload(graph)
    if traffic == "uniform":
        work.send(*np.random.default_rng(1).integers(0, 16, (2, 120)), "1 MB")
    else:
        ng.workloads.all_reduce(work, "6 MB", ranks=[5, 6, 7, 11, 10, 9])
    told = explained(work, sharing, what_if=work if traffic == "ring" else None)
    assert told.links[0]["link"] == "5 -> 6"
    assert "Link 5 -> 6" in lead(told) and "4 GB/s where its class has 100 GB/s" in lead(told)
    if told.what_if:
        best, *others = (change for change in told.what_if if change["kind"] == "link")
        assert best["name"] == "5 -> 6" and all(best["gain_ns"] > 5 * other["gain_ns"] for other in others)


def test_a_slow_link_is_named_when_it_only_holds_up_the_last_flow_from_afar():
    """Under `reserve` the last flow never crosses 0 -> 1, but queues on 1 -> 2 behind one that does."""
    graph = line(3)
    graph.edges[0, 1]["bandwidth"] = 1e8
    work = ng.Workload(graph)
    work.send([0, 1], 2, "1 MB")
    costs = {link["link"]: link["time_ns"] for link in explained(work, "reserve").links}
    assert costs == pytest.approx({"0 -> 1": 9 * MS, "1 -> 2": 2 * MS})


@pytest.mark.parametrize("sharing", CONTENDED)
@pytest.mark.parametrize("reads", [True, False])
@pytest.mark.parametrize("speed", ["256 GB/s", "1 TB/s"])
def test_one_hot_memory(sharing, reads, speed):
    graph = ng.topologies.wafer((1, 1), (4, 4), "1 TB/s", "1 ns", edge_memory_bandwidth=speed)
    work = ng.Workload(graph)
    memories = ["dram_3_2"] * 13 + ["dram_0_1", "dram_0_2", "dram_3_1"]
    tiles = [0, 1, 2, 3, 5, 6, 9, 10, 11, 12, 13, 14, 15, 4, 8, 7]
    work.send(*((memories, tiles) if reads else (tiles, memories)), "8 MB")
    told = explained(work, sharing, what_if=work if speed == "256 GB/s" else None)
    assert told.links[0]["memory"] == told.bounds[0]["where"] == "dram_3_2"
    assert "Memory dram_3_2" in lead(told)
    if told.what_if:
        assert (told.what_if[0]["kind"], told.what_if[0]["name"]) == ("memory", "dram_3_2")
        assert told.what_if[0]["speedup"] == pytest.approx(2, rel=0.1)


def test_ideal_cannot_show_a_hot_memory_and_says_so():
    work = ng.Workload(ng.topologies.wafer((1, 1), (4, 4), "1 TB/s", edge_memory_bandwidth="256 GB/s"))
    work.send("dram_3_2", list(range(16)), "8 MB")
    assert "dram_3_2 alone would need 500 us" in explained(work, "ideal").notes[0]


def neighbours(noise_size, job_rounds):
    """The job and the noise share 1 -> 2. A larger step elsewhere shares nothing."""
    work, last = ng.Workload(line(6)), None
    with work.step("noise"):
        work.send(1, 2, [noise_size] * 6)
    with work.step("bystander"):
        work.send(4, 5, ["1 MB"] * 8)
    with work.step("job"):
        for _ in range(job_rounds):
            last = work.send(0, 3, "1 MB", after=last)
    return work


@pytest.mark.parametrize("sharing", CONTENDED)
def test_one_noisy_neighbour(sharing):
    told = explained(neighbours("2 MB", 4), sharing)
    delay = told.delays[0]
    assert (delay["step"], delay["by"], delay["where"]) == ("job", "noise", "1 -> 2")
    assert delay["time_ns"] == pytest.approx((11 if sharing == "hop" else 12) * MS)  # hop: 1 ms passes on 0 -> 1
    assert "Step noise delayed step job" in lead(told)
    assert {one["step"] for one in told.delays if one["by"] == "bystander"} == {"bystander"}


@pytest.mark.parametrize("sharing", CONTENDED)
def test_a_noisy_neighbour_is_named_even_if_it_is_the_last_to_finish(sharing):
    work = neighbours("2 MB", 1)
    with work.step("noise"):
        work.compute(2, "20 ms")
    told = explained(work, sharing)
    assert told.steps[0]["step"] == "noise"
    assert "Step noise delayed step job" in lead(told) and "Step job is not on the critical path" in lead(told)


@pytest.mark.parametrize("sharing", CONTENDED)
def test_blame_goes_past_the_op_just_ahead(sharing):
    work = ng.Workload(line(2))
    with work.step("noise"):
        work.send(0, 1, ["1 MB"] * 3)
    with work.step("job"):
        work.compute(1, "1 ms", after=work.send(0, 1, ["1 MB"] * 2)[1])
    blamed = {one["by"]: one["time_ns"] for one in explained(work, sharing).delays if one["step"] == "job"}
    assert blamed == pytest.approx({"noise": 3 * MS, "job": 1 * MS}, rel=1e-5)


def test_under_fair_a_trickle_gets_only_its_share_of_the_blame():
    """For 2 ms the trickle takes a tenth of the link, and the job and the noise 0.45 each."""
    work = ng.Workload(line(2))
    with work.step("trickle"):
        work.send(0, 1, "0.2 MB", max_rate="0.1 GB/s")
    with work.step("noise"):
        work.send(0, 1, "0.9 MB")
    with work.step("job"):
        work.compute(1, "1 ms", after=work.send(0, 1, "0.9 MB"))
    blamed = {one["by"]: one["time_ns"] for one in explained(work, "fair").delays if one["step"] == "job"}
    assert blamed == pytest.approx({"noise": 0.9 * MS, "trickle": 0.2 * MS}, rel=1e-5)


@pytest.mark.parametrize("sharing", CONTENDED)
def test_blame_from_a_sample_says_so_and_keeps_the_totals(sharing, monkeypatch):
    work, rng = ng.Workload(ng.topologies.star(8)), np.random.default_rng(0)
    for turn in range(6):
        with work.step("ab"[turn % 2]):
            work.send(*rng.integers(0, 8, (2, 25)), "1 MB")
    result = ng.simulate(work, sharing=sharing, engine="simpy")
    exact = ng.explain(result)
    monkeypatch.setattr(attribution, "MAX_QUEUE_PLACES", 400)
    monkeypatch.setattr(attribution, "MAX_SHARERS", 100)
    sampled = ng.explain(result)
    assert "estimated" in " ".join(sampled.notes) and "estimated" not in " ".join(exact.notes)
    whole, part = ({(d["step"], d["by"]): d["all_ops_ns"] for d in told.delays} for told in (exact, sampled))
    assert sum(part.values()) == pytest.approx(sum(whole.values()))
    assert part == pytest.approx(whole, rel=0.35)


@pytest.mark.parametrize("sharing", SHARINGS)
@pytest.mark.parametrize("late", [False, True])
def test_one_straggler(sharing, late):
    work = ng.Workload(ng.topologies.ring(8, "100 GB/s", "1 us"))
    slow = np.arange(8) == 5
    done = work.compute(list(range(8)), 1e-3 + 2e-3 * slow * (not late), at=2e-3 * slow * late)
    ng.workloads.all_reduce(work, "8 MB", after=done)
    told = explained(work, sharing)
    assert (told.nodes[0]["node"], told.nodes[0]["time_ns"]) == ("5", 3 * MS)
    assert "Node 5" in lead(told) and ("start times" if late else "3.00 times as long") in lead(told)


def test_a_queue_for_a_compute_unit_is_contention():
    work = ng.Workload(line(2))
    for name in ("first", "second"):
        with work.step(name):
            work.compute(1, "2 ms")
    delay = explained(work, "ideal").delays[0]
    times = dict.fromkeys(("time_ns", "all_ops_ns", "upper_bound_ns"), 2 * MS)
    assert delay == {"step": "second", "by": "first", "where": "node 1", "is_estimate": True, **times}


def test_the_path_takes_the_slowest_part_of_a_split_transfer():
    graph = nx.DiGraph()
    nx.add_path(graph, "sad", bandwidth=1e9)
    nx.add_path(graph, "sbd", bandwidth=4e9)
    work = ng.Workload(graph)
    work.compute("d", "1 ms", after=work.send("s", "d", "2 MB"))
    for paths in (["sad", "sbd"], ["sbd", "sad"]):
        result = ng.simulate(work, ng.routing.spray(lambda graph, src, dst, paths=paths: [list(p) for p in paths]))
        told = ng.explain(result)
        assert (told.critical_path_ns["transmission"], told.critical_path_ns["idle"]) == (MS, 0)


def test_what_if_gives_real_gains_and_leaves_the_graph_alone():
    graph = nx.Graph()
    graph.add_edge("a", "b", bandwidth="1 GB/s")
    graph.add_edge("b", "c", bandwidth="1.25 GB/s")
    work = ng.Workload(graph)
    work.send("a", "c", "1 MB")
    result = ng.simulate(work, lambda graph, src, dst: ["a", "b", "c"])
    gains = {change["name"]: change["gain_ns"] for change in ng.explain(result, what_if=work).what_if}
    assert gains == pytest.approx({"compute-compute": 0.5 * MS, "a -> b": 0.2 * MS, "b -> c": 0})
    assert graph.edges["a", "b"]["bandwidth"] == "1 GB/s"


def test_what_if_tries_latency_where_that_is_the_cost():
    work = ng.Workload(line(3, "1 ms"))
    work.send(0, 2, 1000)
    best = explained(work, "fair", what_if=work).what_if[0]
    assert (best["attribute"], best["gain_ns"]) == ("latency", MS)


def test_what_if_refuses_another_workload_and_never_runs_code_that_a_trace_names(tmp_path):
    work, other = neighbours("2 MB", 4), neighbours("2 MB", 3)
    with pytest.raises(ng.NetgraphError, match="not the one that made this trace"):
        explained(work, "fair", what_if=other)

    def mine(graph, src, dst):
        return nx.shortest_path(graph, src, dst)

    result = ng.simulate(work, mine)
    (tmp_path / "policy.py").write_text("raise SystemExit('ran')")
    result.scenario = {"routing": f"{tmp_path / 'policy.py'}:mine"}
    result.write(tmp_path / "trace")
    with pytest.raises(ng.NetgraphError, match="pass it as routing="):
        ng.explain(tmp_path / "trace", work)
    assert ng.explain(tmp_path / "trace", work, routing=mine).what_if[0]["gain_ns"] > 0


def test_the_command_line(cli, tmp_path):
    (tmp_path / "s.yaml").write_text(
        "topology: {kind: star, n: 3, bandwidth: 1 GB/s}\nworkload:\n"
        "  - {kind: send, name: a, src: 0, dst: 2, size: 1 MB}\n  - {kind: send, name: b, src: 1, dst: 2, size: 1 MB}\n"
    )
    assert cli("run", "s.yaml", "-o", "out", "--set", "workload.0.size=3MB")[0] == 0
    told = json.loads(cli("explain", "out", "--json")[1])
    assert (told["makespan_ns"], told["lower_bound_ns"]) == (4 * MS, 4 * MS)
    assert told["critical_path_ns"] == {"compute": 0, "transmission": MS, "latency": 0, "contention": 3 * MS, "idle": 0}
    code, _, error = cli("explain", "out", "--what-if", "s.yaml")
    assert code == 2 and "differ in workload" in error
    code, text, _ = cli("explain", "out", "--what-if", "s.yaml", "--set", "workload.0.size=3MB")
    assert code == 0 and "Step a delayed step b by at most 3 ms" in text and "it saves 2 ms" in text
    for wrong, cause in (("nowhere", "no such folder"), ("s.yaml", "is a scenario")):
        code, _, error = cli("explain", wrong)
        assert code == 2 and cause in error


@pytest.mark.parametrize("sharing", SHARINGS)
def test_nobody_is_accused_on_an_even_fabric(sharing):
    work = ng.Workload(ng.topologies.ring(4, "100 GB/s"))
    ng.workloads.all_gather(work, "8 MB", after=work.compute([0, 1, 2, 3], "1 us"), algorithm="ring")
    told = explained(work, sharing)
    assert not any(finding.startswith(("Link", "Node", "Step")) for finding in told.findings)
    assert told.links[0]["others_as_busy"] == 3


def test_host_buses_are_named():
    told = ng.explain(ng.run(ROOT / "scenarios" / "endpoint_ring_buses.yaml"))
    assert told.findings[0].startswith("Crossing host buses accounts for")
    assert told.causes[0]["time_ns"] == told.critical_path_ns["idle"]


@pytest.mark.parametrize("sharing", CONTENDED)
def test_blame_finds_the_part_of_a_split_transfer_that_was_in_the_way(sharing):
    """Each half of `late` takes 1 ms on s -> a and 4 ms on s -> b; the job only meets the quick half."""
    graph = nx.DiGraph()
    nx.add_path(graph, "sad", bandwidth=1e9)
    nx.add_path(graph, "sbd", bandwidth=0.25e9)
    work = ng.Workload(graph)
    with work.step("early"):
        work.send("s", "a", "1 MB")
    with work.step("late"):
        work.send("s", "d", "2 MB")
    with work.step("job"):
        work.compute("a", "20 ms", after=work.send("s", "a", "1 MB"))
    both = ng.routing.spray(lambda graph, src, dst: [list("sad"), list("sbd")] if dst == "d" else ["s", "a"])
    told = ng.explain(ng.simulate(work, both, sharing, engine="simpy"))
    blamed = {one["by"]: one["time_ns"] for one in told.delays if one["step"] == "job"}
    if sharing == "fair":  # that half has half a flow's weight, so the job gets 0.4 of the link
        assert sum(blamed.values()) == pytest.approx(1.5 * MS)
        assert blamed["early"] > blamed["late"] > 0
    else:
        assert blamed == pytest.approx({"early": MS, "late": MS}, rel=1e-5)


def test_a_delay_on_the_path_is_placed_on_the_path():
    work = ng.Workload(line(4))
    with work.step("noise"):
        work.send([0, 2], [1, 3], ["1 MB", "5 MB"])
    with work.step("job"):
        work.send(2, 3, "5 MB")  # suffers more, but nothing waits for it
        work.compute(1, "20 ms", after=work.send(0, 1, "1 MB"))
    delay = explained(work, "fair").delays[0]
    assert (delay["step"], delay["by"], delay["where"]) == ("job", "noise", "0 -> 1")
