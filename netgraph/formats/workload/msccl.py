"""An MSCCL schedule as a step."""

import re
from pathlib import Path

from netgraph.aliases import Ranks
from netgraph.errors import InputError
from netgraph.formats.workload.collectives import placement
from netgraph.ops.handle import Handle
from netgraph.ops.workload import Workload
from netgraph.units import Quantity, to_bytes
from netgraph.workloads.collectives.algorithm import CollectiveRequest
from netgraph.workloads.collectives.algorithms.msccl import MscclProgram
from netgraph.workloads.collectives.labels import label_collective


def is_msccl(path: Path, head: str) -> bool:
    return bool(re.search(r"<(!DOCTYPE\s+)?algo[\s>]", head))


def read_msccl(work: Workload, path: Path, *, size: Quantity | None = None, ranks: Ranks = None) -> Handle:
    """Run the schedule once. `size` is the full buffer: an all-gather's output, otherwise one rank's input."""
    program = MscclProgram(path)
    if size is None:
        raise InputError(f"{path}: an MSCCL schedule has no data size; give `size`")
    nodes, amount = placement(work, ranks, program.gpus, path), to_bytes(size)
    with work.step(None, default=program.kind) as step:
        facts = {"collective": program.kind, "algorithm": program.name, "size": amount, "ranks": len(nodes)}
        work.annotations.describe(step, {} if program.kind == "custom" else facts)
        first_op, request = len(work), CollectiveRequest(work, program.kind, nodes[None], amount)
        exits = program.emit(request)
        label_collective(request, program.name, first_op)
        return Handle(work, nodes, exits[0])
