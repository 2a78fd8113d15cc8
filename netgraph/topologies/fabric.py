"""A checked snapshot of a graph, with nodes, links and resources numbered."""

import copy
import numbers
from collections.abc import Callable, Hashable
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import networkx as nx
import numpy as np

from netgraph.aliases import Node
from netgraph.arrays import Array, Ragged
from netgraph.errors import (
    InputError,
    NetgraphError,
    RoutingError,
    check_choice,
    check_flag,
    context,
    listed,
    shown,
    suggest,
)
from netgraph.tabular.headers import resembles
from netgraph.topologies.builder import collector_paused
from netgraph.topologies.normalize import EDGE_COLUMNS, UNITS_GIVEN, as_digraph, doubts_about, edge_figures
from netgraph.topologies.wafers import tile_id
from netgraph.units import is_many, to_bytes, to_ps

Arguments = ParamSpec("Arguments")
Derived = TypeVar("Derived")

NODE_KINDS = ("compute", "switch", "memory")
# Of an edge: the start, end and factor of each of its events. Topology files store it, so it names its unit.
LINK_EVENTS = "capacity_events_ps"
_OWN_EDGE_KEYS = {*EDGE_COLUMNS, "own_resource", "own_member", "borrowed_nic", UNITS_GIVEN}


def check(graph: nx.Graph) -> None:
    """Raise an error that names the node or edge, unless a graph can be simulated.

    Parameters
    ----------
    graph : networkx.Graph
        Any networkx graph.

    Examples
    --------
    >>> ng.topologies.check(ng.topologies.ring(4))
    >>> ng.topologies.check(nx.DiGraph([("a", "b")]))
    Traceback (most recent call last):
    netgraph.errors.InputError: edge a -> b: it has no `bandwidth`; ...
    """
    Fabric(graph)


class Fabric:
    """A graph as arrays. Everything below the public functions works on these ids, not on labels.

    Nodes are numbered compute nodes first, in graph order. Links are numbered by (source, destination),
    so the order in which edges were added never matters.
    """

    @collector_paused()
    def __init__(self, graph: nx.Graph) -> None:
        self.graph: nx.DiGraph = as_digraph(graph)
        notes = self.graph.graph.get("notes") or []
        self.notes = list(map(str, notes if isinstance(notes, list | tuple) else [notes]))
        self.cache: dict[Hashable, Any] = {}  # of `per_fabric`
        self._number_nodes()
        self._number_links()

    def _number_nodes(self) -> None:
        nodes = sorted(self.graph.nodes(data=True), key=lambda node: node[1].get("kind", "compute") != "compute")
        if not nodes:
            raise InputError("the topology has no nodes")
        self.labels: list[Hashable] = [label for label, _ in nodes]
        self.index = {label: node for node, label in enumerate(self.labels)}
        self.names = [str(label) for label in self.labels]
        self._named = {name: node for node, name in enumerate(self.names)}
        if len(self._named) < len(nodes):
            name = next(name for node, name in enumerate(self.names) if self._named[name] != node)
            raise InputError(f"two nodes are both written {name}, perhaps as a number and as text; rename one")
        kinds, transit, capacity = [], [], []
        self.coords: list[tuple[float, ...] | None] = []
        for label, data in nodes:
            try:
                kinds.append(check_choice("kind", data.get("kind", "compute"), NODE_KINDS))
                transit.append(check_flag("transit", data.get("transit", kinds[-1] != "memory")))
                self.coords.append(_coord(data.get("coord")))
                size = data.get("capacity") if kinds[-1] == "memory" else None
                capacity.append(-1 if size is None else to_bytes(size, "capacity"))
            except NetgraphError:
                with context(f"node {shown(label)}"):
                    raise
        if not any(self.coords):  # networkx's own grids are labelled by position
            self.coords = [_position(label) for label in self.labels]
        self.kinds = np.array(kinds)
        self.transit = np.array(transit)
        self.memory_capacity = np.array(capacity, np.int64)  # bytes; -1 where none is given
        self.alive = np.array([not data.get("dead", False) for _, data in nodes])
        self.ranks = np.flatnonzero((self.kinds == "compute") & self.alive).astype(np.int32)
        self.node_attributes = _further_attributes([data for _, data in nodes], {"kind", "coord", "dead"})
        if sizes := self.node_attributes.get("capacity"):  # netgraph reads it of memories alone
            sizes[:] = [None if kind == "memory" else size for kind, size in zip(kinds, sizes, strict=True)]

    def _number_links(self) -> None:
        index, adjacency = self.index, self.graph._adj
        degrees = [len(adjacency[label]) for label in self.labels]
        src = np.repeat(np.arange(len(index), dtype=np.int32), degrees)
        dst = np.array([index[other] for label in self.labels for other in adjacency[label]], np.int32)
        order = np.lexsort((dst, src))
        order = order[src[order] != dst[order]]  # a loop carries nothing
        found = [data for label in self.labels for data in adjacency[label].values()]
        edges = [found[edge] for edge in order.tolist()]
        self.link_src, self.link_dst = src[order], dst[order]
        self._link_keys = self.link_src * np.int64(len(index)) + self.link_dst
        self.link_class = [data.get("link_class") for data in edges]
        # Those that stand for a detour through a neighbour's NIC: see `failover.py`.
        self.failover_links = np.flatnonzero(["borrowed_nic" in data for data in edges])
        figures, which = self._figures(edges)
        self.bandwidth = np.array([figure[0] for figure in figures], np.float64)[which]
        self.line_rate = self.bandwidth  # at which a packet is sent, whatever `rescaled` makes of `bandwidth`
        self.latency = np.array([figure[1] for figure in figures], np.int64)[which]  # picoseconds
        self.lanes = np.array([figure[2] for figure in figures], np.int32)[which]
        self._number_resources([data.get("resource") for data in edges])
        self.link_attributes = _further_attributes(edges, _OWN_EDGE_KEYS)
        self.link_events = self.link_attributes.pop(LINK_EVENTS, [])  # by link, unless none has any
        self._note_misspellings(edges)

    def _note_misspellings(self, edges: list[dict[str, Any]]) -> None:
        unread = list(map(str, self.link_attributes))
        for meant in ("lanes", "latency", "resource"):
            for key in [key for key in unread if resembles(key, meant, EDGE_COLUMNS[meant])]:
                if any(key in edge and meant not in edge for edge in edges):
                    self.notes.append(f"Edges have `{key}`, which netgraph ignores; did you mean `{meant}`?")

    def _figures(self, edges: list[dict[str, Any]]) -> tuple[list[tuple[float, int, int]], Array]:
        """The distinct figures, of which large graphs have few, and which of them each link has."""
        known: dict[Hashable, int] = {}
        figures: list[tuple[float, int, int]] = []
        which = []
        doubts: dict[str, str] = {}
        for link, data in enumerate(edges):
            key = (data.get("bandwidth"), data.get("latency"), data.get("lanes"))
            try:
                number = known[key]
            except (KeyError, TypeError):
                with context(f"edge {self.link_name(link)}"):
                    bandwidth, latency, lanes = edge_figures(data)
                number = known[key] = len(figures)
                figures.append((bandwidth, to_ps(latency), lanes))
                for name, note in doubts_about(data).items():
                    doubts.setdefault(name, f"On links such as {self.link_name(link)}, {note}")
            which.append(number)
        self.notes += doubts.values()
        return figures, np.array(which, np.intp)

    def _number_resources(self, names: list[Any]) -> None:
        first: dict[str, int] = {}
        owners = [link if name is None else first.setdefault(str(name), link) for link, name in enumerate(names)]
        owner = np.array(owners, np.int32)
        # A resource's bandwidth and lanes are those of `resource_link`, the first link that names it.
        self.resource_link, resource = np.unique(owner, return_inverse=True)
        self.resource = resource.astype(np.int32)
        self._resource_names = names
        for figure, values in (("bandwidth", self.bandwidth), ("lanes", self.lanes)):
            if (differs := values != values[owner]).any():
                link = int(differs.argmax())
                raise InputError(
                    f"edges {self.link_name(owner[link])} and {self.link_name(link)} share the resource "
                    f"{shown(names[link])} but differ in {figure} ({values[owner[link]]:g} and {values[link]:g}); "
                    "make them agree, or give each a resource of its own"
                )

    @property
    def capacity(self) -> Array:
        """Bytes per second that each resource offers."""
        return (self.bandwidth * self.lanes)[self.resource_link]

    def edge(self, link: int) -> tuple[Hashable, Hashable]:
        """The labels of a link's ends."""
        return self.labels[self.link_src[link]], self.labels[self.link_dst[link]]

    def rescaled(self, factors: Array, resources: Array | None = None) -> "Fabric":
        """For the engines: a copy with each link's bandwidth times a factor, and perhaps with other resources."""
        fabric = copy.copy(self)
        fabric.bandwidth, fabric.cache = self.bandwidth * factors, {}
        if resources is not None:
            fabric._set_resources(resources)
        return fabric

    def _set_resources(self, by_link: Array) -> None:
        _, first, resource = np.unique(by_link, return_index=True, return_inverse=True)
        self.resource_link, self.resource = first.astype(np.int32), resource.astype(np.int32)

    @cached_property
    def return_latency(self) -> Array:
        """By link, the latency of the one that leads back or, if there is none, its own."""
        return np.where(self.reverse_link < 0, self.latency, self.latency[self.reverse_link])

    def link_name(self, link: int) -> str:
        return f"{self.names[self.link_src[link]]} -> {self.names[self.link_dst[link]]}"

    def resource_name(self, link: int) -> str:
        name = self._resource_names[link]
        return f"{self.names[self.link_src[link]]}->{self.names[self.link_dst[link]]}" if name is None else str(name)

    def links_between(self, src: Array, dst: Array) -> Array:
        """The link from each `src` to its `dst`, or -1."""
        if not len(self._link_keys):
            return np.full(np.shape(src), -1, np.int32)
        keys = src * np.int64(len(self.labels)) + dst
        found = np.minimum(np.searchsorted(self._link_keys, keys), len(self._link_keys) - 1)
        return np.where(self._link_keys[found] == keys, found, -1).astype(np.int32)

    @cached_property
    def out_links(self) -> Array:
        """Node v's outgoing links are `out_links[v]` up to `out_links[v + 1]`."""
        return np.searchsorted(self.link_src, np.arange(len(self.labels) + 1))

    @cached_property
    def reverse_link(self) -> Array:
        """By link, the link in the opposite direction, or -1."""
        return self.links_between(self.link_dst, self.link_src)

    def breaks_transit(self, paths: Ragged) -> Array:
        """For each link of the paths, whether it goes on from a node that does not forward."""
        broken = ~self.transit[self.link_src[paths.values]]
        broken[paths.offsets[:-1][paths.counts > 0]] = False
        if len(self.failover_links):  # a GPU does forward for one that has borrowed its NIC
            hops = np.flatnonzero(broken)
            row, links = paths.owners[hops], paths.values
            sends = self._has_borrowed(self.link_src, links[paths.offsets[row]], links[hops])
            receives = self._has_borrowed(self.link_dst, links[paths.offsets[row + 1] - 1], links[hops - 1])
            broken[hops[sends | receives]] = False
        return broken

    def _has_borrowed(self, end: Array, links: Array, nics: Array) -> Array:
        """Whether the node at that `end` of each link has a failover link on the resource of the link in `nics`."""
        width = np.int64(len(self.resource_link))
        borrowed = end[self.failover_links] * width + self.resource[self.failover_links]
        return np.isin(end[links] * width + self.resource[nics], borrowed)

    def node(self, label: Node) -> int:
        """The id of one node, named by its label or else by its `coord`."""
        key = tuple(label) if isinstance(label, list) else label
        try:
            found = None if isinstance(key, bool) or key is None else self.index.get(key)
            if found is None and isinstance(key, tuple):
                found = self._at(key)
        except TypeError:
            found = None
        if found is None and isinstance(key, str | numbers.Integral):
            found = self._named.get(str(key))  # files cannot tell 7 from "7"
        if found is None:
            hint = suggest(key, self.names) if isinstance(key, str) else f"it has {self._describe_nodes()}"
            raise InputError(f"the topology has no node {shown(label)}; {hint}")
        return found

    def _at(self, coord: tuple[Any, ...]) -> int | None:
        if len(coord) == 4 and "dies" in self.graph.graph:
            return self.index.get(tile_id(self.graph, coord))
        return self._placed.get(coord)

    @cached_property
    def _placed(self) -> dict[tuple[float, ...], int]:
        return {coord: node for node, coord in reversed(list(enumerate(self.coords))) if coord}

    def _describe_nodes(self) -> str:
        span = f"nodes 0 to {self._numbered - 1}" if self._numbered else f"nodes {listed(self.names)}"
        return span + (f" at coords {min(self._placed)} to {max(self._placed)}" if self._placed else "")

    @cached_property
    def _numbered(self) -> int:
        """How many of the first nodes are labelled with their own id."""
        return next((node for node, name in enumerate(self.names) if name != str(node)), len(self.names))

    def nodes(self, labels: Any) -> Array:
        """The ids of a list or array of nodes, or a 0-D array for one node."""
        if not is_many(labels):
            return np.array(self.node(labels), np.int32)
        if hasattr(labels, "__array__") or set(map(type, labels)) == {int}:
            array = np.asarray(labels)
            if array.dtype.kind in "iu" and array.ndim == 1 and len(array):
                if array.min() >= 0 and array.max() < self._numbered:
                    return array.astype(np.int32, copy=False)
                found, which = np.unique(array, return_inverse=True)
                return np.array([self.node(label) for label in found.tolist()], np.int32)[which]
            labels = array.tolist()
        return np.array([self.node(label) for label in labels], np.int32)

    def group(self, ranks: Any, name: str = "ranks") -> Array:
        """The ids of distinct, live compute nodes, in the order given."""
        if not is_many(ranks) or not len(ranks):
            raise InputError(f"{name} must be a list of one or more nodes, not {shown(ranks)}")
        nodes = self.nodes(ranks)
        unfit = nodes[(self.kinds[nodes] != "compute") | ~self.alive[nodes]]
        if len(unfit):
            state = f"a {self.kinds[unfit[0]]}" if self.alive[unfit[0]] else "dead"
            raise InputError(f"{name} must be live compute nodes, but {self.names[unfit[0]]} is {state}")
        ordered = np.sort(nodes)
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        if len(repeated):
            raise InputError(f"{name} names {self.names[repeated[0]]} more than once")
        return nodes

    def links_along(self, paths: Ragged, transit: bool = True) -> Ragged:
        """Paths of nodes as paths of links, checked against the graph and, if asked, against `transit`."""
        offsets, nodes = paths
        leaves = np.ones(len(nodes), bool)
        leaves[offsets[1:] - 1] = False
        at = np.flatnonzero(leaves)
        links = self.links_between(nodes[at], nodes[at + 1])

        def refuse(position: int | np.integer, reason: str) -> RoutingError:
            path = paths.row(int(np.searchsorted(offsets, position, "right")) - 1)
            return RoutingError(f"the path [{listed((self.names[node] for node in path), 12)}] {reason}")

        if (links < 0).any():
            position = at[links.argmin()]
            src, dst = nodes[position : position + 2]
            others = listed(self.names[n] for n in self.link_dst[self.out_links[src] : self.out_links[src + 1]])
            raise refuse(
                position,
                f"uses the link {self.names[src]} -> {self.names[dst]}, which is not in the graph (dead or missing); "
                f"{self.names[src]} has links to {others or 'no node'}",
            )
        leaves[offsets[:-1]] = False
        found = Ragged(offsets - np.arange(len(offsets)), links)
        if transit and (leaves & ~self.transit[nodes]).any() and (forbidden := self.breaks_transit(found)).any():
            position = at[forbidden.argmax()]
            raise refuse(position, f"passes through {self.names[nodes[position]]}, whose `transit` is false")
        return found

    def path(self, labels: Any, src: int, dst: int) -> list[int]:
        """The node ids of a path that must lead from `src` to `dst`."""
        if not is_many(labels) and not isinstance(labels, tuple):
            raise RoutingError(f"a path must be a list of nodes, not {shown(labels)}")
        with context(f"the path {shown(labels)}"):
            nodes = [self.node(label) for label in labels]
        if not nodes or (nodes[0], nodes[-1]) != (src, dst):
            raise RoutingError(f"the path {shown(labels)} must run from {self.names[src]} to {self.names[dst]}")
        return nodes


def per_fabric(
    function: Callable[Concatenate[Fabric, Arguments], Derived],
) -> Callable[Concatenate[Fabric, Arguments], Derived]:
    """Work out `function(fabric, ...)` once for each fabric and arguments, and keep it as long as the fabric."""

    @wraps(function)
    def remembered(fabric: Fabric, /, *args: Arguments.args, **options: Arguments.kwargs) -> Derived:
        key = (remembered, args, *options.items())  # `function` itself has lost its name, so would not pickle
        if key not in fabric.cache:
            fabric.cache[key] = function(fabric, *args, **options)
        return fabric.cache[key]

    return remembered


def _further_attributes(items: list[dict[Any, Any]], own: set[str]) -> dict[Hashable, list[Any]]:
    """The values of each attribute but our `own`, with None where a node or edge lacks it."""
    return {key: [data.get(key) for data in items] for key in sorted(set().union(*items) - own, key=str)}


def _coord(value: Any) -> tuple[float, ...] | None:
    if value is None:
        return None
    if type(value) is tuple and set(map(type, value)) == {int}:
        return value
    coord = tuple(value) if isinstance(value, tuple) or is_many(value) else (value,)
    if not all(isinstance(x, numbers.Real) and abs(float(x)) < 2**53 for x in coord):
        raise InputError(f"coord must be numbers such as (3, 0), not {shown(value)}")
    return coord


def _position(label: Hashable) -> tuple[int, ...] | None:
    return label if isinstance(label, tuple) and label and all(type(x) is int for x in label) else None
