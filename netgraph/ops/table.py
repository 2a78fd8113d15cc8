"""How ops are stored, and how builders add them: in whole arrays of node ids, bytes and picoseconds."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike

from netgraph.arrays import BLOCK, Array, Ragged, blocks, join_rows, offsets_of
from netgraph.errors import InputError, LimitError, shown
from netgraph.limits import BYTES_PER_OP, BYTES_PER_REPEATED_OP, MAX_OPS, check_room_to_expand, require_memory
from netgraph.ops.annotations import Annotations
from netgraph.ops.columns import COLUMNS, DEFAULT_STEP, DENSE, NONE, TRANSFER
from netgraph.ops.repeats import RepeatedDependencies, Repeats, check_dependencies
from netgraph.topologies.fabric import Fabric

# These mostly hold small numbers, and are stored in the narrowest signed type that fits. `column` widens them.
_NARROW = ("step", "cost_model", "latency_rounds")


class CostModel(Protocol):
    """A formula that sets some columns of transfers from the fabric's figures. `Workload.on` applies it again."""

    def differs(self, old: Fabric, new: Fabric) -> bool: ...

    def update(self, fabric: Fabric, columns: dict[str, Array]) -> None:
        """Rewrite `delay`, `efficiency` and `max_rate`, given the columns of its transfers as single messages."""


@dataclass
class OpenStep:
    """A `with work.step(...)` block. Its ops wait for `at` and `after`, either directly or through one another."""

    name: str
    at: int = 0
    after: int = NONE
    # The op ids at which it was entered and left, in turn. It is left when the exits of an earlier handle are added.
    bounds: Array = field(default_factory=lambda: np.zeros(1, np.int64))

    def holds(self, ops: Array) -> Array:
        return np.searchsorted(self.bounds, ops, "right") % 2 == 1


class OpTable:
    """Ops on one fabric, numbered as they are added. Each has a stored row of its own, unless there are `repeats`."""

    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.annotations = Annotations()
        # What the columns of the same names refer to, each with its number.
        self.steps: dict[str, int] = {}
        self.units: dict[str, int] = {}
        self.paths: dict[tuple[int, ...], int] = {}  # of node ids
        self.cost_models: dict[CostModel, int] = {}
        self._open_steps: list[OpenStep] = []
        self._of_transfers: dict[str, ArrayLike] = {}  # see `transfers_with`
        self._set_ops({}, Ragged(np.zeros(1, np.int32), np.empty(0, np.int32)))

    def _set_ops(self, columns: dict[str, Array], after: Ragged) -> None:
        """The arrays are not copied. They have no room to spare, so the next op moves the table to its own."""
        self._columns = columns
        self._after_offsets, self._after = after
        self._count = self._stored = self._room = after.rows
        self.repeats: Repeats | None = None

    def __len__(self) -> int:
        return self._count

    def copy(self, ops: tuple[dict[str, Array], Ragged] | None = None) -> Self:
        """A table that can grow apart from this one, with the same ops or with these columns and dependencies."""
        table = copy.copy(self)
        table.annotations, table._open_steps, table._of_transfers = self.annotations.copy(), [], {}
        table.steps, table.units = dict(self.steps), dict(self.units)
        table.paths, table.cost_models = dict(self.paths), dict(self.cost_models)
        table._set_ops(*ops or (self._stored_columns(), self._stored_after()))
        if ops is None:
            table._count, table.repeats = self._count, self.repeats
        return table

    def stored(self, rows: Array | None = None) -> Self:
        """A table with an op for each stored row, or for these. They wait for nothing."""
        columns = {name: column if rows is None else column[rows] for name, column in self._stored_columns().items()}
        offsets = np.broadcast_to(np.int32(0), len(columns["kind"]) + 1)
        return self.copy((columns, Ragged(offsets, np.empty(0, np.int32))))

    def expanded(self) -> Self:
        """The same ops, each with a stored row of its own."""
        if self.repeats is None:
            return self
        check_room_to_expand(self._count)
        return self.copy((self.columns, self.after))

    def draft(self) -> Self:
        """An empty table in which to build ops for this one. The two share everything but their ops."""
        table = copy.copy(self)
        table.annotations = replace(self.annotations, collectives=[])
        table._open_steps = [OpenStep(self.current_step)]
        table._set_ops({}, Ragged(np.zeros(1, np.int32), np.empty(0, np.int32)))
        return table

    @contextmanager
    def reopened(self, step: str) -> Iterator[None]:
        """Add ops to the step with this full name, free of the steps that are open now."""
        first, suspended = self._count, self._open_steps
        self._open_steps = [OpenStep(step)]
        try:
            yield
        finally:
            self._open_steps = suspended
            for outer in suspended:
                outer.bounds = np.append(outer.bounds, [first, self._count])

    @contextmanager
    def transfers_with(self, **columns: ArrayLike) -> Iterator[None]:
        """Give one value of each of these columns to the transfers that are added in the block without their own."""
        outer, self._of_transfers = self._of_transfers, self._of_transfers | columns
        try:
            yield
        finally:
            self._of_transfers = outer

    def transfer_default(self, name: str) -> ArrayLike:
        """The value that a transfer added now gets in this column, unless it has its own."""
        return self._of_transfers.get(name, COLUMNS[name].default)

    @property
    def current_step(self) -> str:
        return self._open_steps[-1].name if self._open_steps else DEFAULT_STEP

    @property
    def step_start(self) -> int | None:
        """When the open steps let their ops go, or None if they wait for other ops."""
        if any(step.after != NONE for step in self._open_steps):
            return None
        return max((step.at for step in self._open_steps), default=0)

    def step_id(self, name: str) -> int:
        return self.steps.setdefault(name, len(self.steps))

    def unit_id(self, name: str) -> int:
        if not isinstance(name, str):
            raise InputError(f"unit must be a name, not {shown(name)}")
        return self.units.setdefault(name, len(self.units))

    def path_id(self, nodes: list[int]) -> int:
        return self.paths.setdefault(tuple(nodes), len(self.paths))

    def cost_model_id(self, model: CostModel) -> int:
        return self.cost_models.setdefault(model, len(self.cost_models))

    def column(self, name: str, first: int = 0) -> Array:
        """One of `COLUMNS`, for the ops from `first` on. It is not to be changed."""
        if name not in self._columns:
            return COLUMNS[name].filled(self._count - first)
        return self._by_op(self._columns[name], first).astype(COLUMNS[name].dtype, copy=False)

    @property
    def columns(self) -> dict[str, Array]:
        """The dense columns, and the sparse ones that some op sets. Beware of overflow in `_NARROW` ones."""
        return {name: self._by_op(column) for name, column in self._stored_columns().items()}

    def _by_op(self, stored: Array, first: int = 0) -> Array:
        ops = slice(first, self._count)
        return self.repeats.expanded(stored, ops) if self.repeats else stored[ops]

    def _stored_columns(self) -> dict[str, Array]:
        return {
            name: self._columns[name][: self._stored] if name in self._columns else column.filled(self._stored)
            for name, column in COLUMNS.items()
            if name in DENSE or name in self._columns
        }

    def _stored_after(self) -> Ragged:
        offsets = self._after_offsets[: self._stored + 1]
        return Ragged(offsets, self._after[: offsets[-1]])

    @property
    def compact_after(self) -> Ragged | RepeatedDependencies:
        """`after`, without listing it for each copy of a block."""
        stored = self._stored_after()
        return RepeatedDependencies(self._count, stored, self.repeats) if self.repeats else stored

    @property
    def after(self) -> Ragged:
        """The ops that each op waits for."""
        return self.compact_after.block(slice(0, self._count)) if self.repeats else self._stored_after()

    def last_ops(self, ops: range) -> Array:
        """The ops in a range that no other in it waits for. When they have finished, all have."""
        last, after = np.ones(len(ops), bool), self.compact_after
        for part in blocks(len(ops), 8 * BLOCK):
            awaited = after.block(slice(ops.start + part.start, ops.start + part.stop)).values
            last[awaited[awaited >= ops.start] - ops.start] = False
        return np.flatnonzero(last) + ops.start

    def check_fits(self, count: int, what: str, advice: str, bytes_per_op: float = BYTES_PER_OP) -> None:
        """Refuse `count` more ops if they could not be run."""
        total = self._count + count
        needed = count * bytes_per_op + self._stored * (BYTES_PER_OP - 30)  # those so far hold some of theirs already
        needed += (self._count - self._stored) * BYTES_PER_REPEATED_OP
        require_memory(needed, f"{what}, with {total:,} ops,", advice)
        if total > MAX_OPS:
            raise LimitError(f"{what} would have {total:,} ops, past the limit of {MAX_OPS:,}; {advice}")

    def expect(self, count: int, what: str = "the workload", advice: str = "use fewer ranks or flows") -> None:
        """Make room for `count` more ops, or refuse them before anything is built."""
        total = self._stored + count
        if total <= self._room and self._count + count <= MAX_OPS:
            return
        self.check_fits(count, what, advice)
        self._room = max(total, self._room * 3 // 2, 64)
        for name, column in self._columns.items():
            self._columns[name] = _grown(column, self._stored, self._room)
        self._after_offsets = _grown(self._after_offsets, self._stored + 1, self._room + 1)

    def append(
        self, shape: int | tuple[int, ...], after: ArrayLike | Ragged | None = None, **columns: ArrayLike
    ) -> Array:
        """Add an array of ops and return their ids in that `shape`. Each of `COLUMNS` broadcasts to it.

        `after` holds op ids, or NONE: an array that broadcasts to `shape`, one with an extra last axis
        for several each, or a Ragged. An op may wait for earlier ops of the same array.
        """
        shape = shape if isinstance(shape, tuple) else (shape,)
        count = math.prod(shape)
        self.expect(count)
        low, high = self._count, self._count + count
        ids = np.arange(low, high, dtype=np.int32)
        if not count:
            return ids.reshape(shape)
        if not isinstance(after, Ragged):
            table = np.empty((*shape, 0), np.int32) if after is None else np.asarray(after)
            table = table if table.ndim > len(shape) else table[..., None]
            after = Ragged.from_padded(np.broadcast_to(table, (*shape, table.shape[-1])).reshape(count, -1))
        if after.values.max(initial=NONE) >= low:
            one_each = len(after.values) == count and (after.offsets[1:] > after.offsets[:-1]).all()
            if (after.values >= (ids if one_each else np.repeat(ids, after.counts))).any():
                raise InputError("an op can only wait for ops that were added before it")
        for step in self._open_steps:
            if step.at or step.after != NONE:
                first = ~after.reduce(np.logical_or, step.holds(after.values), False)
                if step.at and first.any():
                    columns["at"] = np.maximum(columns.get("at", 0), np.where(first, step.at, 0).reshape(shape))
                if step.after != NONE and first.any():
                    after = join_rows([after, Ragged.from_padded(np.where(first, step.after, NONE)[:, None])])
        self.store(shape, after, columns)
        self._count = high
        return ids.reshape(shape)

    def append_copies(self, first_rows: Array, lengths: Array, inputs: Ragged) -> None:
        """Add copies of blocks that have been given to `store`. Each has its first stored row, length and inputs."""
        first_ops = self._count + offsets_of(lengths)
        then_no_inputs = Ragged(np.append(inputs.offsets, inputs.offsets[-1]), inputs.values)
        repeats = self.repeats or Repeats.none()
        self.repeats = repeats.extended(first_ops, np.append(first_rows, self._stored), then_no_inputs)
        self._count = int(first_ops[-1])

    def store(self, shape: tuple[int, ...], after: Ragged, columns: dict[str, ArrayLike]) -> int:
        """Store rows for ops that are about to be added, and give the first. There must be room for them."""
        low, high = self._stored, self._stored + after.rows
        self._store_after(after)
        if "step" not in columns:
            columns["step"] = self.step_id(self.current_step)
        for name in self._of_transfers.keys() - columns.keys():
            is_transfer = np.equal(columns.get("kind", TRANSFER), TRANSFER)
            columns[name] = np.where(is_transfer, self._of_transfers[name], COLUMNS[name].default)
        for name, values in columns.items():
            if name not in self._columns and np.any(values != COLUMNS[name].default):
                self._columns[name] = np.empty(self._room, np.int8 if name in _NARROW else COLUMNS[name].dtype)
                self._columns[name][:low] = COLUMNS[name].default
            if name in _NARROW and name in self._columns:
                self._widen(name, int(np.max(values)))
        for name, column in self._columns.items():
            column[low:high].reshape(shape)[...] = columns.get(name, COLUMNS[name].default)
        self._stored = high
        return low

    def _widen(self, name: str, largest: int) -> None:
        column = self._columns[name]
        if largest > np.iinfo(column.dtype).max:
            self._columns[name] = np.empty(self._room, np.min_scalar_type(-largest - 1))
            self._columns[name][: self._stored] = column[: self._stored]

    def _store_after(self, after: Ragged) -> None:
        low = int(self._after_offsets[self._stored])
        high = low + len(after.values)
        check_dependencies(high)
        if high > len(self._after):
            self._after = _grown(self._after, low, max(high * 3 // 2, self._room))
        self._after[low:high] = after.values
        offsets = self._after_offsets[self._stored + 1 : self._stored + 1 + after.rows]
        offsets[:] = after.offsets[1:]
        offsets += low


def _grown(array: Array, used: int, room: int) -> Array:
    grown = np.empty(room, array.dtype)  # pages that are never written take no memory
    grown[:used] = array[:used]
    return grown
