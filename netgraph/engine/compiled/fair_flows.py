"""One draining flow under `fair`: its bytes, when it is due, and the links that have limited it."""

from typing import Any

import numpy as np

from netgraph.engine.compiled.engine import (
    amount,
    hops_of,
    later,
    max_rate,
    route_of,
    wire_bytes,
)
from netgraph.engine.compiled.fair_state import (
    DRAINING,
    FREE_INTERVAL,
    FREE_SLOT,
    INTERVALS,
    MAY_CUT,
    NOW,
    STALLED_FLOWS,
    UNSWEPT,
    FairState,
)
from netgraph.engine.compiled.heap import sift_down, sift_up
from netgraph.engine.compiled.jit import helper, inline, unsigned
from netgraph.engine.compiled.maxmin import (
    is_limited_by,
    remove_flow,
    sweep,
)
from netgraph.engine.compiled.sending_log import log_sending
from netgraph.engine.compiled.state import (
    Net,
    State,
)
from netgraph.engine.models.fair import HALF
from netgraph.limits import MAX_TIME_PS
from netgraph.ops.columns import NONE


@inline
def remaining_at(flow: Any, now: int) -> float:
    return flow.remaining - flow.rate * (now - flow.since) / 1e12


@inline
def due_time(now: int, remaining: float, rate: float) -> int:
    time = max(remaining, 0) * 1e12 / rate if rate else np.inf
    return later(now, int(min(time + HALF, MAX_TIME_PS + 1.0)))


@inline
def set_due(fair: FairState, slot: int, due: int, rebuild: bool) -> None:
    dues, hole = fair.dues, unsigned(fair.dues.place[slot])
    if rebuild:
        dues.keys[hole] = due
    elif due < dues.keys[hole]:
        sift_up(dues, hole, due, slot)
    else:
        sift_down(dues, fair.counts[DRAINING], hole, due, slot)


@helper
def log_progress(state: State, fair: FairState, flow: Any) -> None:
    """Rates that began and ended within one interval were not logged. Their bytes go into it now, in one piece."""
    row, now = unsigned(flow.row), fair.counts[NOW]
    hops, size = hops_of(state.net, route_of(state, row)), wire_bytes(state.ops, row)
    payload, earlier = amount(state.ops, row) / size, size - flow.remaining - fair.logged[row]
    if earlier:
        log_sending(state, row, hops, flow.since, flow.since, earlier * payload)
    log_sending(state, row, hops, flow.since, now, (flow.remaining - remaining_at(flow, now)) * payload)
    fair.logged[row] = size - remaining_at(flow, now)


@inline
def _slowest_link(net: Net, route: int) -> int:
    slowest = net.hops[net.first_hop[route]]
    for hop in hops_of(net, route):
        if net.links[net.hops[hop]].bandwidth < net.links[slowest].bandwidth:
            slowest = net.hops[hop]
    return slowest


@inline
def is_balanced(fair: FairState, row: int) -> bool:
    return len(fair.parts) > 0 and fair.parts[row].is_balanced


@inline
def scale_of(fair: FairState, row: int) -> float:
    """Of a flow's weight and `max_rate`."""
    return fair.parts[row].scale if len(fair.parts) else 1.0


@helper
def own_limit(state: State, fair: FairState, row: int) -> int:
    """The link that sets a flow's rate when nothing contends, unless its own `max_rate` does."""
    slowest = _slowest_link(state.net, route_of(state, row))
    return slowest if state.net.links[slowest].bandwidth <= max_rate(state.ops, row) * scale_of(fair, row) else NONE


@inline
def rate_alone(state: State, fair: FairState, row: int, own_limit: int) -> float:
    return max_rate(state.ops, row) * scale_of(fair, row) if own_limit == NONE else state.net.links[own_limit].bandwidth


@inline
def limiting_link(state: State, fair: FairState, slot: int) -> int:
    """The first full link on which no flow is faster; failing that, the flow is at its own limit."""
    solver, row = fair.solver, fair.flows[slot].row
    flow = solver.flows[slot]
    for hop in range(flow.first, flow.first + flow.hops):
        if is_limited_by(solver, slot, solver.shares[solver.paths[hop]]):
            return state.net.hops[hop]
    return own_limit(state, fair, row)


@inline
def end_interval(fair: FairState, flow: Any) -> None:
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
    end_interval(fair, flow)
    best, longest, entry = NONE, 0, flow.limited_for
    while entry != NONE:
        link, following = intervals[entry].link, intervals[entry].next
        if intervals[entry].time > longest:
            best, longest = link, intervals[entry].time
        elif intervals[entry].time == longest:
            for hop in hops_of(state.net, route_of(state, flow.row)):
                if state.net.hops[hop] == link or state.net.hops[hop] == best:
                    best = state.net.hops[hop]
                    break
        intervals[entry].next, fair.counts[FREE_INTERVAL] = fair.counts[FREE_INTERVAL], entry
        entry = following
    return best


@inline
def count_stall(state: State, fair: FairState, row: int, change: int) -> None:
    """A flow begins a stall (1) or ends one (-1). Its `stalled` time is the ends less the beginnings."""
    if not is_balanced(fair, row):
        state.changes.stalled[row] -= change * fair.counts[NOW]
    fair.counts[STALLED_FLOWS] += change
    fair.counts[MAY_CUT] |= change > 0 and state.changes.reroutes


@inline
def release_slot(state: State, fair: FairState, slot: int) -> int:
    """Take out a flow that has left the heap, and give its row. Call `sweep_slots` before the next solve.

    Without a tolerance, call it before any flow enters.
    """
    flow, counts, free_list = fair.flows[slot], fair.counts, UNSWEPT if len(fair.entered) else FREE_SLOT
    link = flow.limited_by if flow.limited_for == NONE else _longest_bottleneck(state, fair, slot)
    state.out.bottleneck[flow.row] = link
    if len(state.log):
        log_progress(state, fair, flow)
    if len(fair.parts):
        fair.sent[flow.row] = wire_bytes(state.ops, flow.row) - remaining_at(flow, counts[NOW])
        if fair.parts[flow.row].is_stalled:
            state.changes.stalled[flow.row] += counts[NOW]
        fair.parts[flow.row].slot, fair.parts[flow.row].is_stalled = NONE, False
    if not fair.solver.flows[slot].limit:
        count_stall(state, fair, flow.row, -1)
    if fair.solver.flows[slot].hops:  # else it was on a virtual clock
        remove_flow(fair.solver, slot)
    flow.next_free, counts[free_list] = counts[free_list], slot
    return flow.row


@helper
def sweep_slots(fair: FairState) -> None:
    """Have the solver drop the flows that have left, so that their slots can be used again."""
    counts = fair.counts
    sweep(fair.solver)
    while counts[UNSWEPT] != NONE:
        slot = counts[UNSWEPT]
        counts[UNSWEPT], fair.flows[slot].next_free, counts[FREE_SLOT] = (
            fair.flows[slot].next_free,
            counts[FREE_SLOT],
            slot,
        )
