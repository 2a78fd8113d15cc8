"""The SimPy engine: every op is a process."""

import itertools
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeAlias

import numpy as np
import simpy

from netgraph.arrays import Array, Ragged
from netgraph.engine.clock import duration
from netgraph.engine.columns import PLAN_COLUMNS
from netgraph.engine.link_bytes import LinkBytes
from netgraph.engine.models.base import Observer, SharingModel, Steps
from netgraph.engine.op import Op, Route
from netgraph.engine.plan import Plan, Timings
from netgraph.engine.selection import NextHops, Walk
from netgraph.errors import NetgraphError, StalledError
from netgraph.limits import BYTES_PER_SIMPY_OP, require_memory
from netgraph.ops.columns import COMPUTE, DENSE, NONE, TRANSFER
from netgraph.topologies.fabric import Fabric

Progress: TypeAlias = Callable[[int, int], None]  # called with the ops finished and their total

_PROGRESS_EVERY = 1000


class Engine:
    """Runs ops on a fabric, whether they come as a whole plan or one by one from users' processes."""

    def __init__(self, env: simpy.Environment, fabric: Fabric, sharing: SharingModel, observer: Observer) -> None:
        self.env, self.fabric, self.sharing, self.observer = env, fabric, sharing, observer
        self.model = sharing.simpy(env, fabric, observer)
        self.ops: list[Op] = []
        self.routes: list[Route] = []
        self.capacity: list[float] = fabric.capacity.tolist()
        self.load = [0.0] * len(self.capacity)  # bytes ever put on each resource
        self.backlog = [0] * len(self.capacity)  # picoseconds of unfinished flows on each

    def submit(self, op: Op, after: Sequence[simpy.Process] = ()) -> simpy.Process:
        """Start an op's process. It ends when the op finishes, with the op as its value."""
        op.row = len(self.ops)
        self.ops.append(op)
        return self.env.process(self._run(op, after))

    def submit_plan(self, plan: Plan, first_op: int = 0, after: Sequence[simpy.Process] = ()) -> list[simpy.Process]:
        """Start every row of a plan once `after` has finished. Its op ids count from `first_op`."""
        count = plan.after.rows
        require_memory(count * BYTES_PER_SIMPY_OP, f"the SimPy engine, for {count:,} ops,", "use the compiled engine")
        renumbered = {"route": plan.rows["route"] + len(self.routes), "op_id": plan.op_ids(np.arange(count)) + first_op}
        vcs = self.sharing.router.vcs if self.sharing.router else 0
        links, channels = plan.routes.values.tolist(), plan.classes.channels(vcs).tolist() if plan.classes else []
        for first, last in itertools.pairwise(plan.routes.offsets.tolist()):
            self.routes.append(Route(self.fabric, links[first:last], channels[first:last]))
        next_hops = plan.next_hops and NextHops(self.fabric, plan.next_hops, vcs)
        columns = {name: column.tolist() for name, column in (plan.rows | renumbered).items()}
        offsets, awaited = plan.after.offsets.tolist(), plan.after.values.tolist()
        processes: list[simpy.Process] = []
        for row, values in enumerate(zip(*columns.values(), strict=True)):
            earlier = [processes[other] for other in awaited[offsets[row] : offsets[row + 1]]]
            op = Op(**dict(zip(columns, values, strict=True)))
            if next_hops and op.first_state != NONE:
                op.walk = Walk(next_hops, op.first_state, op.draw, op.src, op.dst, op.amount, op.wire_bytes)
            processes.append(self.submit(op, earlier or after))
        return processes

    def _run(self, op: Op, after: Sequence[simpy.Process]) -> Generator[simpy.Event, Any, Op]:
        if op.gate is not None:
            after = [*after, *(yield op.gate)]
        op.ready = op.at = max(op.at, self.model.now)
        for process in after:
            earlier = yield process
            if earlier.finish > op.ready or (earlier.finish == op.ready and not 0 <= op.after < earlier.row):
                op.ready, op.after = earlier.finish, earlier.row
        yield self.model.admission(op, op.ready + op.delay - self.model.now)
        op.start = self.model.now
        if op.kind == TRANSFER:
            yield from self._transfer(op)
        elif op.kind == COMPUTE:
            yield from self.model.compute(op)
        elif op.activity is not None:
            yield op.activity()
            op.amount = self.model.now - op.start
        else:
            yield from self.model.wait(op.amount)
        op.finish = self.model.now
        return op

    def _transfer(self, op: Op) -> Steps:
        if op.choices > 1:
            op.route = min(range(op.route, op.route + op.choices), key=lambda route: self._route_backlog(op, route))
        if op.walk and not self.sharing.routes_hop_by_hop:
            while op.walk.options:
                op.walk.take(op.walk.select(op.walk.options, self.backlog.__getitem__))
            self._adopt_route(op, op.walk)
        route = self.routes[op.route]
        if self.sharing.transport.ack:
            op.ack = int(self.fabric.return_latency[route.links].sum())
        if not op.amount or not route.links:
            yield from self.model.wait(op.latency(route) + op.ack)
            return
        op.bottleneck = op.limiting_link(route)
        times = {resource: duration(op.wire_bytes, self.capacity[resource]) for resource in route.resources}
        for resource, time in times.items():
            self.load[resource] += op.wire_bytes
            self.backlog[resource] += time
        self.observer.on_admit(op, route, op.start + self.model.unloaded_time(op, route))
        yield from self.model.transfer(op, route)
        if op.ack:
            yield from self.model.wait(op.ack)
        for resource, time in times.items():
            self.backlog[resource] -= time
        if op.walk and self.sharing.routes_hop_by_hop:
            self._adopt_route(op, op.walk)

    def _adopt_route(self, op: Op, walk: Walk) -> None:
        op.route = len(self.routes)
        self.routes.append(Route(self.fabric, walk.links))

    def _route_backlog(self, op: Op, route: int) -> tuple[float, float]:
        """How loaded a route would be with this flow on it: its worst resource, then all of them."""
        times = [self.backlog[r] + duration(op.wire_bytes, self.capacity[r]) for r in self.routes[route].resources]
        return float(max(times)), sum(map(float, times))

    def timings(self, steps: Sequence[str]) -> Timings:
        """What became of every op, as the arrays that the compiled engine would give."""
        if waiting := [op for op in self.ops if op.finish == NONE]:
            states = "; ".join(self._state(op, steps) for op in waiting[:5])
            raise StalledError(
                f"the run ended with {len(waiting):,} ops outstanding: {states}. Let env.run() go on until they finish"
            )
        finish, ready, start, delay = (self._column(name, np.int64) for name in ("finish", "ready", "start", "delay"))
        after, blocked_by, bottleneck, route = map(self._column, ("after", "blocked_by", "bottleneck", "route"))
        routes = self._all_routes() if any(op.walk for op in self.ops) else None
        queued, load = start - ready - delay, np.array(self.load)
        sent = self._column("sent", float) if any(op.balanced for op in self.ops) else None
        return Timings(finish, queued, after + 1, blocked_by + 1, bottleneck, route, load, routes, sent)

    def plan(self) -> Plan:
        """The ops that were submitted, as one plan without its dependencies."""
        used = {*DENSE, "route", "op_id", "part"}.union(*map(vars, self.ops))
        rows = {name: self._column(name, column.dtype) for name, column in PLAN_COLUMNS.items() if name in used}
        return Plan(self.fabric, rows, Ragged.from_lists([]), self._all_routes())

    def _all_routes(self) -> Ragged:
        return Ragged.from_lists([route.links for route in self.routes])

    def _column(self, name: str, dtype: type = np.int32) -> Array:
        return np.array([getattr(op, name) for op in self.ops], dtype)

    def _state(self, op: Op, steps: Sequence[str]) -> str:
        names = self.fabric.names
        what = f"op {op.op_id} of step {steps[op.step]!r}"
        if op.kind == TRANSFER:
            what += f" ({op.amount:,} bytes from {names[op.src]} to {names[op.dst]})"
        elif op.kind == COMPUTE:
            what += f" (a compute on {names[op.src]})"
        if op.start == NONE:
            return f"{what} waits for its start time or the ops it is after"
        for request in self.model.requests.get(op.row, []):
            if not request.triggered:
                return f"{what} waits for {request.lanes.name}, which op {request.lanes.users[0].op.op_id} holds"
        return f"{what} is under way"


def run_simpy(
    plan: Plan, sharing: SharingModel, steps: Sequence[str], progress: Progress | None, link_bytes: LinkBytes | None
) -> Timings:
    engine = Engine(simpy.Environment(), plan.engine_fabric(sharing), sharing, Observer(link_bytes))
    processes = engine.submit_plan(plan)
    if progress:
        done = itertools.count(_PROGRESS_EVERY, _PROGRESS_EVERY)
        for process in processes[_PROGRESS_EVERY - 1 :: _PROGRESS_EVERY]:
            process.callbacks.append(lambda _: progress(next(done), len(processes)))
    try:
        engine.env.run()
    except NetgraphError as error:  # SimPy wraps it in a copy for each process it passes through
        raise error from None
    return engine.timings(steps)
