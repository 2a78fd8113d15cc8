"""A trace's columns, with the time that each op lost to other ops and to events."""

from functools import cached_property

import numpy as np

from netgraph.analysis.event_losses import EventLosses, event_losses
from netgraph.analysis.trace_columns import TraceColumns, from_ns
from netgraph.arrays import Array, blocks
from netgraph.ops.columns import NONE


class TraceView(TraceColumns):
    """What the analyses of one run work from. Times are picoseconds, by row."""

    @cached_property
    def contention(self) -> Array:
        """How much longer each op took than it would have alone on the same route, less what events cost it."""
        return self.event_losses.contention if len(self.changes.time) else self._lost_unless_alone

    @cached_property
    def event_losses(self) -> EventLosses:
        return event_losses(self, self._lost_unless_alone)

    @cached_property
    def _lost_unless_alone(self) -> Array:
        queued = self.blocked_by_op != NONE
        lost = np.where(queued, self.start - self.requested, 0)
        if self.sharing.holds_path or not self.sharing.contends:  # no flow loses time once it has started
            return lost
        slowed = np.arange(self.flows) if self.sharing.interleaves else np.flatnonzero(queued[: self.flows])
        for block in blocks(len(slowed), 1 << 15):
            flows = slowed[block]
            took = self.finish[flows] - self.requested[flows]
            extra = took - self.unloaded_time(flows)
            rounding = 2 + 1e-9 * took if self.sharing.shares_bandwidth else 0  # of the solver's rates
            lost[flows] = np.where(extra > rounding, extra, 0)
        return lost

    @cached_property
    def behind_own_parts(self) -> Array:
        """By row, how much of its `contention` its transfer would have caused alone. 0 without `ideal_ns`."""
        if not len(self.split) or not self.records("ideal_ns"):
            return np.broadcast_to(0, len(self.op))
        time, ideal = np.zeros(len(self.op), np.int64), self.option("ideal_ns", 0.0)
        for block in blocks(len(self.split), 1 << 15):
            rows = self.split[block]
            lost, others = self.contention[rows], self.finish[rows] - self.ready[rows] - from_ns(ideal[rows])
            if len(self.changes.time):
                others -= self.event_losses.time[rows]
            time[rows] = lost - np.where(others > 1e-4 * lost, others, 0).clip(max=lost)  # the parts' sizes are rounded
        return time
