"""Equal-cost multipath routing. `reference.ecmp` defines it in a few lines of networkx."""

from typing import Literal, get_args

import numpy as np

from netgraph.arrays import blocks, distinct_pairs, require_hops, stack_rows
from netgraph.errors import check_choice
from netgraph.routing.candidates import path_keys
from netgraph.routing.channel_load import AnalyticStrategy, ChannelLoads, most_uses
from netgraph.routing.search.shortest_path_dag import dag_of
from netgraph.routing.strategy import ROUTINGS, Assignment, Candidates, Demand, Strategy
from netgraph.topologies.fabric import Fabric

Per = Literal["flow", "pair"]


@ROUTINGS.register
def ecmp(*, per: Per = "flow") -> Strategy:
    """Equal-cost multipath: each hop is a seeded hash over the next hops of the shortest paths.

    A link counts once for each lane, and switches do not see that a link is slow. A host with equally short paths
    through several switches uses its fastest link, so two GPUs of a server use their NVSwitch. If a source or
    destination that does not forward has several links, its link is drawn before the hops between.

    Equal-cost paths are sampled, never listed. The search costs about destinations x links among the nodes that
    forward, so it is quick on clusters and slow on grids past about 128 x 128.

    Parameters
    ----------
    per : {"flow", "pair"}
        What is hashed. With `pair`, all transfers between two nodes keep to one path, as under routing by
        destination.

    Examples
    --------
    Many flows between two leaves use both spines.

    >>> graph, rng = ng.topologies.leaf_spine(2, spines=2, hosts_per_leaf=1), np.random.default_rng(0)
    >>> sorted({ng.routing.ecmp()(graph, 0, 1, rng)[2] for flow in range(20)})
    ['spine0', 'spine1']
    """
    return Ecmp(check_choice("per", per, get_args(Per)))


class Ecmp(AnalyticStrategy):
    def __init__(self, per: str) -> None:
        self.per_flow = per == "flow"
        self.name = "ecmp" if self.per_flow else "ecmp(per pair)"

    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        dag = dag_of(fabric)
        if k > 1 or not self.per_flow:
            return dag.assign_by_pair(demand, demand.seed, k)._replace(seeded=True)
        if len(demand.src) == 1:
            path = dag.draw_one(demand.src, demand.dst, demand.flow_id, demand.seed)
            return Assignment(Candidates(path), np.zeros(1, np.int32), seeded=True)
        # One flow of each pair is routed first. Where it had no choice, the pair's other flows share its path.
        dst, src, group = distinct_pairs(demand.dst, demand.src)
        first_flow = np.empty(len(src), np.int32)
        for rows in blocks(len(group)):
            first_flow[group[rows]] = np.arange(rows.start, rows.stop, dtype=np.int32)
        paths, _, had_choice = dag.draw_for_pairs(src, dst, demand.flow_id[first_flow], demand.seed)
        unrouted = had_choice[group]
        unrouted[first_flow] = False
        others = np.flatnonzero(unrouted).astype(np.int32)
        others = others[np.argsort(group[others])]
        parts, total, hops = [paths], paths.rows, 0
        for rows in dag.batches(dst[group[others]]):
            flows = others[rows]
            new = np.diff(group[flows], prepend=-1) > 0
            pairs = group[flows[new]]
            segments = dag.segments(src[pairs], dst[pairs])
            paths = dag.draw(segments, np.cumsum(new) - 1, demand.flow_id[flows], demand.seed).paths
            _, kept, which = np.unique(path_keys(paths), return_index=True, return_inverse=True)
            parts.append(paths.take(kept))
            group[flows] = total + which
            total, hops = total + len(kept), hops + len(parts[-1].values)
            require_hops(hops)
        return Assignment(Candidates(stack_rows(parts)), group, seeded=bool(had_choice.any()))

    def add_expected_loads(self, fabric: Fabric, demand: Demand, loads: ChannelLoads) -> None:
        dag, demand = dag_of(fabric), demand.part(np.argsort(demand.dst, kind="stable"))
        if most_uses(fabric).max(initial=1) > 1:  # only whole paths tell how often a bus is taken
            paths, _, had_choice = dag.draw_for_pairs(demand.src, demand.dst, demand.flow_id, demand.seed)
            loads.add_paths(paths, np.where(had_choice, 0, demand.size))
            if had_choice.any():
                loads.sample(self, demand.part(had_choice))
            return
        for rows in dag.batches(demand.dst):
            dag.add_expected_loads(dag.segments(demand.src[rows], demand.dst[rows]), demand.size[rows], loads)
