"""Events from a table, such as an operator's log of flaps."""

from __future__ import annotations

import re
from datetime import datetime
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import InputError, LimitError, check_flag, context, shown
from netgraph.files import PathLike, locate
from netgraph.limits import MAX_EVENTS, MAX_TIME_PS
from netgraph.tabular.headers import ENDS, TableColumn
from netgraph.topologies.event_targets import Event, Targets
from netgraph.topologies.fabric import Fabric
from netgraph.topologies.node_names import node_named
from netgraph.units import PS_PER_S, implausible, nearest, to_factor, to_long_seconds, to_ps

if TYPE_CHECKING:
    from netgraph.tabular.columns import Table

_COLUMNS = {
    "time": TableColumn("at timestamp start starttime when", to_long_seconds, required=True),
    **ENDS,
    "factor": TableColumn("state status", to_factor, required=True),
    "duration": TableColumn("length", to_ps, hints="end until downtime"),
}
_STATES = {"up": "100%", "down": "0%"}


def read_event_table(
    fabric: Fabric, file: PathLike, directed: bool = False, start: Any = None, decimal: str | None = None
) -> tuple[list[Event], list[str]]:
    """The events, and notes. A row holds for its `duration`, or else until the link's next row that has none."""
    import pyarrow as pa

    from netgraph.tabular.reading import read_table

    table, directed = read_table(locate(file), _COLUMNS, decimal), check_flag("directed", directed)
    if len(table) > 2 * MAX_EVENTS:
        raise LimitError(f"{table.path}: its {len(table):,} rows are past the limit of {2 * MAX_EVENTS:,}")
    for name in ("time", "src", "dst", "factor"):
        table.require(name)
    table.cells["factor"] = pa.array([_STATES.get(cell.lower(), cell) for cell in table.cells["factor"].to_pylist()])
    times, factors = _times(table, start), table.quantities("factor").tolist()
    durations, has_duration = table.quantities("duration", 0).tolist(), table.gives("duration")
    ends = list(zip(*(table.values(end, partial(node_named, fabric)) for end in ("src", "dst")), strict=True))

    @cache
    def links_of(src: int, dst: int) -> tuple[Targets, tuple[int, ...]]:
        link = f"{fabric.names[src]}->{fabric.names[dst]}" if directed else [fabric.labels[src], fabric.labels[dst]]
        targets = Targets(fabric, [link], None, np.random.default_rng(0))
        return targets, tuple(sorted(targets.links[0].links))

    events: list[Event] = []
    latest: dict[tuple[int, ...], int] = {}  # by link, the event that holds until its next row
    for row in np.argsort(times, kind="stable").tolist():
        with context(table.where(row)):
            targets, links = links_of(*ends[row])
        time = int(times[row])
        if not has_duration[row] and (earlier := latest.pop(links, None)) is not None:
            events[earlier] = events[earlier]._replace(end=max(time, 0))
        if factors[row] < 1:
            end = max(time + durations[row], 0) if has_duration[row] else None
            if end is None:
                latest[links] = len(events)
            events.append(targets.event(factors[row], max(time, 0), end))
    notes = _unit_note(table, "duration", "duration")
    if start is None:  # otherwise the log has a clock of its own, whose times may well be large
        notes += _unit_note(table, "time", "at")
    return events, [*table.notes, *notes]


def _unit_note(table: Table, column: str, key: str) -> list[str]:
    """A note on a column's first number that has probably lost its unit. `key` is its name in an event."""
    for row in np.flatnonzero(table.bare(column)).tolist():
        if doubt := implausible(key, table.cells[column][row].as_py()):
            return [f"{table.where(row, column)}: {doubt} A heading can have a unit too."]
    return []


def _times(table: Table, start: Any) -> Array:
    """Picoseconds from `start`, which is by default 0 or, for dates, the earliest of them."""
    if re.search(r"\d{4}-\d\d|\d:\d\d", table.cells["time"][0].as_py()):
        dates: list[Any] = table.values("time", _date)
        try:
            zero = min(dates) if start is None else _date(str(start))
            seconds = np.array([(date - zero).total_seconds() for date in dates])
        except TypeError:
            raise InputError(f"{table.path}: give a time zone with every time, `start` too, or with none") from None
    else:
        seconds = table.quantities("time") - to_long_seconds(start or 0, "start")
    if seconds.max() * PS_PER_S > MAX_TIME_PS:
        raise InputError(
            f"{table.where(int(seconds.argmax()), 'time')}: it is {seconds.max() / 86400:,.0f} days into the run, past "
            "the clock's range; if the log has a clock of its own, give the time at which the run begins as `start`"
        )
    return nearest((seconds * PS_PER_S).clip(-MAX_TIME_PS))


def _date(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"cannot read {shown(text)} as a date and time, such as 2025-03-01 14:05:09.25") from None
