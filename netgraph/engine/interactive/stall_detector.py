"""Turning a wait that nothing can end into an error, where SimPy would just stop."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import simpy

from netgraph.engine.clock import SOLVE, PriorityTimeout
from netgraph.errors import StalledError

Shared = TypeVar("Shared")

_MOST_NAMED = 5

_on_clocks: WeakValueDictionary[tuple[int, type], Any] = WeakValueDictionary()


def shared_on_clock(env: simpy.Environment, kind: type[Shared]) -> Shared:
    """The one `kind(env)` that all networks and devices on a clock share. Each must keep it, and it must keep `env`."""
    return _on_clocks.setdefault((id(env), kind), kind(env))  # type: ignore[call-arg]


class StallDetector:
    """There is one to a clock: two would each take the other's timer for work still to come."""

    def __init__(self, env: simpy.Environment) -> None:
        self.env = env
        self._waiters: dict[Hashable, tuple[Callable[[], str], bool]] = {}
        self._checks: dict[Callable[[], None], None] = {}
        self._armed = False

    def watch(self, check: Callable[[], None]) -> None:
        """From now on, call `check` whenever nothing is left to happen. It raises the error, if there is one."""
        self._checks[check] = None
        self.arm()

    def arm(self) -> None:
        """Call this on starting work that a check may find stalled."""
        if not self._armed and (self._waiters or self._checks):
            self._arm(0)

    def add(self, waiter: Hashable, describe: Callable[[], str], secondary: bool = False) -> None:
        """A `secondary` waiter is named only if there is no other kind, since it may just be waiting for them."""
        self._waiters[waiter] = describe, secondary
        self.arm()

    def remove(self, waiter: Hashable) -> None:
        self._waiters.pop(waiter, None)

    def check(self) -> None:
        if self._waiters:
            every = self._waiters.values()
            waiters = [describe for describe, secondary in every if not secondary] or [one for one, _ in every]
            named = "; ".join(describe() for describe in waiters[:_MOST_NAMED])
            more = f"; and {len(waiters) - _MOST_NAMED:,} more" if len(waiters) > _MOST_NAMED else ""
            raise StalledError(f"the run ended with work that cannot go on: {named}{more}")

    def _arm(self, delay: float) -> None:
        self._armed = True
        PriorityTimeout(self.env, delay, SOLVE + 1).callbacks.append(self._on_timer)

    def _on_timer(self, _: simpy.Event) -> None:
        """Runs after the last event of each instant, so that the detector itself never moves the clock."""
        self._armed = False
        if self.env.peek() == math.inf:
            for check in self._checks:
                check()
            self.check()
        elif self._waiters or self._checks:
            self._arm(self.env.peek() - self.env.now)
