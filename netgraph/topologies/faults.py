"""Damage to a topology: links and nodes that are dead or slowed, named or drawn by seed."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import networkx as nx
import numpy as np

from netgraph.aliases import AsGiven, Nodes
from netgraph.arrays import Array
from netgraph.errors import check_count, check_flag, context, listed
from netgraph.topologies.chassis import chassis_of
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.failover import add_failover, without_failover
from netgraph.topologies.fault_specs import (
    LinkFault,
    chassis_notes,
    is_fraction_to_draw,
    node_factors,
    select_links,
    select_nodes,
)
from netgraph.topologies.islands import cut_off_ranks
from netgraph.topologies.layout import routers_of
from netgraph.topologies.normalize import derived_from
from netgraph.units import to_fraction

Faults: TypeAlias = AsGiven[Nodes | int | float | str | Mapping[str, Any] | None]  # named, or how many to draw

_GRID_ROUTINGS = ("xy", "yx")  # they need every link of a grid
_FAILOVER_NOTE = "GPUs that fail over through NVLink to a neighbour's NIC"


def with_faults(
    graph: nx.Graph,
    *,
    dead_links: Faults = None,
    dead_nodes: Faults = None,
    slow_links: Faults = None,
    slow_factor: float = 0.5,
    drop_cut_off: bool = False,
    seed: int = 0,
    slow_nodes: Faults = None,
    failover: bool = True,
) -> nx.DiGraph:
    """A copy of a graph with faults.

    Labels do not change: a dead node stays, with `dead=True` and no edges. Ranks outside the largest set that can all
    reach one another are cut off. The notes and `graph.graph["cut_off"]` name them. For the trace, a slowed edge gets
    a `slow_factor`, and `graph.graph["dead_links"]` names the ends of each edge that `dead_links` removed.

    Some topologies make several nodes of one physical switch, or one node of several. A fault of such a node gets a
    note that names its `chassis`.

    Parameters
    ----------
    graph : networkx.Graph
        Any topology.
    dead_links, dead_nodes, slow_links : list, int, float, str or mapping, optional
        A list of links or nodes; a count to draw; a fraction to draw (0.05 or "5%"); or `{count or fraction, ...}`
        to draw only links of one `link_class`, or nodes of one `kind` or `tier`. A link is `[a, b]` for both
        directions, or "a->b" for one. A whole physical switch is named by its nodes' `chassis`, such as
        "spine_chassis0", and drawn by `kind: chassis`.
    slow_factor : float
        The share of its bandwidth that a slowed link keeps, unless it has a `factor` of its own. Every edge that
        shares its resource is slowed too.
    drop_cut_off : bool
        Whether ranks that are cut off count as dead.
    seed : int
        Of the draws. With the same seed, a larger count includes the faults of a smaller one.
    slow_nodes : list, int, float, str or mapping, optional
        As `dead_nodes`, for nodes whose links are all slowed. Their computes are not. A draw, or `{node, factor}`,
        may have its own `factor`.
    failover : bool
        Whether a GPU that has lost the scale-out fabric uses a neighbour's NIC, through NVLink. If not, it is cut off.

    Notes
    -----
    With `planes`, `plane0_spine0` stands for all the spines of its pod. A dead `plane0_spine_chassis0` removes its
    share of each link's lanes, and a slowed one lowers their mean bandwidth.

    Failover works on any graph whose links have the classes `scale_up` and `scale_out`:

    - It picks the neighbour whose NIC has the most bandwidth for each GPU that uses it, and on a tie the next GPU.
    - A GPU that still has some of its planes uses those. On `rail_only`, GPUs forward anyway, so routing picks the
      neighbour.
    - To kill a NIC that several GPUs share, list the link of each.
    - The detour is one edge from the GPU to the neighbour's leaf, marked `borrowed_nic`, with the NIC's resource and
      the whole detour's latency. Most built-in policies replace it with the real links. `optimal`, a table or your own
      policy may use the edge itself, which loads the NIC but not NVLink.

    Examples
    --------
    >>> graph = ng.topologies.with_faults(ng.topologies.mesh([4], "10 GB/s"), dead_links=[[2, 3]], slow_links=["0->1"])
    >>> graph.graph["cut_off"], graph.edges[0, 1]["bandwidth"]
    ([3], 5000000000.0)

    Four leaves have 32 uplinks each, which fill two physical spines of 64 ports.

    >>> graph = ng.topologies.gpu_like(16, fabric="fat_tree")
    >>> damaged = ng.topologies.with_faults(graph, dead_nodes=["spine_chassis0"])
    >>> graph.out_degree("leaf0") - damaged.out_degree("leaf0")
    16
    """
    given = Fabric(graph)
    fabric = without_failover(given)  # further faults may strike the NICs that were borrowed
    # Each kind of fault has a random stream of its own, so that drawing more of one does not move the others.
    rngs = np.random.default_rng(check_count("seed", seed, 0)).spawn(4)
    with context("dead_nodes"):
        killed = select_nodes(fabric, dead_nodes, rngs[0])
    with context("dead_links"):
        cut = list(select_links(fabric, dead_links, rngs[1]))
    remaining = node_factors(fabric, killed)
    gone = (remaining[fabric.link_src] == 0) | (remaining[fabric.link_dst] == 0)
    gone[[link for fault in cut for link in fault.links]] = True
    with context("slow_links"):
        factor = to_fraction(slow_factor, "slow_factor")
        slowed_links = list(select_links(fabric, slow_links, rngs[2], factor, gone))
    with context("slow_nodes"):
        slowed_nodes = select_nodes(fabric, slow_nodes, rngs[3], factor, killed)
    drop, failover = check_flag("drop_cut_off", drop_cut_off), check_flag("failover", failover)

    damaged, dead_chassis = fabric.graph.copy(), {fault.name for fault in killed if fault.is_chassis}
    _slow_down(damaged, fabric, slowed_links, node_factors(fabric, slowed_nodes, dead_chassis))
    _shrink_pools(damaged, fabric, remaining, dead_chassis)
    remember_routers(damaged, fabric)
    damaged.remove_edges_from(fabric.edge(link) for link in np.flatnonzero(gone).tolist())
    kill_nodes(damaged, [fabric.labels[node] for node in np.flatnonzero(remaining == 0).tolist()])
    if cut:
        ends = [[*map(str, fabric.edge(link))] for fault in cut for link in fault.links]
        damaged.graph["dead_links"] = [*damaged.graph.get("dead_links", []), *ends]
    if gone.any():
        allow_detours(damaged)

    found = {
        "Dead nodes": [fault.name for fault in killed],
        "Dead links": [fault.name for fault in cut],
        "Slowed nodes": [f"{fault.name} to {fault.factor * 100:g}%" for fault in slowed_nodes],
        "Slowed links": [f"{fault.name} to {fault.factor * 100:g}%" for fault in slowed_links],
    }
    notes = [f"{what} ({len(names)}): {listed(names)}." for what, names in found.items() if names]
    notes += [
        f"`{key}` is too small a fraction to round to one, so it has no effect. Give a count."
        for key, spec, chosen in (
            ("dead_nodes", dead_nodes, killed),
            ("dead_links", dead_links, cut),
            ("slow_nodes", slow_nodes, slowed_nodes),
            ("slow_links", slow_links, slowed_links),
        )
        if not chosen and is_fraction_to_draw(spec)
    ]
    notes += chassis_notes(fabric, [*killed, *slowed_nodes]) + _shared_nic_notes(fabric, cut, gone)
    if gone.any() or drop or fabric is not given:
        notes += _settle_cut_off(damaged, given.graph, failover, drop)
    if notes or fabric is not given:
        earlier = [note for note in damaged.graph.get("notes", []) if not str(note).startswith(_FAILOVER_NOTE)]
        damaged.graph["notes"] = [*earlier, *notes]
    return damaged


def dead_links_of(fabric: Fabric) -> Array:
    """The node ids of the directed links that `dead_links` removed and nobody has put back, as [link, end]."""
    names = {name: node for node, name in enumerate(fabric.names)} if "dead_links" in fabric.graph.graph else {}
    found = [[names.get(end, -1) for end in ends] for ends in fabric.graph.graph.get("dead_links", [])]
    ends = np.array([ends for ends in found if min(ends) >= 0], np.int32).reshape(-1, 2)
    return ends[fabric.links_between(ends[:, 0], ends[:, 1]) < 0]


def remember_routers(graph: nx.DiGraph, fabric: Fabric) -> None:
    """Give the ranks of a concentrated grid their `router`, so that one keeps its place without its link."""
    if (router := routers_of(fabric)) is not None:
        homes = {fabric.labels[rank]: fabric.labels[router[rank]] for rank in np.flatnonzero(router >= 0).tolist()}
        nx.set_node_attributes(graph, homes, "router")


def allow_detours(graph: nx.DiGraph) -> None:
    """Give the graph's own routing a fallback, if it needs every link."""
    if graph.graph.get("routing") in _GRID_ROUTINGS:
        graph.graph["routing"] = {"kind": graph.graph["routing"], "fallback": "shortest"}


def _slow_down(graph: nx.DiGraph, fabric: Fabric, links: list[LinkFault], by_node: Array) -> None:
    factors = np.ones(len(fabric.resource_link))
    np.minimum.at(factors, fabric.resource, np.minimum(by_node[fabric.link_src], by_node[fabric.link_dst]))
    for fault in links:
        np.minimum.at(factors, fabric.resource[fault.links], fault.factor)
    for link in np.flatnonzero(factors[fabric.resource] < 1).tolist():
        edge, factor = graph.edges[fabric.edge(link)], float(factors[fabric.resource[link]])
        edge.update(derived_from(edge, {"bandwidth": float(fabric.bandwidth[link]) * factor}))
        edge["slow_factor"] = edge.get("slow_factor", 1) * factor


def _shrink_pools(graph: nx.DiGraph, fabric: Fabric, remaining: Array, dead_chassis: set[str]) -> None:
    """Take the dead switches' lanes from the nodes that pool them with live ones."""
    share = remaining[fabric.link_src] * remaining[fabric.link_dst]
    for link in np.flatnonzero((share > 0) & (share < 1)).tolist():
        graph.edges[fabric.edge(link)]["lanes"] = max(1, round(float(fabric.lanes[link] * share[link])))
    for node in np.flatnonzero((remaining > 0) & (remaining < 1)).tolist():
        live = [name for name in chassis_of(fabric, node) if name not in dead_chassis]
        graph.nodes[fabric.labels[node]]["chassis"] = ",".join(live)


def kill_nodes(graph: nx.DiGraph, nodes: list[Hashable]) -> None:
    graph.remove_edges_from([*graph.in_edges(nodes), *graph.out_edges(nodes)])
    nx.set_node_attributes(graph, dict.fromkeys(nodes, True), "dead")


def _shared_nic_notes(fabric: Fabric, cut: list[LinkFault], gone: Array) -> list[str]:
    """A note if some dead link is only one GPU's way to a NIC that others go on using."""
    nics = [link for fault in cut for link in fault.links if fabric.link_class[link] == "scale_out"]
    kept = np.flatnonzero(np.isin(fabric.resource, fabric.resource[nics]) & ~gone)
    if not len(kept):
        return []
    gpus = np.unique(np.minimum(fabric.link_src[kept], fabric.link_dst[kept]))  # ranks have the lowest ids
    names = listed(fabric.names[gpu] for gpu in gpus)
    return [f"Some dead links lead to NICs that other GPUs ({names}) still use. To kill a NIC, list their links too."]


def _settle_cut_off(damaged: nx.DiGraph, whole: nx.DiGraph, failover: bool, drop: bool) -> list[str]:
    """Fail over the ranks that are cut off, and name or drop those that cannot. Returns the notes."""
    notes, cut_off = [], cut_off_ranks(damaged, whole)
    if cut_off and failover and (lenders := add_failover(damaged)):
        pairs = listed(f"{gpu} to that of {lender}" for gpu, lender in lenders.items())
        notes.append(f"{_FAILOVER_NOTE} ({len(lenders)}): {pairs}. `failover: false` under `faults` cuts them off.")
        damaged.graph.pop("cut_off", None)
        cut_off = cut_off_ranks(damaged, whole)
    if cut_off:
        damaged.graph["cut_off"] = cut_off
        outcome = "They are dropped." if drop else "Set `drop_cut_off: true` under `faults` to leave them out."
        notes.append(f"Ranks cut off from the rest ({len(cut_off)}): {listed(cut_off, 32)}. {outcome}")
        if drop:
            kill_nodes(damaged, cut_off)
    return notes
