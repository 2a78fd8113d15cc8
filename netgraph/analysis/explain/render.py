"""An explanation in words and tables."""

from typing import Any

from netgraph.analysis.explain.causes import Causes
from netgraph.analysis.explain.evidence import MATTERS
from netgraph.text import (
    Rows,
    aligned,
    counted,
    html_paragraphs,
    html_table,
    with_notes,
    without_empty_columns,
    wrapped,
)
from netgraph.units import format_ns

_MOST_ROWS = 5

_BOUNDS = {
    "dependency_chain": "longest dependency chain",
    "compute_unit": "busiest compute unit",
    "resource": "busiest resource",
    "injection": "injection",
    "ejection": "ejection",
}


def findings(figures: dict[str, Any], causes: Causes) -> list[str]:
    """At most three findings: two causes, and then a third if it is a fault, or else the run as a whole."""
    makespan, parts = figures["makespan_ns"], figures["critical_path_ns"]
    if not makespan:
        return ["The run took no time."]
    faults = [*causes.outliers, *causes.interference]
    if len(faults) > 2:
        return [cause.text for cause in faults[:3]]
    # A fault's time is also in the costs of the design, so those are worth a sentence only if they are far greater.
    least = 2 * sum(cause.time for cause in faults)
    sentences = [cause.text for cause in faults] + [cause.text for cause in causes.design if cause.time > least]
    if figures["gap_ns"] < 0.0005 * makespan:
        bound = "which meets its lower bound"
    else:
        bound = f"against a lower bound of {format_ns(figures['lower_bound_ns'])}"
    if figures["bounds"][0]["bound"] == "resource":
        bound += " on these routes"
    main = [part for part in sorted(parts, key=lambda part: -parts[part]) if parts[part] >= MATTERS * makespan]
    shares = ", ".join(f"{parts[part] / makespan:.0%} {part}" for part in main)
    overview = f"The run took {format_ns(makespan)}, {bound}. Its critical path is {shares}."
    if not causes.outliers:
        overview += " No faulty link or node held it up."
    return [*sentences[:2], overview]


def best_change(changes: list[dict[str, Any]]) -> str:
    if not changes:
        return "No link carries anything, so there is none to make faster."
    best = changes[0]
    if best["gain_ns"] <= 0:
        return "None of the changes tried makes the run shorter."
    saved = best["gain_ns"] / (best["gain_ns"] + best["makespan_ns"])
    return f"The best change tried is {_change(best)}: it saves {format_ns(best['gain_ns'])} ({saved:.1%})."


def _change(change: dict[str, Any]) -> str:
    if change["kind"] == "events":
        return "a run without the events"
    how = "twice the bandwidth" if change["attribute"] == "bandwidth" else "half the latency"
    return f"{change['kind']} {change['name']} with {how}"


def tables(figures: dict[str, Any]) -> list[Rows]:
    """The first row of each table is its header. Columns of nothing but zeros are left out."""
    makespan = figures["makespan_ns"] or 1

    def cost(time: float) -> list[str]:
        return [format_ns(time), f"{time / makespan:.1%}"]

    def costs(title: str, key: str, entries: list[dict[str, Any]]) -> Rows:
        entries = entries[:_MOST_ROWS]
        parts = [part for part in figures["critical_path_ns"] if any(entry.get(f"{part}_ns") for entry in entries)]
        rows = [[title, "time", "share", *parts, "busy"]]
        for entry in entries:
            busy = f"{entry['busy_ns'] / makespan:.1%}" if "busy_ns" in entry else ""
            rows.append([entry[key], *cost(entry["time_ns"]), *(format_ns(entry[f"{p}_ns"]) for p in parts), busy])
        return without_empty_columns(rows)

    path = [[f"critical path, {counted(figures['critical_path_ops'], 'op')}", "time", "share"]]
    path += [[part, *cost(time)] for part, time in figures["critical_path_ns"].items()]
    path.append(["makespan", *cost(figures["makespan_ns"])])
    bounds = [["lower bounds", "time", "share", "where"]]
    bounds += [[_BOUNDS[bound["bound"]], *cost(bound["time_ns"]), bound["where"]] for bound in figures["bounds"]]
    links = costs("links on the path", "link", figures["links"])
    classes = costs("link classes", "link_class", figures["link_classes"] if len(figures["link_classes"]) > 1 else [])
    nodes = costs("nodes on the path", "node", figures["nodes"])
    steps = costs("steps on the path", "step", figures["steps"])
    delays = [["step", "waited behind", "on the path (estimate)", "upper bound", "over all its ops", "most at"]]
    between_steps = [delay for delay in figures["delays"] if delay["by"] != delay["step"]][:3]
    for place, delay in enumerate(figures["delays"]):
        if place < _MOST_ROWS or delay in between_steps:
            by = "itself" if delay["by"] == delay["step"] else delay["by"] or "(not followed)"
            times = [format_ns(delay[key]) for key in ("time_ns", "upper_bound_ns", "all_ops_ns")]
            delays.append([delay["step"], by, *times, delay["where"]])
    events = [["events on the path", "time (estimate)", "share", "down for", "slowed for"]]
    for one in figures["events"][:_MOST_ROWS]:
        events.append([one["link"], *cost(one["time_ns"]), format_ns(one["down_ns"]), format_ns(one["slowed_ns"])])
    stalls = [["longest stalls", "step", "from", "to", "time", "at", "rerouted"]]
    for one in figures["stalls"][:_MOST_ROWS]:
        flow = f"op {one['op_id']}", one["step"], one["src"], one["dst"]
        stalls.append([*flow, format_ns(one["stalled_ns"]), one["link"], "yes" if one["rerouted"] else "no"])
    changes = [["what if", "links", "makespan", "gain", "share"]]
    for one in figures["what_if"]:
        changes.append([_change(one), f"{one['links']:,}", format_ns(one["makespan_ns"]), *cost(one["gain_ns"])])
    every = path, bounds, events, stalls, links, classes, nodes, steps, delays, changes
    return [table for table in every if len(table) > 1]


def as_text(figures: dict[str, Any]) -> str:
    lead = "\n".join(map(wrapped, figures["findings"]))
    return with_notes([lead, *map(aligned, tables(figures))], figures["notes"])


def as_html(figures: dict[str, Any]) -> str:
    return html_paragraphs(figures["findings"], figures["notes"]) + "".join(map(html_table, tables(figures)))
