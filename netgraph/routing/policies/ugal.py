"""UGAL: the minimal path or Valiant's, whichever the source's own queues say is quicker."""

import numpy as np

from netgraph.aliases import Nodes
from netgraph.arrays import Array, Ragged, offsets_of, stack_rows
from netgraph.errors import context
from netgraph.routing.channel_classes import HopClasses, nested_classes
from netgraph.routing.grid_lines import grid_ends, suits_xy
from netgraph.routing.next_hop_table import NextHopTable
from netgraph.routing.policies.valiant import Valiant, check_waypoints
from netgraph.routing.strategy import ROUTINGS, Assignment, Candidates, Demand, Strategy
from netgraph.topologies.fabric import Fabric


@ROUTINGS.register
def ugal(*, via: Nodes | None = None) -> Strategy:
    """A minimal path or a detour by a random waypoint: the one with the smaller product of backlog and hops.

    The source's router decides, and it sees only the backlog of its own two links.

    Parameters
    ----------
    via : list of nodes, optional
        The waypoints to draw from, as for `valiant`.

    References
    ----------
    Singh, Load-balanced routing in interconnection networks, Stanford, 2005; Kim, Dally, Scott and Abts, ISCA 2008.

    Examples
    --------
    The link from 0 to 1 takes flows until its backlog outweighs the three hops of the detour.

    >>> work = ng.Workload(ng.topologies.mesh((2, 2), "1 GB/s"))
    >>> _ = work.send([0] * 4, 1, 1000)
    >>> ng.simulate(work, ng.routing.ugal(via=[2]), "fair").flows["hops"].to_pylist()
    [1, 1, 1, 3]
    """
    return Ugal(check_waypoints(via))


class Ugal(Strategy):
    name = "ugal"
    per_flow = defines_classes = True

    def __init__(self, via: Nodes | None) -> None:
        self.valiant = Valiant(None, via)

    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        """Each flow's candidates are its two paths, and the table lets the engine choose between them."""
        with context(f"routing {self.name}"):
            waypoints = self.valiant.draw_waypoints(fabric, demand)
            if suits_xy(fabric):  # a detour that comes back to the same router avoids no link
                on, off, _ = grid_ends(fabric, demand.src, demand.dst)
                waypoints = np.where(on == off, demand.dst, waypoints)
            minimal, detour = (self.valiant.by_way_of(fabric, demand, via) for via in (demand.src, waypoints))
        flows = len(demand.src)
        order = np.arange(2 * flows).reshape(2, -1).T.ravel()
        both = stack_rows([minimal.candidates.paths, detour.candidates.paths])
        paths = both.take(order)
        if minimal.classes and detour.classes:
            classes = detour.classes._replace(of_hop=np.append(minimal.classes.of_hop, detour.classes.of_hop))
            classes = classes.of_paths(both, order)
        else:
            classes = nested_classes(fabric, paths) if demand.wants_classes else HopClasses.absent(paths)
        table, first_state = _forked(fabric, paths, classes)
        candidates = Candidates(paths, 2 * np.arange(flows + 1))
        group, notes = np.arange(flows, dtype=np.int32), minimal.notes + detour.notes
        return Assignment(candidates, group, "hash", True, notes, next_hops=table, first_state=first_state)


def _forked(fabric: Fabric, paths: Ragged, classes: HopClasses) -> tuple[NextHopTable, Array]:
    """The table in which each two paths part at the source's router, and the state in which each two start."""
    chains = NextHopTable.of_paths(paths, classes)
    minimal, detour = paths.offsets[:-1:2], paths.offsets[1::2]
    link = paths.values[minimal]
    from_host = (fabric.kinds[fabric.link_src[link]] != "switch") & (fabric.kinds[fabric.link_dst[link]] == "switch")
    injects = from_host & (link == paths.values[detour]) & (np.minimum(paths.counts[::2], paths.counts[1::2]) > 1)
    # The forks are further states, whose options repeat a hop of each path.
    forked = np.stack([minimal + injects, detour + injects], axis=1)
    options = np.append(np.arange(len(paths.values)), forked)
    forks = len(paths.values) + np.arange(len(minimal))
    next_state = chains.next_state[options]
    next_state[minimal[injects]] = forks[injects]
    most_hops = np.append(chains.most_hops, chains.most_hops[forked].max(axis=1))
    most_hops[minimal[injects]] = most_hops[forks[injects]] + 1
    offsets = offsets_of(np.repeat([1, 2], [len(paths.values), len(forks)]))
    classes = classes._replace(of_hop=classes.of_hop[options])
    table = NextHopTable(Ragged(offsets, paths.values[options]), next_state, classes, most_hops, "ugal")
    return table, np.where(injects, minimal, forks).astype(np.int32)
