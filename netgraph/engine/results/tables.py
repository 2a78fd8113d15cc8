"""A run's arrays as the trace's Arrow tables, a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import starmap
from typing import Any

import numpy as np
import pyarrow as pa

from netgraph.arrays import Array, blocks, offsets_of, ranges, row_blocks
from netgraph.engine.results.ideal_times import IdealTimes
from netgraph.engine.results.link_intervals import whole_bytes
from netgraph.engine.results.parts import first_parts, own_bottlenecks, parts_of
from netgraph.engine.results.run import Run
from netgraph.ops.columns import COLUMNS, COMPUTE, NONE, TRANSFER
from netgraph.topologies.faults import dead_links_of
from netgraph.trace.attributes import attribute_columns
from netgraph.trace.collectives import collective_ids, steps_and_times
from netgraph.trace.schema import OPTIONAL_SCHEMAS, SCHEMAS, coded, numbers, texts
from netgraph.units import PS_PER_NS

# How to make each column of one batch: as an Arrow array, as numbers, or as numbers and where they are present.
Columns = dict[str, Callable[[], Any]]

_BATCH = 1 << 18


def batches(run: Run, table: str, wanted: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
    schema = (SCHEMAS | OPTIONAL_SCHEMAS)[table]
    wants_all = wanted is None or not set(wanted) <= set(schema.names)
    fields = [field for field in schema if wants_all or field.name in (wanted or ())]
    attributes = {"nodes": run.fabric.node_attributes, "links": run.fabric.link_attributes}.get(table, {})
    further = attribute_columns(attributes, schema.names) if wants_all else {}
    for columns in _MAKERS[table](run):
        arrays = [_arrow(columns[field.name](), field.type) for field in fields]
        typed = [field.with_type(array.type) for field, array in zip(fields, arrays, strict=True)]
        typed += [pa.field(name, array.type) for name, array in further.items()]
        yield pa.RecordBatch.from_arrays([*arrays, *further.values()], schema=pa.schema(typed))


def _arrow(column: Any, kind: pa.DataType) -> pa.Array:
    if isinstance(column, pa.Array):
        return column
    return numbers(column[0], kind, column[1]) if isinstance(column, tuple) else numbers(column, kind)


def _unless(values: Array, default: float = NONE) -> tuple[Array, Array]:
    return values, values != default


def _selections(run: Run, keep: Callable[[slice], Array], size: int = _BATCH) -> Iterator[Array | slice]:
    """The rows to keep, in batches. There is always one batch, so that an empty table has its schema."""
    empty = True
    for rows in blocks(len(run.rows["kind"]), size):
        kept = keep(rows)
        if kept.any():
            empty = False
            yield rows if kept.all() else np.flatnonzero(kept) + rows.start
    if empty:
        yield slice(0, 0)


def _op_columns(run: Run, rows: Array | slice, steps: pa.Array) -> Columns:
    """What flows and tasks have in common."""
    timings, times = run.timings, cache(lambda: run.row_times(rows))

    def op_ids(found: Array) -> tuple[Array, Array]:
        return run.plan.op_ids(found - 1), found > 0

    return {
        "op_id": lambda: run.plan.op_ids(np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows),
        "step": lambda: coded(run.rows["step"][rows], steps),
        "ready_ns": lambda: times()[0] / PS_PER_NS,
        "start_ns": lambda: times()[1] / PS_PER_NS,
        "finish_ns": lambda: run.finish[rows] / PS_PER_NS,
        "after_op_id": lambda: op_ids(timings.after[rows]),
        "blocked_by_op_id": lambda: op_ids(timings.blocked_by[rows]),
    }


def _flows(run: Run) -> Iterator[Columns]:
    steps, hops = texts(run.steps), run.plan.routes.counts.astype(np.int32)
    longest = min(_BATCH, len(run.rows["kind"]) * run.most_parts)
    ideal_times = cache(partial(IdealTimes, run))
    first_part = cache(partial(first_parts, run.plan, run.timings.route))

    @cache
    def unused(kind: pa.DataType, value: float | None) -> pa.Array:
        """All the batches of a column that no op sets share this."""
        return pa.nulls(longest, kind) if value is None else numbers(np.full(longest, value), kind)

    def columns(rows: Array | slice) -> Columns:
        route = run.timings.route[rows]

        def option(name: str, field: pa.Field) -> pa.Array | tuple[Array, Array]:
            default, traces_default = COLUMNS[name].default, COLUMNS[name].traces_default
            if name not in run.rows:
                return unused(field.type, default if traces_default else None)[: len(route)]
            values = run.rows[name][rows]
            return values / PS_PER_NS if field.name.endswith("_ns") else values, (values != default) | traces_default

        def collective_id() -> pa.Array | tuple[Array, Array]:
            if not run.annotations.collectives:
                return unused(pa.int32(), None)[: len(route)]
            return _unless(collective_ids(run.collectives, common["op_id"]()))

        def stalled_ns() -> pa.Array | tuple[Array, Array]:
            if run.timings.stalled is None:
                return unused(pa.float64(), None)[: len(route)]
            return _unless(run.timings.stalled[rows] / PS_PER_NS, 0)

        def rerouted() -> pa.Array | Array:
            return run.rows["rerouted"][rows] if "rerouted" in run.rows else unused(pa.bool_(), False)[: len(route)]

        common = _op_columns(run, rows, steps)
        options = {
            c.trace: partial(option, name, SCHEMAS["flows"].field(c.trace)) for name, c in COLUMNS.items() if c.trace
        }
        return common | {
            "part": lambda: np.broadcast_to(run.plan.values("part", rows), len(route)),
            "src": lambda: run.rows["src"][rows],
            "dst": lambda: run.rows["dst"][rows],
            "bytes": lambda: run.rows["amount"][rows],
            "route_id": lambda: route,
            "hops": lambda: hops.take(route),
            "bottleneck_link_id": lambda: _unless(run.timings.bottleneck[rows]),
            "ideal_ns": lambda: ideal_times().of(rows) / PS_PER_NS,
            **options,
            "collective_id": collective_id,
            "stalled_ns": stalled_ns,
            "rerouted": rerouted,
        }

    def columns_of_parts(rows: Array | slice) -> Columns:
        rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        parts = parts_of(run.plan, run.timings.route, rows)
        share = parts.size.clip(1) / run.rows["amount"][parts.row].clip(1)
        return columns(parts.row) | {
            "part": lambda: first_part()[parts.row] + parts.nth,
            "bytes": lambda: parts.size,
            "route_id": lambda: parts.route,
            "bottleneck_link_id": lambda: _unless(own_bottlenecks(run.plan, run.timings, parts)),
            "max_rate": lambda: _unless(run.plan.values("max_rate", parts.row) * share, np.inf),
        }

    selections = _selections(run, lambda rows: run.rows["kind"][rows] == TRANSFER, _BATCH // run.most_parts)
    return map(columns_of_parts if run.plan.pools else columns, selections)


def _tasks(run: Run) -> Iterator[Columns]:
    steps, units, kinds = texts(run.steps), texts(run.units or [""]), texts(["wait", "compute"])

    def is_task(rows: slice) -> Array:
        return (run.rows["kind"][rows] != TRANSFER) & (run.plan.values("part", rows) != NONE)

    def columns(rows: Array | slice) -> Columns:
        computes = run.rows["kind"][rows] == COMPUTE
        return _op_columns(run, rows, steps) | {
            "kind": lambda: coded(computes, kinds),
            "node": lambda: _unless(run.rows["src"][rows]),
            "unit": lambda: coded(np.where(computes, run.plan.values("unit", rows), 0), units, computes),
        }

    return map(columns, _selections(run, is_task))


def _collectives(run: Run) -> Iterator[Columns]:
    index, names, steps = run.collectives, texts(run.collectives.names), texts(run.steps)
    step, ready, finish = steps_and_times(index, run.rows["step"], run.plan.op_ids, run.row_times)
    yield {
        "collective_id": lambda: np.arange(len(step)),
        "step": lambda: coded(step, steps),
        "kind": lambda: coded(index.columns["kind"], names),
        "algorithm": lambda: coded(index.columns["algorithm"], names),
        "size": lambda: index.columns["size"],
        "ranks": lambda: index.columns["ranks"],
        "ready_ns": lambda: ready / PS_PER_NS,
        "finish_ns": lambda: finish / PS_PER_NS,
        "repeats": lambda: index.columns["repeats"],
        "layer": lambda: _unless(index.columns["layer"]),
        "microbatch": lambda: _unless(index.columns["microbatch"]),
    }


def _routes(run: Run) -> Iterator[Columns]:
    """Only the routes that some flow took."""
    used = np.flatnonzero(run.route_totals[1])
    hops = run.plan.routes.counts[used]

    def columns(rows: slice) -> Columns:
        return {
            "route_id": lambda: np.repeat(used[rows].astype(np.int32), hops[rows]),
            "hop": lambda: ranges(np.zeros_like(hops[rows]), hops[rows]),
            "link_id": lambda: run.plan.routes.take(used[rows]).values,
        }

    return map(columns, list(row_blocks(offsets_of(hops), 4 * _BATCH)) or [slice(0, 0)])


def _links(run: Run) -> Iterator[Columns]:
    fabric, links = run.fabric, range(len(run.fabric.bandwidth))
    yield {
        "link_id": lambda: np.array(links),
        "src": lambda: fabric.link_src,
        "dst": lambda: fabric.link_dst,
        "resource": lambda: texts(map(fabric.resource_name, links)),
        "bandwidth": lambda: fabric.bandwidth,
        "latency_ns": lambda: fabric.latency / PS_PER_NS,
        "lanes": lambda: fabric.lanes,
        "bytes": lambda: run.link_totals[0],
        "flows": lambda: run.link_totals[1],
        "utilization": lambda: run.link_totals[2],
        "resource_bound_ns": lambda: run.resource_bound_ns[fabric.resource],
        "link_class": lambda: texts(fabric.link_class),
    }


def _nodes(run: Run) -> Iterator[Columns]:
    fabric = run.fabric

    def coords() -> pa.Array:
        lengths = np.array([len(coord or ()) for coord in fabric.coords])
        values = np.array([x for coord in fabric.coords for x in coord or ()], float)
        # Grid positions are integers; a graph placed by hand may have any numbers.
        items = numbers(values, pa.int64() if (values == np.rint(values)).all() else pa.float64())
        # A null offset makes a null list. `mask=` would import pyarrow.compute, a tenth of a small run.
        offsets = numbers(offsets_of(lengths), pa.int32(), np.append(lengths > 0, True))
        return pa.ListArray.from_arrays(offsets, items, pa.list_(pa.field("element", items.type)))

    yield {
        "node_id": lambda: np.arange(len(fabric.names)),
        "name": lambda: texts(fabric.names),
        "kind": lambda: texts(fabric.kinds.tolist()),
        "coord": coords,
        "alive": lambda: fabric.alive,
        "capacity": lambda: _unless(fabric.memory_capacity),
    }


def _link_bytes(run: Run) -> Iterator[Columns]:
    assert run.intervals
    width = run.intervals.width

    def columns(link: Array, interval: Array, size: Array) -> Columns:
        return {
            "link_id": lambda: link,
            "start_ns": lambda: interval * width / PS_PER_NS,
            "finish_ns": lambda: np.minimum((interval + 1) * width / PS_PER_NS, run.makespan_ns),
            "bytes": lambda: size,
        }

    return starmap(columns, whole_bytes(run))


def _events(run: Run) -> Iterator[Columns]:
    time, link, factor = run.changes
    yield {"link_id": lambda: link, "time_ns": lambda: time / PS_PER_NS, "factor": lambda: factor}


def _dead_links(run: Run) -> Iterator[Columns]:
    src, dst = dead_links_of(run.fabric).T
    yield {"src": lambda: src, "dst": lambda: dst}


_MAKERS = {
    "flows": _flows,
    "tasks": _tasks,
    "routes": _routes,
    "links": _links,
    "nodes": _nodes,
    "collectives": _collectives,
    "link_bytes": _link_bytes,
    "events": _events,
    "dead_links": _dead_links,
}
