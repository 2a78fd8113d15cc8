"""What the built-in routing functions for grids share."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from netgraph.errors import RoutingError
from netgraph.routing.grid_lines import lines_of
from netgraph.routing.strategy import CALLER
from netgraph.topologies.fabric import Fabric, per_fabric

WEST, EAST, SOUTH, NORTH = (0, -1), (0, 1), (1, -1), (1, 1)

Direction = tuple[int, int]  # an axis, and 1 or -1


class GridMap(NamedTuple):
    """A grid by its nodes' labels."""

    shape: tuple[int, ...]
    wrap: tuple[bool, ...]
    position: dict[Hashable, tuple[int, ...]]
    node_at: dict[tuple[int, ...], Hashable]

    def productive(self, node: Hashable, dst: Hashable, wrap: bool = False) -> dict[Direction, Hashable]:
        """The neighbours that are closer to `dst`, in order of axis, by wrap links too if `wrap`. A hole is None."""
        if node not in self.position or dst not in self.position:
            raise RoutingError(f"it needs a mesh or torus, and {dst if node in self.position else node} is not on one")
        here, there, hops = self.position[node], self.position[dst], {}
        for axis, size in enumerate(self.shape):
            ahead = there[axis] - here[axis]
            for sign in (1, -1):
                if (0 < 2 * (sign * ahead % size) <= size) if wrap and self.wrap[axis] else sign * ahead > 0:
                    hops[axis, sign] = self.node_at.get((*here[:axis], (here[axis] + sign) % size, *here[axis + 1 :]))
        return hops


def grid_map() -> GridMap:
    """The grid that is being routed."""
    caller = CALLER.get()
    assert caller, "only a routing function can ask"
    return _grid_map(caller.fabric)


@per_fabric
def _grid_map(fabric: Fabric) -> GridMap:
    grid = lines_of(fabric).grid
    nodes = np.flatnonzero(grid.position[:, 0] >= 0).tolist()
    position = {fabric.labels[node]: tuple(grid.position[node].tolist()) for node in nodes}
    return GridMap(grid.shape, grid.wrap, position, {place: label for label, place in position.items()})
