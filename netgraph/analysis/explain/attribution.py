"""Who caused an op's contention, and at which link.

An op that queued is followed back along `blocked_by_op_id` until its whole wait is covered by the hold times of
those ahead of it. Where flows or their packets interleave, a flow's loss is split among the other flows on its
bottleneck, by the bytes that each moved meanwhile.
"""

from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from netgraph.analysis.explain.critical_path import CriticalPath
from netgraph.analysis.explain.occupancy import (
    Crossings,
    Occupancy,
    busiest_of_each,
    busy_times,
    crossings_of,
    crossings_over,
    flows_beside,
    sending,
    sums_by_resource,
    waiting,
)
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array, blocks, distinct_pairs, hashed, ranges
from netgraph.ops.columns import NONE

# Off the critical path, blame past this much work is estimated from the part that was followed.
MAX_QUEUE_PLACES = 2_000_000
MAX_SHARERS = 5_000_000

_REST_OF_WAIT = 2**63 - 1  # a hold time that covers whatever is left of a wait
_FULL_BUFFERS = 4  # how many blocked flows in a row back-pressure is followed through
_HELD_THROUGHOUT = 0.75  # a flow that lost this share of its time did so at the link that limited it longest
_BUSIER = 1.25  # times the link at which a flow waited, for another to be the source of the back-pressure


class Charges(NamedTuple):
    """Pieces of contention: who lost how much time, to which step, at which link."""

    victim: Array  # a row
    by: Array  # a step
    link: Array  # NONE for a compute unit
    time: Array  # picoseconds


def _concatenated(pieces: list[Charges]) -> Charges:
    ids = np.empty(0, np.int32)
    return Charges(*map(np.concatenate, zip(Charges(ids, ids, ids, np.empty(0)), *pieces, strict=True)))


def path_charges(trace: TraceView, path: CriticalPath) -> Charges:
    """All the contention of the critical path."""
    charges, order = row_charges(trace, path.rows), np.argsort(path.rows)
    place = order[np.searchsorted(path.rows, charges.victim, sorter=order)]
    # What the path counts as transmission comes off the charges to its own step first.
    time, left = charges.time.copy(), path.shared_time.astype(float)
    for chosen in (charges.by == trace.step[charges.victim], charges.by != trace.step[charges.victim]):
        total = np.bincount(place[chosen], time[chosen], len(left))
        taken = np.minimum(left, total)
        time[chosen] *= 1 - (taken / total.clip(1e-9))[place[chosen]]
        left -= taken
    kept = (path.parts["contention"][place] > 0) & (time > 0)
    return Charges(charges.victim[kept], charges.by[kept], charges.link[kept], time[kept])


def row_charges(trace: TraceView, rows: Array) -> Charges:
    """All the time that these rows lost to others."""
    victims = rows[trace.contention[rows] > 0]
    if not trace.sharing.interleaves:
        return _queue_charges(trace, victims, np.inf)
    shared = _sharing_charges(trace, victims[victims < trace.flows], np.inf)
    return _concatenated([shared, _queue_charges(trace, victims[victims >= trace.flows], np.inf)])


def run_charges(trace: TraceView) -> tuple[Charges, bool]:
    """The contention of every op, and whether its split among steps had to be estimated."""
    victims = np.flatnonzero(trace.contention > trace.behind_own_parts)
    shared = (victims < trace.flows) & trace.sharing.interleaves
    pieces, estimated = [], False
    for group, charge, budget in (
        (victims[shared], _sharing_charges, MAX_SHARERS),
        (victims[~shared & (victims < trace.flows)], _queue_charges, MAX_QUEUE_PLACES),
        (victims[victims >= trace.flows], _queue_charges, MAX_QUEUE_PLACES),
    ):
        if not len(group):
            continue
        peers = trace.step[: trace.flows] if group[0] < trace.flows else trace.step[trace.computes]
        if peers.min() == peers.max():  # one step has only itself to blame
            pieces.append(_self_charges(trace, group))
            continue
        found = charge(trace, group if charge is _sharing_charges else _sample(trace, group), budget)
        steps = len(trace.step_names)
        lost = np.bincount(trace.step[group], trace.contention[group], steps)
        followed = np.bincount(trace.step[found.victim], found.time, steps)
        estimated |= not np.allclose(followed, lost, rtol=1e-6)
        scale = lost / np.where(followed > 0, followed, np.inf)
        pieces.append(found._replace(time=found.time * scale[trace.step[found.victim]]))
        unseen = _self_charges(trace, group[followed[trace.step[group]] == 0])
        pieces.append(unseen._replace(by=np.full(len(unseen.by), NONE)))
    charges, steps = _concatenated(pieces), len(trace.step_names)
    # The time that a transfer's parts spent behind each other comes off its step's charges to itself.
    is_own = charges.by == trace.step[charges.victim]
    own = np.bincount(charges.by[is_own], charges.time[is_own], steps)
    excused = np.bincount(trace.step[victims], trace.behind_own_parts[victims], steps)
    charges.time[is_own] *= (1 - excused / own.clip(1)).clip(0)[charges.by[is_own]]
    return Charges(*(column[charges.time > 0] for column in charges)), estimated


def _bottlenecks(trace: TraceView, rows: Array) -> Array:
    """The link at which each row lost its time; NONE for a compute."""
    links, flows = np.full(len(rows), NONE, np.int32), rows[rows < trace.flows]
    named = trace.bottleneck[flows]
    if trace.sharing.router:
        named = _sources_of_back_pressure(trace, flows)
    elif (named == NONE).any():  # the flow ran at its own `max_rate` for longer than any link held it back
        named = np.where(named == NONE, _busiest_links(trace)[trace.route[flows]], named)
    links[rows < trace.flows] = named
    return links


def _busiest_links(trace: TraceView) -> Array:
    """By route, its link that was busy longest over the run."""
    order = np.argsort(-trace.links.bound_ns, kind="stable")
    return order[trace.routes.reduce_by(np.minimum, np.argsort(order), 0)]


def _sources_of_back_pressure(trace: TraceView, flows: Array) -> Array:
    """Full buffers make a packet wait far upstream of the link that is short of time, mostly at its own source.

    So a wait is charged to a clearly busier link, if the flow or those that blocked it in turn went on to one.
    """
    busy, busiest = trace.links.bound_ns, _busiest_links(trace)
    found = np.where(trace.bottleneck[flows] == NONE, busiest[trace.route[flows]], trace.bottleneck[flows])
    for _ in range(_FULL_BUFFERS):
        ahead = busiest[trace.route[flows]]
        found = np.where(busy[ahead] > _BUSIER * busy[found], ahead, found)
        blockers = trace.last_row[trace.blocked_by_op[flows]]
        flows = np.where(blockers == NONE, flows, blockers)
    return found


def _self_charges(trace: TraceView, victims: Array) -> Charges:
    """Charge each step's contention to the step itself. One row stands for all of the step's victims at a link."""
    steps, links, which = distinct_pairs(trace.step[victims], _bottlenecks(trace, victims) + 1)
    example = np.empty(len(steps), np.int32)
    example[which] = victims
    return Charges(example, steps, links - 1, np.bincount(which, trace.contention[victims], len(steps)))


def _sample(trace: TraceView, victims: Array) -> Array:
    """Shuffle the victims so that any prefix is a stratified sample of the steps."""
    steps = trace.step[victims]
    keys = hashed(victims, 0) * np.bincount(steps)[steps]
    if len(victims) > MAX_QUEUE_PLACES:
        first = np.argpartition(keys, MAX_QUEUE_PLACES)[:MAX_QUEUE_PLACES]
        victims, keys = victims[first], keys[first]
    return victims[np.argsort(keys)]


def _queue_charges(trace: TraceView, victims: Array, budget: float) -> Charges:
    if not len(victims):
        return _concatenated([])
    victim, waiter, holder, time = _walk_queues(trace, victims, budget)
    link = _bottlenecks(trace, waiter)
    whole = Charges(victim, trace.step[holder], link, time.astype(float))
    flows = np.flatnonzero(link != NONE)
    if not trace.sharing.holds_path or not len(flows):
        return whole
    # A holder frees its whole path at once, so the link that the trace names is one of a tie.
    link[flows] = _most_held_in_common(trace, trace.route[waiter[flows]], trace.route[holder[flows]])
    # It also holds that link for as long as its slowest one takes, so the excess is charged to the slow link.
    route, bandwidth = trace.route[holder[flows]], trace.links.bandwidth
    slowest = trace.slowest_link[route]
    excess = time[flows] * (1 - bandwidth[slowest] / bandwidth[link[flows]])
    whole.time[flows] -= excess
    slow = excess > 0
    return _concatenated([whole, Charges(victim[flows[slow]], whole.by[flows[slow]], slowest[slow], excess[slow])])


def _walk_queues(trace: TraceView, victims: Array, budget: float) -> tuple[Array, ...]:
    """For each place in each victim's queue: the victim, who waited there, who held the lane, and for how long."""
    holders = trace.last_row[trace.blocked_by_op]
    parts = np.append(np.bincount(trace.op), 0)[trace.blocked_by_op]
    holds = np.zeros(len(holders), np.int64)
    for block in blocks(len(holders)):
        waiters = block.start + np.flatnonzero(holders[block] != NONE)
        holds[waiters] = np.where(parts[waiters] > 1, NONE, _hold_times(trace, waiters, holders[waiters]))
    found, ends = array("i"), [0]
    holder, hold, lost = holders.data, holds.data, trace.contention.data  # memoryviews are quicker to index
    find_part = _part_finder(trace, holders, holds, parts)
    for waiter in map(int, victims):
        left = lost[waiter]
        while left > 0:  # each step needs the one before, so there is nothing to vectorise
            if hold[waiter] == NONE:
                find_part(waiter)
            found.append(waiter)
            left -= hold[waiter]
            waiter = holder[waiter]
        ends.append(len(found))
        if len(found) > budget:
            break
    waiters, offsets = np.frombuffer(found, np.int32), np.array(ends)
    time, last, victims = holds[waiters], offsets[1:] - 1, victims[: len(ends) - 1]
    time[last] = 0
    time[last] = trace.contention[victims] - np.add.reduceat(time, offsets[:-1])
    return np.repeat(victims, np.diff(offsets)), waiters, holders[waiters], time


def _hold_times(trace: TraceView, waiters: Array, holders: Array) -> Array:
    """How long each holder had the lane that its waiter wanted, or _REST_OF_WAIT if it waited for nobody itself."""
    holds, chain_continues = trace.finish[holders] - trace.start[holders], trace.blocked_by_op[holders] != NONE
    if trace.sharing.stores_and_forwards:
        flows = waiters < trace.flows
        ahead, link, resource = holders[flows], trace.bottleneck[waiters[flows]], trace.links.resource
        holds[flows] = trace.sending_time(ahead, trace.links.bandwidth[link])
        # If the holder waited longest elsewhere, the op that blocked it is not in this queue.
        chain_continues[flows] &= resource[trace.bottleneck[ahead]] == resource[link]
    return np.where(chain_continues, holds, _REST_OF_WAIT)


def _part_finder(trace: TraceView, holders: Array, holds: Array, parts: Array) -> Callable[[int], None]:
    """The trace names a split transfer but not which part. Gives a function that fills that in for one waiter."""
    op, start, finish, blocked_by = trace.op.data, trace.start.data, trace.finish.data, trace.blocked_by_op.data
    holder_of, count = holders.data, parts.data

    def find_part(waiter: int) -> None:
        first = holder_of[waiter]
        while first and op[first - 1] == op[first]:
            first -= 1
        others = [part for part in range(first, first + count[waiter]) if part != waiter]
        if trace.sharing.stores_and_forwards:
            resource, link = trace.links.resource, trace.bottleneck
            others = [part for part in others if resource[link[part]] == resource[link[waiter]]] or others
            holder = max(others, key=lambda part: (finish[part] <= finish[waiter], finish[part]))
            hold = _hold_times(trace, np.array([waiter]), np.array([holder]))[0]
        else:
            holder = min(others, key=lambda part: abs(finish[part] - start[waiter]))
            hold = _REST_OF_WAIT if blocked_by[holder] == NONE else finish[holder] - start[holder]
        # Among parts that take no time, a wrong guess could loop for ever.
        holders[waiter], holds[waiter] = holder, hold or _REST_OF_WAIT

    return find_part


def _most_held_in_common(trace: TraceView, first: Array, second: Array) -> Array:
    """For each pair of routes, the resource on both that was held longest over the run."""
    links, count = trace.links, len(trace.links)
    held = sums_by_resource(trace, (trace.finish - trace.start)[: trace.flows] * (trace.size > 0))
    order = np.lexsort((links.bandwidth, -held / links.lanes))
    rank = np.argsort(order)
    first, second, which = distinct_pairs(first, second)
    best = np.empty(len(first), np.int32)
    for pairs in blocks(len(first), 1 << 14):
        ours, theirs = trace.acquired.take(first[pairs]), trace.acquired.take(second[pairs])
        keys = [route.owners * count + links.resource[route.values] for route in (ours, theirs)]
        common = np.isin(keys[0], keys[1], assume_unique=True)
        ranks = np.where(common, 0, count) + rank[links.resource[ours.values]]
        best[pairs] = order[ours.reduce(np.minimum, ranks, 0) % count]
    return best[which]


def _sharing_charges(trace: TraceView, victims: Array, budget: float) -> Charges:
    """Charge each victim's loss to the flows that shared its bottleneck, looking at about `budget` of them."""
    if not len(victims):
        return _concatenated([])
    links = trace.links
    at = links.resource[_bottlenecks(trace, victims)]
    if trace.sharing.shares_bandwidth and links.flows.sum() <= budget:
        took = trace.finish[victims] - trace.requested[victims]
        if (doubtful := trace.contention[victims] < _HELD_THROUGHOUT * took).any():
            at[doubtful] = _where_shared(trace, victims[doubtful], at[doubtful])
    steps = trace.step[: trace.flows]
    if steps.min() == steps.max():
        return Charges(victims, steps[victims], at, trace.contention[victims].astype(float))
    users = np.bincount(links.resource, links.flows, len(links))
    wanted = np.flatnonzero(np.bincount(at))
    if users[wanted].sum() > budget:
        ranked = _sample_resources(trace, victims, at)
        wanted = np.sort(ranked[: np.searchsorted(np.cumsum(users[ranked]), budget) + 1])
    cuts = np.flatnonzero(np.diff(np.cumsum(users[wanted]) // (1 << 20))) + 1
    pieces = []
    for resources in np.split(wanted, cuts):
        inside = np.isin(at, resources)
        sharers = crossings_over(trace, resources, flows_beside(trace, victims[inside]))
        pieces.append(_split_by_overlap(trace, Crossings(victims[inside], at[inside]), sharers))
    return _concatenated(pieces)


def _where_shared(trace: TraceView, victims: Array, named: Array) -> Array:
    """The resource at which each victim lost its time.

    The trace names the link that limited a flow longest, which may be one that it had to itself for most of its life.
    If the other flows there cannot account for half its loss, the link on which they took most time stands in.
    """
    order = np.argsort(victims)
    crossings = crossings_of(trace, victims[order])
    begin, end, rate = sending(trace, crossings)
    others = busy_times(trace, crossings) - rate * (end - begin)
    is_named = crossings.resource == named[order][np.searchsorted(victims[order], crossings.flow)]
    others[is_named & (others > trace.contention[crossings.flow] / 2)] = np.inf
    found = np.empty_like(named)
    found[order] = crossings.resource[busiest_of_each(crossings, others + is_named)]
    return found


def _sample_resources(trace: TraceView, victims: Array, at: Array) -> Array:
    """The victims' bottlenecks in random order, weighted by the time lost there, with the steps taking turns."""
    step, resource, which = distinct_pairs(trace.step[victims], at)
    order = np.lexsort((np.bincount(which, trace.contention[victims]) / np.log(hashed(resource, 0)), step))
    place_in_step = np.arange(len(order)) - np.searchsorted(step, step[order])
    ranked = resource[order][np.argsort(place_in_step, kind="stable")]
    return ranked[np.sort(np.unique(ranked, return_index=True)[1])]


def _split_by_overlap(trace: TraceView, victims: Crossings, sharers: Crossings) -> Charges:
    """Split each victim's loss among steps, by what their `sharers` moved over its bottleneck while it waited."""
    both = Crossings(*map(np.concatenate, zip(sharers, victims, strict=True)))  # so that a victim's own step is there
    weight, priority = trace.option("weight", 1.0), trace.option("priority", 0)
    levels, level = np.unique(priority[both.flow], return_inverse=True)
    group_resource, kind, group = distinct_pairs(both.resource, trace.step[both.flow] * len(levels) + level)
    group, group_step, group_priority = group[: len(sharers.flow)], kind // len(levels), levels[kind % len(levels)]
    begin, end, rate = sending(trace, sharers)
    moved = Occupancy(trace, group, begin, end, rate)
    # At a flow's bottleneck no other of its priority gets more for its weight, however fast it was at other times.
    is_capped = trace.sharing.shares_bandwidth and len(levels) == 1
    present = Occupancy(trace, group, begin, end, weight[sharers.flow]) if is_capped else None
    # Back-pressure reaches flows that never cross the link.
    crosses = np.isin(*(pairs.flow * len(trace.links) + pairs.resource for pairs in (victims, sharers)))
    first = np.searchsorted(group_resource, victims.resource)
    counts = np.searchsorted(group_resource, victims.resource, "right") - first
    pieces = []
    for block in blocks(len(first), max(1, (1 << 20) // int(counts.max()))):
        rows, at, count = victims.flow[block], victims.resource[block], counts[block]
        owner, group = np.repeat(np.arange(len(rows)), count), ranges(first[block], count)
        begin, end = (times[owner] for times in waiting(trace, rows))
        rate, own = sending(trace, Crossings(rows, at))[2][owner], group_step[group] == trace.step[rows][owner]
        own &= group_priority[group] == priority[rows][owner]
        others = moved.during(group, begin, end) * (group_priority[group] >= priority[rows][owner])
        if present:
            others = np.minimum(others, present.during(group, begin, end) * rate / weight[rows][owner])
        itself = np.where(own & crosses[block][owner], rate * (end - begin), 0)
        others -= itself
        others[others < 1e-4 * itself + moved.rounding] = 0
        others[own & (np.bincount(owner, others)[owner] == 0)] = 1  # with no other flow found, blame its own step
        time = trace.contention[rows][owner] * others / np.bincount(owner, others)[owner]
        kept = time > 0
        pieces.append(Charges(rows[owner[kept]], group_step[group[kept]], at[owner[kept]], time[kept]))
    return _concatenated(pieces)
