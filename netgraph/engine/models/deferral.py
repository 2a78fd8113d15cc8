"""When `fair` must solve its rates again, given a tolerance.

Until then flows keep their rates, a new one has none, and what one leaves stays idle. So no link is ever over
capacity. The solve is due as soon as any of these holds:

- the arrivals and departures since the last are `CHANGES` times the tolerance's share of the live flows;
- a new flow has waited for that share of the time that it would take alone;
- a resource has lost, by idling, that share of the time of the shortest flow that has left it.

Delays add up only along dependencies. So a flow that no other op made ready may instead wait for that share of the mean
time of the flows so far, and the same goes for a resource while all the live flows are such.
"""

import math
from collections.abc import Iterable, Sequence

from netgraph.engine.op import Op
from netgraph.limits import MAX_TIME_PS
from netgraph.ops.columns import NONE

NEVER = 2**63 - 1
# What stands idle grows from nothing between solves, so this loses three quarters of the tolerance on average.
CHANGES = 1.5


class Deferral:
    def __init__(self, tolerance: float, capacity: Sequence[float]) -> None:
        self.tolerance, self.capacity = tolerance, capacity
        self.solve_by, self.changes = NEVER, 0
        self.dependents = 0  # the live flows that another op made ready
        self.finished, self.durations = 0, 0.0
        self.mean_time, self.had_dependents = 0.0, False  # as of the last solve
        self.freed: dict[int, tuple[float, float]] = {}  # by resource: the rate that has left it, and the shortest time
        self.entered: dict[int, int] = {}  # by row

    def is_due(self, now: int, live: int) -> bool:
        return self.solve_by <= now or self.changes >= CHANGES * self.tolerance * live

    def note_solved(self) -> None:
        self.solve_by, self.changes, self.freed = NEVER, 0, {}
        self.mean_time, self.had_dependents = self.durations / max(self.finished, 1), self.dependents > 0

    def note_arrival(self, op: Op, now: int, limit: float) -> None:
        if not self.tolerance:
            return
        self.entered[op.row], self.dependents = now, self.dependents + (op.after != NONE)
        alone = op.wire_bytes * 1e12 / limit if limit and not op.balanced else None  # those two cannot wait
        self._allow(now, 0 if alone is None else alone if op.after != NONE else max(alone, self.mean_time))

    def note_departure(self, op: Op, now: int, rate: float, resources: Iterable[int]) -> None:
        if not self.tolerance:
            return
        took = now - self.entered.pop(op.row)
        self.finished, self.durations = self.finished + 1, self.durations + took
        self.dependents -= op.after != NONE
        time = math.inf
        for resource in resources:
            freed, shortest = self.freed.get(resource, (0, math.inf))
            freed, shortest = self.freed[resource] = freed + rate, min(shortest, took)
            if freed:
                scale = shortest if self.had_dependents else max(shortest, self.mean_time)
                time = min(time, scale * self.capacity[resource] / freed)
        self._allow(now, time)

    def note_cut(self, op: Op, now: int) -> None:
        self.solve_by, self.dependents = now, self.dependents - (op.after != NONE)

    def _allow(self, now: int, time: float) -> None:
        """One more change, which can wait for the tolerance's share of `time`."""
        self.changes += 1
        self.solve_by = min(self.solve_by, now + int(min(self.tolerance * time + 0.4999, MAX_TIME_PS / 2)), MAX_TIME_PS)
