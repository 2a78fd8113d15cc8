"""The formats that hold a workload."""

import os
from typing import Any

from netgraph.arrays import Array
from netgraph.files import PathLike, locate, resolve
from netgraph.formats.detection import Format, find_format
from netgraph.formats.endpoints import table_format
from netgraph.formats.workload import htsim, msccl, table, trace
from netgraph.formats.workload.aicb.ops import read_aicb
from netgraph.formats.workload.aicb.text import is_aicb
from netgraph.formats.workload.chakra.files import is_chakra
from netgraph.formats.workload.chakra.ops import read_chakra
from netgraph.ops.handle import Handle
from netgraph.ops.service import step_service
from netgraph.ops.workload import Workload
from netgraph.registry import Registry, call

WORKLOAD_FORMATS: Registry[Format] = Registry("format", key="format")
# In the order they are tried.
WORKLOAD_FORMATS.entries |= {
    "trace": Format(trace.replay_trace, lambda path, head: (path / "flows.parquet").is_file()),
    "chakra": Format(read_chakra, is_chakra),
    "aicb": Format(read_aicb, is_aicb, ("simai",)),
    "msccl": Format(msccl.read_msccl, msccl.is_msccl),
    "htsim": Format(htsim.read_connection_matrix, htsim.is_connection_matrix, ("cm", "tm")),
    "table": table_format(table.read_flow_table, table.FLOW_COLUMNS),
}


def read_workload(
    work: Workload,
    file: PathLike,
    format: str | None = None,
    *,
    weight: float | None = None,
    priority: int | None = None,
    **options: Any,
) -> Handle | Array:
    """Add the workload in a file: a flow table, a saved trace, or another tool's job or schedule.

    Parameters
    ----------
    work : Workload
        The workload to add to.
    file : str or path
        The file, the folder of a trace, or the prefix of a Chakra trace's files.
    format : str, optional
        One of the names below. By default it is detected from the file's content.
    weight, priority : optional
        Under `fair`, the share and the precedence of all its transfers, as for `Workload.send`.
    **options
        The options of the format; docs/reference/workload-files.md and, for tables, docs/reference/topology-files.md
        have the details.

        - `table` (CSV, TSV or Parquet): `decimal`, the decimal mark.
        - `trace`: none. Each transfer of a saved trace starts at the time it became ready there.
        - `chakra`: `ranks`, `algorithm`, `detail`, `groups`, `shape` and `replicate`; for the time of computes,
          `time_scale`, `roofline`, `flops` (FLOP/s) and `hbm_bandwidth` (bytes per second).
        - `aicb` (SimAI): `ranks`, `algorithm`, `detail`, `gpus`, `pp`, `pipeline`, `passes` and `fold`.
        - `msccl`: `size` (bytes), which is required, and `ranks`.
        - `htsim` (a connection matrix): `ranks`, and `start_unit`, such as `us` or `ps`.

    Returns
    -------
    Handle or array of int
        What a later step can wait for with `after`. A table, a trace or a matrix gives the ids of its transfers.

    Examples
    --------
    The second flow starts at 5 ms, and takes 2 ms.

    >>> with open("flows.csv", "w") as file:
    ...     print("src,dst,bytes,at", "0,1,1 MB,0", "0,1,2 MB,5 ms", sep="\\n", file=file)
    >>> work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
    >>> ng.read_workload(work, "flows.csv").tolist()
    [0, 1]
    >>> ng.simulate(work).makespan
    0.007
    """
    path = resolve(file).absolute()
    if os.path.exists(path) or not is_chakra(path, ""):  # a Chakra prefix names no file itself
        path = locate(file)
    with work.transfers_with(**step_service(weight, priority)):
        return call(find_format(WORKLOAD_FORMATS, path, format, "workload").read, options, work, path)
