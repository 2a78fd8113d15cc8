"""A run's changes and routing's views of them, worked out beforehand for the kernels."""

import numpy as np

from netgraph.arrays import Array, Ragged, distinct_pairs, offsets_of
from netgraph.engine.compiled.event_queue import NEVER
from netgraph.engine.compiled.state import CHANGE, NEW_FACTOR, NEW_VIEW, SEEN_DEAD, STALL, Changes
from netgraph.engine.plan import Plan
from netgraph.engine.rerouting import Rerouter, planned_routes, row_counts
from netgraph.limits import MAX_TIME_PS
from netgraph.ops.columns import NONE, TRANSFER
from netgraph.topologies.link_changes import link_changes


def new_changes(plan: Plan, rerouter: Rerouter) -> Changes:
    changes, reroutes = link_changes(rerouter.fabric), rerouter.delay is not None
    links, rows = (len(plan.fabric.bandwidth), plan.after.rows) if len(changes.time) else (0, 0)
    (first, order), stall = changes.by_link(links), np.zeros(1, STALL)
    stall["cut_at"] = NEVER
    crossing, walkers = Ragged.from_lists([]), np.empty(0, np.int32)
    if rows and (reroutes or plan.balances):
        crossing = _transfers_by_link(plan, changes.link)
        if plan.next_hops:
            walkers = np.flatnonzero(plan.rows["first_state"] != NONE).astype(np.int32)
    return Changes(
        timeline=_timeline(rerouter),
        first=first,
        time=changes.time[order],
        factor=changes.factor[order],
        bandwidth=plan.fabric.bandwidth[:links].copy(),
        live_factor=np.ones(links),
        stage=np.zeros(rows, np.int8),
        stalled=np.zeros(rows, np.int64),
        stall=stall,
        first_crossing=crossing.offsets,
        crossing=crossing.values,
        walkers=walkers,
        replanned=np.empty(rows, np.int32),
        reroutes=reroutes,
        balances=plan.balances,
    )


def view_times(rerouter: Rerouter) -> Array:
    """When routing takes a new view."""
    if rerouter.delay is None:
        return np.empty(0, np.int64)
    times = np.unique(link_changes(rerouter.fabric).deaths_and_returns().time) + rerouter.delay
    return times[times <= MAX_TIME_PS]


def _timeline(rerouter: Rerouter) -> Array:
    changes, views = link_changes(rerouter.fabric), np.append(view_times(rerouter), NEVER)
    time, link, factor = changes.deaths_and_returns()
    returns = np.where(np.diff(link, append=NONE) == 0, np.roll(time, -1), NEVER)
    next_view = views[np.searchsorted(views, time)]
    is_seen = (factor == 0) & (next_view < returns)
    timeline = np.zeros(len(changes.time) + is_seen.sum() + len(views), CHANGE)
    timeline["time"] = np.concatenate([changes.time, next_view[is_seen], views])
    timeline["link"] = np.concatenate([changes.link, link[is_seen], np.zeros(len(views))])
    timeline["factor"][: len(changes.time)] = changes.factor
    timeline["kind"] = np.repeat([NEW_FACTOR, SEEN_DEAD, NEW_VIEW], [len(changes.time), is_seen.sum(), len(views)])
    return timeline[np.argsort(timeline["time"], kind="stable")]


def _transfers_by_link(plan: Plan, links: Array) -> Ragged:
    """For each of these links, the first rows of the transfers whose planned routes cross it. Other links have none."""
    count, routes = len(plan.fabric.bandwidth), plan.routes
    watched = (np.bincount(links, minlength=count) > 0)[routes.values]
    watched_links = Ragged(offsets_of(watched)[routes.offsets], routes.values[watched])
    firsts = np.flatnonzero((plan.rows["kind"] == TRANSFER) & (plan.values("part", slice(None)) == 0)).astype(np.int32)
    planned = planned_routes(plan, firsts, row_counts(plan, firsts))
    crosses = np.flatnonzero(watched_links.counts[planned.values])
    hops = watched_links.take(planned.values[crosses])
    link, row, _ = distinct_pairs(hops.values, firsts[planned.owners[crosses]][hops.owners])
    return Ragged(offsets_of(np.bincount(link, minlength=count)), row)
