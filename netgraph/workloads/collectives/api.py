"""The collectives as users call them. `size` means what nccl-tests means by it.

They all take the keywords of `_add`, which are written and documented once, there.
"""

import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeAlias

import networkx as nx
import numpy as np

from netgraph.aliases import AsGiven, Node, OneOrMany, Ranks
from netgraph.arrays import Array
from netgraph.errors import InputError, check_count, context, shown
from netgraph.ops.handle import Handle
from netgraph.ops.service import SERVICE
from netgraph.ops.workload import After, Workload
from netgraph.registry import Function, ParameterError, accepts
from netgraph.text import counted
from netgraph.topologies.grids import mesh
from netgraph.units import Quantity, is_many, is_sequence, to_array, to_bytes
from netgraph.workloads.collectives.algorithm import Algorithm, CollectiveRequest
from netgraph.workloads.collectives.algorithms.ring import PASSES
from netgraph.workloads.collectives.checker import check_schedule
from netgraph.workloads.collectives.choice import AlgorithmSpec, choose, default_algorithm
from netgraph.workloads.collectives.dispatch import is_fluid, ordered_rings, start_collective
from netgraph.workloads.collectives.labels import label_collective
from netgraph.workloads.collectives.overlap_note import watch_ring
from netgraph.workloads.collectives.ring_repair import repaired_ring
from netgraph.workloads.collectives.schedule import ROOTED, Schedule
from netgraph.workloads.placement.groups import entry_ops, members
from netgraph.workloads.steps import STEPS

Arguments = ParamSpec("Arguments")
Sizes: TypeAlias = AsGiven[OneOrMany[Quantity] | Sequence[Sequence[Quantity]]]


def _add(
    kind: str,
    /,
    work: Workload,
    size: Sizes,
    *,
    ranks: Ranks = None,
    root: Node | None = None,
    algorithm: AlgorithmSpec = None,
    detail: str | None = None,
    seed: int = 0,
    name: str | None = None,
    at: Quantity = 0,
    after: After = None,
    weight: float | None = None,
    priority: int | None = None,
    **options: Any,
) -> Handle:
    """Add one collective as a step. The rest of this text stands for `{keywords}` in each one's docstring.

    ranks : list of nodes or mapping, optional
        The nodes that take part, in order; by default all the compute nodes. A mapping chooses them: it takes `count`
        ranks in the order of a `placement`, `without` the ranks of an earlier step or a list of steps. A scattered
        placement follows the mapping's `seed`, or else the step's.
    algorithm : str, function or mapping, optional
        A name from `netgraph list algorithms`, a function that fills in a `Schedule`, or an MSCCL file. By default
        the topology's `graph.graph["algorithm"]`. Without that, it is `direct` for an all_to_all, gather, scatter or
        send_recv, `halving_doubling` for a barrier, and `ring` for the rest.
    detail : {"full", "fluid"}, optional
        `fluid` folds a ring's rounds into one flow per neighbour. It affects only the `ring` and `hierarchical`
        all_reduce, reduce_scatter, all_gather and barrier, and the rings of `astra`. The folded latency follows each
        run's routes and sharing model, and `explain` counts it as latency. By default `full`.
    seed : int
        For a random choice of ranks, and for the `synthesized` algorithm. In a scenario, the default is the scenario's
        seed.
    name : str, optional
        The step's name.
    at : float or str
        The earliest start: seconds, or text with a unit.
    after : int, Handle or list, optional
        The ops or handles that must finish first. Given a handle, or an op for each rank, each rank waits only for
        its own. In a scenario, the names of steps.
    weight, priority : optional
        Under `fair`, the share and the precedence of all its transfers, as for `Workload.send`.
    **options
        The algorithm's own, such as the `channels` of a ring; `netgraph list ring` shows them.

    Returns
    -------
    Handle
        When each rank has finished, for a later step's `after`.
    """
    if root is not None and kind not in ROOTED:
        raise InputError(f"{kind} has no root")
    found, given = choose(work.fabric, kind, algorithm)
    if "root" in given:
        raise InputError("`root` belongs to the step, not to its algorithm")
    nodes = _members(work, found, kind, ranks, seed)
    options = {"seed": check_count("seed", seed, 0), "root": _root_position(work, nodes, root), **given, **options}
    amount = _matrix(size, len(nodes)) if kind == "all_to_all" and is_sequence(size) else to_bytes(size)
    per_rank = amount if isinstance(amount, int) else sum(amount.sum(axis=1).tolist()) // len(nodes)
    facts = {"collective": kind, "algorithm": found.name, "size": per_rank, "ranks": len(nodes)}
    service: dict[str, Any] = {"weight": weight, "priority": priority}
    for key in SERVICE:  # a user's algorithm may have its own meaning for the word
        if service[key] is not None and accepts(found.function, key):
            options[key] = service.pop(key)
    found.checked_options(options)  # before the step takes a name
    with work.step(name, at=at, default=kind, **service) as step:
        work.annotations.describe(step, facts)
        jobs_use_nccl = default_algorithm(work.fabric, kind, in_job=True) == "nccl"
        if algorithm is None and jobs_use_nccl and found.name != "nccl" and len(nodes) > 1:
            work.annotations.note(
                f"{kind} ran with the default algorithm, `{found.name}`, which is not what NCCL would do on these GPUs "
                "and can be many times slower; for that, give `algorithm: nccl`."
            )
        request = CollectiveRequest(work, kind, nodes[None], amount, entry_ops(work, nodes, after), is_fluid(detail))
        ops_before = len(work)
        exits = start_collective(request, found, options)
        if request.fluid and kind in PASSES and found.is_one_of("ring", "hierarchical"):
            facts["detail"] = "fluid"
        elif request.fluid and found.make and not found.is_one_of("direct"):
            work.annotations.note(f"`detail: fluid` changes nothing in a {found.name} {kind}: it has no ring to fold.")
        if found.is_one_of("ring"):
            watch_ring(request, options, ops_before)
        if callable(exits) and len(work) == ops_before:
            exits = exits()
        label_collective(request, found.name, ops_before, rings=ordered_rings(request, found, options))
        return Handle(work, nodes, (lambda: exits()[0]) if callable(exits) else exits[0])


def _register(function: Function) -> Function:
    """Offer a collective as a step, with the shared keywords in its docstring."""
    keywords = (_add.__doc__ or "").partition("\n\n")[2].strip()
    function.__doc__ = (function.__doc__ or "").replace("{keywords}", keywords)
    return STEPS.register(function)


def _forwards_to(
    target: Callable[Concatenate[str, Arguments], Handle],
) -> Callable[[Callable[..., Handle]], Callable[Arguments, Handle]]:
    """Register a collective, and show the keywords of `target` in its signature, to users and to type checkers."""

    def decorate(function: Callable[..., Handle]) -> Callable[Arguments, Handle]:
        *own, options = inspect.signature(function).parameters.values()
        shared = [one for one in inspect.signature(target).parameters.values() if one.kind is one.KEYWORD_ONLY]
        if function.__name__ not in ROOTED:
            shared = [one for one in shared if one.name != "root"]
        vars(function)["__signature__"] = inspect.Signature([*own, *shared, options], return_annotation=Handle)
        return _register(function)

    return decorate


@_forwards_to(_add)
def all_reduce(work: Workload, size: Quantity, **options: Any) -> Handle:
    """Every rank ends with the sum of all the ranks' buffers.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    size : int or str
        One rank's buffer: bytes, or text with a unit.
    {keywords}

    Examples
    --------
    A ring of 4 takes 6 rounds, and in each a rank sends a quarter of the buffer.

    >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
    >>> handle = ng.workloads.all_reduce(work, "4 MB")
    >>> ng.simulate(work).makespan
    0.006
    """
    return _add("all_reduce", work, size, **options)


@_forwards_to(_add)
def reduce_scatter(work: Workload, size: Quantity, **options: Any) -> Handle:
    """Each of P ranks ends with one P-th of the sum of all the ranks' buffers.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    size : int or str
        One rank's input: bytes, or text with a unit.
    {keywords}

    Examples
    --------
    A ring of 4 takes 3 rounds of 1 MB.

    >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
    >>> handle = ng.workloads.reduce_scatter(work, "4 MB")
    >>> ng.simulate(work).makespan
    0.003
    """
    return _add("reduce_scatter", work, size, **options)


@_forwards_to(_add)
def all_gather(work: Workload, size: Quantity, **options: Any) -> Handle:
    """Each of P ranks supplies one P-th of a buffer, and ends with all of it.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    size : int or str
        One rank's output: bytes, or text with a unit.
    {keywords}

    Examples
    --------
    Two rings, one each way, take 3 rounds of 0.5 MB.

    >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
    >>> handle = ng.workloads.all_gather(work, "4 MB", bidirectional=True)
    >>> ng.simulate(work).makespan
    0.0015
    """
    return _add("all_gather", work, size, **options)


@_forwards_to(_add)
def all_to_all(work: Workload, size: Sizes, *, skew: float = 0, **options: Any) -> Handle:
    """Each of P ranks sends one P-th of its buffer to each rank, itself included.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    size : int, str, list or matrix
        All that one rank sends: bytes, or text with a unit. For uneven sizes give a P x P matrix by source and
        destination, or a list of the P sizes that every rank sends to each destination. The `direct` algorithm sends no
        message for a size of 0 there.
    skew : float
        From 0 (even) to 10. The i-th rank gets a share of each buffer in proportion to 1 / i^skew, as experts do.
    {keywords}

    Examples
    --------
    Each message of 1 MB has a link to itself.

    >>> work = ng.Workload(ng.topologies.fully_connected(4, bandwidth="1 GB/s", latency=0))
    >>> handle = ng.workloads.all_to_all(work, "4 MB")
    >>> ng.simulate(work).makespan
    0.001
    """
    skew = check_skew(skew)
    if skew and is_sequence(size):
        raise InputError("`skew` divides one size among the ranks, so it cannot go with a list of sizes")
    if skew and to_bytes(size):
        count = len(members(work, options.get("ranks"), seed=options.get("seed", 0)))
        running = np.cumsum(np.arange(1, count + 1) ** -skew)
        size = np.diff(np.rint(running / running[-1] * to_bytes(size)).astype(np.int64), prepend=0)
    return _add("all_to_all", work, size, **options)


@_forwards_to(_add)
def broadcast(work: Workload, size: Quantity, **options: Any) -> Handle:
    """Every rank ends with the root's buffer.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    size : int or str
        The buffer: bytes, or text with a unit.
    root : node, optional
        The rank that has the data. By default the first.
    {keywords}

    Examples
    --------
    Four chunks of 1 MB follow each other down a chain of 3 links: 4 + 2 steps of 1 ms.

    >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
    >>> handle = ng.workloads.broadcast(work, "4 MB", root=2, chunks=4)
    >>> ng.simulate(work).makespan
    0.006
    """
    return _add("broadcast", work, size, **options)


@_forwards_to(_add)
def reduce(work: Workload, size: Quantity, **options: Any) -> Handle:
    """The root ends with the sum of all the ranks' buffers.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    size : int or str
        One rank's buffer: bytes, or text with a unit.
    root : node, optional
        The rank that gets the sum. By default the first.
    {keywords}

    Examples
    --------
    Three ranks send their whole buffers, each over a link of its own.

    >>> work = ng.Workload(ng.topologies.fully_connected(4, bandwidth="1 GB/s", latency=0))
    >>> handle = ng.workloads.reduce(work, "4 MB", algorithm="direct")
    >>> ng.simulate(work).makespan
    0.004
    """
    return _add("reduce", work, size, **options)


@_forwards_to(_add)
def gather(work: Workload, size: Quantity, **options: Any) -> Handle:
    """Each of P ranks supplies one P-th of a buffer, and the root ends with all of it.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    size : int or str
        The root's whole buffer: bytes, or text with a unit.
    root : node, optional
        The rank that gets the data. By default the first.
    {keywords}

    Examples
    --------
    Three ranks send 1 MB, each over a link of its own.

    >>> work = ng.Workload(ng.topologies.fully_connected(4, bandwidth="1 GB/s", latency=0))
    >>> handle = ng.workloads.gather(work, "4 MB")
    >>> ng.simulate(work).makespan
    0.001
    """
    return _add("gather", work, size, **options)


@_forwards_to(_add)
def scatter(work: Workload, size: Quantity, **options: Any) -> Handle:
    """The root supplies a buffer, and each of P ranks ends with one P-th of it.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    size : int or str
        The root's whole buffer: bytes, or text with a unit.
    root : node, optional
        The rank that has the data. By default the first.
    {keywords}

    Examples
    --------
    Three messages of 1 MB share the root's one link.

    >>> work = ng.Workload(ng.topologies.star(4, bandwidth="1 GB/s", latency=0))
    >>> handle = ng.workloads.scatter(work, "4 MB")
    >>> ng.simulate(work).makespan
    0.003
    """
    return _add("scatter", work, size, **options)


@_forwards_to(_add)
def send_recv(work: Workload, size: Quantity, **options: Any) -> Handle:
    """Each rank sends to the next, and the last to the first.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    size : int or str
        What each rank sends: bytes, or text with a unit.
    {keywords}

    Examples
    --------
    Each message has a link to itself.

    >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
    >>> handle = ng.workloads.send_recv(work, "4 MB")
    >>> ng.simulate(work).makespan
    0.004
    """
    return _add("send_recv", work, size, **options)


@_register
def barrier(
    work: Workload,
    *,
    ranks: Ranks = None,
    algorithm: AlgorithmSpec = None,
    detail: str | None = None,
    seed: int = 0,
    name: str | None = None,
    at: Quantity = 0,
    after: After = None,
    weight: float | None = None,
    priority: int | None = None,
    **options: Any,
) -> Handle:
    """No rank goes on until all have entered.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    {keywords}

    Examples
    --------
    Four ranks exchange empty messages in log2(4) rounds.

    >>> work = ng.Workload(ng.topologies.fully_connected(4, latency="1 ms"))
    >>> handle = ng.workloads.barrier(work)
    >>> ng.simulate(work).makespan
    0.002
    """
    if "size" in options:
        raise ParameterError("a barrier has no `size`", "size")
    options |= {"ranks": ranks, "algorithm": algorithm, "detail": detail, "seed": seed}
    return _add("barrier", work, 0, name=name, at=at, after=after, weight=weight, priority=priority, **options)


def check_algorithm(
    algorithm: AlgorithmSpec,
    kind: str,
    ranks: OneOrMany[int] | Ranks = None,
    *,
    graph: nx.Graph | None = None,
    root: Node | None = None,
    size: Quantity = 2**20,
    **options: Any,
) -> None:
    """Follow every chunk through an algorithm's schedule, and raise an error unless it does the collective.

    Each rank must end with exactly the right data, with each contribution counted once. A message is taken to carry
    only the data that it waits for, so the result holds for any timing. The error names the rank and the chunk. Your
    own schedules are also checked whenever they are used, up to 300,000 chunk moves.

    Parameters
    ----------
    algorithm : str or function
        The algorithm to check.
    kind : str
        The collective, such as `all_reduce`.
    ranks : int or list, optional
        A group size, or several; by default 1 to 17. With a `graph` it lists nodes, by default all.
    graph : networkx graph, optional
        The topology, for an algorithm that looks at it. By default a line.
    root : node, optional
        By default the first rank.
    size : int or str
        Bytes, or text with a unit.
    **options
        The algorithm's own.

    Examples
    --------
    >>> def first_to_second(schedule):
    ...     schedule.send(0, 1, chunk=0, count=schedule.chunks)
    >>> ng.workloads.check_algorithm(first_to_second, "broadcast", ranks=2)
    >>> ng.workloads.check_algorithm(first_to_second, "broadcast", ranks=3)
    Traceback (most recent call last):
    netgraph.errors.InputError: ... correct broadcast on 3 ranks: rank 2 never gets chunk 0
    """
    cases: list[tuple[nx.Graph, Any]] = [(graph, ranks)]
    if graph is None:
        counts: Any = range(1, 18) if ranks is None else ranks
        cases = [(mesh([check_count("ranks", count)]), None) for count in (counts if is_many(counts) else [counts])]
    for topology, labels in cases:
        work = Workload(topology)
        found, given = choose(work.fabric, kind, algorithm)
        nodes = _members(work, found, kind, labels)
        schedule = Schedule(kind, work.fabric, nodes, to_bytes(size), _root_position(work, nodes, root), fluid=False)
        check_schedule(found.fill(schedule, found.checked_options(given | options)), found.name)


def check_skew(skew: object) -> float:
    """The exponent of a Zipf law, by which the i-th most popular expert is chosen in proportion to 1 / i^skew."""
    if isinstance(skew, bool) or not isinstance(skew, numbers.Real) or not 0 <= float(skew) <= 10:
        raise InputError(f"skew must be a number from 0 (even) to 10, not {shown(skew)}")
    return float(skew)


def _members(work: Workload, algorithm: Algorithm, kind: str, ranks: Ranks, seed: int = 0) -> Array:
    nodes = members(work, ranks, seed=seed)
    in_a_ring = kind == "send_recv" or (algorithm.is_one_of("ring") and kind != "all_to_all")
    return repaired_ring(work.fabric) if ranks is None and in_a_ring else nodes


def _root_position(work: Workload, nodes: Array, root: Node | None) -> int:
    if root is None:
        return 0
    with context("root"):
        positions = np.flatnonzero(nodes == work.fabric.node(root))
    if not len(positions):
        raise InputError(f"the root, {shown(root)}, must be one of the ranks")
    return int(positions[0])


def _matrix(size: Sequence[Any], count: int) -> Array:
    """An all-to-all's bytes by source and destination, from such a table or from one row that every rank shares."""
    rows = np.asarray(size) if hasattr(size, "__array__") else size
    if len(rows) and all(is_sequence(row) for row in rows):
        sizes = [to_array(to_bytes, row, "size") for row in rows]
        found = f"{counted(len(sizes), 'row')} of {' or '.join(map(str, sorted({len(row) for row in sizes})))}"
    else:
        sizes, found = [to_array(to_bytes, rows, "size")] * count, f"a list of {len(rows)}"
    if len(sizes) != count or any(len(row) != count for row in sizes):
        raise InputError(
            f"an all_to_all of {count} ranks takes one size, a list of {count}, or {count} such lists, not {found}"
        )
    to_bytes(float(np.sum(sizes, dtype=float)), "the sum of all sizes")
    return np.array(sizes)
