"""Causes in a run where nothing is wrong. Their subject is a step or a link class, never one link or node."""

from typing import Any

import numpy as np

from netgraph.analysis.explain.evidence import MATTERS, Cause, Evidence
from netgraph.arrays import Array
from netgraph.text import counted
from netgraph.units import PS_PER_NS

_UNEVEN_STAGE = 1.25  # times the compute of the median stage
_UNEVEN_LINKS = 1.5  # the busiest of a class over their mean


def bubble(evidence: Evidence) -> Cause | None:
    job, facts, stages = _pipeline(evidence)
    if not stages:
        return None
    slowest, batches, is_uneven = int(np.argmax(stages)), facts["microbatches"], slow_stage(evidence) is not None
    # More microbatches do nothing for the time that the others wait for a slow stage.
    time = _scheduled_idle(facts, stages) - is_uneven * (stages[slowest] - float(np.mean(stages)))
    if time < MATTERS / 2 * evidence.trace.end:
        return None
    text = f"The pipeline's bubble leaves the ranks of {job} idle for {evidence.cost(time)}, with {len(stages)} stages"
    text += f" for {counted(batches, 'microbatch', 'microbatches')}"
    if not is_uneven and stages[slowest] > 1.01 * min(stages):
        text += f", and {_stage(job, slowest, len(stages))} computes longest"
    return Cause("bubble", job, time, f"{text}. More microbatches or interleaved stages shrink it.")


def _scheduled_idle(facts: dict[str, Any], stages: list[float]) -> float:
    """A rank's mean idle time, but no more than the schedule accounts for: the rest is waiting on slow transfers.

    A pipeline takes as long as its slowest stage, plus one microbatch in each of the others.
    """
    idle = (sum(stages) - max(stages)) / facts["microbatches"] + max(stages) - float(np.mean(stages))
    in_passes = facts["compute_ns"] + sum(facts["exposed_ns"].get(kind, 0) for kind in ("tp", "cp", "ep"))
    return float(min(facts["idle_ns"] * PS_PER_NS, idle * in_passes / (facts["compute_ns"] or 1)))


def slow_stage(evidence: Evidence) -> Cause | None:
    job, _, stages = _pipeline(evidence)
    if not stages:
        return None
    slowest, usual = int(np.argmax(stages)), float(np.quantile(stages, 0.5, method="lower"))
    if stages[slowest] <= _UNEVEN_STAGE * usual:
        return None
    time, ratio = stages[slowest] - usual, stages[slowest] / max(usual, 1)
    text = f"The pipeline is uneven: {_stage(job, slowest, len(stages))} computes for {ratio:.2f} times as long as"
    return Cause(
        "slow_stage", f"{job}/stage{slowest}", time, f"{text} the others, which costs up to {evidence.cost(time)}."
    )


def _pipeline(evidence: Evidence) -> tuple[str, dict[str, Any], list[float]]:
    """The pipelined job that has most of the path: its name, its figures, and what a rank of each stage computes."""
    trace, path = evidence.trace, evidence.path
    on_path = np.bincount(trace.step[path.rows], sum(path.parts.values()), len(trace.step_names))
    jobs = {name: facts for name, facts in trace.summary["steps"].items() if "bubble" in facts and facts["pp"] > 1}

    def within(outer: str, by_step: Array) -> float:
        return float(by_step[[name.startswith(f"{outer}/") for name in trace.step_names]].sum())

    job = max(jobs, key=lambda job: within(job, on_path), default="")
    if not job or within(job, on_path) < MATTERS * trace.end:
        return "", {}, []
    rows, facts = trace.computes, jobs[job]
    computed = np.bincount(trace.step[rows], trace.finish[rows] - trace.start[rows], len(on_path))
    return job, facts, [within(f"{job}/stage{n}", computed) * facts["pp"] / facts["ranks"] for n in range(facts["pp"])]


def _stage(job: str, index: int, stages: int) -> str:
    return f"the last stage ({job}/stage{index})" if index == stages - 1 else f"stage {job}/stage{index}"


def link_bandwidth(evidence: Evidence) -> Cause | None:
    trace, parts = evidence.trace, evidence.path.parts
    name, members, time = _costliest_class(evidence, np.where(evidence.peers.is_slow, 0, evidence.bandwidth_time))
    if time < MATTERS / 2 * trace.end:
        return None
    where = evidence.mostly_in(_times_over(evidence, members, parts["transmission"] + parts["contention"]))
    text = (
        f"The bandwidth of the {evidence.peers.class_title(int(members.argmax()))} accounts for {evidence.cost(time)}"
    )
    text += where
    busy = trace.links.bound_ns[members & ~evidence.peers.is_slow] * PS_PER_NS
    if evidence.by_link["contention"][members].sum() > time / 2:
        if trace.sharing.holds_path and busy.max() < time / 2:
            text += f". None is busy for over {busy.max() / trace.end:.0%} of the run, since under"
            text += f" `{trace.summary['sharing']}` flows wait for whole paths"
        elif busy.max() > _UNEVEN_LINKS * busy.mean():
            text += f". Under routing `{trace.summary['routing']}`, the busiest link carries"
            text += f" {busy.max() / busy.mean():.1f} times the mean load"
    return Cause("bandwidth", name, time, f"{text}.")


def link_latency(evidence: Evidence) -> Cause | None:
    name, members, time = _costliest_class(evidence, evidence.by_link["latency"])
    if time < MATTERS * evidence.trace.end:
        return None
    times = _times_over(evidence, members, evidence.path.parts["latency"] - evidence.path.software_latency)
    text = f"The latency of the {evidence.peers.class_title(int(members.argmax()))} accounts for {evidence.cost(time)}"
    text += evidence.mostly_in(times)
    return Cause("latency", name, time, f"{text}. Fewer hops or rounds shrink it, and more bandwidth does not.")


def _costliest_class(evidence: Evidence, by_link: Array) -> tuple[str, Array, float]:
    """Its name, whether each link is in it, and its time."""
    if not by_link.any():
        return "", by_link > 0, 0
    names, class_of_group = np.unique(evidence.peers.class_names, return_inverse=True)
    classes = class_of_group[evidence.peers.group]
    times = np.bincount(classes, by_link)
    return str(names[times.argmax()]), classes == times.argmax(), float(times.max())


def _times_over(evidence: Evidence, members: Array, times: Array) -> Array:
    """Those of the path's `times` whose flows cross one of these links, if any does."""
    trace, rows = evidence.trace, evidence.path.rows
    is_flow, crosses = rows < trace.flows, np.zeros(len(rows), bool)
    crosses[is_flow] = trace.routes.reduce_by(np.maximum, members, 0)[trace.route[rows[is_flow]]]
    return times * crosses if times[crosses].any() else times


def software_latency(evidence: Evidence) -> Cause | None:
    times = evidence.path.software_latency
    if (time := float(times.sum())) < MATTERS * evidence.trace.end:
        return None
    step = evidence.main_step(times)
    title = "Software latency" if evidence.trace.records("extra_latency_ns") else "Software or folded rings' latency"
    text = f"{title} accounts for {evidence.cost(time)}{evidence.mostly_in(times)}"
    return Cause("software_latency", step, time, f"{text}. Fewer and larger calls shrink it, and faster links do not.")


def compute(evidence: Evidence) -> Cause | None:
    """In a pipelined job, the stages say more."""
    trace, path = evidence.trace, evidence.path
    times = path.parts["compute"] + np.where(path.rows >= trace.flows, path.parts["contention"], 0)
    if (time := float(times.sum())) < trace.end / 2 or _pipeline(evidence)[2]:
        return None
    step = evidence.main_step(times)
    text = f"Compute accounts for {evidence.cost(time)}{evidence.mostly_in(times)}"
    return Cause("compute", step, time, f"{text}. A faster fabric would not shorten that.")


def rate_limit(evidence: Evidence) -> Cause | None:
    trace, path = evidence.trace, evidence.path
    if (time := path.parts["transmission"].sum() - evidence.by_link["transmission"].sum()) < MATTERS * trace.end:
        return None
    is_limited = np.zeros(len(path.rows), bool)
    is_limited[path.rows < trace.flows] = np.isfinite(trace.max_rate[path.rows[path.rows < trace.flows]])
    times = path.parts["transmission"] * is_limited
    step = evidence.main_step(times)
    text = f"Flows are limited by their own `max_rate` for {evidence.cost(time)}{evidence.mostly_in(times)}"
    return Cause("max_rate", step, time, f"{text}. No link is charged for that.")


def host_buses(evidence: Evidence) -> Cause | None:
    times = _bus_times(evidence)
    if (time := float(times.sum())) < MATTERS * evidence.trace.end:
        return None
    text = f"Crossing host buses accounts for {evidence.cost(time)}. It counts as idle."
    return Cause("host_buses", evidence.main_step(times), time, text)


def _bus_times(evidence: Evidence) -> Array:
    """By row of the path. A crossing is a wait in the trace."""
    trace, rows = evidence.trace, evidence.path.rows
    if "bus_transfers" not in trace.result.table_names:
        return np.zeros(len(rows), np.int64)
    crossings = np.concatenate(list(trace.pieces("op_id", "bus_transfers")))
    return np.where(
        (rows >= trace.flows) & np.isin(trace.op[rows], crossings), trace.finish[rows] - trace.ready[rows], 0
    )


def start_times(evidence: Evidence) -> Cause | None:
    times = (evidence.path.parts["idle"] - _bus_times(evidence)).clip(0)
    if (time := float(times.sum())) < evidence.trace.end / 4:
        return None
    step = evidence.main_step(times)
    text = f"The workload's own start times and waits account for {evidence.cost(time)}"
    return Cause("idle", step, time, f"{text}{evidence.mostly_in(times)}. A faster fabric would not shorten them.")
