"""Link tables: a topology as a row for each link."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np

from netgraph.errors import InputError, check_count, context, shown
from netgraph.formats.topology.graph_data import PACKED, Attributes, GraphData, Switches, hashable, rank_order, unpack
from netgraph.limits import MAX_LANES
from netgraph.tabular.cells import label_of, whole_label
from netgraph.tabular.headers import ENDS, TableColumn
from netgraph.topologies.normalize import EDGE_COLUMNS, UNITS_GIVEN
from netgraph.units import Quantity, implausible, to_bool, to_rate, to_seconds

if TYPE_CHECKING:
    from netgraph.tabular.columns import Table


LINK_COLUMNS = {
    **ENDS,
    **EDGE_COLUMNS,
    # What an export adds, so that nothing of the graph is lost.
    "directed": TableColumn(hints="direction bidirectional unidirectional undirected duplex oneway"),
    **{f"{PACKED}_{part}": TableColumn() for part in ("link", "src", "graph")},
}


def read_link_table(
    path: Path,
    *,
    directed: bool | None = None,
    bandwidth: Quantity | None = None,
    latency: Quantity | None = None,
    switches: Switches = None,
    decimal: str | None = None,
) -> nx.DiGraph:
    """Rows of `src, dst, bandwidth` and optionally `latency, resource, lanes`; both ways unless `directed`.

    `bandwidth` and `latency` are for rows that have none. `switches` lists labels or patterns, such as `spine*`.
    """
    from netgraph.tabular.reading import read_table

    table = read_table(path, LINK_COLUMNS, decimal)
    data = GraphData(path, notes=table.notes)
    for attributes in table.distinct(f"{PACKED}_graph", unpack)[0]:
        data.attributes |= attributes or {}
    table.require("src")
    table.require("dst", ~table.filled(f"{PACKED}_src"))  # an export gives a node with no link a row of its own
    src, dst = _add_nodes(data, table)
    one_way = table.values("directed", lambda text: to_bool(text, "directed"))
    if directed is None:
        unstated = [row for row in range(len(table)) if one_way[row] is None and src[row] != dst[row]]
        data.check_mirrors({(src[row], dst[row]): table.lines[row] for row in unstated})
    for row, attributes in enumerate(_link_attributes(data, table, bandwidth, latency)):
        if dst[row] is not None:
            data.add_edge(src[row], dst[row], attributes, bool(directed if one_way[row] is None else one_way[row]))
    data.mark_switches(switches)
    return data.graph()


def _add_nodes(data: GraphData, table: Table) -> tuple[list[Hashable], list[Hashable]]:
    """Add the nodes in rank order, and return each row's two ends.

    An exported table states the order. Otherwise numbers come first, by value, and then names as they appear.
    """
    src, dst = (table.values(end, whole_label) for end in ("src", "dst"))
    packed, which = table.distinct(f"{PACKED}_src", unpack)
    described = {label: packed[index] or {} for label, index in zip(src, which.tolist(), strict=True) if packed[index]}
    labels = dict.fromkeys(label for ends in zip(src, dst, strict=True) for label in ends if label is not None)

    def order(label: Hashable) -> tuple[int, int]:
        stated = described.get(label, {}).get("_order")
        return (-1, stated) if isinstance(stated, int) else rank_order(label)

    if not described:
        spellings: dict[str, Hashable] = {}
        for label in labels:
            first = spellings.setdefault(unicodedata.normalize("NFKC", str(label)).casefold(), label)
            if first != label:
                pair = f"{shown(first)} and {shown(label)}"
                data.notes.append(f"{table.path.name}: {pair} are spelt differently, so they are two nodes.")
                break
    renamed: dict[Hashable, Hashable] = {}
    with context(str(table.path)):
        for label in sorted(labels, key=order):
            attributes = {key: value for key, value in described.get(label, {}).items() if key != "_order"}
            renamed[label] = hashable(attributes.pop("_label", label))
            data.add_node(renamed[label], attributes)
    return [renamed.get(label) for label in src], [renamed.get(label) for label in dst]


def _link_attributes(
    data: GraphData, table: Table, bandwidth: Quantity | None, latency: Quantity | None
) -> list[Attributes]:
    from netgraph.tabular.columns import MISSING

    def given(name: str, read: Callable[[str], Any]) -> list[Any]:
        """Links whose `resource` is n/a share nothing. In an exported table such a word is a name."""
        missing = () if f"{PACKED}_src" in table else MISSING
        return table.values(name, lambda text: None if text.casefold() in missing else read(text))

    links = table.filled("dst")
    if bandwidth is None:
        if "bandwidth" not in table:
            hint = "".join(f" ({note})" for note in table.notes_on("bandwidth"))
            raise InputError(f"{table.path}: the table has no column `bandwidth`; add one, or give the option{hint}")
        table.require("bandwidth", links, "; fill it in, or supply a speed for such links with the option `bandwidth`")
    for key, value in (("bandwidth", bandwidth), ("latency", latency)):
        if value is not None and links.any() and table.gives(key)[links].all():
            data.notes.append(f"`{key}` has no effect: {table.path.name} gives one for every link.")
    columns: dict[str, list[Any]] = {
        "bandwidth": table.quantities("bandwidth", None if bandwidth is None else to_rate(bandwidth), links).tolist(),
        "latency": table.quantities("latency", 0 if latency is None else to_seconds(latency, "latency")).tolist(),
        "lanes": given("lanes", _lanes),
        "resource": given("resource", str),
        "link_class": given("link_class", str),
    }
    unlikely, doubted = np.zeros(len(table), bool), np.zeros(len(table), bool)
    for key, option in (("bandwidth", bandwidth), ("latency", latency)):
        odd = np.isin(columns[key], [figure for figure in set(columns[key]) if implausible(key, figure)])
        unlikely |= odd
        doubted |= odd & np.where(table.gives(key), table.bare(key), bool(implausible(key, option)))
    columns[UNITS_GIVEN] = [marked or None for marked in (unlikely & ~doubted).tolist()]
    return [
        {**(packed or {}), **{name: value for name, value in zip(columns, row, strict=True) if value is not None}}
        for packed, *row in zip(table.values(f"{PACKED}_link", unpack), *columns.values(), strict=True)
    ]


def _lanes(text: str) -> int:
    number = re.sub(r"[.,]0{1,2}$", "", text.partition(" #")[0].strip())  # a spreadsheet may write 2 as 2.00
    return check_count("lanes", label_of(number), most=MAX_LANES)
