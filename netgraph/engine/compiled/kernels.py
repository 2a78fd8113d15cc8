"""What each sharing model's file gives the compiled engine."""

from abc import ABC, abstractmethod

import numpy as np

from netgraph.arrays import Array
from netgraph.engine.compiled.state import State
from netgraph.engine.models import SharingModel
from netgraph.engine.plan import Plan


class Kernels(ABC):
    """A model's kernels, and the arrays that only they use. Only a model that keeps rates needs the last three."""

    def __init__(self, plan: Plan, state: State, sharing: SharingModel) -> None:  # noqa: B027
        """`plan` has the fabric that flows share."""

    @abstractmethod
    def advance(self, state: State, budget: int) -> int:
        """Work for about `budget` hops, and say why it stopped."""

    def on_detours(self, state: State, rows: Array, first_route: int) -> None:  # noqa: B027
        """These rows have been planned again, and `state.net` has new routes from this one on, unless it is NONE."""

    def stalled_flows(self, state: State) -> tuple[Array, Array]:
        """The rows that the kernels hold at a dead link, in order, and their unsent bytes on the wire.

        Parts that trade bytes count only if none of them can carry on.
        """
        return np.empty(0, np.int32), np.empty(0)

    def cut(self, state: State, rows: Array) -> None:
        """Take these stalled rows off their links, and admit them again now."""
        raise NotImplementedError
