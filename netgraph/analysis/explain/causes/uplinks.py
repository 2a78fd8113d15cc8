"""Contention between switches: flows that routing put on one link, or more traffic than all the links can carry.

A flow's alternatives at a hop are the links that paths of the same length, over the same classes, take at that hop.
Had the traffic been spread evenly over them, each would have been busy for their mean time. What that exceeds the
flow's own transmission by is oversubscription, and what its actual link was busy beyond that is a collision.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from netgraph.analysis.explain.evidence import NOTICEABLE, Cause, Evidence
from netgraph.analysis.explain.occupancy import Crossings, busy_times
from netgraph.analysis.explain.peers import Peers
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array
from netgraph.topologies.capacity_over_time import lost_times

_SAMPLES = 64  # flows of the path, drawn by the time that they lost
_OVERSUBSCRIBED = 1.05  # a switch's capacity from below over that onwards
_HASHING = "ecmp"


class Loss(NamedTuple):
    """Picoseconds lost by a flow of the path, and those like it."""

    place: int  # in the path
    link: int
    time: float


def collisions(evidence: Evidence) -> Cause | None:
    losses, routing = _losses(evidence)[0], evidence.trace.summary["routing"]
    if (time := sum(loss.time for loss in losses)) < NOTICEABLE * evidence.trace.end:
        return None
    where, link = _mainly(evidence, losses)
    advice = "`balance: load`" if routing.startswith("spray") else "`spray` or adaptive routing"
    if evidence.trace.sprays_by_load:
        advice = "a larger `k`, for more paths"
    title = "Hash collisions" if routing.startswith(_HASHING) else "Collisions"
    text = f"{title} cost an estimated {evidence.cost(time)}{where}: routing `{routing}` puts several flows on one of"
    text += f" the {evidence.peers.class_title(link)} while others as good have room. Try {advice}."
    return Cause("collisions", evidence.peers.class_name(link), time, text)


def oversubscription(evidence: Evidence) -> Cause | None:
    losses = _losses(evidence)[1]
    if (time := sum(loss.time for loss in losses)) < NOTICEABLE * evidence.trace.end:
        return None
    where, link = _mainly(evidence, losses)
    title, ratio = evidence.peers.class_title(link), _ratio(evidence.peers, link)
    text = f"Oversubscription ({ratio:.3g}:1) of the {title} costs an estimated {evidence.cost(time)}{where};"
    text += " spreading the flows cannot help, so add such links or keep that traffic under one switch."
    return Cause("oversubscription", evidence.peers.class_name(link), time, text)


def _mainly(evidence: Evidence, losses: list[Loss]) -> tuple[str, int]:
    """A clause on the step that has most of the losses, and the link that has."""
    places, links, times = map(np.array, zip(*losses, strict=True))
    where = evidence.mostly_in(np.bincount(places, times, len(evidence.path.rows)))
    return where, int(np.bincount(links, times).argmax())


@lru_cache(maxsize=1)
def _losses(evidence: Evidence) -> tuple[list[Loss], list[Loss]]:
    """The path's losses to collisions, and those to oversubscription."""
    trace, path, peers, links = evidence.trace, evidence.path, evidence.peers, evidence.trace.links
    lost = np.where(path.rows < trace.flows, path.parts["contention"], 0)
    if not lost.any() or not peers.joins_switches.any():
        return [], []
    each = lost.sum() / _SAMPLES
    places, draws = np.unique(np.searchsorted(np.cumsum(lost), (np.arange(_SAMPLES) + 0.5) * each), return_counts=True)
    hops = [_alternatives(peers, trace.routes.row(trace.route[row])) for row in path.rows[places]]
    busy = _busy_times(evidence, places, hops)
    alone = path.parts["transmission"].copy()
    if trace.sharing.stores_and_forwards:  # that of one hop, and not of all
        flows = path.rows[places]
        alone[places] = trace.sending_time(flows, trace.route_bandwidth[trace.route[flows]]) + path.shared_time[places]
    collided, oversubscribed = [], []
    for place, count, own, times in zip(places.tolist(), draws.tolist(), hops, busy, strict=True):
        if not own:
            continue
        needed, scale = alone[place], count * each / lost[place]
        took = needed + lost[place]
        even = {link: np.average(times[others], weights=links.capacity[others]) for link, others in own.items()}
        if narrow := [link for link in own if _ratio(peers, link) > _OVERSUBSCRIBED]:
            link = max(narrow, key=even.__getitem__)
            oversubscribed.append(Loss(place, link, scale * (np.clip(even[link], needed, took) - needed)))
        if avoidable := [link for link in own if _could_spread(evidence, link)]:
            out = {link: _mean_outage(trace, path.rows[place], others) for link, others in own.items()}
            link, spread = max(avoidable, key=times.__getitem__), max(needed, *(even[one] + out[one] for one in own))
            collided.append(Loss(place, link, scale * max(min(times[link], took) - spread, 0)))
    return collided, oversubscribed


def _mean_outage(trace: TraceView, flow: int, links: Array) -> float:
    """The time that events took from these links while the flow ran. A dead link is idle, but has no room."""
    if not len(trace.changes.time):
        return 0.0
    begin, end = np.full(len(links), trace.requested[flow]), np.full(len(links), trace.finish[flow])
    lost = lost_times(trace.changes, links, begin, end, np.ones(len(links)))
    return float(np.average(lost, weights=trace.links.capacity[links]))


def _busy_times(evidence: Evidence, places: Array, hops: list[dict[int, Array]]) -> Array:
    """A row for each place in the path: how long each of its alternatives was busy meanwhile, by link id."""
    links = evidence.trace.links
    wanted = np.zeros((len(places), len(links)), bool)
    for row, own in zip(wanted, hops, strict=True):
        for others in own.values():
            row[others] = True
    busy, (place, link) = np.zeros(wanted.shape), np.nonzero(wanted)
    if len(link):
        busy[wanted] = busy_times(evidence.trace, Crossings(evidence.path.rows[places[place]], links.resource[link]))
    return busy


def _alternatives(peers: Peers, route: Array) -> dict[int, Array]:
    """For each link of the route that joins two switches, the links that could stand in its place, itself included."""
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
    return {link: others for link, others in found.items() if peers.joins_switches[link]}


def _could_spread(evidence: Evidence, link: int) -> bool:
    """Within a tier, as on a grid of routers, a fixed routing loads the middle more for good reason."""
    peers, links = evidence.peers, evidence.trace.links
    changes_tier = peers.tier[links.src[link]] != peers.tier[links.dst[link]]
    return not peers.is_slow[link] and (changes_tier or evidence.trace.summary["routing"].startswith(_HASHING))


def _ratio(peers: Peers, link: int) -> float:
    """Of the link's lower switch: its capacity from the tier below over that to other switches, were none slow."""
    links, tier = peers.links, peers.tier
    switch = min(links.src[link], links.dst[link], key=tier.__getitem__)
    own = np.flatnonzero(links.src == switch)
    own = own[np.unique(links.resource[own], return_index=True)[1]]
    capacity, is_down = peers.usual_bandwidth[own] * links.lanes[own], tier[links.dst[own]] < tier[switch]
    return float(capacity[is_down].sum() / max(capacity[~is_down].sum(), 1))
