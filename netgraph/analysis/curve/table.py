"""Curves as an Arrow table, and as text."""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from netgraph.analysis.compare.alternatives import STRUCTURE, structure_tables
from netgraph.text import aligned, spread, with_notes, without_empty_columns, wrapped
from netgraph.trace.parquet import version_metadata
from netgraph.units import format_ns, format_rate

_POINT = ("load", "accepted", "mean_flow_ns", "p99_flow_ns", "mean_flow_min_ns", "mean_flow_max_ns")
SCHEMA = pa.schema(
    dict.fromkeys(["routing", "sharing", "topology"], pa.string())
    | dict.fromkeys(
        ["zero_load_ns", "saturation", "saturation_min", "saturation_max", "load_bound", "link_bandwidth"], pa.float64()
    )
    | {"points": pa.list_(pa.struct(dict.fromkeys(_POINT, pa.float64()) | {"flows": pa.int64()}))}
    | dict.fromkeys(["seeds", "runs"], pa.int64())
    | STRUCTURE
    | {"error": pa.string(), "notes": pa.list_(pa.string())}
)


def as_table(rows: list[dict[str, Any]], notes: list[str]) -> pa.Table:
    metadata = version_metadata() | {"netgraph.notes": json.dumps(notes)}
    return pa.Table.from_pylist(rows, SCHEMA).replace_schema_metadata(metadata)


def curve_names(rows: list[dict[str, Any]]) -> list[str]:
    """What tells each curve from the others."""
    keys = [key for key in ("topology", "routing", "sharing") if len({row[key] for row in rows}) > 1] or ["routing"]
    return [", ".join(row[key] for key in keys) for row in rows]


def as_text(table: pa.Table) -> str:
    """Each curve's points, and last the figures that sum the curves up."""
    rows = table.to_pylist()
    named = list(zip(curve_names(rows), rows, strict=True))
    paragraphs = [aligned(point_rows(name, row)) for name, row in named if row["points"]]
    paragraphs += map(aligned, [*structure_tables(rows), summary_rows(rows)])
    paragraphs += [wrapped(f"{name} failed: {' '.join(row['error'].split())}") for name, row in named if row["error"]]
    return with_notes(paragraphs, json.loads(table.schema.metadata[b"netgraph.notes"]))


def point_rows(name: str, row: Mapping[str, Any]) -> list[list[str]]:
    cells = [[f"{name}: load", "accepted", "mean latency", "over seeds", "p99 latency"]]
    for point in row["points"]:
        load, accepted, mean, p99, least, most = (point[key] for key in _POINT)
        over_seeds = spread(format_ns(least), format_ns(most))
        cells.append([f"{load:.4g}", f"{accepted:.4g}", format_ns(mean), over_seeds, format_ns(p99)])
    return without_empty_columns(cells)


def summary_rows(rows: list[dict[str, Any]]) -> list[list[str]]:
    cells = [_summary_cells(row) for row in rows]
    return without_empty_columns([list(cells[0]), *(list(row.values()) for row in cells)])


def _summary_cells(row: Mapping[str, Any]) -> dict[str, str]:
    load, compared = row["saturation"], row["bisection_bandwidth"] is not None
    return {
        "topology": row["topology"] if compared else "",
        "routing": row["routing"],
        "sharing": row["sharing"],
        "zero-load latency": format_ns(row["zero_load_ns"]) if row["zero_load_ns"] else "",
        "saturation": f"{load:.3g}" if load else "failed" if row["error"] else "",
        "over seeds": spread(f"{row['saturation_min']:.3g}", f"{row['saturation_max']:.3g}") if load else "",
        "load bound": f"{row['load_bound']:.3g}" if row["load_bound"] else "",
        "a rank's rate at saturation": format_rate(load * row["link_bandwidth"]) if load else "",
    }
