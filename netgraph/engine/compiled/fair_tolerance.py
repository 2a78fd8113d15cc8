"""When `fair` must solve its rates again: the twin of the SimPy model's `Deferral`, which gives the rules."""

import numpy as np

from netgraph.engine.compiled.engine import wire_bytes
from netgraph.engine.compiled.event_queue import NEVER
from netgraph.engine.compiled.fair_flows import is_balanced
from netgraph.engine.compiled.fair_state import DRAINING, NOW, FairState
from netgraph.engine.compiled.jit import inline, unsigned
from netgraph.engine.compiled.state import State
from netgraph.engine.models.deferral import CHANGES
from netgraph.limits import MAX_TIME_PS


@inline
def is_due_to_solve(fair: FairState) -> bool:
    deferral, live = fair.deferral[0], fair.counts[DRAINING]
    return deferral.solve_by <= fair.counts[NOW] or deferral.changes >= CHANGES * deferral.tolerance * live


@inline
def note_solved(fair: FairState) -> None:
    deferral = fair.deferral[0]
    deferral.solve_by = NEVER
    if deferral.tolerance:
        deferral.changes, deferral.solves = 0, deferral.solves + 1
        deferral.mean_time, deferral.had_dependents = (
            deferral.durations / max(deferral.finished, 1),
            deferral.dependents > 0,
        )


@inline
def note_arrival(state: State, fair: FairState, row: int, limit: float) -> None:
    deferral, is_dependent = fair.deferral[0], state.out.after[row] > 0
    fair.entered[row] = fair.counts[NOW]
    deferral.dependents += is_dependent
    if not limit or is_balanced(fair, row):
        _allow(fair, 0.0)
    else:
        alone = wire_bytes(state.ops, row) * 1e12 / limit
        _allow(fair, alone if is_dependent else max(alone, deferral.mean_time))


@inline
def note_departure(state: State, fair: FairState, slot: int) -> None:
    deferral, solver, row = fair.deferral[0], fair.solver, unsigned(fair.flows[slot].row)
    took, time, flow = float(fair.counts[NOW] - fair.entered[row]), np.inf, solver.flows[slot]
    deferral.finished, deferral.durations = deferral.finished + 1, deferral.durations + took
    deferral.dependents -= state.out.after[row] > 0
    for hop in range(flow.first, flow.first + flow.hops):
        freed, capacity = fair.freed[solver.paths[hop]], solver.shares[solver.paths[hop]].capacity
        if freed.solves != deferral.solves:
            freed.rate, freed.shortest, freed.solves = 0.0, np.inf, deferral.solves
        freed.rate, freed.shortest = freed.rate + fair.flows[slot].rate, min(freed.shortest, took)
        if freed.rate and capacity < np.inf:
            scale = freed.shortest if deferral.had_dependents else max(freed.shortest, deferral.mean_time)
            time = min(time, scale * capacity / freed.rate)
    _allow(fair, time)


@inline
def _allow(fair: FairState, time: float) -> None:
    deferral = fair.deferral[0]
    deferral.changes += 1
    wait = int(min(deferral.tolerance * time + 0.4999, MAX_TIME_PS / 2))
    deferral.solve_by = min(deferral.solve_by, fair.counts[NOW] + wait, MAX_TIME_PS)
