"""The latency of folded transfers, for the routes and the sharing model of one run.

A folded transfer stands for several messages in a row. The engines charge it its route's latency once, as they do
any transfer, and `extra_latency` for the other rounds.
"""

import numpy as np

from netgraph.arrays import Array, Ragged, distinct_pairs, offsets_of, ranges
from netgraph.engine.models import SharingModel
from netgraph.engine.models.transport import forwarding_times
from netgraph.limits import MAX_TIME_PS, past_the_clock
from netgraph.topologies.fabric import Fabric
from netgraph.units import PS_PER_S, nearest


def extra_latencies(fabric: Fabric, ops: dict[str, Array], routes: Ragged, sharing: SharingModel) -> Array:
    """Picoseconds by op. `ops` has a row for each op, with its `route` and perhaps its `choices`."""
    folded = np.flatnonzero(ops["latency_rounds"] > 1)
    route, rounds = ops["route"][folded], ops["latency_rounds"][folded].astype(np.int64)
    latencies = routes.reduce_by(np.add, fabric.latency, 0) + sharing.transport.ack_times(fabric, routes)
    latency = latencies[route]
    if "choices" in ops:  # a round ends with the slowest of its paths
        paths = Ragged(offsets_of(ops["choices"][folded]), ranges(route, ops["choices"][folded]))
        latency = paths.reduce(np.maximum, latencies[paths.values], 0)
    if "packet" in ops:
        latency = latency + forwarding_times(routes.take(route), ops["packet"][folded], fabric.line_rate)
    if (latency * rounds.astype(float)).max(initial=0) > MAX_TIME_PS:
        raise past_the_clock("the latency of a folded transfer")
    extra = np.zeros(len(ops["route"]), np.int64)
    extra[folded] = (rounds - 1) * latency
    if "ring_passes" not in ops:
        return extra

    amount, sizes, passes = ops["amount"][folded], ops["ring_size"][folded], ops["ring_passes"][folded]
    bandwidths = routes.reduce_by(np.minimum, fabric.bandwidth, np.inf)
    if "overhead" in ops:
        amount = amount * ops["overhead"][folded]
    for size, count in zip(*distinct_pairs(sizes, passes)[:2], strict=True):
        if count:
            rings: Array = np.flatnonzero((sizes == size) & (passes == count)).reshape(-1, size)
            if sharing.holds_path:  # then a link takes one message at a time, unless it is empty
                rings = rings[~amount[rings].any(axis=1)]
            repeats = rounds[rings] // (int(count) * (int(size) - 1))
            sending = (amount[rings] / repeats).mean(axis=1, keepdims=True) / bandwidths[route[rings]] * PS_PER_S
            unhidden = _unhidden_latency(latency[rings], sending, int(count))
            extra[folded[rings]] = repeats * (latency[rings] + unhidden) - latency[rings]
    return extra


def _unhidden_latency(latency: Array, sending: Array, passes: int) -> Array:
    """What each ring takes on top of its slowest flow, when messages may overlap on a link. A row is a ring.

    The ring lasts as long as its longest chain of messages, unless a slow link takes longer still and hides that
    latency. In each pass a chunk crosses every link but one, and the longest chain skips the quickest.
    """
    message = latency + sending / (passes * (latency.shape[1] - 1))
    skipped = np.sum([np.roll(message, shift, axis=1) for shift in range(passes)], axis=0)
    chain = passes * message.sum(axis=1) - skipped.min(axis=1)
    return nearest((chain - (latency + sending).max(axis=1)).clip(0, MAX_TIME_PS))[:, None]
