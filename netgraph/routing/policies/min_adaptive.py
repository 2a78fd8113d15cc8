"""Fully adaptive minimal routing on a mesh or torus, with dimension-order routing as its escape."""

from collections.abc import Hashable, Sequence

import networkx as nx

from netgraph.errors import RoutingError
from netgraph.routing.channel_classes import needs_datelines
from netgraph.routing.grid_lines import lines_of, unused_links_note
from netgraph.routing.grid_map import grid_map
from netgraph.routing.policies.per_hop import PerHop, Select
from netgraph.routing.routing_function import GO_ROUND
from netgraph.routing.strategy import ROUTINGS, Assignment, Demand, Strategy
from netgraph.topologies.fabric import Fabric


@ROUTINGS.register
def min_adaptive(*, select: Select = "least_loaded") -> Strategy:
    """Any hop that gets closer. A packet that finds no channel free may escape by `xy`, and then keeps to it.

    It needs every link of every minimal path, so a dead one is an error.

    Parameters
    ----------
    select : str or function
        How a next hop is picked, as for `per_hop`.

    References
    ----------
    Duato, IEEE TPDS 4(12), 1993.

    Examples
    --------
    The second flow sets out along y, so neither waits.

    >>> work = ng.Workload(ng.topologies.mesh((2, 2), "1 GB/s"))
    >>> _ = work.send([0, 0], 3, 1000)
    >>> ng.simulate(work, ng.routing.min_adaptive()).makespan_ns
    1000.0
    """
    return MinAdaptive(select)


class MinAdaptive(Strategy):
    """The escape takes one class or, with datelines, two."""

    per_flow = defines_classes = True
    samples = PerHop.samples

    def __init__(self, select: Select) -> None:
        self.policies = {escape: _with_escape_classes(escape, select) for escape in (1, 2)}
        self.name = self.policies[1].name

    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        policy = self.policies[2 if needs_datelines(lines_of(fabric).grid) else 1]
        return policy.assign(fabric, demand, k).with_notes(*unused_links_note(fabric, "min_adaptive"))


def _with_escape_classes(escape: int, select: Select) -> PerHop:
    def min_adaptive(graph: nx.DiGraph, node: Hashable, dst: Hashable, vc_class: int | None) -> Sequence[Hashable]:
        grid = grid_map()
        hops = grid.productive(node, dst, wrap=True)
        (axis, sign), by_xy = next(iter(hops.items()))
        wraps_ahead = sign * (grid.position[dst][axis] - grid.position[node][axis]) < 0
        way_out = (by_xy, 1 if wraps_ahead and escape == 2 else 0)
        has_escaped = vc_class is not None and vc_class < escape
        offers = [way_out] if has_escaped else [*((other, escape) for other in hops.values()), way_out]
        for other, _ in offers:
            if other is None:
                raise RoutingError(f"it needs a position of the grid next to {node} that has no node; {GO_ROUND}")
            if other not in graph[node]:
                raise RoutingError(f"it needs the link {node} -> {other}, which is dead or missing; {GO_ROUND}")
        return offers

    return PerHop(min_adaptive, select, escape)
