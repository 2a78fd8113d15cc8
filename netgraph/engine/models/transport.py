"""What a real transport adds to flows that share bandwidth: headers, store and forward, and acknowledgements."""

from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged
from netgraph.topologies.fabric import Fabric
from netgraph.units import PS_PER_S, nearest


class Transport(NamedTuple):
    """The options of `fair`, checked. The defaults add nothing."""

    mtu: int | None = None
    header: int = 0
    ack: bool = False
    switch_efficiency: float = 1.0

    def packet_columns(self, size: Any, messages: Any = 1) -> dict[str, Any]:
        """The plan's `overhead` and `packet`, for transfers that each stand for this many `messages`."""
        if self.mtu is None:
            return {}
        message = np.maximum(size / messages, 1)
        headers = np.ceil(message / (self.mtu - self.header)) * self.header
        packet = np.where(size > 0, np.minimum(message + self.header, self.mtu), 0)
        return {"overhead": 1 + headers / message, "packet": packet}

    def link_factors(self, kinds: Array, src: Array, dst: Array, resource: Array) -> Array:
        """By link, the share of its bandwidth that flows can use. The links of one resource all get the least."""
        between_switches = np.bincount(resource, (kinds[src] == "switch") & (kinds[dst] == "switch")) > 0
        return np.where(between_switches[resource], self.switch_efficiency, 1.0)

    def usable(self, fabric: Fabric) -> Fabric:
        if self.switch_efficiency == 1:
            return fabric
        return fabric.rescaled(self.link_factors(fabric.kinds, fabric.link_src, fabric.link_dst, fabric.resource))

    def ack_times(self, fabric: Fabric, routes: Ragged) -> Array:
        """Picoseconds by route."""
        return routes.reduce_by(np.add, fabric.return_latency * self.ack, 0)


def forwarding_times(routes: Ragged, packet: Array, line_rate: Array) -> Array:
    """By route, the picoseconds that a packet of its size takes at each hop after the first."""
    times = nearest(packet[routes.owners] * PS_PER_S / line_rate[routes.values])
    times[routes.offsets[:-1][routes.counts > 0]] = 0
    return routes.reduce(np.add, times, 0)
