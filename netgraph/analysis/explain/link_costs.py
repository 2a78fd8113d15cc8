"""The critical path's transmission and latency, charged to links."""

import numpy as np

from netgraph.analysis.explain.critical_path import CriticalPath
from netgraph.analysis.explain.occupancy import Crossings, busiest_of_each, crossings_of
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array, blocks, distinct_pairs
from netgraph.ops.columns import NONE


def transmission_by_link(trace: TraceView, path: CriticalPath) -> Array:
    """Picoseconds for each link. What a `max_rate` of the user's own limited is charged to none."""
    is_flow, bandwidth = path.rows < trace.flows, np.append(trace.links.bandwidth, 0)
    flows, times = path.rows[is_flow], (path.parts["transmission"] - path.shared_time)[is_flow]
    behind_rate = _links_behind_rates(trace, flows)
    charged = np.bincount(path.shared_link + 1, path.shared_time, len(bandwidth)).astype(float)
    for block in blocks(len(flows), 1 << 15):
        owner, link, time = _slowest_hops(trace, flows[block], times[block])
        link = np.where(bandwidth[link] <= trace.max_rate[flows[block]][owner], link, behind_rate[block][owner])
        charged += np.bincount(link + 1, time, len(bandwidth))
    return charged[1:]


def _slowest_hops(trace: TraceView, flows: Array, times: Array) -> tuple[Array, Array, Array]:
    """The hops that make up the flows' transmission `times`: an index into `flows`, the link and its time."""
    if trace.sharing.stores_and_forwards:
        hops, hop_times = trace.hop_times(flows)
        return hops.owners, hops.values, hop_times
    link = trace.slowest_link[trace.route[flows]]
    if trace.sharing.shares_bandwidth:  # of several links as slow, the one that held the flow back
        named = trace.bottleneck[flows]
        tied = (trace.contention[flows] > 0) & (named != NONE)
        tied[tied] = trace.links.bandwidth[named[tied]] == trace.links.bandwidth[link[tied]]
        link = np.where(tied, named, link)
    return np.arange(len(flows)), link, times


def _links_behind_rates(trace: TraceView, flows: Array) -> Array:
    """For each flow whose `max_rate` a library set, the hosts' link that its collective needs longest, or else NONE.

    `nccl` gives all the flows of a call the pace of the slowest, so a flow's own links may have nothing to do with it.
    It knows only the GPUs' own links, so one between switches never sets the pace.
    """
    is_paced = trace.from_library[flows] & np.isfinite(trace.max_rate[flows])
    found = np.where(is_paced, trace.slowest_link[trace.route[flows]], NONE)
    is_paced &= (trace.collective[flows] != NONE) & (found != NONE)
    if not is_paced.any():
        return found
    collective = trace.collective[flows[is_paced]]
    crossings = crossings_of(trace, np.flatnonzero(np.isin(trace.collective, collective)))
    collectives, resources, pair = distinct_pairs(trace.collective[crossings.flow], crossings.resource)
    needed = np.bincount(pair, trace.wire_bytes[crossings.flow]) / trace.links.capacity[resources]
    is_switch = trace.links.kinds == "switch"
    needed[is_switch[trace.links.src[resources]] & is_switch[trace.links.dst[resources]]] = 0
    busiest = busiest_of_each(Crossings(collectives, resources), needed)
    found[is_paced] = resources[busiest][np.searchsorted(collectives[busiest], collective)]
    return found


def latency_by_link(trace: TraceView, flows: Array) -> Array:
    """Each link's latency, times how often the messages that these flows stand for crossed it."""
    in_ring = trace.option("ring_size", 0)[flows] > 0
    own = trace.route_latency[trace.route[flows]]
    paid = np.where(in_ring, own, trace.latency(flows))
    rounds = np.bincount(trace.route[flows], paid / own.clip(1), trace.routes.rows)
    if in_ring.any():
        rounds += _rounds_of_rings(trace, flows[in_ring])
    used = np.flatnonzero(rounds)
    hops = trace.routes.take(used)
    return np.bincount(hops.values, rounds[used][hops.owners], len(trace.links)) * trace.links.latency


def _rounds_of_rings(trace: TraceView, flows: Array) -> Array:
    """The extra latency of flows of folded rings, as crossings of each route.

    The chain of messages that such a flow stands for goes round its ring, so all the ring's hops share the latency.
    Where a hop's messages cannot overlap, the chain may stay on one hop, and only those as slow as that one share it.
    """
    sizes = trace.option("ring_size", 0)
    is_first_part = np.diff(trace.op[: trace.flows], prepend=NONE) != 0
    hops = np.flatnonzero((sizes > 0) & is_first_part)
    ring = (np.cumsum(1 / sizes[hops]) - 0.5 / sizes[hops]).astype(np.int64)  # a ring's flows are consecutive
    own_hop = np.searchsorted(hops, flows, "right") - 1
    rings, critical = ring[-1] + 1, ring[own_hop]
    slowest = np.zeros(rings, np.int64)
    np.maximum.at(slowest, critical, trace.unloaded_time(flows))
    holds_links = trace.sharing.holds_path & (trace.size[hops] > 0)
    overlaps = (trace.option("ring_passes", 0)[hops] > 0) & ~holds_links
    shares = overlaps | np.isclose(trace.unloaded_time(hops), slowest[ring], rtol=0.01)
    shares[own_hop] = True
    routes, ring = trace.route[hops[shares]], ring[shares]
    extra = np.bincount(critical, trace.extra_latency[flows], rings)
    rounds = extra / np.bincount(ring, trace.route_latency[routes], rings).clip(1)
    return np.bincount(routes, rounds[ring], trace.routes.rows)
