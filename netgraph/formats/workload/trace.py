"""A saved trace as a workload."""

from pathlib import Path

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import context
from netgraph.ops.columns import COLUMNS, NONE
from netgraph.ops.workload import Workload
from netgraph.trace.result import load
from netgraph.units import PS_PER_NS


def replay_trace(work: Workload, path: Path) -> Array:
    """A saved trace's transfers, each starting when it became ready there."""
    trace = load(path)
    recorded = {column.trace: name for name, column in COLUMNS.items() if column.trace}
    written = next(trace.batches("flows")).schema.names  # older traces have fewer
    present = [name for name in recorded if name in written]
    flows = trace.table("flows", ["op_id", "src", "dst", "bytes", "hops", "ready_ns", *present])
    column = {name: flows[name].to_numpy() for name in flows.column_names}
    if "rerouted" in written and "max_rate" in column:  # a further part has the rate of the one that it follows
        column["max_rate"] = np.where(trace.table("flows", ["rerouted"])[0].fill_null(False), 0, column["max_rate"])
    first = np.flatnonzero(np.diff(column["op_id"], prepend=NONE))
    if len(first) < len(flows):  # the parts of a split transfer share its bytes and its rate
        column = {
            name: np.add.reduceat(values, first) if name in ("bytes", "max_rate") else values[first]
            for name, values in column.items()
        }
    names = trace.nodes["name"].to_pylist()
    used = np.union1d(column["src"], column["dst"])
    nodes = np.zeros(len(names), np.int32)
    with context(str(path)):
        nodes[used] = [work.fabric.node(names[node]) for node in used]
    if computes := len(trace.table("tasks", ["unit"]).drop_null()):
        work.annotations.note(
            f"The replay of {path.name} leaves out its computes ({computes:,}): each flow starts when it became "
            "ready there, and the run ends with the last flow."
        )
    options = {"loopback": (column["src"] == column["dst"]) & (column["hops"] > 0)}
    for key in present:
        name, values = recorded[key], np.rint(column[key] * PS_PER_NS) if key.endswith("_ns") else column[key]
        is_own = ~np.isnan(values) & (values != COLUMNS[name].default)
        if is_own.any():
            options[name] = np.where(is_own, values, work.transfer_default(name))
    src, dst, at = nodes[column["src"]], nodes[column["dst"]], np.rint(column["ready_ns"] * PS_PER_NS)
    return work.append(len(first), src=src, dst=dst, amount=column["bytes"], at=at, **options)
