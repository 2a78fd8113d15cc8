"""A run's summary, for people."""

from typing import Any

from netgraph.text import (
    Rows,
    aligned,
    counted,
    html_paragraphs,
    html_table,
    with_notes,
    with_options,
    without_empty_columns,
)
from netgraph.units import format_bytes, format_ns, format_rate

_MOST_STEPS = 12


def loaded_steps(summary: dict[str, Any]) -> list[dict[str, Any]]:
    return [step for step in summary["steps"].values() if {"load", "rate", "duration_ns"} <= step.keys()]


def is_offered_load(summary: dict[str, Any]) -> bool:
    """Whether all the flows are traffic with a `load`. The makespan is then mostly how long they kept arriving."""
    steps = loaded_steps(summary)
    return any(step["bytes"] for step in steps) and sum(step["flows"] for step in steps) >= summary["flows"]


def summary_rows(summary: dict[str, Any]) -> Rows:
    """The headline figures as (name, text) rows."""
    makespan, bound = summary["makespan_ns"], summary["resource_bound_ns"]
    time = format_ns(makespan)
    if bound:
        time += f" (the busiest resource alone needs {format_ns(bound)})"
    flows = f"{summary['flows']:,} carrying {format_bytes(summary['bytes'])}"
    if makespan and summary["bytes"]:
        flows += f", {format_rate(summary['bytes'] / makespan * 1e9)} in all"
    fabric, sharing = summary["topology"], with_options(summary["sharing"], summary.get("sharing_options", {}))
    return [
        [
            "topology",
            f"{fabric.get('name') or 'graph'}, {counted(fabric['ranks'], 'rank')}, {counted(fabric['links'], 'link')}",
        ],
        ["model", f"routing {summary['routing']}, sharing {sharing}, engine {summary['engine']}"],
        ["makespan", time],
        ["flows", flows],
        *summary["details"],
    ]


def summary_tables(summary: dict[str, Any]) -> list[Rows]:
    """The steps and the busiest links. The first row of each table is its header."""
    steps = [["step", "start", "finish", "flows", "bytes", "algorithm", "algbw", "busbw"]]
    shown = list(summary["steps"].items())
    for depth in range(max((name.count("/") for name, _ in shown), default=0), 0, -1):
        if len(shown) > _MOST_STEPS:  # leave out the innermost steps first
            shown = [(name, step) for name, step in shown if name.count("/") < depth] or shown[:_MOST_STEPS]
    for name, step in shown[:_MOST_STEPS]:
        row = [name, format_ns(step["start_ns"]), format_ns(step["finish_ns"]), f"{step['flows']:,}"]
        rates = [format_rate(step[key]) if step.get(key) else "" for key in ("algbw", "busbw")]
        steps.append([*row, format_bytes(step["bytes"]), step.get("algorithm", ""), *rates])
    if (hidden := len(shown) - _MOST_STEPS) > 0:
        steps.append([f"and {hidden:,} more"] + [""] * 7)
    links = [["busiest links", "flows", "bytes", "utilization"]] + [
        [link["link"], f"{link['flows']:,}", format_bytes(link["bytes"]), f"{link['utilization']:.1%}"]
        for link in summary["busiest_links"]
    ]
    return [table for table in (without_empty_columns(steps), links) if len(table) > 1]


def summary_text(summary: dict[str, Any]) -> str:
    parts = [aligned(summary_rows(summary), numbers=False), *map(aligned, summary_tables(summary))]
    return with_notes(parts, summary["notes"])


def summary_html(summary: dict[str, Any]) -> str:
    tables = [html_table(summary_rows(summary), header=False), *map(html_table, summary_tables(summary))]
    return "".join(tables) + html_paragraphs([], summary["notes"])
