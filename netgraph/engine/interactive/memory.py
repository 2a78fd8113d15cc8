"""Memories that make a write wait for room, and a read for data."""

import math
from collections import deque
from functools import partial
from typing import NamedTuple

import simpy

from netgraph.engine.interactive.events import Behaviour, causes_of
from netgraph.engine.interactive.port import DevicePort
from netgraph.errors import InputError
from netgraph.ops.annotations import Outcome, Reporter, Summary
from netgraph.text import counted
from netgraph.units import format_bytes


class _Claim(NamedTuple):
    size: int
    granted: simpy.Event


class BytePool:
    """Bytes that are handed out first come, first served: a memory's room, or its data."""

    def __init__(self, net: DevicePort, size: float, what: str) -> None:
        self.net, self.size, self.what = net, size, what
        self._claims: deque[_Claim] = deque()

    def take(self, size: int, who: str) -> simpy.Event | None:
        """An event to wait for, or None if the bytes were there."""
        if not self._claims and size <= self.size:
            self.size -= size
            return None
        claim = _Claim(size, self.net.env.event())
        self._claims.append(claim)

        def describe() -> str:
            behind = "" if self._claims[0] is claim else ", behind an earlier waiter"
            return f"{who} waits for {self.what}, of which there are {self.size:,} bytes{behind}"

        self.net.stalls.add(claim, describe)
        return claim.granted

    def give(self, size: int, cause: simpy.Process) -> None:
        self.size += size
        while self._claims and self._claims[0].size <= self.size:
            claim = self._claims.popleft()
            self.size -= claim.size
            self.net.stalls.remove(claim)
            claim.granted.succeed([cause])


class Memory:
    """A write takes room as it starts and gives data as it ends. A read takes data, and then gives room."""

    def __init__(self, net: DevicePort, node: int) -> None:
        self.net, self.node, self.name = net, node, net.fabric.names[node]
        capacity = int(net.fabric.memory_capacity[node])
        self.capacity = None if capacity < 0 else capacity
        self.room = BytePool(net, math.inf if capacity < 0 else capacity, f"room in {self.name}")
        self.data = BytePool(net, 0, f"data in {self.name}")
        self.held = self.peak = 0

    def access(self, writing: bool, node: int, size: int, step: str) -> simpy.Event:
        net = self.net
        who = f"a {'write' if writing else 'read'} of {counted(size, 'byte')} by node {net.fabric.names[node]}"
        if self.capacity is not None and size > self.capacity:
            raise InputError(f"{who} can never go on: the capacity of {self.name} is {self.capacity:,} bytes")
        taken, given = (self.room, self.data) if writing else (self.data, self.room)
        src, dst = (node, self.node) if writing else (self.node, node)
        granted = taken.take(size, who)

        def move() -> Behaviour:
            causes = net.causes() if granted is None else (yield granted)
            if writing:
                self.held += size
                self.peak = max(self.peak, self.held)
            moved = net.transfer(src, dst, size, step, causes)
            finished = yield moved
            if not writing:
                self.held -= size
            given.give(size, causes_of(moved)[0])
            return finished

        return net.spawn(move(), net.causes())


def peaks_reporter(memories: list[Memory]) -> Reporter:
    return partial(_report_peaks, {memory.name: (memory.peak, memory.capacity) for memory in memories})


def _report_peaks(peaks: dict[str, tuple[int, int | None]], _: Outcome, summary: Summary) -> None:
    levels = summary.setdefault("memories", {})
    for name, (peak, capacity) in peaks.items():
        if name in levels:
            summary["notes"].append(f"The level given for {name} is a workload's; `write` and `read` keep their own.")
        else:
            levels[name] = {"peak_bytes": peak, "capacity": capacity, "over_capacity_ns": None}
    fullest = max(peaks, key=lambda name: peaks[name][0])
    summary["details"].append(["fullest memory", f"{fullest}, {format_bytes(peaks[fullest][0])} at its peak"])
