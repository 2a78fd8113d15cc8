"""ROMM: randomised, oblivious, minimal routing in two phases."""

import numpy as np

from netgraph.aliases import RoutingSpec
from netgraph.arrays import Array, Ragged, blocks, distinct_pairs, hashed, join_rows, ranges
from netgraph.routing.candidates import drawn, repeated
from netgraph.routing.channel_classes import dateline_classes, joined_classes
from netgraph.routing.channel_load import ChannelLoads
from netgraph.routing.dimension_order import GridStrategy, Ties
from netgraph.routing.grid_lines import grid_ends, grid_paths, lines_of, unused_links_note
from netgraph.routing.strategy import ROUTINGS, Assignment, Candidates, Demand, Strategy, salted
from netgraph.topologies.fabric import Fabric

_MOST_WAYPOINTS = 2**22  # up to which loads are exact, and past which they are sampled


@ROUTINGS.register
def romm(*, ties: Ties = "split", fallback: RoutingSpec | bool = None) -> Strategy:
    """By `xy` to a random node of the minimal rectangle, then on by `xy`.

    Parameters
    ----------
    ties : {"positive", "negative", "split"}
        Which way round a torus to go when both are equally short. `split` hashes the flows evenly over both.
    fallback : str, mapping or function, optional
        The policy for pairs whose path meets a dead link. Without one, such a pair is an error.

    References
    ----------
    Nesson and Johnsson, SPAA 1995.

    Examples
    --------
    Across a 3 x 2 mesh, the waypoint decides in which column the path changes rows.

    >>> graph, rng = ng.topologies.mesh((3, 2)), np.random.default_rng(0)
    >>> sorted({tuple(ng.routing.romm()(graph, 0, 5, rng)) for flow in range(40)})
    [(0, 1, 2, 5), (0, 1, 4, 5), (0, 3, 4, 5)]
    """
    return Romm("romm", ties, fallback)


class Romm(GridStrategy):
    per_flow = True

    def unchecked(self, fabric: Fabric, demand: Demand, k: int) -> Assignment:
        demand = repeated(demand, k)
        src, dst, pair = distinct_pairs(demand.src, demand.dst)
        choice = hashed(demand.flow_id, salted(demand.seed, 0)) * self._choices(fabric, src, dst)[pair]
        pair, choice, group = distinct_pairs(pair, choice.astype(np.int64))
        legs = self._legs(fabric, src[pair], dst[pair], choice)
        if k > 1:
            return drawn(join_rows(legs).take(group), k)
        classes = None
        if demand.wants_classes:
            classes = joined_classes(legs, [dateline_classes(fabric, lines_of(fabric).grid, leg) for leg in legs])
        return Assignment(Candidates(join_rows(legs)), group, seeded=True, classes=classes)

    def add_expected_loads(self, fabric: Fabric, demand: Demand, loads: ChannelLoads) -> None:
        choices = self._choices(fabric, demand.src, demand.dst)
        if choices.sum() > _MOST_WAYPOINTS:
            return loads.sample(self, demand)
        loads.notes += unused_links_note(fabric, self.kind)
        pair, choice = np.repeat(np.arange(len(choices)), choices), ranges(np.zeros_like(choices), choices)
        for rows in blocks(len(pair)):
            part, size = demand.part(pair[rows]), (demand.size / choices)[pair[rows]]
            paths = join_rows(self._legs(fabric, part.src, part.dst, choice[rows]))
            worst = paths.reduce(np.minimum, paths.values, 0)
            loads.add_paths(paths.take(np.flatnonzero(worst >= 0)), size[worst >= 0])
            if worst.min() < 0:
                if not self.fallback:
                    raise self.blocked_error(fabric, part.src[worst.argmin()], part.dst[worst.argmin()], worst.min())
                loads.spread(self.fallback, part._replace(size=size).part(worst < 0))

    def _choices(self, fabric: Fabric, src: Array, dst: Array) -> Array:
        """By pair, the number of waypoints in all of its minimal rectangles."""
        grid, (on, off, tied) = lines_of(fabric).grid, grid_ends(fabric, src, dst)
        return (grid.distance(on, off) + 1).prod(axis=1, dtype=np.int64) * self.tie_choices(tied)

    def _legs(self, fabric: Fabric, src: Array, dst: Array, choice: Array) -> list[Ragged]:
        grid, (on, off, tied) = lines_of(fabric).grid, grid_ends(fabric, src, dst)
        choice, tie_choice = np.divmod(choice, self.tie_choices(tied))
        positive, position = self.positive(tied, tie_choice), grid.position[on]
        steps = grid.steps(on, off, positive)
        for axis, step in enumerate(steps.T):
            choice, offset = np.divmod(choice, np.abs(step) + 1)
            position[:, axis] += np.sign(step) * offset
        via = grid.node_at[tuple((position % grid.shape).T)]
        usable = (via >= 0) & fabric.transit[via] & (via != off)  # otherwise the path is plain `xy`
        via = np.where(usable, via, dst)
        first = grid_paths(fabric, src, via, False, positive)
        rows = np.flatnonzero(usable)
        second = grid_paths(fabric, via[rows], dst[rows], False, np.broadcast_to(positive, steps.shape)[rows])
        return [first, second.take_or_empty(np.where(usable, np.cumsum(usable) - 1, -1))]
