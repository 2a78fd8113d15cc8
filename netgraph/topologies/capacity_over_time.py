"""What links and resources could have carried, given their changes. Times may be in any one unit."""

from collections.abc import Iterator

import numpy as np

from netgraph.arrays import Array, offsets_of, ranges, row_blocks
from netgraph.topologies.link_changes import LinkChanges


def mean_factors(changes: LinkChanges, links: int, until: float) -> Array:
    """By link, from time 0."""
    link, start, end, factor = degraded_periods(changes, until)
    return 1 - np.bincount(link, (1 - factor) * (end - start), links) / (until or 1)


def degraded_periods(changes: LinkChanges, until: float) -> tuple[Array, Array, Array, Array]:
    """The link, start, end and factor of each time before `until` that a link was slowed or dead, by link and time."""
    order = np.lexsort((changes.time, changes.link))
    time, link, factor = (column[order] for column in changes)
    end = np.where(np.diff(link, append=-1) == 0, np.roll(time, -1), until).clip(max=until)
    kept = (factor < 1) & (end > time)
    return link[kept], time[kept], end[kept], factor[kept]


def lost_times(changes: LinkChanges, links: Array, begin: Array, end: Array, headroom: Array) -> Array:
    """What a flow lost on each of `links` between `begin` and `end`, if the link was `headroom` times its rate."""
    link, start, finish, factor = degraded_periods(changes, end.max(initial=0))
    # Links and times are merged into one key by the times' ranks.
    times = np.unique(np.append(start, finish))
    width = np.int64(len(times) + 1)
    starts, finishes = (link * width + np.searchsorted(times, column) for column in (start, finish))
    first = np.searchsorted(finishes, links * width + np.searchsorted(times, begin, "right"))
    counts = (np.searchsorted(starts, links * width + np.searchsorted(times, end)) - first).clip(0)
    lost = np.zeros(len(links))
    for block in row_blocks(offsets_of(counts)):
        owner, period = (
            np.repeat(np.arange(block.start, block.stop), counts[block]),
            ranges(first[block], counts[block]),
        )
        overlap = np.minimum(finish[period], end[owner]) - np.maximum(start[period], begin[owner])
        np.add.at(lost, owner, overlap * (1 - factor[period] * headroom[owner]).clip(0))
    return lost


def resource_factors(changes: LinkChanges, resource: Array) -> Iterator[tuple[int, Array, Array]]:
    """Each resource that changes, with times from 0 and its factor from each. `resource` is by link.

    A resource is as fast as its fastest link, since the others are dead.
    """
    by_link, members = changes.by_link(len(resource)), np.argsort(resource, kind="stable")
    changed = np.unique(resource[changes.link])
    bounds = (np.searchsorted(resource[members], changed, side).tolist() for side in ("left", "right"))
    for one, low, high in zip(changed.tolist(), *bounds, strict=True):
        own = [by_link.row(link) for link in members[low:high]]
        times = np.unique(np.append(0, changes.time[np.concatenate(own)]))
        factors = [np.append(1, changes.factor[at])[np.searchsorted(changes.time[at], times, "right")] for at in own]
        yield one, times, np.max(factors, axis=0)


def least_time(times: Array, factor: Array, needed: float) -> float:
    """When work can at the earliest be done that takes `needed` at a factor of 1."""
    if not needed:
        return 0.0
    done = np.append(0, np.cumsum(factor[:-1] * np.diff(times)))
    # The last stretch that begins with clearly less done. Rounding must not carry a finish past an outage.
    last = np.searchsorted(done, needed * (1 - 1e-6)) - 1
    rest = (needed - done[last]) / factor[last] if factor[last] else 0
    return float(min(times[last] + rest, times[last + 1] if last + 1 < len(times) else np.inf))
