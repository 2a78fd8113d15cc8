"""What a sharing model is: a record of its traits, and a class that moves transfers in SimPy."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import simpy
from simpy.resources.resource import Request

from netgraph.engine.clock import ADMIT, FINISH, PACKET_BITS, PriorityTimeout, duration
from netgraph.engine.link_bytes import LinkBytes
from netgraph.engine.models.router import Router
from netgraph.engine.models.transport import Transport
from netgraph.engine.op import Op, Route
from netgraph.ops.columns import NONE
from netgraph.registry import Registry
from netgraph.topologies.fabric import Fabric

Steps: TypeAlias = Generator[simpy.Event, Any, None]


@dataclass(frozen=True, kw_only=True)
class SharingModel:
    """All that is known of a model outside its own two files. Its kernel is the file of its name in `compiled/`."""

    simpy: Callable[[simpy.Environment, Fabric, Observer], SimPyModel]
    queues: bool  # flows wait their turn for links
    holds_path: bool  # a flow takes all its links at once, and keeps them until its last byte has arrived
    stores_and_forwards: bool  # a flow crosses one link whole before it starts on the next
    shares_bandwidth: bool  # flows on one link go on together, more slowly, by their weights and priorities
    routes_hop_by_hop: bool = False  # a hop-by-hop policy decides at each node, and not when the flow is ready
    router: Router | None = None  # if links have virtual channels with finite buffers
    transport: Transport = field(default_factory=Transport)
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


class Observer:
    """Hooks through which a run follows flows. They must not change them."""

    def __init__(self, link_bytes: LinkBytes | None = None) -> None:
        self.link_bytes = link_bytes

    def on_sending(self, links: Sequence[int], start: int, end: int, size: float) -> None:
        """These links carry `size` bytes of payload, at a steady rate."""
        if self.link_bytes:
            self.link_bytes.add_one(links, start, end, size)

    def on_admit(self, op: Op, route: Route, finish: int) -> None:
        """The flow sets out. It will finish at this time if nothing contends."""

    def on_queue(self, op: Op) -> None:
        """It asks for lanes, and nobody knows when it will get them."""

    def on_grant(self, op: Op, waited: int) -> None:
        """It has them."""

    def on_rate_change(self, op: Op, finish: int) -> None:
        """At its new rate it will finish at this time."""


class Grant(NamedTuple):
    time: int
    previous: int  # the row that held the lane before


class LaneRequest(Request):
    grant: Grant

    def __init__(self, lanes: Lanes, op: Op) -> None:
        super().__init__(lanes)
        self.op, self.lanes = op, lanes
        self.callbacks.append(self._note_grant)

    def _note_grant(self, _: simpy.Event) -> None:
        self.grant = Grant(round(self.env.now), self.lanes.released_by)

    def release(self) -> None:
        self.lanes.released_by = self.op.row
        self.lanes.release(self)


class Lanes(simpy.Resource):
    """A FIFO resource that tells each request when it was granted, and whose lane it got."""

    users: list[LaneRequest]  # type: ignore[assignment]

    def __init__(self, env: simpy.Environment, count: int, name: str) -> None:
        super().__init__(env, count)
        self.name = name
        self.released_by = NONE


class SimPyModel(ABC):
    """A model says how a transfer crosses its route. Waits and computes are the same under every model."""

    def __init__(self, env: simpy.Environment, fabric: Fabric, observer: Observer) -> None:
        self.env, self.fabric, self.observer = env, fabric, observer
        self.requests: dict[int, list[LaneRequest]] = {}  # by row, until they are released
        self._lanes: dict[int | tuple[int, int], Lanes] = {}
        self._arrivals = itertools.count()

    @abstractmethod
    def transfer(self, op: Op, route: Route) -> Steps:
        """Last until the flow's last byte has arrived. It has at least one byte and one link.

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
        _, grant = yield from self.hold(op, [self._lanes[op.src, op.unit]], op.amount)
        if grant.time > op.start:
            op.start, op.blocked_by = grant

    def link_lanes(self, link: int) -> Lanes:
        key = int(self.fabric.resource[link])
        if key not in self._lanes:
            self._lanes[key] = Lanes(self.env, int(self.fabric.lanes[link]), self.fabric.resource_name(link))
        return self._lanes[key]

    def hold(self, op: Op, wanted: Sequence[Lanes], time: int) -> Generator[simpy.Event, Any, tuple[int, Grant]]:
        """Queue for all of `wanted` at once, then hold them for `time`. Gives the one granted last."""
        priority, asked = self._finish_priority(), self.now
        requests = self.requests[op.row] = [LaneRequest(lanes, op) for lanes in wanted]
        self.observer.on_queue(op)
        yield requests[0] if len(requests) == 1 else self.env.all_of(requests)
        self.observer.on_grant(op, self.now - asked)
        yield PriorityTimeout(self.env, time, priority)
        for request in self.requests.pop(op.row):
            request.release()
        last = max(range(len(requests)), key=lambda index: requests[index].grant.time)
        return last, requests[last].grant

    def _finish_priority(self) -> int:
        """Lanes that are freed in one picosecond are handed on in the order in which they were asked for."""
        return FINISH + next(self._arrivals)
