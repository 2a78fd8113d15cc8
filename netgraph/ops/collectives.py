"""Which ops belong to which collective. These are labels for the trace and its notes, kept as ranges of op ids."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array
from netgraph.ops.columns import NONE


class OrderedRings(NamedTuple):
    """Rings that run `in_order` although the user did not ask for it."""

    nodes: Array  # a row for each group
    rounds: int


@dataclass(frozen=True, eq=False)
class CollectiveCall:
    """One collective in each of several groups. Its ops are consecutive, and fall into ranges of one group each."""

    kind: str
    ranks: int  # in each group
    algorithms: list[str]  # by group
    sizes: list[int]  # by group
    range_ends: Array  # counted from its first op
    range_groups: Array  # NONE for ops that only join others
    ordered_rings: OrderedRings | None = None


class CollectiveCopies(NamedTuple):
    """Where the copies of a call lie in a workload or a block."""

    call: CollectiveCall
    first_op: Array  # by copy
    repeats: int = 1  # how many in a row each copy stands for, if it is folded
    layer: int = NONE
    microbatch: int | Array = NONE  # for all copies, or for each

    def shifted(self, shifts: int | Array) -> CollectiveCopies:
        """The copies once more for each of `shifts`, that many ops further on."""
        return self._replace(first_op=np.add.outer(shifts, self.first_op).ravel())

    def renumbered(self, first: Array, last: Array) -> CollectiveCopies:
        """Once op i has become the ops from `first[i]` to `last[i]`. All the copies must have grown alike."""
        start = self.first_op[0]
        range_ends = last[start + self.call.range_ends - 1] + 1 - first[start]
        return self._replace(call=replace(self.call, range_ends=range_ends), first_op=first[self.first_op])
