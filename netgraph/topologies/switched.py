"""Fabrics of switches, with hosts at their edge. A switch's `tier` counts from 1, next to the hosts.

The references point to the papers that introduced each fabric. The graphs are tested against counting formulas.
"""

import itertools
import math
import random
from collections import Counter
from collections.abc import Sequence
from typing import Any

import networkx as nx

from netgraph.errors import InputError, check_count
from netgraph.limits import MAX_LANES
from netgraph.text import counted
from netgraph.topologies.builder import DEFAULT_BANDWIDTH, TOPOLOGIES, connect, link, new_graph
from netgraph.topologies.grids import check_shape, coords_of, lines_along
from netgraph.units import Quantity, to_ratio


@TOPOLOGIES.register
def star(n: int, bandwidth: Quantity = DEFAULT_BANDWIDTH, latency: Quantity = 0) -> nx.DiGraph:
    """`n` compute nodes, each with a link both ways to one switch.

    Parameters
    ----------
    n : int
        The number of compute nodes.
    bandwidth, latency : float or str
        Of each link and direction: bytes per second and seconds, or text with a unit.

    Examples
    --------
    >>> nx.shortest_path(ng.topologies.star(4), 0, 3)
    [0, 'switch', 3]
    """
    n = check_count("n", n)
    graph = new_graph("star", 2 * n)
    _add_hosts(graph, ["switch"], n, link(bandwidth, latency, "host"))
    return graph


@TOPOLOGIES.register
def fat_tree(
    k: int = 4,
    bandwidth: Quantity = DEFAULT_BANDWIDTH,
    latency: Quantity = 0,
    *,
    tiers: int = 3,
    oversubscription: float | str = 1,
) -> nx.DiGraph:
    """A folded Clos of `k`-port switches.

    It has 2 (k/2)^tiers hosts, which is k^3/4 with three tiers, and (2 tiers - 1) (k/2)^(tiers - 1) switches.

    Parameters
    ----------
    k : int
        The ports of a switch; an even number.
    bandwidth, latency : float or str
        Of each link and direction: bytes per second and seconds, or text with a unit.
    tiers : int
        The levels of switches, 2 or more.
    oversubscription : float or str
        Such as 3 or "3:1". It multiplies the hosts on each edge switch.

    References
    ----------
    Al-Fares, Loukissas and Vahdat, SIGCOMM 2008.

    Examples
    --------
    16 hosts and 20 switches, with one path between two pods for each of the 4 core switches:

    >>> graph = ng.topologies.fat_tree(4)
    >>> len(graph), len(list(nx.all_shortest_paths(graph, 0, 15)))
    (36, 4)
    """
    k, tiers = check_count("k", k, 2), check_count("tiers", tiers, 2, most=16)
    if k % 2:
        raise InputError(f"k must be even, as half of a switch's ports face up and half down, not {k}")
    half = k // 2
    hosts = _whole(half * to_ratio(oversubscription), "the hosts on an edge switch, k / 2 x oversubscription,")
    top = half ** (tiers - 1)
    graph = new_graph("fat_tree", 4 * top * (hosts + half * (tiers - 1)), routing="ecmp")
    middle = ["agg"] if tiers == 3 else [f"agg{tier}_" for tier in range(2, tiers)]
    switches = [[f"{name}{i}" for i in range(2 * top)] for name in ("edge", *middle)]
    switches.append([f"core{i}" for i in range(top)])
    _add_hosts(graph, switches[0], hosts, link(bandwidth, latency, "host"))
    for tier, (lower, upper) in enumerate(itertools.pairwise(switches), 1):
        graph.add_nodes_from(upper, kind="switch", tier=tier + 1)
        attributes = link(bandwidth, latency, "uplink" if tier == 1 else "core")
        subtree = half ** (tier - 1)  # the switches at the head of one subtree
        for index, switch in enumerate(lower):
            first = 0 if upper is switches[-1] else index - index % (subtree * half)
            for port in range(half):
                connect(graph, switch, upper[first + index % subtree * half + port], attributes)
    return graph


@TOPOLOGIES.register
def leaf_spine(
    leaves: int = 4,
    spines: int | None = None,
    hosts_per_leaf: int | None = None,
    bandwidth: Quantity = DEFAULT_BANDWIDTH,
    latency: Quantity = 0,
    *,
    oversubscription: float | str | None = None,
    uplink_bandwidth: Quantity | None = None,
) -> nx.DiGraph:
    """Two tiers of switches, with every leaf linked to every spine.

    Parameters
    ----------
    leaves : int
        The number of leaf switches.
    spines, hosts_per_leaf : int, optional
        One follows from the other and `oversubscription`. If both are left out there are 4 spines.
    bandwidth, latency : float or str
        Of each link and direction: bytes per second and seconds, or text with a unit.
    oversubscription : float or str, optional
        A leaf's bandwidth down over its bandwidth up, such as 3 or "3:1". It settles whichever of `hosts_per_leaf`,
        `spines` and `uplink_bandwidth` is left out, in that order.
    uplink_bandwidth : float or str, optional
        Of a link between a leaf and a spine, in bytes per second; by default `bandwidth`.

    References
    ----------
    Clos, Bell System Technical Journal, 1953.

    Examples
    --------
    Two uplinks at 3:1 serve six hosts.

    >>> list(ng.topologies.leaf_spine(4, spines=2, oversubscription="3:1")["leaf0"])
    [0, 1, 2, 3, 4, 5, 'spine0', 'spine1']
    """
    leaves = check_count("leaves", leaves)
    host = link(bandwidth, latency, "host")
    uplink = link(bandwidth if uplink_bandwidth is None else uplink_bandwidth, latency, "uplink", "uplink_")
    ratio = 1.0 if oversubscription is None else to_ratio(oversubscription)
    hosts_per_spine = ratio * uplink["bandwidth"] / host["bandwidth"]
    if hosts_per_leaf is None:
        spines = check_count("spines", 4 if spines is None else spines)
        hosts_per_leaf = _whole(spines * hosts_per_spine, "hosts_per_leaf, for this oversubscription,")
    hosts = check_count("hosts_per_leaf", hosts_per_leaf)
    if spines is None:
        spines = _whole(hosts / hosts_per_spine, "spines, for this oversubscription,")
    spines = check_count("spines", spines)
    found = hosts * host["bandwidth"] / (spines * uplink["bandwidth"])
    if oversubscription is not None and not math.isclose(found, ratio):
        if uplink_bandwidth is not None:
            raise InputError(f"these leaves are oversubscribed {found:g}:1, not {ratio:g}:1; leave one figure out")
        uplink["bandwidth"], found = hosts * host["bandwidth"] / (spines * ratio), ratio
    graph = new_graph("leaf_spine", 2 * leaves * (hosts + spines), routing="ecmp", oversubscription=found)
    _add_hosts(graph, [f"leaf{leaf}" for leaf in range(leaves)], hosts, host)
    graph.add_nodes_from((f"spine{spine}" for spine in range(spines)), kind="switch", tier=2)
    for leaf, spine in itertools.product(range(leaves), range(spines)):
        connect(graph, f"leaf{leaf}", f"spine{spine}", uplink)
    return graph


@TOPOLOGIES.register
def dragonfly(
    switches_per_group: int = 4,
    hosts_per_switch: int = 2,
    global_links: int = 2,
    bandwidth: Quantity = DEFAULT_BANDWIDTH,
    latency: Quantity = 0,
    *,
    groups: int | None = None,
    global_bandwidth: Quantity | None = None,
    global_latency: Quantity | None = None,
) -> nx.DiGraph:
    """Fully connected groups of fully connected switches.

    With all its groups it has a p (a h + 1) ranks. Its default routing, `ecmp`, takes the fewest hops, so a path may
    cross two global links where that is as short as crossing one.

    Parameters
    ----------
    switches_per_group, hosts_per_switch, global_links : int
        The paper's a, p and h; `global_links` is per switch.
    bandwidth, latency : float or str
        Of each link and direction: bytes per second and seconds, or text with a unit.
    groups : int, optional
        By default a h + 1, with one link between each two. Fewer groups get a h // (groups - 1) links between each
        two, and any other ports stay free.
    global_bandwidth, global_latency : float or str, optional
        Of the links between groups; by default those of the others.

    References
    ----------
    Kim, Dally, Scott and Abts, ISCA 2008.

    Examples
    --------
    There are 4 x 2 + 1 groups, each of 4 switches and 8 hosts.

    >>> len(ng.topologies.dragonfly(4, 2, 2))
    108
    """
    size, hosts = check_count("switches_per_group", switches_per_group), _hosts(hosts_per_switch)
    ports = size * check_count("global_links", global_links)
    groups = ports + 1 if groups is None else check_count("groups", groups)
    if groups > ports + 1:
        raise InputError(
            f"a group has {counted(ports, 'global link')}, so there can be {ports + 1} groups at most, not {groups}"
        )
    graph = new_graph("dragonfly", groups * (size * (2 * hosts + size - 1) + ports), routing="ecmp")
    switches = [[f"switch{group}_{i}" for i in range(size)] for group in range(groups)]
    _add_hosts(graph, list(itertools.chain(*switches)), hosts, link(bandwidth, latency, "host"))
    local = link(bandwidth, latency, "local")
    for group, members in enumerate(switches):
        nx.set_node_attributes(graph, dict.fromkeys(members, group), "group")
        for a, b in itertools.combinations(members, 2):
            connect(graph, a, b, local)
    far = link(
        bandwidth if global_bandwidth is None else global_bandwidth,
        latency if global_latency is None else global_latency,
        "global",
        "global_",
    )

    def gateway(group: int, other: int, copy: int) -> str:
        """A group's ports lead to the other groups in turn, and each switch has the next h of them."""
        port = copy * (groups - 1) + (other if other < group else other - 1)
        return switches[group][port // (ports // size)]

    cables = Counter(
        (gateway(a, b, copy), gateway(b, a, copy))
        for a, b in itertools.combinations(range(groups), 2)
        for copy in range(ports // (groups - 1))
    )
    for (a, b), lanes in cables.items():
        connect(graph, a, b, far, lanes)
    return graph


@TOPOLOGIES.register
def hyperx(
    shape: Sequence[int] = (4, 4),
    bandwidth: Quantity = DEFAULT_BANDWIDTH,
    latency: Quantity = 0,
    *,
    hosts_per_switch: int = 1,
    lanes: int = 1,
) -> nx.DiGraph:
    """A grid of switches, each linked to all that differ from it in one coordinate.

    With one lane it is a flattened butterfly.

    Parameters
    ----------
    shape : sequence of int
        Switches along each axis; the paper's S.
    bandwidth, latency : float or str
        Of each link and direction: bytes per second and seconds, or text with a unit.
    hosts_per_switch : int
        The paper's T.
    lanes : int
        Of each link between switches; the paper's K.

    References
    ----------
    Ahn et al., SC 2009.

    Examples
    --------
    >>> list(ng.topologies.hyperx((3, 2))["switch0_0"])
    [0, 'switch1_0', 'switch2_0', 'switch0_1']
    """
    shape, hosts = check_shape("shape", shape), _hosts(hosts_per_switch)
    lanes = check_count("lanes", lanes, most=MAX_LANES)
    graph = new_graph("hyperx", math.prod(shape) * (2 * hosts + sum(shape) - len(shape)), routing="ecmp")
    coords = coords_of(shape)
    switches = ["switch" + "_".join(map(str, coord)) for coord in coords]
    _add_hosts(graph, switches, hosts, link(bandwidth, latency, "host"))
    nx.set_node_attributes(graph, dict(zip(switches, coords, strict=True)), "coord")
    for axis in range(len(shape)):
        attributes = link(bandwidth, latency, f"dim{axis}")
        for line in lines_along(shape, axis):
            for a, b in itertools.combinations(line, 2):
                connect(graph, switches[a], switches[b], attributes, lanes)
    return graph


@TOPOLOGIES.register
def jellyfish(
    switches: int = 16,
    degree: int = 4,
    bandwidth: Quantity = DEFAULT_BANDWIDTH,
    latency: Quantity = 0,
    *,
    hosts_per_switch: int = 1,
    seed: int = 0,
) -> nx.DiGraph:
    """Switches that each link to `degree` others at random.

    The fabric is always connected.

    Parameters
    ----------
    switches : int
        The number of switches, 3 or more.
    degree : int
        A switch's links to other switches, 2 or more. `switches` x `degree` must be even.
    bandwidth, latency : float or str
        Of each link and direction: bytes per second and seconds, or text with a unit.
    hosts_per_switch : int
        The compute nodes on each switch.
    seed : int
        Picks the graph.

    References
    ----------
    Singla, Hong, Popa and Godfrey, NSDI 2012.

    Examples
    --------
    >>> ng.topologies.jellyfish(10, degree=3, hosts_per_switch=2).out_degree("switch0")
    5
    """
    count, degree = check_count("switches", switches, 3), check_count("degree", degree, 2)
    hosts = _hosts(hosts_per_switch)
    if degree >= count:
        raise InputError(
            f"each of {count} switches can link to {counted(count - 1, 'other')} at most, not degree {degree}"
        )
    if count * degree % 2:
        raise InputError(f"a link has two ends, so switches x degree must be even, not {count} x {degree}")
    graph = new_graph("jellyfish", count * (2 * hosts + degree), routing="ecmp")
    _add_hosts(graph, [f"switch{i}" for i in range(count)], hosts, link(bandwidth, latency, "host"))
    attributes = link(bandwidth, latency, "fabric")
    for a, b in sorted(map(sorted, _connected_regular(count, degree, check_count("seed", seed, 0)).edges)):
        connect(graph, f"switch{a}", f"switch{b}", attributes)
    return graph


def _connected_regular(count: int, degree: int, seed: int) -> nx.Graph:
    rng = random.Random(seed)
    if degree == 2:  # most such graphs are disconnected, and the rest are cycles
        return nx.cycle_graph(rng.sample(range(count), count))
    while True:
        if 2 * degree > count:  # drawing a dense one takes far longer than drawing its complement
            drawn = nx.complement(nx.random_regular_graph(count - 1 - degree, count, rng))
        else:
            drawn = nx.random_regular_graph(degree, count, rng)
        if nx.is_connected(drawn):
            return drawn


def _add_hosts(graph: nx.DiGraph, switches: list[str], each: int, attributes: dict[str, Any]) -> None:
    hosts = range(len(switches) * each)
    graph.add_nodes_from(hosts, kind="compute")
    graph.add_nodes_from(switches, kind="switch", tier=1)
    for host in hosts:
        connect(graph, host, switches[host // each], attributes)


def _hosts(value: int) -> int:
    return check_count("hosts_per_switch", value)


def _whole(value: float, what: str) -> int:
    if not 0.5 < value < 2**53 or not math.isclose(value, round(value)):
        raise InputError(f"{what} would be {value:g}, which is not a whole number")
    return round(value)
