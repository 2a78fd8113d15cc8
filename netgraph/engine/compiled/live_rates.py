"""The compiled solver, for a `Network`, whose flows are not known before it runs."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.compiled.jit import announcing, kernel, unsigned
from netgraph.engine.compiled.maxmin import (
    CHANGED,
    Solver,
    add_flow,
    is_limited_by,
    new_solver,
    rate_of,
    remove_flow,
    solve,
    sweep,
)
from netgraph.engine.compiled.references import by_reference
from netgraph.engine.models.fair import DrainingFlow, NewRate
from netgraph.ops.columns import NONE

_ROOM = 8  # times the first flows, and their hops


class LiveRates:
    """Max-min rates of flows of one priority, on links that do not change. No slot is used twice, so it fills up."""

    def __init__(self, capacity: Sequence[float], flows: Collection[DrainingFlow]) -> None:
        slots, hops = _ROOM * len(flows), _ROOM * _hops_in(flows)
        self._is_weighted = any(flow.weight != 1 for flow in flows)
        members = 6 * hops + 4 * len(capacity)  # a resource's list grows fourfold, and leaves the old one unused
        self._solver = new_solver(np.array(capacity), np.empty(hops, np.uint32), slots, members, self._is_weighted)
        self._solver.services["priority"] = 0
        self._rates, self._limiting_hops = np.empty(slots), np.empty(slots, np.int64)
        self._by_slot: list[DrainingFlow] = []
        self._hops = 0
        self.slot_of: dict[DrainingFlow, int] = {}  # of those that have not left
        with announcing():
            self.update([], [])

    def can_take(self, flows: Collection[DrainingFlow]) -> bool:
        return (
            len(self._by_slot) + len(flows) <= len(self._rates)
            and self._hops + _hops_in(flows) <= len(self._solver.paths)
            and (self._is_weighted or all(flow.weight == 1 for flow in flows))
        )

    def update(self, left: Iterable[DrainingFlow], entered: Iterable[DrainingFlow]) -> list[NewRate]:
        """Gives the flows whose rate or bottleneck may have changed."""
        solver, first_slot = self._solver, len(self._by_slot)
        for flow in entered:
            slot, hops = len(self._by_slot), len(flow.route.resources)
            self.slot_of[flow] = slot
            self._by_slot.append(flow)
            solver.paths[self._hops : self._hops + hops] = list(flow.route.resources)
            solver.flows[slot] = 0, flow.limit * flow.weight, self._hops, NONE, hops
            self._hops += hops
            if self._is_weighted:
                solver.services["weight"][slot] = flow.weight
        gone = np.array([self.slot_of.pop(flow) for flow in left if flow in self.slot_of], np.int64)
        count = _update(solver, gone, first_slot, len(self._by_slot), self._rates, self._limiting_hops)
        changed = (column[:count].tolist() for column in (solver.changed, self._rates, self._limiting_hops))
        return [
            (flow := self._by_slot[slot], rate, None if hop == NONE else flow.route.resources[int(solver.paths[hop])])
            for slot, rate, hop in zip(*changed, strict=True)
        ]


def _hops_in(flows: Iterable[DrainingFlow]) -> int:
    return sum(len(flow.route.resources) for flow in flows)


@kernel
def _update(solver: Solver, gone: Array, first_new: int, slots: int, rates: Array, limiting_hops: Array) -> int:
    """A new flow's record has its path, and its limit as a rate. The results are in the order of `solver.changed`."""
    solver = by_reference(solver)
    for slot in gone:
        remove_flow(solver, unsigned(slot))
    sweep(solver)
    for slot in range(first_new, slots):
        flow = solver.flows[slot]
        add_flow(solver, slot, flow.first, flow.hops, flow.limit)
    solve(solver)
    count, solver.counts[CHANGED] = solver.counts[CHANGED], 0
    for index in range(count):
        slot = unsigned(solver.changed[index])
        flow, solver.is_changed[slot] = solver.flows[slot], False
        rates[index], limiting_hops[index] = rate_of(solver, slot), NONE
        for hop in range(flow.first, flow.first + flow.hops):
            if is_limited_by(solver, slot, solver.shares[solver.paths[hop]]):
                limiting_hops[index] = hop
                break
    return count
