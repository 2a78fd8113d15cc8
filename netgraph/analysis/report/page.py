"""One self-contained page about a run, a diff, a comparison or a sweep. It holds no script and loads nothing."""

import html
import io
import json
import os
import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from netgraph.analysis.compare.alternatives import attributed, structure_tables, unlike_topologies
from netgraph.analysis.curve.table import curve_names, point_rows
from netgraph.analysis.curve.table import summary_rows as curve_summary
from netgraph.analysis.diff import render as diff_text
from netgraph.analysis.diff.difference import Difference
from netgraph.analysis.drawing import differences, runs, studies
from netgraph.analysis.drawing.fabric import Marks, marked_fabric
from netgraph.analysis.drawing.figures import FORMATS, study_figure
from netgraph.analysis.drawing.links import heat_map, utilization
from netgraph.analysis.drawing.slowdown import slowdown_by_size
from netgraph.analysis.drawing.style import styled
from netgraph.analysis.explain import render
from netgraph.analysis.explain.critical_path import critical_path
from netgraph.analysis.explain.explanation import explain_path
from netgraph.analysis.sources import Results, Study, open_source
from netgraph.analysis.trace_columns import Links
from netgraph.analysis.trace_view import TraceView
from netgraph.errors import InputError, LimitError
from netgraph.files import PathLike, replacing, resolve
from netgraph.text import Rows, counted, html_table, printable
from netgraph.trace.folder import REPORT_MARK, REPORT_NAME, is_ours
from netgraph.trace.result import Result
from netgraph.trace.summary import summary_rows, summary_tables
from netgraph.units import format_bytes, format_ns, format_rate
from netgraph.version import __version__

# What keeps the page small, however large the run.
MAX_HOVER_LINKS = 10_000
MAX_HOVER_NODES = 5_000
MAX_REPORT_POINTS = 2_000
_MOST_SWEEP_FIGURES = 4
_MOST_CHANGES = 200  # in each table of a diff
_MOST_SCENARIO_CHARACTERS = 20_000

_ABOUT_PATH = "The chain of ops that ends last. Its parts sum to the makespan."
_ABOUT_TIMELINE = "A row is coloured while any of its ops is under way. Contention and events fill the share it loses."
_ABOUT_RATES = "The payload that links carried in each interval, as a share of their capacity at that time."
_ABOUT_ESTIMATE = (
    "This figure and the next are estimates: the trace has no rates, so each flow's bytes are spread evenly over the "
    "time it was under way. Run with `interval: auto` for the real rates."
)
_ABOUT_HEAT_MAP = "The busiest links of each class, and links whose capacity changed."
_ABOUT_SLOWDOWN = "A transfer's time from ready to finish, over the time it would take alone on the same route."


class PageSection(NamedTuple):
    title: str
    text: str = ""
    svg: str = ""  # markup; all else is text
    tables: Sequence[Rows] = ()


def report(source: Results | Difference, out: PathLike | None = None) -> Path:
    """Write one self-contained web page with the summary, the explanation and the figures.

    Parameters
    ----------
    source : Result, Difference, pyarrow.Table, str or path
        What `simulate`, `diff`, `compare` or `sweep` returned, or the folder that holds it.
    out : str or path, optional
        A file whose name ends in .html, or a folder to hold report.html. By default the source's folder or, for a
        source in memory, the current one.

    Returns
    -------
    pathlib.Path
        The page.

    Notes
    -----
    The page has no script and loads nothing, and its size does not grow with the number of flows. A report in a trace's
    folder is removed when a later run replaces the trace.

    On a large fabric, hovering names only the 10,000 busiest links and 5,000 nodes. A table of runs lists the first
    2,000.

    Examples
    --------
    >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s"))
    >>> _ = work.send(0, 1, "2 MB")
    >>> page = ng.report(ng.simulate(work), "ring.html")
    >>> "The run took 2 ms" in page.read_text("utf-8")
    True
    """
    opened = source if isinstance(source, Difference) else open_source(source)
    origin = resolve(source) if isinstance(source, str | os.PathLike) else None
    origin = origin.parent if origin and origin.is_file() else origin
    path = (origin or Path()) if out is None else resolve(out)
    if path.is_dir() or not path.suffix:
        path = path / REPORT_NAME
        if path.is_file() and not is_ours(path):
            raise InputError(f"{path} was not written by netgraph, so it is left alone; name another file")
    elif path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report is a web page, so its name must end in .html, not {path.name}")
    with styled():
        if isinstance(opened, Result):
            page = _run_page(opened)
        elif isinstance(opened, Difference):
            page = _diff_page(opened)
        else:
            page = _curve_page(opened) if opened.kind == "curve" else _study_page(opened)
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {"printable": lambda text: printable(text, 600), "table": html_table}
    template = environment.from_string((files("netgraph.analysis.report") / "report.html.j2").read_text("utf-8"))
    markup = template.render(page, name=origin.resolve().name if origin else "", mark=REPORT_MARK, version=__version__)
    with replacing(path) as draft:
        draft.write_bytes(markup.encode(errors="replace"))
    return path


def _run_page(result: Result) -> dict[str, Any]:
    trace = TraceView(result)
    path = critical_path(trace)
    explanation = explain_path(trace, path)[0]
    figure, marks = marked_fabric(trace)
    hover = "Each direction of a link is drawn apart. Hover over a link or node for its name and figures."
    if len(trace.links) > MAX_HOVER_LINKS:
        hover += f" On a fabric this large only the {MAX_HOVER_LINKS:,} busiest links are named."
    rates = _ABOUT_RATES if "link_bytes" in result.table_names else _ABOUT_ESTIMATE
    costs, timeline = runs.path_costs(trace, explanation), runs.timeline(trace, path)
    sections = [
        PageSection("Fabric", hover, _svg(figure, "fabric", trace.links, marks), summary_tables(trace.summary)),
        PageSection("Critical path", _ABOUT_PATH, _svg(costs, "path"), render.tables(vars(explanation))),
        PageSection("Timeline", _ABOUT_TIMELINE, _svg(timeline, "timeline")),
        PageSection("Utilization", rates, _svg(utilization(trace), "utilization")),
        PageSection("Heat map", _ABOUT_HEAT_MAP, _svg(heat_map(trace), "heat_map")),
        PageSection("Flow times", "", _svg(runs.flow_times(trace), "flows")),
        PageSection("Slowdown", _ABOUT_SLOWDOWN, _svg(slowdown_by_size(trace), "slowdown")),
    ]
    scenario = "" if result.scenario is None else json.dumps(result.scenario, indent=2, ensure_ascii=False)
    if len(scenario) > _MOST_SCENARIO_CHARACTERS:
        scenario = scenario[:_MOST_SCENARIO_CHARACTERS] + "\n... the rest is in the trace's metadata"
    page = {"kind": "run", "facts": summary_rows(trace.summary), "sections": sections, "scenario": scenario}
    return page | {"findings": explanation.findings, "notes": explanation.notes[:50]}


def _diff_page(difference: Difference) -> dict[str, Any]:
    sections = []
    if difference.settings:
        sections.append(PageSection("Settings", tables=[diff_text.settings_table(difference.settings, _MOST_CHANGES)]))
    for key, (title, about) in diff_text.SECTIONS.items():
        if entries := diff_text.visible_changes(vars(difference), key):
            svg = _svg(differences.changes(entries), key) if len(entries) > 1 and entries[0]["change_ns"] else ""
            table = diff_text.changes_table(title, entries, _MOST_CHANGES)
            sections.append(PageSection(title.capitalize(), about, svg, [table]))
    page = {"kind": "diff", "facts": diff_text.folders(vars(difference)), "sections": sections}
    return page | {"findings": difference.findings, "notes": difference.notes}


def _curve_page(study: Study) -> dict[str, Any]:
    rows = study.rows
    named = list(zip(curve_names(rows), rows, strict=True))
    latency, throughput = (_svg(study_figure(study, name, None), name) for name in ("latency", "throughput"))
    sections = [
        PageSection("Latency against offered load", svg=latency, tables=[curve_summary(rows), *structure_tables(rows)]),
        PageSection("Accepted throughput", svg=throughput),
        PageSection("Points", tables=[point_rows(name, row) for name, row in named if row["points"]]),
    ]
    facts = [[key, ", ".join(dict.fromkeys(study.columns[key]))] for key in study.keys]
    findings = [f"{name} failed: {row['error']}" for name, row in named if row["error"]]
    return {"kind": "curve", "facts": facts, "findings": findings, "notes": _study_notes(study), "sections": sections}


def _study_page(study: Study) -> dict[str, Any]:
    rows = study.rows
    ran = [row for row in rows if row["makespan_ns"] is not None]
    failed = len(rows) - len(ran)
    facts = [["runs", f"{len(rows):,}, of which {failed:,} failed" if failed else f"{len(rows):,}"]]
    facts += [[key, ", ".join(map(_cell, dict.fromkeys(study.columns[key])))] for key in study.keys]
    # Makespans under different sharing models are not comparable, so each model has its own best run.
    findings = []
    column, figure = ("mean_crossing_ns", "mean latency") if study.is_loaded else ("makespan_ns", "makespan")
    model_keys = [key for key in study.keys if key in ("sharing", "sharing.kind")]
    for runs_of_model in studies.grouped(ran, lambda row: tuple(row[key] for key in model_keys)).values():
        best = min(runs_of_model, key=lambda row: row[column] or 0)
        values = ", ".join(f"{key} {_cell(best[key])}" for key in study.keys)
        findings.append(f"The shortest {figure} is {format_ns(best[column] or 0)}, with {values}.")
    sections = list(_study_figures(study)) if ran else []
    names = [name for name, values in study.columns.items() if any(value is not None for value in values)]
    cut = ""
    if len(rows) > MAX_REPORT_POINTS:
        rows = sorted(rows, key=lambda row: row["makespan_ns"] is not None)[:MAX_REPORT_POINTS]
        cut = f"The first {MAX_REPORT_POINTS:,}, failures first; the Parquet file has all."
    table = [[name if name in study.keys else name.removesuffix("_ns") for name in names]]
    table += [[printable(_cell(row[name], "" if name in study.keys else name), 200) for name in names] for row in rows]
    sections.append(PageSection("Runs", cut, tables=[table]))
    return {
        "kind": study.kind,
        "facts": facts,
        "findings": findings,
        "notes": _study_notes(study),
        "sections": sections,
    }


def _study_notes(study: Study) -> list[str]:
    """What the rows of a comparison or a curve show. Earlier releases stored no columns about the topologies."""
    if study.notes is not None:
        return study.notes
    rows = study.rows
    notes = unlike_topologies(rows) if {"topology", "ranks", "link_bandwidth"} <= set(study.columns) else []
    return [*notes, *attributed(rows, {})] if study.kind == "curve" else notes


def _study_figures(study: Study) -> Iterator[PageSection]:
    wanted: list[tuple[str, str, str | None]] = [("Makespan", "makespan", None), ("Flow times", "latency", None)]
    if study.is_loaded:
        wanted.reverse()
    if study.kind == "sweep":
        keys = studies.varying_keys(study)[:_MOST_SWEEP_FIGURES] or study.keys[:1]
        wanted = [("Latency against offered load", "latency", None)] if studies.load_key(study) else []
        wanted += [(f"Makespan against {key}", "makespan", key) for key in keys]
    for index, (title, name, key) in enumerate(wanted):
        try:
            yield PageSection(title, svg=_svg(study_figure(study, name, key), f"figure{index}"))
        except LimitError as error:
            yield PageSection(title, f"Not drawn: {error} in `netgraph plot`.")


def _cell(value: Any, column: str = "") -> str:
    if value is None:
        return ""
    if column.endswith("_ns"):
        return format_ns(value)
    if column == "bytes":
        return format_bytes(value)
    return f"{value:.{4 if column else 12}g}" if isinstance(value, float) else str(value)


def _svg(figure: Figure, name: str, links: Links | None = None, marks: list[Marks] | None = None) -> str:
    """A figure as markup for the page, with ids of its own and, given marks, names on hover."""
    buffer = io.StringIO()
    with mpl.rc_context({"svg.hashsalt": name}):
        figure.savefig(buffer, format="svg", dpi=170, metadata=FORMATS["svg"])
    width, height = figure.get_size_inches() * 72
    body = buffer.getvalue().partition("<svg")[2].partition(">")[2].rpartition("</svg>")[0]
    # Matplotlib's style sheet would apply to the whole page, and its group ids repeat from figure to figure.
    body = re.sub(r'<style.*?</style>|(?<=<g) id="[^"]*"', "", body, flags=re.DOTALL)
    hover = "".join(_hover(figure, links, marks)) if links is not None and marks else ""
    size = f'viewBox="0 0 {width:.2f} {height:.2f}" style="max-width:{1.75 * width:.0f}px"'
    return f'<svg id="{name}" role="img" aria-label="{name}" {size}>{body}{hover}</svg>'


def _hover(figure: Figure, links: Links, marks: list[Marks]) -> Iterator[str]:
    """Invisible strokes over the drawing, each with a title."""
    busiest = np.argsort(-links.utilization, kind="stable")[:MAX_HOVER_LINKS]
    node_layers = sum(mark.kind == "node" for mark in marks)
    nodes = np.argsort(links.kinds == "compute", kind="stable")[: MAX_HOVER_NODES // node_layers]
    for mark in marks:
        kept = np.flatnonzero(np.isin(mark.ids, busiest if mark.kind == "link" else nodes))
        points = mark.axes.transData.transform(mark.points[kept].reshape(-1, 2)) * 72 / figure.dpi
        points[:, 1] = figure.get_figheight() * 72 - points[:, 1]
        yield f'<g class="{mark.kind}s" stroke-width="{mark.size:.2f}">'
        for one, line in zip(mark.ids[kept].tolist(), points.reshape(-1, *mark.points.shape[1:]), strict=True):
            title = _link_title(links, one) if mark.kind == "link" else _node_title(links, one)
            path = " ".join(f"{x:.1f} {y:.1f}" for x, y in line)
            if mark.kind == "node":
                path += "h0"  # a line of no length, whose round caps make a disc
            yield f'<path d="M{path}"><title>{html.escape(title)}</title></path>'
        yield "</g>"


def _link_title(links: Links, link: int) -> str:
    ends = " -> ".join(printable(links.names[node], 40) for node in (links.src[link], links.dst[link]))
    lanes = f"{links.lanes[link]} x " if links.lanes[link] > 1 else ""
    load = f"{links.utilization[link]:.1%} of {lanes}{format_rate(links.bandwidth[link])}"
    return f"{ends}\n{load}, {format_bytes(links.bytes[link])} in {counted(links.flows[link], 'flow')}"


def _node_title(links: Links, node: int) -> str:
    coord = links.coords[node]
    where = f" at ({', '.join(f'{x:g}' for x in coord)})" if coord else ""
    return f"{printable(links.names[node], 80)}\n{'' if links.alive[node] else 'dead '}{links.kinds[node]}{where}"
