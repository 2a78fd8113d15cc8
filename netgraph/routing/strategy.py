"""What a routing strategy is: `Strategy.assign` turns a `Demand` into an `Assignment`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import Any, Literal, NamedTuple

import networkx as nx
import numpy as np

from netgraph.aliases import Node
from netgraph.arrays import Array, Ragged, hashed, offsets_of, ranges, weighted_choice
from netgraph.errors import InputError, RoutingError, listed
from netgraph.ops.workload import Workload
from netgraph.registry import Registry
from netgraph.routing.channel_classes import HopClasses
from netgraph.routing.next_hop_table import NextHopTable
from netgraph.topologies.fabric import Fabric, per_fabric

ROUTINGS: Registry[Callable[..., Any]] = Registry("routing", "netgraph.routing")

_SOURCES_AT_ONCE = 64  # routed together when a user's policy asks for one pair
_NO_PATHS = Ragged.from_lists([])

# Paths, and the rows of them that belong to each pair of nodes.
Routed = tuple[Ragged, dict[tuple[int, int], range]]


class Caller(NamedTuple):
    """A user's policy while it runs, for the built-in policies that it calls."""

    fabric: Fabric
    notes: list[str]  # theirs are added
    pairs: Collection[tuple[int, int]]  # that it has to route, and so is likely to ask them about
    routed: dict[Hashable, Routed]  # those pairs, by `Strategy.bulk_key`


CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)


@contextmanager
def calling(fabric: Fabric, notes: list[str], pairs: Collection[tuple[int, int]] = ()) -> Iterator[None]:
    """Set `CALLER` for the block."""
    token = CALLER.set(Caller(fabric, notes, pairs, {}))
    try:
        yield
    finally:
        CALLER.reset(token)


class Demand(NamedTuple):
    """The transfers to route, and the run's seed. See `Strategy.routes_loopbacks`."""

    flow_id: Array  # what a flow's draws are hashed from
    src: Array
    dst: Array
    size: Array
    seed: int
    work: Workload | None = None  # the workload, if these are all of its transfers that have no fixed path
    wants_classes: bool = False  # whether the links have virtual channels

    @staticmethod
    def of_pairs(src: Array, dst: Array, size: Array | None = None, seed: int = 0) -> Demand:
        """One flow for each pair, of one byte unless `size` is given."""
        size = np.ones(len(src)) if size is None else size
        return Demand(np.arange(len(src)), src, dst, size, seed)

    def part(self, rows: Array | slice) -> Demand:
        columns = self.flow_id[rows], self.src[rows], self.dst[rows], self.size[rows]
        return Demand(*columns, self.seed, None, self.wants_classes)


class Candidates(NamedTuple):
    """Paths of link ids, in groups: group i has paths `first[i]` up to `first[i + 1]`."""

    paths: Ragged
    first: Array | None = None  # None: group i is path i
    weights: Array | None = None  # by path, summing to 1 in each group; None: equal

    @property
    def counts(self) -> Array:
        """The number of paths in each group."""
        return np.ones(self.paths.rows, np.int64) if self.first is None else np.diff(self.first)

    @property
    def shares(self) -> Array:
        """Each path's share of its group, whether or not `weights` are given."""
        return np.repeat(1 / self.counts, self.counts) if self.weights is None else self.weights

    def groups(self, index: Array) -> Candidates:
        """The groups with these numbers."""
        if self.first is None:
            return Candidates(self.paths.take(index))
        counts = self.counts[index]
        rows = ranges(self.first[index], counts)
        weights = None if self.weights is None else self.weights[rows]
        return Candidates(self.paths.take(rows), offsets_of(counts), weights)

    def only(self, rows: Array) -> Candidates:
        """The same groups with just these paths, which are in order and include one of each group."""
        first = np.searchsorted(rows, offsets_of(self.counts))
        weights = None if self.weights is None else self.weights[rows]
        if weights is not None:
            weights = weights / np.repeat(np.add.reduceat(weights, first[:-1]), np.diff(first))
        return Candidates(self.paths.take(rows), first, weights)


class Assignment(NamedTuple):
    """Each transfer's group of candidate paths, and what routing them found out."""

    candidates: Candidates
    group: Array  # by transfer
    # Of a group's paths: a drawn one; all; all, with bytes that follow their rates; or the least loaded.
    use: Literal["hash", "split", "balance", "adapt"] = "hash"
    seeded: bool = False  # whether another seed could give some transfer another path
    notes: tuple[str, ...] = ()  # for the user
    # Of the candidates' hops, if the demand wants classes. With None, `nested_classes` keeps them from deadlock.
    classes: HopClasses | None = None
    # For a policy that decides during the run. The candidates are then a sample of what it may do.
    next_hops: NextHopTable | None = None
    first_state: Array | None = None  # by transfer

    def with_notes(self, *notes: str) -> Assignment:
        return self._replace(notes=(*self.notes, *notes))

    def without_classes(self, demand: Demand) -> Assignment:
        """The same, where any hop may take any channel."""
        return self._replace(classes=HopClasses.absent(self.candidates.paths)) if demand.wants_classes else self


class Strategy(ABC):
    """A routing policy with its options set. It routes whole arrays of transfers, and no run changes it."""

    name: str
    per_flow = False  # whether two transfers between one pair can be given different candidates
    draws = True  # whether it may read the flows' ids, which take time to work out
    oblivious = True  # whether a transfer's candidates are the same whatever else is sent
    # Set if it lists all the paths of many pairs for about the cost of one. Strategies with one key route alike.
    bulk_key: Hashable = None
    routes_loopbacks = False  # whether it takes transfers from a node to itself; else the two ends always differ
    defines_classes = False  # whether its virtual-channel classes, if any, are part of the policy under every model
    samples = 2**20  # about how many flows it can afford to route for an estimate of channel loads

    @abstractmethod
    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        """Candidate paths for each transfer. A strategy that samples its paths draws up to `k`."""

    def with_options(self, options: Mapping[str, Any]) -> Strategy:
        """A copy with further options, from a scenario that names this object."""
        raise InputError(f"routing {self.name} has its options set, so it cannot take {listed(options)}")

    def named(self, name: str) -> Strategy:
        """The strategy under the name that a scenario gave it, if it is the user's own."""
        return self

    def __call__(self, graph: nx.Graph, src: Node, dst: Node, rng: np.random.Generator | None = None) -> list[Hashable]:
        """One path as labels, so that a user's own policy can build on this one."""
        caller = CALLER.get()
        if caller is None or caller.fabric.graph is not graph:
            caller = Caller(Fabric(graph), [], (), {})
        fabric = caller.fabric
        start, end = fabric.node(src), fabric.node(dst)
        if start == end:
            return [fabric.labels[start]]
        paths, rows = _listed_paths(caller, self, start, end)
        if len(rows) == 1:
            return _labels_along(fabric, start, paths.row(rows[0]))
        rng = rng or np.random.default_rng([start, end])  # one seed for all would give every pair the same draw
        if rows:
            return _labels_along(fabric, start, paths.row(rows[rng.integers(len(rows))]))
        ends = np.array([[start], [end]], np.int32)
        demand = Demand(rng.integers(2**31, size=1), ends[0], ends[1], np.ones(1, np.int64), 0)
        assignment = self.assign(fabric, demand)
        caller.notes.extend(assignment.notes)
        return _labels_along(fabric, start, assignment.candidates.paths.row(hash_paths(assignment, demand)[0]))

    def __repr__(self) -> str:
        return f"<routing {self.name}>"


def _labels_along(fabric: Fabric, src: int, links: Array) -> list[Hashable]:
    return [fabric.labels[src], *_head_labels(fabric).take(links).tolist()]


@per_fabric
def _head_labels(fabric: Fabric) -> Array:
    """By link, the label of the node that it leads to."""
    return np.fromiter(fabric.labels, object)[fabric.link_dst]


def _listed_paths(caller: Caller, strategy: Strategy, src: int, dst: int) -> tuple[Ragged, range]:
    """A pair's equally likely paths, as rows of many pairs' paths. There are none if they cannot be listed.

    It is routed with the caller's other pairs, else with nearby ranks' paths to `dst`, else alone.
    """
    fabric, key = caller.fabric, strategy.bulk_key
    if key is None:
        return _NO_PATHS, range(0)
    if key not in caller.routed:
        caller.routed[key] = _route_together(fabric, strategy, caller.pairs)
    paths, rows = caller.routed[key]
    if (src, dst) not in rows:
        low, blocks = src - src % _SOURCES_AT_ONCE, _routed_blocks(fabric, key)
        if (low, dst) not in blocks:
            ranks = fabric.ranks[(fabric.ranks >= low) & (fabric.ranks < low + _SOURCES_AT_ONCE)].tolist()
            blocks[low, dst] = _route_together(fabric, strategy, [(rank, dst) for rank in ranks if rank != dst])
        paths, rows = blocks[low, dst]
    if (src, dst) not in rows:
        paths, rows = _route_together(fabric, strategy, [(src, dst)])
    return paths, rows.get((src, dst), range(0))


@per_fabric
def _routed_blocks(fabric: Fabric, bulk_key: Hashable) -> dict[tuple[int, int], Routed]:
    """By the first rank of a block and a destination."""
    return {}


def _route_together(fabric: Fabric, strategy: Strategy, pairs: Collection[tuple[int, int]]) -> Routed:
    if not pairs:
        return _NO_PATHS, {}
    src, dst = np.fromiter(chain.from_iterable(pairs), np.int32).reshape(-1, 2).T
    try:
        found = strategy.assign(fabric, Demand.of_pairs(src, dst))
    except RoutingError:  # perhaps for a pair that nobody asks about
        return _NO_PATHS, {}
    first = offsets_of(found.candidates.counts)
    rows = map(range, first[found.group].tolist(), first[found.group + 1].tolist())
    return found.candidates.paths, dict(zip(pairs, rows, strict=True))


def salted(seed: int, salt: int) -> int:
    """A seed for draws that must be independent of those made with `seed` or with another salt."""
    bits = (seed * 0x9E3779B97F4A7C15 + salt + 1) * 0xBF58476D1CE4E5B9 % 2**64
    return (bits ^ bits >> 29) * 0x94D049BB133111EB % 2**64 >> 2


def hash_paths(assignment: Assignment, demand: Demand) -> Array:
    """One path for each transfer, drawn from its group by a hash of its flow id and the seed."""
    (_, first, weights), group = assignment.candidates, assignment.group
    if first is None:
        return group
    draw, low, high = hashed(demand.flow_id, demand.seed), first[group], first[group + 1]
    if weights is None:
        return (low + draw * (high - low)).astype(np.int32)
    return weighted_choice(np.append(0, np.cumsum(weights)), low, high, draw).astype(np.int32)


class ForbiddenPathError(RoutingError):
    """A pair has paths, but none that the policy allows."""


def lost_to_faults(fabric: Fabric, *nodes: int) -> str | None:
    """If one of the nodes is dead or cut off, a message that says so."""
    if dead := [fabric.names[node] for node in nodes if not fabric.alive[node]]:
        return f"{dead[0]} is dead"
    cut_off = fabric.graph.graph.get("cut_off", [])
    if any(fabric.labels[node] in cut_off for node in nodes):
        return f"the faults cut off ranks {listed(cut_off)}; set `drop_cut_off: true` under `faults` to leave them out"
    return None


def no_path(fabric: Fabric, src: int, dst: int) -> RoutingError:
    """The error for a pair that cannot be joined, with the likeliest cause."""
    ends = fabric.labels[src], fabric.labels[dst]
    if lost := lost_to_faults(fabric, src, dst):
        cause = lost
    elif nx.has_path(fabric.graph, *ends):
        through = [n for n in nx.shortest_path(fabric.graph, *ends)[1:-1] if not fabric.transit[fabric.index[n]]]
        if not through:
            return ForbiddenPathError(f"no path from {ends[0]} to {ends[1]}: none is allowed")
        cause = f"every path passes a node whose `transit` is false, such as {through[0]}"
    elif nx.has_path(fabric.graph, *reversed(ends)):
        cause = "links lead only the other way; a DiGraph needs an edge for each direction"
    else:
        cause = "no chain of links joins them"
    return RoutingError(f"no path from {ends[0]} to {ends[1]}: {cause}")
