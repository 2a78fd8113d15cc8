"""What the search for causes works from, and what it finds."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from netgraph.analysis.explain.attribution import path_charges, run_charges
from netgraph.analysis.explain.critical_path import CriticalPath
from netgraph.analysis.explain.link_costs import latency_by_link, transmission_by_link
from netgraph.analysis.explain.peers import Peers
from netgraph.analysis.explain.uplink_losses import uplink_losses
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array
from netgraph.text import counted
from netgraph.trace.schema import numbers
from netgraph.units import PS_PER_NS, format_bytes, format_ns

# Shares of the makespan.
MATTERS = 0.1  # for a cost that any run has
NOTICEABLE = 0.01  # for one that a run need not have


class Cause(NamedTuple):
    kind: str
    subject: str  # the link, node, step or link class
    time: float  # picoseconds
    text: str  # a sentence or two


def share_text(share: float) -> str:
    return "all" if share > 0.995 else "most" if share > 0.5 else f"{share:.0%}"


class Evidence:
    """A run's critical path, with its time charged to links and steps. Times are picoseconds."""

    def __init__(self, trace: TraceView, path: CriticalPath) -> None:
        self.trace, self.path = trace, path
        self.peers = Peers(trace)
        # A job is an outermost step.
        self.job_names, self.job_of_step = np.unique([s.split("/")[0] for s in trace.step_names], return_inverse=True)
        self.charges = path_charges(trace, path)
        self.all_charges, self.is_sampled = run_charges(trace)  # off the path too
        self.uplinks = uplink_losses(trace, path, self.peers)
        self.by_link = {
            "transmission": transmission_by_link(trace, path),
            "latency": latency_by_link(trace, path.rows[path.rows < trace.flows]),
            "contention": np.bincount(self.charges.link + 1, self.charges.time, len(trace.links) + 1)[1:],
        }
        self.bandwidth_time = self.by_link["transmission"] + self.by_link["contention"]

    def cost(self, time: float) -> str:
        """Such as "3 ms (12% of the run)"."""
        return f"{format_ns(time / PS_PER_NS)} ({time / self.trace.end:.0%} of the run)"

    def main_step(self, times: Array) -> str:
        """The step that has most of these times, which are by row of the path."""
        return self.trace.step_names[np.bincount(self.trace.step[self.path.rows], times).argmax()]

    def mostly_in(self, times: Array) -> str:
        """Such as ", most of it in step dp (all_reduce of 1 GB on 8 ranks)". `times` are by row of the path."""
        steps = self.trace.step[self.path.rows]
        step = np.bincount(steps, times).argmax()
        own = np.where(steps == step, times, 0)
        amount = share_text(own.sum() / times.sum() if times.any() else 1)
        collective = self._main_collective(own)
        if len(self.trace.step_names) == 1 and not collective:
            return ""
        return f", {amount} of it in step {self.trace.step_names[step]}{collective}"

    def _main_collective(self, times: Array) -> str:
        """The kind and size of collective that has most of the `times`, if the trace lists its collectives."""
        trace, rows = self.trace, self.path.rows
        if "collectives" not in trace.result.table_names:
            return ""
        is_flow = rows < trace.flows
        by_id = np.bincount(trace.collective[rows[is_flow]] + 1, times[is_flow], 1)[1:]
        if by_id.sum() <= times.sum() / 2:
            return ""
        table, ids = trace.result.table("collectives"), np.flatnonzero(by_id)
        alike: Counter[str] = Counter()
        for call, time in zip(table.take(numbers(ids, pa.int64())).to_pylist(), by_id[ids], strict=True):
            alike[f"{call['kind']} of {format_bytes(call['size'])} on {counted(call['ranks'], 'rank')}"] += time
        return f" ({'chiefly ' if len(alike) > 1 else ''}{alike.most_common(1)[0][0]})"
