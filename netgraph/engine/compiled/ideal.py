"""`ideal`, compiled."""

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
from netgraph.engine.compiled.jit import kernel
from netgraph.engine.compiled.sending_log import log_sending
from netgraph.engine.compiled.state import PAUSED, State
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
        if state.ops.kind[row] != TRANSFER:
            end = run_task(state, row, now)
        else:
            latency, rate, moves, _ = admit(state, row, now)
            sent = later(now, duration(wire_bytes(state.ops, row), rate) if moves else 0)
            log_sending(state, row, hops_of(state.net, state.out.route[row]), now, sent, state.ops.amount[row])
            end = later(sent, latency)
        finish(state, row, end)
    return PAUSED
