"""A run's summary and tables as Parquet files, and back."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from netgraph.errors import TraceError, listed
from netgraph.files import PathLike, resolve
from netgraph.text import counted
from netgraph.trace.schema import SCHEMAS
from netgraph.version import __version__

FORMAT_VERSION = 1
FORMAT_KEY = "netgraph.format_version"


def version_metadata() -> dict[str, str]:
    """What every Parquet file of a trace, a comparison or a sweep says about its origin."""
    return {FORMAT_KEY: str(FORMAT_VERSION), "netgraph.version": __version__}


def write_tables(
    folder: Path, summary: dict[str, Any], scenario: object, tables: Mapping[str, Iterator[pa.RecordBatch]]
) -> None:
    contents = {"scenario": scenario, "summary": summary, "tables": list(tables)}
    metadata = version_metadata() | {f"netgraph.{k}": json.dumps(v, default=str) for k, v in contents.items()}
    metadata["netgraph.run"] = hashlib.sha256(json.dumps(metadata).encode()).hexdigest()[:16]
    for name, table in tables.items():
        batches = _prefetched(table)
        first = next(batches)
        with _writer(folder / f"{name}.parquet", first.schema) as writer:
            rows = 0
            for batch in chain([first], batches):
                writer.write_batch(batch)
                rows += len(batch)
            shape = {"netgraph.rows": str(rows), "netgraph.columns": json.dumps(first.schema.names)}
            writer.add_key_value_metadata(metadata | shape)


def _prefetched(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Make each batch on a second core while the one before is encoded."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """Op ids count up, so they are delta-coded, unless they may be null, which fastparquet cannot read in that coding.

    Other numbers are quickest left plain for Snappy.
    """
    encodings = {f.name: "DELTA_BINARY_PACKED" for f in schema if f.name.endswith("op_id") and not f.nullable}
    return pq.ParquetWriter(
        path,
        schema,
        compression="snappy",
        use_dictionary=[f.name for f in schema if pa.types.is_dictionary(f.type) or pa.types.is_string(f.type)],
        column_encoding=encodings,
        write_statistics=False,
        write_page_checksum=True,
        write_batch_size=16384,
        data_page_size=1 << 16,  # which stays in cache while it is compressed
        store_schema=False,  # so that every reader sees `step` as plain text
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise TraceError(f"{path.parent} is not a whole trace: it has no {path.name}") from None
    except (OSError, ValueError, KeyError, pa.ArrowException) as error:
        raise TraceError(f"{path} is damaged or unreadable: {error}") from None


def read_metadata(file: pq.ParquetFile) -> dict[str, str]:
    return {key.decode(): value.decode() for key, value in (file.metadata.metadata or {}).items()}


def _open(path: Path) -> tuple[pq.ParquetFile, dict[str, str]]:
    """Files stay open, so a result still reads its own trace after a later run has replaced the folder."""
    with _reading(path):
        file = pq.ParquetFile(path, page_checksum_verification=True)
        metadata = read_metadata(file)
        if FORMAT_KEY not in metadata:
            raise TraceError(f"{path} was not written by netgraph, or another tool has dropped its metadata")
        if int(metadata[FORMAT_KEY]) > FORMAT_VERSION:
            raise TraceError(
                f"{path} has trace format {metadata[FORMAT_KEY]}, from netgraph {metadata.get('netgraph.version')}; "
                f"this is netgraph {__version__}, which reads up to format {FORMAT_VERSION}. Upgrade to open it"
            )
    return file, metadata


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


class StoredTrace:
    """A trace's folder, opened and checked. Rows are read on demand."""

    def __init__(self, where: PathLike) -> None:
        self.folder = folder = resolve(where)
        if not folder.is_dir():
            raise TraceError(f"{folder}: {'a trace is a folder, not a file' if folder.exists() else 'no such folder'}")
        _, metadata = _open(folder / "flows.parquet")
        with _reading(folder / "flows.parquet"):
            self.summary: dict[str, Any] = json.loads(metadata["netgraph.summary"])
            self.scenario, names = json.loads(metadata["netgraph.scenario"]), json.loads(metadata["netgraph.tables"])
            self.makespan_ns, run = self.summary["makespan_ns"], metadata["netgraph.run"]
        self.files = {name: self._open_table(name, run) for name in dict.fromkeys([*SCHEMAS, *names])}

    def _open_table(self, name: str, run: str) -> pq.ParquetFile:
        path = self.folder / f"{Path(name).name}.parquet"
        file, metadata = _open(path)
        rows, written = file.metadata.num_rows, metadata.get("netgraph.rows")
        if metadata.get("netgraph.run") != run:
            raise TraceError(f"{path} and flows.parquet come from different runs")
        if written != str(rows):
            raise TraceError(f"{path} has been changed: it has {counted(rows, 'row')}, but the run wrote {written}")
        required = [field.name for field in SCHEMAS.get(name, []) if not field.nullable]
        with _reading(path):  # a nullable column may be newer than the trace, so only those it lists must be there
            required += json.loads(metadata.get("netgraph.columns", "[]"))
        if missing := [column for column in dict.fromkeys(required) if column not in file.schema_arrow.names]:
            raise TraceError(f"{path} has been changed: it lacks {listed(missing)}")
        return file

    def batches(self, name: str, columns: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
        """If a column is unknown, gives an empty batch that shows the caller which there are."""
        file = self.files[name]
        if not file.metadata.num_rows or not set(columns or ()) <= set(file.schema_arrow.names):
            yield empty_batch(file.schema_arrow)
            return
        with _reading(self.folder / f"{name}.parquet"):
            yield from file.iter_batches(1 << 18, columns=columns)
