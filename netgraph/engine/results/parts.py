"""The parts of split transfers, as the trace shows them."""

from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, offsets_of, ordinals, ranges
from netgraph.engine.plan import Plan, Timings
from netgraph.ops.columns import NONE, TRANSFER


class Parts(NamedTuple):
    """Flows. A row of the plan is one, unless it stands for a bundle of paths."""

    row: Array
    route: Array
    size: Array
    nth: Array  # in its bundle


def with_balanced_bytes(plan: Plan, timings: Timings) -> Plan:
    """The plan with the whole bytes that `balanced` parts came to carry. Each transfer keeps its total."""
    if timings.sent is None:
        return plan
    rows = np.flatnonzero(plan.rows["balanced"])
    transfers = Ragged(np.append(np.flatnonzero(plan.rows["part"][rows] == 0), len(rows)), rows)
    total = transfers.reduce(np.add, plan.rows["amount"][rows], 0)
    sent = timings.sent[rows].clip(0)
    share = sent / transfers.reduce(np.add, sent, 0).clip(1e-300)[transfers.owners]
    size = (share * total[transfers.owners] + 1e-6).astype(np.int64)
    largest = np.lexsort((-share.round(9), transfers.owners))[transfers.offsets[:-1]]
    size[largest] += total - transfers.reduce(np.add, size, 0)
    amount = plan.rows["amount"].copy()
    amount[rows] = size
    return plan._replace(rows=plan.rows | {"amount": amount})


def part_counts(plan: Plan, route: Array, rows: Array | slice) -> Array:
    """How many flows each row stands for. Parts that would be empty are left out."""
    moves = plan.rows["kind"][rows] == TRANSFER
    if plan.pools is None:
        return moves
    offsets = plan.pools.bundles.offsets
    return moves * np.minimum(offsets[route[rows] + 1] - offsets[route[rows]], plan.rows["amount"][rows].clip(1))


def parts_of(plan: Plan, route: Array, rows: Array) -> Parts:
    assert plan.pools
    counts = part_counts(plan, route, rows)
    row, nth = np.repeat(rows, counts), ranges(np.zeros_like(counts), counts)
    whole, spare = np.divmod(plan.rows["amount"][row], np.repeat(counts, counts))
    offsets, members = plan.pools.bundles
    return Parts(row, members[offsets[route[row]] + nth], whole + (nth < spare), nth)


def first_parts(plan: Plan, route: Array) -> Array:
    """By row, the number of its first flow among those of its transfer."""
    before = offsets_of(part_counts(plan, route, slice(None)))[:-1]
    return before - before[np.arange(len(before)) - plan.values("part", slice(None)).clip(0)]


def own_bottlenecks(plan: Plan, timings: Timings, parts: Parts) -> Array:
    """Each part's link at the hop at which its bundle was limited."""
    (offsets, links), bottleneck = plan.routes, timings.bottleneck[parts.row]
    leader, own = offsets[timings.route[parts.row]], offsets[parts.route]
    hops, found = offsets[parts.route + 1] - own, np.full(len(own), NONE)
    for hop in range(hops.max(initial=0)):
        is_there = (hop < hops) & (links.take(leader + hop, mode="clip") == bottleneck)
        found[is_there] = links[own[is_there] + hop]
    return found


def without_empty_parts(plan: Plan, timings: Timings) -> tuple[Plan, Timings]:
    """Leave out the `balanced` parts whose paths were dead throughout. The plan then keeps no dependencies."""
    if timings.sent is None or timings.stalled is None:
        return plan, timings
    rows, is_rerouted = plan.rows, plan.values("rerouted", slice(None)) & (plan.rows["kind"] == TRANSFER)
    is_empty = (rows["balanced"] > 0) & (rows["amount"] == 0) & ~is_rerouted & ~np.roll(is_rerouted, -1)
    if not is_empty.any():
        return plan, timings
    # A join is made ready by the first part to finish with it that has bytes. An empty one stays if it alone does.
    joins, after = np.flatnonzero(rows["part"] == NONE), timings.after.copy()
    joins = joins[is_empty[after[joins] - 1]]
    first = np.searchsorted(rows["op_id"], rows["op_id"][joins])
    parts = Ragged(offsets_of(joins - first), ranges(first, joins - first))
    is_last = ~is_empty[parts.values] & (timings.finish[parts.values] == timings.finish[joins][parts.owners])
    found = parts.reduce(np.minimum, np.where(is_last, parts.values, len(after)), 0)
    after[joins] = np.where(found < len(after), found + 1, after[joins])
    is_empty[after[joins] - 1] = False

    kept, numbers = np.flatnonzero(~is_empty), offsets_of(~is_empty).astype(np.int32)
    rows = {name: column[kept] for name, column in rows.items()}
    rows["part"] = np.where(rows["part"] == NONE, NONE, ordinals(rows["op_id"])).astype(np.int32)
    by_row = {
        name: getattr(timings, name)[kept] for name in ("finish", "queued", "bottleneck", "route", "sent", "stalled")
    }
    timings = timings._replace(after=numbers[after[kept]], blocked_by=numbers[timings.blocked_by[kept]], **by_row)
    return plan._replace(rows=rows, after=Ragged.from_lists([])), timings
