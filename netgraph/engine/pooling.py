"""Pooling the parallel links that spraying loads alike, so that a solver's work does not grow with the paths.

Links and paths are sorted into classes by colour refinement. Two links stay in one class if they have the same figures
and carry as many paths of each class. Two paths stay in one if they have equal shares of the same transfers, and cross
links of the same classes. Then the members of a class have the same rates at all times, whenever the transfers run. So
a class of links can be one resource with all their bandwidth, and a class of paths, a *bundle*, one flow.

On a healthy fat tree of two tiers a transfer is one bundle. With one slow spine it is two.
"""

from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, distinct_pairs, mixed, offsets_of, ranges
from netgraph.ops.columns import TRANSFER
from netgraph.topologies.fabric import Fabric


class Pools(NamedTuple):
    of_link: Array  # a link that is in no pool keeps its resource's number
    size: Array  # by link: how many there are in its pool
    bundles: Ragged  # by route: all those that it stands for, itself first

    def applied_to(self, fabric: Fabric) -> Fabric:
        return fabric.rescaled(self.size, self.of_link)


def pooled(
    fabric: Fabric, routes: Ragged, ops: dict[str, Array], shares: Array | None, changing: Array
) -> tuple[Ragged, Array, Array, Pools] | None:
    """The routes with one of each bundle first in its group, each op's `choices` among those, and their shares.

    `shares` is by route, or None if they are equal. The `changing` links are left alone. There is no result if
    nothing can be pooled.
    """
    moves = ops["kind"] == TRANSFER
    counts = np.zeros(routes.rows, np.int64)  # by the first route of a group
    counts[ops["route"][moves]] = ops["choices"][moves]
    firsts = np.flatnonzero(counts)
    used, group = ranges(firsts, counts[firsts]), np.repeat(firsts, counts[firsts])
    share = 1 / counts[group]
    if shares is not None:
        share[counts[group] > 1] = shares[used[counts[group] > 1]]
    paths = routes.take(used)
    link_class, bundle = _classes(fabric, paths, mixed(group) + mixed(share.round(12).view(np.uint64), 1), changing)
    members = np.bincount(bundle)[bundle]
    size = np.bincount(link_class)[link_class]
    if members.max() == 1 or not _keeps_limits(fabric, paths, link_class, size, members):
        return None

    leaders = np.unique(bundle, return_index=True)[1]
    is_leader = leaders[bundle] == np.arange(len(used))
    order = np.lexsort((~is_leader, group))
    place = np.empty_like(used)  # where each used route goes
    place[order] = used
    moved, share_of_route = np.arange(routes.rows), np.ones(routes.rows)
    moved[place], share_of_route[place] = used, share * members
    stands_for = np.arange(routes.rows)
    stands_for[place] = place[leaders[bundle]]
    bundles = Ragged(offsets_of(np.bincount(stands_for, minlength=routes.rows)), np.argsort(stands_for, kind="stable"))
    choices = np.where(moves, np.bincount(group[is_leader], minlength=routes.rows)[ops["route"]], 1).astype(np.int32)
    pools = Pools(np.where(size > 1, len(fabric.resource_link) + link_class, fabric.resource), size, bundles)
    return routes.take(moved), choices, share_of_route, pools


def _classes(fabric: Fabric, paths: Ragged, path_colour: Array, changing: Array) -> tuple[Array, Array]:
    """A class for each link and for each path. Colours are 64-bit hashes, which add up in any order."""
    links, owners = paths.values, paths.owners
    position = mixed(ranges(np.zeros(paths.rows, np.int64), paths.counts))
    switches = fabric.kinds == "switch"
    figures = fabric.bandwidth.view(np.uint64), fabric.latency, fabric.return_latency, fabric.lanes
    colour = mixed(switches[fabric.link_src] & switches[fabric.link_dst])
    for figure in figures:
        colour = mixed(colour + figure.astype(np.uint64))
    stays_apart = np.bincount(fabric.resource)[fabric.resource] > 1
    stays_apart |= np.bincount(links, minlength=len(colour)) == 0
    stays_apart[changing] = True
    colour[stays_apart] = mixed(np.flatnonzero(stays_apart), 1)
    classes = 0
    while len(np.unique(colour)) > classes:
        classes = len(np.unique(colour))
        path_colour = mixed(path_colour + paths.reduce(np.add, mixed(colour[links] + position), 0))
        colour = mixed(colour)
        np.add.at(colour, links, mixed(path_colour[owners] + position))
    return np.unique(colour, return_inverse=True)[1], np.unique(path_colour, return_inverse=True)[1]


def _keeps_limits(fabric: Fabric, paths: Ragged, link_class: Array, size: Array, members: Array) -> bool:
    """A flow takes a resource once, and one lane of it. That must not hold a bundle back where its parts go free."""
    links, owners = paths.values, paths.owners
    in_pool = size[links] > 1
    meets_a_pool_twice = len(distinct_pairs(owners[in_pool], link_class[links[in_pool]])[0]) < in_pool.sum()
    return not meets_a_pool_twice and not ((fabric.lanes[links] > 1) & (members[owners] > size[links])).any()
