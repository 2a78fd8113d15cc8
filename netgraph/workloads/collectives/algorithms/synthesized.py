"""The `synthesized` algorithm.

Chunks spread greedily from their owners to all ranks. A reduction is the same over the reversed links, run backwards.
"""

from itertools import pairwise
from typing import NamedTuple

import networkx as nx
import numpy as np

from netgraph.arrays import Array, Ragged, distinct_pairs
from netgraph.errors import check_count, context
from netgraph.limits import MAX_TIME_PS, past_the_clock
from netgraph.ops.columns import NONE
from netgraph.routing.search.shortest_paths import shortest_paths
from netgraph.topologies.fabric import Fabric
from netgraph.units import PS_PER_S
from netgraph.workloads.collectives.algorithm import Algorithm, add_algorithm
from netgraph.workloads.collectives.algorithms.greedy_search import LINK, ORDER, RECEIVER_FREE, SENDER_FREE, spread
from netgraph.workloads.collectives.algorithms.tree import pipeline_chunks
from netgraph.workloads.collectives.schedule import MAX_CHUNKS, Schedule, grouped

_NEAR_RANKS = 8  # through switches a rank reaches this many either side of it, and those at powers of two
_MOST_LANES = 64


class _RankLinks(NamedTuple):
    """The paths from one rank to another that pass no third, once for each lane. The search treats them as links."""

    src: Array
    dst: Array
    duration: Array  # of one chunk
    resources: Ragged
    path: Array  # into `Schedule.paths`
    orders: list[Array]  # in which to try them; the one that gives the quickest plan is kept


def synthesized(schedule: Schedule, *, chunks: int | None = None, seed: int = 0) -> None:
    """A schedule made for the graph at hand by a greedy search, which suits irregular and damaged fabrics.

    Parameters
    ----------
    chunks : int, optional
        The pieces that each rank's share is cut into, by default 1. In a broadcast or reduce, the pieces of the whole
        buffer, by default enough to fill a pipeline.
    seed : int
        For the random choice of the chunk that a free link takes.

    Notes
    -----
    Whenever a link is free, it takes a random chunk that its far end lacks. A reduction is such a plan run backwards.
    Through switches, the search uses one shortest path to each of a sample of ranks. Every message names its path, so
    `routing` has no effect.

    The search is greedy, not optimal. On a 16 x 16 mesh (100 GB/s, 1 us, `reserve`), an all-gather of 1 GiB comes
    within 3% of the bound set by a corner's two links. If faults leave a tile with one link, that link bounds any
    algorithm.

    References
    ----------
    Won et al., "TACOS", arXiv 2304.05301.
    """
    kind, count = schedule.kind, schedule.ranks
    rooted = kind in ("broadcast", "reduce")
    if chunks is None:
        chunks = pipeline_chunks(schedule.size, round(count**0.5)) if rooted else 1
    chunks, seed = check_count("chunks", chunks, most=MAX_CHUNKS), check_count("seed", seed, 0)
    schedule.chunks = chunks if rooted else chunks * count
    if count == 1:
        return
    schedule.expect(schedule.chunks * (count - 1) * (2 if kind == "all_reduce" else 1))
    owner = np.full(chunks, schedule.root) if rooted else np.repeat(np.arange(count), chunks)
    fabric, members = schedule.placement()
    links = _links(schedule, fabric, members)
    lanes = np.minimum(fabric.lanes[fabric.resource_link], _MOST_LANES)

    def plan(src: Array, dst: Array) -> tuple[Array, Array, Array]:
        """The link and chunk of each message in the order of starting, and the places of those it waits for."""
        plans = (
            (*spread(src[o], dst[o], links.duration[o], links.resources.take(o), lanes, owner, count, seed), o)
            for o in links.orders
        )
        _, found, order = min(plans, key=lambda plan: plan[0])
        rows = np.flatnonzero(found[:, LINK] != NONE)
        rows = rows[np.argsort(found[rows, ORDER])]
        place = np.full(len(found) + 1, NONE, np.int32)  # with a last entry, so that index NONE gives NONE
        place[rows] = np.arange(len(rows))
        found, chunk = found[rows], rows % len(owner)
        link, sender, receiver = order[found[:, LINK]], found[:, SENDER_FREE], found[:, RECEIVER_FREE]
        # Waiting for a lane's last message keeps to the plan under every sharing model.
        awaited = [src[link] * len(owner) + chunk, sender, np.where(receiver == sender, NONE, receiver)]
        return link, chunk, place[np.stack(awaited, axis=1)]

    summed = np.full(len(owner), NONE)
    if kind not in ("all_gather", "broadcast"):
        link, chunk, awaited = plan(links.dst, links.src)
        waits, last = Ragged.from_padded(awaited), len(link) - 1
        after = grouped(last - waits.values, len(schedule) + last - waits.owners, len(link))
        back, part = link[::-1], chunk[::-1]
        sent = schedule.add(links.src[back], links.dst[back], part, reduce=True, after=after, path=links.path[back])
        if kind != "all_reduce":
            return
        home = links.dst[back] == owner[part]
        summed = schedule.add(owner, owner, after=grouped(part[home], sent[home], len(owner)))
    if kind == "all_reduce" and (opposite := _opposites(links)) is not None:
        link = opposite[link]  # the plan for the reversed links serves again
    else:
        link, chunk, awaited = plan(links.src, links.dst)
    awaited = np.where(awaited == NONE, NONE, awaited + len(schedule))
    awaited[:, 0] = np.where(awaited[:, 0] == NONE, summed[chunk], awaited[:, 0])
    schedule.add(links.src[link], links.dst[link], chunk, after=awaited, path=links.path[link])


def _links(schedule: Schedule, fabric: Fabric, members: Array) -> _RankLinks:
    rank = np.full(len(fabric.labels), NONE)
    rank[members] = np.arange(len(members))
    found = _paths_between_ranks(fabric, members, rank)
    paths = Ragged.from_lists(found)
    src = rank[fabric.link_src[paths.values[paths.offsets[:-1]]]]
    dst = rank[fabric.link_dst[paths.values[paths.offsets[1:] - 1]]]
    seconds = schedule.size / schedule.chunks / paths.reduce(np.minimum, fabric.bandwidth[paths.values], 0)
    duration = np.maximum(np.rint(seconds * PS_PER_S) + paths.reduce(np.add, fabric.latency[paths.values], 0), 1)
    if duration.max() * schedule.chunks > MAX_TIME_PS:
        raise past_the_clock("the collective")
    lanes = paths.reduce(np.minimum, fabric.lanes[paths.values], 0).clip(1, _MOST_LANES)
    path = np.repeat(np.arange(paths.rows), lanes)
    # Among equals every rank first tries the same distance ahead, so that on a switch none is left without a partner.
    ahead, hops = (dst - src)[path] % len(members), paths.counts[path]
    orders = [np.lexsort((ahead, hops, duration[path]))]
    if hops.max() > 1:  # ranks that share a switch may do better to try distant ranks as early as near ones
        orders.append(np.lexsort((ahead, seconds[path])))
    resources = Ragged.from_lists([list(dict.fromkeys(fabric.resource[links].tolist())) for links in found])
    schedule.paths = [[int(fabric.link_src[links[0]]), *fabric.link_dst[links].tolist()] for links in found]
    return _RankLinks(src[path], dst[path], duration[path].astype(np.int64), resources.take(path), path, orders)


def _opposites(links: _RankLinks) -> Array | None:
    """Each link's equal in the other direction, if all have one and none share a resource."""
    if len(np.unique(links.resources.values)) < len(links.resources.values):
        return None
    out, back = np.lexsort((links.duration, links.dst, links.src)), np.lexsort((links.duration, links.src, links.dst))
    pairs = ((links.src, links.dst), (links.dst, links.src), (links.duration, links.duration))
    return back[np.argsort(out)] if all((one[out] == other[back]).all() for one, other in pairs) else None


def _paths_between_ranks(fabric: Fabric, members: Array, rank: Array) -> list[list[int]]:
    """The links between members, and the pieces between members of some paths through other nodes."""
    count, inside = len(members), rank != NONE
    direct = np.flatnonzero(inside[fabric.link_src] & inside[fabric.link_dst])
    found = {(link,) for link in direct.tolist()}
    senders = np.unique(rank[fabric.link_src[inside[fabric.link_src] & (~inside & fabric.transit)[fabric.link_dst]]])
    shifts = np.array([*range(1, _NEAR_RANKS + 1), *(1 << bit for bit in range(count.bit_length()))])
    src, dst = np.repeat(senders, 2 * len(shifts)), (senders[:, None] + np.append(shifts, -shifts)).ravel() % count
    # Each component that the direct links form must reach the next, even if no shift leads there.
    components = _components(rank[fabric.link_src[direct]], rank[fabric.link_dst[direct]], count)
    src, dst, _ = distinct_pairs(np.append(src, components), np.append(dst, np.roll(components, -1)))
    with context("the synthesized algorithm"):
        paths = shortest_paths(fabric, members[src], members[dst])
    cuts = np.flatnonzero(inside[fabric.link_dst[paths.values]]) + 1
    links = paths.values.tolist()
    found |= {tuple(links[low:high]) for low, high in pairwise([0, *cuts.tolist()])}
    return [list(path) for path in sorted(found)]


def _components(src: Array, dst: Array, count: int) -> Array:
    """The lowest rank of each set of ranks that these links join in both directions."""
    graph = nx.DiGraph()
    graph.add_nodes_from(range(count))
    graph.add_edges_from(zip(src.tolist(), dst.tolist(), strict=True))
    return np.array(sorted(map(min, nx.strongly_connected_components(graph))))


add_algorithm(
    Algorithm("synthesized", ("all_reduce", "reduce_scatter", "all_gather", "broadcast", "reduce"), synthesized)
)
