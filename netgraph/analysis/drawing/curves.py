"""The textbook figures: latency, and accepted throughput, against offered load."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from netgraph.analysis.curve.search import SATURATED
from netgraph.analysis.curve.table import curve_names
from netgraph.analysis.drawing.studies import Row, Where, selected
from netgraph.analysis.drawing.style import COLOURS, MARKERS, empty_figure, label, new_figure, time_unit
from netgraph.analysis.sources import Study
from netgraph.errors import check_choice

_AXIS_NAMES = {
    "mean_flow_ns": "mean latency",
    "p99_flow_ns": "99th-percentile latency",
    "accepted": "accepted throughput",
}


def load_curves(study: Study, y: str, where: Where) -> Figure:
    y = check_choice("y", f"{y}_ns" if f"{y}_ns" in _AXIS_NAMES else y, _AXIS_NAMES)
    rows = selected(study, where)
    if not any(row["points"] for row in rows):
        return empty_figure("Every policy failed.")
    figure = new_figure(3.6, 5.6)
    keys = draw_curves(figure.add_subplot(), rows, y)
    columns = max(1, min(len(keys), 80 // (7 + max(len(str(key.get_label())) for key in keys))))
    figure.legend(handles=keys, loc="outside upper center", ncols=columns)
    return figure


def draw_curves(axes: Axes, rows: list[Row], y: str) -> list[Any]:
    """Draw the rows of a curve's table, and give the keys of a legend."""
    drawn = [row for row in rows if row["points"]]
    in_rates = len({f"{row['link_bandwidth']:.6g}" for row in rows}) > 1  # then loads are not comparable
    top = _top_latency(drawn, y) if y != "accepted" else 0
    scale, unit = time_unit(top)
    keys: list[Any] = []
    for index, (name, row) in enumerate(zip(curve_names(rows), rows, strict=True)):
        colour, per_load = COLOURS[index % len(COLOURS)], row["link_bandwidth"] / 1e9 if in_rates else 1
        look: dict[str, Any] = {"color": colour, "marker": MARKERS[index % len(MARKERS)], "ms": 3}
        outcome = " (failed)" if row["error"] else ""
        keys.append(Line2D([], [], label=f" {label(name, 60)}{outcome}", **look))
        loads = [point["load"] * per_load for point in row["points"]]
        values = [point[y] * (per_load if y == "accepted" else 1 / scale) for point in row["points"]]
        if y == "mean_flow_ns" and loads:
            spread = ([point[f"mean_flow_{end}_ns"] / scale for point in row["points"]] for end in ("min", "max"))
            axes.fill_between(loads, *spread, color=colour, alpha=0.18, linewidth=0)  # type: ignore[arg-type]
            loads, values = [0, *loads], [row["zero_load_ns"] / scale, *values]
        axes.plot(loads, values, **look)
        if row["load_bound"]:
            line = axes.axhline if y == "accepted" else axes.axvline
            line(row["load_bound"] * per_load, color=colour, linestyle=(2 * index, (2, 3)), linewidth=1)
        if row["saturation"] and y == "mean_flow_ns":
            at = row["saturation"] * per_load, SATURATED * row["zero_load_ns"] / scale
            axes.plot(*at, "o", ms=7, mfc="none", mec=colour)
    if any(row["load_bound"] for row in rows):
        keys.append(Line2D([], [], color="#555555", linestyle=(0, (2, 3)), linewidth=1, label="channel-load bound"))
    if y == "mean_flow_ns" and any(row["saturation"] for row in rows):
        keys.append(Line2D([], [], marker="o", ms=7, mfc="none", mec="#555555", ls="none", label="saturation"))
    if y == "mean_flow_ns" and any(row["seeds"] > 1 for row in rows):
        keys.append(Patch(color="#cccccc", label="range over seeds"))
    load_unit = "GB/s from each rank" if in_rates else "fraction of a link"
    axes.set(xlabel=f"offered load ({load_unit})", ylabel=f"{_AXIS_NAMES[y]} ({unit if top else load_unit})")
    axes.set_xlim(0, None if y == "accepted" else _last_load(drawn, in_rates))
    axes.set_ylim(0, top / scale or None)
    axes.grid()
    return keys


def _top_latency(rows: list[Row], y: str) -> float:
    """A little above saturation. Past it, latency depends only on how long the run is."""
    below = [
        point[y] for row in rows for point in row["points"] if point["mean_flow_ns"] < SATURATED * row["zero_load_ns"]
    ]
    least = SATURATED * max(row["zero_load_ns"] for row in rows)
    return 1.4 * max(least, *below, *(row["points"][0][y] for row in rows))


def _last_load(rows: list[Row], in_rates: bool) -> float:
    """A little past the last saturation load or bound. The search may have gone far beyond."""
    ends = [max(row["saturation"] or row["points"][-1]["load"], row["load_bound"] or 0) for row in rows]
    return 1.15 * max(
        end * (row["link_bandwidth"] / 1e9 if in_rates else 1) for end, row in zip(ends, rows, strict=True)
    )
