"""A fabric as events have left it, for routing."""

from functools import cached_property
from itertools import compress
from typing import Any

import networkx as nx
import numpy as np

from netgraph.arrays import Array
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.topologies.faults import kill_nodes, remember_routers
from netgraph.topologies.normalize import derived_from

_BY_NODE = ("labels", "index", "names", "_named", "coords", "kinds", "transit", "memory_capacity", "node_attributes")


class SurvivingFabric(Fabric):
    """The `whole` fabric with each link's bandwidth times its factor, and without the links whose factor is 0.

    Nodes keep their ids, and `whole_link` has each link's id in the whole. It is made from the arrays, since a run may
    need thousands, and the graph is copied only for a policy that reads it.
    """

    def __init__(self, whole: Fabric, factors: Array) -> None:
        self.whole, self.factors, self.notes, self.cache = whole, factors, [], {}
        for name in _BY_NODE:
            setattr(self, name, getattr(whole, name))
        kept = self.whole_link = np.flatnonzero(factors).astype(np.int32)
        for name in ("link_src", "link_dst", "_link_keys", "latency", "lanes"):
            setattr(self, name, getattr(whole, name)[kept])
        self.bandwidth = self.line_rate = (whole.bandwidth * factors)[kept]
        self.link_attributes, self.link_events = {}, []
        self.failover_links = np.searchsorted(kept, whole.failover_links[factors[whole.failover_links] > 0])
        if len(whole.resource_link) < len(whole.resource):
            self._set_resources(whole.resource[kept])
        else:
            self.resource = self.resource_link = np.arange(len(kept), dtype=np.int32)
        self.alive = whole.alive & (_has_links(self) | ~_has_links(whole))
        self.ranks = whole.ranks[self.alive[whole.ranks]]

    @cached_property
    def link_class(self) -> list[Any]:  # type: ignore[override]
        return list(compress(self.whole.link_class, self.factors))

    @cached_property
    def _resource_names(self) -> list[Any]:  # type: ignore[override]
        return list(compress(self.whole._resource_names, self.factors))

    @cached_property
    def graph(self) -> nx.DiGraph:
        whole, graph = self.whole, self.whole.graph.copy()
        remember_routers(graph, whole)
        for link in np.flatnonzero(self.factors < 1).tolist():
            if self.factors[link]:
                edge = graph.edges[whole.edge(link)]
                edge.update(derived_from(edge, {"bandwidth": float(whole.bandwidth[link] * self.factors[link])}))
            else:
                graph.remove_edge(*whole.edge(link))
        kill_nodes(graph, [self.labels[node] for node in np.flatnonzero(whole.alive & ~self.alive).tolist()])
        return graph


@per_fabric
def _has_links(fabric: Fabric) -> Array:
    found = np.zeros(len(fabric.labels), bool)
    found[fabric.link_src] = found[fabric.link_dst] = True
    return found
