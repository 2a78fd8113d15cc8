"""Running a workload again with one part of the fabric made faster."""

import math
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from netgraph.aliases import RoutingSpec
from netgraph.analysis.explain.evidence import Evidence
from netgraph.analysis.trace_columns import largest
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array
from netgraph.engine.simulate import simulate
from netgraph.errors import InputError, NetgraphError, context, listed, shown
from netgraph.ops.columns import NONE
from netgraph.ops.workload import Workload
from netgraph.routing.resolve import resolve
from netgraph.scenario import Scenario, ScenarioLike, build_graph, build_workload, load_scenario
from netgraph.scenario.running import routing_of
from netgraph.text import counted
from netgraph.topologies.fabric import LINK_EVENTS, Fabric
from netgraph.trace.result import Result
from netgraph.units import PS_PER_S, format_ns

WhatIf = Workload | ScenarioLike
Progress = Callable[[int, int], None]

_OF_EACH = 3
_FASTER_NICS = ("class", "scale_out", "bandwidth")
_LATENCY_MATTERS = 0.1  # of the makespan


class Change(NamedTuple):
    kind: str
    name: str
    links: Array
    attribute: str = "bandwidth"


def candidates(evidence: Evidence) -> list[Change]:
    """The links, classes and memories that cost the critical path most, and then the busiest."""
    trace, links = evidence.trace, evidence.trace.links
    cost, latency = evidence.bandwidth_time, evidence.by_link["latency"]
    is_resource, on_fabric = links.resource == np.arange(len(links)), links.memory == NONE
    worth = cost + np.where(is_resource, 1e-9 * links.bound_ns, 0)  # busy time breaks ties
    by_resource = np.bincount(links.resource[on_fabric], worth[on_fabric], len(links))
    busiest = largest(np.where(on_fabric, links.bound_ns, 0), 1)
    resources = dict.fromkeys([*largest(by_resource, _OF_EACH), *links.resource[busiest].tolist()])
    changes = [Change("link", links.resource_label(one), np.flatnonzero(links.resource == one)) for one in resources]
    memories = largest(np.bincount(links.memory + 1, worth, 1)[1:], _OF_EACH)
    changes += [Change("memory", links.names[one], np.flatnonzero(links.memory == one)) for one in memories]
    classes = [Change("class", name, np.array(members)) for name, members in links.class_links.items()]
    changes += [classes[i] for i in largest(np.array([worth[one.links].sum() for one in classes]), _OF_EACH)]
    if latency.sum() > _LATENCY_MATTERS * trace.end:
        slowest = largest(np.array([latency[one.links].sum() for one in classes]), _OF_EACH)
        changes += [classes[i]._replace(attribute="latency") for i in slowest]
        link = int(latency.argmax())
        if latency[link] > _LATENCY_MATTERS * trace.end:
            changes.append(Change("link", links.name(link), np.array([link]), "latency"))
    if len(trace.changes.time):
        changes.append(Change("events", "none", np.unique(trace.changes.link), "events"))
    return changes


def rank_changes(
    trace: TraceView, changes: list[Change], what_if: WhatIf, routing: RoutingSpec, progress: Progress | None
) -> list[dict[str, Any]]:
    """Simulate each change, greatest gain first. `what_if` must first reproduce the trace."""
    summary, links = trace.summary, trace.links
    work, routing, scenario = _workload(trace.result, what_if, routing)
    fabric = work.on(work.graph).fabric

    def run(changed: Workload) -> Result:
        return simulate(changed, routing, trace.sharing.spec, engine=summary["engine"], seed=summary["seed"])

    same = fabric.names == links.names and np.array_equal(fabric.link_src, links.src)
    if not (same and np.array_equal(fabric.link_dst, links.dst) and np.array_equal(fabric.bandwidth, links.bandwidth)):
        raise _mismatch(trace.result, scenario, "its fabric is different")
    again = run(work).summary()
    if not math.isclose(again["makespan_ns"], trace.makespan_ns, rel_tol=1e-9) or again["bytes"] != summary["bytes"]:
        found = f"it moves {counted(again['bytes'], 'byte')} in {format_ns(again['makespan_ns'])}"
        raise _mismatch(trace.result, scenario, f"{found}, not {summary['bytes']:,} in {format_ns(trace.makespan_ns)}")
    ranked = []
    for done, change in enumerate(changes):
        if progress:
            progress(done + 1, len(changes) + 1)
        graph, changed = _without_events(fabric) if change.kind == "events" else _faster(fabric, change)
        with context("without the events" if change.kind == "events" else f"with {change.kind} {change.name} faster"):
            makespan = run(work.on(graph)).makespan_ns
        ranked.append(
            {"kind": change.kind, "name": change.name, "attribute": change.attribute, "links": changed}
            | {"makespan_ns": makespan, "gain_ns": trace.makespan_ns - makespan}
            | {"speedup": trace.makespan_ns / makespan if makespan else None}
        )
    return sorted(ranked, key=lambda change: (change["makespan_ns"], change["links"]))


def _faster(fabric: Fabric, change: Change) -> tuple[nx.DiGraph, int]:
    """A copy of the graph with the change, and how many links it has touched."""
    graph, faster = fabric.graph.copy(), change.links
    if change.attribute == "bandwidth":  # links that share a resource must go on agreeing
        faster = np.flatnonzero(np.isin(fabric.resource, fabric.resource[faster]))
    values = 2 * fabric.bandwidth if change.attribute == "bandwidth" else fabric.latency / (2 * PS_PER_S)
    for link in faster.tolist():
        graph.edges[fabric.edge(link)][change.attribute] = float(values[link])
    if (change.kind, change.name, change.attribute) == _FASTER_NICS and "nic_bandwidth" in graph.graph:
        graph.graph["nic_bandwidth"] *= 2  # or `nccl` would take the GPU's PCIe link to be too slow for such a NIC
    return graph, len(faster)


def _without_events(fabric: Fabric) -> tuple[nx.DiGraph, int]:
    graph = fabric.graph.copy()
    return graph, sum(edge.pop(LINK_EVENTS, None) is not None for _, _, edge in graph.edges(data=True))


def _workload(result: Result, what_if: WhatIf, routing: RoutingSpec) -> tuple[Workload, RoutingSpec, Scenario | None]:
    """Only what the caller hands over is built: the scenario inside a trace could name code to run."""
    if isinstance(what_if, Workload):
        routing = result.routing if routing is None else routing
        return what_if, _named_routing(result) if routing is None else routing, None
    if not isinstance(what_if, str | os.PathLike | Mapping | Scenario):
        raise InputError(f"what_if must be the Workload or the scenario that was run, not {shown(what_if)}")
    scenario = load_scenario(what_if)
    with scenario.at(None):
        routing = routing_of(scenario) if routing is None else resolve(routing)
    return build_workload(scenario, build_graph(scenario)), routing, scenario


def _named_routing(result: Result) -> RoutingSpec:
    name = result.summary()["routing"]
    for spec in ((result.scenario or {}).get("routing"), name):
        if spec is not None and not _names_code(spec):
            with suppress(NetgraphError):
                return resolve(spec)
    raise InputError(f"the run was routed by {shown(name)}, which a trace cannot rebuild; pass it as routing=")


def _names_code(spec: object) -> bool:
    if isinstance(spec, dict | list):
        return any(map(_names_code, spec.values() if isinstance(spec, dict) else spec))
    return isinstance(spec, str) and ":" in spec


def _mismatch(result: Result, scenario: Scenario | None, reason: str) -> InputError:
    advice = "give the Workload that was run, on the graph as it was, and its routing="
    if scenario is not None:
        theirs = {key: value for key, value in (result.scenario or {}).items() if key not in ("sharing", "engine")}
        keys = [key for key, value in theirs.items() if scenario.values.get(key, value) != value]
        advice = (f"they differ in {listed(keys)}; " if keys else "") + "repeat the run's --set options"
    return InputError(f"the what-if workload is not the one that made this trace: {reason}; {advice}")
