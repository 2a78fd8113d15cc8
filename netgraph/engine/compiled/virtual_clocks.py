"""Many flows on one bottleneck, finished exactly and in logarithmic time each.

Such flows all have the bottleneck's level. Its virtual clock runs at that level, so a flow finishes at a virtual time
that never changes, and a heap orders them. Only the top flow has a due time. An arrival or a departure changes the
level, and touches no other flow.

The flows are taken out of the solver, and the clock *owns* every resource that they cross. That is right while no other
flow crosses those, and the level stays under `most_level`, at which another resource or a flow's own limit could
bind. Otherwise the clock is stopped, and its flows go back to the solver.
"""

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.compiled.engine import first_visit, hops_of, new_stamp, route_of
from netgraph.engine.compiled.event_queue import NEVER
from netgraph.engine.compiled.fair_flows import due_time, remaining_at, set_due
from netgraph.engine.compiled.fair_state import BACK_OFF, CLOCK_USES, CLOCKS, NOW, SKIPPED, UNSETTLED, FairState
from netgraph.engine.compiled.jit import helper, inline, unsigned
from netgraph.engine.compiled.maxmin import add_flow, priority_of, remove_flow, sweep, weight_of
from netgraph.engine.compiled.state import State
from netgraph.ops.columns import NONE

FEWEST_FLOWS = 64  # for a clock to start. It stops at a quarter of that
_MOST_SKIPPED = 64
_MARGIN = 1 - 1e-6  # so that no other resource even counts as full
_LEAST_WEIGHT = 1e-4  # of the most that a clock has had: below that, subtracting has lost too many digits


@helper
def consider_clock(state: State, fair: FairState, slot: int) -> None:
    """After a solve that changed many flows, start a clock at this one's bottleneck if it can have one."""
    counts, solver, link = fair.counts, fair.solver, fair.flows[slot].limited_by
    if link == NONE or solver.shares[state.net.links[link].resource].count < FEWEST_FLOWS:
        return
    counts[SKIPPED] -= 1
    if counts[SKIPPED] >= 0:
        return
    counts[SKIPPED] = counts[BACK_OFF] = min(2 * counts[BACK_OFF] + 1, _MOST_SKIPPED)  # so that trying costs little
    resource = unsigned(state.net.links[link].resource)
    share, clock, slots = solver.shares[resource], fair.clocks[resource], fair.drained
    count, foreign, stamp = share.count, 0, new_stamp(state.counters)
    for member in range(count):
        other = slots[member] = solver.members[share.first + member]
        own = fair.flows[other].limited_by
        if (
            own == NONE
            or state.net.links[own].resource != resource
            or priority_of(solver, other) != priority_of(solver, slot)
        ):
            return
        for hop in _hops(state, fair, other):
            if solver.paths[hop] < len(state.net.resources):
                is_new = first_visit(state.net.resources[solver.paths[hop]], stamp)
                foreign += (unsigned(solver.shares[solver.paths[hop]].count) if is_new else 0) - 1
    if foreign:
        return
    counts[CLOCKS] += 1
    clock.time, clock.since, clock.level, clock.top = 0.0, counts[NOW], 0.0, NONE
    clock.most_level, clock.most_weight, clock.priority = np.inf, 0.0, priority_of(solver, slot)
    for member in range(count):
        other = unsigned(slots[member])
        flow = fair.flows[other]
        flow.remaining = remaining_at(flow, counts[NOW])
        remove_flow(solver, other)
        set_due(fair, other, NEVER, False)
        join_clock(state, fair, resource, other, solver.flows[other].limit * weight_of(solver, other))
    sweep(solver)
    _set_level(fair, resource)  # it is unsettled, so it is checked before it is next relied on


@helper
def clock_to_join(state: State, fair: FairState, slot: int, row: int) -> int:
    """The bottleneck whose clock a new flow can join, or NONE."""
    solver, owner, crosses_it = fair.solver, NONE, False
    for hop in hops_of(state.net, route_of(state, row)):
        here = fair.clocks[solver.paths[hop]]
        if solver.shares[solver.paths[hop]].count or (here.users and owner != NONE and owner != here.owner):
            return NONE
        if here.users:
            owner, crosses_it = here.owner, crosses_it or here.owner == solver.paths[hop]
    return owner if crosses_it and fair.clocks[owner].priority == priority_of(solver, slot) else NONE


@helper
def join_clock(state: State, fair: FairState, resource: int, slot: int, limit: float) -> None:
    """For a flow that is not in the solver, has its `remaining` bytes as of now, and is not due."""
    solver, clock, weight = fair.solver, fair.clocks[resource], weight_of(fair.solver, slot)
    _catch_up(fair, resource)
    capacity, is_past_it = solver.shares[resource].capacity, False
    solver.flows[slot].hops, solver.flows[slot].limit = 0, limit / weight
    for hop in _hops(state, fair, slot):
        here, room = fair.clocks[solver.paths[hop]], solver.shares[solver.paths[hop]].capacity
        fair.counts[CLOCK_USES] += 1
        if room == np.inf:
            continue
        here.owner, here.weight, here.users = resource, (here.weight if here.users else 0.0) + weight, here.users + 1
        if solver.paths[hop] == resource:
            fair.flows[slot].limited_by, is_past_it = state.net.hops[hop], True
        elif room * (1.0 if is_past_it else _MARGIN) < capacity:  # else it can neither bind nor be named first
            clock.most_level = min(clock.most_level, _MARGIN * room / here.weight)
    clock.most_level, clock.most_weight = (
        min(clock.most_level, _MARGIN * limit / weight),
        max(clock.most_weight, clock.weight),
    )
    tag = fair.tags[slot]
    tag.finish, tag.left, tag.right = clock.time + fair.flows[slot].remaining / weight, NONE, NONE
    if clock.top != NONE and tag.finish < fair.tags[clock.top].finish:
        set_due(fair, unsigned(clock.top), NEVER, False)
    clock.top = _merged(fair.tags, clock.top, int(slot))


@helper
def leave_clock(state: State, fair: FairState, slot: int) -> None:
    """For a clock's top flow, which is due now. The next may be due now too."""
    resource = unsigned(state.net.links[fair.flows[slot].limited_by].resource)
    clock = fair.clocks[resource]
    _pop(state, fair, resource)
    _unsettle(fair, resource)
    if clock.top != NONE:
        due = due_time(clock.since, fair.tags[clock.top].finish - clock.time, clock.level)
        set_due(fair, unsigned(clock.top), max(due, fair.counts[NOW]), False)


@helper
def settle_clocks(state: State, fair: FairState) -> bool:
    """Give the clocks whose flows have changed their new levels, or stop them. False if the solver needs more room."""
    while fair.counts[UNSETTLED]:
        resource = unsigned(fair.unsettled[fair.counts[UNSETTLED] - 1])
        clock = fair.clocks[resource]
        if clock.top != NONE:
            _catch_up(fair, resource)
            is_worn = 4 * clock.users < FEWEST_FLOWS or clock.weight < _LEAST_WEIGHT * clock.most_weight
            if not is_worn and fair.solver.shares[resource].capacity < clock.most_level * clock.weight:
                _set_level(fair, resource)
                fair.counts[BACK_OFF] = 0
            elif not _stop(state, fair, resource):
                return False
        clock.is_unsettled = False
        fair.counts[UNSETTLED] -= 1
    return True


@helper
def stop_clocks(state: State, fair: FairState, row: int) -> bool:
    """Those that own a resource of a new flow. False if the solver needs more room."""
    for hop in hops_of(state.net, route_of(state, row)):
        here = fair.clocks[fair.solver.paths[hop]]
        if here.users and not _stop(state, fair, unsigned(here.owner)):
            return False
    return True


@helper
def _stop(state: State, fair: FairState, resource: int) -> bool:
    """If there is no room, the flows that are left stay on the clock, to be moved by the next call."""
    clock, solver = fair.clocks[resource], fair.solver
    _catch_up(fair, resource)
    clock.most_level = 0.0
    while clock.top != NONE:
        slot = unsigned(clock.top)
        flow, weight, hops = fair.flows[slot], weight_of(solver, slot), _hops(state, fair, slot)
        limit = solver.flows[slot].limit
        if not add_flow(solver, slot, hops.start, len(hops), limit * weight):
            return False
        flow.remaining, flow.rate, flow.since = (fair.tags[slot].finish - clock.time) * weight, 0.0, clock.since
        set_due(fair, slot, NEVER, False)
        _pop(state, fair, resource)
    return True


@inline
def _hops(state: State, fair: FairState, slot: int) -> range:
    return hops_of(state.net, route_of(state, fair.flows[slot].row))


@inline
def _unsettle(fair: FairState, resource: int) -> None:
    if not fair.clocks[resource].is_unsettled:
        fair.clocks[resource].is_unsettled, fair.unsettled[fair.counts[UNSETTLED]] = True, resource
        fair.counts[UNSETTLED] += 1


@inline
def _catch_up(fair: FairState, resource: int) -> None:
    """Run a clock up to now at its old level, before that changes."""
    clock, now = fair.clocks[resource], fair.counts[NOW]
    clock.time, clock.since = clock.time + clock.level * (now - clock.since) / 1e12, now
    _unsettle(fair, resource)


@inline
def _set_level(fair: FairState, resource: int) -> None:
    clock = fair.clocks[resource]
    clock.level = fair.solver.shares[resource].capacity / clock.weight
    set_due(
        fair, unsigned(clock.top), due_time(clock.since, fair.tags[clock.top].finish - clock.time, clock.level), False
    )


@inline
def _pop(state: State, fair: FairState, resource: int) -> None:
    clock = fair.clocks[resource]
    slot = unsigned(clock.top)
    clock.top = _merged(fair.tags, fair.tags[slot].left, fair.tags[slot].right)
    fair.counts[CLOCKS] -= clock.top == NONE
    for hop in _hops(state, fair, slot):
        here = fair.clocks[fair.solver.paths[hop]]
        fair.counts[CLOCK_USES] -= 1
        if here.users:
            here.users, here.weight = here.users - 1, here.weight - weight_of(fair.solver, slot)


@helper
def _merged(tags: Array, first: int, second: int) -> int:
    """The top of two skew heaps made one."""
    if first == NONE or second == NONE:
        return max(first, second)
    if tags[second].finish < tags[first].finish:
        first, second = second, first
    top = first
    while tags[first].right != NONE:
        following = tags[first].right
        if tags[second].finish < tags[following].finish:
            following, second = second, following
        tags[first].left, tags[first].right, first = following, tags[first].left, following
    tags[first].left, tags[first].right = second, tags[first].left
    return top
