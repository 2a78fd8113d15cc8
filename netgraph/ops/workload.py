"""The workload as users build it: by labels and quantities."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias

import networkx as nx
import numpy as np

from netgraph.aliases import AsGiven, Node, Nodes, OneOrMany
from netgraph.arrays import Array, Ragged, join_rows, stack_rows
from netgraph.errors import InputError, shown
from netgraph.ops.columns import COMPUTE, DEFAULT_UNIT, NONE, TRANSFER, WAIT
from netgraph.ops.handle import Handle
from netgraph.ops.service import service_columns, step_service
from netgraph.ops.table import CostModel, OpenStep, OpTable
from netgraph.topologies.fabric import Fabric
from netgraph.units import Quantity, is_many, to_array, to_bytes, to_fraction, to_ps, to_rate

OpIds: TypeAlias = int | Array
After: TypeAlias = AsGiven[OpIds | Handle | Sequence[OpIds | Handle | Sequence[OpIds | Handle]] | Set[int] | None]


class ReactivePart(Protocol):
    """A device in a workload. It reacts as the run goes, so only a `Network` can run it."""

    def attach(self, launch: Any) -> None:
        """Called with the engine's `Launch`, before the workload is routed."""


class Workload(OpTable):
    """Transfers, computes and waits on one topology, numbered as they are added.

    `send`, `compute` and `wait` take one value for each argument, or arrays of one length that add many ops at once.

    Parameters
    ----------
    graph : networkx graph
        The topology. Each edge needs a `bandwidth`.

    Examples
    --------
    >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s"))
    >>> sent = work.send(0, 1, "1 MB")
    >>> work.compute(1, "2 ms", after=sent)
    1
    >>> ng.simulate(work).makespan
    0.003
    """

    def __init__(self, graph: nx.Graph) -> None:
        super().__init__(Fabric(graph))
        self.graph = graph
        self.devices: tuple[ReactivePart, ...] = ()
        self._last_number: dict[str, int] = {}  # that `unused_name` gave to each name

    def send(
        self,
        src: Node | Nodes,
        dst: Node | Nodes,
        size: OneOrMany[Quantity],
        *,
        at: OneOrMany[Quantity] = 0,
        after: After = None,
        path: Nodes | Sequence[Nodes | None] | None = None,
        delay: OneOrMany[Quantity] = 0,
        max_rate: OneOrMany[Quantity] | None = None,
        efficiency: OneOrMany[float] = 1.0,
        weight: OneOrMany[float] | None = None,
        priority: OneOrMany[int] | None = None,
    ) -> OpIds:
        """Add a transfer, or an array of them, and return its op id.

        Parameters
        ----------
        src, dst : node
            Its two ends, by label or `coord`.
        size : int or str
            Bytes, or text with a unit.
        at : float or str
            The earliest that it may start, in seconds from the start of the run.
        after : op id, handle or list of them, optional
            What it waits for. For an array of transfers, one entry for each.
        path : list of nodes, optional
            The nodes to pass, ends included, in place of the routing policy's choice.
        delay : float or str
            Seconds that pass first, during which it holds no link.
        max_rate : float or str, optional
            The most bytes per second that it puts on a link.
        efficiency : float
            It takes up links as `size / efficiency` bytes would.
        weight : float, optional
            Under `fair`, its share of a link beside others of its priority. By default its step's, else 1.
        priority : int, optional
            Under `fair`, higher priorities are served first. By default its step's, else 0.

        Examples
        --------
        >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s"))
        >>> work.send([0, 1], [1, 2], "1 MB", max_rate="0.5 GB/s").tolist()
        [0, 1]
        >>> ng.simulate(work).makespan
        0.002
        """
        columns = {
            "src": self.fabric.nodes(src),
            "dst": self.fabric.nodes(dst),
            "amount": to_array(to_bytes, size, "size"),
            "at": to_array(to_ps, at, "at"),
            "delay": to_array(to_ps, delay, "delay"),
            "efficiency": to_array(to_fraction, efficiency, "efficiency"),
        } | service_columns(weight, priority)
        if max_rate is not None:
            columns["max_rate"] = to_array(to_rate, max_rate, "max_rate")
        if path is not None:
            columns["path"] = self._fixed_paths(path, columns)
        return self._add(TRANSFER, columns, after)

    def compute(
        self,
        node: Node | Nodes,
        duration: OneOrMany[Quantity],
        *,
        at: OneOrMany[Quantity] = 0,
        after: After = None,
        unit: str = DEFAULT_UNIT,
    ) -> OpIds:
        """Add a compute, which holds one unit of a node, first come first served. Returns its op id.

        Parameters
        ----------
        node : node
            Where it runs.
        duration : float or str
            Seconds, or text with a unit.
        at, after
            As for `send`.
        unit : str
            Any name. Computes on different units of a node run side by side.

        Examples
        --------
        >>> work = ng.Workload(ng.topologies.ring(4))
        >>> ids = work.compute([0, 0], "1 ms")
        >>> ng.simulate(work).makespan
        0.002
        """
        columns = {
            "src": self.fabric.nodes(node),
            "unit": np.array(self.unit_id(unit)),
            "amount": to_array(to_ps, duration, "duration"),
            "at": to_array(to_ps, at, "at"),
        }
        return self._add(COMPUTE, columns, after)

    def wait(self, duration: OneOrMany[Quantity] = 0, *, at: OneOrMany[Quantity] = 0, after: After = None) -> OpIds:
        """Add a wait, which lets time pass and holds nothing. Returns its op id.

        Parameters
        ----------
        duration : float or str
            Seconds, or text with a unit.
        at, after
            As for `send`.

        Examples
        --------
        >>> work = ng.Workload(ng.topologies.ring(4))
        >>> pause = work.wait("1 ms", at="2 ms")
        >>> ng.simulate(work).makespan
        0.003
        """
        columns = {"amount": to_array(to_ps, duration, "duration"), "at": to_array(to_ps, at, "at")}
        return self._add(WAIT, columns, after)

    def join(self, ids: After) -> int:
        """Add one op that finishes when all the given ones have, and return its id.

        Parameters
        ----------
        ids : op ids, handles or a list of them
            What it waits for.

        Examples
        --------
        >>> work = ng.Workload(ng.topologies.ring(4))
        >>> both = work.join(work.compute([0, 1], ["1 ms", "3 ms"]))
        >>> last = work.compute(2, "1 ms", after=both)
        >>> ng.simulate(work).makespan
        0.004
        """
        return int(self.wait(after=ids))

    @contextmanager
    def step(
        self,
        name: str | None,
        *,
        at: Quantity = 0,
        after: After = None,
        default: str = "step",
        weight: float | None = None,
        priority: int | None = None,
    ) -> Iterator[str]:
        """Label the ops that are added inside a `with` block, and make them all wait for `at` and `after`.

        Parameters
        ----------
        name : str or None
            A step inside another is called `outer/inner`. Without a name it is part of the step around it.
        at : float or str
            The earliest that its ops may start, in seconds.
        after : op ids, handles or a list of them, optional
            What all its ops wait for.
        default : str
            The name of a step that has none and is inside no other. It is numbered if it is taken.
        weight, priority : optional
            As for `send`, for all its transfers that are given none.

        Examples
        --------
        >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s"))
        >>> with work.step("load", at="1 ms"):
        ...     sent = work.send(0, 1, "1 MB")
        >>> ng.simulate(work).summary()["steps"]["load"]["finish_ns"]
        2000000.0
        """
        if name is None:
            label = self.current_step if self._open_steps else self.unused_name(default)
        elif not isinstance(name, str) or not name:
            raise InputError(f"a step's name must be text, not {shown(name)}")
        else:
            label = f"{self.current_step}/{name}" if self._open_steps else name
        start, service = to_ps(at, "at"), step_service(weight, priority)
        self.step_id(label)
        ids = self.dependencies(after, np.array(NONE)).values  # which may add the exits of a handle
        step = OpenStep(label, start, bounds=np.array([len(self)]))
        self._open_steps.append(step)
        try:
            if len(ids):
                step.after = int(ids[0]) if len(ids) == 1 else self.join(ids)
            with self.transfers_with(**service):
                yield label
        finally:
            self._open_steps.pop()

    def on(self, graph: nx.Graph) -> Workload:
        """A copy of the workload, to be simulated on another graph.

        The copy has the same messages and computes, in the same order. Everything that depends on the links is
        worked out again. Where a builder would have made other ops for the new graph, the result has a note.

        Parameters
        ----------
        graph : networkx graph
            It must have the same compute nodes in the same order, and any other node that an op names.

        Examples
        --------
        >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s"))
        >>> sent = work.send(0, 1, "1 MB")
        >>> ng.simulate(work.on(ng.topologies.star(4, bandwidth="2 GB/s"))).makespan
        0.0005
        """
        work = self.on_fabric(Fabric(graph))
        work.graph = graph
        return work

    def on_fabric(self, fabric: Fabric) -> Workload:
        work = self.copy()
        work.graph, work.fabric, work._last_number = fabric.graph, fabric, {}
        if fabric.labels != self.fabric.labels:
            work._renumber_nodes(self.fabric)
        if stale := {model: n for model, n in self.cost_models.items() if model.differs(self.fabric, fabric)}:
            work._apply_cost_models(stale)
        return work

    def _renumber_nodes(self, old: Fabric) -> None:
        """The compute nodes come first and keep their ids, which handles, devices and annotations rely on."""
        new = np.array([*(self.fabric.index.get(label, NONE) for label in old.labels), NONE], np.int32)
        ranks = np.flatnonzero(old.kinds == "compute")
        stored = self.stored()
        named = np.concatenate([stored.column("src"), stored.column("dst"), *self.paths])
        lost = np.append(ranks[new[ranks] != ranks], named[(named != NONE) & (new[named] == NONE)])
        if len(lost):
            raise InputError(
                f"the graph's nodes have changed since the workload was made: {old.names[lost[0]]} is missing or has "
                "moved; build the workload again"
            )
        self._columns |= {end: new[stored.column(end)] for end in ("src", "dst")}
        self.paths = {tuple(new[list(path)].tolist()): number for path, number in self.paths.items()}

    def _apply_cost_models(self, models: dict[CostModel, int]) -> None:
        stored = self.stored()
        src, dst, amount, rounds = map(stored.column, ("src", "dst", "amount", "latency_rounds"))
        timing = {name: stored.column(name).copy() for name in ("delay", "efficiency", "max_rate")}
        order = np.argsort(stored.column("cost_model"), kind="stable")
        starts = np.searchsorted(stored.column("cost_model")[order], np.arange(len(self.cost_models) + 1))
        for model, number in models.items():
            ops = order[starts[number] : starts[number + 1]]
            single = {name: column[ops] for name, column in timing.items()}
            single |= {"src": src[ops], "dst": dst[ops], "amount": amount[ops] // rounds[ops]}
            single["delay"] //= rounds[ops]
            model.update(self.fabric, single)
            single["delay"] *= rounds[ops]
            for name, column in timing.items():
                column[ops] = single[name]
        self._columns |= timing

    def unused_name(self, name: str) -> str:
        """`name`, or else `name_2`, `name_3` and so on."""
        found = name
        while found in self.steps:
            self._last_number[name] = self._last_number.get(name, 1) + 1
            found = f"{name}_{self._last_number[name]}"
        return found

    def dependencies(self, after: After, nodes: Array) -> Ragged:
        """A user's `after` as a row of op ids for each of `nodes`; a 0-D `nodes` is one op that waits for all."""
        count = nodes.size
        if after is None:
            return Ragged(np.zeros(count + 1, np.int64), np.empty(0, np.int32))
        if isinstance(after, Handle):
            if after.work is not self:
                raise InputError("`after` is a handle from another workload")
            whole = not nodes.ndim and nodes == NONE
            ids = after.exits if whole else after.exits_at(nodes.ravel())
        elif nodes.ndim and isinstance(after, list) and after and all(isinstance(one, list) for one in after):
            if len(after) != count:
                raise InputError(f"`after` has {len(after)} lists for {count} ops; give one list of ids for each")
            return stack_rows([self.dependencies(one, node) for one, node in zip(after, nodes.ravel(), strict=True)])
        elif isinstance(after, list | tuple) and not all(isinstance(one, int | np.integer) for one in after):
            return join_rows([self.dependencies(one, nodes) for one in after])
        else:
            ids = np.asarray(sorted(after) if isinstance(after, set) else after)
            if not ids.size:
                return self.dependencies(None, nodes)
            if ids.dtype.kind not in "iu" or ids.min() < 0 or ids.max() >= self._count:
                known = f"0 to {self._count - 1}" if self._count else "none so far"
                raise InputError(f"`after` must hold handles or ids of earlier ops ({known}), not {shown(after)}")
        if not nodes.ndim or ids.size == 1:
            return Ragged.from_padded(np.broadcast_to(ids.ravel(), (count, ids.size)))
        if len(ids) != count:
            raise InputError(
                f"`after` has {len(ids)} ids for {count} ops; give one for each, or work.join(ids) to wait for all"
            )
        return Ragged.from_padded(ids.reshape(count, -1))

    def _add(self, kind: int, columns: dict[str, Array], after: After) -> OpIds:
        shape = _common_shape(columns)
        nodes = np.broadcast_to(columns.get("src", np.array(NONE)), shape)
        ids = self.append(math.prod(shape), self.dependencies(after, nodes), kind=kind, **columns)
        return ids.astype(np.int64) if shape else int(ids[0])

    def _fixed_paths(self, path: Any, columns: dict[str, Array]) -> Array:
        """One path for all the ops or, in a list of lists, one (or None) for each."""
        shape = _common_shape(columns)
        src, dst = (np.broadcast_to(columns[end], shape).ravel().tolist() for end in ("src", "dst"))
        several = bool(shape) and is_many(path) and all(one is None or is_many(one) for one in path)
        if several and len(path) != len(src):
            raise InputError(f"`path` has {len(path)} paths for {len(src)} transfers")
        paths = [
            None if one is None else self.fabric.path(one, *ends)
            for one, *ends in zip(path if several else [path] * len(src), src, dst, strict=True)
        ]
        self.fabric.links_along(Ragged.from_lists([nodes for nodes in paths if nodes]))
        return np.array([self.path_id(nodes) if nodes else NONE for nodes in paths], np.int32).reshape(shape)


def _common_shape(columns: dict[str, Array]) -> tuple[int, ...]:
    lengths = {name: len(values) for name, values in columns.items() if values.ndim}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name.replace('amount', 'size or duration')} has {n}" for name, n in lengths.items())
        raise InputError(f"arrays must have one length, but {found}")
    return tuple(set(lengths.values()))
