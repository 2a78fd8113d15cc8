"""The formats that hold a workload."""

import os
from typing import Any

from netgraph.arrays import Array
from netgraph.files import PathLike, locate, resolve
from netgraph.formats.detection import Format, find_format, table_format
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
        `table`, `trace`, `chakra`, `aicb` (or `simai`), `msccl` or `htsim` (or `cm`). By default it is detected from
        the file's content. docs/reference/workload-files.md and, for tables, docs/reference/topology-files.md
        describe the formats.
    weight, priority : optional
        Under `fair`, the share and the precedence of all its transfers, as for `Workload.send`.
    **options
        A `trace` takes none. Each of its transfers starts at the time it became ready there. A `table` takes
        `decimal`, the decimal mark. `msccl` requires `size`, in bytes. `htsim` takes `start_unit`, such as `us` or
        `ps`.

        `chakra`, `aicb`, `msccl` and `htsim` take:

        - `ranks`: the nodes on which the file's ranks run, in order, or a choice such as `{count: 8}`.

        `chakra` and `aicb` take:

        - `algorithm`: any that the collectives take, or one for each kind, as in `{all_reduce: tree, all_to_all:
          direct}`. The default is `astra` on a topology with a `system`, `nccl` on named hardware, and otherwise each
          kind's own. Kinds that the algorithm lacks keep their default, with a note.
        - `detail`: `full`, the default for `chakra`, or `fluid`, the default for `aicb`.

        `chakra` takes:

        - `groups`: the ranks of each `pg_name`, as a JSON file or a mapping such as `{"1": [0, 1]}`. Groups that
          METADATA nodes define need no entry. No name, or an undefined "0", means all ranks.
        - `shape`: the dimensions that `involved_dim` refers to; by default the topology's.
        - `time_scale`: multiplies the recorded durations.
        - `roofline`: whether a GPU compute takes max(`num_ops` / `flops`, `tensor_size` / `hbm_bandwidth`). It is on
          by default if `flops` is given, if the `system` enables it, or if the trace has no durations and the nodes
          have `flops`.
        - `flops`, `hbm_bandwidth`: each rank's rates, such as "989 TFLOP/s" and "3.35 TB/s". They combine with the
          nodes' attributes as for `training`.
        - `replicate`: run a single rank's file on this many ranks.

        `aicb` takes:

        - `gpus`, `pp`: replace the header's `all_gpus` and `pp`. With neither `gpus` nor `all_gpus`, the job takes
          every rank. SimAI's packet mode is `pp=1` with all of the topology's GPUs.
        - `pipeline`: if true, each of the `ga` micro-batches passes from stage to stage, all forward and then all
          back, and every rank sends `pp_comm` bytes. By default the stages run side by side, with a note.
        - `passes`: the number of iterations. A row's forward step waits for its weight gradient of the pass before.
        - `fold`: the most repeats of the same rows that one may stand for: a number, true for all, or false for none.
          By default a job is folded only as far as brings it under 20 million ops.

    Returns
    -------
    Handle or array of int
        What a later step can wait for with `after`. A table, a trace or a matrix gives the ids of its transfers.

    Notes
    -----
    In a Chakra trace:

    - A compute without a duration takes 1 ns. A memory load or store takes its duration, or else `tensor_size` /
      `hbm_bandwidth`. A CPU collective with no `comm_type` only launches the real one, so it counts as a compute.
    - Collectives of the same kind, size and group are matched across ranks in order, and a root is the group's first
      rank. Sends and receives are matched in order by source, destination, tag and size. A send does not wait for its
      receive to be posted.
    - Control dependencies count only if the file has no data dependencies, because in captures they are the call tree.
    - GPU nodes on one `stream` (`tid` in older captures) run in order of start time, and then of id. Other computes run
      first come, first served, whereas ASTRA-sim takes the lowest id.
    - The order of each rank's sends and collectives is fixed on reading. The trace is played once with estimated times,
      and they go by when they are ready, and then by id. Independent collectives that would hang in that order are
      reordered, with a note.

    In an AICB file, collectives of 0 bytes are skipped. `checkpoints` are not replayed, and an unknown collective such
    as `BROADCAST` does nothing, as in SimAI. Both get a note. Unlike SimAI, netgraph runs every row of a `MICRO` file
    in turn, and does not raise small sizes to 4,096 bytes.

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
