"""The paths of the `table` policy: following its next hops from each flow's source to its destination."""

from collections.abc import Callable

import numpy as np

from netgraph.arrays import Array, Ragged, blocks, hashed, stack_rows
from netgraph.errors import RoutingError, listed
from netgraph.routing.strategy import Demand, salted
from netgraph.topologies.fabric import Fabric

# Takes the flows under way, the node that each is at, and a draw in [0, 1) for each. Gives each one's next link.
NextLink = Callable[[Demand, Array, Array], Array]


def follow_next_hops(fabric: Fabric, demand: Demand, next_link: NextLink, name: str) -> Ragged:
    """Each flow's path under the routing called `name`. A loop, or a node that does not forward, is an error."""
    return stack_rows([_follow(fabric, demand.part(rows), next_link, name) for rows in blocks(len(demand.src))])


def _follow(fabric: Fabric, demand: Demand, next_link: NextLink, name: str) -> Ragged:
    flow, at, checkpoint = np.arange(len(demand.src)), demand.src, demand.src
    steps: list[tuple[Array, Array]] = []
    while (going := at != demand.dst[flow]).any():
        flow, at, checkpoint = flow[going], at[going], checkpoint[going]
        flows = demand.part(flow)
        stopped = ~fabric.transit[at] & (at != flows.src)
        if stopped.any():
            cause = f"it passes {fabric.names[at[stopped.argmax()]]}, whose `transit` is false"
            raise flow_error(fabric, name, flows, stopped.argmax(), cause)
        link = next_link(flows, at, hashed(flows.flow_id, salted(demand.seed, len(steps))))
        steps.append((flow, link))
        at = fabric.link_dst[link]
        if (at == checkpoint).any():
            stuck = (at == checkpoint).argmax()
            links = Ragged.from_steps(len(demand.src), steps).row(flow[stuck])
            nodes = np.append(fabric.link_src[links], at[stuck])
            loop = [fabric.names[node] for node in nodes[np.flatnonzero(nodes == at[stuck])[-2] :]]
            raise flow_error(fabric, name, flows, stuck, f"it goes round the loop {listed(loop, 12)}")
        if len(steps).bit_count() == 1:  # Brent's algorithm notices a loop without keeping every node
            checkpoint = at
    return Ragged.from_steps(len(demand.src), steps)


def flow_error(fabric: Fabric, name: str, flows: Demand, row: int | np.integer, cause: str) -> RoutingError:
    src, dst = fabric.names[flows.src[row]], fabric.names[flows.dst[row]]
    return RoutingError(f"routing {name} from {src} to {dst}: {cause}")
