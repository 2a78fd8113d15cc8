"""The algorithm `astra`: collectives as ASTRA-sim's system layer runs them, by the settings on the graph.

A collective is cut into chunks. Each chunk goes through phases, one per dimension, and a dimension works on
only so many chunks at once. A phase is rounds of messages; entering it and every round cost the endpoint delay,
and a round that reduces also reads two operands and writes one at the memory's bandwidth.
"""

import heapq
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, offsets_of
from netgraph.errors import InputError, shown, suggest
from netgraph.limits import MAX_BYTES, MAX_TIME_PS, past_the_clock
from netgraph.ops.columns import NONE, WAIT
from netgraph.routing.search.latency import path_latency
from netgraph.topologies.fabric import Fabric
from netgraph.units import PS_PER_S, to_ps
from netgraph.workloads.collectives.algorithm import Algorithm, CollectiveRequest, add_algorithm
from netgraph.workloads.collectives.algorithms.tree import double_tree
from netgraph.workloads.collectives.schedule import FOLD_THE_RING, split

MAX_SPLITS = 4096

KINDS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")

_OFFERED = {"ring": KINDS, "direct": KINDS, "halvingDoubling": KINDS[:3], "doubleBinaryTree": KINDS[:1]}


class Implementation(NamedTuple):
    name: str
    spans_all: bool  # it treats the whole machine as one dimension
    window: int  # of `direct`: the peers served at once, or 0 for all


class _Phase(NamedTuple):
    axis: int
    kind: str
    share: float  # of the chunk: the phase's full buffer
    implementation: Implementation


class _Round(NamedTuple):
    src: Array  # positions in the group
    dst: Array
    share: float  # of the phase's buffer, in each message
    reduces: bool
    repeats: int = 1


def parse_implementation(value: object, kind: str) -> Implementation:
    names = {name.casefold(): name for name in _OFFERED}
    match = re.fullmatch(rf"(one)?({'|'.join(names)})(\d{{0,9}})", re.sub(r"[\s_-]", "", str(value)).casefold())
    if not match or kind not in _OFFERED[names[match[2]]] or (match[3] and match[2] != "direct"):
        valid = [name for name, kinds in _OFFERED.items() if kind in kinds]
        raise InputError(f"ASTRA-sim has no {kind} called {shown(value)}; {suggest(value, valid)}")
    return Implementation(names[match[2]], bool(match[1]), int(match[3] or 0))


def _emit(request: CollectiveRequest, *, slices: bool = False) -> Array:
    """Collectives as ASTRA-sim's system layer runs them, on a topology that was read with its `system` file.

    Parameters
    ----------
    slices : bool
        A group that fills some of the dimensions goes through those one by one, as the whole machine goes through
        all. Otherwise such a group counts as one dimension.
    """
    work, kind, groups, size, after, _ = request
    graph = work.fabric.graph.graph
    if "astra_system" not in graph:
        raise InputError("the algorithm `astra` needs an ASTRA-sim topology file with its `system`")
    if isinstance(size, np.ndarray):
        raise InputError("ASTRA-sim's all_to_all has no uneven sizes; use `algorithm: direct`")
    system = graph["astra_system"]
    after = np.full(groups.shape, NONE) if after is None else after
    if groups.shape[1] == 1:
        return work.append(groups.shape, after, kind=WAIT, src=groups)
    layout, implementations = _layout(groups, tuple(graph["shape"]), system.get(kind, ["ring"]), kind, slices)
    nodes, entry = groups.ravel()[layout], after.ravel()[layout]
    phases = _phases(kind, layout.shape[1:], implementations, system.get("local_bw_aware", False))
    splits = max(min(system.get("splits", 1), size // groups.shape[1]), 1)
    reached, sizes = [entry] * splits, split(size, splits).tolist()
    ends: list[Array] = []
    for chunk, phase, freed in _start_order(work.fabric, nodes, phases, splits, size, system.get("active", 1)):
        awaited = [reached[chunk]] if freed is None else [reached[chunk], ends[freed]]
        reached[chunk] = _add_phase(request, nodes, phase, chunk, sizes[chunk], awaited)
        ends.append(reached[chunk])
    exits = np.empty(groups.size, np.int32)
    exits[layout] = reached[0] if splits == 1 else work.append(nodes.shape, np.stack(reached, -1), kind=WAIT, src=nodes)
    return exits.reshape(groups.shape)


def _layout(
    groups: Array, shape: tuple[int, ...], names: list[str], kind: str, slices: bool
) -> tuple[Array, list[Implementation]]:
    """Indices into the flattened groups, with an axis for the group and one per dimension; each one's algorithm."""
    given = [parse_implementation(name, kind) for name in names]
    index = np.arange(groups.size).reshape(groups.shape)
    whole = groups.shape[1] == math.prod(shape)
    if (whole or slices) and groups.max() < math.prod(shape):
        index = np.take_along_axis(index, np.argsort(groups), 1)
        coords = np.unravel_index(groups, shape, order="F")
        used = [axis for axis, coord in enumerate(coords) if (coord != coord[:, :1]).any()]
        if not given[0].spans_all and math.prod(shape[axis] for axis in used) == groups.shape[1]:
            index = index.reshape(-1, *(shape[axis] for axis in reversed(used)))
            return index.transpose(0, *range(len(used), 0, -1)), [given[min(axis, len(given) - 1)] for axis in used]
    return index, [given[0] if len(given) == 1 or given[0].spans_all else Implementation("ring", False, 0)]


def _phases(kind: str, shape: tuple[int, ...], implementations: list[Implementation], aware: bool) -> list[_Phase]:
    def phase(axis: int, kind: str, shrunk: bool = True) -> _Phase:
        return _Phase(axis + 1, kind, 1 / math.prod(shape[:axis]) if shrunk else 1, implementations[axis])

    axes = range(len(shape))
    if kind == "all_reduce" and aware:
        up = [phase(axis, "reduce_scatter") for axis in axes[:-1]]
        return [*up, phase(axes[-1], kind), *(phase(axis, "all_gather") for axis in reversed(axes[:-1]))]
    if kind == "all_gather":
        return [phase(axis, kind) for axis in reversed(axes)]
    return [phase(axis, kind, kind == "reduce_scatter") for axis in axes]


def _start_order(
    fabric: Fabric, nodes: Array, phases: list[_Phase], splits: int, size: int, active: int
) -> Iterator[tuple[int, _Phase, int | None]]:
    """Each (chunk, phase) in order of starting, and the number of the earlier one whose slot it takes over.

    A dimension has `active` slots. They go first come first served, by an estimate of each phase's time.
    """
    lengths = []
    for phase in phases:
        group = np.moveaxis(nodes, phase.axis, -1).reshape(-1, nodes.shape[phase.axis])[0]
        latency = int(path_latency(fabric, group[:1], group[1:2])[0]) / PS_PER_S
        links = np.flatnonzero(np.array(fabric.link_class) == _dimension_of(fabric, group))
        rate = fabric.bandwidth[links].max() if len(links) else fabric.bandwidth.max()
        each = size / splits * phase.share / rate
        lengths.append(sum((latency + one.share * each) * one.repeats for one in _rounds(phase, len(group), 0)))
    slots: dict[int, list[tuple[float, int]]] = {phase.axis: [(0.0, NONE)] * min(active, splits) for phase in phases}
    waiting = [(0.0, chunk, 0) for chunk in range(splits)]
    for number in range(splits * len(phases)):
        ready, chunk, stage = heapq.heappop(waiting)
        free, previous = heapq.heappop(slots[phases[stage].axis])
        end = max(ready, free) + lengths[stage]
        heapq.heappush(slots[phases[stage].axis], (end, number))
        if stage + 1 < len(phases):
            heapq.heappush(waiting, (end, chunk, stage + 1))
        yield chunk, phases[stage], None if previous == NONE else previous


def _dimension_of(fabric: Fabric, group: Array) -> str:
    first, second = (fabric.coords[node] or () for node in group[:2])
    return f"dim{next((axis for axis, (a, b) in enumerate(zip(first, second, strict=False)) if a != b), 0)}"


def _rounds(phase: _Phase, count: int, chunk: int) -> Iterator[_Round]:
    name, _, window = phase.implementation
    ranks = np.arange(count)
    passes = {"all_reduce": [True, False], "reduce_scatter": [True]}.get(phase.kind, [False])
    if name == "doubleBinaryTree":
        yield from _tree_rounds(phase, double_tree(count)[chunk % 2])
        return
    if name == "halvingDoubling" and count & (count - 1):
        raise InputError(f"ASTRA-sim's halvingDoubling needs a power of two ranks in a dimension, not {count}")
    for reduces in passes:
        if name == "ring":  # its all-to-all relays every piece from neighbour to neighbour
            repeats = count * (count - 1) // 2 if phase.kind == "all_to_all" else count - 1
            yield _Round(ranks, np.roll(ranks, -1), 1 / count, reduces, repeats)
        elif name == "direct":
            for first in range(1, count, window or count):
                shifts = np.arange(first, min(first + (window or count), count))
                yield _Round(np.tile(ranks, len(shifts)), (shifts[:, None] + ranks).ravel() % count, 1 / count, reduces)
        else:
            bits = range(count.bit_length() - 1)
            for bit in bits if reduces else reversed(bits):
                yield _Round(ranks, ranks ^ (1 << bit), 0.5 ** (bit + 1), reduces)


def _tree_rounds(phase: _Phase, parent: Array) -> Iterator[_Round]:
    if phase.kind != "all_reduce":
        raise InputError("with `localBWAware`, ASTRA-sim's doubleBinaryTree can serve only the last dimension")
    levels = [np.flatnonzero(parent < 0)]
    while len(children := np.flatnonzero(np.isin(parent, levels[-1]))):
        levels.append(children)
    yield from (_Round(level, parent[level], 1, True) for level in reversed(levels[1:]))
    yield from (_Round(parent[level], level, 1, False) for level in levels[1:])


def _add_phase(
    request: CollectiveRequest, nodes: Array, phase: _Phase, chunk: int, chunk_size: int, awaited: list[Array]
) -> Array:
    """Add one phase of one chunk, and return each rank's end of it, laid out like `nodes`."""
    work, system = request.work, request.work.fabric.graph.graph["astra_system"]
    count = nodes.shape[phase.axis]
    index = np.moveaxis(np.arange(nodes.size).reshape(nodes.shape), phase.axis, -1).reshape(-1, count)
    ranks, delay = nodes.ravel(), to_ps(system.get("endpoint_delay", 0))
    ready = work.append(nodes.size, np.stack(awaited, -1).reshape(nodes.size, -1), kind=WAIT, src=ranks, amount=delay)
    for src, dst, share, reduces, repeats in _rounds(phase, count, chunk):
        src, dst = index[:, src].ravel(), index[:, dst].ravel()
        size = round(chunk_size * phase.share * share)
        memory_bytes = 3 * size if reduces else 0
        cost = delay + round(memory_bytes / system.get("hbm_bandwidth", math.inf) * PS_PER_S)
        if cost * repeats > MAX_TIME_PS or size * repeats > MAX_BYTES:
            raise past_the_clock("the collective")
        if request.fluid and repeats > 1:
            joined = work.append(len(index), ready[index], kind=WAIT)
            ends = {"src": ranks[src], "dst": ranks[dst], "amount": np.array(size * repeats)}
            sent = work.append(len(src), joined.repeat(count), **ends, latency_rounds=repeats, ring_size=count)
            ready[index] = work.append(len(index), sent.reshape(-1, count), kind=WAIT, amount=cost * repeats)[:, None]
            continue
        # A rank goes on when it has all of the round's messages.
        receivers, counts = np.unique(dst, return_counts=True)
        order = np.argsort(np.concatenate([receivers, dst]), kind="stable")
        offsets = offsets_of(counts + 1)
        what = f"ASTRA-sim's {phase.kind} on {count:,} ranks"
        work.expect(repeats * (len(src) + len(receivers)), what, FOLD_THE_RING if repeats > 1 else "use fewer ranks")
        for _ in range(repeats):
            sent = work.append(len(src), ready[src], src=ranks[src], dst=ranks[dst], amount=size)
            after = Ragged(offsets, np.concatenate([ready[receivers], sent])[order])
            ready[receivers] = work.append(len(receivers), after, kind=WAIT, src=ranks[receivers], amount=cost)
    return ready.reshape(nodes.shape)


add_algorithm(Algorithm("astra", KINDS, emit=_emit))
