"""Spraying: each transfer takes several paths at once."""

from typing import Literal

from netgraph.errors import check_choice
from netgraph.routing.policies.multipath import Multipath, RoutingSpecs
from netgraph.routing.strategy import ROUTINGS, Strategy


@ROUTINGS.register
def spray(over: RoutingSpecs = None, *, k: int | None = None, balance: Literal["equal", "load"] = "equal") -> Strategy:
    """Split each transfer over several paths. Its parts together get one flow's share of a link that they all cross.

    Parameters
    ----------
    over : str, mapping, function or list of them, optional
        The policy or policies whose paths are used; `ecmp` by default. A single policy's weights are kept.
    k : int, optional
        The most paths for a transfer. By default, a policy that lists its paths has all of them used. From a policy
        that samples, 16 are drawn, or one for each of a leaf's uplinks if that is more, up to 128. That covers every
        path of two tiers. With three tiers it is a sample, which leaves some collisions that a larger `k` removes.
    balance : {"equal", "load"}
        With `equal`, the parts have equal bytes or follow the policy's weights. A transfer waits for its slowest
        path, and a note says when the paths' bandwidths differ. With `load`, the bytes start in proportion to the
        paths' bandwidths. Under `fair` they then follow the rate that each path gives, so that the parts end
        together, as under per-packet adaptive routing. The transfer's weight and any `max_rate` are divided as the
        bytes first were, and move away from a path while an event slows it.

    Notes
    -----
    Under `fair`, parallel links that spraying loads alike are solved as one, with the same result. On two tiers,
    spraying therefore takes about as long to simulate as hashing. A sample of three tiers' paths has no such
    symmetry, and costs a flow for each path.

    Examples
    --------
    Each way round the ring carries 500 of the 1,000 bytes, at 1 byte per nanosecond.

    >>> work = ng.Workload(ng.topologies.ring(4, "1 GB/s"))
    >>> _ = work.send(0, 2, 1000)
    >>> ng.simulate(work, ng.routing.spray()).makespan_ns
    500.0
    """
    by_load = check_choice("balance", balance, ("equal", "load")) == "load"
    return Multipath("spray", "balance" if by_load else "split", over, k)
