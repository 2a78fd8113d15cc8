"""Turning a stage's tasks into ops, for all its ranks at once."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from netgraph.arrays import Array
from netgraph.limits import MAX_TIME_PS, past_the_clock
from netgraph.ops.columns import COMPUTE, DEFAULT_UNIT, NONE, WAIT
from netgraph.ops.workload import Workload
from netgraph.units import PS_PER_S, nearest
from netgraph.workloads.training.report import CAUSES, Timeline
from netgraph.workloads.training.stages import Stage, traffic_of
from netgraph.workloads.training.tasks import Await, CollectiveTask, Compute, ExpertTraffic, Receive, Send, Task


@dataclass
class StageCursor:
    """How far the ranks of a stage have come. Each array holds an op id for each rank."""

    work: Workload
    stage: Stage
    activity: str  # the phase of a pass, `overlapped` for several at once, or `optimizer`
    main: Array  # the last op of the rank's own sequence
    background: Array  # the last collective that overlaps with it
    # For each input, the op on another stage that produces it and the transfer that brings it. Likewise for outputs.
    received: list[Array] = field(default_factory=list)
    sent: list[tuple[Array, Array]] = field(default_factory=list)
    # The ops that the ranks wait for, in order, and what the time until each one's finish is spent on.
    waits: list[tuple[str, Array]] = field(default_factory=list)
    _pending: list[Array] = field(default_factory=list)  # what the next task waits for besides `main`
    _beside: dict[str, Array] = field(default_factory=dict)  # what an `Await` of each cause is for
    _stretch: Array = field(init=False)  # of the tasks that are being run

    def run(self, tasks: list[Task]) -> None:
        self._stretch = self.stage.stretch(tasks)
        for task in self.stage.simplified(tasks):
            if isinstance(task, Compute):
                self.main = self._compute(task)
            elif isinstance(task, CollectiveTask):
                self._collective(task)
            elif isinstance(task, ExpertTraffic):
                self._expert_traffic(task)
            elif isinstance(task, Send):
                self.sent.append((self.joined(), self.stage.send(self.work, task, self.main)))
            elif isinstance(task, Receive):
                produced, arrived = self.received.pop(0)
                self.waits.append(("idle", produced))
                self.wait_for("pp", arrived)
            elif isinstance(task, Await):
                self.wait_for(task.cause, self._beside.pop(task.cause, self.background))

    def timeline(self) -> Timeline:
        causes = np.array([CAUSES.index(cause) for cause, _ in self.waits], np.int8)
        return Timeline(causes, np.array([ops for _, ops in self.waits], np.int32).reshape(-1, len(self.main)))

    def wait_for(self, cause: str, ops: Array) -> None:
        self._pending.append(ops)
        self.waits.append((cause, ops))

    def joined(self) -> Array:
        """One op for each rank that finishes when the rank may go on."""
        if self._pending:
            self.main = self._append(self.activity, self._awaited(), kind=WAIT)
        return self.main

    def _awaited(self) -> list[Array]:
        awaited, self._pending = [self.main, *self._pending], []
        return awaited

    def _append(self, label: str, after: list[Array], **columns: ArrayLike) -> Array:
        nodes, step = self.stage.nodes, self.work.step_id(f"{self.stage.name}/{label}")
        return self.work.append(len(nodes), np.stack(after, axis=-1), src=nodes, step=step, **columns)

    def _compute(self, task: Compute, repeats: int = 1) -> Array:
        ps = self.stage.seconds(task) * self._stretch * repeats * PS_PER_S
        if not ps.max() <= MAX_TIME_PS:
            raise past_the_clock("a pass of the training step")
        unit = self.work.unit_id(DEFAULT_UNIT)
        ops = self._append(self.activity, self._awaited(), kind=COMPUTE, unit=unit, amount=nearest(ps))
        self.waits.append(("optimizer" if self.activity == "optimizer" else "compute", ops))
        return ops

    def _collective(self, task: CollectiveTask) -> None:
        if task.background:
            entries = self._append("dp", [self.joined(), self.background], kind=WAIT)
        elif task.concurrent and self._pending and self.stage.waits_for_group(task):
            entries = self._group_entries(self.stage.groups[task.group])
        else:
            entries = self.joined()
        exits = self._exits(task, entries)
        if task.background:
            self.background = exits
            if task.kind == "all_gather":
                self._beside["dp"] = exits
        elif task.concurrent:
            self.main = self._compute(task.concurrent, task.repeats)
            self.wait_for(traffic_of(task), exits)
        else:
            self.main = exits
            self.waits.append((traffic_of(task), exits))

    def _group_entries(self, groups: Array) -> Array:
        """One join for each group, in place of one for each rank. It is the entry of the group's first rank."""
        awaited = np.stack([self.main, *self._pending], axis=-1)[groups].reshape(len(groups), -1)
        entries, step = np.full_like(self.main, NONE), self.work.step_id(f"{self.stage.name}/{self.activity}")
        entries[groups[:, 0]] = self.work.append(len(groups), awaited, kind=WAIT, step=step)
        return entries

    def _expert_traffic(self, traffic: ExpertTraffic) -> None:
        self._beside["ep"] = self.joined()
        for task in self.stage.simplified(list(traffic.collectives)):
            assert isinstance(task, CollectiveTask)
            self._beside["ep"] = self._exits(task, self._beside["ep"])

    def _exits(self, task: CollectiveTask, entries: Array) -> Array:
        block = self.stage.block(task).labelled(layer=task.layer, microbatch=task.pass_index)
        return block.instantiate(self.work, entries[None]).ids(block.outputs)[0]
