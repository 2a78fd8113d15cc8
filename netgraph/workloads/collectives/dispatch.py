"""Adding a collective to a workload, for many groups at once: what every builder calls."""

import pickle
from typing import Any

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import check_choice, check_count
from netgraph.ops.collectives import OrderedRings
from netgraph.workloads.collectives.algorithm import Algorithm, CollectiveRequest, Exits
from netgraph.workloads.collectives.algorithms.ring import is_in_order_by_default, ring_rounds
from netgraph.workloads.collectives.cache import plan_cache
from netgraph.workloads.collectives.checker import check_schedule, chunk_moves
from netgraph.workloads.collectives.choice import AlgorithmSpec, choose
from netgraph.workloads.collectives.labels import label_collective
from netgraph.workloads.collectives.lowering import LoweredSchedule
from netgraph.workloads.collectives.schedule import Schedule

MAX_CHECKED_MOVES = 300_000  # a user's schedule that moves more chunks is checked only when they ask

Batch = tuple[LoweredSchedule, list[int]]  # a schedule, and the rows of the groups that follow it


def is_fluid(detail: str | None) -> bool:
    return detail is not None and check_choice("detail", detail, ("full", "fluid")) == "fluid"


def add_collective(request: CollectiveRequest, algorithm: AlgorithmSpec = None, **options: Any) -> Array:
    """Add a collective that is part of a job, and return the op that lets each member go on.

    The option `root` is a position in the group.
    """
    found, given = choose(request.work.fabric, request.kind, algorithm, in_job=True)
    first_op, options = len(request.work), given | options
    exits = start_collective(request, found, options)
    exits = exits() if callable(exits) else exits
    label_collective(request, found.name, first_op, exits, ordered_rings(request, found, options))
    return exits


def ordered_rings(request: CollectiveRequest, algorithm: Algorithm, options: dict[str, Any]) -> OrderedRings | None:
    if algorithm.is_one_of("ring") and ring_rounds(request) > 1 and is_in_order_by_default(request, options):
        return OrderedRings(np.array(request.groups, np.int32), ring_rounds(request))
    return None


def start_collective(request: CollectiveRequest, algorithm: Algorithm, options: dict[str, Any]) -> Exits:
    """Add a collective's messages. Its exits may be left to be added when they are needed."""
    groups = np.asarray(request.groups, np.int32)
    after = None if request.after is None else np.broadcast_to(request.after, groups.shape)
    size = np.asarray(request.size, np.int64) if np.ndim(request.size) else int(request.size)
    request = request._replace(groups=groups, size=size, after=after)
    root = check_count("root", options.get("root") or 0, 0, groups.shape[1] - 1)
    if algorithm.is_one_of("ring") and is_in_order_by_default(request, options):
        options = options | {"in_order": True}
    options = algorithm.checked_options(options)
    if algorithm.emit:
        with request.work.transfers_with(channel=0):  # a pair's messages keep to one connection, folded or not
            if (exits := algorithm.emit(request, **options)) is not None:
                return exits
    batches = [(lowered, rows, size) for lowered, rows in _batches(request, algorithm, root, options)]
    if isinstance(size, np.ndarray) and size.ndim == 3:  # each group has a matrix of its own
        batches = [(lowered, [row], size[row]) for lowered, rows, _ in batches for row in rows]
    parts = [
        (rows, lowered.add(request.work, groups[rows], sizes, None if after is None else after[rows]))
        for lowered, rows, sizes in batches
    ]

    def all_exits() -> Array:
        exits = np.empty(groups.shape, np.int32)
        for rows, add_exits in parts:
            exits[rows] = add_exits()
        return exits

    return all_exits


def _batches(request: CollectiveRequest, algorithm: Algorithm, root: int, options: dict[str, Any]) -> list[Batch]:
    """Each distinct schedule, and the groups that follow it."""
    work, kind, groups, size, _, fluid = request
    size = int(size.sum(axis=-1).max()) if isinstance(size, np.ndarray) else size
    cache, all_rows = plan_cache(work.fabric), list(range(len(groups)))
    key = (algorithm, kind, groups.shape[1], size, root, fluid, _options_key(options))
    if key in cache:
        return [(cache[key], all_rows)]
    if (key, groups.tobytes()) in cache:
        return cache[key, groups.tobytes()]
    found: dict[bytes, Batch] = {}
    for row, members in enumerate(groups):
        schedule = algorithm.fill(Schedule(kind, work.fabric, members, size, root, fluid), options)
        if not algorithm.built_in and chunk_moves(schedule) > MAX_CHECKED_MOVES:
            work.annotations.note(
                f"The schedule of {algorithm.name} is too large to check on every run; use `check_algorithm`."
            )
        elif not algorithm.built_in:
            check_schedule(schedule, algorithm.name)
        lowered = LoweredSchedule(schedule)
        if not schedule.is_placed:  # it serves any group of this many ranks
            return [(cache.keep(key, lowered, len(schedule)), all_rows)]
        found.setdefault(lowered.digest() if len(groups) > 1 else b"", (lowered, []))[1].append(row)
    batches = list(found.values())
    return cache.keep((key, groups.tobytes()), batches, sum(len(lowered.block) for lowered, _ in batches))


def _options_key(options: dict[str, Any]) -> object:
    """Equal only for equal options, which their `repr` is not: that of a large array leaves out the middle."""
    try:
        return pickle.dumps(sorted(options.items()))
    except (pickle.PicklingError, AttributeError, TypeError):  # such as a lambda; its schedule is made each time
        return object()
