"""What a rank does, as plain data: every rank of a stage works through one list of these."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from netgraph.ops.columns import NONE
from netgraph.workloads.training.kernels import Kernel


class Compute(NamedTuple):
    kernels: tuple[Kernel, ...]


class CollectiveTask(NamedTuple):
    group: str  # one of `Layout.groups`
    kind: str  # for ep, `dispatch` or `combine`
    size: int
    routed: bool = False  # whether `size` grows with the tokens that are routed to the group's experts
    concurrent: Compute | None = None  # runs at the same time
    background: bool = False  # queued behind other such collectives while the rank goes on
    repeats: int = 1  # how many of it, back to back, this one stands for
    # Labels for the trace. They are relative, so that chunks and microbatches can share their ops.
    pass_index: int = NONE  # within the turn
    layer: int = NONE  # counted from the first of that pass's chunk

    def unlabelled(self) -> "CollectiveTask":
        return self._replace(pass_index=NONE, layer=NONE)


class ExpertTraffic(NamedTuple):
    """Collectives that run one after another while the rank goes on."""

    collectives: tuple[CollectiveTask, ...]


class Await(NamedTuple):
    """Wait for `ExpertTraffic` (`ep`), or for the background (`dp`).

    In the background that is the weights that are being gathered or, if there are none, all that runs there.
    """

    cause: str


class Receive(NamedTuple):
    """Wait for a pass's input from another stage."""


class Send(NamedTuple):
    stage: int
    size: int


Task: TypeAlias = Compute | CollectiveTask | ExpertTraffic | Await | Receive | Send


def kernels_in(tasks: Iterable[Task]) -> list[Kernel]:
    computes = (task.concurrent if isinstance(task, CollectiveTask) else task for task in tasks)
    return [kernel for task in computes if isinstance(task, Compute) for kernel in task.kernels]


def launches_in(tasks: list[Task]) -> tuple[int, int]:
    """The kernels that the host launches, collectives included, and the times that a layer sorts tokens by expert."""
    kinds = Counter(kernel.kind for kernel in kernels_in(tasks))
    collectives = sum(isinstance(task, CollectiveTask) for task in tasks)
    collectives += sum(len(task.collectives) for task in tasks if isinstance(task, ExpertTraffic))
    return kinds.total() - kinds["overlap"] + collectives, kinds["routing"]


def without_kernels(tasks: Iterable[Task], unwanted: Callable[[Kernel], bool]) -> list[Task]:
    def kept(compute: Compute | None) -> Compute | None:
        kernels = tuple(kernel for kernel in compute.kernels if not unwanted(kernel)) if compute else ()
        return Compute(kernels) if kernels else None

    result: list[Task] = []
    for task in tasks:
        if isinstance(task, CollectiveTask):
            result.append(task._replace(concurrent=kept(task.concurrent)))
        elif not isinstance(task, Compute):
            result.append(task)
        elif compute := kept(task):
            result.append(compute)
    return result


def fold_layers(tasks: Iterable[Task], may_fold: Callable[[CollectiveTask], bool]) -> list[Task]:
    """Each run of computes and foldable collectives as one compute, and one of each distinct collective."""

    def is_foldable(task: Task) -> bool:
        return isinstance(task, Compute) or (isinstance(task, CollectiveTask) and may_fold(task))

    result: list[Task] = []
    for folds, run in groupby(tasks, is_foldable):
        if not folds:
            result += run
            continue
        computes: Counter[Compute] = Counter()
        alike: dict[CollectiveTask, list[CollectiveTask]] = defaultdict(list)
        for task in run:
            if isinstance(task, Compute):
                computes[task] += 1
            elif isinstance(task, CollectiveTask):
                alike[task.unlabelled()].append(task)
        if kernels := [kernel.times(n) for task, n in computes.items() for kernel in task.kernels]:
            result.append(Compute(tuple(kernels)))
        result += map(_folded, alike.values())
    return result


def _folded(alike: list[CollectiveTask]) -> CollectiveTask:
    """One collective that stands for all of these, with the labels that they share."""
    folded = alike[0]._replace(repeats=len(alike))
    if any(task.pass_index != folded.pass_index for task in alike):
        return folded.unlabelled()
    return folded if all(task.layer == folded.layer for task in alike) else folded._replace(layer=NONE)


def labelled(tasks: Iterable[Task], **labels: Any) -> list[Task]:
    """The tasks, with this `pass_index` or `layer` on their collectives."""
    return [task._replace(**labels) if isinstance(task, CollectiveTask) else task for task in tasks]
