"""An op and a route, as the SimPy engine sees them."""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import simpy

from netgraph.engine.columns import PLAN_COLUMNS
from netgraph.engine.selection import Walk
from netgraph.ops.columns import NONE
from netgraph.topologies.fabric import Fabric


class Route:
    """A path of links, and what the models need to know of it."""

    def __init__(self, fabric: Fabric, links: Sequence[int], channels: Sequence[Sequence[int]] = ()) -> None:
        self.links = list(links)
        self.channels = [range(*pair) for pair in channels]  # the virtual channels that each hop may take, if not all
        self.latencies: list[int] = fabric.latency[self.links].tolist()
        self.latency = sum(self.latencies)
        self.bandwidths: list[float] = fabric.bandwidth[self.links].tolist()  # before any event
        self.bandwidth = min(self.bandwidths, default=math.inf)
        # A flow takes a resource once, at the first link that names it.
        self.resources: dict[int, int] = {}
        for link, resource in zip(self.links, fabric.resource[self.links].tolist(), strict=True):
            self.resources.setdefault(resource, link)


class Op(SimpleNamespace):
    """One row of a plan, with an attribute for each of its columns, and what became of it."""

    row: int
    op_id: int
    route: int
    walk: Walk | None = None  # if it is routed hop by hop
    ready = start = finish = NONE
    ack = 0  # the time between its last byte's arrival and its `finish`
    sent = 0.0  # if it is `balanced`, what became of its `wire_bytes`
    after = blocked_by = NONE  # rows
    bottleneck = NONE  # a link
    # Where links change: its plan and its row there, if it may be planned again; and its present attempt on a route.
    planned: tuple[Any, int] | None = None
    admitted = NONE
    stalled = 0
    cut: tuple[int, int] | None = None  # the dead link that has ended the attempt, and the bytes to send afresh
    # For devices: one more event to wait for, whose value lists further ops that it is after ...
    gate: simpy.Event | None = None
    # ... and, for a wait, a function that starts the event that it lasts as long as.
    activity: Callable[[], simpy.Event] | None = None

    @property
    def wire_bytes(self) -> float:
        """The bytes it puts on each link."""
        return self.amount / self.efficiency * self.overhead

    def payload(self, wire_bytes: float) -> float:
        return wire_bytes * self.efficiency / self.overhead

    def latency(self, route: Route) -> int:
        return route.latency + self.extra_latency


for name, column in PLAN_COLUMNS.items():
    setattr(Op, name, column.default)
