"""Planning each op that repeats only once, so that a plan takes a few bytes for each further copy."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from netgraph.arrays import Array, blocks
from netgraph.ops.columns import NONE, TRANSFER
from netgraph.ops.repeats import Repeats
from netgraph.ops.workload import Workload


class RepeatedColumn(NDArrayOperatorsMixin):
    """A column whose row i is `distinct[source[i]]`. Indexing reads only those rows, and arithmetic gives an array."""

    def __init__(self, distinct: Array, source: Array) -> None:
        self.distinct, self.source = distinct, source

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, rows: Any) -> Array:
        return self.distinct.take(self.source[rows])

    def copies(self) -> Array:
        """How many rows each distinct one stands for."""
        counts = np.zeros(len(self.distinct), np.int64)
        for rows in blocks(len(self)):
            np.add.at(counts, self.source[rows], 1)
        return counts

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        column = np.empty(len(self), dtype or self.distinct.dtype)
        for rows in blocks(len(self)):
            column[rows] = self[rows]
        return column

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, *inputs: Any, **options: Any) -> Any:
        arrays = (np.asarray(one) if isinstance(one, RepeatedColumn) else one for one in inputs)
        return getattr(ufunc, method)(*arrays, **options)


def distinct_ops(work: Workload, repeats: Repeats, are_hashed: bool) -> tuple[Array, Array]:
    """The stored rows of the ops that have to be planned, in op order, and for each op which of them stands for it.

    The first copy of an op stands for the others. But if transfers `are_hashed`, one that has no channel is hashed by
    its place in its step, so each of its copies is planned.
    """
    stored = work.stored()
    is_hashed = (stored.column("kind") == TRANSFER) & (stored.column("channel") == NONE) & are_hashed
    is_first_copy = np.zeros(len(repeats.first_row), bool)
    filled = np.flatnonzero(np.diff(repeats.first_op, append=len(work)))
    is_first_copy[filled[np.unique(repeats.first_row[filled], return_index=True)[1]]] = True
    source, latest = np.empty(len(work), np.int32), np.empty(len(stored), np.int32)
    planned, count = [], 0
    for ops in blocks(len(work)):
        rows = repeats.stored_rows(ops)
        new = np.flatnonzero(is_hashed[rows] | repeats.by_op(is_first_copy, ops))
        numbers = np.arange(count, count + len(new))
        latest[rows[new]] = numbers
        source[ops] = latest[rows]
        source[ops][new] = numbers
        planned.append(rows[new].astype(np.int32))
        count += len(new)
    return np.concatenate(planned), source
