"""Notes on a run's events: that they missed it, or that folded collectives feel them too little."""

import numpy as np

from netgraph.arrays import distinct_pairs
from netgraph.engine.results.run import Run
from netgraph.ops.columns import NONE, TRANSFER
from netgraph.trace.collectives import collective_ids
from netgraph.units import PS_PER_NS, format_ns


def note_events(run: Run) -> None:
    until, times = run.fabric.graph.graph.get("events_until"), run.changes.time
    if isinstance(until, float) and run.makespan_ns > until * 1e9:
        run.annotations.note(f"Failures were drawn for only the first {format_ns(until * 1e9)}; raise `until`.")
    elif not run.changes_in_run and len(times):
        run.annotations.note(f"The run ended before its first event, at {format_ns(times[0] / PS_PER_NS)}.")
    elif not run.changes_in_run and until:
        run.annotations.note("No failure was drawn. `mtbf` is that of each link or node, so shorten it to see some.")
    if run.changes_in_run and _strike_a_folded_collective_twice(run):
        run.annotations.note(
            "Events strike different links of one folded collective at different times. Its flows do not wait for "
            "each other, so it loses only the longest delay, where a real one would lose their sum. For that, use "
            "`algorithm: ring` with `detail: full`."
        )


def _strike_a_folded_collective_twice(run: Run) -> bool:
    values, every, changes = run.plan.values, slice(None), run.changes
    is_folded = (values("ring_size", every) > 0) | (values("cost_model", every) != NONE)
    drops = np.flatnonzero((changes.factor < 1) & (changes.time > 0))
    if not run.annotations.collectives or not is_folded.any() or not len(drops):
        return False
    routes, is_struck = run.plan.routes, np.bincount(changes.link[drops], minlength=len(run.fabric.bandwidth)) > 0
    crosses = routes.reduce(np.logical_or, is_struck[routes.values], False)
    rows = np.flatnonzero(is_folded & (run.rows["kind"] == TRANSFER) & crosses[run.timings.route])
    paths, (_, start, finish) = routes.take(run.timings.route[rows]), run.row_times(rows)
    # For each hop, its link's first drop since the flow started.
    times = np.unique(changes.time[drops])
    width = np.int64(len(times) + 1)
    keys = np.sort(changes.link[drops] * width + np.searchsorted(times, changes.time[drops]))
    wanted = paths.values * width + np.searchsorted(times, start)[paths.owners]
    found = keys.take(np.searchsorted(keys, wanted), mode="clip")
    link, when = np.divmod(found, width)
    is_hit = (found >= wanted) & (link == paths.values) & (times[when] < finish[paths.owners])
    collective = collective_ids(run.collectives, run.plan.op_ids(rows))[paths.owners]
    is_hit &= collective != NONE
    struck = distinct_pairs(collective[is_hit], when[is_hit])[0]
    return bool((np.diff(struck) == 0).any())
