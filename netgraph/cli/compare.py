"""`netgraph compare`."""

from pathlib import Path
from typing import Annotated

import typer

from netgraph.cli.common import (
    AsJson,
    Changes,
    Engine,
    ScenarioFile,
    changed_scenario,
    out_option,
    show,
    split_specs,
    working,
)
from netgraph.errors import InputError, RoutingError

_ROUTING = "Such as xy,valiant,mine.py:route or '{kind: spray, k: 4}'."
_SHARING = "Such as hop,'{kind: fair}'. By default the scenario's, else reserve,fair."
_TOPOLOGY = "A file or '{kind: torus, shape: [8, 8]}', in place of the scenario's. Give it once for each."

Routing = Annotated[list[str] | None, typer.Option(metavar="POLICIES", help=_ROUTING)]
Topology = Annotated[list[str] | None, typer.Option(metavar="FABRIC", help=_TOPOLOGY)]


def make_folder(out: Path | None, what: str) -> None:
    """Before the runs, so that a bad folder fails early."""
    try:
        if out:
            out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot save the {what} in {out}: {error.strerror}") from None


def compare(
    file: ScenarioFile,
    routing: Routing = None,
    sharing: Annotated[list[str] | None, typer.Option(metavar="MODELS", help=_SHARING)] = None,
    topology: Topology = None,
    seeds: Annotated[int, typer.Option(help="How often each random policy runs.")] = 5,
    out: Annotated[Path | None, out_option("DIR", "Save DIR/compare.parquet.")] = None,
    changes: Changes = None,
    engine: Engine = None,
    as_json: AsJson = False,
) -> None:
    """Run one scenario under several routing policies, or on several topologies, side by side."""
    from netgraph.analysis.compare.comparison import run_comparison

    scenario = changed_scenario(file, changes)
    policies, models = split_specs(routing, "--routing"), split_specs(sharing, "--sharing")
    make_folder(out, "comparison")
    with working("Comparing") as progress:
        found = run_comparison(
            scenario, policies, models, seeds, None, engine, progress, split_specs(topology, "--topology")
        )
    show(found, found.summaries(), as_json)
    if all(row["error"] for row in found.rows):
        raise RoutingError(f"every policy failed: {found.rows[0]['error']}")
    if out:
        found.write(out)
