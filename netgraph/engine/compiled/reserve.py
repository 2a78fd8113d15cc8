"""`reserve`, compiled."""

from netgraph.engine.compiled.changing_links import must_pause, pass_dead_links, send, stage_of
from netgraph.engine.compiled.engine import (
    admit,
    end_status,
    finish,
    hops_of,
    is_transfer,
    later,
    route_of,
    run_task,
    wire_bytes,
)
from netgraph.engine.compiled.event_queue import drop, peek
from netgraph.engine.compiled.jit import inline, kernel
from netgraph.engine.compiled.kernels import Kernels
from netgraph.engine.compiled.lanes import earliest_lane
from netgraph.engine.compiled.references import by_reference
from netgraph.engine.compiled.state import ASKING, CUT, LOGGED, PAUSED, STALLED, STAMP, State
from netgraph.limits import MAX_TIME_PS


class Model(Kernels):
    def advance(self, state: State, budget: int) -> int:
        return _advance(state, budget)


@kernel
def _advance(state: State, budget: int) -> int:
    state = by_reference(state)
    while budget > state.counters[LOGGED]:
        now, row, source = peek(state.events)
        if now > MAX_TIME_PS:
            return end_status(state, now)
        if must_pause(state, row, now):
            return STALLED
        drop(state.events, source)
        budget -= 4 + len(hops_of(state.net, route_of(state, row)))
        end = _transfer(state, row, now) if is_transfer(state.ops, row) else run_task(state, row, now)
        if stage_of(state, row) < ASKING:
            finish(state, row, end)
    return PAUSED


@inline
def _transfer(state: State, row: int, now: int) -> int:
    latency, rate, moves, _ = admit(state, row, now)
    if not moves:
        return later(pass_dead_links(state, row, now), latency)
    net, out, start = state.net, state.out, now
    hops = hops_of(net, route_of(state, row))
    for hop in hops:
        lane = earliest_lane(net, net.resources[net.links[net.hops[hop]].resource])
        if lane.free > start:
            start, out.queued[row] = lane.free, lane.free - now
            out.blocked_by[row], out.bottleneck[row] = lane.row + 1, net.hops[hop]
    sent = send(state, row, now, hops, start, wire_bytes(state.ops, row), rate)
    if stage_of(state, row) == ASKING:
        return now
    end, stamp = sent if stage_of(state, row) == CUT else later(sent, latency), state.counters[STAMP]
    for hop in hops:
        lane = net.lanes[net.resources[net.links[net.hops[hop]].resource].chosen]
        lane.free, lane.asked, lane.row = end, stamp, row
    return end
