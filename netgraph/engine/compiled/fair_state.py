"""The arrays of compiled `fair`."""

from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.compiled.engine import (
    first_visit,
    hops_of,
    new_stamp,
)
from netgraph.engine.compiled.event_queue import NEVER
from netgraph.engine.compiled.heap import Heap, new_heap
from netgraph.engine.compiled.jit import inline, kernel, record
from netgraph.engine.compiled.maxmin import (
    SERVICE,
    Solver,
    new_solver,
)
from netgraph.engine.compiled.references import by_reference
from netgraph.engine.compiled.state import Net, State
from netgraph.engine.models import SharingModel
from netgraph.engine.plan import Plan
from netgraph.ops.columns import NONE
from netgraph.topologies.link_changes import lasting_factors

# A flow has `remaining` bytes at the time `since`. The link `limited_by` has set its rate from `limited_since` on,
# and `limited_for` starts a list of how long each link did before that.
DRAINING_FLOW = record(
    remaining="f8",
    rate="f8",
    since="i8",
    limited_since="i8",
    limited_by="i4",
    limited_for="i4",
    row="i4",
    next_free="i4",
)
BOTTLENECK_INTERVAL = record(time="i8", link="i4", next="i4")
# A row's `first` is that of the parts with which it ends. `slot` is NONE unless it is draining.
# For the rest see `fair_balance`: a first row's `mean_factor` is that after `applied` changes.
PART = record(
    scale="f8",
    mean_factor="f8",
    applied="i4",
    refreshed="i4",
    first="i4",
    slot="i4",
    has_changed="?",
    is_balanced="?",
    is_stalled="?",
)

# See `virtual_clocks`. Each resource has a record. The first three fields are for any, and the rest for a bottleneck.
CLOCK = record(
    owner="i4",
    users="i4",
    weight="f8",
    time="f8",
    since="i8",
    level="f8",
    most_level="f8",
    most_weight="f8",
    top="i4",
    priority="u1",
    is_unsettled="?",
)
TAG = record(finish="f8", left="i4", right="i4")
# See `fair_tolerance`, and `Deferral`, its twin. A FREED holds only until `solves` next grows.
DEFERRAL = record(
    had_dependents="?",
    tolerance="f8",
    solve_by="i8",
    changes="i8",
    dependents="i8",
    finished="i8",
    durations="f8",
    mean_time="f8",
    solves="i8",
)
FREED = record(rate="f8", shortest="f8", solves="i8")

# Counters. SLOTS and INTERVALS count those ever used.
NOW, DRAINING, SLOTS, FREE_SLOT, INTERVALS, FREE_INTERVAL = range(6)
# Where links change: the changes that the solver has had, the flows at a dead link, and whether they may now be cut.
REFRESHED, STALLED_FLOWS, MAY_CUT = range(6, 9)
UNSWEPT = 9  # starts a list of the slots whose flows have left, but which the solver has yet to drop
# Virtual clocks: how many run, their flows' hops, and those in `unsettled`; the tries to skip, now and next time.
CLOCKS, CLOCK_USES, UNSETTLED, SKIPPED, BACK_OFF, COUNTS = range(10, 16)

FIRST_SLOTS = 1 << 21  # only pages that are used take memory


class FairState(NamedTuple):
    solver: Solver
    flows: Array  # by slot
    dues: Heap  # the slots, by when their flows will finish
    drained: Array  # the slots that finish now
    intervals: Array
    admitted: Array  # by row: whether its next event is the end of its latency
    counts: Array
    # The rest are empty unless the run needs them.
    services: Array  # by row
    parts: Array  # by row, if some are `balanced`
    sent: Array  # likewise; it is `Timings.sent`
    lasting_factor: Array  # by link, likewise
    packet: Array  # by row
    line_rate: Array  # by link
    return_latency: Array  # by link
    logged: Array  # by row: the bytes that are in `State.log`
    clocks: Array  # by resource
    tags: Array  # by slot
    unsettled: Array  # the bottlenecks whose clocks have gained or lost flows
    deferral: Array  # one DEFERRAL
    freed: Array  # by resource
    entered: Array  # by row


def new_fair_state(plan: Plan, state: State, sharing: SharingModel) -> FairState:
    net, rows = state.net, plan.after.rows
    slots = min(rows + 1, FIRST_SLOTS)
    paths = net.hops  # as long as every hop is a resource of its own
    routes_may_grow = len(state.walks.state) or len(state.changes.stage)
    if resource_paths(net, state.counters, paths[:0], 0) or len(net.resources) < len(net.links) or routes_may_grow:
        paths = np.empty(len(paths), np.uint32)
        resource_paths(net, state.counters, paths, 0)
    services, counts, deferral = _services(plan), np.zeros(COUNTS, np.int64), np.zeros(1, DEFERRAL)
    counts[[FREE_SLOT, FREE_INTERVAL, UNSWEPT]] = NONE
    deferral["tolerance"], deferral["solve_by"], deferral["solves"] = sharing.tolerance, NEVER, 1
    has_clocks = not (sharing.tolerance or len(state.log) or len(state.changes.stage) or "balanced" in plan.rows)
    clocks = np.zeros((len(net.resources) + 1) * has_clocks, CLOCK)
    return FairState(
        new_solver(net.resources["capacity"], paths, slots, 16 * slots, len(services) > 0),
        np.empty(slots, DRAINING_FLOW),
        new_heap(slots, np.int64),
        np.empty(slots, np.uint32),
        np.empty(8 * slots, BOTTLENECK_INTERVAL),
        np.zeros(rows, bool),
        counts,
        services,
        _parts(plan),
        np.empty(0) if state.out.sent is None else state.out.sent,
        lasting_factors(plan.fabric) if "balanced" in plan.rows else np.empty(0),
        np.asarray(plan.rows.get("packet", np.empty(0))),
        plan.fabric.line_rate,
        plan.fabric.return_latency if sharing.transport.ack else np.empty(0, np.int64),
        np.zeros(rows if len(state.log) else 0),
        clocks,
        np.empty(slots, TAG),
        np.empty(len(clocks), np.uint32),
        deferral,
        np.zeros(len(net.resources) + 1 if sharing.tolerance else 0, FREED),
        np.zeros(rows if sharing.tolerance else 0, np.int64),
    )


def _services(plan: Plan) -> Array:
    """Priorities are numbered from 0 up."""
    services = np.zeros(plan.after.rows if {"weight", "share", "priority"} & plan.rows.keys() else 0, SERVICE)
    services["weight"] = plan.values("weight", slice(None)) * plan.values("share", slice(None))
    if "priority" in plan.rows:
        services["priority"] = np.unique(plan.rows["priority"], return_inverse=True)[1]
    return services


def _parts(plan: Plan) -> Array:
    if "balanced" not in plan.rows:
        return np.empty(0, PART)
    parts = np.zeros(plan.after.rows, PART)
    parts["first"], parts["slot"] = np.arange(len(parts)) - plan.rows["part"] * plan.rows["balanced"], NONE
    parts["is_balanced"], parts["scale"], parts["applied"] = plan.rows["balanced"], 1, NONE
    return parts


def grown(fair: FairState) -> FairState:
    """The same state with twice the room, for when the kernel has said FULL."""

    def doubled(array: Array) -> Array:
        bigger = np.zeros(2 * len(array), array.dtype)
        bigger[: len(array)] = array
        return bigger

    solver = fair.solver
    if fair.counts[SLOTS] < len(fair.flows) or fair.counts[FREE_SLOT] != NONE:
        return fair._replace(solver=solver._replace(members=doubled(solver.members)), intervals=doubled(fair.intervals))
    by_slot = ("flows", "services", "changed", "is_changed", "is_live", "allowed", "allowed_by", "rising", "settled_in")
    larger: dict[str, Any] = {name: doubled(getattr(solver, name)) for name in by_slot}
    own: dict[str, Any] = {name: doubled(getattr(fair, name)) for name in ("flows", "drained", "tags")}
    return fair._replace(solver=solver._replace(**larger), dues=Heap(*map(doubled, fair.dues)), **own)


@kernel
def resource_paths(net: Net, counters: Array, paths: Array, first_route: int) -> bool:
    """Whether any route names a resource twice. Unless `paths` is empty, writes the routes there as resources."""
    net, repeats = by_reference(net), False
    for route in range(first_route, len(net.first_hop) - 1):
        repeats |= resource_path(net, counters, paths, route)
    return repeats


@inline
def resource_path(net: Net, counters: Array, paths: Array, route: int) -> bool:
    stamp, repeats = new_stamp(counters), False
    for hop in hops_of(net, route):
        resource = net.links[net.hops[hop]].resource
        fresh = first_visit(net.resources[resource], stamp)
        repeats |= not fresh
        if len(paths):
            paths[hop] = resource if fresh else len(net.resources)
    return repeats
