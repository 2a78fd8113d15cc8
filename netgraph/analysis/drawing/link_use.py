"""The utilization of groups of links over time: from the trace's `link_bytes` or, if it has none, by an estimate.

A link stands for its resource, so links that share one are counted together. A group's utilization in a bin is the time
that its resources need at their nominal capacity for what they carried, over the time at that capacity that they had.
"""

from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from netgraph.analysis.capacity_events import capacity_events
from netgraph.analysis.drawing.activity import spread
from netgraph.analysis.trace_columns import from_ns, largest, numbers_of, route_blocks
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array, Ragged, blocks, offsets_of, ranges
from netgraph.ops.columns import NONE
from netgraph.topologies.capacity_over_time import resource_factors
from netgraph.units import PS_PER_S

_ESTIMATED_BINS = 240
_MOST_BINS = 750  # beyond this, neighbouring intervals of `link_bytes` are added up
_MOST_CLASSES = 5


class Utilization(NamedTuple):
    names: list[str]
    edges: Array  # of the bins, in picoseconds
    shares: Array  # by group and bin; NaN where the group had no capacity
    is_estimate: bool


def utilization_of(trace: TraceView, links: list[int]) -> Utilization:
    """Of each of these links, which have different resources."""
    group = np.full(len(trace.links), NONE)
    group[trace.links.resource[links]] = np.arange(len(links))
    return _utilization(trace, [trace.links.resource_label(link) for link in links], group[trace.links.resource])


def class_utilization(trace: TraceView) -> Utilization:
    """Of the busiest link classes. A resource has the class of its first link."""
    links, classes = trace.links, _class_resources(trace)
    busiest = largest(np.array([links.bound_ns[members].mean() for members in classes.values()]), _MOST_CLASSES)
    names, group = [list(classes)[index] for index in busiest], np.full(len(links), NONE)
    for number, name in enumerate(names):
        group[classes[name]] = number
    return _utilization(trace, [f"mean of {name} links" for name in names], group[links.resource])


def notable_links(trace: TraceView, most: int) -> list[int]:
    """Links with different resources: the busiest of those with capacity events and of each class, taken in turn."""
    links, changed = trace.links, np.unique(capacity_events(trace).link)
    changed = changed[np.argsort(-links.bound_ns[changed], kind="stable")]
    rankings = [changed[np.sort(np.unique(links.resource[changed], return_index=True)[1])][:most].tolist()]
    rankings += [
        members[largest(links.bound_ns[members], most)].tolist() for members in _class_resources(trace).values()
    ]
    chosen: dict[int, int] = {}
    for link in chain.from_iterable(zip_longest(*rankings)):
        if link is not None and len(chosen) < most:
            chosen.setdefault(links.resource[link], link)
    return list(chosen.values())


def _class_resources(trace: TraceView) -> dict[str, Array]:
    resource = trace.links.resource
    classes = {
        name: np.array(members)[resource[members] == members] for name, members in trace.links.class_links.items()
    }
    return {name: members for name, members in classes.items() if len(members)}


def _utilization(trace: TraceView, names: list[str], group: Array) -> Utilization:
    """`group` is by link: its place in `names`, or NONE."""
    has_rates = "link_bytes" in trace.result.table_names
    edges = _interval_edges(trace) if has_rates else np.linspace(0, trace.end, _ESTIMATED_BINS + 1)
    available = _available(trace, group, len(names), edges)
    if has_rates:
        counted = _counted_shares(trace)
        needed = _measured(trace, group, len(names), edges, counted)
        is_estimate = bool(((counted > 0) & (counted < 1))[group != NONE].any())
    else:
        needed, is_estimate = _estimated(trace, group, len(names), edges), True
    if trace.sharing.contends:  # measured bytes are whole, so they too can exceed a very short interval's capacity
        needed = np.minimum(needed, available) if has_rates else _within(needed, available)
    return Utilization(names, edges, needed / np.where(available > 0, available, np.nan), is_estimate)


def _interval_edges(trace: TraceView) -> Array:
    """Intervals are equally long but for the last, and those in which nothing was carried have no row."""
    width = 0
    for times in map(from_ns, chain(trace.pieces("start_ns", "link_bytes"), trace.pieces("finish_ns", "link_bytes"))):
        width = int(np.gcd.reduce(times[times < trace.end], initial=width))
    width = width or trace.end
    width *= -(-trace.end // (width * _MOST_BINS))
    return np.append(np.arange(0, trace.end, width), trace.end)


def _counted_shares(trace: TraceView) -> Array:
    """The share of each link's bytes that loads its resource: a route that names a resource twice takes it once."""
    hops, links = trace.acquired, trace.links
    if len(hops.values) == len(trace.routes.values):
        return np.ones(len(links))
    by_route = np.bincount(trace.route, trace.size, hops.rows)
    return np.bincount(hops.values, by_route[hops.owners], len(links)) / links.bytes.clip(1)


def _measured(trace: TraceView, group: Array, groups: int, edges: Array, counted: Array) -> Array:
    """By group and bin, the picoseconds needed."""
    needed, time_per_byte = np.zeros((groups, len(edges) - 1)), counted * PS_PER_S / trace.links.capacity
    for batch in trace.result.batches("link_bytes", ["link_id", "start_ns", "bytes"]):
        link, start, size = map(numbers_of, batch.columns)
        kept = group[link] != NONE
        link, bins = link[kept], np.searchsorted(edges[1:-1], from_ns(start[kept]), "right")
        np.add.at(needed, (group[link], bins), size[kept] * time_per_byte[link])
    return needed


def _estimated(trace: TraceView, group: Array, groups: int, edges: Array) -> Array:
    """The same, with each flow's bytes spread evenly over the time it was under way."""
    crossed, time_per_byte = _groups_crossed(trace, group, groups)
    needed = np.zeros((groups, len(edges) - 1))
    for block in blocks(trace.flows):
        begin, end = trace.start[block], trace.finish[block]
        if trace.sharing.shares_bandwidth:  # latency is waited out first
            begin = begin + trace.latency(block)
        elif trace.sharing.stores_and_forwards:  # a folded flow's extra latency follows its last link
            end = end - trace.extra_latency[block]
        first = crossed.offsets[trace.route[block]]
        counts = crossed.offsets[trace.route[block] + 1] - first
        entries, flows = ranges(first, counts), np.repeat(np.arange(len(counts)), counts)
        amount = trace.wire_bytes[block][flows] * time_per_byte[entries]
        needed += spread(crossed.values[entries], begin[flows], end[flows], amount, groups, edges)
    return needed


def _groups_crossed(trace: TraceView, group: Array, groups: int) -> tuple[Ragged, Array]:
    """The groups that each route crosses, and the picoseconds that a byte needs in each."""
    counts, crossed, times = [], [], []
    for _, hops in route_blocks(trace.acquired):
        kept = group[hops.values] != NONE
        link = hops.values[kept]
        cells = hops.owners[kept] * groups + group[link]
        table = np.bincount(cells, PS_PER_S / trace.links.capacity[link], hops.rows * groups).reshape(hops.rows, groups)
        counts.append(np.count_nonzero(table, axis=1))
        crossed.append(np.nonzero(table)[1])
        times.append(table[table > 0])
    return Ragged(offsets_of(np.concatenate(counts)), np.concatenate(crossed)), np.concatenate(times)


def _available(trace: TraceView, group: Array, groups: int, edges: Array) -> Array:
    """By group and bin, the picoseconds at nominal capacity."""
    resource = trace.links.resource
    members = group[(group != NONE) & (resource == np.arange(len(resource)))]
    nominal = np.outer(np.bincount(members, minlength=groups), np.diff(edges))
    available = nominal.astype(float)
    for one, times, factors in resource_factors(trace.changes, resource):
        if group[one] != NONE:
            times = np.append(times, trace.end)
            lost = np.append(0, np.cumsum((1 - factors) * np.diff(times)))
            available[group[one]] -= np.diff(np.interp(edges, times, lost))
    return np.where(available > 1e-6 * nominal, available, 0)


def _within(needed: Array, available: Array) -> Array:
    """Even spreading can put more on a link than it carries. Move the excess later and, failing that, earlier."""
    needed, excess = needed.clip(0), np.zeros(len(needed))
    for column in (*range(needed.shape[1]), *reversed(range(needed.shape[1]))):
        total = needed[:, column] + excess
        needed[:, column] = np.minimum(total, available[:, column])
        excess = total - needed[:, column]
    return needed
