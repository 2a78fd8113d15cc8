"""`algorithm: deepep`: tokens to their experts and back, as DeepSeek's DeepEP library moves them.

A token crosses the network once for each server that holds one of its experts, to the GPU in its own GPU's place
there. NVLink then takes it once to each GPU that holds one. Combining runs the same way backwards, summing as it goes.
The two legs are pipelined, so their flows run side by side. Their bytes are the mean over the gate's random choices.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import InputError, LimitError, NetgraphError, check_choice, check_count, check_flag
from netgraph.hardware.gpus import GPUS
from netgraph.ops.columns import WAIT
from netgraph.topologies.fabric import Fabric
from netgraph.units import PS_PER_S
from netgraph.workloads.collectives.algorithm import Algorithm, CollectiveRequest, add_algorithm
from netgraph.workloads.collectives.algorithms.nccl.cluster import cluster_of, same_cluster
from netgraph.workloads.collectives.algorithms.nccl.notes import add_notes
from netgraph.workloads.collectives.algorithms.nccl.nvswitches import add_transfers
from netgraph.workloads.collectives.algorithms.nccl.patterns import MAX_ALL_TO_ALL_RANKS

_FP8_BYTES = (128 + 4) / (2 * 128)  # of the 16-bit ones: every 128 values have a 4-byte scale


class Gate(NamedTuple):
    """How a token picks its experts."""

    top_k: int
    experts: float  # infinite if they are so many that a pick does not change the odds of the next
    max_servers: int

    def reaches(self, share: Array) -> Array:
        """The chance that a token picks at least one of a set of experts, which draws `share` of all picks."""
        missed = np.ones_like(share)
        for earlier in range(self.top_k):
            missed *= np.maximum(1 - share / (1 - earlier / self.experts), 0)
        return 1 - missed

    def servers_reached(self, servers: int) -> float:
        """The mean for equally popular servers. Keeping the best servers caps their number, and never lowers it."""
        reached = np.arange(self.max_servers + 1)
        chance = (reached == 0).astype(float)
        for earlier in range(self.top_k):
            onward = chance * np.minimum((1 - reached / servers) / (1 - earlier / self.experts), 1)
            onward[-1] = 0
            chance += np.roll(onward, 1) - onward
        return float(chance @ reached)


def emit(
    request: CollectiveRequest,
    *,
    top_k: int,
    experts: int | None = None,
    max_servers: int | None = None,
    phase: Literal["dispatch", "combine"] = "dispatch",
    fp8: bool = False,
    low_latency: bool = False,
) -> Array:
    """An all-to-all of tokens and experts as DeepEP sends it: one copy for each server, forwarded there by NVLink.

    `size` is what any other algorithm would be given, a 16-bit copy for each expert: tokens x top_k x hidden x 2.

    Parameters
    ----------
    top_k : int
        The experts that each token goes to.
    experts : int, optional
        How many there are on all the ranks together. By default very many, which sends a few percent less.
    max_servers : int, optional
        The most servers that the gate lets one token go to; 4 in DeepSeek-V3.
    phase : {"dispatch", "combine"}
        To the experts, or back. A matrix of sizes is by source and destination in either.
    fp8 : bool
        Whether dispatch sends 8-bit values, with a 4-byte scale for every 128. Combine stays 16-bit.
    low_latency : bool
        The kernels for decoding, which send a copy for each expert straight to its GPU.

    Notes
    -----
    The bytes are the mean over the gate's choices. That is exact for equally popular experts. It is an estimate with a
    `skew` or a matrix of sizes, and on NVLink with `max_servers`.

    As under `nccl`, the ranks of a group start and end together. Equal flows behind one switch are merged, so on rails
    each GPU has two flows.
    """
    work, _, groups, size, after, _ = request
    cluster, ranks = cluster_of(work.fabric), groups.shape[1]
    gate = Gate(
        check_count("top_k", top_k, most=1024),
        np.inf if experts is None else check_count("experts", experts, top_k),
        top_k if max_servers is None else min(top_k, check_count("max_servers", max_servers)),
    )
    is_combine = check_choice("phase", phase, ("dispatch", "combine")) == "combine"
    low_latency = check_flag("low_latency", low_latency)
    if check_flag("fp8", fp8) and GPUS[cluster.gpu].fp8_flops is None:
        raise InputError(f"fp8 is true, but the {cluster.gpu} has no FP8; that came with the H100")
    if ranks > MAX_ALL_TO_ALL_RANKS:
        raise LimitError(f"a deepep all_to_all of {ranks:,} ranks is past the limit of {MAX_ALL_TO_ALL_RANKS:,}")
    if ranks == 1:
        return work.append(groups.shape, after, kind=WAIT, src=groups)
    add_notes(work, "deepep")
    model = DeepEPCostModel(work.fabric)
    work.annotations.assume(model.has_same_layout, "deepep's merging of flows")
    sizes = np.broadcast_to(size if np.ndim(size) else size / ranks, (len(groups), ranks, ranks))
    layouts: dict[tuple[bytes, bytes, int], list[int]] = {}
    servers, leaves = ([_numbered(row) for row in ids[groups]] for ids in (cluster.server, cluster.leaf))
    for row in range(len(groups)):
        layouts.setdefault((servers[row].tobytes(), leaves[row].tobytes(), row * (np.ndim(size) == 3)), []).append(row)
    exits = np.empty(groups.shape, np.int32)
    for rows in layouts.values():
        server, leaf, copies = servers[rows[0]], leaves[rows[0]], sizes[rows[0]]
        copies = (copies.T if is_combine else copies * (_FP8_BYTES if fp8 else 1)).astype(float)
        sent = copies if low_latency else _forwarded(copies, server, gate)
        sent = _merged(sent.T if is_combine else sent, server, leaf, bool(cluster.direct_peers))
        src, dst = (groups[rows][:, end] for end in np.nonzero(sent))
        done = work.append(len(rows), None if after is None else after[rows], kind=WAIT)[:, None]
        if sent.any():
            columns = {"src": src, "dst": dst, "amount": sent[sent > 0]} | _timing(work.fabric, src, dst)
            done = add_transfers(work, src.shape, done, cost_model=work.cost_model_id(model), **columns)
        exits[rows] = work.append(len(rows), done, kind=WAIT)[:, None]
    return exits


def _numbered(ids: Array) -> Array:
    return np.unique(ids, return_inverse=True)[1]


def _places(server: Array) -> Array:
    """Each rank's position among those of its server."""
    return np.tril(server[:, None] == server, -1).sum(axis=1)


def _forwarded(copies: Array, server: Array, gate: Gate) -> Array:
    """The bytes that each GPU sends each other in a dispatch, from those of a copy for each expert."""
    ranks, counts = np.arange(len(server)), np.bincount(server)
    total = copies.sum(axis=1, keepdims=True)
    share = copies / np.where(total, total, 1)
    to_server = gate.reaches(share @ (server[:, None] == np.arange(len(counts))))
    to_gpu = gate.reaches(share)
    if gate.max_servers < min(gate.top_k, len(counts)):
        kept = gate.max_servers / len(counts)
        if gate.experts * kept < gate.top_k:
            raise InputError(
                f"{gate.max_servers} of {len(counts)} servers hold {gate.experts * kept:g} of the {gate.experts} "
                f"experts, too few for a top_k of {gate.top_k}; raise `max_servers`"
            )
        most = gate.servers_reached(len(counts))
        to_server *= most / np.maximum(to_server.sum(axis=1, keepdims=True), most)
        among_kept = gate._replace(experts=gate.experts * kept).reaches(share / kept)
        to_gpu = np.minimum(np.maximum(kept * among_kept, share), to_server[:, server])
    # By rank and server, the GPU that forwards for it there. In its own server that is the rank itself.
    proxy = np.argsort(server, kind="stable")[np.cumsum(counts) - counts + _places(server)[:, None] % counts]
    tokens, sent = total / gate.top_k, np.zeros(copies.shape)
    np.add.at(sent, (ranks[:, None], proxy), tokens * to_server)
    np.add.at(sent, (proxy[:, server], ranks), tokens * to_gpu)
    return sent


def _merged(sent: Array, server: Array, leaf: Array, has_direct_links: bool) -> Array:
    """Whole bytes, in fewer flows that load every link as before.

    Behind one switch only a port's load matters. So where GPUs on one NVSwitch, or in one place under one leaf, all
    send each other the same, each sends it all to the next.
    """
    sent = np.where(np.eye(len(server), dtype=bool), 0, sent)
    sets = [] if has_direct_links else [np.flatnonzero(server == one) for one in range(server.max() + 1)]
    rail = _numbered(leaf * len(server) + _places(server))
    for members in sets + [np.flatnonzero(rail == one) for one in range(rail.max() + 1)]:
        block = sent[np.ix_(members, members)]
        if len(members) > 2 and np.allclose(block[~np.eye(len(members), dtype=bool)], block[0, 1], rtol=1e-9):
            sent[np.ix_(members, members)] = 0
            sent[members, np.roll(members, -1)] = block[0, 1] * (len(members) - 1)
    return np.rint(sent).astype(np.int64)


def _timing(fabric: Fabric, src: Array, dst: Array) -> dict[str, Array]:
    cluster = cluster_of(fabric)
    c, remote = cluster.machine.constants, cluster.server[src] != cluster.server[dst]
    nic = c.network_efficiency * c.exchange_efficiency * cluster.machine.nic_usable
    return {
        "delay": np.rint((c.deepep_launch + remote * c.network_hop) * PS_PER_S).astype(np.int64),
        "efficiency": np.where(remote, nic, c.deepep_efficiency),
    }


@dataclass(frozen=True)
class DeepEPCostModel:
    """The cost model of the flows that were made for one fabric."""

    fabric: Fabric

    def differs(self, old: Fabric, new: Fabric) -> bool:
        return not same_cluster(new, old)

    def update(self, fabric: Fabric, columns: dict[str, Array]) -> None:
        with suppress(NetgraphError):  # it is no cluster of GPUs, and the run has a note
            columns.update(_timing(fabric, columns["src"], columns["dst"]))

    def has_same_layout(self, fabric: Fabric) -> bool:
        try:
            ours, theirs, ranks = cluster_of(self.fabric), cluster_of(fabric), self.fabric.ranks
        except NetgraphError:
            return False
        pairs = ((ours.server, theirs.server), (ours.leaf, theirs.leaf))
        return all(np.array_equal(_numbered(old[ranks]), _numbered(new[ranks])) for old, new in pairs)


add_algorithm(Algorithm("deepep", ("all_to_all",), emit=emit))
