"""Flow tables: a workload as a row for each transfer."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from netgraph.arrays import Array, Ragged
from netgraph.errors import InputError, NetgraphError, shown
from netgraph.formats.workload.trace import replay_trace
from netgraph.ops.columns import NONE
from netgraph.ops.workload import Workload
from netgraph.tabular.headers import ENDS, TableColumn, normalized
from netgraph.topologies.node_names import node_named
from netgraph.units import PS_PER_S, implausible, to_bytes, to_ps

if TYPE_CHECKING:
    from netgraph.tabular.columns import Table


_TIMES = "t ts t0 begin release offset when issue"
# Words in the heading of a column that would change the times, if it were read.
_UNREAD = "after delay deps depends dependency dependencies dependson trigger maxrate rate efficiency weight priority"
FLOW_COLUMNS = {
    **ENDS,
    "bytes": TableColumn("size flowsize messagesize msgsize nbytes numbytes volume payload", to_bytes, required=True),
    "at": TableColumn("start starttime startat time timestamp arrival arrivaltime ready", to_ps, hints=_TIMES),
    "path": TableColumn("route"),
}


def read_flow_table(work: Workload, path: Path, *, decimal: str | None = None) -> Array:
    """Rows of `src, dst, bytes` and optionally `at` and `path` (labels between spaces)."""
    from netgraph.tabular.reading import read_table

    if path.name == "flows.parquet" and path.with_name("nodes.parquet").is_file():
        return replay_trace(work, path.parent)  # its nodes are ids, not labels
    table = read_table(path, FLOW_COLUMNS, decimal)
    columns = {}
    for end in ("src", "dst"):
        table.require(end)
        nodes, which = table.distinct(end, lambda text: node_named(work.fabric, text))
        columns[end] = np.array(nodes, np.int32)[which]
    columns |= {"amount": table.quantities("bytes"), "at": table.quantities("at", 0)}
    if "path" in table:
        columns["path"] = _paths(work, table, columns["src"], columns["dst"])
    work.annotations.note(*table.notes)
    for text in table.header:
        if {normalized(text), *re.split(r"[\W_]+", text.casefold())} & set(_UNREAD.split()):
            why = (
                "a table's flows have only a size, a path and an `at`, and its step gives them a weight and a priority"
            )
            work.annotations.note(f"{path.name}: the column {shown(text)} is ignored; {why}.")
    row = int(np.argmax(columns["at"] * table.bare("at")))
    if table.bare("at")[row] and (doubt := implausible("at", columns["at"][row] / PS_PER_S)):
        work.annotations.note(f"{table.where(row)}: {doubt} A heading can have a unit too.")
    return work.append(len(table), **columns).astype(np.int64)


def _paths(work: Workload, table: Table, src: Array, dst: Array) -> Array:
    """The id in `work` of each row's path, or NONE where the row gives none."""
    fabric = work.fabric

    def read(text: str) -> list[int]:
        # Arrows let labels hold spaces.
        labels = text.split(" -> ") if " -> " in text else re.findall(r"\([^()]*\)(?!\S)|\S+", text)
        return [node_named(fabric, label.strip()) for label in labels]

    paths, which = table.distinct("path", read)
    ends = np.array([(nodes[0], nodes[-1]) if nodes else (NONE, NONE) for nodes in paths])[which]
    wrong = (ends[:, 0] != NONE) & ((ends[:, 0] != src) | (ends[:, 1] != dst))
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(
            f"{table.where(row, 'path')}: it must run from {fabric.names[src[row]]} to {fabric.names[dst[row]]}"
        )
    try:
        fabric.links_along(Ragged.from_lists([nodes for nodes in paths if nodes]))
    except NetgraphError:  # check the paths one by one, so that the error names the row
        table.distinct("path", lambda text: fabric.links_along(Ragged.from_lists([read(text)] if text else [])))
        raise
    return np.array([work.path_id(nodes) if nodes else NONE for nodes in paths], np.int32)[which]
