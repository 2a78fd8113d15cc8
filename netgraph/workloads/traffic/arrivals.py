"""Flows that arrive at a load: as a Poisson process, or on the ticks of a clock."""

import math
import re
from typing import Any

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import InputError, shown
from netgraph.limits import MAX_TIME_PS, past_the_clock
from netgraph.ops.columns import WAIT
from netgraph.ops.workload import Workload
from netgraph.topologies.fabric import Fabric
from netgraph.units import (
    PS_PER_S,
    Quantity,
    nearest,
    parse_number,
    to_ps,
    to_rate,
)
from netgraph.workloads.traffic.patterns import Pairs
from netgraph.workloads.traffic.sizes import Sizes


def offered(fabric: Fabric, load: Quantity) -> dict[str, float]:
    """The load as a fraction of a link, and as bytes per second from each rank.

    The link is the median of those that leave the ranks, so that a few faults do not change what is offered.
    """
    leaving = (fabric.kinds[fabric.link_src] == "compute") & (fabric.kinds[fabric.link_dst] != "memory")
    bandwidths = np.sort((fabric.bandwidth * fabric.lanes)[leaving])
    if not len(bandwidths):
        raise InputError("`load` is a fraction of a link's bandwidth, but no link leaves a rank")
    link = float(bandwidths[(len(bandwidths) - 1) // 2])
    if isinstance(load, str) and re.search("[bB]", load):
        rate = to_rate(load, "load")
        return {"load": rate / link, "rate": rate}
    share = parse_number(str(load))
    if not 0 < share < 10:
        raise InputError(
            f"load must be a fraction of a link's bandwidth above 0 and below 10, such as 0.3 or '30%', "
            f"or a rate with its unit, such as '10 GB/s', not {shown(load)}"
        )
    return {"load": share, "rate": share * link}


def arrivals(
    work: Workload,
    pairs: Pairs,
    sizes: Sizes,
    rate: float,
    rounds: int,
    duration: Quantity | None,
    clock: Quantity | None,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    """The ids of the flows, and the nanoseconds over which they arrive.

    Independent Poisson processes add up to one, in which each arrival draws its sender. Drawing that one
    numbers the flows in order of time, and keeps all ranks sending to the end.
    """
    if not sizes.mean:
        raise InputError("flows of 0 bytes offer no load; give a larger `size`")
    weights = pairs.weights
    senders = weights.sum()  # the busiest one offers `rate`
    gap = sizes.mean / (rate * senders) * PS_PER_S
    span = rounds * sizes.mean / rate * PS_PER_S if duration is None else to_ps(duration, "duration")
    work.expect(math.ceil(min(span / gap, 2**62)), "the traffic")
    if clock is not None:
        times, pair = _bernoulli(pairs.src, weights / senders / gap, span, to_ps(clock, "clock"), rng)
    else:
        if duration is None:
            times = np.cumsum(rng.exponential(gap, round(rounds * senders)))
            span = times[-1]
        else:
            times = np.sort(rng.random(rng.poisson(span / gap))) * span
        pair = rng.choice(len(weights), len(times), p=weights / senders)
    if span > MAX_TIME_PS:
        raise past_the_clock("the last arrival")
    count = len(times)
    if not count:
        work.annotations.note("No flow arrived within the traffic's `duration`; make it longer, or the load higher.")
    dst = pairs.dst[pair] if pairs.odds is None else rng.choice(pairs.dst, count, p=pairs.odds)
    columns: dict[str, Any] = {
        "src": pairs.src[pair],
        "dst": dst,
        "amount": sizes.draw(rng, count),
        "loopback": pairs.loopback,
    }
    start = work.step_start
    if start is None:
        # When the step will start is not known yet, so each flow waits out its own time from then.
        waits = work.append(count, kind=WAIT, amount=nearest(times))
        return work.append(count, waits, **columns), float(span) / 1000
    return work.append(count, at=start + nearest(times), **columns), float(span) / 1000


def _bernoulli(src: Array, rates: Array, span: float, tick: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """The times of the arrivals, in order, and the pair of each. `rates` is by pair, in flows per picosecond."""
    if not tick:
        raise InputError("`clock` must be a picosecond or more")
    if span > MAX_TIME_PS:
        raise past_the_clock("the last arrival")
    ticks, order = math.ceil(span / tick), np.argsort(src, kind="stable")
    times, pairs = [], []
    for own in np.split(order, np.flatnonzero(np.diff(src[order])) + 1):  # the pairs of each sender
        chance = rates[own].sum() * tick
        if chance > 1 + 1e-9:
            raise InputError(
                f"the load needs {chance:.3g} flows at each tick, but a rank starts only one; shorten the clock"
            )
        count = rng.binomial(ticks, min(chance, 1))
        times.append(rng.choice(ticks, count, replace=False) * tick)
        pairs.append(rng.choice(own, count, p=rates[own] / rates[own].sum()))
    by_time = np.argsort(np.concatenate(times), kind="stable")
    return np.concatenate(times)[by_time], np.concatenate(pairs)[by_time]
