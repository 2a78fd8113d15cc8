"""One step that held up another, and an estimate of the most that removing it could gain."""

from typing import NamedTuple

import numpy as np

from netgraph.analysis.explain.attribution import Charges, path_charges
from netgraph.analysis.explain.critical_path import CriticalPath, critical_path
from netgraph.analysis.explain.evidence import MATTERS, NOTICEABLE, Cause, Evidence
from netgraph.analysis.explain.occupancy import busiest_of_each, busy_times, crossings_of, sums_by_resource
from netgraph.analysis.trace_columns import largest, transmission_ps
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array, distinct_pairs
from netgraph.ops.columns import NONE
from netgraph.units import PS_PER_NS, format_ns

_MOST_JOBS = 4  # whose own critical paths are followed, besides the run's


class Delay(NamedTuple):
    victim: int  # indices into the names of jobs or steps
    culprit: int
    link: int  # where they met most, or NONE for a compute unit
    at_most: float  # picoseconds
    share: float  # of the victim's time, going by who was in its way
    ends_run: bool


def neighbour(evidence: Evidence) -> Cause | None:
    """The jobs that lost time to another or, failing that, a step that did within its job."""
    trace, job = evidence.trace, evidence.job_of_step
    if len(trace.step_names) < 2:
        return None
    paths = [(evidence.path, evidence.charges), *_other_paths(evidence)]
    delays = [delay for path, charges in paths if (delay := _longest_delay(trace, job, path, charges, NOTICEABLE))]
    delays.sort(key=lambda delay: (not delay.ends_run, -delay.share))
    # They are often mutual, and the trace cannot say which job is the intruder.
    on_paths = _told(evidence, delays[:2], evidence.job_names.tolist()) if delays else None
    if off_paths := _slowed_flows(evidence, delays):
        cause, share = off_paths
        if on_paths is None:
            return cause
        first, second = (on_paths, cause) if delays[0].ends_run or delays[0].share > share else (cause, on_paths)
        return first._replace(text=f"{first.text} {second.text}")
    if on_paths:
        return on_paths
    within = _longest_delay(trace, np.arange(len(job)), evidence.path, evidence.charges, MATTERS)
    return _told(evidence, [within], trace.step_names) if within else None


def _told(evidence: Evidence, delays: list[Delay], names: list[str]) -> Cause:
    """The first delay, and any other that is large, in itself or beside the first."""

    def sentence(delay: Delay) -> str:
        time = format_ns(delay.at_most / PS_PER_NS)
        return f"Step {names[delay.culprit]} delayed step {names[delay.victim]} by at most {time}"

    first, *others = delays
    where = "at compute units" if first.link == NONE else f"on the {evidence.peers.class_title(first.link)}"
    text = f"{sentence(first)} (an estimated upper bound), mostly {where}."
    if not first.ends_run:  # or the reader would take the delay for part of the makespan
        text += f" Step {names[first.victim]} is not on the critical path."
    for other in others:
        if other.share >= min(MATTERS, first.share / 2):
            text += f" {sentence(other)}."
    return Cause("neighbour", names[first.culprit], first.at_most, text)


def _slowed_flows(evidence: Evidence, told: list[Delay]) -> tuple[Cause, float] | None:
    """The job whose flows lost the greatest share of their time to another, and that share.

    Only jobs made mostly of flows with fixed start times count, such as requests. Their paths hold just the last flow.
    """
    trace, job, names, charges = evidence.trace, evidence.job_of_step, evidence.job_names, evidence.all_charges
    flows = slice(trace.flows)
    owner, took = job[trace.step[flows]], trace.finish[flows] - trace.ready[flows]
    total, fixed = (np.bincount(owner, times, len(names)) for times in (took, took * (trace.after[flows] == NONE)))
    victims, culprits = job[trace.step[charges.victim]], job[charges.by]
    counts = (
        (charges.victim < trace.flows) & (charges.by != NONE) & (victims != culprits) & (fixed > total / 2)[victims]
    )
    counts &= ~np.isin(victims, [delay.victim for delay in told])
    if not counts.any():
        return None
    *pairs, pair = distinct_pairs(victims[counts], culprits[counts])
    shares = np.bincount(pair, charges.time[counts]) / total[pairs[0]]
    victim, culprit, share = (column[shares.argmax()] for column in (*pairs, shares))
    if share < MATTERS:
        return None
    blamed = counts & (victims == victim) & (culprits == culprit)
    rows, which = np.unique(charges.victim[blamed], return_inverse=True)
    worst = float(np.minimum(np.bincount(which, charges.time[blamed]), trace.contention[rows]).max())
    where = evidence.peers.class_title(int(np.bincount(charges.link[blamed], charges.time[blamed]).argmax()))
    text = f"The flows of step {names[victim]} lost an estimated {share:.0%} of their time to step {names[culprit]},"
    text += f" and one of them {format_ns(worst / PS_PER_NS)}, mostly on the {where}."
    return Cause("neighbour", str(names[culprit]), worst, text), float(share)


def _other_paths(evidence: Evidence) -> list[tuple[CriticalPath, Charges]]:
    """A job that ends before the run does has a critical path of its own. These are of the jobs that lost most time."""
    trace = evidence.trace
    job = evidence.job_of_step[trace.step]
    lost = np.bincount(job, trace.contention)
    lost[job[evidence.path.rows]] = 0
    paths = [
        critical_path(trace, int(np.where(job == one, trace.finish, -1).argmax())) for one in largest(lost, _MOST_JOBS)
    ]
    return [(path, path_charges(trace, path)) for path in paths]


def _longest_delay(trace: TraceView, owner: Array, path: CriticalPath, charges: Charges, least: float) -> Delay | None:
    """`owner` gives the job of each step, or the step itself. `least` is a share of the path's time."""
    victims, culprits = owner[trace.step[charges.victim]], owner[charges.by]
    by_others = victims != culprits
    if not by_others.any():
        return None
    *pairs, pair = distinct_pairs(victims[by_others], culprits[by_others])
    worst = np.bincount(pair, charges.time[by_others]).argmax()
    victim, culprit = (int(side[worst]) for side in pairs)
    blamed, last = (victims == victim) & (culprits == culprit), path.rows[-1]
    charged, took = charges.time[blamed].sum(), trace.finish[last] - trace.ready[path.rows[0]]
    if charged < least * took:
        return None
    at_most = max(charged, _avoidable_contention(trace, path, owner[trace.step] == culprit))
    if owner[trace.step[last]] == victim:
        at_most = min(at_most, trace.finish[last] - _earliest_finish(trace, owner[trace.step] == victim))
    if at_most < least * took:
        return None
    link = int(np.bincount(charges.link[blamed] + 1, charges.time[blamed]).argmax()) - 1
    return Delay(victim, culprit, link, float(at_most), charged / took, trace.finish[last] == trace.end)


def _avoidable_contention(trace: TraceView, path: CriticalPath, is_culprit: Array) -> float:
    """How much shorter the path could be without the culprit's rows. Another path may then be longer.

    A flow that was held up may in turn hold up others of its own step, so all of the contention may go. But where
    flows share links, those of a step that start together will still do so.
    """
    lost = trace.contention[path.rows]
    if "events" in path.parts:  # these lost their time by sharing the paths that were left
        lost = lost + np.where(np.isin(path.rows, trace.balanced), path.parts["events"], 0)
    lost = np.where(is_culprit[path.rows], 0, lost)
    flows = (path.rows < trace.flows) & (lost > 0)
    if not trace.sharing.shares_bandwidth or not flows.any():
        return float(lost.sum())
    order = np.flatnonzero(flows)[np.argsort(path.rows[flows])]
    crossings, starts = crossings_of(trace, path.rows[order]), np.unique(trace.ready, return_inverse=True)[1]
    busy = busy_times(trace, crossings, distinct_pairs(trace.step, starts)[2])
    alone = (path.parts["transmission"] - path.shared_time)[order]
    stays = (busy[busiest_of_each(crossings, busy)] - alone).clip(0, lost[order])
    return float(lost.sum() - stays.sum())


def _earliest_finish(trace: TraceView, is_own: Array) -> float:
    """When these rows would end if they were alone and kept their busiest resource full from the start."""
    firsts = is_own & ((trace.after == NONE) | ~is_own[trace.after])
    start = np.where(trace.after == NONE, trace.ready, 0)[firsts].min()
    loads = sums_by_resource(trace, trace.wire_bytes * is_own[: trace.flows]) * trace.sharing.contends
    return float(start + transmission_ps(loads, trace.links.capacity).max(initial=0))
