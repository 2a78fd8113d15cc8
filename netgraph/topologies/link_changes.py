"""A fabric's events, resolved into each link's factor over time.

A slowdown strikes a whole resource, so all the links that share it. A failure strikes only its own link.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, offsets_of
from netgraph.errors import InputError, check_count, context, shown
from netgraph.limits import MAX_TIME_PS
from netgraph.topologies.fabric import LINK_EVENTS, Fabric, per_fabric
from netgraph.units import to_factor, to_ps


class LinkEvent(NamedTuple):
    start: int  # picoseconds
    end: float  # infinity if it is for good
    factor: float


class LinkChanges(NamedTuple):
    """From `time` on, `link` has `factor` times its bandwidth. They are in order of time, and then of link."""

    time: Array  # picoseconds
    link: Array
    factor: Array

    @staticmethod
    def of(changes: Sequence[tuple[int, int, float]]) -> "LinkChanges":
        table = np.array(changes, [("time", np.int64), ("link", np.int32), ("factor", float)])
        table = table[np.lexsort((table["link"], table["time"]))]
        return LinkChanges(*(table[name].copy() for name in LinkChanges._fields))

    def by_link(self, links: int) -> Ragged:
        """The numbers of each link's changes, in order of time."""
        return Ragged(offsets_of(np.bincount(self.link, minlength=links)), np.argsort(self.link, kind="stable"))

    def deaths_and_returns(self) -> "LinkChanges":
        """Those changes alone, by link and then by time."""
        order = np.argsort(self.link, kind="stable")
        is_dead = self.factor[order] == 0
        was_dead = np.append(False, is_dead[:-1] & (np.diff(self.link[order]) == 0))[: len(order)]
        return LinkChanges(*(column[order[is_dead != was_dead]] for column in self))


def reroute_delay(fabric: Fabric) -> int | None:
    """Picoseconds, or None if routes never change."""
    delay = fabric.graph.graph.get("reroute_after")
    return None if delay is None else to_ps(delay, "reroute_after")


@per_fabric
def link_changes(fabric: Fabric) -> LinkChanges:
    failures: dict[int, tuple[LinkEvent, ...]] = {}  # by link
    slowdowns: dict[int, set[LinkEvent]] = defaultdict(set)  # by resource
    for link, events in _events_by_link(fabric).items():
        failures[link] = tuple(event for event in events if event.factor == 0)
        slowdowns[fabric.resource[link]].update(event for event in events if event.factor > 0)
    steps = cache(lambda events: list(least_factors(events)))  # a switch's links all have the same
    changes = []
    for link in np.flatnonzero(np.isin(fabric.resource, list(slowdowns))).tolist() if slowdowns else ():
        own = frozenset(chain(failures.get(link, ()), slowdowns[fabric.resource[link]]))
        changes += [(time, link, factor) for time, factor in steps(own)]
    return LinkChanges.of(changes)


@per_fabric
def lasting_factors(fabric: Fabric) -> Array:
    """By link, the slowdown that it has from time 0 and for good. Routes are planned with it, as with a fault."""
    factors = np.ones(len(fabric.resource_link))
    for link, events in _events_by_link(fabric).items():
        lasting = [factor for start, end, factor in events if factor and (start, end) == (0, math.inf)]
        factors[fabric.resource[link]] = min([factors[fabric.resource[link]], *lasting])
    return factors[fabric.resource]


@per_fabric
def _events_by_link(fabric: Fabric) -> dict[int, list[LinkEvent]]:
    """By link, its events. They are checked here, since a graph may come from a file."""
    found, checked = {}, cache(_checked_event)
    for link, events in enumerate(fabric.link_events):
        if events is not None:
            with context(f"edge {fabric.link_name(link)}"):
                try:
                    found[link] = [checked(*event) for event in events]
                except TypeError:
                    raise InputError(f"`{LINK_EVENTS}` is {shown(events)}; set it by `with_events`") from None
    return found


def _checked_event(start: Any, end: Any, factor: Any) -> LinkEvent:
    start = check_count("an event's start", start, 0, MAX_TIME_PS)
    end = math.inf if end is None else check_count("an event's end", end, 0)
    return LinkEvent(start, end, to_factor(factor, "its factor"))


def least_factors(events: frozenset[LinkEvent]) -> Iterator[tuple[int, float]]:
    """Each time at which the least factor of the events under way changes, and the new factor."""
    waiting, current = sorted(events, reverse=True), 1.0
    under_way: list[tuple[float, float]] = [(1.0, math.inf)]  # a heap of factors and ends
    for time in sorted({int(time) for event in events for time in (event.start, event.end) if time <= MAX_TIME_PS}):
        while waiting and waiting[-1][0] <= time:
            _, end, factor = waiting.pop()
            heapq.heappush(under_way, (factor, end))
        while under_way[0][1] <= time:
            heapq.heappop(under_way)
        if under_way[0][0] != current:
            current = under_way[0][0]
            yield time, current
