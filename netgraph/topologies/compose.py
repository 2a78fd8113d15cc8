"""Making a topology from others: attaching memories, and joining graphs."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import networkx as nx
import numpy as np

from netgraph.aliases import AsGiven, Node, Nodes, Spec
from netgraph.errors import InputError, check_choice, check_count, context, listed, shown
from netgraph.registry import ParameterError, call
from netgraph.text import counted
from netgraph.topologies.attributes import GRAPH_ATTRIBUTES
from netgraph.topologies.builder import DEFAULT_BANDWIDTH, TOPOLOGIES, add_memory, connect, link
from netgraph.topologies.chassis import chassis_names
from netgraph.topologies.copies import given_resources, own_resource
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.faults import dead_links_of
from netgraph.topologies.layout import grid_of
from netgraph.topologies.link_changes import reroute_delay
from netgraph.topologies.search import nearest_sources
from netgraph.units import Quantity, is_many, to_bytes

PLACES = ("edges", "diagonal", "corners", "all")


def with_memories(
    graph: nx.Graph,
    place: str | Nodes = "edges",
    bandwidth: Quantity = DEFAULT_BANDWIDTH,
    latency: Quantity = 0,
    *,
    count: int | None = None,
    capacity: Quantity | None = None,
    name: str = "memory",
) -> nx.DiGraph:
    """A copy of a graph with memory controllers hung on some of its nodes.

    Each rank that has no `memory` attribute yet gets the controller fewest hops away; on a tie, the one with
    the fewest users.

    Parameters
    ----------
    graph : networkx.Graph
        Any topology.
    place : str or list of nodes
        The nodes; `all` for every rank; or, on a grid with two axes, `edges`, `diagonal` or `corners`.
    bandwidth, latency : float or str
        Of a controller, in bytes per second and seconds. Reads and writes share the bandwidth.
    count : int, optional
        How many are spread evenly round the `edges` (4 by default) or along the `diagonal` (all of it by default).
    capacity : int or str, optional
        The bytes that each holds.
    name : str
        The controllers' labels are this and a number.

    Examples
    --------
    >>> graph = ng.topologies.with_memories(ng.topologies.mesh([4]), [0, 3])
    >>> [graph.nodes[rank]["memory"] for rank in range(4)]
    ['memory0', 'memory0', 'memory1', 'memory1']
    """
    fabric = Fabric(graph)
    hosts = _places(fabric, place, count)
    attributes = link(bandwidth, latency, "memory")
    held = None if capacity is None else to_bytes(capacity, "capacity")
    graph = fabric.graph.copy()
    taken = {*fabric.names, *(str(resource) for _, _, resource in graph.edges(data="resource"))}
    free = (label for number in range(len(taken) + len(hosts)) if (label := f"{name}{number}") not in taken)
    memories_at: dict[int, list[str]] = {}
    for host, memory in zip(hosts, free, strict=False):
        add_memory(graph, memory, fabric.labels[host], attributes, held)
        memories_at.setdefault(host, []).append(memory)
    # The memory of a node that does not forward serves that node alone.
    nearest = nearest_sources(fabric, np.array([host for host in hosts if fabric.transit[host]], np.int32))
    choices = {}
    for rank in fabric.ranks.tolist():
        choices[rank] = memories_at.get(rank) or [memory for host in nearest[rank] for memory in memories_at[host]]
    users: Counter[str] = Counter()
    # Ranks with a choice come last, and take whichever controller has the fewest users by then.
    for rank in sorted(choices, key=lambda rank: len(choices[rank])):
        data = graph.nodes[fabric.labels[rank]]
        if choices[rank] and "memory" not in data:
            data["memory"] = min(sorted(choices[rank]), key=users.__getitem__)
            users[data["memory"]] += 1
    return graph


def _places(fabric: Fabric, place: str | Nodes, count: int | None) -> list[int]:
    if not isinstance(place, str):
        nodes = np.atleast_1d(fabric.nodes(place)).tolist()
    elif check_choice("place", place, PLACES) == "all":
        nodes = fabric.ranks.tolist()
    else:
        nodes = _on_grid(fabric, place, None if count is None else check_count("count", count))
    if count not in (None, len(nodes)):
        raise InputError(
            f"place {shown(place)} has room for {counted(len(nodes), 'memory', 'memories')}, but count is {count}"
        )
    for node in nodes:
        if not fabric.alive[node]:
            raise InputError(f"a memory cannot hang on {fabric.names[node]}, which is dead")
    return nodes


def _on_grid(fabric: Fabric, place: str, count: int | None) -> list[int]:
    grid = grid_of(fabric)
    if grid is None or len(grid.shape) != 2 or min(grid.shape) < 2 or (grid.node_at < 0).any():
        raise InputError(f"place {place!r} needs a whole grid with two axes; list the nodes instead")
    at = grid.node_at
    if place == "corners":
        return [int(node) for node in (at[0, 0], at[-1, 0], at[0, -1], at[-1, -1])]
    if place == "diagonal":
        steps = min(grid.shape)
        line = at[tuple(np.rint(np.linspace(0, size - 1, steps)).astype(int) for size in grid.shape)]
    else:  # once round the perimeter
        line = np.concatenate([at[:-1, 0], at[-1, :-1], at[:0:-1, -1], at[0, :0:-1]])
    count = min(count or (4 if place == "edges" else len(line)), len(line))
    # On the perimeter, round to the nearest place: rounding down would give some memories more users than others.
    rounding = count - 1 if place == "edges" else 0
    return line[((2 * np.arange(count) + 1) * len(line) + rounding) // (2 * count)].tolist()


@TOPOLOGIES.register
def join(
    parts: AsGiven[Mapping[str, nx.Graph | Spec] | Sequence[nx.Graph | Spec]],
    links: AsGiven[Sequence[Sequence[tuple[str | int, Node]]]] = (),
    bandwidth: Quantity = DEFAULT_BANDWIDTH,
    latency: Quantity = 0,
) -> nx.DiGraph:
    """Several topologies as one, with links both ways between them.

    Ranks are renumbered from 0, part after part. Other nodes and named resources are called `part/name`.
    Every node gains a `part` and loses its `coord`.

    Parameters
    ----------
    parts : list or mapping
        Graphs or `{kind: ...}` mappings, in a list or by name.
    links : list
        Each is two ends, and an end is `(part, node)`. A link that is given twice has two lanes.
    bandwidth, latency : float or str
        Of each of the `links`, per direction: bytes per second and seconds, or text with a unit.

    Notes
    -----
    networkx's `union`, `disjoint_union`, `compose` and `to_undirected` also work on topologies. A resource that a
    built-in topology or `join` has named, such as a memory's port, a shared NIC or a joined part's bus, stays shared
    within each copy and separate between copies. The edge attributes `own_resource` and `own_member` record this. A
    `resource` that you set yourself is taken as given, so its copies contend unless you use `join`.

    Examples
    --------
    >>> rack = ng.topologies.star(2)
    >>> graph = ng.topologies.join({"a": rack, "b": rack}, [(("a", "switch"), ("b", "switch"))])
    >>> nx.shortest_path(graph, 0, 3)
    [0, 'a/switch', 'b/switch', 3]
    """
    for key, value in (("parts", parts), ("links", links)):
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise ParameterError(f"`{key}` must be a list, not {shown(value)}", key)
    named = parts.items() if isinstance(parts, Mapping) else enumerate(parts)
    fabrics = {}
    for name, part in named:
        with context(f"part {name}"):
            fabrics[str(name)] = Fabric(part if isinstance(part, nx.Graph) else call(*TOPOLOGIES.parse(part)))
    graph = nx.DiGraph(name="join")
    labels = {name: _add_part(graph, name, fabric) for name, fabric in fabrics.items()}
    attributes = link(bandwidth, latency, "join")

    def end(spec: tuple[str | int, Node]) -> Hashable:
        name = check_choice("part", str(spec[0]), fabrics)
        with context(f"part {name}"):
            return labels[name][fabrics[name].node(spec[1])]

    taken = {resource for *_, resource in graph.edges(data="resource")}
    cables: Counter[frozenset[Hashable]] = Counter()
    for ends in links:
        if not _is_pair(ends) or not all(map(_is_pair, ends)):
            raise InputError(f"a link must be [[part, node], [part, node]], not {shown(ends)}")
        a, b = map(end, ends)
        cable = frozenset((a, b))
        if a == b or (cable not in cables and (graph.has_edge(a, b) or graph.has_edge(b, a))):
            raise InputError(f"the ends of the link {shown(ends)} are joined already")
        cables[cable] += 1
        connect(graph, a, b, attributes, cables[cable])
        for data in (graph[a][b], graph[b][a]):
            if data["resource"] in taken:  # `p/switch->1` is also part p's name for the link to its own rank 1
                data.update(own_resource(f"join:{data['resource']}"))
    settings = [fabric.graph.graph for fabric in fabrics.values()]
    if any("planes" in part for part in settings):  # any one path would leave the other planes idle
        graph.graph["routing"] = "spray"
    elif len(cables) >= len(fabrics) or any(part.get("routing") == "ecmp" for part in settings):
        graph.graph["routing"] = "ecmp"
    for key, declared in GRAPH_ATTRIBUTES.items():
        values = [part.get(key) for part in settings]
        if declared.survives_join and values and values[0] is not None and values.count(values[0]) == len(values):
            graph.graph[key] = values[0]
    graph.graph.update(_event_settings(fabrics))
    if notes := [f"Part {name}: {note}" for name, fabric in fabrics.items() for note in fabric.notes]:
        graph.graph["notes"] = notes
    return graph


def _event_settings(fabrics: Mapping[str, Fabric]) -> dict[str, float]:
    """The join's `reroute_after` and `events_until`. A part with no events need not have them."""
    delays = {name: reroute_delay(part) for name, part in fabrics.items()}
    delays = {name: delay for name, delay in delays.items() if delay is not None or fabrics[name].link_events}
    if len(set(delays.values())) > 1:
        raise InputError(
            f"the parts {listed(delays)} differ in `reroute_after`, which holds for a whole fabric; leave it out of "
            "the parts and give it to the join, as in `with_events(joined, [], reroute_after)`"
        )
    settings = {}
    for key in ("reroute_after", "events_until"):
        if given := [part.graph.graph[key] for part in fabrics.values() if key in part.graph.graph]:
            settings[key] = min(given)
    return settings


def _is_pair(value: Any) -> bool:
    return (is_many(value) or isinstance(value, tuple)) and len(value) == 2


def _add_part(graph: nx.DiGraph, name: str, fabric: Fabric) -> list[Hashable]:
    """Copy one part in, and give the new label of each of its node ids."""
    ranks = sum(kind == "compute" for _, kind in graph.nodes(data="kind"))
    servers = 1 + max((server for _, server in graph.nodes(data="server") if isinstance(server, int)), default=-1)
    labels: list[Hashable] = [
        ranks + node if kind == "compute" else f"{name}/{fabric.names[node]}" for node, kind in enumerate(fabric.kinds)
    ]
    for node, old in enumerate(fabric.labels):
        data = {**fabric.graph.nodes[old], "kind": str(fabric.kinds[node]), "part": name}
        data.pop("coord", None)
        for key in ("memory", "router"):
            if data.get(key) in fabric.graph:
                data[key] = labels[fabric.index[data[key]]]
        if "server" in data:
            data["server"] = data["server"] + servers if isinstance(data["server"], int) else f"{name}/{data['server']}"
        if switches := chassis_names(data):
            data["chassis"] = ",".join(f"{name}/{switch}" for switch in switches)
        graph.add_nodes_from([(labels[node], data)])
    for ends in dead_links_of(fabric).tolist():
        graph.graph.setdefault("dead_links", []).append([str(labels[node]) for node in ends])
    buses: dict[str, dict[frozenset[Hashable], int]] = {given: {} for given in given_resources(fabric.graph)}
    for src, dst, data in fabric.graph.edges(data=True):
        a, b = labels[fabric.index[src]], labels[fabric.index[dst]]
        graph.add_edges_from([(a, b, data)])
        if data.get("resource") is not None:
            bus = buses.get(str(data["resource"]))
            member = None if bus is None else f"bus {bus.setdefault(frozenset((a, b)), len(bus))}"
            graph[a][b].update(own_resource(f"{name}/{data['resource']}", member))
    return labels
