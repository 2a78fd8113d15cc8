"""Telling a sender when its flow has left.

A flow *departs* at its finish less its path's latency. That moment comes before the finish, so it has to be
predicted, and is predicted again whenever the flow queues or its rate changes. The flow itself is never altered.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import simpy

from netgraph.engine.clock import FINISH, PriorityTimeout
from netgraph.engine.link_bytes import LinkBytes
from netgraph.engine.observer import Observer
from netgraph.engine.op import Op, Route
from netgraph.ops.columns import NONE


@dataclass(eq=False)
class Departure:
    notify: Callable[[], None]
    latency: int = 0
    finish: int = NONE  # as last predicted
    timer: simpy.Event | None = None


class Departures(Observer):
    predicts = True

    def __init__(self, env: simpy.Environment, link_bytes: LinkBytes | None) -> None:
        super().__init__(link_bytes)
        self.env = env
        self.errors: list[int] = []  # picoseconds by which each departure that was not exact missed
        self._pending: dict[int, Departure] = {}  # by row

    def watch(self, op: Op, process: simpy.Process, routes: list[Route], notify: Callable[[], None]) -> None:
        times = []

        def departed() -> None:
            times.append(round(self.env.now))
            notify()

        def finished(_: simpy.Event) -> None:
            self._depart(op)
            if error := times[0] - (op.finish - op.ack - routes[op.route].latency):
                self.errors.append(abs(error))

        self._pending[op.row] = Departure(departed)
        process.callbacks.append(finished)

    def on_admit(self, op: Op, route: Route, finish: int) -> None:
        if departure := self._pending.get(op.row):
            departure.latency = route.latency
            self._predict(op, departure, finish)

    def on_queue(self, op: Op) -> None:
        if departure := self._pending.get(op.row):
            departure.timer = None

    def on_grant(self, op: Op, waited: int) -> None:
        if departure := self._pending.get(op.row):
            self._predict(op, departure, departure.finish + waited)

    def on_rate_change(self, op: Op, finish: int) -> None:
        departure = self._pending.get(op.row)
        if departure and departure.finish != finish:
            self._predict(op, departure, finish)

    def _predict(self, op: Op, departure: Departure, finish: int) -> None:
        departure.finish = finish
        departure.timer = PriorityTimeout(self.env, max(finish - departure.latency - round(self.env.now), 0), FINISH)
        departure.timer.callbacks.append(partial(self._on_timer, op, departure))

    def _on_timer(self, op: Op, departure: Departure, timer: simpy.Event) -> None:
        if departure.timer is timer:
            self._depart(op)

    def _depart(self, op: Op) -> None:
        if departure := self._pending.pop(op.row, None):
            departure.notify()
