"""Where to draw each node: grids as grids, switched fabrics in tiers, and anything else by layout."""

import math
from collections import Counter
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from scipy.sparse import csgraph, csr_matrix

from netgraph.analysis.trace_columns import Links
from netgraph.arrays import Array, ordinals
from netgraph.topologies.layout import find_routers

_MOST_STRESS_NODES = 150  # the stress layout is quadratic
_PIVOTS = 24


class Positions(NamedTuple):
    kind: str  # "grid", "tiers" or "free"
    xy: Array  # on a grid or a free layout, neighbours are about 1 apart; in tiers, x is in [0, 1] and y the tier
    coords: Array | None = None  # on a grid: each node's position on every axis, NaN if it has none
    node_scale: float = 1.0  # below 1 where ranks must fit between routers


def place(links: Links, topology: dict[str, Any]) -> Positions:
    router = find_routers(links.kinds, links.coords, links.src, links.dst)
    if router is not None and topology.get("name") != "hyperx":
        return _concentrated(links, router, topology)
    known = np.array([bool(coord) for coord in links.coords])
    axes = {len(coord) for coord in links.coords if coord}
    spots = {tuple(coord) for coord in links.coords if coord}
    if len(axes) == 1 and known[links.kinds != "memory"].all() and len(spots) > 1:
        return _grid(links, known, axes.pop(), topology)
    if (links.kinds == "switch").any() and (links.kinds == "compute").any():
        return _tiers(links)
    return Positions("free", _free(links))


def _concentrated(links: Links, router: Array, topology: dict[str, Any]) -> Positions:
    """The routers as a grid, each with its ranks on the diagonals around it."""
    routers = (links.kinds == "switch") & np.array([bool(coord) for coord in links.coords])
    at = {tuple(links.coords[node] or ()): node for node in np.flatnonzero(routers).tolist()}
    ranks = np.flatnonzero(links.kinds == "compute")
    homes = np.array(
        [router[rank] if router[rank] >= 0 else at.get(tuple(links.coords[rank] or ()), -1) for rank in ranks]
    )
    in_order = np.repeat(np.flatnonzero(routers), len(ranks) // np.count_nonzero(routers))
    if len(in_order) == len(ranks) and (homes == in_order)[homes >= 0].all():  # so too for ranks that lost their links
        homes = in_order
    ranks, homes = ranks[homes >= 0], homes[homes >= 0]
    kind, xy, coords, _ = _grid(links, routers, len(next(iter(at))), topology)
    nth = ordinals(homes)
    each = math.ceil((nth.max() + 1) / 4)  # in a quadrant
    angle = np.pi / 2 * (nth % 4 + (nth // 4 + 1) / (each + 1))
    xy[ranks] = xy[homes] + 0.45 * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return Positions(kind, xy, coords, 0.6 / math.sqrt(each))


def _adjacency(links: Links) -> csr_matrix:
    count = len(links.names)
    one_way = csr_matrix((np.ones(len(links)), (links.src, links.dst)), (count, count))
    return ((one_way + one_way.T) > 0).astype(float)


def _grid(links: Links, known: Array, axes: int, topology: dict[str, Any]) -> Positions:
    coords = np.array([coord if on else [np.nan] * axes for coord, on in zip(links.coords, known, strict=True)], float)
    known = known & (links.kinds != "memory")
    coords[~known] = np.nan
    if not known.any():
        return Positions("free", _free(links))
    steps = coords - np.nanmin(coords, axis=0)
    sizes = np.nanmax(steps, axis=0) + 1
    steps, sizes = steps[:, sizes > 1], sizes[sizes > 1]
    whole = (steps[known] == np.rint(steps[known])).all()
    if not len(sizes) or (len(sizes) > 2 and (not whole or sizes.max() <= 2)):  # a hypercube has no planes to show
        return Positions("free", _free(links))
    spans = np.abs(steps[links.dst] - steps[links.src]).sum(axis=1)
    if len(sizes) == 1 and sizes[0] > 2 and (sizes[0] > 16 or (spans > 1).any()):
        angle = 2 * np.pi * steps[:, 0] / sizes[0]
        xy, kind = np.stack([np.sin(angle), np.cos(angle)], axis=1) / (2 * np.sin(np.pi / sizes[0])), "free"
    elif len(sizes) > 2:  # the planes side by side
        plane = (steps[:, 2:] * np.cumprod([1, *sizes[2:-1]])).sum(axis=1)
        across = math.ceil(math.sqrt(sizes[2:].prod() * sizes[1] / sizes[0]))
        xy, kind = steps[:, :2] + np.stack([plane % across, -(plane // across)], axis=1) * (sizes[:2] + 1), "grid"
    else:
        xy, kind = np.pad(steps, ((0, 0), (0, 2 - len(sizes)))), "grid"
        if not whole or np.nanmin(spans, initial=np.inf, where=spans > 0) > 1:  # placed by hand, in any unit
            xy, kind = _spaced(xy, links), "free"
    _place_memories(links, xy, known, topology if kind == "grid" else {})
    # Nodes that a user gave one position would hide each other.
    _, spot, counts = np.unique(xy, axis=0, return_inverse=True, return_counts=True)
    nth = ordinals(spot)
    angle = np.pi / 4 + 2 * np.pi * nth / counts[spot]
    xy[nth > 0] += 0.4 * np.stack([np.cos(angle), np.sin(angle)], axis=1)[nth > 0]
    return Positions(kind, xy, steps if kind == "grid" else None)


def _place_memories(links: Links, xy: Array, known: Array, topology: dict[str, Any]) -> None:
    """Each memory goes beside the nodes it serves: outside a plain grid's rim, or else between the links."""
    adjacent = _adjacency(links)[:, known]
    low, high = xy[known].min(axis=0), xy[known].max(axis=0)
    taken = Counter[tuple[float, ...]]()
    inside = "dies" in topology and math.prod(topology["dies"]) > 1
    # A node with no link to the grid, such as a dead one, has no place in it. They go in rows just below.
    loose = ~known & (np.diff(adjacent.indptr) == 0)
    below, along = np.divmod(np.arange(np.count_nonzero(loose)), 2 * int(high[0] - low[0]) + 1)
    xy[loose] = low + np.stack([0.5 * along + 0.25, -0.8 - 0.5 * below], axis=1)
    for node in np.flatnonzero(~known & ~loose).tolist():
        hosts = xy[known][adjacent.indices[adjacent.indptr[node] : adjacent.indptr[node + 1]]]
        spot = hosts.mean(axis=0)
        outward = np.where(spot >= high, 1.0, 0.0) - np.where(spot <= low, 1.0, 0.0)
        sides = [(0.36, 0.36), (-0.36, -0.36), (0.36, -0.36), (-0.36, 0.36)]
        if inside and spot[0] % topology["tiles"][0] == topology["tiles"][0] - 1:
            sides = [(-x, y) for x, y in sides]  # stay on the memory's own die
        elif not inside and outward.any() and not np.any(topology.get("wrap", False)):
            sides.insert(0, (0.8 * outward[0], 0) if outward[0] else (0, 0.8 * outward[1]))
        xy[node] = spot + sides[taken[tuple(spot)] % len(sides)]
        taken[tuple(spot)] += 1


def name_stem(name: str) -> str:
    """Such as `spine` of `spine3`."""
    return name.rstrip("0123456789_-.")


def _tiers(links: Links) -> Positions:
    """Compute nodes in a row, switches above by distance, and servers' own switches and memories below."""
    adjacent, count = _adjacency(links), len(links.names)
    computes, switches = links.kinds == "compute", links.kinds == "switch"
    tier = csgraph.dijkstra(adjacent, indices=np.flatnonzero(computes), min_only=True, unweighted=True)
    # A switch that no rank reaches, such as a dead one, joins those named like it.
    stems = [name_stem(name) for name in links.names]
    tier_of = {stems[node]: tier[node] for node in np.flatnonzero(switches & np.isfinite(tier))}
    tier[np.isinf(tier)] = [tier_of.get(stems[node], 1) for node in np.flatnonzero(np.isinf(tier))]
    degree = adjacent @ np.ones(count)
    local = switches & (adjacent @ switches == 0) & (degree > 0)
    if local.any() and (local == (switches & (degree > 0))).all():  # no switch has an uplink: tell them apart by speed
        speed = np.zeros(count)
        np.maximum.at(speed, links.src, links.capacity)
        local &= speed > speed[local].min()
    tier[local] = -1
    tier[(links.kinds == "memory") & (tier == 1)] = -2 if local.any() else -1
    x = np.zeros(count)
    placed = np.zeros(count, bool)
    for level in sorted(set(tier.tolist()), key=abs):
        nodes = np.flatnonzero(tier == level)
        centres = (adjacent[nodes] @ np.where(placed, x, 0)) / np.maximum(adjacent[nodes] @ placed, 1)
        if (degree[nodes] == 0).any():  # a dead switch keeps its place among those numbered like it
            centres = np.maximum.accumulate(centres)
        x[nodes[np.argsort(centres.round(9), kind="stable")]] = (np.arange(len(nodes)) + 0.5) / len(nodes)
        placed[nodes] = True
    return Positions("tiers", np.stack([x, tier], axis=1))


def _free(links: Links) -> Array:
    """Distances on the page follow hops: by pivot MDS (Brandes and Pich, 2006), then Kamada-Kawai if small."""
    adjacent, count = _adjacency(links), len(links.names)
    angle = 2 * np.pi * np.arange(count) / count
    circle = np.stack([np.sin(angle), np.cos(angle)], axis=1)
    if count < 4 or not len(links) or adjacent.nnz > 0.5 * count * (count - 1):
        return circle * max(count / (2 * np.pi), 0.6)
    rows, nearest = [], np.full(count, np.inf)
    for _ in range(min(_PIVOTS, count)):
        rows.append(csgraph.dijkstra(adjacent, indices=int(nearest.argmax()), unweighted=True))
        nearest = np.minimum(nearest, rows[-1])
    hops = np.array(rows).T
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    squared = hops**2 - (hops**2).mean(axis=0)
    vectors, sizes, _ = np.linalg.svd(squared - squared.mean(axis=1, keepdims=True), full_matrices=False)
    xy = vectors[:, :2] * np.sqrt(sizes[:2])
    xy = xy / np.abs(xy).max() + 0.3 / math.sqrt(count) * np.random.default_rng(0).normal(size=(count, 2))
    if count <= _MOST_STRESS_NODES:
        every = csgraph.shortest_path(adjacent, unweighted=True)
        every[np.isinf(every)] = every[np.isfinite(every)].max() + 1
        distances = {node: dict(enumerate(row)) for node, row in enumerate(every.tolist())}
        found = nx.kamada_kawai_layout(nx.empty_graph(count), dist=distances, pos=dict(enumerate(xy)))
        xy = np.array([found[node] for node in range(count)])
    return _spaced(xy, links)


def _spaced(xy: Array, links: Links) -> Array:
    """Scaled so that a node has about a unit square to itself."""
    extent = float(np.nanmax(np.nanmax(xy, axis=0) - np.nanmin(xy, axis=0)))
    return xy * (1.2 * math.sqrt(len(links.names)) / extent)
