"""The `halving_doubling` algorithm."""

import numpy as np

from netgraph.arrays import Array, offsets_of
from netgraph.ops.columns import NONE
from netgraph.workloads.collectives.algorithm import Algorithm, add_algorithm
from netgraph.workloads.collectives.schedule import SHARDED, Schedule


def halving_doubling(schedule: Schedule) -> None:
    """Ranks exchange with partners 1, 2, 4, ... ranks away. A gather or scatter uses a binomial tree.

    Ranks beyond a power of two hand their data to a neighbour first, and get the result from it last.
    In an all-reduce, that adds the time of two messages of the whole buffer.

    References
    ----------
    Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH" (2005).
    """
    kind, count = schedule.kind, schedule.ranks
    if kind in ("gather", "scatter"):
        _binomial(schedule)
        return
    steps = count.bit_length() - 1
    active = np.arange(1 << steps)
    extra = count - len(active)
    ranks = active + np.minimum(active, extra)
    proxies, extras = ranks[:extra], ranks[:extra] + 1  # a proxy acts for the extra rank after it
    # The nearest partner takes the largest message. Shares lie in bit-reversed order, so each message is one run.
    place = sum(((active >> bit & 1) << (steps - 1 - bit) for bit in range(steps)), np.zeros_like(active))
    if kind in ("reduce_scatter", "all_gather"):
        shares = np.where(active < extra, 2, 1)
        schedule.order = np.argsort(np.repeat(place, shares), kind="stable")
        start = offsets_of(shares[np.argsort(place)])
    else:
        schedule.chunks = len(active)
        start = np.arange(len(active) + 1)
    extra_share, whole = start[place[:extra]] + 1, schedule.chunks

    ready = np.full((len(active), 2), NONE)
    if kind == "all_gather":
        ready[:extra, 0] = schedule.add(extras, proxies, extra_share)
    else:
        ready[:extra, 0] = schedule.add(extras, proxies, 0, whole, reduce=True)

    def exchange(step: int, reduce: bool, ready: Array) -> Array:
        partner, span = active ^ (1 << step), len(active) >> (step + 1)
        low = place[partner if reduce else active] // span * span
        first, length = start[low], start[low + span] - start[low]
        sent = schedule.add(ranks, ranks[partner], first, length, reduce=reduce, after=ready)
        return np.stack([sent, sent[partner]], axis=1)

    if kind != "all_gather":
        for step in range(steps):
            ready = exchange(step, True, ready)
    if kind in ("all_reduce", "all_gather"):
        for step in reversed(range(steps)):
            ready = exchange(step, False, ready)

    if kind == "reduce_scatter":
        schedule.add(proxies, extras, extra_share, after=ready[:extra])
    elif kind == "all_gather":
        first = np.stack([np.zeros_like(extra_share), extra_share + 1], axis=1)
        schedule.add(proxies, extras, first, np.stack([extra_share, whole - first[:, 1]], axis=1), after=ready[:extra])
    else:
        schedule.add(proxies, extras, 0, whole, after=ready[:extra])


def _binomial(schedule: Schedule) -> None:
    """A scatter halves the data at each step away from the root, and a gather doubles it on the way there."""
    count, gathers = schedule.ranks, schedule.kind == "gather"
    ranks = schedule.order = (schedule.root + np.arange(count)) % count
    steps = (count - 1).bit_length()
    earlier = np.full((count, steps), NONE)  # by place, its messages so far
    for step in range(steps) if gathers else reversed(range(steps)):
        far = np.arange(1 << step, count, 2 << step)
        near = far - (1 << step)
        src, dst = (far, near) if gathers else (near, far)
        sent = schedule.add(ranks[src], ranks[dst], far, np.minimum(1 << step, count - far), after=earlier[src])
        earlier[src, step] = earlier[dst, step] = sent


add_algorithm(Algorithm("halving_doubling", ("all_reduce", *SHARDED, "barrier"), halving_doubling))
