"""The routes that flows took hop by hop or round a failure, put into the plan as if they had been known."""

import numpy as np

from netgraph.arrays import Array, Ragged, stack_rows
from netgraph.engine.models import SharingModel
from netgraph.engine.plan import Plan, Timings
from netgraph.ops.columns import NONE
from netgraph.routing.candidates import path_keys


def with_walked_routes(plan: Plan, timings: Timings, sharing: SharingModel) -> tuple[Plan, Timings]:
    """Flows that went the same way get one route. What an engine cannot know on admitting a flow is filled in."""
    if timings.routes is None:
        return plan, timings
    is_walked = np.broadcast_to(plan.values("first_state", slice(None)) != NONE, len(timings.route))
    made = np.flatnonzero(is_walked | (timings.route >= plan.routes.rows))
    taken = timings.routes.take(timings.route[made])
    _, first, which = np.unique(path_keys(taken), return_index=True, return_inverse=True)
    taken, route = taken.take(first), timings.route.copy()
    route[made] = plan.routes.rows + which
    if sharing.routes_hop_by_hop and is_walked.any():
        walked = np.flatnonzero(is_walked)
        slowest = _slowest_links(plan, taken)[which[is_walked[made]]]
        limiting = np.where(plan.fabric.bandwidth[slowest] <= plan.values("max_rate", walked), slowest, NONE)
        timings.bottleneck[walked] = np.where(timings.blocked_by[walked], timings.bottleneck[walked], limiting)
    plan = plan._replace(routes=stack_rows([plan.routes, taken]))
    return plan, timings._replace(route=route, routes=None)


def _slowest_links(plan: Plan, routes: Ragged) -> Array:
    """Of several as slow, the first."""
    order = np.lexsort((plan.fabric.bandwidth[routes.values], routes.owners))
    return routes.values[order[routes.offsets[:-1]]]
