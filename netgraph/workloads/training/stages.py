"""The ranks of a pipeline stage: how long their kernels take, their collectives, and what may be folded."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import context
from netgraph.ops.block import OpBlock
from netgraph.ops.columns import NONE, WAIT
from netgraph.ops.workload import Workload
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.units import nearest
from netgraph.workloads.collectives.algorithm import CollectiveRequest
from netgraph.workloads.collectives.algorithms.nccl.flows import add_sends
from netgraph.workloads.collectives.choice import AlgorithmSpec, choose, default_algorithm, parse_algorithm
from netgraph.workloads.collectives.dispatch import add_collective
from netgraph.workloads.training.layout import Layout
from netgraph.workloads.training.rates import Rates
from netgraph.workloads.training.tasks import (
    CollectiveTask,
    Compute,
    Send,
    Task,
    fold_layers,
    kernels_in,
    launches_in,
    without_kernels,
)


@dataclass(frozen=True)
class Job:
    """All that is decided before any op is built."""

    name: str
    layout: Layout
    nodes: Array  # by stage, then replica, context rank and tensor rank
    rates: Rates  # likewise
    shares: Array  # of the routed tokens, for each rank of an expert-parallel group
    algorithms: dict[str, AlgorithmSpec]  # by kind of traffic
    fluid: bool  # whether rings are folded
    fold: bool | str  # whether layers are folded too: where that is safe, or `all`
    seed: int


class Stage:
    """The ranks of one pipeline stage, and the collectives among them."""

    def __init__(self, work: Workload, job: Job, index: int) -> None:
        self.work, self.job, self.name = work, job, f"{job.name}/stage{index}"
        self.nodes, self.rates = job.nodes[index], job.rates.of_stage(index)
        work.step_id(self.name)
        layout, self.groups = job.layout, job.layout.groups
        self.load = np.resize(np.repeat(job.shares * layout.ep, layout.etp), len(self.nodes))
        self._blocks: dict[CollectiveTask, OpBlock] = {}
        self._seconds: dict[Compute, Array] = {}

    def seconds(self, task: Compute) -> Array:
        if task not in self._seconds:
            self._seconds[task] = self.rates.seconds(task.kernels, self.load)
        return self._seconds[task]

    def stretch(self, tasks: list[Task]) -> Array:
        """For each rank, how much longer the kernels of these tasks take for having to be launched."""
        stack, (kernels, routings) = self.rates.stack, launches_in(tasks)
        counts = Counter(kernels_in(tasks)).items()
        device = self.seconds(Compute(tuple(kernel.times(count) for kernel, count in counts)))
        both = stack.with_launches(device, kernels, routings)
        return np.divide(both, device, out=np.ones_like(device), where=device > 0)

    def simplified(self, tasks: list[Task]) -> list[Task]:
        """Without a cost of overlap that is 0, and folded as far as the job allows."""
        if not self.rates.stack.overlap_cost:
            tasks = without_kernels(tasks, lambda kernel: kernel.kind == "overlap")
        return fold_layers(tasks, self._may_fold)

    def _may_fold(self, task: CollectiveTask) -> bool:
        if self.job.fold == "all":
            return traffic_of(task) in ("tp", "cp", "ep")
        if task.group != "tp" or not self._is_isolated:
            return False
        exits = self.block(task).outputs[self.groups["tp"]]
        return bool((exits == exits[:, :1]).all())  # the group leaves as one, so each repeat is like the last

    @cached_property
    def _is_isolated(self) -> bool:
        """Whether each tensor group has equal ranks on one scale-up switch, so that it runs in step, undisturbed."""
        fabric, groups = self.work.fabric, self.groups["tp"]
        if not self.job.fold:
            return False
        if any((rate[groups] != rate[groups[:, :1]]).any() for rate in (self.rates.flops, self.rates.bandwidth)):
            return False
        switches = _scale_up_switches(fabric)[self.nodes[groups]]
        return bool((switches == switches[:, :1]).all() and (switches != NONE).all())

    def waits_for_group(self, task: CollectiveTask) -> bool:
        """Whether the collective begins with one op in each group, which waits for all of its ranks."""
        block = self.block(task)
        first_ops = block.after.owners[block.after.values < block.inputs]
        return len(first_ops) == block.inputs and len(np.unique(first_ops)) == len(self.groups[task.group])

    def block(self, task: CollectiveTask) -> OpBlock:
        """The collective in all its groups, with an input and an output for each rank."""
        task = task.unlabelled()._replace(concurrent=None, background=False)
        if task not in self._blocks:
            once = self._record(task) if task.repeats == 1 else self.block(task._replace(repeats=1))
            self._blocks[task] = once.repeated(task.repeats)
        return self._blocks[task]

    def _record(self, task: CollectiveTask) -> OpBlock:
        return self.record(self.work.draft(), task, self.groups[task.group])

    def record(self, draft: Workload, task: CollectiveTask, groups: Array) -> OpBlock:
        """The collective in these of its groups."""
        entries = draft.append(len(self.nodes), kind=WAIT)
        exits, kind = np.empty_like(entries), task.kind
        batches: list[tuple[Array, int | Array]] = [(groups, task.size)]
        options: dict[str, Any] = {}
        if task.group == "ep":
            options = self._gate(task.kind)
            sizes = np.tile(nearest(task.size * self.job.shares), (len(self.job.shares), 1))
            kind, batches = "all_to_all", [(groups, sizes if kind == "dispatch" else sizes.T)]
        elif task.routed:
            loads = self.load[groups[:, 0]]
            batches = [(groups[loads == load], round(task.size * load)) for load in np.unique(loads).tolist()]
        for slots, size in batches:
            exits[slots] = self.add(draft, traffic_of(task), kind, self.nodes[slots], size, entries[slots], **options)
        return OpBlock.record(draft, len(entries), exits)

    def _gate(self, phase: str) -> dict[str, Any]:
        """What `deepep` needs to know of the model, unless its own options say otherwise."""
        layout, spec = self.job.layout, self.job.algorithms["ep"]
        algorithm, given = choose(self.work.fabric, "all_to_all", spec, in_job=True)
        if not algorithm.is_one_of("deepep"):
            return {}
        model = layout.model
        gate = {"top_k": model.top_k, "experts": model.experts, "max_servers": model.max_servers or None}
        return gate | {"fp8": layout.fp8} | given | {"phase": phase}

    def add(
        self, work: Workload, traffic: str, kind: str, groups: Array, size: int | Array, after: Array, **options: Any
    ) -> Array:
        request = CollectiveRequest(work, kind, groups, size, after, self.job.fluid)
        with work.reopened(f"{self.name}/{traffic}"), context(f"the {traffic} {kind}"):
            return add_collective(request, self.job.algorithms[traffic], **{"seed": self.job.seed} | options)

    def send(self, work: Workload, task: Send, after: Array) -> Array:
        peers, algorithm = self.job.nodes[task.stage], self.job.algorithms["pp"]
        found, _ = parse_algorithm(algorithm or default_algorithm(work.fabric, "send_recv", in_job=True))
        with work.reopened(f"{self.name}/pp"):
            if found.is_one_of("nccl"):
                return add_sends(work, self.nodes, peers, task.size, after)
            return work.append(len(peers), after, src=self.nodes, dst=peers, amount=task.size)


def traffic_of(task: CollectiveTask) -> str:
    return "tp" if task.group == "etp" else task.group.removeprefix("expert_").removesuffix("_replicas")


@per_fabric
def _scale_up_switches(fabric: Fabric) -> Array:
    """For each node, the switch that it has scale-up links to and from, or NONE."""
    links = np.array([kind == "scale_up" for kind in fabric.link_class], bool)
    src, dst = fabric.link_src[links], fabric.link_dst[links]
    two_way = (fabric.kinds[dst] == "switch") & (fabric.links_between(dst, src) >= 0)
    switches = np.full(len(fabric.labels), NONE)
    switches[src[two_way]] = dst[two_way]
    return switches
