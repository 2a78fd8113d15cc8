"""Opening what is to be explained or drawn: a trace, or the table of a comparison, a curve or a sweep."""

import json
import os
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from netgraph.errors import InputError, TraceError, shown
from netgraph.files import PathLike, resolve
from netgraph.trace.parquet import FORMAT_KEY, FORMAT_VERSION
from netgraph.trace.result import Result, load

Results: TypeAlias = Result | pa.Table | PathLike  # of a run, a comparison or a sweep, or the folder of one

_STUDY_FILES = ("compare.parquet", "curve.parquet", "summary.parquet")


class Study(NamedTuple):
    """Many runs, a row each."""

    kind: str  # "compare", "curve" or "sweep"
    keys: list[str]  # the columns that tell the runs apart
    columns: dict[str, list[Any]]
    notes: list[str] | None = None  # a comparison's own, if its table still has them

    @property
    def is_loaded(self) -> bool:
        """Whether it compares traffic at an offered load, whose makespan says little."""
        return self.kind == "compare" and any(self.columns.get("load", []))

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, values, strict=True)) for values in zip(*self.columns.values(), strict=True)]


def open_source(source: Results) -> Result | Study:
    if isinstance(source, Result):
        return source
    if isinstance(source, pa.Table):
        return _study(source, "the table")
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a Result, the table of a comparison or sweep, or a folder, not {shown(source)}")
    path = resolve(source)
    files = [path] if path.name in _STUDY_FILES else [path / name for name in _STUDY_FILES]
    for file in files:
        if file.is_file():
            try:
                with pq.ParquetFile(file) as parquet:
                    return _study(parquet.read().replace_schema_metadata(parquet.metadata.metadata), str(file))
            except (OSError, pa.ArrowException, json.JSONDecodeError) as error:
                raise TraceError(f"{file} is damaged or unreadable: {error}") from None
    if path.is_file() and path.suffix in (".yaml", ".yml", ".json"):
        raise InputError(f"{path} is a scenario, not its result; first do `netgraph run {path} -o DIR`")
    return load(path)


def open_trace(source: Results) -> Result:
    opened = open_source(source)
    if isinstance(opened, Study):
        raise InputError(f"this is the output of `{opened.kind}`, not one run; give the folder of a single trace")
    return opened


def _study(table: pa.Table, name: str) -> Study:
    columns, metadata = table.to_pydict(), table.schema.metadata or {}
    if (version := metadata.get(FORMAT_KEY.encode(), b"")).isdigit() and int(version) > FORMAT_VERSION:
        raise TraceError(f"{name} has format {int(version)}, from a newer netgraph. Upgrade to open it")
    if {"points", "zero_load_ns", "saturation", "link_bandwidth"} <= set(columns):
        return Study("curve", ["topology", "routing", "sharing"], columns)
    if "makespan_ns" not in columns or not ("point" in columns or {"routing", "sharing"} <= set(columns)):
        raise InputError(f"{name} was not made by `compare`, `curve` or `sweep`")
    if "point" not in columns:
        topologies = ["topology"] if len(set(columns.get("topology", []))) > 1 else []
        notes = json.loads(metadata.get(b"netgraph.notes", b"null"))
        return Study("compare", [*topologies, "routing", "sharing"], columns, notes)
    # A table that has been through another tool has lost its metadata; the keys come before the figures.
    names = list(columns)
    keys = names[names.index("point") + 1 : names.index("makespan_ns")]
    keys = json.loads(metadata[b"netgraph.keys"]) if b"netgraph.keys" in metadata else keys
    if {"stale", "error"} <= set(columns):  # a failed point's earlier figures are not those of this scenario
        for name in names[names.index("makespan_ns") : names.index("error")]:
            columns[name] = [None if columns["error"][row] else value for row, value in enumerate(columns[name])]
    return Study("sweep", [key for key in keys if key in columns], columns)
