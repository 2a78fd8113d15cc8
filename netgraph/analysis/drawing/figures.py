"""Figures by name, saved in print quality."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from netgraph.analysis.drawing import curves, fabric, links, runs, slowdown, studies
from netgraph.analysis.drawing.studies import Where
from netgraph.analysis.drawing.style import styled
from netgraph.analysis.sources import Results, Study, open_source
from netgraph.analysis.trace_view import TraceView
from netgraph.errors import InputError, check_choice, check_count, listed
from netgraph.files import PathLike, replacing, resolve
from netgraph.trace.result import Result

# Without dates and versions, the same run gives the same bytes.
FORMATS: dict[str, dict[str, None]] = {
    "png": {"Software": None},
    "svg": {"Date": None, "Creator": None, "Format": None, "Type": None},
    "pdf": {"CreationDate": None, "Creator": None, "Producer": None},
}
OF_A_RUN: dict[str, Callable[[TraceView], Figure]] = {
    "fabric": lambda trace: fabric.marked_fabric(trace)[0],
    "timeline": runs.timeline,
    "utilization": links.utilization,
    "heat_map": links.heat_map,
    "flow_times": runs.flow_times,
    "slowdown": slowdown.slowdown_by_size,
    "critical_path": runs.path_costs,
}
_OPTIONS = {"run": (), "compare": ("y", "where"), "curve": ("y", "where"), "sweep": ("x", "y", "series", "where")}


def figure_names(source: Result | Study) -> list[str]:
    """The figures that can be drawn of it, the default first."""
    if isinstance(source, Result):
        return list(OF_A_RUN)
    if source.kind == "curve":
        return ["latency", "throughput"]
    return ["latency", "makespan"] if studies.load_key(source) or source.is_loaded else ["makespan", "latency"]


def plot(
    source: Results,
    figure: str | PathLike | None = None,
    out: PathLike | None = None,
    *,
    x: str | None = None,
    y: str | None = None,
    series: str | None = None,
    where: Mapping[str, Any] | None = None,
    dpi: int = 200,
) -> Figure:
    """Draw one figure of a run, a comparison, a curve or a sweep.

    Parameters
    ----------
    source : Result, pyarrow.Table, str or path
        What `simulate`, `compare`, `curve` or `sweep` returned, or the folder that holds it.
    figure : str, optional
        Of a run: `fabric` (the default), `timeline`, `utilization`, `heat_map`, `flow_times`, `slowdown` or
        `critical_path`. Of a comparison or a sweep: `makespan` or `latency`. Of a curve: `latency` or `throughput`.
        A file name here is taken as `out`.
    out : str or path, optional
        Save it there too. The name ends in .png, .svg or .pdf.
    x, series : str, optional
        The keys of a sweep for the x axis and for the curves. The end of a key will do, such as `size`.
    y : str, optional
        A column of numbers, such as `p99_flow_ns`, or a step's figure in a sweep, such as `grads.finish_ns`.
    where : mapping, optional
        Draw only the runs that have these values.
    dpi : int
        Dots per inch of a PNG, and of the dense layers of an SVG or PDF.

    Returns
    -------
    matplotlib.figure.Figure

    Notes
    -----
    Figures are at most 7 inches wide. Text stays text, and a PDF embeds its fonts. PNG and PDF use Matplotlib's font,
    which lacks some scripts, such as Chinese. SVG and the report use the viewer's fonts.

    The layout of `fabric` depends on the graph:

    - Nodes with a `coord` are drawn as a grid, with die borders and memories. Arrows keep to the right. A link that
      wraps round is a stub at the rim. One that skips nodes is an arc. Further axes are planes side by side, with
      slanted stubs between them.
    - Switches without a `coord` are drawn in tiers, by their distance from the compute nodes, with a panel for each
      direction. Servers' own switches and memories hang below.
    - Any other graph is laid out so that distance follows hops.

    It marks the links and nodes that events slowed or took down, and the links that `faults` slowed or removed.

    In the `timeline`, steps named JOB/stageN/PHASE get a row for each stage, with computes coloured by phase. Past 40
    rows, or 64 with stages, inner steps are merged into outer ones, and then the last rows are merged into one. Links
    that events changed together share a row. Past five such rows, the last row holds all the rest, and its height shows
    how many are affected.

    `utilization` and `heat_map` have at most 750 bins of time, and count links that share a resource together. The heat
    map takes in turn the busiest link of each class, and the busiest of the links with events.

    `slowdown` groups sizes by powers of two. If the trace has no `ideal_ns`, it uses an estimate, and the axis says so.

    Examples
    --------
    >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s"))
    >>> _ = work.send(0, 1, "2 MB")
    >>> axes = ng.plot(ng.simulate(work), "timeline").axes[0]
    >>> axes.get_xlabel(), float(axes.get_xlim()[1])
    ('time (ms)', 2.0)
    """
    if figure is not None and out is None and Path(str(figure)).suffix:  # plot(result, "load.png")
        figure, out = None, figure
    kind = None if out is None else file_format(resolve(out))
    dpi = check_count("dpi", dpi, 10, 1200)
    opened = open_source(source)
    names = figure_names(opened)
    spelt = figure.replace("-", "_").replace("utilisation", "utilization") if isinstance(figure, str) else figure
    name = names[0] if spelt is None else check_choice("figure", spelt, names)
    options: dict[str, Any] = {"x": x, "y": y, "series": series, "where": where}
    allowed = _OPTIONS["run" if isinstance(opened, Result) else opened.kind]
    if unused := [key for key, value in options.items() if value and key not in allowed]:
        raise InputError(f"{listed(unused)} can only be chosen for the figures of a sweep")
    if x and figure is None and isinstance(opened, Study):
        name = "latency" if studies.column_named(opened, x, opened.keys) == studies.load_key(opened) else "makespan"
    with styled():
        if isinstance(opened, Result):
            drawn = OF_A_RUN[name](TraceView(opened))
        else:
            drawn = study_figure(opened, name, **options)
        if out is not None and kind is not None:
            with replacing(resolve(out)) as draft:
                drawn.savefig(draft, format=kind, dpi=dpi, metadata=FORMATS[kind], facecolor="white")
    return drawn


def study_figure(
    study: Study, name: str, x: str | None, y: str | None = None, series: str | None = None, where: Where = None
) -> Figure:
    if study.kind == "curve":
        return curves.load_curves(study, y or ("mean_flow_ns" if name == "latency" else "accepted"), where)
    latency = "mean_crossing_ns" if study.is_loaded else "mean_flow_ns"
    y = y or (latency if name == "latency" else "makespan_ns")
    if study.kind == "compare":
        return studies.comparison(study, y, where)
    fixed = [studies.column_named(study, key, study.keys) for key in (*(where or {}), series) if key]
    load = studies.load_key(study) if name == "latency" else None
    keys = [key for key in (load, *studies.varying_keys(study), *study.keys) if key]
    if x is None and not keys:
        raise InputError("the sweep has no key to draw against")
    return studies.curves(study, x or next((key for key in keys if key not in fixed), keys[0]), y, series, where)


def file_format(path: Path) -> str:
    if path.suffix[1:].lower() not in FORMATS:
        raise InputError(f"cannot tell a figure's format from {path}; end the name in .png, .svg or .pdf")
    return path.suffix[1:].lower()
