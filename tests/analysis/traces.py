"""Traces with tables that the test itself adds."""

import pyarrow as pa

from netgraph.trace.result import _from_tables


def with_events(result, events):
    """A copy whose table `events` has these rows: source, destination, milliseconds and factor."""
    names, links = result.nodes["name"].to_pylist(), result.links.to_pylist()
    ids = {(names[link["src"]], names[link["dst"]]): link["link_id"] for link in links}
    rows = [
        {"link_id": ids[str(src), str(dst)], "time_ns": ms * 1e6, "factor": factor} for src, dst, ms, factor in events
    ]
    schema = pa.schema({"link_id": pa.int32(), "time_ns": pa.float64(), "factor": pa.float64()})
    tables = {name: result.table(name) for name in result.table_names}
    return _from_tables(result.summary(), tables | {"events": pa.Table.from_pylist(rows, schema)})
