"""Gathering several of other policies' paths: what `spray` and `adaptive` share."""

from typing import Literal, TypeAlias

import numpy as np

from netgraph.aliases import AsGiven, RoutingSpec
from netgraph.arrays import Array, Ragged, distinct_pairs, offsets_of
from netgraph.errors import InputError, check_count
from netgraph.limits import MAX_CANDIDATES
from netgraph.routing.candidates import at_most, distinct, stacked
from netgraph.routing.grid_lines import suits_xy
from netgraph.routing.policies.ecmp import Ecmp, ecmp
from netgraph.routing.policies.o1turn import o1turn
from netgraph.routing.resolve import resolve
from netgraph.routing.strategy import Assignment, Candidates, Demand, Strategy
from netgraph.text import counted
from netgraph.topologies.fabric import Fabric, per_fabric

RoutingSpecs: TypeAlias = AsGiven[RoutingSpec | list[RoutingSpec] | tuple[RoutingSpec, ...]]

SAMPLED_PATHS = 16
_MOST_UPLINKS = 128


class Multipath(Strategy):
    def __init__(self, name: str, use: Literal["split", "balance", "adapt"], over: RoutingSpecs, k: int | None) -> None:
        specs = over if isinstance(over, list | tuple) else [over]
        if not specs:
            raise InputError("`over` must name at least one policy")
        self.over = [] if over is None else [resolve(spec) for spec in specs]
        self.use = use
        self.k = None if k is None else check_count("k", k, most=MAX_CANDIDATES)
        details = [strategy.name for strategy in self.over] + ([f"k={self.k}"] if self.k else [])
        details += ["by load"] if use == "balance" else []
        self.name = f"{name}({', '.join(details)})" if details else name
        self.oblivious = all(strategy.oblivious for strategy in self.over)
        # Asked for several paths, `ecmp` gives all the transfers of a pair the same ones.
        self.per_flow = any(strategy.per_flow and not isinstance(strategy, Ecmp) for strategy in self.over)
        self.draws = self.per_flow
        self.samples = min((strategy.samples for strategy in self.over), default=self.samples) // SAMPLED_PATHS

    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        if len(demand.src) == 1 and self.oblivious and not self.per_flow:
            return _for_one_pair(fabric, self, int(demand.src[0]), int(demand.dst[0]), demand.seed)
        return self.gather(fabric, demand)

    def gather(self, fabric: Fabric, demand: Demand) -> Assignment:
        over = self.over or [ecmp()]
        if not self.over and self.use == "adapt" and suits_xy(fabric):
            over.insert(0, o1turn(fallback="ecmp"))  # paths with one turn, which `ecmp` seldom draws
        # Asked for one path, a policy would hash each flow; asked for two, it offers the pair's candidates.
        k = self.k or max(SAMPLED_PATHS, 0 if self.use == "adapt" else _uplinks(fabric))
        demand = demand._replace(wants_classes=False)  # the paths get `nested_classes`, whichever policy gave them
        found = [strategy.assign(fabric, demand, max(k, 2)) for strategy in over]
        candidates, group = found[0].candidates, found[0].group
        for other in found[1:]:
            ours, theirs, group = distinct_pairs(group, other.group)
            candidates = _united(candidates.groups(ours), other.candidates.groups(theirs))
        if self.k:
            candidates = at_most(candidates, self.k, demand.seed)
        # The seed picks the sample, and the order in which equally loaded paths are tried.
        sampled = bool(candidates.counts.max(initial=0) >= k)
        seeded = self.per_flow or sampled or (self.use == "adapt" and any(isinstance(s, Ecmp) for s in over))
        notes = [note for assignment in found for note in assignment.notes]
        if self.use != "adapt" and sampled and not self.k and _crosses_three_tiers(fabric, candidates.paths):
            advice = "If the fabric has more, a larger `k` evens the load."
            notes.append(f"spray used at most {counted(k, 'path')} for each pair. {advice}")
        is_equal = self.use == "split" and candidates.weights is None
        if self.use == "balance":
            candidates = candidates._replace(weights=shares_by_bandwidth(fabric.capacity[fabric.resource], candidates))
        elif is_equal and shares_by_bandwidth(fabric.capacity[fabric.resource], candidates) is not None:
            notes.append(
                "spray gives equal parts to paths of unequal bandwidth, so transfers wait for the slowest. For "
                "spraying that adapts, use `routing: {kind: spray, balance: load}`."
            )
        return Assignment(candidates, group, self.use, seeded, tuple(notes))


@per_fabric
def _for_one_pair(fabric: Fabric, strategy: Multipath, src: int, dst: int, seed: int) -> Assignment:
    """Flows that come one at a time share the work for their pair."""
    return strategy.gather(fabric, Demand.of_pairs(np.array([src], np.int32), np.array([dst], np.int32), seed=seed))


@per_fabric
def _uplinks(fabric: Fabric) -> int:
    """The most switches that a host's switch leads to. Spraying over fewer would collide where real spraying cannot."""
    switch, src, dst = fabric.kinds == "switch", fabric.link_src, fabric.link_dst
    onward = np.bincount(src[switch[src] & switch[dst]], minlength=len(switch))
    return min(int(onward[dst[fabric.kinds[src] == "compute"]].max(initial=0)), _MOST_UPLINKS)


def _crosses_three_tiers(fabric: Fabric, paths: Ragged) -> bool:
    """There, a pair has more paths than its leaf has uplinks."""
    switch = fabric.kinds == "switch"
    between_switches = (switch[fabric.link_src] & switch[fabric.link_dst]).astype(np.int32)
    return bool(_uplinks(fabric)) and paths.reduce(np.add, between_switches[paths.values], 0).max() > 3


def _united(ours: Candidates, theirs: Candidates) -> Candidates:
    """Each group with the paths of both, ours first, all of equal weight."""
    owners = np.concatenate([np.repeat(np.arange(len(part.counts)), part.counts) for part in (ours, theirs)])
    paths = stacked([ours, theirs]).paths.take(np.argsort(owners, kind="stable"))
    return distinct(Candidates(paths, offsets_of(ours.counts + theirs.counts)))


def shares_by_bandwidth(capacity: Array, candidates: Candidates) -> Array | None:
    """Each path's share of its group, by its slowest link that not all of the group cross. None if they are equal.

    `capacity` is by link.
    """
    paths, first, _ = candidates
    if first is None:
        return None
    groups, slowness = Ragged(first, first), paths.reduce(np.add, 1 / capacity[paths.values], 0)
    is_uneven = groups.reduce(np.maximum, slowness, 0) > groups.reduce(np.minimum, slowness, 0) * (1 + 1e-9)
    rows = np.flatnonzero(is_uneven[groups.owners])
    hops = paths.take(rows)
    group = groups.owners[rows][hops.owners]
    shared = distinct_pairs(group, hops.values)[2]
    own = np.where(np.bincount(shared)[shared] < groups.counts[group], capacity[hops.values], capacity.max())
    bandwidth = np.ones(paths.rows)
    bandwidth[rows] = hops.reduce(np.minimum, own, np.inf)
    shares = bandwidth / groups.reduce(np.add, bandwidth, 1)[groups.owners]
    return None if np.allclose(shares, 1 / groups.counts[groups.owners], rtol=0.005, atol=0) else shares
