"""The chain of ops that ends last, and where its time went."""

from array import array
from typing import NamedTuple

import numpy as np

from netgraph.analysis.explain.occupancy import busiest_of_each, busy_times, crossings_of
from netgraph.analysis.trace_view import TraceView
from netgraph.arrays import Array
from netgraph.ops.columns import NONE

PARTS = ("compute", "transmission", "latency", "contention", "idle")


class CriticalPath(NamedTuple):
    """Arrays have an entry for each row, and times are picoseconds."""

    rows: Array  # first to last
    parts: dict[str, Array]  # those of PARTS and, if links changed, `events`. Together they sum to the makespan
    software_latency: Array  # of its latency
    shared_time: Array  # of its transmission: that of the rest of its transfer or collective, on `shared_link`
    shared_link: Array


def critical_path(trace: TraceView, last: int | None = None) -> CriticalPath:
    """Follow `after_op_id` back from the row `last`, by default the one that finished last."""
    if last is None:
        last = int(trace.finish.argmax()) if len(trace.op) else NONE
    if last in trace.balanced:
        last = int(trace.last_row[trace.op[last]])
    found, after, row = array("i"), trace.after.data, last
    while row != NONE:  # each step needs the one before, so there is nothing to vectorise
        found.append(row)
        row = after[row]
    rows = np.frombuffer(found, np.int32)[::-1].astype(np.intp)
    is_flow = rows < trace.flows
    flows, finish, contention = rows[is_flow], trace.finish[rows], trace.contention[rows]
    compute = np.where(trace.unit[rows] != NONE, finish - trace.start[rows], 0)
    transmission, latency, software = np.zeros((3, len(rows)), np.int64)
    latency[is_flow] = trace.latency(flows)
    transmission[is_flow] = (finish[is_flow] - trace.requested[flows] - latency[is_flow] - contention[is_flow]).clip(0)
    events = trace.event_losses.time[rows] if len(trace.changes.time) else np.zeros(len(rows), np.int64)
    transmission = (transmission - events).clip(0)
    software[is_flow] = np.where(trace.from_library[flows], trace.requested[flows] - trace.ready[flows], 0)
    latency += software
    if trace.sharing.transport.ack:  # what follows a flow waits for its acknowledgement
        latency[1:] += np.where(is_flow[:-1], trace.ready[rows[1:]] - finish[:-1], 0)
    link, shared = _shared_ports(trace, rows, transmission)
    is_split = trace.behind_own_parts[rows] > shared
    link[is_split], shared[is_split] = _limiting_links(trace, rows[is_split]), trace.behind_own_parts[rows[is_split]]
    transmission, contention = transmission + shared, contention - shared
    idle = np.diff(finish, prepend=0) - compute - transmission - latency - contention - events
    parts = dict(zip(PARTS, (compute, transmission, latency, contention, idle), strict=True))
    if len(trace.changes.time):
        parts["events"] = events
    return CriticalPath(rows, parts, software, shared, link)


def _limiting_links(trace: TraceView, flows: Array) -> Array:
    named = trace.bottleneck[flows]
    return np.where(named == NONE, trace.slowest_link[trace.route[flows]], named)


def _shared_ports(trace: TraceView, rows: Array, transmission: Array) -> tuple[Array, Array]:
    """For each row, the port that its collective kept busiest, and how much of its loss that accounts for.

    A port is the link between a host and its switch. A collective's bytes must cross it whatever else happens, so the
    time that its flows spend there behind one another is the collective's transmission.
    """
    links, port, time = trace.links, np.full(len(rows), NONE), np.zeros(len(rows), np.int64)
    flows = rows[(rows < trace.flows) & (trace.contention[rows] > 0)]
    crossings = crossings_of(trace, flows[trace.collective[flows] != NONE])
    is_switch = links.kinds == "switch"
    crossings = crossings.where((is_switch[links.src] != is_switch[links.dst])[crossings.resource])
    if not len(crossings.flow):
        return port, time
    busy = busy_times(trace, crossings, trace.collective)
    busiest, order = busiest_of_each(crossings, busy), np.argsort(rows)
    places = order[np.searchsorted(rows, crossings.flow[busiest], sorter=order)]
    own = transmission[places]
    if trace.sharing.stores_and_forwards:  # its transmission is then that of all its hops
        own = trace.sending_time(rows[places], links.bandwidth[crossings.resource[busiest]])
    needed, lost = np.rint(busy[busiest] - own).clip(0), trace.contention[rows[places]]
    port[places], time[places] = crossings.resource[busiest], np.where(needed > (1 - 1e-4) * lost, lost, needed)
    return port, time
