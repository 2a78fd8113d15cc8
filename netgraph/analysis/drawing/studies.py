"""Figures of many runs: a comparison's bars, and a sweep's curves."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from netgraph.analysis.drawing.style import (
    COLOURS,
    MARKERS,
    empty_figure,
    label,
    log_ticks,
    new_figure,
    time_label,
    time_unit,
)
from netgraph.analysis.sources import Study
from netgraph.errors import InputError, LimitError, NetgraphError, listed, shown, suggest
from netgraph.units import to_bytes, to_rate, to_seconds

MAX_PANELS = 36

_MOST_SERIES = 10
_NAMES = {"mean_flow_ns": "mean latency", "p99_flow_ns": "99th-percentile latency"}
_NAMES |= {"mean_crossing_ns": "mean latency across the fabric"}

Row = dict[str, Any]
Where = Mapping[str, Any] | None  # the values that the runs to draw must have


def comparison(study: Study, y: str, where: Where) -> Figure:
    """A bar for each routing, in a panel for each sharing model."""
    y, rows = column_named(study, y, list(study.columns)), selected(study, where)
    _check_numbers(rows, y)
    groups = grouped(rows, lambda row: row["sharing"])
    figure = new_figure(min(0.8 + 0.24 * len(rows) + 0.45 * len(groups), 40))
    top = max((row.get("makespan_max_ns") if y == "makespan_ns" else None) or row[y] or 0 for row in rows) or 1
    scale, unit = time_unit(top) if y.endswith("_ns") else (1.0, "")
    heights = [len(group) + 0.4 for group in groups.values()]
    panels = figure.subplots(len(groups), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (sharing, group) in zip(panels, groups.items(), strict=True):
        group.sort(key=lambda row: math.inf if row[y] is None else row[y])
        for place, row in enumerate(group):
            value, text = row[y] or 0, "failed" if row.get("error") else ""
            right = value
            if row[y] is not None:
                text = time_label(value) if unit else f"{value:.4g}"
                axes.barh(place, value / scale, 0.7, color=COLOURS[0] if value == group[0][y] else "#9dc3de")
            if y == "makespan_ns" and row.get("makespan_max_ns") not in (None, row.get("makespan_min_ns")):
                right = row["makespan_max_ns"]
                axes.plot([row["makespan_min_ns"] / scale, right / scale], [place] * 2, color="black", linewidth=1)
            if y == "makespan_ns" and row.get("resource_bound_ns"):
                axes.plot(row["resource_bound_ns"] / scale, place, "|", color=COLOURS[3], markersize=11, mew=1.6)
                right = max(right, row["resource_bound_ns"])
            axes.annotate(text, (right / scale, place), (5, 0), textcoords="offset points", va="center", size=7.5)
        axes.set_yticks(range(len(group)), [label(_bar_name(study, row), 48) for row in group])
        axes.set(ylim=(len(group) - 0.3, -0.7))
        axes.set_title(f"sharing: {label(sharing)}", loc="left")
        axes.tick_params(axis="y", length=0)
        axes.grid(axis="x")
    panels[-1].set_xlim(0, max(1.16 * top / scale, panels[-1].get_xlim()[1]))
    panels[-1].set_xlabel(_axis_name(y, unit))
    if y == "makespan_ns":
        keys = [Line2D([], [], marker="|", color=COLOURS[3], ls="none", ms=10, mew=1.6, label="busiest resource alone")]
        if any(row.get("makespan_max_ns") != row.get("makespan_min_ns") for row in rows):
            keys.append(Line2D([], [], color="black", linewidth=1, label="least to most over seeds"))
        figure.legend(handles=keys, loc="outside upper right", ncols=2)
    return figure


def _bar_name(study: Study, row: Row) -> str:
    return f"{row['topology']}, {row['routing']}" if "topology" in study.keys else row["routing"]


class Scale(NamedTuple):
    """Where a key's values go on an axis."""

    positions: dict[Any, float]
    kind: str  # "linear", "log" or "names"


def varying_keys(study: Study) -> list[str]:
    """The keys worth an axis, the one with most values first among those that are quantities."""
    keys = [key for key in study.keys if len(set(study.columns[key])) > 1 and not is_seed(key)]

    def worth(key: str) -> tuple[bool, int]:
        values = list(dict.fromkeys(study.columns[key]))
        return _scale(values).kind == "names", -len(values)

    return sorted(keys, key=worth)


def load_key(study: Study) -> str | None:
    return next((key for key in study.keys if key.endswith("load") and not key.endswith("workload")), None)


def is_seed(key: str) -> bool:
    return key.rpartition(".")[2] == "seed"


def column_named(study: Study, name: str, among: list[str]) -> str:
    """A column by its whole name or, if that is clear, by the end of it or without `_ns`."""
    found = [name] if name in among else [key for key in among if key.endswith(f".{name}") or key == f"{name}_ns"]
    if len(found) > 1:
        raise InputError(f"{name!r} could mean {listed(found)}; give the whole key")
    if not found:
        raise InputError(f"the {study.kind} has no {shown(name)} to draw by; {suggest(name, among)}")
    return found[0]


def curves(study: Study, x: str, y: str, series: str | None = None, where: Where = None) -> Figure:
    """`y` against the key `x`. One other key gives the curves, the rest the panels, and seeds a spread."""
    if y not in study.columns:
        study = study._replace(columns=_step_figures(study) | study.columns)
    x, y = column_named(study, x, study.keys), column_named(study, y, list(study.columns))
    series = series and column_named(study, series, [key for key in study.keys if key != x])
    rows = selected(study, where)
    _check_numbers(rows, y)
    others = [key for key in study.keys if key != x and not is_seed(key) and len(_distinct(rows, key)) > 1]
    for key in reversed(list(others)):  # of keys that move together, one is enough
        if key != series and any(_follows(rows, key, other) for other in (x, *others) if other != key):
            others.remove(key)
    if others and not series:
        series = max(others, key=lambda key: _worth_as_series(key, len(_distinct(rows, key))))
    facets = sorted((key for key in others if key != series), key=lambda key: -len(_distinct(rows, key)))
    panels = grouped(rows, lambda row: tuple(row[key] for key in reversed(facets)))
    if len(panels) > MAX_PANELS:
        raise LimitError(
            f"the figure would have {len(panels):,} panels, past the limit of {MAX_PANELS}; "
            f"fix some of {listed(facets)} with `where`"
        )
    values = [row[y] for row in rows if row[y] is not None]
    if not values:
        return empty_figure("Every point failed.")
    across, most_across = (len(_distinct(rows, facets[0])), 5) if len(facets) > 1 else (len(panels), 4)
    if across > most_across:
        across = 3 if len(panels) <= 9 else 4
    down = math.ceil(len(panels) / across)
    names = _distinct(rows, series) if series else [None]
    figure = new_figure(3.2, 5.2) if len(panels) == 1 else new_figure(0.9 + down * (2.3 if across < 3 else 1.8))
    grid = figure.subplots(down, across, sharex=True, sharey=True, squeeze=False).ravel()
    logarithmic = min(values) > 0 and max(values) > 20 * min(values)
    scale, unit = time_unit(max(values)) if y.endswith("_ns") and not logarithmic else (1.0, "")
    along, spread = _scale(_distinct(rows, x)), False
    gap = min(0.12, 0.6 / len(names)) if along.kind == "names" else 0  # between the marks of one name
    for axes, (facet, members) in zip(grid, sorted(panels.items(), key=_facet_order(rows, facets)), strict=False):
        for name, points in grouped(members, lambda row: row[series] if series else None).items():
            index = names.index(name)
            shift = (index - (len(names) - 1) / 2) * gap
            spread |= _curve(axes, points, x, y, along, scale, shift, _look(index, along))
        titles = [_value_name(key, value, study) for key, value in zip(reversed(facets), facet, strict=True)]
        axes.set_title("\n".join(label(title, 110 // across) for title in titles), size=8)
        axes.grid()
    for spare in range(len(panels), len(grid)):
        grid[spare].set_axis_off()
        grid[spare - across].tick_params(labelbottom=True)
    if logarithmic:
        grid[0].set_yscale("log")
        decades = math.log10(max(values) / min(values))
        log_ticks(grid[0].yaxis, decades if len(panels) == 1 else decades + 1, y.endswith("_ns"))
    elif min(values) >= 0 and min(values) < 0.6 * max(values):
        grid[0].set_ylim(bottom=0)
    _x_ticks(list(grid), along, across)
    x_name, y_name = "offered load" if x == load_key(study) else label(x, 60), _axis_name(y, unit)
    if len(panels) == 1:
        grid[0].set(xlabel=x_name, ylabel=y_name)
    else:
        figure.supxlabel(x_name, size=8.5)
        figure.supylabel(y_name, size=8.5)
    keys: list[Any] = []
    if series:
        for index, name in enumerate(names):
            keys.append(Line2D([], [], label=" " + label(_value_name(series, name, study), 64), **_look(index, along)))
    if spread:
        keys.append(Patch(color="#cccccc", label="range over seeds; the mark is the median"))
    if failed := sum(row[y] is None for row in rows):
        keys.append(
            Patch(
                color="none",
                label=f"{failed:,} of {len(rows):,} points failed and {'is' if failed == 1 else 'are'} left out",
            )
        )
    if keys:
        room = figure.get_figwidth() * 14 // (7 + max(len(key.get_label()) for key in keys))
        figure.legend(handles=keys[:40], loc="outside upper center", ncols=max(1, min(len(keys), int(room))))
    return figure


def _step_figures(study: Study) -> dict[str, list[Any]]:
    """The numbers in a sweep's `steps`, as columns such as `grads.finish_ns`."""
    columns: dict[str, list[Any]] = defaultdict(lambda: [None] * len(study.columns["steps"]))
    for point, steps in enumerate(study.columns.get("steps", [])):
        for step, figures in json.loads(steps or "{}").items():
            for figure, value in figures.items():
                if isinstance(value, int | float):
                    columns[f"{step}.{figure}"][point] = value
    return dict(columns)


def _follows(rows: list[Row], key: str, other: str) -> bool:
    """Whether the value of `other` determines that of `key`."""
    return len({(row[other], row[key]) for row in rows}) == len(_distinct(rows, other)) < len(rows)


def _worth_as_series(key: str, count: int) -> tuple[bool, bool, int]:
    """Prefer a key with few enough values to tell apart, and then a policy, which is what people compare."""
    few, is_policy = count <= _MOST_SERIES, "routing" in key or key.endswith("algorithm")
    return few, is_policy, count if few else -count


def _facet_order(rows: list[Row], facets: list[str]) -> Callable[[Any], list[int]]:
    orders = [_distinct(rows, key) for key in reversed(facets)]
    return lambda panel: [order.index(value) for order, value in zip(orders, panel[0], strict=True)]


def _look(index: int, along: Scale) -> dict[str, Any]:
    look = {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
    if along.kind == "names":
        return look | {"ls": "none", "ms": 5}
    return look | {"ls": ("-", "--", ":")[index // len(COLOURS) % 3], "ms": 3 if len(along.positions) <= 30 else 0}


def _curve(
    axes: Axes, rows: list[Row], x: str, y: str, along: Scale, scale: float, shift: float, look: dict[str, Any]
) -> bool:
    """Draw the medians and their ranges, and say if there were any ranges. A failed point leaves a gap."""
    points = sorted(grouped(rows, lambda row: along.positions[row[x]] + shift).items())
    samples = [[row[y] / scale for row in members if row[y] is not None] or [np.nan] for _, members in points]
    at, (low, middle, high) = [x for x, _ in points], np.array([np.percentile(s, [0, 50, 100]) for s in samples]).T
    axes.plot(at, middle, **look)
    if not (high > low).any():
        return False
    if along.kind == "names" or len(at) == 1:
        axes.vlines(at, low, high, color=look["color"], alpha=0.3, linewidth=4)
    else:
        axes.fill_between(at, low, high, color=look["color"], alpha=0.18, linewidth=0)
    return True


def _scale(values: list[Any]) -> Scale:
    """Numbers and quantities such as `1 GiB` keep their spacing; anything else is a list of names."""
    converters: tuple[Callable[[Any], float], ...] = (float, to_bytes, to_rate, to_seconds, _percent)
    for convert in converters:
        with suppress(NetgraphError, ValueError, TypeError):
            positions = {value: float(convert(value)) for value in values}
            low, high = min(positions.values()), max(positions.values())
            if all(map(math.isfinite, positions.values())) and not any(isinstance(value, bool) for value in values):
                geometric = low > 0 and high >= 16 * low and np.median(list(positions.values())) < high / 3
                return Scale(positions, "log" if geometric else "linear")
    return Scale({value: float(place) for place, value in enumerate(values)}, "names")


def _percent(value: Any) -> float:
    return float(str(value).removesuffix("%"))


def _x_ticks(grid: list[Axes], along: Scale, across: int) -> None:
    if along.kind == "log":
        grid[0].set_xscale("log")
        grid[0].set_xticks([], minor=True)
    elif along.kind == "linear" and not any(isinstance(value, str) for value in along.positions):
        if all(position.is_integer() for position in along.positions.values()):
            grid[0].xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        return
    ticks = sorted(along.positions.items(), key=lambda tick: tick[1])
    ticks = ticks[:: math.ceil(len(ticks) / (40 // across if along.kind == "names" else 16 // across + 2))]
    texts = [label(_plain(value, along.positions), 40) for value, _ in ticks]
    grid[0].set_xticks([position for _, position in ticks], texts)
    if along.kind == "names":
        grid[0].set_xlim(-0.5, len(along.positions) - 0.5)
    if (max(map(len, texts)) + 2) * len(texts) * across > 75:
        for axes in grid:
            for text in axes.get_xticklabels():
                text.set(rotation=35, horizontalalignment="right", rotation_mode="anchor")


def _mapping(value: Any) -> dict[str, Any]:
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) and value.startswith("{") else {}
    return {}


def _plain(value: Any, among: Iterable[Any] = ()) -> str:
    """`{"kind": "fat_tree", "k": 4}` as `fat_tree k=4`, without the options that all of `among` share."""
    if options := _mapping(value):
        peers = [_mapping(peer) for peer in set(among) - {value}]
        own = {key: one for key, one in options.items() if any(peer.get(key) != one for peer in peers)} or options
        return " ".join(str(one) if key == "kind" else f"{key}={_plain(one)}" for key, one in own.items())
    if value is None:
        return "none"
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _value_name(key: str, value: Any, study: Study) -> str:
    """A value as a legend shows it: a name alone, and anything else with its key."""
    text, end = _plain(value, study.columns[key]), key.rpartition(".")[2]
    alone = isinstance(value, str) and text[:1].isalpha() and text not in ("true", "false", "null")
    short = sum(other.rpartition(".")[2] == end for other in study.keys) == 1
    return text if alone else f"{end if short else key} = {text}"


def _axis_name(column: str, unit: str) -> str:
    name = _NAMES.get(column, label(column.removesuffix("_ns").replace("_", " ").replace(".", ": ")))
    return f"{name} ({unit})" if unit else name


def selected(study: Study, where: Where) -> list[Row]:
    rows = study.rows
    for name, wanted in (where or {}).items():
        key = column_named(study, name, study.keys)
        values = _distinct(rows, key)
        matches = [value for value in values if value == wanted or _plain(wanted) in (str(value), _plain(value))]
        if not matches:
            raise InputError(f"no point has {key} = {shown(wanted)}; {suggest(wanted, map(_plain, values))}")
        rows = [row for row in rows if row[key] in matches]
    if not rows:
        raise InputError(f"the {study.kind} has no points")
    return rows


def _check_numbers(rows: list[Row], column: str) -> None:
    if not all(row[column] is None or isinstance(row[column], int | float) for row in rows):
        raise InputError(f"{column} does not hold numbers, so it cannot be `y`")


def _distinct(rows: list[Row], key: str) -> list[Any]:
    return list(dict.fromkeys(row[key] for row in rows))


def grouped(rows: list[Row], key: Callable[[Row], Any]) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups
