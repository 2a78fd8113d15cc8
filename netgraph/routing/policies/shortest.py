"""Shortest-path routing. `reference.shortest` defines it in a few lines of networkx."""

from typing import Literal, get_args

from netgraph.arrays import distinct_pairs
from netgraph.errors import check_choice
from netgraph.routing.policies.ties_note import note_ties
from netgraph.routing.search.shortest_paths import shortest_paths
from netgraph.routing.strategy import ROUTINGS, Assignment, Candidates, Demand, Strategy
from netgraph.topologies.fabric import Fabric

Weight = Literal["hops", "latency", "bandwidth"]


@ROUTINGS.register
def shortest(*, weight: Weight = "hops") -> Strategy:
    """The shortest path; of several, the one with the fastest bottleneck, then the one by the lowest node ids.

    Parameters
    ----------
    weight : {"hops", "latency", "bandwidth"}
        What a link costs: 1, its latency, or 1 / its bandwidth.

    Examples
    --------
    >>> graph = ng.topologies.ring(4)
    >>> ng.routing.shortest()(graph, 0, 2)
    [0, 1, 2]
    >>> graph.edges[1, 2]["bandwidth"] = "1 GB/s"
    >>> ng.routing.shortest()(graph, 0, 2)
    [0, 3, 2]
    """
    return Shortest(check_choice("weight", weight, get_args(Weight)))


class Shortest(Strategy):
    draws = False

    def __init__(self, weight: str) -> None:
        self.weight = weight
        self.name = self.bulk_key = "shortest" if weight == "hops" else f"shortest({weight})"

    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        src, dst, group = distinct_pairs(demand.src, demand.dst)
        found = Assignment(Candidates(shortest_paths(fabric, src, dst, self.weight)), group)
        return found._replace(notes=note_ties(fabric, demand, found)) if self.weight == "hops" else found
