"""Which ranks a job runs on."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

import numpy as np

from netgraph.aliases import Nodes, Ranks
from netgraph.arrays import Array
from netgraph.errors import InputError
from netgraph.ops.annotations import Allocation
from netgraph.ops.workload import Workload
from netgraph.units import is_many
from netgraph.workloads.placement.groups import members
from netgraph.workloads.placement.orders import in_order
from netgraph.workloads.placement.servers import Grouping
from netgraph.workloads.training.layout import Layout


def candidates(
    work: Workload, placement: str | Nodes, ranks: Ranks, after: Array, seed: int, groupings: Sequence[Grouping]
) -> tuple[Array, str]:
    """The nodes that a job may take, in the order it takes them, and how many there are, worded for an error."""
    fabric = work.fabric
    if is_many(placement):
        if ranks is not None:
            raise InputError("give the list of nodes as `placement` or as `ranks`, not as both")
        return fabric.group(placement, "placement"), f"`placement` lists {len(placement):,}"
    if ranks is not None:
        pool = members(work, ranks, seed=seed, groupings=groupings)
        words = f"`ranks` lists {len(pool):,}"
    else:
        pool, words = fabric.ranks, f"the topology has {len(fabric.ranks):,}"
        if running := _concurrent_jobs(work, after):
            pool = np.setdiff1d(pool, np.concatenate([job.nodes for job in running.values()]))
            words += (
                f", and {', '.join(running)} left {len(pool):,} free "
                "(to use a job's ranks again, run `after` it or name them in `ranks`)"
            )
    return in_order(fabric, pool, cast(str, placement), seed), words


def groupings_of(tp: int, cp: int, etp: int, ep: int, fsdp_group: int | None) -> list[Grouping]:
    """The groups of neighbouring ranks, as in `Layout.groups`. They do not depend on dp."""
    return [
        Grouping("tensor", 1, tp),
        Grouping("tensor", 1, etp),
        Grouping("expert", etp, ep),
        Grouping("context", tp, cp),
        Grouping("sharding", tp, fsdp_group or 1),
    ]


def default_layout(
    layout_for: Callable[[int], Layout], groupings: Sequence[Grouping], replica: int, pp: int, intact: int, free: int
) -> Layout:
    """As many replicas as fit the `intact` ranks or, if the job does not divide by that many, the `free` ones.

    A replica has `replica` ranks in each of `pp` stages.
    """
    if intact < free:
        step = math.lcm(replica, *(grouping.span for grouping in groupings))
        with suppress(InputError):
            if dp := intact // (step * pp) * step // replica:
                return layout_for(dp)
    return layout_for(max(1, free // (replica * pp)))


def _concurrent_jobs(work: Workload, after: Array) -> dict[str, Allocation]:
    """The earlier jobs that may still run when the ops `after` finish: those whose exits they do not all follow."""
    jobs, awaited, seen = dict(work.annotations.allocations), work.compact_after, np.zeros(len(work), bool)
    frontier = np.unique(after)
    while jobs:
        frontier = frontier[(frontier >= min(job.exits.min() for job in jobs.values())) & ~seen[frontier]]
        if not len(frontier):
            break
        seen[frontier] = True
        onward = []
        for name, job in list(jobs.items()):  # step over a job rather than through it
            frontier = np.setdiff1d(frontier, job.exits)
            if seen[job.exits].all():
                onward.append(jobs.pop(name).entries)
        frontier = np.unique(np.concatenate([awaited.take(frontier).values, *onward]))
    return jobs
