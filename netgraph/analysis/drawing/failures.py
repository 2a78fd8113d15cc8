"""Which links and nodes of a run failed, and when that cost its flows time."""

import re
from typing import NamedTuple

import numpy as np

from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array, ranges
from netgraph.topologies.capacity_over_time import degraded_periods

_DEAD_LINKS_NOTE = re.compile(r"Dead links \((\d+)\): (.*)\.", re.DOTALL)


class TimedLosses(NamedTuple):
    """Between `begin` and `end`, events cost the trace's row `flow` this much `time`. All in picoseconds."""

    flow: Array
    begin: Array
    end: Array
    time: Array


def dead_links(trace: TraceView) -> tuple[Array, int]:
    """The ends of links that were dead from the start, as [link, end], and how many such links there were.

    They are not in the table of links. Only the run's notes name them, and a note names just the first few.
    """
    pairs, count = [], 0
    for note in filter(None, map(_DEAD_LINKS_NOTE.fullmatch, trace.summary.get("notes", []))):
        count += int(note[1])
        nodes = {name: node for node, name in enumerate(trace.links.names) if name in note[2]}
        name = "|".join(map(re.escape, nodes))
        found = re.findall(rf"(?:^|, )({name}) <?-> ({name})(?=, |$)", note[2]) if nodes else []
        pairs += [(nodes[src], nodes[dst]) for src, dst in found]
    return np.array(pairs, np.int64).reshape(-1, 2), count


def losses_over_time(trace: TraceView) -> TimedLosses:
    """Each flow's loss to events, shared among the times when the link that cost it most was slowed or down."""
    found = [TimedLosses(*np.zeros((4, 0), np.int64))]
    if not len(trace.changes.time):
        return found[0]
    lost, worst_link, _ = trace.event_losses
    struck = np.flatnonzero(lost)
    period_link, *columns = degraded_periods(trace.changes, trace.end)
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
