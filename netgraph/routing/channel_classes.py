"""Virtual-channel classes: which of a link's channels a packet may take on each hop, so that no cycle of waits forms.

See Dally and Seitz, IEEE Transactions on Computers 36(5), 1987, and for escape channels Duato, IEEE TPDS 4(12), 1993.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, join_rows
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.topologies.layout import Grid, grid_of
from netgraph.topologies.search import hops_from

ANY = -1  # in place of a class: any channel will do


class HopClasses(NamedTuple):
    """A class for each hop of some paths, and how the classes divide a link's channels.

    The first `escape` classes have one channel each, which a packet takes only if no other is free. The rest share
    the other channels equally. If the classes are `nested`, class c may instead take every channel from number c up.
    """

    of_hop: Array
    needed: int = 1  # the number of classes, and so the fewest channels that a link may have
    escape: int = 0
    nested: bool = False

    @staticmethod
    def absent(paths: Ragged) -> HopClasses:
        return HopClasses(np.full(len(paths.values), ANY, np.int32))

    def channels(self, vcs: int) -> Array:
        """By hop, its first channel and the one after its last."""
        classes = np.arange(self.needed)
        if self.nested:
            low, high = classes, np.full(self.needed, vcs)
        else:
            others = self.needed - self.escape
            cuts = np.append(classes[: self.escape], np.linspace(self.escape, vcs, others + 1).round(6).astype(int))
            low, high = cuts[:-1], cuts[1:]
        return np.array([*zip(low, high, strict=True), (0, vcs)], np.uint8)[self.of_hop]

    @property
    def is_escape(self) -> Array:
        return (self.of_hop != ANY) & (self.of_hop < self.escape)

    def of_paths(self, paths: Ragged, rows: Array) -> HopClasses:
        """The classes of `paths.take_or_empty(rows)`, if these are the classes of `paths`."""
        return self._replace(of_hop=Ragged(paths.offsets, self.of_hop).take_or_empty(rows).values)

    def in_phase(self, phase: Array | int, phases: int) -> HopClasses:
        """These classes once for each of several phases, where `phase` gives each hop's."""
        return HopClasses(np.where(self.of_hop == ANY, ANY, phase * self.needed + self.of_hop), phases * self.needed)


def joined_classes(legs: Sequence[Ragged], classes: Sequence[HopClasses]) -> HopClasses:
    """The classes of `join_rows(legs)`, where each leg is a phase with classes of its own."""
    needed = max(one.needed for one in classes)
    phases = [one._replace(needed=needed).in_phase(phase, len(legs)) for phase, one in enumerate(classes)]
    of_hop = join_rows([Ragged(leg.offsets, one.of_hop) for leg, one in zip(legs, phases, strict=True)]).values
    return HopClasses(of_hop, needed * len(legs))


def needs_datelines(grid: Grid) -> bool:
    """Round a ring of three, no packet goes on from one link to the next."""
    return any(wraps and size > 3 for wraps, size in zip(grid.wrap, grid.shape, strict=True))


def dateline_classes(fabric: Fabric, grid: Grid, paths: Ragged) -> HopClasses:
    """For dimension-order paths: class 1 along the whole of an axis on which the path takes the wrap link, else 0.

    Class 0 leaves out the wrap link. Class 1 never goes straight on at the node opposite it, as paths are minimal.
    """
    steps = grid.position[fabric.link_dst] - grid.position[fabric.link_src]
    on_grid = (grid.position[fabric.link_src, 0] >= 0) & (grid.position[fabric.link_dst, 0] >= 0)
    links = paths.values.clip(0)  # a blocked path has negative entries, and is refused later
    axis = np.where(on_grid, np.abs(steps).argmax(axis=1), -1)[links]
    if not needs_datelines(grid):
        return HopClasses(np.where(axis < 0, ANY, 0))
    leg = np.cumsum((np.diff(axis, prepend=-2) != 0) | (np.diff(paths.owners, prepend=-1) != 0))
    wraps = np.bincount(leg, (np.abs(steps).max(axis=1) > 1)[links])[leg] > 0
    return HopClasses(np.where(axis < 0, ANY, wraps), 2)


def nested_classes(fabric: Fabric, paths: Ragged) -> HopClasses:
    """Classes that keep any paths on any graph from deadlock.

    Each class has an order of the nodes, by which a link goes up or down. Paths that go up and then down cannot wait
    for each other in a cycle. So class 0 covers as much of a path's end as does that, class 1 as much before it, and
    so on. Only the classes up to c can hold channel c, so it always comes free, and a packet may take higher ones too.
    """
    goes_up, of_hop = _up_links(fabric), np.zeros(len(paths.values), np.int32)
    hop, first = paths.offsets[1:] - 1, paths.offsets[:-1]
    current, climbing = np.zeros(paths.rows, np.int32), np.zeros(paths.rows, bool)
    while (left := hop >= first).any():
        hop, first, current, climbing = hop[left], first[left], current[left], climbing[left]
        link = paths.values[hop]
        current += climbing & ~goes_up[current % len(goes_up), link]
        of_hop[hop], climbing = current, goes_up[current % len(goes_up), link]
        hop = hop - 1
    return HopClasses(of_hop, int(of_hop.max(initial=0)) + 1, nested=True)


@per_fabric
def _up_links(fabric: Fabric) -> Array:
    """By order and link, whether it leads farther from the ranks or, on one tier, to a lower id.

    A grid has further orders, with axes mirrored, so that every minimal path of a mesh fits one of them whole.
    """
    tier, grid = np.where(fabric.transit, hops_from(fabric, fabric.ranks), -1), grid_of(fabric)
    places = [np.zeros(len(tier))]
    if grid is not None:
        axes = np.arange(len(grid.shape))
        for mirrored in range(1, min(2 ** (len(axes) - 1), 8)):
            places.append(grid.position @ np.where((2 * mirrored >> axes) & 1, -1, 1))
    heights = np.array([np.argsort(np.lexsort((-np.arange(len(tier)), -place, tier))) for place in places])
    return heights[:, fabric.link_dst] > heights[:, fabric.link_src]
