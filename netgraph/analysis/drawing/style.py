"""One look for every figure."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib as mpl
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from netgraph.text import printable
from netgraph.units import format_ns

WIDTH = 7.0  # inches: the text width of a two-column paper
# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#333333", "#b8a800")
MARKERS = "osD^vPX<>*"
PART_COLOURS = {
    "compute": "#009e73",
    "transmission": "#0072b2",
    "latency": "#56b4e9",
    "contention": "#d55e00",
    "events": "#762a9e",
    "idle": "#bbbbbb",
}

_SETTINGS: dict[Any, Any] = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.linewidth": 0.7,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3.5,
    "text.parse_math": False,  # users' names stay text, dollar signs and all
    "text.usetex": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "netgraph",
}


@contextmanager
def styled() -> Iterator[None]:
    with mpl.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")  # viewers of SVG bring their own fonts
        yield


def new_figure(height: float, width: float = WIDTH) -> Figure:
    return Figure((width, height), layout="constrained")


def label(name: object, most: int = 36) -> str:
    return printable(name, most)


def time_unit(largest_ns: float) -> tuple[float, str]:
    """Nanoseconds in the unit that suits times up to this, and its name."""
    for scale, name in ((1e9, "s"), (1e6, "ms"), (1e3, "µs")):
        if largest_ns >= scale:
            return scale, name
    return 1.0, "ns"


def time_label(ns: float) -> str:
    return format_ns(ns).replace("us", "µs")


def log_ticks(axis: Axis, decades: float, as_time: bool = True) -> None:
    """Plain labels for a logarithmic axis. Matplotlib's own need mathtext, which is turned off."""
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 2.5 else (1,)))
    axis.set_major_formatter(FuncFormatter(lambda x, _: time_label(x) if as_time else f"{x:g}"))
    axis.set_minor_formatter(NullFormatter())


def empty_figure(reason: str) -> Figure:
    figure = new_figure(1.4)
    figure.add_subplot(frame_on=False, xticks=[], yticks=[]).text(
        0.5, 0.5, reason, ha="center", va="center", color="#777777"
    )
    return figure
