"""Ops that are built once and copied many times: a collective for each group, or a pass for each microbatch."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from netgraph.arrays import Array, Ragged, offsets_of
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
    """Adds copies of blocks, and stores each block once. Nothing else may be added until `flush`.

    The inputs must be ops of the open step, and every op of a block must wait for something, so that the step's own
    `at` and `after` are implied. The blocks' `collectives` are left to the caller, who can label all copies at once.
    """

    def __init__(self, work: OpTable) -> None:
        self.work = work
        self._copies: list[tuple[OpBlock, Array]] = []  # each with its inputs
        self._next_op = len(work)

    def add(self, block: OpBlock, *inputs: Array) -> Copies:
        copy = Copies(np.concatenate(inputs, dtype=np.int32)[None], np.array([self._next_op], np.int32))
        self._copies.append((block, copy.inputs[0]))
        self._next_op += len(block)
        return copy

    def flush(self, further_ops: int) -> None:
        """Makes room for about `further_ops` more as well, since to grow the table is to copy it."""
        blocks, inputs = zip(*self._copies, strict=True)
        distinct = {id(block): block for block in blocks}
        self.work.expect(sum(map(len, distinct.values())) + further_ops)
        rows = {key: self.work.store((len(one),), one.after, dict(one.columns)) for key, one in distinct.items()}
        self.work.append_copies(
            np.array([rows[id(block)] for block in blocks]),
            np.array([len(block) for block in blocks]),
            Ragged(offsets_of(np.array([block.inputs for block in blocks])), np.concatenate(inputs)),
        )
        self._copies = []


def stacked_columns(blocks: list[OpBlock]) -> dict[str, Array]:
    """The columns of each block, one block after another."""
    names = {name for block in blocks for name in block.columns}
    return {name: np.concatenate([block.column(name) for block in blocks]) for name in names}
