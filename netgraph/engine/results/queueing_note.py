"""The note that a run's times come from how its model queues, more than from its fabric."""

from collections.abc import Callable

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.results.run import Run
from netgraph.ops.columns import TRANSFER
from netgraph.topologies.layout import grid_of
from netgraph.units import PS_PER_NS, PS_PER_S

_LARGEST_PACKET = 4096  # bytes
_FEWEST_SAMPLED, _SAMPLED_SHARE = 2**14, 1 / 32  # of the flows


def note_queueing(run: Run, unqueued_ns: Callable[[], float] | None = None) -> None:
    """Say so if holding whole paths has doubled the makespan, or the flows' times.

    The makespan's bounds are the busiest resource, and the run under `ideal`. Users' processes cannot be run again, so
    without `unqueued_ns` each op is taken as ready when it was.
    """
    if not run.sharing.holds_path or not run.timings.blocked_by.any() or run.changes_in_run:
        return
    moves, timings = run.rows["kind"] == TRANSFER, run.timings
    if not ((timings.blocked_by > 0) & moves).any():
        return
    bound = run.resource_bound_ns.max(initial=0)
    if run.makespan_ns > 2 * bound:
        bound = max(bound, unqueued_ns() if unqueued_ns else (timings.finish - timings.queued).max() / PS_PER_NS)
    if run.makespan_ns > 2 * bound:
        finding = f"Queueing has pushed this run to {run.makespan_ns / bound:.1f} times its bounds."
        general = "Queueing has pushed this past twice its bounds."
    elif slowdown := _unexplained_slowdown(run, moves):
        finding = f"Queueing makes flows take {slowdown:,.1f} times their unloaded time, more than the load explains."
        general = "Queueing makes flows take over twice as long as the load explains."
    else:
        return
    advice = f"Under `{run.sharing.name}` a waiting flow blocks links it is not yet using; {_other_model(run, moves)}."
    run.annotations.note(f"{finding} {advice}")
    run.general_notes[f"{finding} {advice}"] = f"{general} {advice}"


def _other_model(run: Run, moves: Array) -> str:
    has_routers = grid_of(run.fabric) is not None or not (run.fabric.kinds == "switch").any()
    if has_routers and run.rows["amount"].mean(where=moves) <= _LARGEST_PACKET:
        return "for routers that switch packets use `sharing: wormhole`"
    return "for a packet-switched fabric use `sharing: fair`"


def _unexplained_slowdown(run: Run, moves: Array) -> float | None:
    """The flows' mean time over their unloaded time, if that is twice what waiting at their busiest links would give.

    Of many flows, the earliest are judged: no later one can have delayed them.
    """
    ready, start, finish = run.row_times(slice(None))
    queued = run.timings.queued
    unloaded, admitted = finish - ready - queued, start - queued
    slowdown = 1 + queued.sum(where=moves, dtype=float) / max(unloaded.sum(where=moves, dtype=float), 1)
    if slowdown <= 2:
        return None
    flows = np.flatnonzero(moves)
    early = flows[np.argsort(admitted[flows], kind="stable")[: max(_FEWEST_SAMPLED, int(len(flows) * _SAMPLED_SHARE))]]
    explained = unloaded[early] + _longest_fifo_waits(run, early, admitted[early])
    return slowdown if (finish - ready)[early].sum(dtype=float) > 2 * explained.sum() else None


def _longest_fifo_waits(run: Run, flows: Array, admitted: Array) -> Array:
    """By flow, its longest wait if each resource were a queue of its own. The flows are in order of admission."""
    paths, fabric = run.plan.routes.take(run.timings.route[flows]), run.fabric
    order = np.argsort(fabric.resource[paths.values], kind="stable")
    flow, link = paths.owners[order], paths.values[order]
    rate = np.minimum(fabric.bandwidth[link], run.plan.values("max_rate", flows[flow])) * fabric.lanes[link]
    service = run.rows["amount"][flows[flow]] / run.plan.values("efficiency", flows[flow]) / rate * PS_PER_S
    # Lindley's recursion: the work that came before, less the time gone by, above the lowest that this has been. Each
    # resource is set below all those before it, so that one running minimum serves them all.
    surplus = np.cumsum(service) - service - admitted[flow]
    spread = surplus.max(initial=0) - surplus.min(initial=0)
    surplus -= np.cumsum(np.diff(fabric.resource[link], prepend=-1) != 0) * spread
    waits = np.zeros(len(flows))
    np.maximum.at(waits, flow, surplus - np.minimum.accumulate(surplus))
    return waits
