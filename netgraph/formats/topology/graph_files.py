"""General graph formats: GraphML, GML and node-link JSON."""

import math
import re
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import networkx as nx

from netgraph.errors import InputError, LimitError, NetgraphError, context, shown
from netgraph.files import read_text
from netgraph.formats.config import parse_json
from netgraph.formats.topology.graph_data import (
    MAX_TOPOLOGY_BYTES,
    PACKED,
    Attributes,
    GraphData,
    Switches,
    frozen,
    hashable,
    unpack,
)
from netgraph.limits import MAX_DOCUMENT_DEPTH, require_memory
from netgraph.tabular.cells import label_of
from netgraph.tabular.headers import Heading, headings_of, normalized, resembles
from netgraph.topologies.normalize import EDGE_COLUMNS, edge_figures
from netgraph.units import Quantity, parse_number, to_bool
from netgraph.xml_files import XmlElement, read_xml

_XML_TYPES: dict[str | None, Callable[[str], Any]] = dict.fromkeys(("int", "integer", "long"), int)
_XML_TYPES |= {"float": float, "double": float, "boolean": lambda text: to_bool(text, "a boolean")}
_KIND_WORDS = ("kind", "type", "role", "layer", "tier")
_SWITCH_WORDS = ("switch", "router", "tor", "leaf", "spine", "core", "aggregation", "agg")
# A string, a comment, a bracket, or the digits before an exponent.
_GML_TOKEN = re.compile(r'"[^"]*"|#.*|[\[\]]|(?<![\w.])\d+(?=[eE][-+]?\d)')


def is_graphml(path: Path, head: str) -> bool:
    return head.lstrip().startswith("<") and bool(re.search(r"<(\w+:|!DOCTYPE\s+)?graphml\b", head))


def is_gml(path: Path, head: str) -> bool:
    return bool(re.search(r"^[ \t]*graph\s*\[", head, re.MULTILINE))


def is_node_link(path: Path, head: str) -> bool:
    return head.lstrip().startswith(("{", "//", "/*", "```")) and bool(
        re.search(r'"(nodes|links|edges|multigraph)"\s*:\s*[\[tf]', head)
    )


def _text(path: Path) -> str:
    text = read_text(path, MAX_TOPOLOGY_BYTES)
    require_memory(len(text) * 25, str(path), "use a link table")
    return text


def finished_graph(
    data: GraphData, bandwidth: Quantity | None, latency: Quantity | None, switches: Switches
) -> nx.DiGraph:
    """Give edge attributes netgraph's names, apply the options, and build the graph."""
    edges = [edge.attributes for edge in data.edges]
    for edge in edges:
        if edge.get("bandwidth") is None and edge.get("LinkSpeedRaw"):  # the Internet Topology Zoo's
            edge["bandwidth"] = f"{edge['LinkSpeedRaw']} bit/s"
    keys = [key for key in dict.fromkeys(key for edge in edges for key in edge) if isinstance(key, str)]
    if {"LinkSpeedRaw", "LinkSpeedUnits"} & set(keys):
        keys = [key for key in keys if not key.startswith("LinkSpeed")]
    found = headings_of(keys, EDGE_COLUMNS)
    notes = {name: _rename(data.path, edges, name, found.get(name, [])) for name in EDGE_COLUMNS}
    read = {heading.text for headings in found.values() for heading in headings}
    for name in ("bandwidth", "latency", "lanes"):  # every edge is about to have these, so `Fabric` cannot tell
        for key in keys:
            if name not in found and key not in read and resembles(key, name, EDGE_COLUMNS[name]):
                notes[name].append(
                    f"{data.path.name}: the edges' {shown(key)} is ignored; if it is `{name}`, call it that."
                )
    data.notes += chain(*notes.values())
    data.supply(bandwidth, latency, notes["bandwidth"])
    data.mark_switches(switches)
    _note_unmarked_switches(data)
    return data.graph()


def _rename(path: Path, edges: list[Attributes], name: str, headings: list[Heading]) -> list[str]:
    """Read an attribute under the names that a table's column may have, and return notes on those ignored.

    Other tools have their own meanings for words such as `speed`, so one that cannot be read gets only a note.
    """
    own, notes = [heading for heading in headings if heading.preferred], []
    for heading in sorted(headings, key=lambda heading: heading.text != name):
        if heading.text == name:
            continue
        ignored = f"{path.name}: the edges' {shown(heading.text)} is ignored"
        if not heading.preferred and len(headings) > 1:
            other = next(other for other in own or headings if other != heading)
            notes.append(f"{ignored}, as they also have {shown(other.text)}; call only the right one `{name}`.")
            continue
        given = [edge for edge in edges if edge.get(heading.text) is not None and edge.get(name) is None]
        values = [_with_unit(edge[heading.text], heading.unit) for edge in given]
        try:
            for value in {repr(value): value for value in values}.values():
                edge_figures({"bandwidth": 1, name: value})
        except NetgraphError as error:
            if not heading.preferred:
                notes.append(f"{ignored} as `{name}`: {error}.")
                continue
        for edge, value in zip(given, values, strict=True):
            del edge[heading.text]
            edge[name] = value
    return notes


def _with_unit(value: Any, unit: str) -> Any:
    return f"{value} {unit}" if unit and not math.isnan(parse_number(value)) else value


def _note_unmarked_switches(data: GraphData) -> None:
    if any("kind" in node for node in data.nodes.values()):
        return
    for label, node in data.nodes.items():
        for key, value in node.items():
            if normalized(str(key)).endswith(_KIND_WORDS) and str(value).casefold() in _SWITCH_WORDS:
                data.notes.append(
                    f"{data.path.name}: every node is a rank, though {shown(label)} has a {shown(key)} of "
                    f"{shown(value)}. Give switches the `kind` switch, or name them with the option `switches`."
                )
                return


def read_graphml(
    path: Path, *, bandwidth: Quantity | None = None, latency: Quantity | None = None, switches: Switches = None
) -> nx.DiGraph:
    """GraphML, with nodes labelled by id. `bandwidth` and `latency` are for edges that have none."""
    # networkx's reader would expand entities, skip keys' defaults, and merge parallel edges that share an id.
    root = read_xml(path, MAX_TOPOLOGY_BYTES, XmlElement)
    data = GraphData(path)
    with context(str(path)):
        graphs = list(root.iter("graph"))
        if len(graphs) != 1 or next(root.iter("hyperedge"), None) is not None:
            raise InputError("netgraph reads GraphML with exactly one graph, no nested graphs and no hyperedges")
        keys = {key.get("id"): key for key in root.findall("key")}
        defaults: dict[str, Attributes] = {"graph": {}, "node": {}, "edge": {}}
        for key in keys.values():
            name, default = key.get("attr.name"), key.findtext("default")
            for domain, values in defaults.items():
                if name and default and key.get("for", "all") in (domain, "all"):
                    values[name] = _xml_value(key, default)

        def attributes(element: Element) -> Attributes:
            found = dict(defaults[element.tag])
            for item in element.findall("data"):
                key = keys.get(item.get("key"))
                if key is None:
                    raise InputError(f"the key {shown(item.get('key'))} is used but never declared")
                if item.text and not len(item):  # editors keep their drawings in child elements
                    found[key.get("attr.name", key.get("id", ""))] = _xml_value(key, item.text)
            return found | unpack(found.pop(PACKED)) if PACKED in found else found

        data.attributes = attributes(graphs[0])
        labels = {}
        for node in graphs[0].findall("node"):
            found = attributes(node)
            labels[node.get("id")] = hashable(found.pop("_label", label_of(node.get("id"))))
            data.add_node(labels[node.get("id")], found)
        directed = graphs[0].get("edgedefault") == "directed"
        for edge in graphs[0].findall("edge"):
            src, dst = (labels.get(edge.get(end), edge.get(end)) for end in ("source", "target"))
            data.add_edge(src, dst, attributes(edge), to_bool(edge.get("directed", directed), "directed"))
    return finished_graph(data, bandwidth, latency, switches)


def _xml_value(key: Element, text: str) -> Any:
    """A value that is not of its declared type stays text, and is refused only where it is used."""
    try:
        return _XML_TYPES.get(key.get("attr.type"), str)(text)
    except ValueError:
        return text


def read_gml(
    path: Path, *, bandwidth: Quantity | None = None, latency: Quantity | None = None, switches: Switches = None
) -> nx.DiGraph:
    """GML. Nodes are labelled by id, unless edges have a `bandwidth` and every node a `label` of its own.

    networkx writes a graph's labels in `label`, while the Internet Topology Zoo's are place names that repeat.
    """
    depth = 0

    def repaired(match: re.Match[str]) -> str:
        nonlocal depth
        token = match[0]
        depth += {"[": 1, "]": -1}.get(token, 0)
        if depth > MAX_DOCUMENT_DEPTH:
            raise LimitError(f"{path}: nested past the limit of {MAX_DOCUMENT_DEPTH} levels")
        if token.isdecimal():  # networkx would read `latency 1e-6` as a latency of 1 and an `e` of -6
            return f"{token}.0"
        return "" if token.startswith("#") else token

    text = re.sub(r"\bmultigraph\s+[01]\b", "", _GML_TOKEN.sub(repaired, _text(path)))
    try:  # many files have parallel edges without saying so
        parsed = nx.parse_gml(re.sub(r"\bgraph\s*\[", r"\g<0> multigraph 1 ", text, count=1), label=None)
    except (nx.NetworkXError, ValueError, TypeError, AttributeError, LookupError) as error:
        raise InputError(f"{path}: not valid GML, or cut short: {shown(str(error))}") from None
    with context(str(path)):
        names = {node: label_of(frozen(label)) for node, label in parsed.nodes(data="label")}
        named = all(isinstance(name, str | int) for name in names.values()) and len(set(names.values())) == len(names)
        if not named or not any(speed for _, _, speed in parsed.edges(data="bandwidth")):
            names = {node: hashable(node) for node in parsed}
        data = GraphData(path, attributes=frozen(parsed.graph))
        for node, attributes in parsed.nodes(data=True):
            data.add_node(names[node], frozen(attributes))
        for src, dst, attributes in parsed.edges(data=True):
            data.add_edge(names[src], names[dst], frozen(attributes), parsed.is_directed())
    return finished_graph(data, bandwidth, latency, switches)


def read_node_link(
    path: Path, *, bandwidth: Quantity | None = None, latency: Quantity | None = None, switches: Switches = None
) -> nx.DiGraph:
    """JSON with `nodes` and `links` or `edges`, as networkx and D3 write it."""
    document = parse_json(_text(path), str(path))
    with context(str(path)):
        document = frozen(document) if isinstance(document, dict) else {}
        nodes, links = document.get("nodes"), document.get("links", document.get("edges"))
        if not isinstance(nodes, tuple) or not isinstance(links, tuple):
            raise InputError("node-link JSON needs a list `nodes`, and a list `links` or `edges`")
        data = GraphData(path, attributes=document["graph"] if isinstance(document.get("graph"), dict) else {})
        for position, node in enumerate(nodes):
            attributes = dict(node) if isinstance(node, dict) else {"id": node}
            data.add_node(hashable(attributes.pop("id", attributes.get("name", position))), attributes)
        # D3's links may name nodes by their place in the list.
        by_place = {} if any(isinstance(label, int) for label in data.nodes) else dict(enumerate(data.nodes))
        directed = to_bool(document.get("directed", False), "directed")
        for link in links:
            if not isinstance(link, dict) or not {"source", "target"} <= link.keys():
                raise InputError(f"each link needs a `source` and a `target`, unlike {shown(link)}")
            src, dst = (hashable(link.pop(end)) for end in ("source", "target"))
            data.add_edge(by_place.get(src, src), by_place.get(dst, dst), link, directed)  # type: ignore[call-overload]
    return finished_graph(data, bandwidth, latency, switches)
