"""The critical path's contention between switches, divided by what would have avoided it.

A flow's alternatives at a hop are the links that paths of the same length, over the same classes, take at that hop.
Had the traffic been spread evenly over them, each would have been busy for their mean time. What that exceeds the
flow's own transmission and its hosts' links by is oversubscription. Events add the further time that the same traffic
needs on the capacity that they left, and what the flow's actual link was busy beyond that is a collision.
"""

from typing import NamedTuple

import numpy as np

from netgraph.analysis.explain.critical_path import CriticalPath
from netgraph.analysis.explain.occupancy import Crossings, busy_times
from netgraph.analysis.explain.peers import Peers
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array
from netgraph.topologies.capacity_over_time import lost_times

_SAMPLES = 64  # flows of the path, drawn by the time that they lost
_OVERSUBSCRIBED = 1.05  # a switch's capacity from below over that onwards


class Loss(NamedTuple):
    """Picoseconds lost by a flow of the path, and those like it."""

    place: int  # in the path
    link: int
    time: float


class UplinkLosses(NamedTuple):
    collisions: list[Loss]
    oversubscription: list[Loss]
    outages: list[Loss]  # sharing the links that events left. The link is the one that was out longest


def uplink_losses(trace: TraceView, path: CriticalPath, peers: Peers) -> UplinkLosses:
    links, found = trace.links, UplinkLosses([], [], [])
    lost = np.where(path.rows < trace.flows, path.parts["contention"], 0)
    if not lost.any() or not peers.joins_switches.any():
        return found
    each = lost.sum() / _SAMPLES
    places, draws = np.unique(np.searchsorted(np.cumsum(lost), (np.arange(_SAMPLES) + 0.5) * each), return_counts=True)
    hops = [_alternatives(peers, trace.routes.row(trace.route[row])) for row in path.rows[places]]
    busy = _busy_times(trace, path.rows[places], hops)
    alone = path.parts["transmission"].copy()
    if trace.sharing.stores_and_forwards:  # that of one hop, and not of all
        flows = path.rows[places]
        alone[places] = trace.sending_time(flows, trace.route_bandwidth[trace.route[flows]]) + path.shared_time[places]
    for place, count, own, times in zip(places.tolist(), draws.tolist(), hops, busy, strict=True):
        if not own:
            continue
        took, scale = alone[place] + lost[place], count * each / lost[place]
        even = {link: np.average(times[others], weights=links.capacity[others]) for link, others in own.items()}
        uplinks = [link for link in own if peers.joins_switches[link]]
        needed = min(max([alone[place], *(even[link] for link in own if link not in uplinks)]), took)
        if narrow := [link for link in uplinks if oversubscription_ratio(peers, link) > _OVERSUBSCRIBED]:
            link = max(narrow, key=even.__getitem__)
            found.oversubscription.append(Loss(place, link, scale * (np.clip(even[link], needed, took) - needed)))
        spread = healthy = max(needed, *even.values())
        if len(trace.changes.time):  # a dead link is idle, but has no room
            out = {link: _outages(trace, path.rows[place], own[link]) for link in uplinks}
            kept = {link: 1 - np.average(out[link], weights=links.capacity[own[link]]) for link in uplinks}
            left = {link: even[link] / max(kept[link], 1e-9) for link in uplinks}
            link = max(uplinks, key=left.__getitem__)
            spread = max(healthy, left[link])
            if (time := min(spread - path.parts["events"][place], took) - healthy) > 0:
                found.outages.append(Loss(place, int(own[link][out[link].argmax()]), scale * time))
        if avoidable := [link for link in uplinks if _could_spread(trace, peers, link)]:
            link = max(avoidable, key=times.__getitem__)
            found.collisions.append(Loss(place, link, scale * max(min(times[link], took) - spread, 0)))
    return found


def _outages(trace: TraceView, flow: int, links: Array) -> Array:
    """The share of each of these links that events took while the flow ran."""
    begin, end = np.full(len(links), trace.requested[flow]), np.full(len(links), trace.finish[flow])
    return lost_times(trace.changes, links, begin, end, np.ones(len(links))) / (end - begin)


def _busy_times(trace: TraceView, flows: Array, hops: list[dict[int, Array]]) -> Array:
    """A row for each flow: how long each of its alternatives was busy meanwhile, by link id."""
    wanted = np.zeros((len(flows), len(trace.links)), bool)
    for row, own in zip(wanted, hops, strict=True):
        for others in own.values():
            row[others] = True
    busy, (index, link) = np.zeros(wanted.shape), np.nonzero(wanted)
    if len(link):
        busy[wanted] = busy_times(trace, Crossings(flows[index], trace.links.resource[link]))
    return busy


def _alternatives(peers: Peers, route: Array) -> dict[int, Array]:
    """For each link of a route between switches, the links that could stand in its place, itself included."""
    if not peers.joins_switches[route].any():
        return {}
    links = peers.links
    layers, reached = [], links.src[route[:1]]
    for link in route:  # forwards from the source
        layers.append(np.flatnonzero((peers.group == peers.group[link]) & np.isin(links.src, reached)))
        reached = links.dst[layers[-1]]
    found, reached = {}, links.dst[route[-1:]]
    for link, layer in zip(route[::-1].tolist(), layers[::-1], strict=True):  # and of those, backwards from the end
        found[link] = layer[np.isin(links.dst[layer], reached)]
        reached = links.src[found[link]]
    return found


def _could_spread(trace: TraceView, peers: Peers, link: int) -> bool:
    """Within a tier, as on a grid of routers, a fixed routing loads the middle more for good reason."""
    changes_tier = peers.tier[trace.links.src[link]] != peers.tier[trace.links.dst[link]]
    return not peers.is_slow[link] and (changes_tier or is_hashed(trace))


def is_hashed(trace: TraceView) -> bool:
    return bool(trace.summary["routing"].startswith("ecmp"))


def oversubscription_ratio(peers: Peers, link: int) -> float:
    """Of the link's lower switch: its capacity from the tier below over that to other switches, were none slow."""
    links, tier = peers.links, peers.tier
    switch = min(links.src[link], links.dst[link], key=tier.__getitem__)
    own = np.flatnonzero(links.src == switch)
    own = own[np.unique(links.resource[own], return_index=True)[1]]
    capacity, is_down = peers.usual_bandwidth[own] * links.lanes[own], tier[links.dst[own]] < tier[switch]
    return float(capacity[is_down].sum() / max(capacity[~is_down].sum(), 1))
