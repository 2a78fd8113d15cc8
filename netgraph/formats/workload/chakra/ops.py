"""A Chakra execution trace as ops."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from netgraph.aliases import Ranks
from netgraph.arrays import Array, Ragged, join_rows, offsets_of, ranges, row_blocks, stack_rows
from netgraph.errors import InputError, check_count, check_flag, context, listed, shown
from netgraph.files import PathLike
from netgraph.formats.workload.chakra.decoding import COMP, SEND, RankTrace, read_rank, require_room
from netgraph.formats.workload.chakra.dry_run import DryRun, DryRunNodes
from netgraph.formats.workload.chakra.files import rank_files, trace_name
from netgraph.formats.workload.chakra.semantics import DistinctCollective, Groups, Trace, collectives_of, message_ends
from netgraph.formats.workload.chakra.streams import in_stream_order, previous_on_stream, unawaited
from netgraph.formats.workload.collectives import Collectives, placement
from netgraph.limits import MAX_TIME_PS
from netgraph.ops.block import OpBlock, stacked_columns
from netgraph.ops.columns import COMPUTE, DEFAULT_UNIT, NONE, TRANSFER, WAIT
from netgraph.ops.handle import Handle
from netgraph.ops.workload import Workload
from netgraph.text import counted
from netgraph.units import PS_PER_NS, PS_PER_S, Quantity, nearest
from netgraph.workloads.collectives.choice import AlgorithmSpec
from netgraph.workloads.collectives.schedule import grouped
from netgraph.workloads.placement.groups import members
from netgraph.workloads.training.rates import node_rates

_UNITS = (DEFAULT_UNIT, "cpu", "memory")


def read_chakra(
    work: Workload,
    path: Path,
    *,
    groups: PathLike | Mapping[Any, Any] | None = None,
    ranks: Ranks = None,
    algorithm: AlgorithmSpec = None,
    detail: str | None = None,
    roofline: bool | None = None,
    flops: Quantity | None = None,
    hbm_bandwidth: Quantity | None = None,
    time_scale: float = 1.0,
    shape: list[int] | None = None,
    replicate: int | None = None,
) -> Handle:
    """A Chakra trace, by its prefix, its folder or one of its files.

    `groups` gives the ranks of each `pg_name`, and `shape` the dimensions that `involved_dim` means.
    Computes last their recorded durations x `time_scale` or, with `roofline`, what `flops` and `hbm_bandwidth`
    (by default the nodes' own) allow. `replicate` runs a single rank's file on that many ranks.
    """
    files = rank_files(path)
    if replicate is not None and len(files) > 1:
        raise InputError(f"{path}: `replicate` is for a single rank's file, and this trace has {len(files)}")
    nodes = placement(work, ranks, len(files) if replicate is None else check_count("replicate", replicate), path)
    trace = _read(files, len(nodes))
    name = trace_name(files[0])
    if replicate is None and 1 < len(nodes) < (offered := len(members(work, ranks))):
        # Nothing in the files says how many there should be.
        work.annotations.note(
            f"{name} has files for {len(nodes):,} ranks, so it ran on the first {len(nodes):,} of {offered:,}."
        )
    rates = _rates(work, nodes, "flops", flops), _rates(work, nodes, "hbm_bandwidth", hbm_bandwidth)
    if roofline is None and (flops is not None or work.fabric.graph.graph.get("astra_system", {}).get("roofline")):
        roofline = True
    durations = _durations(work, trace, time_scale, roofline, *rates, name)
    dimensions = work.fabric.graph.graph.get("shape")
    if shape is not None:
        dimensions = [check_count("shape", size) for size in shape]
        if math.prod(dimensions) != len(nodes):
            raise InputError(f"{path}: `shape` {shape} does not multiply to the trace's {len(nodes)} ranks")
    messages, peers, channels = message_ends(trace)
    meeting, which, collectives = collectives_of(trace, Groups(trace, groups, dimensions and tuple(dimensions)))
    unit = np.select([trace.is_memory, trace.on_cpu], [2, 1], 0)  # into `_UNITS`
    # Nodes with one key share a unit of a rank, a channel between two ranks, or a collective.
    key = trace.rank * 4 + np.where(durations > 0, unit, 3)
    key[messages], key[meeting] = channels, which
    sizes = [len(one.members) for one in collectives]
    estimates = durations.copy()
    estimates[messages] = _estimate(work, trace.attributes["comm_size"][messages], 1)
    estimates[meeting] = _estimate(work, trace.attributes["comm_size"][meeting], np.array(sizes, int)[which])
    run = _dry_run(work, trace, DryRunNodes(trace.role, trace.rank, estimates, key, trace.after), sizes, name)
    _check_progress(work, trace, run)

    computes = (trace.role == COMP) & (durations > 0)
    columns = {
        "kind": np.select([computes, trace.role == SEND], [COMPUTE, TRANSFER], WAIT),
        "src": nodes[trace.rank],
        "dst": np.full(len(key), NONE),
        "unit": np.zeros(len(key), np.int32),
        "amount": np.where(trace.role == SEND, trace.attributes["comm_size"], durations),
    }
    for number, unit_name in enumerate(_UNITS):
        if (ours := computes & (unit == number)).any():
            columns["unit"][ours] = work.unit_id(unit_name)
    columns["dst"][messages] = np.where(trace.role[messages] == SEND, nodes[peers], NONE)
    builder = Collectives(work, algorithm, detail)
    with work.step(None, default="chakra") as step:
        blocks, used = _blocks(builder, trace, run, collectives, nodes)
        builder.check_algorithm(path)
        with context(str(path)):
            done = _add(work, trace, run, columns, blocks, used)
        counts = {"nodes": len(key), "collectives": len(run.meetings), "sends": int((trace.role == SEND).sum())}
        work.annotations.facts[step] = {"ranks": len(nodes), **counts}
        if len(nodes) == 1 and collectives:
            work.annotations.note(
                f"{name} has one rank's file, so its collectives moved nothing; `replicate: N` runs it on N ranks."
            )
        final = np.bincount(trace.after.values, minlength=len(key)) == 0
        ends = Ragged(offsets_of(np.bincount(trace.rank[final], minlength=len(nodes))), done[final])
        return Handle(work, nodes, lambda: work.append(len(nodes), ends, kind=WAIT, src=nodes))


def _read(files: list[Path], ranks: int) -> Trace:
    traces: list[RankTrace] = []
    count = 0
    for file in files:
        traces.append(read_rank(file, count))
        count += len(traces[-1].id)
    copies = ranks // len(files)
    require_room(files[0], count * copies, sum(len(one.after.values) for one in traces) * copies)
    return Trace(traces * copies)


def _rates(work: Workload, nodes: Array, name: str, given: Quantity | None) -> Array | None:
    """Each rank's `flops` or `hbm_bandwidth`, if all have one."""
    rates = node_rates(work, nodes, name, given)
    return None if np.isnan(rates).any() else rates


def _durations(
    work: Workload, trace: Trace, scale: float, roofline: bool | None, peak: Array | None, hbm: Array | None, name: str
) -> Array:
    """Picoseconds for each compute and memory node, and 0 for the rest. `peak` and `hbm` are each rank's rates."""
    if isinstance(scale, bool) or not 0 < scale < math.inf:
        raise InputError(f"time_scale must be a number above 0, not {shown(scale)}")
    ops, touched = (trace.attributes[key].clip(0) for key in ("num_ops", "tensor_size"))
    on_gpu = (trace.type == COMP) & ~trace.on_cpu
    has_counts = on_gpu & ((ops > 0) | (touched > 0))
    if roofline is None:
        roofline = bool(peak is not None and has_counts.any() and not trace.micros[on_gpu].any())
    with np.errstate(over="ignore"):
        ps = trace.micros * (scale * 1e6)
        moving = np.zeros(len(ps)) if hbm is None else touched / hbm[trace.rank] * PS_PER_S
        ps = np.where(trace.is_memory & (ps == 0), moving, ps)
        if check_flag("roofline", roofline):
            if peak is None:
                raise InputError(f"{name}: a roofline needs `flops`, each rank's FLOP/s, and the topology gives none")
            ps = np.where(has_counts, np.maximum(ops / peak[trace.rank] * PS_PER_S, moving), ps)
    remarks = []
    if roofline and (count := (on_gpu & ~has_counts).sum()):
        have = counted(count, "compute has", "computes have")
        remarks.append(f"{have} no `num_ops` for the roofline, and kept the recorded duration")
    if roofline and hbm is None:
        remarks.append("the roofline has no memory bound; give `hbm_bandwidth`")
    if not roofline and (count := (has_counts & (ps == 0)).sum()):
        have = counted(count, "compute has", "computes have")
        remarks.append(f"{have} no duration and took 1 ns; give `flops` and `hbm_bandwidth` for a roofline")
    if count := (trace.is_memory & (ps == 0) & (touched > 0)).sum():
        have = counted(count, "memory access has", "memory accesses have")
        remarks.append(f"{have} no duration and took 1 ns; give `hbm_bandwidth`")
    work.annotations.note(*(f"{name}: {remark}." for remark in remarks))
    ps = np.where((trace.type == COMP) | trace.is_memory, np.where(ps == 0, PS_PER_NS, np.maximum(ps, 1)), 0)
    trace.refuse(ps >= MAX_TIME_PS, "lasts past the clock's range; check its duration, `time_scale` and `flops`")
    return nearest(ps)


def _estimate(work: Workload, size: Array, members: int | Array) -> Array:
    """Roughly how long communication lasts: a ring on links that are typical of the fabric."""
    fabric = work.fabric
    if not len(fabric.bandwidth):
        return np.ones(len(size), np.int64)
    rounds = np.maximum(2 * (members - 1), 1)
    ps = rounds * (np.median(fabric.latency) + size.clip(0) / members / np.median(fabric.bandwidth) * PS_PER_S)
    return nearest(ps.clip(1, MAX_TIME_PS / 2))


def _dry_run(work: Workload, trace: Trace, nodes: DryRunNodes, sizes: list[int], name: str) -> DryRun:
    """Play the trace, after adding the order of its streams to its dependencies."""
    previous, members = previous_on_stream(trace), dict(enumerate(sizes))
    has_streams = (previous != NONE).any()
    run = DryRun(nodes._replace(after=in_stream_order(trace, previous)) if has_streams else nodes, members)
    if has_streams and (cycle := run.cycle()):
        work.annotations.note(
            f"{name}: the order of its GPU streams would hang at {trace.brief(cycle[0])}, so only its dependencies "
            "were followed, and kernels may overlap communication that they waited for."
        )
        return DryRun(nodes, members)
    trace.after = run.nodes.after
    if len(trace.ranks) > 1 and len(loose := unawaited(trace, previous)):
        work.annotations.note(
            f"The trace {name} does not say which kernels wait for {len(loose):,} of its communication nodes, such as "
            f"{trace.brief(loose[0])}: a capture leaves out waits between streams. They overlap the computes "
            "freely, so the time is a lower bound, and a slower fabric may not show in it."
        )
    return run


def _check_progress(work: Workload, trace: Trace, run: DryRun) -> None:
    if cycle := run.cycle():
        chain = listed(map(trace.brief, [*cycle, cycle[0]]), 12)
        raise InputError(f"{trace.place(cycle[0])} is in a dependency cycle, where each waits for the next: {chain}")
    if run.reordered is not None:
        work.annotations.note(
            f"Ranks issue their collectives in conflicting orders, first at {trace.brief(run.reordered)}. That would "
            "hang a rank that runs one at a time; they were put in one order."
        )


def _follows(run: DryRun) -> Array:
    follows = np.full(len(run.nodes.role), NONE, np.int32)
    follows[list(run.follows)] = list(run.follows.values())
    return follows


def _blocks(
    builder: Collectives, trace: Trace, run: DryRun, collectives: list[DistinctCollective], nodes: Array
) -> tuple[list[OpBlock], list[int]]:
    """The distinct collectives, and which each meeting is. A meeting's nodes are put in the order of its group."""
    blocks: list[OpBlock] = []
    numbers: dict[tuple[int, tuple[int, ...], bool], int] = {}
    used, keys = [], run.nodes.key.tolist()
    places = [np.argsort(np.argsort(one.members)).tolist() for one in collectives]
    waits_for_nothing = ((trace.after.counts == 0) & (_follows(run) == NONE)).tolist()
    for meeting in run.meetings:
        key = keys[meeting[0]]
        meeting[:] = [meeting[place] for place in places[key]]
        _, members, kind, size, slices = collectives[key]
        inputs = tuple(trace.attributes["comm_size"][meeting].tolist()) if size is None else (size,)
        at_once = all(map(waits_for_nothing.__getitem__, meeting))
        used.append(numbers.setdefault((key, inputs, at_once), len(numbers)))
        if len(numbers) > len(blocks):
            count = len(members)
            amount = inputs[0] if len(set(inputs)) == 1 else np.repeat(np.array(inputs)[:, None] // count, count, 1)
            options: dict[str, Any] = (
                {"slices": True} if slices and builder.algorithm(kind)[0].is_one_of("astra") else {}
            )
            try:
                blocks.append(builder.block(kind, nodes[None, members], amount, at_once=at_once, **options))
            except InputError as error:  # not `context`, since `place` reads the file again
                raise InputError(f"{trace.place(meeting[0])}: {error}") from None
    return blocks, used


def _add(
    work: Workload, trace: Trace, run: DryRun, columns: dict[str, Array], blocks: list[OpBlock], used: list[int]
) -> Array:
    """Add an op for each node and a block's copy after each meeting's nodes; return the op that ends each node.

    Nodes and blocks go in one table of template ops, whose dependencies are distances back from the op that has them.
    The workload is then runs of that table's rows, and needs no Python per collective.
    """
    count, order = len(trace.role), np.array(run.order)
    sizes = np.array([len(one) for one in blocks], int)
    is_copy = order < 0
    first_row, length = order.copy(), np.ones(len(order), int)
    first_row[is_copy], length[is_copy] = count + offsets_of(sizes)[used], sizes[used]
    offsets = offsets_of(length)
    work.expect(int(offsets[-1]), "the trace")
    op = np.empty(count, np.int32)
    op[order[~is_copy]] = len(work) + offsets[:-1][~is_copy]
    done = op.copy()
    if blocks:
        meetings = Ragged.from_lists(run.meetings)
        exits = Ragged.from_lists([one.outputs.tolist() for one in blocks]).take(np.array(used))
        # A meeting's nodes are added by rank, and the block counts them in the group's order.
        starts = len(work) + offsets[:-1][is_copy] - meetings.counts
        op[meetings.values] = ranges(starts, meetings.counts)
        done[meetings.values] = np.repeat(starts, meetings.counts) + exits.values
        first_ops = grouped(np.array(used), starts + meetings.counts, len(blocks))
        for number, block in enumerate(blocks):
            work.annotations.collectives += [one.shifted(first_ops.row(number)) for one in block.collectives]
    after = join_rows([trace.after, Ragged.from_padded(_follows(run)[:, None])]) if run.follows else trace.after
    distances = stack_rows(
        [Ragged(after.offsets, np.repeat(op, after.counts) - done[after.values])]
        + [Ragged(one.after.offsets, one.after.owners + one.inputs - one.after.values) for one in blocks]
    )
    first_row[~is_copy] = np.argsort(op)
    nodes = work.draft()  # which gives the sends their step's weight and priority, as the blocks have them
    nodes.append(count, **columns)
    templates = stacked_columns([OpBlock(0, nodes.columns, after, done), *blocks])
    templates.pop("step", None)  # they all belong to the open step
    for items in row_blocks(offsets):
        rows = ranges(first_row[items], length[items])
        steps = distances.take(rows)
        ids = np.repeat(np.arange(len(work), len(work) + len(rows), dtype=np.int32), steps.counts)
        work.append(len(rows), Ragged(steps.offsets, ids - steps.values), **{n: c[rows] for n, c in templates.items()})
    return done
