"""What events cost transfers that are sprayed by load. Their bytes move off a failing path, so no part stands alone."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from netgraph.arrays import Array, distinct_pairs
from netgraph.units import PS_PER_NS, PS_PER_S, nearest

if TYPE_CHECKING:
    from netgraph.analysis.trace_view import TraceView


def transfer_losses(trace: TraceView, lost: Array, where: Array) -> tuple[Array, Array]:
    """For each row of `trace.balanced`, an estimate of what events cost its transfer, and the link that cost most.

    `lost` is the time for which each row's own path was out, at the link `where`. A transfer that has one of four paths
    out for 8 ms loses 2 ms, unless something else would have held it back anyway.
    """
    rows = trace.balanced
    _, first, transfer, parts = np.unique(trace.op[rows], return_index=True, return_inverse=True, return_counts=True)
    time = np.minimum(np.bincount(transfer, lost) / parts, _most_to_gain(trace, transfer, rows[first], parts))
    worst = np.lexsort((-lost, transfer))[first]
    return nearest(time.clip(0))[transfer], where[worst][transfer]


def _most_to_gain(trace: TraceView, transfer: Array, first_rows: Array, parts: Array) -> Array:
    """By transfer, how much sooner it could have ended, given its `max_rate` and the links that all its paths take."""
    rows, links = trace.balanced, trace.links
    size = np.bincount(transfer, trace.wire_bytes[rows])
    sending = trace.finish[first_rows] - trace.requested[first_rows] - trace.latency(first_rows)
    hops = trace.routes.take(trace.route[rows])
    owner, link, pair = distinct_pairs(transfer[hops.owners], hops.values)
    is_common = np.bincount(pair) == parts[owner]
    owner, link = owner[is_common], link[is_common]
    rate = trace.max_rate[first_rows].astype(float)
    np.minimum.at(rate, owner, links.capacity[link])
    gain = sending - size / rate * PS_PER_S
    is_healthy = ~np.isin(link, trace.changes.link)  # so it needs as long for all its traffic without the events
    np.minimum.at(gain, owner[is_healthy], trace.end - links.bound_ns[link[is_healthy]] * PS_PER_NS)
    return gain
