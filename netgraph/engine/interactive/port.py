"""The side of a `Network` that netgraph's own devices use. It takes node ids, bytes and picoseconds."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Protocol

import networkx as nx
import numpy as np
import simpy

from netgraph.aliases import Node, RoutingSpec, SharingSpec
from netgraph.engine.interactive.crowded_fair import CrowdedFair
from netgraph.engine.interactive.departures import Departures
from netgraph.engine.interactive.events import Behaviour, Causes, OpEvent, OpProcess, causes_of
from netgraph.engine.interactive.graph_watch import GraphWatch
from netgraph.engine.interactive.stall_detector import StallDetector, shared_on_clock
from netgraph.engine.link_bytes import LinkBytes
from netgraph.engine.models import check_events, check_service, sharing_model
from netgraph.engine.op import Op
from netgraph.engine.plan import Plan, make_plan
from netgraph.engine.rerouting import Rerouter
from netgraph.engine.results.run import Run
from netgraph.engine.simpy_engine import Engine
from netgraph.errors import InputError, check_count, shown
from netgraph.ops.columns import CHANNELS, COLUMNS, COMPUTE, TRANSFER, WAIT
from netgraph.ops.workload import Workload
from netgraph.routing.resolve import resolve
from netgraph.topologies.link_changes import link_changes
from netgraph.trace.result import Source
from netgraph.units import Quantity
from netgraph.workloads.memory import memories_of


class Finished(NamedTuple):
    """The value of a send's or a compute's event. Times are picoseconds, like `env.now`."""

    op_id: int
    ready: int
    start: int
    finish: int


class Recorder(Protocol):
    def __call__(self, net: "DevicePort", run: Run, sources: dict[str, Source]) -> None:
        """Add a device's own tables to `sources`, and its notes and reporters to the run."""


class ClockRecorders:
    """The recorders of devices that belong to a clock rather than to a network, and may be made before any."""

    def __init__(self, env: simpy.Environment) -> None:
        self.env = env
        self.recorders: dict[Hashable, Recorder] = {}


class DevicePort:
    def __init__(
        self,
        env: simpy.Environment,
        graph: nx.Graph,
        routing: RoutingSpec,
        sharing: SharingSpec,
        seed: int,
        interval: Quantity | None,
    ) -> None:
        if not isinstance(env, simpy.Environment):
            raise InputError(f"a Network needs a simpy.Environment and then a graph, not {shown(env)}")
        self.env, self.graph = env, graph
        self.names = Workload(graph)  # numbers the steps and units, and holds no op
        self.fabric, self.annotations = self.names.fabric, self.names.annotations
        self.routing, self.strategy = routing, resolve(routing, self.fabric)
        self.sharing, self.seed = sharing_model(sharing, graph), check_count("seed", seed, 0)
        self.link_bytes = None if interval is None else LinkBytes(len(self.fabric.bandwidth), interval)
        self.departures, self.stalls = Departures(env, self.link_bytes), shared_on_clock(env, StallDetector)
        if len(link_changes(self.fabric).time):
            check_events(self.sharing)
        rerouter = Rerouter(self.fabric, self.strategy, self.sharing, self.seed)
        model = self.sharing
        if model.shares_bandwidth:
            model = replace(model, simpy=partial(CrowdedFair, tolerance=model.tolerance))
        self.engine = Engine(env, model.transport.usable(self.fabric), model, self.departures, rerouter)
        self.engine.links.may_change = True  # by `set_capacity`
        self.engine.links.listeners.append(lambda _: self.stalls.watch(self._check_stalled))
        self.engine.on_finish = GraphWatch(env, graph, self.fabric).check
        self.device_state: dict[Hashable, Any] = {}  # that the devices on this network share
        self.recorders: list[Recorder] = []
        self.clock_recorders = shared_on_clock(env, ClockRecorders)
        self.woken_by: simpy.Event | None = None  # set while a device runs a user's callback
        self.next_op = 0
        self._sent: Counter[tuple[int, int, int]] = Counter()  # routed transfers, by step and pair
        self._route_between: dict[tuple[int, int], int] = {}  # of pairs that only ever get one path
        self._memories: dict[tuple[int, int | None, bool], int] = {}

    def transfer(
        self,
        src: int,
        dst: int,
        size: int,
        step: str,
        after: Causes,
        delay: int = 0,
        departed: Callable[[], None] | None = None,
    ) -> OpEvent:
        """`send`. `departed` is called at the flow's finish less its path's latency."""
        first_row = len(self.engine.ops)
        processes = self._submit_transfer(self._op(TRANSFER, step, src=src, dst=dst, amount=size, delay=delay), after)
        if departed:
            parts = zip(self.engine.ops[first_row:], processes, strict=True)
            flows = {part.row: (part, process) for part, process in parts if part.kind == TRANSFER}

            def part_departed(row: int) -> None:
                del flows[row]
                if not flows:
                    departed()

            for row, (part, process) in flows.items():
                self.departures.watch(part, process, self.engine.routes, partial(part_departed, row))
        return self._event_of(processes)

    def occupy(self, node: int, unit: str, time: int, step: str, after: Causes) -> OpEvent:
        """`compute`."""
        op = self._op(COMPUTE, step, src=node, unit=self.names.unit_id(unit), amount=time)
        return self._event_of([self.engine.submit(op, after)])

    def trace_activity(self, node: int, begin: Callable[[int], simpy.Event], step: str, after: Causes) -> OpEvent:
        """Trace time spent in a device: a wait that calls `begin` with its op id, and lasts until that event."""
        op = self._op(WAIT, step, src=node, activity=partial(begin, self.next_op))
        return self._event_of([self.engine.submit(op, after)])

    def causes(self) -> list[simpy.Process]:
        """The ops whose end woke the calling process, which `explain` follows back."""
        process = self.env.active_process
        return causes_of(process.target if process else self.woken_by)

    def spawn(self, behaviour: Behaviour, after: Causes) -> OpProcess:
        return OpProcess(self.env, behaviour, after)

    def live(self, label: Node) -> int:
        node = self.fabric.node(label)
        if not self.fabric.alive[node]:
            raise InputError(f"node {self.fabric.names[node]} is dead")
        return node

    def memory_of(self, node: int, memory: Node | None, writing: bool = False) -> int:
        """The id of the memory named, or else of the one that a workload's reads and writes would use."""
        key = node, None if memory is None else self.live(memory), writing
        if key not in self._memories:
            self._memories[key] = int(memories_of(self.names, np.array([node]), memory, writing)[0])
        return self._memories[key]

    def _check_stalled(self) -> None:
        self.engine.check_stalled(list(self.names.steps))

    def _op(self, kind: int, step: str, **columns: object) -> Op:
        if not isinstance(step, str):
            raise InputError(f"a step's name must be text, not {shown(step)}")
        return Op(kind=kind, step=self.names.step_id(step), at=round(self.env.now), op_id=self.next_op, **columns)

    def _plan(self, work: Workload) -> Plan:
        plan = make_plan(work, self.strategy, self.sharing, self.seed, is_whole=False)
        self.annotations.note(*plan.notes)
        return plan

    def _submit_transfer(self, op: Op, after: Causes, route: int | None = None) -> list[simpy.Process]:
        """Unless its route is known, plan it as a workload of one op, so that every strategy works here as there."""
        route = self._route_between.get((op.src, op.dst)) if route is None else route
        if route is not None:
            check_service(self.sharing, op.weight, op.priority)
            op.route = route
            for name, value in self.sharing.transport.packet_columns(op.amount).items():
                setattr(op, name, float(value))
            return [self.engine.submit(op, after)]
        op.channel = self._sent[op.step, op.src, op.dst] % CHANNELS
        self._sent[op.step, op.src, op.dst] += 1
        work = self.names.draft()
        work.append(1, **{name: value for name, value in vars(op).items() if name in COLUMNS})
        plan = self._plan(work)
        if plan.routes.rows == 1 and not self.strategy.per_flow and self.engine.rerouter.delay is None:
            self._route_between[op.src, op.dst] = len(self.engine.routes)
        return self.engine.submit_plan(plan, op.op_id, after)

    def _event_of(self, processes: Sequence[simpy.Process]) -> OpEvent:
        """The event of the next op, whose rows have these processes."""
        event = OpEvent(self.env, processes[-1:], self.next_op)
        self.next_op += 1
        self.stalls.arm()

        def finish(last: simpy.Event) -> None:
            if last.ok:
                ops: list[Any] = [process.value for process in processes]
                event.succeed(Finished(event.op_id, ops[0].ready, min(op.start for op in ops), ops[-1].finish))

        processes[-1].callbacks.append(finish)
        return event
