"""`hop`: store and forward. Queue for one link at a time, and reach the next node a latency later."""

from netgraph.engine.clock import duration
from netgraph.engine.link_states import LinkStates
from netgraph.engine.models.base import SHARING_MODELS, SharingModel, SimPyModel, Steps, Stretch
from netgraph.engine.observer import Observer
from netgraph.engine.op import Op, Route
from netgraph.engine.selection import Walk


class Hop(SimPyModel):
    def __init__(self, links: LinkStates, observer: Observer) -> None:
        super().__init__(links, observer)
        self.capacity: list[float] = self.fabric.capacity.tolist()
        self.latency: list[int] = self.fabric.latency.tolist()
        self.drained = [0] * len(self.capacity)  # when each resource will have sent all that has reached it

    def transfer(self, op: Op, route: Route) -> Steps:
        longest_wait, taken, hop, is_last = 0, set(), 0, False
        crossed: list[tuple[int, list[Stretch]]] = []
        while not is_last and not op.cut:
            link, is_last = self._choose(op.walk) if op.walk else (route.links[hop], hop + 1 == len(route.links))
            if is_fresh := (resource := self.resource[link]) not in taken:
                taken.add(resource)
                arrived = self.now
                work = duration(op.wire_bytes, self.capacity[resource])
                self.drained[resource] = max(arrived, self.drained[resource]) + work
                _, grant, priority = yield from self.acquire(op, [self.link_lanes(link)])
                crossed.append((link, (yield from self.send(op, [link], op.wire_bytes, 0, priority))))
                self.release(op)
                if hop == 0:
                    op.start = grant.time
                if grant.time - arrived > longest_wait:
                    longest_wait, op.blocked_by, op.bottleneck = grant.time - arrived, grant.previous, link
            else:  # it counts as crossed while the message arrived
                if not self.links.bandwidth[link]:
                    yield from self.send(op, [link], 0, 0)
                crossed.append((link, [Stretch(max(self.now - self._sending_time(op, link), 0), self.now, op.amount)]))
            latency, hop = self.latency[link], hop + 1
            if op.cut and not (is_last and is_fresh):  # what has not reached the destination is lost
                op.cut = link, op.amount
            elif not is_last:
                yield self.admission(op, latency)
        if self.observer.link_bytes:
            self._report(op, crossed)
        if not op.cut:
            yield from self.wait(latency + op.extra_latency)

    def _report(self, op: Op, crossed: list[tuple[int, list[Stretch]]]) -> None:
        """Links count only the bytes that were delivered."""
        delivered = 1 - op.cut[1] / op.amount if op.cut else 1
        for hop, (link, stretches) in enumerate(crossed, 1):
            share = 1 if delivered and hop == len(crossed) else delivered
            for start, end, payload in stretches:
                self.observer.on_sending([link], start, end, payload * share)

    def _choose(self, walk: Walk) -> tuple[int, bool]:
        walk.take(walk.select(walk.options, lambda resource: max(self.drained[resource] - self.now, 0)))
        return walk.links[-1], not walk.options

    def unloaded_time(self, op: Op, route: Route) -> int:
        return sum(self._sending_time(op, link) for link in route.resources.values()) + op.latency(route)

    def _sending_time(self, op: Op, link: int) -> int:
        return duration(op.wire_bytes, min(float(self.fabric.bandwidth[link]), op.max_rate))


@SHARING_MODELS.register
def hop() -> SharingModel:
    """Store and forward: a whole message queues at each link in turn, first come first served.

    It holds a link for bytes / bandwidth, and reaches the next node one latency later.
    """
    return SharingModel(
        simpy=Hop,
        queues=True,
        holds_path=False,
        stores_and_forwards=True,
        shares_bandwidth=False,
        routes_hop_by_hop=True,
        seconds_per_hop=30e-6,
    )
