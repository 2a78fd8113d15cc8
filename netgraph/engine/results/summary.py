"""From a finished run to a `Result`. The summary's figures are worked out when first asked for."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from netgraph.arrays import blocks
from netgraph.engine.results.long_hop_note import note_long_hops
from netgraph.engine.results.parts import part_counts
from netgraph.engine.results.run import Run
from netgraph.ops.annotations import Outcome, Summary
from netgraph.ops.columns import TRANSFER
from netgraph.text import counted
from netgraph.topologies.faults import dead_links_of
from netgraph.topologies.ports import switch_ports
from netgraph.trace.result import Result, Source
from netgraph.units import PS_PER_NS, format_ns, to_ps

if TYPE_CHECKING:
    import pyarrow as pa

TABLES = ("flows", "tasks", "routes", "links", "nodes")

_BUSIEST_LINKS = 5
_NOT_DESCRIBED = ("notes", "dead_links", "events_until")  # the trace or its notes say these in another way


def bus_factor(collective: str, ranks: int) -> float:
    """Bus bandwidth over algorithm bandwidth, as nccl-tests defines it."""
    if collective in ("broadcast", "reduce", "send_recv"):
        return 1.0
    return (2 if collective == "all_reduce" else 1) * (ranks - 1) / ranks


def table_sources(run: Run) -> dict[str, Source]:
    optional = {"collectives": bool(run.annotations.collectives), "link_bytes": run.intervals is not None}
    optional |= {"events": len(run.changes.time) > 0, "dead_links": len(dead_links_of(run.fabric)) > 0}
    names = [*TABLES, *(name for name, is_present in optional.items() if is_present)]
    return {name: partial(_batches, run, name) for name in names}


def result_of(run: Run, sources: dict[str, Source]) -> Result:
    return Result(run.makespan_ns, partial(_summary, run), sources, run.general_notes)


def _batches(run: Run, table: str, columns: Sequence[str] | None) -> Iterator["pa.RecordBatch"]:
    from netgraph.engine.results.tables import batches  # a run without a trace never imports Arrow

    return batches(run, table, columns)


def _summary(run: Run) -> Summary:
    summary = _figures(run)
    if run.changes_in_run:
        _add_events(run, summary)
    note_long_hops(run, summary)
    for report in run.annotations.reporters.values():
        report(Outcome(run.times, run.fabric, run.sharing, run.finishes), summary)
    return summary


def _figures(run: Run) -> Summary:
    fabric, (size, flows, utilization) = run.fabric, run.link_totals
    bound = run.resource_bound_ns
    busiest = np.lexsort((-utilization, -bound[fabric.resource]))[:_BUSIEST_LINKS].tolist()
    return {
        "makespan_ns": run.makespan_ns,
        "flows": int(run.route_totals[1].sum()),
        "bytes": sum(run.route_totals[0].tolist()),
        "routing": run.routing.name,
        "sharing": run.sharing.name,
        "sharing_options": dict(run.sharing.options),
        "engine": run.engine,
        "seed": run.seed,
        "seeded": bool(run.plan.seeded or (run.routing.draws and run.timings.replanned is not None)),
        "sprays_by_load": run.plan.balances,
        "resource_bound_ns": float(bound.max(initial=0)),
        "busiest_resource": fabric.resource_name(busiest[0]) if bound.any() else None,
        "busiest_links": [
            {"link_id": link, "link": fabric.link_name(link), "flows": int(flows[link])}
            | {"bytes": int(size[link]), "utilization": float(utilization[link])}
            for link in busiest
            if flows[link]
        ],
        "steps": _step_figures(run),
        "topology": _described(fabric.graph.graph)
        | {"ranks": len(fabric.ranks), "nodes": len(fabric.labels), "links": len(size)}
        | {"switch_ports": sum(switch_ports(fabric).values())},
        "details": [],
        "notes": list(run.annotations.notes),
    }


def _add_events(run: Run, summary: Summary) -> None:
    assert run.timings.stalled is not None
    stalled = np.flatnonzero(run.timings.stalled)
    rerouted = np.flatnonzero(run.plan.values("rerouted", slice(None)))
    figures = summary["events"] = {
        "changes": run.changes_in_run,
        "links": len(np.unique(run.changes.link[: run.changes_in_run])),
        "stalled_transfers": len(np.unique(run.plan.op_ids(stalled))),
        "rerouted_transfers": len(np.unique(run.plan.op_ids(rerouted))),
        "longest_stall_ns": int(run.timings.stalled.max()) / PS_PER_NS,
    }
    line = f"{counted(figures['changes'], 'change')} to {counted(figures['links'], 'link')}"
    if len(stalled):
        line += f"; {counted(figures['stalled_transfers'], 'transfer')} stalled"
        line += f", for up to {format_ns(figures['longest_stall_ns'])}"
    if len(rerouted):
        line += f"; {counted(figures['rerouted_transfers'], 'transfer')} rerouted on the way"
    summary["details"].append(["events", line])


def _step_figures(run: Run) -> dict[str, dict[str, Any]]:
    """Each step's span and traffic. A step includes the steps inside it."""
    latest = np.iinfo(np.int64).max
    reductions = {
        "ready_ns": np.minimum,
        "start_ns": np.minimum,
        "finish_ns": np.maximum,
        "flows": np.add,
        "bytes": np.add,
    }
    totals = {
        key: np.full(len(run.steps), latest if reduction is np.minimum else 0) for key, reduction in reductions.items()
    }
    for rows in blocks(len(run.rows["kind"])):
        labels, moves = run.rows["step"][rows], run.rows["kind"][rows] == TRANSFER
        starts = np.flatnonzero(np.diff(labels, prepend=-1))
        flows = part_counts(run.plan, run.timings.route, rows)
        columns = (*run.row_times(rows), flows, np.where(moves, run.rows["amount"][rows], 0))
        for (key, reduction), column in zip(reductions.items(), columns, strict=True):
            reduction.at(totals[key], labels[starts], reduction.reduceat(column, starts, dtype=np.int64))
    index = {name: step for step, name in enumerate(run.steps)}
    for name, inner in reversed(index.items()):
        if (outer := index.get(name.rpartition("/")[0], inner)) < inner:
            for key, reduction in reductions.items():
                totals[key][outer] = reduction(totals[key][outer], totals[key][inner])
    steps = {}
    for name, step in index.items():
        if totals["ready_ns"][step] < latest:
            figures = {
                key: int(t[step]) / PS_PER_NS if key.endswith("_ns") else int(t[step]) for key, t in totals.items()
            }
            steps[name] = figures | _with_bandwidths(run.annotations.facts.get(name, {}), figures)
    return steps


def _with_bandwidths(facts: dict[str, Any], figures: dict[str, float]) -> dict[str, Any]:
    time_ns = figures["finish_ns"] - figures["ready_ns"]
    if "collective" not in facts or not time_ns:
        return facts
    algbw = facts["size"] / time_ns * 1e9
    return facts | {"algbw": algbw, "busbw": algbw * bus_factor(facts["collective"], facts["ranks"])}


def _described(attributes: Mapping[Any, Any]) -> dict[str, Any]:
    """The graph's plain attributes, with times in nanoseconds like the rest of the summary."""
    described: dict[str, Any] = {}
    for key, value in attributes.items():
        if key == "reroute_after" and value is not None:
            described["reroute_after_ns"] = to_ps(value, key) / PS_PER_NS
        elif key not in _NOT_DESCRIBED and _is_plain(value):
            described[str(key)] = list(value) if isinstance(value, tuple) else value
    return described


def _is_plain(value: Any) -> bool:
    items = value if isinstance(value, list | tuple) and len(value) <= 32 else [value]
    return all(isinstance(item, str | int | float) for item in items)
