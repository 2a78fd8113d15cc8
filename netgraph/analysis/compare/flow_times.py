"""How long a run's flows took, and how much of what was offered they carried."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from netgraph.analysis.trace_columns import numbers_of
from netgraph.arrays import Array
from netgraph.trace.result import Result
from netgraph.trace.summary import is_offered_load, loaded_steps
from netgraph.units import format_ns


class Transfers(NamedTuple):
    """Columns of whole transfers. A split one ends with its last part, and has its parts' hops weighted by bytes."""

    op: Array
    size: Array
    hops: Array
    ready_ns: Array
    finish_ns: Array

    def delivered(self, begin_ns: float, end_ns: float, gradually: bool) -> float:
        """The bytes that arrive between two times: `gradually` over each transfer's life, or else all at its end."""
        share = ((self.finish_ns >= begin_ns) & (self.finish_ns < end_ns)).astype(float)
        if gradually:
            life = self.finish_ns - self.ready_ns
            overlap = np.minimum(self.finish_ns, end_ns) - np.maximum(self.ready_ns, begin_ns)
            np.divide(overlap.clip(0), life, out=share, where=life > 0)
        return float(share @ self.size)


def transfer_batches(result: Result) -> Iterator[Transfers]:
    names = ("op_id", "bytes", "hops", "ready_ns", "finish_ns")
    tail = [np.empty(0, np.int64)] * len(names)
    for batch in result.batches("flows", names):
        if batch.num_rows:
            columns = [np.append(old, numbers_of(batch[name])) for old, name in zip(tail, names, strict=True)]
            last = np.searchsorted(columns[0], columns[0][-1])  # its other parts may be in the next batch
            yield _merged(*(column[:last] for column in columns))
            tail = [column[last:] for column in columns]
    yield _merged(*tail)


def _merged(op: Array, size: Array, hops: Array, ready: Array, finish: Array) -> Transfers:
    first, weight = np.flatnonzero(np.diff(op, prepend=-1)), np.maximum(size, 1.0)
    hops = np.add.reduceat(weight * hops, first) / np.add.reduceat(weight, first)
    return Transfers(op[first], np.add.reduceat(size, first), hops, ready[first], np.maximum.reduceat(finish, first))


def transfers_of(result: Result) -> Transfers:
    return Transfers(*map(np.concatenate, zip(*transfer_batches(result), strict=True)))


def flow_statistics(result: Result, crossing: bool = False) -> dict[str, float | None]:
    """`mean_flow_ns`, `p99_flow_ns` and `mean_hops`, or None where there are no flows.

    A flow's time runs from ready to finish, and a split transfer counts as one flow, so that policies compare like
    with like. With `crossing`, also `mean_crossing_ns` and `p99_crossing_ns`, of the flows that use a link.
    """
    times, uses_links, hops = [], [], 0.0
    for batch in transfer_batches(result):
        times.append(batch.finish_ns - batch.ready_ns)
        uses_links.append(batch.hops > 0)
        hops += float(batch.hops.sum())
    taken = np.concatenate(times)
    others = mean_and_p99(taken[np.concatenate(uses_links)], "crossing") if crossing else {}
    return mean_and_p99(taken) | {"mean_hops": hops / len(taken) if len(taken) else None} | others


def latency_text(result: Result) -> str:
    """Such as "mean 40 ns, p99 95 ns", of the flows that use a link. Empty if none does."""
    found = flow_statistics(result, crossing=True)
    mean, p99 = found["mean_crossing_ns"], found["p99_crossing_ns"]
    return "" if mean is None or p99 is None else f"mean {format_ns(mean)}, p99 {format_ns(p99)}"


def mean_and_p99(times: Array, what: str = "flow") -> dict[str, float | None]:
    """`times` may be reordered."""
    if not len(times):
        return {f"mean_{what}_ns": None, f"p99_{what}_ns": None}
    mean, p99 = times.mean(), np.percentile(times, 99, overwrite_input=True)
    return {f"mean_{what}_ns": float(mean), f"p99_{what}_ns": float(p99)}


def offered_and_accepted(result: Result, gradually: bool) -> dict[str, float | None]:
    """`load`, `accepted` and `link_bandwidth`, or None unless all the flows are traffic at an offered load.

    `accepted` is the load times the share of what is offered that is delivered as fast, after a quarter for warm-up.
    """
    summary = result.summary()
    steps = loaded_steps(summary)
    if not is_offered_load(summary):
        return dict.fromkeys(["load", "accepted", "link_bandwidth"])
    span = max(step["ready_ns"] + step["duration_ns"] for step in steps) - min(step["ready_ns"] for step in steps)
    loads = {
        name: step["load"] * round(step["duration_ns"] / span, 9)
        for name, step in summary["steps"].items()
        if step in steps
    }
    load = _busiest_senders_load(result, loads) if len(loads) > 1 else sum(loads.values())
    flows = transfers_of(result)
    first, last = flows.ready_ns.min(), flows.ready_ns.max() + 1e-3
    begin = first + (last - first) / 4
    # Even an empty fabric delivers later than it is offered, by as long as the earliest flows take.
    lag = (flows.finish_ns - flows.ready_ns)[flows.ready_ns <= np.percentile(flows.ready_ns, 1)].mean()
    offered = flows.size[flows.ready_ns >= begin].sum()
    share = flows.delivered(begin + lag, last + lag, gradually) / offered if offered else 1.0
    return {"load": load, "accepted": float(load * share), "link_bandwidth": steps[0]["rate"] / steps[0]["load"]}


def _busiest_senders_load(result: Result, loads: dict[str, float]) -> float:
    """The steps' loads add up only where they have a sender in common."""
    senders = {
        (row["src"], row["step"])
        for batch in result.batches("flows", ["src", "step"])
        for row in pa.Table.from_batches([batch]).group_by(["src", "step"]).aggregate([]).to_pylist()
    }
    by_sender: dict[int, float] = defaultdict(float)
    for src, step in sorted(senders):
        by_sender[src] += loads.get(step, 0)
    return max(by_sender.values())
