"""Figures of one run's time: what ran when, how long the flows took, and where the time went."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from netgraph.analysis.capacity_events import capacity_events
from netgraph.analysis.compare.flow_times import transfers_of
from netgraph.analysis.drawing.activity import (
    Bars,
    bars,
    capacity_rows,
    capacity_shares,
    lost_shares,
    timeline_rows,
)
from netgraph.analysis.drawing.failures import TimedLosses, losses_over_time
from netgraph.analysis.drawing.style import COLOURS, PART_COLOURS, empty_figure, label, log_ticks, new_figure, time_unit
from netgraph.analysis.explain.critical_path import CriticalPath, critical_path
from netgraph.analysis.explain.explanation import Explanation, explain_path
from netgraph.analysis.trace_columns import largest
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array
from netgraph.ops.columns import NONE

_MOST_CURVES = 6
_MOST_COSTS = 8
_MOST_EVENT_LINES = 12
_BARS, _BINS_PER_BAR = 48, 20  # of the flow times' histogram; their cumulative curve uses the finer bins
_LINK_STATES = {"link down": "#99001a", "link slowed": "#f0e442"}
_PHASE_COLOURS = ("#a6e3c4", "#00442f", "#e69f00", "#cc79a7", "#b8a800")


def timeline(trace: TraceView, path: CriticalPath | None = None) -> Figure:
    used = np.flatnonzero(np.bincount(trace.step[trace.finish > trace.ready]))
    rows, row_of, phase_of = timeline_rows([trace.step_names[step] for step in used])
    if not rows:
        return empty_figure("No op took any time.")
    events = capacity_events(trace)
    changed, event_row = capacity_rows(trace, events)
    figure = new_figure(min(1.1 + 0.3 * (len(rows) + 1 + len(changed)), 9))
    axes = figure.add_subplot()
    scale, unit = time_unit(trace.makespan_ns)
    span, place = trace.makespan_ns / scale, np.zeros(len(trace.step_names), np.int64)
    place[used] = np.arange(len(used))
    row = row_of[place[trace.step]]
    flows, computes = slice(trace.flows), trace.computes
    waits = trace.flows + np.flatnonzero(trace.unit[trace.flows :] == NONE)
    keys: dict[str, str] = {}
    # A row that both computes and communicates shows its computes above its flows.
    mixed = (np.bincount(row[flows], minlength=len(rows)) > 0) & (np.bincount(row[computes], minlength=len(rows)) > 0)
    whole, upper, lower = (-0.36, 0.36), (-0.4, 0.12), (0.16, 0.4)

    def draw(name: str, colour: str, found: Bars, band: tuple[float, float], **look: Any) -> None:
        if len(found.row):
            keys[name] = colour
            _bars(axes, found, span, np.where(mixed[found.row, None], band, whole), colour, **look)

    draw("idle", PART_COLOURS["idle"], bars(trace, row[waits], trace.start[waits], trace.finish[waits]), lower)
    moving = bars(trace, row[flows], trace.requested[flows], trace.finish[flows])
    draw("transmission", PART_COLOURS["transmission"], moving, lower)
    losses = losses_over_time(trace)
    if len(losses.flow) or trace.contention[flows].any():
        to_events, to_contention = lost_shares(trace, losses, row, len(rows))
        bands = np.where(mixed[:, None], lower, whole)
        for part, own, above in (("contention", to_contention, to_events), ("events", to_events, 0)):
            if own.max() > 1e-9:
                keys[part] = PART_COLOURS[part]
                _fill_from_top(axes, own + above, span, bands, PART_COLOURS[part])
    phases = np.array(phase_of)[place[trace.step[computes]]]
    names = list(dict.fromkeys(np.array(phase_of)[place[np.unique(trace.step[computes])]].tolist()))
    named = [name for name in names if name][: len(_PHASE_COLOURS)]
    for name, colour in (("", PART_COLOURS["compute"]), *zip(named, _PHASE_COLOURS, strict=False)):
        ops = computes[phases == name if name else ~np.isin(phases, named)]
        found = bars(trace, row[ops], trace.start[ops], trace.finish[ops], separate=True)
        draw(label(name) or "compute", colour, found, upper, edgecolors="white", linewidths=0.25)
    for part, found in _path_bars(path or critical_path(trace), losses).items():
        if len(found.row):
            keys[part] = PART_COLOURS[part]
            _bars(axes, found, span, np.array([[-1.56, -0.84]]), PART_COLOURS[part])
    if changed:
        keys |= _capacity_events(axes, capacity_shares(trace, events, event_row, len(changed)), len(rows), span)
        if len(times := np.unique(events.time)) <= _MOST_EVENT_LINES:
            axes.vlines(times / trace.end * span, -1.8, len(rows) + len(changed), "black", "dotted", linewidth=0.7)
    names = ["critical path", *map(label, rows), *(label(name, 44) for name in changed)]
    axes.set_yticks([-1.2, *range(len(names) - 1)], names)
    axes.get_yticklabels()[0].set_fontweight("bold")
    axes.set(xlim=(0, span), ylim=(len(rows) + len(changed) - 0.4, -1.8), xlabel=f"time ({unit})")
    axes.tick_params(axis="y", length=0, labelsize=8.5 if len(rows) < 45 else 6.5)
    axes.grid(axis="x")
    order = [*map(label, named), *PART_COLOURS, *_LINK_STATES]
    _legend(figure, {name: keys[name] for name in order if name in keys})
    return figure


def _capacity_events(axes: Axes, shares: Array, first_row: int, span: float) -> dict[str, str]:
    """Stack the states of links in rows below the steps, so that even the least shows. Returns the legend's entries."""
    heights = 0.7 * np.ceil(shares * 12 - 1e-6) / 12
    heights *= 0.7 / heights.sum(axis=0).clip(0.7)
    edges, keys = np.linspace(0, span, shares.shape[2] + 1), {}
    for state, (name, colour) in enumerate(_LINK_STATES.items()):
        for row in np.flatnonzero(heights[state].any(axis=1)):
            keys[name] = colour
            base = first_row + row + 0.35 - heights[:state, row].sum(axis=0)
            axes.stairs(
                base - heights[state, row], edges, baseline=base, fill=True, color=colour, lw=0, rasterized=True
            )
    axes.axhline(first_row - 0.5, color="black", linewidth=0.5)
    return keys


def _legend(figure: Figure, colours: dict[str, str]) -> None:
    patches = [Patch(color=colour) for colour in colours.values()]
    columns = len(colours) if len(colours) <= 6 else (len(colours) + 1) // 2
    figure.legend(patches, list(colours), loc="outside upper center", ncols=max(columns, 1), handlelength=1.1)


def _bars(axes: Axes, found: Bars, span: float, band: Array, colour: str, **look: Any) -> None:
    x = np.stack([found.begin, found.end, found.end, found.begin], axis=1) * span
    y = found.row[:, None] + band[:, [0, 0, 1, 1]]
    look = look if np.median(found.end - found.begin) > 0.003 else {}  # outlines would hide thin bars
    look = {"linewidths": 0, "rasterized": len(x) > 1500} | look
    axes.add_collection(PolyCollection(list(np.stack([x, y], axis=2)), facecolors=colour, **look), autolim=False)


def _fill_from_top(axes: Axes, shares: Array, span: float, bands: Array, colour: str) -> None:
    """Fill each row's band from the top by its shares."""
    shares = np.round(shares * 40) / 40
    dense = np.count_nonzero(np.diff(shares)) > 3000
    for row in np.flatnonzero(shares.any(axis=1)):
        changes = np.flatnonzero(np.diff(shares[row], prepend=-1, append=-1))
        top, bottom = row + bands[row]
        heights, edges = top + (bottom - top) * shares[row, changes[:-1]], changes / shares.shape[1] * span
        axes.stairs(heights, edges, baseline=top, fill=True, color=colour, lw=0, rasterized=dense)


def _path_bars(path: CriticalPath, losses: TimedLosses, cells: int = 350) -> dict[str, Bars]:
    """The critical path as one strip. Where ops are too fine to see, each part gets its share of the cells."""
    order = ["idle", "contention", "events", "latency", "transmission", "compute"]
    parts = np.array([path.parts.get(part, np.zeros(len(path.rows))) for part in order], float)
    events, makespan = order.index("events"), parts.sum()
    # Cells sample the path at scattered points, since an even stride would alias with a regular schedule.
    points = (np.arange(cells) + np.arange(cells) * 0.6180339887 % 1) / cells * makespan
    # Losses to events are drawn when they happened. An op's other parts fill the rest of its time, in order.
    on_path = np.flatnonzero(np.isin(losses.flow, path.rows))
    flow, began, _, lost = (column[on_path[np.argsort(losses.begin[on_path])]] for column in losses)
    by_row = np.argsort(path.rows)
    np.subtract.at(parts[events], by_row[np.searchsorted(path.rows, flow, sorter=by_row)], lost)
    began, lost = np.append(0, began), np.append(0, lost)
    latest = np.searchsorted(began, points, "right") - 1
    in_loss = points < began[latest] + lost[latest]
    points -= np.cumsum(lost)[latest]
    ends = np.cumsum(parts.sum(axis=0))
    ops = np.searchsorted(ends, points, "right").clip(max=len(ends) - 1)
    within = np.cumsum(parts[:, ops], axis=0)
    shown = np.where(in_loss, events, (within <= points - ends[ops] + within[-1]).sum(axis=0))
    found: dict[str, Bars] = {}
    for index, part in enumerate(order):
        begin, end = np.flatnonzero(np.diff(shown == index, prepend=False, append=False)).reshape(-1, 2).T
        found[part] = Bars(np.zeros(len(begin), np.int64), begin / cells, end / cells)
    return found


def flow_times(trace: TraceView) -> Figure:
    """A transfer that was split or rerouted counts once."""
    transfers = transfers_of(trace.result)
    times = transfers.finish_ns - transfers.ready_ns
    if not times.any():
        return empty_figure("No flow took any time.")
    figure = new_figure(2.7)
    counts, shares = figure.subplots(1, 2, sharex=True)
    low, high = times[times > 0].min(), times.max()
    logarithmic, fine = high > 30 * low, _BARS * _BINS_PER_BAR
    scale, unit = (1.0, "") if logarithmic else time_unit(high)
    if logarithmic:
        edges = np.geomspace(low / 1.05, high * 1.05, fine + 1)
        bins = np.log(times.clip(low) / edges[0]) * (fine / np.log(edges[-1] / edges[0]))
    else:
        edges = np.linspace(0, high * 1.03, fine + 1) / scale
        bins = times * (fine / (high * 1.03))
    outer = [name.split("/")[0] for name in trace.step_names]
    names = outer if len(set(outer)) > 1 else [name.rpartition("/")[2] for name in trace.step_names]
    groups = {name: group for group, name in enumerate(dict.fromkeys(names))}
    group = np.array([groups[name] for name in names])[trace.step[trace.last_row[transfers.op]]]
    sizes = np.bincount(group)
    chosen = sorted(largest(sizes, _MOST_CURVES))
    labels = [label(list(groups)[one], 24) for one in chosen]
    curve = np.full(len(sizes), len(chosen))
    curve[chosen] = np.arange(len(chosen))
    table = np.bincount(curve[group] * fine + bins.astype(np.int64), minlength=(len(chosen) + 1) * fine)
    below, lines = np.zeros(_BARS), []
    for row, colour in zip(table.reshape(-1, fine), (*COLOURS[: len(chosen)], "#999999"), strict=True):
        if row.any():
            top = below + row.reshape(_BARS, -1).sum(axis=1)
            counts.stairs(top, edges[::_BINS_PER_BAR], baseline=below, fill=True, color=colour)
            lines.append(shares.stairs(np.cumsum(row) / row.sum(), edges, baseline=None, color=colour, linewidth=1.4))
            below = top
    for axes in (counts, shares):
        axes.set_xlabel("flow time, ready to finish" + (f" ({unit})" if unit else ""))
        axes.grid(axis="y")
    if logarithmic:
        counts.set_xscale("log")
        log_ticks(counts.xaxis, 1 + np.log10(high / low))
    counts.set(ylabel="flows", xlim=(edges[0], edges[-1]), ylim=(0, below.max() * 1.05))
    counts.yaxis.set_major_formatter(lambda count, _: f"{count:,.0f}" if count == int(count) else "")
    shares.set(ylabel="flows done within that time", ylim=(0, 1.03))
    shares.yaxis.set_major_formatter(PercentFormatter(1))
    if len(lines) > 1:
        figure.legend(lines, [*labels, "others"][: len(lines)], loc="outside upper center", ncols=min(len(lines), 4))
    return figure


def path_costs(trace: TraceView, explanation: Explanation | None = None) -> Figure:
    """The critical path's parts beside the lower bound, then its costliest steps and links."""
    if not trace.makespan_ns:
        return empty_figure("The run took no time.")
    explanation = explanation or explain_path(trace, critical_path(trace))[0]
    parts, steps = explanation.critical_path_ns, explanation.steps if len(explanation.steps) > 1 else []
    groups = [("run", [{"run": "critical path"} | {f"{part}_ns": time for part, time in parts.items()}])]
    for key, entries in (("step", steps), ("link", explanation.links), ("node", explanation.nodes[:3])):
        if visible := [entry for entry in entries if entry["time_ns"] > 0.005 * trace.makespan_ns]:
            groups.append((key, visible[:_MOST_COSTS]))
    heights = [len(entries) + 0.5 for _, entries in groups]
    figure = new_figure(1.1 + 0.21 * sum(heights) + 0.12 * len(groups))
    scale, unit = time_unit(trace.makespan_ns)
    panels = figure.subplots(len(groups), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (key, entries) in zip(panels, groups, strict=True):
        left = np.zeros(len(entries))
        for part in parts:
            widths = np.array([entry.get(f"{part}_ns", 0) for entry in entries]) / scale
            axes.barh(range(len(entries)), widths, 0.72, left, color=PART_COLOURS[part])
            left += widths
        prefix = "" if key == "run" else f"{key} "
        axes.set_yticks(range(len(entries)), [prefix + label(entry[key]) for entry in entries])
        axes.set(ylim=(len(entries) - 0.25, -0.75), xlim=(0, 1.01 * trace.makespan_ns / scale))
        axes.tick_params(length=0)
        axes.grid(axis="x")
    bound = explanation.lower_bound_ns / scale
    panels[0].axvline(bound, color="black", linestyle="--", linewidth=1)
    side = "right" if explanation.lower_bound_ns > 0.15 * trace.makespan_ns else "left"
    panels[0].text(bound, -0.8, "lower bound", ha=side, va="bottom")
    panels[-1].set_xlabel(f"time on the critical path ({unit})")
    _legend(figure, {part: colour for part, colour in PART_COLOURS.items() if parts.get(part)})
    return figure
