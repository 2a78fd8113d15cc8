"""The `nccl` algorithm as ops: a join of the members, one steady flow for each link of the pattern, and a join."""

from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, distinct_pairs, offsets_of, ordinals
from netgraph.ops.columns import NONE, WAIT
from netgraph.ops.workload import Workload
from netgraph.topologies.fabric import Fabric
from netgraph.workloads.collectives.algorithm import CollectiveRequest, report_choice
from netgraph.workloads.collectives.algorithms.nccl.calls import Call, TunedCall, timing
from netgraph.workloads.collectives.algorithms.nccl.cluster import PlacedGroups, cluster_of
from netgraph.workloads.collectives.algorithms.nccl.notes import add_notes, note_many_racks, note_small_messages
from netgraph.workloads.collectives.algorithms.nccl.nvswitches import add_transfers
from netgraph.workloads.collectives.algorithms.nccl.patterns import FlowPattern, GroupLayout
from netgraph.workloads.collectives.cache import plan_cache
from netgraph.workloads.collectives.labels import label_collective


class Flows(NamedTuple):
    """The transfers of groups with the same layout. Columns broadcast to (groups, flows)."""

    rows: Array
    layout: GroupLayout
    pattern: FlowPattern
    columns: dict[str, Array]
    tuned: TunedCall

    def columns_for(self, work: Workload) -> dict[str, Array]:
        work.annotations.assume(self.tuned.is_cheapest_on, "nccl's choice of algorithm and protocol")
        return self.columns | {"cost_model": np.full((1, 1), work.cost_model_id(self.tuned))}


def emit(request: CollectiveRequest, *, nvls: bool | str | None = None, root: int = 0) -> Array:
    """Collectives as NVIDIA's library would run them on a cluster of GPUs, folded into steady flows at any `detail`.

    Parameters
    ----------
    nvls : bool or "auto", optional
        Whether an all-reduce may sum in the NVSwitch. By default the topology's own setting. Like NCCL_NVLS_ENABLE=1,
        true only allows it: small sizes still use a ring or a tree.
    root : int
        It comes from the step's `root`.

    Notes
    -----
    A collective starts when its last rank enters, pays its latency as the `delay` of its flows, and ends for all ranks
    with its slowest flow. Only in a send_recv does each rank wait just for its neighbours. Channels that share a path
    are folded into one flow. A barrier is an all-reduce of no bytes.

    The fastest of these is chosen:

    - An all-reduce is a `ring` or a `tree`. Data goes round each server, and then along every rail to the next server,
      or up and down two binary trees of servers.
    - With `nvls`, it may also be `nvls` or `nvls_tree`. Each GPU sends its buffer and one slice through the NVSwitch,
      and trees join the servers.
    - An all-gather, reduce-scatter, broadcast or reduce is a `ring`. With one GPU in each server, the first two may be
      `pat`: each rank sends to those 1, 2, 4, ... ranks away, and the nearest gets half.
    - An all-to-all, send_recv, gather or scatter is `p2p`. A message crosses NVLink to its destination's rail, where it
      is merged with others and leaves the server (PXN).

    A note marks a collective under 1 MB on one server, an all-reduce over more than two racks, and any sharing model
    but `fair`, since the model is far off there.

    On a graph of your own, a server is a set of compute nodes that are joined by edges of `link_class` `scale_up`,
    either through switches or directly between each pair. Where two GPUs share several NVSwitches, a flow is striped
    over them on fixed paths.
    """
    work, kind, groups, size, after, _ = request
    call = Call("all_reduce", 0, nvls, root) if kind == "barrier" else Call(kind, size, nvls, root)
    planned = _planned(work.fabric, groups, call)
    add_notes(work, "nccl")
    if not planned:
        return work.append(groups.shape, after, kind=WAIT, src=groups)
    largest = call.size if isinstance(call.size, int) else int(call.size.sum(axis=-1).max())
    note_small_messages(work, largest, not any(flows.pattern.remote.any() for flows in planned))
    if call.kind == "all_reduce":
        note_many_racks(work, [flows.layout for flows in planned])
    report_choice(work, **max(planned, key=lambda flows: len(flows.rows)).tuned.choice.facts)
    first_op, exits, picked = len(work), np.empty(groups.shape, np.int32), np.empty(len(groups), object)
    for flows in planned:
        picked[flows.rows] = flows.tuned.choice.facts["algorithm"]
        entries = None if after is None else after[flows.rows]
        count, shape = len(flows.rows), flows.columns["src"].shape
        if flows.pattern.sender is not None:
            exits[flows.rows] = _add_neighbours(work, flows, flows.pattern.sender, groups[flows.rows], entries)
            continue
        begun = work.append(count, entries, kind=WAIT)[:, None]
        sent = add_transfers(work, shape, begun, **flows.columns_for(work)) if shape[1] else begun
        exits[flows.rows] = work.append(count, sent, kind=WAIT)[:, None]
    label_collective(request, picked.tolist(), first_op, exits)
    return exits


def add_sends(work: Workload, src: Array, dst: Array, size: int, after: Array | None = None) -> Array:
    """One message from each `src` to its `dst`, as ncclSend moves it. `after` is as for `Workload.append`."""
    pairs = np.stack([src, dst], axis=-1).reshape(-1, 2)
    columns = {name: np.empty(len(pairs)) for name in ("delay", "efficiency", "max_rate", "cost_model")}
    for flows in _planned(work.fabric, pairs, Call("send", int(size), None, 0)):
        found = flows.columns_for(work)
        for name, column in columns.items():
            column[flows.rows] = found[name][..., 0]
    shaped = {name: column.reshape(src.shape) for name, column in columns.items()}
    return add_transfers(work, src.shape, after, src=src, dst=dst, amount=size, **shaped)


def _add_neighbours(work: Workload, flows: Flows, sender: Array, groups: Array, entries: Array | None) -> Array:
    """A message waits for its two ends alone, and a rank for the two messages that it sends and receives."""
    count, ranks = groups.shape
    begun = work.append(groups.shape, entries, kind=WAIT, src=groups)
    awaited = begun[:, np.stack([sender, (sender + 1) % ranks], axis=-1)]
    sent = add_transfers(work, (count, len(sender)), awaited, **flows.columns_for(work))
    legs = np.full((count, ranks, 2), NONE, np.int32)  # to the proxy, and from it
    legs[:, sender, (flows.pattern.src != sender).astype(int)] = sent
    both = np.concatenate([legs, np.roll(legs, 1, axis=1)], axis=-1)
    return work.append(groups.shape, Ragged.from_padded(both.reshape(-1, 4)), kind=WAIT, src=groups)


def _planned(fabric: Fabric, groups: Array, call: Call) -> list[Flows]:
    """Training repeats a few calls many times, so both the placements and the flows are cached."""
    cache, key = plan_cache(fabric), (groups.shape, groups.tobytes(), str(call.nvls))
    placements = cache.get(key) or cache.keep(key, cluster_of(fabric).place(groups, call.nvls))
    if groups.shape[1] == 1:
        return []
    if isinstance(call.size, int):
        cached = cache.get((key, call))
        return cached or cache.keep((key, call), [_flows(fabric, groups, placed, call) for placed in placements])
    if call.size.ndim == 2:
        return [_flows(fabric, groups, placed, call) for placed in placements]
    return [  # each group has a matrix of its own
        _flows(fabric, groups, placed._replace(rows=rows), call._replace(size=call.size[rows[0]]))
        for placed in placements
        for rows in placed.rows[:, None]
    ]


def _flows(fabric: Fabric, groups: Array, placed: PlacedGroups, call: Call) -> Flows:
    (cost, choice), groups = call.cheapest(placed), groups[placed.rows]
    pattern = cost.pattern
    amount = np.rint(pattern.share * (call.size if isinstance(call.size, int) else 1)).astype(np.int64)
    leaves = cluster_of(fabric).leaf[groups]
    # A channel is a connection of its own, which matters once it has spines to be hashed over.
    crosses_spines = (leaves[:, pattern.src] != leaves[:, pattern.dst])[:, pattern.remote].any()
    if crosses_spines and pattern.sender is None and len(pattern.src) > 1:  # a lone message stays one op
        parts = choice.channels if cost.algorithm == "p2p" else max(1, choice.channels // placed.layout.rails)
        pattern, amount = _by_channel(pattern, amount, parts)
    src, dst = groups[:, pattern.src], groups[:, pattern.dst]
    columns = {"src": src, "dst": dst, "amount": amount} | timing(fabric, cost, choice.protocol, src, dst, amount)
    columns["channel"] = ordinals(distinct_pairs(pattern.src, pattern.dst)[2])
    return Flows(placed.rows, placed.layout, pattern, columns, TunedCall(call, groups, choice, fabric))


def _by_channel(pattern: FlowPattern, amount: Array, parts: int) -> tuple[FlowPattern, Array]:
    """Each flow between servers as `parts` flows, and their bytes."""
    counts = np.where(pattern.remote, parts, 1)
    flow = np.repeat(np.arange(len(counts)), counts)
    part = np.arange(len(flow)) - offsets_of(counts)[flow]
    share = pattern.share[flow] / counts[flow]
    split = pattern._replace(src=pattern.src[flow], dst=pattern.dst[flow], share=share, remote=pattern.remote[flow])
    return split, (amount[flow] + part) // counts[flow]
