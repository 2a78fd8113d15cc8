"""What was set differently in two runs: in their scenarios, and in what their traces record."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from netgraph.analysis.capacity_events import capacity_events, factor_label, schedules
from netgraph.analysis.trace_view import TraceView
from netgraph.errors import listed
from netgraph.scenario.running import as_list
from netgraph.text import with_options
from netgraph.units import PS_PER_NS, format_ns, format_rate


class Change(NamedTuple):
    setting: str
    a: Any  # None where it was not set
    b: Any


def changed_settings(a: TraceView, b: TraceView) -> list[dict[str, Any]]:
    """The scenarios' keys come first. The traces add what no scenario shows, such as an edit to a topology file."""
    if a.result.scenario is not None and b.result.scenario is not None:
        given = list(_changes(_scenario(a.result.scenario), _scenario(b.result.scenario)))
    else:
        given = list(_changes(_model(a.summary), _model(b.summary)))
    known = {change.setting for change in given}
    # Releases record different facts, so one that a trace lacks is no change.
    facts = _changes(_facts(a.summary), _facts(b.summary))
    recorded = [change for change in facts if change.setting not in known and None not in (change.a, change.b)]
    return [change._asdict() for change in (*given, *recorded, *_link_changes(a, b))]


def _changes(a: Any, b: Any, keys: tuple[str, ...] = ()) -> Iterator[Change]:
    """The innermost values that differ, by dotted key."""
    if isinstance(a, dict) and isinstance(b, dict):
        for key in a | b:
            yield from _changes(a.get(key), b.get(key), (*keys, key))
    elif a != b:
        yield Change(".".join(keys), a, b)


def _scenario(values: dict[str, Any]) -> dict[str, Any]:
    """With the steps by name, so that adding one does not shift the rest. `sweep` has no effect on one run."""
    steps, seen = {}, Counter[str]()
    for step in as_list(values.get("workload")):
        name = str(step.get("name", step.get("kind", "file")))
        seen[name] += 1
        steps[name if seen[name] == 1 else f"{name}_{seen[name]}"] = step
    return values | {"workload": steps, "sweep": None}


def _model(summary: dict[str, Any]) -> dict[str, Any]:
    sharing = with_options(summary["sharing"], summary.get("sharing_options", {}))
    return {"routing": summary["routing"], "sharing": sharing, "seed": summary["seed"]}


def _facts(summary: dict[str, Any]) -> dict[str, Any]:
    """What the summary says of the fabric and the steps. A step's floats are results, and so is its count of flows."""
    steps = {
        name: {key: value for key, value in step.items() if isinstance(value, str | int) and key != "flows"}
        for name, step in summary["steps"].items()
    }
    for name, step in steps.items():
        if "/" in name:  # the outer step has the total
            del step["bytes"]
    return {"topology": summary["topology"], "workload": steps}


def _link_changes(a: TraceView, b: TraceView) -> Iterator[Change]:
    """One change for all the links whose attribute went from the same value to the same value."""
    shorter = min(a.makespan_ns, b.makespan_ns)  # later capacity events are known of one run only
    before, after = _link_attributes(a, shorter), _link_attributes(b, shorter)
    groups = defaultdict(list)
    formats: dict[str, Callable[[Any], Any]]
    formats = {"bandwidth": format_rate, "latency": format_ns, "lanes": int, "events": _schedule_text}
    for link, attributes in before.items():
        for attribute, value in after.get(link, {}).items():
            if value != attributes[attribute]:
                groups[attribute, attributes[attribute], value].append(link)
    for (attribute, old, new), names in groups.items():
        which = listed(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1:,} other links"
        yield Change(f"{attribute} of {which}", formats[attribute](old), formats[attribute](new))


def _link_attributes(trace: TraceView, before_ns: float) -> dict[str, dict[str, Any]]:
    links = trace.links
    rows = zip(links.bandwidth.tolist(), (links.latency / PS_PER_NS).tolist(), links.lanes.tolist(), strict=True)
    events = schedules(capacity_events(trace, before_ns))
    return {
        links.name(link): {"bandwidth": bandwidth, "latency": latency, "lanes": lanes, "events": events.get(link, ())}
        for link, (bandwidth, latency, lanes) in enumerate(rows)
    }


def _schedule_text(schedule: tuple[tuple[int, float], ...]) -> str:
    return listed(f"{factor_label(factor)} from {format_ns(time / PS_PER_NS)}" for time, factor in schedule) or "none"
