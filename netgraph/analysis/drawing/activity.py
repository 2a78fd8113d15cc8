"""What was going on when: a run of any size, summed into a fixed number of time slots."""

import re
from typing import NamedTuple

import numpy as np

from netgraph.analysis.capacity_events import CapacityEvents, changing_together, links_label, node_factors
from netgraph.analysis.drawing.failures import TimedLosses
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array, blocks

MAX_TIMELINE_ROWS = 40

_SLOTS = 1500  # across a timeline
_MOST_BARS = 3000  # beyond this, bars that touch are drawn as one
_MOST_CAPACITY_ROWS = 5
_STAGE = re.compile(r"stage[ _]?(\d+)")


class Bars(NamedTuple):
    """Stretches of one kind of activity, with times as shares of the makespan."""

    row: Array
    begin: Array
    end: Array


def timeline_rows(names: list[str]) -> tuple[list[str], Array, list[str]]:
    """The rows of a timeline, and each step's row and phase.

    A pipeline's steps (`job/stage3/forward`) get a row per stage, and what follows the stage is their phase.
    Inner steps fold into outer ones until the rows fit, and then the last rows fold into one.
    """
    labels, phases = [], []
    for name in names:
        parts = name.split("/")
        at = next((i for i, part in enumerate(parts) if _STAGE.fullmatch(part)), None)
        labels.append(name if at is None else "/".join(parts[: at + 1]))
        phases.append("" if at is None else "".join(parts[at + 1 : at + 2]))
    staged = [bool(_STAGE.fullmatch(label.rpartition("/")[2])) for label in labels]
    most = MAX_TIMELINE_ROWS + min(len({label for label, s in zip(labels, staged, strict=True) if s}), 24)
    for depth in range(max((label.count("/") for label in labels), default=0), 0, -1):
        if len(set(labels)) > most:
            labels = [a if s else "/".join(a.split("/")[:depth]) for a, s in zip(labels, staged, strict=True)]
    outer = {job: place for place, job in enumerate(dict.fromkeys(label.split("/")[0] for label in labels))}

    def place(label: str) -> tuple[int, int]:
        stage = _STAGE.fullmatch(label.rpartition("/")[2])
        job = -1 if stage and "/" not in label else outer[label.split("/")[0]]  # stages of no job come first
        return job, int(stage[1]) if stage else 2**31

    rows = sorted(dict.fromkeys(labels), key=place)
    index = {label: min(row, most - 1) for row, label in enumerate(rows)}
    if len(rows) > most:
        rows[most - 1 :] = [f"{len(rows) - most + 1:,} more steps"]
    return rows, np.array([index[label] for label in labels], np.int64), phases


def bars(trace: TraceView, row: Array, begin: Array, end: Array, separate: bool = False) -> Bars:
    """When each row has any of the intervals. If `separate`, a few that merely touch stay apart."""
    scale, width = _SLOTS / trace.end, _SLOTS + 1
    size = (int(row.max(initial=0)) + 1) * width
    opened, closed = np.zeros((2, size), np.int64)
    for block in blocks(len(row), 1 << 20):
        lasts = end[block] > begin[block]
        first, last = _slots(begin[block][lasts], end[block][lasts], scale)
        opened += np.bincount(row[block][lasts] * width + first, minlength=size)
        closed += np.bincount(row[block][lasts] * width + last, minlength=size)
    active = np.cumsum(opened - closed)
    carried = active - opened  # open since an earlier slot, and still so
    starts, ends = np.flatnonzero((opened > 0) & (carried == 0)), np.flatnonzero((closed > 0) & (carried == 0))
    if not separate or len(starts) > _MOST_BARS or (len(starts) and np.median(ends - starts) < 6):
        starts, ends = np.flatnonzero(np.diff(active > 0, prepend=False)).reshape(-1, 2).T
    return Bars(starts // width, starts % width / _SLOTS, ends % width / _SLOTS)


def _slots(begin: Array, end: Array, scale: float) -> tuple[Array, Array]:
    """Intervals in whole slots, none of them empty."""
    first = np.minimum((begin * scale + 0.5).astype(np.int64), _SLOTS - 1)
    return first, np.maximum((end * scale + 0.5).astype(np.int64), first + 1)


def lost_shares(trace: TraceView, losses: TimedLosses, row: Array, rows: int) -> Array:
    """[cause, row, slot]: the shares of the time of the flows under way that are lost to events and to contention."""
    scale, width = _SLOTS / trace.end, _SLOTS + 1
    under_way, to_events, to_contention = totals = np.zeros((3, rows * width))

    def add(total: Array, flows: Array | slice, begin: Array, end: Array, time: Array) -> None:
        first, last = _slots(begin, end, scale)
        weight, base = time / (last - first), row[flows] * width
        total += np.bincount(base + first, weight, len(total)) - np.bincount(base + last, weight, len(total))

    # A flow that takes its whole path at once contends before it starts, and any other on the way.
    contends_until = trace.start if trace.sharing.holds_path else trace.finish
    for block in blocks(trace.flows, 1 << 20):
        entry, finish = trace.requested[block], trace.finish[block]
        add(under_way, block, entry, finish, finish - entry)
        add(to_contention, block, entry, contends_until[block], trace.contention[block])
    add(to_events, *losses)
    # Contention is moved out of the time that events took, and into the rest of the flow's.
    flows, owner = np.unique(losses.flow, return_inverse=True)
    entry, until = trace.requested[flows], contends_until[flows]
    end = np.clip(until[owner], losses.begin, losses.end)
    taken = losses.time * ((end - losses.begin) / (losses.end - losses.begin))
    rest = np.maximum(until - entry - np.bincount(owner, taken), trace.contention[flows]).clip(1)
    moved = taken * (trace.contention[flows] / rest)[owner]
    add(to_contention, losses.flow, losses.begin, end, -moved)
    add(to_contention, flows, entry, until, np.bincount(owner, moved))

    sums = np.cumsum(totals.reshape(3, rows, width), axis=2)[:, :, :-1]
    shares = (sums[1:] / np.where(sums[0] > 1e-9 * sums[0].max(initial=0), sums[0], np.inf)).clip(0, 1)
    shares[1] = np.minimum(shares[1], 1 - shares[0])
    return shares


def capacity_rows(trace: TraceView, events: CapacityEvents) -> tuple[list[str], Array]:
    """A timeline's rows for capacity events, and each event's row.

    Links that change together share a row, the earliest first. If that is still too many rows, the last holds the rest.
    """
    groups, failed = changing_together(events), node_factors(trace.links, events) < 1
    names = [links_label(trace.links, members, failed) for members in groups[:_MOST_CAPACITY_ROWS]]
    if len(groups) > _MOST_CAPACITY_ROWS:
        names[-1] = f"{sum(map(len, groups[_MOST_CAPACITY_ROWS - 1 :])):,} more links"
    row_of = np.full(len(trace.links), len(names) - 1)
    for row, members in enumerate(groups[: len(names)]):
        row_of[members] = row
    return names, row_of[events.link]


def capacity_shares(trace: TraceView, events: CapacityEvents, row: Array, rows: int) -> Array:
    """[state, row, slot]: the links that are down and slowed, as a share of the row's most at once."""
    state = np.select([events.factor == 0, events.factor < 1], [0, 1], 2)
    edges = np.linspace(0, trace.end, _SLOTS + 1)
    times = spread(state * rows + row, events.time, events.until, events.until - events.time, 3 * rows, edges)
    times = times.reshape(3, rows, _SLOTS)[:2]
    shares = times / times.sum(axis=0).max(axis=1, keepdims=True).clip(1)
    return np.where(shares > 1e-9, shares, 0)


def spread(row: Array, begin: Array, end: Array, amount: Array, rows: int, edges: Array) -> Array:
    """By row and bin, the sum of amounts that are each spread evenly from `begin` to `end`.

    The bins are equally wide, but for the last.
    """
    bins = len(edges) - 1
    first, last = (np.minimum(times / edges[1], bins - 1).astype(np.int64) for times in (begin, end))
    crosses, base = last > first, row * bins
    rate = np.where(crosses, amount / np.maximum(end - begin, 1), 0)

    def added(column: Array, values: Array) -> Array:
        return np.bincount(base + column, values, rows * bins).reshape(rows, bins)

    ends = added(first, np.where(crosses, rate * (edges[first + 1] - begin), amount))
    ends = ends + added(last, rate * (end - edges[last]))
    between = np.cumsum(added(np.minimum(first + 1, last), rate) - added(last, rate), axis=1)
    return ends + between * np.diff(edges)
