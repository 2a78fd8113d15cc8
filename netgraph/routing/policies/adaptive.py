"""Adaptive routing: the least loaded of several paths."""

from netgraph.routing.policies.multipath import Multipath, RoutingSpecs
from netgraph.routing.strategy import ROUTINGS, Strategy


@ROUTINGS.register
def adaptive(over: RoutingSpecs = None, *, k: int | None = None) -> Strategy:
    """When a flow is ready, the least loaded of several paths.

    The flow is added to the unfinished work on each path's resources. It takes the path whose busiest resource would
    need the least time. Ties go to the least time over all resources, and then to the first path. The policy sees the
    whole fabric at once, which no real switch does.

    Parameters
    ----------
    over : str, mapping, function or list of them, optional
        The policy or policies whose paths are offered. By default `ecmp`, and on a grid `xy` and `yx` too.
    k : int, optional
        The most paths for a transfer. By default all are used of a policy that lists its paths, and 16 are drawn
        from one that samples.

    Examples
    --------
    The second flow goes round the other side of the ring, so neither waits.

    >>> work = ng.Workload(ng.topologies.ring(4, "1 GB/s"))
    >>> _ = work.send([0, 0], 2, 1000)
    >>> ng.simulate(work, ng.routing.adaptive()).makespan_ns
    1000.0
    """
    return Multipath("adaptive", "adapt", over, k)
