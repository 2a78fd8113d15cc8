"""The topology text of SimAI, and of HPCC's and ASTRA-sim's ns-3 backends."""

import re
from pathlib import Path

import networkx as nx

from netgraph.errors import InputError, check_count, context, shown
from netgraph.files import read_text
from netgraph.formats.topology.edge_list import is_edge_list
from netgraph.formats.topology.graph_data import MAX_TOPOLOGY_BYTES, Attributes, GraphData
from netgraph.hardware.gpus import GPUS
from netgraph.text import counted
from netgraph.topologies.islands import largest_island
from netgraph.units import to_rate, to_seconds

Line = tuple[int, list[str]]  # a line's number and its words

_HEADER = re.compile(r"\s*\d+[ \t]+\d+[ \t]+\d+([ \t]+\d+[ \t]+\d+([ \t]+\S+)?)?[ \t]*(\n|$)")
_LINK = re.compile(r"^[ \t]*\d+[ \t]+\d+[ \t]+\S+[ \t]+[\d.]+[mun]?s[ \t]+[\d.]+[ \t]*$", re.MULTILINE)
_FIVE_WORDS = re.compile(r"^[ \t]*\d+[ \t]+\d+([ \t]+\S+){3}", re.MULTILINE)


def is_simai_topology(path: Path, head: str) -> bool:
    """An edge list may start with three numbers too, so what follows them decides."""
    header = _HEADER.match(head)
    if not header or _LINK.search(head):
        return bool(header)
    return not is_edge_list(path, head) and (len(header[0].split()) > 3 or bool(_FIVE_WORDS.search(head)))


def read_simai_topology(path: Path, *, transit: bool | None = None) -> nx.DiGraph:
    """Hosts and switches, labelled with the file's ids. Links are full duplex.

    `transit` says whether hosts forward. By default they do only where some could not talk otherwise.
    """
    lines = enumerate(read_text(path, MAX_TOPOLOGY_BYTES).split("\n"), 1)
    rows = [(number, words) for number, line in lines if (words := line.split())]
    if not rows or not _HEADER.match(" ".join(rows[0][1])):
        raise InputError(f"{path}:1: the first line must hold SimAI's five counts and GPU type, or ns-3's three counts")
    header = rows[0][1]
    with context(f"{path}:{rows[0][0]}"):
        counts = [_count(word) for word in header[:5]]
    nodes, per_server, nvswitches, others, links = counts if len(counts) == 5 else (counts[0], 0, 0, *counts[1:])
    switches, first = _switch_ids(path, rows, nvswitches + others, nodes)
    if len(rows) - first < links:
        raise InputError(
            f"{path}:{rows[-1][0]}: the file ends after {len(rows) - first:,} of its {counted(links, 'link')}"
        )
    if nodes > 2 * links + 1:
        raise InputError(f"{path}:{rows[0][0]}: {counted(links, 'link')} cannot reach all of its {nodes:,} nodes")
    data = GraphData(path, attributes={"routing": "ecmp"})
    data.nodes = {node: {"kind": "compute", "transit": bool(transit)} for node in range(nodes)}
    data.nodes.update({switch: {"kind": "switch"} for switch in switches})
    hosts = [node for node in range(nodes) if data.nodes[node]["kind"] == "compute"]
    if per_server:
        data.attributes["gpus_per_node"] = per_server
        if len(header) > 5 and header[5].upper() in GPUS:
            data.attributes.update(gpu=header[5].upper(), nccl_by_default=False)
        for rank, host in enumerate(hosts):
            data.nodes[host]["server"] = rank // per_server
            if len(header) > 5:
                data.nodes[host]["model"] = header[5]
    _add_links(data, rows[first : first + links], set(switches[:nvswitches]))
    surplus = [row for row in rows[first + links :] if len(row[1]) == 5 and row[1][0].isdecimal()]
    if surplus:
        data.notes.append(
            f"{path.name} declares {counted(links, 'link')}, so netgraph leaves out the {len(surplus):,} after that."
        )
    graph = data.graph()
    _number_tiers(graph, hosts, set(switches[:nvswitches]))
    if transit is None and len(hosts) > 1 and len(largest_island(graph, hosts, by_transit=True)) < len(hosts):
        nx.set_node_attributes(graph, dict.fromkeys(hosts, True), "transit")
        graph.graph.setdefault("notes", []).append(
            f"In {path.name} no set of switches joins all hosts, so hosts forward; `transit: false` forbids it."
        )
    return graph


def _count(word: str) -> int:
    return check_count("a count or id", int(word) if word.isdecimal() and len(word) < 19 else word, 0, 2**31)


def _node(word: str, nodes: int) -> int:
    if (node := _count(word)) >= nodes:
        raise InputError(f"there is no node {node}; the first line declares {nodes}, numbered from 0")
    return node


def _switch_ids(path: Path, rows: list[Line], count: int, nodes: int) -> tuple[list[int], int]:
    """The switches, which may take several lines, and the first row after them."""
    ids: list[int] = []
    first = 1
    while len(ids) < count and first < len(rows) and all(word.isdecimal() for word in rows[first][1]):
        with context(f"{path}:{rows[first][0]}"):
            ids += [_node(word, nodes) for word in rows[first][1]]
        first += 1
    if len(ids) != count or len(set(ids)) != count:
        raise InputError(
            f"{path}:{rows[first - 1][0]}: the first line declares {counted(count, 'switch', 'switches')}, "
            f"but {counted(len(ids), 'id follows', 'ids follow')} it, {len(set(ids))} of them distinct"
        )
    return ids, first


def _add_links(data: GraphData, rows: list[Line], nvswitches: set[int]) -> None:
    known: dict[tuple[str, ...], Attributes] = {}
    lossy = False
    for line, words in rows:
        with context(f"{data.path}:{line}"):
            if len(words) != 5:
                raise InputError(f"a link is `node node rate delay error_rate`, not {shown(' '.join(words))}")
            ends = [_node(word, len(data.nodes)) for word in words[:2]]
            key = tuple(words[2:])
            if key not in known:
                # In ns-3 a small b is always bits, and so is a bare number.
                rate = re.sub(r"(?<=\d)$", "bps", words[2]).replace("b/s", "bps")
                known[key] = {"bandwidth": to_rate(rate, "the rate"), "latency": to_seconds(words[3], "the delay")}
                lossy |= to_seconds(words[4], "the error rate") > 0
        at_host = any(data.nodes[end]["kind"] == "compute" for end in ends)
        link_class = "scale_out" if at_host else "uplink"
        if nvswitches.intersection(ends):
            link_class = "scale_up"
        data.add_edge(ends[0], ends[1], {**known[key], "link_class": link_class})
    if lossy:
        data.notes.append(f"{data.path.name} gives packet error rates, which netgraph does not model.")


def _number_tiers(graph: nx.DiGraph, hosts: list[int], nvswitches: set[int]) -> None:
    """A switch's tier is its distance from the nearest host. NVSwitches have none."""
    for tier, layer in enumerate(nx.bfs_layers(graph, hosts)):
        if tier:
            nx.set_node_attributes(graph, {node: tier for node in layer if node not in nvswitches}, "tier")
