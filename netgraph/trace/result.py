"""What a run gives back. Arrow is imported only when a table is used, so that a run without a trace starts quickly."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from netgraph.aliases import RoutingSpec
from netgraph.errors import check_choice
from netgraph.files import PathLike
from netgraph.text import counted
from netgraph.trace.summary import summary_html, summary_text

if TYPE_CHECKING:
    import pyarrow as pa

# Gives a table's rows in one or more batches, with at least the columns asked for (None: all).
Source: TypeAlias = Callable[[Sequence[str] | None], Iterator["pa.RecordBatch"]]


def _whole_table(name: str) -> cached_property[pa.Table]:
    return cached_property(lambda result: result.table(name))


class Result:
    """A finished run: its summary, and the tables of its trace. Tables are built when first asked for.

    `simulate`, `run`, `load` and `Network.result` make these. Printing one shows its summary.

    Attributes
    ----------
    makespan, makespan_ns : float
        From time 0 to the last finish, in seconds and in nanoseconds.
    flows, tasks, routes, links, nodes : pyarrow.Table
        The tables of the trace. docs/reference/trace.md lists their columns.
    table_names : list of str
        Those five, and any that only some runs have, such as `link_bytes`.
    scenario : dict or None
        The scenario that was run, with the routing, sharing and seed that it used.

    Examples
    --------
    Two flows of 1 ms take turns on the link from 0 to 1.

    >>> work = ng.Workload(ng.topologies.mesh([3], bandwidth="1 GB/s"))
    >>> _ = work.send(0, [1, 2], "1 MB")
    >>> result = ng.simulate(work)
    >>> result.makespan
    0.002
    >>> result.flows["finish_ns"].to_pylist()
    [1000000.0, 2000000.0]
    """

    flows = _whole_table("flows")
    tasks = _whole_table("tasks")
    routes = _whole_table("routes")
    links = _whole_table("links")
    nodes = _whole_table("nodes")

    def __init__(
        self,
        makespan_ns: float,
        summarise: Callable[[], dict[str, Any]],
        sources: Mapping[str, Source],
        _general_notes: Mapping[str, str] | None = None,
    ) -> None:
        self.makespan_ns = makespan_ns
        self.routing: RoutingSpec = None  # as `simulate` was given it; not part of the trace
        self.scenario: dict[str, Any] | None = None  # resolved, if the run came from one
        self.seconds: dict[str, float] = {}  # of wall time, by phase; not part of the trace
        self._general_notes = dict(_general_notes or {})
        self._summarise = summarise
        self._sources = dict(sources)

    @property
    def makespan(self) -> float:
        """Seconds from time 0 to the last finish."""
        return self.makespan_ns / 1e9

    @cached_property
    def _summary(self) -> dict[str, Any]:
        return self._summarise()

    def summary(self) -> dict[str, Any]:
        """The run in figures, as `netgraph run --json` prints them.

        Returns
        -------
        dict
            A copy, in plain data. Times are in nanoseconds and rates in bytes per second; docs/reference/scenarios.md
            lists the keys.

        Examples
        --------
        >>> work = ng.Workload(ng.topologies.mesh([3], bandwidth="1 GB/s"))
        >>> _ = work.send(0, [1, 2], "1 MB")
        >>> result = ng.simulate(work)
        >>> result.summary()["resource_bound_ns"], result.summary()["bytes"]
        (2000000.0, 2000000)
        """
        return copy.deepcopy(self._summary) | {"seconds": dict(self.seconds)}

    @property
    def table_names(self) -> list[str]:
        return list(self._sources)

    def table(self, name: str, columns: Sequence[str] | None = None) -> pa.Table:
        """A table of the trace.

        Parameters
        ----------
        name : str
            One of `table_names`.
        columns : sequence of str, optional
            By default all. Asking for a few columns of a large run saves time and memory.

        Examples
        --------
        >>> work = ng.Workload(ng.topologies.mesh([3], bandwidth="1 GB/s"))
        >>> _ = work.send(0, [1, 2], "1 MB")
        >>> result = ng.simulate(work)
        >>> result.table("flows", ["dst", "hops"]).to_pydict()
        {'dst': [1, 2], 'hops': [1, 2]}
        """
        import pyarrow as pa

        table = pa.Table.from_batches(list(self.batches(name, columns)))
        plain = [f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in table.schema]
        return table.cast(pa.schema(plain)).replace_schema_metadata()

    def batches(self, name: str, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """A table in pieces, for runs too large to hold twice. Text may come dictionary-encoded.

        Parameters
        ----------
        name : str
            One of `table_names`.
        columns : sequence of str, optional
            By default all.

        Examples
        --------
        >>> work = ng.Workload(ng.topologies.mesh([3], bandwidth="1 GB/s"))
        >>> _ = work.send(0, [1, 2], "1 MB")
        >>> result = ng.simulate(work)
        >>> sum(sum(batch["bytes"].to_pylist()) for batch in result.batches("flows", ["bytes"]))
        2000000
        """
        for batch in self._sources[check_choice("table", name, self._sources)](columns):
            names = batch.schema.names
            yield batch if columns is None else batch.select([check_choice("column", c, names) for c in columns])

    def write(self, folder: PathLike) -> Path:
        """Save the trace as a folder of Parquet files, which `load` reads back.

        Parameters
        ----------
        folder : str or path
            It appears whole or not at all, because it is written beside its place as `.NAME.partial` and then renamed.
            It may only replace an empty folder or an earlier trace, and not one that another run is writing.

        Returns
        -------
        pathlib.Path
            The folder.

        Examples
        --------
        >>> work = ng.Workload(ng.topologies.mesh([3], bandwidth="1 GB/s"))
        >>> _ = work.send(0, [1, 2], "1 MB")
        >>> result = ng.simulate(work)
        >>> sorted(file.stem for file in result.write("out").iterdir())
        ['flows', 'links', 'nodes', 'routes', 'tasks']
        """
        from netgraph.trace.folder import claim

        with claim(folder) as replace:
            replace(partial(write_files, self))
        return Path(folder)

    def __str__(self) -> str:
        return summary_text(self._summary)

    def __repr__(self) -> str:
        return f"<Result: {counted(self._summary['flows'], 'flow')} in {self.makespan:.6g} s>"

    def _repr_html_(self) -> str:
        return summary_html(self._summary)

    def __reduce__(self) -> tuple[Any, ...]:
        tables = {name: self.table(name) for name in self._sources}
        return _from_tables, (self._summary, tables), {"scenario": self.scenario, "seconds": self.seconds}


def _from_tables(summary: dict[str, Any], tables: dict[str, pa.Table]) -> Result:
    from netgraph.trace.parquet import empty_batch

    def batches(table: pa.Table, columns: Sequence[str] | None) -> Iterator[pa.RecordBatch]:
        return iter(table.to_batches() or [empty_batch(table.schema)])

    return Result(summary["makespan_ns"], lambda: summary, {name: partial(batches, t) for name, t in tables.items()})


def general_notes_of(result: Result) -> dict[str, str]:
    """For each note that holds this run's own figures, a wording that fits many runs, or "" to leave it out there."""
    return result._general_notes


def write_files(result: Result, folder: Path) -> None:
    """Write the trace's files into an empty folder."""
    from netgraph.trace.parquet import write_tables

    write_tables(folder, result._summary, result.scenario, {name: result.batches(name) for name in result.table_names})


def load(folder: PathLike) -> Result:
    """Read a trace that `Result.write` or `netgraph run` saved.

    Parameters
    ----------
    folder : str or path
        A trace from this release or an earlier one. One that is incomplete, damaged or edited is refused, as is one
        that mixes the files of two runs or has a newer format.

    Examples
    --------
    >>> work = ng.Workload(ng.topologies.mesh([3], bandwidth="1 GB/s"))
    >>> _ = work.send(0, [1, 2], "1 MB")
    >>> result = ng.simulate(work)
    >>> ng.load(result.write("out")).makespan
    0.002
    """
    from netgraph.trace.parquet import StoredTrace

    trace = StoredTrace(folder)
    sources = {name: partial(trace.batches, name) for name in trace.files}
    result = Result(trace.makespan_ns, lambda: trace.summary, sources)
    result.scenario = trace.scenario
    return result
