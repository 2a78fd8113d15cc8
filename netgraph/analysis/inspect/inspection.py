"""What can be said of a fabric and its routing without simulating."""

from typing import Any

import networkx as nx

from netgraph.aliases import RoutingSpec, SharingSpec
from netgraph.analysis.inspect.bisection import bisection
from netgraph.analysis.inspect.reachability import diameter, unreachable
from netgraph.analysis.inspect.routes import RouteCheck
from netgraph.engine.models import check_events, check_service, sharing_model
from netgraph.errors import InputError, LimitError, RoutingError, check_flag, listed
from netgraph.ops.workload import Workload
from netgraph.routing.resolve import resolve
from netgraph.scenario import ScenarioLike, build_graph, build_workload, load_scenario
from netgraph.scenario.running import routing_of, seed_of
from netgraph.text import Rows, aligned, counted, with_notes
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.link_changes import link_changes
from netgraph.topologies.ports import switch_ports
from netgraph.units import format_bytes, format_ns, format_rate

_BUSIEST_LINKS = 5


class Inspection(dict[str, Any]):
    """The figures of `netgraph inspect --json`, which print as its text."""

    def __repr__(self) -> str:
        return _text(self)


def inspect(
    source: nx.Graph | Workload | ScenarioLike,
    routing: RoutingSpec = None,
    *,
    route_self: bool = False,
    sharing: SharingSpec = None,
) -> Inspection:
    """Describe a fabric and its routes without simulating: size, diameter, bisection, link loads and deadlock.

    Parameters
    ----------
    source : networkx graph, Workload, str, path or mapping
        A topology, a workload or a scenario. Loads are those of the workload or, without one, of uniform traffic.
    routing : str, mapping or function, optional
        As for `simulate`. By default the scenario's, else the topology's own.
    route_self : bool
        Route what a node sends to itself too, as textbooks do. This matters only to `valiant`.
    sharing : str or mapping, optional
        By default the scenario's, else the topology's. Under `wormhole`, deadlock is judged with the policy's
        virtual-channel classes. So it always is for a hop-by-hop policy, or one of your own.

    Returns
    -------
    dict
        The keys of ``netgraph inspect --json``, which docs/guides/routing.md lists. It prints as text. Bandwidths are
        in bytes per second, and loads are multiples of what one node sends.

    Notes
    -----
    A key that ends in `_is_estimate` says when a figure is not certain.

    - The bisection is exact if every halving was tried (up to 16 ranks, or 10 with switches), or if a routing proves
      that no cut is narrower. Otherwise it is the narrowest cut found, and the truth may be lower.
    - Loads are exact averages for the built-in oblivious policies, and for functions without `rng`. For other
      policies and on very large fabrics they are sampled, and `max_load` tends to come out high. For `adaptive` they
      assume an even use of its paths.
    - A deadlock cycle that is found is certain. Only some routes are checked if the policy is sampled, or past about
      1,000 ranks (256 for a function, or with classes).
    - The diameter of a very large grid comes from some of its ranks, and the truth may be larger.

    Textbooks send a node's traffic to itself by way of Valiant's waypoint, and so does `route_self`. A simulation
    does not, so `valiant` loads an 8 x 8 mesh 3.75 under transpose, and not 4. With `route_self` and `ties: split`,
    `max_load` on an 8 x 8 grid matches an exact enumeration of the routes. Under uniform, transpose, bit-complement
    and tornado traffic it is:

    - `xy`: 2, 7, 4, 3 on a mesh, and 1, 3.5, 2, 3 on a torus.
    - `o1turn`: 2, 3.5, 4, 3 on a mesh, and 1, 1.75, 2, 3 on a torus.
    - `romm`: 2.3027, 3.3635, 6.1667, 3 on a mesh, and 1, 2.2817, 2.5, 3 on a torus.
    - `valiant`: always 4 on a mesh, and 2 on a torus.

    Examples
    --------
    Four links cross the middle of a 4 x 4 mesh each way. Under uniform traffic they carry half of what 8 nodes send.

    >>> found = ng.inspect(ng.topologies.mesh((4, 4), bandwidth="1 GB/s"))
    >>> found["diameter"], found["bisection_bandwidth"], found["max_load"], found["deadlock"]
    (6, 4000000000.0, 1.0, False)
    """
    route_self, notes, seed = check_flag("route_self", route_self), [], 0
    strategy = None if routing is None else resolve(routing)
    model = None if sharing is None else sharing_model(sharing)
    if isinstance(source, nx.Graph | Workload):
        work = source if isinstance(source, Workload) else Workload(source)
    else:
        scenario = load_scenario(source)
        strategy = strategy or routing_of(scenario)
        graph, seed = build_graph(scenario), seed_of(scenario)
        with scenario.setting("sharing") as own:
            model = model or sharing_model(own, graph)
        with scenario.setting("topology"):
            work = Workload(graph)
        try:
            work = work if scenario.values.get("workload") is None else build_workload(scenario, graph)
        except (RoutingError, LimitError) as error:
            notes.append(f"The workload cannot be built, so the loads are for uniform traffic: {error}")
    if work.devices:
        notes.append("What devices and rank programs send is known only by running them, so it is not in the loads.")
    work = work.on(work.graph)
    fabric = work.fabric
    found = Inspection(_structure(fabric))
    check = RouteCheck(work, resolve(strategy, fabric), seed, route_self, found, notes)
    model = sharing_model(model, work.graph)
    found |= check.figures(model)
    try:
        if len(link_changes(fabric).link):
            check_events(model)
        check_service(model, work.column("weight"), work.column("priority"))
    except (InputError, LimitError) as error:
        notes.append(f"A run would be refused: {error}.")
    found["notes"] = [*fabric.notes, *notes]
    return found


def _structure(fabric: Fabric) -> dict[str, Any]:
    (hops, every_pair), (bandwidth, proven), cut_off = diameter(fabric), bisection(fabric), unreachable(fabric)
    ports = switch_ports(fabric)
    return {
        "topology": fabric.graph.name or "graph",
        "nodes": int(fabric.alive.sum()),
        "ranks": len(fabric.ranks),
        "switches": int((fabric.alive & (fabric.kinds == "switch")).sum()),
        "memories": int((fabric.alive & (fabric.kinds == "memory")).sum()),
        "dead_nodes": int((~fabric.alive).sum()),
        "links": len(fabric.bandwidth),
        "switch_ports": sum(ports.values()),
        "switch_ports_by_class": ports,
        "diameter": hops,
        "diameter_is_estimate": not every_pair,
        "bisection_bandwidth": bandwidth,
        "bisection_is_estimate": not proven,
        "unreachable_pairs": cut_off.pairs,
        "unreachable_examples": [[fabric.names[node] for node in pair] for pair in cut_off.examples],
    }


def _text(found: Inspection) -> str:
    singular = {"ranks": "rank", "switches": "switch", "memories": "memory"}
    kinds = [counted(found[plural], noun, plural) for plural, noun in singular.items() if found[plural]]
    dead = f"; {counted(found['dead_nodes'], 'more is', 'more are')} dead" if found["dead_nodes"] else ""
    classes = found["switch_ports_by_class"]
    by_class = f" ({listed(f'{count:,} {name}' for name, count in classes.items())})" if len(classes) > 1 else ""
    examples = listed((f"{src} -> {dst}" for src, dst in found["unreachable_examples"]), 3)
    bandwidth = format_rate(found["bisection_bandwidth"]) + " each way"
    hops = counted(found["diameter"], "hop")
    rows = [
        ["topology", found["topology"]],
        ["nodes", f"{found['nodes']:,} ({', '.join(kinds)}){dead}"],
        ["links", f"{found['links']:,}, counting each direction"],
        ["switch ports", f"{found['switch_ports']:,}{by_class}"],
        ["diameter", f"{hops} (an estimate; it may be more)" if found["diameter_is_estimate"] else hops],
        ["bisection", bandwidth + (" (an estimate; it may be less)" if found["bisection_is_estimate"] else " (exact)")],
        ["unreachable pairs", f"{found['unreachable_pairs']:,}" + (f" ({examples})" if examples else "")],
        ["routing", found["routing"] + (f" fails: {found['error']}" if found["error"] else "")],
    ]
    if found["error"]:
        return with_notes([aligned(rows, numbers=False)], found["notes"])
    links = _busiest_links(found)
    tables = [aligned(links)] if len(links) > 1 else []
    return with_notes([aligned(rows + _route_rows(found), numbers=False), *tables], found["notes"])


def _route_rows(found: Inspection) -> Rows:
    traffic = "the workload" if found["traffic"] == "workload" else "uniform traffic"
    busiest, highest = _by_busy_time(found)[:1], found["max_load"]
    own = busiest[0]["load"] if busiest else highest
    load = f"{own:.5g} x what a node sends, under {traffic}"
    rows = [["busiest link's load", f"{load} (an estimate)" if found["max_load_is_estimate"] else load]]
    if f"{own:.5g}" != f"{highest:.5g}":
        link = max(found["link_loads"], key=lambda link: link["load"])
        rows.append(["highest load", f"{highest:.5g}, on {link['src']} -> {link['dst']}, which needs less time for it"])
    if found["traffic"] == "workload":
        rows.append(["time at least", f"{format_ns(found['resource_bound_ns'])}, for the busiest resource"])
    classes = found["virtual_channels"] or 1
    channels = f" with {classes} classes of virtual channels" if classes > 1 else ""
    verdict = f"none: the routes are deadlock-free{channels}"
    if found["deadlock"]:
        cycle = " -> ".join(found["deadlock_cycle"])
        verdict = f"possible{channels or ' without virtual-channel classes'}, round the cycle {cycle}"
        if not found["virtual_channels"]:
            verdict += " (`--sharing wormhole` judges it with classes)"
        elif classes == 1:
            verdict += " (the policy has one class, so more `vcs` do not prevent it)"
    elif found["deadlock_is_estimate"]:
        verdict = f"no cycle among a sample of the routes{channels}"
    return [*rows, ["deadlock", verdict]]


def _by_busy_time(found: Inspection) -> list[dict[str, Any]]:
    """Times are rounded, so that equally busy links stay in order of id."""
    return sorted(found["link_loads"], key=lambda link: -float(f"{link['resource_bound_ns']:.9g}"))


def _busiest_links(found: Inspection) -> Rows:
    rows = [["busiest links", "load", "bytes", "busy for"]]
    for link in _by_busy_time(found)[:_BUSIEST_LINKS]:
        if link["bytes"]:
            amounts = format_bytes(link["bytes"]), format_ns(link["resource_bound_ns"])
            rows.append([f"{link['src']} -> {link['dst']}", f"{link['load']:.5g}", *amounts])
    return rows if found["traffic"] == "workload" else [row[:2] for row in rows]
