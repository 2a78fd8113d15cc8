"""Building an iteration: each distinct pass once, a copy of it for every microbatch, then the optimizer's step."""

from collections import defaultdict
from functools import cache

import numpy as np

from netgraph.arrays import Array
from netgraph.ops.block import BlockWriter, OpBlock
from netgraph.ops.columns import NONE, WAIT
from netgraph.ops.workload import Workload
from netgraph.workloads.training import layers, passes
from netgraph.workloads.training.cursor import StageCursor
from netgraph.workloads.training.layout import Layout
from netgraph.workloads.training.report import Timeline
from netgraph.workloads.training.schedules import Pass, Turn, in_causal_order
from netgraph.workloads.training.size import check_size
from netgraph.workloads.training.stages import Job, Stage
from netgraph.workloads.training.tasks import Receive, Task

_OPTIMIZER_OPS = 16  # for each rank, with folded rings


def add_iteration(work: Workload, job: Job, entries: Array) -> tuple[Array, list[list[Timeline]]]:
    """Add the job's ops after `entries`. Returns each rank's last op, shaped alike, and each stage's timelines."""
    layout = job.layout
    stages = [Stage(work, job, index) for index in range(layout.pp)]

    record = cache(_record)  # a stage's chunks mostly have the same tasks

    @cache
    def recorded(turn: Turn) -> tuple[OpBlock, Timeline]:
        activity = turn[0].phase if len(turn) == 1 else "overlapped"
        return record(stages[turn[0].chunk % layout.pp], activity, tuple(passes.turn_tasks(layout, turn)))

    check_size(work, job)
    writer, chunks = BlockWriter(work), layout.chunks
    timelines: list[list[Timeline]] = [[] for _ in stages]
    latest = [(row, row) for row in entries]
    in_flight: dict[Pass, Array] = {}
    copies: dict[Turn, dict[Turn, int]] = defaultdict(dict)  # by template, the first op of each turn
    for turn in in_causal_order(layout):
        template = tuple(passes.template(layout, one) for one in turn)
        index, (block, timeline) = turn[0].chunk % layout.pp, recorded(template)
        inputs = [in_flight.pop(source) for one in turn if (source := one.source(chunks))]
        copy = writer.add(block, *latest[index], *inputs)
        copies[template][turn] = int(copy.first_op[0])
        (main, background), *sent = copy.ids(block.outputs.ravel()).reshape(block.outputs.shape)
        latest[index] = main, background
        in_flight.update(zip((one for one in turn if one.sends(chunks)), map(np.ravel, sent), strict=True))
        timelines[index].append(timeline._replace(copy=copy))
    writer.flush(further_ops=_OPTIMIZER_OPS * entries.size)
    for template, first_ops in copies.items():
        _label_collectives(work, layout, recorded(template)[0], template, first_ops)

    cursors = [StageCursor(work, stage, "optimizer", *ends) for stage, ends in zip(stages, latest, strict=True)]
    for index, cursor in enumerate(cursors):
        cursor.run(passes.sync_tasks(layout, index))
    if layout.model.tied and layout.pp > 1:
        _sum_tied_gradients(cursors[0], cursors[-1])
    for index, cursor in enumerate(cursors):
        cursor.run(passes.optimizer_tasks(layout, index))
        timelines[index].append(cursor.timeline())
    exits = np.stack([cursor.joined() for cursor in cursors])
    return exits, timelines


def _record(stage: Stage, activity: str, tasks: tuple[Task, ...]) -> tuple[OpBlock, Timeline]:
    """Its inputs and outputs are pairs of rows: a cursor's `main` and `background`, then what it receives or sends."""
    draft, received = stage.work.draft(), sum(isinstance(task, Receive) for task in tasks)
    inputs = draft.append((1 + received, 2, len(stage.nodes)), kind=WAIT)
    cursor = StageCursor(draft, stage, activity, inputs[0, 0], inputs[0, 1], list(inputs[1:]))
    cursor.run(list(tasks))
    outputs = np.array([(cursor.joined(), cursor.background), *cursor.sent])
    return OpBlock.record(draft, inputs.size, outputs), cursor.timeline()


def _label_collectives(
    work: Workload, layout: Layout, block: OpBlock, template: Turn, first_ops: dict[Turn, int]
) -> None:
    """Label the collectives in all the copies of a block. In the block they have the relative labels of their tasks."""
    shifts = np.array(list(first_ops.values()))
    microbatches = np.array([[one.microbatch for one in turn] for turn in first_ops])
    for label in block.collectives:
        copies, pass_index = label.shifted(shifts), int(label.microbatch)
        if pass_index != NONE:
            first_layer = layout.chunk_layers[template[pass_index].chunk].start
            layer = NONE if label.layer == NONE else first_layer + label.layer
            copies = copies._replace(layer=layer, microbatch=microbatches[:, pass_index])
        work.annotations.collectives.append(copies)


def _sum_tied_gradients(first: StageCursor, last: StageCursor) -> None:
    """The two ends of the pipeline each hold the embedding, and each has part of its gradient."""
    stage, work = first.stage, first.work
    layout = stage.job.layout
    shards = layout.fsdp_group if layout.zero else 1
    size = layers.embedding(layout).weights["dp"] * layout.gradient_bytes // shards
    ready = np.stack([first.joined(), last.joined()], axis=-1)
    both = work.append(len(ready), ready, kind=WAIT, step=work.step_id(f"{stage.name}/pp"))
    pairs = np.stack([stage.nodes, last.stage.nodes], axis=-1)
    exits = stage.add(work, "pp", "all_reduce", pairs, size, np.stack([both, both], axis=-1))
    for cursor, ops in zip((first, last), exits.T, strict=True):
        cursor.waits.append(("idle", both))
        cursor.wait_for("pp", ops)
