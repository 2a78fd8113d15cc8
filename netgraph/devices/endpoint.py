"""One rank's network interface, after ASTRA-sim's."""

from collections.abc import Callable, Hashable
from decimal import Decimal
from functools import partial
from typing import Any

import numpy as np
import simpy

from netgraph.aliases import Nodes
from netgraph.devices.bus import MemBus
from netgraph.devices.messages import Channel, FlowTag, Message, messaging_of
from netgraph.engine.interactive.events import Causes, OpEvent, causes_of
from netgraph.engine.interactive.network import Network
from netgraph.errors import InputError, check_choice, check_count, check_flag, shown
from netgraph.ops.columns import DEFAULT_STEP, NONE
from netgraph.text import counted
from netgraph.units import PS_PER_S, Quantity, to_bytes, to_ps, to_seconds

SEND_LATENCY = "6 us"
BACKENDS = ("unspecified", "analytical", "garnet", "ns3")

_RENDEZVOUS_BYTES = 8192
_RENDEZVOUS_TAG = 500_000_000
_FS_PER_UNIT = {"s": 10**15, "ms": 10**12, "us": 10**9, "ns": 10**6, "ps": 10**3, "fs": 1}
_UNSET = FlowTag()


class Endpoint:
    """One rank's network interface, for SimPy processes that send and receive tagged messages.

    Parameters
    ----------
    net : Network
        The network that carries its messages.
    rank : int
        Its position in `ranks`.
    ranks : list of nodes, optional
        By default all the compute nodes.
    bus : MemBus, optional
        Each message crosses it `npu_to_nic` before its flow, and `nic_to_npu` after it. A message to oneself uses no
        bus.
    send_latency : float or str
        Seconds from a send to the start of its flow, or text with a unit. The trace has it as `delay_ns`.
    rendezvous : bool
        Data leaves only once the receiver has asked for it. A receive asks by sending 8192 bytes from NIC to NIC, on
        its tag + 500,000,000.
    serialise : bool
        Only one send at a time is under way to each destination and tag.
    backend : {"unspecified", "analytical", "garnet", "ns3"}
        What the attribute of that name reports, as in ASTRA-sim. It does not affect time.
    step : str
        The label of its flows in the trace.

    Attributes
    ----------
    rank, size : int
        Its position among the `ranks`, and their number.
    node
        Its label in the topology.
    backend : str
        As given.

    Notes
    -----
    Unlike SimAI's, an endpoint queues any number of sends and receives on one tag, keeps every flow tag, and calls
    back for empty messages.

    Examples
    --------
    The message takes 6 us to leave the host, and 1 us on the link.

    >>> net = ng.Network(simpy.Environment(), ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
    >>> first, second = ng.devices.Endpoint(net, 0), ng.devices.Endpoint(net, 1)
    >>> sent = first.send(1, "1 kB")
    >>> message = net.env.run(second.recv(0, "1 kB"))
    >>> second.now("us")
    7.0
    """

    def __init__(
        self,
        net: Network,
        rank: int,
        *,
        ranks: Nodes | None = None,
        bus: MemBus | None = None,
        send_latency: Quantity = SEND_LATENCY,
        rendezvous: bool = False,
        serialise: bool = False,
        backend: str = "unspecified",
        step: str = DEFAULT_STEP,
    ) -> None:
        if not isinstance(net, Network):
            raise InputError(f"an Endpoint needs a Network and then a rank, not {shown(net)}")
        if bus is not None and (not isinstance(bus, MemBus) or bus.env is not net.env):
            raise InputError(f"bus must be a MemBus on the network's own clock, not {shown(bus)}")
        self.net, self.env, self.step = net, net.env, step
        self.backend = check_choice("backend", backend, BACKENDS)
        self.memory: Any = None
        self.context: Hashable = None  # messages match only within one
        self._nodes = net.fabric.ranks if ranks is None else net.fabric.group(ranks)
        self._messaging, self._bus = messaging_of(net), bus
        self._send_latency = to_ps(send_latency, "send_latency")
        self._rendezvous, self._serialise = check_flag("rendezvous", rendezvous), check_flag("serialise", serialise)
        self._node = NONE
        self.rank = rank

    @property
    def rank(self) -> int:
        """Setting it moves the endpoint, and its bus, to that rank's node."""
        return self._rank

    @rank.setter
    def rank(self, rank: int) -> None:
        self._rank = self._checked("rank", rank)
        previous, self._node = self._node, int(self._nodes[self._rank])
        if self._bus:
            if self._messaging.buses.get(previous) is self._bus:
                del self._messaging.buses[previous]
            self._messaging.buses[self._node], self._bus.attached_to = self._bus, (self.net, self._node)

    @property
    def size(self) -> int:
        """How many ranks there are."""
        return len(self._nodes)

    @property
    def node(self) -> Hashable:
        """The label of its node."""
        return self.net.fabric.labels[self._node]

    @property
    def bus(self) -> MemBus | None:
        return self._bus

    def now(self, unit: str = "ns") -> float:
        """The time on the network's clock.

        Parameters
        ----------
        unit : {"s", "ms", "us", "ns", "ps", "fs"}
            The unit of the result.

        Examples
        --------
        >>> endpoint = ng.devices.Endpoint(ng.Network(simpy.Environment(), ng.topologies.ring(4)), 0)
        >>> endpoint.env.run(endpoint.schedule("2 us"))
        >>> endpoint.now()
        2000.0
        """
        return self.env.now * 1000 / _FS_PER_UNIT[check_choice("unit", unit, _FS_PER_UNIT)]

    def resolution(self, unit: str = "ns") -> float:
        """The clock's tick, which is 1 ps.

        Parameters
        ----------
        unit : {"s", "ms", "us", "ns", "ps", "fs"}
            The unit of the result.

        Examples
        --------
        >>> endpoint = ng.devices.Endpoint(ng.Network(simpy.Environment(), ng.topologies.ring(4)), 0)
        >>> endpoint.resolution("ns")
        0.001
        """
        return 1000 / _FS_PER_UNIT[check_choice("unit", unit, _FS_PER_UNIT)]

    def schedule(self, delay: Quantity, callback: Callable[[], object] | None = None) -> simpy.Event:
        """Call a function after a delay, and return the event that does so.

        Callbacks run in order of time, and then of scheduling. None runs inside this call.

        Parameters
        ----------
        delay : float or str
            Seconds, or text with a unit. It is rounded down to whole picoseconds.
        callback : callable, optional
            It takes no arguments.

        Examples
        --------
        >>> endpoint = ng.devices.Endpoint(ng.Network(simpy.Environment(), ng.topologies.ring(4)), 0)
        >>> endpoint.env.run(endpoint.schedule("5 ns", lambda: print(endpoint.now())))
        5.0
        """
        event = self.env.timeout(int(Decimal(f"{to_seconds(delay, 'delay'):.15g}") * PS_PER_S))
        return self._with_callback(event, (lambda _: callback()) if callable(callback) else callback)

    def send(
        self,
        dst: int,
        size: Quantity,
        tag: int | None = None,
        flow_tag: FlowTag | None = None,
        callback: Callable[[Message], object] | None = None,
        *,
        processed: bool = False,
    ) -> simpy.Event:
        """Send to a rank. Returns an event that fires, with a `Message`, when the last byte has left.

        Parameters
        ----------
        dst : int
            The rank that receives.
        size : int or str
            Bytes, or text with a unit. An empty message counts as one byte.
        tag : int, optional
            What the receive must name. By default the flow tag's `tag_id`, or else 0.
        flow_tag : FlowTag, optional
            Labels for the receiver and the trace.
        callback : callable, optional
            It is called with the `Message` when the event fires.
        processed : bool
            The receiver's bus reduces the message.

        Examples
        --------
        >>> net = ng.Network(simpy.Environment(), ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
        >>> endpoint = ng.devices.Endpoint(net, 0, send_latency="2 us")
        >>> message = net.env.run(endpoint.send(1, "3 kB"))
        >>> endpoint.now("us")
        5.0
        """
        if flow_tag is not None and not isinstance(flow_tag, FlowTag):
            raise InputError(f"flow_tag must be a FlowTag, not {shown(flow_tag)}")
        flow_tag = flow_tag or _UNSET
        tag = self._tag(max(flow_tag.tag_id, 0) if tag is None else tag)
        if flow_tag.tag_id not in (-1, tag):
            raise InputError(f"a message has one tag, but its tag is {tag} and its flow tag's is {flow_tag.tag_id}")
        message = Message(self._rank, self._checked("dst", dst), max(to_bytes(size), 1), tag, flow_tag)
        done = self._with_callback(self.env.event(), callback)
        enqueue = partial(self._enqueue, message, check_flag("processed", processed), lambda: done.succeed(message))
        if not self._rendezvous:
            enqueue(self.net.causes())
            return done
        self._messaging.post(
            self._channel(message.dst, message.src, tag + _RENDEZVOUS_TAG),
            _RENDEZVOUS_BYTES,
            lambda _, causes: enqueue(causes),
            lambda _: (
                f"{self._name_of(message.src)} waits for {self._name_of(message.dst)} to post a receive for its "
                f"rendezvous send of {counted(message.size, 'byte')} with tag {tag}"
            ),
        )
        return done

    def recv(
        self, src: int, size: Quantity, tag: int = 0, callback: Callable[[Message], object] | None = None
    ) -> simpy.Event:
        """Receive from a rank. Returns an event that fires, with a `Message`, when enough bytes have arrived.

        Parameters
        ----------
        src : int
            The rank that sends.
        size : int or str
            Bytes, or text with a unit. They may come in several messages, and a surplus serves later receives.
        tag : int
            Only messages with this tag count.
        callback : callable, optional
            It is called with the `Message` when the event fires.

        Examples
        --------
        >>> net = ng.Network(simpy.Environment(), ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
        >>> first, second = ng.devices.Endpoint(net, 0), ng.devices.Endpoint(net, 1)
        >>> halves = first.send(1, "1 kB", tag=7), first.send(1, "1 kB", tag=7)
        >>> net.env.run(second.recv(0, "2 kB", tag=7)).size
        2000
        """
        src, dst, size, tag = self._checked("src", src), self._rank, max(to_bytes(size), 1), self._tag(tag)
        done, channel = OpEvent(self.env), self._channel(src, dst, tag)
        self._with_callback(done, callback)

        def complete(flow_tag: FlowTag, causes: Causes) -> None:
            done.causes = causes
            done.succeed(Message(src, dst, size, tag, flow_tag))

        def describe(has: int) -> str:
            others = self._unclaimed(src, dst)
            return (
                f"{self._name_of(dst)} waits for {counted(size, 'byte')} from {self._name_of(src)} with tag {tag}, "
                f"and has {has:,}{f' (unclaimed from that rank: {others})' if others else ''}"
            )

        post = partial(self._messaging.post, channel, size, complete, describe)
        if self._rendezvous:
            request = Message(dst, src, _RENDEZVOUS_BYTES, tag + _RENDEZVOUS_TAG, _UNSET)
            self._start_flow(request, None, post, self.net.causes())
        else:
            post()
        return done

    def bandwidth(self, dimension: int) -> float:
        """Bytes per second on its slowest link along one axis of the topology, or -1 if that is unknown.

        Parameters
        ----------
        dimension : int
            From 0: an axis of a grid, an ASTRA-sim dimension, or scale-up and then scale-out in a cluster.

        Examples
        --------
        >>> net = ng.Network(simpy.Environment(), ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
        >>> endpoint = ng.devices.Endpoint(net, 0)
        >>> endpoint.bandwidth(0), endpoint.bandwidth(1)
        (1000000000.0, -1.0)
        """
        fabric, dimension = self.net.fabric, check_count("dimension", dimension, 0)
        classes = {0: ["dim0", "scale_up"], 1: ["dim1", "scale_out"]}.get(dimension, [f"dim{dimension}"])
        here, rates = fabric.coords[self._node], []
        for link in range(fabric.out_links[self._node], fabric.out_links[self._node + 1]):
            there = fabric.coords[fabric.link_dst[link]]
            along = fabric.link_class[link] in classes
            if here and there and len(here) == len(there) and fabric.kinds[fabric.link_dst[link]] == "compute":
                along |= np.flatnonzero(np.subtract(here, there)).tolist() == [dimension]
            if along:
                rates.append(float(fabric.bandwidth[link]))
        return min(rates, default=-1.0)

    def init(self, memory: object = None) -> None:
        """Keep a memory model for the rank's own code to use. It does not affect time.

        Parameters
        ----------
        memory : object, optional
            It becomes the attribute `memory`.

        Examples
        --------
        >>> endpoint = ng.devices.Endpoint(ng.Network(simpy.Environment(), ng.topologies.ring(4)), 0)
        >>> endpoint.init({"capacity": 1024})
        >>> endpoint.memory["capacity"]
        1024
        """
        self.memory = memory

    def finish(self) -> dict[str, int]:
        """The bytes that this rank has sent, and that have reached it. They are also passed to `report`.

        Examples
        --------
        >>> endpoint = ng.devices.Endpoint(ng.Network(simpy.Environment(), ng.topologies.ring(4)), 0)
        >>> message = endpoint.env.run(endpoint.send(1, "1 kB"))
        >>> endpoint.finish()
        {'rank': 0, 'bytes_sent': 1000, 'bytes_received': 0}
        """
        sent, received = (totals.get(self._node, 0) for totals in (self._messaging.sent, self._messaging.received))
        figures = {"rank": self._rank, "bytes_sent": sent, "bytes_received": received}
        self.report(figures)
        return figures

    def report(self, figures: dict[str, int]) -> None:
        """Called by `finish`. It does nothing unless a subclass overrides it.

        Parameters
        ----------
        figures : dict
            `rank`, `bytes_sent` and `bytes_received`.

        Examples
        --------
        >>> class Verbose(ng.devices.Endpoint):
        ...     def report(self, figures):
        ...         print("rank", figures["rank"], "is done")
        >>> figures = Verbose(ng.Network(simpy.Environment(), ng.topologies.ring(4)), 2).finish()
        rank 2 is done
        """

    def _enqueue(self, message: Message, processed: bool, departed: Callable[[], Any], causes: Causes) -> None:
        if not self._serialise:
            self._send_now(message, processed, departed, causes)
            return
        sends = self._channel(message.src, message.dst, message.tag).sends

        def next_in_turn() -> None:
            departed()
            sends.popleft()
            if sends:
                sends[0]()

        sends.append(partial(self._send_now, message, processed, next_in_turn, causes))
        if len(sends) == 1:
            sends[0]()

    def _send_now(self, message: Message, processed: bool, departed: Callable[[], Any], causes: Causes) -> None:
        start = partial(self._start_flow, message, processed, departed)
        if self._bus is None or message.src == message.dst:
            start(causes)
        else:
            node = int(self._nodes[message.src])
            self._cross_bus(node, partial(self._bus.traced_transfer, "npu_to_nic", message.size, False), start, causes)

    def _start_flow(
        self, message: Message, processed: bool | None, departed: Callable[[], Any], causes: Causes
    ) -> None:
        """`processed` is None for a rendezvous request, which goes no further than the NIC."""
        messaging, (src, dst) = self._messaging, self._nodes[[message.src, message.dst]].tolist()
        flow = self.net.transfer(src, dst, message.size, self.step, causes, self._send_latency, departed)
        messaging.tags[flow.op_id] = message.tag, message.flow_tag
        messaging.sent[src] += message.size

        def hand_over(causes: Causes) -> None:
            messaging.received[dst] += message.size
            channel = self._channel(message.src, message.dst, message.tag)
            messaging.deliver(channel, message.size, message.flow_tag, causes)

        def arrive(_: simpy.Event) -> None:
            if processed is None or src == dst or dst not in messaging.buses:
                hand_over(causes_of(flow))
            else:
                transfer = partial(messaging.buses[dst].traced_transfer, "nic_to_npu", message.size, processed)
                self._cross_bus(dst, transfer, hand_over, causes_of(flow))

        flow.callbacks.append(arrive)

    def _cross_bus(
        self, node: int, transfer: Callable[[int, int], simpy.Event], then: Callable[[Causes], None], causes: Causes
    ) -> None:
        crossing = self.net.trace_activity(node, partial(transfer, node), self.step, causes)
        crossing.callbacks.append(lambda _: then(causes_of(crossing)))

    def _with_callback(self, event: simpy.Event, callback: Callable[[Any], object] | None) -> simpy.Event:
        if callback is None:
            return event
        if not callable(callback):
            raise InputError(f"callback must be a function, not {shown(callback)}")

        def call(_: simpy.Event) -> None:
            self.net.woken_by = event
            try:
                callback(event.value)
            finally:
                self.net.woken_by = None

        event.callbacks.append(call)
        return event

    def _channel(self, src: int, dst: int, tag: int) -> Channel:
        return self._messaging.channels[self.context, int(self._nodes[src]), int(self._nodes[dst]), tag]

    def _unclaimed(self, src: int, dst: int) -> str:
        """Bytes that came under other tags, which is the usual mistake."""
        pair = self.context, int(self._nodes[src]), int(self._nodes[dst])
        waiting = [(key[3], channel.unclaimed) for key, channel in self._messaging.channels.items() if key[:3] == pair]
        found = [f"{counted(sum(size for size, _ in sizes), 'byte')} with tag {tag}" for tag, sizes in waiting if sizes]
        return ", ".join(found[:3])

    def _name_of(self, rank: int) -> str:
        name = self.net.fabric.names[self._nodes[rank]]
        return f"rank {rank}" if name == str(rank) else f"rank {rank} (node {name})"

    def _checked(self, name: str, rank: int) -> int:
        if check_count(name, rank, 0) >= self.size:
            raise InputError(f"{name} must be a rank from 0 to {self.size - 1}, not {shown(rank)}")
        return int(rank)

    def _tag(self, tag: int) -> int:
        if self._rendezvous and check_count("tag", tag, 0) >= _RENDEZVOUS_TAG:
            raise InputError(f"rendezvous keeps tags from {_RENDEZVOUS_TAG:,} up for itself, so tag cannot be {tag}")
        return check_count("tag", tag, 0)
