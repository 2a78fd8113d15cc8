"""How far apart a fabric's ranks are, and which cannot reach which."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_matrix

from netgraph.arrays import Array, blocks
from netgraph.routing.search.fewest_hops import distances_of
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.search import arrivals

_SEARCH_BUDGET = 6 * 10**9  # ranks x (links + nodes), up to which the diameter is exact
_SAMPLED_RANKS = 64
_EXAMPLES = 10


class Unreachable(NamedTuple):
    pairs: int  # ordered
    examples: list[tuple[int, int]]


def diameter(fabric: Fabric) -> tuple[int, bool]:
    """The most hops between two ranks that have a path, and whether every pair was looked at."""
    ranks, distances = fabric.ranks, distances_of(fabric)
    if len(ranks) * (len(fabric.bandwidth) + len(fabric.labels)) <= _SEARCH_BUDGET:
        batches = blocks(len(ranks), distances.capacity)
        return max((int(_most_hops(fabric, ranks[batch]).max()) for batch in batches), default=0), True
    # The ranks that are farthest from some others are the likeliest to lie at an end of the longest path.
    hops = _most_hops(fabric, ranks[:_SAMPLED_RANKS])
    farthest = ranks[hops == hops.max()][:_SAMPLED_RANKS]
    return int(max(hops.max(), _most_hops(fabric, farthest).max())), False


def _most_hops(fabric: Fabric, targets: Array) -> Array:
    """By rank, the hops to the farthest of these ranks that it has a path to."""
    distances = distances_of(fabric)
    hops = distances.from_each(fabric.ranks, arrivals(fabric, targets))
    # A rank that does not forward finds itself by way of its switch.
    hops[np.searchsorted(fabric.ranks, targets), np.arange(len(targets))] = 0
    hops[hops == distances.no_path] = 0
    return hops.max(axis=1)


def unreachable(fabric: Fabric) -> Unreachable:
    """The pairs of ranks that have no path. Ranks that are reached from the same components share one search."""
    count, ranks, heads = len(fabric.labels), fabric.ranks, arrivals(fabric, fabric.link_dst)
    graph = csr_matrix((np.ones(len(heads)), (fabric.link_src, heads)), (2 * count, 2 * count))
    component, senders = csgraph.connected_components(graph, connection="strong")[1], graph.tocsc()
    alike: dict[object, list[int]] = {}
    for rank, goal in zip(ranks.tolist(), arrivals(fabric, ranks).tolist(), strict=True):
        before = senders.indices[senders.indptr[goal] : senders.indptr[goal + 1]]
        alike.setdefault(component[goal] if goal == rank else frozenset(component[before].tolist()), []).append(rank)
    groups, distances = list(alike.values()), distances_of(fabric)
    pairs, examples = 0, list[tuple[int, int]]()
    for batch in blocks(len(groups), distances.capacity):
        targets = arrivals(fabric, np.array([group[0] for group in groups[batch]]))
        missing = distances.from_each(ranks, targets) == distances.no_path
        for column in np.flatnonzero(missing.any(axis=0)):
            sources, group = ranks[missing[:, column]], groups[batch][column]
            pairs += len(sources) * len(group) - int(np.isin(group, sources).sum())
            if len(examples) < _EXAMPLES:
                examples += [(src, dst) for dst in group[:2] for src in sources[:2].tolist() if src != dst]
    return Unreachable(pairs, examples[:_EXAMPLES])
