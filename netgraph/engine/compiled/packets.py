"""The arrays of `wormhole`: twins of the SimPy model's records, in pools, and a heap of their events."""

from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import Array, offsets_of
from netgraph.engine.compiled.event_queue import NEVER, before
from netgraph.engine.compiled.jit import inline, record, unsigned
from netgraph.engine.models.deadlock import BlockedPacket
from netgraph.engine.models.router import Router
from netgraph.engine.plan import Plan
from netgraph.limits import require_memory
from netgraph.ops.columns import NONE
from netgraph.routing.channel_classes import HopClasses

MESSAGE = record(
    admitted="i8", unsent="i8", flits_sent="i8", finish="i8", longest_wait="i8", under_way="i4", repeats="?"
)
# In each pool, `next` also links the free records. A packet's `next` is the one behind it at its source or in a buffer.
PACKET = record(
    payload="i8",
    flits="i8",
    since="i8",
    row="i4",
    number="i4",
    blocked_by="i4",
    source="i4",  # NONE until it joins the queue
    hop="i4",
    stays="i4",
    oldest_stay="i4",
    newest_stay="i4",
    waiter="i4",
    next="i4",
)
# Once its release is planned, a stay has that time and its priority, and `next` is the next that is put off.
STAY = record(
    start="i8",
    tail="i8",
    flit_time="f8",
    flits="i8",
    release="i8",
    priority="i8",
    channel="i4",
    link="i4",
    row="i4",
    next="i4",
)
# One option of a waiting packet, in its link's queue. `sibling` is the packet's next option.
WAITER = record(packet="i4", option="i8", link="i4", low="u1", high="u1", sibling="i4", previous="i4", next="i4")
CHANNEL = record(room="i8", free="i8", front_free="i8", row="i4", front_row="i4", last="i4", claimed="?")
INPUT = record(busy="i8", others_busy="i8", output="i4")
PORT = record(
    flit_time="f8", first_input="i4", first_waiter="i4", last_waiter="i4", first_packet="i4", last_packet="i4"
)
EVENT = record(time="i8", priority="i8", item="i8")

PACKETS, STAYS, WAITERS = range(3)  # the pools
POOL = record(first_free="i8", ever_used="i8", in_use="i8")

_FIRST_ROOM = 1 << 16  # only pages that are used take memory
_RING = 1 << 12


class Routers(NamedTuple):
    flit: int
    vcs: int
    buffer: int
    packet: int
    efficiency: float
    gap: float
    hop_channels: Array  # by hop of a route: its first channel and the one after its last. Empty if any will do
    option_channels: Array  # the same, by option
    ports: Array  # by link
    inputs: Array  # by link and lane
    channels: Array  # by input and number
    held: Array  # by resource
    put_off: Array  # by resource, the first stay whose release has no event
    last_release: Array  # the latest time of any such
    messages: Array  # by row
    pools: Array
    packets: Array
    stays: Array
    waiters: Array
    events: Array  # a heap
    event_count: Array
    prompt_events: Array  # a ring, of heads that met no delay and so come in order
    ring_ends: Array  # the counts of those taken from it, and put in


def new_routers(plan: Plan, router: Router) -> Routers:
    fabric, lanes = plan.fabric, int(plan.fabric.lanes.sum())
    buffer = router.buffer_on(fabric.bandwidth, fabric.latency)
    require_memory(lanes * router.vcs * CHANNEL.itemsize, f"{lanes * router.vcs:,} virtual channels", "lower `vcs`")
    ports, inputs = np.empty(len(fabric.bandwidth), PORT), np.zeros(lanes, INPUT)
    ports["flit_time"], ports["first_input"] = router.flit * 1e12 / fabric.bandwidth, offsets_of(fabric.lanes)[:-1]
    channels = np.zeros(lanes * router.vcs, CHANNEL)
    channels["room"], channels["last"], inputs["output"] = buffer, NONE, NONE
    ports["first_waiter"] = ports["first_packet"] = NONE
    pools = np.zeros(3, POOL)
    pools["first_free"] = NONE

    def channels_of(classes: HopClasses | None) -> Array:
        return classes.channels(router.vcs) if classes else np.empty((0, 2), np.uint8)

    return Routers(
        router.flit,
        router.vcs,
        buffer,
        router.packet or 2**63 - 1,
        float(router.efficiency),
        float(router.gap),
        channels_of(plan.classes),
        channels_of(plan.next_hops and plan.next_hops.classes),
        ports,
        inputs,
        channels,
        np.zeros(len(fabric.resource_link), np.int64),
        np.full(len(fabric.resource_link), NONE, np.int32),
        np.zeros(1, np.int64),
        np.zeros(plan.after.rows, MESSAGE),
        pools,
        np.empty(_FIRST_ROOM, PACKET),
        np.empty(_FIRST_ROOM, STAY),
        np.empty(_FIRST_ROOM, WAITER),
        np.empty(_FIRST_ROOM, EVENT),
        np.zeros(1, np.int64),
        np.empty(_RING, EVENT),
        np.zeros(2, np.int64),
    )


def grown(routers: Routers) -> Routers:
    """The same state with twice the room in its pools."""
    arrays = {name: getattr(routers, name) for name in ("packets", "stays", "waiters", "events")}
    larger: dict[str, Any] = {name: np.empty(2 * len(array), array.dtype) for name, array in arrays.items()}
    for name, used in zip(arrays, [*routers.pools["ever_used"], routers.event_count[0]], strict=True):
        larger[name][:used] = arrays[name][:used]
    return routers._replace(**larger)


def blocked_packets(plan: Plan, routers: Routers) -> list[BlockedPacket]:
    def chain(pool: Array, index: int, link: str) -> list[Any]:
        found = []
        while index != NONE:
            found.append(pool[index])
            index = pool[index][link]
        return found

    waiters = [waiter for first in routers.ports["first_waiter"] for waiter in chain(routers.waiters, first, "next")]
    blocked = []
    for packet in routers.packets[sorted({waiter["packet"] for waiter in waiters})]:
        stays = chain(routers.stays, packet["oldest_stay"], "next") if packet["stays"] else []
        holds = [(int(stay["link"]), int(stay["channel"] % routers.vcs)) for stay in stays]
        options = reversed(chain(routers.waiters, packet["waiter"], "sibling"))
        wants = [(int(one["link"]), number) for one in options for number in range(one["low"], one["high"])]
        row, op_id = int(packet["row"]), int(plan.op_ids(packet["row"]))
        blocked.append(BlockedPacket(row, int(packet["number"]), op_id, int(plan.rows["dst"][row]), holds, wants))
    return blocked


@inline
def has_room(routers: Routers, options: int) -> bool:
    """Whether the pools can take one more event, which may let every waiting packet go on."""
    pools = routers.pools
    return pools[PACKETS].in_use + pools[STAYS].in_use + 2 * pools[WAITERS].in_use + options + 4 <= len(routers.events)


@inline
def allocate(pool: Any, records: Array) -> int:
    pool.in_use += 1
    index = pool.first_free
    if index == NONE:
        pool.ever_used += 1
        return unsigned(pool.ever_used - 1)
    pool.first_free = records[unsigned(index)].next
    return unsigned(index)


@inline
def free(pool: Any, records: Array, index: int) -> None:
    pool.in_use -= 1
    records[index].next, pool.first_free = pool.first_free, index


@inline
def schedule(routers: Routers, time: int, priority: int, item: int) -> None:
    events, hole = routers.events, unsigned(routers.event_count[0])
    routers.event_count[0] += 1
    while hole:
        parent = events[unsigned((hole - 1) >> 1)]
        if before(parent.time, parent.priority, time, priority):
            break
        _put(events[hole], parent.time, parent.priority, parent.item)
        hole = unsigned((hole - 1) >> 1)
    _put(events[hole], time, priority, item)


@inline
def schedule_in_order(routers: Routers, time: int, priority: int, item: int) -> bool:
    """Spare the heap an event that comes after all those in the ring. Gives whether it did."""
    first, end = routers.ring_ends[0], routers.ring_ends[1]
    last = routers.prompt_events[(end - 1) & (_RING - 1)]
    if end - first == _RING or (end > first and before(time, priority, last.time, last.priority)):
        return False
    _put(routers.prompt_events[end & (_RING - 1)], time, priority, item)
    routers.ring_ends[1] += 1
    return True


@inline
def next_event(routers: Routers) -> tuple[int, int, int, bool]:
    """Its time (NEVER if there is none), priority and item, and whether it is in the ring."""
    time, priority, item = NEVER, 0, 0
    if routers.event_count[0]:
        time, priority, item = routers.events[0].time, routers.events[0].priority, unsigned(routers.events[0].item)
    first = routers.prompt_events[routers.ring_ends[0] & (_RING - 1)]
    if routers.ring_ends[0] < routers.ring_ends[1] and before(first.time, first.priority, time, priority):
        return first.time, first.priority, unsigned(first.item), True
    return time, priority, item, False


@inline
def drop_event(routers: Routers, in_ring: bool) -> None:
    if in_ring:
        routers.ring_ends[0] += 1
        return
    routers.event_count[0] -= 1
    events, size, hole = routers.events, unsigned(routers.event_count[0]), 0
    time, priority, item = events[size].time, events[size].priority, events[size].item
    while 2 * hole + 1 < size:
        left, right = events[unsigned(2 * hole + 1)], events[unsigned(2 * hole + 2)]
        index = unsigned(2 * hole + 1 + before(right.time, right.priority, left.time, left.priority))
        child = events[index]
        if not before(child.time, child.priority, time, priority):
            break
        _put(events[hole], child.time, child.priority, child.item)
        hole = index
    _put(events[hole], time, priority, item)


@inline
def _put(event: Any, time: int, priority: int, item: int) -> None:
    event.time, event.priority, event.item = time, priority, item
