"""Where a fabric's nodes lie: the grid under it, and a ring of neighbours over it."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array
from netgraph.topologies.fabric import Fabric, per_fabric


class Grid(NamedTuple):
    shape: tuple[int, ...]
    wrap: tuple[bool, ...]
    node_at: Array  # by position; -1 at a hole
    position: Array  # by node and axis, counted from 0; -1 for nodes off the grid

    def steps(self, src: Array, dst: Array, positive: Array | bool = True) -> Array:
        """By pair of nodes and axis, the signed steps the short way round. A tie goes up if `positive`."""
        steps, shape = self.position[dst] - self.position[src], np.array(self.shape, np.int32)
        if not any(self.wrap):
            return steps
        ahead = steps % shape
        forward = np.where(2 * ahead == shape, positive, 2 * ahead < shape)
        return np.where(self.wrap, np.where(forward, ahead, ahead - shape), steps)

    def distance(self, src: Array, dst: Array) -> Array:
        """By pair of nodes and axis, the number of steps the short way round."""
        apart = np.abs(self.position[dst] - self.position[src])
        return np.where(self.wrap, np.minimum(apart, self.shape - apart), apart)


def find_routers(kinds: Array, coords: Sequence[Sequence[float] | None], src: Array, dst: Array) -> Array | None:
    """By node, the router that it hangs on, or -1. None unless the links `src -> dst` form a concentrated grid.

    That is one whose switches have coords and are mostly linked along an axis, and whose ranks hang on one switch each.
    """
    placed = (kinds == "switch") & np.array([bool(coord) for coord in coords])
    from_rank = (kinds[src] == "compute") & (kinds[dst] != "memory")
    if not from_rank.any() or not placed[dst[from_rank]].all() or np.bincount(src[from_rank]).max() > 1:
        return None
    spots = {node: tuple(coords[node] or ()) for node in np.flatnonzero(placed).tolist()}
    if len(set(spots.values())) < max(len(spots), 2) or len(set(map(len, spots.values()))) > 1:
        return None
    position = np.zeros((len(kinds), len(next(iter(spots.values())))))
    position[placed] = list(spots.values())
    between = placed[src] & placed[dst]
    along_an_axis = (position[src[between]] != position[dst[between]]).sum(axis=1) == 1
    if 2 * along_an_axis.sum() < between.sum():
        return None
    router = np.full(len(kinds), -1, np.int32)
    router[src[from_rank]] = dst[from_rank]
    return router


@per_fabric
def routers_of(fabric: Fabric) -> Array | None:
    """`find_routers` of a fabric. A rank that has lost its link is still placed by its `router` attribute."""
    # A hyperx is a switched fabric, whose hosts go by their numbers. In a saved one, only its name says so.
    if fabric.graph.name == "hyperx":
        return None
    router = find_routers(fabric.kinds, fabric.coords, fabric.link_src, fabric.link_dst)
    if router is not None:
        for rank in np.flatnonzero((fabric.kinds == "compute") & (router < 0)).tolist():
            router[rank] = fabric.index.get(fabric.graph.nodes[fabric.labels[rank]].get("router"), -1)
    return router


@per_fabric
def home_of(fabric: Fabric) -> Array:
    """By node, the node that stands for it on the grid: its router if it has one, and otherwise itself."""
    nodes, router = np.arange(len(fabric.labels), dtype=np.int32), routers_of(fabric)
    return nodes if router is None else np.where(router < 0, nodes, router)


@per_fabric
def grid_of(fabric: Fabric) -> Grid | None:
    """The grid that the nodes' `coord`s span, or None. Memories, and ranks that hang on routers, are off it."""
    placed: dict[tuple[float, ...], int] = {}
    concentrated = routers_of(fabric) is not None
    # Where a core and its router share a position, the router is the one on the grid.
    for kind in ("switch",) if concentrated else ("compute", "switch"):
        nodes = [node for node in np.flatnonzero(fabric.kinds == kind).tolist() if fabric.coords[node]]
        found = {fabric.coords[node] or (): node for node in nodes}
        if len(found) == len(nodes):
            placed.update(found)
    if len({len(coord) for coord in placed}) != 1:
        return None
    coords = np.array(list(placed), float)
    if concentrated:  # routers may be spaced to leave room for their ranks
        coords = np.stack([np.unique(axis, return_inverse=True)[1] for axis in coords.T], axis=1)
    if (coords != np.rint(coords)).any():
        return None
    coords -= coords.min(axis=0)
    shape = tuple(int(size) + 1 for size in coords.max(axis=0))
    if math.prod(shape) > 16 * len(placed) or len(shape) > 30:
        return None
    position = np.full((len(fabric.labels), len(shape)), -1, np.int32)
    position[list(placed.values())] = coords
    node_at = np.full(shape, -1, np.int32)
    node_at[tuple(coords.astype(int).T)] = list(placed.values())
    src, dst = position[fabric.link_src], position[fabric.link_dst]
    along = (src[:, 0] >= 0) & (dst[:, 0] >= 0) & ((src != dst).sum(axis=1) == 1)
    wraps = (np.abs(src - dst)[along] == np.array(shape) - 1).any(axis=0)
    stated = fabric.graph.graph.get("wrap")  # remembers wrap links that faults have all removed
    if isinstance(stated, tuple | list) and len(stated) == len(shape):
        wraps |= np.array(stated, bool)
    return Grid(shape, tuple(bool(w and size > 2) for w, size in zip(wraps, shape, strict=True)), node_at, position)


@per_fabric
def ring_order(fabric: Fabric) -> Array:
    """The live ranks in an order that follows the fabric's neighbours as far as it can."""
    ranks = fabric.ranks
    orders = [ranks]
    if len(ranks) < 3 or not _gaps(fabric, ranks):
        return ranks
    grid = grid_of(fabric)
    if grid and routers_of(fabric) is not None:
        return _ranks_along(fabric, grid_cycle(grid))
    if grid and (grid.position[ranks, 0] >= 0).all():
        cycle = grid_cycle(grid)
        orders.insert(0, cycle[np.isin(cycle, ranks)])
        if _gaps(fabric, orders[0]) <= 1 or "shape" in fabric.graph.graph:
            return orders[0]
    direct = np.isin(fabric.link_src, ranks) & np.isin(fabric.link_dst, ranks)
    if direct.any():
        neighbours: dict[int, list[int]] = {rank: [] for rank in ranks.tolist()}
        for src, dst in zip(fabric.link_src[direct].tolist(), fabric.link_dst[direct].tolist(), strict=True):
            neighbours[src].append(dst)
        orders.append(np.fromiter(_depth_first(neighbours), np.int32))
    return min(orders, key=lambda order: _gaps(fabric, order))


def _ranks_along(fabric: Fabric, routers: Array) -> Array:
    """The live ranks in the order of their routers. Those that have none come last."""
    turn = np.full(len(fabric.labels), len(routers))
    turn[routers[routers >= 0]] = np.flatnonzero(routers >= 0)
    return fabric.ranks[np.argsort(turn[home_of(fabric)[fabric.ranks]], kind="stable")]


def _gaps(fabric: Fabric, order: Array) -> int:
    """How many steps of a ring are not single links."""
    return int((fabric.links_between(order, np.roll(order, -1)) < 0).sum())


def _depth_first(neighbours: dict[int, list[int]]) -> Iterator[int]:
    """Depth first, to the neighbour with the fewest unseen neighbours (Warnsdorff's rule), which strands few nodes."""
    unseen = set(neighbours)
    for root in neighbours:
        stack = [root]
        while stack:
            node = stack.pop()
            if node in unseen:
                unseen.remove(node)
                yield node
                onward = [other for other in neighbours[node] if other in unseen]
                stack += sorted(onward, key=lambda n: (-len(unseen.intersection(neighbours[n])), -n))


def snake(rows: Array) -> Array:
    """The rows joined end to end with every other one reversed, so that each starts beside the end of the last."""
    return np.concatenate([row[::-1] if number % 2 else row for number, row in enumerate(rows)])


def _snake_axes(nodes: Array, axes: int) -> Array:
    """Merge the leading axes of a grid into one snake, until `axes` are left."""
    while nodes.ndim > axes:
        nodes = snake(nodes.swapaxes(0, 1))
    return nodes


def snake_order(fabric: Fabric) -> Array:
    """A grid's nodes, back and forth along its rows, with -1 at a hole. On any other fabric, `ring_order`."""
    grid = grid_of(fabric)
    if grid and routers_of(fabric) is not None:
        return _ranks_along(fabric, _snake_axes(grid.node_at, 1))
    if grid is None or (grid.position[fabric.ranks, 0] < 0).any():
        return ring_order(fabric)
    return _snake_axes(grid.node_at, 1)


def grid_cycle(grid: Grid) -> Array:
    """Snake over all columns but the first, and return along that one.

    It closes with an even number of rows, or when rows wrap. A mesh of odd size has no cycle of
    neighbours at all; there the last two rows are crossed column by column, which leaves one diagonal step.
    """
    axes = [axis for axis, size in enumerate(grid.shape) if size > 1]
    if len(axes) < 2:
        return grid.node_at.ravel()
    even = [axis for axis in axes if grid.shape[axis] % 2 == 0]
    wrapped = [axis for axis in axes if grid.wrap[axis]]
    if even or not wrapped:
        rows = _snake_axes(np.moveaxis(grid.node_at, (even or axes)[-1], -1), 2).T
    else:
        rows = _snake_axes(np.moveaxis(grid.node_at, wrapped[0], -1), 2)
    back = rows[:0:-1, 0]
    if even or wrapped:
        return np.concatenate([rows[0, :1], snake(rows[:, 1:]), back])
    return np.concatenate([rows[0, :1], snake(rows[:-2, 1:]), snake(rows[-2:, :0:-1].T), back])
