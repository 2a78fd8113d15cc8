"""The SimPy engine: every op is a process."""

import itertools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeAlias

import numpy as np
import simpy

from netgraph.arrays import Array, Ragged
from netgraph.engine.clock import duration
from netgraph.engine.columns import PLAN_COLUMNS
from netgraph.engine.link_bytes import LinkBytes
from netgraph.engine.link_states import LinkStates
from netgraph.engine.models.base import SharingModel, Steps
from netgraph.engine.observer import Observer
from netgraph.engine.op import Op, Route
from netgraph.engine.plan import Plan, Timings
from netgraph.engine.rerouting import REPLANNED_COLUMNS, Replanned, Rerouter
from netgraph.engine.selection import NextHops, Walk
from netgraph.engine.stalls import Cut, flow_name, never_finishes
from netgraph.errors import NetgraphError, StalledError
from netgraph.limits import BYTES_PER_SIMPY_OP, past_the_clock, require_memory
from netgraph.ops.columns import COMPUTE, DENSE, NONE, TRANSFER
from netgraph.routing.channel_classes import HopClasses
from netgraph.routing.next_hop_table import NextHopTable
from netgraph.text import counted
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.link_changes import link_changes

Progress: TypeAlias = Callable[[int, int], None]  # called with the ops finished and their total

_PROGRESS_EVERY = 1000


class Engine:
    """Runs ops on a fabric, whether they come as a whole plan or one by one from users' processes."""

    def __init__(
        self, env: simpy.Environment, fabric: Fabric, sharing: SharingModel, observer: Observer, rerouter: Rerouter
    ) -> None:
        """`fabric` is the one that flows share, and `rerouter` has the one that the user gave."""
        self.env, self.fabric, self.sharing, self.observer, self.rerouter = env, fabric, sharing, observer, rerouter
        self.links = LinkStates(env, fabric, link_changes(rerouter.fabric), rerouter.delay)
        self.links.can_reroute = self._can_reroute
        self.model = sharing.simpy(self.links, observer)
        self.cuts: list[Cut] = []
        self.seeded = self.balances = False  # whether that holds of some plan that was submitted
        self.on_finish: Callable[[Sequence[int]], None] | None = None  # called with the links of each flow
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
        plan = plan.expanded()
        self.seeded, self.balances = self.seeded or plan.seeded, self.balances or plan.balances
        renumbered = {"route": plan.rows["route"] + len(self.routes), "op_id": plan.op_ids(np.arange(count)) + first_op}
        next_hops = self._add_routes(plan.routes, plan.classes, plan.next_hops)
        columns = {name: column.tolist() for name, column in (plan.rows | renumbered).items()}
        offsets, awaited = (array.tolist() for array in plan.awaited)
        processes: list[simpy.Process] = []
        for row, values in enumerate(zip(*columns.values(), strict=True)):
            earlier = [processes[other] for other in awaited[offsets[row] : offsets[row + 1]]]
            op = Op(**dict(zip(columns, values, strict=True)))
            if next_hops:
                _start_walk(op, next_hops)
            if plan.balances or self.rerouter.delay is not None:
                op.planned = plan, row
            processes.append(self.submit(op, earlier or after))
        return processes

    def _add_routes(self, routes: Ragged, classes: HopClasses | None, table: NextHopTable | None) -> NextHops | None:
        vcs = self.sharing.router.vcs if self.sharing.router else 0
        links, channels = routes.values.tolist(), classes.channels(vcs).tolist() if classes else []
        for first, last in itertools.pairwise(routes.offsets.tolist()):
            self.routes.append(Route(self.fabric, links[first:last], channels[first:last]))
        return table and NextHops(self.fabric, table, vcs, self.links.cost_factor)

    def _run(self, op: Op, after: Sequence[simpy.Process]) -> Generator[simpy.Event, Any, Op]:
        if op.gate is not None:
            after = [*after, *(yield op.gate)]
        op.ready = op.at = max(op.at, self.model.now)
        for process in after:
            earlier = yield process
            if earlier.finish > op.ready or (earlier.finish == op.ready and not 0 <= op.after < earlier.row):
                op.ready, op.after = earlier.finish, earlier.row
        yield self.model.admission(op, op.ready + op.delay - self.model.now)
        op.start = op.admitted = self.model.now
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
        links = self.links
        if op.planned and links.has_changed and op.part == 0:
            plan, row = op.planned
            for found in self.rerouter.replan(plan, np.array([row]), links.view, links.factor):
                self._apply(found, op.row - row)
        yield from self._attempt(op)
        while op.cut and op.planned:
            (plan, row), (link, rest), now = op.planned, op.cut, self.model.now
            timings = op.route, op.start - op.admitted, op.blocked_by + 1, op.stalled, op.sent
            self.cuts.append(Cut(op.row, now, link, op.amount - rest, *timings))
            yield self.model.admission(op)
            found = self.rerouter.further_parts(plan, np.array([row]), np.array([rest]), links.view, links.factor)
            self._apply(found, op.row - row)
            op.cut, op.start, op.admitted, op.blocked_by, op.bottleneck, op.stalled = None, now, now, NONE, NONE, 0
            yield from self._attempt(op)
        if self.on_finish:
            self.on_finish(self.routes[op.route].links)

    def _can_reroute(self, op: Op) -> bool:
        if op.planned is None:
            return False
        plan, row = op.planned
        return bool(self.rerouter.can_reroute(plan, np.array([row]), self.links.view)[0])

    def _apply(self, found: Replanned, first_row: int) -> None:
        """`first_row` is that of the plan, among all the engine's."""
        columns = found.columns | {"route": found.columns["route"] + len(self.routes)}
        next_hops = self._add_routes(found.routes, None, found.next_hops)
        for index, row in enumerate(found.rows.tolist()):
            op = self.ops[first_row + row]
            vars(op).update({name: column[index].item() for name, column in columns.items()})
            _start_walk(op, next_hops)

    def _attempt(self, op: Op) -> Steps:
        """Send on one route, until the last byte has arrived or the flow is cut."""
        if op.choices > 1:
            op.route = min(range(op.route, op.route + op.choices), key=lambda route: self._route_backlog(op, route))
        if op.walk and not self.sharing.routes_hop_by_hop:
            while op.walk.options:
                op.walk.take(op.walk.select(op.walk.options, self.backlog.__getitem__))
            self._adopt_route(op, op.walk)
        route = self.routes[op.route]
        if self.sharing.transport.ack:
            op.ack = int(self.fabric.return_latency[route.links].sum())
        if not route.links:
            yield from self.model.wait(op.extra_latency)
            return
        if not op.amount:
            yield from self.model.send(op, route.links, 0, op.latency(route) + op.ack)
            return
        op.bottleneck = self.links.limiting_link(op, route.links)
        times = {resource: duration(op.wire_bytes, self.capacity[resource]) for resource in route.resources}
        for resource, time in times.items():
            self.load[resource] += op.wire_bytes
            self.backlog[resource] += time
        if self.observer.predicts:
            self.observer.on_admit(op, route, op.start + self.model.unloaded_time(op, route))
        yield from self.model.transfer(op, route)
        if op.ack and not op.cut:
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
        times = [
            (self.backlog[resource] + duration(op.wire_bytes, self.capacity[resource])) / self.links.cost_factor(link)
            for resource, link in self.routes[route].resources.items()
        ]
        return max(times), sum(times)

    def check_stalled(self, steps: Sequence[str]) -> None:
        """Once nothing is left to happen, a flow at a dead link is there for good."""
        if stalled := self.model.stalled_flows():
            op, link = min(stalled, key=lambda found: found[0].row)
            flow = flow_name(self.fabric, op.op_id, steps[op.step], op.src, op.dst)
            raise never_finishes(self.rerouter.fabric, flow, link, op.path != NONE)

    def timings(self, steps: Sequence[str]) -> Timings:
        """What became of every op, as the arrays that the compiled engine would give."""
        if waiting := [op for op in self.ops if op.finish == NONE]:
            if self.links.has_changed and self.env.peek() == math.inf:
                self.check_stalled(steps)
            states = "; ".join(self._state(op, steps) for op in waiting[:5])
            raise StalledError(
                f"the run ended with {counted(len(waiting), 'op')} outstanding: {states}. Let env.run() go on until "
                "they finish"
            )
        finish, admitted, start = (self._column(name, np.int64) for name in ("finish", "admitted", "start"))
        after, blocked_by, bottleneck, route = map(self._column, ("after", "blocked_by", "bottleneck", "route"))
        is_replanned = self.links.has_changed and any(op.planned for op in self.ops)
        routes = self._all_routes() if is_replanned or any(op.walk for op in self.ops) else None
        queued, load = start - admitted, np.array(self.load)
        sent = self._column("sent", float) if any(op.balanced for op in self.ops) else None
        timings = Timings(finish, queued, after + 1, blocked_by + 1, bottleneck, route, load, routes, sent)
        if self.links.has_changed:
            timings = timings._replace(stalled=self._column("stalled", np.int64))
        if is_replanned:
            columns = {name: self._column(name, PLAN_COLUMNS[name].dtype) for name in REPLANNED_COLUMNS}
            timings = timings._replace(replanned=columns, cuts=list(self.cuts))
        return timings

    def plan(self) -> Plan:
        """The ops that were submitted, as one plan without its dependencies."""
        used = {*DENSE, "route", "op_id", "part"}.union(*map(vars, self.ops))
        rows = {name: self._column(name, column.dtype) for name, column in PLAN_COLUMNS.items() if name in used}
        after = Ragged.from_lists([])
        return Plan(self.fabric, rows, after, self._all_routes(), seeded=self.seeded, balances=self.balances)

    def _all_routes(self) -> Ragged:
        return Ragged.from_lists([route.links for route in self.routes])

    def _column(self, name: str, dtype: type = np.int32) -> Array:
        return np.array([getattr(op, name) for op in self.ops], dtype)

    def _state(self, op: Op, steps: Sequence[str]) -> str:
        names = self.fabric.names
        what = f"op {op.op_id} of step {steps[op.step]!r}"
        if op.kind == TRANSFER:
            what += f" ({counted(op.amount, 'byte')} from {names[op.src]} to {names[op.dst]})"
        elif op.kind == COMPUTE:
            what += f" (a compute on {names[op.src]})"
        if op.start == NONE:
            return f"{what} waits for its start time or the ops it is after"
        for request in self.model.requests.get(op.row, []):
            if not request.triggered:
                return f"{what} waits for {request.lanes.name}, which op {request.lanes.users[0].op.op_id} holds"
        return f"{what} is under way"


def _start_walk(op: Op, next_hops: NextHops | None) -> None:
    op.walk = None
    if next_hops and op.first_state != NONE:
        op.walk = Walk(next_hops, op.first_state, op.draw, op.src, op.dst, op.amount, op.wire_bytes)


def run_simpy(
    plan: Plan,
    sharing: SharingModel,
    rerouter: Rerouter,
    steps: Sequence[str],
    progress: Progress | None = None,
    link_bytes: LinkBytes | None = None,
) -> Timings:
    engine = Engine(simpy.Environment(), plan.engine_fabric(sharing), sharing, Observer(link_bytes), rerouter)
    processes = engine.submit_plan(plan)
    if progress:
        done = itertools.count(_PROGRESS_EVERY, _PROGRESS_EVERY)
        for process in processes[_PROGRESS_EVERY - 1 :: _PROGRESS_EVERY]:
            process.callbacks.append(lambda _: progress(next(done), len(processes)))
    try:
        engine.env.run()
    except NetgraphError as error:  # SimPy wraps it in a copy for each process it passes through
        raise error from None
    if engine.links.has_changed and not all(process.triggered for process in processes):
        engine.check_stalled(steps)
        raise past_the_clock("the end of the run")
    return engine.timings(steps)
