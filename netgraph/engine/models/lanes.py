"""The lanes of a link or a compute unit, as a SimPy resource."""

from __future__ import annotations

from typing import NamedTuple

import simpy
from simpy.resources.resource import Request

from netgraph.engine.op import Op
from netgraph.ops.columns import NONE


class Grant(NamedTuple):
    time: int
    previous: int  # the row that held the lane before


class LaneRequest(Request):
    grant: Grant

    def __init__(self, lanes: Lanes, op: Op) -> None:
        super().__init__(lanes)
        self.op, self.lanes = op, lanes
        self.callbacks.append(self._note_grant)

    def _note_grant(self, _: simpy.Event) -> None:
        self.grant = Grant(round(self.env.now), self.lanes.released_by)

    def release(self) -> None:
        self.lanes.released_by = self.op.row
        self.lanes.release(self)


class Lanes(simpy.Resource):
    """A FIFO resource that tells each request when it was granted, and whose lane it got."""

    users: list[LaneRequest]  # type: ignore[assignment]

    def __init__(self, env: simpy.Environment, count: int, name: str) -> None:
        super().__init__(env, count)
        self.name = name
        self.released_by = NONE
