"""Links that change during a run, in the kernels: the twin of `SimPyModel.send`.

The changes are known beforehand, so a flow that has its lanes can be followed through them at once. Whatever needs
routing is left to Python, in `changing_run`: a kernel pauses at a row whose `stage` asks for it.
"""

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.compiled.engine import (
    amount,
    duration,
    hops_of,
    later,
    max_rate,
    route_of,
    take_off_backlogs,
    wire_bytes,
)
from netgraph.engine.compiled.event_queue import NEVER, push
from netgraph.engine.compiled.jit import helper, inline
from netgraph.engine.compiled.sending_log import log_sending
from netgraph.engine.compiled.state import (
    APPLIED,
    ASKING,
    CUT,
    LOGGED,
    NEW_FACTOR,
    NEW_VIEW,
    NEXT_CHANGE,
    PAUSED_AT,
    PAUSED_ROW,
    REPLANNED,
    SEEN_DEAD,
    STALE,
    UNDER_WAY,
    WAITING,
    State,
)


@inline
def has_changes(state: State) -> bool:
    return len(state.changes.stage) > 0


@inline
def must_pause(state: State, row: int, now: int) -> bool:
    """Bring the links up to date, and say whether Python has something to do before this row's event."""
    if not has_changes(state):
        return False
    if state.counters[NEXT_CHANGE] <= now:
        apply_changes(state, now)
    if state.changes.stage[row] < STALE:
        return False
    state.counters[PAUSED_AT], state.counters[PAUSED_ROW] = now, row
    if state.changes.stage[row] == CUT:
        take_off_backlogs(state, now)
    return True


@helper
def apply_changes(state: State, now: int) -> None:
    changes, counters, has_seen_a_death = state.changes, state.counters, False
    while counters[NEXT_CHANGE] <= now:
        change = changes.timeline[counters[APPLIED]]
        if change.kind == NEW_FACTOR:
            changes.live_factor[change.link] = change.factor
            state.net.links[change.link].bandwidth = changes.bandwidth[change.link] * change.factor
        if change.kind == SEEN_DEAD or (change.kind == NEW_FACTOR and changes.balances):
            _mark_stale(
                state, changes.crossing, changes.first_crossing[change.link], changes.first_crossing[change.link + 1]
            )
        if change.kind == NEW_VIEW or changes.balances:
            _mark_stale(state, changes.replanned, 0, counters[REPLANNED])
            counters[REPLANNED] = 0
        has_seen_a_death |= change.kind == SEEN_DEAD
        counters[APPLIED] += 1
        counters[NEXT_CHANGE] = changes.timeline[counters[APPLIED]].time
    if has_seen_a_death:
        _mark_stale(state, changes.walkers, 0, len(changes.walkers))


@inline
def _mark_stale(state: State, rows: Array, first: int, last: int) -> None:
    for index in range(first, last):
        if state.changes.stage[rows[index]] == WAITING:
            state.changes.stage[rows[index]] = STALE


@inline
def send(state: State, row: int, now: int, hops: range, start: int, size: float, rate: float) -> int:
    """When the last of `size` bytes has been put on these hops. `rate` holds unless links change.

    If the row's stage is then ASKING or CUT, it has another event, and must not finish. For CUT the time is the cut's.
    """
    if has_changes(state):
        return _send_through_changes(state, row, now, hops.start, hops.stop, start, size)
    sent = later(start, duration(size, rate))
    log_sending(state, row, hops, start, sent, amount(state.ops, row))
    return sent


@inline
def pass_dead_links(state: State, row: int, now: int) -> int:
    """`send`, for a flow of no bytes, which takes no lanes."""
    hops = hops_of(state.net, route_of(state, row))
    return _send_through_changes(state, row, now, hops.start, hops.stop, now, 0.0) if has_changes(state) else now


@inline
def stage_of(state: State, row: int) -> int:
    return state.changes.stage[row] if has_changes(state) else UNDER_WAY


@helper
def _send_through_changes(state: State, row: int, now: int, first: int, last: int, start: int, unsent: float) -> int:
    changes, hops, logged = state.changes, range(first, last), state.counters[LOGGED]
    stall, payload = changes.stall[0], amount(state.ops, row) / max(wire_bytes(state.ops, row), 1.0)
    since = time = start
    stalled, (rate, until) = 0, _rate_at(state, row, first, last, time)
    while True:
        if rate:
            end = later(since, duration(unsent, rate))
            if end <= until:
                log_sending(state, row, hops, since, end, unsent * payload)
                changes.stage[row] = UNDER_WAY
                break
        elif time >= stall.end and (changes.reroutes or until == NEVER):
            stall.start, stall.end, stall.first_hop, stall.last_hop, stall.unsent = time, until, first, last, unsent
            changes.stage[row], state.counters[LOGGED] = ASKING, logged
            push(state.events, now, row)
            return now
        elif stall.cut_at < until:
            end, stalled, changes.stage[row] = stall.cut_at, stalled + stall.cut_at - time, CUT
            push(state.events, end, row)
            if len(state.ops.choices):
                push(state.leaving, end, row)
            break
        else:
            stalled += until - time
        time, old_rate = until, rate
        rate, until = _rate_at(state, row, first, last, time)
        if rate != old_rate:
            sent = old_rate * (time - since) / 1e12
            log_sending(state, row, hops, since, time, sent * payload)
            since, unsent = time, unsent - sent
    changes.stalled[row] += stalled
    stall.end, stall.cut_at = 0, NEVER
    return end


@helper
def _rate_at(state: State, row: int, first: int, last: int, time: int) -> tuple[float, int]:
    """The flow's rate on these hops at a time, and when one of them next changes."""
    changes, rate, until = state.changes, np.float64(max_rate(state.ops, row)), NEVER
    for link in state.net.hops[first:last]:
        low, high = changes.first[link], changes.first[link + 1]
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if changes.time[middle] <= time else (low, middle)
        rate = min(rate, changes.bandwidth[link] * (changes.factor[low - 1] if low > changes.first[link] else 1.0))
        if low < changes.first[link + 1]:
            until = min(until, changes.time[low])
    return rate, until
