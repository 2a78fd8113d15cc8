"""Reading and writing memories, and how full they get."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netgraph.aliases import Node, Ranks
from netgraph.arrays import Array
from netgraph.errors import InputError, RoutingError, context, listed
from netgraph.ops.columns import NONE
from netgraph.ops.handle import Handle
from netgraph.ops.workload import After, Workload
from netgraph.text import counted
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.topologies.search import nearest_source
from netgraph.units import Quantity, to_array, to_bytes
from netgraph.workloads.memory_levels import track_levels
from netgraph.workloads.placement.groups import entry_ops, members
from netgraph.workloads.steps import STEPS


def tensor_size(shape: Sequence[int], bits: int = 16) -> int:
    """The bytes of a tensor. In a scenario write `size: {shape: [8, 4096], bits: 16}`.

    Parameters
    ----------
    shape : sequence of int
        Elements along each axis.
    bits : int
        Bits in each element. The total is rounded up to whole bytes.

    Examples
    --------
    >>> ng.workloads.tensor_size((8, 1000), bits=4)
    4000
    """
    return to_bytes({"shape": list(shape) if hasattr(shape, "__iter__") else [shape], "bits": bits})


@STEPS.register
def memory_read(
    work: Workload,
    size: Quantity | list[Quantity],
    *,
    ranks: Ranks = None,
    memory: Node | None = None,
    name: str | None = None,
    at: Quantity = 0,
    after: After = None,
    weight: float | None = None,
    priority: int | None = None,
) -> Handle:
    """Each rank reads from a memory node, all at once.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    size : int, str or list
        The bytes of each rank, or text with a unit; or a list with a size for each.
    ranks : list of nodes or mapping, optional
        Those that read, or a choice such as `{stage: 0, stages: 4}`. By default all the compute nodes. They start
        together, in this order.
    memory : node, optional
        By default the one that the rank's `memory` attribute names, else the nearest.
    name : str, optional
        The step's name.
    at : float or str
        The earliest start: seconds, or text with a unit.
    after : int, Handle or list, optional
        The ops or handles that must finish first. In a scenario, the names of steps.
    weight, priority : optional
        Under `fair`, the share and the precedence of all its transfers, as for `Workload.send`.

    Returns
    -------
    Handle
        When each rank has finished, for a later step's `after`.

    Examples
    --------
    Four ranks share the link of one memory.

    >>> work = ng.Workload(ng.topologies.with_memories(ng.topologies.ring(4), [0], bandwidth="1 GB/s"))
    >>> handle = ng.workloads.memory_read(work, "1 MB")
    >>> ng.simulate(work).makespan
    0.004
    """
    return _access(work, "memory_read", size, ranks, memory, after, name=name, at=at, weight=weight, priority=priority)


@STEPS.register
def memory_write(
    work: Workload,
    size: Quantity | list[Quantity],
    *,
    ranks: Ranks = None,
    memory: Node | None = None,
    name: str | None = None,
    at: Quantity = 0,
    after: After = None,
    weight: float | None = None,
    priority: int | None = None,
) -> Handle:
    """Each rank writes to a memory node, all at once.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    size : int, str or list
        The bytes of each rank, or text with a unit; or a list with a size for each.
    ranks : list of nodes or mapping, optional
        Those that write, or a choice such as `{stage: 0, stages: 4}`. By default all the compute nodes. They start
        together, in this order.
    memory : node, optional
        By default the one that the rank's `memory` attribute names, else the nearest.
    name : str, optional
        The step's name.
    at : float or str
        The earliest start: seconds, or text with a unit.
    after : int, Handle or list, optional
        The ops or handles that must finish first. In a scenario, the names of steps.
    weight, priority : optional
        Under `fair`, the share and the precedence of all its transfers, as for `Workload.send`.

    Returns
    -------
    Handle
        When each rank has finished, for a later step's `after`.

    Examples
    --------
    Four ranks share the link of one memory.

    >>> work = ng.Workload(ng.topologies.with_memories(ng.topologies.ring(4), [0], bandwidth="1 GB/s"))
    >>> handle = ng.workloads.memory_write(work, "1 MB")
    >>> ng.simulate(work).makespan
    0.004
    """
    return _access(work, "memory_write", size, ranks, memory, after, name=name, at=at, weight=weight, priority=priority)


def _access(work: Workload, kind: str, size: Any, ranks: Any, memory: Any, after: Any, **step: Any) -> Handle:
    nodes, amount, writes = members(work, ranks), to_array(to_bytes, size, "size"), kind == "memory_write"
    if amount.ndim and len(amount) != len(nodes):
        raise InputError(
            f"size lists {counted(len(amount), 'size')} for {counted(len(nodes), 'rank')}; give one, or one for each"
        )
    memories = memories_of(work, nodes, memory, writes)
    src, dst = (nodes, memories) if writes else (memories, nodes)
    with work.step(default=kind, **step):
        ops = work.append(len(nodes), entry_ops(work, nodes, after), src=src, dst=dst, amount=amount)
        track_levels(work, ops, memories, np.broadcast_to(amount, ops.shape) * (1 if writes else -1))
        return Handle(work, nodes, ops)


def memories_of(work: Workload, nodes: Array, memory: Node | None, writes: bool) -> Array:
    """The memory that each node uses: the one named, else that of its `memory` attribute, else the nearest."""
    fabric = work.fabric
    if not (fabric.kinds == "memory").any():
        raise InputError(
            "the topology has no memory nodes; give a wafer `edge_memory_bandwidth`, use `with_memories`, "
            "or add nodes whose `kind` is memory"
        )
    if memory is not None:
        return np.full(len(nodes), _memory(fabric, memory), np.int32)
    found = np.full(len(nodes), NONE, np.int32)
    for place, node in enumerate(nodes.tolist()):
        if (own := fabric.graph.nodes[fabric.labels[node]].get("memory")) is not None:
            with context(f"the `memory` of node {fabric.names[node]}"):
                found[place] = _memory(fabric, own)
    lost = (found != NONE) & (np.diff(fabric.out_links)[found] == 0) & ~np.isin(found, fabric.link_dst)
    if lost.any():
        cut_off = listed(dict.fromkeys(fabric.names[node] for node in found[lost]), 3)
        work.annotations.note(f"The ranks whose own memory is dead or cut off ({cut_off}) use the nearest instead.")
    if (missing := (found == NONE) | lost).any():
        found[missing] = _nearest(fabric, writes)[nodes[missing]]
    if (found == NONE).any():
        name = fabric.names[nodes[found == NONE][0]]
        raise RoutingError(f"node {name} has no path {'to' if writes else 'from'} a live memory")
    return found


def _memory(fabric: Fabric, label: Node) -> int:
    node = fabric.node(label)
    if fabric.kinds[node] != "memory":
        memories = listed(fabric.names[other] for other in np.flatnonzero(fabric.kinds == "memory"))
        raise InputError(f"{fabric.names[node]} is a {fabric.kinds[node]} node; the memories are {memories}")
    return node


@per_fabric
def _nearest(fabric: Fabric, writes: bool) -> Array:
    """By node, the memory at the fewest hops; of several, that with the least latency and then the lowest id."""
    return nearest_source(fabric, np.flatnonzero(fabric.kinds == "memory"), reverse=writes, by_latency=True)
