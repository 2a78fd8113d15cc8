"""The trace's table of collectives, and the flows' `collective_id`, from a workload's labels.

Collectives are numbered in the order of their ops, and those that were added together in the order of their groups.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, blocks, offsets_of, ranges
from netgraph.ops.collectives import CollectiveCopies
from netgraph.ops.columns import NONE


class CollectiveIndex(NamedTuple):
    """The collectives of a run. The ops from `starts[i]` up to the next start belong to `owners[i]`, or to NONE."""

    starts: Array
    owners: Array
    names: list[str]
    columns: dict[str, Array]  # by collective; `kind` and `algorithm` are numbers into `names`


def index_collectives(labels: Sequence[CollectiveCopies]) -> CollectiveIndex:
    """`labels` are those of `Annotations.collectives`, and there is at least one."""
    calls = {call: number for number, call in enumerate(dict.fromkeys(label.call for label in labels))}
    texts = dict.fromkeys(text for call in calls for text in (call.kind, *call.algorithms))
    names = {text: number for number, text in enumerate(texts)}

    # By copy of a call, in the order of their ops.
    first_op = np.concatenate([label.first_op for label in labels])
    order = np.argsort(first_op)
    label_of = np.repeat(np.arange(len(labels)), [len(label.first_op) for label in labels])[order]
    first_op, call_of = first_op[order], np.array([calls[label.call] for label in labels])[label_of]
    of_copies = {
        "kind": np.array([names[call.kind] for call in calls])[call_of],
        "ranks": np.array([call.ranks for call in calls])[call_of],
        "repeats": np.array([label.repeats for label in labels])[label_of],
        "layer": np.array([label.layer for label in labels])[label_of],
        "microbatch": np.concatenate([np.full(len(label.first_op), label.microbatch) for label in labels])[order],
    }

    def for_each_copy(by_call: Sequence[Sequence[int] | Array]) -> tuple[Array, Array]:
        """The list of each copy's call, end to end, and the lengths of those lists."""
        lengths = np.array([len(values) for values in by_call])
        return np.concatenate(by_call)[ranges(offsets_of(lengths)[call_of], lengths[call_of])], lengths[call_of]

    sizes, groups = for_each_copy([call.sizes for call in calls])
    columns = {name: np.repeat(values.astype(np.int32), groups) for name, values in of_copies.items()}
    columns["size"] = sizes
    columns["algorithm"], _ = for_each_copy([[names[name] for name in call.algorithms] for call in calls])

    # Each copy's ranges, and then one that lasts until the next copy.
    starts, counts = for_each_copy([np.append(0, call.range_ends) for call in calls])
    group, _ = for_each_copy([np.append(call.range_groups, NONE) for call in calls])
    starts += np.repeat(first_op, counts)
    owners = np.where(group == NONE, NONE, np.repeat(offsets_of(groups)[:-1], counts) + group)
    return CollectiveIndex(np.append(0, starts), np.append(NONE, owners).astype(np.int32), list(names), columns)


def collective_ids(index: CollectiveIndex, ops: Array) -> Array:
    """The collective of each op, or NONE. The op ids must not decrease."""
    if not len(ops):
        return np.empty(0, np.int32)
    low, high = np.searchsorted(index.starts, [ops[0], ops[-1]], "right")
    cuts = np.searchsorted(ops, index.starts[low:high])
    return np.repeat(index.owners[low - 1 : high], np.diff(cuts, prepend=0, append=len(ops)))


def steps_and_times(
    index: CollectiveIndex,
    steps: Array,
    op_ids: Callable[[Array], Array],
    row_times: Callable[[slice], tuple[Array, Array, Array]],
) -> tuple[Array, Array, Array]:
    """By collective: its step, when its first op was ready, and when its last one finished.

    The other arguments describe the rows of a plan: their steps, their op ids, and their ready, start and finish.
    """
    count = len(index.columns["size"]) + 1  # the last takes the ops of NONE
    step, ready, finish = np.zeros(count, np.int32), np.full(count, np.iinfo(np.int64).max), np.zeros(count, np.int64)
    for rows in blocks(len(steps)):
        ids = collective_ids(index, op_ids(np.arange(rows.start, rows.stop)))
        firsts = np.append(0, np.flatnonzero(ids[1:] != ids[:-1]) + 1)
        row_ready, _, row_finish = row_times(rows)
        step[ids[firsts]] = steps[rows][firsts]
        np.minimum.at(ready, ids[firsts], np.minimum.reduceat(row_ready, firsts))
        np.maximum.at(finish, ids[firsts], np.maximum.reduceat(row_finish, firsts))
    return step[:-1], ready[:-1], finish[:-1]
