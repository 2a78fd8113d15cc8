"""A job's figures for the summary: where its ranks' time went, and what they achieved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import BLOCK, Array, blocks
from netgraph.ops.annotations import Outcome, Summary
from netgraph.ops.block import Copies
from netgraph.text import counted
from netgraph.units import PS_PER_NS, format_bytes, format_flops, format_ns
from netgraph.workloads.training import passes
from netgraph.workloads.training.layout import Layout
from netgraph.workloads.training.stacks import Choice

TRAFFIC = ("tp", "cp", "ep", "pp", "dp")
CAUSES = ("compute", "optimizer", "idle", *TRAFFIC)


class Timeline(NamedTuple):
    """The ops that a stage's ranks wait for in turn, and what the time until each one's finish is spent on."""

    causes: Array  # into `CAUSES`
    ops: Array  # a row for each wait, and a column for each rank
    copy: Copies | None = None  # of a block; then `ops` holds the block's own ids

    def op_ids(self) -> Array:
        return self.copy.ids(self.ops.ravel()).reshape(self.ops.shape) if self.copy else self.ops


@dataclass(frozen=True)
class JobReport:
    name: str
    layout: Layout
    stack: Choice
    peak_flops: float  # of all its ranks together
    memory_bytes: int
    entries: Array
    exits: Array
    timelines: list[list[Timeline]]  # by stage, in order

    def __call__(self, outcome: Outcome, summary: Summary) -> None:
        layout, ranks, finishes = self.layout, self.entries.size, outcome.finishes
        start, end = int(finishes(self.entries).min()), int(finishes(self.exits).max())
        spent = dict(zip(CAUSES, (self._spent(finishes, start, end) / ranks / PS_PER_NS).tolist(), strict=True))
        time_ns = (end - start) / PS_PER_NS
        forward, backward = passes.flops(layout, "forward"), passes.flops(layout, "backward")
        in_passes = sum(spent[cause] for cause in ("compute", "tp", "cp", "ep"))
        per_second = 1e9 / time_ns if time_ns else 0
        figures = {
            **{key: getattr(layout, key) for key in ("tp", "cp", "pp", "dp", "ep", "etp", "microbatches")},
            "ranks": ranks,
            "parameters": layout.model.parameters,
            "active_parameters": layout.model.active_parameters,
            "stack": self.stack.name,
            "step_time_ns": time_ns,
            "expected_error": self.stack.expected_error,
            "compute_ns": spent["compute"] + spent["optimizer"],
            "exposed_ns": {kind: spent[kind] for kind in TRAFFIC if kind != "cp" or layout.cp > 1},
            "idle_ns": spent["idle"],
            "bubble": spent["idle"] / in_passes if in_passes else 0.0,
            "flops_per_device": (forward + backward) / ranks * per_second,
            "mfu": 3 * forward / self.peak_flops * per_second,
            "tokens_per_second": layout.batch * layout.model.sequence * per_second,
            "memory_bytes": self.memory_bytes,
        }
        summary["steps"][self.name].update(figures)
        summary["details"] += _rows(self.name, figures)

    def _spent(self, finishes: Callable[[Array], Array], start: int, end: int) -> Array:
        """Picoseconds by cause, over all ranks. A rank's clock moves to each op's finish unless it is past it."""
        spent = np.zeros(len(CAUSES))
        for timelines, entries in zip(self.timelines, self.entries, strict=True):
            clock = finishes(entries)
            spent[CAUSES.index("idle")] += (clock - start).sum(dtype=float)
            for group in blocks(len(timelines), BLOCK // max(one.ops.size for one in timelines) + 1):
                ops = np.concatenate([one.op_ids() for one in timelines[group]])
                clocks = np.maximum.accumulate(np.vstack([clock, finishes(ops)]))
                causes = np.concatenate([one.causes for one in timelines[group]])
                np.add.at(spent, causes, np.diff(clocks, axis=0).sum(axis=1, dtype=float))
                clock = clocks[-1]
            spent[CAUSES.index("idle")] += (end - clock).sum(dtype=float)
        return spent


def _rows(name: str, figures: dict[str, Any]) -> list[list[str]]:
    split = " x ".join(f"{key} {figures[key]}" for key in ("tp", "cp", "pp", "dp") if key != "cp" or figures[key] > 1)
    experts = f", ep {figures['ep']}" if figures["ep"] > 1 else ""
    experts += f", etp {figures['etp']}" if figures["etp"] != figures["tp"] else ""
    exposed = ", ".join(f"{kind} {format_ns(ns)}" for kind, ns in figures["exposed_ns"].items() if ns)
    size = f"{figures['parameters'] / 1e9:,.4g}B parameters on {counted(figures['ranks'], 'rank')}"
    batches = counted(figures["microbatches"], "microbatch", "microbatches")
    rate = f"{format_flops(figures['flops_per_device'])} (MFU {figures['mfu']:.1%})"
    return [
        [name, f"{size} ({split}{experts}), {batches}"],
        ["  step time", f"{format_ns(figures['step_time_ns'])}, with {format_ns(figures['compute_ns'])} of compute"],
        ["  accuracy", _accuracy(figures["stack"], figures["expected_error"])],
        ["  exposed", exposed or "no communication"],
        ["  bubble", f"{format_ns(figures['idle_ns'])}, {figures['bubble']:.1%} on top of the passes"],
        ["  per device", f"{rate}, about {format_bytes(figures['memory_bytes'])} of memory"],
    ]


def _accuracy(stack: str | None, error: float | None) -> str:
    if error is None:
        return "unknown: no published run backs these rates and efficiencies"
    advice = "name your `stack`, or " if stack == "typical" else ""
    return f"expect an error of about {error:.0%} (stack: {stack}); {advice}`netgraph pin` it to a measured step"
