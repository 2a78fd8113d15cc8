import json

import pytest

import netgraph as ng
from netgraph.errors import InputError
from netgraph.formats import read_topology, read_workload
from tests.formats.workload_fixtures import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, collective, write_trace

GB = 2**30 / 1e9  # ASTRA-sim's GB/s, in bytes per nanosecond
MIB = 2**20
SYSTEM = {
    "endpoint-delay": 10,
    "active-chunks-per-dimension": 1,
    "preferred-dataset-splits": 4,
    "collective-optimization": "localBWAware",
}


def astra(folder, blocks, counts, bandwidth, latency, algorithms=None, **settings):
    values = {"topology": blocks, "npus_count": counts, "bandwidth": bandwidth, "latency": latency}
    (folder / "net.yml").write_text("".join(f"{key}: [ {value} ]  # a comment\n" for key, value in values.items()))
    if algorithms is None:
        return read_topology(folder / "net.yml")
    kinds = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all")
    names = {f"{kind}-implementation": algorithms for kind in kinds[: settings.pop("kinds", 4)]}
    (folder / "sys.json").write_text(json.dumps(names | {k.replace("_", "-"): v for k, v in settings.items()}))
    return read_topology(folder / "net.yml", system=folder / "sys.json")


def time_ns(graph, kind="all_reduce", size=MIB, sharing=None, **options):
    work = ng.Workload(graph)
    getattr(ng.workloads, kind)(work, size, **options)
    return ng.simulate(work, sharing=sharing).makespan * 1e9


def test_dimension_0_varies_fastest_and_gigabytes_are_binary(tmp_path):
    graph = astra(tmp_path, "Ring, FullyConnected, Switch", "2, 8, 4", "200, 100, 50", "50, 500, 2000")
    assert tuple(graph.nodes[47]["coord"]) == (1, 7, 2)
    assert (graph[47][46]["bandwidth"], graph[47][46]["lanes"]) == (200 * 2**30, 2)
    assert (graph[47][33]["bandwidth"], graph[47][33]["latency"]) == (100 * 2**30, pytest.approx(500e-9))
    work = ng.Workload(graph)
    work.send(47, 15, 0)
    assert ng.simulate(work).makespan == pytest.approx(2 * 2000e-9)


# Results of ASTRA-sim 518bd51. It cuts each time to whole nanoseconds, so ours are a little longer.
@pytest.mark.parametrize(
    ("network", "memory", "active", "kind", "theirs"),
    [
        (("Ring", 8, 50, 500), 50, 1, ALL_REDUCE, 117_780),
        (("Switch", 8, 400, 936.25), 3350, 2, ALL_REDUCE, 57_426),
        (("Ring", 16, 50, 500), 1600, 1, ALL_REDUCE, 99_640),
        (("Ring", 16, 50, 500), 1600, 1, ALL_GATHER, 323_560),
        (("Ring", 16, 50, 500), 1600, 1, ALL_TO_ALL, 391_240),
    ],
)
def test_astra_sims_own_results(tmp_path, network, memory, active, kind, theirs):
    settings = SYSTEM | {"local-mem-bw": memory, "active-chunks-per-dimension": active}
    work = ng.Workload(astra(tmp_path, *network, ["ring"], **settings))
    read_workload(work, write_trace(tmp_path, [[collective(0, MIB, kind=kind)]] * network[1]))
    assert theirs <= ng.simulate(work).makespan * 1e9 < theirs * 1.002


@pytest.mark.parametrize("sharing", ["reserve", "fair", "hop", "ideal"])
@pytest.mark.parametrize("detail", ["full", "fluid"])
def test_a_plain_step_honours_the_system(tmp_path, sharing, detail):
    graph = astra(tmp_path, "Ring", 8, 50, 500, ["ring"], **SYSTEM, local_mem_bw=50)
    expected = 4 * (14 * (500 + 32768 / (50 * GB)) + 7 * 3 * 32768 / 50 + 15 * 10)
    assert time_ns(graph, sharing=sharing, detail=detail) == pytest.approx(expected, rel=1e-6)
    assert time_ns(graph, algorithm="ring") == pytest.approx(14 * (500 + 131072 / (50 * GB)), rel=1e-6)


@pytest.mark.parametrize(
    ("name", "rounds", "shares"),
    [("direct", 2, 2 / 8), ("direct2", 8, 8 / 8), ("oneRing", 14, 14 / 8), ("halvingDoubling", 6, 14 / 8)],
)
def test_algorithms_on_links_of_their_own(tmp_path, name, rounds, shares):
    graph = astra(tmp_path, "FullyConnected", 8, 1, 700, [name], kinds=1)
    assert time_ns(graph) == pytest.approx(rounds * 700 + shares * MIB / GB, rel=1e-6)


def test_a_tree_goes_up_and_down_its_levels(tmp_path):
    graph = astra(tmp_path, "FullyConnected", 8, 1, 700, ["doubleBinaryTree"], kinds=1)
    assert time_ns(graph) == pytest.approx(2 * 3 * (700 + MIB / GB), rel=1e-6)


@pytest.mark.parametrize(
    ("kind", "optimization", "shares"),
    [
        ("all_reduce", "baseline", (2 * 3 / 4, 2 * 2 / 3)),
        ("all_reduce", "localBWAware", (2 * 3 / 4, 2 * 2 / 3 / 4)),
        ("reduce_scatter", "baseline", (3 / 4, 2 / 3 / 4)),
        ("all_gather", "baseline", (3 / 4, 2 / 3 / 4)),
        ("all_to_all", "baseline", (6 / 4, 3 / 3)),
    ],
)
def test_dimensions_take_turns(tmp_path, kind, optimization, shares):
    graph = astra(tmp_path, "Ring, Ring", "4, 3", "8, 1", "0, 0", ["ring"] * 2, collective_optimization=optimization)
    assert time_ns(graph, kind, 12 * MIB) == pytest.approx(12 * MIB / GB * (shares[0] / 8 + shares[1]), rel=1e-6)


def test_chunks_overlap_across_dimensions(tmp_path):
    graph = astra(tmp_path, "Ring, Ring", "4, 4", "1, 1", "0, 0", ["ring"] * 2, preferred_dataset_splits=4)
    assert time_ns(graph) == pytest.approx((4 + 1) * 1.5 * MIB / 4 / GB, rel=1e-6)


def test_a_named_group_is_one_ring_and_a_slice_keeps_its_dimensions_algorithm(tmp_path):
    graph = astra(tmp_path, "Ring, FullyConnected", "2, 4", "1, 1", "0, 0", ["ring", "direct"])
    assert time_ns(graph, ranks=[0, 2, 4, 6]) == pytest.approx(6 / 4 * MIB / GB, rel=1e-6)
    work = ng.Workload(graph)
    read_workload(work, write_trace(tmp_path, [[collective(0, MIB, involved_dim=[False, True])]] * 8))
    assert ng.simulate(work).makespan * 1e9 == pytest.approx(2 / 4 * MIB / GB, rel=1e-6)


def test_one_notice_lists_what_is_not_honoured(tmp_path):
    graph = astra(tmp_path, "Ring", 4, 1, 0, ["ring"], **SYSTEM, scheduling_policy="LIFO", boost_mode=1, peak_perf=2)
    assert graph.graph["notes"] == ["sys.json: netgraph cannot honour `scheduling-policy`, `boost-mode`."]
    assert graph.nodes[0]["flops"] == 2e12


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (("Ring", 4, "tbd", 1), r"net.yml:3: .*'tbd'.*give `bandwidth`"),
        (("Ring", 4, 0, 1), r"net.yml:3: .*above 0"),
        (("Ring, Ring", "4, 4", "1, 1", 1), r"net.yml:4: `latency` has 1 value and needs 2"),
        (("Rnig", 4, 1, 1), r"net.yml:1: .*did you mean 'ring'"),
        (("Ring", 2.5, 1, 1), r"net.yml:2: npus_count must be a whole number"),
    ],
)
def test_bad_files(tmp_path, network, message):
    with pytest.raises(InputError, match=message):
        astra(tmp_path, *network)


def test_a_setting_is_refused_only_by_a_run_that_uses_it(tmp_path):
    # Halving and doubling on a switch sends 2 x 3/4 GiB over two hops, each stored and forwarded at 50 GiB/s.
    graph = astra(tmp_path, "Switch", 4, 50, 0, ["halvingDoubling"], peak_perf="tbd")
    assert time_ns(graph, size=2**30) == pytest.approx(2 * 1.5 / 50 * 1e9)
    assert "any all_to_all would be refused" in " ".join(graph.graph["notes"])
    with pytest.raises(InputError, match="no all_to_all called 'halvingDoubling'"):
        time_ns(graph, "all_to_all")
    with pytest.raises(InputError, match="did you mean 'ring'"):
        time_ns(astra(tmp_path, "Ring", 4, 1, 1, ["rung"]))


def test_options_supply_figures_and_swapped_files_are_explained(tmp_path):
    astra(tmp_path, "Ring", 4, 1, 1, ["ring"])
    (tmp_path / "net.yml").write_text("topology: [Ring]\nnpus_count: [4]\nbandwidth: [tbd]\n")
    assert read_topology(tmp_path / "net.yml", bandwidth="1 GB/s", latency=0)[0][1]["bandwidth"] == 1e9
    with pytest.raises(InputError, match="give it as `system`"):
        read_topology(tmp_path / "sys.json")
