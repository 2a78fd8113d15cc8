"""The `ring` algorithm: each rank sends only to the next."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from netgraph.arrays import BLOCK, Array, Ragged, blocks
from netgraph.errors import InputError, check_count, check_flag
from netgraph.ops.columns import NONE, WAIT
from netgraph.workloads.collectives.algorithm import Algorithm, CollectiveRequest, add_algorithm
from netgraph.workloads.collectives.algorithms.direct import direct
from netgraph.workloads.collectives.algorithms.tree import pipeline
from netgraph.workloads.collectives.schedule import FOLD_THE_RING, FoldedRings, Schedule, split

MAX_CHANNELS = 256

# For each pass round the ring, whether the receivers add what they get.
PASSES = {"all_reduce": (True, False), "reduce_scatter": (True,), "all_gather": (False,), "barrier": (False,)}

_DEFAULT_OPTIONS = {"bidirectional": False, "channels": 1, "lockstep": False}


def ring(
    schedule: Schedule,
    *,
    bidirectional: bool = False,
    channels: int = 1,
    lockstep: bool = False,
    in_order: bool = False,
    chunks: int | None = None,
) -> None:
    """Each rank sends only to the next. A broadcast or reduce is a pipelined chain.

    Parameters
    ----------
    bidirectional : bool
        Half the data goes each way round.
    channels : int
        Parallel rings that share the data. Each leaves a server by another GPU.
    lockstep : bool
        A round waits for the whole previous round, as in PALM.
    in_order : bool
        A message waits for its sender's previous send as well as its previous receive. Unless it is given, it is on
        when the ranks enter after different ops. Otherwise, under `fair`, the chunks that wait at a late rank would
        leave together and go slowly round the ring as one. A busy link has the same effect. But with this option,
        every round pays the latency of the longest hop. A note says when the other setting would be nearer the truth.
    chunks : int, optional
        The pieces that each chain of a broadcast or reduce carries. By default the best number for links of 100 GB/s
        and 1 us, up to 512.
    """
    kind, count = schedule.kind, schedule.ranks
    channels = check_count("channels", channels, most=MAX_CHANNELS)
    orders = ring_directions(_channel_orders(schedule, channels), bidirectional)
    rooted = kind in ("broadcast", "reduce")
    if check_flag("lockstep", lockstep) and kind not in PASSES:
        raise InputError(f"`lockstep` does not apply to a ring {kind}")
    if chunks is not None and not rooted:
        raise InputError(f"`chunks` does not apply to a ring {kind}")
    if len(orders) > 1 and kind == "send_recv":
        raise InputError(f"`channels` or `bidirectional` does not apply to a ring {kind}")
    if kind in PASSES:
        ranks, rings = np.arange(count)[None], len(orders)
        schedule.chunks, in_order = count * rings, check_flag("in_order", in_order) or lockstep
        done = ring_passes(schedule, ranks, ranks * rings, rings, PASSES[kind], ranks, orders, in_order, lockstep)
        if schedule.fluid or lockstep:
            schedule.exits = done[0, :, 0]
    elif rooted:
        # Data follows the ring's direction in both: a broadcast starts at the root, and a reduce ends there.
        parents = np.empty_like(orders)
        np.put_along_axis(parents, orders, np.roll(orders, 1 if kind == "broadcast" else -1, axis=1), axis=1)
        parents[:, schedule.root] = NONE
        pipeline(schedule, parents, chunks)
    elif kind == "all_to_all":
        _forward_all_to_all(schedule, orders)
    else:
        direct(schedule)


def ring_rounds(request: CollectiveRequest) -> int:
    """The rounds of a collective that passes shares round a ring, and 0 for any other."""
    return len(PASSES.get(request.kind, ())) * (np.shape(request.groups)[1] - 1)


def is_in_order_by_default(request: CollectiveRequest, options: Mapping[str, Any]) -> bool:
    """A late rank finds many chunks waiting. Sent all at once, they would go round the ring together under `fair`."""
    return options.get("in_order") is None and not options.get("lockstep") and request.is_staggered


def ring_directions(orders: Array, bidirectional: bool) -> Array:
    return np.concatenate([orders, orders[:, ::-1]]) if check_flag("bidirectional", bidirectional) else orders


def _channel_orders(schedule: Schedule, channels: int) -> Array:
    """Each channel rotates the ranks of a server by one more place, so that it leaves by another GPU's NIC."""
    ranks = range(schedule.ranks)
    if channels > 1 and any(server is not None for _, server in schedule.graph.nodes(data="server")):
        servers = [schedule.graph.nodes[node].get("server") for node in schedule.nodes]
        runs = [list(run) for _, run in groupby(ranks, servers.__getitem__)]
        return np.array([np.concatenate([np.roll(run, -turn) for run in runs]) for turn in range(channels)])
    return np.tile(ranks, (channels, 1))


def ring_passes(
    schedule: Schedule,
    members: Array,
    first: Array,
    count: int,
    reduces: tuple[bool, ...],
    ready: Array,
    orders: Array,
    in_order: bool = True,
    lockstep: bool = False,
) -> Array:
    """Pass shares round each row of `members`, and return for each member the ids after which it has its result.

    A member owns `count` chunks from `first`, and starts after `ready`. Each of `orders` is a ring over a
    row's places, and carries an equal part of every share.
    """
    (rings, size), rounds = orders.shape, len(reduces) * (orders.shape[1] - 1)
    if not rounds:
        return ready[..., None]
    count //= rings
    src, first = members[:, orders], first[:, orders] + np.arange(rings)[:, None] * count
    dst, no_rank = np.roll(src, -1, axis=-1), np.full(len(members), NONE)
    add_messages = partial(schedule.add, channel=np.arange(rings)[:, None])

    def join_group(ids: Array) -> Array:
        joins = schedule.add(no_rank, no_rank, after=ids.reshape(len(members), -1))
        return np.broadcast_to(joins[:, None, None], (*members.shape, 1))

    if schedule.fluid:
        flows = add_messages(src, dst, 0, 0, after=join_group(ready)[:, :1])
        schedule.folds.append(FoldedRings(flows, first, count, reduces, in_order))
        return join_group(flows)
    schedule.expect(rounds * src.size, FOLD_THE_RING)
    # A reduction starts one share back, so that each member ends with the sum of its own.
    share = (np.arange(size) - np.arange(rounds)[:, None] - int(reduces[0])) % size
    chunk, adds = np.moveaxis(first[..., share], 2, 0), np.repeat(reduces, size - 1)
    if lockstep:
        joined = np.full((len(members), 1, 1), NONE)
        for turn in range(rounds):
            after = np.stack(np.broadcast_arrays(joined[:, :1], ready[:, orders]), axis=-1)
            joined = join_group(add_messages(src, dst, chunk[turn], count, reduce=adds[turn], after=after))
        return joined
    ids = len(schedule) + np.arange(chunk.size).reshape(chunk.shape)
    received = np.roll(ids, 1, axis=-1)
    previous = np.concatenate([np.full_like(ids[:1], NONE), received[:-1]])
    own = np.concatenate([ready[None, :, orders], ids[:-1]]) if in_order else ready[:, orders]
    after = np.stack(np.broadcast_arrays(previous, own), axis=-1)
    add_messages(np.broadcast_to(src, ids.shape), dst, chunk, count, reduce=adds[:, None, None, None], after=after)
    needed = 1 if reduces[-1] else size  # a sum is complete with the last message, and a gather needs its whole pass
    results = np.take_along_axis(received[-needed:], np.argsort(orders)[None, None], axis=-1)
    return np.concatenate([results.transpose(1, 3, 0, 2).reshape(*members.shape, -1), ready[..., None]], axis=-1)


def _forward_all_to_all(schedule: Schedule, orders: Array) -> None:
    """In each round a rank keeps its part of what it has just received, and passes on the rest."""
    rings, count = orders.shape
    schedule.chunks = count * count * rings
    schedule.expect(rings * count**3 // 16)  # its lists of chunks take more memory than its messages
    earlier = None
    for turn in range(count - 1):
        targets = orders[:, (np.arange(count)[:, None] + np.arange(1, count - turn)) % count]
        pairs = np.roll(orders, turn, axis=1)[..., None] * count + targets
        chunk = pairs * rings + np.arange(rings)[:, None, None]
        sent = schedule.add(
            orders, np.roll(orders, -1, axis=1), chunk, after=earlier, channel=np.arange(rings)[:, None]
        )
        earlier = np.stack([np.roll(sent, 1, axis=1), sent], axis=-1)


def _emit_single_ring(request: CollectiveRequest, **options: Any) -> Callable[[], Array] | None:
    """The ops of a single ring, block by block: on thousands of ranks its schedule would not fit in memory."""
    work, kind, groups, size, entry, fluid = request
    count, per_round = groups.shape[1], groups.size
    in_order = check_flag("in_order", options.pop("in_order", False))
    is_default = all(_DEFAULT_OPTIONS.get(key) == value for key, value in options.items())
    if not is_default or fluid or kind not in PASSES or count == 1:
        return None
    rounds, first = len(PASSES[kind]) * (count - 1), len(work)
    work.expect(rounds * per_round, f"a ring {kind} of {count:,} ranks", FOLD_THE_RING)
    sizes = sliding_window_view(np.tile(split(size, count), 2), count)
    firsts = (first + np.arange(rounds) * per_round).astype(np.int32)
    own = np.arange(per_round, dtype=np.int32).reshape(groups.shape)
    senders = np.roll(own, 1, axis=1)
    dst = np.roll(groups, -1, axis=1)

    def add_rounds(turns: Array, after: Array | None) -> None:
        # A reduction starts one share back, as in `ring_passes`.
        amount = sizes[-(turns + int(PASSES[kind][0])) % count, None] if size % count else size // count
        work.append((len(turns), *groups.shape), after, src=groups, dst=dst, amount=amount)

    add_rounds(np.arange(1), entry)
    for block in blocks(rounds - 1, BLOCK // per_round + 1):
        previous = firsts[block, None, None]
        awaited = previous + senders
        also = previous + own if in_order else entry
        if also is not None:
            awaited = np.stack(np.broadcast_arrays(awaited, also), axis=-1)
        add_rounds(np.arange(block.start, block.stop) + 1, awaited)

    def exits() -> Array:
        # Unless they go in order, messages on one link can overtake each other, so a rank waits for all of its own.
        last = firsts[-1:] if in_order else firsts
        awaited = np.hstack([last + own.reshape(-1, 1), last + senders.reshape(-1, 1)])
        return work.append(groups.shape, Ragged.from_padded(awaited), kind=WAIT, src=groups)

    return exits


add_algorithm(Algorithm("ring", (*PASSES, "broadcast", "reduce", "all_to_all", "send_recv"), ring, _emit_single_ring))
