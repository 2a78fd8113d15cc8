"""Giving a transfer several rows: one for each path that it is split over, or for each of its packets."""

import numpy as np

from netgraph.arrays import Array, Ragged, blocks, join_rows, offsets_of, ranges, stack_rows
from netgraph.limits import BYTES_PER_OP, MAX_TIME_PS, require_memory
from netgraph.ops.columns import COLUMNS, NONE, WAIT
from netgraph.units import PS_PER_S, nearest

Rows = dict[str, Array]


def split_over_paths(rows: Rows, after: Ragged, weights: Array | None, with_shares: bool) -> tuple[Rows, Ragged]:
    """Give each of a transfer's choices a part, losing no byte. Parts that would be empty are left out."""
    choices = rows.pop("choices")
    ops = np.flatnonzero(choices > 1)
    if not len(ops):
        return rows, after
    _require_rows(len(choices) + int(choices[ops].sum(dtype=np.int64)), "split over fewer paths")
    chosen = [ops[block] for block in blocks(len(ops))]
    pieces = [part_sizes(rows["route"][some], choices[some], rows["amount"][some], weights) for some in chosen]
    counts, route, size = (np.concatenate(column) for column in zip(*pieces, strict=True))
    rows, after, parts = _with_parts(rows, after, ops, counts)
    share = np.where(size > 0, size / rows["amount"][parts].clip(1), 1)
    if "max_rate" in rows:
        rows["max_rate"][parts] *= share
    if with_shares:
        rows["share"] = np.ones(after.rows)
        rows["share"][parts] = share
    rows["route"][parts], rows["amount"][parts] = route, size
    return rows, after


def split_into_packets(rows: Rows, after: Ragged, ops: Array, packet: int) -> tuple[Rows, Ragged]:
    """Give each packet of these transfers a part. Where there is a `max_rate`, delays keep them to it."""
    counts = -(-rows["amount"][ops] // packet)
    _require_rows(after.rows + int(counts.sum()), "use a larger `packet`, or a policy that gives whole paths")
    rows, after, parts = _with_parts(rows, after, ops, counts)
    sent = rows["part"][parts] * np.int64(packet)
    rows["amount"][parts] = np.minimum(rows["amount"][parts] - sent, packet)
    if "max_rate" in rows:
        rate = rows["max_rate"][parts] * (rows["efficiency"][parts] if "efficiency" in rows else 1)
        delay = rows.setdefault("delay", np.zeros(after.rows, np.int64))
        delay[parts] += nearest((sent * float(PS_PER_S) / rate).clip(max=MAX_TIME_PS))
    return rows, after


def _require_rows(total: int, advice: str) -> None:
    require_memory(total * BYTES_PER_OP, f"splitting the transfers into {total:,} flows", advice)


def _with_parts(rows: Rows, after: Ragged, ops: Array, parts: Array) -> tuple[Rows, Ragged, Array]:
    """The rows with `parts` copies of each of `ops` and a join after them, and which rows the copies are."""
    joined = np.zeros(after.rows, bool)
    joined[ops] = parts > 1
    counts = np.ones(after.rows, np.int32)
    counts[ops] = np.where(parts > 1, parts + 1, parts)
    offsets = offsets_of(counts)
    op = np.repeat(np.arange(after.rows, dtype=np.int32), counts)
    part = (np.arange(len(op)) - offsets[op]).astype(np.int32)
    rows = {name: column[op] for name, column in rows.items()}
    joins = offsets[1:][joined] - 1
    for name in rows.keys() & COLUMNS.keys() - {"step", "at"}:
        rows[name][joins] = COLUMNS[name].default
    rows["kind"][joins], part[joins] = WAIT, NONE
    # A part waits for the last row of each of its op's dependencies, and a join for the parts.
    awaited = Ragged(after.offsets, (offsets[1:] - 1)[after.values].astype(np.int32))
    inherited = stack_rows([awaited, Ragged.from_lists([[]])]).take(np.where(part == NONE, after.rows, op))
    own = Ragged(
        offsets_of(np.where(part == NONE, counts[op] - 1, 0)), ranges(offsets[:-1][joined], counts[joined] - 1)
    )
    after = join_rows([inherited, own])
    after = Ragged(after.offsets.astype(np.int32), after.values)
    return rows | {"op_id": op, "part": part}, after, ranges(offsets[ops], parts)


def part_sizes(first_route: Array, count: Array, amount: Array, weights: Array | None) -> tuple[Array, Array, Array]:
    """For transfers that each have `count` routes: how many parts each keeps, and their routes and sizes."""
    route, size = ranges(first_route, count), np.repeat(amount, count)
    groups = Ragged(offsets_of(count), route)
    owner = groups.owners
    share = size // count[owner] if weights is None else (size * weights[route] * (1 - 1e-15)).astype(np.int64)
    spare = (amount - groups.reduce(np.add, share, 0))[owner]
    position = route - first_route[owner]
    share += spare // count[owner] + (position < spare % count[owner])
    keep = (share > 0) | ((size == 0) & (position == 0))
    return groups.reduce(np.add, keep.astype(np.int32), 0), route[keep], share[keep]
