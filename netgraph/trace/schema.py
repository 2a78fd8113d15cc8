"""The trace's tables. Columns may be added in a later release, but never renamed or removed."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from netgraph.arrays import Array
from netgraph.ops.columns import COLUMNS

_INT, _LONG, _FLOAT, _TEXT = pa.int32(), pa.int64(), pa.float64(), pa.string()


def _schema(required: dict[str, pa.DataType], optional: dict[str, pa.DataType]) -> pa.Schema:
    return pa.schema([pa.field(name, kind, nullable=name in optional) for name, kind in (required | optional).items()])


_TIMES = {"ready_ns": _FLOAT, "start_ns": _FLOAT, "finish_ns": _FLOAT}
_BLAME = {"after_op_id": _LONG, "blocked_by_op_id": _LONG}
_OP_COLUMNS = {
    column.trace: _FLOAT if column.trace.endswith("_ns") or column.dtype is np.float64 else _LONG
    for column in COLUMNS.values()
    if column.trace
}

SCHEMAS = {
    "flows": _schema(
        {"op_id": _LONG, "part": _INT, "step": _TEXT, "src": _INT, "dst": _INT, "bytes": _LONG}
        | {"route_id": _INT, "hops": _INT}
        | _TIMES,
        _BLAME
        | {"bottleneck_link_id": _INT}
        | _OP_COLUMNS
        | {"ideal_ns": _FLOAT, "collective_id": _INT, "stalled_ns": _FLOAT, "rerouted": pa.bool_()},
    ),
    "tasks": _schema(
        {"op_id": _LONG, "step": _TEXT, "kind": _TEXT, "node": _INT, "unit": _TEXT} | _TIMES,
        {"node": _INT, "unit": _TEXT} | _BLAME,
    ),
    "routes": _schema({"route_id": _INT, "hop": _INT, "link_id": _INT}, {}),
    "links": _schema(
        {
            "link_id": _INT,
            "src": _INT,
            "dst": _INT,
            "resource": _TEXT,
            "bandwidth": _FLOAT,
            "latency_ns": _FLOAT,
        }
        | {"lanes": _INT, "bytes": _LONG, "flows": _LONG, "utilization": _FLOAT, "resource_bound_ns": _FLOAT},
        {"link_class": _TEXT},
    ),
    "nodes": _schema(
        {"node_id": _INT, "name": _TEXT, "kind": _TEXT},
        {"coord": pa.list_(_LONG), "alive": pa.bool_(), "capacity": _LONG},
    ),
}
# The tables that only some runs have.
OPTIONAL_SCHEMAS = {
    "collectives": _schema(
        {"collective_id": _INT, "step": _TEXT, "kind": _TEXT, "algorithm": _TEXT, "size": _LONG, "ranks": _INT}
        | {"ready_ns": _FLOAT, "finish_ns": _FLOAT, "repeats": _INT},
        {"layer": _INT, "microbatch": _INT},
    ),
    "link_bytes": _schema({"link_id": _INT, "start_ns": _FLOAT, "finish_ns": _FLOAT, "bytes": _LONG}, {}),
    "events": _schema({"link_id": _INT, "time_ns": _FLOAT, "factor": _FLOAT}, {}),
    "dead_links": _schema({"src": _INT, "dst": _INT}, {}),
}


def numbers(values: Array, kind: pa.DataType, present: Array | None = None) -> pa.Array:
    """An Arrow array over NumPy's memory. `pa.array` would import pandas where it is installed, which is slow."""
    if kind == pa.bool_():
        data = np.packbits(values, bitorder="little")
    else:
        data = np.ascontiguousarray(values, np.float64 if kind == _FLOAT else f"i{kind.bit_width // 8}")
    valid = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(kind, len(values), [valid, pa.py_buffer(data)])


def texts(values: Iterable[Any]) -> pa.Array:
    values = list(values)
    encoded = [b"" if value is None else str(value).encode(errors="replace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)]).astype(np.int32)
    valid = np.packbits(np.array([value is not None for value in values], bool), bitorder="little")
    buffers = [pa.py_buffer(buffer) for buffer in (valid, offsets, b"".join(encoded))]
    return pa.Array.from_buffers(_TEXT, len(values), buffers)


def coded(codes: Array, names: pa.Array, present: Array | None = None) -> pa.Array:
    """Text given as numbers into `names`. It is written as plain text, and only expanded on request."""
    return pa.DictionaryArray.from_arrays(numbers(codes, _INT, present), names, safe=False)
