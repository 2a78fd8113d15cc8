"""Labelling a collective's ops, so that the trace has a row for it."""

import numpy as np

from netgraph.arrays import Array
from netgraph.ops.collectives import CollectiveCall, CollectiveCopies, OrderedRings
from netgraph.ops.columns import NONE
from netgraph.workloads.collectives.algorithm import CollectiveRequest


def label_collective(
    request: CollectiveRequest,
    algorithm: str | list[str],
    first_op: int,
    exits: Array | None = None,
    rings: OrderedRings | None = None,
) -> None:
    """Label the ops from `first_op` on as the request's. Several groups need their `exits`.

    If they are labelled already, as when an algorithm says what it picked for each group, the names and rings are kept.
    """
    work, (count, ranks) = request.work, np.shape(request.groups)
    labels, algorithms = work.annotations.collectives, [algorithm] * count if isinstance(algorithm, str) else algorithm
    if labels and labels[-1].first_op[0] >= first_op:
        earlier = labels.pop().call
        algorithms, rings = earlier.algorithms, earlier.ordered_rings
    if count == 1:
        ends, groups = np.array([len(work) - first_op]), np.zeros(1, np.int32)
    else:
        assert exits is not None
        ends, groups = _ranges_by_group(request, first_op, exits)
    call = CollectiveCall(request.kind, ranks, algorithms, _sizes(request.size, count, ranks), ends, groups, rings)
    labels.append(CollectiveCopies(call, np.array([first_op])))


def _sizes(size: int | Array, groups: int, ranks: int) -> list[int]:
    """By group. Of an uneven all-to-all, the mean that a rank sends."""
    if not np.ndim(size):
        return [int(size)] * groups
    return np.broadcast_to(np.sum(size, axis=(-2, -1)) // ranks, groups).tolist()


def _ranges_by_group(request: CollectiveRequest, first_op: int, exits: Array) -> tuple[Array, Array]:
    """Groups share no node, so an op belongs to the group of its node. An exit may have no node."""
    work, rows = request.work, np.arange(len(request.groups))[:, None]
    group_of_node = np.full(len(work.fabric.labels) + 1, NONE, np.int32)  # so that index NONE gives NONE
    group_of_node[request.groups] = rows
    group = group_of_node[work.column("src", first_op)]
    group[exits - first_op] = rows
    ends = np.append(np.flatnonzero(group[1:] != group[:-1]) + 1, len(group)).astype(np.int32)
    return ends, group[ends - 1]
