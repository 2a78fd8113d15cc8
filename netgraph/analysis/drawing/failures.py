"""Which links of a run had faults, and when events cost its flows time."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from netgraph.analysis.trace_columns import numbers_of
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array, ranges


class TimedLosses(NamedTuple):
    """Between `begin` and `end`, events cost the trace's row `flow` this much `time`. All in picoseconds."""

    flow: Array
    begin: Array
    end: Array
    time: Array


def dead_links(trace: TraceView) -> Array:
    """The ends of the cables that `faults` removed in either direction, as [cable, end]."""
    if "dead_links" not in trace.result.table_names:
        return np.empty((0, 2), np.int64)
    ends = np.column_stack([np.concatenate([*trace.pieces(end, "dead_links")]) for end in ("src", "dst")])
    return ends[np.sort(np.unique(np.sort(ends), axis=0, return_index=True)[1])]


def slow_factors(trace: TraceView) -> Array:
    """By link, the share of its bandwidth that `faults` left it."""
    links = trace.result.table("links")
    if "slow_factor" not in links.column_names or links["slow_factor"].type != pa.float64():  # or a user's own
        return np.ones(len(links))
    return numbers_of(links["slow_factor"].combine_chunks(), 1.0)


def losses_over_time(trace: TraceView) -> TimedLosses:
    """Each flow's loss to events, shared among the times when the link that cost it most was slowed or down."""
    found = [TimedLosses(*np.zeros((4, 0), np.int64))]
    if not len(trace.changes.time):
        return found[0]
    lost, worst_link, _ = trace.event_losses
    struck = np.flatnonzero(lost)
    period_link, *columns = trace.degraded
    for link in np.unique(worst_link[struck]):
        start, finish, factor = (column[period_link == link] for column in columns)
        flows = struck[worst_link[struck] == link]
        first = np.searchsorted(finish, trace.requested[flows], "right")
        counts = (np.searchsorted(start, trace.finish[flows]) - first).clip(0)
        owner, period = np.repeat(np.arange(len(flows)), counts), ranges(first, counts)
        flow = flows[owner]
        begin, end = np.maximum(start[period], trace.requested[flow]), np.minimum(finish[period], trace.finish[flow])
        weight = (end - begin) * (1 - factor[period])
        time = lost[flow] * weight / np.bincount(owner, weight)[owner]
        found.append(TimedLosses(flow, begin, end, np.minimum(time, end - begin)))
    return TimedLosses(*map(np.concatenate, zip(*found, strict=True)))
