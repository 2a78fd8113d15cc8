"""How long each flow would take from ready to finish, if its transfer were alone on the fabric."""

from functools import cached_property

import numpy as np

from netgraph.arrays import Array, Ragged, blocks, distinct_pairs, offsets_of, row_blocks
from netgraph.engine.models.transport import forwarding_times
from netgraph.engine.results.run import Run
from netgraph.limits import MAX_TIME_PS
from netgraph.ops.columns import NONE
from netgraph.units import PS_PER_S

_FEW_BANDWIDTHS = 4


def _whole_ps(size: Array, rate: Array) -> Array:
    return np.floor(np.minimum(size * float(PS_PER_S) / rate, MAX_TIME_PS) + 0.5)


class IdealTimes:
    """The twin, in arrays, of the SimPy models' `unloaded_time`."""

    def __init__(self, run: Run) -> None:
        self.plan, self.sharing, self.route = run.plan, run.sharing, run.timings.route
        self.fabric = run.plan.engine_fabric(run.sharing)
        self.latency = self._by_route(np.add, self.fabric.latency, 0)
        self.bandwidth = self._by_route(np.minimum, self.fabric.bandwidth, np.inf)

    def of(self, rows: Array | slice) -> Array:
        """Picoseconds."""
        route, values = self.route[rows], self.plan.values
        if self.sharing.stores_and_forwards and len(self._hops_by_bandwidth):
            size, limit = self._wire_bytes(rows), values("max_rate", rows)
            by_bandwidth = self._hops_by_bandwidth.items()
            time = np.sum(
                [hops.take(route) * _whole_ps(size, np.minimum(rate, limit)) for rate, hops in by_bandwidth], 0
            )
        elif self.sharing.stores_and_forwards or self.sharing.router or "packet" in self.plan.rows:
            rows = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            time = np.concatenate([[], *(self._hop_by_hop(rows[block]) for block in blocks(len(rows), 1 << 14))])
        else:
            time = self._sending(rows)
        time += self.latency.take(route)
        for name in {"delay", "extra_latency"} & self.plan.rows.keys():
            time += values(name, rows)
        return time + self._waits_for_other_parts[rows] if "part" in self.plan.rows and self.sharing.contends else time

    def _by_route(self, ufunc: np.ufunc, by_link: Array, empty: float) -> Array:
        routes = self.plan.routes
        if len(by_link) and ufunc is np.minimum and by_link.min() == by_link.max():
            return np.where(routes.counts > 0, by_link[0], empty)
        return routes.reduce_by(ufunc, by_link, empty)

    @cached_property
    def _hops_by_bandwidth(self) -> dict[float, Array]:
        """If there are few bandwidths: for each, how many resources of it each route takes."""
        routes, rates = self.plan.routes, np.unique(self.fabric.bandwidth).tolist()
        found = {rate: np.zeros(routes.rows, np.int32) for rate in rates if len(rates) <= _FEW_BANDWIDTHS}
        for rows in row_blocks(routes.offsets) if found else ():
            paths = routes.block(rows)
            taken = np.where(self._takes_resource(paths), self.fabric.bandwidth.take(paths.values), 0)
            for rate, hops in found.items():
                hops[rows] = np.diff(offsets_of(taken == rate)[paths.offsets])
        return found

    def _wire_bytes(self, rows: Array | slice) -> Array:
        size = self.plan.rows["amount"][rows]
        if {"efficiency", "overhead"}.isdisjoint(self.plan.rows):
            return size
        return size / self.plan.values("efficiency", rows) * self.plan.values("overhead", rows)

    def _sending(self, rows: Array | slice) -> Array:
        rate = self.bandwidth.take(self.route[rows])
        if "max_rate" in self.plan.rows:
            rate = np.where(rate < np.inf, np.minimum(rate, self.plan.rows["max_rate"][rows]), rate)
        return _whole_ps(self._wire_bytes(rows), rate)

    def _hop_by_hop(self, rows: Array) -> Array:
        fabric, paths = self.fabric, self.plan.routes.take(self.route[rows])
        if "packet" in self.plan.rows:
            return self._sending(rows) + forwarding_times(paths, self.plan.rows["packet"][rows], fabric.line_rate)
        flows, links = rows[paths.owners], paths.values
        rate = np.minimum(fabric.bandwidth[links], self.plan.values("max_rate", flows))
        if router := self.sharing.router:
            figures = (
                self.plan.rows["amount"][flows],
                self.plan.values("efficiency", flows),
                rate,
                fabric.latency[links],
            )
            times = router.message_time(*figures, router.buffer_on(fabric.bandwidth, fabric.latency))
            return np.floor(paths.reduce(np.maximum, times, 0) + 0.5)
        return paths.reduce(np.add, _whole_ps(self._wire_bytes(flows), rate) * self._takes_resource(paths), 0)

    def _takes_resource(self, paths: Ragged) -> Array:
        """By hop, whether it is the first of its path to name its resource."""
        keys = paths.owners * len(self.fabric.resource_link) + self.fabric.resource.take(paths.values)
        is_first = np.full(len(keys), np.diff(np.sort(keys)).all())
        if not is_first.all():
            is_first[np.unique(keys, return_index=True)[1]] = True
        return is_first

    @cached_property
    def _waits_for_other_parts(self) -> Array:
        """By row, what a part loses on the resource that has most to do for its transfer."""
        part, ops, fabric = self.plan.rows["part"], self.plan.rows["op_id"], self.fabric
        waits = np.zeros(len(part))
        split = np.flatnonzero((part != NONE) & np.isin(ops, ops[part > 0]))
        transfers = np.append(np.flatnonzero(part[split] == 0), len(split))
        for block in row_blocks(transfers, 1 << 15):
            rows = split[transfers[block.start] : transfers[block.stop]]
            paths = self.plan.routes.take(self.route[rows])
            flows, resource = rows[paths.owners], fabric.resource[paths.values]
            which = distinct_pairs(ops[flows] - ops[rows[0]], resource)[2]
            load = np.bincount(which, self._wire_bytes(flows) * self._takes_resource(paths))[which]
            busiest = paths.reduce(np.maximum, _whole_ps(load, fabric.capacity[resource]), 0)
            waits[rows] = (busiest - self._sending(rows)).clip(0)
        return waits
