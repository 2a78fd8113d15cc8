"""Straight legs across a mesh or torus, from which the grid policies make their paths."""

from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged
from netgraph.errors import RoutingError
from netgraph.routing.strategy import lost_to_faults
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.topologies.layout import Grid, grid_of, routers_of
from netgraph.topologies.search import link_ends


class GridLines(NamedTuple):
    """Every straight line of a grid as a run of link ids, so that a leg of a path is one slice.

    A line is stored twice over, for legs that wrap. Where a step has no link, or must stop at a node that
    does not forward, the table holds a negative number, the bitwise complement of the entry's index.
    """

    grid: Grid
    table: Array
    ends: Array  # the two nodes of each entry
    start: Array  # by axis, direction (0 is positive) and flat position: the step that leaves there

    def obstacle(self, fabric: Fabric, entry: int) -> str:
        """What a path lacks at a negative entry, for a message."""
        src, dst = self.ends[~entry]
        if min(src, dst) < 0:
            return "a position of the grid that has no node"
        if fabric.links_between(src, dst) >= 0:
            return f"to pass through {fabric.names[src]}, whose `transit` is false"
        return f"the link {fabric.names[src]} -> {fabric.names[dst]}, which is dead or missing"


@per_fabric
def suits_xy(fabric: Fabric) -> bool:
    """Whether the fabric is a mesh or torus, whole or damaged: every link on its grid is one step long."""
    grid = grid_of(fabric)
    if grid is None:
        return False
    on = grid.position[:, 0] >= 0
    inner = on[fabric.link_src] & on[fabric.link_dst]
    steps = grid.distance(fabric.link_src[inner], fabric.link_dst[inner]).sum(axis=1)
    memory = fabric.kinds == "memory"
    touches_grid = on[fabric.link_src] | on[fabric.link_dst]
    touches_grid |= (memory[fabric.link_src] | memory[fabric.link_dst]) & (routers_of(fabric) is not None)
    relays = ~on & fabric.transit & (np.bincount(fabric.link_src, ~memory[fabric.link_dst], len(on)) > 1)
    return bool(inner.any() and (steps == 1).all() and touches_grid.all() and not relays.any())


def _required_grid(fabric: Fabric) -> Grid:
    grid = grid_of(fabric)
    if grid is None:
        raise RoutingError("the policy needs a grid: give the nodes distinct, whole `coord`s, or use `shortest`")
    return grid


@per_fabric
def lines_of(fabric: Fabric) -> GridLines:
    grid = _required_grid(fabric)
    flat = np.arange(grid.node_at.size).reshape(grid.shape)
    start = np.empty((len(grid.shape), 2, flat.size), np.int64)
    ends: list[Array] = []
    for axis, size in enumerate(grid.shape):
        for direction, step in enumerate((1, -1)):
            lines = np.moveaxis(flat, axis, -1).reshape(-1, size)[:, ::step]
            begins = sum(map(len, ends)) + 2 * size * np.arange(len(lines))
            start[axis, direction, lines] = begins[:, None] + np.arange(size)
            nodes = np.tile(grid.node_at.ravel()[lines], 2)
            ends.append(np.stack([nodes, np.roll(nodes, -1, axis=1)], axis=-1).reshape(-1, 2))
    # The links themselves come last, for the steps on and off the grid.
    pairs = np.concatenate([*ends, np.stack([fabric.link_src, fabric.link_dst], axis=1)])
    links = np.where(pairs.min(axis=1) < 0, -1, fabric.links_between(pairs[:, 0], pairs[:, 1]))
    table = np.where(links < 0, ~np.arange(len(links)), links).astype(np.int32)
    return GridLines(grid, table, pairs, start)


@per_fabric
def unused_links_note(fabric: Fabric, policy: str) -> tuple[str, ...]:
    """A note if some links could carry traffic between places of the grid, but are no step along it."""
    grid = _required_grid(fabric)
    src, dst, on = fabric.link_src, fabric.link_dst, grid.position[:, 0] >= 0
    long = on[src] & on[dst] & (grid.distance(src, dst).sum(axis=1) > 1)
    shortcuts = ~on & (fabric.kinds == "switch") & (np.diff(fabric.out_links) > 1)
    between_ranks = ~on[src] & ~on[dst] & (fabric.kinds[src] == "compute") & (fabric.kinds[dst] == "compute")
    through = (shortcuts[src] & on[dst]) | (on[src] & shortcuts[dst])
    if not (unused := long | through | between_ranks).any():
        return ()
    return (
        f"`{policy}` goes one step of the grid at a time, so it never uses {unused.sum():,} of the links, such as "
        f"{fabric.link_name(int(unused.argmax()))}. To use them, set `routing: ecmp` or `adaptive`.",
    )


def grid_paths(fabric: Fabric, src: Array, dst: Array, reverse: bool, positive: Array) -> Ragged:
    """Dimension-order paths, with negative entries where they are blocked.

    `positive` says which way ties go, and broadcasts to (pair, axis).
    """
    grid, table, _, start = lines_of(fabric)
    axes = len(grid.shape)
    # The legs: from a memory to its rank, onto the grid, along each axis, off the grid, and to a memory.
    starts = np.zeros((len(src), axes + 4), np.int64)
    counts = np.zeros((len(src), axes + 4), np.int32)
    first_link = len(table) - len(fabric.link_src)
    (src, from_memory), (dst, to_memory) = at_rank(fabric, src), at_rank(fabric, dst, incoming=True)
    on, injection = _onto_grid(fabric, grid, src, dst)
    off, ejection = _onto_grid(fabric, grid, dst, on, incoming=True)
    for leg, link in ((0, from_memory), (1, injection), (-2, ejection), (-1, to_memory)):
        starts[:, leg], counts[:, leg] = first_link + link, link >= 0
    counts[(src == dst) & ((from_memory >= 0) | (to_memory >= 0)), 1:-1] = 0
    here, there, steps = grid.position[on], grid.position[off], grid.steps(on, off, positive)
    flat = np.ravel_multi_index(tuple(here.T), grid.shape)
    for leg, axis in enumerate(reversed(range(axes)) if reverse else range(axes), 2):
        direction = (steps[:, axis] < 0).astype(np.int8)
        starts[:, leg], counts[:, leg] = start[axis, direction, flat], np.abs(steps[:, axis])
        flat = flat + (there[:, axis] - here[:, axis]) * np.int64(np.prod(grid.shape[axis + 1 :]))
    paths = Ragged.from_slices(table, starts, counts)
    if not fabric.transit[grid.position[:, 0] >= 0].all() or counts[:, [0, -1]].any():
        stopped = (paths.values >= 0) & fabric.breaks_transit(Ragged(paths.offsets, paths.values.clip(0)))
        paths.values[stopped] = ~(first_link + paths.values[stopped])
    return paths


def grid_ends(fabric: Fabric, src: Array, dst: Array) -> tuple[Array, Array, Array]:
    """Where each pair gets on and off the grid, and by axis whether both ways round are equally short."""
    grid = _required_grid(fabric)
    src, dst = at_rank(fabric, src)[0], at_rank(fabric, dst, incoming=True)[0]
    on, _ = _onto_grid(fabric, grid, src, dst)
    off, _ = _onto_grid(fabric, grid, dst, on, incoming=True)
    return on, off, (2 * np.abs(grid.position[off] - grid.position[on]) == grid.shape) & grid.wrap


def at_rank(fabric: Fabric, nodes: Array, incoming: bool = False) -> tuple[Array, Array]:
    """For a memory on a rank that is off the grid, that rank and the link to it, or from it; else the node and -1."""
    link = _memory_links(fabric, incoming)[nodes]
    if link.max(initial=-1) < 0:
        return nodes, link
    return np.where(link < 0, nodes, link_ends(fabric, incoming)[1][link]), link


@per_fabric
def _memory_links(fabric: Fabric, incoming: bool) -> Array:
    (near, far), on = link_ends(fabric, incoming), _required_grid(fabric).position[:, 0] >= 0
    links = np.flatnonzero((fabric.kinds[near] == "memory") & (fabric.kinds[far] == "compute") & ~on[far])
    by_node = np.full(len(on), -1, np.int32)
    by_node[near[links]] = links
    by_node[near[on[far]]] = -1  # it has a link to the grid itself
    return by_node


def _onto_grid(fabric: Fabric, grid: Grid, nodes: Array, others: Array, incoming: bool = False) -> tuple[Array, Array]:
    """Each node's place on the grid, and for a node off the grid the link to it, or from it if `incoming`; else -1.

    A node with links to several tiles uses the one nearest the other end. If that end is off the grid too, its first
    tile stands for it.
    """
    link = np.full(len(nodes), -1, np.int32)
    off = np.flatnonzero(grid.position[nodes, 0] < 0)
    if not len(off):
        return nodes, link
    near, far = link_ends(fabric, incoming)
    ports = np.flatnonzero((grid.position[near, 0] < 0) & (grid.position[far, 0] >= 0))
    ports = ports[np.argsort(near[ports], kind="stable")]
    low, high = (np.searchsorted(near[ports], nodes[off], side) for side in ("left", "right"))
    if (low == high).any():
        node = nodes[off[low == high][0]]
        cause = lost_to_faults(fabric, node) or "the policy needs one, and `shortest` does not"
        raise RoutingError(f"{fabric.names[node]} has no link {'from' if incoming else 'to'} the grid: {cause}")
    best, others = np.full(len(off), np.iinfo(np.int64).max), others[off]
    if not incoming and (high - low).max() > 1:
        others, _ = _onto_grid(fabric, grid, others, nodes[off], incoming=True)
    for extra in range(int((high - low).max())):
        port = ports[np.minimum(low + extra, high - 1)]
        distance = np.where(grid.position[others, 0] < 0, 0, grid.distance(far[port], others).sum(axis=1))
        link[off[distance < best]] = port[distance < best]
        best = np.minimum(best, distance)
    return np.where(link < 0, nodes, far[link]), link
