"""`wormhole`, compiled. Its functions are those of the SimPy model, which explains them.

A release needs an event only if a packet waits for its link. Otherwise it is put off until a packet asks there.
"""

import math
from typing import Any

import numpy as np

from netgraph.engine.clock import ADMIT, PACKET_BITS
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
    whole_ps,
    wire_bytes,
)
from netgraph.engine.compiled.event_queue import NEVER, before, drop, peek
from netgraph.engine.compiled.jit import inline, kernel, unsigned
from netgraph.engine.compiled.kernels import Kernels
from netgraph.engine.compiled.packets import (
    PACKETS,
    STAYS,
    WAITERS,
    Routers,
    allocate,
    blocked_packets,
    drop_event,
    free,
    grown,
    has_room,
    new_routers,
    next_event,
    schedule,
    schedule_in_order,
)
from netgraph.engine.compiled.references import by_reference
from netgraph.engine.compiled.selection import UGAL, is_walking, options_of, select, set_cost
from netgraph.engine.compiled.sending_log import log_sending
from netgraph.engine.compiled.state import DEADLOCK, FULL, PAUSED, State
from netgraph.engine.models import SharingModel, router
from netgraph.engine.models.deadlock import deadlock_error
from netgraph.engine.plan import Plan
from netgraph.limits import MAX_TIME_PS
from netgraph.ops.columns import NONE, TRANSFER

crossing_time = inline(router.crossing_time)


class Model(Kernels):
    def __init__(self, plan: Plan, state: State, sharing: SharingModel) -> None:
        assert sharing.router
        self.plan, self.routers = plan, new_routers(plan, sharing.router)

    def advance(self, state: State, budget: int) -> int:
        status, now = _advance(state, self.routers, budget)
        if status == DEADLOCK:
            raise deadlock_error(self.plan.fabric, now, blocked_packets(self.plan, self.routers))
        if status == FULL:
            self.routers = grown(self.routers)
        return PAUSED if status == FULL else status


@kernel
def _advance(state: State, routers: Routers, budget: int) -> tuple[int, int]:
    state, routers = by_reference(state), by_reference(routers)
    now = 0
    while True:
        is_stuck = routers.pools[WAITERS].in_use and next_event(routers)[0] == NEVER
        if is_stuck and peek(state.events)[0] >= routers.last_release[0]:
            return DEADLOCK, max(now, routers.last_release[0])
        if budget <= 0:
            return PAUSED, now
        if not has_room(routers, len(state.walks.costs)):
            return FULL, now
        budget -= 3
        now, row, source = peek(state.events)
        time, priority, item, in_ring = next_event(routers)
        if min(now, time) > MAX_TIME_PS:
            return end_status(state, min(now, time)), now
        if before(now, ADMIT + (row << PACKET_BITS), time, priority):
            drop(state.events, source)
            priority, item = ADMIT, _admit(state, routers, row, now)
            if item == NONE:
                continue
        else:
            now = time
            drop_event(routers, in_ring)
        if priority < ADMIT:
            channel, link, row = _release(state, routers, item)
            waiter = routers.ports[link].first_waiter
        elif routers.packets[item].source != NONE or _enqueue(state, routers, item):
            waiter, link = NONE, NONE
        else:
            continue
        # A packet that asks may be granted one channel, and a channel that is released may take several packets.
        while True:
            if priority < ADMIT:
                item, option, waiter = _wake(routers, channel, waiter, row)
            else:
                option, link, channel = _ask(state, routers, item, now)
            if option != NONE:
                _grant(state, routers, item, option, link, channel, now)
                budget -= 1
            if waiter == NONE:
                break


@inline
def _admit(state: State, routers: Routers, row: int, now: int) -> int:
    """Gives the op's first packet, if it has any."""
    if state.ops.kind[row] != TRANSFER:
        end = run_task(state, row, now)
    else:
        latency, rate, moves, repeats = admit(state, row, now)
        if moves or is_walking(state.walks, row):
            message = routers.messages[row]
            message.admitted, message.unsent, message.repeats = now, state.ops.amount[row], repeats or not moves
            if moves:
                sending = duration(wire_bytes(state.ops, row), rate)
                message.finish = later(later(now, latency - extra_latency(state.ops, row)), sending)
            return _next_packet(state, routers, row, 0, now)
        end = later(now, latency)
    finish(state, row, end)
    return NONE


@inline
def _next_packet(state: State, routers: Routers, row: int, number: int, since: int) -> int:
    message, index = routers.messages[row], allocate(routers.pools[PACKETS], routers.packets)
    packet, size = routers.packets[index], min(routers.packet, message.unsent)
    packet.payload = size
    message.unsent -= size
    message.under_way += 1
    efficiency = state.ops.efficiency[row] if len(state.ops.efficiency) else 1.0
    packet.flits = math.ceil(min(size / efficiency / routers.flit, 2.0**62))
    packet.row, packet.number, packet.since, packet.hop, packet.stays = row, number, since, 0, 0
    packet.blocked_by = packet.source = packet.next = NONE
    return index


@inline
def _enqueue(state: State, routers: Routers, index: int) -> bool:
    """Gives whether the packet is first in the queue. Then its asking is the very next event."""
    packet = routers.packets[index]
    packet.source = _option(state, routers, packet, _options(state, packet).start)[0]
    port = routers.ports[packet.source]
    if port.first_packet == NONE:
        port.first_packet = index
    else:
        routers.packets[port.last_packet].next = index
    port.last_packet = index
    return port.first_packet == index


@inline
def _at_router(routers: Routers, index: int, time: int, is_prompt: bool) -> None:
    packet = routers.packets[index]
    priority = ADMIT + (np.int64(packet.row) << PACKET_BITS) + packet.number
    if not (is_prompt and schedule_in_order(routers, time, priority, index)):
        schedule(routers, time, priority, index)


@inline
def _options(state: State, packet: Any) -> range:
    """Those of the table or, on a route that is known, the one hop."""
    row = unsigned(packet.row)
    if is_walking(state.walks, row):
        return options_of(state.walks, row)
    hop = unsigned(state.net.first_hop[state.out.route[row]] + packet.hop)
    return range(hop, hop + 1)


@inline
def _option(state: State, routers: Routers, packet: Any, option: int) -> tuple[int, int, int]:
    """Its link, and its range of channels."""
    low, high = 0, routers.vcs
    if is_walking(state.walks, unsigned(packet.row)):
        link = state.walks.options[option].link
        low, high = int(routers.option_channels[option, 0]), int(routers.option_channels[option, 1])
    else:
        link = state.net.hops[option]
        if len(routers.hop_channels):
            low, high = int(routers.hop_channels[option, 0]), int(routers.hop_channels[option, 1])
    return unsigned(link), high - 1 if packet.hop == 0 and packet.flits > routers.buffer else low, high


@inline
def _ask(state: State, routers: Routers, index: int, now: int) -> tuple[int, int, int]:
    """Gives the option, link and channel that the packet takes, or NONE if it has to wait."""
    packet, walks = routers.packets[index], state.walks
    options, row = _options(state, packet), unsigned(packet.row)
    chosen, commits = options.start, walks.selection == UGAL
    for option in options:
        _release_due(state, routers, _option(state, routers, packet, option)[0], now)
    if len(options) > 1:
        for option in options:
            link, low, high = _option(state, routers, packet, option)
            if commits or _free_channel(state, routers, packet, link, low, high, now) != NONE:
                resource = state.net.links[link].resource
                capacity = state.net.resources[resource].capacity
                backlog = whole_ps(routers.held[resource] * (routers.flit * 1e12 / capacity))
                set_cost(walks, row, option, backlog, duration(wire_bytes(state.ops, row), capacity), 1.0)
            else:
                walks.costs[option - options.start] = np.inf
        chosen = select(walks, row)
    if chosen != NONE:
        link, low, high = _option(state, routers, packet, unsigned(chosen))
        channel = _free_channel(state, routers, packet, link, low, high, now)
        if channel != NONE:
            return chosen, link, channel
        options = range(chosen, chosen + 1)
    packet.waiter = NONE
    for option in options:
        wanted = _option(state, routers, packet, option)
        _wait(routers, index, option, wanted)
        _schedule_releases(routers, state.net.links[wanted[0]].resource)
    return NONE, NONE, NONE


@inline
def _release_due(state: State, routers: Routers, link: int, now: int) -> None:
    resource = state.net.links[link].resource
    index, routers.put_off[resource] = routers.put_off[resource], NONE
    while index != NONE:
        stay = routers.stays[unsigned(index)]
        following = stay.next
        if stay.release <= now:
            _release(state, routers, unsigned(index))
        else:
            stay.next, routers.put_off[resource] = routers.put_off[resource], index
        index = following


@inline
def _schedule_releases(routers: Routers, resource: int) -> None:
    index, routers.put_off[resource] = routers.put_off[resource], NONE
    while index != NONE:
        stay = routers.stays[unsigned(index)]
        schedule(routers, stay.release, stay.priority, index)
        index = stay.next


@inline
def _free_channel(state: State, routers: Routers, packet: Any, link: int, low: int, high: int, now: int) -> int:
    resource, needed = state.net.resources[state.net.links[link].resource], min(packet.flits, routers.buffer)
    best, soonest, most_room, unused_since = NONE, NEVER, 0, 0
    for lane in range(resource.lanes):
        start = max(state.net.lanes[unsigned(resource.first_lane + lane)].free, now)
        first = (routers.ports[link].first_input + lane) * routers.vcs
        for index in range(first + low, first + high):
            channel = routers.channels[unsigned(index)]
            emptier = before(most_room, channel.free, channel.room, unused_since)
            better = (start < soonest) | ((start == soonest) & emptier)
            if better & (channel.room >= needed) & (not channel.claimed):
                best, soonest, most_room, unused_since = index, start, channel.room, channel.free
    return best


@inline
def _wait(routers: Routers, packet: int, option: int, wanted: tuple[int, int, int]) -> None:
    index = allocate(routers.pools[WAITERS], routers.waiters)
    waiter, port = routers.waiters[index], routers.ports[wanted[0]]
    waiter.link, waiter.low, waiter.high = wanted
    waiter.packet, waiter.option, waiter.next = packet, option, NONE
    waiter.sibling, routers.packets[packet].waiter = routers.packets[packet].waiter, index
    if port.first_waiter == NONE:
        waiter.previous, port.first_waiter = NONE, index
    else:
        waiter.previous, routers.waiters[port.last_waiter].next = port.last_waiter, index
    port.last_waiter = index


@inline
def _release(state: State, routers: Routers, index: int) -> tuple[int, int, int]:
    """Gives the stay's channel, link and row."""
    stay = routers.stays[index]
    channel = routers.channels[unsigned(stay.channel)]
    channel.room += min(stay.flits, routers.buffer)
    channel.claimed = False
    routers.held[state.net.links[unsigned(stay.link)].resource] -= stay.flits
    free(routers.pools[STAYS], routers.stays, index)
    return unsigned(stay.channel), unsigned(stay.link), unsigned(stay.row)


@inline
def _wake(routers: Routers, channel: int, index: int, row: int) -> tuple[int, int, int]:
    """From one waiter on, the first packet that the channel takes and its option, or NONE; and the next waiter."""
    while index != NONE and not routers.waiters[index].low <= channel % routers.vcs < routers.waiters[index].high:
        index = routers.waiters[index].next
    if index == NONE:
        return 0, NONE, NONE
    woken, option = routers.waiters[index].packet, routers.waiters[index].option
    packet = routers.packets[woken]
    if routers.channels[channel].room < min(packet.flits, routers.buffer):
        routers.channels[channel].claimed = True
        return 0, NONE, NONE
    while index != NONE and routers.waiters[index].packet == woken:
        index = routers.waiters[index].next
    own = packet.waiter
    while own != NONE:
        waiter = routers.waiters[own]
        port = routers.ports[waiter.link]
        if waiter.previous == NONE:
            port.first_waiter = waiter.next
        else:
            routers.waiters[waiter.previous].next = waiter.next
        if waiter.next == NONE:
            port.last_waiter = waiter.previous
        else:
            routers.waiters[waiter.next].previous = waiter.previous
        free(routers.pools[WAITERS], routers.waiters, own)
        own = waiter.sibling
    _blame(packet, row)
    return unsigned(woken), option, index


@inline
def _grant(state: State, routers: Routers, index: int, option: int, link: int, number: int, now: int) -> None:
    net, packet, channel = state.net, routers.packets[index], routers.channels[unsigned(number)]
    row, link, is_first = unsigned(packet.row), unsigned(link), packet.hop == 0
    previous, latency = routers.stays[0 if is_first else unsigned(packet.newest_stay)], net.links[link].latency
    start, flit_time = _book_wire(state, routers, packet, link, number, previous, now), routers.ports[link].flit_time
    if len(state.ops.max_rate):
        flit_time = routers.flit * 1e12 / min(net.links[link].bandwidth, max_rate(state.ops, row))
    tail = later(start, whole_ps(_crossing_time(routers, packet.flits, flit_time, latency)))
    if not is_first:
        tail = max(tail, later(previous.tail, net.links[unsigned(previous.link)].latency))
    _note_wait(state, routers, packet, link, start)
    handed_on = later(tail, whole_ps(max(routers.gap - 1, 0.0) * routers.ports[link].flit_time))
    channel.room -= min(packet.flits, routers.buffer)
    channel.free, channel.row = tail if is_first else handed_on, row
    routers.held[net.links[link].resource] += packet.flits
    added = allocate(routers.pools[STAYS], routers.stays)
    stay = routers.stays[added]
    stay.start, stay.tail, stay.flit_time, stay.flits = start, tail, flit_time, packet.flits
    stay.channel, stay.link, stay.row, stay.next = number, link, row, NONE
    packet.newest_stay = added
    if len(state.log):
        hop = net.first_hop[state.out.route[row]] + packet.hop
        sent = later(start, whole_ps(packet.flits * routers.ports[link].flit_time))
        log_sending(state, row, range(hop, hop + 1), start, sent, packet.payload)
    packet.stays += 1
    packet.hop += 1
    if is_walking(state.walks, row):
        take_option(state, row, option)
        has_arrived = not is_walking(state.walks, row)
    else:
        has_arrived = option + 1 == net.first_hop[state.out.route[row] + 1]
    if is_first:
        packet.oldest_stay = added
        _leave_source(state, routers, packet, start, flit_time, now)
    else:
        previous.next = added
        _leave_buffer(routers, packet, routers.channels[unsigned(previous.channel)], handed_on)
    _plan_releases(state, routers, packet, has_arrived, now)
    if has_arrived:
        _deliver(state, routers, row, later(tail, latency))
        free(routers.pools[PACKETS], routers.packets, index)
    else:
        _enter_buffer(routers, index, channel, later(start, latency), start == now)


@inline
def _crossing_time(routers: Routers, flits: int, flit_time: float, latency: int) -> float:
    """Most packets fit a buffer, which spares a division."""
    return flits * flit_time if flits <= routers.buffer else crossing_time(flits, flit_time, latency, routers.buffer)


@inline
def _book_wire(state: State, routers: Routers, packet: Any, link: int, number: int, previous: Any, now: int) -> int:
    net, channel, start = state.net, routers.channels[unsigned(number)], now
    if channel.free > start:
        start = channel.free
        _blame(packet, channel.row)
    if routers.messages[unsigned(packet.row)].repeats:
        first = net.first_hop[state.out.route[packet.row]]
        for hop in range(first, first + packet.hop):
            if net.links[net.hops[hop]].resource == net.links[link].resource:
                return start
    resource = net.resources[net.links[link].resource]
    lane = _input_of(routers, number) - routers.ports[link].first_input if resource.lanes > 1 else 0
    wire = net.lanes[unsigned(resource.first_lane + lane)]
    if wire.free > start:
        start = wire.free
        _blame(packet, wire.row)
    flit_time, efficiency = routers.ports[link].flit_time, 1.0
    if packet.hop:
        port = routers.inputs[_input_of(routers, previous.channel)]
        if port.output != link:
            port.output, port.others_busy = link, port.busy
        turns = packet.flits + (routers.vcs - 1) * min(packet.flits, routers.buffer)
        port.busy = later(start, whole_ps(turns * flit_time))
        if port.others_busy > now:
            efficiency = routers.efficiency
    wire.free, wire.row = later(start, whole_ps(packet.flits * flit_time / efficiency)), packet.row
    return start


@inline
def _input_of(routers: Routers, channel: int) -> int:
    return int(np.uint32(channel) // np.uint32(routers.vcs))


@inline
def _blame(packet: Any, row: int) -> None:
    if row != packet.row:
        packet.blocked_by = row


@inline
def _note_wait(state: State, routers: Routers, packet: Any, link: int, start: int) -> None:
    row = unsigned(packet.row)
    if packet.blocked_by != NONE and start - packet.since > routers.messages[row].longest_wait:
        routers.messages[row].longest_wait = start - packet.since
        state.out.blocked_by[row], state.out.bottleneck[row] = packet.blocked_by + 1, link


@inline
def _leave_source(state: State, routers: Routers, packet: Any, start: int, flit_time: float, now: int) -> None:
    row = unsigned(packet.row)
    message = routers.messages[row]
    if packet.number == 0 and start > message.admitted:
        state.out.queued[row] = start - message.admitted
    routers.ports[packet.source].first_packet = packet.next
    if packet.next != NONE:
        _blame(routers.packets[packet.next], row)
        _at_router(routers, packet.next, now, False)
        packet.next = NONE
    message.flits_sent += packet.flits
    if message.unsent:
        since = max(later(message.admitted, whole_ps(message.flits_sent * flit_time)), now)
        _at_router(routers, _next_packet(state, routers, row, packet.number + 1, since), since, False)


@inline
def _enter_buffer(routers: Routers, index: int, channel: Any, arrival: int, is_prompt: bool) -> None:
    routers.packets[index].since, routers.packets[index].blocked_by = arrival, NONE
    if channel.last != NONE:
        routers.packets[channel.last].next = index
    else:
        _reach_front(routers, index, channel, is_prompt)
    channel.last = index


@inline
def _leave_buffer(routers: Routers, packet: Any, channel: Any, handed_on: int) -> None:
    channel.front_free, channel.front_row = handed_on, packet.row
    if packet.next != NONE:
        _reach_front(routers, packet.next, channel, False)
    else:
        channel.last = NONE
    packet.next = NONE


@inline
def _reach_front(routers: Routers, index: int, channel: Any, is_prompt: bool) -> None:
    packet = routers.packets[index]
    if channel.front_free > packet.since:
        _blame(packet, channel.front_row)
    _at_router(routers, index, max(packet.since, channel.front_free), is_prompt and channel.front_free <= packet.since)


@inline
def _plan_releases(state: State, routers: Routers, packet: Any, has_arrived: bool, now: int) -> None:
    while packet.stays and (has_arrived or (packet.stays - 1) * routers.buffer >= packet.flits):
        index = unsigned(packet.oldest_stay)
        stay = routers.stays[index]
        crossed, link = _tail_crossing(state, routers, index), unsigned(stay.link)
        packet.oldest_stay = stay.next
        packet.stays -= 1
        if packet.stays:
            crossed = max(crossed, _tail_crossing(state, routers, unsigned(stay.next)) - state.net.links[link].latency)
        stay.release = max(later(crossed, whole_ps(routers.gap * routers.ports[link].flit_time)), now)
        stay.priority = new_stamp(state.counters)
        if routers.ports[link].first_waiter == NONE:
            resource = state.net.links[link].resource
            stay.next, routers.put_off[resource] = routers.put_off[resource], index
            routers.last_release[0] = max(routers.last_release[0], stay.release)
        else:
            schedule(routers, stay.release, stay.priority, index)


@inline
def _tail_crossing(state: State, routers: Routers, index: int) -> int:
    stay = routers.stays[index]
    crossed, flits, credit_time = stay.tail, stay.flits, 0.0
    while flits > routers.buffer and stay.next != NONE:
        flits, credit_time, stay = flits - routers.buffer, credit_time + stay.flit_time, routers.stays[stay.next]
        rest = _crossing_time(routers, flits, stay.flit_time, state.net.links[stay.link].latency)
        crossed = max(crossed, later(stay.start, whole_ps(credit_time + rest)))
    return crossed


@inline
def _deliver(state: State, routers: Routers, row: int, time: int) -> None:
    message = routers.messages[row]
    message.finish = max(message.finish, time)
    message.under_way -= 1
    if not message.under_way:
        finish(state, row, later(message.finish, extra_latency(state.ops, row)))
