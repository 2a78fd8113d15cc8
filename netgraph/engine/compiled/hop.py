"""`hop`, compiled. A flow has an event at each node that it reaches."""

from collections.abc import Iterator

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.compiled.engine import (
    admit,
    duration,
    end_status,
    extra_latency,
    finish,
    later,
    max_rate,
    new_stamp,
    run_task,
    take_option,
    wire_bytes,
)
from netgraph.engine.compiled.event_queue import NEVER, drop, peek, push
from netgraph.engine.compiled.jit import inline, kernel, record, unsigned
from netgraph.engine.compiled.lanes import earliest_lane
from netgraph.engine.compiled.selection import is_walking, options_of, select, set_cost
from netgraph.engine.compiled.sending_log import log_sending
from netgraph.engine.compiled.state import PAUSED, State
from netgraph.engine.models import SharingModel
from netgraph.engine.plan import Plan
from netgraph.limits import MAX_TIME_PS
from netgraph.ops.columns import TRANSFER

# `repeats` is whether its path may name a resource twice.
FLOW = record(longest_wait="i8", hops_done="u4", repeats="?")


def run(plan: Plan, state: State, sharing: SharingModel, budget: int) -> Iterator[int]:
    flows = np.zeros(len(state.ops.kind), FLOW)
    drained = np.zeros(len(state.net.resources) if plan.next_hops else 0, np.int64)
    while True:
        yield _advance(state, flows, drained, budget)


@kernel
def _advance(state: State, flows: Array, drained: Array, budget: int) -> int:
    while budget > 0:
        now, row, source = peek(state.events)
        if now > MAX_TIME_PS:
            return end_status(state, now)
        drop(state.events, source)
        budget -= 5
        if flows[row].hops_done:
            end = _cross_link(state, flows, drained, row, now)
        elif state.ops.kind[row] != TRANSFER:
            end = run_task(state, row, now)
        else:
            latency, _, moves, repeats = admit(state, row, now)
            if is_walking(state.walks, row):
                moves = repeats = True
            if repeats:  # pages that are never written take no memory
                flows[row].repeats = True
            end = _cross_link(state, flows, drained, row, now) if moves else later(now, latency)
        if end != NEVER:
            finish(state, row, end)
    return PAUSED


@inline
def _cross_link(state: State, flows: Array, drained: Array, row: int, now: int) -> int:
    """Gives the flow's finish, or NEVER if it has further to go."""
    ops, net, out, flow = state.ops, state.net, state.out, flows[row]
    if is_walking(state.walks, row):
        _choose(state, drained, row, now)
    first = net.first_hop[out.route[row]]
    hop = unsigned(first + flow.hops_done)
    link = net.links[net.hops[hop]]
    taken, sending = False, duration(wire_bytes(ops, row), min(link.bandwidth, max_rate(ops, row)))
    if flow.repeats:
        for earlier in range(first, hop):
            taken |= net.links[net.hops[earlier]].resource == link.resource
    if not taken:
        if len(drained):
            work = duration(wire_bytes(ops, row), net.resources[link.resource].capacity)
            drained[link.resource] = later(max(now, drained[link.resource]), work)
        lane = earliest_lane(net, net.resources[link.resource])
        if lane.free - now > flow.longest_wait:
            flow.longest_wait, out.blocked_by[row], out.bottleneck[row] = lane.free - now, lane.row + 1, net.hops[hop]
            if hop == first:
                out.queued[row] = lane.free - now
        now = later(max(now, lane.free), sending)
        lane.free, lane.asked, lane.row = now, new_stamp(state), row
    log_sending(state, row, range(hop, hop + 1), now - sending, now, ops.amount[row])
    if hop + 1 == net.first_hop[out.route[row] + 1] and not is_walking(state.walks, row):
        return later(later(now, link.latency), extra_latency(ops, row))
    flow.hops_done += 1
    push(state.events, later(now, link.latency), row)
    return NEVER


@inline
def _choose(state: State, drained: Array, row: int, now: int) -> None:
    for option in options_of(state.walks, row):
        resource = state.net.links[state.walks.options[option].link].resource
        sending = duration(wire_bytes(state.ops, row), state.net.resources[resource].capacity)
        set_cost(state.walks, row, option, max(drained[resource] - now, 0), sending)
    take_option(state, row, select(state.walks, row))
