"""The shortest-path DAG: all paths of fewest hops between nodes, sampled or averaged over without being listed.

Only the core is searched, which is the nodes that a path can pass through. Hosts enter and leave it by their
links, so the GPUs of a cluster share the few searches of its switches.
"""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from netgraph.arrays import (
    BLOCK,
    Array,
    Ragged,
    distinct_pairs,
    hashed,
    offsets_of,
    ranges,
    require_hops,
    stack_rows,
)
from netgraph.routing.channel_load import ChannelLoads
from netgraph.routing.search.distances import Distances, adjacency
from netgraph.routing.strategy import Assignment, Candidates, Demand, no_path, salted
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.topologies.failover import through_nvlink
from netgraph.topologies.search import UNREACHABLE

_KEPT_DISTANCES = 2**26


class CorePorts(NamedTuple):
    """Where each node enters or leaves the core: node v has entries `first[v]` up to `first[v + 1]`."""

    first: Array
    state: Array
    link: Array  # -1 for a node of the core itself


class Segments(NamedTuple):
    """The stretches of the core that pairs' shortest paths cross: pair i has `first[i]` up to `first[i + 1]`."""

    first: Array
    entry_link: Array  # or -1
    exit_link: Array  # or -1
    start: Array  # a state
    goal: Array  # a state
    hops: Array  # from start to goal

    @property
    def lengths(self) -> Array:
        """The links of a whole path, with those of its hosts."""
        return self.hops + (self.entry_link >= 0) + (self.exit_link >= 0)


class DrawnPaths(NamedTuple):
    paths: Ragged
    counts: Array  # of paths, by flow
    had_choice: Array  # by flow: whether its pair has more than one path


def core_of(fabric: Fabric) -> Array:
    """By node: whether it forwards and has two neighbours to forward between."""
    size = len(fabric.labels)
    low, high = np.full(size, size, np.int32), np.full(size, -1, np.int32)
    for near, far in ((fabric.link_src, fabric.link_dst), (fabric.link_dst, fabric.link_src)):
        np.minimum.at(low, near, far)
        np.maximum.at(high, near, far)
    return fabric.transit & (low < high)


class ShortestPathDag:
    """Shortest paths over states. A state is a node of the core and, for up*/down*, whether the path has gone down."""

    def __init__(self, fabric: Fabric, down: Array | None = None) -> None:
        """`down` is a mask of links. A path that has taken one of them may take no other kind."""
        self.fabric, self.core = fabric, core_of(fabric)
        self.state_of = np.cumsum(self.core) - 1  # by node of the core; `count` is added once the path has gone down
        count = size = int(self.core.sum())
        links = np.flatnonzero(self.core[fabric.link_src] & self.core[fabric.link_dst])
        tails, heads = self.state_of[fabric.link_src[links]], self.state_of[fabric.link_dst[links]]
        if down is not None:
            downward, size = down[links], 2 * count
            heads = np.where(downward, heads + count, heads)
            links, heads = np.append(links, links[downward]), np.append(heads, heads[downward])
            tails = np.append(tails, tails[downward] + count)
        self.arcs, self.arc_link = adjacency(size + 1, tails, heads), links.astype(np.int32)
        self.distances = Distances(self.arcs, _KEPT_DISTANCES)
        self._spare_state = size  # for neighbours, whose path does not touch the core
        self.entries = self._ports(fabric.link_src, fabric.link_dst, [0])
        self.exits = self._ports(fabric.link_dst, fabric.link_src, [0] if down is None else [0, count])
        # By link, with a last entry for the link -1.
        self._lanes = np.append(fabric.lanes, 1).astype(np.int64)
        self._to_switch = np.append(np.where(fabric.kinds[fabric.link_dst] == "switch", fabric.bandwidth, 0), 0)
        self._single_lanes = fabric.lanes.max(initial=1) == 1
        # For `draw_one`: the choices at each place, and the running total of their lanes.
        self._has_no_hosts = down is None and self.core.all()
        self._known_segments: dict[tuple[int, int], tuple[list[list[int]], list[int]]] = {}
        self._known_arcs: dict[tuple[int, int], tuple[list[int], list[int]]] = {}

    def _ports(self, near: Array, far: Array, phases: list[int]) -> CorePorts:
        links, inner = np.flatnonzero(~self.core[near] & self.core[far]), np.flatnonzero(self.core)
        node = np.tile(np.append(near[links], inner), len(phases))
        state = np.concatenate([self.state_of[np.append(far[links], inner)] + phase for phase in phases])
        link = np.tile(np.append(links, np.full(len(inner), -1)), len(phases)).astype(np.int32)
        order = np.argsort(node, kind="stable")
        return CorePorts(offsets_of(np.bincount(node, minlength=len(self.core))), state[order], link[order])

    def batches(self, dst: Array, k: int = 1) -> Iterator[slice]:
        """Runs of pairs, in order of destination, whose tables fit in memory."""
        if len(dst) == 1:
            return iter([slice(0, 1)])
        ports = int(np.diff(self.entries.first).mean() * np.diff(self.exits.first).mean()) + 1
        targets = max(1, self.distances.capacity // max(int(np.diff(self.exits.first).max()), 1))
        begins = np.flatnonzero(dst[1:] != dst[:-1])[targets - 1 :: targets] + 1
        if len(begins):  # hosts share their switches, so there may be room for all after all
            goals = Ragged(self.exits.first, self.exits.state).take(np.flatnonzero(np.bincount(dst))).values
            begins = begins[:0] if self.distances.search_if_room(goals) else begins
        size = max(1, min(BLOCK // k, 8 * BLOCK // ports, 2**24 // (k * int(self.arcs.rows**0.5 + 1))))
        return (slice(*cut) for cut in pairwise(sorted({*range(0, len(dst), size), *begins.tolist(), len(dst)})))

    def segments(self, src: Array, dst: Array, strict: bool = True) -> Segments:
        """A pair with no path is an error or, unless `strict`, has no segment."""
        entries, exits = self.entries, self.exits
        direct = self.fabric.links_between(src, dst)
        entry_count, exit_count = entries.first[src + 1] - entries.first[src], exits.first[dst + 1] - exits.first[dst]
        counts = np.where(direct < 0, entry_count * exit_count, 0)
        pair = np.repeat(np.arange(len(src)), counts)
        on, off = np.divmod(ranges(np.zeros_like(counts), counts), exit_count[pair])
        on, off = on + entries.first[src[pair]], off + exits.first[dst[pair]]
        hops = self.distances.between(entries.state[on], exits.state[off])
        groups = Ragged(offsets_of(counts), hops)
        best = (hops == groups.reduce(np.minimum, hops, UNREACHABLE)[pair]) & (hops < UNREACHABLE)
        # A host sends to the switch that it has the fastest link to: NVLink rather than its NIC.
        bandwidth = np.where(best, self._to_switch[entries.link[on]], 0)
        best &= (bandwidth == 0) | (bandwidth == groups.reduce(np.maximum, bandwidth, 0)[pair])
        on, off, pair, neighbours = on[best], off[best], pair[best], np.flatnonzero(direct >= 0)
        columns = [entries.link[on], exits.link[off], entries.state[on], exits.state[off], hops[best]]
        if len(neighbours):
            at = np.searchsorted(pair, neighbours)
            fills: tuple[Array | int, ...] = (direct[neighbours], -1, self._spare_state, self._spare_state, 0)
            columns = [np.insert(column, at, fill) for column, fill in zip(columns, fills, strict=True)]
            pair = np.insert(pair, at, neighbours)
        counts = np.bincount(pair, minlength=len(src))
        if strict and not counts.all():
            raise no_path(self.fabric, src[counts.argmin()], dst[counts.argmin()])
        return Segments(offsets_of(counts), *columns)

    def hops(self, src: Array, dst: Array) -> Array:
        """The length of each pair's paths, or UNREACHABLE."""
        hops, order = np.empty(len(src), np.int32), np.argsort(dst, kind="stable")
        for rows in self.batches(dst[order]):
            found = self.segments(src[order[rows]], dst[order[rows]], strict=False)
            hops[order[rows]] = Ragged(found.first, found.hops).reduce(np.minimum, found.lengths, UNREACHABLE)
        return np.where(src == dst, 0, hops)

    def _host_lanes(self, segments: Segments) -> Array:
        return self._lanes[segments.entry_link] * self._lanes[segments.exit_link]

    def draw(self, segments: Segments, pair: Array, ids: Array, seed: int, k: int = 1) -> DrawnPaths:
        """For each flow, `k` distinct paths of its `pair`, or all if there are fewer, drawn by its id.

        The hosts' links are drawn first. Then each hop is a hash over the next hops, as in a switch. A link
        counts once for each lane.
        """
        flow, keys = np.arange(len(pair)), ids.astype(np.int64)
        had_choice = segments.first[pair + 1] - segments.first[pair] > 1
        lanes = None if self._single_lanes else self._host_lanes(segments)
        parent, segment, keys = _extend(flow, keys, segments.first, pair, lanes, salted(seed, 0), k)
        flow, state, column = flow[parent], segments.start[segment], self.distances.columns(segments.goal)
        finished: list[tuple[Array, Array, Array]] = []
        steps: list[tuple[Array, Array]] = []
        while True:
            left = segments.hops[segment] - len(steps)
            done, going = np.flatnonzero(left == 0), np.flatnonzero(left)
            finished.append((done, flow[done], segment[done]))
            if not len(going):
                break
            flow, segment, state, keys = flow[going], segment[going], state[going], keys[going]
            columns, states, which = _distinct(column[segment], state)
            first, arcs = self.distances.next_hops(states, columns)
            had_choice[flow[(np.diff(first) > 1)[which]]] = True
            lanes = None if self._single_lanes else self._lanes[self.arc_link[arcs]]
            parent, choice, keys = _extend(flow, keys, first, which, lanes, salted(seed, len(finished)), k)
            flow, segment, state = flow[parent], segment[parent], self.arcs.values[arcs[choice]]
            steps.append((going[parent], self.arc_link[arcs[choice]]))
        paths, flow = _trace_back(segments, finished, steps)
        return DrawnPaths(through_nvlink(self.fabric, paths), np.bincount(flow, minlength=len(pair)), had_choice)

    def draw_for_pairs(self, src: Array, dst: Array, ids: Array, seed: int, k: int = 1) -> DrawnPaths:
        """`draw` for one flow of each pair. There may be any number of pairs, in order of destination."""
        parts, hops = [], 0
        for rows in self.batches(dst, k):
            segments = self.segments(src[rows], dst[rows])
            parts.append(self.draw(segments, np.arange(rows.stop - rows.start), ids[rows], seed, k))
            hops += len(parts[-1].paths.values)
            require_hops(hops)
        paths, counts, had_choice = zip(*parts, strict=True)
        return DrawnPaths(stack_rows(paths), np.concatenate(counts), np.concatenate(had_choice))

    def assign_by_pair(self, demand: Demand, seed: int, k: int) -> Assignment:
        """Up to `k` paths for each pair, which depend on the pair and the seed alone."""
        dst, src, group = distinct_pairs(demand.dst, demand.src)
        paths, counts, _ = self.draw_for_pairs(src, dst, src * np.int64(len(self.core)) + dst, seed, k)
        return Assignment(Candidates(paths, None if paths.rows == len(src) else offsets_of(counts)), group)

    @cached_property
    def _arc_lanes(self) -> list[int]:
        return self._lanes[self.arc_link].tolist()

    def draw_one(self, src: Array, dst: Array, ids: Array, seed: int) -> Ragged:
        """The path that `draw` gives one flow, many times quicker for flows that come one at a time."""
        pair = int(src[0]), int(dst[0])
        if pair not in self._known_segments:
            self._known_segments[pair] = self._segments_of_one(src, dst)
        segments, lanes = self._known_segments[pair]
        draws = hashed(ids, _seeds_by_hop(seed, segments[0][-1])).tolist()  # the segments are equally long
        entry_link, exit_link, state, goal, hops = segments[bisect_right(lanes, int(draws[0] * lanes[-1]))]
        links, column = [entry_link], int(self.distances.columns(np.array([goal]))[0]) if hops else -1
        for hop in range(1, hops + 1):
            if (state, goal) not in self._known_arcs:
                arcs = self.distances.next_hops_of(state, column)
                self._known_arcs[state, goal] = arcs, list(accumulate(map(self._arc_lanes.__getitem__, arcs)))
            next_hops, lanes = self._known_arcs[state, goal]
            arc = next_hops[bisect_right(lanes, int(draws[hop] * lanes[-1]))]
            links.append(self.arc_link.item(arc))
            state = self.arcs.values.item(arc)
        return through_nvlink(self.fabric, Ragged.from_lists([[link for link in (*links, exit_link) if link >= 0]]))

    def _segments_of_one(self, src: Array, dst: Array) -> tuple[list[list[int]], list[int]]:
        """A pair's `Segments` as lists, and the running total of their lanes."""
        if self._has_no_hosts:
            start, goal = self.state_of[src], self.state_of[dst]
            if 1 < (hops := int(self.distances.between(start, goal)[0])) < UNREACHABLE:
                return [[-1, -1, int(start[0]), int(goal[0]), hops]], [1]
        found = self.segments(src, dst)
        return np.stack(found[1:], 1).tolist(), np.cumsum(self._host_lanes(found)).tolist()

    def add_expected_loads(self, segments: Segments, size: Array, loads: ChannelLoads) -> None:
        """Add what `draw` puts on each link on average, and every turn that it can take inside the core."""
        from scipy.sparse import csr_array

        size = _divide(size, Ragged(segments.first, segments.hops), self._host_lanes(segments))
        for links in (segments.entry_link, segments.exit_link):
            real = through_nvlink(self.fabric, Ragged.from_padded(links[:, None]))
            loads.add_links(real.values, np.repeat(size, real.counts))
        goal = self.distances.columns(segments.goal)
        column = state = np.empty(0, np.int64)
        link: Array = np.empty(0, np.int32)
        carried = np.empty(0)
        for hops in range(segments.hops.max(initial=0), 0, -1):
            new = segments.hops == hops
            columns, states, which = _distinct(np.append(column, goal[new]), np.append(state, segments.start[new]))
            onward = self.distances.next_hops(states, columns)
            out = self.arc_link[onward.values]
            into = csr_array((np.ones(len(link), bool), (link, which[: len(link)])), (len(self._lanes), len(states)))
            turns = into @ csr_array((np.ones(len(out), bool), out, onward.offsets), (len(states), len(self._lanes)))
            loads.add_turns(*turns.nonzero())
            carried = _divide(np.bincount(which, np.append(carried, size[new])), onward, self._lanes[out])
            loads.add_links(out, carried)
            column, state, link = columns[onward.owners].astype(np.int64), self.arcs.values[onward.values], out


@per_fabric
def dag_of(fabric: Fabric) -> ShortestPathDag:
    return ShortestPathDag(fabric)


@lru_cache(maxsize=256)
def _seeds_by_hop(seed: int, hops: int) -> Array:
    return np.array([salted(seed, hop) for hop in range(hops + 1)], object)


def _distinct(columns: Array, states: Array) -> tuple[Array, Array, Array]:
    present = np.bincount(columns) > 0  # numbering the columns densely lets `distinct_pairs` use a table
    if len(columns) < max(64, 2 * int(present.sum())):  # too few, or too few alike, to be worth merging
        return columns, states, np.arange(len(columns))
    dense, states, which = distinct_pairs((np.cumsum(present) - 1)[columns], states)
    return np.flatnonzero(present)[dense], states, which


def _divide(size: Array, groups: Ragged, weights: Array) -> Array:
    """Each group's size, divided among its members by weight."""
    return np.repeat(size / groups.reduce(np.add, weights, 1), groups.counts) * weights


def _extend(
    flow: Array, keys: Array, first: Array, group: Array, lanes: Array | None, seed: int, k: int
) -> tuple[Array | slice, Array, Array]:
    """Extend each partial path by one next hop, branching until its flow has `k` paths.

    A path's choices are `first[group]` up to `first[group + 1]`, and its draws are hashed from its key.
    Returns the parent, the choice and the key of each new partial path.
    """
    low, high, draw = first[group], first[group + 1], hashed(keys, seed)
    if lanes is None:
        choice = low + (draw * (high - low)).astype(np.int64)
    else:
        total = offsets_of(lanes)
        choice = np.searchsorted(total, total[low] + (draw * (total[high] - total[low])).astype(np.int64), "right") - 1
    if k == 1:
        return slice(None), choice, keys
    counts = np.minimum(high - low, k + 1 - np.bincount(flow)[flow])
    parent, branch = np.repeat(np.arange(len(group)), counts), ranges(np.zeros_like(counts), counts)
    totals = np.bincount(flow[parent])
    if totals.max() > k:  # every partial path keeps one branch before any keeps two
        order = np.argsort(flow[parent] * (k + 1) + branch + hashed(keys, seed + 1)[parent] / 2)
        kept = np.sort(order[ranges(offsets_of(totals)[:-1], np.minimum(totals, k))])
        parent, branch = parent[kept], branch[kept]
    choice = low[parent] + ((choice - low)[parent] + branch) % (high - low)[parent]
    return parent, choice, keys[parent] + branch * (seed % 2**48 + 2**48)


def _trace_back(
    segments: Segments, finished: list[tuple[Array, Array, Array]], steps: list[tuple[Array, Array]]
) -> tuple[Ragged, Array]:
    """The finished paths in order of flow, and their flows, from each hop's parents and links."""
    _, flow, segment = map(np.concatenate, zip(*finished, strict=True))
    order = np.argsort(flow, kind="stable")
    on, off = segments.entry_link[segment], segments.exit_link[segment]
    offsets = offsets_of(segments.lengths[segment[order]])
    begin = np.empty(len(order), np.int64)
    begin[order] = offsets[:-1]
    links = np.empty(offsets[-1], np.int32)
    links[begin[on >= 0]] = on[on >= 0]
    begin += on >= 0
    links[(begin + segments.hops[segment])[off >= 0]] = off[off >= 0]
    at = np.empty(0, np.int64)
    for hop in range(len(steps), 0, -1):
        at = np.append(finished[hop][0], at)
        parent, link = steps[hop - 1]
        links[begin[len(begin) - len(at) :] + hop - 1] = link[at]
        at = parent[at]
    return Ragged(offsets, links), flow[order]
