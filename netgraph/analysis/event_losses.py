"""An estimate of the time that slowed and dead links cost each flow."""

from typing import NamedTuple

import numpy as np

from netgraph.analysis.trace_columns import TraceColumns
from netgraph.arrays import Array, blocks, distinct_pairs
from netgraph.ops.columns import NONE
from netgraph.topologies.capacity_over_time import lost_times
from netgraph.units import PS_PER_NS, PS_PER_S, nearest


class EventLosses(NamedTuple):
    """By row. Times are picoseconds."""

    time: Array
    link: Array  # the one that cost it most, or NONE
    contention: Array  # what is left for other ops to have cost it


def event_losses(trace: TraceColumns, contention: Array) -> EventLosses:
    """`contention` is by row: what it would count as contention if the run had no events."""
    time, where, left = np.zeros(len(trace.op), np.int64), np.full(len(trace.op), NONE), contention.copy()
    has_changed = np.bincount(trace.changes.link, minlength=len(trace.links)) > 0
    flows = np.flatnonzero(trace.routes.reduce_by(np.maximum, has_changed, 0)[trace.route])
    out, where[flows] = _worst_links(trace, flows, has_changed)
    unloaded = [trace.unloaded_time(flows[block]) for block in blocks(len(flows), 1 << 15)]
    excess = (trace.finish[flows] - trace.requested[flows] - np.concatenate([flows[:0], *unloaded])).clip(0)
    lost = np.maximum(nearest(out), excess - contention[flows])
    time[flows] = np.where(lost > (1 - 1e-6) * excess - 3, excess, lost) * (out > 0)  # all of it, within rounding
    left[flows] = np.minimum(contention[flows], excess - time[flows])
    if len(rows := trace.balanced):
        time[rows], where[rows] = _balanced_losses(trace, np.bincount(flows, out, trace.flows)[rows], where[rows])
        left[rows] = (contention[rows] - time[rows]).clip(0)
    return EventLosses(time, where, left)


def _worst_links(trace: TraceColumns, flows: Array, has_changed: Array) -> tuple[Array, Array]:
    """For each flow, the most time that events took from one link of its route while it ran, and that link."""
    hops = trace.routes.take(trace.route[flows])
    owner, link = hops.owners[has_changed[hops.values]], hops.values[has_changed[hops.values]]
    flow = flows[owner]
    # A link matters only below the flow's own rate, unless the flow had to share it.
    rate = np.minimum(trace.route_bandwidth[trace.route[flow]], trace.max_rate[flow])
    headroom = np.where(link == trace.bottleneck[flow], 1, trace.links.bandwidth[link] / rate)
    out = lost_times(trace.changes, link, trace.requested[flow], trace.finish[flow], headroom)
    worst = np.lexsort((-out, owner))[np.searchsorted(owner, np.arange(len(flows)))]
    return out[worst], link[worst]


def _balanced_losses(trace: TraceColumns, out: Array, where: Array) -> tuple[Array, Array]:
    """For each part of a transfer that is sprayed by load, what events cost the transfer, and the link that cost most.

    Its bytes move off a failing path, so with one of four paths `out` for 8 ms it loses 2 ms, unless its `max_rate` or
    a link that all its paths take would have held it back anyway.
    """
    rows, links = trace.balanced, trace.links
    hops = trace.routes.take(trace.route[rows])
    _, first, transfer, count = np.unique(trace.op[rows], return_index=True, return_inverse=True, return_counts=True)
    owner, link, pair = distinct_pairs(transfer[hops.owners], hops.values)
    is_common = np.bincount(pair) == count[owner]
    owner, link = owner[is_common], link[is_common]
    rate = trace.max_rate[rows[first]].astype(float)
    np.minimum.at(rate, owner, links.capacity[link])
    sending = (trace.finish[rows] - trace.requested[rows] - trace.latency(rows))[first]
    beyond_alone = sending - np.bincount(transfer, trace.wire_bytes[rows]) / rate * PS_PER_S
    time = np.minimum(np.bincount(transfer, out) / count, beyond_alone)
    spare = trace.end - links.bound_ns * PS_PER_NS  # how much shorter the run could be, and each link carry its bytes
    spare[trace.changes.link] = np.inf  # without the events, these would need less time
    np.minimum.at(time, owner, spare[link])
    worst = np.lexsort((-out, transfer))[first]
    return nearest(time.clip(0))[transfer], where[worst][transfer]
