"""What a run's events cost its critical path, and the flows that they stalled."""

from typing import Any

import numpy as np

from netgraph.analysis.capacity_events import links_label
from netgraph.analysis.explain.evidence import NOTICEABLE, Cause, Evidence
from netgraph.analysis.trace_columns import largest
from netgraph.analysis.trace_view import TraceView
from netgraph.text import counted
from netgraph.topologies.capacity_over_time import degraded_periods
from netgraph.units import PS_PER_NS, format_ns


def events(evidence: Evidence) -> Cause | None:
    trace, path = evidence.trace, evidence.path
    if "events" not in path.parts:
        return None
    time, subject = float(path.parts["events"].sum()), ""
    text = "The events held up no flow on the critical path"
    if costly := event_entries(evidence, 1):
        subject, state = costly[0]["link"], "down" if costly[0]["down_ns"] >= costly[0]["slowed_ns"] else "slowed"
        share = costly[0]["time_ns"] * PS_PER_NS / time
        amount = "all" if share > 0.995 else "most" if share > 0.5 else f"{share:.0%}"
        text = f"The events cost an estimated {evidence.cost(time)}, {amount} of it while {subject} was {state}"
    if longest := stall_entries(trace, 1):
        stalled, rerouted = (trace.summary["events"][f"{what}_transfers"] for what in ("stalled", "rerouted"))
        flow = "op {op_id} of step {step}, from {src} to {dst}".format(**longest[0])
        text += f"; {counted(stalled, 'transfer')} stalled" + (f" and {rerouted:,} rerouted" if rerouted else "")
        text += f", the longest for {format_ns(longest[0]['stalled_ns'])} ({flow})"
    if not costly and path.parts["contention"].sum() > NOTICEABLE * trace.end:
        text += ". They may have added to its contention by moving traffic; `--what-if` measures that"
    return Cause("events", subject, time, f"{text}.")


def event_entries(evidence: Evidence, most: int) -> list[dict[str, Any]]:
    """The cables whose events cost the path most. Each is given by its costlier direction."""
    trace, rows, links = evidence.trace, evidence.path.rows, evidence.trace.links
    if "events" not in evidence.path.parts:
        return []
    lost, where, _ = trace.event_losses
    by_link = np.bincount(where[rows] + 1, lost[rows], len(links) + 1)[1:]
    ends = np.sort([links.src, links.dst], axis=0)
    cable = np.unique(ends[0] * len(links.names) + ends[1], return_inverse=True)[1]
    link, start, end, factor = degraded_periods(trace.changes, trace.end)
    by_cable, entries = np.bincount(cable, by_link), []
    for one in largest(by_cable, most):
        members = sorted(np.intersect1d(np.flatnonzero(cable == one), link).tolist(), key=lambda own: -by_link[own])
        if members:
            lasted = np.where(link == members[0], end - start, 0) / PS_PER_NS
            entries.append(
                {"link": links_label(links, members), "link_id": members[0], "time_ns": by_cable[one] / PS_PER_NS}
                | {"down_ns": float(lasted[factor == 0].sum()), "slowed_ns": float(lasted[factor > 0].sum())}
            )
    return entries


def stall_entries(trace: TraceView, most: int) -> list[dict[str, Any]]:
    """The flows that stood longest at a dead link."""
    if not len(trace.changes.time):
        return []
    stalled, names = trace.option("stalled_ns", 0.0), trace.links.names
    return [
        {"op_id": int(trace.op[row]), "step": trace.step_names[trace.step[row]]}
        | {"src": names[trace.node[row]], "dst": names[trace.dst[row]]}
        | {"link": trace.links.name(int(trace.event_losses.link[row])), "stalled_ns": float(stalled[row])}
        | {"rerouted": bool(row + 1 in trace.further_parts)}
        for row in largest(stalled, most)
    ]
