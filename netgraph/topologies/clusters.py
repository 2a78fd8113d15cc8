"""Servers of GPUs."""

from itertools import combinations
from typing import Any

import networkx as nx

from netgraph.errors import InputError, check_choice, check_count
from netgraph.files import PathLike
from netgraph.hardware.gpus import GPUS, TRANSPORTS, check_name, check_nvls
from netgraph.hardware.profiles import read_profile
from netgraph.text import counted
from netgraph.topologies.builder import TOPOLOGIES, add_memory, collector_paused, connect, link, new_graph
from netgraph.topologies.copies import own_resource
from netgraph.topologies.scale_out import FABRICS, Clos, add_switches
from netgraph.units import Quantity, to_bytes, to_rate, to_ratio, to_seconds

MAX_PLANES = 8


@TOPOLOGIES.register
@collector_paused()
def gpu_like(
    nodes: int = 1,
    gpus_per_node: int = 8,
    bandwidth: Quantity | None = None,
    latency: Quantity | None = None,
    *,
    gpu: str | None = None,
    nics_per_node: int | None = None,
    nic_bandwidth: Quantity | None = None,
    nic_latency: Quantity = "1 us",
    transport: str | None = None,
    nvls: bool | str | None = None,
    profile: PathLike | None = None,
    fabric: str = "switch",
    oversubscription: float | str = 1,
    radix: int = 64,
    nics_per_leaf: int | None = None,
    uplink_latency: Quantity = "0.3 us",
    memory_bandwidth: Quantity | None = None,
    memory_latency: Quantity = 0,
    memory_capacity: Quantity | None = None,
    planes: int = 1,
    gpus_per_host: int | None = None,
) -> nx.DiGraph:
    """Servers of GPUs. Each GPU has a link to its server's NVSwitch and one to the scale-out fabric.

    Parameters
    ----------
    nodes : int
        The number of servers. A server is one NVLink domain, even if that spans the hosts of a rack.
    gpus_per_node : int
        The GPUs in each server. Up to four GH200s have no NVSwitch, and divide `bandwidth` among their peers.
    bandwidth, latency : float or str, optional
        Of a GPU's link to its NVSwitch, per direction: bytes per second and seconds, or text with a unit. By default
        the GPU's NVLink and 0.25 us or, without `gpu`, 450 GB/s and 0.5 us.
    gpu : {"A100", "H100", "H200", "H800", "H20", "GH200", "B200", "GB200", "B300", "GB300"}, optional
        Sets the compute rates, the defaults of `bandwidth` and `nic_bandwidth`, and `fair` sharing.
    nics_per_node : int, optional
        By default one for each GPU. Neighbours share a NIC if there are fewer, and a GPU's NICs are bonded into
        one link if there are more.
    nic_bandwidth, nic_latency : float or str
        Of one NIC's link, in bytes per second and seconds. Without `gpu` the bandwidth is 400 Gb/s by default.
    transport : {"infiniband", "roce", "efa", "tcpxo", "slingshot"}, optional
        Only the `nccl` and `deepep` algorithms read it; `infiniband` by default.
    nvls : bool or "auto", optional
        Whether the `nccl` algorithm reduces in the NVSwitch; `auto` by default.
    profile : str or path, optional
        A file from `netgraph calibrate`, with constants for `nccl`. It also supplies the defaults of `gpu`, the
        NICs, `transport` and `nvls`.
    fabric : {"switch", "fat_tree", "rail", "rail_only"}
        One switch; leaves that hold whole servers; leaves that each hold the same NIC of many servers; or such
        rails with nothing between them, so that GPUs forward.
    oversubscription : float or str
        A leaf's bandwidth down over its bandwidth up, such as 3 or "3:1". Where the ports do not divide in that ratio,
        the uplinks' bandwidth is adjusted to make it exact.
    radix : int
        The ports of a switch.
    nics_per_leaf : int, optional
        A leaf's ports that face servers; by default as many as `radix` and `oversubscription` allow.
    uplink_latency : float or str
        Seconds, of a link between switches.
    memory_bandwidth, memory_latency, memory_capacity : float or str, optional
        Bytes per second, seconds and bytes. The bandwidth gives each GPU a memory of its own.
    planes : int
        Splits each NIC into this many (up to 8) slower ports, each on a separate copy of the `fabric`. With several,
        the default routing is `spray`, so that a transfer uses them all.
    gpus_per_host : int, optional
        For a server that spans hosts, such as 4 in an NVL72 rack. A rail is then the same NIC of every host.

    Notes
    -----
    GPUs are labelled from 0, and have a `server` and a `rail`. NVSwitches are `nvswitch0` and so on. Scale-out switches
    are `switch`, or `leaf0`, `spine0` and `core0`, with a `tier` of 1, 2 and 3. Under `rail_only`, spines and cores
    start with their rail, as in `rail0_spine0`. With planes, all start with their plane, as in `plane0_leaf0`. A
    `link_class` is `scale_up`, `scale_out`, `leaf_spine` or `spine_core`.

    In counts of switch ports, a NIC takes one and an uplink two. Bonded NICs count as one, and their uplinks are bonded
    in the same way.

    Examples
    --------
    GPU 9 is the second of the second server, so it is on the second rail.

    >>> list(ng.topologies.gpu_like(2, 8, fabric="rail")[9])
    ['nvswitch1', 'leaf1']
    """
    nodes, gpus_per_node = check_count("nodes", nodes), check_count("gpus_per_node", gpus_per_node)
    machine: dict[str, Any] = {
        "gpu": gpu,
        "transport": transport,
        "nics_per_node": nics_per_node,
        "nic_bandwidth": nic_bandwidth,
        "nvls": nvls,
    }
    calibrated = {} if profile is None else _apply_profile(profile, machine)
    gpu, transport, nics_per_node, nic_bandwidth, nvls = machine.values()
    least_nics = 1 if nodes > 1 else 0
    nics = gpus_per_node if nics_per_node is None else check_count("nics_per_node", nics_per_node, least_nics)
    planes = check_count("planes", planes, most=MAX_PLANES)
    fabric = check_choice("fabric", fabric, FABRICS)
    gpu = None if gpu is None else check_name("gpu", gpu, GPUS)
    sheet = GPUS[gpu or "H100"]
    if latency is None:
        latency = "0.25 us" if gpu else "0.5 us"
    scale_up = link(sheet.nvlink_bandwidth if bandwidth is None else bandwidth, latency, "scale_up")
    scale_out = link(sheet.nic_bandwidth if nic_bandwidth is None else nic_bandwidth, nic_latency, "scale_out", "nic_")
    nic_rate = scale_out["bandwidth"]
    scale_out["bandwidth"] *= max(1, nics / gpus_per_node) / planes
    clos = Clos(
        check_count("radix", radix, 2),
        None if nics_per_leaf is None else check_count("nics_per_leaf", nics_per_leaf),
        to_ratio(oversubscription),
        scale_out["bandwidth"],
        to_seconds(uplink_latency, "uplink_latency"),
        pooled=planes > 1,
    )
    if fabric == "switch" and (clos.oversubscription > 1 or clos.nics_per_leaf):
        raise InputError("one switch has no leaves to size or oversubscribe; set `fabric` to fat_tree or rail")

    gpus = range(nodes * gpus_per_node)
    graph = new_graph("gpu_like", 10 * nodes * gpus_per_node * planes, gpus_per_node=gpus_per_node, fabric=fabric)
    graph.graph.update(calibrated, nic_bandwidth=nic_rate)
    graph.graph["transport"] = check_name("transport", "infiniband" if transport is None else transport, TRANSPORTS)
    graph.graph["nvls"] = check_nvls("auto" if nvls is None else nvls)
    is_direct = 1 < gpus_per_node <= sheet.direct_gpus
    if graph.graph["nvls"] is True and is_direct:
        raise InputError(f"nvls is true, but a server of {gpus_per_node} {gpu}s has no NVSwitch")
    if graph.graph["nvls"] is True and not sheet.nvls:
        raise InputError(f"nvls is true, but the {gpu}'s NVSwitch cannot reduce; that came with the H100")
    rails = min(nics, gpus_per_node)
    hosts = _hosts_per_server(gpus_per_node, gpus_per_host, rails)
    attributes: dict[str, Any] = {"kind": "compute", "transit": fabric == "rail_only" and nodes > 1 and rails > 1}
    if gpu:
        graph.graph.update(gpu=gpu, sharing="fair")
        attributes.update(flops=sheet.flops, hbm_bandwidth=sheet.hbm_bandwidth, hbm_capacity=sheet.hbm_capacity)
    for rank in gpus:
        server, slot = divmod(rank, gpus_per_node)
        graph.add_node(rank, **attributes, server=server, rail=slot * rails // gpus_per_node)
    for server in range(nodes):
        _add_nvlinks(graph, gpus[server * gpus_per_node :][:gpus_per_node], scale_up, is_direct)
    for plane in range(planes if nodes > 1 else 0):
        prefix = f"plane{plane}_" if planes > 1 else ""
        by_host = add_switches(graph, fabric, nodes * hosts, rails // hosts, clos, prefix)
        _plug_in(graph, gpus, [leaf for leaves in by_host for leaf in leaves], rails, scale_out)
    if clos.oversubscription > 1 and "routing" not in graph.graph:
        note = "`oversubscription` has no effect: the cluster is too small to have uplinks."
        graph.graph.setdefault("notes", []).append(note)
    if planes > 1 and nodes > 1:
        graph.graph.update(planes=planes, routing="spray")
    if memory_bandwidth is not None:
        attributes = link(memory_bandwidth, memory_latency, "memory", "memory_")
        capacity = None if memory_capacity is None else to_bytes(memory_capacity, "memory_capacity")
        for rank in gpus:
            graph.nodes[rank]["memory"] = f"hbm{rank}"
            add_memory(graph, f"hbm{rank}", rank, attributes, capacity)
    return graph


def _hosts_per_server(gpus: int, gpus_per_host: int | None, nics: int) -> int:
    hosts, spare = divmod(gpus, gpus if gpus_per_host is None else check_count("gpus_per_host", gpus_per_host))
    if spare or nics % hosts:
        raise InputError(
            f"a server's {gpus} GPUs and {counted(nics, 'NIC')} do not divide among hosts of {gpus_per_host} GPUs"
        )
    return hosts


def _add_nvlinks(graph: nx.DiGraph, gpus: range, attributes: dict[str, Any], is_direct: bool) -> None:
    """Join one server's GPUs. A direct link is as long as the two to and from an NVSwitch."""
    if is_direct:
        direct = {"bandwidth": attributes["bandwidth"] / (len(gpus) - 1), "latency": 2 * attributes["latency"]}
        for first, second in combinations(gpus, 2):
            connect(graph, first, second, attributes | direct)
        return
    switch = f"nvswitch{graph.nodes[gpus[0]]['server']}"
    graph.add_node(switch, kind="switch", tier=1)
    for rank in gpus:
        connect(graph, rank, switch, attributes)


def _apply_profile(path: PathLike, machine: dict[str, Any]) -> dict[str, Any]:
    """Fill the gaps in `machine` from a profile, and return what the graph keeps of it."""
    profile, notes = read_profile(path), []
    for key, fitted in profile.machine.items():
        given = machine[key]
        if given is None:
            machine[key] = fitted
        elif not _is_same(key, given, fitted):
            if key == "gpu":
                raise InputError(f"the profile {path} was fitted on the {fitted}, but `gpu` is {given}")
            notes.append(f"The profile was fitted with `{key}` {fitted}, and its constants are used here with {given}.")
    transport = check_name("transport", machine["transport"] or "infiniband", TRANSPORTS)
    return {"nccl_constants": profile.constants_over(transport), "notes": notes}


def _is_same(key: str, given: object, fitted: object) -> bool:
    if key == "nic_bandwidth":
        return to_rate(given, key) == to_rate(fitted, key)
    return str(given).casefold() == str(fitted).casefold()


def _plug_in(graph: nx.DiGraph, gpus: range, leaves: list[str], rails: int, attributes: dict[str, Any]) -> None:
    """Link each GPU to its NIC's leaf. The links of GPUs that share a NIC name one resource."""
    shared = rails < graph.graph["gpus_per_node"]
    for rank in gpus:
        server, rail = graph.nodes[rank]["server"], graph.nodes[rank]["rail"]
        leaf = leaves[server * rails + rail]
        connect(graph, rank, leaf, attributes)
        if shared:
            graph[rank][leaf].update(own_resource(f"nic{server}.{rail}->{leaf}", f"in {rank}"))
            graph[leaf][rank].update(own_resource(f"{leaf}->nic{server}.{rail}", f"out {rank}"))
