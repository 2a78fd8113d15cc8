"""Routing hop by hop in the SimPy engine: a flow walks through a table of next hops, and selects one at each node."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from netgraph.aliases import Node
from netgraph.arrays import Array, hashed
from netgraph.engine.clock import duration
from netgraph.errors import RoutingError, listed, shown
from netgraph.registry import name_of, users_code
from netgraph.routing.next_hop_table import ARRIVED, NextHopTable
from netgraph.topologies.fabric import Fabric
from netgraph.units import PS_PER_S

# Each flow has a generator of its own (Park and Miller's), so that no other flow moves its draws.
MODULUS, MULTIPLIER = 2**31 - 1, 48271

LEAST_FACTOR = 1e-9  # of a link, that adaptive routing divides its cost by: a dead one is dearest, yet may be chosen

Backlog = Callable[[int], int]  # picoseconds of traffic, by resource


def first_draws(keys: Array, seed: int) -> Array:
    return 1 + (hashed(keys, seed) * (MODULUS - 1)).astype(np.int32)


class Option(NamedTuple):
    link: int
    next_state: int
    channels: range
    is_escape: bool = False
    hops: int = 1  # the most that remain by this way


class NextHops:
    """A `NextHopTable`, read a state at a time."""

    def __init__(self, fabric: Fabric, table: NextHopTable, vcs: int, cost_factor: Callable[[int], float]) -> None:
        self.fabric, self.table, self.cost_factor = fabric, table, cost_factor  # see `LinkStates`
        self.channels, self.is_escape = table.classes.channels(max(vcs, table.classes.needed)), table.classes.is_escape
        self.capacity = fabric.capacity
        self._options: dict[int, list[Option]] = {ARRIVED: []}

    def options(self, state: int) -> list[Option]:
        if state not in self._options:
            self._options[state] = list(map(self._option, range(*self.table.options.offsets[state : state + 2])))
        return self._options[state]

    def _option(self, index: int) -> Option:
        link, following = int(self.table.options.values[index]), int(self.table.next_state[index])
        hops = 1 if following == ARRIVED else 1 + int(self.table.most_hops[following])
        return Option(link, following, range(*self.channels[index]), bool(self.is_escape[index]), hops)


class RouterState:
    """What a user's `select` is shown: the flow's `src`, `dst` and `size`, and the state of the links."""

    def __init__(self, table: NextHops, src: int, dst: int, size: int, backlog: Backlog) -> None:
        fabric = table.fabric
        self.src, self.dst, self.size = fabric.labels[src], fabric.labels[dst], size
        self._fabric, self._backlog, self._cost_factor = fabric, backlog, table.cost_factor

    def backlog(self, node: Node, neighbour: Node) -> float:
        """The seconds that the link from `node` to `neighbour` needs for the traffic that it has been given."""
        link = self._link(node, neighbour)
        return self._backlog(int(self._fabric.resource[link])) / self._cost_factor(link) / PS_PER_S

    def factor(self, node: Node, neighbour: Node) -> float:
        """The share of its bandwidth that events have left the link: 1 if it is healthy, and 0 if it is dead."""
        factor = self._cost_factor(self._link(node, neighbour))
        return factor if factor > LEAST_FACTOR else 0.0

    def _link(self, node: Node, neighbour: Node) -> int:
        fabric = self._fabric
        link = fabric.links_between(np.array(fabric.node(node)), np.array(fabric.node(neighbour)))
        if link < 0:
            raise RoutingError(f"there is no link from {node} to {neighbour}, so it has no backlog")
        return int(link)


class Walk:
    """One flow's way through the table. It has arrived when no `options` are left."""

    def __init__(
        self, table: NextHops, state: int, draw: int, src: int, dst: int, size: int, wire_bytes: float
    ) -> None:
        self.table, self.draw, self.options = table, draw, table.options(state)
        self.src, self.dst, self.size, self.wire_bytes = src, dst, size, wire_bytes
        self.selection = table.table.select
        self.links: list[int] = []

    def take(self, option: Option) -> None:
        self.links.append(option.link)
        self.options = self.table.options(option.next_state)

    def select(self, options: Sequence[Option], backlog: Backlog) -> Option:
        """One of `options`, and an escape only if there is no other. Of equally loaded ones, the first."""
        options = [option for option in options if not option.is_escape] or options
        if len(options) == 1 or self.selection == "first":
            return options[0]
        if self.selection == "random":
            self.draw = self.draw * MULTIPLIER % MODULUS
            return options[self.draw * len(options) // MODULUS]
        if callable(self.selection):
            return self._ask_user(self.selection, options, backlog)
        return min(options, key=lambda option: self._cost(option, backlog))

    def _cost(self, option: Option, backlog: Backlog) -> float:
        resource = int(self.table.fabric.resource[option.link])
        time = float(backlog(resource)) + duration(self.wire_bytes, self.table.capacity[resource])
        time /= self.table.cost_factor(option.link)
        return time * option.hops if self.selection == "ugal" else time

    def _ask_user(self, select: Callable[..., Node], options: Sequence[Option], backlog: Backlog) -> Option:
        fabric = self.table.fabric
        node = fabric.labels[fabric.link_src[options[0].link]]
        neighbours = [fabric.labels[fabric.link_dst[option.link]] for option in options]
        choices = list(dict.fromkeys(neighbours))
        where = f"{name_of(select)} at {node} for destination {fabric.names[self.dst]}"
        with users_code(where, RoutingError):
            chosen = select(node, choices.copy(), RouterState(self.table, self.src, self.dst, self.size, backlog))
            if chosen not in choices:
                raise RoutingError(f"{where} gave {shown(chosen)}; return one of its choices, here {listed(choices)}")
        return options[neighbours.index(chosen)]
