"""Why a run took as long as it did."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from netgraph.aliases import RoutingSpec
from netgraph.analysis.compare.flow_times import latency_text
from netgraph.analysis.explain import render
from netgraph.analysis.explain.attribution import Charges
from netgraph.analysis.explain.bounds import lower_bounds
from netgraph.analysis.explain.causes import find_causes
from netgraph.analysis.explain.causes.events import event_entries, stall_entries
from netgraph.analysis.explain.critical_path import CriticalPath, critical_path
from netgraph.analysis.explain.evidence import Evidence
from netgraph.analysis.explain.what_if import candidates, rank_changes
from netgraph.analysis.sources import open_trace
from netgraph.analysis.trace_columns import largest
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array, distinct_pairs
from netgraph.files import PathLike
from netgraph.ops.columns import NONE
from netgraph.ops.workload import Workload
from netgraph.scenario import ScenarioLike
from netgraph.trace.result import Result
from netgraph.trace.summary import is_offered_load
from netgraph.units import PS_PER_NS, format_ns

Entries: TypeAlias = list[dict[str, Any]]

_MOST = 20  # entries in each list


@dataclass(repr=False)
class Explanation:
    """What `netgraph explain --json` prints, as attributes. Lists have the costliest entry first."""

    makespan_ns: float
    lower_bound_ns: float
    gap_ns: float
    critical_path_ns: dict[str, float]
    critical_path_ops: int
    findings: list[str]
    bounds: Entries
    links: Entries
    link_classes: Entries
    nodes: Entries
    steps: Entries
    delays: Entries
    what_if: Entries
    notes: list[str]
    causes: Entries = dataclasses.field(default_factory=list)
    events: Entries = dataclasses.field(default_factory=list)
    stalls: Entries = dataclasses.field(default_factory=list)

    def summary(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __str__(self) -> str:
        return render.as_text(vars(self))

    def __repr__(self) -> str:
        return f"<Explanation: {format_ns(self.makespan_ns)} against a bound of {format_ns(self.lower_bound_ns)}>"

    def _repr_html_(self) -> str:
        return render.as_html(vars(self))


def explain(
    result: Result | PathLike,
    what_if: Workload | ScenarioLike | None = None,
    *,
    routing: RoutingSpec = None,
    progress: Callable[[int, int], None] | None = None,
) -> Explanation:
    """Say why a run took as long as it did: its critical path, who delayed whom, and the gap to a lower bound.

    Parameters
    ----------
    result : Result, str or path
        A finished run, or the folder of its trace.
    what_if : Workload, str, path or mapping, optional
        The workload or scenario that was run. It is run again with each of the costliest links, link classes and
        memories twice as fast, and the gains are ranked.
    routing : str, mapping or function, optional
        The policy for those runs. A trace never runs code, so give it if a saved trace was routed by a function of
        yours and `what_if` is a Workload.
    progress : callable, optional
        Called with the what-if runs finished and their total.

    Returns
    -------
    Explanation
        It prints as text, and has the keys of ``netgraph explain --json`` as attributes; see docs/guides/explain.md.
        Its `summary()` gives them as a dict. Times are in nanoseconds.

    Notes
    -----
    The trace's sharing model must be one that this release knows. If a trace from an earlier release lacks a column
    that matters, a note says how the explanation differs.

    Peers. Links are peers if they have the same class and join the same tiers. Without a `link_class`, a bandwidth that
    four or more cables share counts as a class. Nodes are peers if they compute in the same steps. The stages of a
    pipeline are not peers, unless one also has fewer `flops` than the others.

    Causes. A sentence names the step that has most of the time and, if the trace has `collectives`, the kind and size
    of the collective. A slow link is not named if it has time to spare or if routing avoids it. A neighbour is not
    named if it only set off a backlog that the path then met within its own step.

    The critical path follows `after_op_id`. Of a split transfer, it takes the part that finished last.

    - Transmission includes time behind the transfer's other parts, and behind the op's own collective on a link between
      a host and a switch. It is charged to the flow's slowest link, or to the busiest of several that are equally slow.
      Under `hop`, it is paid at each link and charged to each.
    - If `nccl` set the flow's rate, transmission is charged to the NIC or NVLink that the collective needs longest. If
      your own `max_rate` did, it is charged to no link.
    - Links that share a resource, such as the two links of a memory, count as one.
    - A folded flow pays latency once for each message that it stands for. A folded ring's latency is charged to its
      hops in proportion to their own latency, or to its slowest hops where their messages cannot overlap.

    Contention is charged according to the sharing model:

    - Under `reserve`, and at compute units, it goes to every op ahead in the queue, by following `blocked_by_op_id`
      until the wait is covered. The link is the one that the waiter and the holder have in common, except that time
      which the holder spent on a slower link goes to that link.
    - Under `hop` the rule is the same, but all of a flow's waits go to the link where it waited longest, because the
      trace names no other.
    - Under `fair` it goes to the other flows on the bottleneck link, in proportion to the bytes that they moved
      meanwhile at their mean rates. Each counts at no more than the delayed flow's own rate, and not at all if its
      priority is lower. If they cannot account for the loss, the link that other flows used most is taken instead.
    - Under `wormhole` the rule is that of `fair`, at the link where the flow waited. If back-pressure reached it from a
      clearly busier link ahead, that link is taken instead.

    A neighbour's cost is estimated as the contention on the delayed step's path, less what flows that start
    together cost each other under `fair`. It is never more than that step's time beyond what its own bytes need on its
    busiest link.

    Events cost a transfer that is sprayed by load the mean time for which its paths were out, unless its `max_rate` or
    a link that all its paths take would have held it back anyway. A flow that avoids a failed link meets contention
    on those that are left. Between switches, the cause `events` includes as much of that as evenly spread traffic
    would have met.

    Past 2 million places in queues, or 5 million flow-hops under `fair`, the delays over all ops are divided among
    steps by a sample, and a note says so. The critical path is never sampled.

    Lower bounds. With events, the resource, injection and ejection bounds follow the links' capacity over time. The
    trace keeps only the dependency that finished last, so the true longest chain may be longer than the one found.
    Where rounding to picoseconds lets a run beat a bound, the makespan is given as the bound.

    What if. The first run changes nothing, and must reproduce the trace. The sharing model and its options, the seed
    and the engine come from the trace. A policy that looks at bandwidth may choose other paths. The rates that `nccl`
    sets follow the faster links, but a `max_rate` that you gave stays the same.

    Examples
    --------
    Two flows of 1 ms go to one host, so the second spends 1 ms waiting for the first.

    >>> work = ng.Workload(ng.topologies.star(3, bandwidth="1 GB/s"))
    >>> _ = work.send([0, 1], 2, "1 MB")
    >>> explanation = ng.explain(ng.simulate(work))
    >>> explanation.critical_path_ns["contention"], explanation.lower_bound_ns
    (1000000.0, 2000000.0)
    """
    trace = TraceView(open_trace(result))
    explanation, evidence = explain_path(trace, critical_path(trace))
    if what_if is not None:
        explanation.what_if = rank_changes(trace, candidates(evidence), what_if, routing, progress)
        explanation.findings = [*explanation.findings[:2], render.best_change(explanation.what_if)]
    return explanation


def explain_path(trace: TraceView, path: CriticalPath) -> tuple[Explanation, Evidence]:
    """The explanation, and what it was drawn from."""
    evidence = Evidence(trace, path)
    bounds, causes = lower_bounds(trace, path.rows), find_causes(evidence)
    explanation = Explanation(
        makespan_ns=trace.makespan_ns,
        lower_bound_ns=bounds[0]["time_ns"],
        gap_ns=trace.makespan_ns - bounds[0]["time_ns"],
        critical_path_ns={part: int(times.sum()) / PS_PER_NS for part, times in path.parts.items()},
        critical_path_ops=len(path.rows),
        findings=[],
        bounds=bounds,
        links=_links(evidence),
        link_classes=_classes(trace, evidence.by_link),
        nodes=_nodes(trace, path),
        steps=_steps(trace, path),
        delays=_delays(trace, path, evidence.charges, evidence.all_charges),
        what_if=[],
        notes=_notes(evidence),
        causes=[
            {"cause": cause.kind, "subject": cause.subject, "time_ns": cause.time / PS_PER_NS, "text": cause.text}
            for cause in causes.in_order
        ],
        events=event_entries(evidence, _MOST),
        stalls=stall_entries(trace, _MOST),
    )
    explanation.findings = render.findings(vars(explanation), causes)
    if is_offered_load(trace.summary) and (latency := latency_text(trace.result)):
        explanation.findings[0] = f"Latency at the offered load: {latency}. {explanation.findings[0]}"
    return explanation, evidence


def _notes(evidence: Evidence) -> list[str]:
    """What the reader must know to trust the figures."""
    trace, path, summary = evidence.trace, evidence.path, evidence.trace.summary
    notes, matters = list(summary["notes"]), 0.01 * trace.end
    if not trace.sharing.contends and summary["resource_bound_ns"] > 1.001 * trace.makespan_ns:
        needs = f"{summary['busiest_resource']} alone would need {format_ns(summary['resource_bound_ns'])}"
        notes.append(f"Under `{summary['sharing']}` flows never meet. Under any other model {needs}.")
    if evidence.bandwidth_time[trace.changes.link].any():
        notes.append(
            "A link's `busy` is the least time that it needs for its bytes, as a share of the whole run. Its "
            "`utilization` in the trace is a share of the capacity that the events left it."
        )
    if evidence.is_sampled:
        notes.append("Who delayed whom is estimated from a sample for the ops off the critical path.")
    if (trace.requested[path.rows] - trace.ready[path.rows]).sum() > matters and not trace.records("extra_latency_ns"):
        notes.append(
            "An earlier netgraph wrote this trace, so the latency of any folded ring is a `delay`, which is charged to "
            "no link. Run it again to tell the two apart."
        )
    if path.shared_time.sum() > matters and not trace.records("collective_id"):
        notes.append(
            "An earlier netgraph wrote this trace, so all the collectives of a step count as one, and the time that "
            "they spent behind each other at a port as transmission. Run it again to tell them apart."
        )
    if path.parts["contention"].sum() > matters and len(trace.split) and not trace.records("ideal_ns"):
        notes.append(
            "An earlier netgraph wrote this trace, so the time that the parts of a split transfer spent behind each "
            "other counts as contention. Run it again to tell it from the rest."
        )
    return notes


def _ranked(groups: Array, parts: dict[str, Array], count: int) -> list[tuple[int, dict[str, float]]]:
    """Sum each part by group, and give the costliest groups with their figures."""
    sums = {part: np.bincount(groups, times, count) / PS_PER_NS for part, times in parts.items()}
    total = np.sum(list(sums.values()), axis=0)
    return [
        (group, {"time_ns": float(total[group])} | {f"{part}_ns": float(sums[part][group]) for part in parts})
        for group in largest(total, _MOST)
    ]


def _links(evidence: Evidence) -> Entries:
    links, entries = evidence.trace.links, []
    for link, times in _ranked(links.resource, evidence.by_link, len(links)):
        name = next(name for name, members in links.class_links.items() if link in members)
        as_busy = len(np.unique(links.resource[links.bound_ns >= 0.99 * links.bound_ns[link]]))
        entries.append(
            {
                "link": links.resource_label(link),
                "link_id": link,
                "resource": links.resource_names[link],
                "link_class": name,
            }
            | {"memory": None if links.memory[link] == NONE else links.names[links.memory[link]]}
            | times
            | {
                "bandwidth": float(links.bandwidth[link]),
                "usual_bandwidth": float(evidence.peers.usual_bandwidth[link]),
            }
            | {"busy_ns": float(links.bound_ns[link]), "others_as_busy": int(as_busy) - 1}
        )
    return entries


def _classes(trace: TraceView, by_link: dict[str, Array]) -> Entries:
    links = trace.links
    classes, groups = list(links.class_links.items()), np.zeros(len(links), np.int64)
    for group, (_, members) in enumerate(classes):
        groups[members] = group
    busiest = np.array([links.bound_ns[members].max() for _, members in classes])
    # Classes that carry traffic are listed even if they cost the path nothing.
    ranked = dict(_ranked(groups, by_link, len(classes)))
    for group in largest(busiest, _MOST):
        ranked.setdefault(group, {f"{part}_ns": 0.0 for part in ("time", *by_link)})
    return [
        {"link_class": classes[group][0], "links": len(classes[group][1])} | times | {"busy_ns": float(busiest[group])}
        for group, times in list(ranked.items())[:_MOST]
    ]


def _nodes(trace: TraceView, path: CriticalPath) -> Entries:
    """Where the path computed, queued for a unit, or waited to start."""
    nodes, names = trace.node[path.rows], trace.links.names
    known, computes = nodes != NONE, trace.computes
    parts = {part: path.parts[part] for part in ("compute", "contention", "idle")}
    parts["contention"] = np.where(path.rows >= trace.flows, parts["contention"], 0)
    busy = np.bincount(trace.node[computes], trace.finish[computes] - trace.start[computes], len(names)) / PS_PER_NS

    def usual(node: int) -> float | None:
        others = np.delete(busy, node)
        return float(np.median(others[others > 0])) if others.any() else None

    return [
        {"node": names[node], "node_id": node} | times | {"busy_ns": float(busy[node]), "usual_busy_ns": usual(node)}
        for node, times in _ranked(nodes[known], {part: times[known] for part, times in parts.items()}, len(names))
    ]


def _steps(trace: TraceView, path: CriticalPath) -> Entries:
    ranked = _ranked(trace.step[path.rows], path.parts, len(trace.step_names))
    return [{"step": trace.step_names[step]} | times for step, times in ranked]


def _delays(trace: TraceView, path: CriticalPath, on_path: Charges, all_ops: Charges) -> Entries:
    """Contention by (step, the step to blame). Half the list is kept for what one step did to another."""
    victim, by, link, time = map(np.concatenate, zip(on_path, all_ops, strict=True))
    steps, culprits, pair = distinct_pairs(trace.step[victim], by + 1)
    critical = np.arange(len(pair)) < len(on_path.time)
    path_ns, all_ns = (np.bincount(pair[rows], time[rows], len(steps)) / PS_PER_NS for rows in (critical, ~critical))
    all_ns = np.maximum(all_ns, path_ns)  # an estimate may miss what the path has shown
    order = np.lexsort((-all_ns, -path_ns))
    between_steps = order[(steps != culprits - 1)[order]][: _MOST // 2]
    chosen = list(dict.fromkeys([*between_steps.tolist(), *order[:_MOST].tolist()]))[:_MOST]
    entries = []
    for one in sorted(chosen, key=lambda one: (-path_ns[one], -all_ns[one])):
        rows = np.flatnonzero((pair == one) & (critical | (path_ns[one] == 0)))  # on the path, if it occurs there
        worst = int(np.bincount(link[rows] + 1, time[rows]).argmax()) - 1
        if worst == NONE:
            rows = rows[link[rows] == NONE]
            where = f"node {trace.links.names[np.bincount(trace.node[victim[rows]], time[rows]).argmax()]}"
        else:
            where = trace.links.resource_label(worst)
        # A flow that was held up may in turn hold up others, so all the contention of other steps' ops might go.
        is_own = steps[one] == culprits[one] - 1
        at_most = path.parts["contention"][is_own | (trace.step[path.rows] != culprits[one] - 1)].sum()
        entries.append(
            {"step": trace.step_names[steps[one]], "by": trace.step_names[culprits[one] - 1] if culprits[one] else None}
            | {"time_ns": float(path_ns[one]), "all_ops_ns": float(all_ns[one]), "where": where}
            | {"is_estimate": True, "upper_bound_ns": int(at_most) / PS_PER_NS}
        )
    return entries
