"""What events cost transfers that are sprayed by load. Their bytes move off a failing path, so no part stands alone."""

from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, distinct_pairs
from netgraph.units import PS_PER_S, nearest


class Parts(NamedTuple):
    """Parts of transfers, in order of op. Times are picoseconds."""

    op: Array
    hops: Ragged
    wire_bytes: Array
    max_rate: Array
    sending: Array  # its time, less its latency
    out: Array  # the time that events took from its path
    where: Array  # the link that was out longest


def transfer_losses(parts: Parts, capacity: Array, spare: Array) -> tuple[Array, Array]:
    """For each part, an estimate of what events cost its transfer, and the link that cost most.

    A transfer that has one of four paths out for 8 ms loses 2 ms, unless its `max_rate` or a link that all its paths
    take would have held it back anyway. `spare` is by link: how much shorter a run could be, and still carry its bytes.
    """
    _, first, transfer, count = np.unique(parts.op, return_index=True, return_inverse=True, return_counts=True)
    owner, link, pair = distinct_pairs(transfer[parts.hops.owners], parts.hops.values)
    is_common = np.bincount(pair) == count[owner]
    owner, link = owner[is_common], link[is_common]
    rate = parts.max_rate[first].astype(float)
    np.minimum.at(rate, owner, capacity[link])
    beyond_alone = parts.sending[first] - np.bincount(transfer, parts.wire_bytes) / rate * PS_PER_S
    time = np.minimum(np.bincount(transfer, parts.out) / count, beyond_alone)
    np.minimum.at(time, owner, spare[link])
    worst = np.lexsort((-parts.out, transfer))[first]
    return nearest(time.clip(0))[transfer], parts.where[worst][transfer]
