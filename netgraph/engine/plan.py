"""Lowering: a workload and its routes become the arrays that both engines run."""

from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, stack_rows
from netgraph.engine.columns import PLAN_COLUMNS
from netgraph.engine.distinct_ops import RepeatedColumn, distinct_ops
from netgraph.engine.folding import extra_latencies
from netgraph.engine.models import SharingModel, check_events, check_service
from netgraph.engine.pooling import Pools, pooled
from netgraph.engine.selection import first_draws
from netgraph.engine.splitting import split_into_packets, split_over_paths
from netgraph.engine.stalls import Cut
from netgraph.errors import InputError, LimitError, context
from netgraph.limits import MAX_BYTES, check_room_to_expand
from netgraph.ops.columns import NONE, TRANSFER, WAIT
from netgraph.ops.repeats import RepeatedDependencies
from netgraph.ops.workload import Workload
from netgraph.routing.channel_classes import ANY, HopClasses, nested_classes
from netgraph.routing.flow_ids import flow_ids, numbered_channels
from netgraph.routing.next_hop_table import NextHopTable
from netgraph.routing.strategy import Assignment, Demand, Strategy, hash_paths
from netgraph.routing.terminals import injection_links, loopback_paths
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.topologies.link_changes import lasting_factors, link_changes, reroute_delay
from netgraph.topologies.surviving import SurvivingFabric


class Plan(NamedTuple):
    """A row per op, in op order.

    A transfer that is split over paths has a row per part and then a hidden join, which the ops after it
    wait for. So the engines never see parts, and the order of rows is the order of (op, part).
    """

    fabric: Fabric
    rows: dict[str, Array]  # of `PLAN_COLUMNS`, the dense ones and those that some row sets
    after: Ragged | RepeatedDependencies  # by row
    routes: Ragged  # link ids
    notes: tuple[str, ...] = ()  # from the routing
    next_hops: NextHopTable | None = None  # then the `route` of a row that has a `first_state` is only a likely one
    classes: HopClasses | None = None  # of the routes' hops, if links have virtual channels. None is any channel
    pools: Pools | None = None  # then a row may stand for several parts
    seeded: bool = False  # whether another seed could give some transfer another path
    balances: bool = False  # whether split transfers share out their bytes by what the paths can carry
    # If ops repeat, `rows` holds a `RepeatedColumn` for each array, and this has the stored row of each distinct op.
    stored_rows: Array | None = None

    def expanded(self) -> "Plan":
        """The plan with plain arrays."""
        if self.stored_rows is None:
            return self
        check_room_to_expand(self.after.rows)
        rows = {name: np.asarray(column) for name, column in self.rows.items()}
        return self._replace(rows=rows, after=self.awaited, stored_rows=None)

    @property
    def awaited(self) -> Ragged:
        """`after`, listed for every row."""
        return self.after if isinstance(self.after, Ragged) else self.after.block(slice(0, self.after.rows))

    def engine_fabric(self, sharing: SharingModel) -> Fabric:
        """The fabric with the bandwidths and resources that flows share."""
        fabric = sharing.transport.usable(self.fabric)
        return self.pools.applied_to(fabric) if self.pools else fabric

    def values(self, name: str, rows: Array | slice) -> Array:
        """A column at some rows. Where it is absent, its default as a 0-D array."""
        return self.rows[name][rows] if name in self.rows else np.array(PLAN_COLUMNS[name].default)

    def op_ids(self, rows: Array) -> Array:
        return self.rows["op_id"][rows] if "op_id" in self.rows else rows


class Timings(NamedTuple):
    """What an engine finds out, by row. Times are picoseconds.

    It holds nothing that follows from the rest, and 0 stands for the usual case, because pages of zeros that
    are never written take neither memory nor time.
    """

    finish: Array  # when the ops after it may go, which under `ack` is later than its last byte
    queued: Array  # from being admitted to starting
    after: Array  # the row that made it ready, plus 1
    blocked_by: Array  # the row it queued behind, plus 1
    bottleneck: Array  # a link, or NONE
    route: Array
    load: Array  # by resource: the bytes put on it
    routes: Ragged | None = None  # in place of the plan's, if the engine has made routes of its own
    sent: Array | None = None  # by a part that is `balanced`: the bytes that it came to put on its links
    # These are for runs in which links change. A row that was cut has the timings of its last attempt.
    stalled: Array | None = None  # the time that it spent at a dead link
    replanned: dict[str, Array] | None = None  # in place of those columns of the plan
    cuts: list[Cut] | None = None  # each row's in order of time


Routed = tuple[Plan, Assignment | None]  # with the candidates, if transfers are still to be split over them


def make_plan(work: Workload, strategy: Strategy, sharing: SharingModel, seed: int, is_whole: bool = True) -> Plan:
    """Route every transfer, and work out whatever else depends on the graph and the model of this run.

    Links are pooled only if the workload `is_whole`, so that nothing else will be sent beside it.
    """
    fabric, changes = work.fabric, link_changes(work.fabric)
    changing = changes.link[(changes.time > 0) | (changes.factor == 0)]
    if len(changes.link):
        check_events(sharing)
        if (lasting_factors(fabric) < 1).any():
            work = work.on_fabric(_as_it_starts(fabric))
    may_repeat = is_whole and strategy.oblivious and not sharing.router and not len(changes.link)
    found = _routed_once_each(work, strategy, sharing, seed) if may_repeat else None
    plan, to_split = found or _routed(work.expanded(), strategy, sharing, seed)
    if "choices" in plan.rows:
        plan = plan.expanded()
    if to_split:
        # Parts that are planned again during the run need rows and links of their own.
        is_fixed = not len(changing) or (to_split.use != "balance" and reroute_delay(work.fabric) is None)
        plan = _split(plan, to_split, sharing, is_whole and is_fixed, changing)
    return plan._replace(fabric=fabric)


@per_fabric
def _as_it_starts(fabric: Fabric) -> Fabric:
    return SurvivingFabric(fabric, lasting_factors(fabric))


def _routed_once_each(work: Workload, strategy: Strategy, sharing: SharingModel, seed: int) -> Routed | None:
    """`_routed`, with one row for all the copies of an op that fare alike. None if each op needs a row of its own."""
    if work.repeats is None:
        return None
    stored_rows, source = distinct_ops(work, work.repeats, strategy.draws)
    plan, to_split = _routed(work.stored(stored_rows), strategy, sharing, seed)
    if plan.next_hops:
        return None
    rows: dict[str, Any] = {name: RepeatedColumn(column, source) for name, column in plan.rows.items()}
    _check_total_bytes(rows, int(plan.rows["amount"].max(initial=0)))
    return plan._replace(rows=rows, after=work.compact_after, stored_rows=stored_rows), to_split


def _routed(work: Workload, strategy: Strategy, sharing: SharingModel, seed: int) -> Routed:
    rows = work.columns
    moves = rows["kind"] == TRANSFER
    _check_ops(work, sharing, moves)
    to_route = moves & (rows["src"] != rows["dst"])
    if strategy.routes_loopbacks:
        to_route[_loopbacks(work)] = True
    if "path" in rows:
        to_route &= rows["path"] == NONE
    if not to_route.any():
        none = np.empty(0, np.int32)
        return _with_transport(_with_other_routes(work, none, none, Ragged.from_lists([])), sharing), None

    routed = slice(None) if to_route.all() else np.flatnonzero(to_route).astype(np.int32)  # a slice spares copies
    src, dst, size = (rows[name][routed] for name in ("src", "dst", "amount"))
    ids, channels = np.broadcast_to(np.int32(0), len(src)), {}
    if strategy.draws:
        channels["channel"] = channel = work.column("channel").copy()
        channel[routed] = numbered_channels(rows["step"][routed], src, dst, channel[routed])
        ids = flow_ids(src, dst, channel[routed])
    demand = Demand(ids, src, dst, size, seed, work, sharing.router is not None)
    assignment = strategy.assign(work.fabric, demand)
    paths, first, _ = assignment.candidates
    if first is None or assignment.use == "hash":
        plan = _with_other_routes(work, hash_paths(assignment, demand), routed, paths)
    else:
        plan = _with_other_routes(work, first[assignment.group].astype(np.int32), routed, paths)
        plan.rows["choices"] = np.ones(len(work), np.int32)
        plan.rows["choices"][routed] = np.diff(first)[assignment.group]
    plan = plan._replace(rows=plan.rows | channels, notes=assignment.notes, seeded=assignment.seeded)
    plan = _with_transport(plan, sharing)
    if sharing.router:
        plan = _with_classes(plan, assignment, strategy, sharing.router.vcs)
    if "choices" in plan.rows and assignment.use != "adapt":
        return plan, assignment
    return _with_next_hops(plan, assignment, demand, routed, sharing), None


def _check_total_bytes(rows: dict[str, Array], largest: int) -> None:
    if largest * len(rows["amount"]) > MAX_BYTES and rows["amount"][rows["kind"] == TRANSFER].sum(dtype=float) > 2**63:
        raise LimitError("the workload moves more than the limit of 2^63 bytes in all")


def _check_ops(work: Workload, sharing: SharingModel, moves: Array) -> None:
    rows, amount = work.columns, work.column("amount")
    _check_alive(work.fabric, rows["kind"], rows["src"], rows["dst"])
    _check_total_bytes(rows, int(amount.max(initial=0)))
    if sharing.router:
        sharing.router.check_packets(amount[moves])
    check_service(sharing, rows.get("weight", 1), rows.get("priority", 0))


def _check_alive(fabric: Fabric, kind: Array, src: Array, dst: Array) -> None:
    if not fabric.alive.all():
        used = np.concatenate([src[kind != WAIT], dst[kind == TRANSFER]])
        if len(dead := used[~fabric.alive[used]]):
            raise InputError(f"the workload uses node {fabric.names[dead[0]]}, which is dead")


def _loopbacks(work: Workload) -> Array:
    """The transfers from a node to itself that go by way of its router. Without a router they take no link."""
    rows = work.columns
    if "loopback" not in rows:
        return np.empty(0, np.intp)
    ops = np.flatnonzero(rows["loopback"] & (rows["kind"] == TRANSFER) & (rows["src"] == rows["dst"]))
    return ops[injection_links(work.fabric)[rows["src"][ops]] >= 0]


def _with_other_routes(work: Workload, chosen: Array, routed: Array | slice, paths: Ragged) -> Plan:
    """The plan in which the `routed` ops take their `chosen` paths, and the rest one that no policy chooses."""
    rows = work.columns
    if isinstance(routed, slice) and len(chosen):
        return Plan(work.fabric, rows | {"route": chosen}, work.after, paths)
    with context("a fixed path"):  # `transit` was checked when it was given; builders may forward on purpose
        fixed = work.fabric.links_along(Ragged.from_lists(list(work.paths)), transit=False)
    route = np.full(len(work), paths.rows + fixed.rows, np.int32)
    others = [fixed, Ragged.from_lists([[]])]
    if len(loopbacks := _loopbacks(work)):
        nodes, which = np.unique(rows["src"][loopbacks], return_inverse=True)
        route[loopbacks] += 1 + which
        others.append(loopback_paths(work.fabric, nodes))
    route[routed] = chosen
    if "path" in rows:
        pinned = (rows["path"] != NONE) & (rows["src"] != rows["dst"])
        route[pinned] = paths.rows + rows["path"][pinned]
    return Plan(work.fabric, rows | {"route": route}, work.after, stack_rows([paths, *others]))


def _with_transport(plan: Plan, sharing: SharingModel) -> Plan:
    """With the transfers' packets, and the latency of those that are folded."""
    plan.rows.update(sharing.transport.packet_columns(plan.rows["amount"], plan.values("latency_rounds", slice(None))))
    if "latency_rounds" in plan.rows:
        plan.rows["extra_latency"] = extra_latencies(plan.fabric, plan.rows, plan.routes, sharing)
    return plan


def _split(plan: Plan, assignment: Assignment, sharing: SharingModel, may_pool: bool, changing: Array) -> Plan:
    """A row for each part or, where flows share bandwidth, for each set of parts that must fare alike."""
    rows, shares = plan.rows, assignment.candidates.weights
    if may_pool and sharing.shares_bandwidth and (found := pooled(plan.fabric, plan.routes, rows, shares, changing)):
        routes, rows["choices"], shares, pools = found
        plan = plan._replace(routes=routes, pools=pools)
    rows, after = split_over_paths(rows, plan.awaited, shares, sharing.shares_bandwidth)
    if assignment.use == "balance" and "share" in rows:
        rows["balanced"] = (rows["share"] < 1).astype(np.int8)
    return plan._replace(rows=rows, after=after, balances=assignment.use == "balance")


def _with_next_hops(
    plan: Plan, assignment: Assignment, demand: Demand, routed: Array | slice, sharing: SharingModel
) -> Plan:
    """Leave the routes to the engine, unless its choices would be those that were drawn already."""
    table, rows = assignment.next_hops, plan.rows
    if table is None or not (table.follows_load or sharing.router):
        return plan
    rows["first_state"], rows["draw"] = (PLAN_COLUMNS[name].filled(plan.after.rows) for name in ("first_state", "draw"))
    rows["first_state"][routed] = np.where(demand.size > 0, assignment.first_state, NONE)  # type: ignore[arg-type]
    rows["draw"][routed] = first_draws(demand.flow_id, demand.seed)
    if not sharing.routes_hop_by_hop:  # with this column, the engines keep count of backlogs
        rows["choices"] = np.ones(plan.after.rows, np.int32)
    packet = sharing.router and sharing.router.packet
    if packet and len(long := np.flatnonzero((rows["first_state"] != NONE) & (rows["amount"] > packet))):
        # Each packet finds a way of its own, and the trace has one route to a row.
        rows, after = split_into_packets(rows, plan.awaited, long, packet)
        later = rows["part"] > 0
        rows["draw"][later] = first_draws((rows["draw"][later].astype(np.int64) << 31) + rows["part"][later], 0)
        rows["first_state"][rows["part"] == NONE] = NONE
        plan = plan._replace(rows=rows, after=after)
    return plan._replace(next_hops=table)


def _with_classes(plan: Plan, assignment: Assignment, strategy: Strategy, vcs: int) -> Plan:
    """Give the policy's routes their classes. The routes that follow them, such as fixed paths, take any channel."""
    paths, table = assignment.candidates.paths, assignment.next_hops
    classes = table.classes if table else assignment.classes or nested_classes(plan.fabric, paths)
    if classes.needed > vcs:
        raise InputError(
            f"routing {strategy.name} needs {classes.needed} virtual channels on this fabric, one for each of its "
            f"classes{_first_past(plan, assignment, classes, vcs)}, and `vcs` is {vcs}; raise `vcs`"
        )
    if table:
        return plan
    others = np.full(len(plan.routes.values) - len(paths.values), ANY, np.int32)
    return plan._replace(classes=classes._replace(of_hop=np.append(classes.of_hop, others)))


def _first_past(plan: Plan, assignment: Assignment, classes: HopClasses, vcs: int) -> str:
    """For a message: where a packet would take a class that has no channel."""
    fabric, paths, table = plan.fabric, assignment.candidates.paths, assignment.next_hops
    hop = int(classes.of_hop.argmax())
    if classes.of_hop[hop] < vcs:
        return ""
    if table:
        link, last = table.options.values[hop], table.last_link(hop)
    else:
        link, last = paths.values[hop], paths.row(paths.owners[hop])[-1]
    node, dst = fabric.names[fabric.link_src[link]], fabric.names[fabric.link_dst[last]]
    return f" (at {node}, a packet for {dst} takes class {classes.of_hop[hop]})"
