"""The note that folded rings may not take as long as the stepwise rings that they stand for.

A folded ring is exact if its hops are alike, keep their paths and meet no other traffic. Otherwise the stepwise
ring's ranks could have left one by one, and its messages could have interleaved with others. The time in doubt is
added up along the critical path, so it leaves out other rings, and any bunching of messages that a collision sets off.
"""

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.results.run import Run
from netgraph.ops.columns import NONE, TRANSFER
from netgraph.units import PS_PER_NS, PS_PER_S, format_ns

_NEGLIGIBLE = 0.01  # of the makespan


def note_folded_rings(run: Run) -> None:
    if "ring_size" not in run.rows:
        return
    sizes, critical, makespan = run.rows["ring_size"], run.critical_rows(), run.makespan_ns * PS_PER_NS
    took = run.timings.finish[critical] - run.row_times(critical)[0] - run.plan.values("delay", critical)
    folded = sizes[critical] > 0
    if took[folded].sum() > _NEGLIGIBLE * makespan and ("choices" in run.rows or "first_state" in run.rows):
        run.annotations.note(
            "`detail: fluid` routes each hop of a ring once, and `detail: full` every message. This routing adapts "
            "to the load, so the two may differ."
        )
        return
    others = critical[~folded & (run.rows["kind"][critical] == TRANSFER)]
    doubt = _time_shared(run, others, run.row_times(others)[0], sizes > 0).sum()
    for size in np.unique(sizes[critical[folded]]):
        ours = sizes[critical] == size
        members = np.flatnonzero((sizes == size) & (run.plan.values("part", slice(None)) == 0))
        rings = members.reshape(-1, size)[(np.searchsorted(members, critical[ours], "right") - 1) // size]
        doubt += _ring_doubt(run, rings, took[ours], alone=np.count_nonzero(took) == 1).sum()
    if doubt > _NEGLIGIBLE * makespan:
        run.annotations.note(
            "Rings folded by `detail: fluid` cross unequal paths or share links here, so `detail: full` may differ: "
            f"about {format_ns(min(doubt, makespan) / PS_PER_NS)} of the critical path is in doubt."
        )


def _ring_doubt(run: Run, rings: Array, took: Array, alone: bool) -> Array:
    """Picoseconds for each row of `rings`, which holds the rows of its flows. `alone`: nothing else is critical."""
    flows, fabric = rings.ravel(), run.fabric
    first_entry = run.row_times(rings[:, 0])[0]
    joins = run.timings.after[rings[:, 0]] - 1
    if run.plan.after.rows and (joins != NONE).all():  # a Network keeps no dependencies
        entries = run.plan.after.take(joins)
        first_entry = entries.reduce(np.minimum, run.timings.finish[entries.values], 2**62).clip(max=first_entry)
    shared = _time_shared(run, flows, first_entry.repeat(rings.shape[1]), run.rows["kind"] == TRANSFER)
    shared = shared.reshape(rings.shape).max(axis=1)
    if alone and run.sharing.holds_path:  # it ends with its slowest hop, whenever its other ranks leave
        return shared
    routes = run.plan.routes.take(run.timings.route[flows])
    combine = np.add if run.sharing.stores_and_forwards else np.maximum
    sending = run.rows["amount"][flows] * routes.reduce(combine, PS_PER_S / fabric.bandwidth[routes.values], 0)
    latency = routes.reduce(np.add, fabric.latency[routes.values], 0)
    quickest = (sending + latency + run.plan.values("extra_latency", flows)).reshape(rings.shape).min(axis=1)
    # Ranks that enter at different times send their messages one at a time.
    slowest = (sending + latency * run.plan.values("latency_rounds", flows)).reshape(rings.shape).max(axis=1)
    return np.max([shared, took - quickest, np.zeros(len(took)) if alone else slowest - took], axis=0)


def _time_shared(run: Run, rows: Array, since: Array, among: Array) -> Array:
    """For each flow, the time from `since` to its finish that other flows `among` spend on its busiest resource."""
    routes, resource, timings = run.plan.routes, run.fabric.resource, run.timings
    if not run.sharing.contends or not len(rows):
        return np.zeros(len(rows))
    own = routes.take(timings.route[rows])
    watched, own_resource = np.unique(resource[own.values], return_inverse=True)
    meets = routes.reduce(np.logical_or, np.isin(resource, watched)[routes.values], False)
    among = among & (run.rows["amount"] > 0)
    others = np.flatnonzero(among & meets[timings.route])
    theirs = routes.take(timings.route[others])
    kept = np.isin(resource[theirs.values], watched)
    # Each watched resource gets a stretch of one time line, on which the number of flows under way is integrated.
    stretch = run.makespan_ns * PS_PER_NS + 1
    ready, _, finish = run.row_times(others[theirs.owners[kept]])
    offset = np.searchsorted(watched, resource[theirs.values[kept]]) * stretch
    times, which = np.unique(np.concatenate([[0], offset + ready, offset + finish]), return_inverse=True)
    under_way = np.cumsum(np.bincount(which[1:], np.repeat([1, -1], len(offset)), len(times)))
    integral = np.append(0, np.cumsum(under_way[:-1] * np.diff(times)))
    ready, _, finish = run.row_times(rows)
    begin, end = (np.interp(own_resource * stretch + time[own.owners], times, integral) for time in (since, finish))
    return (own.reduce(np.maximum, end - begin, 0) - np.where(among[rows], finish - ready, 0)).clip(0)
