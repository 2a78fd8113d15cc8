"""`netgraph run`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Annotated

import typer

from netgraph.cli.common import AsJson, Changes, Engine, ScenarioFile, changed_scenario, out_option, show, working
from netgraph.scenario import run_scenario
from netgraph.trace.result import write_files
from netgraph.trace.summary import is_offered_load, summary_text


def run(
    file: ScenarioFile,
    out: Annotated[Path | None, out_option("DIR", "The trace's folder; by default traces/NAME.")] = None,
    changes: Changes = None,
    engine: Engine = None,
    no_trace: Annotated[bool, typer.Option("--no-trace", help="Write nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Simulate a scenario, print a summary and save the trace."""
    scenario = changed_scenario(file, changes).with_values({"engine": engine} if engine else {})
    folder = out or Path("traces", file.stem)
    with working("Simulating") as progress, ExitStack() as stack:
        if not no_trace:
            from netgraph.trace.folder import claim

            replace = stack.enter_context(claim(folder))
        result = run_scenario(scenario, progress)
        if not no_trace:
            began = perf_counter()
            replace(partial(write_files, result))
            result.seconds["write"] = perf_counter() - began
    summary = result.summary()
    rows = summary["details"]
    if is_offered_load(summary):
        from netgraph.analysis.compare.flow_times import latency_text

        if latency := latency_text(result):
            rows = [["latency", f"{latency}, of the flows that use a link"], *rows]
    text = summary_text(summary | {"details": rows})
    show(
        text if no_trace else f"{text}\n\nTrace: {folder}",
        summary | {"trace": None if no_trace else str(folder)},
        as_json,
    )
