"""The LogGP bus between an NPU and its NIC, after SimAI's. Its ticks are nanoseconds on a picosecond clock.

A request moves on by a plain call from a timer's callback. A SimPy store or process would add an event of no
duration, and that can change the order of simultaneous events.
"""

from __future__ import annotations

import math
import numbers
import re
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeGuard, cast

import simpy
from simpy.core import StopSimulation

from netgraph.engine.interactive.port import ClockRecorders, DevicePort
from netgraph.engine.interactive.stall_detector import shared_on_clock
from netgraph.engine.results.run import Run
from netgraph.errors import InputError, check_choice, check_count, check_flag, shown
from netgraph.limits import MAX_TIME_PS, past_the_clock
from netgraph.ops.annotations import Outcome, Summary
from netgraph.text import counted
from netgraph.trace.result import Source
from netgraph.units import PS_PER_NS, Quantity, format_ns, to_bytes, to_ps, to_rate, to_seconds

DIRECTIONS = ("npu_to_nic", "nic_to_npu")

_FAST_DELAY = 10
_MEMORY_GAP_PER_BYTE = 0.0038
_REDUCTION_START = 50
_MOST_SENDS_IN_A_ROW = 9  # while the other end is waiting

# The steps of a request, by (processed, send_back). `read` and `write` cross the memory bus.
# `out` and `in` cross the main bus, from and to the NPU.
_ROUTES = {
    "npu_to_nic": {
        (False, False): "read out",
        (True, False): "read out reduce_nic",
        (False, True): "read out in write",
        (True, True): "read out reduce_nic in write",
    },
    "nic_to_npu": {
        (False, False): "in write",
        (True, False): "in write read reduce_npu write",
        (False, True): "in write read out",
        (True, True): "in write read reduce_npu write read out",
    },
}


class BusTransfer(NamedTuple):
    """A finished request of a `MemBus`. Times are ticks of 1 ns, and whole unless it was made between two ticks.

    Parameters
    ----------
    direction, size, processed, send_back, fast
        As given to `MemBus.transfer`.
    submission, completion : float
        When it was made, and when it ended.
    completes_at : {"npu", "nic"}
        The side on which it ended.
    bus_transfer_queue, bus_transfer : float
        Ticks before each crossing of the main bus, any memory crossings included, and in it.
    bus_processing_queue, bus_processing : float
        Ticks before the reduction, and in it.
    mem_transfer_queue, mem_transfer : float
        Ticks before each crossing of the memory bus, and in it.
    mem_processing_queue, mem_processing : float
        Always 0.

    Notes
    -----
    Do not add all eight statistics, because `bus_transfer_queue` and `bus_processing_queue` already include the
    memory crossings before them. A request takes the four `bus_` times plus its final write to memory, if it has one.

    Examples
    --------
    The second request waits while the first is sent: 20 + 0.5 x 1000 ticks.

    >>> bus = ng.devices.MemBus(simpy.Environment(), 100, 20, 50, 0.5, memory_bus=False)
    >>> first, second = bus.transfer("npu_to_nic", 1001), bus.transfer("npu_to_nic", 1001)
    >>> bus.env.run(second).bus_transfer_queue
    520
    """

    direction: str
    size: int
    processed: bool
    send_back: bool
    fast: bool
    submission: float
    completion: float
    completes_at: str
    bus_transfer_queue: float
    bus_transfer: float
    bus_processing_queue: float
    bus_processing: float
    mem_transfer_queue: float
    mem_transfer: float
    mem_processing_queue: float
    mem_processing: float


STATISTICS = BusTransfer._fields[-8:]


@dataclass(eq=False)
class _BusRequest:
    given: tuple[str, int, bool, bool, bool]
    size: int
    steps: deque[str]
    completes_at: str
    done: simpy.Event
    submitted: int
    since: dict[str, int]  # when the interval now running began, on each bus
    spent: dict[str, int] = field(default_factory=lambda: dict.fromkeys(STATISTICS, 0))  # picoseconds

    def charge(self, bus: str, statistic: str, now: int) -> None:
        self.spent[f"{bus}_{statistic}"] += now - self.since[bus]
        self.since[bus] = now


class _BusEnd:
    """One end of a half-duplex bus."""

    other: _BusEnd

    def __init__(self, owner: MemBus, bus: str, gap_per_byte: float) -> None:
        self.owner, self.bus, self.gap_per_byte = owner, bus, gap_per_byte
        self.queue: deque[_BusRequest] = deque()
        self.incoming: deque[_BusRequest] = deque()
        self.sending = False
        self.sends_in_a_row = 0
        self.released: int | None = None  # when its last send ended, unless the other end has sent since

    def try_to_send(self) -> None:
        if self.sending or self.incoming or not self.queue:
            return
        if self.sends_in_a_row >= _MOST_SENDS_IN_A_ROW and self.other.queue:
            self.other.try_to_send()
            return
        owner, request, now = self.owner, self.queue.popleft(), self.owner._now
        setup: float = owner.overhead
        if self.released is not None:
            setup = max(setup, owner.gap - _ticks(now - self.released))
        busy = setup + self.gap_per_byte * max(request.size - 1, 0)
        request.charge(self.bus, "transfer_queue", now)
        self.sending = True
        self.other.sends_in_a_row, self.other.released = 0, None
        self.other.incoming.append(request)
        owner._call_after(busy, self._release)
        owner._call_after(busy + owner.latency + owner.overhead, self.other._arrive)

    def _release(self) -> None:
        self.sending, self.released = False, self.owner._now
        self.sends_in_a_row += 1
        self.try_to_send()

    def _arrive(self) -> None:
        request = self.incoming.popleft()
        request.charge(self.bus, "transfer", self.owner._now)
        self.owner._advance(request)
        self.try_to_send()


class MemBus:
    """A LogGP bus with a reducer at each end and, behind the NPU, a memory bus.

    Plain numbers are ticks of 1 ns. Text with a unit, such as "2 us", works too.

    Parameters
    ----------
    env : simpy.Environment
        The clock, which counts picoseconds.
    latency, overhead, gap : int or str
        LogGP's L, o and g, in ticks.
    gap_per_byte : float or str
        LogGP's G, in ticks per byte, or a rate such as "50 GB/s".
    shared_bus : bool
        If false, nothing contends, and every request takes `endpoint_delay`.
    endpoint_delay : int or str
        In ticks.
    reduction_delay : int or str
        A reduction takes 50 ticks, and this many more for each whole 100 bytes.
    memory_bus : bool
        Whether data crosses a second bus behind the NPU, with the same L, o and g, and G = 0.0038.

    Notes
    -----
    The bus is half duplex. Sending n bytes occupies one end for w + G (n - 1), where w is o or what is left of the
    gap. The data lands L + o later. An end gives way after nine sends if the other is waiting.

    With a memory bus, data is read from memory before it leaves the NPU, and written to memory when it ends there. It
    also goes to memory and back before the NPU reduces or returns it.

    The bus reproduces SimAI's (commit cef83f9) tick for tick, except for SimAI's faults. Here sizes and delays are
    not cut to 32 bits, 0 bytes cost the same as 1, and a send always releases its end before its data lands.

    Examples
    --------
    A message of n bytes takes o + G (n - 1) + L + o.

    >>> env = simpy.Environment()
    >>> bus = ng.devices.MemBus(env, latency=100, overhead=20, gap=50, gap_per_byte=0.5, memory_bus=False)
    >>> env.run(bus.transfer("npu_to_nic", 1001)).completion
    640
    """

    def __init__(
        self,
        env: simpy.Environment,
        latency: Quantity,
        overhead: Quantity,
        gap: Quantity,
        gap_per_byte: Quantity,
        shared_bus: bool = True,
        endpoint_delay: Quantity = 10,
        reduction_delay: Quantity = 1,
        memory_bus: bool = True,
    ) -> None:
        if not isinstance(env, simpy.Environment):
            raise InputError(f"a MemBus needs a simpy.Environment first, not {shown(env)}")
        self.env = env
        self.latency, self.overhead = _whole_ticks(latency, "latency"), _whole_ticks(overhead, "overhead")
        self.gap, self.gap_per_byte = _whole_ticks(gap, "gap"), _ticks_per_byte(gap_per_byte)
        self.shared_bus, self.memory_bus = check_flag("shared_bus", shared_bus), check_flag("memory_bus", memory_bus)
        self.endpoint_delay = _whole_ticks(endpoint_delay, "endpoint_delay")
        self.reduction_delay = _whole_ticks(reduction_delay, "reduction_delay")
        self.attached_to: tuple[DevicePort, int] | None = None  # the network and node that it serves
        self._ends: dict[str, _BusEnd] = {}
        buses = {"bus": ("out", "in", self.gap_per_byte), "mem": ("write", "read", _MEMORY_GAP_PER_BYTE)}
        for bus, (there, back, per_byte) in buses.items():
            near, far = self._ends[there], self._ends[back] = _BusEnd(self, bus, per_byte), _BusEnd(self, bus, per_byte)
            near.other, far.other = far, near
        self._reducers: dict[str, deque[_BusRequest]] = {"reduce_npu": deque(), "reduce_nic": deque()}
        self._clock = shared_on_clock(env, ClockRecorders)
        self._log = cast(_TransferLog, self._clock.recorders.setdefault(_TransferLog, _TransferLog()))

    def transfer(
        self, direction: str, size: Quantity, processed: bool = False, send_back: bool = False, fast: bool = False
    ) -> simpy.Event:
        """Move data across the bus. Returns an event whose value is a `BusTransfer`.

        Parameters
        ----------
        direction : {"npu_to_nic", "nic_to_npu"}
            Which way it goes.
        size : int or str
            Bytes, or text with a unit.
        processed : bool
            The data is reduced at the far end.
        send_back : bool
            It then returns.
        fast : bool
            It takes 10 ticks, whatever else is set.

        Examples
        --------
        Reducing 1001 bytes takes 50 + 10 ticks.

        >>> bus = ng.devices.MemBus(simpy.Environment(), 100, 20, 50, 0.5)
        >>> bus.env.run(bus.transfer("npu_to_nic", 1001, processed=True)).bus_processing
        60
        """
        check_choice("direction", direction, DIRECTIONS)
        size, fast = to_bytes(size), check_flag("fast", fast)
        flags = check_flag("processed", processed), check_flag("send_back", send_back)
        fixed, now = fast or not self.shared_bus, self._now
        source, _, destination = direction.split("_")
        steps = [] if fixed else _ROUTES[direction][flags].split()
        request = _BusRequest(
            given=(direction, size, *flags, fast),
            size=size,
            steps=deque(step for step in steps if self.memory_bus or step not in ("read", "write")),
            completes_at=source if send_back and not fixed else destination,
            done=self.env.event(),
            submitted=now,
            since={"bus": now, "mem": now},
        )
        self._log.requests.append((self, request.done))
        if fixed:
            delay = _FAST_DELAY if fast else self.endpoint_delay
            request.spent["bus_transfer"] = delay * PS_PER_NS
            self._call_after(delay, partial(self._advance, request))
        else:
            self._advance(request)
        return request.done

    def traced_transfer(self, direction: str, size: int, processed: bool, node: int, op_id: int) -> simpy.Event:
        """`transfer`, tied to the wait that stands for it in the trace."""
        done = self.transfer(direction, size, processed)
        self._log.traced_as[done] = node, op_id
        return done

    @property
    def _now(self) -> int:
        return round(self.env.now)

    def _call_after(self, ticks: float, action: Callable[[], Any]) -> None:
        if self._now + ticks * PS_PER_NS > MAX_TIME_PS:
            raise past_the_clock("the end of a bus transfer")
        self.env.timeout(math.floor(ticks) * PS_PER_NS).callbacks.append(lambda _: action())

    def _advance(self, request: _BusRequest, send: bool = True) -> _BusEnd | None:
        """Move a request to its next step. Returns the end of a bus at which it now queues, if any."""
        if not request.steps:
            self._complete(request)
            return None
        step = request.steps.popleft()
        if step in self._reducers:
            self._reducers[step].append(request)
            if len(self._reducers[step]) == 1:
                self._start_reduction(self._reducers[step])
            return None
        end, request.since["mem"] = self._ends[step], self._now
        end.queue.append(request)
        if send or end.bus == "mem":
            end.try_to_send()
        return end

    def _start_reduction(self, reducer: deque[_BusRequest]) -> None:
        reducer[0].charge("bus", "processing_queue", self._now)
        ticks = reducer[0].size // 100 * self.reduction_delay + _REDUCTION_START
        self._call_after(ticks, partial(self._end_reduction, reducer))

    def _end_reduction(self, reducer: deque[_BusRequest]) -> None:
        reducer[0].charge("bus", "processing", self._now)
        end = self._advance(reducer[0], send=False)
        reducer.popleft()
        if reducer:
            self._start_reduction(reducer)
        if end and end.bus == "bus":
            end.try_to_send()

    def _complete(self, request: _BusRequest) -> None:
        """Fire the event here and now, so that its callbacks run before the bus starts its next transfer."""
        done: Any = request.done
        times = _ticks(request.submitted), _ticks(self._now)
        done._ok = True
        done._value = BusTransfer(*request.given, *times, request.completes_at, *map(_ticks, request.spent.values()))
        callbacks, done.callbacks = done.callbacks, None
        for callback in callbacks:
            try:
                callback(done)
            except StopSimulation:  # from `env.run(until=done)`, which must not interrupt the bus midway
                self.env.timeout(0, done.value).callbacks.append(StopSimulation.callback)


class _TransferLog:
    """The requests of every bus on one clock, for the trace."""

    def __init__(self) -> None:
        self.requests: list[tuple[MemBus, simpy.Event]] = []
        self.traced_as: dict[simpy.Event, tuple[int, int]] = {}  # node and op id

    def __call__(self, net: DevicePort, run: Run, sources: dict[str, Source]) -> None:
        rows: list[Any] = [
            (*self.traced_as.get(done, (bus.attached_to[1] if bus.attached_to else None, None)), done.value)
            for bus, done in self.requests
            if done.triggered and (bus.attached_to is None or bus.attached_to[0] is net)
        ]
        if rows:
            sources["bus_transfers"] = partial(_table, rows)
            run.annotations.reporters[self] = partial(_report, [row[2] for row in rows])


def _table(rows: Sequence[tuple[int | None, int | None, BusTransfer]], _: Any) -> Any:
    import pyarrow as pa

    nodes, ops, transfers = zip(*rows, strict=True)
    columns = {"op_id": pa.array(ops, pa.int64()), "node": pa.array(nodes, pa.int32())}
    for name, values in zip(BusTransfer._fields, zip(*transfers, strict=True), strict=True):
        if name in ("submission", "completion", *STATISTICS):
            columns[f"{name}_ns"] = pa.array(map(float, values), pa.float64())
        else:
            columns["bytes" if name == "size" else name] = pa.array(values)
    return iter([pa.RecordBatch.from_pydict(columns)])


def _report(transfers: Sequence[BusTransfer], _: Outcome, summary: Summary) -> None:
    totals = {f"{name}_ns": float(sum(getattr(one, name) for one in transfers)) for name in STATISTICS}
    summary["bus"] = {"transfers": len(transfers), **totals}
    mean = sum(one.completion - one.submission for one in transfers) / len(transfers)
    summary["details"].append(
        ["host buses", f"{counted(len(transfers), 'transfer')}, {format_ns(mean)} each on average"]
    )


def _ticks(ps: int) -> float:
    return ps / PS_PER_NS if ps % PS_PER_NS else ps // PS_PER_NS


def _has_unit(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and value.strip()[-1:].isalpha()


def _whole_ticks(value: object, name: str) -> int:
    ticks = _ticks(to_ps(value, name)) if _has_unit(value) else value
    return check_count(f"{name}, in ticks of 1 ns,", ticks, 0, MAX_TIME_PS // PS_PER_NS)


def _ticks_per_byte(value: object) -> float:
    if _has_unit(value):
        value = re.sub(r"\s*/\s*(B|[bB]yte)$", "", value.strip())
        is_rate = "b" in value.lower()
        return 1e9 / to_rate(value, "gap_per_byte") if is_rate else round(to_seconds(value, "gap_per_byte") * 1e9, 12)
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"gap_per_byte must be ticks of 1 ns per byte, 0 or more, or a rate, not {shown(value)}")
    return float(value)
