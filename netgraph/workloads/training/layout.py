"""How a job is divided: its model over tensor ranks, stages and experts, and its batch over replicas."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import InputError, LimitError
from netgraph.text import counted
from netgraph.workloads.training.models import Model

MAX_PASSES = 2_000_000  # forward and backward passes in one iteration, over all stages of a replica
MAX_VALUES = 2**50  # parameters in a model, or activations between two layers


@dataclass(frozen=True)
class Layout:
    """A model and the way it is trained. One that does not divide is refused."""

    model: Model
    tp: int
    cp: int
    pp: int
    dp: int
    ep: int
    etp: int
    batch: int
    microbatch: int
    schedule: str
    interleave: int
    recompute: str | float  # or the share of layers that are recomputed in full
    sequence_parallel: bool
    cp_exchange: str
    zero: int
    fsdp_group: int
    overlap: bool
    gather_overlap: bool
    tp_overlap: bool | str
    ep_overlap: bool
    fused_accumulation: bool
    gradient_bytes: int
    fp8: bool

    def __post_init__(self) -> None:
        model, pp = self.model, self.pp
        if self.ep > 1 and model.experts == 1:
            raise InputError(f"ep is {self.ep}, but the model has no experts; give `experts`, or use mixtral-8x7b")
        if self.etp != self.tp and model.experts == 1:
            raise InputError(f"etp is {self.etp}, but the model has no experts")
        replicas = f"dp {self.dp} x microbatch {self.microbatch} = {self.dp * self.microbatch}"
        for whole, what, parts, divisor in [
            *self._divisions(),
            (self.batch, "batch", self.dp * self.microbatch, replicas),
        ]:
            if whole % parts:
                raise InputError(f"{what} {whole} does not divide by {divisor}")
        if self.fsdp_group < self.dp * self.cp and not self.zero:
            raise InputError(f"fsdp_group is {self.fsdp_group}, but with zero 0 nothing is sharded")
        if self.ep_overlap and self.schedule == "gpipe":
            raise InputError("ep_overlap runs a forward pass beside a backward one, which gpipe never does; use 1f1b")
        if self.interleave > 1 and pp == 1:
            raise InputError(f"interleave {self.interleave} needs a pipeline, but pp is 1")
        # An interleaved pipeline may give its first chunk the embedding alone, and its last the output layer.
        if model.layers < (self.chunks - 2 if self.interleave > 1 else self.chunks):
            raise InputError(
                f"{counted(model.layers, 'layer is', 'layers are')} too few for pp {pp} x interleave {self.interleave}"
            )
        if self.interleave > 1 and self.schedule != "gpipe" and self.microbatches % pp:
            raise InputError(
                f"an interleaved {self.schedule} schedule needs microbatches to divide by pp {pp}, "
                f"but batch {self.batch} over {replicas} gives {self.microbatches}"
            )
        largest = max(model.parameters, self.tokens * model.top_k * model.hidden)
        if largest > MAX_VALUES:
            raise LimitError(f"the model or a microbatch has {largest:,} values, past the limit of {MAX_VALUES:,}")
        if (passes := 2 * self.microbatches * self.chunks) > MAX_PASSES:
            raise LimitError(
                f"{self.microbatches:,} microbatches over {self.chunks} stages make {passes:,} passes, past the "
                f"limit of {MAX_PASSES:,}; `batch` counts sequences, not tokens"
            )

    def _divisions(self) -> list[tuple[int, str, int, str]]:
        """Each number that must divide by another, and the words for both."""
        model, tp, cp, dp, ep, etp = self.model, self.tp, self.cp, self.dp, self.ep, self.etp
        by_tp, by_both = (tp, f"tp {tp}"), (tp * cp, f"tp {tp} x cp {cp} = {tp * cp}" if cp > 1 else f"tp {tp}")
        by_heads = by_both if self.cp_exchange == "all_to_all" else by_tp
        divisions = [
            (model.heads, "heads", *by_heads),
            (model.kv_heads, "kv_heads", *by_heads),
            (model.ffn, "ffn", *(by_tp if etp == tp else (etp, f"etp {etp}"))),
            (model.dense_ffn if model.dense_layers else 0, "dense_ffn", *by_tp),
            (model.shared_ffn if model.shared_experts else 0, "shared_ffn", *by_tp),
            (model.sequence, "sequence", cp, f"cp {cp}"),
            (model.experts, "experts", ep, f"ep {ep}"),
            (dp * cp, f"dp {dp} x cp {cp} =" if cp > 1 else "dp", self.fsdp_group, f"fsdp_group {self.fsdp_group}"),
        ]
        if self.sequence_parallel:
            divisions.append((model.sequence, "sequence", tp * cp, f"{by_both[1]}, as sequence_parallel needs"))
        if etp == tp and cp == 1:
            return [*divisions, (dp, "dp", ep, f"ep {ep} (experts are spread over data-parallel ranks)")]
        stage = f"a stage's tp {tp} x cp {cp} x dp {dp} ="
        return [*divisions, (tp * cp * dp, stage, etp * ep, f"etp {etp} x ep {ep} = {etp * ep}")]

    @property
    def microbatches(self) -> int:
        """For each replica."""
        return self.batch // (self.dp * self.microbatch)

    @property
    def tokens(self) -> int:
        """Of a microbatch, on one context-parallel rank."""
        return self.microbatch * self.model.sequence // self.cp

    @property
    def chunks(self) -> int:
        """Runs of consecutive layers. Chunk c is on stage c mod pp."""
        return self.pp * self.interleave

    @cached_property
    def chunk_layers(self) -> list[range]:
        counts = [0] * self.chunks
        for stage, count in enumerate(_layers_per_stage(self.model.layers, self.pp)):
            few, extra = divmod(count, self.interleave)
            own = [few] * (self.interleave - extra) + [few + 1] * extra
            counts[stage :: self.pp] = own if 2 * stage < self.pp else own[::-1]
        return [range(end - count, end) for count, end in zip(counts, accumulate(counts), strict=True)]

    @cached_property
    def groups(self) -> dict[str, Array]:
        """The ranks of a stage that hold collectives together: a row of positions for each group.

        `pp` is the tensor ranks, on a stage's input. `dp` is the ranks that share out one copy of some weights, and
        `dp_replicas` those that have the same share; without hybrid sharding each of the latter is alone.
        """
        slots = np.arange(self.tp * self.cp * self.dp)
        expert_copies = len(slots) // (self.etp * self.ep)
        expert_shards = math.gcd(expert_copies, max(1, self.fsdp_group * self.tp // (self.etp * self.ep)))

        def along(stride: int, size: int) -> Array:
            return slots.reshape(-1, size, stride).transpose(0, 2, 1).reshape(-1, size)

        return {
            "tp": along(1, self.tp),
            "pp": along(1, self.tp),
            "cp": along(self.tp, self.cp),
            "dp": along(self.tp, self.fsdp_group),
            "dp_replicas": along(self.tp * self.fsdp_group, self.cp * self.dp // self.fsdp_group),
            "etp": along(1, self.etp),
            "ep": along(self.etp, self.ep),
            "expert_dp": along(self.etp * self.ep, expert_shards),
            "expert_dp_replicas": along(self.etp * self.ep * expert_shards, expert_copies // expert_shards),
        }

    def group_size(self, group: str) -> int:
        return self.groups[group].shape[1]


def _layers_per_stage(layers: int, stages: int) -> list[int]:
    """Within one of each other. The ends, which also hold the embedding and the output layer, get the fewer."""
    few, extra = divmod(layers, stages)
    light = stages - extra
    return [few] * (light // 2) + [few + 1] * extra + [few] * (light - light // 2)
