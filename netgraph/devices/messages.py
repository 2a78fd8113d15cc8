"""Messages between ranks: their tags, and the matching of arrived bytes to receives."""

from __future__ import annotations

import numbers
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, NamedTuple

from netgraph.devices.bus import MemBus
from netgraph.engine.interactive.events import Causes
from netgraph.engine.interactive.port import DevicePort
from netgraph.engine.results.run import Run
from netgraph.errors import InputError, check_count, check_flag, shown
from netgraph.text import counted
from netgraph.trace.result import Source


@dataclass(frozen=True)
class FlowTag:
    """Labels for a message, which reach its sender, its receiver and the trace. They do not affect time.

    Parameters
    ----------
    channel, chunk : int
        The collective's channel and chunk that it belongs to. Here and below, -1 means unset.
    flow_id, child_flow_id : int
        The caller's own number for the flow, and for the one that follows from it.
    sender, receiver : int
        Ranks.
    flow_size : int
        Bytes.
    tag_id : int
        The message's tag, if `send` is given none.
    follow_on_flows : sequence of int
        The numbers of the flows that wait for this one.
    nvls : bool
        Whether it is part of a reduction in an NVSwitch.

    Examples
    --------
    >>> net = ng.Network(simpy.Environment(), ng.topologies.ring(4))
    >>> sent = ng.devices.Endpoint(net, 0).send(1, "1 kB", flow_tag=ng.devices.FlowTag(chunk=3))
    >>> net.env.run(ng.devices.Endpoint(net, 1).recv(0, "1 kB")).flow_tag.chunk
    3
    """

    channel: int = -1
    chunk: int = -1
    flow_id: int = -1
    child_flow_id: int = -1
    sender: int = -1
    receiver: int = -1
    flow_size: int = -1
    tag_id: int = -1
    follow_on_flows: Sequence[int] = ()
    nvls: bool = False

    def __post_init__(self) -> None:
        for name in _NUMBERS:
            object.__setattr__(self, name, check_count(name, getattr(self, name), -1))
        flows: Any = self.follow_on_flows
        if isinstance(flows, str | numbers.Number):
            raise InputError(f"follow_on_flows must be a list of flow ids, not {shown(flows)}")
        object.__setattr__(self, "follow_on_flows", tuple(check_count("a follow-on flow", one, 0) for one in flows))
        object.__setattr__(self, "nvls", check_flag("nvls", self.nvls))


_NUMBERS = [one.name for one in fields(FlowTag) if one.type == "int"]


class Message(NamedTuple):
    """The value of an endpoint's send or receive.

    Parameters
    ----------
    src, dst : int
        Ranks.
    size : int
        Bytes.
    tag : int
        What the send and the receive were matched by.
    flow_tag : FlowTag
        For a receive, that of the message which gave its last byte.

    Examples
    --------
    >>> net = ng.Network(simpy.Environment(), ng.topologies.ring(4))
    >>> net.env.run(ng.devices.Endpoint(net, 0).send(1, "1 kB", tag=7))
    Message(src=0, dst=1, size=1000, tag=7, flow_tag=FlowTag(...))
    """

    src: int
    dst: int
    size: int
    tag: int
    flow_tag: FlowTag


@dataclass(eq=False)
class _PostedReceive:
    size: int
    missing: int
    complete: Callable[[FlowTag, Causes], None]


@dataclass
class Channel:
    """All that has one (source, destination, tag). It counts bytes, not messages."""

    receives: deque[_PostedReceive] = field(default_factory=deque)
    unclaimed: deque[tuple[int, FlowTag]] = field(default_factory=deque)
    sends: deque[Callable[[], None]] = field(default_factory=deque)  # serialised; the first is under way


class Messaging:
    """What the endpoints of one network share."""

    def __init__(self, net: DevicePort) -> None:
        self.net = net
        self.channels: dict[tuple[Hashable, int, int, int], Channel] = defaultdict(Channel)  # by context, nodes, tag
        self.buses: dict[int, MemBus] = {}  # by node
        self.sent: dict[int, int] = defaultdict(int)  # bytes, by node
        self.received: dict[int, int] = defaultdict(int)
        self.tags: dict[int, tuple[int, FlowTag]] = {}  # by op
        net.recorders.append(self.record)

    def post(
        self, channel: Channel, size: int, complete: Callable[[FlowTag, Causes], None], describe: Callable[[int], str]
    ) -> None:
        """Add a receive. `describe` is given the bytes it has, should the rest never come."""
        receive = _PostedReceive(size, size, complete)
        channel.receives.append(receive)
        self._match(channel, self.net.causes())
        if receive.missing:
            self.net.stalls.add(receive, lambda: describe(size - receive.missing))

    def deliver(self, channel: Channel, size: int, flow_tag: FlowTag, causes: Causes) -> None:
        channel.unclaimed.append((size, flow_tag))
        self._match(channel, causes)

    def _match(self, channel: Channel, causes: Causes) -> None:
        while channel.receives and channel.unclaimed:
            receive, (size, flow_tag) = channel.receives[0], channel.unclaimed.popleft()
            if size > receive.missing:
                channel.unclaimed.appendleft((size - receive.missing, flow_tag))
            receive.missing = max(receive.missing - size, 0)
            if not receive.missing:
                self.net.stalls.remove(channel.receives.popleft())
                receive.complete(flow_tag, causes)

    def record(self, net: DevicePort, run: Run, sources: dict[str, Source]) -> None:
        if not self.tags:
            return
        sources["flows"] = partial(_tagged_flows, sources["flows"], dict(self.tags))
        names = net.fabric.names
        nodes = sorted({*self.sent, *self.received})
        traffic = {names[n]: {"bytes_sent": self.sent[n], "bytes_received": self.received[n]} for n in nodes}
        run.annotations.reporters[self] = lambda _, summary: summary.update(endpoints=traffic)
        if unclaimed := sum(size for channel in self.channels.values() for size, _ in channel.unclaimed):
            run.annotations.note(f"{counted(unclaimed, 'byte')} reached endpoints that posted no receive for them.")


def messaging_of(net: DevicePort) -> Messaging:
    if Messaging not in net.device_state:
        net.device_state[Messaging] = Messaging(net)
    return net.device_state[Messaging]


def _tagged_flows(flows: Source, tags: dict[int, tuple[int, FlowTag]], _: Any) -> Any:
    """The flows, with each message's tags as columns. They are null for other traffic."""
    import pyarrow as pa

    kinds = dict.fromkeys(_NUMBERS, pa.int64())
    kinds |= {"follow_on_flows": pa.list_(pa.field("element", pa.int64())), "nvls": pa.bool_()}
    del kinds["tag_id"]  # it is the tag
    for batch in flows(None):
        found = [tags.get(op) for op in batch["op_id"].to_pylist()]
        batch = batch.append_column("tag", pa.array([one[0] if one else None for one in found], pa.int64()))
        for name, kind in kinds.items():
            values = [getattr(one[1], name) if one else None for one in found]
            batch = batch.append_column(name, pa.array(values, kind))
        yield batch
