"""A run's timeline in the Trace Event format, which the Perfetto viewer opens.

Each node is a process, with tracks for its sends, compute units and waits. A slice has its op's id, bytes, latency,
contention and bottleneck. Another process has the steps and the critical path, whose ops are joined by arrows; on a
path of over 20,000 ops, each arrow skips some. Times are rounded to nanoseconds. If nearby ops were merged, the first
process's name says so.
"""

import heapq
import json
from collections.abc import Iterator
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netgraph.analysis.explain.critical_path import critical_path
from netgraph.analysis.report.perfetto_links import link_events, viewer_time
from netgraph.analysis.sources import open_trace
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array, distinct_pairs
from netgraph.files import PathLike, replacing, resolve
from netgraph.ops.columns import NONE
from netgraph.text import counted
from netgraph.trace.result import Result
from netgraph.units import PS_PER_NS

MAX_PERFETTO_SLICES = 300_000  # past this, neighbouring ops of a step are merged
MAX_PERFETTO_ARROWS = 20_000  # past this, each arrow passes over some ops of the critical path

_SENDS, _WAITS = -2, -1  # tracks; compute units count from 0


def write_perfetto(result: Result | PathLike, path: PathLike) -> Path:
    """Write JSON with a process for each node, one for the steps and the critical path, and one for the links."""
    events, target = _events(TraceView(open_trace(result))), resolve(path)
    with replacing(target) as draft, draft.open("wb") as file:
        file.write(b'{"displayTimeUnit": "ns", "traceEvents": [\n')
        separator = ""
        while chunk := list(islice(events, 10_000)):
            file.write((separator + json.dumps(chunk, separators=(",", ":"))[1:-1]).encode())
            separator = ",\n"
        file.write(b"\n]}\n")
    return target


class _Slices(NamedTuple):
    spans: list[tuple[int, int, int, int]]  # the first row, begin, end and number of ops, by track and then by time
    of_row: Array  # the span that holds each of the rows


class _Tracks:
    """Slices on one thread must not overlap, so a track gets as many threads as it has slices at once."""

    def __init__(self) -> None:
        self.lanes: dict[tuple[int, str], list[tuple[int, int]]] = {}
        self.last_thread = 10**7  # past any process id

    def add(self, process: int, track: str, begin: int, end: int, **event: Any) -> Iterator[dict[str, Any]]:
        """Slices of a track must come in order of `begin`."""
        lanes = self.lanes.setdefault((process, track), [])
        if lanes and lanes[0][0] <= begin:
            thread = heapq.heappop(lanes)[1]
        else:
            self.last_thread += 1
            thread = self.last_thread
            name = f"{track} ({len(lanes) + 1})" if lanes else track
            yield {"ph": "M", "name": "thread_name", "pid": process, "tid": thread, "args": {"name": name}}
        heapq.heappush(lanes, (end, thread))
        # The viewer keeps whole nanoseconds, and rounding a start and a length apart would make neighbours overlap.
        times = {"ts": viewer_time(begin), "dur": ((end + 500) // 1000 - (begin + 500) // 1000) / 1000}
        yield {"ph": "X", "pid": process, "tid": thread} | times | event


def _events(trace: TraceView) -> Iterator[dict[str, Any]]:
    names, tracks = trace.links.names, _Tracks()
    described = partial(_described, trace, trace.latency(slice(trace.flows)))
    track = np.where(np.arange(len(trace.op)) < trace.flows, _SENDS, trace.unit)
    rows = np.flatnonzero((track != _WAITS) | (trace.finish > trace.start))  # joins take no time
    slices, slice_of = _slices(trace, rows, distinct_pairs(trace.node[rows] + 1, track[rows] - _SENDS)[2], trace.start)
    title = (
        "run" if len(slices) == len(rows) else f"run ({len(rows):,} ops merged into {counted(len(slices), 'slice')})"
    )
    for node in dict.fromkeys([NONE, *trace.node[[row for row, *_ in slices]].tolist()]):
        process = {"ph": "M", "pid": node + 2}
        yield process | {"name": "process_name", "args": {"name": title if node == NONE else f"node {names[node]}"}}
        yield process | {"name": "process_sort_index", "args": {"sort_index": 0 if node == NONE else node + 2}}
    yield from link_events(trace, process=len(names) + 2)
    for name, step in sorted(trace.summary["steps"].items(), key=lambda item: item[1]["start_ns"]):
        begin, end = (round(step[key] * 1000) for key in ("start_ns", "finish_ns"))
        yield from tracks.add(1, "steps", begin, end, name=name, cat="step", args={"bytes": step["bytes"]})
    path = critical_path(trace).rows
    path = path[trace.finish[path] > trace.ready[path]]
    for row, begin, end, ops in _slices(trace, path, np.zeros(len(path), int), trace.ready).spans:
        yield from tracks.add(1, "critical path", begin, end, **described(row, ops) | {"cat": "critical path"})
    track_names = {_SENDS: "sends", _WAITS: "waits"} | {i: f"unit {name}" for i, name in enumerate(trace.unit_names)}
    threads = []
    for row, begin, end, ops in slices:
        name = track_names[track[row]]
        events = list(tracks.add(int(trace.node[row]) + 2, name, begin, end, **described(row, ops)))
        threads.append(events[-1]["tid"])
        yield from events
    path = path[trace.finish[path] - trace.start[path] >= PS_PER_NS]  # an arrow cannot point into a slice of no length
    yield from _arrows(trace, path, np.array(threads, np.int64)[slice_of[np.searchsorted(rows, path)]])


def _arrows(trace: TraceView, path: Array, threads: Array) -> Iterator[dict[str, Any]]:
    """A pair of flow events from each op of the path to the next. Each binds to the slice that encloses its time."""
    kept = np.linspace(0, len(path) - 1, min(len(path), MAX_PERFETTO_ARROWS + 1)).round().astype(np.int64)
    rows = path[kept]
    middles = (trace.start[rows] + trace.finish[rows] - PS_PER_NS) // 2  # of the nanoseconds at which each is under way
    places = [
        {"name": "critical path", "cat": "dependency", "pid": node + 2, "tid": thread, "ts": viewer_time(time)}
        for node, thread, time in zip(trace.node[rows].tolist(), threads[kept].tolist(), middles.tolist(), strict=True)
    ]
    for number, (tail, head) in enumerate(pairwise(places), 1):
        yield {"ph": "s", "id": number} | tail
        yield {"ph": "f", "id": number, "bp": "e"} | head


def _described(trace: TraceView, latencies: Array, row: int, ops: int) -> dict[str, Any]:
    task_kind = "wait" if trace.unit[row] == NONE else "compute"
    kind = "flow" if row < trace.flows else task_kind
    event = {"name": trace.step_names[trace.step[row]], "cat": kind}
    if ops > 1:
        return event | {"args": {"first_op_id": int(trace.op[row]), "ops": ops}}
    details: dict[str, Any] = {"op_id": int(trace.op[row]), "contention_ns": int(trace.contention[row]) / 1000}
    if trace.blocked_by_op[row] != NONE:
        details["blocked_by_op_id"] = int(trace.blocked_by_op[row])
    if kind == "flow":
        names = trace.links.names
        details |= {"src": names[trace.node[row]], "dst": names[trace.dst[row]], "bytes": int(trace.size[row])}
        details["latency_ns"] = int(latencies[row]) / PS_PER_NS
        if trace.bottleneck[row] != NONE:
            details["bottleneck"] = trace.links.name(trace.bottleneck[row])
    return event | {"args": details}


def _slices(trace: TraceView, rows: Array, track: Array, begins: Array) -> _Slices:
    """Each row is a slice unless they are too many. Then a step's rows on a track merge across the shortest gaps."""
    of_row = np.arange(len(rows))
    begin, end, ops = begins[rows], trace.finish[rows], np.ones(len(rows), np.int64)
    if len(rows) > MAX_PERFETTO_SLICES:
        group = distinct_pairs(track, trace.step[rows])[2]
        order = np.lexsort((begin, group))
        rows, track, begin, end, group = rows[order], track[order], begin[order], end[order], group[order]
        span = 1.001 * max(end.max(), 1)
        gaps = (group + begin / span)[1:] - np.maximum.accumulate(group + end / span)[:-1]
        gaps[np.diff(group) > 0] = np.inf
        least = np.partition(gaps, -MAX_PERFETTO_SLICES)[-MAX_PERFETTO_SLICES]
        first = np.flatnonzero(np.concatenate([[True], (gaps > max(least, 1e-9)) | np.isinf(gaps)]))
        end, ops = np.maximum.reduceat(end, first), np.add.reduceat(ops, first)
        of_row[order] = np.repeat(np.arange(len(first)), ops)
        rows, track, begin = rows[first], track[first], begin[first]
    order = np.lexsort((end, begin, track))
    spans = list(zip(*(column[order].tolist() for column in (rows, begin, end, ops)), strict=True))
    return _Slices(spans, np.argsort(order)[of_row])
