"""What a change of a link does to the flows that drain under `fair`."""

from typing import Any

from netgraph.arrays import Array
from netgraph.engine.compiled.changing_links import apply_changes
from netgraph.engine.compiled.engine import (
    hops_of,
    route_of,
    take_off_backlogs,
)
from netgraph.engine.compiled.event_queue import push
from netgraph.engine.compiled.fair_balance import parts_of, rescale
from netgraph.engine.compiled.fair_flows import (
    count_stall,
    is_balanced,
    own_limit,
    rate_alone,
    release_slot,
    set_due,
    sweep_slots,
)
from netgraph.engine.compiled.fair_state import (
    DRAINING,
    MAY_CUT,
    NOW,
    REFRESHED,
    STALLED_FLOWS,
    FairState,
)
from netgraph.engine.compiled.heap import sift_down
from netgraph.engine.compiled.jit import helper, inline, kernel, unsigned
from netgraph.engine.compiled.maxmin import (
    add_flow,
    remove_flow,
    sweep,
)
from netgraph.engine.compiled.references import by_reference
from netgraph.engine.compiled.state import (
    APPLIED,
    NEW_FACTOR,
    State,
)
from netgraph.ops.columns import NONE


@helper
def apply_fair_changes(state: State, fair: FairState) -> bool:
    """Says whether a resource that has flows has changed. The rest are dealt with here."""
    counts, needs_refresh = fair.counts, False
    counts[REFRESHED] = state.counters[APPLIED]
    apply_changes(state, counts[NOW])
    fair.deferral[0].solve_by = counts[NOW]
    counts[MAY_CUT] = counts[STALLED_FLOWS] > 0 and state.changes.reroutes
    for index in range(counts[REFRESHED], state.counters[APPLIED]):
        if state.changes.timeline[index].kind == NEW_FACTOR:
            link = state.net.links[state.changes.timeline[index].link]
            if fair.solver.shares[link.resource].count:
                needs_refresh = True
            else:
                _set_capacity(state, fair, link)
    return needs_refresh


@inline
def _set_capacity(state: State, fair: FairState, link: Any) -> None:
    """It is never 0. The flows on a dead link have a limit of 0."""
    if link.bandwidth:
        fair.solver.shares[link.resource].capacity = link.bandwidth * state.net.resources[link.resource].lanes


@kernel
def refresh_flows(state: State, fair: FairState) -> None:
    """Give the resources that have changed their capacities, and their flows new limits. The flows leave and return."""
    state, fair = by_reference(state), by_reference(fair)
    solver, slots = fair.solver, fair.drained
    sweep_slots(fair)
    for index in range(fair.counts[REFRESHED], state.counters[APPLIED]):
        if state.changes.timeline[index].kind != NEW_FACTOR:
            continue
        changed = state.net.links[state.changes.timeline[index].link]
        share = solver.shares[changed.resource]
        count = share.count
        for member in range(count):
            slots[member] = solver.members[share.first + member]
            remove_flow(solver, unsigned(slots[member]))
        sweep(solver)
        _set_capacity(state, fair, changed)
        for slot in slots[:count]:
            _add_again(state, fair, unsigned(slot))
        for slot in slots[:count]:
            if is_balanced(fair, fair.flows[slot].row):
                _rescale_transfer(state, fair, unsigned(fair.flows[slot].row))


@helper
def _add_again(state: State, fair: FairState, slot: int) -> None:
    row = unsigned(fair.flows[slot].row)
    hops, limit = hops_of(state.net, route_of(state, row)), rate_alone(state, fair, row, own_limit(state, fair, row))
    count_stall(state, fair, row, int(limit == 0) - int(fair.solver.flows[slot].limit == 0))
    add_flow(fair.solver, slot, hops.start, len(hops), limit)


@helper
def _rescale_transfer(state: State, fair: FairState, row: int) -> None:
    """All its draining parts leave and return, once for each batch of changes."""
    first, rows = fair.parts[fair.parts[row].first], parts_of(fair, row)
    if first.refreshed == state.counters[APPLIED]:
        return
    first.refreshed = state.counters[APPLIED]
    for other in rows:
        if fair.parts[other].slot != NONE:
            remove_flow(fair.solver, unsigned(fair.parts[other].slot))
    sweep(fair.solver)
    for other in rows:
        slot = fair.parts[other].slot
        if slot != NONE:
            rescale(state, fair, other)
            fair.solver.services[slot].weight = fair.services[other].weight * fair.parts[other].scale
            _add_again(state, fair, unsigned(slot))


@kernel
def cut_flows(state: State, fair: FairState, slots: Array) -> None:
    state, fair = by_reference(state), by_reference(fair)
    now, dues = fair.counts[NOW], fair.dues
    for slot in slots:
        set_due(fair, unsigned(slot), -1, False)  # to the top of the heap
        size = fair.counts[DRAINING] = fair.counts[DRAINING] - 1
        sift_down(dues, size, 0, dues.keys[size], dues.items[size])
        row = release_slot(state, fair, unsigned(slot))
        fair.admitted[row] = False
        fair.deferral[0].dependents -= state.out.after[row] > 0
        push(state.events, now, row)
        if len(state.log):
            fair.logged[row] = 0
        if len(state.ops.choices):
            push(state.leaving, now, row)
    sweep_slots(fair)
    fair.deferral[0].solve_by = now
    take_off_backlogs(state, now)
