"""The routing that is best for one workload's busiest link, and the bound that it sets for all others."""

from typing import TYPE_CHECKING

import numpy as np

from netgraph.arrays import Array, Ragged, distinct_pairs
from netgraph.ops.columns import NONE, TRANSFER
from netgraph.ops.workload import Workload
from netgraph.routing.channel_load import ChannelLoads
from netgraph.routing.strategy import ROUTINGS, Assignment, Demand, Strategy
from netgraph.topologies.fabric import Fabric
from netgraph.units import format_ns

if TYPE_CHECKING:
    from netgraph.routing.policies.linear_program import RoutingProgram


@ROUTINGS.register
def optimal() -> Strategy:
    """The split of each transfer over paths that minimises the busiest link's load, by linear programming.

    It counts the whole workload's bytes, including those on fixed paths. It ignores latency and when the bytes are
    sent, so it may not give the shortest makespan. Of equally good splits it prefers short paths.

    HiGHS solves the program, and paths are added until the duals prove that no other would help. The limits in
    docs/reference/limits.md allow all-to-all traffic on an 11 x 11 grid, or a permutation on a 16 x 16 torus. A
    harder program stops after a fixed amount of work, which takes a minute or two, and a note says how far it is from
    the bound.

    Examples
    --------
    Half of the 1,000 bytes take the direct link and half go round by node 2, at 1 byte per nanosecond.

    >>> work = ng.Workload(ng.topologies.ring(3, "1 GB/s"))
    >>> _ = work.send(0, 1, 1000)
    >>> ng.simulate(work, ng.routing.optimal()).makespan_ns
    500.0
    """
    return Optimal()


class Optimal(Strategy):
    draws = False
    name = "optimal"
    oblivious = False

    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        from netgraph.routing.policies.linear_program import RoutingProgram

        src, dst, group = distinct_pairs(demand.src, demand.dst)
        if demand.work is not None:
            program = program_for(fabric, demand.work)
        else:
            program = RoutingProgram(fabric, src, dst, np.bincount(group, demand.size), np.zeros(len(fabric.capacity)))
        optimum = program.solve()
        assignment = Assignment(optimum.candidates, group, "split")
        if optimum.is_proven:
            return assignment
        note = (
            f"`optimal` could not prove its split the best: the busiest resource needs "
            f"{format_ns(optimum.seconds * 1e9)}, and no routing less than {format_ns(optimum.bound * 1e9)}."
        )
        return assignment._replace(notes=(note,))


def traffic_of(fabric: Fabric, work: Workload, to_self: bool = False) -> tuple[Array, Array, Array, ChannelLoads]:
    """The distinct pairs left to the routing with their bytes on the wire, and what fixed paths carry."""
    src, dst, path = map(work.column, ("src", "dst", "path"))
    size = work.column("amount") / work.column("efficiency")
    moves = (work.column("kind") == TRANSFER) & ((src != dst) | (to_self & (path == NONE)))
    free, pinned = moves & (path == NONE), moves & (path != NONE)
    fixed = ChannelLoads(fabric)
    if pinned.any():
        used, which = np.unique(path[pinned], return_inverse=True)
        paths = fabric.links_along(Ragged.from_lists(list(work.paths)).take(used), transit=False)
        fixed.add_paths(paths, np.bincount(which, size[pinned]))
    src, dst, which = distinct_pairs(src[free], dst[free])
    return src, dst, np.bincount(which, size[free]).astype(float), fixed


def program_for(fabric: Fabric, work: Workload) -> "RoutingProgram":
    from netgraph.routing.policies.linear_program import RoutingProgram  # and with it SciPy

    src, dst, size, fixed = traffic_of(fabric, work)
    return RoutingProgram(fabric, src, dst, size, fixed.resources)
