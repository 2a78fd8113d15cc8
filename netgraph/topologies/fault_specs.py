"""Turning the nodes and links that a fault names, or asks to have drawn, into ids."""

import numbers
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import InputError, check_choice, check_count, listed, shown
from netgraph.topologies.chassis import chassis_of, nodes_by_chassis
from netgraph.topologies.fabric import NODE_KINDS, Fabric, per_fabric
from netgraph.topologies.layout import routers_of
from netgraph.units import is_many, parse_number, to_fraction


class NodeFault(NamedTuple):
    """A fault of one node, or of one physical switch."""

    name: str
    nodes: list[int]
    is_chassis: bool = False
    factor: float = 0.0  # the share of its bandwidth that it keeps


class LinkFault(NamedTuple):
    name: str
    links: list[int]  # one for each direction
    factor: float


def select_nodes(
    fabric: Fabric, spec: Any, rng: np.random.Generator, factor: float | None = None, dead: Sequence[NodeFault] = ()
) -> list[NodeFault]:
    """The nodes and physical switches of `spec`. Draws pass over those that are `dead`.

    With a `factor` they are slowed, and `spec` may give other factors. Without one they keep nothing.
    """
    if spec is None:
        return []
    extra = () if factor is None else ("factor",)
    faults: list[NodeFault] = []
    for item in list(spec) if is_many(spec) or isinstance(spec, set) else [spec]:
        if isinstance(item, Mapping) and "node" in item:
            for key in item:
                check_choice("key", key, ("node", *extra))
            chosen = [_named_node(fabric, item["node"])]
        elif (item is spec or isinstance(item, Mapping)) and (draw := _as_draw(item, ("kind", "tier", *extra))):
            chosen = _drawn_nodes(fabric, draw, rng, [*dead, *faults])
        else:
            chosen = [_named_node(fabric, item)]
        own = item.get("factor") if isinstance(item, Mapping) else None
        kept = (factor or 0.0) if own is None else to_fraction(own, "factor")
        faults += [fault._replace(factor=kept) for fault in chosen]
    if len({fault.name for fault in faults}) < len(faults):
        raise InputError(f"{shown(spec)} names a node twice; a coord goes in a list of its own, as in [[3, 3]]")
    return faults


def node_factors(fabric: Fabric, faults: Sequence[NodeFault], dead: Collection[str] = ()) -> Array:
    """By node, the share of its links' capacity that it keeps. A pool keeps the mean of its switches not `dead`."""
    factors = np.ones(len(fabric.labels))
    by_chassis = {fault.name: fault.factor for fault in faults if fault.is_chassis}
    for node in {node for fault in faults if fault.is_chassis for node in fault.nodes}:
        if names := [name for name in chassis_of(fabric, node) if name not in dead]:
            factors[node] = np.mean([by_chassis.get(name, 1) for name in names])
    for fault in faults:
        if not fault.is_chassis:
            factors[fault.nodes] = np.minimum(factors[fault.nodes], fault.factor)
    return factors


def chassis_notes(fabric: Fabric, faults: Sequence[NodeFault]) -> list[str]:
    """A note if some fault is of a node that is less than a physical switch, or more."""
    parts, struck = nodes_by_chassis(fabric), {node for fault in faults for node in fault.nodes}
    for fault in faults:
        names = [] if fault.is_chassis else chassis_of(fabric, fault.nodes[0])
        if len(names) > 1:
            size = f"stands for {len(names)} physical switches ({listed(names, 2)})"
        elif names and not struck.issuperset(nodes := parts.get(names[0], [])):
            size = f"is only one of the {len(nodes)} nodes of the physical switch {names[0]}"
        else:
            continue
        return [f"{fault.name} {size}. For a fault of one whole switch, name {names[0]} or draw with `kind: chassis`."]
    return []


def _named_node(fabric: Fabric, label: Any) -> NodeFault:
    parts = nodes_by_chassis(fabric)
    if isinstance(label, str) and label in parts and label not in fabric.names:
        return NodeFault(label, parts[label], is_chassis=True)
    try:
        return _one_node(fabric, _node(fabric, label))
    except InputError as error:
        if not parts or not isinstance(label, str):
            raise
        raise InputError(f"{error} (or a whole switch: {listed(parts)})") from None


def _one_node(fabric: Fabric, node: int) -> NodeFault:
    return NodeFault(fabric.names[node], [node])


def _drawn_nodes(
    fabric: Fabric, draw: Mapping[str, Any], rng: np.random.Generator, taken: Sequence[NodeFault]
) -> list[NodeFault]:
    kind = check_choice("kind", draw.get("kind", "switch" if "tier" in draw else "compute"), (*NODE_KINDS, "chassis"))
    nodes = np.flatnonzero((fabric.kinds == ("switch" if kind == "chassis" else kind)) & fabric.alive).tolist()
    if "tier" in draw:
        nodes = [node for node in nodes if fabric.graph.nodes[fabric.labels[node]].get("tier") == draw["tier"]]
    pool = _physical_switches(fabric, nodes) if kind == "chassis" else [_one_node(fabric, node) for node in nodes]
    names, gone = {fault.name for fault in taken}, node_factors(fabric, taken) == 0
    order = [i for i in rng.permutation(len(pool)).tolist() if pool[i].name not in names]
    order = [i for i in order if not gone[pool[i].nodes].all()]
    what = "live physical switches" if kind == "chassis" else f"live {kind} nodes"
    count = _how_many(draw, len(order), what + (f" in tier {draw['tier']}" if "tier" in draw else ""))
    return [pool[i] for i in sorted(order[:count])]


def _physical_switches(fabric: Fabric, nodes: list[int]) -> list[NodeFault]:
    """Those that these nodes belong to. A node without a `chassis` is one itself."""
    found: dict[str, NodeFault] = {}
    for node in nodes:
        named = [NodeFault(name, nodes_by_chassis(fabric)[name], is_chassis=True) for name in chassis_of(fabric, node)]
        found |= {switch.name: switch for switch in named or [_one_node(fabric, node)]}
    return list(found.values())


def _node(fabric: Fabric, label: Any) -> int:
    """As `Fabric.node`, but a coord that ranks share with their `router` means the router."""
    node = fabric.node(label)
    by_coord = _is_list(label) and tuple(label) != fabric.labels[node]
    if by_coord and "router" in fabric.graph.nodes[fabric.labels[node]]:
        return _router_at(fabric, label, node)
    return node


def _router_at(fabric: Fabric, label: Any, otherwise: int) -> int:
    return _routers_by_coord(fabric).get(tuple(label), otherwise) if _is_list(label) else otherwise


@per_fabric
def _routers_by_coord(fabric: Fabric) -> dict[Any, int]:
    switches = [] if routers_of(fabric) is None else np.flatnonzero(fabric.kinds == "switch").tolist()
    return {fabric.coords[node]: node for node in switches}


def select_links(
    fabric: Fabric, spec: Any, rng: np.random.Generator, factor: float | None = None, gone: Array | None = None
) -> Iterator[LinkFault]:
    """The links of `spec`, with `factor` as for `select_nodes`. Draws pass over those that the mask `gone` selects."""
    if spec is None:
        return
    extra = () if factor is None else ("factor",)
    is_one_link = isinstance(spec, tuple) and not any(map(_is_list, spec))
    for item in spec if _is_list(spec) and not is_one_link else [spec]:
        draw = _as_draw(item, ("link_class", *extra)) if item is spec or isinstance(item, Mapping) else None
        own = item.get("factor") if isinstance(item, Mapping) else None
        if draw:
            chosen = _drawn_links(fabric, draw, rng, gone)
        elif isinstance(item, Mapping):
            for key in item:
                check_choice("key", key, ("link", "src", "dst", "count", "fraction", *extra))
            chosen = [_named_link(fabric, item.get("link") or [item.get("src"), item.get("dst")])]
        elif extra and _is_list(item) and len(item) == 3:
            chosen, own = [_named_link(fabric, item[:2])], item[2]
        else:
            chosen = [_named_link(fabric, item)]
        for links in chosen:
            kept = (factor or 0.0) if own is None else to_fraction(own, "factor")
            yield LinkFault(_link_name(fabric, links), links, kept)


def _is_list(value: Any) -> bool:
    return is_many(value) or isinstance(value, tuple | set)


def _named_link(fabric: Fabric, item: Any) -> list[int]:
    one_way = isinstance(item, str) and "<->" not in item
    ends = re.split(r"\s*<?->\s*", item.strip()) if isinstance(item, str) else item
    if not _is_list(ends) or len(ends) != 2 or any(end is None for end in ends):
        raise InputError(f"each link must name its two ends, as in [[0, 1], [4, 5]] or ['0->1'], not {shown(item)}")
    pair = np.array([fabric.node(end) for end in ends])
    if fabric.links_between(pair, pair[::-1]).max() < 0:  # coords name ranks first, but routers may have them too
        pair = np.array([_router_at(fabric, end, node) for end, node in zip(ends, pair, strict=True)])
    there, back = fabric.links_between(pair, pair[::-1]).tolist()
    links = [link for link in ([there] if one_way else [there, back]) if link >= 0]
    if not links:
        src, dst = (fabric.names[node] for node in pair)
        others = listed(fabric.graph[fabric.labels[pair[0]]])
        raise InputError(f"there is no link from {src} to {dst}; {src} has links to {others or 'no node'}")
    return links


def _drawn_links(
    fabric: Fabric, draw: Mapping[str, Any], rng: np.random.Generator, gone: Array | None
) -> list[list[int]]:
    src, dst = fabric.link_src, fabric.link_dst
    back = fabric.reverse_link
    if "link_class" in draw:
        wanted = check_choice("link_class", draw["link_class"], sorted({str(c) for c in fabric.link_class if c}))
        eligible = np.array([found == wanted for found in fabric.link_class], bool)
    else:
        eligible = (fabric.kinds[src] != "memory") & (fabric.kinds[dst] != "memory")
    pool = rng.permutation(np.flatnonzero(eligible & ((src < dst) | (back < 0))))
    if gone is not None:
        pool = pool[~gone[pool]]
    chosen = np.sort(pool[: _how_many(draw, len(pool), "such links")]).tolist()
    return [[link] if back[link] < 0 else [link, int(back[link])] for link in chosen]


def _as_draw(spec: Any, options: tuple[str, ...]) -> Mapping[str, Any] | None:
    """A request to draw faults as a mapping, or None if `spec` names them."""
    if isinstance(spec, Mapping):
        if "link_class" in options and not {"link", "src", "dst"}.isdisjoint(spec):
            return None
        for key in spec:
            check_choice("key", key, ("count", "fraction", *options))
        if ("count" in spec) == ("fraction" in spec):
            raise InputError("give either a `count` or a `fraction` to draw")
        return spec
    if isinstance(spec, numbers.Integral):
        return {"count": spec}
    if isinstance(spec, numbers.Real) and spec == 1:
        raise InputError("1.0 could mean one or all; write 1 or '100%'")
    if isinstance(spec, numbers.Real):
        return {"count" if float(spec) > 1 else "fraction": spec}
    return {"fraction": spec} if isinstance(spec, str) and spec.rstrip().endswith("%") else None


def is_fraction_to_draw(spec: Any) -> bool:
    """Whether `spec` asks for a fraction above 0, or lists such a request."""
    if _is_list(spec):
        return any(isinstance(item, Mapping) and is_fraction_to_draw(item) for item in spec)
    fraction = spec.get("fraction") if isinstance(spec, Mapping) else spec
    return isinstance(fraction, str | numbers.Real) and parse_number(fraction) > 0


def _how_many(draw: Mapping[str, Any], available: int, what: str) -> int:
    if "count" in draw:
        count = check_count("the count", draw["count"], 0)
        if count > available:
            raise InputError(f"cannot draw {count}, as the topology has {available} {what}")
        return count
    fraction = draw["fraction"]
    if isinstance(fraction, str) and "%" in fraction and parse_number(fraction) >= 0:
        fraction = parse_number(fraction)
    if fraction == 0:
        return 0
    if not available:
        raise InputError(f"the topology has no {what}")
    return int(to_fraction(fraction, "the fraction") * available + 0.5)


def _link_name(fabric: Fabric, links: list[int]) -> str:
    name, lanes = fabric.link_name(links[0]), fabric.lanes[links[0]]
    if len(links) == 2:
        name = f"{fabric.names[fabric.link_src[links[0]]]} <-> {fabric.names[fabric.link_dst[links[0]]]}"
    return name if lanes == 1 else f"{name} (all {lanes} lanes)"
