"""The arrays that every compiled sharing model works on."""

from collections import namedtuple
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, distinct_pairs
from netgraph.engine.columns import PLAN_COLUMNS
from netgraph.engine.compiled.dependencies import Dependencies, new_dependencies
from netgraph.engine.compiled.event_queue import EventQueue, new_event_queue
from netgraph.engine.compiled.jit import as_ids, record
from netgraph.engine.compiled.selection import Walks, new_walks, with_room_to_walk
from netgraph.engine.plan import Plan, Timings
from netgraph.ops.columns import COMPUTE

DONE, PAUSED, OVERFLOW, FULL, DEADLOCK, STALLED, REFRESH = range(7)  # why a kernel returned
FINISHED, STAMP, LATEST, LOGGED, INTERVAL = range(5)  # counters
# Where links change. A kernel returns STALLED at the time PAUSED_AT, for the row PAUSED_ROW or, if that is NONE,
# because flows that share bandwidth may have to be cut. APPLIED and REPLANNED count entries of `Changes`.
NEXT_CHANGE, APPLIED, REPLANNED, PAUSED_AT, PAUSED_ROW, COUNTERS = range(5, 11)
# The stages of a row. From STALE on it needs Python: for another route, for an answer about its stall, or to be cut.
WAITING, UNDER_WAY, RETRYING, STALE, ASKING, CUT = range(6)


LINK = record(bandwidth="f8", latency="i8", resource="u4")
# `stamp` marks the resources a path has already named, `chosen` is the lane last given out, and `backlog` is kept
# for adaptive routing only.
RESOURCE = record(capacity="f8", load="f8", backlog="i8", stamp="i8", first_lane="u4", lanes="u4", chosen="u4")
LANE = record(free="i8", asked="i8", row="i8")  # when it is next free, and the request that had it last
SENDING = record(start="i8", end="i8", payload="f8", first_hop="i8", hops="u4", row="u4")
# What happens in `Changes.timeline`: a link gets a factor; routing sees that it is dead; routing takes a new view.
NEW_FACTOR, SEEN_DEAD, NEW_VIEW = range(3)
CHANGE = record(time="i8", factor="f8", link="i4", kind="i4")
# The stall that a kernel asks about, and the answer. It then sends the flow again, as far as the next stall.
STALL = record(start="i8", end="i8", first_hop="i8", last_hop="i8", unsent="f8", cut_at="i8")

# The plan's columns. One that no row sets is empty. If `source` is not, they have a row for each distinct op, as do
# `Timings.route` and `Net.unit_lane`, and are read through `distinct`.
KERNEL_COLUMNS = [name for name, column in PLAN_COLUMNS.items() if column.in_kernels]
if TYPE_CHECKING:
    Ops = Any
else:
    Ops = namedtuple("Ops", [*KERNEL_COLUMNS, "source"])


class Net(NamedTuple):
    first_hop: Array  # by route
    hops: Array
    links: Array
    resources: Array
    lanes: Array  # the compute units, then each resource's lanes
    unit_lane: Array  # by row, for computes


class Changes(NamedTuple):
    """The arrays are empty unless links change. Then `Net.links` has their present bandwidths."""

    timeline: Array  # of CHANGE, with a last one that never comes
    first: Array  # by link, into the next two
    time: Array
    factor: Array
    bandwidth: Array  # by link, before any event
    live_factor: Array  # by link
    stage: Array  # by row
    stalled: Array  # by row; it is `Timings.stalled`
    stall: Array  # one STALL
    # The first rows of the transfers that a change may make STALE: see `detours`.
    first_crossing: Array  # by link, into the next
    crossing: Array
    walkers: Array
    replanned: Array
    reroutes: bool
    balances: bool


class State(NamedTuple):
    ops: Ops
    dependencies: Dependencies
    net: Net
    out: Timings
    events: EventQueue  # the rows that are due to be admitted
    leaving: EventQueue  # flows that still count towards a backlog, by finish
    counters: Array
    walks: Walks
    log: Array  # of SENDING; empty unless the run has an interval
    changes: Changes


def new_state(plan: Plan, log_room: int, changes: Changes) -> State:
    rows, source = _distinct_rows(plan)
    ops = Ops(*(rows.get(name, np.empty(0, PLAN_COLUMNS[name].dtype)) for name in KERNEL_COLUMNS), as_ids(source))
    (dependencies, roots), count = new_dependencies(plan), plan.after.rows
    starts = [plan.rows[name][roots] for name in ("at", "delay") if name in rows]
    times = np.sum(starts, axis=0) if starts else np.empty(0, np.int64)
    routes, route = with_room_to_walk(plan.routes, rows, plan.next_hops)
    out = Timings(
        finish=np.zeros(count, np.int64),
        queued=np.zeros(count, np.int64),
        after=np.zeros(count, np.uint32),
        blocked_by=np.zeros(count, np.int32),
        bottleneck=np.empty(count, np.int32),
        route=as_ids(route.copy() if "choices" in rows else route),
        load=np.empty(0),
        sent=np.zeros(count if "balanced" in rows else 0),
    )
    events, leaving = new_event_queue(roots, times, count), new_event_queue(roots[:0], times[:0], len(ops.choices))
    counters, log = np.zeros(COUNTERS, np.int64), np.empty(log_room, SENDING)
    counters[INTERVAL], counters[NEXT_CHANGE] = 1, changes.timeline["time"][0]
    return State(
        ops,
        dependencies,
        _new_net(plan._replace(rows=rows), routes),
        out,
        events,
        leaving,
        counters,
        new_walks(plan),
        log,
        changes,
    )


def _distinct_rows(plan: Plan) -> tuple[dict[str, Array], Array]:
    """The columns as plain arrays, and their `source` if ops repeat."""
    columns: dict[str, Any] = plan.rows
    if plan.stored_rows is None:
        return columns, np.empty(0, np.int32)
    return {name: column.distinct for name, column in columns.items()}, columns["kind"].source


def _new_net(plan: Plan, routes: Ragged) -> Net:
    fabric, unit_lane = plan.fabric, np.zeros(len(plan.rows["kind"]), np.uint32)
    links = np.zeros(len(fabric.bandwidth), LINK)
    links["bandwidth"], links["latency"], links["resource"] = fabric.bandwidth, fabric.latency, fabric.resource
    computes = np.flatnonzero(plan.rows["kind"] == COMPUTE)
    units, _, unit_lane[computes] = distinct_pairs(
        *np.broadcast_arrays(*(plan.values(c, computes) for c in ("src", "unit")))
    )
    resources = np.zeros(len(fabric.resource_link), RESOURCE)
    resources["capacity"], resources["lanes"] = fabric.capacity, fabric.lanes[fabric.resource_link]
    resources["first_lane"] = len(units) + np.cumsum(resources["lanes"]) - resources["lanes"]
    resources["chosen"] = resources["first_lane"]
    lanes = np.zeros(len(units) + resources["lanes"].sum(), LANE)
    first_hop = routes.offsets.astype(np.int64, copy=False)
    return Net(first_hop, as_ids(routes.values), links, resources, lanes, unit_lane)
