"""`hop`: store and forward. Queue for one link at a time, and reach the next node a latency later."""

import simpy

from netgraph.engine.clock import duration
from netgraph.engine.models.base import SHARING_MODELS, Observer, SharingModel, SimPyModel, Steps
from netgraph.engine.op import Op, Route
from netgraph.engine.selection import Walk
from netgraph.topologies.fabric import Fabric


class Hop(SimPyModel):
    def __init__(self, env: simpy.Environment, fabric: Fabric, observer: Observer) -> None:
        super().__init__(env, fabric, observer)
        self.capacity: list[float] = fabric.capacity.tolist()
        self.drained = [0] * len(self.capacity)  # when each resource will have sent all that has reached it

    def transfer(self, op: Op, route: Route) -> Steps:
        longest_wait, taken, hop, is_last = 0, set(), 0, False
        while not is_last:
            link, is_last = self._choose(op.walk) if op.walk else (route.links[hop], hop + 1 == len(route.links))
            if (resource := int(self.fabric.resource[link])) not in taken:
                taken.add(resource)
                arrived = self.now
                work = duration(op.wire_bytes, self.capacity[resource])
                self.drained[resource] = max(arrived, self.drained[resource]) + work
                _, grant = yield from self.hold(op, [self.link_lanes(link)], self._sending_time(op, link))
                self.observer.on_sending([link], grant.time, self.now, op.amount)
                if hop == 0:
                    op.start = grant.time
                if grant.time - arrived > longest_wait:
                    longest_wait, op.blocked_by, op.bottleneck = grant.time - arrived, grant.previous, link
            else:  # it counts as crossed while the message arrived
                self.observer.on_sending([link], self.now - self._sending_time(op, link), self.now, op.amount)
            latency, hop = int(self.fabric.latency[link]), hop + 1
            if not is_last:
                yield self.admission(op, latency)
        yield from self.wait(latency + op.extra_latency)

    def _choose(self, walk: Walk) -> tuple[int, bool]:
        walk.take(walk.select(walk.options, lambda resource: max(self.drained[resource] - self.now, 0)))
        return walk.links[-1], not walk.options

    def unloaded_time(self, op: Op, route: Route) -> int:
        return sum(self._sending_time(op, link) for link in route.resources.values()) + op.latency(route)

    def _sending_time(self, op: Op, link: int) -> int:
        return duration(op.wire_bytes, min(float(self.fabric.bandwidth[link]), op.max_rate))


@SHARING_MODELS.register
def hop() -> SharingModel:
    return SharingModel(
        simpy=Hop,
        queues=True,
        holds_path=False,
        stores_and_forwards=True,
        shares_bandwidth=False,
        routes_hop_by_hop=True,
        seconds_per_hop=30e-6,
    )
