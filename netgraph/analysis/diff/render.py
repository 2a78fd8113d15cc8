"""A difference in words and tables."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from netgraph.errors import listed
from netgraph.text import Rows, aligned, counted, html_paragraphs, html_table, printable, spread, with_notes, wrapped
from netgraph.units import format_bytes, format_ns

_MOST_ROWS = 6
_MOST_SETTINGS = 20
_MATTERS = 0.2  # of the change in the makespan
_NEGLIGIBLE = 1e-4  # of a time: less than its four printed digits show, and often only the clock's rounding
_FLOW_TIME_MATTERS = 0.05  # of that flow time


class Section(NamedTuple):
    title: str
    about: str


SECTIONS = {
    "critical_path": Section("critical path", "The changes sum to that of the makespan."),
    "path_steps": Section("steps on the path", "The time of each step's own ops on the critical path."),
    "steps": Section("steps", "From its first op on any rank to its last, gaps and inner steps included."),
    "flow_times": Section("mean flow time", "From ready to finish, over each step's own flows."),
    "collectives": Section("collectives", "The time during which any of that kind in that step was under way."),
    "link_classes": Section("link classes", "The busy time of each class's busiest link, and the bytes of them all."),
    "links": Section("links", "The time that each link needs for all that it carried."),
}
# The figures that an entry may have beside its time, with their headings.
_FIGURES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "finish_ns": ("finish", format_ns),
    "bytes": ("bytes", format_bytes),
    "count": ("count", "{:,}".format),
    "mean_ns": ("mean", format_ns),
    "p99_ns": ("p99", format_ns),
    "worst_ns": ("worst", format_ns),
    "size": ("size", format_bytes),
    "ranks": ("ranks", "{:,}".format),
    "algorithm": ("algorithm", lambda names: printable(names, 40)),
}


def _is_negligible(change: float, *times: float) -> bool:
    return abs(change) <= _NEGLIGIBLE * max(times)


def _makespan_changed(figures: dict[str, Any]) -> bool:
    return not _is_negligible(figures["change_ns"], figures["a_ns"], figures["b_ns"])


def visible_changes(figures: dict[str, Any], key: str) -> list[dict[str, Any]]:
    """A section's entries, less those that differ negligibly. Time on the critical path is judged by the makespan."""

    def is_visible(entry: dict[str, Any]) -> bool:
        whole = figures if key in ("critical_path", "path_steps") else entry
        if not _is_negligible(entry["change_ns"], whole["a_ns"], whole["b_ns"]):
            return True
        return any(_before_and_after(entry, figure) for figure in _FIGURES)

    return list(filter(is_visible, figures[key]))


def findings(figures: dict[str, Any]) -> list[str]:
    return [*_makespan_findings(figures), *_flow_time_finding(figures["flow_times"])]


def latency_findings(figures: dict[str, Any], a: str, b: str) -> list[str]:
    """For traffic at an offered load, whose critical path is mostly the wait for the last flow to be created."""
    ends = f"The last flow arrived at {format_ns(figures['b_ns'])} in B and {format_ns(figures['a_ns'])} in A."
    return [f"Latency at the offered load, of the flows that use a link: {b} in B; {a} in A.", ends]


def _makespan_findings(figures: dict[str, Any]) -> list[str]:
    a, b, change = figures["a_ns"], figures["b_ns"], figures["change_ns"]
    if not change:
        return [f"Both runs took {format_ns(a)}."]
    if not _makespan_changed(figures):
        return [f"Both runs took {format_ns(a)}, to within {format_ns(abs(change))}."]
    more = f"{format_ns(abs(change))} {'more' if change > 0 else 'less'}" + (f" ({_share(change, a)})" if a else "")
    parts, steps = (_main_changes(figures[key], change) for key in ("critical_path", "path_steps"))
    return [
        f"B took {format_ns(b)} and A {format_ns(a)}: {more}.",
        f"On the critical path: {parts}. By step: {steps}.",
        *_link_finding(figures["links"], change),
    ]


def _main_changes(entries: list[dict[str, Any]], change: float) -> str:
    main = [entry for entry in entries[:3] if abs(entry["change_ns"]) >= _MATTERS * abs(change)]
    return ", ".join(f"{entry['name']} {_signed(entry['change_ns'])}" for entry in main or entries[:1])


def _link_finding(links: list[dict[str, Any]], change: float) -> list[str]:
    """The link that changed most in the makespan's direction. One of many that did alike is not named alone."""
    alike = [link for link in links if link["change_ns"] / change >= _MATTERS]
    if not alike:
        return []
    first = alike[0]
    others = sum(link["change_ns"] / first["change_ns"] >= 0.9 for link in alike[1:])
    times = f"busy for {format_ns(first['b_ns'])} in B and {format_ns(first['a_ns'])} in A"
    rest = f"; {counted(others, 'other link')} changed about as much" if others else ""
    return [f"Link {first['name']} was {times}{rest}."]


def _flow_time_finding(steps: list[dict[str, Any]]) -> list[str]:
    """The step whose flow times moved most in proportion. They can do so without moving the makespan."""

    def moved(step: dict[str, Any]) -> float:
        pairs = [(step[f"a_{key}"], step[f"b_{key}"]) for key in ("ns", "p99_ns", "worst_ns")]
        return max((abs(b - a) / max(a, b) for a, b in pairs if a != b), default=0)

    step = max(steps, key=moved, default=None)
    if step is None or moved(step) < _FLOW_TIME_MATTERS:
        return []
    mean, p99, worst = (
        f"{format_ns(step[f'b_{key}'])} in B and {format_ns(step[f'a_{key}'])} in A"
        for key in ("ns", "p99_ns", "worst_ns")
    )
    text = f"The mean flow of step {step['name']} took {mean}."
    if _before_and_after(step, "worst_ns"):
        return [text if worst == mean else f"{text} The worst took {worst}."]
    return [f"{text} The 99th percentile was {p99}." if _before_and_after(step, "p99_ns") else text]


def notes(figures: dict[str, Any], matched: dict[str, int], earlier: list[str]) -> list[str]:
    """What could not be matched, given how many names of each kind were, and which runs record no collectives."""
    found = []
    for key, only in figures["unmatched"].items():
        if any(only.values()):
            sides = [
                f"{len(names):,} only in {side.upper()} ({listed(names, 3)})" for side, names in only.items() if names
            ]
            found.append(f"Of the {SECTIONS[key].title}, {matched[key] or 'none'} matched by name; {'; '.join(sides)}.")
    if _makespan_changed(figures) and not figures["settings"] and not found:
        found.append(
            "No setting that the traces record differs. Look at what they do not record: the ops themselves, "
            "a file or function that the runs used, or the release of netgraph."
        )
    if earlier:
        found.append(
            f"The release that wrote {' and '.join(earlier)} did not record collectives, "
            "so they are compared only as steps."
        )
    if len(earlier) == 1 and _makespan_changed(figures):
        found.append("Different releases wrote the two traces, so some of the change may come from netgraph's models.")
    return found


def _signed(change_ns: float) -> str:
    return f"{'+' if change_ns > 0 else ''}{format_ns(change_ns)}"


def _share(change: float, whole: float) -> str:
    percent = 100 * change / whole
    return f"{percent:+.3g}%" if abs(percent) < 100 else f"{percent:+,.0f}%"


def settings_table(settings: list[dict[str, Any]], most: int = _MOST_SETTINGS) -> Rows:
    def cell(value: Any) -> str:
        if value is None:
            return "(not set)"
        return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), 60)

    rows = [[one["setting"], cell(one["a"]), cell(one["b"])] for one in settings[:most]]
    return _with_count([["settings", "A", "B"], *rows], len(settings))


def changes_table(title: str, entries: list[dict[str, Any]], most: int = _MOST_ROWS) -> Rows:
    """A further figure is shown only where it differs."""
    shown = entries[:most]
    further = [key for key in _FIGURES if any(_before_and_after(entry, key) for entry in shown)]
    rows = [[title, "A", "B", "change", "", *(_FIGURES[key][0] for key in further)]]
    for entry in shown:
        a, b, change = entry["a_ns"], entry["b_ns"], entry["change_ns"]
        share = _share(change, a) if a and not _is_negligible(change, a) else ""
        row = [entry["name"], format_ns(a), format_ns(b), _signed(change), share]
        rows.append(row + [_before_and_after(entry, key) for key in further])
    return _with_count(rows, len(entries))


def _before_and_after(entry: dict[str, Any], key: str) -> str:
    if f"a_{key}" not in entry:
        return ""
    return spread(*(_FIGURES[key][1](entry[f"{side}_{key}"]) for side in "ab"))


def _with_count(rows: Rows, total: int) -> Rows:
    """End a table with the number of rows that are left out."""
    hidden = total - (len(rows) - 1)
    return [*rows, [f"and {hidden:,} more", *[""] * (len(rows[0]) - 1)]] if hidden else rows


def folders(figures: dict[str, Any]) -> Rows:
    return [[side.upper(), figures[side]] for side in "ab" if figures[side]]


def _changes_tables(figures: dict[str, Any]) -> list[Rows]:
    titles = {key: section.title for key, section in SECTIONS.items()} | {"steps": "steps' spans over all ranks"}
    visible = {title: visible_changes(figures, key) for key, title in titles.items()}
    return [changes_table(title, entries) for title, entries in visible.items() if entries]


def as_text(figures: dict[str, Any]) -> str:
    lead = [printable(f"{side} is {folder}") for side, folder in folders(figures)]
    parts = ["\n".join([*lead, *map(wrapped, figures["findings"])])]
    if figures["settings"]:
        parts.append(aligned(settings_table(figures["settings"]), numbers=False))
    return with_notes([*parts, *map(aligned, _changes_tables(figures))], figures["notes"])


def as_html(figures: dict[str, Any]) -> str:
    settings = [settings_table(figures["settings"])] if figures["settings"] else []
    tables = map(html_table, [*settings, *_changes_tables(figures)])
    return html_paragraphs(figures["findings"], figures["notes"]) + "".join(tables)
