"""What all topology builders share."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any

import networkx as nx

from netgraph.limits import BYTES_PER_LINK, require_memory
from netgraph.registry import Registry
from netgraph.topologies.copies import own_resource
from netgraph.topologies.normalize import derived_from
from netgraph.units import Quantity, to_rate, to_seconds

TOPOLOGIES: Registry[Callable[..., Any]] = Registry("topology", "netgraph.topologies")

DEFAULT_BANDWIDTH = "100 GB/s"


@contextmanager
def collector_paused() -> Iterator[None]:
    """Large graphs are millions of small containers, none of them garbage, which Python would scan again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def new_graph(name: str, links: int, **attributes: Any) -> nx.DiGraph:
    """An empty graph, once it is clear that about `links` directed links will fit in memory."""
    require_memory(links * BYTES_PER_LINK, f"a {name} of {links:,} links", "make it smaller")
    return nx.DiGraph(name=name, **attributes)


def link(bandwidth: Quantity, latency: Quantity, link_class: str, prefix: str = "") -> dict[str, Any]:
    """Edge attributes in plain units. `prefix` starts the parameters' names in messages."""
    plain = {"bandwidth": to_rate(bandwidth, f"{prefix}bandwidth"), "latency": to_seconds(latency, f"{prefix}latency")}
    return derived_from({"bandwidth": bandwidth, "latency": latency}, plain) | {"link_class": link_class}


def connect(graph: nx.DiGraph, a: Hashable, b: Hashable, attributes: dict[str, Any], lanes: int = 1) -> None:
    """Link two nodes of a new graph in full duplex: an edge each way, each with a resource of its own.

    `own_resource` records that the name was not meant for sharing, should the edge be copied: see `copies.py`.
    """
    for src, dst in ((a, b), (b, a)):
        name = f"{src}->{dst}"
        data = {**attributes, "lanes": lanes, "resource": name, "own_resource": name}
        graph._succ[src][dst] = graph._pred[dst][src] = data  # `add_edge` takes twice as long


def add_memory(graph: nx.DiGraph, name: str, node: Hashable, attributes: dict[str, Any], capacity: int | None) -> None:
    """Hang a memory on `node`. Its two edges name one resource, so reads and writes take turns."""
    graph.add_node(name, kind="memory", transit=False, **({} if capacity is None else {"capacity": capacity}))
    graph.add_edges_from([(node, name), (name, node)], **attributes, lanes=1, **own_resource(name))
