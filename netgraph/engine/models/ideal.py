"""`ideal`: a transfer takes its unloaded time, and never waits for another."""

from netgraph.engine.models.base import SHARING_MODELS, SharingModel, SimPyModel, Steps
from netgraph.engine.op import Op, Route


class Ideal(SimPyModel):
    def transfer(self, op: Op, route: Route) -> Steps:
        for stretch in (yield from self.send(op, route.links, op.wire_bytes, op.latency(route))):
            self.observer.on_sending(route.links, *stretch)


@SHARING_MODELS.register
def ideal() -> SharingModel:
    """No contention: a transfer takes its path's latency plus its bytes at the slowest link, and never waits."""
    return SharingModel(
        simpy=Ideal,
        queues=False,
        holds_path=False,
        stores_and_forwards=False,
        shares_bandwidth=False,
        seconds_per_hop=3e-6,
    )
