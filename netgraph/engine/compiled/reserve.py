"""`reserve`, compiled."""

from collections.abc import Iterator

from netgraph.engine.compiled.engine import (
    admit,
    duration,
    end_status,
    finish,
    hops_of,
    later,
    run_task,
    wire_bytes,
)
from netgraph.engine.compiled.event_queue import drop, peek
from netgraph.engine.compiled.jit import inline, kernel
from netgraph.engine.compiled.lanes import earliest_lane
from netgraph.engine.compiled.sending_log import log_sending
from netgraph.engine.compiled.state import PAUSED, STAMP, State
from netgraph.engine.models import SharingModel
from netgraph.engine.plan import Plan
from netgraph.limits import MAX_TIME_PS
from netgraph.ops.columns import TRANSFER


def run(plan: Plan, state: State, sharing: SharingModel, budget: int) -> Iterator[int]:
    while True:
        yield _advance(state, budget)


@kernel
def _advance(state: State, budget: int) -> int:
    while budget > 0:
        now, row, source = peek(state.events)
        if now > MAX_TIME_PS:
            return end_status(state, now)
        drop(state.events, source)
        budget -= 4 + len(hops_of(state.net, state.out.route[row]))
        finish(state, row, _transfer(state, row, now) if state.ops.kind[row] == TRANSFER else run_task(state, row, now))
    return PAUSED


@inline
def _transfer(state: State, row: int, now: int) -> int:
    latency, rate, moves, _ = admit(state, row, now)
    if not moves:
        return later(now, latency)
    net, out, start = state.net, state.out, now
    hops = hops_of(net, out.route[row])
    for hop in hops:
        lane = earliest_lane(net, net.resources[net.links[net.hops[hop]].resource])
        if lane.free > start:
            start, out.queued[row] = lane.free, lane.free - now
            out.blocked_by[row], out.bottleneck[row] = lane.row + 1, net.hops[hop]
    sent = later(start, duration(wire_bytes(state.ops, row), rate))
    log_sending(state, row, hops, start, sent, state.ops.amount[row])
    end, stamp = later(sent, latency), state.counters[STAMP]
    for hop in hops:
        lane = net.lanes[net.resources[net.links[net.hops[hop]].resource].chosen]
        lane.free, lane.asked, lane.row = end, stamp, row
    return end
