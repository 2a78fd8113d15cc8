"""How long links were busy with given flows, within given windows of time.

The trace does not hold a flow's rate at each moment, so every flow is taken at its mean rate.
"""

from typing import NamedTuple

import numpy as np

from netgraph.analysis.trace_columns import route_blocks, transmission_ps
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array, Ragged, offsets_of


class Crossings(NamedTuple):
    """Pairs of a flow and a resource that it takes."""

    flow: Array
    resource: Array

    def where(self, kept: Array) -> "Crossings":
        return Crossings(self.flow[kept], self.resource[kept])


class Occupancy:
    """Intervals of time, each in a numbered group and with a rate, summed over any window of a group.

    Each group gets a unit interval of one axis, on which a single piecewise-linear function is the sum so far. The
    sum over a window is then a difference of two of its values.
    """

    def __init__(self, trace: TraceView, group: Array, begin: Array, end: Array, rate: Array) -> None:
        self._span = 1.001 * trace.end
        knots = np.concatenate([[-1], group + begin / self._span, group + end / self._span])
        order = np.argsort(knots)
        self._knots, level = knots[order], np.cumsum(np.concatenate([[0], rate, -rate])[order])
        self._sums = np.concatenate([[0], np.cumsum(level[:-1] * np.diff(self._knots))])
        self.rounding = 1e-14 * self._span * (self._knots[-1] + self._sums[-1] + 2)  # of what `during` gives

    def during(self, group: Array, begin: Array, end: Array) -> Array:
        first, last = (np.interp(group + time / self._span, self._knots, self._sums) for time in (begin, end))
        return (last - first) * self._span


def waiting(trace: TraceView, flows: Array) -> tuple[Array, Array]:
    """From when until when each flow wanted its links."""
    begin = trace.requested[flows]
    return begin + trace.latency(flows) if trace.sharing.shares_bandwidth else begin, trace.finish[flows]


def sending(trace: TraceView, crossings: Crossings) -> tuple[Array, Array, Array]:
    """From when until when each flow was sending, and the share of the resource that it took meanwhile."""
    flows, links = crossings.flow, trace.links
    begin, end = waiting(trace, flows) if trace.sharing.interleaves else (trace.start[flows], trace.finish[flows])
    needed = transmission_ps(trace.wire_bytes[flows], links.capacity[crossings.resource])
    return begin, end, needed / (end - begin).clip(1)


def crossings_of(trace: TraceView, flows: Array) -> Crossings:
    hops = trace.acquired.take(trace.route[flows])
    return Crossings(flows[hops.owners], trace.links.resource[hops.values])


def crossings_over(trace: TraceView, resources: Array, flows: Array) -> Crossings:
    """Where these flows take any of these resources."""
    is_wanted = np.isin(trace.links.resource, resources)
    found, routes = [], []
    for low, block in route_blocks(trace.acquired):
        hit = is_wanted[block.values]
        found.append(trace.links.resource[block.values[hit]])
        routes.append(low + block.owners[hit])
    route = trace.route[flows]
    by_route = Ragged(offsets_of(np.bincount(route, minlength=trace.routes.rows)), flows[np.argsort(route)])
    users = by_route.take(np.concatenate(routes))
    return Crossings(users.values, np.concatenate(found)[users.owners])


def sums_by_resource(trace: TraceView, by_flow: Array) -> Array:
    """For each resource, the sum over the flows that take it."""
    by_route, sums = np.bincount(trace.route, by_flow, trace.routes.rows), np.zeros(len(trace.links))
    for low, block in route_blocks(trace.acquired):
        np.add.at(sums, trace.links.resource[block.values], by_route[low + block.owners])
    return sums


def flows_beside(trace: TraceView, victims: Array) -> Array:
    """The flows that were under way at some time when one of the victims was."""
    order = np.argsort(trace.requested[victims])
    reached = np.concatenate([[-1], np.maximum.accumulate(trace.finish[victims][order])])
    begun = np.searchsorted(trace.requested[victims][order], trace.finish[: trace.flows], "right")
    return np.flatnonzero(reached[begun] >= trace.requested[: trace.flows])


def busy_times(trace: TraceView, asked: Crossings, group: Array | None = None) -> Array:
    """For each flow and resource, how long the resource was busy while the flow wanted its links.

    With a `group` for each flow of the trace, only the flows of the same group count.
    """
    flows = flows_beside(trace, asked.flow)
    if group is not None:
        flows = flows[np.isin(group[flows], group[asked.flow])]
    users = crossings_over(trace, asked.resource, flows)
    keys = np.concatenate([users.resource, asked.resource])
    if group is not None:
        keys = keys + len(trace.links) * group[np.concatenate([users.flow, asked.flow])].astype(np.int64)
    theirs, ours = np.split(np.unique(keys, return_inverse=True)[1], [len(users.flow)])
    return Occupancy(trace, theirs, *sending(trace, users)).during(ours, *waiting(trace, asked.flow))


def busiest_of_each(crossings: Crossings, busy: Array) -> Array:
    """The index of each flow's busiest crossing, by flow. Of several as busy, the first."""
    order = np.lexsort((-busy, crossings.flow))
    return order[np.unique(crossings.flow[order], return_index=True)[1]]
