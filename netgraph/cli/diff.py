"""`netgraph diff`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import netgraph as ng
from netgraph.cli.common import AsJson, out_option, show


def diff(
    a: Annotated[Path, typer.Argument(metavar="A", help="A trace's folder.")],
    b: Annotated[Path, typer.Argument(metavar="B", help="Another. A change is B's figure less A's.")],
    out: Annotated[Path | None, out_option("FILE", "Also write a report, as a web page.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say what differs between two traces: settings, critical paths, steps, flow times, collectives and links."""
    difference = ng.diff(a, b)
    show(difference, difference.summary(), as_json)
    if out:
        print(f"Report: {ng.report(difference, out)}", file=sys.stderr if as_json else sys.stdout)
