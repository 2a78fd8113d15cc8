"""What both engines record of a flow that stalls on a dead link, and what they say if it can never finish."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import StalledError
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.link_changes import reroute_delay


class Cut(NamedTuple):
    """A row's attempt on one route, which ended when it was rerouted. The other fields are as in `Timings`."""

    row: int
    time: int
    link: int  # on which it had stalled
    delivered: int
    route: int
    queued: int
    blocked_by: int
    stalled: int
    sent: float


def bytes_to_resend(unsent: Sequence[float], sizes: Sequence[int], shares: Sequence[float]) -> Array:
    """Whole bytes, for one flow with `unsent` bytes of payload or for the parts that trade bytes with each other."""
    rest = np.ceil(sum(unsent) * np.array(shares) / sum(shares) - 1e-4).astype(np.int64)
    return np.maximum(rest, np.minimum(sizes, 1))


def never_finishes(fabric: Fabric, flow: str, link: int, is_pinned: bool) -> StalledError:
    if is_pinned:
        remedy = "its path is fixed. Give the event a `duration`"
    elif reroute_delay(fabric) is None:
        remedy = "routes never change. Set `reroute_after`, or give the event a `duration`"
    else:
        remedy = "no other path joins its ends. Give the event a `duration`"
    return StalledError(f"{flow} can never finish: the link {fabric.link_name(link)} is dead for good, and {remedy}")


def flow_name(fabric: Fabric, op_id: int, step: str, src: int, dst: int) -> str:
    return f"op {op_id} of step {step!r} (from {fabric.names[src]} to {fabric.names[dst]})"
