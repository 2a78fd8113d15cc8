"""The figure of how much longer transfers took than they would alone, by their size."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from netgraph.analysis.drawing.style import COLOURS, empty_figure, log_ticks, new_figure
from netgraph.analysis.trace_columns import from_ns
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array, blocks
from netgraph.units import format_bytes

_QUANTILES = {"worst": 1.0, "99th percentile": 0.99, "median": 0.5}


def slowdown_by_size(trace: TraceView) -> Figure:
    """Sizes are grouped by powers of two, and a group is drawn at its mean size."""
    size, slowdown, is_estimate = _transfers(trace)
    if not len(size):
        return empty_figure("No bytes crossed a link.")
    power = np.frexp(size)[1]
    groups = [power == one for one in np.unique(power)]
    sizes = np.array([size[group].mean() for group in groups])
    quantiles = np.array(
        [np.quantile(slowdown[group], [*_QUANTILES.values()], method="inverted_cdf") for group in groups]
    )
    figure = new_figure(3.2)
    axes, counts = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    for name, values, colour, marker in zip(
        _QUANTILES, quantiles.T, ("#999999", COLOURS[3], COLOURS[0]), "^so", strict=True
    ):
        axes.plot(sizes, values, color=colour, marker=marker, label=name, clip_on=False)
    top = max(quantiles.max(), 1.5)
    if top > 20:
        axes.set_yscale("log")
        log_ticks(axes.yaxis, np.log10(top), as_time=False)
    axes.set(ylim=(0.9, top * 1.1), ylabel="slowdown (estimated)" if is_estimate else "slowdown")
    axes.grid()
    counts.vlines(sizes, 0, [group.sum() for group in groups], "#999999", linewidth=5)
    counts.set(xscale="log", xlim=(sizes[0] / 2.5, sizes[-1] * 2.5), xlabel="size", ylim=(0, None), ylabel="transfers")
    log_ticks(counts.xaxis, 0.8 + np.log10(sizes[-1] / sizes[0]))
    counts.xaxis.set_major_formatter(FuncFormatter(lambda x, _: format_bytes(x) if x >= 1 else ""))
    counts.yaxis.set_major_formatter(lambda count, _: f"{count:,.0f}" if count == int(count) else "")
    figure.legend(loc="outside upper center", ncols=3, reverse=True)
    return figure


def _transfers(trace: TraceView) -> tuple[Array, Array, bool]:
    """The size and slowdown of each transfer that crossed a link with bytes, and whether that is an estimate."""
    flows, is_estimate = slice(trace.flows), not trace.records("ideal_ns")
    if is_estimate:
        unloaded = [trace.unloaded_time(np.arange(block.start, block.stop)) for block in blocks(trace.flows, 1 << 15)]
        alone = np.concatenate([[], *unloaded]) + trace.requested[flows] - trace.ready[flows]
    else:
        alone = from_ns(trace.option("ideal_ns", 0.0))
    first_parts = np.flatnonzero(np.diff(trace.op[flows], prepend=-1))
    size = np.add.reduceat(trace.size * (trace.routes.counts[trace.route] > 0), first_parts)
    took = np.maximum.reduceat(trace.finish[flows], first_parts) - trace.ready[first_parts]
    # The parts of a split transfer run side by side, and those of one that was only rerouted in turn.
    alone = np.where(
        np.isin(first_parts, trace.split), np.maximum.reduceat(alone, first_parts), np.add.reduceat(alone, first_parts)
    )
    kept = (size > 0) & (alone > 0)
    return size[kept], took[kept] / alone[kept], is_estimate
