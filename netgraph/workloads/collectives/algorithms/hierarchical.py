"""The `hierarchical` algorithm: one level at a time, along each axis of a grid or in servers and then across."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import InputError, check_count, check_flag, listed, shown
from netgraph.ops.columns import NONE
from netgraph.text import counted
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.layout import grid_of
from netgraph.workloads.collectives.algorithm import Algorithm, add_algorithm
from netgraph.workloads.collectives.algorithms.ring import PASSES, ring_directions, ring_passes
from netgraph.workloads.collectives.algorithms.tree import pipeline
from netgraph.workloads.collectives.schedule import Schedule

_ADVICE = "give `shape`, the number of ranks at each level, or use another algorithm"


def hierarchical(
    schedule: Schedule, *, shape: Sequence[int] | None = None, bidirectional: bool = False, chunks: int | None = None
) -> None:
    """Rings along each axis of a grid, or within servers and then along rails. Each level handles less data.

    Parameters
    ----------
    shape : list of int, optional
        The number of ranks at each level, innermost first, such as [8, 4]. Without it the ranks must fill whole rows
        and columns of a grid, or be spread equally over servers or switches.
    bidirectional : bool
        Half the data goes each way round each ring.
    chunks : int, optional
        The pieces that a broadcast or reduce is cut into. By default as for `ring`.
    """
    kind = schedule.kind
    levels = _found_levels(*schedule.placement()) if shape is None else _given_levels(shape, schedule.ranks)
    levels = levels.reshape([size for size in levels.shape if size > 1] or [1])
    if check_flag("bidirectional", bidirectional) and kind not in PASSES:
        raise InputError(f"`bidirectional` does not apply to a hierarchical {kind}")
    if chunks is not None and kind not in ("broadcast", "reduce"):
        raise InputError(f"`chunks` does not apply to a hierarchical {kind}")
    if kind in PASSES:
        _rings(schedule, levels, bidirectional)
    elif kind == "all_to_all":
        _all_to_all(schedule, levels)
    else:
        pipeline(schedule, _chains(levels, schedule.root, 1 if kind == "broadcast" else -1)[None], chunks)


def _given_levels(shape: object, count: int) -> Array:
    if not isinstance(shape, list | tuple) or not 0 < len(shape) <= 30:
        raise InputError(f"shape must list the number of ranks at each level, such as [8, 4], not {shown(shape)}")
    sizes = [check_count("each level of shape", size) for size in shape]
    if math.prod(sizes) != count:
        raise InputError(f"shape {sizes} holds {counted(math.prod(sizes), 'rank')}, but the group has {count}")
    return np.arange(count).reshape(sizes, order="F")


def _found_levels(fabric: Fabric, members: Array) -> Array:
    """The ranks in an array with an axis per level, innermost first."""
    if len(members) == 1:
        return np.zeros(1, np.int64)
    nodes = [fabric.graph.nodes[fabric.labels[node]] for node in members]
    if all("server" in node for node in nodes):
        return _by_server([node["server"] for node in nodes], members, "server")
    grid = grid_of(fabric)
    if grid and (grid.position[members, 0] >= 0).all():
        places = [np.unique(axis, return_inverse=True)[1] for axis in grid.position[members].T]
        shape = [int(place.max()) + 1 for place in places]
        if math.prod(shape) != len(members):
            raise InputError(
                f"the hierarchical algorithm needs whole rows and columns, but {len(members)} ranks do not fill "
                f"the {' x '.join(map(str, shape))} that they span; {_ADVICE}, such as synthesized"
            )
        levels = np.empty(shape, np.int64)
        levels[tuple(places)] = np.arange(len(members))
        return levels
    switches = _home_switches(fabric)
    if (switches[members] == NONE).any() or len(set(switches[fabric.ranks].tolist())) == 1:
        raise InputError(f"the hierarchical algorithm finds neither a grid nor servers in this topology; {_ADVICE}")
    return _by_server(switches[members].tolist(), members, "switch")


def _home_switches(fabric: Fabric) -> Array:
    """By node, the switch at the end of its fastest link to one."""
    links = np.flatnonzero(fabric.kinds[fabric.link_dst] == "switch")
    links = links[np.lexsort((-(fabric.bandwidth * fabric.lanes)[links], fabric.link_src[links]))]
    nodes, fastest = np.unique(fabric.link_src[links], return_index=True)
    switches = np.full(len(fabric.labels), NONE)
    switches[nodes] = fabric.link_dst[links[fastest]]
    return switches


def _by_server(servers: list[Hashable], members: Array, what: str) -> Array:
    """Within a server ranks go by node id, so that the rings across servers keep to their rails."""
    counts = Counter(servers)
    if len(set(counts.values())) > 1:
        raise InputError(
            f"the hierarchical algorithm needs as many ranks on each {what}, but they have "
            f"{listed(counts.values())}; {_ADVICE}"
        )
    number = {server: place for place, server in enumerate(counts)}
    return np.lexsort((members, np.array([number[server] for server in servers]))).reshape(len(counts), -1).T


def _along(array: Array, axis: int) -> Array:
    return np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis])


def _rings(schedule: Schedule, levels: Array, bidirectional: bool) -> None:
    """Reduce-scatter from the innermost level outwards, and all-gather back in. Each level handles less data."""
    directions, last = 2 if bidirectional else 1, levels.ndim - 1
    schedule.order, schedule.chunks = levels.ravel(), levels.size * directions
    place = np.arange(levels.size).reshape(levels.shape)
    reduces = PASSES[schedule.kind]
    outwards = [(axis, reduces[:1]) for axis in range(last) if reduces[0]]
    inwards = [(axis, reduces[-1:]) for axis in reversed(range(last)) if not reduces[-1]]
    phases = [*outwards, (last, reduces), *inwards]
    ready = schedule.entries.copy()
    for phase, (axis, reduces) in enumerate(phases, 1):
        members, share = _along(levels, axis), math.prod(levels.shape[axis + 1 :])
        first = _along(place, axis) // share * share * directions
        orders = ring_directions(np.arange(levels.shape[axis])[None], bidirectional)
        done = ring_passes(schedule, members, first, share * directions, reduces, ready[members], orders)
        if schedule.fluid or phase < len(phases):
            ready[members] = schedule.join(members, done)
    if schedule.fluid:
        schedule.exits = ready


def _all_to_all(schedule: Schedule, levels: Array) -> None:
    """At each level a rank sends each peer, as one message, all it holds for the ranks in line with that peer."""
    count, ready = levels.size, schedule.entries.copy()
    schedule.expect(count * count * levels.ndim // 8)  # its lists of chunks take more memory than its messages
    if count == 1:
        return
    for axis, size in enumerate(levels.shape):
        ranks = levels.reshape(-1, size, math.prod(levels.shape[axis + 1 :]))  # by inner levels, this, outer ones
        # A rank holds data from all that differ from it only in inner levels, for all that share those levels.
        shifts = np.arange(1, size)
        peers = np.stack([np.roll(ranks, -shift, axis=1) for shift in shifts])
        chunk = np.moveaxis(ranks, 0, -1)[..., None] * count + peers[:, :, :, None, None, :]
        sent = schedule.add(ranks, peers, chunk.reshape(*peers.shape, -1), after=ready[ranks])
        if axis < levels.ndim - 1:
            received = [np.roll(sent[shift - 1], shift, axis=1) for shift in shifts]
            ready[ranks] = schedule.join(ranks, np.stack([*received, ready[ranks]], axis=-1))


def _chains(levels: Array, root: int, direction: int) -> Array:
    """Each rank's parent in a tree of chains: from the root along the outermost level, and from there inwards."""
    origin = np.argwhere(levels == root)[0]
    parent = np.full(levels.shape, NONE)
    for axis, place in reversed(list(enumerate(np.indices(levels.shape)))):
        parent = np.where(place == origin[axis], parent, np.roll(levels, direction, axis=axis))
    return parent.ravel()[np.argsort(levels.ravel())]


add_algorithm(Algorithm("hierarchical", (*PASSES, "all_to_all", "broadcast", "reduce"), hierarchical))
