"""What a trace records of its faults and its routing, so that no analysis has to read it out of a note or a name."""

import networkx as nx
import pytest
import simpy

import netgraph as ng


def run_on(graph, **options):
    work = ng.Workload(graph)
    first, *_, last = graph
    work.send(first, last, 1000)
    return ng.simulate(work, **options)


def dead_links(result):
    names = result.nodes["name"].to_pylist()
    return {(names[row["src"]], names[row["dst"]]) for row in result.table("dead_links").to_pylist()}


def test_every_dead_link_is_stored(tmp_path):
    whole = ng.topologies.torus((8, 8))
    graph = ng.topologies.with_faults(ng.topologies.with_faults(whole, dead_links=20), dead_links=3, seed=1)
    gone = {(str(src), str(dst)) for src, dst in whole.edges - graph.edges}
    assert len(gone) == 46
    result = ng.load(run_on(graph).write(tmp_path / "out"))
    assert dead_links(result) == gone
    assert "dead_links" not in result.summary()["topology"]


def test_dead_links_with_labels_that_are_tuples_survive_a_file(tmp_path):
    grid = nx.grid_2d_graph(2, 2)
    nx.set_edge_attributes(grid, 1e9, "bandwidth")
    ng.write_topology(ng.topologies.with_faults(grid, dead_links=[[(0, 0), (0, 1)]]), tmp_path / "grid.graphml")
    graph = ng.read_topology(tmp_path / "grid.graphml")
    assert dead_links(run_on(graph)) == {("(0, 0)", "(0, 1)"), ("(0, 1)", "(0, 0)")}


def test_a_link_that_is_put_back_is_not_dead():
    graph = ng.topologies.with_faults(ng.topologies.ring(4), dead_links=["0->1"])
    graph.add_edge(0, 1, bandwidth=1e9)
    assert "dead_links" not in run_on(graph).table_names


def test_slowed_links_keep_the_product_of_their_factors():
    graph = ng.topologies.with_faults(ng.topologies.ring(4, "8 GB/s"), slow_links=["0->1"], slow_factor=0.5)
    graph = ng.topologies.with_faults(graph, slow_links=["0->1", "2->3"], slow_factor=0.25)
    links = run_on(graph).links.to_pylist()
    slowed = {(row["src"], row["dst"]): (row["slow_factor"], row["bandwidth"]) for row in links if row["slow_factor"]}
    assert slowed == {(0, 1): (0.125, 1e9), (2, 3): (0.25, 2e9)}


@pytest.mark.parametrize(
    ("routing", "seeded", "by_load"),
    [("xy", False, False), ("ecmp", True, False), ({"kind": "spray", "balance": "load"}, False, True)],
)
def test_the_summary_says_how_paths_were_chosen(routing, seeded, by_load):
    graph = ng.topologies.mesh((2, 2))
    net = ng.Network(simpy.Environment(), graph, routing)
    net.env.run(net.send(0, 3, 1000))
    for result in (run_on(graph, routing=routing), net.result()):
        assert (result.summary()["seeded"], result.summary()["sprays_by_load"]) == (seeded, by_load)
