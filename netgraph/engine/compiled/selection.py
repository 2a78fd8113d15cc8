"""Routing hop by hop, compiled: the twin of the SimPy engine's `Walk`.

Each such flow has a route of its own, which grows into the unused route that follows it.
"""

from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, offsets_of
from netgraph.engine.compiled.jit import inline, record, unsigned
from netgraph.engine.plan import Plan
from netgraph.engine.selection import MODULUS, MULTIPLIER
from netgraph.limits import BYTES_PER_HOP, require_memory
from netgraph.ops.columns import NONE
from netgraph.routing.next_hop_table import ARRIVED, NextHopTable

SELECTIONS = ("least_loaded", "random", "first", "ugal")
LEAST_LOADED, RANDOM, FIRST, UGAL = range(4)

OPTION = record(link="u4", next_state="i4", hops="u4", is_escape="?")


class Walks(NamedTuple):
    first_option: Array  # by state
    options: Array
    state: Array  # by row; empty if no flow is routed hop by hop
    draw: Array  # by row
    costs: Array  # of one state's options, for `select`
    selection: int


def new_walks(plan: Plan) -> Walks:
    table, none = plan.next_hops, np.empty(0, np.int32)
    if table is None:
        return Walks(np.zeros(1, np.int64), np.empty(0, OPTION), none, none, np.empty(0), FIRST)
    state, draw, costs = plan.rows["first_state"].copy(), plan.rows["draw"].copy(), np.empty(table.options.counts.max())
    return Walks(
        table.options.offsets.astype(np.int64), options_array(table), state, draw, costs, SELECTIONS.index(table.select)
    )


def options_array(table: NextHopTable) -> Array:
    options = np.zeros(len(table.next_state), OPTION)
    options["link"], options["next_state"] = table.options.values, table.next_state
    options["hops"] = np.where(table.next_state == ARRIVED, 1, 1 + table.most_hops[table.next_state])
    options["is_escape"] = table.classes.is_escape
    return options


def with_room_to_walk(routes: Ragged, rows: dict[str, Array], table: NextHopTable | None) -> tuple[Ragged, Array]:
    """The routes and each row's, where those that the engine will make are empty as yet."""
    if table is None:
        return routes, rows["route"]
    walkers, route = np.flatnonzero(rows["first_state"] != NONE), rows["route"].copy()
    counts = np.zeros(2 * len(walkers), np.int64)
    counts[1::2] = table.most_hops[rows["first_state"][walkers]]
    require_memory(counts.sum() * BYTES_PER_HOP, f"routes of {counts.sum():,} hops", "use fewer flows")
    route[walkers] = routes.rows + 2 * np.arange(len(walkers))
    links = np.append(routes.values, np.zeros(counts.sum(), np.int32))
    return Ragged(offsets_of(np.append(routes.counts, counts)), links), route


@inline
def is_walking(walks: Walks, row: int) -> bool:
    return len(walks.state) > 0 and walks.state[row] != ARRIVED


@inline
def options_of(walks: Walks, row: int) -> range:
    state = unsigned(walks.state[row])
    return range(unsigned(walks.first_option[state]), walks.first_option[state + 1])


@inline
def set_cost(walks: Walks, row: int, option: int, backlog: int, sending: int, factor: float) -> None:
    cost = (float(backlog) + sending) / factor
    if walks.selection == UGAL:
        cost *= walks.options[option].hops
    walks.costs[option - options_of(walks, row).start] = cost


@inline
def select(walks: Walks, row: int) -> int:
    """One of the options whose cost is finite, or NONE."""
    options, costs = options_of(walks, row), walks.costs
    usual = escapes = 0
    for option in options:
        if costs[option - options.start] < np.inf:
            escapes += walks.options[option].is_escape
            usual += not walks.options[option].is_escape
    count, skipped = usual or escapes, 0
    if count > 1 and walks.selection == RANDOM:
        walks.draw[row] = unsigned(walks.draw[row]) * MULTIPLIER % MODULUS
        skipped = unsigned(walks.draw[row]) * count // MODULUS
    best, least = NONE, np.inf
    for option in options:
        cost = costs[option - options.start]
        if cost == np.inf or (usual and walks.options[option].is_escape):
            continue
        if walks.selection == RANDOM or walks.selection == FIRST:
            if not skipped:
                return option
            skipped -= 1
        elif cost < least:
            best, least = option, cost
    return best
