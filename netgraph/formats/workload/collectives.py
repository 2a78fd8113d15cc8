"""What the readers of whole jobs share: placing ranks, choosing algorithms, and building each collective once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netgraph.aliases import Ranks
from netgraph.arrays import Array
from netgraph.errors import InputError, check_choice
from netgraph.ops.block import OpBlock
from netgraph.ops.columns import WAIT
from netgraph.ops.workload import Workload
from netgraph.registry import is_spec_by_key
from netgraph.units import is_many
from netgraph.workloads.collectives.algorithm import Algorithm, CollectiveRequest
from netgraph.workloads.collectives.choice import AlgorithmSpec, choose, parse_algorithm
from netgraph.workloads.collectives.dispatch import add_collective, is_fluid
from netgraph.workloads.collectives.labels import label_collective
from netgraph.workloads.collectives.schedule import KINDS
from netgraph.workloads.placement.groups import members
from netgraph.workloads.placement.servers import Grouping, by_servers


def placement(work: Workload, ranks: Ranks, count: int, path: Path, groupings: Sequence[Grouping] = ()) -> Array:
    """The node of each of a file's `count` ranks: the first of `ranks`, or of the topology's.

    Unless they are listed, they are chosen so as to keep a job's `groupings` inside servers.
    """
    nodes = members(work, ranks, groupings=groupings)
    if len(nodes) < count:
        has = "the topology has" if ranks is None else "`ranks` lists"
        raise InputError(f"{path} is for {count:,} ranks, but {has} only {len(nodes):,}")
    if groupings and not is_many(ranks):
        nodes = by_servers(work.fabric, nodes, count, groupings).nodes
    return nodes[:count]


class Collectives:
    """Builds a file's collectives with the user's `algorithm`: one for all kinds, or a mapping by kind."""

    def __init__(self, work: Workload, algorithm: AlgorithmSpec, detail: str | None) -> None:
        self.work, self.fluid = work, is_fluid(detail)
        self._general: Algorithm | None = None  # the one algorithm given for all kinds
        self._used: set[str] = set()
        # Each is looked up once, as it may be a file.
        self._chosen: dict[str, tuple[Algorithm, dict[str, Any]]] = {}
        if is_spec_by_key(algorithm):
            self._chosen = {check_choice("collective", k, KINDS): parse_algorithm(one) for k, one in algorithm.items()}
        elif algorithm is not None:
            self._general, options = parse_algorithm(algorithm)
            self._chosen = dict.fromkeys(self._general.kinds, (self._general, options))

    def algorithm(self, kind: str) -> tuple[Algorithm, dict[str, Any]]:
        if kind not in self._chosen:
            self._chosen[kind] = choose(self.work.fabric, kind, None, in_job=True)
        return self._chosen[kind]

    def block(
        self, kind: str, groups: Array, size: int | Array, *, tail: int = 0, at_once: bool = False, **options: Any
    ) -> OpBlock:
        """One collective in each row of `groups`, with `tail` picoseconds added after it.

        Each member has an input and an output. `at_once` says that no member has anything to wait for, which some
        algorithms take into account.
        """
        self._used.add(kind)
        draft, (algorithm, given) = self.work.draft(), self.algorithm(kind)
        entries = draft.append(groups.shape, kind=WAIT, src=groups)
        request = CollectiveRequest(draft, kind, groups, size, None if at_once else entries, self.fluid)
        exits = add_collective(request, algorithm, **given | options)
        # The tail lengthens the waits that end the collective, so these must be its own, with no op after them.
        ends, which = np.unique(exits.ravel(), return_inverse=True)
        are_waits = (draft.column("kind")[ends] == WAIT).all() and ends[0] >= groups.size
        if not are_waits or (tail and np.isin(draft.after.values, ends).any()):
            ends = draft.append(len(ends), ends, kind=WAIT, src=draft.column("src")[ends])
            label_collective(request, algorithm.name, groups.size, ends[which].reshape(groups.shape))
        block = OpBlock.record(draft, groups.size, ends[which])
        block.columns["amount"][ends - groups.size] += tail
        return block

    def check_algorithm(self, path: Path) -> None:
        """Once all are built: say which kinds the one `algorithm` could not do, or refuse it if it did none."""
        if self._general is None or self._used <= set(self._general.kinds):
            return
        name, others = self._general.name, sorted(self._used - set(self._general.kinds))
        if len(others) == len(self._used):
            raise InputError(f"{path}: the algorithm {name} does none of the file's collectives ({', '.join(others)})")
        self.work.annotations.note(
            f"{path.name}: {name} has no {' or '.join(others)}, which ran with the default algorithm; "
            f"choose by kind, as in `algorithm: {{{others[0]}: NAME}}`."
        )
