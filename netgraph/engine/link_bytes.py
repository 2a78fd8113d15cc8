"""The bytes that each link carries in each interval, added up from the stretches of steady sending that engines report.

An `auto` interval is not known until the run ends. It starts at a picosecond and goes up by 1, 2, 10, 20, 100 and so
on. Each of those is a multiple of the one before, so intervals are merged without error.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged
from netgraph.errors import InputError, LimitError, shown
from netgraph.limits import MAX_LINK_INTERVALS
from netgraph.units import PS_PER_NS, Quantity, format_ns, to_ps

_MOST_AUTO_INTERVALS = 750


class LinkIntervals(NamedTuple):
    width: int  # picoseconds
    links: Array
    bytes: Array  # by link of `links`, and by interval


class LinkBytes:
    def __init__(self, links: int, interval: Quantity) -> None:
        self.is_auto = isinstance(interval, str) and interval.strip() == "auto"
        self.width = 1 if self.is_auto else _checked_interval(interval)
        self._is_too_fine = False
        self._index = np.full(links, -1)  # of each link that has been used, in the arrays below
        self._used = 0
        # By link and interval: bytes, and changes in the bytes of every interval from there on.
        self._bytes, self._steps = np.zeros((2, 0, 0))
        self._pending: list[tuple[Sequence[int], int, int, float]] = []

    def add_one(self, links: Sequence[int], start: int, end: int, size: float) -> None:
        self._pending.append((links, start, end, size))

    def add(self, paths: Ragged, start: Array, end: Array, size: Array) -> None:
        """Every link of each path carried `size` bytes, at a steady rate from `start` to `end`."""
        links = paths.values.astype(np.intp)
        self.make_room(links, int(end.max(initial=0)))
        if self._is_too_fine:
            return
        first, rows, counts = start // self.width, self._index[links] * self._bytes.shape[1], paths.counts
        crosses = end > (first + 1) * self.width
        np.add.at(self._bytes.ravel(), rows + first.repeat(counts), np.where(crosses, 0, size).repeat(counts))
        rows, counts = rows[crosses.repeat(counts)], counts[crosses]
        rate = size[crosses] / (end - start)[crosses]
        for time, change in ((start[crosses], rate), (end[crosses], -rate)):
            interval, offset = np.divmod(time, self.width)
            cells = rows + interval.repeat(counts)
            np.add.at(self._steps.ravel(), cells, (change * self.width).repeat(counts))
            np.add.at(self._bytes.ravel(), cells, (-change * offset).repeat(counts))

    def intervals(self, makespan: int) -> LinkIntervals:
        if self._pending:
            paths, *columns = zip(*self._pending, strict=True)
            self._pending = []
            self.add(Ragged.from_lists(paths), *map(np.array, columns))
        self.make_room(np.empty(0, np.intp), makespan)
        links, count = np.flatnonzero(self._index >= 0), max(-(-makespan // self.width), 1)
        if self._is_too_fine:
            fits = _wider(1, makespan, max(MAX_LINK_INTERVALS // max(len(links), 1) - 1, 1))
            raise LimitError(
                f"an `interval` of {format_ns(self.width / PS_PER_NS)} gives {count:,} intervals for each of "
                f"{len(links):,} links, past the limit of {MAX_LINK_INTERVALS:,} in all; use "
                f"{format_ns(fits / PS_PER_NS)} or more, or `auto`"
            )
        # What took no time at the very end belongs to the last interval.
        totals = self._totals()
        totals[:, count - 1] += totals[:, count:].sum(axis=1)
        return LinkIntervals(self.width, links[np.argsort(self._index[links])], totals[:, :count].clip(0))

    def widen(self, time: int) -> None:
        """The run lasts at least this long."""
        if not self.is_auto:
            return
        most = min(_MOST_AUTO_INTERVALS, max(MAX_LINK_INTERVALS // max(len(self._index), 1), 10))
        factor = _wider(self.width, time, most) // self.width
        if factor > 1 and self._bytes.size:
            self._bytes = np.add.reduceat(self._totals(), np.arange(0, self._bytes.shape[1], factor), axis=1)
            self._steps = np.zeros_like(self._bytes)
        self.width *= factor

    def _totals(self) -> Array:
        return self._bytes[: self._used] + self._steps[: self._used].cumsum(axis=1)

    def make_room(self, links: Array, time: int) -> None:
        """For sending on these links up to this time. `add` sees to it too, but in many small steps."""
        new = np.flatnonzero(np.bincount(links[self._index[links] < 0]))
        self._index[new], self._used = self._used + np.arange(len(new)), self._used + len(new)
        self.widen(time)
        needed, shape = (self._used, time // self.width + 1), self._bytes.shape
        # A run that is too fine goes on, to find an interval that fits.
        self._is_too_fine |= not self.is_auto and max(needed[0], 1) * needed[1] > MAX_LINK_INTERVALS
        if not self._is_too_fine and (needed[0] > shape[0] or needed[1] > shape[1]):
            larger = [
                have if need <= have else max(need, have * 3 // 2) for need, have in zip(needed, shape, strict=True)
            ]
            grown = np.zeros((2, *larger))
            grown[:, : shape[0], : shape[1]] = self._bytes, self._steps
            self._bytes, self._steps = grown


def _wider(width: int, time: int, most: int) -> int:
    while time > most * width:
        width *= 2 if str(width).startswith("1") else 5
    return width


def _checked_interval(interval: Quantity) -> int:
    try:
        width = to_ps(interval, "interval")
    except InputError:
        width = 0
    if not width:
        raise InputError(f"interval must be `auto` or a time of at least 1 ps, such as '10 us', not {shown(interval)}")
    return width
