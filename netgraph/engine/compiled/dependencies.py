"""Who waits for each row, as the kernels need it."""

from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, blocks, offsets_of
from netgraph.engine.compiled.jit import as_ids, kernel
from netgraph.engine.plan import Plan
from netgraph.ops.repeats import RepeatedDependencies

GROUP_BITS = 3  # `first_edge` has an entry for each group of 2^3 rows


class Dependencies(NamedTuple):
    """Where ops repeat, the first three are by stored row, and list only the successors within a copy of a block."""

    first_successor: Array
    successors: Array
    first_awaited: Array
    # These are empty unless ops repeat.
    stored_row: Array  # by distinct op
    edges: Array  # the other dependencies, in order, each as the awaited row times 2^32 plus its successor
    first_edge: Array


def new_dependencies(plan: Plan) -> tuple[Dependencies, Array]:
    """Also gives the rows that wait for no other."""
    none = np.empty(0, np.uint32)
    if isinstance(plan.after, Ragged):
        offsets = as_ids(plan.after.offsets)
        return Dependencies(*_inverted(plan.after), offsets, none, np.empty(0, np.int64), none), _roots(offsets)
    assert plan.stored_rows is not None
    within, edges, roots = _split_at_copies(plan.after)
    groups = (plan.after.rows >> GROUP_BITS) + 1
    first_edge = np.empty(groups + 1, np.uint32)
    for part in blocks(groups + 1):
        first_edge[part] = np.searchsorted(edges, np.arange(part.start, part.stop) << (32 + GROUP_BITS))
    offsets, stored_rows = as_ids(plan.after.stored.offsets), as_ids(plan.stored_rows)
    return Dependencies(*_inverted(within), offsets, stored_rows, edges, first_edge), as_ids(roots)


def _split_at_copies(after: RepeatedDependencies) -> tuple[Ragged, Array, Array]:
    """What each stored row waits for within its block, the other dependencies as `edges`, and the roots."""
    stored, (first_op, first_row, inputs) = after.stored, after.repeats
    lengths, input_counts = np.diff(first_op, append=after.rows), inputs.counts
    counts, within = np.zeros(stored.rows, np.int32), [np.empty(0, np.int32)]
    edges, roots = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    stretches = np.flatnonzero(lengths)
    stretches = stretches[np.argsort(first_row[stretches], kind="stable")]
    for copies in np.split(stretches, np.flatnonzero(np.diff(first_row[stretches])) + 1):
        first, count = first_row[copies[0]], input_counts[copies[0]]
        rows = slice(first, first + lengths[copies[0]])
        own = stored.block(rows)
        if count:
            is_input = own.values < count
            counts[rows] = np.diff(offsets_of(~is_input)[own.offsets])
            within.append((own.values[~is_input] + (first - count)).astype(np.int32))
            awaited = inputs.values[inputs.offsets[copies, None] + own.values[is_input]]
            successors = first_op[copies, None] + own.owners[is_input]
        else:
            awaited, successors = own.values, first_op[copies[0]] + own.owners
        edges.append((awaited.astype(np.int64) << 32 | successors).ravel())
        roots.append((first_op[copies, None] + np.flatnonzero(own.counts == 0)).ravel())
    all_edges = np.concatenate(edges)
    all_edges.sort()
    return Ragged(offsets_of(counts), np.concatenate(within)), all_edges, np.sort(np.concatenate(roots))


def _roots(offsets: Array) -> Array:
    free = offsets[1:] == offsets[:-1]
    roots, count = np.empty(np.count_nonzero(free), np.uint32), 0
    for part in blocks(len(free)):
        found = np.flatnonzero(free[part])
        roots[count : count + len(found)], count = found + part.start, count + len(found)
    return roots


def _inverted(after: Ragged) -> tuple[Array, Array]:
    first, successors = np.zeros(after.rows + 2, np.uint32), np.empty(len(after.values), np.uint32)
    if len(successors) or not after.rows:  # the empty workload is run to compile every kernel
        _invert(as_ids(after.offsets), as_ids(after.values), first, successors)
    return first, successors


@kernel
def _invert(offsets: Array, awaited: Array, first: Array, successors: Array) -> None:
    """From what each row waits for to who waits for each row, by counting sort."""
    for row in awaited:
        first[row + 2] += 1
    for row in range(2, len(first)):
        first[row] += first[row - 1]
    for row in range(len(offsets) - 1):
        for index in range(offsets[row], offsets[row + 1]):
            successors[first[awaited[index] + 1]] = row
            first[awaited[index] + 1] += 1
