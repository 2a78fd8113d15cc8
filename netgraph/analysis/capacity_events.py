"""The changes of links' capacities during a run, from the trace's optional table `events`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netgraph.analysis.trace_columns import Links
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array
from netgraph.text import counted
from netgraph.units import PS_PER_NS


class CapacityEvents(NamedTuple):
    """From `time` to `until`, a link had `factor` times its bandwidth. In order of link, then of time."""

    link: Array
    time: Array  # picoseconds
    until: Array  # the link's next event, or the end of the run
    factor: Array
    previous: Array  # the link's factor before


def capacity_events(trace: TraceView, before_ns: float = np.inf) -> CapacityEvents:
    """Those before the end of the run, and before `before_ns`."""
    order = np.lexsort((trace.changes.time, trace.changes.link))
    time, link, factor = (column[order[trace.changes.time[order] < before_ns * PS_PER_NS]] for column in trace.changes)
    is_first, is_last = np.diff(link, prepend=-1) != 0, np.diff(link, append=-1) != 0
    until, previous = np.where(is_last, trace.end, np.roll(time, -1)), np.where(is_first, 1.0, np.roll(factor, 1))
    return CapacityEvents(link, time, until, factor, previous)


def schedules(events: CapacityEvents) -> dict[int, tuple[tuple[int, float], ...]]:
    """The times and factors of each link that has events."""
    found = defaultdict(list)
    for link, time, factor in zip(events.link.tolist(), events.time.tolist(), events.factor.tolist(), strict=True):
        found[link].append((time, factor))
    return {link: tuple(schedule) for link, schedule in found.items()}


def factor_label(factor: float) -> str:
    return {0.0: "down", 1.0: "restored"}.get(factor, f"at {100 * factor:.4g}%")


def links_label(links: Links, members: Sequence[int]) -> str:
    """The two directions of a cable are named as one."""
    first, *others = members
    if len(others) == 1 and (links.src[first], links.dst[first]) == (links.dst[others[0]], links.src[others[0]]):
        return f"{links.names[links.src[first]]} <-> {links.names[links.dst[first]]}"
    return links.name(first) + (f" and {counted(len(others), 'other link')}" if others else "")
