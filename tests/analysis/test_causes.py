"""Each cause that `explain` names, against a figure worked by hand or a run without the cause."""

import numpy as np
import pytest

import netgraph as ng
from netgraph import topologies, workloads
from netgraph.analysis.trace_view import TraceView
from tests.analysis.planted import accusations
from tests.support import ROOT

MS = 1e6  # nanoseconds, and the time that 1 MB takes at 1 GB/s
CONTENDED = ("reserve", "fair", "hop")
WORMHOLE = {"kind": "wormhole", "flit": 16, "vcs": 1, "buffer": 4}


def causes(told):
    return {cause["cause"]: cause for cause in told.causes}


def run(work, sharing="fair", routing=None):
    return ng.simulate(work, routing, sharing, engine="simpy")


@pytest.mark.parametrize("burst", [2, 7])
def test_a_steady_flow_costs_a_bursty_victim_only_its_share_of_each_burst(burst):
    """Beside `kv`, a burst of n flows takes as long as n + 1 would: 20 us more. `kv` outlasts eight bursts."""
    work, done = ng.Workload(topologies.star(9, bandwidth="50 GB/s")), None
    with work.step("a2a"):
        for _ in range(10):
            done = work.join(work.send(list(range(1, burst + 1)), 0, "1 MB", after=work.compute(0, "1 ms", after=done)))
    with work.step("kv"):
        work.send(8, 0, "440 MB")
    result = run(work)
    assert result.makespan_ns == pytest.approx((10 * (1 + 0.02 * burst) + 0.16) * MS)
    told = ng.explain(result)
    assert told.findings[0].startswith("Step kv delayed step a2a by at most 160 us (an estimated upper bound)")
    assert {(one["step"], one["by"]): one["time_ns"] for one in told.delays}["a2a", "kv"] == pytest.approx(0.16 * MS)


def test_jobs_that_delay_each_other_are_both_told():
    work = ng.Workload(topologies.star(3, bandwidth="1 GB/s"))
    for name, src, size in (("long", 0, "5 MB"), ("short", 1, "1 MB")):
        with work.step(name):
            work.send(src, 2, size)
    first = ng.explain(run(work)).findings[0]
    assert "short delayed step long by at most 1 ms" in first and "long delayed step short by at most 1 ms" in first


def requests_beside_a_backup(at, priority=0):
    work = ng.Workload(topologies.mesh([2], "1 GB/s"))
    with work.step("backup"):
        work.send(0, 1, "50 MB")
    with work.step("requests"):
        work.send(0, 1, "1 MB", at=at, priority=priority)
    return ng.explain(run(work))


def test_requests_that_a_backup_slows_are_told_of_though_the_last_is_on_time():
    """The first two take 2 ms for 1, and the third comes after the backup: 2 ms of 5 are lost."""
    first = requests_beside_a_backup(["0 ms", "10 ms", "60 ms"]).findings[0]
    assert first.startswith("The flows of step requests lost an estimated 40% of their time to step backup")
    assert "and one of them 1 ms" in first


def test_under_ideal_a_slow_link_costs_what_one_flow_loses_on_it():
    """Ten flows take 2 ms for 1, side by side."""
    work = ng.Workload(topologies.with_faults(topologies.ring(8, "1 GB/s"), slow_links=["0->1"]))
    work.send([0] * 10, 1, "1 MB")
    assert causes(ng.explain(run(work, "ideal")))["slow_link"]["time_ns"] == pytest.approx(MS)


def test_a_lower_priority_delays_nobody():
    """Each of the two requests loses 1 ms to the other."""
    delays = requests_beside_a_backup([0, 0], priority=1).delays
    assert {one["by"]: one["all_ops_ns"] for one in delays if one["step"] == "requests"} == {"requests": 2 * MS}


@pytest.mark.parametrize("sharing", CONTENDED)
def test_blame_covers_the_backlog_that_a_neighbour_leaves_in_a_ring(sharing):
    graph = topologies.wafer((2, 2), (2, 3), "1 TB/s", "2 ns", inter_bandwidth="256 GB/s")
    quiet, noisy = ng.Workload(graph), ng.Workload(graph)
    workloads.traffic(noisy, pattern="uniform", size="4 MB", name="noise")
    for work in (quiet, noisy):
        workloads.reduce_scatter(work, "64 MB", name="job")
    result = run(noisy, sharing)
    gain = result.makespan_ns - run(quiet, sharing).makespan_ns
    blame = causes(ng.explain(result))["neighbour"]
    assert blame["subject"] == "noise" and gain <= blame["time_ns"] * (1 + 1e-6) < 2 * gain


def mixture_of_experts(routing="ecmp", **changes):
    fabric = {"kind": "gpu_like", "gpu": "H100", "nodes": 32, "fabric": "fat_tree", "nics_per_leaf": 16, "radix": 32}
    job = {"kind": "training", "name": "moe", "model": "mixtral-8x22b", "layers": 8, "tp": 2, "pp": 4, "ep": 8}
    job |= {"zero": 1, "batch": 256, "sequence_parallel": True}
    return ng.run({"topology": fabric, "routing": routing, "workload": [job], **changes})


def test_a_slow_nic_is_headlined_and_not_a_gpu_that_waits_for_it():
    told = ng.explain(mixture_of_experts(faults={"slow_links": [[3, "leaf0", 0.5]]}))
    assert "the NIC of GPU 3, is slow: it has 25 GB/s where its class has 50 GB/s" in told.findings[0]
    assert accusations(told) == told.findings[:1]


def test_hash_collisions_cost_what_spraying_gains():
    hashed, sprayed = mixture_of_experts(), mixture_of_experts("spray")
    told = ng.explain(hashed)
    assert told.findings[0].startswith("Hash collisions cost an estimated") and not accusations(told)
    assert told.causes[0]["time_ns"] == pytest.approx(hashed.makespan_ns - sprayed.makespan_ns, rel=0.25)
    assert "collisions" not in causes(ng.explain(sprayed))


def test_oversubscription_is_not_called_collisions():
    """Eight flows of 1 ms leave a leaf over two links, which takes 4 ms however they are spread."""
    work = ng.Workload(topologies.leaf_spine(2, spines=2, hosts_per_leaf=8, bandwidth="1 GB/s"))
    work.send(np.arange(8), np.arange(8, 16), "1 MB")
    told = ng.explain(run(work, routing="spray"))
    assert told.findings[0].startswith("Oversubscription (4:1) of the uplinks costs an estimated 3 ms")
    assert "collisions" not in causes(told)


@pytest.mark.parametrize("spines", [1, 4])
def test_uplinks_are_not_blamed_for_what_a_hosts_link_needs_anyway(spines):
    work = ng.Workload(topologies.leaf_spine(2, spines=spines, hosts_per_leaf=4, bandwidth="1 GB/s"))
    work.send(np.arange(4), 4, "1 MB")
    result = run(work, routing="ecmp")
    links = result.links.to_pylist()
    assert max(link["flows"] for link in links if link["link_class"] == "uplink") > 1
    assert not {"collisions", "oversubscription"} & set(causes(ng.explain(result)))


def test_tensor_parallel_traffic_is_charged_to_nvlink_and_the_last_stage_is_named():
    scenario = ROOT / "scenarios" / "training.yaml"
    told = ng.explain(ng.run(scenario), scenario)
    lead, nvlink = " ".join(told.findings), told.link_classes[0]
    assert "bubble" in lead and "the last stage (llama/stage3)" in lead and not accusations(told)
    assert "NVLink" in lead and "step llama/stage3/tp (chiefly " in lead
    sent = sum(step["transmission_ns"] for step in told.steps if step["step"].endswith("/tp"))
    assert (nvlink["link_class"], nvlink["transmission_ns"]) == ("scale_up", pytest.approx(sent, rel=0.02))
    best = told.what_if[0]
    assert (best["name"], best["gain_ns"]) == ("scale_up", pytest.approx(sent / 2, rel=0.02))


def test_a_bubble_is_the_textbook_share():
    """With p stages and m microbatches it is (p - 1) / (m + p - 1): here 3 / 7, if the stages are even."""
    work = ng.Workload(topologies.gpu_like(1, gpu="H100"))
    workloads.training(work, "llama3-70b", pp=4, tp=2, batch=4, sequence=4096, zero=1)
    told = ng.explain(ng.simulate(work))
    assert told.causes[0]["cause"] == "bubble"
    assert told.causes[0]["time_ns"] / told.makespan_ns == pytest.approx(3 / 7, rel=0.1)


def test_waiting_on_a_slow_link_between_stages_is_no_bubble():
    healthy = topologies.gpu_like(4, gpu="H100")
    work = ng.Workload(healthy)
    workloads.training(work, "llama3-70b", pp=4, tp=8, batch=8)
    slowed = work.on(topologies.with_faults(healthy, slow_links=[[8, "switch", 0.005]]))
    results = ng.simulate(work), ng.simulate(slowed)
    idle, idle_if_slowed = (result.summary()["steps"]["training"]["idle_ns"] for result in results)
    assert idle_if_slowed > 1.4 * idle
    assert [causes(ng.explain(one))["bubble"]["time_ns"] for one in results] == pytest.approx([idle] * 2, rel=0.1)


@pytest.mark.parametrize("slower", [1, 1.5])
def test_a_stage_of_one_gpu_is_a_straggler_only_if_that_gpu_is_slow(slower):
    """The last stage has the output layer, and so computes longer by design."""
    graph = topologies.gpu_like(1, gpu="H100")
    graph.nodes[2]["flops"] /= slower
    work = ng.Workload(graph)
    workloads.training(work, "llama3-70b" if slower > 1 else "llama3-8b", pp=8, batch=16, zero=1)
    told = ng.explain(ng.simulate(work))
    assert [one[:21] for one in accusations(told)] == (["Node 2 is a straggler"] if slower > 1 else [])
    assert causes(told)["slow_stage"]["subject"] == f"training/stage{2 if slower > 1 else 7}"


@pytest.mark.parametrize("sharing", [*CONTENDED, WORMHOLE | {"flit": 10_000}])
def test_collisions_cost_the_flows_that_share_the_fullest_uplink(sharing):
    work = ng.Workload(topologies.leaf_spine(2, spines=8, hosts_per_leaf=8, bandwidth="1 GB/s"))
    work.send(np.arange(8), np.arange(8, 16), "1 MB")
    result = run(work, sharing, "ecmp")
    most = max(result.links["flows"].to_pylist())
    assert most > 1 and causes(ng.explain(result))["collisions"]["time_ns"] == pytest.approx((most - 1) * MS, rel=0.05)


@pytest.mark.parametrize("routing", ["ecmp", "spray"])
@pytest.mark.parametrize(("servers", "link_class"), [(1, "scale_up"), (4, "scale_out")])
def test_the_rate_that_nccl_sets_is_charged_to_the_class_behind_it(routing, servers, link_class):
    work = ng.Workload(topologies.gpu_like(servers, gpu="H100", fabric="fat_tree", radix=16, nics_per_leaf=8))
    workloads.all_gather(work, "1 GB", algorithm="nccl", ranks=list(range(0, 8 * servers, servers)))
    told = ng.explain(run(work, routing=routing), work)
    sent = {one["link_class"]: one["transmission_ns"] for one in told.link_classes}
    assert sent[link_class] == pytest.approx(told.critical_path_ns["transmission"])
    if routing == "spray":  # or one uplink would hold a faster NIC back
        assert {one["name"]: one["gain_ns"] for one in told.what_if}[link_class] > 0.3 * sent[link_class]


@pytest.mark.parametrize("kind", ["all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"])
@pytest.mark.parametrize("servers", [1, 2])
def test_the_software_latency_of_a_small_collective_is_latency(kind, servers):
    work = ng.Workload(topologies.gpu_like(servers, gpu="H100"))
    getattr(workloads, kind)(work, 1024, algorithm="nccl")
    told = ng.explain(run(work))
    assert told.critical_path_ns["idle"] == 0 and told.critical_path_ns["latency"] > 0.95 * told.makespan_ns
    assert f"({kind} of 1.024 kB on {8 * servers} ranks)" in causes(told)["software_latency"]["text"]
    assert causes(told)["software_latency"]["text"] in told.findings


@pytest.mark.parametrize("sharing", CONTENDED)
def test_an_all_to_all_that_fills_its_own_ports_is_transmission(sharing):
    work = ng.Workload(topologies.star(8, bandwidth="1 GB/s"))
    workloads.all_to_all(work, "8 MB")
    parts = ng.explain(run(work, sharing)).critical_path_ns
    assert parts["transmission"] == pytest.approx((8 if sharing == "hop" else 7) * MS) and parts["contention"] == 0


def test_nccls_all_to_all_is_the_transmission_of_its_nics_but_a_second_one_is_contention():
    work = ng.Workload(topologies.gpu_like(4, gpu="H100"))
    with work.step("experts"):
        workloads.all_to_all(work, "1 GB", algorithm="nccl")
    alone = ng.explain(run(work))
    assert alone.critical_path_ns["contention"] == 0 and alone.causes[0]["subject"] == "scale_out"
    with work.step("experts"):
        workloads.all_to_all(work, "1 GB", algorithm="nccl")
    both = ng.explain(run(work))
    assert both.critical_path_ns["contention"] == pytest.approx(both.makespan_ns - alone.makespan_ns, rel=0.01)


def sprayed(sources):
    work = ng.Workload(topologies.leaf_spine(2, spines=4, hosts_per_leaf=4, bandwidth="1 GB/s"))
    work.send(sources, 4, "4 MB")
    return work


@pytest.mark.parametrize("sharing", CONTENDED)
def test_a_split_transfers_own_parts_are_not_contention(sharing):
    alone = ng.explain(run(sprayed(0), sharing, "spray"))
    assert alone.critical_path_ns["transmission"] == alone.makespan_ns and not alone.delays
    assert sum(link["transmission_ns"] for link in alone.links) == pytest.approx(alone.makespan_ns)
    both = ng.explain(run(sprayed([0, 1]), sharing, "spray"))
    assert both.critical_path_ns["contention"] == pytest.approx(4 * MS)


def test_a_split_transfer_that_only_another_step_delays_has_no_delay_by_itself():
    work = ng.Workload(topologies.leaf_spine(2, spines=4, hosts_per_leaf=4, bandwidth="1 GB/s"))
    with work.step("noise"):
        work.send(0, 1, "1 MB")
    with work.step("job"):
        work.send(0, 4, "4 MB")
    delays = ng.explain(run(work, "reserve", "spray")).delays
    assert [(one["step"], one["by"], one["time_ns"]) for one in delays] == [("job", "noise", pytest.approx(MS))]


def test_wormhole_back_pressure_is_contention_at_the_link_that_is_short_of_time():
    """Five sources along a line send 1,600 ns each to its end."""
    work = ng.Workload(topologies.mesh([6], "1 GB/s", "1 ns"))
    work.send(np.arange(5), 5, 1600)
    told = ng.explain(run(work, WORMHOLE))
    parts = told.critical_path_ns
    assert (parts["idle"], parts["transmission"]) == (0, pytest.approx(1600, rel=0.05))
    assert parts["contention"] == pytest.approx(4 * 1600, rel=0.05) and told.links[0]["link"] == "4 -> 5"


@pytest.mark.parametrize("router", [WORMHOLE, WORMHOLE | {"vcs": 2, "packet": 64}])
def test_under_wormhole_contention_is_the_time_over_a_run_alone(router):
    graph, rng = topologies.mesh((3, 3), "1 GB/s", "3 ns"), np.random.default_rng(0)
    flows = np.column_stack([rng.integers(0, 9, (30, 2)), rng.integers(1, 400, 30)])

    def sent(rows):
        work = ng.Workload(graph)
        work.send(*rows.T)
        return run(work, router)

    result = sent(flows)
    alone = np.array([sent(flow[None]).makespan_ns for flow in flows])
    assert TraceView(result).contention / 1000 == pytest.approx(result.flows["finish_ns"].to_numpy() - alone, abs=0.01)


def test_uneven_load_is_not_called_a_fault_nor_denied():
    work = ng.Workload(topologies.mesh([4, 4], bandwidth="1 GB/s"))
    work.send([0, 0, 1, 1], [2, 2, 3, 3], "1 MB")
    lead = ng.explain(run(work)).findings
    assert "the busiest link carries 24.0 times the mean load" in lead[0]  # 4 MB, of 8 MB over 48 links
    assert lead[-1].endswith("No faulty link or node held it up.") and ";" not in "".join(lead)
