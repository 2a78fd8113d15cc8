"""The `tree` algorithm, and the pipelining of chunks along any tree."""

import math

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import check_count
from netgraph.ops.columns import NONE
from netgraph.workloads.collectives.algorithm import Algorithm, add_algorithm
from netgraph.workloads.collectives.schedule import MAX_CHUNKS, Schedule

_MOST_DEFAULT_CHUNKS = 512
_BYTES_IN_FLIGHT = 100_000  # on a typical link: 100 GB/s for 1 us


def tree(schedule: Schedule, *, chunks: int | None = None) -> None:
    """Two binary trees, each carrying half the data in a pipeline of chunks.

    Parameters
    ----------
    chunks : int, optional
        The pieces that each tree's half is cut into. By default the best number for links of 100 GB/s and 1 us, up
        to 512.

    References
    ----------
    Sanders, Speck and Träff, "Two-tree algorithms for full bandwidth broadcast, reduction and scan" (2009).
    """
    count = schedule.ranks
    if schedule.kind in ("broadcast", "reduce"):
        # The root feeds two trees over the other ranks.
        ranks = (schedule.root + np.arange(count)) % count
        places = np.pad(_two_orders(count - 1) + 1, ((0, 0), (1, 0)))
        parents = _relabelled(_binary_tree(count), ranks[places])
    else:
        parents = double_tree(count)
    pipeline(schedule, parents, chunks)


def double_tree(count: int) -> Array:
    """Each rank's parent in two trees, NONE at the roots. The inner ranks of one are leaves of the other."""
    return _relabelled(_binary_tree(count), _two_orders(count))


def _binary_tree(count: int) -> Array:
    """Place 0 above a balanced tree of the rest in order, whose leaves are the odd places."""
    place = np.arange(count)
    bit = place & -place
    is_right_child = ((place & (2 * bit)) > 0) | (place + bit >= count)
    return np.where(place == 0, NONE, np.where(is_right_child, place - bit, place + bit))


def _two_orders(count: int) -> Array:
    """As they are, and with odd and even places exchanged: mirrored if the count is even, else shifted."""
    place = np.arange(count)
    return np.stack([place, np.roll(place, -1) if count % 2 else place[::-1]])


def _relabelled(parent: Array, orders: Array) -> Array:
    parents = np.empty_like(orders)
    np.put_along_axis(parents, orders, np.where(parent == NONE, NONE, orders[:, parent]), axis=1)
    return parents


def pipeline(schedule: Schedule, parents: Array, chunks: int | None) -> None:
    """Reduce up each row's tree, broadcast down it, or both. Each tree has an equal share, and its own channel.

    An edge carries one chunk at a time. Otherwise, under `fair`, all its chunks would arrive together at the end.
    """
    trees, count = parents.shape
    parent = np.where(parents == NONE, NONE, parents + count * np.arange(trees)[:, None]).ravel()
    depth = _depths(parent)
    up, down, height = schedule.kind != "broadcast", schedule.kind != "reduce", int(depth.max())
    passes = 2 if up and down else 1
    if chunks is None:
        chunks = pipeline_chunks(schedule.size // trees, height * passes)
    chunks = check_count("chunks", chunks, most=MAX_CHUNKS)
    schedule.chunks = trees * chunks
    edges = np.flatnonzero(parent != NONE)  # each named by its lower end
    if not len(edges):
        return
    schedule.expect(len(edges) * chunks * passes, "use fewer ranks or `chunks`")
    children, turn = _children(parent, edges), np.arange(chunks)
    chunk = edges[:, None] // count * chunks + turn

    def add(src: Array, dst: Array, level: Array, reduce: bool, earlier: Array | None) -> Array:
        """Number the messages wave by wave, and return their ids by lower end and chunk."""
        order = np.argsort((level[:, None] + turn).ravel(), kind="stable")
        ids = np.full((len(parent) + 1, chunks), NONE)  # with a last row, so that index NONE gives NONE
        ids[edges] = len(schedule) + np.argsort(order).reshape(chunk.shape)
        awaited = [np.pad(ids[edges, :-1], ((0, 0), (1, 0)), constant_values=NONE)]
        awaited += list(ids[children[edges].T]) if reduce else [ids[parent[edges]]]
        if earlier is not None:  # a root sends a chunk back down once all its children have sent it
            awaited += list(earlier[np.where(depth[edges] == 1, children[parent[edges]].T, NONE)])
        after = np.stack(awaited, axis=-1).reshape(chunk.size, -1)[order]
        edge = order // chunks
        ends = src[edge] % count, dst[edge] % count
        schedule.add(*ends, chunk.ravel()[order], reduce=reduce, after=after, channel=edges[edge] // count)
        return ids

    reduced = add(edges, parent[edges], height - depth[edges], True, None) if up else None
    if down:
        add(parent[edges], edges, depth[edges], False, reduced)


def pipeline_chunks(size: int, stages: int) -> int:
    """The number of chunks that balances the time to fill a pipeline against the latency that each chunk pays."""
    return min(max(round(math.sqrt(max(stages - 1, 0) * size / _BYTES_IN_FLIGHT)), 1), _MOST_DEFAULT_CHUNKS)


def _depths(parent: Array) -> Array:
    depth, above = (parent != NONE).astype(np.int64), parent
    while (inner := above != NONE).any():  # each turn doubles the distance looked up
        depth, above = depth + np.where(inner, depth[above], 0), np.where(inner, above[above], NONE)
    return depth


def _children(parent: Array, edges: Array) -> Array:
    edges = edges[np.argsort(parent[edges], kind="stable")]
    sibling = np.arange(len(edges)) - np.searchsorted(parent[edges], parent[edges])
    children = np.full((len(parent), sibling.max() + 1), NONE)
    children[parent[edges], sibling] = edges
    return children


add_algorithm(Algorithm("tree", ("all_reduce", "broadcast", "reduce", "barrier"), tree))
