"""Meshes, tori and rings (Dally and Towles, Principles and Practices of Interconnection Networks, ch. 5)."""

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import networkx as nx

from netgraph.errors import InputError, check_count, shown
from netgraph.topologies.builder import DEFAULT_BANDWIDTH, TOPOLOGIES, collector_paused, connect, link, new_graph
from netgraph.units import Quantity, is_many


@TOPOLOGIES.register
def mesh(
    shape: Sequence[int],
    bandwidth: Quantity = DEFAULT_BANDWIDTH,
    latency: Quantity = 0,
    *,
    concentration: int | None = None,
    terminal_bandwidth: Quantity | None = None,
    terminal_latency: Quantity | None = None,
) -> nx.DiGraph:
    """A grid with any number of axes and a link each way between neighbours.

    Nodes are numbered with x varying fastest, and have a `coord`.

    Parameters
    ----------
    shape : sequence of int
        Nodes along each axis, x first.
    bandwidth, latency : float or str
        Of each link and direction: bytes per second and seconds, or text with a unit.
    concentration : int, optional
        Makes the grid's nodes routers, each with this many ranks on terminal links of their own. Ranks are numbered
        router by router, and have the attributes `router` and `coord`.
    terminal_bandwidth, terminal_latency : float or str, optional
        Of the links between a rank and its router; by default the grid's. Either implies a `concentration` of 1.

    Examples
    --------
    Four rows and four columns have three links each, in two directions.

    >>> graph = ng.topologies.mesh((4, 4))
    >>> graph.number_of_edges(), graph.nodes[6]["coord"]
    (48, (2, 1))
    >>> list(ng.topologies.mesh((2, 2), concentration=2)["router1_0"])
    [2, 3, 'router0_0', 'router1_1']
    """
    attributes = link(bandwidth, latency, "grid")
    terminals = _terminals((bandwidth, latency), concentration, terminal_bandwidth, terminal_latency)
    return grid("mesh", check_shape("shape", shape), False, lambda axis, position: attributes, terminals)


@TOPOLOGIES.register
def torus(
    shape: Sequence[int],
    bandwidth: Quantity = DEFAULT_BANDWIDTH,
    latency: Quantity = 0,
    *,
    concentration: int | None = None,
    terminal_bandwidth: Quantity | None = None,
    terminal_latency: Quantity | None = None,
) -> nx.DiGraph:
    """A mesh whose axes wrap round.

    An axis of size 2 has two lanes, and one of size 1 has no link.

    Parameters
    ----------
    shape : sequence of int
        Nodes along each axis, x first.
    bandwidth, latency : float or str
        Of each link and direction: bytes per second and seconds, or text with a unit.
    concentration : int, optional
        Makes the grid's nodes routers, each with this many ranks on terminal links of their own. Ranks are numbered
        router by router, and have the attributes `router` and `coord`.
    terminal_bandwidth, terminal_latency : float or str, optional
        Of the links between a rank and its router; by default the grid's. Either implies a `concentration` of 1.

    Examples
    --------
    >>> sorted(ng.topologies.torus((4, 4))[0])
    [1, 3, 4, 12]
    """
    attributes = link(bandwidth, latency, "grid")
    terminals = _terminals((bandwidth, latency), concentration, terminal_bandwidth, terminal_latency)
    return grid("torus", check_shape("shape", shape), True, lambda axis, position: attributes, terminals)


@TOPOLOGIES.register
def ring(
    n: int,
    bandwidth: Quantity = DEFAULT_BANDWIDTH,
    latency: Quantity = 0,
    *,
    concentration: int | None = None,
    terminal_bandwidth: Quantity | None = None,
    terminal_latency: Quantity | None = None,
) -> nx.DiGraph:
    """`n` compute nodes in a cycle, linked both ways: a torus with one axis.

    Parameters
    ----------
    n : int
        The number of nodes.
    bandwidth, latency : float or str
        Of each link and direction: bytes per second and seconds, or text with a unit.
    concentration : int, optional
        Makes the grid's nodes routers, each with this many ranks on terminal links of their own. Ranks are numbered
        router by router, and have the attributes `router` and `coord`.
    terminal_bandwidth, terminal_latency : float or str, optional
        Of the links between a rank and its router; by default the grid's. Either implies a `concentration` of 1.

    Examples
    --------
    >>> graph = ng.topologies.ring(8, "400 Gb/s")
    >>> sorted(graph[0]), graph.edges[0, 1]["bandwidth"]
    ([1, 7], 50000000000.0)
    """
    graph = torus(
        [check_count("n", n)],
        bandwidth,
        latency,
        concentration=concentration,
        terminal_bandwidth=terminal_bandwidth,
        terminal_latency=terminal_latency,
    )
    graph.name = "ring"
    return graph


@TOPOLOGIES.register
def hypercube(
    dimensions: int = 4,
    bandwidth: Quantity = DEFAULT_BANDWIDTH,
    latency: Quantity = 0,
    *,
    concentration: int | None = None,
    terminal_bandwidth: Quantity | None = None,
    terminal_latency: Quantity | None = None,
) -> nx.DiGraph:
    """2^`dimensions` compute nodes, linked where their numbers differ in one bit.

    It is a mesh whose axes all have size 2, so `xy` routing is e-cube routing.

    Parameters
    ----------
    dimensions : int
        The bits in a node's number, at most 30.
    bandwidth, latency : float or str
        Of each link and direction: bytes per second and seconds, or text with a unit.
    concentration : int, optional
        Makes the grid's nodes routers, each with this many ranks on terminal links of their own. Ranks are numbered
        router by router, and have the attributes `router` and `coord`.
    terminal_bandwidth, terminal_latency : float or str, optional
        Of the links between a rank and its router; by default the grid's. Either implies a `concentration` of 1.

    References
    ----------
    Seitz, CACM 28(1), 1985.

    Examples
    --------
    >>> sorted(ng.topologies.hypercube(3)[0b101])
    [1, 4, 7]
    """
    graph = mesh(
        [2] * check_count("dimensions", dimensions, most=30),
        bandwidth,
        latency,
        concentration=concentration,
        terminal_bandwidth=terminal_bandwidth,
        terminal_latency=terminal_latency,
    )
    graph.name = "hypercube"
    return graph


def coords_of(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Every position, with x varying fastest."""
    return [coord[::-1] for coord in itertools.product(*map(range, reversed(shape)))]


def lines_along(shape: tuple[int, ...], axis: int) -> list[range]:
    """The numbers of each set of positions that differ in this coordinate only."""
    stride, span = math.prod(shape[:axis]), math.prod(shape[: axis + 1])
    return [range(low + i, low + span, stride) for low in range(0, math.prod(shape), span) for i in range(stride)]


def check_shape(name: str, shape: Any, axes: int | None = None) -> tuple[int, ...]:
    if not (is_many(shape) or isinstance(shape, tuple)) or not len(shape) or axes not in (None, len(shape)):
        raise InputError(f"{name} must list the size of each axis, such as [4, 4], not {shown(shape)}")
    return tuple(check_count(f"each size in {name}", size) for size in shape)


class Terminals(NamedTuple):
    concentration: int
    attributes: dict[str, Any]  # of their links


def _terminals(
    grid_link: tuple[Quantity, Quantity],
    concentration: int | None,
    bandwidth: Quantity | None,
    latency: Quantity | None,
) -> Terminals | None:
    if concentration is None and bandwidth is None and latency is None:
        return None
    bandwidth = grid_link[0] if bandwidth is None else bandwidth
    latency = grid_link[1] if latency is None else latency
    count = 1 if concentration is None else check_count("concentration", concentration)
    return Terminals(count, link(bandwidth, latency, "terminal", "terminal_"))


@collector_paused()
def grid(
    name: str,
    shape: tuple[int, ...],
    wrap: bool,
    attributes: Callable[[int, int], dict[str, Any]],
    terminals: Terminals | None = None,
) -> nx.DiGraph:
    """A grid whose link from `position` to the next one along `axis` has `attributes(axis, position)`."""
    links = 2 * (len(shape) + (terminals.concentration if terminals else 0)) * math.prod(shape)
    graph = new_graph(name, links, shape=shape, wrap=(wrap,) * len(shape), routing="xy")
    coords = coords_of(shape)
    if terminals:
        labels: Sequence[Hashable] = _add_routers(graph, coords, terminals)
    else:
        labels = range(len(coords))
        graph.add_nodes_from((node, {"kind": "compute", "coord": coord}) for node, coord in enumerate(coords))
    for axis, size in enumerate(shape):
        stride = math.prod(shape[:axis])
        lanes = 2 if wrap and size == 2 else 1
        for node, coord in enumerate(coords):
            if coord[axis] + 1 < size:
                connect(graph, labels[node], labels[node + stride], attributes(axis, coord[axis]), lanes)
            elif wrap and size > 2:
                connect(graph, labels[node], labels[node - (size - 1) * stride], attributes(axis, coord[axis]))
    return graph


def _add_routers(graph: nx.DiGraph, coords: list[tuple[int, ...]], terminals: Terminals) -> list[str]:
    """Add a router at each position, and its ranks, which have its `coord`. Returns the routers' labels."""
    routers = {"router" + "_".join(map(str, coord)): coord for coord in coords}
    homes = [router for router in routers for _ in range(terminals.concentration)]
    for rank, router in enumerate(homes):
        graph.add_node(rank, kind="compute", coord=routers[router], router=router)
    graph.add_nodes_from((router, {"kind": "switch", "tier": 1, "coord": coord}) for router, coord in routers.items())
    for rank, router in enumerate(homes):
        connect(graph, rank, router, terminals.attributes)
    return list(routers)
