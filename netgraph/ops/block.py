"""Ops that are built once and copied many times: a collective for each group, or a pass for each microbatch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from netgraph.arrays import BLOCK, Array, Ragged, offsets_of
from netgraph.limits import MAX_BYTES, MAX_TIME_PS, past_the_clock
from netgraph.ops.collectives import CollectiveCopies
from netgraph.ops.columns import COLUMNS, NONE, TRANSFER
from netgraph.ops.table import OpTable


@dataclass(frozen=True)
class OpBlock:
    """Ops that refer to no op outside themselves, so that a copy can be made at any place in a workload.

    The block's own ids start with its `inputs`, which stand for the ops that a copy will wait for. Its ops follow.
    """

    inputs: int
    columns: dict[str, Array]  # the dense ones, and the sparse ones that some op sets
    after: Ragged
    outputs: Array  # the ids that later ops wait for, in any shape
    collectives: tuple[CollectiveCopies, ...] = ()  # counted from its first op, which follows the inputs

    @staticmethod
    def record(draft: OpTable, inputs: int, outputs: Array) -> OpBlock:
        """The ops of a `draft`, whose first ones stand for the inputs."""
        columns = {name: column[inputs:].copy() for name, column in draft.columns.items()}
        offsets, awaited = draft.after
        collectives = tuple(one.shifted(-inputs) for one in draft.annotations.collectives)
        return OpBlock(inputs, columns, Ragged(offsets[inputs:].copy(), awaited.copy()), outputs, collectives)

    def __len__(self) -> int:
        return self.after.rows

    def column(self, name: str) -> Array:
        return self.columns[name] if name in self.columns else COLUMNS[name].filled(len(self))

    def repeated(self, times: int) -> OpBlock:
        """One block that lasts as long as this one run `times` over, provided that no two runs would overlap."""
        if times == 1:
            return self
        moves = self.columns["kind"] == TRANSFER
        amount, delay, rounds = (self.column(name).astype(np.int64) for name in ("amount", "delay", "latency_rounds"))
        longest = max(amount[~moves].max(initial=0), delay.max(initial=0), rounds.max(initial=0))
        if int(longest) * times > MAX_TIME_PS or int(amount.max(initial=0)) * times > MAX_BYTES:
            raise past_the_clock("a folded collective")
        scaled = {
            "amount": amount * times,
            "delay": delay * times,
            "latency_rounds": np.where(moves, rounds * times, 1),
        }
        return replace(self, columns=self.columns | scaled).labelled(repeats=times)

    def labelled(self, **labels: Any) -> OpBlock:
        """The block with these fields of `CollectiveCopies` set for all its collectives."""
        return replace(self, collectives=tuple(one._replace(**labels) for one in self.collectives))

    def instantiate(self, work: OpTable, inputs: Array, **columns: ArrayLike) -> Copies:
        """Add a copy for each row of `inputs`, which holds op ids or NONE. `columns` replace the block's own."""
        copies = Copies(inputs, (len(work) + np.arange(len(inputs)) * len(self)).astype(np.int32))
        work.append((len(inputs), len(self)), copies.dependencies(self.after), **{**self.columns, **columns})
        work.annotations.collectives += [one.shifted(copies.first_op) for one in self.collectives]
        return copies


class Copies(NamedTuple):
    """Where the copies of a block lie in a workload."""

    inputs: Array  # by copy and input
    first_op: Array  # by copy

    def ids(self, own: Array) -> Array:
        """For each copy, the op ids that a list of the block's own ids stand for."""
        count = self.inputs.shape[1]
        ids = (self.first_op - count)[:, None] + own.astype(np.int32, copy=False)
        entries = np.flatnonzero(own < count)
        ids[:, entries] = self.inputs[:, own[entries]]
        return ids

    def dependencies(self, rows: Ragged) -> Ragged:
        """Rows of the block's own ids as rows of op ids, for each copy in turn, without the inputs that are NONE."""
        ids = self.ids(rows.values).ravel()
        offsets = np.append(np.arange(len(self.inputs))[:, None] * len(rows.values) + rows.offsets[:-1], ids.size)
        if (self.inputs != NONE).all():
            return Ragged(offsets, ids)
        present = ids != NONE
        return Ragged(offsets_of(present)[offsets], ids[present])


class BlockWriter:
    """Adds copies of small blocks in batches, which is quicker. Nothing else may be added until `flush`.

    It leaves the blocks' `collectives` to the caller, who can label all the copies of a block at once.
    """

    def __init__(self, work: OpTable) -> None:
        self.work = work
        self._blocks: list[OpBlock] = []
        self._after: list[Array] = []
        self._pending = 0

    def add(self, block: OpBlock, *inputs: Array) -> Array:
        """Gives the op id that each of the block's own ids stands for."""
        first = len(self.work) + self._pending
        ids = np.concatenate([*inputs, np.arange(first, first + len(block))], dtype=np.int32)
        self._blocks.append(block)
        self._after.append(ids[block.after.values])
        self._pending += len(block)
        if self._pending >= BLOCK:
            self.flush()
        return ids

    def flush(self) -> None:
        if self._pending:
            offsets = offsets_of(np.concatenate([block.after.counts for block in self._blocks]))
            after = Ragged(offsets, np.concatenate(self._after))
            self.work.append(self._pending, after, **stacked_columns(self._blocks))
        self._blocks, self._after, self._pending = [], [], 0


def stacked_columns(blocks: list[OpBlock]) -> dict[str, Array]:
    """The columns of each block, one block after another."""
    names = {name for block in blocks for name in block.columns}
    return {name: np.concatenate([block.column(name) for block in blocks]) for name in names}
