"""Two runs side by side: what changed in the settings, and where the time went."""

import dataclasses
import math
import os
from dataclasses import dataclass
from typing import Any, TypeAlias

from netgraph.analysis.compare.flow_times import latency_text
from netgraph.analysis.diff import measures, render
from netgraph.analysis.diff.measures import Measures
from netgraph.analysis.diff.settings import changed_settings
from netgraph.analysis.explain.critical_path import critical_path
from netgraph.analysis.sources import open_trace
from netgraph.analysis.trace_view import TraceView
from netgraph.errors import context
from netgraph.files import PathLike
from netgraph.trace.result import Result
from netgraph.trace.summary import is_offered_load
from netgraph.units import format_ns

Entries: TypeAlias = list[dict[str, Any]]

_MATCHED = {
    "steps": measures.steps,
    "collectives": measures.collectives,
    "link_classes": measures.link_classes,
    "links": measures.links,
}


@dataclass(repr=False)
class Difference:
    """What `netgraph diff --json` prints, as attributes. A change is B's figure less A's, and the largest is first."""

    a: str | None  # the folder, if the run was given as one
    b: str | None
    a_ns: float
    b_ns: float
    change_ns: float
    findings: list[str]
    settings: Entries
    critical_path: Entries
    path_steps: Entries
    steps: Entries
    flow_times: Entries
    collectives: Entries
    link_classes: Entries
    links: Entries
    unmatched: dict[str, dict[str, list[str]]]
    notes: list[str]

    def summary(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __str__(self) -> str:
        return render.as_text(vars(self))

    def __repr__(self) -> str:
        return f"<Difference: from {format_ns(self.a_ns)} to {format_ns(self.b_ns)}>"

    def _repr_html_(self) -> str:
        return render.as_html(vars(self))


def diff(a: Result | PathLike, b: Result | PathLike) -> Difference:
    """Say what differs between two runs: their settings, critical paths, steps, flow times, collectives and links.

    Things are matched by name, so the runs may have different workloads or fabrics.

    Parameters
    ----------
    a, b : Result, str or path
        Two finished runs, or the folders of their traces. A change is `b`'s figure less `a`'s.

    Returns
    -------
    Difference
        It prints as text, `report` makes a page of it, and it has the keys of ``netgraph diff --json`` as attributes;
        see docs/guides/comparing.md. Times are in nanoseconds.

    Notes
    -----
    `settings` first lists the keys in which the scenarios differ. Runs made in Python have no scenario, so their list
    starts with routing, sharing and seed. Then come differences in what the traces record: the figures of the
    topology and the steps, and each link's bandwidth, latency, lanes and events, up to the end of the shorter run.

    In `path_steps`, a step that one run lacks has 0 there. A note counts what only one run has.

    `collectives` are named like `job/stage0/dp (all_gather)`. The list is empty, with a note, if a trace does not
    record collectives.

    Flow times can change while the makespan does not, so the opening sentences also name the step whose mean or tail
    moved most, if by 5% or more. A change of under 0.01% is neither explained nor printed, but the attributes have it.

    Examples
    --------
    1 MB takes 1 ms at 1 GB/s, and 0.5 ms at twice that.

    >>> work = ng.Workload(ng.topologies.mesh([2], bandwidth="1 GB/s"))
    >>> _ = work.send(0, 1, "1 MB")
    >>> faster = work.on(ng.topologies.mesh([2], bandwidth="2 GB/s"))
    >>> difference = ng.diff(ng.simulate(work), ng.simulate(faster))
    >>> difference.change_ns, difference.links[0]["name"]
    (-500000.0, '0 -> 1')
    """
    with context("run A"):
        first = TraceView(open_trace(a))
    with context("run B"):
        second = TraceView(open_trace(b))
    first_path, second_path = critical_path(first), critical_path(second)
    measured = {key: (measure(first), measure(second)) for key, measure in _MATCHED.items()}
    earlier = [side for side, trace in (("A", first), ("B", second)) if not trace.records("collective_id")]
    if earlier:
        measured["collectives"] = {}, {}
    on_paths = measures.path_steps(first, first_path), measures.path_steps(second, second_path)
    # A step that one run lacks spends no time on that run's path. So the changes sum to that of the makespan.
    absent: Measures = {name: {"ns": 0.0} for name in on_paths[0] | on_paths[1]}
    difference = Difference(
        a=_folder(a),
        b=_folder(b),
        a_ns=first.makespan_ns,
        b_ns=second.makespan_ns,
        change_ns=second.makespan_ns - first.makespan_ns,
        findings=[],
        settings=changed_settings(first, second),
        critical_path=_changed(measures.path_parts(first_path), measures.path_parts(second_path)),
        path_steps=_changed(absent | on_paths[0], absent | on_paths[1]),
        flow_times=_changed(measures.flow_times(first), measures.flow_times(second)),
        **{key: _changed(*both) for key, both in measured.items()},
        unmatched={
            key: {"a": _only_in(ours, theirs), "b": _only_in(theirs, ours)} for key, (ours, theirs) in measured.items()
        },
        notes=[],
    )
    matched = {key: len(ours.keys() & theirs.keys()) for key, (ours, theirs) in measured.items()}
    difference.findings = render.findings(vars(difference))
    if is_offered_load(first.summary) and is_offered_load(second.summary):
        before, after = latency_text(first.result), latency_text(second.result)
        if before and after:
            difference.findings = render.latency_findings(vars(difference), before, after)
    difference.notes = render.notes(vars(difference), matched, earlier)
    return difference


def _folder(source: Result | PathLike) -> str | None:
    return None if isinstance(source, Result) else os.fspath(source)


def _changed(a: Measures, b: Measures) -> Entries:
    """An entry for each name that both have and whose figures differ, with the largest change of time first."""
    entries = []
    for name, before in a.items():
        after = b.get(name)
        if after is None or all(_same(before[key], after[key]) for key in before):
            continue
        entry = {"name": name, "change_ns": 0.0 if _same(before["ns"], after["ns"]) else after["ns"] - before["ns"]}
        for key in before:
            entry |= {f"a_{key}": before[key], f"b_{key}": after[key]}
        entries.append(entry)
    return sorted(entries, key=lambda entry: -abs(entry["change_ns"]))


def _same(a: Any, b: Any) -> bool:
    """Times are whole picoseconds, but sums of them in another order differ by rounding."""
    return math.isclose(a, b, rel_tol=1e-12, abs_tol=1e-4) if isinstance(a, float) else a == b


def _only_in(ours: Measures, theirs: Measures) -> list[str]:
    """The longest first."""
    return sorted((name for name in ours if name not in theirs), key=lambda name: -ours[name]["ns"])
