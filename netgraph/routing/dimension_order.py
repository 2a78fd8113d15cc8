"""Dimension-order routing on meshes and tori: what `xy`, `yx`, `o1turn` and `romm` share."""

from abc import abstractmethod
from typing import Literal, get_args

import numpy as np

from netgraph.aliases import RoutingSpec
from netgraph.arrays import Array, Ragged, blocks, distinct_pairs, offsets_of, ranges, stack_rows
from netgraph.errors import RoutingError, check_choice, context
from netgraph.routing.candidates import distinct, stacked
from netgraph.routing.channel_classes import dateline_classes
from netgraph.routing.channel_load import AnalyticStrategy, ChannelLoads
from netgraph.routing.cut_off import check_not_cut_off
from netgraph.routing.grid_lines import grid_ends, grid_paths, lines_of, unused_links_note
from netgraph.routing.resolve import resolve
from netgraph.routing.strategy import Assignment, Candidates, Demand, hash_paths, no_path
from netgraph.topologies.fabric import Fabric, per_fabric

Ties = Literal["positive", "negative", "split"]


class GridStrategy(AnalyticStrategy):
    """Finds paths from coordinates alone, and hands the pairs whose paths are blocked to the `fallback`."""

    def __init__(self, name: str, ties: str, fallback: RoutingSpec | bool) -> None:
        self.ties = check_choice("ties", ties, get_args(Ties))
        with context("fallback"):
            spec = "shortest" if isinstance(fallback, bool) else fallback
            self.fallback = None if fallback in (None, False) else resolve(spec)
        self.kind = name
        self.name = f"{name}(fallback {self.fallback.name})" if self.fallback else name

    @abstractmethod
    def unchecked(self, fabric: Fabric, demand: Demand, k: int) -> Assignment:
        """Like `assign`, with negative entries where paths are blocked."""

    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        return self._with_detours(fabric, demand, k).with_notes(*unused_links_note(fabric, self.kind))

    def _with_detours(self, fabric: Fabric, demand: Demand, k: int) -> Assignment:
        if self.fallback and not is_whole(fabric):  # detours need other classes than the grid's own
            demand = demand._replace(wants_classes=False)
        assignment = self.unchecked(fabric, demand, k)
        candidates, group = assignment.candidates, assignment.group
        if candidates.paths.values.min(initial=0) >= 0:
            return assignment
        usable = _is_usable(candidates)
        blocked = ~usable[group]
        if not self.fallback:
            check_not_cut_off(fabric, demand.src[blocked], demand.dst[blocked])
            flow = blocked.argmax()
            links = candidates.groups(group[flow : flow + 1]).paths.values
            raise self.blocked_error(fabric, demand.src[flow], demand.dst[flow], links[links < 0][0])
        detours = self.fallback.assign(fabric, demand.part(blocked), k)
        if detours.next_hops and detours.next_hops.follows_load:
            note = f"As a fallback, `{self.fallback.name}` draws each detour before the run and ignores the load."
            detours = detours.with_notes(f"{note} For detours that follow the load, use `fallback: adaptive`.")
            detours = detours._replace(seeded=True)
        detours = detours._replace(seeded=assignment.seeded or detours.seeded, classes=None, next_hops=None)
        if blocked.all():
            return detours
        whole = Assignment(candidates.groups(np.flatnonzero(usable)), (np.cumsum(usable) - 1)[group[~blocked]])
        if detours.use != "hash" and k == 1:  # the fallback's splitting must not apply to the grid's paths
            whole = Assignment(Candidates(whole.candidates.paths), hash_paths(whole, demand.part(~blocked)))
        group[~blocked], group[blocked] = whole.group, detours.group + len(whole.candidates.counts)
        return detours._replace(candidates=stacked([whole.candidates, detours.candidates]), group=group)

    def blocked_error(self, fabric: Fabric, src: int, dst: int, entry: int) -> RoutingError:
        if not fabric.alive[[src, dst]].all():
            return no_path(fabric, src, dst)
        return RoutingError(
            f"routing {self.name} from {fabric.names[src]} to {fabric.names[dst]} needs "
            f"{lines_of(fabric).obstacle(fabric, entry)}; to go round, use {{kind: {self.name}, fallback: shortest}}"
        )

    def tie_choices(self, tied: Array) -> Array:
        """By pair, the number of ways to break its ties."""
        return 1 << tied.sum(axis=1) if self.ties == "split" else np.ones(len(tied), np.int64)

    def positive(self, tied: Array, choice: Array) -> Array:
        """By pair and axis, whether a tie goes the positive way. Each tied axis takes one bit of `choice`."""
        if self.ties != "split":
            return np.array(self.ties == "positive")
        bit = np.cumsum(tied, axis=1) - tied
        return (choice[:, None] >> bit) & 1 == 0


@per_fabric
def is_whole(fabric: Fabric) -> bool:
    """Whether the grid has all its nodes and links, so that no dimension-order path is blocked."""
    grid = lines_of(fabric).grid
    nodes = grid.node_at
    if (nodes < 0).any() or not fabric.transit[nodes].all():
        return False
    for axis, wraps in enumerate(grid.wrap):
        ends = np.stack([nodes, np.roll(nodes, -1, axis)])
        ends = ends if wraps else np.delete(ends, -1, axis + 1)
        if (fabric.links_between(ends, ends[::-1]) < 0).any():
            return False
    return True


def _is_usable(candidates: Candidates) -> Array:
    """By group, whether none of its paths is blocked."""
    offsets, links = candidates.paths
    return Ragged(offsets[offsets_of(candidates.counts)], links).reduce(np.minimum, links, 0) >= 0


class DimensionOrder(GridStrategy):
    def __init__(self, name: str, orders: tuple[bool, ...], ties: str, fallback: RoutingSpec | bool) -> None:
        super().__init__(name, ties, fallback)
        self.orders = orders  # for each, whether the last axis goes first
        if not self.fallback or self.fallback.bulk_key:
            self.bulk_key = orders, ties, self.fallback and self.fallback.bulk_key
        self.per_flow = self.fallback is not None and self.fallback.per_flow
        self.draws = len(orders) > 1 or self.ties == "split" or (self.fallback is not None and self.fallback.draws)

    def unchecked(self, fabric: Fabric, demand: Demand, k: int) -> Assignment:
        src, dst, group = distinct_pairs(demand.src, demand.dst)
        counts, positive = None, np.array(self.ties != "negative")
        if self.ties == "split" and (tied := grid_ends(fabric, src, dst)[2]).any():
            counts = self.tie_choices(tied)
            src, dst, tied = (np.repeat(column, counts, axis=0) for column in (src, dst, tied))
            positive = self.positive(tied, ranges(np.zeros_like(counts), counts))
        paths = stack_rows([grid_paths(fabric, src, dst, reverse, positive) for reverse in self.orders])
        first = None if counts is None else offsets_of(counts)
        if len(self.orders) > 1:
            paths = paths.take(np.arange(paths.rows).reshape(2, -1).T.ravel())
            first = 2 * (np.arange(len(src) + 1) if first is None else first)
        candidates, classes = Candidates(paths, first), None
        if demand.wants_classes:  # a straight path then counts once for each order, whose classes differ
            classes = dateline_classes(fabric, lines_of(fabric).grid, paths)
            classes = classes.in_phase(paths.owners % len(self.orders), len(self.orders))
        else:
            candidates = distinct(candidates)
        return Assignment(candidates, group, seeded=candidates.paths.rows > len(candidates.counts), classes=classes)

    def add_expected_loads(self, fabric: Fabric, demand: Demand, loads: ChannelLoads) -> None:
        if not self.fallback:
            return loads.sample(self, demand)
        loads.notes += unused_links_note(fabric, self.kind)
        for rows in blocks(len(demand.flow_id)):  # only the blocked pairs may need sampling
            part = demand.part(rows)
            candidates, group, *_ = self.unchecked(fabric, part, 1)
            blocked = ~_is_usable(candidates)[group]
            loads.add_groups(candidates.groups(group[~blocked]), part.size[~blocked])
            if blocked.any():
                loads.spread(self.fallback, part.part(blocked))
