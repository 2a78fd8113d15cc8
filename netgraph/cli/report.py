"""`netgraph report` and `netgraph plot`."""

from pathlib import Path
from typing import Annotated

import typer

import netgraph as ng
from netgraph.cli.common import key_and_value, out_option
from netgraph.errors import InputError, check_choice

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a trace, a comparison, a curve or a sweep.")]

_FIGURE = (
    "Of a trace: fabric, timeline, utilization, heat_map, flow_times, slowdown or critical_path. "
    "Of a comparison or sweep: makespan or latency. Of a curve: latency or throughput."
)
_OUT = "A .png, .svg or .pdf file for one figure, or a folder for all; by default figures/NAME."


def report(
    folder: Folder, out: Annotated[Path | None, out_option("FILE", "By default report.html in DIR.")] = None
) -> None:
    """Write one self-contained page: the summary, the explanation and the figures."""
    print(f"Report: {ng.report(folder, out)}")


def plot(
    folder: Folder,
    figure: Annotated[str | None, typer.Argument(help=_FIGURE)] = None,
    out: Annotated[Path | None, out_option("PATH", _OUT)] = None,
    kind: Annotated[str | None, typer.Option("--format", help="In a folder: png (the default), svg or pdf.")] = None,
    x: Annotated[str | None, typer.Option("--x", metavar="KEY", help="A sweep's key for the x axis.")] = None,
    y: Annotated[str | None, typer.Option("--y", metavar="COLUMN", help="A column, such as p99_flow_ns.")] = None,
    series: Annotated[str | None, typer.Option(metavar="KEY", help="The key that gets a curve per value.")] = None,
    where: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Draw only these points.")] = None,
    dpi: Annotated[int, typer.Option(help="Of a PNG, and of the dense layers of an SVG or PDF.")] = 200,
) -> None:
    """Save figures as PNG, SVG or PDF."""
    from netgraph.analysis.drawing.figures import FORMATS, figure_names, file_format
    from netgraph.analysis.sources import open_source

    conditions = [key_and_value(condition, "--where", "routing=xy") for condition in where or []]
    fixed = {key: value.strip() for key, value in conditions}
    kind = kind and check_choice("format", kind.lower().lstrip("."), FORMATS)
    if figure and Path(figure).suffix and out is None:
        out, figure = Path(figure), None
    wanted: dict[str | None, Path]
    if out and out.suffix and not out.is_dir():
        if kind not in (None, file_format(out)):
            raise InputError(f"--format is {kind}, but the file is {out}")
        wanted = {figure: out}
    else:
        out = out or Path("figures", folder.resolve().name)
        names = [figure] if figure else figure_names(open_source(folder))
        if y:  # a study's figures differ only in what is on that axis
            names = names[:1]
        wanted = {name: out / f"{name}.{kind or 'png'}" for name in names}
    for name, path in wanted.items():
        ng.plot(folder, name, path, x=x, y=y, series=series, where=fixed, dpi=dpi)
        print(f"Figure: {path}")
