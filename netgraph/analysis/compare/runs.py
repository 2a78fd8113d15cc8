"""The runs of a comparison: in this process, and on every core once that would be the quicker."""

import math
import multiprocessing
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import loky

from netgraph.analysis.compare.flow_times import flow_statistics, offered_and_accepted
from netgraph.analysis.compare.workers import START_UP, Workers
from netgraph.engine.models import SharingModel
from netgraph.engine.simulate import simulate, simulate_on_fabric
from netgraph.errors import NetgraphError
from netgraph.limits import available_memory
from netgraph.ops.workload import Workload
from netgraph.registry import is_built_in
from netgraph.routing.strategy import Strategy
from netgraph.trace.result import general_notes_of

# The figures of a policy's `runs`, one for each seed, or else an `error`; and their `general_notes_of`.
Outcome = dict[str, Any]

_BYTES_PER_WORKER, _BYTES_PER_OP = 400e6, 3000  # enough for a flow that is sprayed over long paths


def run_all(
    work: Workload, cases: Sequence[tuple[SharingModel, Strategy]], engine: str, seeds: range
) -> Generator[Outcome, None, None]:
    """The outcome of each case, in order. Users' own code may keep state, so it always runs in this process."""
    expected_runs = sum(len(seeds) if strategy.draws else 1 for _, strategy in cases)
    jobs = [partial(_run, work, model, strategy, engine, seeds, expected_runs) for model, strategy in cases]
    movable = [job for job, (_, strategy) in zip(jobs, cases, strict=True) if not _calls_users_code(strategy)]
    longest = 0.0  # in seconds; the cases that come first tend to be the quickest, so their mean would mislead
    for done, job in enumerate(jobs):
        rest = [] if work.devices else [later for later in jobs[done:] if later in movable]
        if (count := _worker_count(work, len(rest), longest)) > 1:
            with closing(Workers(count, len(rest))) as workers:
                outcomes = workers.run(rest)
                yield from (next(outcomes) if later in movable else later() for later in jobs[done:])
            return
        outcome = job()
        seconds = [run["seconds"]["route"] + run["seconds"]["simulate"] for run in outcome.get("runs", ())]
        longest = max(longest, sum(seconds))
        yield outcome


def _worker_count(work: Workload, jobs: int, seconds_each: float) -> int:
    """As many processes as there are cores and memory for, or 1 unless they save more than they take to start."""
    if jobs * seconds_each < START_UP or multiprocessing.parent_process():  # then the cores are already shared out
        return 1
    fit = int(available_memory() / (_BYTES_PER_WORKER + len(work) * _BYTES_PER_OP))
    count = max(1, min(loky.cpu_count(), jobs, fit))
    return count if (jobs - math.ceil(jobs / count)) * seconds_each > START_UP else 1


def _calls_users_code(value: object) -> bool:
    """Whether a strategy holds a user's function, or another strategy that does."""
    if isinstance(value, Strategy):
        value = list(vars(value).values())
    if isinstance(value, list | tuple):
        return any(map(_calls_users_code, value))
    return callable(value) and not is_built_in(value)


def _run(
    work: Workload, model: SharingModel, strategy: Strategy, engine: str, seeds: range, expected_runs: int
) -> Outcome:
    runs, general_notes = [], dict[str, str]()
    try:
        work = work if work.devices else work.on(work.graph)  # the seeds share what the policy works out for it
        for seed in seeds:
            if work.devices:
                result = simulate(work, strategy, model.spec, engine=engine, seed=seed)
            else:
                result = simulate_on_fabric(work, strategy, model.spec, engine, seed, runs=expected_runs)
            runs.append(
                result.summary()
                | flow_statistics(result, crossing=True)
                | offered_and_accepted(result, model.shares_bandwidth)
            )
            general_notes |= general_notes_of(result)
            del result  # before the next run needs as much memory
            if not runs[-1]["seeded"]:
                break
    except NetgraphError as error:
        return {"error": str(error), "general_notes": general_notes}
    return {"runs": runs, "general_notes": general_notes}
