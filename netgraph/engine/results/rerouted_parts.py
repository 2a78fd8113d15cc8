"""What rerouting did during a run, put into the plan as if it had been known."""

import numpy as np

from netgraph.arrays import Array, Ragged, offsets_of, ordinals
from netgraph.engine.plan import Plan, Timings
from netgraph.engine.stalls import Cut
from netgraph.ops.columns import NONE, TRANSFER


def with_rerouted_parts(plan: Plan, timings: Timings) -> tuple[Plan, Timings]:
    """Each attempt that was cut becomes a part, ahead of the one that carried on. Spare rows are dropped.

    The plan then keeps no dependencies, like that of a Network.
    """
    if timings.replanned is None:
        return plan, timings
    plan = plan._replace(rows={name: timings.replanned.get(name, column) for name, column in plan.rows.items()})
    cuts, every = sorted(timings.cuts or [], key=lambda cut: cut.row), slice(None)
    is_spare = (plan.rows["kind"] == TRANSFER) & (plan.rows["amount"] == 0) & (plan.values("part", every) > 0)
    if not cuts and not is_spare.any():
        return plan, timings
    of_cuts = {name: np.array([getattr(cut, name) for cut in cuts], int) for name in Cut._fields if name != "sent"}
    cut_counts = np.bincount(of_cuts["row"], minlength=len(is_spare))
    counts = cut_counts + ~is_spare
    offsets, source = offsets_of(counts), np.repeat(np.arange(len(counts)), counts)
    cut_rows = offsets[of_cuts["row"]] + ordinals(of_cuts["row"])

    def spread(column: Array, at_cuts: Array | list[float]) -> Array:
        values = column.take(source)
        values[cut_rows] = at_cuts
        return values

    def renumbered(rows_plus_one: Array) -> Array:
        return offsets[rows_plus_one].astype(np.int32)  # a row's last attempt

    # A further part is ready when its transfer is, so it has waited until the cut before it.
    cause, queued = timings.after[of_cuts["row"]], spread(timings.queued, of_cuts["queued"])
    ready = np.where(cause > 0, timings.finish[cause - 1], plan.values("at", of_cuts["row"]))
    queued[cut_rows + 1] += of_cuts["time"] - ready - plan.values("delay", of_cuts["row"])
    assert timings.stalled is not None
    timings = timings._replace(
        finish=spread(timings.finish, of_cuts["time"]),
        queued=queued,
        after=renumbered(timings.after.take(source)),
        blocked_by=renumbered(spread(timings.blocked_by, of_cuts["blocked_by"])),
        bottleneck=spread(timings.bottleneck, of_cuts["link"]),
        route=spread(timings.route, of_cuts["route"]),
        sent=None if timings.sent is None else spread(timings.sent, [cut.sent for cut in cuts]),
        stalled=spread(timings.stalled, of_cuts["stalled"]),
    )

    rows, op_id = (
        {name: column.take(source) for name, column in plan.rows.items()},
        plan.op_ids(source).astype(np.int32),
    )
    first = np.maximum.accumulate(np.where(np.diff(op_id, prepend=NONE) > 0, np.arange(len(op_id)), 0))
    part = np.where(rows.get("part", 0) == NONE, NONE, np.arange(len(op_id)) - first)
    rows |= {"op_id": op_id, "part": part.astype(np.int32), "rerouted": np.zeros(len(source), bool)}
    rows["amount"][cut_rows], rows["rerouted"][cut_rows + 1] = of_cuts["delivered"], True
    if "first_state" in rows:
        rows["first_state"][cut_rows] = NONE
    return plan._replace(rows=rows, after=Ragged.from_lists([])), timings
