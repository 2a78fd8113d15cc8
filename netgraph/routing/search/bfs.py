"""Which nodes reach each of many targets, hop by hop: a bit-parallel breadth-first search."""

from collections.abc import Iterator

import numpy as np

from netgraph.arrays import Array, Ragged, blocks, offsets_of

_WORDS_AT_ONCE = 2**19


def adjacency(size: int, tails: Array, heads: Array) -> Ragged:
    """The heads of each node's arcs. `tails` must be in order."""
    return Ragged(offsets_of(np.bincount(tails, minlength=size)), heads)


def batches(arcs: Ragged, targets: int) -> Iterator[slice]:
    """As many targets at a time as `frontiers` can keep in cache."""
    return blocks(targets, 64 * max(1, _WORDS_AT_ONCE // (len(arcs.values) + arcs.rows + 1)))


def frontiers(arcs: Ragged, targets: Array) -> Iterator[Array]:
    """Breadth first, with a bit for each target, so that one pass over the arcs serves 64 searches.

    Yields one array for 0, 1, 2... hops. Bit i of a node's words says that target i is exactly that far from it.
    """
    bit, leaving = np.arange(len(targets)), np.flatnonzero(arcs.counts)
    frontier = np.zeros((bit[-1] // 64 + 1, arcs.rows), "<u8")
    np.bitwise_or.at(frontier, (bit // 64, targets), np.uint64(1) << (bit % 64).astype(np.uint64))
    unseen = ~frontier
    while frontier.any():
        yield frontier
        reached = np.bitwise_or.reduceat(frontier.take(arcs.values, axis=1), arcs.offsets[leaving], axis=1)
        frontier = np.zeros_like(frontier)
        frontier[:, leaving] = reached
        frontier &= unseen
        unseen ^= frontier


def unpacked(words: Array, count: int) -> Array:
    """The bits of `frontiers` as a table by node and target."""
    return np.unpackbits(words.T.copy().view(np.uint8), axis=1, count=count, bitorder="little")
