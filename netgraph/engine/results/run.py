"""A finished simulation, as arrays."""

from collections.abc import Iterator
from functools import cached_property
from typing import cast

import numpy as np

from netgraph.arrays import BLOCK, Array, blocks, row_blocks
from netgraph.engine.distinct_ops import RepeatedColumn
from netgraph.engine.link_bytes import LinkBytes
from netgraph.engine.models import SharingModel
from netgraph.engine.plan import Plan, Timings
from netgraph.engine.results.parts import parts_of, with_balanced_bytes, without_empty_parts
from netgraph.engine.results.rerouted_parts import with_rerouted_parts
from netgraph.engine.results.walked_routes import with_walked_routes
from netgraph.ops.columns import COMPUTE, NONE, TRANSFER
from netgraph.ops.table import OpTable
from netgraph.routing.channel_load import resources_of
from netgraph.routing.strategy import Strategy
from netgraph.topologies.capacity_over_time import least_time, mean_factors, resource_factors
from netgraph.topologies.link_changes import LinkChanges
from netgraph.trace.collectives import CollectiveIndex, index_collectives
from netgraph.units import PS_PER_NS


class Run:
    """It copies what it needs of `work`, which may grow afterwards."""

    def __init__(
        self,
        plan: Plan,
        timings: Timings,
        work: OpTable,
        routing: Strategy,
        sharing: SharingModel,
        engine: str,
        seed: int,
        changes: LinkChanges,
        link_bytes: LinkBytes | None = None,
    ) -> None:
        knows_loads = timings.routes is None and timings.sent is None and plan.pools is None
        plan, timings = with_rerouted_parts(plan, timings)
        plan, timings = without_empty_parts(with_balanced_bytes(plan, timings), timings)
        plan, timings = with_walked_routes(plan, timings, sharing)
        self.plan, self.timings, self.fabric, self.rows = plan, timings, plan.fabric, plan.rows
        self.routing, self.sharing, self.engine, self.seed = routing, sharing, engine, seed
        self.steps, self.units, self.annotations = list(work.steps), list(work.units), work.annotations.copy()
        self.annotations.notes = list(dict.fromkeys([*plan.fabric.notes, *plan.notes, *work.annotations.notes]))
        self.general_notes: dict[str, str] = {}  # see `general_notes_of`
        self.finish = self._last_bytes() if sharing.transport.ack else timings.finish
        self.makespan_ns = int(self.finish.max(initial=0)) / PS_PER_NS
        self.intervals = link_bytes.intervals(int(self.finish.max(initial=0))) if link_bytes else None
        self.resource_bound_ns = (timings.load if knows_loads else self._loads()) / plan.fabric.capacity * 1e9
        self.changes, self.changes_in_run = changes, int(np.searchsorted(changes.time, self.finish.max(initial=0)))
        for resource, times, factors in resource_factors(changes, plan.fabric.resource) if self.changes_in_run else ():
            self.resource_bound_ns[resource] = least_time(times / PS_PER_NS, factors, self.resource_bound_ns[resource])

    def _last_bytes(self) -> Array:
        """By row, its finish without the acknowledgement. A hidden join ends with its last part."""
        acks = self.sharing.transport.ack_times(self.fabric, self.plan.routes)[self.timings.route]
        acks[self.rows["kind"] != TRANSFER] = 0
        if "rerouted" in self.rows:  # a part that was cut is never acknowledged
            acks[:-1][self.rows["rerouted"][1:]] = 0
        joins = np.flatnonzero(self.plan.values("part", slice(None)) == NONE)
        acks[joins] = acks[self.timings.after[joins] - 1]
        return self.timings.finish - acks

    def _loads(self) -> Array:
        """By resource, the bytes put on it."""
        size = np.zeros(self.plan.routes.rows)
        for rows, route, amount in self._flows():
            wire_bytes = amount / self.plan.values("efficiency", rows) * self.plan.values("overhead", rows)
            np.add.at(size, route, wire_bytes)
        used = np.flatnonzero(size)
        path, resource = resources_of(self.fabric, self.plan.routes.take(used))
        return np.bincount(resource, size[used][path], len(self.fabric.resource_link))

    @property
    def most_parts(self) -> int:
        """The most flows that one row stands for."""
        return int(self.plan.pools.bundles.counts.max()) if self.plan.pools else 1

    def _flows(self) -> Iterator[tuple[Array, Array, Array]]:
        """The flows' rows, routes and bytes, a block at a time."""
        for block in blocks(len(self.finish), max(BLOCK // self.most_parts, 2**12)):
            rows = np.flatnonzero(self.rows["kind"][block] == TRANSFER) + block.start
            if self.plan.pools:
                yield parts_of(self.plan, self.timings.route, rows)[:3]
            else:
                yield rows, self.timings.route[rows].astype(np.intp), self.rows["amount"][rows]

    @cached_property
    def route_totals(self) -> tuple[Array, Array]:
        """Bytes and flows on each route."""
        size, flows = np.zeros((2, self.plan.routes.rows), np.int64)
        if isinstance(column := self.rows["route"], RepeatedColumn):
            kind, amount = (cast(RepeatedColumn, self.rows[name]).distinct for name in ("kind", "amount"))
            copies = column.copies() * (kind == TRANSFER)
            np.add.at(size, column.distinct, amount * copies)
            np.add.at(flows, column.distinct, copies)
            return size, flows
        for _, route, amount in self._flows():
            np.add.at(size, route, amount)
            np.add.at(flows, route, 1)
        return size, flows

    @cached_property
    def collectives(self) -> CollectiveIndex:
        return index_collectives(self.annotations.collectives)

    def critical_rows(self) -> Array:
        """From the last to finish backwards: what each was made ready by or, if it is a compute, queued behind."""
        timings, kind = self.timings, self.rows["kind"]
        row, rows = int(self.finish.argmax()), []
        while row != NONE:
            rows.append(row)
            queued_for_unit = kind[row] == COMPUTE and timings.blocked_by[row]
            row = int(timings.blocked_by[row] if queued_for_unit else timings.after[row]) - 1
        return np.array(rows)

    @cached_property
    def link_totals(self) -> tuple[Array, Array, Array]:
        """Bytes, flows and utilization of each link."""
        size, flows = np.zeros((2, len(self.fabric.bandwidth)), np.int64)
        offsets, hops = self.plan.routes
        for rows in row_blocks(offsets):
            links = hops[offsets[rows.start] : offsets[rows.stop]].astype(np.intp)
            for total, by_route in zip((size, flows), self.route_totals, strict=True):
                np.add.at(total, links, np.repeat(by_route[rows], np.diff(offsets[rows.start : rows.stop + 1])))
        offered = self.fabric.bandwidth * self.fabric.lanes * (self.makespan_ns / 1e9)
        if self.changes_in_run:
            offered *= mean_factors(self.changes, len(size), int(self.finish.max()))
        return size, flows, np.divide(size, offered, out=np.zeros(len(size)), where=offered > 0)

    def times(self, ops: Array) -> tuple[Array, Array, Array]:
        """Ready, start and finish of ops. A split transfer starts with its first part and ends with its last."""
        first = np.searchsorted(self.rows["op_id"], ops) if "op_id" in self.rows else ops
        return *self.row_times(first)[:2], self.finishes(ops)

    def finishes(self, ops: Array) -> Array:
        return self.finish[np.searchsorted(self.rows["op_id"], ops, "right") - 1 if "op_id" in self.rows else ops]

    def row_times(self, rows: Array | slice) -> tuple[Array, Array, Array]:
        """Ready, start and finish of rows."""
        timings, after = self.timings, self.timings.after[rows]
        ready = np.where(after > 0, timings.finish.take(after - 1, mode="clip"), self.plan.values("at", rows))
        return ready, ready + timings.queued[rows] + self.plan.values("delay", rows), self.finish[rows]
