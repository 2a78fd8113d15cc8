"""The figures of one run that a diff compares. Each is keyed by a name, since ids mean nothing in another run."""

from collections import defaultdict
from typing import Any, TypeAlias

import numpy as np

from netgraph.analysis.compare.flow_times import transfers_of
from netgraph.analysis.explain.critical_path import CriticalPath
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array
from netgraph.units import PS_PER_NS

# By name: `ns`, the time by which changes are ranked, and any further figures.
Measures: TypeAlias = dict[str, dict[str, Any]]


def path_parts(path: CriticalPath) -> Measures:
    times = {"events": 0} | {part: int(times.sum()) for part, times in path.parts.items()}
    return {part: {"ns": time / PS_PER_NS} for part, time in times.items()}


def path_steps(trace: TraceView, path: CriticalPath) -> Measures:
    """The time that each step's own ops spend on the critical path."""
    times = np.bincount(trace.step[path.rows], sum(path.parts.values()), len(trace.step_names))
    return {name: {"ns": time / PS_PER_NS} for name, time in zip(trace.step_names, times.tolist(), strict=True)}


def steps(trace: TraceView) -> Measures:
    """From ready to finish. A step includes the steps inside it."""
    return {
        name: {"ns": step["finish_ns"] - step["ready_ns"], "finish_ns": step["finish_ns"], "bytes": step["bytes"]}
        for name, step in trace.summary["steps"].items()
    }


def flow_times(trace: TraceView) -> Measures:
    """The mean, 99th percentile and longest time of each step's own flows. A split transfer counts once."""
    transfers = transfers_of(trace.result)
    step = trace.step[trace.last_row[transfers.op]]
    in_step_order = (transfers.finish_ns - transfers.ready_ns)[np.argsort(step, kind="stable")]
    ends = np.bincount(step, minlength=len(trace.step_names)).cumsum()
    return {
        name: {"ns": float(times.mean()), "p99_ns": float(np.percentile(times, 99)), "worst_ns": float(times.max())}
        for name, times in zip(trace.step_names, np.split(in_step_order, ends)[:-1], strict=True)
        if len(times)
    }


def collectives(trace: TraceView) -> Measures:
    """For the collectives of one kind in one step, the time during which any was under way.

    Ids, groups and folding all change with the workload, so single collectives cannot be matched.
    """
    if "collectives" not in trace.result.table_names:
        return {}
    columns = ["ready_ns", "finish_ns", "repeats", "size", "ranks", "algorithm"]
    table = trace.result.table("collectives", ["step", "kind", *columns]).to_pydict()
    rows_by_name = defaultdict(list)
    for row, (step, kind) in enumerate(zip(table["step"], table["kind"], strict=True)):
        rows_by_name[f"{step} ({kind})"].append(row)
    ready, finish, repeats, size, ranks, algorithm = (np.array(table[name]) for name in columns)
    return {
        name: {
            "ns": _covered(ready[rows], finish[rows]),
            "count": int(repeats[rows].sum()),
            "mean_ns": float((finish[rows] - ready[rows]).sum() / repeats[rows].sum()),
            "size": int(size[rows].max()),
            "ranks": int(ranks[rows].max()),
            "algorithm": ", ".join(sorted(set(algorithm[rows].tolist()))),
        }
        for name, rows in rows_by_name.items()
    }


def _covered(begin: Array, end: Array) -> float:
    """The length of the union of intervals."""
    order = np.argsort(begin)
    reached = np.maximum.accumulate(end[order])
    return float((reached - np.maximum(begin[order], np.append(0, reached[:-1]))).sum())


def links(trace: TraceView) -> Measures:
    """The time that each link's resource needs for all that it carried."""
    fabric = trace.links
    figures = zip(fabric.bound_ns.tolist(), fabric.bytes.tolist(), strict=True)
    return {fabric.name(link): {"ns": busy, "bytes": size} for link, (busy, size) in enumerate(figures)}


def link_classes(trace: TraceView) -> Measures:
    """The time of each class's busiest link, and the bytes of all its links."""
    fabric = trace.links
    return {
        name: {"ns": float(fabric.bound_ns[members].max()), "bytes": int(fabric.bytes[members].sum())}
        for name, members in fabric.class_links.items()
    }
