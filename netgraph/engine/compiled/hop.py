"""`hop`, compiled. A flow has an event at each node that it reaches."""

from typing import Any

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.compiled.changing_links import has_changes, must_pause, pass_dead_links, send, stage_of
from netgraph.engine.compiled.engine import (
    admit,
    amount,
    cost_factor,
    duration,
    end_status,
    extra_latency,
    finish,
    is_retrying,
    is_transfer,
    later,
    max_rate,
    new_stamp,
    route_of,
    run_task,
    take_option,
    wire_bytes,
)
from netgraph.engine.compiled.event_queue import NEVER, drop, peek, push
from netgraph.engine.compiled.jit import inline, kernel, record, unsigned
from netgraph.engine.compiled.kernels import Kernels
from netgraph.engine.compiled.lanes import earliest_lane
from netgraph.engine.compiled.references import by_reference
from netgraph.engine.compiled.selection import is_walking, options_of, select, set_cost
from netgraph.engine.compiled.sending_log import log_sending
from netgraph.engine.compiled.state import ASKING, CUT, LOGGED, PAUSED, STALLED, State
from netgraph.engine.models import SharingModel
from netgraph.engine.plan import Plan
from netgraph.limits import MAX_TIME_PS

# `repeats` is whether its path may name a resource twice.
FLOW = record(longest_wait="i8", hops_done="u4", repeats="?")


class Model(Kernels):
    def __init__(self, plan: Plan, state: State, sharing: SharingModel) -> None:
        self.flows = np.zeros(plan.after.rows, FLOW)
        self.drained = np.zeros(len(state.net.resources) if plan.next_hops else 0, np.int64)

    def advance(self, state: State, budget: int) -> int:
        return _advance(state, self.flows, self.drained, budget)


@kernel
def _advance(state: State, flows: Array, drained: Array, budget: int) -> int:
    state = by_reference(state)
    while budget > state.counters[LOGGED]:
        now, row, source = peek(state.events)
        if now > MAX_TIME_PS:
            return end_status(state, now)
        if must_pause(state, row, now):
            return STALLED
        drop(state.events, source)
        budget -= 5
        if flows[row].hops_done:
            end = _cross_link(state, flows, drained, row, now)
        elif not is_transfer(state.ops, row):
            end = run_task(state, row, now)
        else:
            latency, _, moves, repeats = admit(state, row, now)
            if is_walking(state.walks, row):
                moves = repeats = True
            if repeats:  # pages that are never written take no memory
                flows[row].repeats = True
            end = (
                _cross_link(state, flows, drained, row, now)
                if moves
                else later(pass_dead_links(state, row, now), latency)
            )
        if end != NEVER and stage_of(state, row) < ASKING:
            finish(state, row, end)
    return PAUSED


@inline
def _cross_link(state: State, flows: Array, drained: Array, row: int, now: int) -> int:
    """Gives the flow's finish, or NEVER if it has further to go."""
    ops, net, flow = state.ops, state.net, flows[row]
    if is_walking(state.walks, row) and not is_retrying(state, row):
        _choose(state, drained, row, now)
    first = net.first_hop[route_of(state, row)]
    hop = unsigned(first + flow.hops_done)
    link = net.links[net.hops[hop]]
    taken = False
    if flow.repeats:
        for earlier in range(first, hop):
            taken |= net.links[net.hops[earlier]].resource == link.resource
    sent = _pass_link(state, row, hop, now) if taken else _queue_and_send(state, flow, drained, row, hop, now)
    if stage_of(state, row) == CUT:
        flow.longest_wait, flow.hops_done = 0, 0
    if stage_of(state, row) >= ASKING:
        return NEVER
    if hop + 1 == net.first_hop[route_of(state, row) + 1] and not is_walking(state.walks, row):
        return later(later(sent, link.latency), extra_latency(ops, row))
    flow.hops_done += 1
    push(state.events, later(sent, link.latency), row)
    return NEVER


@inline
def _queue_and_send(state: State, flow: Any, drained: Array, row: int, hop: int, now: int) -> int:
    ops, net, out = state.ops, state.net, state.out
    link = net.links[net.hops[hop]]
    lane, rate = earliest_lane(net, net.resources[link.resource]), min(link.bandwidth, max_rate(ops, row))
    sent = send(state, row, now, range(hop, hop + 1), max(now, lane.free), wire_bytes(ops, row), rate)
    if stage_of(state, row) == ASKING:
        return sent
    if len(drained):
        work = duration(wire_bytes(ops, row), net.resources[link.resource].capacity)
        drained[link.resource] = later(max(now, drained[link.resource]), work)
    if lane.free - now > flow.longest_wait:
        flow.longest_wait, out.blocked_by[row], out.bottleneck[row] = lane.free - now, lane.row + 1, net.hops[hop]
        if not flow.hops_done:
            out.queued[row] = lane.free - now
    lane.free, lane.asked, lane.row = sent, new_stamp(state.counters), row
    return sent


@inline
def _pass_link(state: State, row: int, hop: int, now: int) -> int:
    """On a resource that the flow has taken before, the link counts as crossed while the message arrived."""
    link, here = state.net.hops[hop], range(hop, hop + 1)
    bandwidth = state.changes.bandwidth[link] if has_changes(state) else state.net.links[link].bandwidth
    sending = duration(wire_bytes(state.ops, row), min(bandwidth, max_rate(state.ops, row)))
    sent = now if state.net.links[link].bandwidth else send(state, row, now, here, now, 0.0, np.inf)
    if stage_of(state, row) != ASKING:
        log_sending(state, row, here, max(sent - sending, 0), sent, amount(state.ops, row))
    return sent


@inline
def _choose(state: State, drained: Array, row: int, now: int) -> None:
    for option in options_of(state.walks, row):
        link = state.walks.options[option].link
        resource = state.net.links[link].resource
        sending = duration(wire_bytes(state.ops, row), state.net.resources[resource].capacity)
        set_cost(state.walks, row, option, max(drained[resource] - now, 0), sending, cost_factor(state, link))
    take_option(state, row, select(state.walks, row))
