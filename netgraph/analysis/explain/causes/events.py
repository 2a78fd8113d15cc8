"""What a run's events cost its critical path, and the flows that they stalled."""

from typing import Any

import numpy as np

from netgraph.analysis.capacity_events import (
    cables_label,
    capacity_events,
    changing_together,
    links_label,
    node_factors,
)
from netgraph.analysis.explain.evidence import NOTICEABLE, Cause, Evidence, share_text
from netgraph.analysis.trace_columns import largest
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array
from netgraph.text import counted
from netgraph.units import PS_PER_NS, format_ns


def events(evidence: Evidence) -> Cause | None:
    trace, path = evidence.trace, evidence.path
    if "events" not in path.parts:
        return None
    by_link, crowded = _path_losses(evidence), sum(loss.time for loss in evidence.uplinks.outages)
    for loss in evidence.uplinks.outages:
        by_link[loss.link] += loss.time
    time, subject, text = float(by_link.sum()), "", "The events held up no flow on the critical path"
    if time:
        subject, failure, share = _costliest_failure(trace, by_link)
        text = f"The events cost an estimated {evidence.cost(time)}, {share_text(share)} of it"
        text += f" in the {failure} of {subject}"
    if longest := stall_entries(trace, 1):
        stalled, rerouted = (trace.summary["events"][f"{what}_transfers"] for what in ("stalled", "rerouted"))
        flow = "op {op_id} of step {step}, from {src} to {dst}".format(**longest[0])
        text += f"; {counted(stalled, 'transfer')} stalled" + (f" and {rerouted:,} rerouted" if rerouted else "")
        text += f", the longest for {format_ns(longest[0]['stalled_ns'])} ({flow})"
    if crowded > NOTICEABLE * time:
        text += f". Of their cost, {format_ns(crowded / PS_PER_NS)} is contention on the links that were left"
    elif not time and path.parts["contention"].sum() > NOTICEABLE * trace.end:
        text += ". They may have added to its contention by moving traffic; `--what-if` measures that"
    return Cause("events", subject, time, f"{text}.")


def _path_losses(evidence: Evidence) -> Array:
    """By link, the path's part `events`."""
    rows, (lost, where, _) = evidence.path.rows, evidence.trace.event_losses
    return np.bincount(where[rows] + 1, lost[rows], len(evidence.trace.links) + 1)[1:]


def _costliest_failure(trace: TraceView, by_link: Array) -> tuple[str, str, float]:
    """Of the links that changed together and cost most: their name, "outage" or "slowdown", and their share."""
    changes = capacity_events(trace)
    members = max(changing_together(changes), key=lambda members: by_link[members].sum())
    members.sort(key=lambda link: -by_link[link])
    down, slowed = _degraded_ns(trace, members[0])
    name = links_label(trace.links, members, node_factors(trace.links, changes) < 1)
    return name, "outage" if down >= slowed else "slowdown", by_link[members].sum() / by_link.sum()


def _degraded_ns(trace: TraceView, link: int) -> tuple[float, float]:
    """For how long the link was down, and for how long slowed."""
    links, start, end, factor = trace.degraded
    lasted = np.where(links == link, end - start, 0) / PS_PER_NS
    return float(lasted[factor == 0].sum()), float(lasted[factor > 0].sum())


def event_entries(evidence: Evidence, most: int) -> list[dict[str, Any]]:
    """The cables whose events cost the path most. Each is given by its costlier direction."""
    trace, links = evidence.trace, evidence.trace.links
    if "events" not in evidence.path.parts:
        return []
    by_link, ends = _path_losses(evidence), np.sort([links.src, links.dst], axis=0)
    cable = np.unique(ends[0] * len(links.names) + ends[1], return_inverse=True)[1]
    by_cable, entries = np.bincount(cable, by_link), []
    for one in largest(by_cable, most):
        members = sorted(
            np.intersect1d(np.flatnonzero(cable == one), trace.changes.link).tolist(), key=lambda own: -by_link[own]
        )
        if members:
            down, slowed = _degraded_ns(trace, members[0])
            entries.append(
                {"link": cables_label(links, members), "link_id": members[0], "time_ns": by_cable[one] / PS_PER_NS}
                | {"down_ns": down, "slowed_ns": slowed}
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
