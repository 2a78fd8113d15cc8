"""From the nodes and edges that a file lists to a checked topology. Nothing that a file says is ever run."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import networkx as nx

from netgraph.engine.models import sharing_model
from netgraph.errors import InputError, LimitError, NetgraphError, context, listed, shown
from netgraph.formats.config import parse_json
from netgraph.limits import BYTES_PER_LINK, MAX_DOCUMENT_DEPTH, require_memory
from netgraph.routing.strategy import ROUTINGS
from netgraph.text import counted
from netgraph.topologies.attributes import GRAPH_ATTRIBUTES, without_invalid
from netgraph.topologies.fabric import check
from netgraph.topologies.normalize import as_digraph, in_plain_units
from netgraph.units import Quantity, to_bool, to_rate, to_seconds
from netgraph.workloads.collectives.algorithm import is_built_in

MAX_TOPOLOGY_BYTES = 2**29  # of GraphML, GML, JSON and other simulators' text

# The attribute or column in which an exported file keeps, as JSON, whatever its format has no type for.
PACKED = "netgraph"

Attributes = dict[str, Any]
Switches = Sequence[Any] | str | None  # labels, or patterns such as `spine*`


class ListedEdge(NamedTuple):
    """An edge as a file lists it. Unless it is `directed`, it runs both ways."""

    src: Hashable
    dst: Hashable
    attributes: Attributes
    directed: bool
    line: int | None


@dataclass
class GraphData:
    """The nodes and edges that a reader has found so far. `graph` checks them and builds the topology."""

    path: Path
    nodes: dict[Hashable, Attributes] = field(default_factory=dict)
    edges: list[ListedEdge] = field(default_factory=list)
    attributes: Attributes = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add_node(self, label: Hashable, data: Attributes) -> None:
        if label in self.nodes:
            raise InputError(f"the node {shown(label)} is listed twice")
        self.nodes[label] = data

    def add_edge(
        self, src: Hashable, dst: Hashable, data: Attributes, directed: bool = False, line: int | None = None
    ) -> None:
        for end in (src, dst):
            if end not in self.nodes:
                raise InputError(f"the edge from {shown(src)} to {shown(dst)} names {shown(end)}, which is not a node")
        if src != dst:
            self.edges.append(ListedEdge(src, dst, data, directed, line))

    def check_mirrors(self, lines: Mapping[tuple[Hashable, Hashable], int]) -> None:
        """Refuse or note links that are listed from both ends, which would otherwise get twice their bandwidth."""
        mirrored = [(line, lines[b, a]) for (a, b), line in lines.items() if (b, a) in lines]
        if not mirrored:
            return
        first, second = sorted(mirrored[0])
        if len(mirrored) == len(lines):
            raise InputError(
                f"{self.path}:{second}: every link is listed in both directions, here and on line {first}. "
                "Say `directed: true` if each row is one direction, or `directed: false` if each is a link both ways"
            )
        self.notes.append(
            f"{self.path.name}: lines {first} and {second} join the same nodes, and count as "
            "two links that each run both ways. If each row is one direction, say `directed: true`."
        )

    def supply(self, bandwidth: Quantity | None, latency: Quantity | None, hints: Sequence[str] = ()) -> None:
        """Give edges the figures that the file lacks.

        A missing latency gets a note. A missing speed is an error, which ends with the `hints`.
        """
        for key, value, convert in (("bandwidth", bandwidth, to_rate), ("latency", latency, to_seconds)):
            lacking = [edge for edge in self.edges if edge.attributes.get(key) is None]
            share = f"{len(lacking):,} of its {counted(len(self.edges), 'link')}"
            if value is not None:
                convert(value, key)
                for edge in lacking:
                    edge.attributes[key] = value
                if self.edges and not lacking:
                    self.notes.append(f"`{key}` has no effect: {self.path.name} gives one for every link.")
            elif lacking and key == "bandwidth":
                raise InputError(
                    f"{self.path}: {share} have no speed, such as {lacking[0].src} to {lacking[0].dst}; "
                    "supply one for them with the option `bandwidth`, as in `bandwidth: 10 Gb/s`"
                    + "".join(f" ({hint})" for hint in hints)
                )
            elif lacking:
                self.notes.append(f"{self.path.name} gives no latency for {share}, so it is 0; `latency` supplies one.")

    def mark_switches(self, switches: Switches) -> None:
        """Make switches of the nodes named, by label or by a pattern such as `spine*`."""
        by_name = {str(label): data for label, data in self.nodes.items()}
        for pattern in map(str, [switches] if isinstance(switches, str) else switches or []):
            names = [pattern] if pattern in by_name else [name for name in by_name if fnmatchcase(name, pattern)]
            if not names:
                raise InputError(f"`switches` names {shown(pattern)}, but {self.path} has only {listed(by_name)}")
            for name in names:
                by_name[name]["kind"] = "switch"

    def graph(self) -> nx.DiGraph:
        count = sum(1 if edge.directed else 2 for edge in self.edges)
        require_memory(count * BYTES_PER_LINK, str(self.path), "make the topology smaller")
        with context(str(self.path)):
            edges = self._plain_edges()
            graph = nx.MultiDiGraph() if len({edge[:2] for edge in edges}) < count else nx.DiGraph()
            graph.add_nodes_from((label, _node(label, data)) for label, data in self.nodes.items())
            graph.add_edges_from(edges)
            graph = as_digraph(graph)
            kept = harmless(self.attributes)
            for key in [key for key in self.attributes if key not in kept]:
                self.notes.append(f"{self.path.name}: its `{key}` of {shown(self.attributes[key])} is ignored.")
            notes = [*kept.pop("notes", []), *self.notes, *graph.graph.get("notes", [])]
            graph.graph.update({"name": self.path.stem, **kept, **({"notes": notes} if notes else {})})
            check(graph)
        return graph

    def _plain_edges(self) -> list[tuple[Hashable, Hashable, Attributes]]:
        """An edge for each direction, in plain units. Each distinct set of figures is converted once."""
        known: dict[str, Attributes] = {}
        edges = []
        for src, dst, data, directed, line in self.edges:
            key = repr((data.get("bandwidth"), data.get("latency"), data.get("lanes")))
            if key not in known:
                place = f"line {line}: " if line else ""
                with context(f"{place}edge {src} -> {dst}"):
                    known[key] = in_plain_units(data)
            plain = {**data, **known[key]}
            edges += [(src, dst, plain)] if directed else [(src, dst, plain), (dst, src, plain)]
        return edges


def rank_order(label: Hashable) -> tuple[int, int]:
    """Where a file lists only links: numbers come first, by value, and then names as they appear."""
    return (0, label) if isinstance(label, int) else (1, 0)


def harmless(attributes: Attributes) -> Attributes:
    """The graph attributes that a file may set.

    `routing` and `algorithm` could name code, and other tools give their own meanings to names that we act on.
    """
    kept = without_invalid(attributes)
    for key, declared in GRAPH_ATTRIBUTES.items():
        if key in kept and not declared.survives_file and not _IS_BUILT_IN[key](kept[key]):
            del kept[key]
    try:
        sharing_model(kept.get("sharing"))
    except InputError:
        del kept["sharing"]
    return {key: list(value) if key in ("notes", "cut_off") else value for key, value in kept.items()}


def _is_built_in(routing: Any) -> bool:
    """Whether a routing is made of built-in strategies and numbers alone, so that it names no code and no file."""
    if isinstance(routing, Mapping):
        # `weight` names an edge attribute.
        options = [
            value for key, value in routing.items() if key != "weight" and not isinstance(value, int | float | None)
        ]
        return "kind" in routing and "file" not in routing and all(map(_is_built_in, options))
    function = ROUTINGS.entries.get(routing) if isinstance(routing, str) else None
    return function is not None and str(function.__module__).startswith("netgraph.")


_IS_BUILT_IN: dict[str, Callable[[Any], bool]] = {
    "routing": _is_built_in,
    "algorithm": lambda value: isinstance(value, str) and is_built_in(value),
}


def _node(label: Hashable, data: Attributes) -> Attributes:
    """A node's attributes, with its flags and its coord parsed if the file holds them as text."""
    try:
        for flag in {"transit", "dead"} & data.keys():
            data[flag] = to_bool(data[flag], flag)
        if isinstance(data.get("coord"), str):
            numbers = re.split(r"[\s,;]+", data["coord"].strip("()[] ,"))
            data["coord"] = frozen(parse_json(f"[{','.join(numbers)}]", "coord"))
    except NetgraphError:
        with context(f"node {shown(label)}"):
            raise
    return data


def frozen(value: Any, depth: int = 0) -> Any:
    """JSON with tuples for lists, as labels, coords and shapes have them."""
    if not isinstance(value, list | dict):
        return value
    if depth > MAX_DOCUMENT_DEPTH:
        raise LimitError(f"a value is nested past the limit of {MAX_DOCUMENT_DEPTH} levels")
    if isinstance(value, dict):
        return {key: frozen(item, depth + 1) for key, item in value.items()}
    return tuple(frozen(item, depth + 1) for item in value)


def unpack(text: Any) -> Attributes:
    """The attributes that an export packed into one cell."""
    data = frozen(parse_json(text, "attributes")) if isinstance(text, str) else None
    if not isinstance(data, dict):
        raise InputError(f"attributes must be a JSON object, not {shown(text)}")
    return data


def hashable(label: Any) -> Hashable:
    """A label from a file, which must be text, a number other than NaN, or a tuple of those."""
    if isinstance(label, tuple):
        return tuple(map(hashable, label))
    if not isinstance(label, str | int | float) or label != label:
        raise InputError(f"a node's label must be text, a number or a list of them, not {shown(label)}")
    return label
