"""How many ops a job will have, worked out before it is built so that one too large is refused at once."""

from collections import Counter
from collections.abc import Iterator
from functools import cache

from netgraph.limits import BYTES_PER_REPEATED_OP, BYTES_PER_TRAINING_OP
from netgraph.ops.workload import Workload
from netgraph.text import counted
from netgraph.workloads.training import passes
from netgraph.workloads.training.layout import Layout
from netgraph.workloads.training.schedules import DIRECTION, Pass
from netgraph.workloads.training.stages import Job, Stage, traffic_of
from netgraph.workloads.training.tasks import CollectiveTask, Compute, Receive, Send, Task


def check_size(work: Workload, job: Job) -> None:
    """Raises a LimitError if the job's ops would not fit."""
    scratch = work.draft().copy()  # so that nothing of the samples stays in the workload
    first = Stage(scratch, job, 0)

    @cache
    def ops_in(task: CollectiveTask) -> int:
        """Judged by one group of the first stage."""
        groups = first.groups[task.group]
        return len(first.record(scratch.draft(), task, groups[:1])) * len(groups)

    ops: Counter[str] = Counter()  # by kind of traffic
    distinct, folds_tp = 0, False
    for index in range(job.layout.pp):
        stage = Stage(scratch, job, index)
        for tasks, times in _task_lists(job.layout, index):
            for task, count in Counter(stage.simplified(tasks)).items():
                if isinstance(task, CollectiveTask):
                    beside = bool(task.concurrent) + task.background  # a rank's compute, or its join
                    own = ops_in(CollectiveTask(task.group, task.kind, task.size)) + beside * len(stage.nodes)
                    folds_tp |= task.repeats > 1
                    ops[traffic_of(task)] += own * count * times
                    distinct += own * count
                elif isinstance(task, Compute | Send | Receive):
                    ops["other"] += len(stage.nodes) * count * times
                    distinct += len(stage.nodes) * count
    advice = _advice(job, max(ops, key=ops.__getitem__), folds_tp)
    needed = distinct * BYTES_PER_TRAINING_OP + (ops.total() - distinct) * BYTES_PER_REPEATED_OP
    work.check_fits(ops.total(), "the training step", advice, needed / ops.total())


def _task_lists(layout: Layout, stage: int) -> Iterator[tuple[list[Task], int]]:
    """The tasks of each distinct pass of a stage and of its optimizer's step, and how often it runs them."""
    last = layout.microbatches - 1
    templates: Counter[Pass] = Counter()
    for chunk in range(stage, layout.chunks, layout.pp):
        for phase in DIRECTION if layout.schedule == "zero_bubble" else ("forward", "backward"):
            for microbatch, times in ({1: last - 1, 0: 1, last: 1} if last else {0: 1}).items():
                templates[passes.template(layout, Pass(chunk, microbatch, phase))] += times
    for template, times in templates.items():
        yield passes.turn_tasks(layout, (template,)), times
    yield passes.sync_tasks(layout, stage) + passes.optimizer_tasks(layout, stage), 1


def _advice(job: Job, traffic: str, folds_tp: bool) -> str:
    """What multiplies the ops of the `traffic` that has the most."""
    layout, changes = job.layout, []
    if not job.fluid:
        return "`detail: full` gives every layer and every round of a ring its own ops; use `detail: fluid`"
    if layout.zero >= 2 and layout.fsdp_group > 1:  # its collectives come between the layers, which then cannot fold
        changes.append(f"lower `zero` from {layout.zero} to 1")
    if traffic != "dp" and not job.fold:
        changes.append("remove `fold: false`")
    elif traffic in ("tp", "cp", "ep") and job.fold != "all" and (traffic != "tp" or not folds_tp):
        changes.append("merge the layers with `fold: all`")
    if job.algorithms.get(traffic) is not None:
        changes.append(f"change the `algorithm` of {traffic}")
    if layout.interleave > 1:
        changes.append(f"lower `interleave` from {layout.interleave}")
    if layout.microbatches > layout.pp:
        changes.append(
            f"lower `batch`, which gives each replica {counted(layout.microbatches, 'microbatch', 'microbatches')}"
        )
    cause = "" if traffic == "other" else f"{traffic} traffic has the most; "
    return cause + ", or ".join([*changes, "use fewer ranks"])
