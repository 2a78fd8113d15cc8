"""The next hops that packets may take, as a table from which the engines route during a run."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from netgraph.arrays import Array, Ragged, hashed
from netgraph.routing.channel_classes import HopClasses

ARRIVED = -1  # in place of a state

# `ugal` is `least_loaded` with each backlog multiplied by the hops that remain, and it never looks at free channels.
Selection: TypeAlias = Literal["least_loaded", "random", "first", "ugal"] | Callable[[Hashable, list[Any], Any], Any]


class NextHopTable(NamedTuple):
    """A packet is in a *state*, which is all that its routing function reads. Each state has one or more *options*.

    No series of options leads back to an earlier state.
    """

    options: Ragged  # by state, the link of each option
    next_state: Array  # by option
    classes: HopClasses  # by option
    most_hops: Array  # by state: the longest way from there
    select: Selection = "first"

    @staticmethod
    def of_paths(paths: Ragged, classes: HopClasses) -> NextHopTable:
        """Each hop of the paths is a state, and its only option."""
        hops = np.arange(len(paths.values) + 1, dtype=np.int32)
        most_hops = (np.repeat(paths.offsets[1:], paths.counts) - hops[:-1]).astype(np.int32)
        return NextHopTable(Ragged(hops, paths.values), np.where(most_hops > 1, hops[1:], ARRIVED), classes, most_hops)

    @property
    def follows_load(self) -> bool:
        """Whether its choices may depend on other traffic."""
        return self.select not in ("first", "random")

    def last_link(self, option: int) -> int:
        """A link into the destination of the packets that have this option."""
        while self.next_state[option] != ARRIVED:
            option = self.options.offsets[self.next_state[option]]
        return int(self.options.values[option])

    def draw_paths(self, states: Array, keys: Array, seed: int) -> Ragged:
        """A path from each state through an idle fabric: of the first options, or of ones drawn by `keys`."""
        usable = ~self.classes.is_escape
        usable |= np.repeat(~self.options.reduce(np.logical_or, usable, False), self.options.counts)
        options, first = np.flatnonzero(usable), np.append(0, np.cumsum(usable))[self.options.offsets]
        flows, steps = np.arange(len(states)), list[tuple[Array, Array]]()
        while len(flows):
            draw = 0 if self.select == "first" else hashed(keys[flows], seed + len(steps))
            option = options[first[states] + (draw * (first[states + 1] - first[states])).astype(np.int64)]
            steps.append((flows, self.options.values[option]))
            going = self.next_state[option] != ARRIVED
            flows, states = flows[going], self.next_state[option[going]]
        return Ragged.from_steps(len(keys), steps)
