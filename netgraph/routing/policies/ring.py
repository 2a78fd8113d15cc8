"""Routing along a ring laid over the graph. `reference.ring` defines it in a few lines of networkx."""

from typing import Literal, get_args

import numpy as np

from netgraph.aliases import Nodes
from netgraph.arrays import Array, Ragged, distinct_pairs
from netgraph.errors import InputError, RoutingError, check_choice, context, shown
from netgraph.routing.search.shortest_paths import shortest_paths
from netgraph.routing.strategy import ROUTINGS, Assignment, Candidates, Demand, Strategy
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.topologies.layout import ring_order
from netgraph.topologies.search import nearest_source
from netgraph.units import is_many

Direction = Literal["forward", "backward", "shorter"]


@ROUTINGS.register
def ring(*, order: Nodes | None = None, direction: Direction = "forward") -> Strategy:
    """Along a ring laid over the nodes.

    Members that are not neighbours are joined by a shortest path, and the whole ring must exist. Any other node gets
    on and off at the member that it reaches in the fewest hops, or on a tie the one with the lowest id.

    Parameters
    ----------
    order : list of nodes, optional
        The ring's members in turn. By default all ranks, in a cycle of neighbours as far as there is one.
    direction : {"forward", "backward", "shorter"}
        Which way to go round. `shorter` is the way with fewer links, and forward on a tie.

    Examples
    --------
    >>> graph = ng.topologies.ring(4)
    >>> ng.routing.ring()(graph, 1, 0), ng.routing.ring(direction="shorter")(graph, 1, 0)
    ([1, 2, 3, 0], [1, 0])
    """
    if order is not None and not is_many(order):
        raise InputError(f"order must be a list of nodes, not {shown(order)}")
    return RingRouting(order, check_choice("direction", direction, get_args(Direction)))


class RingRouting(Strategy):
    draws = False

    def __init__(self, order: Nodes | None, direction: str) -> None:
        self.order = order
        self.directions = ["forward", "backward"] if direction == "shorter" else [direction]
        self.name = "ring" if direction == "forward" else f"ring({direction})"

    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        src, dst, group = distinct_pairs(demand.src, demand.dst)
        members = ring_order(fabric) if self.order is None else fabric.nodes(self.order)
        if len(np.unique(members)) < len(members) or not len(members):
            raise InputError("the ring's `order` must name each of its nodes once")
        with context(f"routing {self.name}"):
            on, off = _access_points(fabric, members, src), _access_points(fabric, members, dst)
            there, onward = shortest_paths(fabric, src, on), shortest_paths(fabric, off, dst)
            arcs = [_arcs(fabric, members, direction, on, off) for direction in self.directions]
        (ahead, start, count), (back, back_start, back_count) = arcs[0], arcs[-1]
        start = np.where(back_count < count, len(ahead) + back_start, start)
        base = len(ahead) + len(back)
        starts = [base + there.offsets[:-1], start, base + len(there.values) + onward.offsets[:-1]]
        counts = [there.counts, np.minimum(count, back_count), onward.counts]
        table = np.concatenate([ahead, back, there.values, onward.values])
        paths = Ragged.from_slices(table, np.stack(starts, axis=1), np.stack(counts, axis=1))
        if not fabric.transit[members].all() and (forbidden := fabric.breaks_transit(paths)).any():
            node = fabric.link_src[paths.values[forbidden.argmax()]]
            raise RoutingError(f"routing {self.name} must pass through {fabric.names[node]}, whose `transit` is false")
        return Assignment(Candidates(paths), group)


def _arcs(fabric: Fabric, members: Array, direction: str, src: Array, dst: Array) -> tuple[Array, Array, Array]:
    """The ring's links twice over, and the start and length of each pair's stretch of them."""
    order = members if direction == "forward" else members[::-1]
    offsets, links = _legs(fabric, order.tobytes())
    reached = np.zeros(len(fabric.labels), np.int64)
    reached[order] = offsets[:-1]
    return np.tile(links, 2), reached[src], (reached[dst] - reached[src]) % max(len(links), 1)


@per_fabric
def _legs(fabric: Fabric, order: bytes) -> Ragged:
    """The path from each member to the next. The members come as bytes, which can be a key."""
    members = np.frombuffer(order, np.int32)
    return shortest_paths(fabric, members, np.roll(members, -1))


def _access_points(fabric: Fabric, members: Array, nodes: Array) -> Array:
    """The member at which each node gets on or off the ring."""
    if np.bincount(members, minlength=len(fabric.labels))[nodes].all():
        return nodes
    nearest = _nearest_member(fabric, members.tobytes())[nodes]
    if nearest.min() < 0:
        raise RoutingError(f"{fabric.names[nodes[nearest.argmin()]]} has no path to the ring")
    return nearest


@per_fabric
def _nearest_member(fabric: Fabric, members: bytes) -> Array:
    return nearest_source(fabric, np.frombuffer(members, np.int32), reverse=True)
