"""Writing a topology as GraphML or as a link table."""

import csv
import json
import re
import warnings
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any

import networkx as nx

from netgraph.errors import InputError, check_choice, shown
from netgraph.files import PathLike, replacing, resolve
from netgraph.formats.topology.graph_data import PACKED, Attributes, frozen, harmless
from netgraph.tabular.cells import label_of, text_cell
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.normalize import in_plain_units

_FIGURES, _NAMES = ("bandwidth", "latency", "lanes"), ("resource", "link_class")
_LINK_COLUMNS = _FIGURES + _NAMES
_UNWRITABLE = re.compile("[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
SUFFIXES = {".graphml": "graphml", ".xml": "graphml", ".csv": "csv", ".tsv": "tsv", ".parquet": "parquet"}


def write_topology(graph: nx.Graph, file: PathLike, format: str | None = None) -> Path:
    """Write a topology as GraphML or as a link table, from which `read_topology` gives the same simulation.

    Parameters
    ----------
    graph : networkx.Graph
        The topology. An attribute that is not plain data is left out, with a warning.
    file : str or path
        Where to write. If writing fails, a file that is already there stays unchanged.
    format : {"graphml", "csv", "tsv", "parquet", "table"}, optional
        By default the file's suffix decides; `table` is CSV unless the suffix names another table. No format has
        options.

    Returns
    -------
    pathlib.Path
        The file.

    Notes
    -----
    Data that the format has no type for, such as coordinates, rank order, dead nodes and default routing, is kept as
    JSON under the name `netgraph`. Python objects and your own routing functions are left out.

    A table has a row for each direction, marked in its `directed` column. A node with no outgoing link has a row
    without a `dst`. In CSV, a label that a spreadsheet would run or convert (`=x`, `007`, `1-2`) gets a leading
    apostrophe, which netgraph's reader removes.

    Examples
    --------
    >>> path = ng.write_topology(ng.topologies.ring(4, bandwidth="400 Gb/s"), "ring.graphml")
    >>> graph = ng.read_topology(path)
    >>> graph.number_of_edges(), graph.edges[3, 0]["bandwidth"] / 1e9
    (8, 50.0)
    """
    path = resolve(file)
    by_suffix = SUFFIXES.get(path.suffix.lower())
    if format == "table":
        format = "csv" if by_suffix in (None, "graphml") else by_suffix
    if format is None and by_suffix is None:
        raise InputError(f"cannot tell a format from the name {path.name!r}; end it in {', '.join(SUFFIXES)}")
    write = _WRITERS[check_choice("format", format or by_suffix, _WRITERS)]
    plain = _plain_graph(graph)
    with replacing(path) as draft:
        write(plain, draft)
    return path


def _plain_graph(graph: nx.Graph) -> nx.DiGraph:
    """A checked copy with text for labels, figures in plain units, and attributes that JSON can hold."""
    graph = Fabric(graph).graph
    lost: set[str] = set()
    plain = nx.DiGraph()
    stored = _storable(graph.graph, lost)
    plain.graph.update(harmless(frozen(stored)))
    lost.update(stored.keys() - plain.graph.keys())
    names = {label: _UNWRITABLE.sub("?", str(label)).strip() or "?" for label in graph}
    for label, data in graph.nodes(data=True):
        if names[label] in plain:
            raise InputError(f"two labels would both be written {shown(names[label])}; rename one")
        exact = {} if _survives(label, names[label]) else {"_label": label}
        plain.add_nodes_from([(names[label], _storable({**data, **exact}, lost))])
    known: dict[str, Attributes] = {}
    for src, dst, data in graph.edges(data=True):
        if src != dst:
            key = repr([data.get(name) for name in _FIGURES])
            if key not in known:
                known[key] = in_plain_units(data)
            texts = {name: str(data[name]) for name in _NAMES if data.get(name) is not None}
            plain.add_edges_from([(names[src], names[dst], _storable({**data, **known[key], **texts}, lost))])
    if lost:
        message = f"a topology file holds only plain data and built-in names, so it lacks: {', '.join(sorted(lost))}"
        warnings.warn(message, stacklevel=3)
    return plain


def _survives(label: Hashable, text: str) -> bool:
    """Whether reading the text gives the label back. A table's 3.0 is read as 3."""
    return label_of(text) == label and not text.endswith(".0")


def _storable(data: Mapping[Any, Any], lost: set[str]) -> Attributes:
    """The attributes that JSON can hold. The names of the others are added to `lost`."""
    kept = {}
    for key, value in data.items():
        try:
            simple = type(value) in (str, int, float, bool)
            kept[str(key)] = value if simple else json.loads(json.dumps(value, default=lambda array: array.tolist()))
        except (AttributeError, TypeError, ValueError):
            lost.add(str(key))
    return {key: value for key, value in kept.items() if value is not None}


def _is_simple(value: Any) -> bool:
    """Whether XML or a cell holds a value unchanged."""
    if isinstance(value, str):
        return value != "" and value == value.strip() and not _UNWRITABLE.search(value)
    return isinstance(value, int | float)


def _packed(data: Attributes) -> str | None:
    return json.dumps(data, separators=(",", ":")) if data else None


def _write_graphml(graph: nx.DiGraph, path: Path) -> None:
    for data in (graph.graph, *graph.nodes.values(), *graph.edges.values()):
        # networkx gives these three names a meaning of its own.
        odd = [key for key in data if not _is_simple(data[key]) or key in ("id", "node_default", "edge_default")]
        if odd:
            data[PACKED] = _packed({key: data.pop(key) for key in odd})
    nx.write_graphml_xml(graph, path, infer_numeric_types=False, named_key_ids=False)


def _link_rows(graph: nx.DiGraph) -> list[Attributes]:
    """A row for each direction. Every row describes its source, so that rows can be sorted or deleted."""
    if any(text.endswith(".0") and text[:-2] in graph for text in graph):
        raise InputError("a table cannot tell labels such as 3 and 3.0 apart; rename one, or write GraphML")
    rows = []
    for order, (src, node) in enumerate(graph.nodes(data=True)):
        described = _packed({"_order": order, **node})
        for dst, data in graph[src].items() or [(None, {})]:
            link = {name: data[name] for name in _LINK_COLUMNS if _is_simple(data.get(name))}
            row = {"src": src, "dst": dst, **dict.fromkeys(_LINK_COLUMNS), **link, "directed": True}
            others = _packed({key: value for key, value in data.items() if key not in link})
            rows.append(row | {f"{PACKED}_link": others, f"{PACKED}_src": described, f"{PACKED}_graph": None})
    rows[0][f"{PACKED}_graph"] = _packed(graph.graph)
    return rows


def _write_text(graph: nx.DiGraph, path: Path, delimiter: str) -> None:
    rows = _link_rows(graph)
    # Excel reads non-ASCII text correctly only after a byte-order mark.
    beyond_ascii = any(isinstance(cell, str) and not cell.isascii() for row in rows for cell in row.values())
    with path.open("w", encoding="utf-8-sig" if beyond_ascii else "utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(rows[0])
        for row in rows:
            cells = [text_cell(cell) if isinstance(cell, str) else cell for cell in row.values()]
            if str(cells[0]).startswith("//"):
                csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_ALL).writerow(cells)  # not a comment
            else:
                writer.writerow(cells)


def _write_parquet(graph: nx.DiGraph, path: Path) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.Table.from_pylist(_link_rows(graph)), path)


_WRITERS: dict[str, Callable[[nx.DiGraph, Path], None]] = {
    "graphml": _write_graphml,
    "csv": lambda graph, path: _write_text(graph, path, ","),
    "tsv": lambda graph, path: _write_text(graph, path, "\t"),
    "parquet": _write_parquet,
}
