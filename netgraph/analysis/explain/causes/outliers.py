"""Causes that are one link or node. Each must both differ from its peers and cost the run time."""

import numpy as np
import pyarrow as pa

from netgraph.analysis.explain.evidence import MATTERS, NOTICEABLE, Cause, Evidence
from netgraph.analysis.trace_columns import Links
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array, Ragged, distinct_pairs, offsets_of
from netgraph.ops.columns import NONE
from netgraph.text import counted
from netgraph.units import PS_PER_NS, format_bytes, format_ns, format_rate

_SATURATED = 0.8  # of the makespan; a link as busy as this holds the run back wherever the path goes
_LONG = 2  # times the peers' latency
_STRAGGLES = 1.03  # times the peers' compute
_DEVIATIONS = 6  # median absolute deviations from the peers, so that jitter is nobody's fault
_HOT_MEMORY, _HOT_HOST = 1.5, 2  # times the bytes of the next busiest


def slow_link(evidence: Evidence) -> Cause | None:
    trace, links, peers = evidence.trace, evidence.trace.links, evidence.peers
    busy = links.bound_ns * PS_PER_NS * (links.resource == np.arange(len(links)))
    time = np.bincount(links.resource, evidence.bandwidth_time, len(links))
    if trace.sharing.contends:  # otherwise a link may carry more than it has time for
        time = np.maximum(time, np.where(busy > _SATURATED * trace.end, busy, 0))
    excess = np.where(peers.is_slow, 1 - links.bandwidth / peers.usual_bandwidth, 0)
    lost = time * excess
    if lost.sum() < NOTICEABLE / 2 * trace.end:
        return None
    link, total = int(lost.argmax()), max(lost.max(), (evidence.bandwidth_time * excess).sum())
    rates = f"{format_rate(links.bandwidth[link])} where its class has {format_rate(peers.usual_bandwidth[link])}"
    text = f"{_titled(links, link)} is slow: it has {rates}{_others(evidence, link, peers.is_slow)}"
    text += f", which costs an estimated {evidence.cost(total)}."
    return Cause("slow_link", links.resource_label(link), total, text)


def long_link(evidence: Evidence) -> Cause | None:
    links, peers = evidence.trace.links, evidence.peers
    is_long = links.latency > _LONG * peers.usual_latency
    lost = np.where(is_long, evidence.by_link["latency"] * (1 - peers.usual_latency / links.latency.clip(1)), 0)
    if lost.max(initial=0) < MATTERS * evidence.trace.end:
        return None
    link = int(lost.argmax())
    if _cables(links, is_long & (peers.group == peers.group[link])) > 2:  # such as the wrap links of a torus
        return None
    own, usual = (format_ns(latency[link] / PS_PER_NS) for latency in (links.latency, peers.usual_latency))
    text = f"{_titled(links, link)} has a latency of {own} where its class has {usual}"
    return Cause("long_link", links.name(link), lost[link], f"{text}, which costs up to {evidence.cost(lost[link])}.")


def _titled(links: Links, link: int) -> str:
    if links.memory[link] != NONE:
        return f"Memory {links.names[links.memory[link]]}'s link"
    port = {"scale_out": "NIC", "scale_up": "NVLink"}.get(links.classes[link] or "")
    gpus = [links.names[end] for end in (links.src[link], links.dst[link]) if links.kinds[end] == "compute"]
    return f"Link {links.name(link)}" + (f", the {port} of GPU {gpus[0]}," if port and len(gpus) == 1 else "")


def _cables(links: Links, chosen: Array) -> int:
    """The chosen links, with the two directions of one counted once."""
    src, dst = links.src[chosen], links.dst[chosen]
    return len(distinct_pairs(np.minimum(src, dst), np.maximum(src, dst))[0]) if len(src) else 0


def _others(evidence: Evidence, link: int, is_slow: Array) -> str:
    """A clause on the other slow links, if there are any."""
    links = evidence.trace.links
    for node in (links.dst[link], links.src[link]):
        at_node = (links.src == node) | (links.dst == node)
        if is_slow[at_node].all() and _cables(links, at_node) > 1:
            return f", and all the links of {links.kinds[node]} node {links.names[node]} are slow"
    others = _cables(links, is_slow) - 1
    return f", and {counted(others, 'other link')} {'is' if others == 1 else 'are'} slow too" if others else ""


def straggler(evidence: Evidence) -> Cause | None:
    """A node that computes for longer than the others that take part in the same steps."""
    trace, path, names = evidence.trace, evidence.path, evidence.trace.links.names
    rows = trace.computes
    if not len(rows):
        return None
    steps, nodes, which = distinct_pairs(_shared_steps(trace, rows), trace.node[rows])
    times = np.bincount(which, trace.finish[rows] - trace.start[rows])
    usual = _medians(steps, times)
    spread = _medians(steps, np.abs(times - usual))
    total, usual, spread = (np.bincount(nodes, values, len(names)) for values in (times, usual, spread))
    ratio = np.where(total - usual > _DEVIATIONS * spread, total / usual.clip(1), 1)
    ratio = np.maximum(ratio, _slowdown_by_flops(trace, total) * (ratio <= _STRAGGLES))
    straggles = ratio > _STRAGGLES
    on_path = np.bincount(trace.node[path.rows] + 1, path.parts["compute"], len(names) + 1)[1:]
    lost = np.where(straggles, on_path * (1 - 1 / ratio), 0)
    if lost.sum() < NOTICEABLE * trace.end:
        return None
    node, others = int(lost.argmax()), int(straggles.sum()) - 1
    text = f"Node {names[node]} is a straggler: it computes for {ratio[node]:.2f} times as long as its peers"
    if others:
        text += f", and {counted(others, 'other node')} {'is' if others == 1 else 'are'} slow too"
    return Cause("straggler", names[node], lost.sum(), f"{text}, which costs up to {evidence.cost(lost.sum())}.")


def _slowdown_by_flops(trace: TraceView, computed: Array) -> Array:
    """By node. A whole stage that is slow has no peers in its steps, but has fewer `flops` and computes longer too."""
    nodes, slowdown = trace.result.table("nodes"), np.ones(len(computed))
    if "flops" in nodes.column_names and nodes["flops"].type in (pa.float64(), pa.int64()):
        flops = np.array(nodes["flops"].to_pylist(), float)
        if (known := (flops > 0) & (computed > 0)).any():
            weaker = np.quantile(flops[known], 0.5, method="higher") / flops[known]
            slowdown[known] = np.minimum(weaker, computed[known] / np.quantile(computed[known], 0.5, method="lower"))
    return slowdown


def late_start(evidence: Evidence) -> Cause | None:
    """A node whose first compute was told to start later than those of the others."""
    trace, first = evidence.trace, evidence.path.rows[0]
    if trace.unit[first] == NONE or trace.ready[first] < MATTERS * trace.end:
        return None
    rows = trace.computes
    steps = _shared_steps(trace, rows)
    rows = rows[steps == steps[np.searchsorted(rows, first)]]
    nodes, which = np.unique(trace.node[rows], return_inverse=True)
    starts = np.full(len(nodes), trace.end)
    np.minimum.at(starts, which, trace.ready[rows])
    late = starts - np.quantile(starts, 0.5, method="lower")
    lost, name = float(late[nodes == trace.node[first]][0]), trace.links.names[trace.node[first]]
    if lost < max(MATTERS * trace.end, _DEVIATIONS * np.quantile(np.abs(late), 0.5, method="lower")):
        return None
    text = f"Node {name} is a straggler: by the start times given, it begins {evidence.cost(lost)} after its peers."
    return Cause("straggler", name, lost, text)


def _shared_steps(trace: TraceView, computes: Array) -> Array:
    """Each compute's step. Steps that one node has to itself count as one, unless they are stages of a pipeline."""
    count = len(trace.step_names)
    steps, _, _ = distinct_pairs(trace.step[computes], trace.node[computes])
    is_private = (np.bincount(steps, minlength=count) == 1) & ~trace.steps_with("bubble")
    return np.where(is_private, count, np.arange(count))[trace.step[computes]]


def _medians(groups: Array, values: Array) -> Array:
    """For each value, the lower median of its group. `groups` is sorted."""
    by_group = Ragged(offsets_of(np.bincount(groups)), values[np.lexsort((values, groups))])
    return by_group.values[(by_group.offsets[:-1] + (by_group.counts - 1) // 2)[groups]]


def hot_node(evidence: Evidence) -> Cause | None:
    """A memory, or a host outside any collective, that has far more of the traffic than any other."""
    trace, kinds = evidence.trace, evidence.trace.links.kinds
    src, dst = trace.node[: trace.flows], trace.dst
    size = np.where(src == dst, 0, trace.size)
    served = np.bincount(src, size, len(kinds)) + np.bincount(dst, size, len(kinds))
    # How a collective loads its root, or the memories their users, is their design.
    size = np.where((trace.collective == NONE) & (kinds[src] != "memory") & (kinds[dst] != "memory"), size, 0)
    found = [
        _hottest(evidence, "memory", "serves", served, _HOT_MEMORY),
        _hottest(evidence, "compute", "receives", np.bincount(dst, size, len(kinds)), _HOT_HOST),
        _hottest(evidence, "compute", "sends", np.bincount(src, size, len(kinds)), _HOT_HOST),
    ]
    return max(filter(None, found), key=lambda cause: cause.time, default=None)


def _hottest(evidence: Evidence, kind: str, verb: str, load: Array, factor: float) -> Cause | None:
    trace, links = evidence.trace, evidence.trace.links
    nodes = np.flatnonzero((links.kinds == kind) & links.alive)
    if len(nodes) < 2 or not trace.sharing.contends:
        return None
    node, second = nodes[np.argsort(-load[nodes], kind="stable")[:2]]
    if not load[node] or load[node] < factor * load[second]:
        return None
    # Flows to or from it must have met one another: a lone large transfer is nobody's fault.
    victims = evidence.charges.victim
    is_flow, uses_it = victims < trace.flows, (trace.node[: trace.flows] == node) | (trace.dst == node)
    job, at_node = evidence.job_of_step, (links.src == node) | (links.dst == node)
    counts = uses_it[victims[is_flow]] | at_node[evidence.charges.link[is_flow]]
    if kind != "memory":  # what one job does to another is a neighbour's doing
        if np.ptp(job[trace.step[: trace.flows][uses_it]]) or not np.ptp(trace.op[: trace.flows][uses_it]):
            return None
        counts &= (job[evidence.charges.by] == job[trace.step[victims]])[is_flow]
    queued = evidence.charges.time[is_flow][counts].sum()
    busy = links.bound_ns[at_node].max(initial=0) * PS_PER_NS
    if kind == "memory" and busy > _SATURATED * trace.end:
        queued = max(queued, busy)
    lost = queued * (1 - load[second] / load[node])
    if lost < (NOTICEABLE if kind == "memory" else MATTERS) * trace.end:
        return None
    name, title = links.names[node], "Memory" if kind == "memory" else "Node"
    text = f"{title} {name} is hot: it {verb} {format_bytes(load[node])}"
    text += f" where no other {verb} more than {format_bytes(load[second])}" if load[second] else " and the others none"
    return Cause(f"hot_{title.lower()}", name, lost, f"{text}, which costs an estimated {evidence.cost(lost)}.")
