"""The links' bandwidths at the present moment of a SimPy run."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

import numpy as np
import simpy

from netgraph.engine.clock import CHANGE, PriorityTimeout
from netgraph.engine.op import Op
from netgraph.engine.selection import LEAST_FACTOR
from netgraph.limits import MAX_TIME_PS
from netgraph.ops.columns import NONE
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.link_changes import LinkChanges


class LinkStates:
    """Changes take effect before anything else in their picosecond. Routing's `view` follows them after a delay."""

    def __init__(self, env: simpy.Environment, fabric: Fabric, changes: LinkChanges, delay: int | None) -> None:
        self.env, self.fabric, self.delay = env, fabric, delay
        self.factor, self.view = np.ones((2, len(fabric.bandwidth)))
        self.bandwidth: list[float] = fabric.bandwidth.tolist()
        self.capacity: list[float] = fabric.capacity.tolist()  # never 0: a flow on a dead link has a limit of 0
        self.may_change, self.has_changed = len(changes.time) > 0, False
        self.listeners: list[Callable[[set[int]], None]] = []  # called with the links whose factor or view has changed
        self.can_reroute: Callable[[Op], bool] = lambda op: False
        self._scheduled, self._set = np.ones((2, len(self.factor)))  # by the graph's events, and by `set_factors`
        self._history: dict[tuple[int, int], float] = {}  # by time and link
        for time, rows in groupby(zip(*(column.tolist() for column in changes), strict=True), lambda row: row[0]):
            self._schedule(time, {link: factor for _, link, factor in rows})

    def set_factors(self, factors: Mapping[int, float]) -> None:
        """From now on, until they are set again. Where an event overlaps, the least factor holds."""
        self._set[list(factors)] = list(factors.values())
        resource = self.fabric.resource
        self._update(np.flatnonzero(np.isin(resource, resource[list(factors)])).tolist())

    def slowest(self, links: Sequence[int]) -> int:
        return min(links, key=self.bandwidth.__getitem__)

    def limiting_link(self, op: Op, links: Sequence[int], scale: float = 1.0) -> int:
        """The link that sets a flow's rate when nothing contends, unless its own `max_rate` times `scale` does."""
        slowest = self.slowest(links)
        return slowest if self.bandwidth[slowest] <= op.max_rate * scale else NONE

    def cost_factor(self, link: int) -> float:
        return max(float(self.factor[link]), LEAST_FACTOR) if self.has_changed else 1.0

    def reroutes(self, op: Op, links: Sequence[int]) -> bool:
        """Whether one of a flow's links is dead, and routing sees that and has a way round."""
        return any(not self.factor[link] and not self.view[link] for link in links) and self.can_reroute(op)

    def history(self) -> LinkChanges:
        return LinkChanges.of([(*key, factor) for key, factor in self._history.items()])

    def _schedule(self, time: int, factors: dict[int, float]) -> None:
        def apply(_: simpy.Event) -> None:
            self._scheduled[list(factors)] = list(factors.values())
            self._update(list(factors))

        PriorityTimeout(self.env, max(time - self.env.now, 0), CHANGE).callbacks.append(apply)

    def _update(self, links: list[int]) -> None:
        fabric, now, changed, has_died_or_returned = self.fabric, round(self.env.now), set(), False
        slowed = np.flatnonzero((self._set > 0) & (self._set < 1))
        by_resource = np.ones(len(self.capacity))
        np.minimum.at(by_resource, fabric.resource[slowed], self._set[slowed])
        for link in links:
            factor = float(min(self._scheduled[link], self._set[link], by_resource[fabric.resource[link]]))
            if factor != self.factor[link]:
                changed.add(link)
                has_died_or_returned |= not factor or not self.factor[link]
                self.factor[link] = self._history[now, link] = factor
                self.bandwidth[link] = float(fabric.bandwidth[link]) * factor
                if factor:
                    self.capacity[fabric.resource[link]] = self.bandwidth[link] * int(fabric.lanes[link])
        self.has_changed |= bool(changed)
        if has_died_or_returned and self.delay is not None and now + self.delay <= MAX_TIME_PS:
            PriorityTimeout(self.env, self.delay, CHANGE + 1).callbacks.append(self._update_view)
        PriorityTimeout(self.env, 0, CHANGE + 2).callbacks.append(lambda _: self._notify(changed))

    def _update_view(self, _: simpy.Event) -> None:
        self.view = self.factor.copy()
        self._notify(set(np.flatnonzero(self.view == 0).tolist()))

    def _notify(self, links: set[int]) -> None:
        for listener in self.listeners:
            listener(links)
