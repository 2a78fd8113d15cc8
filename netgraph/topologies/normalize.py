"""Users' own graphs: turning any networkx graph into a DiGraph."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import networkx as nx

from netgraph.errors import InputError, check_count, context, shown
from netgraph.limits import MAX_LANES
from netgraph.tabular.headers import TableColumn
from netgraph.text import counted
from netgraph.topologies.copies import is_own, own_resource, with_copies_apart
from netgraph.units import implausible, to_rate, to_seconds

# The attributes of an edge, with the other names that files may give them.
EDGE_COLUMNS = {
    "bandwidth": TableColumn(
        "bw speed rate capacity linkspeed linkbandwidth linkrate datarate", to_rate, hints="weight throughput cap"
    ),
    "latency": TableColumn("delay lat linklatency linkdelay", to_seconds, hints="rtt propagation"),
    "lanes": TableColumn("lanecount numlanes", hints="multiplicity parallel bundle"),
    "resource": TableColumn(),
    "link_class": TableColumn(),
}
UNITS_GIVEN = "units_given"  # marks an edge whose unlikely figures came with their units, and so need no note


class EdgeFigures(NamedTuple):
    bandwidth: float  # bytes per second, of one lane
    latency: float  # seconds
    lanes: int


def as_digraph(graph: nx.Graph) -> nx.DiGraph:
    """The graph itself if it is a DiGraph, else a DiGraph that means the same."""
    if not isinstance(graph, nx.Graph):
        raise InputError(f"a topology must be a networkx graph, not {shown(graph)}")
    if graph.is_multigraph():
        graph = _merge_parallel_edges(graph)
    return with_copies_apart(graph if graph.is_directed() else graph.to_directed(as_view=False))


def forwards(graph: nx.Graph, node: Hashable) -> bool:
    """Whether paths may pass through a node."""
    return graph.nodes[node].get("transit", graph.nodes[node].get("kind") != "memory")


def edge_figures(data: dict[str, Any]) -> EdgeFigures:
    if data.get("bandwidth") is None:
        alike = [f" (its `{key}` is not read)" for key in data if key in EDGE_COLUMNS["bandwidth"].words]
        raise InputError(f"it has no `bandwidth`{''.join(alike)}; give bytes per second, or text such as '100 GB/s'")
    latency, lanes = data.get("latency"), data.get("lanes")
    return EdgeFigures(
        to_rate(data["bandwidth"]),
        0.0 if latency is None else to_seconds(latency, "latency"),
        1 if lanes is None else check_count("lanes", lanes, most=MAX_LANES),
    )


def doubts_about(data: dict[str, Any]) -> dict[str, str]:
    """A note for each of an edge's figures that is an implausible bare number."""
    notes = {name: implausible(name, data.get(name)) for name in ("bandwidth", "latency")}
    return {} if data.get(UNITS_GIVEN) else {name: note for name, note in notes.items() if note}


def in_plain_units(data: dict[str, Any]) -> dict[str, Any]:
    """An edge's figures as numbers, still without a note if they had none as they were written."""
    return derived_from(data, edge_figures(data)._asdict())


def derived_from(given: dict[str, Any], figures: dict[str, Any]) -> dict[str, Any]:
    """Figures worked out from the `given` ones, marked if only that has made them implausible bare numbers."""
    return figures | {UNITS_GIVEN: True} if doubts_about(figures) and not doubts_about(given) else figures


def _merge_parallel_edges(multigraph: nx.MultiGraph) -> nx.DiGraph:
    """Equal parallel edges become lanes. Of unequal ones the fastest stays direct and the rest get a relay."""
    graph = nx.DiGraph(**multigraph.graph)
    graph.add_nodes_from(multigraph.nodes(data=True))
    relayed = []
    for src, neighbours in multigraph.adjacency():
        for dst, edges in neighbours.items():
            if src == dst:
                continue
            with context(f"edge {shown(src)} -> {shown(dst)}"):
                fastest, *others = _equal_edges(list(edges.values()))
            graph.add_edge(src, dst, **fastest)
            for number, data in enumerate(others, 1):
                relayed.append(_add_relay(graph, src, dst, number, data))
    if relayed:
        note = (
            f"{counted(len(relayed), 'parallel edge differs from its', 'parallel edges differ from their')} "
            "neighbours, so each such edge passes through a switch of "
            f"its own, such as {relayed[0]!r}. Routing by hops takes the direct, widest edge."
        )
        graph.graph["notes"] = [*graph.graph.get("notes", []), note]
    return graph


def _shared_resource(data: dict[str, Any]) -> Any:
    """The resource that an edge shares with others on purpose, or None."""
    return None if is_own(data) and "own_member" not in data else data.get("resource")


def _equal_edges(edges: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Parallel edges, the fastest first, with equal ones merged into lanes."""
    merged: dict[tuple[float, float, str], dict[str, Any]] = {}
    for data in edges:
        bandwidth, latency, lanes = edge_figures(data)
        resource = _shared_resource(data)
        key = (-bandwidth, latency, "" if resource is None else str(resource))
        if key not in merged:
            merged[key] = data | in_plain_units(data)
        elif resource is None:  # edges that name one resource contend as one, and add nothing
            merged[key]["lanes"] += lanes
    return [merged[key] for key in sorted(merged)]


def _add_relay(graph: nx.DiGraph, src: Hashable, dst: Hashable, number: int, data: dict[str, Any]) -> str:
    relay = f"{src}->{dst}#{number}"
    first, second = dict(data), {**data, "latency": 0.0}
    # Both halves name one resource, which a flow takes once: together they time as the one edge did.
    if _shared_resource(data) is None:
        first |= own_resource(relay, "in 0")
        second |= own_resource(relay, "out 0")
    else:
        second.pop("own_resource", None)  # so the name counts as the user's, and the halves not as copies
    graph.add_node(relay, kind="switch")
    graph.add_edges_from([(src, relay, first), (relay, dst, second)])
    return relay
