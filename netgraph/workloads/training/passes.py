"""The tasks of whole passes and of the optimizer's step: layers, with pipeline and data-parallel traffic added."""

from collections import Counter
from itertools import accumulate

from netgraph.ops.columns import NONE
from netgraph.workloads.training import layers
from netgraph.workloads.training.kernels import VALUE_BYTES, Kernel
from netgraph.workloads.training.layers import Part
from netgraph.workloads.training.layout import Layout
from netgraph.workloads.training.schedules import DIRECTION, Pass, Turn, stage_order
from netgraph.workloads.training.tasks import (
    Await,
    CollectiveTask,
    Compute,
    ExpertTraffic,
    Receive,
    Send,
    Task,
    kernels_in,
    labelled,
    without_kernels,
)

ADAM_STATE = 12  # bytes for each parameter: a 32-bit copy and two moments


def turn_tasks(layout: Layout, turn: Turn) -> list[Task]:
    """The passes of a turn, with the cost of what overlaps with their compute."""
    by_pass = (labelled(_pass_tasks(layout, one), pass_index=index) for index, one in enumerate(turn))
    tasks = _needed(layout, [task for own in by_pass for task in own])
    return _with_overlap_cost(layout, tasks if len(turn) == 1 else _with_expert_traffic_hidden(tasks))


def template(layout: Layout, one: Pass) -> Pass:
    """A pass that has the same tasks as this one, and stands for all such."""
    is_special = _gathers_first(layout, one) or (layout.overlap and _completes_gradients(layout, one))
    return one if is_special else Pass(one.chunk, -1, one.phase)


def _gathers_first(layout: Layout, one: Pass) -> bool:
    """Whether the pass gathers the weights that the last step's optimizer left in shares."""
    return layout.gather_overlap and one.phase == "forward" and one.microbatch == 0


def _gradient_phase(layout: Layout) -> str:
    return "weights" if layout.schedule == "zero_bubble" else "backward"


def _completes_gradients(layout: Layout, one: Pass) -> bool:
    return one.phase == _gradient_phase(layout) and one.microbatch == layout.microbatches - 1


def _pass_tasks(layout: Layout, one: Pass) -> list[Task]:
    """One microbatch through a chunk."""
    direction = DIRECTION[one.phase] or -1
    parts, part_layers = _parts(layout, one.chunk)[::direction], _part_layers(layout, one.chunk)[::direction]
    fetches = _fetches(layout, one, parts, part_layers)
    ahead = _gathers_first(layout, one) or (layout.overlap and any(fetches))  # weights are fetched one part ahead
    # Each tensor rank sends a share to its match on the next stage, which all-gathers the shares if need be.
    size, tasks = layers.activation_bytes(layout), list(fetches[0])
    if one.source(layout.chunks):
        tasks += [Receive()] if layout.sequence_parallel else [Receive(), CollectiveTask("pp", "all_gather", size)]
    for index, (part, layer, following) in enumerate(zip(parts, part_layers, fetches[1:], strict=True)):
        if ahead:
            tasks += [Await("dp"), *following] if part.weights else following
        tasks += labelled(_own_tasks(layout, part, one.phase), layer=layer)
        if index + 1 == len(parts) and one.sends(layout.chunks):
            tasks.append(Send((one.chunk + DIRECTION[one.phase]) % layout.pp, -(-size // layout.tp)))
        is_last = layout.overlap and _completes_gradients(layout, one)
        if one.phase == _gradient_phase(layout) and (layout.zero >= 2 or is_last):
            sums = _reduce(layout, part.weights) + (_sum_replicas(layout, part.weights) if is_last else [])
            tasks += labelled(sums, layer=layer)
        if not ahead:
            tasks += following
    return tasks


def _own_tasks(layout: Layout, part: Part, phase: str) -> list[Task]:
    if phase == "forward":
        return part.forward
    if phase != _gradient_phase(layout):
        return without_kernels(part.backward, lambda kernel: kernel.for_weights)
    tasks = part.backward
    if phase == "weights":
        tasks = [Compute((kernel,)) for kernel in kernels_in(tasks) if kernel.for_weights]
    addition = Kernel(0, (VALUE_BYTES + 2 * layout.gradient_bytes) * sum(part.weights.values()))
    return tasks if layout.fused_accumulation else [*tasks, Compute((addition,))]


def _fetches(layout: Layout, one: Pass, parts: list[Part], part_layers: list[int]) -> list[list[Task]]:
    """The gathers of each part's weights, and then of the first part of the stage's next chunk."""
    weights: list[dict[str, int]] = [{}] * (len(parts) + 1)
    following_layer = NONE
    if layout.zero == 3 and one.phase != "weights":
        weights = [*(part.weights for part in parts), {}]
    elif _gathers_first(layout, one):
        following = one.chunk + layout.pp
        weights = [part.weights for part in parts]
        weights.append(_parts(layout, following)[0].weights if following < layout.chunks else {})
        if following < layout.chunks and layout.chunk_layers[following]:
            following_layer = layout.chunk_layers[following].start - layout.chunk_layers[one.chunk].start
        if one.chunk >= layout.pp:
            weights[0] = {}
    background = layout.overlap or layout.gather_overlap
    gathers = [_needed(layout, _data_parallel("all_gather", each, VALUE_BYTES, background)) for each in weights]
    return [labelled(own, layer=layer) for own, layer in zip(gathers, [*part_layers, following_layer], strict=True)]


def _with_expert_traffic_hidden(tasks: list[Task]) -> list[Task]:
    """While one microbatch's tokens travel the other is computed, so the turn takes as long as the slower."""
    traffic = tuple(task for task in tasks if isinstance(task, CollectiveTask) and task.group == "ep")
    others = [task for task in tasks if not (isinstance(task, CollectiveTask) and task.group == "ep")]
    return [
        *(task for task in others if isinstance(task, Receive)),
        ExpertTraffic(traffic),
        *(task for task in others if not isinstance(task, Receive | Send)),
        Await("ep"),
        *(task for task in others if isinstance(task, Send)),
    ]


def _with_overlap_cost(layout: Layout, tasks: list[Task]) -> list[Task]:
    """Collectives that run beside compute take memory bandwidth and multiprocessors from it."""

    def cost(task: CollectiveTask) -> Kernel:
        share = 1 if task.kind == "send_recv" else 1 - 1 / layout.group_size(task.group)
        return Kernel(0, task.size * share * (2 if task.kind == "all_reduce" else 1), "overlap")

    result: list[Task] = []
    for task in tasks:
        if isinstance(task, CollectiveTask) and task.concurrent:
            result.append(task._replace(concurrent=Compute((*task.concurrent.kernels, cost(task)))))
        elif isinstance(task, CollectiveTask) and task.background:
            result += [task, Compute((cost(task),))]
        elif isinstance(task, ExpertTraffic):
            result += [task, *(Compute((cost(each),)) for each in task.collectives)]
        else:
            result.append(task)
    return result


def _needed(layout: Layout, tasks: list[Task]) -> list[Task]:
    """Without the collectives of one rank."""
    result: list[Task] = []
    for task in tasks:
        if not isinstance(task, CollectiveTask) or layout.group_size(task.group) > 1:
            result.append(task)
        elif task.concurrent:
            result.append(task.concurrent)
    return result


def sync_tasks(layout: Layout, stage: int) -> list[Task]:
    """What is left of the gradients' reduction after the stage's last pass."""
    if layout.overlap:
        return [Await("dp")]
    weights = stage_weights(layout, stage)
    return _needed(layout, ([] if layout.zero >= 2 else _reduce(layout, weights)) + _sum_replicas(layout, weights))


def optimizer_tasks(layout: Layout, stage: int) -> list[Task]:
    """Adam reads a gradient and its state, and writes the state and a weight."""
    weights = stage_weights(layout, stage)
    size = (layout.gradient_bytes + 2 * ADAM_STATE + VALUE_BYTES) * _held(layout, weights, layout.zero >= 1)
    gathers_now = layout.zero in (1, 2) and not layout.gather_overlap
    gather = _data_parallel("all_gather", weights, VALUE_BYTES, background=False) if gathers_now else []
    return [Compute((Kernel(0, size),)), *_needed(layout, gather)]


def stage_weights(layout: Layout, stage: int) -> dict[str, int]:
    weights: Counter[str] = Counter()
    for chunk in range(stage, layout.chunks, layout.pp):
        for part in _parts(layout, chunk):
            weights.update(part.weights)
    return weights


def memory_bytes(layout: Layout, stage: int) -> int:
    """A rank's weights, gradients and optimizer state, and the most activations that it holds at once."""
    weights = stage_weights(layout, stage)
    sharded_from = ((ADAM_STATE, 1), (layout.gradient_bytes, 2), (VALUE_BYTES, 3))
    state = sum(size * _held(layout, weights, layout.zero >= zero) for size, zero in sharded_from)
    chunks = range(stage, layout.chunks, layout.pp)
    stored = {chunk: sum(part.stored for part in _parts(layout, chunk)) for chunk in chunks}
    sign = {"forward": 1, "backward": 0, _gradient_phase(layout): -1}
    changes = (stored[one.chunk] * sign[one.phase] for turn in stage_order(layout, stage) for one in turn)
    return round(state + max(accumulate(changes)))


def flops(layout: Layout, phase: str) -> float:
    """In all forward or all backward passes of the whole job."""
    parts = (part for chunk in range(layout.chunks) for part in _parts(layout, chunk))
    each = sum(kernel.flops for part in parts for kernel in kernels_in(getattr(part, phase)))
    return each * layout.tp * layout.cp * layout.dp * layout.microbatches


def _parts(layout: Layout, chunk: int) -> list[Part]:
    parts = [layers.embedding(layout)] if chunk == 0 else []
    parts += [layers.layer(layout, index) for index in layout.chunk_layers[chunk]]
    if chunk == layout.chunks - 1:
        output = layers.output_layer(layout)
        parts.append(output._replace(weights={}) if layout.model.tied and layout.pp == 1 else output)
    return parts


def _part_layers(layout: Layout, chunk: int) -> list[int]:
    """For each of `_parts`, its place among the chunk's layers. The embedding and the output layer have NONE."""
    embedding, output = [NONE] if chunk == 0 else [], [NONE] if chunk == layout.chunks - 1 else []
    return [*embedding, *range(len(layout.chunk_layers[chunk])), *output]


def _held(layout: Layout, weights: dict[str, int], sharded: bool) -> float:
    return sum(count / (layout.group_size(group) if sharded else 1) for group, count in weights.items())


def _reduce(layout: Layout, weights: dict[str, int]) -> list[Task]:
    kind = "reduce_scatter" if layout.zero else "all_reduce"
    return _data_parallel(kind, weights, layout.gradient_bytes, layout.overlap)


def _sum_replicas(layout: Layout, weights: dict[str, int]) -> list[Task]:
    """Under hybrid sharding, the ranks that have the same share of the gradients add them up."""
    shares = {f"{group}_replicas": count // layout.group_size(group) for group, count in weights.items()}
    return _data_parallel("all_reduce", shares, layout.gradient_bytes, layout.overlap)


def _data_parallel(kind: str, weights: dict[str, int], size: int, background: bool) -> list[Task]:
    return [CollectiveTask(group, kind, size * n, background=background) for group, n in weights.items() if n]
