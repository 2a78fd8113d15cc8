"""Products of rings, switches and complete graphs."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import networkx as nx

from netgraph.errors import InputError, check_choice, check_count, shown
from netgraph.text import counted
from netgraph.topologies.builder import DEFAULT_BANDWIDTH, TOPOLOGIES, connect, link, new_graph
from netgraph.topologies.grids import check_shape, coords_of, lines_along
from netgraph.units import Quantity, is_many

BLOCKS = ("ring", "switch", "fully_connected")


@TOPOLOGIES.register
def fully_connected(n: int = 8, bandwidth: Quantity = DEFAULT_BANDWIDTH, latency: Quantity = 0) -> nx.DiGraph:
    """`n` compute nodes with a link each way between every two: the complete graph.

    Parameters
    ----------
    n : int
        The number of nodes.
    bandwidth, latency : float or str
        Of each link and direction: bytes per second and seconds, or text with a unit.

    Examples
    --------
    >>> ng.topologies.fully_connected(4).number_of_edges()
    12
    """
    n = check_count("n", n)
    graph = new_graph("fully_connected", n * (n - 1))
    graph.add_nodes_from(range(n), kind="compute")
    attributes = link(bandwidth, latency, "direct")
    for a, b in itertools.combinations(range(n), 2):
        connect(graph, a, b, attributes)
    return graph


@TOPOLOGIES.register
def product(
    shape: Sequence[int],
    blocks: str | Sequence[str] = "ring",
    bandwidth: Quantity | Sequence[Quantity] = DEFAULT_BANDWIDTH,
    latency: Quantity | Sequence[Quantity] = 0,
) -> nx.DiGraph:
    """A grid of ranks in which those that differ in one coordinate form a ring, a switch or a complete graph.

    Parameters
    ----------
    shape : sequence of int
        Ranks along each dimension. Dimension 0 varies fastest.
    blocks : str or sequence of str
        `ring`, `switch` or `fully_connected`: one for all dimensions, or one for each.
    bandwidth, latency : float, str or sequence of them
        Of each link and direction: bytes per second and seconds, or text with a unit; one for all dimensions, or
        one for each. A path through a switch pays the latency twice.

    References
    ----------
    Won et al., ASTRA-sim2.0, ISPASS 2023.

    Examples
    --------
    >>> graph = ng.topologies.product((4, 2), ["ring", "switch"])
    >>> list(graph[0])
    [1, 3, 'switch1_0']
    """
    shape = check_shape("shape", shape)
    kinds = tuple(map(_block, _by_dimension("blocks", blocks, shape)))
    figures = zip(_by_dimension("bandwidth", bandwidth, shape), _by_dimension("latency", latency, shape), strict=True)
    degree = sum(size - 1 if kind == "fully_connected" else 2 for kind, size in zip(kinds, shape, strict=True))
    wrap = tuple(kind == "ring" for kind in kinds)
    routing = "xy" if all(wrap) else "ecmp"
    graph = new_graph("product", degree * math.prod(shape), shape=shape, blocks=kinds, wrap=wrap, routing=routing)
    graph.add_nodes_from((rank, {"kind": "compute", "coord": coord}) for rank, coord in enumerate(coords_of(shape)))
    for axis, (rate, delay) in enumerate(figures):
        attributes = link(rate, delay, f"dim{axis}")
        if shape[axis] > 1:
            for number, ranks in enumerate(lines_along(shape, axis)):
                _add_block(graph, kinds[axis], ranks, f"switch{axis}_{number}", attributes)
    return graph


def _add_block(graph: nx.DiGraph, kind: str, ranks: range, switch: str, attributes: dict[str, Any]) -> None:
    if kind == "switch":
        graph.add_node(switch, kind="switch", tier=1)
        for rank in ranks:
            connect(graph, rank, switch, attributes)
    elif kind == "ring":
        for a, b in itertools.pairwise([*ranks, ranks[0]]):
            connect(graph, a, b, attributes, lanes=2 if len(ranks) == 2 else 1)
    else:
        for a, b in itertools.combinations(ranks, 2):
            connect(graph, a, b, attributes)


def _block(name: object) -> str:
    spelling = re.sub(r"fully[ -]?connected", "fully_connected", name.lower()) if isinstance(name, str) else name
    return check_choice("block", spelling, BLOCKS)


def _by_dimension(name: str, value: Any, shape: tuple[int, ...]) -> list[Any]:
    if not is_many(value) and not isinstance(value, tuple):
        return [value] * len(shape)
    if len(value) != len(shape):
        raise InputError(
            f"{name} needs one value, or one for each of {counted(len(shape), 'dimension')}, not {shown(value)}"
        )
    return list(value)
