"""Hop-by-hop routing: a routing function lists the allowed next hops, and a selection picks one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

from netgraph.aliases import AsGiven
from netgraph.arrays import Array, distinct_pairs
from netgraph.errors import RoutingError, check_choice, check_count, context
from netgraph.limits import MAX_VIRTUAL_CHANNELS
from netgraph.registry import load_function, name_of
from netgraph.routing.candidates import drawn, repeated
from netgraph.routing.next_hop_table import NextHopTable, Selection
from netgraph.routing.routing_function import RoutingFunction, gives_no_classes, tabulate
from netgraph.routing.strategy import Assignment, Demand, Strategy, calling, salted
from netgraph.routing.users_classes import counted_over_fabric
from netgraph.topologies.fabric import Fabric

Select = AsGiven[str | Callable[..., Any]]


def per_hop(function: Callable[..., Any] | None = None, *, select: Select = "least_loaded", escape: int = 0) -> Any:
    """Make a policy of a routing function, which lists the next hops that a packet may take. Use it as a decorator.

    Parameters
    ----------
    function : function
        Takes `(graph, node, dst)`, and may also take `src`, `previous` and `vc_class`. The last two are None at the
        start. Returns a list of neighbours, or of (neighbour, virtual-channel class) pairs. It is called once for each
        state that traffic can reach, and both engines run from the resulting table. A hop that is not a neighbour, a
        dead end and a loop are refused before the run. On a grid with terminals all the nodes that it is given are
        routers. Elsewhere it is never called for a host with one link.
    select : str or function
        How one is picked: `least_loaded`, `random`, `first`, or a function `select(node, choices, state)` that
        returns one of the nodes in `choices`. `state.backlog(node, neighbour)` gives the seconds of traffic on any
        link, and `state.factor(node, neighbour)` the fraction of its bandwidth that events have left. `state` also
        has the flow's `src`, `dst` and `size`. A run with such a function uses the SimPy engine.
    escape : int
        This many classes, from 0 up, have one channel each, and are taken only when no other channel is free.

    Examples
    --------
    Both ways round a ring of four are equally short, so the second flow takes the idle one.

    >>> @ng.routing.per_hop
    ... def closer(graph, node, dst):
    ...     hops = nx.shortest_path_length(graph, target=dst)
    ...     return [other for other in graph[node] if hops[other] < hops[node]]
    >>> work = ng.Workload(ng.topologies.ring(4, "1 GB/s"))
    >>> _ = work.send([0, 0], 2, 1000)
    >>> ng.simulate(work, closer).makespan_ns
    1000.0
    """
    if function is None:
        return partial(per_hop, select=select, escape=escape)
    return PerHop(function, select, check_count("escape", escape, 0, MAX_VIRTUAL_CHANNELS))


class PerHop(Strategy):
    per_flow = defines_classes = True
    samples = 2**16
    avoids_faults = False

    def __init__(
        self,
        function: Callable[..., Any],
        select: Select,
        escape: int = 0,
        options: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> None:
        self.given, self.options, self.escape = function, options or {}, escape
        self.select = _selection(select)
        self.__name__ = self.name = name or name_of(function)
        self.__doc__ = function.__doc__
        if self.select != "least_loaded":
            self.name += f"({name_of(self.select) if callable(self.select) else self.select})"

    @cached_property
    def _function(self) -> RoutingFunction:
        """Made on first use, as options may yet come from a scenario."""
        return RoutingFunction(self.given, self.__name__, self.options, self.avoids_faults)

    def with_options(self, options: Mapping[str, Any]) -> Strategy:
        options = {**self.options, **options}
        return type(self)(self.given, options.pop("select", self.select), self.escape, options, self.__name__)

    def named(self, name: str) -> Strategy:
        return type(self)(self.given, self.select, self.escape, self.options, name)

    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        src, dst, pair = distinct_pairs(demand.src, demand.dst)
        notes: list[str] = []
        with calling(fabric, notes), context(f"routing {self.name}"):
            table, starts = self.table(fabric, src, dst)
            notes += self._function.notes
            if demand.wants_classes:
                table = table._replace(classes=counted_over_fabric(fabric, self, table.classes, self._classes_needed))
        flows = repeated(demand, k)
        paths = table.draw_paths(starts[pair].repeat(k), flows.flow_id, salted(demand.seed, 0))
        assignment = drawn(paths, k)._replace(notes=tuple(dict.fromkeys(notes)))
        if k > 1:
            return assignment
        return assignment._replace(seeded=self.select == "random", next_hops=table, first_state=starts[pair])

    def table(self, fabric: Fabric, src: Array, dst: Array) -> tuple[NextHopTable, Array]:
        """The table for some distinct pairs, and the state in which each starts."""
        table, starts = tabulate(fabric, self._function, src, dst)
        classes = table.classes._replace(needed=max(table.classes.needed, self.escape + 1), escape=self.escape)
        if self.escape and table.most_hops.max(initial=0) > 2 and gives_no_classes(fabric, self._function):
            raise RoutingError("it has escape classes, so it must return (next hop, class) pairs")
        return table._replace(classes=classes, select=self.select), starts

    def _classes_needed(self, fabric: Fabric, demand: Demand) -> int:
        return self.table(fabric, demand.src, demand.dst)[0].classes.needed


def _selection(select: Select) -> Selection:
    if isinstance(select, str) and ":" in select:
        return load_function(select)
    if callable(select):
        return select
    return check_choice("select", select, ("least_loaded", "random", "first"))  # type: ignore[return-value]
