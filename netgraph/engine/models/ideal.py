"""`ideal`: a transfer takes its unloaded time, and never waits."""

from netgraph.engine.models.base import SHARING_MODELS, SharingModel, SimPyModel, Steps
from netgraph.engine.op import Op, Route


class Ideal(SimPyModel):
    def transfer(self, op: Op, route: Route) -> Steps:
        time = self.unloaded_time(op, route)
        self.observer.on_sending(route.links, self.now, self.now + time - op.latency(route), op.amount)
        yield from self.wait(time)


@SHARING_MODELS.register
def ideal() -> SharingModel:
    return SharingModel(
        simpy=Ideal,
        queues=False,
        holds_path=False,
        stores_and_forwards=False,
        shares_bandwidth=False,
        seconds_per_hop=3e-6,
    )
