"""Synthetic traffic: a pattern of who sends to whom, as one burst or as Poisson arrivals."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from netgraph.aliases import AsGiven, Node, Nodes, Ranks
from netgraph.arrays import Array
from netgraph.errors import InputError, check_count, check_flag
from netgraph.limits import MAX_OPS
from netgraph.ops.annotations import Outcome, Summary
from netgraph.ops.workload import After, Workload
from netgraph.topologies.fabric import Fabric
from netgraph.units import (
    Quantity,
    format_ns,
    is_many,
    to_bytes,
)
from netgraph.workloads.steps import STEPS
from netgraph.workloads.traffic.arrivals import arrivals, offered
from netgraph.workloads.traffic.matrix import Matrix
from netgraph.workloads.traffic.patterns import Pairs, pattern_of
from netgraph.workloads.traffic.sizes import Sizes, SizeSpec, sizes_of

_STEADY_FLOWS = 50  # for each rank; with fewer, a link may be busy by chance


@STEPS.register
def traffic(
    work: Workload,
    pattern: AsGiven[str | Matrix | None] = None,
    size: SizeSpec | None = None,
    *,
    flows: int | None = None,
    load: Quantity | None = None,
    duration: Quantity | None = None,
    exact: bool = False,
    ranks: Ranks = None,
    shape: Sequence[int] | None = None,
    dst: Node | None = None,
    hotspots: Nodes | None = None,
    fraction: float | None = None,
    matrix: Matrix | None = None,
    seed: int = 0,
    name: str | None = None,
    at: Quantity = 0,
    after: After = None,
    all_axes: bool = False,
    loopback: bool = False,
    clock: Quantity | None = None,
    weight: float | None = None,
    priority: int | None = None,
) -> Array:
    """Add synthetic flows in a pattern, as one burst or as Poisson arrivals at a load.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    pattern : str, optional
        Who sends to whom: uniform (the default), transpose, bit_complement, bit_reverse, shuffle, tornado,
        neighbour, permutation, hotspot, incast or matrix. docs/guides/traffic.md defines each.
    size : int, str, list or mapping, optional
        The bytes of each flow, or text with a unit; 1 MB by default. Sizes are drawn from a list, or from a
        distribution such as `{kind: exponential, mean: 1 MB}`.
    flows : int, optional
        The flows from each rank: 1 by default in a burst, and on average 100 with a `load`.
    load : float or str, optional
        What each rank offers: a fraction of a link's bandwidth (0.3 or "30%"), or a rate ("10 GB/s"). Flows then
        arrive as a Poisson process from the step's start. Without it they all start at once. The link is the median,
        by bandwidth x lanes, of those that leave the ranks; of two middle ones, the slower. With a matrix, the
        busiest rank offers this load. If the step runs alone and is more than a quarter past saturation, a note says
        so.
    duration : float or str, optional
        For how long flows arrive, in place of `flows`: seconds, or text with a unit.
    exact : bool
        In a burst, split each flow over all the destinations that it might have drawn.
    ranks : list or mapping, optional
        The nodes that take part, or a choice such as `{count: 8}`. By default all the ranks.
    shape : sequence of int, optional
        The grid on which a pattern lays the ranks out, x first. By default it is the box that their coords or their
        routers' coords fill, or else a line in rank order.
    dst : node, optional
        The destination of incast or hotspot, which may be a memory. By default the first rank.
    hotspots : list, optional
        Several destinations for hotspot, in place of `dst`.
    fraction : float, optional
        The share of flows that go to the hotspots; 0.25 by default.
    matrix : array_like or path, optional
        The bytes from each rank (row) to each rank (column). A file has rows with no header, delimited as in any
        table. With `size` the entries multiply it, and with `load` they are relative rates.
    seed : int
        The seed of the draws.
    name : str, optional
        The step's name.
    at : float or str
        The earliest start: seconds, or text with a unit.
    after : int, Handle or list, optional
        The ops or handles that must finish first. In a scenario, the names of steps.
    all_axes : bool
        Whether tornado and neighbour move along every axis, and not along x alone.
    loopback : bool
        Whether a flow from a rank to itself goes out to its router or switch and back. Otherwise it takes no time. A
        grid without terminals has no such path.
    clock : float or str, optional
        With `load`, the period of a clock: at each tick, each rank starts a flow or does not (Bernoulli arrivals).
    weight, priority : optional
        Under `fair`, the share and the precedence of all its transfers, as for `Workload.send`.

    Returns
    -------
    array of int
        The flows' op ids.

    Notes
    -----
    On a grid with terminals, the fixed patterns pair the routers by their coords. Each router's nth rank sends to the
    other router's nth rank.

    Dead ranks keep their places in the fixed patterns and the matrix. Their flows are left out, with a note, and no
    other flow moves. The random patterns use only live ranks.

    References
    ----------
    W. J. Dally and B. Towles, Principles and Practices of Interconnection Networks, section 3.2.

    Examples
    --------
    Tornado on a ring of 5 sends two steps along, so two flows share each link.

    >>> work = ng.Workload(ng.topologies.ring(5, bandwidth="1 GB/s", latency=0))
    >>> len(ng.workloads.traffic(work, "tornado", "1 MB"))
    5
    >>> ng.simulate(work, sharing="fair").makespan
    0.002
    """
    if load is None and duration is not None:
        raise InputError("`duration` is for Poisson arrivals, so it needs a `load`")
    if load is None and clock is not None:
        raise InputError("`clock` is for Bernoulli arrivals, so it needs a `load`")
    if flows is not None and duration is not None:
        raise InputError("give `flows` or `duration`, not both: at a given load, either settles the other")
    if check_flag("exact", exact) and load is not None:
        raise InputError("`exact` is for a burst, so it cannot go with `load`")
    if flows is None:
        flows = 1 if load is None else 100
    rounds = check_count("flows", flows, most=MAX_OPS)
    rng = np.random.default_rng(check_count("seed", seed, 0))
    is_matrix = matrix is not None or is_many(pattern)
    in_bytes = is_matrix and size is None and load is None  # its entries are the sizes
    kind, ranks_in_all, pairs = pattern_of(
        work,
        rng,
        in_bytes,
        pattern=pattern,
        ranks=ranks,
        shape=shape,
        dst=dst,
        hotspots=hotspots,
        fraction=fraction,
        matrix=matrix,
        seed=seed,
        all_axes=all_axes,
        loopback=loopback,
    )
    if size is None:
        size = 1 if in_bytes else "1 MB"
    sizes = sizes_of(size)
    facts: dict[str, Any] = {"pattern": kind, "ranks": ranks_in_all}
    with work.step(name, at=at, after=after, default="traffic", weight=weight, priority=priority) as step:
        if load is None:
            ids = _burst(work, pairs, sizes, rounds, exact, rng)
        else:
            facts |= offered(work.fabric, load)
            work.annotations.assume(partial(_offers_rate, load, facts["rate"]), "the rate that `load` stands for")
            ids, facts["duration_ns"] = arrivals(work, pairs, sizes, facts["rate"], rounds, duration, clock, rng)
            if len(ids) >= _STEADY_FLOWS * ranks_in_all:
                sent = float(work.column("amount", ids[0]).sum(dtype=float))
                reporter = partial(_note_saturation, sent, facts["duration_ns"])
                work.annotations.reporters[step, _note_saturation] = reporter
        work.annotations.describe(step, facts)
    return ids.astype(np.int64)


def _note_saturation(sent: float, offered_ns: float, outcome: Outcome, summary: Summary) -> None:
    """Note a load past saturation, if the traffic runs alone and the excess is too large to be chance."""
    is_alone = math.isclose(summary["bytes"], sent)
    if outcome.sharing.contends and is_alone and summary["resource_bound_ns"] > 1.25 * offered_ns:
        summary["notes"].append(
            f"The load is past saturation: the busiest resource needs {format_ns(summary['resource_bound_ns'])} for "
            f"what is offered in {format_ns(offered_ns)}, so flow times grow with `flows` or `duration`."
        )


def _burst(work: Workload, pairs: Pairs, sizes: Sizes, rounds: int, exact: bool, rng: np.random.Generator) -> Array:
    """Add `rounds` flows from each sender, all at once, and return their ids."""
    count = rounds * len(pairs.src)
    pieces = len(pairs.dst) if exact and pairs.odds is not None else 1
    work.expect(count * pieces, "the traffic")
    src, amount = np.tile(pairs.src, rounds), sizes.draw(rng, count)
    if pairs.amounts is not None:
        entries = np.tile(pairs.amounts, rounds)
        to_bytes(int((amount * entries.astype(float)).max()), "an entry times the size")
        amount = amount * entries if entries.dtype.kind == "i" else np.rint(amount * entries)
    append = partial(work.append, src=src, loopback=pairs.loopback)
    if pairs.odds is None:
        return append(count, dst=np.tile(pairs.dst, rounds), amount=amount)
    if not exact:
        return append(count, dst=rng.choice(pairs.dst, count, p=pairs.odds), amount=amount)
    slot = (np.arange(pieces)[:, None] + np.arange(count)) % pieces
    # Rounding the running total makes each flow's parts add up to its size.
    total = np.concatenate([[0], np.cumsum(pairs.odds)[:-1], [1]])
    parts = np.rint(total[slot + 1] * amount) - np.rint(total[slot] * amount)
    return append(slot.shape, dst=pairs.dst[slot], amount=parts).ravel()


def _offers_rate(load: Quantity, rate: float, fabric: Fabric) -> bool:
    return offered(fabric, load)["rate"] == rate
