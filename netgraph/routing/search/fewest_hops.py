"""The path of fewest hops and lowest node ids for each pair, over the links that are faster than some bandwidth."""

import numpy as np

from netgraph.arrays import Array, Ragged, offsets_of, require_hops, sorted_set
from netgraph.routing.search.distances import Distances, adjacency
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.topologies.search import UNREACHABLE, arrivals

_KEPT_DISTANCES = 2**24


def distances_of(fabric: Fabric) -> Distances:
    """The hops over all links, from nodes to their `arrivals`."""
    return _search(fabric, 0)[1]


def fewest_hops(fabric: Fabric, src: Array, dst: Array, faster_than: float, most: Array | None = None) -> Ragged:
    """The links of each pair's path. It is empty if there is none of at `most` that many hops.

    Give it no more destinations than the `capacity` of `distances_of(fabric)`.
    """
    (links, distances), goal = _search(fabric, faster_than), arrivals(fabric, dst)
    hops = distances.between(src, goal)
    hops[hops == UNREACHABLE if most is None else hops > most] = 0
    offsets = offsets_of(hops)
    require_hops(offsets[-1])
    path_links = np.empty(offsets[-1], np.int32)
    order = np.argsort(-hops, kind="stable")  # so that the pairs still under way are always the first
    node, column, at = src[order], distances.columns(goal)[order], offsets[order]
    width = np.int64(distances.table.shape[1])
    taken = np.zeros(distances.table.size, np.int32)  # by node and column: 1 + the arc to take, once it is known
    for hop, going in enumerate(len(hops) - np.cumsum(np.bincount(hops))[:-1]):
        place = node[:going] * width + column[:going]
        if len(new := sorted_set(place[taken[place] == 0])):
            first, arcs = distances.next_hops(*np.divmod(new, width))
            taken[new] = 1 + arcs[first[:-1]]
        arc = taken[place] - 1
        path_links[at[:going] + hop], node = links.take(arc), distances.arcs.values.take(arc)
    return Ragged(offsets, path_links)


@per_fabric
def _search(fabric: Fabric, faster_than: float) -> tuple[Array, Distances]:
    """The link of each arc, and the distances between nodes and their twins (see `arrivals`)."""
    links = np.flatnonzero(fabric.bandwidth > faster_than).astype(np.int32)
    size = len(fabric.labels) * (1 if fabric.transit.all() else 2)
    arcs = adjacency(size, fabric.link_src[links], arrivals(fabric, fabric.link_dst[links]))
    return links, Distances(arcs, _KEPT_DISTANCES)
