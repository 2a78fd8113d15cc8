"""One shortest path for each pair, with ties settled by the graph and not by the order of its edges."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, blocks, join_rows, offsets_of, ranges, require_hops, stack_rows
from netgraph.routing.search.fewest_hops import distances_of, fewest_hops
from netgraph.routing.strategy import no_path
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.topologies.failover import through_nvlink
from netgraph.topologies.search import arrivals, distances_to, link_ends

_TABLE_SIZE = 2_000_000  # (target, link) entries worked on at once
_FEW_BANDWIDTHS = 12  # up to which a search for each is the quicker


def link_costs(fabric: Fabric, weight: str) -> Array:
    if weight == "latency":
        # A link of no latency gets a tiny cost, so that no cycle is free. A path's add up to under a picosecond.
        return np.maximum(fabric.latency, 1 / (len(fabric.labels) + 1))
    return 1 / fabric.bandwidth if weight == "bandwidth" else np.ones(len(fabric.bandwidth))


class LeastCostLinks(NamedTuple):
    """All shortest paths to some targets. A state is `target's row * size + node`, twins included."""

    size: int
    distance: Array  # by state
    first: Array  # state s has entries first[s] up to first[s + 1], by rising id of the next node
    link: Array  # by entry
    next_state: Array  # by entry


def _least_cost_links(fabric: Fabric, targets: Array, costs: Array) -> LeastCostLinks:
    distance = distances_to(fabric, targets, costs)
    size, heads = distance.shape[1], arrivals(fabric, fabric.link_dst)
    here, there = distance[:, fabric.link_src], distance[:, heads]
    row, link = np.nonzero((there < here) & (there + costs <= here * (1 + 1e-13)))
    first = offsets_of(np.bincount(row * size + fabric.link_src[link], minlength=distance.size))
    return LeastCostLinks(size, distance.ravel(), first, link.astype(np.int32), row * size + heads[link])


def shortest_paths(fabric: Fabric, src: Array, dst: Array, weight: str = "hops") -> Ragged:
    """One shortest path of link ids for each pair; from a node to itself, an empty one."""
    outer, searches = np.empty((len(src), 2), np.int32), []
    for rows in blocks(max(len(src), 1)):
        outer[rows, 0], outer[rows, 1], start, end = forced_links(fabric, src[rows], dst[rows], weight)
        searched = np.flatnonzero(start != end)
        searches.append((searched + rows.start, start[searched], end[searched]))
    searched, start, end = map(np.concatenate, zip(*searches, strict=True))
    if not len(searched):
        return through_nvlink(fabric, Ragged.from_padded(outer))
    order = np.argsort(end, kind="stable")
    searched, start, end = searched[order], start[order], end[order]
    outer_bandwidth = np.append(fabric.bandwidth, np.inf)[outer[searched]].min(axis=1)
    costs = link_costs(fabric, weight)
    is_plain = len(costs) and costs.min() == costs.max() and len(_bandwidths(fabric)) <= _FEW_BANDWIDTHS
    at_once = distances_of(fabric).capacity if is_plain else max(1, _TABLE_SIZE // (len(costs) + len(fabric.labels)))
    middles, total = [], 0
    for low, high in pairwise([*np.flatnonzero(np.diff(end, prepend=-1))[::at_once].tolist(), len(end)]):
        pairs = start[low:high], end[low:high], outer_bandwidth[low:high]
        middles.append(_by_hops(fabric, *pairs) if is_plain else _by_cost(fabric, *pairs, weight))
        if len(unreachable := searched[low:high][middles[-1].counts == 0]):
            raise no_path(fabric, src[unreachable[0]], dst[unreachable[0]])
        total += len(middles[-1].values)
        require_hops(2 * total)  # they are copied below
    position = np.full(len(src), -1)
    position[searched] = np.arange(len(searched))
    return through_nvlink(fabric, between_links(outer, stack_rows(middles).take_or_empty(position)))


@per_fabric
def _bandwidths(fabric: Fabric) -> list[float]:
    return np.unique(fabric.bandwidth).tolist()


def _by_hops(fabric: Fabric, start: Array, end: Array, enough: Array) -> Ragged:
    """The path of each pair, or an empty one, where links cost the same. A bottleneck of `enough` is as good as any.

    A path gives way to one as short that avoids its slowest links, so this takes a search for each bandwidth.
    """
    paths = fewest_hops(fabric, start, end, faster_than=0)
    for bandwidth in _bandwidths(fabric)[:-1]:
        bottleneck = paths.reduce(np.minimum, fabric.bandwidth[paths.values], 0)
        slow = np.flatnonzero((bottleneck == bandwidth) & (bandwidth < enough))
        if len(slow):
            faster = fewest_hops(fabric, start[slow], end[slow], bandwidth, paths.counts[slow])
            paths.values[ranges(paths.offsets[slow], faster.counts)] = faster.values
    return paths


def _by_cost(fabric: Fabric, start: Array, end: Array, enough: Array, weight: str) -> Ragged:
    """`_by_hops` for any costs and bandwidths. It is many times slower, since it visits every link for each target."""
    targets, row = np.unique(end, return_inverse=True)
    hops = _least_cost_links(fabric, targets, link_costs(fabric, weight))
    state = row * hops.size + start
    onward, through = _bottlenecks(fabric, hops, weight)
    return _follow(hops, state, through, np.minimum(onward[state], enough))


def between_links(outer: Array, paths: Ragged) -> Ragged:
    """Each path with the two links of its row of `outer` before and after it, except those that are -1."""
    return join_rows([Ragged.from_padded(outer[:, :1]), paths, Ragged.from_padded(outer[:, 1:])])


def forced_links(fabric: Fabric, src: Array, dst: Array, weight: str) -> tuple[Array, Array, Array, Array]:
    """The first and last links that need no search (or -1), and the nodes between which to search.

    A host with one link has no choice, and neighbours are one hop apart: that settles stars and rings.
    """
    (only_out, after), (only_in, before) = _only_links(fabric, False), _only_links(fabric, True)
    first, start = only_out.take(src), after.take(src)
    if weight == "hops":
        free = np.flatnonzero(first < 0)
        first[free] = fabric.links_between(src[free], dst[free])
        start[free] = np.where(first[free] < 0, src[free], dst[free])
    same = src == dst
    first[same], start[same] = -1, dst[same]
    arrived = start == dst
    return first, np.where(arrived, -1, only_in.take(dst)), start, np.where(arrived, dst, before.take(dst))


@per_fabric
def _only_links(fabric: Fabric, incoming: bool) -> tuple[Array, Array]:
    """By node: its only link out, or in, and the node that forwards at the other end. Else -1 and the node itself."""
    near, far = link_ends(fabric, incoming)
    count = len(fabric.labels)
    links = np.flatnonzero((np.bincount(near, minlength=count)[near] == 1) & fabric.transit[far])
    only, other = np.full(count, -1, np.int32), np.arange(count, dtype=np.int32)
    only[near[links]], other[near[links]] = links, far[links]
    return only, other


def _bottlenecks(fabric: Fabric, hops: LeastCostLinks, weight: str) -> tuple[Array, Array]:
    """The best bottleneck bandwidth of a shortest path onwards from each state, and through each entry."""
    through = fabric.bandwidth[hops.link]
    if not len(through) or through.min() == through.max():
        return np.zeros(len(hops.distance)), through
    state = np.repeat(np.arange(len(hops.distance)), np.diff(hops.first))
    # Nearer states come first. Ranking real costs within each target keeps the levels few.
    level = hops.distance if weight == "hops" else hops.distance.reshape(-1, hops.size).argsort().argsort().ravel()
    level = level[state].astype(np.int32)
    order = np.argsort(level, kind="stable")
    onward = np.where(hops.distance == 0, np.inf, 0.0)
    for entries in np.split(order, np.flatnonzero(np.diff(level[order])) + 1):
        through[entries] = np.minimum(through[entries], onward[hops.next_state[entries]])
        np.maximum.at(onward, state[entries], through[entries])
    return onward, through


def _follow(hops: LeastCostLinks, state: Array, through: Array, needed: Array) -> Ragged:
    """From each state, keep taking the lowest next node through which the path keeps its `needed` bandwidth."""
    count, steps = len(state), []
    pair = np.flatnonzero(np.isfinite(hops.distance[state]))
    state, needed = state[pair], needed[pair]
    while len(pair):
        entry = hops.first[state]
        slow = np.flatnonzero(through[entry] < needed)
        while len(slow):
            entry[slow] += 1
            slow = slow[through[entry[slow]] < needed[slow]]
        steps.append((pair, hops.link[entry]))
        state = hops.next_state[entry]
        going = hops.distance[state] > 0
        pair, state, needed = pair[going], state[going], needed[going]
    return Ragged.from_steps(count, steps)
