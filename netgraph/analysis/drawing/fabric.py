"""The fabric, with each direction of each link coloured by its load."""

import math
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

from netgraph.analysis.capacity_events import capacity_events, node_factors
from netgraph.analysis.drawing.failures import dead_links, slow_factors
from netgraph.analysis.drawing.positions import Positions, name_stem, place
from netgraph.analysis.drawing.style import WIDTH, label, new_figure
from netgraph.analysis.trace_columns import Links
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array

_MOST_VECTORS = 3000  # shapes in one layer; more are embedded as an image
_MOST_LABELS = 150
_ARC_POINTS = 15
_UNUSED, _DEAD = "#dcdcdc", "#c00000"
_EVENT_MARKS = {"went down": ("X", "#00b7ff"), "was slowed": ("v", "#5fe0a0")}
LOAD_COLOURS = LinearSegmentedColormap.from_list("load", mpl.colormaps["inferno_r"](np.linspace(0.08, 0.86, 64)))
_NODES = {"compute": ("o", "#ffffff"), "switch": ("s", "#cfd8e3"), "memory": ("D", "#56b4e9")}


class Marks(NamedTuple):
    """Where links or nodes were drawn, so that a page can name them on hover."""

    axes: Axes
    kind: str  # "link" or "node"
    ids: Array
    points: Array  # [mark, point, xy], in the data coordinates of `axes`
    size: float  # points across


def marked_fabric(trace: TraceView) -> tuple[Figure, list[Marks]]:
    links, topology = trace.links, trace.summary["topology"]
    positions = place(links, topology)
    scale = ScalarMappable(Normalize(0, links.utilization.max(initial=0) or 1), LOAD_COLOURS)
    colours = np.array(scale.to_rgba(links.utilization)).reshape(-1, 4)
    colours[links.bytes == 0] = mpl.colors.to_rgba(_UNUSED)
    dead = dead_links(trace)
    if positions.kind == "tiers":
        figure, marks = _in_tiers(links, positions.xy, colours)
        dead_lines = _tier_lines(positions.xy[dead[:, 0]], positions.xy[dead[:, 1]])
    else:
        figure, marks = _in_plane(links, positions, topology, colours)
        dead_lines = _plane_lines(links, positions, dead[:, 0], dead[:, 1])
    keys = _mark_failures(trace, marks)
    if len(dead):
        for axes in figure.axes:
            axes.add_collection(LineCollection(list(dead_lines), colors=_DEAD, linestyles=":"), autolim=False)
            axes.scatter(*_middles(dead_lines).T, s=25, c=_DEAD, marker="x", zorder=5)  # type: ignore[misc]
        keys.insert(0, _key("dead link", linestyle=":", marker="x", color=_DEAD))
    bar = figure.colorbar(
        scale, ax=figure.axes, format=lambda share, _: f"{100 * share:,.6g}%", shrink=0.7, aspect=28, pad=0.02
    )
    bar.set_label("link utilization over the run")
    bar.outline.set_visible(False)
    _legend(figure, links, "dies" in topology and positions.kind == "grid", keys)
    return figure, marks


def _key(text: str, **look: Any) -> Line2D:
    return Line2D([], [], label=text, **{"linestyle": "none", "markersize": 5, "mew": 0.7, **look})


def _legend(figure: Figure, links: Links, dies: bool, failures: list[Line2D]) -> None:
    keys = [_key(kind, marker=m, mfc=fill, mec="#444444") for kind, (m, fill) in _NODES.items() if kind in links.kinds]
    if not links.alive.all():
        keys.append(_key("dead", marker="x", color=_DEAD))
    keys += failures
    if not links.bytes.all():
        keys.append(_key("unused link", linestyle="-", color=_UNUSED, linewidth=2.5))
    if dies:
        keys.append(_key("die border", linestyle="--", color="#555555", linewidth=0.7))
    if len(keys) > 1 or failures:
        columns = min(len(keys), int(figure.get_figwidth() / 1.35)) if failures else len(keys)
        figure.legend(handles=keys, loc="outside lower center", ncols=columns)


def _mark_failures(trace: TraceView, marks: list[Marks]) -> list[Line2D]:
    """Mark what was slowed or went down. Of events, a node stands for its links. Returns the legend's keys."""
    links, events = trace.links, capacity_events(trace)
    by_node, by_link = node_factors(links, events), np.ones(len(links))
    np.minimum.at(by_link, events.link, events.factor)
    by_link[by_link >= np.minimum(by_node[links.src], by_node[links.dst])] = 1
    by_link = np.minimum(by_link, slow_factors(trace))
    keys = {}
    for mark in marks:
        factor = (by_link if mark.kind == "link" else by_node)[mark.ids]
        states = factor == 0, (factor > 0) & (factor < 1)
        for (name, (marker, fill)), chosen in zip(_EVENT_MARKS.items(), states, strict=True):
            if chosen.any():
                x, y = _middles(mark.points[chosen]).T
                size = float(np.clip(60 / math.sqrt(len(x)), 3, 8))
                look: dict[str, Any] = {"marker": marker, "mfc": fill, "mec": "black", "mew": 0.5, "ls": "none"}
                if mark.kind == "node":  # at its corner, clear of its name
                    look["transform"] = offset_copy(mark.axes.transData, mark.axes.figure, 4, 6, "points")  # type: ignore[arg-type]
                mark.axes.plot(x, y, ms=size, zorder=5, rasterized=len(x) > _MOST_VECTORS, **look)
                keys[name] = _key(name, marker=marker, mfc=fill, mec="black", markersize=7)
    return [keys[name] for name in _EVENT_MARKS if name in keys]


def _middles(lines: Array) -> Array:
    count = lines.shape[1]
    return (lines[:, (count - 1) // 2] + lines[:, count // 2]) / 2


def _in_plane(
    links: Links, positions: Positions, topology: dict[str, Any], colours: Array
) -> tuple[Figure, list[Marks]]:
    xy = positions.xy
    low, high = xy.min(axis=0) - 0.75, xy.max(axis=0) + 0.75
    widest = 0.7 / positions.node_scale
    unit = min((WIDTH - 1.3) / (high[0] - low[0]), 5.6 / (high[1] - low[1]), widest)  # inches between neighbours
    size = (high - low) * unit
    figure = new_figure(max(size[1] + 0.7, 2.2), max(size[0] + 1.3, 4.0))
    axes = figure.add_subplot(aspect="equal", xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    begin, end, stub, bow = _segments(links, positions, links.src, links.dst)
    length = np.linalg.norm(end - begin, axis=1, keepdims=True).clip(1e-9)
    # Half an arrow to the right of the line of travel, so that the two directions lie side by side.
    dense = positions.kind == "free" and len(links) > 3 * len(xy)
    tiny = unit < 0.06  # too small for arrowheads and nodes
    usual = 0.035 if dense else max(0.11 * positions.node_scale, 0.022 / unit)
    width = np.full_like(length, 0.3) if tiny else np.where(length < 0.6, 0.7 * usual, usual)
    width[bow > 0] *= 0.55
    radius = np.zeros_like(length) if tiny else np.minimum(0.19 * positions.node_scale, 0.2 * length)
    head, barb = (0, 1) if tiny else (np.minimum(np.where(bow[:, None] > 0, 3.5, 2.2) * width, 0.3 * length), 1.75)
    # The shaft and then the tip, as shares of the way from node to node.
    tail, tip = radius / length, 1 - np.where(stub[:, None], 0, radius) / length
    shaft = tail + np.linspace(0, 1, _ARC_POINTS if bow.any() else 2) * (tip - head / length - tail)
    inner = _arcs(begin, end, bow, np.hstack([shaft, tip]))
    along = np.gradient(inner, axis=1)
    right = _turned_right(along / np.linalg.norm(along, axis=2, keepdims=True).clip(1e-9))
    right[bow == 0] = _turned_right((end - begin) / length)[bow == 0, None]
    inner += right * 0.012
    across = right * width[:, None]
    barbs = inner[:, -2:-1] + across[:, -2:-1] * barb
    outlines = np.concatenate([inner, barbs, (inner + across)[:, -2::-1]], axis=1)
    lines = inner + across / 2
    if not bow.any():
        outlines, lines = np.delete(outlines, 1, axis=1), np.delete(lines, 1, axis=1)
    order = np.lexsort((links.utilization, bow > 0))
    shapes = outlines[order]
    arrows = PolyCollection(shapes, facecolors=colours[order], linewidths=0, rasterized=len(links) > _MOST_VECTORS)  # type: ignore[arg-type]
    axes.add_collection(arrows, autolim=False)
    marks = [Marks(axes, "link", np.arange(len(links)), lines, float(np.max(width, initial=0)) * unit * 72 * 1.5)]
    sizes = np.where(links.kinds == "memory", 0.2, 0.38) * positions.node_scale * unit * 72
    marks += _nodes(axes, links, xy, sizes, links.alive & tiny)
    if positions.coords is not None and positions.coords.shape[1] == 2:
        _grid_frame(axes, links, topology, positions.coords)
    else:
        axes.set_axis_off()
        _plane_titles(axes, positions)
    return figure, marks


def _turned_right(vectors: Array) -> Array:
    return np.stack([vectors[..., 1], -vectors[..., 0]], axis=-1)


def _arcs(begin: Array, end: Array, bow: Array, shares: Array) -> Array:
    """[link, point, xy]: the points at these shares of the way, on arcs whose middles lie `bow` to the right."""
    line = end - begin
    aside = _turned_right(line) * (bow / np.linalg.norm(line, axis=1).clip(1e-9))[:, None]
    height = (4 * shares * (1 - shares)).clip(0) ** 0.6  # steep at the ends, to get clear of the straight links
    return begin[:, None] + shares[..., None] * line[:, None] + height[..., None] * aside[:, None]


def _plane_lines(links: Links, positions: Positions, src: Array, dst: Array) -> Array:
    begin, end, _, bow = _segments(links, positions, src, dst)
    return _arcs(begin, end, bow, np.linspace(0, 1, _ARC_POINTS)[None])


def _segments(links: Links, positions: Positions, src: Array, dst: Array) -> tuple[Array, Array, Array, Array]:
    """The ends of a link from each `src` to its `dst`, whether it is a stub, and how far it bows.

    One that wraps round, or leaves its plane, is a stub that points the way from its source.
    """
    begin, end = positions.xy[src], positions.xy[dst]
    if positions.coords is None:
        return begin, end, np.zeros(len(src), bool), np.zeros(len(src))
    moves = np.nan_to_num(positions.coords[dst] - positions.coords[src])
    spans = np.nanmax(positions.coords, axis=0)
    straight = np.count_nonzero(moves, axis=1) == 1
    wraps = straight[:, None] & (np.abs(moves) == spans) & (spans > 1)
    # A full row of long links is a flattened butterfly and not a torus; those stay lines.
    steps = np.abs(np.nan_to_num(positions.coords[links.dst] - positions.coords[links.src]))
    wraps &= ~((np.count_nonzero(steps, axis=1) == 1)[:, None] & (steps > 1) & (steps < spans)).any(axis=0)
    stub = wraps.any(axis=1) | (straight & moves[:, 2:].any(axis=1))
    directions = np.array([(0.68, 0), (0, 0.68), *[(0.36, 0.36), (-0.36, 0.36)] * len(spans)])[: len(spans)]
    end = np.where(stub[:, None], begin + (np.sign(moves) * np.where(wraps, -1, 1)) @ directions, end)
    # Links that skip nodes along a row bow round them, the longest furthest.
    skips = np.where(straight & ~stub, np.abs(moves).sum(axis=1) - 1, 0).clip(0)
    least = 0.1 + 0.2 * positions.node_scale
    return begin, end, stub, np.where(skips > 0, least + (0.5 - least) * (1 - 1 / skips.clip(1)), 0)


def _grid_frame(axes: Axes, links: Links, topology: dict[str, Any], coords: Array) -> None:
    origin = np.min([links.coords[node] or [] for node in np.flatnonzero(~np.isnan(coords[:, 0]))], axis=0)
    for index, (axis, name) in enumerate(((axes.xaxis, "x"), (axes.yaxis, "y"))):
        top = np.nanmax(coords[:, index])
        ticks = [t for t in MaxNLocator(10, integer=True, steps=[1, 2, 4, 8, 10]).tick_values(0, top) if 0 <= t <= top]
        if len(origin) == 2:
            axis.set_ticks(ticks, [f"{tick + origin[index]:g}" for tick in ticks])
            axis.set_label_text(name)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    if "dies" in topology and "tiles" in topology:
        xs, ys = (np.arange(topology["dies"][axis] + 1) * topology["tiles"][axis] - 0.5 for axis in (0, 1))
        look: dict[str, Any] = {"colors": "#555555", "linestyles": "--", "linewidths": 0.6, "zorder": 0.5}
        axes.vlines(xs, ys[0], ys[-1], **look)
        axes.hlines(ys, xs[0], xs[-1], **look)


def _plane_titles(axes: Axes, positions: Positions) -> None:
    coords = positions.coords
    if coords is not None and coords.shape[1] > 2:
        corners = np.flatnonzero((coords[:, 0] == 0) & (coords[:, 1] == np.nanmax(coords[:, 1])))
        if len(corners) > 64:
            return
        for node in corners:
            text = "z = " + ", ".join(f"{z:g}" for z in coords[node, 2:])
            axes.text(*(positions.xy[node] + [0.2, 0.7]), text, fontsize=7, va="bottom")  # type: ignore[call-arg]


def _in_tiers(links: Links, xy: Array, colours: Array) -> tuple[Figure, list[Marks]]:
    """Two panels, since the two directions of so many crossing links cannot lie side by side."""
    tiers, counts = np.unique(xy[:, 1], return_counts=True)
    figure = new_figure(min(2 * (0.62 * len(tiers) + 0.45) + 0.3, 9))
    begin, end = xy[links.src], xy[links.dst]
    level = begin[:, 1] == end[:, 1]
    outward = np.where(level, begin[:, 0] < end[:, 0], np.abs(end[:, 1]) > np.abs(begin[:, 1]))
    lines = _tier_lines(begin, end)
    heights = np.concatenate([tiers, lines[:, :, 1].ravel()])
    width = float(np.clip(22 / math.sqrt(len(links) + 1), 0.35, 2.2))
    sizes = np.clip(0.8 * (WIDTH - 1.7) * 72 / counts[np.searchsorted(tiers, xy[:, 1])], 1.2, 13)
    titles = ("away from the compute nodes", "towards the compute nodes")
    sideways = (", and left to right", ", and right to left") if level.any() else ("", "")
    marks = []
    for axes, chosen, title, more in zip(figure.subplots(2), (outward, ~outward), titles, sideways, strict=True):
        ids = np.flatnonzero(chosen)
        ids = ids[np.argsort(links.utilization[ids], kind="stable")]
        drawn = LineCollection(
            list(lines[ids]), colors=colours[ids], linewidths=width, rasterized=len(links) > _MOST_VECTORS
        )
        axes.add_collection(drawn, autolim=False)
        axes.set(xlim=(-0.01, 1.01), ylim=(heights.min() - 0.25, heights.max() + 0.25), xticks=[], title=title + more)
        axes.set_yticks(tiers, [_tier_name(links, xy[:, 1] == tier) for tier in tiers])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        marks += [Marks(axes, "link", ids, lines[ids], max(width, 1.5))]
        marks += _nodes(axes, links, xy, sizes, np.zeros(len(xy), bool))
        for tier in tiers:
            _name_switches(axes, links, np.flatnonzero((xy[:, 1] == tier) & (links.kinds == "switch")), xy, sizes)
    return figure, marks


def _tier_lines(begin: Array, end: Array) -> Array:
    """[link, point, xy]. Links within a tier are arcs."""
    level = begin[:, 1] == end[:, 1]
    share = np.linspace(0, 1, 9 if level.any() else 2)[None, :, None]
    lines = begin[:, None] + share * (end - begin)[:, None]
    rise = np.where(level, 0.15 + 0.75 * np.sqrt(np.abs(end - begin)[:, 0]), 0)
    arch = np.where(begin[:, 1] == 0, -rise, rise)
    lines[:, :, 1] += arch[:, None] * 4 * share[..., 0] * (1 - share[..., 0])
    return lines


def _name_switches(axes: Axes, links: Links, switches: Array, xy: Array, sizes: Array) -> None:
    """Name a tier's switches if there is room. Where the tier's label gives the stem, the number is enough."""
    if not 0 < len(switches) <= _MOST_LABELS:
        return
    names = [links.names[node] for node in switches]
    stem = _common_stem(names)
    names = [label(name.removeprefix(stem).lstrip("_-."), 14) for name in names]
    longest = max(2, *map(len, names))
    fitted = min(sizes[switches].min() * 1.3 / longest, 7)
    for node, name in zip(switches, names, strict=True):
        if fitted >= 4 and links.alive[node]:
            axes.text(xy[node, 0], xy[node, 1], name, ha="center", va="center_baseline", size=fitted, zorder=4)
        elif len(switches) * (longest + 1) <= 100:
            above = (0, sizes[node] / 2 + 1)
            axes.annotate(name, xy[node], above, textcoords="offset points", ha="center", va="bottom", size=6)


def _common_stem(names: list[str]) -> str:
    """Empty if the names differ by more than their numbers."""
    stems = set(map(name_stem, names))
    return stems.pop() if len(stems) == 1 else ""


def _tier_name(links: Links, members: Array) -> str:
    """What its nodes' names have in common, such as `spine`, or else their kind."""
    stem = _common_stem([links.names[node] for node in np.flatnonzero(members)])
    name = stem or " and ".join(sorted(set(links.kinds[members])))
    return f"{np.count_nonzero(members):,} {label(name, 18)}"


def _nodes(axes: Axes, links: Links, xy: Array, sizes: Array, hidden: Array) -> list[Marks]:
    many = len(xy) > _MOST_VECTORS / 4
    for kind, (marker, fill) in _NODES.items():
        nodes = np.flatnonzero((links.kinds == kind) & links.alive & ~hidden)
        look = {"edgecolors": "#444444", "linewidths": np.minimum(sizes[nodes] / 14, 0.6), "rasterized": many}
        axes.scatter(*xy[nodes].T, s=sizes[nodes] ** 2, c=fill, marker=marker, zorder=3, **look)  # type: ignore[misc, arg-type]
    dead = ~links.alive
    axes.scatter(xy[dead, 0], xy[dead, 1], s=(0.8 * sizes[dead]).clip(2) ** 2, c=_DEAD, marker="x", zorder=3)
    computes = np.flatnonzero((links.kinds == "compute") & links.alive)
    if 0 < len(computes) <= _MOST_LABELS:
        names = [label(links.names[node], 14) for node in computes]
        fitted = min(sizes[computes].min() * 1.3 / max(2, *map(len, names)), 7)
        for node, name in zip(computes, names, strict=True):
            if fitted >= 4:
                axes.text(xy[node, 0], xy[node, 1], name, ha="center", va="center_baseline", size=fitted, zorder=4)
            elif len(computes) <= 24 and sizes[node] >= 10:
                below = (0, -sizes[node] / 2 - 1)
                axes.annotate(name, xy[node], below, textcoords="offset points", ha="center", va="top", size=6)
    return [Marks(axes, "node", np.arange(len(xy)), xy[:, None], max(float(np.median(sizes)), 2))]
