"""`fair`: flows drain at the rates that `maxmin` gives, and finish when nothing remains."""

from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.compiled.changing_links import apply_changes, has_changes, must_pause, pass_dead_links, stage_of
from netgraph.engine.compiled.engine import (
    admit,
    duration,
    end_status,
    finish,
    first_visit,
    hops_of,
    later,
    max_rate,
    new_stamp,
    run_task,
    take_off_backlogs,
    wire_bytes,
)
from netgraph.engine.compiled.event_queue import NEVER, drop, peek, push
from netgraph.engine.compiled.growing import GrowingArray
from netgraph.engine.compiled.heap import Heap, heapify, new_heap, put, sift_down, sift_up
from netgraph.engine.compiled.jit import announcing, helper, inline, kernel, record, unsigned
from netgraph.engine.compiled.kernels import Kernels
from netgraph.engine.compiled.maxmin import (
    CHANGED,
    SERVICE,
    USES,
    Solver,
    add_flow,
    is_limited_by,
    new_solver,
    rate_of,
    remove_flow,
    solve,
    sweep,
)
from netgraph.engine.compiled.selection import is_walking
from netgraph.engine.compiled.sending_log import log_sending
from netgraph.engine.compiled.state import (
    APPLIED,
    ASKING,
    FULL,
    INTERVAL,
    LOGGED,
    NEW_FACTOR,
    NEXT_CHANGE,
    PAUSED,
    PAUSED_AT,
    PAUSED_ROW,
    REFRESH,
    STALLED,
    Net,
    State,
)
from netgraph.engine.models import SharingModel
from netgraph.engine.models.fair import HALF
from netgraph.engine.plan import Plan
from netgraph.limits import MAX_TIME_PS
from netgraph.ops.columns import NONE, TRANSFER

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
PART = record(first="i4", slot="i4", has_changed="?")

# Counters. SLOTS and INTERVALS count those ever used.
NOW, DRAINING, SLOTS, FREE_SLOT, INTERVALS, FREE_INTERVAL = range(6)
# Where links change: the changes that the solver has had, the flows at a dead link, and whether they may now be cut.
REFRESHED, STALLED_FLOWS, MAY_CUT = range(6, 9)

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
    packet: Array  # by row
    line_rate: Array  # by link
    return_latency: Array  # by link
    logged: Array  # by row: the bytes that are in `State.log`


class Model(Kernels):
    def __init__(self, plan: Plan, state: State, sharing: SharingModel) -> None:
        self.plan, self.fair = plan, _new_fair_state(plan, state, sharing)
        self._paths = GrowingArray(self.fair.solver.paths)
        if len(state.changes.stage):  # only such runs need these two compiled
            with announcing():
                _refresh(state, self.fair)
                _cut(state, self.fair, self.fair.drained[:0])

    def advance(self, state: State, budget: int) -> int:
        status = _advance(state, self.fair, budget)
        if status == FULL:
            self.fair = _grown(self.fair)
        elif status == REFRESH:
            _refresh(state, self.fair)
        return PAUSED if status in (FULL, REFRESH) else status

    def on_detours(self, state: State, rows: Array, first_route: int) -> None:
        solver, values = self.fair.solver, self.plan.values
        if first_route != NONE:
            paths = self._paths.append(np.empty(len(state.net.hops) - len(solver.paths), np.uint32))
            _resource_paths(state, paths, first_route)
            self.fair = self.fair._replace(solver=solver._replace(paths=paths))
        if len(self.fair.services):
            self.fair.services["weight"][rows] = values("weight", rows) * values("share", rows)

    def stalled_flows(self, state: State) -> tuple[Array, Array]:
        draining = self.fair.dues.items[: self.fair.counts[DRAINING]]
        is_stalled, flows, parts = self.fair.solver.flows["limit"][draining] == 0, self.fair.flows, self.fair.parts
        if len(parts) and is_stalled.any():
            first = parts["first"][flows["row"][draining]]
            is_stalled &= ~np.isin(first, first[~is_stalled])
        stalled = np.sort(flows[draining[is_stalled]], order="row")
        return stalled["row"], stalled["remaining"]

    def cut(self, state: State, rows: Array) -> None:
        draining = self.fair.dues.items[: self.fair.counts[DRAINING]]
        _cut(state, self.fair, draining[np.isin(self.fair.flows["row"][draining], rows)])


def _new_fair_state(plan: Plan, state: State, sharing: SharingModel) -> FairState:
    net, rows = state.net, len(state.ops.kind)
    slots = min(rows + 1, FIRST_SLOTS)
    paths = net.hops  # as long as every hop is a resource of its own
    routes_may_grow = len(state.walks.state) or len(state.changes.stage)
    if _resource_paths(state, paths[:0], 0) or len(net.resources) < len(net.links) or routes_may_grow:
        paths = np.empty(len(paths), np.uint32)
        _resource_paths(state, paths, 0)
    services = _services(plan)
    return FairState(
        new_solver(net.resources["capacity"], paths, slots, 16 * slots, len(services) > 0),
        np.empty(slots, DRAINING_FLOW),
        new_heap(slots, np.int64),
        np.empty(slots, np.uint32),
        np.empty(8 * slots, BOTTLENECK_INTERVAL),
        np.zeros(rows, bool),
        np.array([0, 0, 0, NONE, 0, NONE, 0, 0, 0]),
        services,
        _parts(plan),
        np.empty(0) if state.out.sent is None else state.out.sent,
        plan.rows.get("packet", np.empty(0)),
        plan.fabric.line_rate,
        plan.fabric.return_latency if sharing.transport.ack else np.empty(0, np.int64),
        np.zeros(rows if len(state.log) else 0),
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
    return parts


def _grown(fair: FairState) -> FairState:
    """The same state with twice the room, for when the kernel has said FULL."""

    def doubled(array: Array) -> Array:
        bigger = np.zeros(2 * len(array), array.dtype)
        bigger[: len(array)] = array
        return bigger

    solver = fair.solver
    if fair.counts[DRAINING] < len(fair.flows):
        return fair._replace(solver=solver._replace(members=doubled(solver.members)), intervals=doubled(fair.intervals))
    by_slot = ("flows", "services", "changed", "is_changed", "allowed", "allowed_by", "settled_in")
    larger: dict[str, Any] = {name: doubled(getattr(solver, name)) for name in by_slot}
    dues = Heap(*map(doubled, fair.dues))
    return fair._replace(
        solver=solver._replace(**larger), flows=doubled(fair.flows), dues=dues, drained=doubled(fair.drained)
    )


@kernel
def _resource_paths(state: State, paths: Array, first_route: int) -> bool:
    """Whether any route names a resource twice. Unless `paths` is empty, writes the routes there as resources."""
    repeats = False
    for route in range(first_route, len(state.net.first_hop) - 1):
        repeats |= _resource_path(state, paths, route)
    return repeats


@inline
def _resource_path(state: State, paths: Array, route: int) -> bool:
    net, stamp, repeats = state.net, new_stamp(state), False
    for hop in hops_of(net, route):
        resource = net.links[net.hops[hop]].resource
        fresh = first_visit(net.resources[resource], stamp)
        repeats |= not fresh
        if len(paths):
            paths[hop] = resource if fresh else len(net.resources)
    return repeats


@kernel
def _advance(state: State, fair: FairState, budget: int) -> int:
    counts = fair.counts
    while budget > state.counters[LOGGED]:
        time, row, source = peek(state.events)
        if time > counts[NOW] or state.counters[NEXT_CHANGE] <= time:
            # Nothing more is admitted in this picosecond: settle the rates, and move on to the next event.
            budget -= 1 + solve(fair.solver) + _reschedule(state, fair)
            due, change = fair.dues.keys[0] if counts[DRAINING] else NEVER, state.counters[NEXT_CHANGE]
            if counts[MAY_CUT]:
                counts[MAY_CUT], state.counters[PAUSED_AT], state.counters[PAUSED_ROW] = 0, counts[NOW], NONE
                return STALLED
            if min(time, due) > MAX_TIME_PS and (change == NEVER or not counts[DRAINING]):
                return end_status(state, min(time, due))
            counts[NOW] = min(time, due, change)
            if due == counts[NOW]:
                _drain(state, fair)
            if change == counts[NOW] and _apply_changes(state, fair):
                return REFRESH
            continue
        if must_pause(state, row, time):
            return STALLED
        if fair.admitted[row]:
            if not _enter(state, fair, row):
                return FULL
            drop(state.events, source)
            budget -= 8 + len(hops_of(state.net, state.out.route[row]))
            continue
        drop(state.events, source)
        budget -= 4
        if state.ops.kind[row] != TRANSFER:
            finish(state, row, run_task(state, row, time))
            continue
        walks = is_walking(state.walks, row)
        latency, _, moves, _ = admit(state, row, time)
        if walks:
            _resource_path(state, fair.solver.paths, unsigned(state.out.route[row]))
        if moves:
            fair.admitted[row] = True
            push(state.events, later(later(time, latency), _forwarding_time(state, fair, row)), row)
        else:
            arrival = later(pass_dead_links(state, row, time), latency)
            if stage_of(state, row) < ASKING:
                finish(state, row, _acknowledged(state, fair, row, arrival))
    return PAUSED


@inline
def _forwarding_time(state: State, fair: FairState, row: int) -> int:
    time, hops = 0, hops_of(state.net, state.out.route[row])
    if len(fair.packet):
        for hop in range(hops.start + 1, hops.stop):
            link = state.net.hops[hop]
            factor = state.changes.live_factor[link] if has_changes(state) else 1.0
            time = later(time, duration(fair.packet[row], fair.line_rate[link] * (factor or 1.0)))
    return time


@inline
def _acknowledged(state: State, fair: FairState, row: int, time: int) -> int:
    """When the sender hears that the last byte arrived at this time."""
    if len(fair.return_latency):
        for hop in hops_of(state.net, state.out.route[row]):
            time = later(time, fair.return_latency[state.net.hops[hop]])
    return time


@inline
def _slowest_link(net: Net, route: int) -> int:
    slowest = net.hops[net.first_hop[route]]
    for hop in hops_of(net, route):
        if net.links[net.hops[hop]].bandwidth < net.links[slowest].bandwidth:
            slowest = net.hops[hop]
    return slowest


@inline
def _own_limit(state: State, row: int) -> int:
    """The link that sets a flow's rate when nothing contends, unless its own `max_rate` does."""
    slowest = _slowest_link(state.net, state.out.route[row])
    return slowest if state.net.links[slowest].bandwidth <= max_rate(state.ops, row) else NONE


@inline
def _enter(state: State, fair: FairState, row: int) -> bool:
    """Start a flow draining. If there is no room for it, change nothing and say so."""
    net, counts, route = state.net, fair.counts, state.out.route[row]
    slot = counts[SLOTS] if counts[FREE_SLOT] == NONE else counts[FREE_SLOT]
    hops, link = hops_of(net, route), _own_limit(state, row) if has_changes(state) else state.out.bottleneck[row]
    limit = max_rate(state.ops, row) if link == NONE else net.links[link].bandwidth
    # A flow can be limited by each of its links in turn, and by its own `max_rate`.
    intervals = fair.solver.counts[USES] + counts[DRAINING] + len(hops) + 1
    if slot == len(fair.flows) or intervals > len(fair.intervals):
        return False
    if len(fair.services):
        service = fair.solver.services[slot]
        service.weight, service.priority = fair.services[row].weight, fair.services[row].priority
    if not add_flow(fair.solver, slot, hops.start, len(hops), limit):
        return False
    flow = fair.flows[slot]
    if slot == counts[SLOTS]:
        counts[SLOTS] += 1
    else:
        counts[FREE_SLOT] = flow.next_free
    flow.row, flow.remaining, flow.rate, flow.since = row, wire_bytes(state.ops, row), 0, counts[NOW]
    flow.limited_by, flow.limited_since, flow.limited_for = link, counts[NOW], NONE
    if len(fair.parts):
        fair.parts[row].slot, fair.parts[fair.parts[row].first].has_changed = slot, True
    if not limit:
        _count_stall(state, fair, row, 1)
    put(fair.dues, counts[DRAINING], NEVER, slot)
    counts[DRAINING] += 1
    return True


@helper
def _reschedule(state: State, fair: FairState) -> int:
    """Give the flows that the solver has changed their new finishes and bottlenecks."""
    solver, now = fair.solver, fair.counts[NOW]
    count = solver.counts[CHANGED]
    rebuild = 4 * count > fair.counts[DRAINING]  # then one pass over the whole heap is cheaper
    interval_start = now - now % state.counters[INTERVAL] if len(state.log) else 0
    for slot in solver.changed[:count]:
        solver.is_changed[slot] = False
        flow, rate = fair.flows[slot], rate_of(solver, slot)
        if rate != flow.rate:
            if flow.since < interval_start:
                _log_progress(state, fair, flow)
            flow.remaining, flow.rate, flow.since = _remaining(flow, now), rate, now
            if len(fair.parts):
                fair.parts[fair.parts[flow.row].first].has_changed = True
            else:
                _set_due(fair, unsigned(slot), _due(now, flow.remaining, rate), rebuild)
        link = _limiting_link(state, fair, slot)
        if link != flow.limited_by:
            _end_interval(fair, flow)
            flow.limited_by = link
    if len(fair.parts):
        _reschedule_parts(fair, rebuild)
    if rebuild:
        heapify(fair.dues, fair.counts[DRAINING])
    solver.counts[CHANGED] = 0
    return 4 * count


@helper
def _reschedule_parts(fair: FairState, rebuild: bool) -> None:
    """The draining parts of a transfer end together, when their rates have carried all their bytes."""
    parts, now = fair.parts, fair.counts[NOW]
    for slot in fair.solver.changed[: fair.solver.counts[CHANGED]]:
        first = end = unsigned(parts[fair.flows[slot].row].first)
        if not parts[first].has_changed:
            continue
        parts[first].has_changed, remaining, rate = False, 0.0, 0.0
        while end < len(parts) and parts[end].first == first:
            if parts[end].slot != NONE:
                flow = fair.flows[parts[end].slot]
                remaining, rate = remaining + _remaining(flow, now), rate + flow.rate
            end += 1
        for row in range(first, end):
            if parts[row].slot != NONE:
                _set_due(fair, unsigned(parts[row].slot), _due(now, remaining, rate), rebuild)


@inline
def _remaining(flow: Any, now: int) -> float:
    return flow.remaining - flow.rate * (now - flow.since) / 1e12


@inline
def _log_progress(state: State, fair: FairState, flow: Any) -> None:
    """Rates that began and ended within one interval were not logged. Their bytes go into it now, in one piece."""
    row, now = unsigned(flow.row), fair.counts[NOW]
    hops, size = hops_of(state.net, state.out.route[row]), wire_bytes(state.ops, row)
    payload, earlier = state.ops.amount[row] / size, size - flow.remaining - fair.logged[row]
    if earlier:
        log_sending(state, row, hops, flow.since, flow.since, earlier * payload)
    log_sending(state, row, hops, flow.since, now, (flow.remaining - _remaining(flow, now)) * payload)
    fair.logged[row] = size - _remaining(flow, now)


@inline
def _due(now: int, remaining: float, rate: float) -> int:
    time = max(remaining, 0) * 1e12 / rate if rate else np.inf
    return later(now, int(min(time + HALF, MAX_TIME_PS + 1.0)))


@inline
def _set_due(fair: FairState, slot: int, due: int, rebuild: bool) -> None:
    dues, hole = fair.dues, unsigned(fair.dues.place[slot])
    if rebuild:
        dues.keys[hole] = due
    elif due < dues.keys[hole]:
        sift_up(dues, hole, due, slot)
    else:
        sift_down(dues, fair.counts[DRAINING], hole, due, slot)


@inline
def _limiting_link(state: State, fair: FairState, slot: int) -> int:
    """The first full link on which no flow is faster; failing that, the flow is at its own limit."""
    solver, row = fair.solver, fair.flows[slot].row
    flow = solver.flows[slot]
    for hop in range(flow.first, flow.first + flow.hops):
        if is_limited_by(solver, slot, solver.shares[solver.paths[hop]]):
            return state.net.hops[hop]
    return _own_limit(state, row)


@inline
def _end_interval(fair: FairState, flow: Any) -> None:
    """Add the time since the flow's bottleneck last changed to that link's total."""
    counts, intervals, time = fair.counts, fair.intervals, fair.counts[NOW] - flow.limited_since
    if not time:
        return
    flow.limited_since = counts[NOW]
    entry = flow.limited_for
    while entry != NONE and intervals[entry].link != flow.limited_by:
        entry = intervals[entry].next
    if entry == NONE:
        entry = counts[FREE_INTERVAL]
        if entry == NONE:
            entry = counts[INTERVALS]
            counts[INTERVALS] += 1
        else:
            counts[FREE_INTERVAL] = intervals[entry].next
        intervals[entry].time, intervals[entry].link, intervals[entry].next = 0, flow.limited_by, flow.limited_for
        flow.limited_for = entry
    intervals[entry].time += time


@helper
def _longest_bottleneck(state: State, fair: FairState, slot: int) -> int:
    """The link that limited a flow longest, the earliest on a tie. Frees its intervals."""
    flow, intervals = fair.flows[slot], fair.intervals
    _end_interval(fair, flow)
    best, longest, entry = NONE, 0, flow.limited_for
    while entry != NONE:
        link, following = intervals[entry].link, intervals[entry].next
        if intervals[entry].time > longest:
            best, longest = link, intervals[entry].time
        elif intervals[entry].time == longest:
            for hop in hops_of(state.net, state.out.route[flow.row]):
                if state.net.hops[hop] == link or state.net.hops[hop] == best:
                    best = state.net.hops[hop]
                    break
        intervals[entry].next, fair.counts[FREE_INTERVAL] = fair.counts[FREE_INTERVAL], entry
        entry = following
    return best


@helper
def _drain(state: State, fair: FairState) -> None:
    """Finish every flow that is due now."""
    counts, dues, drained = fair.counts, fair.dues, 0
    while counts[DRAINING] and dues.keys[0] == counts[NOW]:
        fair.drained[drained], size = dues.items[0], counts[DRAINING] - 1
        sift_down(dues, size, 0, dues.keys[size], dues.items[size])
        drained, counts[DRAINING] = drained + 1, size
    # Backwards, ties lie more or less in the order they entered, the order that the event queue takes quickest.
    for index in range(drained - 1, -1, -1):
        row = _remove(state, fair, unsigned(fair.drained[unsigned(index)]))
        finish(state, row, _acknowledged(state, fair, row, counts[NOW]))
    sweep(fair.solver)


@inline
def _remove(state: State, fair: FairState, slot: int) -> int:
    """Free the slot of a flow that has left the heap, and give its row."""
    flow, counts = fair.flows[slot], fair.counts
    link = flow.limited_by if flow.limited_for == NONE else _longest_bottleneck(state, fair, slot)
    state.out.bottleneck[flow.row] = link
    if len(state.log):
        _log_progress(state, fair, flow)
    if len(fair.parts):
        fair.sent[flow.row] = wire_bytes(state.ops, flow.row) - _remaining(flow, counts[NOW])
        fair.parts[flow.row].slot = NONE
    if not fair.solver.flows[slot].limit:
        _count_stall(state, fair, flow.row, -1)
    remove_flow(fair.solver, slot)
    flow.next_free, counts[FREE_SLOT] = counts[FREE_SLOT], slot
    return flow.row


@inline
def _count_stall(state: State, fair: FairState, row: int, change: int) -> None:
    """A flow begins a stall (1) or ends one (-1). Its `stalled` time is the ends less the beginnings."""
    state.changes.stalled[row] -= change * fair.counts[NOW]
    fair.counts[STALLED_FLOWS] += change
    fair.counts[MAY_CUT] |= change > 0 and state.changes.reroutes


@helper
def _apply_changes(state: State, fair: FairState) -> bool:
    """Says whether a resource that has flows has changed. The rest are dealt with here."""
    counts, needs_refresh = fair.counts, False
    counts[REFRESHED] = state.counters[APPLIED]
    apply_changes(state, counts[NOW])
    counts[MAY_CUT] = counts[STALLED_FLOWS] > 0 and state.changes.reroutes
    for index in range(counts[REFRESHED], state.counters[APPLIED]):
        if state.changes.timeline[index].kind == NEW_FACTOR:
            link = state.net.links[state.changes.timeline[index].link]
            if fair.solver.shares[link.resource].count:
                needs_refresh = True
            else:
                _set_capacity(state, fair, link)
    return needs_refresh


@inline
def _set_capacity(state: State, fair: FairState, link: Any) -> None:
    """It is never 0. The flows on a dead link have a limit of 0."""
    if link.bandwidth:
        fair.solver.shares[link.resource].capacity = link.bandwidth * state.net.resources[link.resource].lanes


@kernel
def _refresh(state: State, fair: FairState) -> None:
    """Give the resources that have changed their capacities, and their flows new limits. The flows leave and return."""
    solver, slots = fair.solver, fair.drained
    for index in range(fair.counts[REFRESHED], state.counters[APPLIED]):
        if state.changes.timeline[index].kind != NEW_FACTOR:
            continue
        changed = state.net.links[state.changes.timeline[index].link]
        share = solver.shares[changed.resource]
        count = share.count
        for member in range(count):
            slots[member] = solver.members[share.first + member]
            remove_flow(solver, unsigned(slots[member]))
        sweep(solver)
        _set_capacity(state, fair, changed)
        for slot in slots[:count]:
            row = unsigned(fair.flows[slot].row)
            hops, link = hops_of(state.net, state.out.route[row]), _own_limit(state, row)
            limit = max_rate(state.ops, row) if link == NONE else state.net.links[link].bandwidth
            _count_stall(state, fair, row, int(limit == 0) - int(solver.flows[slot].limit == 0))
            add_flow(solver, unsigned(slot), hops.start, len(hops), limit)


@kernel
def _cut(state: State, fair: FairState, slots: Array) -> None:
    now, dues = fair.counts[NOW], fair.dues
    for slot in slots:
        _set_due(fair, unsigned(slot), -1, False)  # to the top of the heap
        size = fair.counts[DRAINING] = fair.counts[DRAINING] - 1
        sift_down(dues, size, 0, dues.keys[size], dues.items[size])
        row = _remove(state, fair, unsigned(slot))
        fair.admitted[row] = False
        push(state.events, now, row)
        if len(state.log):
            fair.logged[row] = 0
        if len(state.ops.choices):
            push(state.leaving, now, row)
    sweep(fair.solver)
    take_off_backlogs(state, now)
