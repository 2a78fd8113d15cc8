"""`reserve`: join the queue of every resource on the path, keep those granted, then hold them all."""

from netgraph.engine.models.base import SHARING_MODELS, SharingModel, SimPyModel, Steps
from netgraph.engine.op import Op, Route


class Reserve(SimPyModel):
    def transfer(self, op: Op, route: Route) -> Steps:
        links = list(route.resources.values())
        last, grant, priority = yield from self.acquire(op, [self.link_lanes(link) for link in links])
        for stretch in (yield from self.send(op, route.links, op.wire_bytes, op.latency(route), priority)):
            self.observer.on_sending(route.links, *stretch)
        self.release(op)
        if grant.time > op.start:
            op.start, op.blocked_by, op.bottleneck = *grant, links[last]


@SHARING_MODELS.register
def reserve() -> SharingModel:
    """Circuit switching, the default: a transfer holds every link of its path at once.

    It queues for them all, and keeps those it is granted while it waits for the rest. So it blocks links that it is
    not using, and a packet-switched fabric can look several times slower than it is.
    """
    return SharingModel(
        simpy=Reserve,
        queues=True,
        holds_path=True,
        stores_and_forwards=False,
        shares_bandwidth=False,
        seconds_per_hop=22e-6,
    )
