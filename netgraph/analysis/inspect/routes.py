"""The loads that a routing puts on links, and whether it can deadlock."""

from typing import Any

import numpy as np

from netgraph.arrays import Array, distinct_pairs
from netgraph.engine.models import SharingModel
from netgraph.errors import InputError, LimitError, RoutingError
from netgraph.ops.columns import TRANSFER
from netgraph.ops.workload import Workload
from netgraph.routing.channel_load import ChannelLoads
from netgraph.routing.deadlock import Verdict, dependency_cycle, judge_with_classes
from netgraph.routing.policies.optimal import traffic_of
from netgraph.routing.policies.valiant import Valiant
from netgraph.routing.search.shortest_path_dag import dag_of
from netgraph.routing.strategy import Demand, Strategy
from netgraph.text import counted
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.search import UNREACHABLE

_MOST_HOPS = 2**26  # over all the pairs of ranks that are routed
_MOST_HOPS_WITH_CLASSES, _MOST_FLOWS_WITH_CLASSES = 2**22, 2**16

Figures = dict[str, Any]


class RouteCheck:
    """`structure` has the fabric's figures, and what is found on the way goes into `notes`."""

    def __init__(
        self, work: Workload, strategy: Strategy, seed: int, route_self: bool, structure: Figures, notes: list[str]
    ) -> None:
        self.work, self.fabric, self.strategy = work, work.fabric, strategy
        self.structure, self.notes = structure, notes
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.route_self = route_self and isinstance(strategy, Valiant)
        self.sends = work.column("kind") == TRANSFER
        self.own_pairs: Demand | None = None  # the workload's, of those that have a path

    def figures(self, sharing: SharingModel) -> Figures:
        found = {"routing": self.strategy.name, "traffic": "workload" if self.sends.any() else "uniform"}
        try:
            loads = self._workload_loads() if self.sends.any() else self._uniform_loads()
            return found | self._load_figures(loads) | self._deadlock_figures(loads, sharing) | {"error": None}
        except (RoutingError, LimitError) as error:
            keys = ("max_load", "resource_bound_ns", "max_load_is_estimate", "deadlock", "deadlock_is_estimate")
            empty: Figures = {"virtual_channels": None, "deadlock_cycle": [], "link_loads": [], "error": str(error)}
            return found | dict.fromkeys(keys) | empty

    def _connected(self, src: Array, dst: Array, size: Array, work: Workload | None = None) -> Demand:
        ranks = self.fabric.ranks
        connected = np.isin(src, ranks) & np.isin(dst, ranks) & (not self.structure["unreachable_pairs"])
        connected[~connected] = dag_of(self.fabric).hops(src[~connected], dst[~connected]) < UNREACHABLE
        demand = Demand(np.arange(len(src)), src, dst, size, self.seed, work)
        return demand if connected.all() else demand.part(connected)

    def _spread(self, demand: Demand, loads: ChannelLoads) -> ChannelLoads:
        if len(demand.src):
            loads.spread(self.strategy, demand)
            self.notes.extend(note for note in loads.notes if note not in self.notes)
        return loads

    def _workload_loads(self) -> ChannelLoads:
        src, dst, size, loads = traffic_of(self.fabric, self.work, self.route_self)
        self.own_pairs = self._connected(src, dst, size, self.work)
        self._spread(self.own_pairs, loads)
        if lost := len(src) - len(self.own_pairs.src):
            self.notes.append(f"The loads leave out {counted(lost, 'pair')} of the workload with no path.")
        return loads

    def _uniform_pairs(self, most_flows: int, most_hops: int) -> tuple[Demand, bool]:
        most = min(most_flows, most_hops // (self.structure["diameter"] + 1))
        src, dst, size, whole = _rank_pairs(self.fabric, most, self.route_self, self.rng)
        return self._connected(src, dst, size), whole

    def _uniform_loads(self) -> ChannelLoads:
        loads, (demand, whole) = ChannelLoads(self.fabric), self._uniform_pairs(self.strategy.samples, _MOST_HOPS)
        loads.exact = loads.every_turn = whole
        return self._spread(demand, loads)

    def _load_figures(self, loads: ChannelLoads) -> Figures:
        fabric, sends = self.fabric, self.sends
        sent = 1.0  # bytes by each sender
        if sends.any():
            sent = self.work.column("amount")[sends].sum(dtype=float) / len(np.unique(self.work.column("src")[sends]))
        load, seconds = loads.links / (sent or 1), loads.resources / fabric.capacity
        by_link = {
            "link_id": range(len(load)),
            "src": [fabric.names[node] for node in fabric.link_src.tolist()],
            "dst": [fabric.names[node] for node in fabric.link_dst.tolist()],
            "load": load.tolist(),
            "bytes": loads.links.tolist(),
            "resource_bound_ns": (seconds[fabric.resource] * 1e9).tolist(),
        }
        return {
            "max_load": float(load.max(initial=0)),
            "resource_bound_ns": float(seconds.max(initial=0) * 1e9) if sends.any() else None,
            "max_load_is_estimate": not loads.exact,
            "link_loads": [dict(zip(by_link, link, strict=True)) for link in zip(*by_link.values(), strict=True)],
        }

    def _deadlock_figures(self, loads: ChannelLoads, sharing: SharingModel) -> Figures:
        verdict, with_classes = self._without_classes(loads), None
        if sharing.router or self.strategy.defines_classes:
            with_classes = self._with_classes()
        # With one class, the larger sample of routes that the loads came from is as good.
        if with_classes and (with_classes.classes > 1 or not verdict.cycle) and with_classes != Verdict([], 1, False):
            verdict = with_classes
        if sharing.router and verdict.classes > sharing.router.vcs:
            self.notes.append(f"A run needs {verdict.classes} virtual channels, and `vcs` is {sharing.router.vcs}.")
        closed = verdict.cycle + verdict.cycle[:1]
        return {
            "deadlock": bool(verdict.cycle),
            "deadlock_is_estimate": not verdict.is_certain,
            "deadlock_cycle": [self.fabric.names[self.fabric.link_src[link]] for link in closed],
            "virtual_channels": verdict.classes if with_classes else None,
        }

    def _without_classes(self, loads: ChannelLoads) -> Verdict:
        """Deadlock is a matter of every route, not just this workload's."""
        turns, every_turn = [loads.turns], loads.every_turn
        if self.sends.any() and self.strategy.oblivious:
            try:
                others = self._uniform_loads()
                turns, every_turn = [*turns, others.turns], every_turn and others.every_turn
            except (RoutingError, InputError) as error:
                every_turn = False
                self.notes.append(f"Only the workload's routes were checked for deadlock, since others fail: {error}")
        cycle = dependency_cycle(len(self.fabric.bandwidth), *map(np.concatenate, zip(*turns, strict=True)))
        return Verdict(cycle, 1, bool(cycle) or every_turn)

    def _with_classes(self) -> Verdict | None:
        """On the routes of the workload and between all ranks or, if those fail, on the workload's alone."""
        own = self.own_pairs
        if own is None or self.strategy.oblivious:
            pairs, whole = self._uniform_pairs(_MOST_FLOWS_WITH_CLASSES, _MOST_HOPS_WITH_CLASSES)
            if own is not None:
                pairs = Demand.of_pairs(np.append(own.src, pairs.src), np.append(own.dst, pairs.dst), seed=self.seed)
            try:
                return self._judged(pairs, whole)
            except (RoutingError, InputError):
                if own is None:
                    raise
        return self._judged(own, not self.strategy.oblivious)

    def _judged(self, demand: Demand, is_every_pair: bool) -> Verdict | None:
        if not len(demand.src):
            return None
        verdict = judge_with_classes(self.fabric, self.strategy, demand)
        return verdict._replace(is_certain=bool(verdict.cycle) or (verdict.is_certain and is_every_pair))


def _rank_pairs(fabric: Fabric, most: int, to_self: bool, rng: np.random.Generator) -> tuple[Array, Array, Array, bool]:
    """Each rank spreading one byte over all ranks, itself included, and whether that is every pair."""
    count = len(fabric.ranks)
    whole = count**2 <= most
    if whole:
        src, dst, which = distinct_pairs(*np.indices((count, count)).reshape(2, -1))
    else:  # whole permutations, so that every rank still sends and receives as much
        table = np.tile(np.arange(count), (max(1, most // 4 // count), 1))
        src, dst, which = distinct_pairs(table.ravel(), rng.permuted(table, axis=1).ravel())
    size = np.bincount(which) * count / max(len(which), 1)
    kept = (src != dst) | to_self
    return fabric.ranks[src[kept]], fabric.ranks[dst[kept]], size[kept], whole
