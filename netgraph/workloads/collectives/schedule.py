"""A schedule: the messages of one collective on one group, the chunks in each, and what each waits for."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
from numpy.typing import ArrayLike

from netgraph.aliases import Nodes
from netgraph.arrays import Array, Ragged, offsets_of, ranges, stack_rows
from netgraph.errors import InputError, check_count, check_flag, shown
from netgraph.limits import require_memory
from netgraph.ops.columns import NONE
from netgraph.text import counted
from netgraph.topologies.fabric import Fabric

ROOTED = ("broadcast", "reduce", "gather", "scatter")
KINDS = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", *ROOTED, "barrier", "send_recv")
SHARDED = ("reduce_scatter", "all_gather", "gather", "scatter")  # each rank owns a share of the buffer

MAX_CHUNKS = 2**27
FOLD_THE_RING = "at full detail a ring has a flow for every rank and round; use `detail: fluid`"

_BYTES_PER_ROW = 250  # at the peak, while a schedule becomes ops


class ScheduleRows(NamedTuple):
    """Messages and waits by id. The first P ids stand for the ranks' entries."""

    src: Array  # NONE for a wait that belongs to no one rank
    dst: Array
    is_message: Array
    reduce: Array
    path: Array  # into `Schedule.paths`
    channel: Array  # which of its pair's connections a message takes
    first: Ragged  # a message carries runs of chunks: where each starts,
    length: Array  # and how long it is
    after: Ragged


class FoldedRings(NamedTuple):
    """Rings whose rounds are folded into one flow per neighbour. Arrays are by ring and place in it."""

    flows: Array
    first: Array  # of the chunks that the sender owns
    length: int
    reduces: tuple[bool, ...]  # by pass round the ring
    in_order: bool  # whether the rounds that it stands for wait for each other on a link


class Schedule:
    """The messages of one collective, which an algorithm lists by calling `send`.

    A chunk has the same number on every rank. Where ranks own shares, rank r owns the r-th run of
    `chunks / ranks`. In an all-to-all the runs are ordered by source and then destination.

    Attributes
    ----------
    kind : str
        The collective, such as `all_reduce`.
    ranks, root : int
        How many ranks there are, and which is the root. They are numbered from 0.
    size : int
        The collective's `size`, in bytes.
    chunks : int
        The number of pieces that the data is cut into, for the algorithm to set. By default `ranks`, or its square in
        an all-to-all.
    graph, nodes
        The topology, and each rank's label in it.

    Examples
    --------
    Partners swap and add whole buffers, in two rounds.

    >>> def butterfly(schedule):
    ...     schedule.chunks = 1
    ...     schedule.send([0, 1, 2, 3], [1, 0, 3, 2], chunk=0, reduce=True)
    ...     schedule.send([0, 1, 2, 3], [2, 3, 0, 1], chunk=0, reduce=True)
    >>> work = ng.Workload(ng.topologies.fully_connected(4, bandwidth="1 GB/s", latency=0))
    >>> handle = ng.workloads.all_reduce(work, "1 MB", algorithm=butterfly)
    >>> ng.simulate(work).makespan
    0.002
    """

    def __init__(self, kind: str, fabric: Fabric, members: Array, size: int, root: int, fluid: bool) -> None:
        self.kind, self.ranks, self.size, self.root = kind, len(members), size, root
        self.chunks = self.ranks ** (2 if kind == "all_to_all" else 1)
        # The rest is for the built-in algorithms and for making ops.
        self.fluid = fluid
        self.entries = np.arange(self.ranks)
        self.order = np.arange(self.ranks)  # whose share comes where, if not in rank order
        self.exits: Array | None = None  # by rank, if not simply the end of its own messages
        self.folds: list[FoldedRings] = []
        self.paths: list[list[int]] = []  # of node ids
        self.is_placed = False  # whether the algorithm looked at the nodes, so that it suits no other group
        self._fabric, self._members = fabric, members
        self._blocks: list[ScheduleRows] = []
        self._count = 0
        self._deliveries: dict[tuple[int, int], list[int]] = {}  # the messages that bring each (rank, chunk)
        self.add(self.entries, self.entries)

    def __len__(self) -> int:
        return self._count

    def placement(self) -> tuple[Fabric, Array]:
        """The fabric, and each rank's node id."""
        self.is_placed = True
        return self._fabric, self._members

    @property
    def graph(self) -> nx.DiGraph:
        return self._fabric.graph

    @property
    def nodes(self) -> list[Hashable]:
        """Each rank's label in `graph`."""
        fabric, members = self.placement()
        return [fabric.labels[node] for node in members]

    def send(
        self,
        src: ArrayLike,
        dst: ArrayLike,
        chunk: ArrayLike,
        count: ArrayLike = 1,
        *,
        reduce: bool = False,
        after: ArrayLike | None = None,
        path: Nodes | None = None,
    ) -> int | Array:
        """Add a message, or with lists several that go at the same time, and return its id.

        Parameters
        ----------
        src, dst : int or list of int
            The ranks that send and receive.
        chunk : int or list
            The number of its first chunk. A list of lists gives each message several.
        count : int or list of int
            How many chunks it carries, from `chunk` on.
        reduce : bool
            Whether the receiver adds the chunks to its own. Otherwise they replace its own.
        after : id or list of ids, optional
            What it waits for. By default, the messages that brought its chunks to `src`.
        path : list of nodes, optional
            The labels of the nodes to pass, ends included.

        Examples
        --------
        Rank 1 forwards the first half while it receives the second: three steps of 1 ms.

        >>> def pipelined(schedule):
        ...     schedule.chunks = 2
        ...     first = schedule.send(0, 1, chunk=0)
        ...     schedule.send(0, 1, chunk=1, after=first)
        ...     schedule.send(1, 2, chunk=[0, 1])
        >>> work = ng.Workload(ng.topologies.mesh((3,), bandwidth="1 GB/s", latency=0))
        >>> handle = ng.workloads.broadcast(work, "2 MB", algorithm=pipelined)
        >>> ng.simulate(work).makespan
        0.003
        """
        chunks = check_count("chunks", self.chunks, most=MAX_CHUNKS)
        src, dst = _numbers("src", src, self.ranks), _numbers("dst", dst, self.ranks)
        chunk, count = _numbers("chunk", chunk, chunks, 2), _numbers("count", count, chunks + 1)
        reduce = check_flag("reduce", reduce)
        try:
            shape = np.broadcast_shapes(src.shape, dst.shape, chunk.shape[:1], count.shape)
        except ValueError:
            raise InputError("the lists given to one send must have one length") from None
        src, dst, count = (np.broadcast_to(column, shape).ravel() for column in (src, dst, count))
        runs = chunk if chunk.ndim == 2 else chunk.reshape(-1, 1)
        runs = np.broadcast_to(runs, (len(src), runs.shape[1]))
        if (runs + count[:, None] > chunks).any():
            raise InputError(
                f"a message runs past the last of the {counted(chunks, 'chunk')}; set `schedule.chunks` first"
            )
        self.expect(int(count.sum()) * runs.shape[1])
        carried = [
            [one for first in row for one in range(first, first + length)]
            for row, length in zip(runs.tolist(), count.tolist(), strict=True)
        ]
        if after is None:
            waits = zip(src.tolist(), carried, strict=True)
            awaited = [sorted({i for one in row for i in self._deliveries.get((rank, one), ())}) for rank, row in waits]
        else:
            awaited = [self._earlier(after)] * len(src)
        paths: ArrayLike = NONE
        if path is not None:
            fabric, members = self.placement()
            given = [fabric.path(path, members[a], members[b]) for a, b in zip(src, dst, strict=True)]
            fabric.links_along(Ragged.from_lists(given))
            paths = len(self.paths) + np.arange(len(given))
            self.paths += given
        ids = self.add(src, dst, runs, count[:, None], reduce=reduce, after=Ragged.from_lists(awaited), path=paths)
        for message, rank, row in zip(ids.tolist(), dst.tolist(), carried, strict=True):
            for one in row:
                if reduce:
                    self._deliveries.setdefault((rank, one), []).append(message)
                else:
                    self._deliveries[rank, one] = [message]
        return ids if shape else int(ids[0])

    def wait(self, rank: int, after: ArrayLike) -> int:
        """Make a rank wait for several messages, and return one id that stands for them all.

        Parameters
        ----------
        rank : int
            The rank that waits.
        after : list of ids
            From `send` or `wait`.

        Examples
        --------
        >>> def through_rank_0(schedule):
        ...     schedule.chunks = 1
        ...     summed = schedule.wait(0, schedule.send([1, 2], 0, chunk=0, reduce=True))
        ...     schedule.send(0, [1, 2], chunk=0, after=summed)
        >>> ng.workloads.check_algorithm(through_rank_0, "all_reduce", ranks=3)
        """
        ranks = _numbers("rank", rank, self.ranks, 0)[None]
        return int(self.add(ranks, ranks, after=Ragged.from_lists([self._earlier(after)]))[0])

    def _earlier(self, after: ArrayLike) -> list[int]:
        ids = _numbers("after", after, self._count, 2).ravel()
        if (ids < self.ranks).any():
            raise InputError(f"`after` must hold ids that `send` or `wait` returned, not {shown(after)}")
        return ids.tolist()

    def expect(self, rows: int, advice: str = "use fewer ranks, or another `algorithm`") -> None:
        """Refuse a schedule that is too large before it is built."""
        what = f"the schedule of this {self.kind} of {self.ranks:,} ranks"
        require_memory((self._count + rows) * _BYTES_PER_ROW, what, advice)

    def add(
        self,
        src: ArrayLike,
        dst: ArrayLike,
        first: ArrayLike | None = None,
        count: ArrayLike = 1,
        *,
        reduce: ArrayLike = False,
        after: ArrayLike | Ragged | None = None,
        path: ArrayLike = NONE,
        channel: ArrayLike = 0,
    ) -> Array:
        """Add a block of messages, or of waits if there is no `first`, unchecked: the built-in algorithms' `send`.

        The block's shape is that of `src` and `dst` together. `first` and `after` broadcast to it, with an
        extra last axis for several each. `after` is padded with NONE, and may name ids of the same block.
        """
        shape = np.broadcast_shapes(np.shape(src), np.shape(dst))
        total = math.prod(shape)
        self.expect(total)

        def flat(column: ArrayLike, dtype: type) -> Array:
            return np.broadcast_to(column, shape).astype(dtype).ravel()

        def table(column: ArrayLike | None) -> Array:
            column = np.empty((*shape, 0), np.int32) if column is None else np.asarray(column)
            column = column if column.ndim > len(shape) else column[..., None]
            return np.broadcast_to(column, (*shape, column.shape[-1])).reshape(total, column.shape[-1])

        runs = table(first)
        self._blocks.append(
            ScheduleRows(
                flat(src, np.int32),
                flat(dst, np.int32),
                flat(first is not None, bool),
                flat(reduce, bool),
                flat(path, np.int32),
                flat(channel, np.int16),
                Ragged.from_padded(runs),
                np.broadcast_to(table(count), runs.shape).astype(np.int32).ravel(),
                after if isinstance(after, Ragged) else Ragged.from_padded(table(after)),
            )
        )
        self._count += total
        return np.arange(self._count - total, self._count).reshape(shape)

    def join(self, ranks: Array, awaited: Array) -> Array:
        """One id for each of `ranks` that stands for the ids along the last axis of `awaited`."""
        return awaited[..., 0] if awaited.shape[-1] == 1 else self.add(ranks, ranks, after=awaited)

    def rows(self) -> ScheduleRows:
        if len(self._blocks) > 1:
            columns: Any = (
                stack_rows(parts) if isinstance(parts[0], Ragged) else np.concatenate(parts)
                for parts in zip(*self._blocks, strict=True)
            )
            self._blocks = [ScheduleRows(*columns)]
        return self._blocks[0]

    def chunks_of(self, message: int) -> list[int]:
        rows = self.rows()
        runs = slice(*rows.first.offsets[message : message + 2])
        return ranges(rows.first.values[runs], rows.length[runs]).tolist()

    def chunks_per_part(self) -> int:
        """How many chunks make one rank's share, one pair's data in an all-to-all, or else the whole buffer."""
        chunks = check_count("chunks", self.chunks, most=MAX_CHUNKS)
        parts = self.ranks if self.kind in (*SHARDED, "send_recv") else 1
        if self.kind == "all_to_all":
            parts = self.ranks**2
        if chunks % parts:
            raise InputError(f"{self.kind} on {self.ranks} ranks needs a multiple of {parts} chunks, not {chunks}")
        return chunks // parts

    def chunk_bytes(self, size: int | Array) -> Array:
        """The size of each chunk. No byte is lost: the first chunks take what does not divide."""
        if isinstance(size, np.ndarray):
            parts = size
        elif self.kind == "all_to_all":
            parts = np.tile(split(size, self.ranks), self.ranks)
        elif self.kind in SHARDED:
            parts = split(size, self.ranks)[self.order]
        else:
            parts = np.full(self.ranks if self.kind == "send_recv" else 1, size)
        return split(parts, self.chunks_per_part()).ravel()


def split(size: int | Array, parts: int) -> Array:
    """`size` cut into `parts` along a new last axis, the first ones a byte larger if need be."""
    whole, spare = np.divmod(np.asarray(size, np.int64)[..., None], parts)
    return whole + (np.arange(parts) < spare)


def grouped(keys: Array, values: Array, rows: int) -> Ragged:
    """Row i holds the `values` whose key is i."""
    offsets = offsets_of(np.bincount(keys, minlength=rows))
    return Ragged(offsets, values[np.argsort(keys, kind="stable")].astype(np.int32))


def _numbers(name: str, values: ArrayLike, stop: int, axes: int = 1) -> Array:
    try:
        array = np.asarray(values)
    except ValueError:  # lists of unequal length
        array = np.array(None)
    if array.ndim > axes or (array.size and (array.dtype.kind not in "iu" or array.min() < 0 or array.max() >= stop)):
        raise InputError(f"`{name}` takes whole numbers from 0 to {stop - 1}, not {shown(values)}")
    return array.astype(np.int64)
