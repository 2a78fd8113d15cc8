"""What the compiled models have in common: the twin of the SimPy engine's `Engine` and `Op`."""

from typing import Any

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.compiled.dependencies import GROUP_BITS
from netgraph.engine.compiled.event_queue import NEVER, drop, peek, push
from netgraph.engine.compiled.jit import helper, inline, prefetch, unsigned
from netgraph.engine.compiled.selection import is_walking, options_of, select, set_cost
from netgraph.engine.compiled.state import (
    DONE,
    FINISHED,
    LATEST,
    OVERFLOW,
    RETRYING,
    STAMP,
    UNDER_WAY,
    WAITING,
    Net,
    Ops,
    State,
)
from netgraph.engine.selection import LEAST_FACTOR
from netgraph.limits import MAX_TIME_PS
from netgraph.ops.columns import COMPUTE, NONE, TRANSFER


@inline
def whole_ps(time: float) -> int:
    return int(min(time + 0.5, MAX_TIME_PS + 1.0))


@inline
def duration(size: float, rate: float) -> int:
    return whole_ps(size * 1e12 / rate)


@inline
def later(time: int, interval: int) -> int:
    """A sum of times that stops just past the clock's range, where the kernels look for it."""
    return time + min(interval, MAX_TIME_PS + 1 - time)


@inline
def end_status(state: State, next_event: int) -> int:
    """Why a run stops whose next event lies past the clock's range."""
    return DONE if next_event == NEVER and state.counters[LATEST] <= MAX_TIME_PS else OVERFLOW


@inline
def distinct(ops: Ops, row: int) -> int:
    """Where a row lies in the columns."""
    return unsigned(ops.source[row]) if len(ops.source) else unsigned(row)


@inline
def is_transfer(ops: Ops, row: int) -> bool:
    return ops.kind[distinct(ops, row)] == TRANSFER


@inline
def amount(ops: Ops, row: int) -> int:
    return ops.amount[distinct(ops, row)]


@inline
def wire_bytes(ops: Ops, row: int) -> float:
    own = distinct(ops, row)
    size = ops.amount[own] / ops.efficiency[own] if len(ops.efficiency) else float(ops.amount[own])
    return size * ops.overhead[own] if len(ops.overhead) else size


@inline
def max_rate(ops: Ops, row: int) -> float:
    return ops.max_rate[distinct(ops, row)] if len(ops.max_rate) else np.inf


@inline
def extra_latency(ops: Ops, row: int) -> int:
    return ops.extra_latency[distinct(ops, row)] if len(ops.extra_latency) else 0


@inline
def route_of(state: State, row: int) -> int:
    return unsigned(state.out.route[distinct(state.ops, row)])


@inline
def hops_of(net: Net, route: int) -> range:
    return range(unsigned(net.first_hop[route]), net.first_hop[route + 1])


@inline
def new_stamp(counters: Array) -> int:
    counters[STAMP] += 1
    return counters[STAMP]


@inline
def first_visit(resource: Any, stamp: int) -> bool:
    """Whether the walk with this stamp meets the resource for the first time."""
    fresh = resource.stamp != stamp
    resource.stamp = stamp
    return fresh


@inline
def finish(state: State, row: int, time: int) -> None:
    """Record a finish, which may lie ahead, and schedule the rows that it leaves ready."""
    ops, dependencies, out = state.ops, state.dependencies, state.out
    out.finish[row] = time
    state.counters[FINISHED] += 1
    state.counters[LATEST] = max(state.counters[LATEST], time)
    if len(ops.choices):
        push(state.leaving, time, row)
    stored, edge, edges = _stored_row(state, row), 0, 0
    first = unsigned(dependencies.first_successor[stored])
    within = dependencies.first_successor[stored + 1] - first
    if len(ops.source):
        edge = unsigned(dependencies.first_edge[row >> GROUP_BITS])
        edges = dependencies.first_edge[(row >> GROUP_BITS) + 1] - edge
    for index in range(within + edges):
        if index < within:
            other = unsigned(dependencies.successors[first + index] + row - stored)
        elif dependencies.edges[edge + index - within] >> 32 == row:
            other = dependencies.edges[edge + index - within] & (2**32 - 1)
        else:
            continue
        theirs, own = _stored_row(state, other), distinct(ops, other)
        awaited = dependencies.first_awaited[theirs + 1] - dependencies.first_awaited[theirs]
        cause = unsigned(out.after[other]) - 1 if awaited > 1 else NONE
        ready = ops.at[own] if len(ops.at) else 0
        if cause != NONE:
            ready = out.finish[cause]
        if time > ready or (time == ready and not 0 <= cause < row):
            ready, out.after[other] = time, row + 1
        if awaited > 1:
            out.finish[other] += 1  # until a row finishes, this counts those that it has waited for
            if out.finish[other] < awaited:
                continue
        push(state.events, later(ready, ops.delay[own] if len(ops.delay) else 0), other)


@helper
def fetch_row(state: State, row: int) -> None:
    """Start to load what is needed to run a row and to release its first successor, so that the waits overlap."""
    ops, dependencies, out = state.ops, state.dependencies, state.out
    prefetch(out.finish, row)
    prefetch(out.bottleneck, row)
    prefetch(dependencies.first_edge, row >> GROUP_BITS)
    own = distinct(ops, row)
    prefetch(ops.kind, own)
    prefetch(ops.amount, own)
    prefetch(ops.efficiency, own)
    prefetch(ops.max_rate, own)
    prefetch(ops.extra_latency, own)
    prefetch(out.route, own)
    prefetch(state.net.unit_lane, own)
    stored = _stored_row(state, row)
    if dependencies.first_successor[stored] < dependencies.first_successor[stored + 1]:
        theirs = unsigned(dependencies.successors[dependencies.first_successor[stored]])
        prefetch(dependencies.first_awaited, theirs)
        prefetch(out.after, theirs + row - stored)
        prefetch(out.finish, theirs + row - stored)
        prefetch(ops.delay, distinct(ops, theirs + row - stored))
        prefetch(dependencies.stored_row, distinct(ops, theirs + row - stored))


@inline
def _stored_row(state: State, row: int) -> int:
    return unsigned(state.dependencies.stored_row[state.ops.source[row]]) if len(state.ops.source) else unsigned(row)


@inline
def run_task(state: State, row: int, now: int) -> int:
    """Start a wait or a compute, and give its finish."""
    own = distinct(state.ops, row)
    if state.ops.kind[own] != COMPUTE:
        return later(now, state.ops.amount[own])
    unit = state.net.lanes[state.net.unit_lane[own]]
    if unit.free > now:
        state.out.queued[row], state.out.blocked_by[row] = unit.free - now, unit.row + 1
    unit.free, unit.row = later(max(now, unit.free), state.ops.amount[own]), row
    return unit.free


@inline
def admit(state: State, row: int, now: int) -> tuple[int, float, bool, bool]:
    """Route a transfer and put its load on the path.

    Gives the flow's latency, the rate it would have alone, whether it uses any bandwidth, and whether the path
    names a resource twice.
    """
    ops, net = state.ops, state.net
    if len(ops.choices) and not is_retrying(state, row):
        _choose_route(state, row, now)
    if len(state.changes.stage) and state.changes.stage[row] == WAITING:
        state.changes.stage[row] = UNDER_WAY
    size, stamp = wire_bytes(ops, row), new_stamp(state.counters)
    new_load = 0.0 if is_retrying(state, row) else size
    latency, rate, slowest_link, repeats = extra_latency(ops, row), np.inf, NONE, False
    for hop in hops_of(net, route_of(state, row)):
        link = net.links[net.hops[hop]]
        latency = later(latency, link.latency)
        if link.bandwidth < rate:
            rate, slowest_link = link.bandwidth, net.hops[hop]
        resource = net.resources[link.resource]
        if first_visit(resource, stamp):
            resource.load += new_load
        else:
            repeats = True
    moves = size > 0 and slowest_link != NONE
    state.out.bottleneck[row] = slowest_link if moves and rate <= max_rate(ops, row) else NONE
    return latency, min(rate, max_rate(ops, row)), moves, repeats


@inline
def is_retrying(state: State, row: int) -> bool:
    """Whether a row's event has come round again, after a question to Python."""
    return len(state.changes.stage) > 0 and state.changes.stage[row] == RETRYING


@inline
def cost_factor(state: State, link: int) -> float:
    return max(state.changes.live_factor[link], LEAST_FACTOR) if len(state.changes.live_factor) else 1.0


@inline
def take_off_backlogs(state: State, now: int) -> None:
    """Those of the flows that have finished or been cut."""
    while True:
        time, left, source = peek(state.leaving)
        if time > now:
            break
        drop(state.leaving, source)
        if state.ops.kind[left] == TRANSFER:
            _route_backlog(state, left, state.out.route[left], -1)


@helper
def _choose_route(state: State, row: int, now: int) -> None:
    """Put a flow on its least loaded route."""
    ops, route = state.ops, state.out.route
    take_off_backlogs(state, now)
    while is_walking(state.walks, row):
        for option in options_of(state.walks, row):
            link = state.walks.options[option].link
            resource = state.net.resources[state.net.links[link].resource]
            sending = duration(wire_bytes(ops, row), resource.capacity)
            set_cost(state.walks, row, option, resource.backlog, sending, cost_factor(state, link))
        take_option(state, row, select(state.walks, row))
    if ops.choices[row] > 1:
        first, least = unsigned(route[row]), (np.inf, np.inf)
        for candidate in range(first, first + ops.choices[row]):
            backlog = _route_backlog(state, row, candidate, 0)
            if backlog < least:
                route[row], least = candidate, backlog
    _route_backlog(state, row, route[row], 1)


@inline
def take_option(state: State, row: int, option: int) -> None:
    """Add a hop to the route of a flow that is routed hop by hop."""
    net, end = state.net, state.out.route[row] + 1
    net.hops[net.first_hop[end]] = state.walks.options[option].link
    net.first_hop[end] += 1
    state.walks.state[row] = state.walks.options[option].next_state


@inline
def _route_backlog(state: State, row: int, route: int, change: int) -> tuple[float, float]:
    """A route's worst and total backlog with this flow added. A `change` of 1 or -1 really adds or removes it."""
    net, stamp, worst, total = state.net, new_stamp(state.counters), 0.0, 0.0
    for hop in hops_of(net, route):
        resource = net.resources[net.links[net.hops[hop]].resource]
        if first_visit(resource, stamp):
            time = duration(wire_bytes(state.ops, row), resource.capacity)
            cost = (resource.backlog + time) / cost_factor(state, net.hops[hop])
            worst, total = max(worst, cost), total + cost
            resource.backlog += change * time
    return worst, total
