"""One workload under several routing policies and sharing models, on one topology or several."""

import json
from collections.abc import Callable
from contextlib import closing
from itertools import combinations, permutations, product
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import networkx as nx
import pyarrow as pa
import pyarrow.parquet as pq

from netgraph.aliases import OneOrMany, RoutingSpec, SharingSpec
from netgraph.analysis.compare import alternatives
from netgraph.analysis.compare.alternatives import STRUCTURE, Topologies, many
from netgraph.analysis.compare.runs import Outcome, run_all
from netgraph.engine.models import COMPARED_BY_DEFAULT, SharingModel, sharing_model
from netgraph.engine.simulate import ENGINES
from netgraph.errors import (
    LimitError,
    RoutingError,
    check_choice,
    check_count,
    listed,
)
from netgraph.files import replacing
from netgraph.ops.service import SERVICE
from netgraph.ops.workload import Workload
from netgraph.routing.policies.linear_program import MAX_OPTIMAL_WORK
from netgraph.routing.policies.optimal import program_for
from netgraph.scenario import Scenario, ScenarioLike, build_graph, build_workload, load_scenario
from netgraph.scenario.running import seed_of
from netgraph.text import aligned, spread, with_notes, without_empty_columns
from netgraph.trace.parquet import version_metadata
from netgraph.units import format_bytes, format_ns

MAX_SEEDS = 1000
SEEDS = 5

_TIMES = ("makespan_ns", "makespan_min_ns", "makespan_max_ns", "mean_flow_ns", "p99_flow_ns")
_CROSSING = ("mean_crossing_ns", "p99_crossing_ns")
SCHEMA = pa.schema(
    {"routing": pa.string(), "sharing": pa.string()}
    | dict.fromkeys([*_TIMES, "mean_hops", "resource_bound_ns", "optimal_bound_ns", "optimal_ratio"], pa.float64())
    | dict.fromkeys(["busiest_link_bytes", "flows", "bytes", "seeds"], pa.int64())
    | {"error": pa.string(), "topology": pa.string()}
    | STRUCTURE
    | dict.fromkeys([*_CROSSING, "load", "accepted", "link_bandwidth"], pa.float64())
)

_QUICK_OPTIMAL_WORK = 600_000_000  # work for the linear program: a few seconds
_MARGIN = 1.01  # runs closer than this are not said to be ranked differently


class Comparison(NamedTuple):
    rows: list[dict[str, Any]]  # the columns of `SCHEMA`, and the summary of the median run
    notes: list[str]

    def table(self) -> pa.Table:
        metadata = version_metadata() | {"netgraph.notes": json.dumps(self.notes)}
        return pa.Table.from_pylist(self.rows, SCHEMA).replace_schema_metadata(metadata)

    def write(self, folder: Path) -> None:
        with replacing(folder / "compare.parquet") as draft:
            pq.write_table(self.table(), draft)

    def summaries(self) -> list[dict[str, Any]]:
        """For `--json`. Unless topologies are compared, `topology` is the mapping that `netgraph run --json` has."""
        rows = [row | {"trace": None} for row in self.rows]
        for row in rows:
            described = row.pop("topology_summary")
            if row["bisection_bandwidth"] is None:
                row["topology"] = described
        return rows

    def __str__(self) -> str:
        cells = [_cells(row, self.is_loaded) for row in self.rows]
        header = list(dict.fromkeys(heading for row in sorted(cells, key=len, reverse=True) for heading in row))
        table = [header, *([row.get(heading, "") for heading in header] for row in cells)]
        lines = aligned(without_empty_columns(table)).splitlines()
        for number, row in enumerate(self.rows, 1):
            if row["error"]:
                lines[number] += ": " + " ".join(row["error"].split())
        return with_notes(["\n".join(lines), *map(aligned, alternatives.structure_tables(self.rows))], self.notes)

    @property
    def is_loaded(self) -> bool:
        return any(row["load"] for row in self.rows)


def _cells(row: dict[str, Any], loaded: bool) -> dict[str, str]:
    """By heading. At an offered load the makespan is mostly the time over which flows arrive, so it is left out."""
    topology = "" if row["bisection_bandwidth"] is None else row["topology"]
    cells = {"topology": topology, "routing": row["routing"], "sharing": row["sharing"]}
    if row["error"]:
        return cells | {"mean latency" if loaded else "makespan": "failed"}
    time = {key: "" if row[key] is None else format_ns(row[key]) for key in (*_TIMES, *_CROSSING, "resource_bound_ns")}
    some_stay = row["mean_crossing_ns"] != row["mean_flow_ns"]
    hops = "" if row["mean_hops"] is None else f"{row['mean_hops']:.2f}"
    if loaded:
        cells |= {"mean latency": time["mean_crossing_ns"], "p99 latency": time["p99_crossing_ns"]}
        cells |= {"offered": f"{row['load']:.3g}", "accepted": f"{row['accepted']:.3g}"}
        cells |= {"mean with flows to self": time["mean_flow_ns"] if some_stay else "", "hops": hops}
    else:
        cells |= {
            "makespan": time["makespan_ns"],
            "over seeds": spread(time["makespan_min_ns"], time["makespan_max_ns"]),
            "mean flow": time["mean_flow_ns"],
            "mean crossing": time["mean_crossing_ns"] if some_stay else "",
            "p99 flow": time["p99_flow_ns"],
            "hops": hops,
            "busiest link": f"{format_bytes(row['busiest_link_bytes'])}, {time['resource_bound_ns']}",
            "x optimal": "" if row["optimal_ratio"] is None else f"{row['optimal_ratio']:.2f}",
        }
    return cells


def compare(
    source: Workload | ScenarioLike,
    routing: OneOrMany[RoutingSpec] = None,
    sharing: OneOrMany[SharingSpec] = None,
    *,
    seeds: int = SEEDS,
    seed: int | None = None,
    engine: str | None = None,
    topologies: Topologies = None,
) -> pa.Table:
    """Run the same traffic under several routing policies and sharing models, or on several topologies.

    Parameters
    ----------
    source : Workload, str, path or mapping
        A workload, or a scenario.
    routing : list, optional
        Policies as `simulate` takes them; also one policy, or names between commas. By default the scenario's runs
        beside some that suit the fabric. With `topologies`, the default is one policy for each: the scenario's if it
        can route there, else the topology's own.
    sharing : list, optional
        Sharing models, given likewise. By default the scenario's. If it names none, `reserve` and `fair` both run,
        and so does the topology's own. A note says where they rank the policies differently by more than 1%. With
        weights or priorities, `fair` runs alone.
    seeds : int
        How many times a random policy runs. Its row is the run of median makespan or, at an offered load, latency.
    seed : int, optional
        The first of those seeds; by default the scenario's, else 0.
    engine : str, optional
        `auto`, `simpy` or `compiled`; by default the scenario's, else `auto`.
    topologies : list or mapping, optional
        Fabrics in place of the source's own: graphs, files or `{kind: ...}`, in a list or by name. A scenario's steps
        are built once for each fabric, so a collective gets that fabric's rings and a pattern its shape. A `Workload`
        keeps the same messages, and needs the same ranks.

    Returns
    -------
    pyarrow.Table
        A row for each topology, model and policy, with times in nanoseconds; docs/guides/comparing.md lists the
        columns. A policy that fails has the reason in `error`.

    Notes
    -----
    The engine `auto` is chosen for all the runs together. Once the finished runs show that it would save time, the
    rest are spread over one process for each core, as far as memory allows. Your own policies and devices always run
    in your process.

    Examples
    --------
    On a 2 x 2 mesh, `xy` sends both flows over the link from 1 to 3, and `yx` keeps them apart.

    >>> work = ng.Workload(ng.topologies.mesh((2, 2), bandwidth="1 GB/s"))
    >>> _ = work.send([0, 1], 3, "1 kB")
    >>> ng.compare(work, ["xy", "yx"], "fair")["makespan_ns"].to_pylist()
    [2000.0, 1000.0]
    """
    return run_comparison(source, routing, sharing, seeds, seed, engine, topologies=topologies).table()


def run_comparison(
    source: Workload | ScenarioLike,
    routing: OneOrMany[RoutingSpec],
    sharing: OneOrMany[SharingSpec],
    seeds: int,
    seed: int | None = None,
    engine: str | None = None,
    progress: Callable[[int, int], None] | None = None,
    topologies: Topologies = None,
) -> Comparison:
    seeds = check_count("seeds", seeds, most=MAX_SEEDS)
    scenario = Scenario({}) if isinstance(source, Workload) else load_scenario(source)
    values = scenario.values
    specs = many("sharing", values.get("sharing") if sharing is None else sharing)
    given_models = alternatives.named_models(specs)
    engine = check_choice("engine", engine or values.get("engine") or "auto", ENGINES)
    seed = check_count("seed", seed_of(scenario) if seed is None else seed, 0)
    named = alternatives.named_policies(many("routing", routing), scenario)
    graphs = {"": None} if topologies is None else alternatives.named_graphs(topologies, scenario)
    rows, rankings, notes, general_notes = list[dict[str, Any]](), list[str](), list[str](), dict[str, str]()
    has_events = False
    for number, (topology, graph) in enumerate(graphs.items()):
        began = perf_counter()
        with alternatives.about_topology(topology, topologies):
            work = _workload(source, scenario, graph)
            fabric = work.on(work.graph).fabric
            if graph is None:
                policies = named or alternatives.usual_policies(scenario, fabric)
            else:
                policies = named or alternatives.own_policy(scenario, fabric, may_not_suit=True)
            models = given_models or _usual_models(work)
        has_events |= bool(fabric.link_events)
        built, first = perf_counter() - began, len(rows)
        bound, about_bound = _optimal_bound(work, any(not policy.strategy.oblivious for policy in policies.values()))
        columns = {"topology": topology or fabric.graph.name or "graph", "optimal_bound_ns": bound}
        columns |= alternatives.structure(fabric, with_bisection=graph is not None)
        cases = list(product(models.values(), [policy.strategy for policy in policies.values()]))
        with scenario.at(None), closing(run_all(work, cases, engine, range(seed, seed + seeds))) as outcomes:
            for (model_name, name), outcome in zip(product(models, policies), outcomes, strict=True):
                general_notes |= outcome["general_notes"]
                row = _row(outcome)
                row |= {"routing": name, "sharing": model_name, "topology_summary": row["topology"]} | columns
                row["seconds"] = {"build": built, "route": 0.0, "simulate": 0.0, **row["seconds"], "write": 0.0}
                row["optimal_ratio"] = row["makespan_ns"] / bound if bound and not row["error"] else None
                rows.append(row)
                if progress:
                    progress(number * len(cases) + len(rows) - first, len(graphs) * len(cases))
        prefix = f"{topology}: " if topology else ""
        rankings += [prefix + note for note in _disagreements(rows[first:], models)]
        notes += [prefix + note for note in about_bound]
    notes = [] if any(row["load"] for row in rows) else [*_about_optimal(rows, has_events), *notes]
    notes = [*rankings, *alternatives.unlike_topologies(rows), *alternatives.attributed(rows, general_notes), *notes]
    for row in rows:
        row["notes"] += rankings
    return Comparison(rows, notes)


def _workload(source: Workload | ScenarioLike, scenario: Scenario, graph: nx.Graph | None) -> Workload:
    """The source's workload on its own topology, or on `graph`. A scenario's steps are built for that graph."""
    if isinstance(source, Workload):
        return source if graph is None else source.on(graph)
    return build_workload(scenario, build_graph(scenario) if graph is None else graph)


def _usual_models(work: Workload) -> dict[str, SharingModel]:
    """Among them the topology's own, which a plain run uses, but none that would refuse weights or priorities."""
    models = alternatives.named_models([*COMPARED_BY_DEFAULT, sharing_model(None, work.graph)])
    if work.stored().columns.keys() & SERVICE:
        return {name: model for name, model in models.items() if model.shares_bandwidth}
    return models


def _score(row: dict[str, Any]) -> float:
    """What a run is judged by: its latency at an offered load, and otherwise its makespan."""
    return (row["load"] and row["mean_crossing_ns"]) or row["makespan_ns"]


def _row(outcome: Outcome) -> dict[str, Any]:
    """The figures of the median run."""
    if "error" in outcome:
        blank: dict[str, Any] = {"engine": None, "steps": {}, "seconds": {}, "notes": []}
        return dict.fromkeys(SCHEMA.names) | blank | {"error": outcome["error"]}
    runs = sorted(outcome["runs"], key=_score)
    median = runs[(len(runs) - 1) // 2]
    return median | {
        "makespan_min_ns": min(run["makespan_ns"] for run in runs),
        "makespan_max_ns": max(run["makespan_ns"] for run in runs),
        "busiest_link_bytes": next((link["bytes"] for link in median["busiest_links"]), 0),
        "seeds": len(runs),
        "error": None,
    }


def _optimal_bound(work: Workload, needed: bool) -> tuple[float | None, list[str]]:
    """The nanoseconds that the busiest resource needs under the best routing, or why that is not known."""
    if work.devices:
        return None, ["There is no `optimal` bound: what devices send is known only by running them."]
    work = work.on(work.graph)
    try:
        bound = program_for(work.fabric, work).bound(MAX_OPTIMAL_WORK if needed else _QUICK_OPTIMAL_WORK) * 1e9
    except LimitError:
        return None, ["The `optimal` bound is left out, since the linear program would be too large."]
    except RoutingError:
        return None, []  # every row gives the reason
    return bound, []


def _about_optimal(rows: list[dict[str, Any]], has_events: bool) -> list[str]:
    bounds = {row["optimal_bound_ns"] for row in rows}
    if not any(bounds):
        return []
    time = f"{format_ns(bounds.pop())}, " if len(bounds) == 1 else ""
    note = f"`x optimal` is the makespan over {time}the least that any routing's busiest link needs."
    if has_events:
        note += " That bound is for the fabric without its events, so it may be out of reach."
    return [note]


def _disagreements(rows: list[dict[str, Any]], models: dict[str, SharingModel]) -> list[str]:
    runs = {(row["sharing"], row["routing"]): row for row in rows if not row["error"]}
    names = list(dict.fromkeys(name for _, name in runs))

    def beats(sharing: str, one: str, other: str) -> bool:
        ours, theirs = runs.get((sharing, one)), runs.get((sharing, other))
        return bool(ours and theirs and _score(ours) * _MARGIN < _score(theirs))

    notes = []
    for first, second in combinations(models, 2):
        flips = [(a, b) for a, b in permutations(names, 2) if beats(first, a, b) and beats(second, b, a)]
        if flips:
            pairs = listed((f"{a} beats {b}" for a, b in flips), 4)
            note = f"`{first}` and `{second}` rank the policies differently: {pairs} under `{first}`"
            note += f", and the reverse under `{second}`."
            for circuit, packet in permutations((first, second)):
                if models[circuit].holds_path and models[packet].shares_bandwidth:
                    note += f" `{circuit}` models circuit switching, and `{packet}` packet switching."
            notes.append(note)
    return notes
