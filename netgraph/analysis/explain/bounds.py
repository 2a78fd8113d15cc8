"""Times that the run could not have beaten, however its ops had been ordered."""

from collections import defaultdict
from typing import Any

import numpy as np

from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array, distinct_pairs
from netgraph.ops.columns import NONE
from netgraph.topologies.capacity_over_time import least_time, resource_factors
from netgraph.units import PS_PER_NS, PS_PER_S


def lower_bounds(trace: TraceView, path: Array) -> list[dict[str, Any]]:
    """Each bound that holds under the run's sharing model, the best first. `path` is the critical path's rows."""
    found = {"dependency_chain": _longest_chain(trace, path), "compute_unit": _busiest_unit(trace)}
    if trace.sharing.contends and trace.links.bound_ns.any():  # without contention a link carries any load
        link = int(trace.links.bound_ns.argmax())
        found["resource"] = float(trace.links.bound_ns[link]), trace.links.resource_label(link)
        found["injection"] = _busiest_node(trace, trace.node[: trace.flows], trace.links.src)
        found["ejection"] = _busiest_node(trace, trace.dst, trace.links.dst)
    # The clock rounds each flow's time to a picosecond, so a run may beat exact arithmetic by that much.
    rounding = trace.makespan_ns * (1 + 1e-9) + trace.flows / PS_PER_NS
    bounds = [
        {"bound": name, "time_ns": trace.makespan_ns if trace.makespan_ns < time <= rounding else time, "where": where}
        for name, (time, where) in found.items()
        if time or name == "dependency_chain"
    ]
    return sorted(bounds, key=lambda bound: -bound["time_ns"])


def _longest_chain(trace: TraceView, path: Array) -> tuple[float, str]:
    """The latest finish without contention, along the one dependency that the trace keeps of each."""
    if not len(trace.op):
        return 0.0, ""
    total = trace.finish - trace.contention + trace.behind_own_parts - np.where(trace.after == NONE, 0, trace.ready)
    if len(trace.changes.time):  # at another time, a flow might have missed the events
        total -= trace.event_losses.time
    back = trace.after.copy()
    total[path], back[path] = np.cumsum(total[path]), NONE  # usually the deepest chain, and already in order
    # Pointer doubling: after k rounds a row has summed the 2^k ops before it.
    rows = np.flatnonzero(back != NONE).astype(np.int32)
    while len(rows):
        earlier = back[rows]
        total[rows] += total[earlier]
        back[rows] = earlier = back[earlier]
        rows = rows[earlier != NONE]
    last = int(total.argmax())
    return int(total[last]) / PS_PER_NS, f"to op {trace.op[last]} of {trace.step_names[trace.step[last]]}"


def _busiest_unit(trace: TraceView) -> tuple[float, str]:
    rows = trace.computes
    if not len(rows):
        return 0.0, ""
    nodes, units, which = distinct_pairs(trace.node[rows], trace.unit[rows])
    busy = np.bincount(which, trace.finish[rows] - trace.start[rows])
    most = int(busy.argmax())
    return float(busy[most]) / PS_PER_NS, f"unit {trace.unit_names[units[most]]} of {trace.links.names[nodes[most]]}"


def _busiest_node(trace: TraceView, flow_ends: Array, link_ends: Array) -> tuple[float, str]:
    """The longest that any node needs to move its bytes over all its links at once, whatever the routing."""
    links, leaves_node = trace.links, trace.node[: trace.flows] != trace.dst
    nodes, resources, _ = distinct_pairs(link_ends, links.resource)
    offered = np.bincount(nodes, links.capacity[resources], len(links.names))
    moved = np.bincount(flow_ends, np.where(leaves_node, trace.wire_bytes, 0), len(links.names))
    needed = moved / np.where(offered > 0, offered, np.inf) * PS_PER_S
    steps = defaultdict(list)  # by node: when its resources change, and by what share of all that it is offered
    for resource, times, factors in resource_factors(trace.changes, links.resource):
        for node in nodes[resources == resource].tolist():
            steps[node].append((times, np.diff(factors, prepend=1) * links.capacity[resource] / offered[node]))
    for node, own in steps.items():
        times, which = np.unique(np.concatenate([times for times, _ in own]), return_inverse=True)
        factors = 1 + np.bincount(which, np.concatenate([changes for _, changes in own])).cumsum()
        needed[node] = least_time(times, np.where(factors > 1e-12, factors, 0), needed[node])
    return float(needed.max()) / PS_PER_NS, f"node {links.names[needed.argmax()]}"
