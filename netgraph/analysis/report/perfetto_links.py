"""The links of a Perfetto timeline: counters of their utilization and capacity, and marks at capacity events."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from netgraph.analysis.capacity_events import CapacityEvents, capacity_events, factor_label, links_label, node_factors
from netgraph.analysis.drawing.link_use import class_utilization, notable_links, utilization_of
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array

_MOST_LINK_COUNTERS = 64
_MOST_NAMED_LINKS = 10


def viewer_time(ps: int) -> float:
    """Microseconds, rounded to the whole nanoseconds that the viewer keeps."""
    return (ps + 500) // 1000 / 1000


def link_events(trace: TraceView, process: int) -> Iterator[dict[str, Any]]:
    links, events = notable_links(trace, _MOST_LINK_COUNTERS), capacity_events(trace)
    if not links:
        return
    yield {"ph": "M", "pid": process, "name": "process_name", "args": {"name": "links"}}
    yield {"ph": "M", "pid": process, "name": "process_sort_index", "args": {"sort_index": 1}}
    for use in (class_utilization(trace), utilization_of(trace, links)):
        series = "utilization % (estimated)" if use.is_estimate else "utilization %"
        for name, shares in zip(use.names, np.nan_to_num(use.shares), strict=True):
            yield from _counter(process, name, series, use.edges, np.append(100 * shares, 0))
    for link in np.intersect1d(links, events.link).tolist():
        own = events.link == link
        times, factors = np.append(0, events.time[own]), np.append(1, events.factor[own])
        yield from _counter(process, trace.links.name(link), "capacity %", times, 100 * factors)
    if len(events.link):
        yield from _marks(trace, events, process)


def _counter(process: int, name: str, series: str, times: Array, values: Array) -> Iterator[dict[str, Any]]:
    """The viewer holds a value until the next, and names the track after both the event and the series."""
    values = values.round(2)
    changes = np.flatnonzero(np.diff(values, prepend=-1))
    for time, value in zip(times[changes].tolist(), values[changes].tolist(), strict=True):
        yield {"ph": "C", "pid": process, "name": name, "ts": viewer_time(int(time)), "args": {series: value}}


def _marks(trace: TraceView, events: CapacityEvents, process: int) -> Iterator[dict[str, Any]]:
    """One mark for all the links that change alike at one time, and a count of the links below their bandwidth."""
    together = defaultdict(list)
    for link, time, factor in zip(events.link.tolist(), events.time.tolist(), events.factor.tolist(), strict=True):
        together[time, factor].append(link)
    thread, failed = {"pid": process, "tid": process}, node_factors(trace.links, events) < 1
    yield thread | {"ph": "M", "name": "thread_name", "args": {"name": "capacity events"}}
    for (time, factor), members in sorted(together.items()):
        named = ", ".join(map(trace.links.name, members[:_MOST_NAMED_LINKS]))
        mark = {"ph": "i", "s": "t", "ts": viewer_time(time), "cat": "capacity"}
        mark["name"] = f"{links_label(trace.links, members, failed)} {factor_label(factor)}"
        yield thread | mark | {"args": {"factor": factor, "links": len(members), "first_links": named}}
    times, moment = np.unique(np.append(0, events.time), return_inverse=True)
    changes = np.bincount(moment[1:], (events.factor < 1).astype(int) - (events.previous < 1), len(times))
    yield from _counter(process, "all links", "slowed or down", times, changes.cumsum())
