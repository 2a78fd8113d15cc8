"""NumPy helpers for lists of lists, which hold all paths and dependencies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from netgraph.limits import BYTES_PER_HOP, require_memory

Array: TypeAlias = NDArray[Any]

BLOCK = 1 << 17  # long arrays are worked on in blocks, so that temporaries stay in cache

# Allocating and freeing one large array raises glibc's threshold for using mmap. Otherwise it returns every
# temporary to the system, and faulting the pages in again costs more than the arithmetic on them.
np.empty(3 << 20, np.uint8)


def require_hops(hops: int) -> None:
    """Refuse routes that would not fit in memory."""
    require_memory(hops * BYTES_PER_HOP, f"routes of {hops:,} hops", "use fewer flows or paths")


def offsets_of(counts: Array) -> Array:
    """Where each row begins, given the rows' lengths, and last where they all end."""
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.add.accumulate(counts, dtype=np.int64, out=offsets[1:])
    return offsets


def ranges(starts: Array, counts: Array) -> Array:
    """start, start + 1, ... for `count` values, for each pair in turn."""
    offsets = offsets_of(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])


def blocks(length: int, size: int = BLOCK) -> Iterator[slice]:
    """Slices of up to `size` that cover `length`."""
    return (slice(low, min(low + size, length)) for low in range(0, length, size))


def row_blocks(offsets: Array, size: int = BLOCK) -> Iterator[slice]:
    """Runs of rows that hold about `size` values each."""
    cuts = np.searchsorted(offsets, np.arange(size, offsets[-1], size)).tolist()
    return (slice(low, high) for low, high in pairwise([0, *cuts, len(offsets) - 1]) if high > low)


class Ragged(NamedTuple):
    """Rows of unequal length: row i is `values[offsets[i]:offsets[i + 1]]`."""

    offsets: Array
    values: Array

    @staticmethod
    def from_lists(rows: Sequence[Sequence[int]]) -> Ragged:
        offsets = offsets_of(np.fromiter(map(len, rows), np.int64, len(rows)))
        return Ragged(offsets, np.fromiter(chain.from_iterable(rows), np.int32, offsets[-1]))

    @staticmethod
    def from_padded(table: Array) -> Ragged:
        """From a 2-D array in which negative entries are padding."""
        rows, width = table.shape
        if not table.size or table.min() >= 0:
            offsets = np.arange(0, (rows + 1) * width, width) if width else np.zeros(rows + 1, np.int64)
            return Ragged(offsets, table.ravel())
        present = table >= 0
        # NumPy is slow to sum short rows, so a narrow table is added up column by column.
        counts = sum(present.T[1:], present[:, 0].astype(np.int32)) if 0 < width < 8 else present.sum(axis=1)
        return Ragged(offsets_of(counts), table[present])

    @staticmethod
    def from_slices(table: Array, starts: Array, counts: Array) -> Ragged:
        """Row i joins the slices of `table` given by row i of the 2-D `starts` and `counts`."""
        offsets = offsets_of(counts.sum(axis=1))
        require_hops(offsets[-1])
        values = np.empty(offsets[-1], np.int32)
        for rows in row_blocks(offsets):
            index = ranges(starts[rows].ravel(), counts[rows].ravel())
            values[offsets[rows.start] : offsets[rows.stop]] = table[index]
        return Ragged(offsets, values)

    @staticmethod
    def from_steps(rows: int, steps: Sequence[tuple[Array, Array]]) -> Ragged:
        """Step i is the rows that have an i-th value, and those values."""
        counts = np.zeros(rows, np.int64)
        for members, _ in steps:
            counts[members] += 1
        offsets = offsets_of(counts)
        values = np.empty(offsets[-1], np.int32)
        for place, (members, step) in enumerate(steps):
            values[offsets[members] + place] = step
        return Ragged(offsets, values)

    @property
    def rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def counts(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def owners(self) -> Array:
        """The row of each value."""
        return np.repeat(np.arange(self.rows), self.counts)

    def row(self, index: int) -> Array:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def block(self, rows: slice) -> Ragged:
        """A run of rows, without copying their values."""
        offsets = self.offsets[rows.start : rows.stop + 1]
        return Ragged(offsets - offsets[0], self.values[offsets[0] : offsets[-1]])

    def take(self, index: Array) -> Ragged:
        starts = self.offsets[index]
        return Ragged.from_slices(self.values, starts[:, None], (self.offsets[index + 1] - starts)[:, None])

    def take_or_empty(self, index: Array) -> Ragged:
        """Like `take`, with an empty row for each -1."""
        padded = Ragged(np.append(self.offsets, self.offsets[-1]), self.values)
        return padded.take(np.where(index < 0, self.rows, index))

    def reduce(self, ufunc: np.ufunc, values: Array, empty: float) -> Array:
        """`ufunc` over each row of `values`, which is laid out like `self.values`."""
        filled = self.counts > 0
        result = np.full(self.rows, empty, values.dtype)
        result[filled] = ufunc.reduceat(values, self.offsets[:-1][filled])
        return result

    def reduce_by(self, ufunc: np.ufunc, table: Array, empty: float) -> Array:
        """`reduce` of `table[self.values]`, a block of rows at a time."""
        result = np.empty(self.rows, table.dtype)
        for rows in row_blocks(self.offsets):
            block = self.block(rows)
            result[rows] = block.reduce(ufunc, table[block.values], empty)
        return result


def stack_rows(parts: Sequence[Ragged]) -> Ragged:
    """The rows of each part, one part after another."""
    parts = [part for part in parts if part.rows] or [Ragged.from_lists([])]
    if len(parts) == 1:
        return parts[0]
    counts = np.concatenate([part.counts for part in parts])
    values = [part.values for part in parts if len(part.values)] or [parts[0].values]
    joined = np.concatenate(values, dtype=np.int32) if len(values) > 1 else values[0].astype(np.int32, copy=False)
    return Ragged(offsets_of(counts), joined)


def join_rows(parts: Sequence[Ragged]) -> Ragged:
    """Row i of each part, end to end: the legs of a path."""
    bases = offsets_of(np.array([len(part.values) for part in parts]))
    starts = np.stack([part.offsets[:-1] + base for part, base in zip(parts, bases, strict=False)], axis=1)
    counts = np.stack([part.counts for part in parts], axis=1)
    return Ragged.from_slices(np.concatenate([part.values for part in parts]), starts, counts)


def distinct_pairs(first: Array, second: Array) -> tuple[Array, Array, Array]:
    """The distinct pairs of two id arrays, in order, and which of them each row is."""
    width = int(second.max(initial=0)) + 1
    span = (int(first.max(initial=0)) + 1) * width
    which = np.empty(len(first), np.int32)
    kind: Any = np.int32 if span < 2**31 else np.int64

    def keys(rows: slice) -> Array:
        return first[rows] * kind(width) + second[rows]

    if span <= 4 * len(first):  # a table is several times quicker than sorting
        seen = np.zeros(span, bool)
        for rows in blocks(len(first)):
            seen[keys(rows).astype(np.intp)] = True
        found, number, count = np.empty(np.count_nonzero(seen), kind), np.empty(span, np.int32), 0
        for part in blocks(span):
            new = np.flatnonzero(seen[part]) + part.start
            found[count : count + len(new)], number[new] = new, np.arange(count, count + len(new))
            count += len(new)
        for rows in blocks(len(first)):
            number.take(keys(rows), out=which[rows], mode="clip")
    else:
        parts = [sorted_set(keys(rows)) for rows in blocks(len(first))]
        found = sorted_set(np.concatenate([np.empty(0, kind), *parts]))
        for rows in blocks(len(first)):
            which[rows] = np.searchsorted(found, keys(rows))
    firsts = found // width
    found -= firsts * width
    return firsts.astype(np.int32, copy=False), found.astype(np.int32, copy=False), which


def sorted_set(keys: Array) -> Array:
    """The distinct keys, none negative, in order. It sorts `keys` in place, and is quicker than `np.unique`."""
    keys.sort()
    return keys[np.diff(keys, prepend=-1) > 0]


def weighted_choice(total: Array, low: Array, high: Array, draw: Array) -> Array:
    """For each draw in [0, 1), an index from `low` up to `high`. `total[i]` is the sum of the weights before i."""
    return (np.searchsorted(total, total[low] + draw * (total[high] - total[low]), "right") - 1).clip(low, high - 1)


def ordinals(groups: Array) -> Array:
    """For each item, how many earlier ones are in its group. Groups are numbered from 0, with few gaps."""
    counts = np.bincount(groups)
    nth = np.zeros(len(groups), np.int64)
    if counts.max(initial=0) > 1:
        nth[np.argsort(groups, kind="stable")] = ranges(np.zeros_like(counts), counts)
    return nth


def mixed(ids: Array, seed: int | Array = 0) -> Array:
    """64 bits that depend on id and seed alone, by the SplitMix64 mixing function. Seeds are Python's integers."""
    salt = np.array((seed * 0xD1342543DE82EF95 + 1) % 2**64, np.uint64)
    bits = (ids.astype(np.uint64) + salt) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def hashed(ids: Array, seed: int | Array) -> Array:
    """`mixed`, as a number in [0, 1)."""
    return (mixed(ids, seed) >> np.uint64(11)) * 2.0**-53
