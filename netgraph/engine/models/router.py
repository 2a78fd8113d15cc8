"""The routers of a wormhole-switched fabric, and what follows from their figures alone."""

from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import LimitError
from netgraph.limits import MAX_PACKETS

LEAST_DEFAULT_BUFFER = 8
DEEPEST_BUFFER = 2**40


class Router(NamedTuple):
    """The options of `wormhole`, checked."""

    flit: int
    vcs: int
    buffer: int | None
    packet: int | None
    efficiency: float
    gap: float

    def buffer_on(self, bandwidth: Array, latency: Array) -> int:
        """The flits in a buffer, on links of these figures. By default it covers the longest credit loop."""
        if self.buffer:
            return self.buffer
        loop = np.ceil(latency * bandwidth / (self.flit * 1e12) - 1e-9).max(initial=0) + 1
        return int(np.clip(loop, LEAST_DEFAULT_BUFFER, DEEPEST_BUFFER))

    def packets(self, size: Array) -> Array:
        """How many packets each message has."""
        return -(-size // self.packet) if self.packet else np.minimum(size, 1)

    def flits(self, size: Array, efficiency: Array | float = 1.0) -> Array:
        """How many flits each message has, with each of its packets rounded up."""
        whole = np.minimum(size, self.packet or size).clip(1)
        each, rest = (np.ceil(part / efficiency / self.flit) for part in (whole, size % whole))
        return size // whole * each + rest

    def message_time(self, size: Array, efficiency: Array, rate: Array, latency: Array, buffer: int) -> Array:
        """Picoseconds for messages to get onto idle links. Several packets may also wait for each other's channels."""
        first = self.flits(np.minimum(size, self.packet or size), efficiency)
        flit_time, others = self.flit * 1e12 / rate, self.flits(size, efficiency) - first
        return np.where(size > 0, others * flit_time + crossing_time(first, flit_time, latency, buffer), 0)

    def check_packets(self, size: Array) -> None:
        if (total := self.packets(size).sum(dtype=float)) > MAX_PACKETS:
            raise LimitError(
                f"the messages make {total:,.0f} packets, past the limit of {MAX_PACKETS:,}; use a larger `packet`"
            )


def crossing_time(flits: Any, flit_time: Any, latency: Any, buffer: int) -> Any:
    """Picoseconds for some flits to get onto a link, for numbers or arrays.

    A flit's credit comes back a latency and a flit time after it left. A buffer that is shorter than that loop
    stalls the link once for every buffer's worth.
    """
    stall = latency + flit_time - buffer * flit_time
    return flits * flit_time + (flits - 1) // buffer * (stall * (stall > 0))
