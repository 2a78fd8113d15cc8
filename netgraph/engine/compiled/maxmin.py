"""Max-min fair rates, kept up to date as flows come and go. It knows only flows, resources and capacities.

Each resource has a *level*: the most that it gives a flow for each unit of weight, or infinity if it holds none back.
That is for the flows of one priority. Higher ones get all they want, and lower ones nothing. A flow's own level, its
rate over its weight, is the least of its limit and what its path allows, and its *bottleneck* is where that is found.
Rates are max-min fair exactly when each level is the one that fills its resource, given what the rest of each
flow's path allows it.

A change marks the resources it touches. Relaxing one solves for its level, and marks another only if a flow's
rate moved there and that resource is or becomes full, so most changes die out within a few links. When a
change is wide, or relaxing has cost as much as starting again would, progressive filling solves everything.
Both ways are exact.
"""

from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.compiled.heap import Heap, heapify, new_heap, put, sift_down
from netgraph.engine.compiled.jit import helper, inline, prefetch, record, unsigned, view
from netgraph.engine.models.fair import SAME_RATE
from netgraph.limits import MAX_PRIORITIES
from netgraph.ops.columns import NONE

_NOISE = 1e-12  # a relative change this small is rounding error, and is not passed on
_AHEAD = 12  # flows, by which memory is fetched before it is needed

# `used` is the sum of the rates on it. If it is full, `lowest` is the lowest priority that gets any of it and `fastest`
# that priority's highest level; else `fastest` is infinity. No flow on it has a limit below `least_limit`.
# Its flows are `members[first : first + count]`, of which `left` have finished and are still to be swept out.
SHARE = record(
    capacity="f8",
    level="f8",
    used="f8",
    fastest="f8",
    least_limit="f8",
    first="i8",
    count="u4",
    room="u4",
    left="u4",
    marked="?",
    priority="u1",
    lowest="u1",
)
# Its resources are `paths[first : first + hops]`; none once it has left.
FLOW = record(level="f8", limit="f8", first="i8", bottleneck="i4", hops="u4")
# Of the flows on a resource that progressive filling has settled so far.
SETTLED = record(used="f8", fastest="f8", count="u4", lowest="u1")
SERVICE = record(weight="f8", priority="u1")

# Counters. A *use* is one flow on one resource.
MARKED_HEAD, MARKED, CHANGED, SWEPT, FLOWS, USES, MEMBERS_TOP, OVERRUN, FILLS = range(9)


class Solver(NamedTuple):
    shares: Array  # by resource; the last has no bound, and stands in where a path names a resource again
    flows: Array  # by slot
    services: Array  # by slot; empty if all flows have a weight of 1 and one priority
    paths: Array
    members: Array
    counts: Array
    marked: Array  # a ring of the resources to relax
    swept: Array  # the resources that flows have left
    changed: Array  # the flows whose rate or bottleneck may differ since they were last collected
    is_changed: Array
    is_live: Array  # by slot
    allowed: Array  # scratch, by member of one resource: its level if this resource set none ...
    allowed_by: Array  # ... and its bottleneck then
    rising: Array  # scratch: the members of one resource that filling has yet to settle
    settled_in: Array  # by slot: the number of the last filling that settled it
    settled: Array  # by resource, while filling
    heap: Heap  # the resources by what they have left for each flow, while filling


def new_solver(capacity: Array, paths: Array, slots: int, members: int, has_services: bool) -> Solver:
    count = len(capacity) + 1
    shares = np.zeros(count, SHARE)
    shares["capacity"], shares["level"], shares["fastest"] = np.append(capacity, np.inf), np.inf, np.inf
    return Solver(
        shares,
        np.empty(slots, FLOW),
        np.empty(slots * has_services, SERVICE),
        paths,
        np.empty(members, np.uint32),
        np.zeros(9, np.int64),
        np.empty(1 << count.bit_length(), np.uint32),
        np.empty(count, np.uint32),
        np.empty(slots, np.uint32),
        np.zeros(slots, bool),
        np.zeros(slots, bool),
        np.empty(slots),
        np.empty(slots, np.int32),
        np.empty(slots, np.uint32),
        np.zeros(slots, np.uint32),
        np.zeros(count, SETTLED),
        new_heap(count, np.float64),
    )


@inline
def _hops(flow: Any) -> range:
    return range(unsigned(flow.first), flow.first + flow.hops)


@inline
def weight_of(solver: Solver, slot: int) -> float:
    return solver.services[slot].weight if len(solver.services) else 1.0


@inline
def priority_of(solver: Solver, slot: int) -> int:
    return int(solver.services[slot].priority) if len(solver.services) else 0


@inline
def rate_of(solver: Solver, slot: int) -> float:
    return solver.flows[slot].level * weight_of(solver, slot)


@inline
def _allowed(solver: Solver, share: Any, priority: int) -> float:
    """The level that a resource allows a flow."""
    if not len(solver.services) or priority == share.priority or share.level == np.inf:
        return share.level
    return np.inf if priority > share.priority else 0.0


@inline
def is_limited_by(solver: Solver, slot: int, share: Any) -> bool:
    """Whether the resource is full, and gives no flow more than this one that it could be asked to give up."""
    if not len(solver.services) or priority_of(solver, slot) == share.lowest:
        return solver.flows[slot].level >= share.fastest * (1 - SAME_RATE)
    return priority_of(solver, slot) < share.lowest and share.fastest < np.inf


@view
def _members_of(solver: Solver, share: Any) -> Array:
    return solver.members[share.first : share.first + share.count]


@inline
def _mark(solver: Solver, resource: int) -> None:
    if not solver.shares[resource].marked:
        solver.shares[resource].marked = True
        solver.marked[(solver.counts[MARKED_HEAD] + solver.counts[MARKED]) & (len(solver.marked) - 1)] = resource
        solver.counts[MARKED] += 1


@inline
def _unmark(solver: Solver) -> int:
    resource = solver.marked[solver.counts[MARKED_HEAD] & (len(solver.marked) - 1)]
    solver.counts[MARKED_HEAD] += 1
    solver.counts[MARKED] -= 1
    solver.shares[resource].marked = False
    return unsigned(resource)


@inline
def _note_change(solver: Solver, slot: int) -> None:
    if not solver.is_changed[slot]:
        solver.is_changed[slot] = True
        solver.changed[solver.counts[CHANGED]] = slot
        solver.counts[CHANGED] += 1


@inline
def sort_changed(solver: Solver, slots: int) -> None:
    """List the changed flows by slot, so that a pass over most flows reads memory in order."""
    count = 0
    for slot in range(slots):
        if solver.is_changed[slot]:
            solver.changed[count] = slot
            count += 1


@inline
def _is_full(share: Any) -> bool:
    return share.used >= share.capacity * (1 - SAME_RATE)


@inline
def add_flow(solver: Solver, slot: int, first: int, hops: int, limit: float) -> bool:
    """Add a flow, whose entry in `services` is set already and whose `limit` is a rate.

    If `members` has no room for it, change nothing and say so.
    """
    flow, top, priority = solver.flows[slot], solver.counts[MEMBERS_TOP], priority_of(solver, slot)
    if len(solver.services):
        limit /= weight_of(solver, slot)
    flow.first, flow.hops, flow.limit, flow.level = first, hops, limit, limit
    flow.bottleneck = NONE
    for hop in _hops(flow):
        resource = solver.paths[hop]
        share = solver.shares[resource]
        allowed = _allowed(solver, share, priority)
        if allowed < flow.level:
            flow.level, flow.bottleneck = allowed, resource
        if share.count == share.room and share.capacity < np.inf:
            top += 4 * share.room + 3
    if top > len(solver.members):
        return False
    rate = rate_of(solver, slot)
    for hop in _hops(flow):
        resource = solver.paths[hop]
        share = solver.shares[resource]
        if share.capacity == np.inf:
            continue
        if share.count == share.room:
            top = solver.counts[MEMBERS_TOP]
            for index in range(share.count):
                solver.members[top + index] = solver.members[share.first + index]
            share.first, share.room = top, 4 * share.room + 3
            solver.counts[MEMBERS_TOP] += share.room
        solver.members[share.first + share.count] = slot
        share.least_limit = min(share.least_limit, limit) if share.count else limit
        share.count += 1
        share.used += rate
        if _is_full(share):
            if share.count == 1:  # alone on it, so there is nothing to solve
                share.fastest, share.lowest = flow.level, priority
            else:
                _mark(solver, resource)
    solver.counts[FLOWS] += 1
    solver.counts[USES] += hops
    solver.is_live[slot] = True
    _note_change(solver, slot)
    return True


@inline
def remove_flow(solver: Solver, slot: int) -> None:
    """Take a flow out. Its slot may be used again after `sweep`."""
    flow, rate = solver.flows[slot], rate_of(solver, slot)
    for hop in _hops(flow):
        resource = solver.paths[hop]
        share = solver.shares[resource]
        if share.count:
            if not share.left:
                solver.swept[solver.counts[SWEPT]] = resource
                solver.counts[SWEPT] += 1
            share.left += 1
            share.used -= rate
    solver.counts[FLOWS] -= 1
    solver.counts[USES] -= flow.hops
    flow.hops, solver.is_live[slot] = 0, False


@inline
def sweep(solver: Solver) -> None:
    """Drop the flows that have left from each resource's members: once, however many left together."""
    for resource in solver.swept[: solver.counts[SWEPT]]:
        share = solver.shares[resource]
        if share.left == share.count:
            share.used, share.level, share.fastest = 0.0, np.inf, np.inf
        else:
            members, kept = _members_of(solver, share), 0
            for slot in members:
                members[kept] = slot
                kept += solver.is_live[slot]  # no branch, which would be mispredicted
            if share.fastest < np.inf:
                _mark(solver, resource)
        share.count -= share.left
        share.left = 0
    solver.counts[SWEPT] = 0


@helper
def solve(solver: Solver) -> int:
    """Make the rates fair again, and give the work it took."""
    whole = solver.counts[USES] + len(solver.shares)
    touched = 0
    for index in range(solver.counts[MARKED]):
        touched += solver.shares[solver.marked[(solver.counts[MARKED_HEAD] + index) & (len(solver.marked) - 1)]].count
    # Each recent time that relaxing ran past its budget halves the budget.
    work = budget = 0
    if 4 * touched < whole:
        budget = (2 * whole) >> solver.counts[OVERRUN]
    while solver.counts[MARKED] and work < budget:
        work += _relax(solver, _unmark(solver))
    if work:
        overrun = solver.counts[OVERRUN]
        solver.counts[OVERRUN] = (overrun + 1) % 6 if solver.counts[MARKED] else max(overrun - 1, 0)
    if solver.counts[MARKED]:
        while solver.counts[MARKED]:
            _unmark(solver)
        _fill(solver)
        work += whole
    return work


@inline
def _relax(solver: Solver, resource: int) -> int:
    share, allowed = solver.shares[resource], solver.allowed
    members = _members_of(solver, share)
    wanted, work = 0.0, len(members)
    for index, slot in enumerate(members):
        flow = solver.flows[slot]
        level, bottleneck = flow.level, flow.bottleneck
        if bottleneck == resource:
            level, bottleneck = flow.limit, NONE
            for hop in _hops(flow):
                other = solver.paths[hop]
                there = _allowed(solver, solver.shares[other], priority_of(solver, slot))
                if (there < level) & (other != resource):
                    level, bottleneck = there, other
            work += flow.hops
        allowed[index], solver.allowed_by[index] = level, bottleneck
        wanted += level * weight_of(solver, slot)

    if wanted <= share.capacity * (1 + _NOISE):
        share.level = np.inf
    elif len(solver.services):
        _set_weighted_level(solver, resource)
    else:
        share.level = _equal_level(allowed, len(members), share.capacity)

    used, fastest, lowest = 0.0, 0.0, MAX_PRIORITIES - 1
    for index, slot in enumerate(members):
        flow, weight, priority = solver.flows[slot], weight_of(solver, slot), priority_of(solver, slot)
        here = _allowed(solver, share, priority)
        level = min(allowed[index], here)
        flow.bottleneck = resource if here < allowed[index] else solver.allowed_by[index]
        if abs(level - flow.level) > _NOISE * level:
            gain = (level - flow.level) * weight
            for hop in _hops(flow):
                other = solver.paths[hop]
                theirs = solver.shares[other]
                theirs.used += gain
                if ((theirs.fastest < np.inf) | _is_full(theirs)) & (other != resource):
                    _mark(solver, other)
            flow.level = level
            _note_change(solver, slot)
            work += flow.hops
        used += flow.level * weight
        fastest, lowest = _last_served(solver, flow.level, priority, fastest, lowest)
    share.used = used
    _set_fastest(solver, share, fastest, lowest)
    return work


@inline
def _equal_level(allowed: Array, count: int, capacity: float) -> float:
    """Give the flows that want less than an equal share what they want, and share out the rest again."""
    level, satisfied = capacity / count, 0
    while True:
        taken, modest = 0.0, 0
        for rate in allowed[:count]:
            if rate <= level:
                taken, modest = taken + rate, modest + 1
        if modest <= satisfied or modest == count:
            return level
        level, satisfied = (capacity - taken) / (count - modest), modest


@helper
def _set_weighted_level(solver: Solver, resource: int) -> None:
    """`_equal_level` by weight, for the highest priority that cannot have all it wants."""
    share, allowed = solver.shares[resource], solver.allowed
    members, spare, priority = _members_of(solver, share), share.capacity, MAX_PRIORITIES
    while True:
        above, priority, wanted, has_lower = priority, -1, 0.0, False
        for slot in members:
            if priority_of(solver, slot) < above:
                priority = max(priority, priority_of(solver, slot))
        for index, slot in enumerate(members):
            has_lower |= priority_of(solver, slot) < priority
            if priority_of(solver, slot) == priority:
                wanted += allowed[index] * weight_of(solver, slot)
        if wanted > spare + _NOISE * share.capacity or not has_lower:
            break
        spare = _left_over(share, spare - wanted)
    share.priority, share.level, satisfied = priority, 0.0, -1
    while True:
        taken, weight, modest = 0.0, 0.0, 0
        for index, slot in enumerate(members):
            if priority_of(solver, slot) == priority and allowed[index] <= share.level:
                taken, modest = taken + allowed[index] * weight_of(solver, slot), modest + 1
            elif priority_of(solver, slot) == priority:
                weight += weight_of(solver, slot)
        if modest <= satisfied or not weight:
            return
        share.level, satisfied = max(share.level, (spare - taken) / weight), modest


@inline
def _left_over(share: Any, spare: float) -> float:
    """For the next priority. Rounding error must not feed it."""
    return spare if spare > SAME_RATE * share.capacity else 0.0


@inline
def _last_served(solver: Solver, level: float, priority: int, fastest: float, lowest: int) -> tuple[float, int]:
    """A resource's `fastest` and `lowest`, with one more of its flows counted."""
    if not len(solver.services) or priority == lowest:
        return max(fastest, level), priority
    return (level, priority) if priority < lowest and level > 0 else (fastest, lowest)


@inline
def _set_fastest(solver: Solver, share: Any, fastest: float, lowest: int) -> None:
    """A resource that fills or empties may become or stop being a bottleneck, though no rate moves."""
    fastest = fastest if _is_full(share) else np.inf
    least = min(fastest, share.fastest)
    has_moved = max(fastest, share.fastest) > least * (1 + _NOISE) or (lowest != share.lowest and least < np.inf)
    if has_moved and solver.counts[CHANGED] < solver.counts[FLOWS]:
        threshold, highest = least * (1 - SAME_RATE), max(lowest, share.lowest)
        for slot in _members_of(solver, share):
            if solver.flows[slot].level >= threshold or priority_of(solver, slot) < highest:
                _note_change(solver, slot)
    share.fastest, share.lowest = fastest, lowest


@helper
def _fill(solver: Solver) -> None:
    """Progressive filling, for each priority in turn."""
    solver.counts[FILLS] += 1
    for resource in range(len(solver.shares) - 1):
        share, settled = solver.shares[resource], solver.settled[resource]
        if share.count:
            share.level, settled.used, settled.fastest, settled.count = np.inf, 0.0, 0.0, 0
            settled.lowest = MAX_PRIORITIES - 1 if len(solver.services) else 0
    priority = _next_priority(solver, MAX_PRIORITIES) if len(solver.services) else 0
    while priority != NONE:
        _fill_priority(solver, priority)
        priority = _next_priority(solver, priority) if priority else NONE
    for resource in range(len(solver.shares) - 1):
        share, settled = solver.shares[resource], solver.settled[resource]
        if share.count:
            share.used = settled.used
            _set_fastest(solver, share, settled.fastest, int(settled.lowest))


@helper
def _next_priority(solver: Solver, above: int) -> int:
    """The highest that any flow has below this one, or NONE. It also rounds off what the others have left."""
    priority = NONE
    for resource in range(len(solver.shares) - 1):
        share, settled = solver.shares[resource], solver.settled[resource]
        if share.count > settled.count:
            if not _left_over(share, share.capacity - settled.used):
                settled.used = share.capacity
            for slot in _members_of(solver, share):
                if priority_of(solver, slot) < above:
                    priority = max(priority, priority_of(solver, slot))
    return priority


@inline
def _is_rising(solver: Solver, slot: int, priority: int, this_fill: int) -> bool:
    return (solver.settled_in[slot] != this_fill) & (priority_of(solver, slot) == priority)


@inline
def _full_at(solver: Solver, resource: int, priority: int) -> float:
    """The level at which the flows that are still rising would fill a resource. Infinity if there are none."""
    share, settled = solver.shares[resource], solver.settled[resource]
    weight = float(share.count - settled.count)
    if len(solver.services) and weight:  # added up afresh, since subtracting could lose the light ones
        weight = 0.0
        for slot in _members_of(solver, share):
            weight += weight_of(solver, slot) * _is_rising(solver, slot, priority, solver.counts[FILLS])
    return max(share.capacity - settled.used, 0.0) / weight if weight else np.inf


@inline
def _fill_priority(solver: Solver, priority: int) -> None:
    """Settle the flows of the resource with the least to give, and repeat.

    Settling a flow only raises the shares of the rest, so a key in the heap is a bound, corrected when it is met.
    """
    heap, size, this_fill = solver.heap, 0, solver.counts[FILLS]
    for resource in range(len(solver.shares) - 1):
        if solver.shares[resource].count:
            put(heap, size, _full_at(solver, resource, priority), resource)
            size += 1
    heapify(heap, size)
    while size:
        resource = unsigned(heap.items[0])
        share, level = solver.shares[resource], _full_at(solver, resource, priority)
        if level == np.inf:
            size -= 1
            sift_down(heap, size, 0, heap.keys[size], heap.items[size])
            continue
        if level > heap.keys[0]:
            sift_down(heap, size, 0, level, resource)
            continue
        level = heap.keys[0]
        rising, count = solver.rising, 0
        for slot in _members_of(solver, share):
            rising[count] = slot
            count += _is_rising(solver, slot, priority, this_fill)  # no branch, which would be mispredicted
        # Flows whose own limit is lower go first, and leave more for the others.
        limited = False
        if share.least_limit <= level:
            for slot in rising[:count]:
                limited |= solver.flows[slot].limit <= level
        for index in range(count):
            if index + 2 * _AHEAD < count:
                prefetch(solver.flows, rising[index + 2 * _AHEAD])
                prefetch(solver.paths, solver.flows[rising[index + _AHEAD]].first)
            slot = rising[index]
            flow = solver.flows[slot]
            if not (limited and flow.limit > level):
                flow.bottleneck, solver.settled_in[slot] = NONE if limited else resource, this_fill
                _settle(solver, slot, min(flow.limit, level))
        if not limited and share.level == np.inf:
            share.level, share.priority = level, priority


@inline
def _settle(solver: Solver, slot: int, level: float) -> None:
    flow = solver.flows[slot]
    if abs(level - flow.level) > _NOISE * level:
        flow.level = level
        _note_change(solver, slot)
    rate, priority = level * weight_of(solver, slot), priority_of(solver, slot)
    if len(solver.services):
        for hop in _hops(flow):
            one = solver.settled[solver.paths[hop]]
            one.fastest, one.lowest = _last_served(solver, level, priority, one.fastest, int(one.lowest))
            one.used, one.count = one.used + rate, one.count + 1
    else:  # the engine's hottest loop, so it is kept free of the tests above
        for hop in _hops(flow):
            one = solver.settled[solver.paths[hop]]
            one.fastest, one.used, one.count = max(one.fastest, level), one.used + rate, one.count + 1
