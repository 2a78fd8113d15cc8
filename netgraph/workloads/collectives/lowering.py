"""From a schedule to ops."""

import hashlib
from collections.abc import Callable
from functools import cached_property

import numpy as np

from netgraph.arrays import Array, Ragged, join_rows, offsets_of
from netgraph.errors import LimitError
from netgraph.limits import MAX_BYTES
from netgraph.ops.block import OpBlock
from netgraph.ops.columns import COLUMNS, NONE, TRANSFER, WAIT
from netgraph.ops.table import OpTable
from netgraph.workloads.collectives.schedule import FoldedRings, Schedule, grouped


class LoweredSchedule:
    """A schedule as a block of ops whose inputs are the ranks' entries. Each use gives it nodes and a size."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.ranks = schedule, schedule.ranks
        rows, own = schedule.rows(), slice(schedule.ranks, None)
        # Nothing leaves a rank before it has entered. A row inherits that from an earlier one of the same rank,
        # and from a join of the whole group.
        before = rows.src[rows.after.values]
        inherits = (before == np.repeat(rows.src, rows.after.counts)) | (before == NONE)
        entered = rows.after.reduce(np.logical_or, inherits, False)
        entered[: self.ranks] = True
        self._after = join_rows([rows.after, Ragged.from_padded(np.where(entered, NONE, rows.src)[:, None])])
        columns = {
            "kind": np.where(rows.is_message, TRANSFER, WAIT).astype(np.int8),
            "src": rows.src,
            "dst": np.where(rows.is_message, rows.dst, NONE),
            "channel": np.where(rows.is_message, rows.channel, NONE),
        }
        for rings in schedule.folds:
            size, passes = rings.flows.shape[-1], len(rings.reduces)
            overlapping = 0 if rings.in_order else passes
            fold = {"latency_rounds": passes * (size - 1), "ring_size": size, "ring_passes": overlapping}
            for name, value in fold.items():
                columns.setdefault(name, COLUMNS[name].filled(len(schedule)))[rings.flows] = value
        after = Ragged(self._after.offsets[own], self._after.values)
        exits = np.empty(0, np.int64) if schedule.exits is None else schedule.exits
        self.block = OpBlock(self.ranks, {name: column[own] for name, column in columns.items()}, after, exits)
        self._last_amounts: dict[int, Array] = {}

    def digest(self) -> bytes:
        """Equal for schedules that make the same ops."""
        schedule, rows = self.schedule, self.schedule.rows()
        arrays = [*self.block.columns.values(), *self.block.after, rows.path, *rows.first, rows.length, schedule.order]
        arrays += [rings.first for rings in schedule.folds]
        header = repr((schedule.chunks, schedule.paths, [array.shape for array in arrays])).encode()
        return hashlib.sha256(b"".join([header, *(array.tobytes() for array in arrays)])).digest()

    def add(self, work: OpTable, groups: Array, size: int | Array, entry: Array | None) -> Callable[[], Array]:
        """Add the ops, one group after another, and return the function that adds the exits."""
        block, schedule = self.block, self.schedule
        work.expect(len(groups) * len(block), f"the {schedule.kind} of {self.ranks:,} ranks")
        nodes = np.append(groups, np.full((len(groups), 1), NONE, np.int32), axis=1)  # so that index NONE gives NONE
        columns = {end: nodes[:, block.columns[end]] for end in ("src", "dst")} | {"amount": self._amounts(size)}
        if schedule.paths:
            paths = np.array([*map(work.path_id, schedule.paths), NONE], np.int32)
            columns["path"] = paths[schedule.rows().path[self.ranks :]]
        copies = block.instantiate(work, np.full(groups.shape, NONE) if entry is None else entry, **columns)

        def exits() -> Array:
            if len(block.outputs) and block.outputs.min() >= self.ranks:
                return copies.ids(block.outputs)
            return work.append(groups.shape, copies.dependencies(self._last_rows), kind=WAIT, src=groups)

        return exits

    @cached_property
    def _last_rows(self) -> Ragged:
        """By rank, the rows it takes part in that none of its other rows waits for."""
        rows = self.schedule.rows()
        awaited, waiter = self._after.values, self._after.owners
        ends = np.stack([rows.src, np.where(rows.dst == rows.src, NONE, rows.dst)])
        for end in ends:
            rank = end[awaited]
            end[awaited[(rank == rows.src[waiter]) | (rank == rows.dst[waiter])]] = NONE
        side, ids = np.nonzero(ends != NONE)
        return grouped(ends[side, ids], ids, self.ranks)

    def _amounts(self, size: int | Array) -> Array:
        if isinstance(size, int) and size in self._last_amounts:
            return self._last_amounts[size]
        rows = self.schedule.rows()
        sizes = self.schedule.chunk_bytes(size)
        if sizes.sum(dtype=float) * (2 if self.schedule.folds else 1) > MAX_BYTES:
            raise LimitError(f"the {self.schedule.kind} would move data past the limit of 2^63 - 1 bytes")
        before = offsets_of(sizes)
        runs = before[rows.first.values + rows.length] - before[rows.first.values]
        amount = rows.first.reduce(np.add, runs, 0)
        for rings in self.schedule.folds:
            amount[rings.flows] = _folded_bytes(rings, before[rings.first + rings.length] - before[rings.first])
        if isinstance(size, int):
            self._last_amounts = {size: amount[self.ranks :]}
        return amount[self.ranks :]


def _folded_bytes(rings: FoldedRings, shares: Array) -> Array:
    """Each pass sends every share but one: the sender's own when reducing, and the receiver's when gathering."""
    kept = sum(shares if reduce else np.roll(shares, -1, axis=-1) for reduce in rings.reduces)
    return len(rings.reduces) * shares.sum(axis=-1, keepdims=True) - kept
