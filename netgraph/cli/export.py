"""`netgraph export`."""

import re
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

from netgraph.cli.common import Changes, changed_scenario, out_option, working
from netgraph.errors import InputError, check_choice
from netgraph.files import locate, read_text
from netgraph.formats.topology import export as topology_files
from netgraph.formats.workload import export as workload_files
from netgraph.scenario import Scenario, build_graph, build_workload

# By format, the suffix of a file that the user does not name.
_SUFFIXES = {format: format for format in topology_files.SUFFIXES.values()} | {"table": "csv", "perfetto": "json"}
_SUFFIXES |= dict.fromkeys(workload_files.FORMATS, "cm")


def export(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A scenario, a topology file or a trace folder.")],
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="The same as --out.")] = None,
    out: Annotated[Path | None, out_option("FILE", "By default the source's name, in this folder.")] = None,
    format: Annotated[
        str | None, typer.Option(help="graphml, csv, tsv, parquet, cm or perfetto; by default the file's suffix.")
    ] = None,
    changes: Changes = None,
) -> None:
    """Write a topology as GraphML or a link table, a workload as htsim's .cm, or a trace as a Perfetto timeline."""
    if file and out:
        raise InputError(f"name one file to write, not both {file} and {out}")
    is_trace = locate(source).is_dir()
    format = None if format is None else check_choice("format", format.lower(), _SUFFIXES)
    if format is not None and is_trace != (format == "perfetto"):
        raise InputError("a trace folder is exported as perfetto, and a scenario or topology in the other formats")
    suffix = _SUFFIXES[format or ("perfetto" if is_trace else "graphml")]
    out = file or out or Path(f"{source.resolve().stem}.{'perfetto.' if is_trace else ''}{suffix}")
    if is_trace:
        if changes or out.suffix.lower() in (*topology_files.SUFFIXES, *workload_files.SUFFIXES):
            raise InputError("a trace is exported as it is, as Perfetto's JSON; for its topology, export its scenario")
        from netgraph.analysis.report.perfetto import write_perfetto

        write_perfetto(source, out)
        print(f"Wrote {out}; open it at ui.perfetto.dev.")
        return
    scenario = _scenario(source, changes)
    with working("Exporting"), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        graph = build_graph(scenario)
        is_workload = format in workload_files.FORMATS if format else out.suffix.lower() in workload_files.SUFFIXES
        work = build_workload(scenario, graph) if is_workload else None
        if out.exists() and any(out.samefile(path) for path in scenario.inputs):
            raise InputError(f"{out} is one of the inputs, so it is left alone; name another file with -o")
        if work is None:
            topology_files.write_topology(graph, out, format)
        else:
            workload_files.write_workload(work, out, format)
    for warning in caught:
        print(f"netgraph: warning: {warning.message}", file=sys.stderr)
    print(f"Wrote {out}.")


def _scenario(source: Path, changes: list[str] | None) -> Scenario:
    """A scenario, or a topology file wrapped in one so that `--set topology.bandwidth=...` works."""
    head = read_text(source, 2**20, head=True)
    if re.search(r"""(^|[{,])\s*["']?topology["']?\s*:""", head, re.MULTILINE) and "npus_count" not in head:
        return changed_scenario(source, changes)
    return changed_scenario(Scenario({"topology": {"file": str(source)}}), changes)
