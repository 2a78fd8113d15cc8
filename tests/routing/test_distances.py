"""The table of hop counts, and `shortest` on graphs too large to list every path of."""

import random

import networkx as nx
import numpy as np
import pytest

import netgraph as ng
from netgraph.routing.search import distances, fewest_hops, shortest_paths
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.search import UNREACHABLE


def one_way_chain(length):
    graph = nx.path_graph(length, nx.DiGraph)
    graph.add_edges_from([(40, 7), (length - 1, length - 10)])
    return graph


def shuffled_grid_with_holes():
    graph = nx.grid_2d_graph(18, 18).to_directed()
    rng = random.Random(0)
    graph.remove_edges_from(rng.sample(list(graph.edges), 350))
    return nx.relabel_nodes(graph, dict(zip(graph, rng.sample(range(len(graph)), len(graph)), strict=True)))


# Chains on either side of the longest distance that a byte holds.
GRAPHS = [*map(one_way_chain, (253, 254, 255, 256, 400)), shuffled_grid_with_holes(), nx.gnm_random_graph(90, 200, 0)]


@pytest.mark.parametrize("entries", [1, 2**20])
@pytest.mark.parametrize("graph", GRAPHS)
def test_distances_against_networkx_as_the_table_grows_and_overflows(graph, entries, monkeypatch):
    monkeypatch.setattr(distances, "_SMALL", 0)
    monkeypatch.setattr(distances, "_ROWS_AT_ONCE", 8)
    size, known = len(graph), dict(nx.all_pairs_shortest_path_length(graph))
    table = distances.Distances(distances.adjacency(size, *np.array(sorted(graph.to_directed().edges)).T), entries)
    for targets in (range(20), range(15, 30), range(25, size), range(5)):
        pairs = [(start, target) for start in range(0, size, 3) for target in targets]
        assert table.between(*np.array(pairs).T).tolist() == [known[a].get(b, UNREACHABLE) for a, b in pairs]


@pytest.mark.parametrize(
    "graph",
    [
        ng.topologies.torus((9, 10)),
        ng.topologies.mesh((4, 5, 6)),
        ng.topologies.wafer((3, 2), (4, 4), inter_bandwidth="10 GB/s", edge_memory_bandwidth="1 GB/s"),
        ng.topologies.gpu_like(12, 4, fabric="rail", memory_bandwidth="1 TB/s"),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_searching_by_hops_gives_the_paths_of_searching_by_cost(graph, seed, monkeypatch):
    monkeypatch.setattr(fewest_hops, "_KEPT_DISTANCES", 1)
    graph = ng.topologies.with_faults(graph, dead_links=0.03, slow_links=0.2, drop_cut_off=True, seed=seed)
    fabric = Fabric(graph)
    src, dst = np.random.default_rng(seed).choice(fabric.ranks, (2, 2000))
    by_hops = shortest_paths.shortest_paths(fabric, src, dst)
    monkeypatch.setattr(shortest_paths, "_FEW_BANDWIDTHS", 0)
    by_cost = shortest_paths.shortest_paths(fabric, src, dst)
    assert by_hops.offsets.tolist() == by_cost.offsets.tolist()
    assert by_hops.values.tolist() == by_cost.values.tolist()
