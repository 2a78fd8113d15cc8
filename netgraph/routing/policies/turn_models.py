"""Partly adaptive routing on a mesh. Each policy forbids enough turns that it needs no virtual channels."""

from collections.abc import Hashable

import networkx as nx

from netgraph.errors import RoutingError
from netgraph.routing.grid_lines import lines_of, unused_links_note
from netgraph.routing.grid_map import EAST, NORTH, SOUTH, WEST, GridMap, grid_map
from netgraph.routing.policies.per_hop import PerHop, Select
from netgraph.routing.strategy import ROUTINGS, Assignment, Demand, Strategy
from netgraph.topologies.fabric import Fabric


@ROUTINGS.register
def west_first(*, select: Select = "least_loaded") -> Strategy:
    """All hops towards lower x first, and then any hop that gets closer.

    It needs a grid with two axes. It routes a torus as a mesh, and leaves out hops that lead only to a dead link.

    Parameters
    ----------
    select : str or function
        How a next hop is picked, as for `per_hop`.

    References
    ----------
    Glass and Ni, ISCA 1992.

    Examples
    --------
    >>> ng.routing.west_first()(ng.topologies.mesh((3, 3)), 2, 6)
    [2, 1, 0, 3, 6]
    """

    def west_first(graph: nx.DiGraph, node: Hashable, dst: Hashable) -> list[Hashable]:
        hops = _plane().productive(node, dst)
        return [hops[WEST]] if WEST in hops else list(hops.values())

    return TurnModel(west_first, select)


@ROUTINGS.register
def negative_first(*, select: Select = "least_loaded") -> Strategy:
    """The hops towards lower coordinates in any order, and then the others in any order.

    It routes a torus as a mesh, and leaves out hops that lead only to a dead link.

    Parameters
    ----------
    select : str or function
        How a next hop is picked, as for `per_hop`.

    References
    ----------
    Glass and Ni, ISCA 1992.

    Examples
    --------
    >>> ng.routing.negative_first()(ng.topologies.mesh((3, 3)), 6, 2)
    [6, 3, 0, 1, 2]
    """

    def negative_first(graph: nx.DiGraph, node: Hashable, dst: Hashable) -> list[Hashable]:
        hops = grid_map().productive(node, dst)
        return [other for (_, sign), other in hops.items() if sign < 0] or list(hops.values())

    return TurnModel(negative_first, select)


@ROUTINGS.register
def odd_even(*, select: Select = "least_loaded") -> Strategy:
    """Any hop that gets closer, but no turn off the way east in an even column, and none to the west in an odd one.

    It needs a grid with two axes. It routes a torus as a mesh, and leaves out hops that lead only to a dead link.

    Parameters
    ----------
    select : str or function
        How a next hop is picked, as for `per_hop`.

    References
    ----------
    Chiu, IEEE TPDS 11(7), 2000.

    Examples
    --------
    A packet may not turn in column 2, so it changes rows before.

    >>> ng.routing.odd_even(select="first")(ng.topologies.mesh((3, 2)), 0, 5)
    [0, 1, 4, 5]
    """

    def odd_even(graph: nx.DiGraph, node: Hashable, dst: Hashable, previous: Hashable) -> list[Hashable]:
        grid = _plane()
        hops, column, last_column = grid.productive(node, dst), grid.position[node][0], grid.position[dst][0]
        vertical = [hops[direction] for direction in (SOUTH, NORTH) if direction in hops]
        is_even = column % 2 == 0
        if WEST in hops:
            return [hops[WEST], *vertical] if is_even else [hops[WEST]]
        if EAST not in hops:
            return vertical
        came_east = previous is not None and grid.position[previous][0] < column
        must_turn_here = vertical and last_column == column + 1 and last_column % 2 == 0
        east = [] if must_turn_here else [hops[EAST]]
        return east if is_even and came_east else east + vertical

    return TurnModel(odd_even, select)


def _plane() -> GridMap:
    grid = grid_map()
    if len(grid.shape) > 2:
        raise RoutingError(f"it is defined for two axes, and this grid has {len(grid.shape)}; use negative_first")
    return grid


class TurnModel(PerHop):
    avoids_faults = True

    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        assignment = super().assign(fabric, demand, k).with_notes(*unused_links_note(fabric, self.__name__))
        if not any(lines_of(fabric).grid.wrap):
            return assignment
        note = f"`{self.__name__}` routes a torus as a mesh, and never takes a wrap link; `min_adaptive` does."
        return assignment.with_notes(note)
