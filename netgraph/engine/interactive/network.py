"""A fabric that users' own SimPy processes can send on."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import simpy

from netgraph.aliases import Node, Nodes, RoutingSpec, SharingSpec
from netgraph.arrays import Ragged
from netgraph.engine.interactive.events import Behaviour, OpEvent, causes_of
from netgraph.engine.interactive.memory import Memory, peaks_reporter
from netgraph.engine.interactive.port import DevicePort
from netgraph.engine.models import check_events
from netgraph.engine.op import Route
from netgraph.engine.results.event_notes import note_events
from netgraph.engine.results.folding_note import note_folded_rings
from netgraph.engine.results.queueing_note import note_queueing
from netgraph.engine.results.router_notes import note_router
from netgraph.engine.results.run import Run
from netgraph.engine.results.summary import result_of, table_sources
from netgraph.errors import InputError, shown
from netgraph.ops.columns import COMPUTE, DEFAULT_STEP, DEFAULT_UNIT, TRANSFER
from netgraph.ops.service import step_service
from netgraph.ops.workload import Workload
from netgraph.text import counted
from netgraph.topologies.event_targets import Targets
from netgraph.topologies.faults import Faults
from netgraph.trace.result import Result
from netgraph.units import PS_PER_NS, Quantity, format_ns, to_bytes, to_factor, to_fraction, to_ps, to_rate


class Launch:
    """A workload that is about to start on a network. Each of its devices is given this, and may change it."""

    def __init__(self, net: "Network", work: Workload) -> None:
        self.net, self.work = net, work
        # A device may replace `work` by one with more ops. Op i of the original is then those from first[i] to last[i].
        self.first = self.last = np.arange(len(work))
        self.activities: dict[int, Callable[[int], simpy.Event]] = {}  # by wait of `work`; see `trace_activity`
        self.processes: dict[int, Callable[[], Behaviour]] = {}  # each runs between that original op and the next


class Network(DevicePort):
    """A topology on a SimPy clock that counts picoseconds. All that is sent on it contends, and is traced.

    The event of a send, compute, write or read has the value `(op_id, ready, start, finish)`.

    Parameters
    ----------
    env : simpy.Environment
        The clock.
    graph : networkx graph
        The topology, as it is now. To change a link during the run, use `set_capacity`.
    routing, sharing, seed, interval
        As for `simulate`.

    Examples
    --------
    >>> env = simpy.Environment()
    >>> net = ng.Network(env, ng.topologies.ring(4, bandwidth="1 GB/s"))
    >>> def ping_pong():
    ...     yield net.send(0, 1, "1 MB")
    ...     yield net.send(1, 0, "1 MB")
    >>> env.run(env.process(ping_pong()))
    >>> net.result().makespan
    0.002
    """

    def __init__(
        self,
        env: simpy.Environment,
        graph: nx.Graph,
        routing: RoutingSpec = None,
        sharing: SharingSpec = None,
        *,
        seed: int = 0,
        interval: Quantity | None = None,
    ) -> None:
        super().__init__(env, graph, routing, sharing, seed, interval)
        self._rng = np.random.default_rng(self.seed)  # for links that `set_capacity` draws
        self._used_memories: dict[int, Memory] = {}

    def send(
        self,
        src: Node,
        dst: Node,
        size: Quantity,
        *,
        path: Nodes | None = None,
        delay: Quantity = 0,
        max_rate: Quantity | None = None,
        efficiency: float = 1.0,
        step: str = DEFAULT_STEP,
        weight: float | None = None,
        priority: int | None = None,
    ) -> simpy.Event:
        """Start a transfer now. The event fires when its last byte has arrived.

        Parameters
        ----------
        src, dst : node
            Its two ends.
        size : int or str
            Bytes, or text with a unit.
        path, delay, max_rate, efficiency, weight, priority
            As for `Workload.send`.
        step : str
            Its label in the trace.

        Examples
        --------
        >>> net = ng.Network(simpy.Environment(), ng.topologies.ring(4, bandwidth="1 GB/s"))
        >>> net.env.run(net.send(0, 1, 1000))
        Finished(op_id=0, ready=0, start=0, finish=1000000)
        """
        op = self._op(TRANSFER, step, src=self.live(src), dst=self.live(dst), amount=to_bytes(size))
        op.delay, op.efficiency = to_ps(delay, "delay"), to_fraction(efficiency, "efficiency")
        if max_rate is not None:
            op.max_rate = to_rate(max_rate, "max_rate")
        vars(op).update({name: value.item() for name, value in step_service(weight, priority).items()})
        route = None
        if path is not None:
            links = self.fabric.links_along(Ragged.from_lists([self.fabric.path(path, op.src, op.dst)])).values
            route, op.path = len(self.engine.routes), 0  # any number marks it as fixed
            self.engine.routes.append(Route(self.engine.fabric, links.tolist() if op.src != op.dst else []))
        return self._event_of(self._submit_transfer(op, self.causes(), route))

    def compute(
        self, node: Node, duration: Quantity, *, unit: str = DEFAULT_UNIT, step: str = DEFAULT_STEP
    ) -> simpy.Event:
        """Hold one unit of a node, first come first served. The event fires at the end.

        Parameters
        ----------
        node : node
            Where it runs.
        duration : float or str
            Seconds, or text with a unit.
        unit : str
            Computes on different units of a node run side by side.
        step : str
            Its label in the trace.

        Examples
        --------
        >>> net = ng.Network(simpy.Environment(), ng.topologies.ring(4))
        >>> first, second = net.compute(0, "1 ns"), net.compute(0, "1 ns")
        >>> net.env.run(second).finish
        2000
        """
        return self.occupy(self.live(node), unit, to_ps(duration, "duration"), step, self.causes())

    def set_capacity(self, links: Faults, factor: float) -> None:
        """From now on, give some links this share of their bandwidth. Transfers under way go on at the new rate.

        Parameters
        ----------
        links : list, str or mapping
            As for `with_faults`: `[[a, b]]` is both directions of a link, and "a->b" one.
        factor : float
            From 0, at which transfers stall, to 1, which restores the links. If the graph has events too, the least
            factor holds. Routes change only if it has a `reroute_after`; see `with_events`.

        Examples
        --------
        >>> net = ng.Network(simpy.Environment(), ng.topologies.ring(4, bandwidth="1 GB/s"))
        >>> sent = net.send(0, 1, 1000)
        >>> net.env.run(net.sleep("500 ns"))
        >>> net.set_capacity([[0, 1]], 0.5)
        >>> net.env.run(sent).finish
        1500000
        """
        check_events(self.sharing)
        self.engine.links.set_factors(Targets(self.fabric, links, None, self._rng).factors(to_factor(factor, "factor")))

    def sleep(self, duration: Quantity) -> simpy.Event:
        """A timeout. It is not an op, so it is not traced.

        Parameters
        ----------
        duration : float or str
            Seconds, or text with a unit.

        Examples
        --------
        >>> net = ng.Network(simpy.Environment(), ng.topologies.ring(4))
        >>> net.env.run(net.sleep("2 ns"))
        >>> net.env.now
        2000
        """
        return self.env.timeout(to_ps(duration, "duration"))

    def write(self, node: Node, size: Quantity, *, memory: Node | None = None, step: str = DEFAULT_STEP) -> simpy.Event:
        """Wait for room in a memory, and then send to it.

        Parameters
        ----------
        node : node
            The writer.
        size : int or str
            Bytes, or text with a unit.
        memory : node, optional
            By default the writer's own, else the nearest.
        step : str
            Its label in the trace.

        Examples
        --------
        >>> graph = ng.topologies.with_memories(ng.topologies.ring(4), [0], bandwidth="1 GB/s")
        >>> net = ng.Network(simpy.Environment(), graph)
        >>> net.env.run(net.write(0, 1000)).finish
        1000000
        """
        writer, size = self.live(node), to_bytes(size)
        return self._memory(writer, memory, True).access(True, writer, size, step)

    def read(self, node: Node, size: Quantity, *, memory: Node | None = None, step: str = DEFAULT_STEP) -> simpy.Event:
        """Wait until enough has been written to a memory, and then take it out.

        Parameters
        ----------
        node, size, memory, step
            As for `write`.

        Examples
        --------
        >>> graph = ng.topologies.with_memories(ng.topologies.ring(4), [0], bandwidth="1 GB/s")
        >>> net = ng.Network(simpy.Environment(), graph)
        >>> read, written = net.read(1, 1000), net.write(0, 1000)
        >>> net.env.run(read).start
        1000000
        """
        reader, size = self.live(node), to_bytes(size)
        return self._memory(reader, memory, False).access(False, reader, size, step)

    def level(self, memory: Node) -> int:
        """The bytes that a memory holds, counting writes and reads that are under way.

        Parameters
        ----------
        memory : node
            A node whose `kind` is memory.

        Examples
        --------
        >>> net = ng.Network(simpy.Environment(), ng.topologies.with_memories(ng.topologies.ring(4), [0]))
        >>> written = net.env.run(net.write(0, 1000))
        >>> net.level("memory0")
        1000
        """
        return self._memory(self.live(memory), memory, False).held

    def start(self, work: Workload) -> simpy.Event:
        """Start a whole workload now. The event fires at its end.

        Parameters
        ----------
        work : Workload
            Built for a graph with this network's nodes. Its times `at` stay absolute.

        Examples
        --------
        >>> net = ng.Network(simpy.Environment(), ng.topologies.ring(4, bandwidth="1 GB/s"))
        >>> work = ng.Workload(net.graph)
        >>> sent = work.send(0, 1, 1000)
        >>> net.env.run(net.start(work))
        >>> net.env.now
        1000000
        """
        if not isinstance(work, Workload):
            raise InputError(f"start needs a Workload, not {shown(work)}")
        launch = Launch(self, work.on_fabric(self.fabric))
        for device in work.devices:
            device.attach(launch)
        work, first_op, first_row = launch.work, self.next_op, len(self.engine.ops)
        plan = self._plan(work)
        plan.rows["step"] = np.array([*map(self.names.step_id, work.steps)], np.int32)[plan.rows["step"]]
        if work.units:
            units = np.array([*map(self.names.unit_id, work.units)], np.int32)
            plan.rows["unit"] = np.where(plan.rows["kind"] == COMPUTE, units[plan.values("unit", slice(None))], 0)
        processes = self.engine.submit_plan(plan, first_op, self.causes())
        self.next_op += len(work)
        self.annotations.merge(work.annotations, launch.first + first_op, launch.last + first_op)
        ops, op_ids = self.engine.ops[first_row:], plan.op_ids(np.arange(len(processes)))
        for op, begin in launch.activities.items():
            ops[np.searchsorted(op_ids, op)].activity = partial(begin, first_op + op)
        for op, behaviour in launch.processes.items():
            row = int(np.searchsorted(op_ids, launch.last[op]))
            ops[row + 1].gate = self.env.process(self._run_after(processes[row], behaviour))
        self.stalls.arm()
        return self._end_of(processes)

    def result(self) -> Result:
        """The trace so far. It is an error if any op is still outstanding, or anything waits in vain.

        Examples
        --------
        >>> net = ng.Network(simpy.Environment(), ng.topologies.ring(4))
        >>> sent = net.env.run(net.send(0, 2, 1000))
        >>> net.result().flows["hops"].to_pylist()
        [2]
        """
        self.stalls.check()
        timings = self.engine.timings(list(self.names.steps))
        plan, changes = self.engine.plan()._replace(fabric=self.fabric), self.engine.links.history()
        run = Run(plan, timings, self.names, self.strategy, self.sharing, "simpy", self.seed, changes, self.link_bytes)
        note_queueing(run)
        note_folded_rings(run)
        note_events(run)
        note_router(run)
        if missed := self.departures.errors:
            run.annotations.note(
                f"{counted(len(missed), 'send')} completed up to {format_ns(max(missed) / PS_PER_NS)} away from "
                "the flow's finish less its latency, because other traffic changed the flow within that last latency."
            )
        if self._used_memories:
            run.annotations.reporters[Memory] = peaks_reporter(list(self._used_memories.values()))
        sources = table_sources(run)
        for record in (*self.recorders, *self.clock_recorders.recorders.values()):
            record(self, run, sources)
        result = result_of(run, sources)
        result.routing = self.routing
        return result

    def _memory(self, node: int, memory: Node | None, writing: bool) -> Memory:
        found = self.memory_of(node, memory, writing)
        if found not in self._used_memories:
            self._used_memories[found] = Memory(self, found)
        return self._used_memories[found]

    def _run_after(self, begin: simpy.Process, behaviour: Callable[[], Behaviour]) -> Behaviour:
        yield begin
        process = self.spawn(behaviour(), [begin])
        yield process
        return causes_of(process)

    def _end_of(self, processes: Sequence[simpy.Process]) -> simpy.Event:
        def wait_for_all() -> Behaviour:
            yield self.env.all_of(processes)
            ops: list[Any] = [process.value for process in processes]
            last = [process for process, op in zip(processes, ops, strict=True) if op.finish == self.env.now]
            yield OpEvent(self.env, last).succeed()

        return self.spawn(wait_for_all(), ())
