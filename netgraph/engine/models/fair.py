"""`fair`: wait out the path's latency, then drain at the max-min fair rate, found by textbook progressive filling.

A flow's *level* is its rate over its weight. Each priority is filled in turn, with what the higher ones have left.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import simpy

from netgraph.engine.clock import FINISH, SOLVE, PriorityTimeout, duration
from netgraph.engine.link_states import LinkStates
from netgraph.engine.models.base import SHARING_MODELS, SharingModel, SimPyModel, Steps
from netgraph.engine.models.deferral import NEVER, Deferral
from netgraph.engine.models.transport import Transport
from netgraph.engine.observer import Observer
from netgraph.engine.op import Op, Route
from netgraph.engine.stalls import bytes_to_resend
from netgraph.errors import InputError, check_flag, shown
from netgraph.limits import MAX_TIME_PS
from netgraph.ops.columns import NONE
from netgraph.topologies.link_changes import lasting_factors
from netgraph.units import Quantity, parse_number, to_bytes, to_fraction

SAME_RATE = 1e-9  # rates this close are one rate, where the question is which link limits a flow
HALF = 0.5001  # rounding error must not decide which way an exact half picosecond goes
_MOST_TOLERANCE = 0.5


@dataclass(eq=False, slots=True)
class DrainingFlow:
    op: Op
    route: Route
    drained: simpy.Event
    weight: float
    limit: float  # on its level: from one lane's worth, or its `max_rate`
    remaining: float  # bytes, at the time `since`
    since: int
    scale: float = 1.0  # of its weight and `max_rate`: see `Fair._rescale`
    is_stalled: bool = False
    rate: float = 0.0
    due: int = MAX_TIME_PS + 1
    limited_by: int | None = None
    limited_for: dict[int, int] = field(default_factory=lambda: defaultdict(int))  # picoseconds, by link


NewRate = tuple[DrainingFlow, float, int | None]  # with the first full link on which no flow is faster, if any


def max_min_levels(flows: Sequence[DrainingFlow], capacity: Sequence[float]) -> dict[DrainingFlow, float]:
    spare = {resource: capacity[resource] for flow in flows for resource in flow.route.resources}
    levels: dict[DrainingFlow, float] = {}
    for priority in sorted({flow.op.priority for flow in flows}, reverse=True):
        spare = {resource: left if left > SAME_RATE * capacity[resource] else 0 for resource, left in spare.items()}
        levels |= _fill([flow for flow in flows if flow.op.priority == priority], spare)
    return levels


def _fill(flows: Sequence[DrainingFlow], spare: dict[int, float]) -> dict[DrainingFlow, float]:
    """Raise all levels together. A flow stops at its own limit, or when one of its resources has nothing `spare`."""
    levels: dict[DrainingFlow, float] = {}
    rising: dict[int, dict[DrainingFlow, float]] = defaultdict(dict)  # with their weights
    for flow in flows:
        for resource in flow.route.resources:
            rising[resource][flow] = flow.weight
    full_at = {resource: spare[resource] / sum(users.values()) for resource, users in rising.items()}
    by_limit = sorted(flows, key=lambda flow: -flow.limit)
    level = 0.0
    while full_at:
        while by_limit[-1] in levels:
            by_limit.pop()
        fullest = min(full_at, key=full_at.__getitem__)
        stopped = [by_limit[-1]] if by_limit[-1].limit < full_at[fullest] else list(rising[fullest])
        level = max(level, min(by_limit[-1].limit, full_at[fullest]))
        for flow in stopped:
            levels[flow] = level
            for resource in flow.route.resources:
                del rising[resource][flow]
                spare[resource] -= level * flow.weight
        for resource in {resource for flow in stopped for resource in flow.route.resources}:
            if rising[resource]:
                full_at[resource] = spare[resource] / sum(rising[resource].values())
            else:
                del full_at[resource]
    return levels


class Fair(SimPyModel):
    """Rates are solved again whenever a flow enters or leaves, or a link changes. A tolerance puts that off."""

    def __init__(self, links: LinkStates, observer: Observer, tolerance: float) -> None:
        super().__init__(links, observer)
        self.deferral = Deferral(tolerance, links.capacity)
        self.capacity = links.capacity
        self.users: dict[int, dict[DrainingFlow, None]] = defaultdict(dict)
        self.flows: dict[DrainingFlow, None] = {}
        # The flows that end together, by their transfer's first row: its draining parts if it is `balanced`.
        self.together: dict[int, list[DrainingFlow]] = defaultdict(list)
        self.parts: dict[int, dict[int, tuple[Op, Route]]] = defaultdict(dict)  # likewise, draining or not; by row
        self._to_rescale: dict[DrainingFlow, None] = {}
        self.marked: dict[int, None] = {}  # resources whose users have changed since the last solve
        self.next_due: int | None = None
        self._is_settling, self._next_solve = False, -1

    def transfer(self, op: Op, route: Route) -> Steps:
        if op.balanced:
            self.parts[_first_row(op)][op.row] = op, route
        yield self.admission(op, op.latency(route) + self._forwarding_time(op, route))
        weight = op.weight * op.share
        flow = DrainingFlow(op, route, self.env.event(), weight, self._limit(op, route), op.wire_bytes, self.now)
        self.flows[flow], flow.is_stalled = None, not flow.limit
        if op.balanced and self.links.has_changed:
            self._to_rescale[flow] = None
        if self.deferral.tolerance:  # for the time that it waits to be given a rate
            flow.limited_by = self.links.limiting_link(op, route.links)
        self.together[_first_row(op)].append(flow)
        for resource in route.resources:
            self.users[resource][flow] = None
        self.deferral.note_arrival(op, self.now, flow.limit * weight)
        self._mark(route)
        yield flow.drained
        op.sent = op.wire_bytes - flow.remaining
        # On a tie the earliest link wins, and the flow's own `max_rate` comes last.
        order = [link for link in (*route.links, NONE) if link in flow.limited_for]
        op.bottleneck = max(order, key=flow.limited_for.__getitem__)

    def _limit(self, op: Op, route: Route, scale: float = 1.0) -> float:
        bandwidth = self.links.bandwidth[self.links.slowest(route.links)] if self.links.has_changed else route.bandwidth
        return min(bandwidth, op.max_rate * scale) / (op.weight * op.share * scale)

    def _rescale(self, flow: DrainingFlow) -> None:
        """A `balanced` transfer's weight and `max_rate` move to its paths that links' changes have slowed least.

        Its parts count as stalled only while all of them are.
        """
        lasting, factors = lasting_factors(self.fabric), self.links.factor

        def path_factor(route: Route) -> float:
            return min(1.0, *(float(factors[link] / lasting[link]) for link in route.links))

        parts = self.parts[_first_row(flow.op)].values()
        mean = sum(op.share * path_factor(route) for op, route in parts) / sum(op.share for op, _ in parts)
        self._advance(flow)
        flow.scale, flow.is_stalled = path_factor(flow.route) / mean if path_factor(flow.route) else 1.0, not mean
        flow.weight, flow.limit = (
            flow.op.weight * flow.op.share * flow.scale,
            self._limit(flow.op, flow.route, flow.scale),
        )
        self.marked.update(dict.fromkeys(flow.route.resources))

    def _forwarding_time(self, op: Op, route: Route) -> int:
        if not op.packet:
            return 0
        rates = (self.fabric.line_rate[link] * (self.links.factor[link] or 1) for link in route.links[1:])
        return sum(duration(op.packet, rate) for rate in rates)

    def on_change(self, links: set[int]) -> None:
        super().on_change(links)
        self.deferral.solve_by = self.now
        self._settle_soon()
        for resource in set(self.fabric.resource[list(links)].tolist()):
            for flow in self.users[resource]:
                self._advance(flow)
                flow.limit = self._limit(flow.op, flow.route)
                flow.is_stalled = not flow.limit
                if flow.op.balanced:
                    self._to_rescale.update(dict.fromkeys(self.together[_first_row(flow.op)]))
                self._mark(flow.route)

    def stalled_flows(self) -> list[tuple[Op, int]]:
        stalled = [flow for flow in self.flows if not flow.limit]
        return super().stalled_flows() + [(flow.op, self.links.slowest(flow.route.links)) for flow in stalled]

    def unloaded_time(self, op: Op, route: Route) -> int:
        return super().unloaded_time(op, route) + self._forwarding_time(op, route)

    def _mark(self, route: Route) -> None:
        self._settle_soon()
        self.marked.update(dict.fromkeys(route.resources))

    def _settle_soon(self) -> None:
        if not self._is_settling:
            self._is_settling = True
            PriorityTimeout(self.env, 0, SOLVE).callbacks.append(self._settle)

    def _settle(self, _: simpy.Event) -> None:
        """At the end of a picosecond in which something has happened: solve if it is time to, and set the timers."""
        self._is_settling, deferral = False, self.deferral
        if deferral.is_due(self.now, len(self.flows)):
            deferral.note_solved()
            self._solve()
        elif deferral.solve_by not in (NEVER, self._next_solve):
            self._next_solve = deferral.solve_by
            PriorityTimeout(self.env, deferral.solve_by - self.now, SOLVE).callbacks.append(self._settle)
        due = min((flow.due for flow in self.flows), default=None)
        if due is not None and due > MAX_TIME_PS and (self.links.has_changed or deferral.solve_by != NEVER):
            due = None  # a later change or solve may yet speed them up
        if due is not None and due != self.next_due:
            PriorityTimeout(self.env, due - self.now, FINISH).callbacks.append(self._drain)
        self.next_due = due

    def _affected(self) -> list[DrainingFlow]:
        """The flows joined to a marked resource by any chain of shared ones. No other rate can change."""
        resources, flows = list(self.marked), {}
        for resource in resources:
            for flow in self.users[resource]:
                if flow not in flows:
                    flows[flow] = True
                    for other in flow.route.resources:
                        if other not in self.marked:
                            self.marked[other] = None
                            resources.append(other)
        self.marked = {}
        return list(flows)

    def _new_rates(self) -> list[NewRate]:
        levels = max_min_levels(self._affected(), self.capacity)
        last_served, rates = self._last_served(levels), []
        for flow, level in levels.items():
            standing = -flow.op.priority, level * (1 + SAME_RATE)
            limits = (link for r, link in flow.route.resources.items() if standing >= last_served.get(r, (math.inf,)))
            rates.append((flow, level * flow.weight, next(limits, None)))
        return rates

    def _solve(self) -> None:
        for flow in [flow for flow in self._to_rescale if flow in self.flows]:
            self._rescale(flow)
        self._to_rescale, rates = {}, self._new_rates()
        for flow, rate, link in rates:
            self._advance(flow)
            flow.rate = rate
            flow.limited_by = self.links.limiting_link(flow.op, flow.route.links, flow.scale) if link is None else link
        for first_row in dict.fromkeys(_first_row(flow.op) for flow, _, _ in rates):
            self._set_due(self.together[first_row])
            if self.links.has_changed:
                self._cut_if_stalled(self.together[first_row])

    def _last_served(self, levels: dict[DrainingFlow, float]) -> dict[int, tuple[int, float]]:
        """For each full resource, minus the lowest priority that gets any of it, and that priority's highest level.

        The resource limits the flows that stand there, and those of lower priorities.
        """
        found = {}
        for resource in {resource for flow in levels for resource in flow.route.resources}:
            users = self.users[resource]
            if sum(levels[flow] * flow.weight for flow in users) >= self.capacity[resource] * (1 - SAME_RATE):
                found[resource] = max((-flow.op.priority, levels[flow]) for flow in users if levels[flow])
        return found

    def _set_due(self, flows: Sequence[DrainingFlow]) -> None:
        for flow in flows:
            self._advance(flow)
        remaining, rate = sum(flow.remaining for flow in flows), sum(flow.rate for flow in flows)
        time = max(remaining, 0) * 1e12 / rate if rate else math.inf
        for flow in flows:
            flow.due = self.now + int(min(time + HALF, MAX_TIME_PS + 1))
            if flow.due <= MAX_TIME_PS:
                self.observer.on_rate_change(flow.op, flow.due)
            else:
                self.observer.on_queue(flow.op)

    def _cut_if_stalled(self, flows: Sequence[DrainingFlow]) -> None:
        """Parts that trade bytes are rerouted only when none of them can carry on."""
        if any(flow.limit for flow in flows) or not any(self.links.reroutes(f.op, f.route.links) for f in flows):
            return
        flows = sorted(flows, key=lambda flow: flow.op.row)
        unsent, ops = [flow.op.payload(flow.remaining) for flow in flows], [flow.op for flow in flows]
        rest = bytes_to_resend(unsent, [op.amount for op in ops], [op.share for op in ops])
        for flow, size in zip(flows, rest.tolist(), strict=True):
            flow.op.cut = self.links.slowest(flow.route.links), size
            self.deferral.note_cut(flow.op, self.now)
            self._remove(flow)

    def _advance(self, flow: DrainingFlow) -> None:
        if flow.is_stalled:
            flow.op.stalled += self.now - flow.since
        if flow.limited_by is not None:
            flow.limited_for[flow.limited_by] += self.now - flow.since
            sent = flow.rate * (self.now - flow.since) / 1e12
            flow.remaining -= sent
            if sent and self.observer.link_bytes:
                self.observer.on_sending(flow.route.links, flow.since, self.now, flow.op.payload(sent))
        flow.since = self.now

    def _drain(self, _: simpy.Event) -> None:
        if self.next_due != self.now:  # a timer from before the last solve
            return
        self.next_due = None
        for flow in [flow for flow in self.flows if flow.due == self.now]:
            self.deferral.note_departure(flow.op, self.now, flow.rate, flow.route.resources)
            self._remove(flow)

    def _remove(self, flow: DrainingFlow) -> None:
        self._advance(flow)
        del self.flows[flow]
        self.together.pop(_first_row(flow.op), None)
        for resource in flow.route.resources:
            del self.users[resource][flow]
        self._mark(flow.route)
        flow.drained.succeed()


def _first_row(op: Op) -> int:
    return op.row - op.part if op.balanced else op.row


@SHARING_MODELS.register
def fair(
    mtu: Quantity | None = None,
    header: Quantity = 0,
    ack: bool = False,
    switch_efficiency: float = 1.0,
    tolerance: float | str = 0.0,
) -> SharingModel:
    """Packet switching as steady flows: transfers share each link at max-min fair rates.

    Transfers of a higher `priority` are served first, and equals share by `weight`. See docs/reference/models.md.

    Parameters
    ----------
    mtu, header : int or str
        A flow travels as packets of at most `mtu` bytes, of which `header` bytes are overhead. Each hop after the
        first adds one packet's time.
    ack : bool
        Whether ops that depend on a transfer also wait for the latency of the way back.
    switch_efficiency : float
        The usable fraction of each link between two switches.
    tolerance : float
        0 is exact. With 0.01, rates are solved less often, and times come out up to about 1% longer. At most 0.5.
    """
    transport = Transport(
        None if mtu is None else to_bytes(mtu, "mtu"),
        to_bytes(header, "header"),
        check_flag("ack", ack),
        to_fraction(switch_efficiency, "switch_efficiency"),
    )
    if transport.header and transport.mtu is None:
        raise InputError("`header` is part of each packet, so it needs an `mtu`, such as 4096")
    if transport.mtu is not None and transport.mtu <= transport.header:
        raise InputError(
            f"an `mtu` of {transport.mtu:,} B leaves no room for data beside a `header` of {transport.header:,} B; "
            "it counts both, as in {mtu: 4160, header: 64}"
        )
    allowed = math.nan if isinstance(tolerance, bool) else parse_number(tolerance)
    if not 0 <= allowed <= _MOST_TOLERANCE:
        raise InputError(f"tolerance must be from 0 (exact) to {_MOST_TOLERANCE}, as in 0.01, not {shown(tolerance)}")
    return SharingModel(
        simpy=partial(Fair, tolerance=allowed),
        tolerance=allowed,
        transport=transport,
        queues=False,
        holds_path=False,
        stores_and_forwards=False,
        shares_bandwidth=True,
        seconds_per_hop=8e-6,
        seconds_per_hop_and_flow=1e-6,  # each flow may have every other solved again
    )
