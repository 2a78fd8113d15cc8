"""`wormhole`: a packet's head takes a virtual channel on each link, and its body trails behind through small buffers.

Flits are not simulated. A packet has one event at each router, and one for each buffer that it leaves:

1. A link has `vcs` channels on each lane. A head takes one of its class whose buffer has room for the whole packet,
   or is empty. If there is none it waits, first come first served, and keeps the channels that it has.
2. It then books the wire for the time of its flits, after those booked before, and reaches the next router a latency
   after its start. There it asks for the next link once the packets ahead of it in the buffer have left.
3. Its tail crosses a link when the link has sent all its flits, and the head has gone far enough to leave them room.
4. Its room in a buffer is free again `gap` flit times after that.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import simpy

from netgraph.engine.clock import PriorityTimeout, whole_ps
from netgraph.engine.link_states import LinkStates
from netgraph.engine.models.base import SHARING_MODELS, SharingModel, SimPyModel, Steps
from netgraph.engine.models.deadlock import BlockedPacket, deadlock_error
from netgraph.engine.models.router import DEEPEST_BUFFER, Router, crossing_time
from netgraph.engine.observer import Observer
from netgraph.engine.op import Op, Route
from netgraph.engine.selection import Option
from netgraph.errors import InputError, check_count, shown
from netgraph.limits import MAX_VIRTUAL_CHANNELS
from netgraph.ops.columns import NONE
from netgraph.routing.next_hop_table import ARRIVED
from netgraph.units import Quantity, to_bytes, to_fraction, to_weight


@dataclass(eq=False, slots=True)
class Message:
    op: Op
    route: Route
    sent: simpy.Event  # all its packets are on their last links
    admitted: int
    unsent: int  # bytes
    flits_sent: int = 0
    under_way: int = 0  # packets
    finish: int = 0
    longest_wait: int = 0


@dataclass(eq=False, slots=True)
class Packet:
    message: Message
    number: int
    payload: int  # bytes
    flits: int
    since: int  # when it began to want its next link
    blocked_by: int = NONE  # the latest other row that it has waited for since then
    source: int = NONE  # the link in whose queue it starts
    hop: int = 0
    resources: set[int] = field(default_factory=set)  # those that it has booked
    stays: deque[Stay] = field(default_factory=deque)  # those whose ends are not known yet, oldest first
    behind: Packet | None = None  # the next in the buffer that its head is in


@dataclass(eq=False, slots=True)
class Input:
    """One lane of a link, as the switch of the router at its end sees it."""

    output: int = NONE  # the link that its latest packet took
    busy: int = 0  # until when that output competes for it
    others_busy: int = 0  # and until when any other does


@dataclass(eq=False, slots=True)
class Wire:
    """One lane of a resource."""

    free: int = 0
    row: int = NONE


@dataclass(eq=False, slots=True)
class Channel:
    link: int
    number: int
    wire: Wire
    input: Input
    room: int  # flits
    claimed: bool = False  # by a waiting packet that needs more room
    free: int = 0  # when the next packet may start
    row: int = NONE  # of the latest to start
    last: Packet | None = None  # in the buffer, unless its head has moved on
    front_free: int = 0  # when the next head may move on
    front_row: int = NONE  # of the latest that has


@dataclass(eq=False, slots=True)
class Stay:
    """A packet's time in a channel."""

    channel: Channel
    start: int
    tail: int  # when it has crossed the link, unless the head is held up
    flit_time: float


class Wormhole(SimPyModel):
    def __init__(self, links: LinkStates, observer: Observer, router: Router) -> None:
        super().__init__(links, observer)
        fabric = self.fabric
        self.router, self.buffer = router, router.buffer_on(fabric.bandwidth, fabric.latency)
        self.bandwidth: list[float] = fabric.bandwidth.tolist()
        self.latency: list[int] = fabric.latency.tolist()
        self.resource: list[int] = fabric.resource.tolist()
        self.capacity: list[float] = fabric.capacity.tolist()
        self.channels: dict[int, list[Channel]] = {}  # by link
        self.wires: dict[tuple[int, int], Wire] = defaultdict(Wire)  # by resource and lane
        # By link, the packets that start there. Only the first of them competes with through traffic.
        self.sources: dict[int, deque[Packet]] = defaultdict(deque)
        self.waiting: dict[int, list[tuple[Packet, Option]]] = defaultdict(list)  # by link
        self.wanted: dict[Packet, Sequence[Option]] = {}
        self.held: list[int] = [0] * len(self.capacity)  # by resource: the flits of the packets in its channels
        self.pending = 0  # events

    def transfer(self, op: Op, route: Route) -> Steps:
        message = Message(op, route, self.env.event(), self.now, op.amount)
        if not op.walk:  # its packets may spread over lanes, but a flow gets one lane's worth at most
            message.finish = self.now + super().unloaded_time(op, route) - op.extra_latency
        self.observer.on_queue(op)
        self._enqueue(self._next_packet(message, 0))
        yield message.sent
        self.observer.on_rate_change(op, message.finish + op.extra_latency)
        yield from self.wait(message.finish + op.extra_latency - self.now)

    def unloaded_time(self, op: Op, route: Route) -> int:
        links = np.minimum(route.bandwidths, op.max_rate), np.array(route.latencies)
        times = self.router.message_time(np.array(op.amount), np.array(op.efficiency), *links, self.buffer)
        return whole_ps(times.max()) + op.latency(route)

    def _flit_time(self, op: Op, link: int) -> float:
        return self.router.flit * 1e12 / min(self.bandwidth[link], op.max_rate)

    def _next_packet(self, message: Message, number: int) -> Packet:
        size = min(self.router.packet or message.unsent, message.unsent)
        message.unsent -= size
        message.under_way += 1
        return Packet(message, number, size, math.ceil(size / message.op.efficiency / self.router.flit), self.now)

    def _enqueue(self, packet: Packet) -> None:
        packet.source = self._options(packet)[0].link
        self.sources[packet.source].append(packet)
        if len(self.sources[packet.source]) == 1:
            self._at_router(packet, self.now, self._ask)

    def _options(self, packet: Packet) -> Sequence[Option]:
        walk, route, hop = packet.message.op.walk, packet.message.route, packet.hop
        if walk:
            options = walk.options
        else:
            channels = route.channels[hop] if route.channels else range(self.router.vcs)
            options = [Option(route.links[hop], ARRIVED if hop + 1 == len(route.links) else hop + 1, channels)]
        if hop == 0 and packet.flits > self.buffer:  # a source cannot begin a packet in the middle of another
            return [option._replace(channels=option.channels[-1:]) for option in options]
        return options

    def _ask(self, packet: Packet) -> None:
        """A head is at the front of its buffer."""
        options, walk = self._options(packet), packet.message.op.walk
        if walk and walk.selection == "ugal":
            options = [walk.select(options, self._backlog)]
        free = {option: channel for option in options if (channel := self._free_channel(packet, option))}
        if free:
            option = walk.select([one for one in options if one in free], self._backlog) if walk else options[0]
            self._grant(packet, option, free[option])
            return
        self.wanted[packet] = options
        for option in options:
            self.waiting[option.link].append((packet, option))

    def _backlog(self, resource: int) -> int:
        return whole_ps(self.held[resource] * (self.router.flit * 1e12 / self.capacity[resource]))

    def _free_channel(self, packet: Packet, option: Option) -> Channel | None:
        """Of several, one on the lane that is free first, then the emptiest, then the longest unused."""
        room, now = min(packet.flits, self.buffer), self.now
        allowed = (channel for channel in self._channels(option.link) if channel.number in option.channels)
        free = (channel for channel in allowed if channel.room >= room and not channel.claimed)
        return min(free, key=lambda channel: (max(channel.wire.free, now), -channel.room, channel.free), default=None)

    def _channels(self, link: int) -> list[Channel]:
        if link not in self.channels:
            lanes = [(self.wires[self.resource[link], lane], Input()) for lane in range(self.fabric.lanes[link])]
            numbers = range(self.router.vcs)
            self.channels[link] = [Channel(link, number, *lane, self.buffer) for lane in lanes for number in numbers]
        return self.channels[link]

    def _grant(self, packet: Packet, option: Option, channel: Channel) -> None:
        op, link, previous = packet.message.op, option.link, packet.stays[-1] if packet.stays else None
        start, flit_time = self._book_wire(packet, channel, previous), self._flit_time(op, link)
        tail = start + whole_ps(crossing_time(packet.flits, flit_time, self.latency[link], self.buffer))
        if previous:
            tail = max(tail, previous.tail + self.latency[previous.channel.link])
        self._note_wait(packet, link, start)
        if self.observer.link_bytes:
            sent = start + whole_ps(packet.flits * self._link_flit_time(link))
            self.observer.on_sending([link], start, sent, packet.payload)
        # The `gap` includes a flit time for the last credit, which a buffer that still has room does not wait for.
        handed_on = tail + whole_ps(max(self.router.gap - 1, 0) * self._link_flit_time(link))
        channel.room -= min(packet.flits, self.buffer)
        channel.free, channel.row = handed_on if previous else tail, op.row
        self.held[self.resource[link]] += packet.flits
        packet.stays.append(Stay(channel, start, tail, flit_time))
        packet.hop += 1
        if op.walk:
            op.walk.take(option)
        if previous:
            self._leave_buffer(packet, previous.channel, handed_on)
        else:
            self._leave_source(packet, start, flit_time)
        self._plan_releases(packet, option.next_state == ARRIVED)
        if option.next_state == ARRIVED:
            self._deliver(packet.message, tail + self.latency[link])
        else:
            self._enter_buffer(packet, channel, start + self.latency[link])

    def _link_flit_time(self, link: int) -> float:
        return self.router.flit * 1e12 / self.bandwidth[link]

    def _book_wire(self, packet: Packet, channel: Channel, previous: Stay | None) -> int:
        """Gives the packet's start on the link."""
        start, wire, resource = self.now, channel.wire, self.resource[channel.link]
        if channel.free > start:
            start = channel.free
            self._blame(packet, channel.row)
        if resource in packet.resources:  # a flow takes a resource once
            return start
        packet.resources.add(resource)
        if wire.free > start:
            start = wire.free
            self._blame(packet, wire.row)
        flit_time, efficiency = self._link_flit_time(channel.link), 1.0
        if previous:
            # The switch allocator wastes slots only on an input that feeds several outputs. This output counts as
            # one of them until the input's other channels could have had their turns.
            port = previous.channel.input
            if port.output != channel.link:
                port.output, port.others_busy = channel.link, port.busy
            turns = packet.flits + (self.router.vcs - 1) * min(packet.flits, self.buffer)
            port.busy = start + whole_ps(turns * flit_time)
            if port.others_busy > self.now:
                efficiency = self.router.efficiency
        wire.free, wire.row = start + whole_ps(packet.flits * flit_time / efficiency), packet.message.op.row
        return start

    def _blame(self, packet: Packet, row: int) -> None:
        if row != packet.message.op.row:
            packet.blocked_by = row

    def _note_wait(self, packet: Packet, link: int, start: int) -> None:
        message = packet.message
        if packet.blocked_by != NONE and start - packet.since > message.longest_wait:
            message.longest_wait = start - packet.since
            message.op.blocked_by, message.op.bottleneck = packet.blocked_by, link

    def _leave_source(self, packet: Packet, start: int, flit_time: float) -> None:
        """Let the next packet ask. The message's own next one joins the queue when its rate allows."""
        message, source = packet.message, self.sources[packet.source]
        if packet.number == 0:
            message.op.start = start
        source.popleft()
        if source:
            self._blame(source[0], message.op.row)
            self._at_router(source[0], self.now, self._ask)
        message.flits_sent += packet.flits
        if message.unsent:
            following = self._next_packet(message, packet.number + 1)
            following.since = max(message.admitted + whole_ps(message.flits_sent * flit_time), self.now)
            self._at_router(following, following.since, self._enqueue)
        else:
            due = message.admitted + whole_ps((message.flits_sent - packet.flits) * flit_time)
            self.observer.on_grant(message.op, max(start - due, 0))

    def _enter_buffer(self, packet: Packet, channel: Channel, arrival: int) -> None:
        packet.since, packet.blocked_by = arrival, NONE
        ahead, channel.last = channel.last, packet
        if ahead:
            ahead.behind = packet
        else:
            self._reach_front(packet, channel)

    def _leave_buffer(self, packet: Packet, channel: Channel, handed_on: int) -> None:
        channel.front_free, channel.front_row = handed_on, packet.message.op.row
        if packet.behind:
            self._reach_front(packet.behind, channel)
        else:
            channel.last = None
        packet.behind = None

    def _reach_front(self, packet: Packet, channel: Channel) -> None:
        if channel.front_free > packet.since:
            self._blame(packet, channel.front_row)
        self._at_router(packet, max(packet.since, channel.front_free), self._ask)

    def _plan_releases(self, packet: Packet, has_arrived: bool) -> None:
        """A channel's release is known once the buffers ahead of it can hold the whole packet."""
        stays = packet.stays
        while stays and (has_arrived or (len(stays) - 1) * self.buffer >= packet.flits):
            crossed = self._tail_crossing(packet)
            channel = stays.popleft().channel
            if stays:  # the next packet must not arrive before this one has left the buffer
                crossed = max(crossed, self._tail_crossing(packet) - self.latency[channel.link])
            time = max(crossed + whole_ps(self.router.gap * self._link_flit_time(channel.link)), self.now)
            timer = PriorityTimeout(self.env, time - self.now, self._finish_priority())
            self._on(timer, partial(self._release, channel, packet.flits, packet.message.op.row))

    def _tail_crossing(self, packet: Packet) -> int:
        """When the tail crosses the link of the oldest stay.

        While the head waits for a later link, the flits that do not fit in the buffers between stay behind. They move
        once the head has started and its credits have come back, a flit time for each link.
        """
        oldest, *later = packet.stays
        crossed, flits, credit_time, flit_time = oldest.tail, packet.flits, 0.0, oldest.flit_time
        for stay in later:
            flits, credit_time, flit_time = flits - self.buffer, credit_time + flit_time, stay.flit_time
            if flits <= 0:
                break
            rest = crossing_time(flits, flit_time, self.latency[stay.channel.link], self.buffer)
            crossed = max(crossed, stay.start + whole_ps(credit_time + rest))
        return crossed

    def _release(self, channel: Channel, flits: int, row: int) -> None:
        channel.room += min(flits, self.buffer)
        channel.claimed = False
        self.held[self.resource[channel.link]] -= flits
        for packet, option in list(self.waiting[channel.link]):
            if channel.number not in option.channels or packet not in self.wanted:
                continue
            if channel.room < min(packet.flits, self.buffer):
                channel.claimed = True
                return
            for other in self.wanted.pop(packet):
                self.waiting[other.link].remove((packet, other))
            self._blame(packet, row)
            self._grant(packet, option, channel)

    def _deliver(self, message: Message, time: int) -> None:
        message.finish = max(message.finish, time)
        message.under_way -= 1
        if not message.under_way:
            message.sent.succeed()

    def _at_router(self, packet: Packet, time: int, action: Callable[[Packet], None]) -> None:
        self._on(self.admission(packet.message.op, time - self.now, packet.number), partial(action, packet))

    def _on(self, event: simpy.Event, action: Callable[[], None]) -> None:
        """If packets wait and no event is left, nothing that is sent later can free them."""

        def act(_: simpy.Event) -> None:
            self.pending -= 1
            action()
            if self.wanted and not self.pending:
                raise deadlock_error(self.fabric, self.now, list(map(self._blocked, self.wanted)))

        self.pending += 1
        event.callbacks.append(act)

    def _blocked(self, packet: Packet) -> BlockedPacket:
        op = packet.message.op
        holds = [(stay.channel.link, stay.channel.number) for stay in packet.stays]
        wants = [(option.link, number) for option in self.wanted[packet] for number in option.channels]
        return BlockedPacket(op.row, packet.number, op.op_id, op.dst, holds, wants)


@SHARING_MODELS.register
def wormhole(
    flit: Quantity = 32,
    vcs: int = 8,
    buffer: int | None = None,
    packet: Quantity | None = None,
    allocator_efficiency: float = 0.85,
    gap: float = 2,
) -> SharingModel:
    """On-chip routers: packets take virtual channels and small buffers, with back-pressure.

    A link's `latency` is the whole delay of a hop, including the router's pipeline. See docs/reference/models.md.

    Parameters
    ----------
    flit : int or str
        Bytes in a flit. A packet is rounded up to whole flits.
    vcs : int
        Virtual channels on each lane of a link.
    buffer : int, optional
        Flits in a channel's buffer. By default the longest credit loop, and at least 8.
    packet : int or str, optional
        The most bytes in a packet. By default a message is one packet.
    allocator_efficiency : float
        The fraction of slots that the switch allocator fills, for an input that feeds several outputs.
    gap : float
        Flit times to pass a channel to the next packet.
    """
    router = Router(
        flit=_some_bytes("flit", flit),
        vcs=check_count("vcs", vcs, most=MAX_VIRTUAL_CHANNELS),
        buffer=None if buffer is None else check_count("buffer", buffer, most=DEEPEST_BUFFER),
        packet=None if packet is None else _some_bytes("packet", packet),
        efficiency=to_fraction(allocator_efficiency, "allocator_efficiency"),
        gap=to_weight(gap, "gap"),
    )
    return SharingModel(
        simpy=partial(Wormhole, router=router),
        queues=True,
        holds_path=False,
        stores_and_forwards=False,
        shares_bandwidth=False,
        routes_hop_by_hop=True,
        router=router,
        seconds_per_hop=45e-6,
    )


def _some_bytes(name: str, value: Quantity) -> int:
    if (size := to_bytes(value, name)) < 1:
        raise InputError(f"{name} must be at least one byte, not {shown(value)}")
    return size
