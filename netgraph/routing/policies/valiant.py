"""Valiant's routing: every flow goes by way of a random node."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import networkx as nx
import numpy as np

from netgraph.aliases import Nodes, RoutingSpec
from netgraph.arrays import Array, Ragged, distinct_pairs, hashed, join_rows
from netgraph.errors import InputError, RoutingError, context, shown
from netgraph.routing.candidates import drawn, repeated
from netgraph.routing.channel_classes import ANY, HopClasses, joined_classes
from netgraph.routing.channel_load import AnalyticStrategy, ChannelLoads
from netgraph.routing.dimension_order import GridStrategy
from netgraph.routing.grid_lines import suits_xy
from netgraph.routing.policies.ecmp import ecmp
from netgraph.routing.policies.xy import xy
from netgraph.routing.resolve import resolve
from netgraph.routing.search.shortest_path_dag import dag_of
from netgraph.routing.strategy import ROUTINGS, Assignment, Demand, Strategy, hash_paths, salted
from netgraph.routing.terminals import injection_links
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.topologies.layout import grid_of, home_of
from netgraph.topologies.search import UNREACHABLE, hops_from, link_graph
from netgraph.units import is_many

_MOST_LEGS = 2**21  # up to which loads are exact, and past which they are sampled
_TURN_SAMPLES = 2**17


@ROUTINGS.register
def valiant(over: RoutingSpec = None, *, via: Nodes | None = None) -> Strategy:
    """To a random waypoint and then to the destination.

    Parameters
    ----------
    over : str, mapping or function, optional
        The policy of both legs. By default `xy` with split ties on a grid, else `ecmp`. It is asked for paths to
        and from the waypoints, which may be switches.
    via : list of nodes, optional
        The waypoints to draw from. By default they are the ranks or, if ranks do not forward, the switches or routers
        that they are attached to. Two hosts of one switch then skip the detour.

    References
    ----------
    Valiant and Brebner, STOC 1981.

    Examples
    --------
    >>> ng.routing.valiant(via=[4])(ng.topologies.mesh((3, 3)), 0, 2)
    [0, 1, 4, 5, 2]
    """
    return Valiant(None if over is None else resolve(over), check_waypoints(via))


def check_waypoints(via: Nodes | None) -> Nodes | None:
    if via is not None and not (is_many(via) and len(via)):
        raise InputError(f"via must be a list of one or more nodes, not {shown(via)}")
    return via


class Valiant(AnalyticStrategy):
    per_flow = routes_loopbacks = True

    def __init__(self, over: Strategy | None, via: Nodes | None) -> None:
        self.over, self.via = over, via
        self.name = f"valiant({over.name})" if over else "valiant"
        self.samples = over.samples if over else self.samples

    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        demand = repeated(demand, k)
        via = self.draw_waypoints(fabric, demand)
        with context(f"routing {self.name}"):
            found = self.by_way_of(fabric, demand, via)
        return found if k == 1 else drawn(found.candidates.paths, k)._replace(notes=found.notes)

    def draw_waypoints(self, fabric: Fabric, demand: Demand) -> Array:
        """A flow that takes no detour has its destination, and a loopback its router."""
        via, loopbacks = demand.dst.copy(), np.flatnonzero(demand.src == demand.dst)
        routers = injection_links(fabric)[via[loopbacks]]
        via[loopbacks[routers >= 0]] = fabric.link_dst[routers[routers >= 0]]
        waypoints, detours = self._waypoints(fabric), self._detours(fabric, demand)
        via[detours] = waypoints[(hashed(demand.flow_id[detours], salted(demand.seed, 0)) * len(waypoints)).astype(int)]
        return via

    def by_way_of(self, fabric: Fabric, demand: Demand, via: Array) -> Assignment:
        """One path for each flow, in two legs."""
        strategy = self._legs(fabric)
        with self._naming_switches(fabric, via):
            there = _leg(strategy, fabric, demand._replace(dst=via, seed=salted(demand.seed, 1)))
            onward = _leg(strategy, fabric, demand._replace(src=via, seed=salted(demand.seed, 2)))
        legs, classes = [there.paths, onward.paths], None
        if demand.wants_classes and there.classes and onward.classes and not self._turns_off_grid(fabric):
            classes = joined_classes(legs, [there.classes, onward.classes])
        return drawn(join_rows(legs), 1)._replace(notes=there.notes + onward.notes, classes=classes)

    def _turns_off_grid(self, fabric: Fabric) -> bool:
        """A grid policy gives no class to a link off the grid, as it expects only a path's ends there."""
        grid = grid_of(fabric)
        return grid is not None and bool((grid.position[self._waypoints(fabric), 0] < 0).any())

    @contextmanager
    def _naming_switches(self, fabric: Fabric, via: Array) -> Iterator[None]:
        """A user's policy may have been written for ranks alone."""
        try:
            yield
        except RoutingError as error:
            switches = via[fabric.kinds[via] == "switch"]
            if self.over and len(switches):
                need = f"The waypoints here are switches, such as {fabric.names[switches[0]]}"
                error.args = (f"{error}. {need}, so `over` must route to and from those too",)
            raise

    def add_expected_loads(self, fabric: Fabric, demand: Demand, loads: ChannelLoads) -> None:
        waypoints, legs, core = self._waypoints(fabric), self._legs(fabric), dag_of(fabric).core
        inner = core[fabric.link_src] & core[fabric.link_dst]
        # The legs' loads add up only if no resource can lie on both, since a flow takes a resource once.
        separable = np.bincount(fabric.resource).take(fabric.resource[inner]).max(initial=1) == 1
        separable &= fabric.reverse_link.min() >= 0
        ends = len(np.unique(demand.src)) + len(np.unique(demand.dst))
        if not separable or not legs.oblivious or ends * len(waypoints) > _MOST_LEGS:
            return loads.sample(self, demand)
        detours = self._detours(fabric, demand)
        parts = [(demand.src[~detours], demand.dst[~detours], demand.size[~detours])]
        for nodes, outbound in ((demand.src[detours], True), (demand.dst[detours], False)):
            nodes, which = np.unique(nodes, return_inverse=True)
            size = np.repeat(np.bincount(which, demand.size[detours]) / len(waypoints), len(waypoints))
            end, via = np.repeat(nodes, len(waypoints)), np.tile(waypoints, len(nodes))
            parts.append((end, via, size) if outbound else (via, end, size))
        src, dst, size = map(np.concatenate, zip(*parts, strict=True))
        if (moves := src != dst).any():
            src, dst, which = distinct_pairs(src[moves], dst[moves])
            pairs = Demand(np.arange(len(src)), src, dst, np.bincount(which, size[moves]), demand.seed)
            with self._naming_switches(fabric, waypoints):
                loads.spread(legs, pairs)
        # The turns at the waypoints come from a sample.
        count = min(_TURN_SAMPLES, self.samples, 8 * len(demand.src) * len(waypoints) + 1)
        rows = np.random.default_rng(demand.seed).integers(len(demand.src), size=count)
        paths = self.assign(fabric, demand.part(rows)._replace(flow_id=np.arange(len(rows)))).candidates.paths
        loads.add_paths(paths, np.zeros(paths.rows))
        loads.every_turn = False

    def _legs(self, fabric: Fabric) -> Strategy:
        return self.over or (xy(ties="split", fallback="ecmp") if suits_xy(fabric) else ecmp())

    def _waypoints(self, fabric: Fabric) -> Array:
        if self.via is None:
            return _usual_waypoints(fabric)
        nodes = fabric.nodes(self.via)
        unfit = nodes[~(fabric.transit & fabric.alive)[nodes]]
        if len(unfit):
            raise InputError(f"routing {self.name}: the waypoint {fabric.names[unfit[0]]} is dead or does not forward")
        return nodes

    def _detours(self, fabric: Fabric, demand: Demand) -> Array:
        """Which flows take a waypoint: not those between hosts of one switch, or cut off from the waypoints."""
        if self.via is not None:
            return np.ones(len(demand.src), bool)
        if not len(_usual_waypoints(fabric)):
            return np.zeros(len(demand.src), bool)
        dag, (leaves, arrives) = dag_of(fabric), _reach_of_waypoints(fabric)
        detours = leaves[demand.src] & arrives[demand.dst]
        hosts = np.flatnonzero(detours & ~dag.core[demand.src] & ~dag.core[demand.dst])
        if len(hosts) and not suits_xy(fabric):
            src, dst, which = distinct_pairs(demand.src[hosts], demand.dst[hosts])
            detours[hosts] = (dag.hops(src, dst) > 2)[which]
        return detours


class Leg(NamedTuple):
    paths: Ragged  # one for each transfer; empty where its ends are the same node
    classes: HopClasses | None
    notes: tuple[str, ...]


def _leg(strategy: Strategy, fabric: Fabric, demand: Demand) -> Leg:
    moves = demand.src != demand.dst
    if not moves.any():
        paths = Ragged.from_lists([[]] * len(moves))
        return Leg(paths, HopClasses.absent(paths), ())
    demand = demand.part(moves)
    found = strategy.assign(fabric, demand)
    if found.use != "hash" or (found.next_hops and found.next_hops.follows_load):
        found = found.with_notes(
            f"`valiant` draws one path for each leg before the run, so `{strategy.name}` under it neither splits a "
            "transfer nor follows the load. For that, use `spray` or `adaptive` with `over: valiant`."
        )
    route = np.full(len(moves), -1, np.int32)
    route[moves] = hash_paths(found, demand)
    classes = found.classes and found.classes.of_paths(found.candidates.paths, route)
    if classes and not isinstance(strategy, GridStrategy):  # "any channel" must keep to those of its phase
        classes = None if (classes.of_hop == ANY).any() else classes
    return Leg(found.candidates.paths.take_or_empty(route), classes, found.notes)


@per_fabric
def _usual_waypoints(fabric: Fabric) -> Array:
    """The ranks that forward and the switches of those that do not, in the strong component that has the most."""
    hosts = np.zeros(len(fabric.labels), bool)
    hosts[fabric.ranks] = True
    has_router = home_of(fabric) != np.arange(len(hosts))
    forwards = fabric.transit & ~has_router if suits_xy(fabric) else dag_of(fabric).core
    wanted = hosts & forwards
    wanted[fabric.link_dst[(hosts & ~forwards)[fabric.link_src]]] = True
    wanted &= forwards
    graph = link_graph(fabric, forwards[fabric.link_src] & forwards[fabric.link_dst])
    components = (np.array(sorted(nodes), np.int32) for nodes in nx.strongly_connected_components(graph))
    return max((nodes[wanted[nodes]] for nodes in components), key=len, default=np.empty(0, np.int32))


@per_fabric
def _reach_of_waypoints(fabric: Fabric) -> tuple[Array, Array]:
    """By node, whether it has a path to the usual waypoints, and whether it has one from them."""
    waypoint, nodes = _usual_waypoints(fabric)[:1], np.arange(len(fabric.labels))
    leaves = dag_of(fabric).hops(nodes, waypoint.repeat(len(nodes))) < UNREACHABLE
    if fabric.reverse_link.min() >= 0:  # every path can be taken backwards
        return leaves, leaves
    return leaves, hops_from(fabric, waypoint) < UNREACHABLE
