"""A SimAI workload as ops. Every rank runs the same rows, first to last and then back."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netgraph.aliases import Ranks
from netgraph.arrays import Array
from netgraph.errors import InputError, check_count, check_flag, context
from netgraph.formats.workload.aicb.repeats import folded, longest_stretch
from netgraph.formats.workload.aicb.text import Row, Text, Work, read_aicb_text
from netgraph.formats.workload.collectives import Collectives, placement
from netgraph.limits import MAX_TIME_PS, past_the_clock
from netgraph.ops.block import OpBlock
from netgraph.ops.columns import COMPUTE, DEFAULT_UNIT, NONE, WAIT
from netgraph.ops.handle import Handle
from netgraph.ops.workload import Workload
from netgraph.text import counted
from netgraph.units import PS_PER_NS
from netgraph.workloads.collectives.choice import AlgorithmSpec
from netgraph.workloads.placement.groups import members
from netgraph.workloads.placement.servers import Grouping, note_straddling

MAX_AICB_ROWS = 1_000_000  # times the passes
FOLD_ABOVE_OPS = 20_000_000

_RowCollective = tuple[str, str, int, int]  # kind, group, size, and the nanoseconds that pass after it


class _RowPhase(NamedTuple):
    """A compute, and then an action that involves other ranks."""

    compute_ns: int
    action: str  # nothing, block, start, await; between stages, send and receive
    collective: _RowCollective | None = None
    tag: int = NONE  # ties an await to its start and a receive to its send. No two are alike, so none is folded


def read_aicb(
    work: Workload,
    path: Path,
    *,
    ranks: Ranks = None,
    algorithm: AlgorithmSpec = None,
    detail: str | None = "fluid",
    gpus: int | None = None,
    pp: int | None = None,
    pipeline: bool = False,
    passes: int = 1,
    fold: int | bool | None = None,
) -> Handle:
    """A SimAI or AICB workload. `gpus` and `pp` replace the header's `all_gpus` and `pp`.

    With `pipeline`, each micro-batch passes from stage to stage; otherwise the stages run side by side.
    `fold` is how many repeats of the same rows one may stand for; by default only very large jobs are folded.
    """
    text = read_aicb_text(path)
    passes = check_count("passes", passes, 1, MAX_AICB_ROWS // len(text.rows))
    if gpus is None:
        gpus = text.header.get("gpus") or len(members(work, ranks))
    tp = text.header.get("tp", 1)
    groupings = [Grouping("tensor", 1, tp), Grouping("expert", tp, text.header.get("ep", 1))]
    nodes = placement(work, ranks, check_count("gpus", gpus), path, groupings)
    stages = check_count("pp", text.header.get("pp", 1) if pp is None else pp)
    pipeline = check_flag("pipeline", pipeline) and stages > 1
    work.annotations.note(*text.notes, *_notes(path, text, stages, pipeline))
    with work.step(None, default="aicb") as step, context(str(path)):
        grid = _grid(text, nodes, stages)
        note_straddling(work, step, nodes, groupings)
        job = _JobBuilder(text, grid, Collectives(work, algorithm, detail or "fluid"), pipeline)
        half_passes = list(_half_passes(text, passes, _micro_batches(text) if pipeline else []))
        if fold is None:
            most = job.least_fold(half_passes)
        else:
            most = 2**31 if fold is True else check_count("fold", int(fold) or 1)
        kept = [[(phases[index], times) for index, times in folded(phases, most)] for phases in half_passes]
        exits = job.add(kept)
        work.annotations.facts[step] = _facts(text, grid)
    job.collectives.check_algorithm(path)
    if (largest := max(times for phases in kept for _, times in phases)) > 1:
        work.annotations.facts[step]["fold"] = largest
        work.annotations.note(
            f"{path.name}: rows that repeat were folded, so one flow or compute stands for up to {largest} in a row; "
            "bytes and busy times are whole, but they share one draw of their paths. `fold: false` runs every one."
        )
    return Handle(work, nodes, exits)


def _notes(path: Path, text: Text, stages: int, pipeline: bool) -> list[str]:
    notes = []
    if stages > 1 and not pipeline:
        notes.append(
            f"{path.name} lists one of {stages} pipeline stages. They ran side by side with nothing sent between "
            "them and no bubble; `pipeline: true` adds both."
        )
    if text.policy == "MICRO" and len(text.rows) > 1:
        notes.append(f"{path.name}: all {len(text.rows)} rows ran, one after another; SimAI runs only the first.")
    return notes


def _facts(text: Text, grid: Array) -> dict[str, int]:
    """The layout, and the file's totals for one rank and pass."""
    parts = [part for row in text.rows for part in row[1:4]]
    return dict(zip(("pp", "dp", "tp"), grid.shape, strict=True)) | {
        "ep": text.header.get("ep", 1),
        "ranks": grid.size,
        "rows": len(text.rows),
        "collectives": sum(part.kind is not None for part in parts),
        "collective_bytes": sum(part.size for part in parts if part.kind),
        "compute_ns": sum(part.compute_ns for part in parts),
    }


def _grid(text: Text, nodes: Array, stages: int) -> Array:
    """The nodes by stage, replica and tensor-parallel rank, which is Megatron's order."""
    tp = text.header.get("tp", max(len(nodes) // stages, 1) if text.policy == "MODEL" else 1)
    ep = text.header.get("ep", 1)
    if len(nodes) % (tp * stages * ep):
        raise InputError(
            f"line 1: {counted(len(nodes), 'GPU does', 'GPUs do')} not divide into "
            f"tp {tp} x pp {stages} x a multiple of ep {ep}; "
            "set `gpus` or `pp`"
        )
    return nodes.reshape(stages, -1, tp)


def _micro_batches(text: Text) -> list[range]:
    """The rows of each micro-batch, which the file lists one after another."""
    count = text.header.get("ga", 1)
    if "pp_comm" not in text.header:
        raise InputError("line 1: `pipeline` needs the header's `pp_comm`, the bytes sent between stages")
    found = (0, len(text.rows)) if count == 1 else longest_stretch([row.name for row in text.rows], count)
    if found is None:
        raise InputError(f"`pipeline` needs the {count} micro-batches of `ga`, but no rows repeat {count} times")
    start, length = found
    return [range(first, first + length) for first in range(start, start + count * length, length)]


def _half_passes(text: Text, passes: int, batches: list[range]) -> Iterator[list[_RowPhase]]:
    """The phases of each forward and each backward pass."""

    def phase(row: Row, part: Work, action: str = "block", tag: int = NONE) -> _RowPhase:
        if part.kind is None or not part.size:
            return _RowPhase(part.compute_ns, "nothing")
        return _RowPhase(part.compute_ns, action, (part.kind, part.group, part.size, row.delay_ns), tag)

    def handover(action: str, ends: dict[int, int], index: int) -> list[_RowPhase]:
        """A send or receive between stages, if the row is at one of these ends of a micro-batch."""
        return [_RowPhase(0, action, tag=ends[index])] if index in ends else []

    firsts, lasts = ({batch[end]: number for number, batch in enumerate(batches)} for end in (0, -1))
    rows = list(enumerate(text.rows))
    for turn in range(passes):
        if text.policy == "MICRO":
            yield [phase(row, part) for row in text.rows for part in row[1:4]]
            continue
        forward, backward = [], []
        for index, row in rows:
            if turn and phase(row, row.weight_gradient).collective:
                forward.append(_RowPhase(0, "await", tag=index))
            forward += [*handover("receive", firsts, index), phase(row, row.forward), *handover("send", lasts, index)]
        for index, row in reversed(rows):
            gradients = phase(row, row.input_gradient), phase(row, row.weight_gradient, "start", index)
            backward += [*handover("receive", lasts, index), *gradients, *handover("send", firsts, index)]
        yield from map(_merged, (forward, backward))


def _merged(phases: list[_RowPhase]) -> list[_RowPhase]:
    """Computes with nothing between them become one."""
    merged: list[_RowPhase] = []
    for phase in phases:
        if merged and merged[-1].action == "nothing":
            phase = phase._replace(compute_ns=phase.compute_ns + merged.pop().compute_ns)
        merged.append(phase)
    return merged


class _JobBuilder:
    """Adds phases to a workload, a stage at a time. Without `pipeline`, all the ranks count as one stage."""

    def __init__(self, text: Text, grid: Array, collectives: Collectives, pipeline: bool) -> None:
        self.work, self.text, self.grid, self.collectives = collectives.work, text, grid, collectives
        self.stages = grid.reshape(len(grid) if pipeline else 1, -1)
        dp, tp = grid.shape[1:]
        ep = text.header.get("ep", 1)
        index = np.arange(self.stages.shape[1]).reshape(-1, dp // ep, ep, tp)
        self.groups = {  # as places in a stage
            "tp": index.reshape(-1, tp),
            "dp": index.transpose(0, 3, 1, 2).reshape(-1, dp),
            "ep": index.transpose(0, 1, 3, 2).reshape(-1, ep),
            "dp_ep": index.transpose(0, 2, 3, 1).reshape(-1, dp // ep),
        }
        self._blocks: dict[tuple[int, _RowCollective, int], OpBlock] = {}

    def _block(self, stage: int, collective: _RowCollective, times: int = 1) -> OpBlock:
        key = stage, collective, times
        if key not in self._blocks:
            kind, group, size, delay_ns = collective
            if times > 1:
                self._blocks[key] = self._block(stage, collective).repeated(times)
            else:
                groups = self.stages[stage][self.groups[group]]
                self._blocks[key] = self.collectives.block(kind, groups, size, tail=delay_ns * PS_PER_NS)
        return self._blocks[key]

    def _ops(self, phases: list[_RowPhase]) -> int:
        in_collectives = sum(len(self._block(0, phase.collective)) for phase in phases if phase.collective)
        on_each_rank = sum(phase.compute_ns > 0 or phase.action == "send" for phase in phases)
        return in_collectives * len(self.stages) + on_each_rank * self.grid.size

    def least_fold(self, half_passes: list[list[_RowPhase]]) -> int:
        """The least power of two that brings the job under FOLD_ABOVE_OPS, or as near as folding can."""
        most = 1
        while most < max(map(len, half_passes)):
            kept = [phases[index] for phases in half_passes for index, _ in folded(phases, most)]
            if self._ops(kept) <= FOLD_ABOVE_OPS:
                break
            most *= 2
        return most

    def _step(self, name: str) -> int:
        return self.work.step_id(f"{self.work.current_step}/{name}")

    def add(self, half_passes: list[list[tuple[_RowPhase, int]]]) -> Array:
        """Add each (phase, times), and return every rank's last op."""
        work, stages = self.work, self.stages
        work.expect(self._ops([phase for phases in half_passes for phase, _ in phases]) + 2 * stages.size, "the job")
        latest = work.append(stages.shape, kind=WAIT, src=stages)
        running: list[dict[int, Array]] = [{} for _ in stages]
        for number, phases in enumerate(half_passes):
            direction = -1 if number % 2 else 1
            sent: dict[int, Array] = {}  # by micro-batch, from the stage before
            for stage in range(len(stages)) if direction == 1 else reversed(range(len(stages))):
                for phase, times in phases:
                    latest[stage] = self._compute(stage, phase.compute_ns * times, latest[stage])
                    awaited = None
                    if phase.collective:
                        exits = self._collective(stage, phase.collective, times, latest[stage])
                        if phase.action == "block":
                            latest[stage] = exits
                        else:
                            running[stage][phase.tag] = exits
                    elif phase.action == "send" and 0 <= stage + direction < len(stages):
                        ends = {"src": stages[stage], "dst": stages[stage + direction], "step": self._step("pp")}
                        size = self.text.header["pp_comm"]
                        sent[phase.tag] = work.append(stages.shape[1], latest[stage], amount=size, **ends)
                    elif phase.action in ("await", "receive"):
                        awaited = (running[stage] if phase.action == "await" else sent).pop(phase.tag, None)
                    if awaited is not None:
                        latest[stage] = self._join(stage, [latest[stage], awaited])
        return np.concatenate([self._join(stage, [latest[stage], *own.values()]) for stage, own in enumerate(running)])

    def _join(self, stage: int, ids: list[Array]) -> Array:
        return self.work.append(self.stages.shape[1], np.stack(ids, -1), kind=WAIT, src=self.stages[stage])

    def _compute(self, stage: int, time_ns: int, after: Array) -> Array:
        if not time_ns:
            return after
        if time_ns * PS_PER_NS > MAX_TIME_PS:
            raise past_the_clock(f"a compute of {time_ns:,} ns")
        columns = {"src": self.stages[stage], "unit": self.work.unit_id(DEFAULT_UNIT), "step": self._step("compute")}
        return self.work.append(len(after), after, kind=COMPUTE, amount=time_ns * PS_PER_NS, **columns)

    def _collective(self, stage: int, collective: _RowCollective, times: int, after: Array) -> Array:
        kind, group, size, _ = collective
        name = f"{kind} of {size}" if self.text.policy == "MICRO" else f"{group}_{kind}"
        places, exits = self.groups[group].ravel(), np.empty_like(after)
        block = self._block(stage, collective, times)
        exits[places] = block.instantiate(self.work, after[None, places], step=self._step(name)).ids(block.outputs)[0]
        return exits
