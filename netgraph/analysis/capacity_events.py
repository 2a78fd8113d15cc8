"""The changes of links' capacities during a run, from the trace's optional table `events`."""

from collections import Counter, defaultdict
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


def changing_together(events: CapacityEvents) -> list[list[int]]:
    """The links that have events, in groups with the same schedule. The earliest to change come first."""
    together = defaultdict(list)
    for link, schedule in schedules(events).items():
        together[schedule].append(link)
    return [together[schedule] for schedule in sorted(together)]


def node_factors(links: Links, events: CapacityEvents) -> Array:
    """By node, the least factor that all its links took at once. A node with one cable leaves that to the cable."""
    degree = np.bincount(np.append(links.src, links.dst), minlength=len(links.names))
    ends = np.append(links.src[events.link], links.dst[events.link])
    changes = np.stack([ends, np.tile(events.time, 2), np.tile(events.factor, 2)], axis=1)
    changes, counts = np.unique(changes, axis=0, return_counts=True)
    node, factor = changes[:, 0].astype(np.int64), changes[:, 2]
    whole = (counts >= degree[node]) & (counts > 2)
    factors = np.ones(len(degree))
    np.minimum.at(factors, node[whole], factor[whole])
    return factors


def factor_label(factor: float) -> str:
    return {0.0: "down", 1.0: "restored"}.get(factor, f"at {100 * factor:.4g}%")


def links_label(links: Links, members: Sequence[int], failed: Array) -> str:
    """Links that changed because their nodes `failed` are named by those nodes, or by the chassis that they make up."""
    ends = np.stack([links.src[members], links.dst[members]])
    if len(members) <= 2 or not failed[ends].any(axis=0).all():
        return cables_label(links, members)
    nodes = np.unique(ends[failed[ends]])
    parts, failed_parts = Counter(links.chassis), Counter(links.chassis[node] for node in nodes)
    whole = {name for name, count in failed_parts.items() if name and count == parts[name] > 1}
    first, *others = dict.fromkeys(links.chassis[n] if links.chassis[n] in whole else links.names[n] for n in nodes)
    name = first + (f" and {counted(len(others), 'other node')}" if others else "")
    is_all = len(members) == np.count_nonzero(np.isin(links.src, nodes) | np.isin(links.dst, nodes))
    return name if is_all else f"{len(members):,} links of {name}"


def cables_label(links: Links, members: Sequence[int]) -> str:
    """The two directions of a cable are named as one."""
    first, *others = members
    if len(others) == 1 and (links.src[first], links.dst[first]) == (links.dst[others[0]], links.src[others[0]]):
        return f"{links.names[links.src[first]]} <-> {links.names[links.dst[first]]}"
    return links.name(first) + (f" and {counted(len(others), 'other link')}" if others else "")
