"""`netgraph sweep`."""

import json
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from netgraph.cli.common import AsJson, Changes, ScenarioFile, changed_scenario, out_option, show, working
from netgraph.errors import InputError
from netgraph.text import aligned, counted, in_one_key_order
from netgraph.units import format_ns

_MOST_ROWS = 24


def sweep(
    file: ScenarioFile,
    out: Annotated[Path | None, out_option("DIR", "The sweep's folder; by default sweeps/NAME.")] = None,
    changes: Changes = None,
    traces: Annotated[bool, typer.Option("--traces/--no-trace", help="Keep each point's trace.")] = False,
    workers: Annotated[int | None, typer.Option(help="Local processes; by default one per core.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run every combination in a scenario's `sweep:` block. The same command resumes after a kill."""
    from netgraph import sweeps

    folder = out or Path("sweeps", file.stem)
    options: dict[str, Any] = {"traces": traces, "workers": workers, "scheduler": scheduler}
    # A batch system ends a job with SIGTERM, which should save the summary as Ctrl-C does.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with working("Sweeping") as progress:
            table = sweeps.sweep(changed_scenario(file, changes), folder, **options, progress=progress, notify=print)
    except KeyboardInterrupt:
        print(f"Interrupted. Whatever finished is in {folder}, and the same command resumes.", file=sys.stderr)
        raise
    finally:
        signal.signal(signal.SIGTERM, handler)
    rows, keys = table.to_pylist(), json.loads(table.schema.metadata[b"netgraph.keys"])
    failed = [row for row in rows if row["error"]]
    if len(failed) == len(rows):
        raise InputError(f"every point failed, so nothing was written; the first said: {failed[0]['error']}")
    data = [row | {"steps": row["steps"] and json.loads(row["steps"])} for row in rows]
    more = f", of which the first {_MOST_ROWS} are shown" if len(rows) > _MOST_ROWS else ""
    show(f"{_table(data, keys)}\n\n{counted(len(rows), 'point')}{more}: {folder / 'summary.parquet'}", data, as_json)
    if failed:
        stale = sum(row["stale"] for row in failed)
        kept = f"; the earlier results of {counted(stale, 'point')} are kept, marked as stale" if stale else ""
        first = f"Point {failed[0]['point']}: {failed[0]['error']}"
        print(f"{counted(len(failed), 'point')} failed{kept}. {first}", file=sys.stderr)


def _table(rows: list[dict[str, Any]], keys: list[str]) -> str:
    shown = rows[:_MOST_ROWS]
    ports_differ = len({row["switch_ports"] for row in rows if not row["error"]}) > 1
    figures = [_figures(row, ports_differ) for row in shown]
    header = list(dict.fromkeys(heading for row in figures for heading in row))
    columns = [in_one_key_order([str(row[key]) for row in shown]) for key in ("point", *keys)]
    columns += [[row.get(heading, "") for row in figures] for heading in header]
    return aligned([["point", *keys, *header], *map(list, zip(*columns, strict=True))])


def _figures(row: dict[str, Any], with_ports: bool) -> dict[str, str]:
    """By heading."""
    stale = " (stale)" if row["stale"] else ""
    if row["error"]:
        return {"makespan": f"failed{stale}"}
    cells = {"makespan": format_ns(row["makespan_ns"]) + stale}
    for name, step in row["steps"].items():
        if "step_time_ns" in step:
            cells[f"{name}: step time"] = format_ns(step["step_time_ns"])
    cells["mean flow"] = "" if row["mean_flow_ns"] is None else format_ns(row["mean_flow_ns"])
    if with_ports:
        cells["switch ports"] = f"{row['switch_ports']:,}"
    return cells
