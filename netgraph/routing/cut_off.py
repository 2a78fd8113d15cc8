"""Refusing the pairs that faults have parted, so that the error blames the faults and not the policy."""

import numpy as np

from netgraph.arrays import Array
from netgraph.routing.search.shortest_path_dag import dag_of
from netgraph.routing.strategy import no_path
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.search import UNREACHABLE


def check_not_cut_off(fabric: Fabric, src: Array, dst: Array) -> None:
    """Ranks that are cut off together may still reach one another."""
    is_lost = ~fabric.alive
    is_lost[[fabric.index[label] for label in fabric.graph.graph.get("cut_off", []) if label in fabric.index]] = True
    pairs = np.flatnonzero((is_lost[src] | is_lost[dst]) & (src != dst))
    if len(pairs) and (parted := dag_of(fabric).hops(src[pairs], dst[pairs]) >= UNREACHABLE).any():
        pair = pairs[parted.argmax()]
        raise no_path(fabric, src[pair], dst[pair])
