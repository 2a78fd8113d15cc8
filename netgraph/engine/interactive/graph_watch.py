"""Noticing that a process has edited the graph of a running network, which would otherwise be ignored."""

from collections.abc import Hashable, Sequence
from typing import Any

import networkx as nx
import simpy

from netgraph.engine.clock import CHANGE, PriorityTimeout
from netgraph.errors import InputError
from netgraph.topologies.fabric import Fabric


class GraphWatch:
    """The figures are taken when the clock first runs. Before that, the graph may be edited for another network."""

    def __init__(self, env: simpy.Environment, graph: nx.Graph, fabric: Fabric) -> None:
        self.graph, self.fabric = graph, fabric
        self._edges: list[tuple[Hashable, Hashable]] = []  # by link
        self._figures: list[Any] = []
        PriorityTimeout(env, 0, CHANGE).callbacks.append(self._take_figures)

    def check(self, links: Sequence[int]) -> None:
        for link in links:
            if self._figures_of(*self._edges[link]) != self._figures[link]:
                raise InputError(
                    f"the edge {self.fabric.link_name(link)} was edited during the run, but a Network reads its graph "
                    "only when it is made; call `net.set_capacity(links, factor)`, or use `with_events`"
                )

    def _take_figures(self, _: simpy.Event) -> None:
        labels, fabric = self.fabric.labels, self.fabric
        ends = zip(fabric.link_src.tolist(), fabric.link_dst.tolist(), strict=True)
        self._edges = [(labels[src], labels[dst]) for src, dst in ends]
        self._figures = [self._figures_of(*edge) for edge in self._edges]

    def _figures_of(self, src: Hashable, dst: Hashable) -> Any:
        data = self.graph.get_edge_data(src, dst, {})
        edges = data.values() if self.graph.is_multigraph() else (data,)
        return [(edge.get("bandwidth"), edge.get("latency"), edge.get("lanes")) for edge in edges]
