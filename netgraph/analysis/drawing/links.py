"""Figures of how busy a run's links were over time."""

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from netgraph.analysis.drawing.fabric import LOAD_COLOURS
from netgraph.analysis.drawing.link_use import Utilization, class_utilization, notable_links, utilization_of
from netgraph.analysis.drawing.style import COLOURS, empty_figure, label, new_figure, time_unit
from netgraph.analysis.trace_view import TraceView
from netgraph.units import PS_PER_NS

_MOST_HEAT_MAP_ROWS = 40
_IDLE_COLOUR, _DOWN_COLOUR = "#eeeeee", "#56b4e9"


def utilization(trace: TraceView) -> Figure:
    if not trace.links.bound_ns.any():
        return empty_figure("No bytes crossed a link.")
    busiest, classes = utilization_of(trace, [int(trace.links.bound_ns.argmax())]), class_utilization(trace)
    figure = new_figure(2.7)
    axes = figure.add_subplot()
    scale, unit = time_unit(trace.makespan_ns)
    edges = busiest.edges / PS_PER_NS / scale
    drawn = [axes.stairs(np.nan_to_num(busiest.shares[0]), edges, fill=True, color="#d9d9d9")]
    for shares, colour in zip(classes.shares, COLOURS, strict=False):
        drawn.append(axes.stairs(shares, edges, baseline=None, color=colour, linewidth=1.4))
    axes.set(xlim=(0, edges[-1]), ylim=(0, 1.04 * max(_top(busiest), _top(classes))))
    axes.set(xlabel=f"time ({unit})", ylabel=_axis_label(busiest, classes))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y")
    names = [label(name, 44) for name in (f"busiest: {busiest.names[0]}", *classes.names)]
    figure.legend(drawn, names, loc="outside upper center", ncols=min(len(names), 3))
    return figure


def heat_map(trace: TraceView) -> Figure:
    """A row for each notable link, by class and then with the busiest first."""
    links = trace.links
    if not links.bound_ns.any():
        return empty_figure("No bytes crossed a link.")
    notable = notable_links(trace, _MOST_HEAT_MAP_ROWS)
    classes = {name: np.intersect1d(members, notable).tolist() for name, members in links.class_links.items()}
    classes = {name: sorted(rows, key=lambda link: -links.bound_ns[link]) for name, rows in classes.items() if rows}
    use = utilization_of(trace, [link for rows in classes.values() for link in rows])
    figure = new_figure(1.3 + 0.125 * max(len(notable), 4))
    axes = figure.add_subplot()
    scale, unit = time_unit(trace.makespan_ns)
    colours = LOAD_COLOURS.with_extremes(under=_IDLE_COLOUR, bad=_DOWN_COLOUR)
    edges, borders = use.edges / PS_PER_NS / scale, np.arange(len(notable) + 1) - 0.5
    axes.pcolormesh(edges, borders, use.shares, cmap=colours, vmin=1e-6, vmax=_top(use), rasterized=True)
    axes.set_yticks(range(len(notable)), [label(name) for name in use.names], fontsize=7)
    axes.set(xlabel=f"time ({unit})", ylim=(borders[-1], borders[0]))
    ends = np.cumsum([len(rows) for rows in classes.values()])
    axes.hlines(ends[:-1] - 0.5, 0, edges[-1], "white", linewidth=2)
    names = [f"{label(name, 20)}: {len(rows)} of {len(links.class_links[name]):,}" for name, rows in classes.items()]
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(ends - np.diff(ends, prepend=0) / 2 - 0.5, names, fontsize=7.5)
    for side in (axes, beside):
        side.tick_params(axis="y", length=0)
    scale_bar = ScalarMappable(Normalize(0, _top(use)), colours)
    figure.colorbar(
        scale_bar, ax=axes, location="top", shrink=0.5, aspect=30, format=PercentFormatter(1), label=_axis_label(use)
    )
    if np.isnan(use.shares).any():
        figure.legend([Patch(color=_DOWN_COLOUR)], ["link down"], loc="upper right", handlelength=1.1)
    return figure


def _top(use: Utilization) -> float:
    """Only under `ideal` can it be over 100%."""
    return float(np.nanmax(use.shares, initial=1))


def _axis_label(*uses: Utilization) -> str:
    return "utilization (estimated)" if any(use.is_estimate for use in uses) else "utilization"
