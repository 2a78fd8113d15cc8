"""What a sharing model is: a record of its traits, and a class that moves transfers in SimPy."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import simpy

from netgraph.engine.clock import ADMIT, FINISH, PACKET_BITS, PriorityTimeout, duration
from netgraph.engine.link_states import LinkStates
from netgraph.engine.models.lanes import Grant, LaneRequest, Lanes
from netgraph.engine.models.router import Router
from netgraph.engine.models.transport import Transport
from netgraph.engine.observer import Observer
from netgraph.engine.op import Op, Route
from netgraph.engine.stalls import bytes_to_resend
from netgraph.limits import MAX_TIME_PS
from netgraph.registry import Registry

Steps: TypeAlias = Generator[simpy.Event, Any, None]


@dataclass(frozen=True, kw_only=True)
class SharingModel:
    """All that is known of a model outside its own two files. Its kernel is the file of its name in `compiled/`."""

    simpy: Callable[[LinkStates, Observer], SimPyModel]
    queues: bool  # flows wait their turn for links
    holds_path: bool  # a flow takes all its links at once, and keeps them until its last byte has arrived
    stores_and_forwards: bool  # a flow crosses one link whole before it starts on the next
    shares_bandwidth: bool  # flows on one link go on together, more slowly, by their weights and priorities
    routes_hop_by_hop: bool = False  # a hop-by-hop policy decides at each node, and not when the flow is ready
    router: Router | None = None  # if links have virtual channels with finite buffers
    transport: Transport = field(default_factory=Transport)
    tolerance: float = 0.0  # the share by which times may be off, for rates that are solved less often
    # Measured seconds in SimPy, by which `auto` picks the quicker engine.
    seconds_per_hop: float
    seconds_per_hop_and_flow: float = 0
    # From the registered function's name and arguments.
    name: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def contends(self) -> bool:
        return self.queues or self.shares_bandwidth

    @property
    def interleaves(self) -> bool:
        """Whether flows cross a link together, and not one after another."""
        return self.shares_bandwidth or self.router is not None

    @property
    def spec(self) -> str | dict[str, Any]:
        return {"kind": self.name, **self.options} if self.options else self.name


# Each is a function whose parameters are the model's options.
SHARING_MODELS: Registry[Callable[..., SharingModel]] = Registry("sharing", key="sharing")


class Stretch(NamedTuple):
    """Of sending at a steady rate."""

    start: int
    end: int
    payload: float


class Sending(NamedTuple):
    op: Op
    links: Sequence[int]
    rate: float
    end: float
    process: Any


class SimPyModel(ABC):
    """A model says how a transfer crosses its route. Waits and computes are the same under every model."""

    def __init__(self, links: LinkStates, observer: Observer) -> None:
        self.env, self.fabric, self.links, self.observer = links.env, links.fabric, links, observer
        links.listeners.append(self.on_change)
        self.resource: list[int] = self.fabric.resource.tolist()
        self._sending: dict[int, Sending] = {}  # by row
        self.requests: dict[int, list[LaneRequest]] = {}  # by row, until they are released
        self._lanes: dict[int | tuple[int, int], Lanes] = {}
        self._arrivals = itertools.count()

    @abstractmethod
    def transfer(self, op: Op, route: Route) -> Steps:
        """Last until the flow's last byte has arrived. It has at least one byte and one link.

        It ends early if the flow is `cut`.

        A model that `routes_hop_by_hop` follows the op's `walk`, if it has one, and `route` is then only a likely one.
        """

    def unloaded_time(self, op: Op, route: Route) -> int:
        return duration(op.wire_bytes, min(route.bandwidth, op.max_rate)) + op.latency(route)

    @property
    def now(self) -> int:
        return round(self.env.now)

    def admission(self, op: Op, delay: float = 0, packet: int = 0) -> PriorityTimeout:
        """Fires after `delay`, once every finish has been applied and every lower op admitted."""
        return PriorityTimeout(self.env, delay, ADMIT + (op.row << PACKET_BITS) + packet)

    def wait(self, time: int) -> Steps:
        yield PriorityTimeout(self.env, time, self._finish_priority())

    def compute(self, op: Op) -> Steps:
        if (op.src, op.unit) not in self._lanes:
            self._lanes[op.src, op.unit] = Lanes(self.env, 1, f"a unit of {self.fabric.names[op.src]}")
        _, grant, priority = yield from self.acquire(op, [self._lanes[op.src, op.unit]])
        yield PriorityTimeout(self.env, op.amount, priority)
        self.release(op)
        if grant.time > op.start:
            op.start, op.blocked_by = grant

    def link_lanes(self, link: int) -> Lanes:
        key = self.resource[link]
        if key not in self._lanes:
            self._lanes[key] = Lanes(self.env, int(self.fabric.lanes[link]), self.fabric.resource_name(link))
        return self._lanes[key]

    def acquire(self, op: Op, wanted: Sequence[Lanes]) -> Generator[simpy.Event, Any, tuple[int, Grant, int]]:
        """Queue for all of `wanted` at once. Gives the one granted last, and the priority with which to finish."""
        priority, asked = self._finish_priority(), self.now
        requests = self.requests[op.row] = [LaneRequest(lanes, op) for lanes in wanted]
        self.observer.on_queue(op)
        yield requests[0] if len(requests) == 1 else self.env.all_of(requests)
        self.observer.on_grant(op, self.now - asked)
        last = 0 if len(requests) == 1 else max(range(len(requests)), key=lambda index: requests[index].grant.time)
        return last, requests[last].grant, priority

    def release(self, op: Op) -> None:
        for request in self.requests.pop(op.row):
            request.release()

    def send(
        self, op: Op, links: Sequence[int], size: float, latency: int, priority: int | None = None
    ) -> Generator[simpy.Event, Any, list[Stretch]]:
        """Put `size` bytes through the links, at the rate of the slowest as it changes, and wait `latency` more.

        Even no bytes cannot pass a dead link. If routing finds a way round, the flow is `cut` there and then.
        """
        states, stretches, unsent, expected = self.links, list[Stretch](), size, None
        priority = self._finish_priority() if priority is None else priority
        while True:
            since, rate = self.now, min(min(map(states.bandwidth.__getitem__, links)), op.max_rate)
            if not rate and states.reroutes(op, links):
                op.cut = states.slowest(links), int(bytes_to_resend([op.payload(unsent)], [op.amount], [1])[0])
                yield PriorityTimeout(self.env, 0, priority)
                return stretches
            end = since + duration(unsent, rate) if rate else math.inf
            if not states.may_change:  # the usual case, which is worth a shortcut
                yield PriorityTimeout(self.env, end + latency - since, priority)
                return [Stretch(since, int(end), op.amount)] if self.observer.link_bytes else stretches
            if states.has_changed and size:
                expected = self._tell_observer(op, end, expected or since + self._time_alone(op, links, size))
            else:
                expected = end
            self._sending[op.row] = Sending(op, links, rate, end, self.env.active_process)
            try:
                is_open_ended = end > MAX_TIME_PS and states.has_changed  # a later change may yet speed it up
                yield self.env.event() if is_open_ended else PriorityTimeout(self.env, end + latency - since, priority)
            except simpy.Interrupt:
                sent = rate * (self.now - since) / 1e12
                stretches.append(Stretch(since, self.now, op.payload(sent)))
                unsent, op.stalled = unsent - sent, op.stalled + (0 if rate else self.now - since)
            else:
                del self._sending[op.row]
                return [*stretches, Stretch(since, int(end), op.payload(unsent))]

    def on_change(self, links: set[int]) -> None:
        """Wake the flows whose rate has changed, and those that are stalled."""
        for row, (op, own, rate, end, process) in list(self._sending.items()):
            if end <= self.now or links.isdisjoint(own):
                continue
            if not rate or rate != min(self.links.bandwidth[self.links.slowest(own)], op.max_rate):
                del self._sending[row]
                process.interrupt()

    def stalled_flows(self) -> list[tuple[Op, int]]:
        """The flows that stand at a dead link, each with that link."""
        return [(one.op, self.links.slowest(one.links)) for one in self._sending.values() if not one.rate]

    def _time_alone(self, op: Op, links: Sequence[int], size: float) -> int:
        return duration(size, min(float(self.fabric.bandwidth[links].min()), op.max_rate))

    def _tell_observer(self, op: Op, end: float, expected: float) -> float:
        """That a flow's sending will `end` at another time than was `expected`. Gives what is expected now."""
        if end > MAX_TIME_PS:
            self.observer.on_queue(op)
            return expected
        self.observer.on_grant(op, int(end - expected))
        return end

    def _finish_priority(self) -> int:
        """Lanes that are freed in one picosecond are handed on in the order in which they were asked for."""
        return FINISH + next(self._arrivals)
