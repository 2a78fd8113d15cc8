"""The figure of a diff: its largest changes."""

from typing import Any

from matplotlib.figure import Figure

from netgraph.analysis.drawing.style import PART_COLOURS, label, new_figure, time_unit

_MOST_BARS = 10


def changes(entries: list[dict[str, Any]]) -> Figure:
    """A bar for each of the largest changes: to the right if B took longer."""
    shown = entries[:_MOST_BARS]
    figure = new_figure(0.7 + 0.2 * len(shown))
    axes = figure.add_subplot()
    scale, unit = time_unit(abs(shown[0]["change_ns"]))
    widths = [entry["change_ns"] / scale for entry in shown]
    colours = [PART_COLOURS["contention" if width > 0 else "transmission"] for width in widths]
    axes.barh(range(len(shown)), widths, 0.72, color=colours)
    axes.axvline(0, color="black", linewidth=0.7)
    axes.set_yticks(range(len(shown)), [label(entry["name"]) for entry in shown])
    reach = 1.05 * abs(widths[0])
    axes.set(xlim=(-reach, reach), ylim=(len(shown) - 0.4, -0.6), xlabel=f"time in B less time in A ({unit})")
    axes.spines["left"].set_visible(False)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    return figure
