"""Hop counts to many targets at once, by Bellman-Ford in sweeps.

A node's distance is 1 + the least of its neighbours'. The table has a row for each node and a column for each target,
so NumPy applies that rule to thousands of targets in one step. Nodes are swept in breadth-first order and back, until
nothing changes. One sweep settles any stretch of a path that keeps to its direction, however long, so a grid takes a
few sweeps where a breadth-first search takes a pass for each hop (Yen, 1970).
"""

from functools import cached_property
from itertools import cycle, pairwise

import numpy as np

from netgraph.arrays import Array, Ragged, blocks, offsets_of, ranges, row_blocks
from netgraph.topologies.builder import collector_paused
from netgraph.topologies.search import UNREACHABLE

_ROWS_AT_ONCE = 256  # of the table, so that a step stays in cache
_SMALL = 2**23  # nodes x arcs up to which searching for all targets costs about as much as for a few

# Nodes, and the heads of the arcs by which a sweep updates them: one column for each node.
Step = tuple[Array, Array]


def adjacency(size: int, tails: Array, heads: Array) -> Ragged:
    """The heads of each node's arcs. `tails` must be in order."""
    return Ragged(offsets_of(np.bincount(tails, minlength=size)), heads)


class Distances:
    """The hops from each node to a target, searched when it is first asked for and kept while there is room."""

    def __init__(self, arcs: Ragged, entries: int) -> None:
        """`arcs` has the heads of each node's arcs, and `entries` is the size at which the table starts afresh."""
        self.arcs = arcs
        self.capacity = max(64, entries // max(arcs.rows, 1))  # in targets
        self.table = np.empty((arcs.rows, 0), np.uint8)
        self._column = np.full(arcs.rows, -1, np.int64)
        self._used = 0
        self._sweeps: list[list[Step]] = []
        # No path leads to a node that no arc does, such as an NVSwitch, so one column serves all of those.
        self._is_reached = np.bincount(arcs.values, minlength=arcs.rows) > 0
        self._stand_in = np.where(self._is_reached, np.arange(arcs.rows), self._is_reached.argmin())

    def columns(self, targets: Array) -> Array:
        """Each target's column of `table`, which holds until the next call."""
        targets = self._stand_in[targets]
        columns = self._column[targets]
        if columns.min(initial=0) >= 0:
            return columns
        new = np.flatnonzero(np.bincount(targets[columns < 0]))
        if self.arcs.rows * (self.arcs.rows + len(self.arcs.values)) <= _SMALL:
            new = np.arange(self.arcs.rows)
        elif self._used + len(new) > self.capacity:
            new = np.flatnonzero(np.bincount(targets))
            self._column[:], self._used = -1, 0
        while not self._add(new):  # start again with wider numbers
            self.table = np.empty((self.arcs.rows, 0), f"u{2 * self.table.itemsize}")
            new = np.union1d(new, targets)
            self._column[:], self._used = -1, 0
        return self._column[targets]

    def between(self, starts: Array, targets: Array) -> Array:
        """The hops from each start to its target, or UNREACHABLE."""
        columns = self.columns(targets)
        hops = self.table[starts, columns]
        return np.where(starts == targets, 0, np.where(hops == self.no_path, UNREACHABLE, hops.astype(np.int32)))

    def from_each(self, starts: Array, targets: Array) -> Array:
        """The entries of `table` by start and target, for up to `capacity` targets."""
        columns = self.columns(targets)
        return self.table[starts].take(columns, axis=1)

    def search_if_room(self, targets: Array) -> bool:
        """Search for all these targets at once, which is quicker than in turn, if the table can hold them."""
        has_room = int(np.count_nonzero(np.bincount(self._stand_in[targets]))) <= self.capacity
        if has_room:
            self.columns(targets)
        return has_room

    def next_hops(self, nodes: Array, columns: Array) -> Ragged:
        """For each node, the arcs that lead one hop nearer to the target of its column. It must have some."""
        table, (first, heads) = self.table, self.arcs
        width, degrees = np.int64(table.shape[1]), first[nodes + 1] - first[nodes]
        offsets, counts, found = offsets_of(degrees), [], []
        for part in row_blocks(offsets):
            arcs = ranges(first[nodes[part]], degrees[part])
            remaining = table.take(heads[arcs] * width + np.repeat(columns[part], degrees[part]))
            nearer = remaining < np.repeat(table.take(nodes[part] * width + columns[part]), degrees[part])
            counts.append(np.add.reduceat(nearer, offsets[part] - offsets[part.start], dtype=np.int32))
            found.append(arcs[nearer])
        return Ragged(offsets_of(np.concatenate(counts)), np.concatenate(found))

    def next_hops_of(self, node: int, column: int) -> list[int]:
        """`next_hops` for one node, which is many times quicker."""
        (offsets, heads), hops = self._arc_lists, self.table.item
        own = hops(node, column)
        return [arc for arc in range(offsets[node], offsets[node + 1]) if hops(heads[arc], column) < own]

    @cached_property
    def _arc_lists(self) -> tuple[list[int], list[int]]:
        return self.arcs.offsets.tolist(), self.arcs.values.tolist()

    @property
    def no_path(self) -> int:
        """The table's entry where there is no path. Adding a hop to it does not overflow."""
        return 256**self.table.itemsize - 2

    def _add(self, targets: Array) -> bool:
        """Give each target a column, unless some distance is too long for the table's type."""
        used, needed = self._used, self._used + len(targets)
        if needed > self.table.shape[1]:
            kept = self.table[:, :used]
            self.table = np.empty((self.arcs.rows, max(needed, min(2 * used, self.capacity))), kept.dtype)
            self.table[:, :used] = kept
        self._sweeps = self._sweeps or _sweeps(self.arcs)
        hops = self.table[:, used:needed]
        hops.fill(self.no_path)
        hops[targets, np.arange(len(targets))] = np.where(self._is_reached[targets], 0, self.no_path)
        _relax(hops, self._sweeps)
        if any((hops[rows] == self.no_path - 1).any() for rows in blocks(len(hops), _ROWS_AT_ONCE)):
            return False
        self._column[targets], self._used = np.arange(used, needed), needed
        return True


def _relax(hops: Array, sweeps: list[list[Step]]) -> None:
    """Sweep out and back in turn. A sweep leaves its own arcs settled, so all are once the next changes nothing."""
    for number, sweep in enumerate(cycle(sweeps)):
        changed = number == 0
        for nodes, heads in sweep:
            before, after = hops[nodes], hops[heads].min(axis=0)
            after += 1
            if (after < before).any():
                hops[nodes], changed = np.minimum(before, after, out=after), True
        if not changed:
            return


@collector_paused()
def _sweeps(arcs: Ragged) -> list[list[Step]]:
    values = arcs.values.tolist()
    heads = [values[low:high] for low, high in pairwise(arcs.offsets.tolist())]
    order = _breadth_first(heads)
    return [_steps(arcs, heads, order), _steps(arcs, heads, order[::-1])]


def _breadth_first(heads: list[list[int]]) -> list[int]:
    """All nodes, with each search begun at a node of fewest arcs, such as a mesh's corner."""
    order, seen = [], set()
    for root in sorted(range(len(heads)), key=lambda node: len(heads[node])):
        queue = [] if root in seen else [root]
        seen.add(root)
        for node in queue:
            new = [head for head in heads[node] if head not in seen]
            seen.update(new)
            queue += new
        order += queue
    return order


def _steps(arcs: Ragged, heads: list[list[int]], order: list[int]) -> list[Step]:
    """A sweep that updates each node from those before it in `order`. A step's nodes do not depend on each other."""
    depths = [0] * arcs.rows
    for node in order:
        depths[node] = 1 + max(map(depths.__getitem__, heads[node]), default=0)
    place, tails = np.argsort(order), arcs.owners
    earlier = place[arcs.values] < place[tails]
    values, counts = arcs.values[earlier], np.bincount(tails[earlier], minlength=arcs.rows)
    first, keys = offsets_of(counts), np.array(depths) * (arcs.rows + 1) + counts
    nodes, steps = np.argsort(keys, kind="stable"), []
    for group in np.split(nodes, np.flatnonzero(np.diff(keys[nodes])) + 1):
        if count := counts[group[0]]:
            for part in blocks(len(group), max(1, _ROWS_AT_ONCE // count)):
                steps.append((group[part], values[first[group[part]] + np.arange(count)[:, None]]))
    return steps
