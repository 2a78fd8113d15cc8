"""New routes during a run, for both engines.

A *view* is the links' factors as routing last saw them. A transfer that becomes ready while one of its planned paths
crosses a link that is dead in the view is routed afresh on the surviving fabric. One that stalls on such a link is
*cut*, and sends the rest as a further part. A pair that the view leaves without a path keeps its route.

The plan has a fixed number of rows, so a split transfer gets at most as many parts as it had. Spare rows carry nothing.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, distinct_pairs, mixed, offsets_of, ranges, stack_rows
from netgraph.engine.models import SharingModel
from netgraph.engine.plan import Plan
from netgraph.engine.splitting import part_sizes
from netgraph.errors import context, listed
from netgraph.ops.columns import NONE
from netgraph.routing.candidates import stacked
from netgraph.routing.flow_ids import flow_ids
from netgraph.routing.next_hop_table import ARRIVED, NextHopTable
from netgraph.routing.policies.multipath import shares_by_bandwidth
from netgraph.routing.search.shortest_path_dag import dag_of
from netgraph.routing.strategy import Assignment, Candidates, Demand, Strategy, hash_paths, salted
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.link_changes import lasting_factors, reroute_delay
from netgraph.topologies.search import UNREACHABLE
from netgraph.topologies.surviving import SurvivingFabric

# The columns of a plan that may change during a run.
REPLANNED_COLUMNS = ("route", "choices", "first_state", "amount", "share", "max_rate", "extra_latency")

_KEPT_VIEWS = 16
_DETOURS = 2**20  # a salt that no hop has


class Replanned(NamedTuple):
    """New values for some rows of a plan. Their `route` and `first_state` count within `routes` and `next_hops`."""

    rows: Array
    columns: dict[str, Array]
    routes: Ragged
    next_hops: NextHopTable | None


class Rerouter:
    def __init__(self, fabric: Fabric, strategy: Strategy, sharing: SharingModel, seed: int) -> None:
        self.fabric, self.strategy, self.sharing, self.seed = fabric, strategy, sharing, seed
        # Flows that lose one path drew alike, so with the same draws they would all move to its neighbours.
        self._detour_seed = salted(seed, _DETOURS)
        self.delay = reroute_delay(fabric)
        self._surviving = lru_cache(_KEPT_VIEWS)(lambda view: SurvivingFabric(fabric, np.frombuffer(view)))

    def can_reroute(self, plan: Plan, rows: Array, view: Array) -> Array:
        """Whether each row is the policy's to route, and its pair has a path in the view."""
        src, dst = plan.rows["src"][rows], plan.rows["dst"][rows]
        is_routed = (src != dst) & (plan.values("path", rows) == NONE)
        if not is_routed.any():
            return is_routed
        src, dst, pair = distinct_pairs(src, dst)
        return is_routed & (dag_of(self._surviving(view.tobytes())).hops(src, dst) < UNREACHABLE)[pair]

    def is_affected(self, plan: Plan, firsts: Array, view: Array, factors: Array) -> Array:
        """Whether `replan` may have anything to do for each of the transfers with these first rows."""
        avoided = (view == 0) | (plan.balances & self._is_slowed(factors))
        return _may_cross(plan, firsts, row_counts(plan, firsts), avoided)

    def replan(self, plan: Plan, firsts: Array, view: Array, factors: Array) -> list[Replanned]:
        """For the transfers with these first rows, if they become ready while the links have these `factors`.

        Those that the result leaves out keep what was planned.
        """
        counts, found = row_counts(plan, firsts), []
        is_rerouted = _may_cross(plan, firsts, counts, view == 0)
        if "choices" in plan.rows:  # an adaptive policy steers clear by itself while it has a live path
            is_rerouted[is_rerouted] = _has_no_live_choice(plan, firsts[is_rerouted], view)
        is_rerouted[is_rerouted] = self.can_reroute(plan, firsts[is_rerouted], view)
        if is_rerouted.any():
            found.append(self._rerouted(plan, firsts[is_rerouted], counts[is_rerouted], view, factors))
        if plan.balances:
            is_slowed = _may_cross(plan, firsts, counts, self._is_slowed(factors))
            if self.sharing.shares_bandwidth:
                is_slowed[is_slowed] = self._start_apart(plan, firsts[is_slowed], counts[is_slowed])
            if (chosen := is_slowed & ~is_rerouted & (counts > 1)).any():
                found.append(self._rebalanced(plan, firsts[chosen], counts[chosen], factors))
        return found

    def _is_slowed(self, factors: Array) -> Array:
        """By link. Where flows share bandwidth the engines move bytes off a slow path, so only a dead one counts."""
        return factors == 0 if self.sharing.shares_bandwidth else factors < lasting_factors(self.fabric)

    def _start_apart(self, plan: Plan, firsts: Array, counts: Array) -> Array:
        """Whether a transfer's paths differ in length, so that its part on a dead one might start after the rest end.

        Otherwise that part is kept, and carries bytes if its path returns.
        """
        routes = planned_routes(plan, firsts, counts)
        paths = plan.routes.take(routes.values)
        lengths = paths.reduce_by(np.add, self.fabric.latency, 0), paths.counts
        return np.any([routes.reduce(np.maximum, one, 0) > routes.reduce(np.minimum, one, 0) for one in lengths], 0)

    def further_parts(self, plan: Plan, rows: Array, sizes: Array, view: Array, factors: Array) -> Replanned:
        """For rows that were cut with this many bytes still to send."""
        found = self._rerouted(plan, rows, np.ones(len(rows), np.int64), view, factors, sizes)
        for name in ("share", "max_rate"):  # a part keeps those that it was given when it became ready
            found.columns.pop(name, None)
        if self.sharing.shares_bandwidth and "extra_latency" in found.columns:  # it was waited out before the cut
            found.columns["extra_latency"][sizes > 0] = 0
        return found

    def _rerouted(
        self, plan: Plan, firsts: Array, counts: Array, view: Array, factors: Array, sizes: Array | None = None
    ) -> Replanned:
        sizes = _totals(plan, "amount", firsts, counts) if sizes is None else sizes
        src, dst = plan.rows["src"][firsts], plan.rows["dst"][firsts]
        ids = flow_ids(src, dst, np.broadcast_to(plan.values("channel", firsts), len(firsts)))
        demand, fabric = Demand(ids, src, dst, sizes, self._detour_seed), self._surviving(view.tobytes())
        dead = listed(map(self.fabric.link_name, np.flatnonzero(view == 0).tolist()), 4)
        with context(f"routing {self.strategy.name} cannot route round the failure of {dead}"):
            assignment = self._assign(fabric, demand)
        paths, table = assignment.candidates.paths, plan.next_hops and assignment.next_hops
        candidates = assignment.candidates._replace(paths=paths._replace(values=fabric.whole_link[paths.values]))
        if table:
            table = table._replace(options=table.options._replace(values=fabric.whole_link[table.options.values]))
        assignment = assignment._replace(candidates=candidates, next_hops=table)
        if assignment.use == "balance":
            assignment = assignment._replace(candidates=self._balanced(candidates, factors))
        # The parts of one transfer draw their further paths apart.
        part = np.broadcast_to(plan.values("part", firsts), len(firsts))
        demand = demand._replace(flow_id=np.where(part > 0, mixed(part) >> np.uint64(33), 0).astype(np.int32) ^ ids)
        return self._replanned(plan, firsts, counts, assignment, demand)

    def _assign(self, fabric: Fabric, demand: Demand) -> Assignment:
        """A policy that weighs the whole demand is given one pair at a time, so that batches change no route."""
        if self.strategy.oblivious:
            return self.strategy.assign(fabric, demand)
        src, dst, pair = distinct_pairs(demand.src, demand.dst)
        pairs = Demand.of_pairs(src, dst, seed=demand.seed)
        found = [self.strategy.assign(fabric, pairs.part(slice(one, one + 1))) for one in range(len(src))]
        return found[0]._replace(candidates=stacked([one.candidates.groups(one.group) for one in found]), group=pair)

    def _rebalanced(self, plan: Plan, firsts: Array, counts: Array, factors: Array) -> Replanned:
        """On the planned paths. Those of a transfer are consecutive."""
        low, high, group = distinct_pairs(plan.rows["route"][firsts], plan.rows["route"][firsts + counts - 1] + 1)
        candidates = Candidates(plan.routes.take(ranges(low, high - low)), offsets_of(high - low))
        demand = Demand.of_pairs(
            plan.rows["src"][firsts], plan.rows["dst"][firsts], _totals(plan, "amount", firsts, counts)
        )
        assignment = Assignment(self._balanced(candidates, factors), group, "balance")
        return self._replanned(plan, firsts, counts, assignment, demand)

    def _balanced(self, candidates: Candidates, factors: Array) -> Candidates:
        """With shares by the paths' bandwidth, and without the dead paths of a group that has others."""
        if candidates.first is None:
            return candidates
        paths, groups = candidates.paths, Ragged(candidates.first, candidates.first)
        is_alive = paths.reduce(np.logical_and, factors[paths.values] > 0, True)
        has_live = groups.reduce(np.logical_or, is_alive, False)[groups.owners]
        candidates = candidates._replace(weights=None).only(np.flatnonzero(is_alive | ~has_live))
        factors = lasting_factors(self.fabric) if self.sharing.shares_bandwidth else np.where(factors > 0, factors, 1)
        capacity = self.fabric.bandwidth * factors * self.fabric.lanes
        return candidates._replace(weights=shares_by_bandwidth(capacity, candidates))

    def _replanned(self, plan: Plan, firsts: Array, counts: Array, assignment: Assignment, demand: Demand) -> Replanned:
        (paths, first, weights), group = assignment.candidates, assignment.group
        first = np.arange(paths.rows + 1) if first is None else first
        rows, heads = ranges(firsts, counts), offsets_of(counts)[:-1]
        routes = stack_rows([paths, Ragged.from_lists([[]])])
        columns = {name: plan.rows[name][rows] for name in REPLANNED_COLUMNS if name in plan.rows}
        route, amount, planned_route = columns["route"], columns["amount"], columns["route"].copy()
        route[:], amount[:] = paths.rows, 0
        route[heads], amount[heads] = hash_paths(assignment, demand), demand.size
        if "choices" in columns:
            columns["choices"][:] = 1
            if assignment.use == "adapt":
                route[heads], columns["choices"][heads] = first[group], np.diff(first)[group]
        if "first_state" in columns:
            states = assignment.first_state if assignment.next_hops else NONE
            columns["first_state"][heads] = np.where(demand.size > 0, states, NONE)  # type: ignore[arg-type]
        if len(split := np.flatnonzero(counts > 1)):
            choices = np.minimum(counts[split], np.diff(first)[group[split]])
            kept, taken, sizes = part_sizes(first[group[split]], choices, demand.size[split], weights)
            route[ranges(heads[split], kept)], amount[ranges(heads[split], kept)] = taken, sizes
            parts, owners = ranges(heads[split], counts[split]), np.repeat(split, counts[split])
            share = np.where(amount[parts] > 0, amount[parts] / demand.size[owners], 1)
            if "share" in columns:
                columns["share"][parts] = share
            if "max_rate" in columns:
                columns["max_rate"][parts] = _totals(plan, "max_rate", firsts, counts)[owners] * share
        if "extra_latency" in columns:
            longer = self._latencies(routes.take(route)) - self._latencies(plan.routes.take(planned_route))
            extra = (columns["extra_latency"] + longer * self._further_crossings(plan, rows)).clip(0)
            columns["extra_latency"] = np.where(route == paths.rows, 0, extra)
        return Replanned(rows, columns, routes, assignment.next_hops)

    def _latencies(self, routes: Ragged) -> Array:
        there = routes.reduce(np.add, self.fabric.latency[routes.values], 0)
        return there + self.sharing.transport.ack_times(self.fabric, routes)

    def _further_crossings(self, plan: Plan, rows: Array) -> Array:
        """How often `extra_latency` counts a row's own route. A chain of messages round a ring takes each in turn."""
        rounds = plan.values("latency_rounds", rows)
        overlaps = (plan.values("ring_passes", rows) > 0) & (not self.sharing.holds_path)
        return np.where(overlaps, rounds // (plan.values("ring_size", rows) - 1).clip(1), rounds) - 1


def row_counts(plan: Plan, firsts: Array) -> Array:
    """The parts of the transfers with these first rows."""
    if "op_id" not in plan.rows:
        return np.ones(len(firsts), np.int64)
    ids = plan.rows["op_id"]
    return np.maximum(np.searchsorted(ids, ids[firsts], "right") - firsts - 1, 1)  # less the join


def planned_routes(plan: Plan, firsts: Array, counts: Array) -> Ragged:
    """By transfer, the routes of its parts. Of those that it chooses from, the first: one live path is enough."""
    return Ragged(offsets_of(counts), plan.rows["route"][ranges(firsts, counts)])


def _totals(plan: Plan, name: str, firsts: Array, counts: Array) -> Array:
    return np.add.reduceat(plan.rows[name][ranges(firsts, counts)], offsets_of(counts)[:-1])


def _may_cross(plan: Plan, firsts: Array, counts: Array, links: Array) -> Array:
    """Whether each transfer, as it was planned, could cross a link of this mask."""
    if not links.any():
        return np.zeros(len(firsts), bool)
    routes = planned_routes(plan, firsts, counts)
    paths = plan.routes.take(routes.values)
    crosses = routes.reduce(np.logical_or, paths.reduce(np.logical_or, links[paths.values], False), False)
    if plan.next_hops:
        state = plan.rows["first_state"][firsts]
        crosses = np.where(state == NONE, crosses, _leads_to(plan.next_hops, links)[state])
    return crosses


def _has_no_live_choice(plan: Plan, firsts: Array, view: Array) -> Array:
    """True for a flow that has one route, or is routed hop by hop."""
    choices = plan.rows["choices"][firsts]
    routes = Ragged(offsets_of(choices), ranges(plan.rows["route"][firsts], choices))
    paths = plan.routes.take(routes.values)
    is_dead = paths.reduce(np.logical_or, view[paths.values] == 0, False)
    return (choices == 1) | routes.reduce(np.logical_and, is_dead, True)


def _leads_to(table: NextHopTable, links: Array) -> Array:
    """By state, whether some series of options from it takes a link of this mask."""
    leads = np.zeros(table.options.rows, bool)
    for _ in range(table.most_hops.max(initial=0)):
        onward = leads[table.next_state] & (table.next_state != ARRIVED)
        leads = table.options.reduce(np.logical_or, links[table.options.values] | onward, False)
    return leads
