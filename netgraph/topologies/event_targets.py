"""The links that an event strikes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import Ragged, offsets_of
from netgraph.errors import context
from netgraph.topologies.chassis import chassis_of
from netgraph.topologies.fabric import Fabric, per_fabric
from netgraph.topologies.failover import through_nvlink, without_failover
from netgraph.topologies.fault_specs import LinkFault, NodeFault, node_factors, select_links, select_nodes
from netgraph.topologies.link_changes import LinkEvent, least_factors


class Event(NamedTuple):
    factors: dict[int, float]  # by link
    start: int  # picoseconds
    end: int | None  # None if it is for good
    switches: tuple[NodeFault, ...] = ()  # the physical switches among its targets, with its factor


class Targets:
    """Links and nodes in the forms of `faults`. A draw with no count, such as `{tier: 2}`, takes all that it could."""

    def __init__(self, fabric: Fabric, links: Any, nodes: Any, rng: np.random.Generator) -> None:
        self.fabric, self._real = fabric, _without_failover(fabric)
        with context("links"):
            self.links = list(select_links(self._real, _all_by_default(links), rng))
        with context("nodes"):
            self.nodes = select_nodes(self._real, _all_by_default(nodes), rng)

    def __len__(self) -> int:
        return len(self.links) + len(self.nodes)

    def event(self, factor: float, start: int, end: int | None, only: int | None = None) -> Event:
        """The event in which all the targets get this factor, or `only` one of them."""
        switches = tuple(node._replace(factor=factor) for node in self._chosen(only)[1] if node.is_chassis)
        return Event(self.factors(factor, only), start, end, switches)

    def _chosen(self, only: int | None) -> tuple[list[LinkFault], list[NodeFault]]:
        links, nodes = self.links, self.nodes
        if only is None:
            return links, nodes
        return ([links[only]], []) if only < len(links) else ([], [nodes[only - len(links)]])

    def factors(self, factor: float, only: int | None = None) -> dict[int, float]:
        """By link, what it keeps in that `event`."""
        (links, nodes), real = self._chosen(only), self._real
        found: dict[int, float] = {}
        if nodes:
            by_node = node_factors(real, [node._replace(factor=factor) for node in nodes])
            touched = _links_by_node(real).take(np.concatenate([node.nodes for node in nodes])).values
            kept = np.minimum(by_node[real.link_src[touched]], by_node[real.link_dst[touched]])
            found = dict(zip(touched.tolist(), kept.tolist(), strict=True))
        found |= {link: factor for fault in links for link in fault.links}
        return found if real is self.fabric else self._with_failover_links(found)

    def _with_failover_links(self, factors: dict[int, float]) -> dict[int, float]:
        """With the ids of the whole fabric, where a failover link dies with any link of its detour."""
        fabric, links = self.fabric, np.array(list(factors), np.intp)
        ids = fabric.links_between(self._real.link_src[links], self._real.link_dst[links])
        found = dict(zip(ids.tolist(), factors.values(), strict=True))
        detours = through_nvlink(fabric, Ragged.from_padded(fabric.failover_links[:, None]))
        is_dead = np.isin(detours.values, [link for link, factor in found.items() if not factor])
        return found | dict.fromkeys(fabric.failover_links[detours.owners[is_dead]].tolist(), 0.0)


def combined_in_pools(fabric: Fabric, events: Iterable[Event]) -> Iterator[Event]:
    """Further events for the times when several of the switches that one node pools are struck at once.

    The node then keeps the mean of their factors, which is less than any one of the events leaves it.
    """
    struck: dict[int, dict[str, set[LinkEvent]]] = defaultdict(lambda: defaultdict(set))  # by node and switch
    for event in events:
        end = math.inf if event.end is None else event.end
        for switch in event.switches:
            for node in switch.nodes:
                struck[node][switch.name].add(LinkEvent(event.start, end, switch.factor))
    for node, by_switch in struck.items():
        if len(by_switch) < 2:
            continue
        changes: dict[int, dict[str, float]] = defaultdict(dict)  # by time and switch
        for name, own in by_switch.items():
            for time, factor in least_factors(frozenset(own)):
                changes[time][name] = factor
        pool = Targets(fabric, None, [fabric.labels[node]], np.random.default_rng(0))
        factors = dict.fromkeys(chassis_of(fabric, node), 1.0)
        for start, following in zip_longest(times := sorted(changes), times[1:]):
            factors |= changes[start]
            if sum(factor < 1 for factor in factors.values()) > 1:
                yield pool.event(fmean(factors.values()), start, following)


@per_fabric
def _without_failover(fabric: Fabric) -> Fabric:
    return without_failover(fabric)


def _all_by_default(spec: Any) -> Any:
    is_filter = isinstance(spec, Mapping) and spec and set(spec) <= {"link_class", "kind", "tier"}
    return {**spec, "fraction": "100%"} if is_filter else spec


@per_fabric
def _links_by_node(fabric: Fabric) -> Ragged:
    ends = np.append(fabric.link_src, fabric.link_dst)
    links = np.argsort(ends, kind="stable") % max(len(fabric.link_src), 1)
    return Ragged(offsets_of(np.bincount(ends, minlength=len(fabric.labels))), links.astype(np.int32))
