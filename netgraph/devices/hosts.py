"""Endpoints in a workload: a host side for its transfers, and programs that run on its ranks."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import simpy

from netgraph.aliases import Ranks
from netgraph.arrays import Array, Ragged, join_rows, offsets_of
from netgraph.devices.bus import MemBus
from netgraph.devices.endpoint import SEND_LATENCY, Endpoint
from netgraph.devices.messages import messaging_of
from netgraph.engine.interactive.events import Behaviour
from netgraph.engine.interactive.network import Launch, Network
from netgraph.errors import InputError, check_flag, shown
from netgraph.ops.columns import COLUMNS, NONE, TRANSFER, WAIT
from netgraph.ops.service import SERVICE
from netgraph.ops.workload import After, Workload
from netgraph.registry import check_options, name_of, users_code
from netgraph.units import Quantity, to_ps
from netgraph.workloads.placement.groups import members


def add_endpoints(
    work: Workload,
    *,
    bus: Mapping[str, Any] | None = None,
    send_latency: Quantity = SEND_LATENCY,
    rendezvous: bool = False,
    serialise: bool = False,
) -> None:
    """Put an endpoint on every rank, so that ordinary transfers pay for the host side.

    A scenario's `endpoints` does the same.

    Parameters
    ----------
    work : Workload
        It applies to all its transfers between ranks, whenever they are added.
    bus : mapping, optional
        The parameters of a `MemBus` for each rank, which a transfer crosses on its way out and in.
    send_latency : float or str
        Seconds from a send to the start of its flow, or text with a unit.
    rendezvous, serialise : bool
        As for `Endpoint`. They apply only to the programs of `per_rank`.

    Examples
    --------
    >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
    >>> sent = work.send(0, 1, "1 MB")
    >>> ng.devices.add_endpoints(work, send_latency="2 ms")
    >>> ng.simulate(work).makespan
    0.003
    """
    if _hosts_of(work):
        raise InputError("this workload already has endpoints")
    if bus is not None:
        bus = check_options(MemBus, bus, 1)
        MemBus(simpy.Environment(), **bus)  # so that a bad value is refused now
    to_ps(send_latency, "send_latency")
    options = {"rendezvous": check_flag("rendezvous", rendezvous), "serialise": check_flag("serialise", serialise)}
    work.devices += (Hosts(bus, {"send_latency": send_latency, **options}),)


def per_rank(
    work: Workload,
    program: Callable[[Endpoint], Behaviour],
    *,
    ranks: Ranks = None,
    name: str | None = None,
    at: Quantity = 0,
    after: After = None,
) -> int:
    """Run a program of your own on each rank, as a SimPy process. Returns the op that finishes when all have.

    Parameters
    ----------
    work : Workload
        The workload to add to. The endpoints have the settings of its `add_endpoints`, if any.
    program : generator function
        It takes the rank's `Endpoint`, and yields the events that it waits for. Its messages match only within this
        call of `per_rank`.
    ranks : list of nodes or mapping, optional
        Those that run it, or a choice such as `{count: 8}`. By default all the compute nodes.
    name : str, optional
        The step's name. By default the program's.
    at : float or str
        The earliest start: seconds, or text with a unit.
    after : int, Handle or list, optional
        The ops or handles that must finish first.

    Examples
    --------
    Each message takes the default send latency of 6 us, and 1 us on its link.

    >>> def shift(endpoint):
    ...     endpoint.send((endpoint.rank + 1) % endpoint.size, "1 kB")
    ...     yield endpoint.recv((endpoint.rank - 1) % endpoint.size, "1 kB")
    >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
    >>> done = ng.devices.per_rank(work, shift)
    >>> ng.simulate(work).makespan
    7e-06
    """
    if not callable(program):
        raise InputError(f"program must be a generator function that takes an endpoint, not {shown(program)}")
    nodes = members(work, ranks)
    with work.step(name, at=at, after=after, default=name_of(program)):
        return add_process(work, partial(_run_ranks, program, nodes))


def add_process(work: Workload, behaviour: Callable[[Launch, str], Behaviour]) -> int:
    """Add two waits that stand for a process: it starts when the first finishes, and the second ends with it."""
    for name in SERVICE:
        if work.transfer_default(name) != COLUMNS[name].default:
            raise InputError(
                f"a step that runs programs or accelerators cannot take a `{name}`, as it makes its transfers during "
                f"the run; change the `{name}` of the other steps instead"
            )
    begin = int(work.wait())
    work.devices += (DeviceProcess(begin, work.current_step, behaviour),)
    return int(work.wait(after=begin))


class DeviceProcess(NamedTuple):
    op: int  # that it starts after
    step: str
    behaviour: Callable[[Launch, str], Behaviour]

    def attach(self, launch: Launch) -> None:
        launch.processes[self.op] = partial(self.behaviour, launch, self.step)


def _run_ranks(program: Callable[[Endpoint], Behaviour], nodes: Array, launch: Launch, step: str) -> Behaviour:
    net, context, processes = launch.net, object(), []
    labels = None if np.array_equal(nodes, net.fabric.ranks) else [net.fabric.labels[node] for node in nodes]
    hosts = _hosts_of(launch.work) or Hosts(None, {})
    for rank, node in enumerate(nodes.tolist()):
        endpoint = Endpoint(net, rank, ranks=labels, bus=hosts.bus_on(net, node), step=step, **hosts.endpoint)
        endpoint.context = context
        processes.append(net.spawn(_run_rank(net, program, endpoint), net.causes()))
    yield net.env.all_of(processes)


def _run_rank(net: Network, program: Callable[[Endpoint], Behaviour], endpoint: Endpoint) -> Behaviour:
    who = f"{name_of(program)} on rank {endpoint.rank}"
    with users_code(who):
        behaviour = program(endpoint)
        if not inspect.isgenerator(behaviour):
            raise InputError(f"{name_of(program)} must be a generator that yields events, such as endpoint.recv(...)")
        net.stalls.add(endpoint, lambda: f"{who} has not ended", secondary=True)
        yield from behaviour
        net.stalls.remove(endpoint)


class Hosts(NamedTuple):
    """The host side of every rank."""

    bus: Mapping[str, Any] | None  # the parameters of `MemBus`
    endpoint: dict[str, Any]  # those of `Endpoint`

    def bus_on(self, net: Network, node: int) -> MemBus | None:
        buses = messaging_of(net).buses
        if node not in buses and self.bus is not None:
            buses[node] = MemBus(net.env, **self.bus)
            buses[node].attached_to = net, node
        return buses.get(node)

    def attach(self, launch: Launch) -> None:
        """Give each transfer between ranks its send latency and, with a bus, a crossing before and after it."""
        work, columns = launch.work, launch.work.columns
        src, dst = (work.fabric.kinds[columns[end]] for end in ("src", "dst"))
        remote = (columns["kind"] == TRANSFER) & (columns["src"] != columns["dst"])
        remote &= (src != "memory") & (dst != "memory")  # a memory is reached without the NIC
        if not remote.any():
            return
        self._note_limits(work)
        sent, received = remote & (src == "compute"), remote & (dst == "compute")
        columns["delay"] = work.column("delay") + np.where(sent, to_ps(self.endpoint["send_latency"]), 0)
        launch.work = work.copy((columns, work.after))
        if self.bus is not None:
            self._add_crossings(launch, sent, received)

    def _note_limits(self, work: Workload) -> None:
        if unused := [f"`{name}`" for name in ("rendezvous", "serialise") if self.endpoint[name]]:
            work.annotations.note(
                f"Only programs written against endpoints use {' and '.join(unused)}; "
                "other steps post no tagged receives."
            )
        if work.stored().columns.keys() & {"latency_rounds", "cost_model"}:
            work.annotations.note(
                "Some collectives here fold many messages into each flow, and endpoints take each flow for one "
                "message. For the true cost of the host side use an algorithm such as `ring`, with `detail: full`."
            )

    def _add_crossings(self, launch: Launch, sent: Array, received: Array) -> None:
        """Put a wait before each op that is `sent`, and after each that is `received`."""
        work = launch.work
        offsets = offsets_of(1 + sent.astype(np.int32) + received)
        launch.first, launch.last = offsets[:-1], offsets[1:] - 1
        origin = np.repeat(np.arange(len(work)), np.diff(offsets))
        outgoing, incoming = launch.first[sent], launch.last[received]
        columns = {name: column[origin] for name, column in work.columns.items()}
        columns["src"][incoming] = columns["dst"][incoming]
        added = np.append(outgoing, incoming)
        for name in columns.keys() - {"step", "src", "at"}:
            columns[name][added] = COLUMNS[name].default
        columns["kind"][added] = WAIT
        # The first of an op's rows takes over its dependencies, and each of the others waits for the one before.
        rows = np.arange(len(origin))
        is_first = rows == launch.first[origin]
        awaited = Ragged(work.after.offsets, launch.last[work.after.values])
        kept = awaited.take_or_empty(np.where(is_first, origin, NONE))
        after = join_rows([kept, Ragged.from_padded(np.where(is_first, NONE, rows - 1)[:, None])])
        launch.work = work.copy((columns, after))

        def cross(direction: str, node: int, size: int, op_id: int) -> simpy.Event:
            bus = self.bus_on(launch.net, node)
            assert bus is not None
            return bus.traced_transfer(direction, size, False, node, op_id)

        sizes = work.column("amount")[origin]
        for direction, crossings in (("npu_to_nic", outgoing), ("nic_to_npu", incoming)):
            for op in crossings.tolist():
                launch.activities[op] = partial(cross, direction, int(columns["src"][op]), int(sizes[op]))


def _hosts_of(work: Workload) -> Hosts | None:
    return next((device for device in work.devices if isinstance(device, Hosts)), None)
