"""Notes on a routing that leaves links idle."""

import networkx as nx
import pytest

import netgraph as ng


def notes_of(graph, routing=None, pattern="uniform"):
    work = ng.Workload(graph)
    ng.workloads.traffic(work, pattern, exact=True)
    return " ".join(ng.simulate(work, routing, "ideal").summary()["notes"])


def with_links(graph, *links):
    graph.add_nodes_from({end for link in links for end in link} - set(graph), kind="switch")
    graph.add_edges_from([*links, *(link[::-1] for link in links)], bandwidth="100 GB/s")
    return graph


def plain(graph):
    nx.set_edge_attributes(graph, 1e9, "bandwidth")
    return graph


@pytest.mark.parametrize("routing", [None, "yx", "o1turn", "romm"])
@pytest.mark.parametrize(
    ("links", "options"),
    [
        ([(0, 2)], {}),
        ([(0, 5)], {}),
        ([(0, "hub"), (15, "hub")], {}),
        ([("router0_0", "router2_0")], {"concentration": 1}),
        ([(0, 15)], {"concentration": 1}),
    ],
)
def test_links_that_dimension_order_never_uses_are_named(links, options, routing):
    graph = with_links(ng.topologies.mesh((4, 4), **options), *links)
    assert f"never uses {2 * len(links)} of the links, such as {links[0][0]} -> {links[0][1]}" in notes_of(
        graph, routing
    )
    assert "never uses" in " ".join(ng.inspect(graph, routing)["notes"])
    assert not notes_of(graph, "ecmp")


def test_whole_grids_get_no_note():
    wafer = ng.topologies.with_memories(ng.topologies.torus((4, 3)), bandwidth=1e9)
    for graph in (wafer, ng.topologies.hypercube(3), ng.topologies.torus((3, 2), concentration=2)):
        assert not notes_of(graph)


def test_shortest_says_when_its_ties_crowd_links():
    grid = plain(nx.grid_2d_graph(8, 8))
    assert "breaks all ties" in notes_of(grid) and "`routing: xy`" in notes_of(grid)
    assert "breaks all ties" in ng.inspect(grid)["notes"][0]
    scenario = {"topology": {"kind": "mesh", "shape": [8, 8]}, "workload": [{"kind": "traffic", "flows": 20}]}
    table = ng.compare(scenario, sharing="ideal", topologies={"built in": scenario["topology"], "own": grid})
    assert b"shortest on own: `shortest` breaks all ties" in table.schema.metadata[b"netgraph.notes"]
    spines = ng.topologies.leaf_spine(4, spines=4, hosts_per_leaf=4)
    assert "`routing: ecmp`" in notes_of(spines, "shortest")


def test_shortest_is_silent_where_ties_cost_nothing_or_it_is_only_a_fallback():
    for graph in (plain(nx.cycle_graph(9)), plain(nx.balanced_tree(2, 3)), ng.topologies.star(8)):
        assert not notes_of(graph)
    assert not notes_of(plain(nx.grid_2d_graph(8, 8)), pattern="neighbour")
    assert "ties" not in notes_of(ng.topologies.with_faults(ng.topologies.mesh((8, 8)), dead_links=[[27, 28]]))


@pytest.mark.parametrize("routing", ["xy", "west_first", "min_adaptive"])
def test_the_note_names_the_policy_and_outlasts_an_event_from_the_start(routing):
    graph = with_links(ng.topologies.mesh((3, 3)), (0, 4))
    slowed = ng.topologies.with_events(graph, {"links": [[7, 8]], "factor": 0.5})
    work = ng.Workload(slowed)
    work.send(0, 8, 1000)
    assert f"`{routing}` goes one step of the grid at a time" in " ".join(ng.simulate(work, routing).summary()["notes"])
