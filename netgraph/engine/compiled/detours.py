"""Giving rows new routes in the kernels' arrays, and knowing which rows need them.

A change marks as STALE only the waiting transfers whose planned routes cross its links, and those that were planned
again for an earlier state. When a kernel reaches one, it is planned again with some that follow it: at first few, in
case the state changes soon, and then more.
"""

from collections.abc import Callable

import numpy as np

from netgraph.arrays import Array, ranges
from netgraph.engine.compiled.growing import GrowingArray
from netgraph.engine.compiled.selection import options_array, with_room_to_walk
from netgraph.engine.compiled.state import APPLIED, REPLANNED, STALE, WAITING, State, new_state
from netgraph.engine.compiled.timeline import new_changes
from netgraph.engine.plan import Plan
from netgraph.engine.rerouting import REPLANNED_COLUMNS, Replanned, Rerouter, row_counts
from netgraph.errors import RoutingError
from netgraph.ops.columns import NONE
from netgraph.routing.next_hop_table import ARRIVED, NextHopTable

_FIRST_BATCH = 256  # transfers
_ROWS_SEARCHED = 1024  # for each of them


class Detours:
    def __init__(self, plan: Plan, rerouter: Rerouter, log_room: int) -> None:
        self.plan, self.rerouter, changes = plan, rerouter, new_changes(plan, rerouter)
        self.may_change = len(changes.stage) > 0 and (changes.balances or changes.reroutes)
        names = [name for name in REPLANNED_COLUMNS if name in plan.rows]
        self.columns = {name: plan.rows[name].copy() if self.may_change else plan.rows[name] for name in names}
        self.live_plan = plan._replace(rows=plan.rows | self.columns)
        self.state = new_state(self.live_plan, log_room, changes)
        self.on_change: Callable[[State, Array, int], None] = lambda *_: None  # see `Kernels.on_detours`
        net, walks = self.state.net, self.state.walks
        self._planned_route = self.state.out.route.copy() if self.may_change else self.state.out.route
        self._first_hop, self._hops = GrowingArray(net.first_hop), GrowingArray(net.hops)
        self._first_option, self._options = GrowingArray(walks.first_option), GrowingArray(walks.options)
        self._batch, self._applied = 0, 0  # the size of the next, and the changes that there had been at the last

    def replan_from(self, row: int, view: Array, factors: Array) -> None:
        changes, counters = self.state.changes, self.state.counters
        if counters[APPLIED] != self._applied:
            self._batch, self._applied = _FIRST_BATCH, counters[APPLIED]
        firsts = row + np.flatnonzero(changes.stage[row : row + _ROWS_SEARCHED * self._batch] == STALE)[: self._batch]
        affected = firsts[self.rerouter.is_affected(self.plan, firsts, view, factors)]
        try:
            found, self._batch = self.rerouter.replan(self.plan, affected, view, factors), 4 * self._batch
        except RoutingError:  # perhaps for a transfer that will not be ready until the link is back
            firsts, affected, self._batch = firsts[:1], affected[affected == row], 1
            found = self.rerouter.replan(self.plan, affected, view, factors)
        self._restore(ranges(firsts, row_counts(self.plan, firsts)))
        changes.stage[firsts] = WAITING
        for one in found:
            self.apply(one)
        changes.replanned[counters[REPLANNED] : counters[REPLANNED] + len(affected)] = affected
        counters[REPLANNED] += len(affected)

    def apply(self, found: Replanned) -> None:
        rows, first_route = found.rows, len(self.state.net.first_hop) - 1
        for name, column in found.columns.items():
            if name != "route":  # the kernels have that in `State.out`
                self.columns[name][rows] = column
        routes, route = with_room_to_walk(found.routes, found.columns, found.next_hops)
        first_hop = self._first_hop.append(routes.offsets[1:] + len(self.state.net.hops))
        net = self.state.net._replace(first_hop=first_hop, hops=self._hops.append(routes.values))
        self.state = self.state._replace(net=net)
        self.state.out.route[rows] = first_route + route
        if self.plan.next_hops:
            first_state = self._add_table(found.next_hops) if found.next_hops else 0
            self._start_walks(rows, found.columns["first_state"], first_state)
        self.on_change(self.state, rows, first_route)

    def _restore(self, rows: Array) -> None:
        for name, column in self.columns.items():
            if name != "route":
                column[rows] = self.plan.rows[name][rows]
        self.state.out.route[rows] = self._planned_route[rows]
        if self.plan.next_hops:
            self._start_walks(rows, self.plan.rows["first_state"][rows], 0)
        self.on_change(self.state, rows, NONE)

    def _add_table(self, table: NextHopTable) -> int:
        """Gives the number of its first state."""
        walks, options = self.state.walks, options_array(table)
        first_state = len(walks.first_option) - 1
        options["next_state"][options["next_state"] != ARRIVED] += first_state
        walks = walks._replace(
            first_option=self._first_option.append(table.options.offsets[1:] + len(walks.options)),
            options=self._options.append(options),
            costs=np.empty(max(len(walks.costs), table.options.counts.max())),
        )
        self.state = self.state._replace(walks=walks)
        return first_state

    def _start_walks(self, rows: Array, states: Array, first_state: int) -> None:
        self.state.walks.state[rows] = np.where(states == NONE, ARRIVED, states + first_state)
        self.state.walks.draw[rows] = self.plan.rows["draw"][rows]
