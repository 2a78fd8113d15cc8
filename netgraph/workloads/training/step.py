"""The `training` step: its options, checked and turned into a job."""

import numpy as np

from netgraph.aliases import AsGiven, Nodes, Ranks
from netgraph.arrays import Array
from netgraph.errors import InputError, check_choice, check_count, check_flag, shown
from netgraph.hardware.gpus import check_name
from netgraph.ops.annotations import Allocation
from netgraph.ops.columns import NONE, WAIT
from netgraph.ops.handle import Handle
from netgraph.ops.workload import After, Workload
from netgraph.registry import is_spec_by_key
from netgraph.units import Quantity, format_bytes, is_many, to_bytes
from netgraph.workloads.collectives.api import check_skew
from netgraph.workloads.collectives.choice import AlgorithmSpec, default_algorithm, offers, parse_algorithm
from netgraph.workloads.placement.groups import entry_ops
from netgraph.workloads.placement.servers import ServerOrder, by_servers, note_straddling
from netgraph.workloads.steps import STEPS
from netgraph.workloads.training import passes
from netgraph.workloads.training.allocation import candidates, default_layout, groupings_of
from netgraph.workloads.training.iteration import add_iteration
from netgraph.workloads.training.layout import Layout
from netgraph.workloads.training.models import ModelSpec, read_model
from netgraph.workloads.training.rates import named_gpu, node_figures, node_rates, rates_of
from netgraph.workloads.training.report import TRAFFIC, JobReport
from netgraph.workloads.training.schedules import SCHEDULES
from netgraph.workloads.training.stacks import EFFICIENCY, HBM_EFFICIENCY, StackSpec, choose_stack
from netgraph.workloads.training.stages import Job

_RECOMPUTE = ("none", "selective", "full")


@STEPS.register
def training(
    work: Workload,
    model: ModelSpec = None,
    *,
    layers: int | None = None,
    hidden: int | None = None,
    heads: int | None = None,
    vocab: int | None = None,
    experts: int | None = None,
    sequence: int | None = None,
    flash_attention: bool | None = None,
    tp: int = 1,
    pp: int = 1,
    dp: int | None = None,
    ep: int = 1,
    batch: int | None = None,
    microbatch: int = 1,
    schedule: str = "1f1b",
    interleave: int = 1,
    recompute: str | float | bool | None = "none",
    sequence_parallel: bool = False,
    zero: int = 0,
    overlap: bool = False,
    tp_overlap: bool | str = True,
    fused_accumulation: bool = True,
    gradient_bytes: int = 2,
    skew: float = 0,
    algorithm: AlgorithmSpec = None,
    detail: str = "fluid",
    fold: bool | str = True,
    flops: Quantity | None = None,
    hbm_bandwidth: Quantity | None = None,
    efficiency: float = EFFICIENCY,
    hbm_efficiency: float = HBM_EFFICIENCY,
    placement: AsGiven[str | Nodes] = "packed",
    ranks: Ranks = None,
    seed: int = 0,
    name: str | None = None,
    at: Quantity = 0,
    after: After = None,
    cp: int = 1,
    cp_exchange: str = "ring",
    etp: int | None = None,
    fsdp_group: int | None = None,
    gather_overlap: bool = False,
    ep_overlap: bool = False,
    precision: str = "bf16",
    stack: StackSpec = None,
    weight: float | None = None,
    priority: int | None = None,
) -> Handle:
    """One iteration of training a transformer on tp x cp x pp x dp ranks.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    model : str, path or mapping, optional
        A preset (gpt3-175b, llama3-8b, llama3-70b, llama3-405b, mixtral-8x7b, mixtral-8x22b, qwen3-30b, qwen3-235b,
        deepseek-v3), a Hugging Face config.json or its folder, or a mapping of the figures under Notes. A mapping may
        name a preset or a config as its `base`.
    layers, hidden, heads, vocab, experts, sequence : int, optional
        These replace the model's figures. Without a `model`, the first three are required. `sequence` is in tokens.
    flash_attention : bool, optional
        Replaces the model's. Without it, attention scores pass through memory and a sliding window saves nothing.
    tp, pp : int
        Tensor ranks, and pipeline stages.
    dp : int, optional
        Data-parallel replicas. By default as many as fit, with groups kept inside servers that have dead GPUs.
    ep : int
        A stage spreads the experts over this many groups of `etp` ranks, and repeats them as often as its ranks allow.
    batch : int, optional
        Sequences in the iteration. By default `pp` microbatches for each replica.
    microbatch : int
        Sequences in a microbatch.
    schedule : {"1f1b", "gpipe", "zero_bubble"}
        The order of a stage's forward and backward passes. `zero_bubble` (ZB-H1) postpones the weights' gradients to
        fill the bubble, so they no longer hide tensor traffic.
    interleave : int
        Chunks of layers on each stage. Chunks may differ by a layer, and the first and last may have none.
    recompute : {"none", "selective", "full"} or float
        What the backward pass computes again: nothing, the attention scores, or each layer with its collectives.
        A number between 0 and 1 is the share of the layers: 0.25 repeats every fourth.
    sequence_parallel : bool
        The tensor ranks all-gather and reduce-scatter, in place of an all-reduce. The backward pass has one more
        all-gather.
    zero : int
        The ZeRO stage, from 0 to 3. Stage 1 reduce-scatters the gradients, and all-gathers the weights after the
        optimizer. Stage 2 reduce-scatters for every microbatch. Stage 3 does too, and gathers each layer's weights for
        every pass instead of at the end.
    overlap : bool
        Each layer's gradient reduction runs beside the compute. Under ZeRO 3, so does the gather of the next layer.
    tp_overlap : bool or "all"
        The backward pass's tensor collectives run beside the matrix gradients, as in Megatron-LM. With `all`, each of a
        layer's tensor collectives runs beside the product next to it.
    fused_accumulation : bool
        If false, each microbatch's gradients are added up in a kernel of their own.
    gradient_bytes : int
        Bytes in one gradient: 4 for 32 bits. Weights and activations are sent as 2 bytes at any `precision`.
    skew : float
        From 0 (even) to 10. The i-th busiest expert gets tokens in proportion to 1 / i^skew,
        but never the same token twice. Experts are dealt to the ranks in that order, in the same way in every layer.
    algorithm : str, function or mapping, optional
        For all the collectives, or by kind of traffic, as in `{dp: tree, ep: deepep}`. On a named GPU the default
        is `nccl`, and `deepep` for the experts of a model with `max_servers`; `deepep` is given the model's gate.
        Elsewhere each collective has its own default. A single algorithm must support the collectives of `tp` and `dp`,
        and is also used for those of `cp`, `ep` and `pp` that it supports.
    detail : {"fluid", "full"}
        `fluid` folds each ring into one flow per neighbour. `full` turns off that and `fold`.
    fold : bool or "all"
        Merge the layers of a pass, where the ranks of a tensor group have equal rates, share one scale-up switch and
        leave each collective together. Layers are never merged past a transfer of another kind, so every scale-out flow
        keeps its size and start. `all` merges layers everywhere, with their context and expert traffic, which is much
        quicker and not exact.
    flops, hbm_bandwidth : float or str, optional
        A rank's peak FLOP/s and bytes per second, or text with a unit. They fill in for nodes that have no attribute
        of that name or, if all have, replace it. With no `flops` anywhere, an H100 is assumed. With `flops` alone,
        memory traffic takes no time. A note says so in either case.
    efficiency, hbm_efficiency : float
        The shares of those two peaks that kernels reach. If not given they are the `stack`'s, where there is one. If
        `efficiency` is given, attention also runs at that share, with its masked half counted.
    placement : str or list of nodes
        The order in which ranks are taken: packed, snaked, scattered or scattered_servers. Or else the very nodes.
    ranks : list of nodes or mapping, optional
        Those that it may take. By default all that no concurrent training job holds.
    seed : int
        For a scattered placement, and for the `synthesized` algorithm.
    name : str, optional
        The step's name.
    at : float or str
        The earliest start: seconds, or text with a unit.
    after : int, Handle or list, optional
        The ops or handles that must finish first. In a scenario, the names of steps.
    cp : int
        Context-parallel ranks, which share out each sequence.
    cp_exchange : {"ring", "all_to_all"}
        Keys and values go round a ring beside the attention, or the ranks trade tokens for heads and wait for that.
    etp : int, optional
        The tensor ranks of an expert. By default `tp`.
    fsdp_group : int, optional
        Hybrid sharding: `zero` shards over this many neighbouring ranks, and the groups all-reduce their shares once a
        step. By default it shards over all dp x cp ranks.
    gather_overlap : bool
        Under ZeRO 1 or 2, weights are gathered a layer ahead in the first forward pass, and not after the optimizer.
    ep_overlap : bool
        As in DualPipe, a forward and a backward pass run together, and take the longer of their compute and their
        expert traffic. More microbatches are then in flight, and a pass without a partner hides nothing.
    precision : {"bf16", "fp16", "fp8"}
        Of the layers' matrix products; `bf16` and `fp16` are the same. With `fp8`, `deepep` also dispatches in 8 bits,
        unless `algorithm` is `{ep: {kind: deepep, fp8: false}}`.
    stack : str or mapping, optional
        The software, which sets efficiencies and launch costs: typical, nemo (also for Megatron-Bridge), megatron
        (Megatron-Core), megatron-2021, torchtitan, torchtitan-eager, composer, maxtext or aa-scaling. A mapping has one
        as `kind`, and constants to replace; docs/validation/training.md describes them. By default `typical` on a named
        GPU, unless `efficiency` is given.
    weight, priority : optional
        Under `fair`, the share and the precedence of all its transfers, as for `Workload.send`.

    Returns
    -------
    Handle
        When each rank has finished, for a later step's `after`.

    Notes
    -----
    A `model` has these figures, with their defaults in brackets:

    - layers, hidden, heads: required.
    - kv_heads (heads), head_size (hidden / heads), value_size (head_size).
    - ffn (4 x hidden): the width of the MLP, or of one expert.
    - vocab (51,200), sequence (2,048). The Llama presets train on 8,192 tokens, and presets with experts on 4,096.
    - experts (1), top_k (2 if there are experts).
    - max_servers (no limit): the most servers that the gate lets one token go to.
    - shared_experts (0), shared_ffn (ffn): experts that every token visits on its own rank, and the width of each.
    - dense_layers (0): the layers without experts, as a number of first layers or as a list that counts from 0.
    - dense_ffn (the total width of a token's experts): the width of the MLP in those layers.
    - kv_rank, q_rank, rope_size (none): for latent attention, the compressed widths, and what positions add to
      head_size.
    - window (none), window_layers (all): sliding-window attention, and the layers that have it, given like
      dense_layers.
    - gated (false): the MLP has three matrices.
    - tied (true): the embedding and the output layer share one matrix.
    - dropout (true).
    - flash_attention (false; true for every config, and for every preset but GPT-3).

    These values of a config's `model_type` are known, with the defaults that the `transformers` library gives them:
    gpt2, gpt_neox, opt, llama, llama4, mistral, mixtral, qwen2, qwen2_moe, qwen3, qwen3_moe, deepseek_v2, deepseek_v3,
    gemma, gemma2, gemma3, phi3, olmo2, olmoe, gpt_oss and glm4_moe. A key that may matter and is not understood, such
    as `vision_config`, is named in a note. A config is refused if it has state-space or linear-attention layers, layers
    of different shapes or an encoder, or if it lacks a figure that the step does not give.

    A group that straddles two servers sends over NICs instead of NVLink. So if some GPUs are dead, or an earlier job's
    ranks would split a tensor group, nodes are taken in this order, unless they are `scattered` or listed:

    - whole servers, so that a spare server replaces a damaged one;
    - as many whole groups as each damaged server still holds: expert, context and sharding groups if they fit, and
      otherwise tensor groups. The default `dp` stops here, unless the job would then not divide;
    - the remaining GPUs.

    Examples
    --------
    Eight ranks hold two replicas of 2 x 2 ranks, and each replica takes half of the 16 sequences.

    >>> work = ng.Workload(ng.topologies.dgx_a100(nodes=1))
    >>> handle = ng.workloads.training(work, layers=4, hidden=512, heads=8, tp=2, pp=2, batch=16)
    >>> job = ng.simulate(work).summary()["steps"]["training"]
    >>> job["dp"], job["microbatches"]
    (2, 8)
    """
    figures = {"layers": layers, "hidden": hidden, "heads": heads, "vocab": vocab, "experts": experts}
    shape = read_model(model, figures | {"sequence": sequence, "flash_attention": flash_attention}, work.annotations)
    tp, pp, microbatch = check_count("tp", tp), check_count("pp", pp), check_count("microbatch", microbatch)
    cp, ep, zero = check_count("cp", cp), check_count("ep", ep), check_count("zero", zero, 0, 3)
    etp = tp if etp is None else check_count("etp", etp)
    fsdp_group = None if fsdp_group is None else check_count("fsdp_group", fsdp_group)
    software = choose_stack(stack, named_gpu(work), efficiency, hbm_efficiency, shape.experts > 1)
    seed, fluid = check_count("seed", seed, 0), check_choice("detail", detail, ("fluid", "full")) == "fluid"
    with work.step(name, at=at, default="training", weight=weight, priority=priority) as step:
        if step in work.annotations.allocations:
            raise InputError(f"there is already a training job called {step!r}; give each a `name` of its own")
        # A first op inherits whatever the steps around this one wait for.
        awaited = np.append(work.dependencies(after, np.array(NONE)).values, work.wait())
        groupings = groupings_of(tp, cp, etp, ep, fsdp_group)
        pool, available = candidates(work, placement, ranks, awaited, seed, groupings)

        def layout_for(dp: int) -> Layout:
            count = tp * cp * pp * dp
            if count > len(pool) or (is_many(placement) and count < len(pool)):
                split = f"tp {tp}{f' x cp {cp}' if cp > 1 else ''} x pp {pp} x dp {dp}"
                raise InputError(f"{split} needs {count:,} ranks, but {available}")
            return Layout(
                model=shape,
                tp=tp,
                cp=cp,
                pp=pp,
                dp=dp,
                ep=ep,
                etp=etp,
                batch=dp * microbatch * pp if batch is None else check_count("batch", batch),
                microbatch=microbatch,
                schedule=check_choice("schedule", str(schedule).lower(), SCHEDULES),
                interleave=check_count("interleave", interleave),
                recompute=_recompute(recompute),
                sequence_parallel=check_flag("sequence_parallel", sequence_parallel),
                cp_exchange=check_choice("cp_exchange", cp_exchange, ("ring", "all_to_all")),
                zero=zero,
                fsdp_group=dp * cp if fsdp_group is None else fsdp_group,
                overlap=check_flag("overlap", overlap),
                gather_overlap=check_flag("gather_overlap", gather_overlap) and zero in (1, 2),
                tp_overlap=_flag_or_all("tp_overlap", tp_overlap),
                ep_overlap=check_flag("ep_overlap", ep_overlap) and ep > 1,
                fused_accumulation=check_flag("fused_accumulation", fused_accumulation),
                gradient_bytes=check_count("gradient_bytes", gradient_bytes, most=8),
                fp8=check_name("precision", precision, ("bf16", "fp16", "fp8")) == "fp8",
            )

        def ordered(count: int) -> ServerOrder:
            if is_many(placement):
                return ServerOrder(pool, len(pool))
            return by_servers(work.fabric, pool, count, groupings, is_listed=is_many(ranks))

        if dp is None:
            layout = default_layout(layout_for, groupings, tp * cp, pp, ordered(len(pool)).intact, len(pool))
        else:
            layout = layout_for(check_count("dp", dp))
        count = tp * cp * pp * layout.dp
        nodes = ordered(count).nodes[:count].reshape(pp, -1)
        note_straddling(work, step, nodes.ravel(), groupings)
        peaks = node_rates(work, nodes, "flops", flops), node_rates(work, nodes, "hbm_bandwidth", hbm_bandwidth)
        rates, fold = rates_of(work, *peaks, software.constants, layout.fp8), _flag_or_all("fold", fold)
        algorithms = _algorithms(work, layout, algorithm)
        job = Job(step, layout, nodes, rates, _token_shares(layout, skew), algorithms, fluid, fluid and fold, seed)
        entries = entry_ops(work, nodes.ravel(), after)
        entries = work.append(count, entries, kind=WAIT, src=nodes.ravel()).reshape(nodes.shape)
        exits, timelines = add_iteration(work, job, entries)
        work.join(exits.ravel())  # so that whatever follows the step is seen to follow every exit
        peak, memory = float(rates.flops.sum()), _memory(work, job)
        work.annotations.allocations[step] = Allocation(nodes.ravel(), entries.ravel(), exits.ravel())
        report = JobReport(step, layout, software, peak, memory, entries, exits, timelines)
        work.annotations.reporters[step, JobReport] = report
        return Handle(work, nodes.ravel(), exits.ravel())


def _flag_or_all(name: str, value: object) -> bool | str:
    if isinstance(value, str) and value != "all":
        raise InputError(f"{name} must be true or false, or else all, not {shown(value)}")
    return "all" if value == "all" else check_flag(name, value)


def _recompute(value: object) -> str | float:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1:
        return value
    return check_choice("recompute", "none" if value is None or value is False else value, _RECOMPUTE)


def _token_shares(layout: Layout, skew: float) -> Array:
    """Of the routed tokens, for each expert-parallel rank. Experts are dealt out from the busiest down."""
    shares = np.arange(1, layout.model.experts + 1) ** -check_skew(skew)
    if skew and layout.model.experts == 1:
        raise InputError(f"skew is {skew}, but the model has no experts")
    most = 1 / layout.model.top_k  # a token visits an expert at most once
    for full in range(layout.model.top_k):
        shares[full:] *= (1 - full * most) / shares[full:].sum()
        if shares[full] <= most:
            break
        shares[full] = most
    return shares.reshape(-1, layout.ep).sum(axis=0)


def _algorithms(work: Workload, layout: Layout, algorithm: AlgorithmSpec) -> dict[str, AlgorithmSpec]:
    """By kind of traffic. One algorithm must serve tp and dp; it serves the others if it has their collectives."""
    chosen: dict[str, AlgorithmSpec] = dict.fromkeys(TRAFFIC)
    if layout.model.max_servers and default_algorithm(work.fabric, "all_to_all", in_job=True) == "nccl":
        chosen["ep"] = "deepep"  # which is what such a gate is for
    if is_spec_by_key(algorithm):
        return chosen | {check_choice("kind of traffic", key, TRAFFIC): value for key, value in algorithm.items()}
    if algorithm is None:
        return chosen
    if parse_algorithm(algorithm)[0].is_one_of("deepep"):
        return chosen | {"ep": algorithm}
    exchange = "send_recv" if layout.cp_exchange == "ring" else "all_to_all"
    needs = {"tp": [], "dp": [], "cp": [exchange], "ep": ["all_to_all"], "pp": ["all_gather", "all_reduce"]}
    return chosen | {key: algorithm for key, kinds in needs.items() if all(offers(algorithm, kind) for kind in kinds)}


def _memory(work: Workload, job: Job) -> int:
    """The most that any rank needs, with a note if some rank is known to have less than it needs."""
    needs = [passes.memory_bytes(job.layout, stage) for stage in range(job.layout.pp)]
    for stage in np.argsort(needs)[::-1].tolist():
        capacity = np.fmin.reduce(node_figures(work.fabric, job.nodes[stage], "hbm_capacity", to_bytes))
        if needs[stage] > capacity:
            work.annotations.note(
                f"{job.name} would not fit in device memory: stage {stage} needs about {format_bytes(needs[stage])} "
                f"on ranks with {format_bytes(capacity)}. Try `recompute`, `sequence_parallel`, `zero` or more ranks."
            )
            break
    return max(needs)
