"""The note that rings which run `in_order` by default lost time to their longest hop.

In order, a hop carries one message at a time, so every round pays the longest latency. A real connection pipelines
its messages, and a round pays about the mean. Under `reserve` a path takes one message at a time anyway.
"""

from collections import Counter

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.results.run import Run
from netgraph.errors import RoutingError
from netgraph.ops.annotations import Summary
from netgraph.routing.search.latency import path_latency
from netgraph.units import PS_PER_NS

_NEGLIGIBLE = 0.1  # of the makespan


def note_long_hops(run: Run, summary: Summary) -> None:
    if run.sharing.holds_path:
        return
    lost = np.zeros(len(run.fabric.labels))  # picoseconds, by node
    for nodes, rounds in _rounds_in_order(run):
        try:
            latency = path_latency(run.fabric, nodes, np.roll(nodes, -1, axis=1))
        except RoutingError:  # the run's own policy took paths that the search may not
            continue
        lost[nodes] += rounds * (latency.max(axis=1) - latency.mean(axis=1))[:, None]
    if lost.max() > _NEGLIGIBLE * run.makespan_ns * PS_PER_NS:
        summary["notes"].append(
            "A ring whose ranks enter one by one runs `in_order`, so every round paid the latency of its longest hop, "
            "which a real connection would pipeline. For that, give the ring algorithm `in_order: false`."
        )


def _rounds_in_order(run: Run) -> list[tuple[Array, int]]:
    """Each distinct set of rings, with a row of nodes for each ring, and the rounds of all its collectives."""
    nodes, rounds = {}, Counter[tuple[int, bytes]]()
    for copies in run.annotations.collectives:
        if rings := copies.call.ordered_rings:
            key = len(rings.nodes), rings.nodes.tobytes()
            nodes[key] = rings.nodes
            rounds[key] += rings.rounds * len(copies.first_op) * copies.repeats
    return [(nodes[key], rounds[key]) for key in nodes]
