"""`fair`: flows drain at the rates that `maxmin` gives, and finish when nothing remains."""

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.compiled.changing_links import has_changes, must_pause, pass_dead_links, stage_of
from netgraph.engine.compiled.engine import (
    admit,
    duration,
    end_status,
    fetch_row,
    finish,
    hops_of,
    is_transfer,
    later,
    route_of,
    run_task,
    wire_bytes,
)
from netgraph.engine.compiled.event_queue import NEVER, drop, peek, push, rows_in_run
from netgraph.engine.compiled.fair_balance import parts_of, rescale
from netgraph.engine.compiled.fair_changes import apply_fair_changes, cut_flows, refresh_flows
from netgraph.engine.compiled.fair_flows import (
    count_stall,
    due_time,
    end_interval,
    is_balanced,
    limiting_link,
    log_progress,
    own_limit,
    rate_alone,
    release_slot,
    remaining_at,
    scale_of,
    set_due,
    sweep_slots,
)
from netgraph.engine.compiled.fair_state import (
    CLOCK_USES,
    CLOCKS,
    DRAINING,
    FREE_SLOT,
    MAY_CUT,
    NOW,
    SLOTS,
    UNSETTLED,
    FairState,
    grown,
    new_fair_state,
    resource_path,
    resource_paths,
)
from netgraph.engine.compiled.fair_tolerance import is_due_to_solve, note_arrival, note_departure, note_solved
from netgraph.engine.compiled.growing import GrowingArray
from netgraph.engine.compiled.heap import heapify, put, sift_down
from netgraph.engine.compiled.jit import announcing, helper, inline, kernel, prefetch, unsigned
from netgraph.engine.compiled.kernels import Kernels
from netgraph.engine.compiled.maxmin import (
    CHANGED,
    USES,
    add_flow,
    rate_of,
    solve,
    sort_changed,
)
from netgraph.engine.compiled.references import by_reference
from netgraph.engine.compiled.selection import is_walking
from netgraph.engine.compiled.state import (
    ASKING,
    FULL,
    INTERVAL,
    LOGGED,
    NEXT_CHANGE,
    PAUSED,
    PAUSED_AT,
    PAUSED_ROW,
    REFRESH,
    STALLED,
    State,
)
from netgraph.engine.compiled.virtual_clocks import (
    FEWEST_FLOWS,
    clock_to_join,
    consider_clock,
    join_clock,
    leave_clock,
    settle_clocks,
    stop_clocks,
)
from netgraph.engine.models import SharingModel
from netgraph.engine.plan import Plan
from netgraph.limits import MAX_TIME_PS
from netgraph.ops.columns import NONE

_FETCHED_ROWS = 16


class Model(Kernels):
    def __init__(self, plan: Plan, state: State, sharing: SharingModel) -> None:
        self.plan, self.fair = plan, new_fair_state(plan, state, sharing)
        self._paths = GrowingArray(self.fair.solver.paths)
        if len(state.changes.stage):  # only such runs need these two compiled
            with announcing():
                refresh_flows(state, self.fair)
                cut_flows(state, self.fair, self.fair.drained[:0])

    def advance(self, state: State, budget: int) -> int:
        status = _advance(state, self.fair, budget)
        if status == FULL:
            self.fair = grown(self.fair)
        elif status == REFRESH:
            refresh_flows(state, self.fair)
        return PAUSED if status in (FULL, REFRESH) else status

    def on_detours(self, state: State, rows: Array, first_route: int) -> None:
        solver, values = self.fair.solver, self.plan.values
        if first_route != NONE:
            paths = self._paths.append(np.empty(len(state.net.hops) - len(solver.paths), np.uint32))
            resource_paths(state.net, state.counters, paths, first_route)
            self.fair = self.fair._replace(solver=solver._replace(paths=paths))
        if len(self.fair.services):
            self.fair.services["weight"][rows] = values("weight", rows) * values("share", rows)
        if len(parts := self.fair.parts):
            parts["applied"][parts["first"][rows]] = NONE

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
        cut_flows(state, self.fair, draining[np.isin(self.fair.flows["row"][draining], rows)])


@kernel
def _advance(state: State, fair: FairState, budget: int) -> int:
    state, fair = by_reference(state), by_reference(fair)
    counts, fetched = fair.counts, range(0)
    while budget > state.counters[LOGGED]:
        time, row, source = peek(state.events)
        if time > counts[NOW] or state.counters[NEXT_CHANGE] <= time:
            # Nothing more is admitted in this picosecond: settle the rates, and move on to the next event.
            if counts[UNSETTLED] and not settle_clocks(state, fair):
                return FULL
            budget -= 1 + (_solve(state, fair) if is_due_to_solve(fair) else 0)
            due, change = fair.dues.keys[0] if counts[DRAINING] else NEVER, state.counters[NEXT_CHANGE]
            if counts[MAY_CUT]:
                counts[MAY_CUT], state.counters[PAUSED_AT], state.counters[PAUSED_ROW] = 0, counts[NOW], NONE
                return STALLED
            time = min(time, fair.deferral[0].solve_by)
            if min(time, due) > MAX_TIME_PS and (change == NEVER or not counts[DRAINING]):
                return end_status(state, min(time, due))
            counts[NOW] = min(time, due, change)
            if due == counts[NOW]:
                _drain(state, fair)
            if change == counts[NOW] and apply_fair_changes(state, fair):
                return REFRESH
            continue
        if must_pause(state, row, time):
            return STALLED
        # On a large fabric most of the time goes to waiting for memory, so a run's data is asked for all at once.
        if rows_in_run(state.events, source) > 1 and not fetched.start <= row < fetched.stop:
            fetched = range(row, row + min(rows_in_run(state.events, source), _FETCHED_ROWS))
            prefetch(fair.admitted, row)
            fetch_row(state, row)
            _fetch_routes(state, fair, fetched)
        if fair.admitted[row]:
            if not _enter(state, fair, row):
                return FULL
            drop(state.events, source)
            budget -= 8 + len(hops_of(state.net, route_of(state, row)))
            continue
        drop(state.events, source)
        budget -= 4
        if not is_transfer(state.ops, row):
            finish(state, row, run_task(state, row, time))
            continue
        walks = is_walking(state.walks, row)
        latency, _, moves, _ = admit(state, row, time)
        if walks:
            resource_path(state.net, state.counters, fair.solver.paths, route_of(state, row))
        if moves:
            fair.admitted[row] = True
            push(state.events, later(later(time, latency), _forwarding_time(state, fair, row)), row)
        else:
            arrival = later(pass_dead_links(state, row, time), latency)
            if stage_of(state, row) < ASKING:
                finish(state, row, _acknowledged(state, fair, row, arrival))
    return PAUSED


@helper
def _fetch_routes(state: State, fair: FairState, rows: range) -> None:
    for row in rows:
        for hop in hops_of(state.net, route_of(state, row)):
            prefetch(state.net.links, state.net.hops[hop])
            prefetch(state.net.resources, fair.solver.paths[hop])
            prefetch(fair.solver.shares, fair.solver.paths[hop])


@helper
def _solve(state: State, fair: FairState) -> int:
    """Gives the work that it took."""
    if len(fair.entered):
        sweep_slots(fair)
    note_solved(fair)
    work, changed = solve(fair.solver), fair.solver.counts[CHANGED]
    work += _reschedule(state, fair)
    if changed >= FEWEST_FLOWS and len(fair.clocks):
        consider_clock(state, fair, unsigned(fair.solver.changed[0]))
    return work


@inline
def _forwarding_time(state: State, fair: FairState, row: int) -> int:
    time, hops = 0, hops_of(state.net, route_of(state, row))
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
        for hop in hops_of(state.net, route_of(state, row)):
            time = later(time, fair.return_latency[state.net.hops[hop]])
    return time


@inline
def _enter(state: State, fair: FairState, row: int) -> bool:
    """Start a flow draining. If there is no room for it, change nothing and say so."""
    net, counts, route = state.net, fair.counts, route_of(state, row)
    slot = counts[SLOTS] if counts[FREE_SLOT] == NONE else counts[FREE_SLOT]
    if has_changes(state) and is_balanced(fair, row):
        rescale(state, fair, row)
    hops, link = hops_of(net, route), own_limit(state, fair, row) if has_changes(state) else state.out.bottleneck[row]
    limit = rate_alone(state, fair, row, link)
    # A flow can be limited by each of its links in turn, and by its own `max_rate`.
    intervals = fair.solver.counts[USES] + counts[CLOCK_USES] + counts[DRAINING] + len(hops) + 1
    if slot == len(fair.flows) or intervals > len(fair.intervals):
        return False
    if len(fair.services):
        service = fair.solver.services[slot]
        service.weight, service.priority = fair.services[row].weight * scale_of(fair, row), fair.services[row].priority
    clock = clock_to_join(state, fair, slot, row) if counts[CLOCKS] else NONE
    if clock == NONE and counts[CLOCKS] and not stop_clocks(state, fair, row):
        return False
    if clock == NONE and not add_flow(fair.solver, slot, hops.start, len(hops), limit):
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
        count_stall(state, fair, row, 1)
    put(fair.dues, counts[DRAINING], NEVER, slot)
    counts[DRAINING] += 1
    if clock != NONE:
        join_clock(state, fair, clock, slot, limit)
    if len(fair.entered):
        note_arrival(state, fair, row, limit)
    return True


@helper
def _reschedule(state: State, fair: FairState) -> int:
    """Give the flows that the solver has changed their new finishes and bottlenecks."""
    solver, now = fair.solver, fair.counts[NOW]
    count = solver.counts[CHANGED]
    rebuild = 4 * count > fair.counts[DRAINING]  # then one pass over the whole heap is cheaper
    if rebuild:
        sort_changed(solver, fair.counts[SLOTS])
    interval_start = now - now % state.counters[INTERVAL] if len(state.log) else 0
    for slot in solver.changed[:count]:
        solver.is_changed[slot] = False
        flow, rate = fair.flows[slot], rate_of(solver, slot)
        if rate != flow.rate:
            if flow.since < interval_start:
                log_progress(state, fair, flow)
            flow.remaining, flow.rate, flow.since = remaining_at(flow, now), rate, now
            if len(fair.parts):
                fair.parts[fair.parts[flow.row].first].has_changed = True
            else:
                set_due(fair, unsigned(slot), due_time(now, flow.remaining, rate), rebuild)
        link = limiting_link(state, fair, slot)
        if link != flow.limited_by:
            end_interval(fair, flow)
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
        first = unsigned(parts[fair.flows[slot].row].first)
        if not parts[first].has_changed:
            continue
        parts[first].has_changed, remaining, rate, rows = False, 0.0, 0.0, parts_of(fair, first)
        for row in rows:
            if parts[row].slot != NONE:
                flow = fair.flows[parts[row].slot]
                remaining, rate = remaining + remaining_at(flow, now), rate + flow.rate
        for row in rows:
            if parts[row].slot != NONE:
                set_due(fair, unsigned(parts[row].slot), due_time(now, remaining, rate), rebuild)


@helper
def _drain(state: State, fair: FairState) -> None:
    """Finish every flow that is due now."""
    counts, dues, drained = fair.counts, fair.dues, 0
    while counts[DRAINING] and dues.keys[0] == counts[NOW]:
        fair.drained[drained], size = dues.items[0], counts[DRAINING] - 1
        sift_down(dues, size, 0, dues.keys[size], dues.items[size])
        drained, counts[DRAINING] = drained + 1, size
        if counts[CLOCKS] and not fair.solver.flows[fair.drained[drained - 1]].hops:
            leave_clock(state, fair, unsigned(fair.drained[drained - 1]))
    fetch_row(state, fair.flows[fair.drained[0]].row)
    for slot in fair.drained[max(drained - 4 * _FETCHED_ROWS, 0) : drained]:
        flow = fair.solver.flows[slot]
        for hop in range(flow.first, flow.first + flow.hops):
            prefetch(fair.solver.shares, fair.solver.paths[hop])
    # Backwards, ties lie more or less in the order they entered, the order that the event queue takes quickest.
    for index in range(drained - 1, -1, -1):
        slot = unsigned(fair.drained[unsigned(index)])
        if len(fair.entered):
            note_departure(state, fair, slot)
        row = release_slot(state, fair, slot)
        finish(state, row, _acknowledged(state, fair, row, counts[NOW]))
    if is_due_to_solve(fair):  # sweeping costs as much as the links have flows, so it waits with the solver
        sweep_slots(fair)
