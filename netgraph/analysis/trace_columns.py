"""A trace as NumPy columns, with times back in whole picoseconds."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa

from netgraph.arrays import Array, Ragged, offsets_of, row_blocks
from netgraph.engine.models import SharingModel, sharing_model
from netgraph.engine.models.transport import forwarding_times
from netgraph.errors import InputError, TraceError
from netgraph.ops.columns import NONE
from netgraph.topologies.capacity_over_time import degraded_periods
from netgraph.topologies.link_changes import LinkChanges
from netgraph.trace.result import Result
from netgraph.trace.schema import numbers
from netgraph.units import PS_PER_NS, PS_PER_S, nearest

_DTYPES = {pa.from_numpy_dtype(dtype): dtype for dtype in map(np.dtype, np.typecodes["AllInteger"] + "fd")}


def numbers_of(column: pa.Array, missing: float = NONE) -> Array:
    """An Arrow column of numbers in NumPy. It is read-only, and nulls become `missing`.

    `to_numpy` and `pa.scalar` would import pandas where it is installed, and DLPack warns with NumPy 2.0.
    """
    if column.null_count:
        column = column.fill_null(numbers(np.array([missing]), column.type)[0])
    dtype = _DTYPES[column.type]
    data = memoryview(column.buffers()[1] or b"").toreadonly()
    return np.frombuffer(data, dtype, len(column), column.offset * dtype.itemsize)


def _codes_of(column: pa.Array, names: dict[str, int]) -> Array:
    """A column of text as numbers into `names`, which grows."""
    coded = column if pa.types.is_dictionary(column.type) else column.dictionary_encode()
    known = [names.setdefault(name, len(names)) for name in coded.dictionary.to_pylist()]
    return np.array([*known, NONE], np.int32)[numbers_of(coded.indices)]


def transmission_ps(size: Array, rate: Array) -> Array:
    return nearest(size * float(PS_PER_S) / rate)


class Links:
    """The fabric of a trace. `names`, `kinds`, `coords`, `alive` and `chassis` are by node, and the rest by link."""

    def __init__(self, result: Result) -> None:
        nodes, links = result.table("nodes").to_pydict(), result.table("links").to_pydict()
        self.names: list[str] = nodes["name"]
        self.kinds = np.array(nodes["kind"])
        self.coords: list[list[float] | None] = nodes["coord"]
        self.alive = np.array(nodes["alive"], bool)
        self.chassis = [str(name or "") for name in nodes.get("chassis", [""] * len(self.names))]
        self.src, self.dst, self.lanes = (np.array(links[name], np.int64) for name in ("src", "dst", "lanes"))
        self.bytes, self.flows = np.array(links["bytes"], np.int64), np.array(links["flows"], np.int64)
        self.bandwidth, self.utilization = np.array(links["bandwidth"], float), np.array(links["utilization"], float)
        self.bound_ns = np.array(links["resource_bound_ns"], float)
        self.latency = from_ns(np.array(links["latency_ns"], float))
        self.capacity = self.bandwidth * self.lanes
        self.classes: list[str | None] = links["link_class"]
        self.resource_names: list[str] = links["resource"]
        first: dict[str, int] = {}
        # A resource's id is that of the first link that names it.
        self.resource = np.array([first.setdefault(name, i) for i, name in enumerate(self.resource_names)], np.int64)
        self.shared = np.bincount(self.resource, minlength=len(self))[self.resource] > 1

    def __len__(self) -> int:
        return len(self.src)

    def name(self, link: int) -> str:
        return f"{self.names[self.src[link]]} -> {self.names[self.dst[link]]}"

    def resource_label(self, link: int) -> str:
        """What flows contend for there: the link, or the resource that it shares with others."""
        return self.resource_names[link] if self.shared[link] else self.name(link)

    @cached_property
    def memory(self) -> Array:
        """The memory at either end of each link, or NONE."""
        is_memory = self.kinds == "memory"
        return np.where(is_memory[self.src], self.src, np.where(is_memory[self.dst], self.dst, NONE))

    @cached_property
    def class_links(self) -> dict[str, list[int]]:
        """The links of each `link_class`. Those without one are classed by the kinds of node that they join."""
        kinds, classes = self.kinds.tolist(), dict[str, list[int]]()
        for link, (name, src, dst) in enumerate(zip(self.classes, self.src.tolist(), self.dst.tolist(), strict=True)):
            classes.setdefault(name or "-".join(sorted((kinds[src], kinds[dst]))), []).append(link)
        return classes


def _ids(name: str, *tables: str) -> cached_property[Array]:
    """Declares a column of ids, with NONE for null."""
    return cached_property(lambda trace: np.concatenate([ids.astype(np.int32) for ids in trace.pieces(name, *tables)]))


def _times(name: str) -> cached_property[Array]:
    """Declares a column of times."""
    return cached_property(lambda trace: np.concatenate([from_ns(ns) for ns in trace.pieces(name, "flows", "tasks")]))


def from_ns(ns: Array) -> Array:
    """Whole picoseconds."""
    return nearest(ns * PS_PER_NS)


class TraceColumns:
    """A row for each flow and then for each task. A column is read when first used; some cover flows alone."""

    op = _ids("op_id", "flows", "tasks")
    blocked_by_op = _ids("blocked_by_op_id", "flows", "tasks")
    dst = _ids("dst", "flows")
    route = _ids("route_id", "flows")
    bottleneck = _ids("bottleneck_link_id", "flows")
    start = _times("start_ns")
    finish = _times("finish_ns")

    def __init__(self, result: Result) -> None:
        self.result = result
        self.summary = result.summary()
        self.makespan_ns = result.makespan_ns
        self.flows: int = self.summary["flows"]
        self.links = Links(result)

    @cached_property
    def sharing(self) -> SharingModel:
        try:
            return sharing_model({"kind": self.summary["sharing"], **self.summary.get("sharing_options", {})})
        except InputError as error:
            advice = "this release cannot analyse the trace, so use the netgraph that wrote it"
            raise TraceError(f"{advice}: {error}") from None

    def records(self, name: str) -> bool:
        """Whether the flows have this column. Earlier releases wrote fewer."""
        with suppress(InputError):  # an unknown column
            return next(self._read(name, "flows")) is not None
        return False

    def _read(self, name: str, *tables: str) -> Iterator[pa.Array]:
        return (batch.column(0) for table in tables for batch in self.result.batches(table, [name]))

    def pieces(self, name: str, *tables: str) -> Iterator[Array]:
        """A column of numbers, batch by batch."""
        return map(numbers_of, self._read(name, *tables))

    def option(self, name: str, default: float) -> Array:
        """A column of flows that takes no memory if it is all null, as it mostly is."""
        pieces = list(self._read(name, "flows")) if self.records(name) else []
        if all(piece.null_count == len(piece) for piece in pieces):
            return np.broadcast_to(default, self.flows)
        return np.concatenate([numbers_of(piece, default) for piece in pieces])

    @cached_property
    def _steps(self) -> tuple[Array, list[str]]:
        names = {name: code for code, name in enumerate(self.summary["steps"])}
        return np.concatenate([_codes_of(piece, names) for piece in self._read("step", "flows", "tasks")]), list(names)

    @property
    def step(self) -> Array:
        return self._steps[0]

    @property
    def step_names(self) -> list[str]:
        return self._steps[1]

    def steps_with(self, fact: str) -> Array:
        """For each step, whether the summary gives this fact of it or of a step that holds it."""
        described = tuple(f"{name}/" for name, facts in self.summary["steps"].items() if fact in facts)
        return np.array([f"{name}/".startswith(described) for name in self.step_names], bool)

    @cached_property
    def _in_library_step(self) -> Array:
        """For each flow, whether its step is a collective or part of a training job."""
        return (self.steps_with("collective") | self.steps_with("bubble"))[self.step[: self.flows]]

    @cached_property
    def collective(self) -> Array:
        """A number for each flow's collective, or NONE. In a trace without `collective_id` its step stands for it."""
        if self.records("collective_id"):
            return self.option("collective_id", NONE)
        return np.where(self._in_library_step, self.step[: self.flows], NONE)

    @cached_property
    def from_library(self) -> Array:
        """For each flow, whether a library such as `nccl` gave it its `delay` and `max_rate`, and not the user."""
        return self._in_library_step | (self.collective != NONE)

    @cached_property
    def node(self) -> Array:
        """A flow's source, or a task's node."""
        return np.concatenate([*self.pieces("src", "flows"), *self.pieces("node", "tasks")])

    @cached_property
    def _units(self) -> tuple[Array, list[str]]:
        names: dict[str, int] = {}
        codes = [_codes_of(piece, names) for piece in self._read("unit", "tasks")]
        return np.concatenate([np.full(self.flows, NONE, np.int32), *codes]), list(names)

    @property
    def unit(self) -> Array:
        """NONE for all but computes."""
        return self._units[0]

    @property
    def unit_names(self) -> list[str]:
        return self._units[1]

    @cached_property
    def end(self) -> int:
        """The makespan, but at least 1, so that times can be divided by it."""
        return max(int(self.finish.max(initial=0)), 1)

    @cached_property
    def computes(self) -> Array:
        return np.flatnonzero(self.unit != NONE)

    @cached_property
    def last_row(self) -> Array:
        """By op id: its row or, if it was split, that of the part that finished last. NONE maps to NONE."""
        rows = np.full(int(self.op.max(initial=0)) + 2, NONE, np.int32)
        rows[self.op] = np.arange(len(self.op), dtype=np.int32)
        if np.count_nonzero(rows != NONE) < len(self.op):
            latest = np.zeros(len(rows), np.int64)
            np.maximum.at(latest, self.op, self.finish)
            last = np.flatnonzero(self.finish == latest[self.op])
            rows[self.op[last]] = len(self.op)
            np.minimum.at(rows, self.op[last], last.astype(np.int32))
            if len(tied := np.intersect1d(last, self.balanced)):  # the largest stands for parts that end together
                tied = tied[np.lexsort((-self.size[tied], self.op[tied]))]
                ops, first = np.unique(self.op[tied], return_index=True)
                rows[ops] = tied[first]
        return rows

    @cached_property
    def changes(self) -> LinkChanges:
        """Those of the table `events` that came before the end of the run."""
        if "events" not in self.result.table_names:
            return LinkChanges.of([])
        ns, link, factor = (np.concatenate([*self.pieces(name, "events")]) for name in ("time_ns", "link_id", "factor"))
        order = np.lexsort((link, ns))
        order = order[ns[order] < self.makespan_ns]
        return LinkChanges(from_ns(ns[order]), link[order], factor[order])

    @cached_property
    def degraded(self) -> tuple[Array, Array, Array, Array]:
        """The link, start, end and factor of each period in which a link was slowed or down."""
        return degraded_periods(self.changes, self.end)

    @cached_property
    def further_parts(self) -> Array:
        """The rows that carried on by a new route. Here each is ready when the row before was cut, and is after it."""
        if not len(self.changes.time):
            return np.empty(0, np.intp)
        flags = [numbers_of(piece.fill_null(False).cast(pa.int8())) for piece in self._read("rerouted", "flows")]
        return np.flatnonzero(np.concatenate(flags))

    @cached_property
    def ready(self) -> Array:
        ready = np.concatenate([from_ns(ns) for ns in self.pieces("ready_ns", "flows", "tasks")])
        if len(rows := self.further_parts):
            ready[rows] = self.finish[rows - 1]
        return ready

    @cached_property
    def after(self) -> Array:
        """The row whose end made each one ready."""
        after = np.concatenate([self.last_row[ops] for ops in self.pieces("after_op_id", "flows", "tasks")])
        after[self.further_parts] = self.further_parts - 1
        return after

    @cached_property
    def size(self) -> Array:
        return np.concatenate(list(self.pieces("bytes", "flows")))

    @cached_property
    def wire_bytes(self) -> Array:
        """The bytes that a flow puts on each link."""
        return self.size / self.option("efficiency", 1.0) * self._packets.get("overhead", 1)

    @cached_property
    def _packets(self) -> dict[str, Array]:
        """The parts of a transfer have the packets of the whole."""
        if self.sharing.transport.mtu is None:
            return {}
        ops = self.op[: self.flows]
        return self.sharing.transport.packet_columns(np.bincount(ops, self.size)[ops], self.option("latency_rounds", 1))

    @cached_property
    def max_rate(self) -> Array:
        return self.option("max_rate", np.inf)

    @cached_property
    def requested(self) -> Array:
        """When an op first asked for a resource: its `delay` after it was ready."""
        delay = self.option("delay_ns", 0.0)
        if not delay.any():
            return self.ready
        requested = np.concatenate([self.ready[: self.flows] + from_ns(delay), self.ready[self.flows :]])
        requested[self.further_parts] = self.ready[self.further_parts]
        return requested

    @cached_property
    def routes(self) -> Ragged:
        """The links of each route, by route id."""
        counts = np.zeros(int(self.route.max(initial=0)) + 1, np.int64)
        for routes in self.pieces("route_id", "routes"):
            np.add.at(counts, routes, 1)
        return Ragged(offsets_of(counts), np.concatenate(list(self.pieces("link_id", "routes"))))

    @cached_property
    def acquired(self) -> Ragged:
        """Each route's links, less any whose resource an earlier link of the route has acquired already."""
        routes, repeats = self.routes, [np.empty(0, np.int64)]
        for first, block in route_blocks(routes):
            keys = block.owners * len(self.links) + self.links.resource[block.values]
            if not np.diff(np.sort(keys)).all():
                kept = np.unique(keys, return_index=True)[1]
                repeats.append(np.delete(np.arange(len(keys)), kept) + routes.offsets[first])
        dropped = np.concatenate(repeats)
        if not len(dropped):
            return routes
        return Ragged(routes.offsets - np.searchsorted(dropped, routes.offsets), np.delete(routes.values, dropped))

    @cached_property
    def route_latency(self) -> Array:
        return self.routes.reduce_by(np.add, self.links.latency, 0)

    @cached_property
    def slowest_link(self) -> Array:
        """The slowest link of each route and, of several as slow, the busiest. NONE for an empty route."""
        order = np.lexsort((-self.links.bound_ns, self.links.bandwidth))
        return np.append(order, NONE)[self.routes.reduce_by(np.minimum, np.argsort(order), len(order))]

    @cached_property
    def route_bandwidth(self) -> Array:
        links = self.links
        factors = self.sharing.transport.link_factors(links.kinds, links.src, links.dst, links.resource)
        return self.routes.reduce_by(np.minimum, links.bandwidth * factors, np.inf)

    @cached_property
    def extra_latency(self) -> Array:
        """What a folded flow pays for its further rounds, on top of its route's latency."""
        extra = self.option("extra_latency_ns", 0)
        return from_ns(extra) if extra.any() else np.broadcast_to(0, self.flows)

    def latency(self, flows: Array | slice) -> Array:
        latency = self.route_latency[self.route[flows]] + self.extra_latency[flows]
        if self._packets:
            hops = self.routes.take(self.route[flows])
            latency += forwarding_times(hops, self._packets["packet"][flows], self.links.bandwidth)
        if len(self.further_parts) and not self.sharing.shares_bandwidth:  # it comes last, so a cut flow never paid it
            latency[self._is_cut[flows]] = 0
        return latency

    @cached_property
    def _is_cut(self) -> Array:
        return np.bincount(self.further_parts - 1, minlength=self.flows) > 0

    def sending_time(self, flows: Array, bandwidth: Array) -> Array:
        """How long each flow takes to put its bytes on a link of this bandwidth."""
        return transmission_ps(self.wire_bytes[flows], np.minimum(bandwidth, self.max_rate[flows]))

    def hop_times(self, flows: Array) -> tuple[Ragged, Array]:
        """The links that each flow holds in turn if it is stored and forwarded, and for how long."""
        hops = self.acquired.take(self.route[flows])
        return hops, self.sending_time(flows[hops.owners], self.links.bandwidth[hops.values])

    def unloaded_time(self, flows: Array) -> Array:
        """How long each flow would take alone on its route."""
        if self.sharing.stores_and_forwards:
            hops, times = self.hop_times(flows)
            return hops.reduce(np.add, times, 0) + self.latency(flows)
        if router := self.sharing.router:
            hops = self.routes.take(self.route[flows])
            rows, links = flows[hops.owners], self.links
            rate = np.minimum(links.bandwidth[hops.values], self.max_rate[rows])
            figures = self.size[rows], self.option("efficiency", 1.0)[rows], rate, links.latency[hops.values]
            times = router.message_time(*figures, router.buffer_on(links.bandwidth, links.latency))
            return nearest(hops.reduce(np.maximum, times, 0)) + self.latency(flows)
        return self.sending_time(flows, self.route_bandwidth[self.route[flows]]) + self.latency(flows)

    @cached_property
    def split(self) -> Array:
        """The rows that are parts of a split transfer."""
        ops = self.op[: self.flows]
        return np.flatnonzero(np.bincount(np.delete(ops, self.further_parts))[ops] > 1)

    @property
    def sprays_by_load(self) -> bool:
        return bool(self.summary.get("sprays_by_load"))

    @cached_property
    def balanced(self) -> Array:
        """The parts of transfers that move their bytes between paths as they run, and that were never rerouted."""
        if not (self.sprays_by_load and self.sharing.shares_bandwidth):
            return np.empty(0, np.intp)
        return self.split[~np.isin(self.op[self.split], self.op[self.further_parts])]


def route_blocks(routes: Ragged) -> Iterator[tuple[int, Ragged]]:
    """Runs of routes that fit in cache, each with the id of its first."""
    for rows in row_blocks(routes.offsets):
        yield rows.start, routes.block(rows)


def largest(values: Array, most: int) -> list[int]:
    """The indices of the `most` greatest values above 0, greatest first."""
    found = np.flatnonzero(values > 0)
    return found[np.argsort(-values[found], kind="stable")[:most]].tolist()
