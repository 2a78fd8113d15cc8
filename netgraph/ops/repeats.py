"""Ops that repeat, such as the passes of a training step, are stored once. This says where each op is stored."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, blocks, offsets_of, stack_rows
from netgraph.errors import LimitError
from netgraph.limits import MAX_OPS


class Repeats(NamedTuple):
    """The ops in stretches, each of which is a stretch of the stored rows. The last has no end.

    A stretch that has `inputs` is a copy of an `OpBlock`, and its stored dependencies are the block's own ids. The
    other stretches are stored for themselves, and their dependencies are op ids.
    """

    first_op: Array
    first_row: Array
    inputs: Ragged  # op ids

    @staticmethod
    def none() -> Repeats:
        return Repeats(np.zeros(1, np.int64), np.zeros(1, np.int64), Ragged.from_lists([[]]))

    def extended(self, first_op: Array, first_row: Array, inputs: Ragged) -> Repeats:
        return Repeats(
            np.append(self.first_op, first_op), np.append(self.first_row, first_row), stack_rows([self.inputs, inputs])
        )

    def by_op(self, by_stretch: Array, ops: slice) -> Array:
        """For each of these ops, the value of its stretch."""
        low, high = np.searchsorted(self.first_op, [ops.start, ops.stop], "right")
        return np.repeat(
            by_stretch[low - 1 : high], np.diff(self.first_op[low:high], prepend=ops.start, append=ops.stop)
        )

    def stored_rows(self, ops: slice) -> Array:
        return np.arange(ops.start, ops.stop) + self.by_op(self.first_row - self.first_op, ops)

    def expanded(self, stored: Array, ops: slice) -> Array:
        """A column for these ops, from its stored rows."""
        column = np.empty(ops.stop - ops.start, stored.dtype)
        for part in blocks(len(column)):
            column[part] = stored[self.stored_rows(slice(ops.start + part.start, ops.start + part.stop))]
        return column


class RepeatedDependencies(NamedTuple):
    """What each op waits for, in place of a `Ragged` that would list it for every copy."""

    rows: int  # the number of ops
    stored: Ragged
    repeats: Repeats

    def take(self, ops: Array) -> Ragged:
        """The op ids that these ops wait for."""
        first_op, first_row, inputs = self.repeats
        stretch = np.searchsorted(first_op, ops, "right") - 1
        own = self.stored.take(ops - first_op[stretch] + first_row[stretch])
        first_input, count = inputs.offsets[stretch], inputs.offsets[stretch + 1] - inputs.offsets[stretch]
        owners = own.owners
        awaited = own.values + np.where(count > 0, first_op[stretch] - count, 0)[owners]
        entries = np.flatnonzero(own.values < count[owners])
        awaited[entries] = inputs.values[first_input[owners[entries]] + own.values[entries]]
        return Ragged(own.offsets, awaited.astype(np.int32))

    def block(self, ops: slice) -> Ragged:
        offsets = offsets_of(self.repeats.expanded(self.stored.counts, ops))
        check_dependencies(int(offsets[-1]))
        values = np.empty(offsets[-1], np.int32)
        for part in blocks(ops.stop - ops.start):
            these = np.arange(ops.start + part.start, ops.start + part.stop)
            values[offsets[part.start] : offsets[part.stop]] = self.take(these).values
        return Ragged(offsets.astype(np.int32), values)


def check_dependencies(count: int) -> None:
    if count > MAX_OPS:
        raise LimitError(f"the workload would have {count:,} dependencies, past the limit of {MAX_OPS:,}")
