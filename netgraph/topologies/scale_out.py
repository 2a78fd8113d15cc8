"""The network between servers: one switch, or a folded Clos of two or three tiers.

Fat tree: Al-Fares, Loukissas and Vahdat, SIGCOMM 2008. Rail-optimised and rail-only: Wang, Ghobadi,
Shakeri, Zhang and Hasani, "Rail-only", Hot Interconnects 2024.

Every uplink of a switch leads to a different switch of the next tier. A real cluster packs several of
these small switches into one chassis, with the same ports and cables. Folding those cables into lanes
would pool their capacity, and so hide the collisions that hashing causes. Planes are sprayed
packet by packet, which does pool it. So there a pod has one spine, and a flow has one path in each plane.
Either way, `chassis` records the physical switches, for faults.
"""

import math
from dataclasses import dataclass

import networkx as nx

from netgraph.errors import InputError
from netgraph.text import counted
from netgraph.topologies.builder import connect

FABRICS = ("switch", "fat_tree", "rail", "rail_only")


@dataclass(frozen=True)
class Clos:
    """The figures that size the switches."""

    radix: int
    nics_per_leaf: int | None
    oversubscription: float
    bandwidth: float  # of a port
    latency: float  # of a link between switches
    pooled: bool  # whether parallel switches are one, with a lane for each cable

    def ports_per_leaf(self) -> int:
        down = self.radix * self.oversubscription / (self.oversubscription + 1)
        return self.nics_per_leaf or max(1, int(down + 1e-9))


def add_switches(graph: nx.DiGraph, fabric: str, servers: int, rails: int, clos: Clos, prefix: str) -> list[list[str]]:
    """Build the fabric, and return for each server the switch that each of its `rails` ports plugs into."""
    if fabric == "switch":
        return [_tier(graph, [f"{prefix}switch"], 1) * rails] * servers
    size = clos.ports_per_leaf()
    if fabric == "fat_tree":
        if clos.nics_per_leaf is None:  # whole servers under each leaf, and two leaves at least
            size = min(size // rails, math.ceil(servers / 2)) * rails or size
        size = min(size, servers * rails)
        leaves = _tier(graph, [f"{prefix}leaf{n}" for n in range(math.ceil(servers * rails / size))], 1)
        _add_spines(graph, leaves, size, clos, prefix)
        return [[leaves[(server * rails + rail) // size] for rail in range(rails)] for server in range(servers)]
    if fabric == "rail_only" and clos.nics_per_leaf is None and servers <= clos.radix:
        size = servers  # with no uplinks, every port can face a server
    size = min(size, servers)
    leaves = _tier(graph, [f"{prefix}leaf{n}" for n in range(math.ceil(servers / size) * rails)], 1)
    if fabric == "rail":
        _add_spines(graph, leaves, size, clos, prefix)
    else:
        for rail in range(rails):
            _add_spines(graph, leaves[rail::rails], size, clos, f"{prefix}rail{rail}_")
    return [leaves[server // size * rails :][:rails] for server in range(servers)]


def _tier(graph: nx.DiGraph, names: list[str], tier: int) -> list[str]:
    graph.add_nodes_from(names, kind="switch", tier=tier)
    return names


def _add_spines(graph: nx.DiGraph, leaves: list[str], down: int, clos: Clos, prefix: str) -> None:
    """Put spines over leaves of `down` host ports, and cores over those if one spine cannot reach every leaf."""
    if len(leaves) == 1:
        return
    up = max(1, int(down / clos.oversubscription + 1e-9))
    if clos.nics_per_leaf and down + up > clos.radix:
        raise InputError(
            f"a leaf with {counted(down, 'port')} down and {up} up needs a radix of {down + up}, not {clos.radix}; "
            "raise `radix` or lower `nics_per_leaf`"
        )
    # Where the ports do not divide, the uplinks' bandwidth makes the ratio exact.
    uplink = {"bandwidth": clos.bandwidth * down / (up * clos.oversubscription), "latency": clos.latency}
    pod_size = len(leaves) if len(leaves) <= clos.radix else clos.radix // 2
    pods = math.ceil(len(leaves) / pod_size)
    if pods > clos.radix:
        raise InputError(
            f"three tiers of radix {clos.radix} join at most {clos.radix * pod_size:,} leaves, "
            f"but this cluster has {len(leaves):,}; raise `radix`"
        )
    graph.graph["routing"] = "ecmp"
    # The spines of a pod and the cores of a spine, and the cables that each link to one of them stands for.
    width, height = (1, 1) if clos.pooled else (up, pod_size)
    spine_lanes, core_lanes = up // width, up * pod_size // (width * height)
    spines = _tier(graph, [f"{prefix}spine{n}" for n in range(pods * width)], 2)
    ports = pod_size if pods == 1 else 2 * pod_size  # of each of a pod's `up` spines
    _pack(graph, spines, f"{prefix}spine_chassis", pods * math.ceil(up / (clos.radix // ports)))
    attributes = uplink | {"link_class": "leaf_spine"}
    for n, leaf in enumerate(leaves):
        for spine in spines[n // pod_size * width :][:width]:
            connect(graph, leaf, spine, attributes, spine_lanes)
    if pods > 1:
        cores = _tier(graph, [f"{prefix}core{n}" for n in range(width * height)], 3)
        _pack(graph, cores, f"{prefix}core_chassis", math.ceil(up * pod_size / (clos.radix // pods)))
        attributes = uplink | {"link_class": "spine_core"}
        for n, spine in enumerate(spines):
            for core in cores[n % width * height :][:height]:
                connect(graph, spine, core, attributes, core_lanes)


def _pack(graph: nx.DiGraph, nodes: list[str], name: str, count: int) -> None:
    """Deal `count` physical switches evenly among the nodes: a run of nodes to each, or a run of them to each node."""
    for n, node in enumerate(nodes):
        first, end = n * count // len(nodes), (n + 1) * count // len(nodes)
        graph.nodes[node]["chassis"] = ",".join(f"{name}{number}" for number in range(first, max(end, first + 1)))
