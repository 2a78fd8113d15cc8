"""The topologies, sharing models and policies that `compare` and `curve` set side by side, each under a name."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import networkx as nx
import pyarrow as pa

from netgraph.aliases import RoutingSpec
from netgraph.engine.models import SharingModel, sharing_model
from netgraph.errors import InputError, MissingFileError, RoutingError, context, listed
from netgraph.files import PathLike, locate
from netgraph.formats.config import read_document
from netgraph.registry import is_spec_by_key
from netgraph.routing.grid_lines import suits_xy
from netgraph.routing.resolve import resolve
from netgraph.routing.strategy import Demand, Strategy
from netgraph.scenario import Scenario, build_graph, load_scenario
from netgraph.scenario.running import seed_of
from netgraph.scenario.settings import KEYS
from netgraph.text import Rows, with_options, without_empty_columns
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.ports import switch_ports
from netgraph.units import format_rate

TopologySpec: TypeAlias = nx.Graph | Mapping[str, Any] | PathLike
Topologies: TypeAlias = TopologySpec | Sequence[TopologySpec] | None  # or a mapping from names to topologies
Item = TypeVar("Item")

STRUCTURE = dict.fromkeys(["ranks", "links", "switch_ports"], pa.int64()) | {
    "bisection_bandwidth": pa.float64(),
    "bisection_is_estimate": pa.bool_(),
}


class Policy(NamedTuple):
    spec: RoutingSpec
    strategy: Strategy


def many(name: str, value: Any) -> list[Any]:
    """A list, one item, or text with commas between the items."""
    if value is None:
        return []
    if isinstance(value, str):
        value = [item.strip() for item in value.split(",") if item.strip()]
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not items:
        raise InputError(f"{name} names nothing to compare")
    return items


def _numbered(items: Iterable[tuple[str, Item]]) -> dict[str, Item]:
    """Each item under its name, numbered if that is taken."""
    named: dict[str, Item] = {}
    for name, item in items:
        names = [name, *(f"{name} ({number})" for number in range(2, len(named) + 2))]
        named[next(free for free in names if free not in named)] = item
    return named


def named_models(specs: Iterable[Any]) -> dict[str, SharingModel]:
    return {with_options(model.name, model.options): model for model in map(sharing_model, specs)}


def resolve_in(scenario: Scenario, spec: RoutingSpec) -> Strategy:
    """A policy that the scenario names, whose file is beside the scenario."""
    with scenario.at(None):
        return resolve(spec)


def resolve_beside(scenario: Scenario, spec: RoutingSpec) -> Strategy:
    """A policy that the caller names, whose file is looked for from here, and then beside the scenario."""
    try:
        return resolve(spec)
    except MissingFileError:
        return resolve_in(scenario, spec)


def named_policies(specs: Iterable[RoutingSpec], scenario: Scenario) -> dict[str, Policy]:
    policies = (Policy(spec, resolve_beside(scenario, spec)) for spec in specs)
    return _numbered((one.spec if isinstance(one.spec, str) else one.strategy.name, one) for one in policies)


def own_policy(scenario: Scenario, fabric: Fabric, may_not_suit: bool) -> dict[str, Policy]:
    """The scenario's policy, else the topology's. One that `may_not_suit` the fabric is first tried on two ranks."""
    with scenario.setting("routing") as spec:
        strategy = resolve(spec, fabric)
    if may_not_suit and spec is not None and len(fabric.ranks) > 1:
        try:
            strategy.assign(fabric, Demand.of_pairs(fabric.ranks[:1], fabric.ranks[-1:]))
        except RoutingError:
            spec, strategy = None, resolve(None, fabric)
    return {strategy.name: Policy(spec, strategy)}


def usual_policies(scenario: Scenario, fabric: Fabric) -> dict[str, Policy]:
    """The run's own policy, and others that suit the fabric."""
    own = own_policy(scenario, fabric, may_not_suit=False)
    names = ["shortest", "ecmp", "spray", "adaptive"]
    if suits_xy(fabric):
        intact = fabric.graph.graph.get("routing") == "xy"
        names = [*(["xy", "yx", "o1turn", "romm"] if intact else ["ecmp", "up_down"]), "valiant", "adaptive"]
    others = (Policy(name, resolve(name)) for name in names)
    return own | {other.strategy.name: other for other in others if other.strategy.name not in own}


def named_graphs(topologies: Topologies, scenario: Scenario) -> dict[str, nx.Graph]:
    """Each topology, with the scenario's memories, faults and events. Another scenario's fabric keeps its own."""
    if is_spec_by_key(topologies) and topologies:
        given = [(str(name), spec) for name, spec in topologies.items()]
    else:
        specs = many("topologies", [] if topologies == {} else topologies)
        given = [(_topology_name(spec, specs), spec) for spec in specs]
    kept = {key: scenario.values.get(key) for key in ("memories", "faults", "events", "reroute_after")}
    seed = kept["seed"] = seed_of(scenario)
    graphs = {}
    for name, spec in _numbered(given).items():
        with context(f"topology {name}"):
            try:
                graph, is_scenario = _graph(spec, seed, Path())
            except MissingFileError:  # as for a policy's file
                graph, is_scenario = _graph(spec, seed, scenario.folder)
            graphs[name] = graph if is_scenario else build_graph(Scenario(kept | {"topology": graph}, scenario.folder))
    return graphs


def about_topology(name: str, topologies: Topologies) -> Any:
    """A block whose errors name the topology, if the user has given any."""
    return nullcontext() if topologies is None else context(f"topology {name}")


def _topology_name(spec: Any, specs: list[Any]) -> str:
    """Its kind, with the options in which it differs from others of that kind."""
    if isinstance(spec, nx.Graph):
        return spec.name or "graph"
    if not isinstance(spec, Mapping):
        return os.path.basename(spec) if isinstance(spec, str | os.PathLike) else getattr(spec, "__name__", "graph")
    key = "kind" if "kind" in spec else "file"
    peers = [peer for peer in specs if isinstance(peer, Mapping) and peer.get(key) == spec.get(key)]
    own = {option: value for option, value in spec.items() if any(peer.get(option) != value for peer in peers)}
    return with_options(_topology_name(spec.get(key), []), own)


def _graph(spec: Any, seed: int, folder: Path) -> tuple[nx.Graph, bool]:
    """The graph, and whether it is that of a whole scenario."""
    if isinstance(spec, os.PathLike) or (isinstance(spec, str) and _is_file_name(spec, folder)):
        path = locate(folder / os.path.expanduser(spec))
        document = read_document(path) if path.suffix.lower() in (".yaml", ".yml") else None
        if isinstance(document, dict) and "topology" in document and set(document) <= set(KEYS):
            return build_graph(load_scenario(path)), True
        if isinstance(document, dict) and "kind" in document:
            spec, folder = document, path.parent
        else:
            spec = {"file": str(path.absolute())}
    return build_graph(Scenario({"topology": spec, "seed": seed}, folder)), False


def _is_file_name(text: str, folder: Path) -> bool:
    """As against a kind, or `file.py:function`."""
    return os.path.isfile(folder / text) or ("." in text and not text.rpartition(":")[2].isidentifier())


def structure(fabric: Fabric, with_bisection: bool) -> dict[str, Any]:
    """The columns of `STRUCTURE`. The bisection takes a search, so it is found only where topologies are compared."""
    bandwidth = is_estimate = None
    if with_bisection:
        from netgraph.analysis.inspect.bisection import bisection  # and with it SciPy

        bandwidth, proven = bisection(fabric)
        is_estimate = not proven
    counts = len(fabric.ranks), len(fabric.bandwidth), sum(switch_ports(fabric).values())
    return dict(zip(STRUCTURE, (*counts, bandwidth, is_estimate), strict=True))


def structure_tables(rows: Sequence[Mapping[str, Any]]) -> list[Rows]:
    """A table with a row for each topology, or no table unless topologies are compared."""
    compared = {row["topology"]: row for row in rows if row["bisection_bandwidth"] is not None}
    has_switches = any(row["switch_ports"] for row in compared.values())
    table = [["topology", "ranks", "links", "switch ports", "bisection"]]
    for name, row in compared.items():
        ports = f"{row['switch_ports']:,}" if has_switches else ""
        bisection = format_rate(row["bisection_bandwidth"])
        if row["bisection_is_estimate"]:
            bisection = f"at most {bisection}"
        table.append([name, f"{row['ranks']:,}", f"{row['links']:,}", ports, bisection])
    return [without_empty_columns(table)] if compared else []


def unlike_topologies(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Notes on what makes the topologies' traffic differ."""
    notes = []
    ranks = {row["topology"]: row["ranks"] for row in rows}
    if len(set(ranks.values())) > 1:
        counts = listed(f"{count:,} in {name}" for name, count in ranks.items())
        notes.append(f"The topologies differ in their ranks ({counts}), so a step on all ranks is not the same work.")
    rates = {row["topology"]: row["link_bandwidth"] for row in rows if row["link_bandwidth"]}
    if len({f"{rate:.6g}" for rate in rates.values()}) > 1:
        each = listed(f"{format_rate(rate)} in {name}" for name, rate in rates.items())
        notes.append(f"A load of 1 is one link of each topology ({each}); to offer them the same, give loads as rates.")
    return notes


def attributed(rows: Sequence[Mapping[str, Any]], general_notes: Mapping[str, str]) -> list[str]:
    """The rows' notes, once each, with the policies or models that they are about unless that is all."""
    about: dict[str, list[Mapping[str, Any]]] = {}
    for row in rows:
        for note in filter(None, dict.fromkeys(general_notes.get(note, note) for note in row["notes"])):
            about.setdefault(note, []).append(row)
    ran, several = [row for row in rows if not row["error"]], len({row["topology"] for row in rows}) > 1

    def subjects(some: list[Mapping[str, Any]]) -> str:
        models = dict.fromkeys(row["sharing"] for row in some)
        if len(some) == sum(row["sharing"] in models for row in ran):
            return f"under {listed(models)}"
        names = (f"{row['routing']} on {row['topology']}" if several else row["routing"] for row in some)
        return listed(dict.fromkeys(names))

    return [note if len(some) >= len(ran) else f"{subjects(some)}: {note}" for note, some in about.items()]
