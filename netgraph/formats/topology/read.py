"""The formats that hold a topology."""

from typing import Any

import networkx as nx

from netgraph.files import PathLike, locate
from netgraph.formats.detection import Format, find_format, table_format
from netgraph.formats.topology import anynet, astra, edge_list, graph_files, htsim, nvidia_smi, palm, simai, table
from netgraph.registry import Registry, call

TOPOLOGY_FORMATS: Registry[Format] = Registry("format", key="format")
# In the order they are tried. A table whose header is a comment would also pass for an edge list.
TOPOLOGY_FORMATS.entries |= {
    "graphml": Format(graph_files.read_graphml, graph_files.is_graphml),
    "astra": Format(astra.read_astra, astra.is_astra, ("astra_sim",)),
    "node_link": Format(graph_files.read_node_link, graph_files.is_node_link, ("json",)),
    "palm": Format(palm.read_palm, palm.is_palm),
    "gml": Format(graph_files.read_gml, graph_files.is_gml),
    "nvidia_smi": Format(nvidia_smi.read_nvidia_smi, nvidia_smi.is_nvidia_smi),
    "anynet": Format(anynet.read_anynet, anynet.is_anynet, ("booksim",)),
    "htsim": Format(htsim.read_htsim_topology, htsim.is_htsim_topology, ("topo",)),
    "simai": Format(simai.read_simai_topology, simai.is_simai_topology, ("ns3", "ns_3")),
    "table": table_format(table.read_link_table, table.LINK_COLUMNS),
    "edgelist": Format(
        edge_list.read_edge_list, edge_list.is_edge_list, ("edge_list",), edge_list.edge_list_resemblance
    ),
}


def read_topology(file: PathLike, format: str | None = None, **options: Any) -> nx.DiGraph:
    """Read a topology from a link table, a graph file, or another simulator's file.

    Parameters
    ----------
    file : str or path
        The file. In a scenario, it is relative to the scenario's folder.
    format : str, optional
        One of the names below. By default it is detected from the file's content. `csv`, `tsv` and `parquet` also
        mean `table`. Other aliases are `json` for `node_link`, `edge_list` for `edgelist`, `topo` for `htsim`, `ns3`
        for `simai`, `booksim` for `anynet`, and `astra_sim` for `astra`.
    **options
        The options of the format. docs/reference/topology-files.md describes the formats.

        - `table` (CSV, TSV or Parquet): `bandwidth` (bytes per second) and `latency` (seconds) for links that have
          none; `switches`, as labels or patterns; `directed`; `decimal`, the decimal mark, "," or ".".
        - `graphml`, `gml`, `node_link`: `bandwidth`, `latency` and `switches`, as for a table.
        - `edgelist` (networkx): those three, `directed`, and `columns`, the names of its bare columns.
        - `htsim` (its fat tree, `.topo`): none.
        - `simai`: `transit`, whether hosts forward.
        - `anynet`: `bandwidth`, one flit per cycle, and `latency`, one cycle. Both are required.
        - `nvidia_smi`: `bandwidth` of one NVLink, which is required; `latency`; `pcie_bandwidth`; `nvswitch`. See the
          notes.
        - `astra`: `system`, the file of system settings. `bandwidth` and `latency` replace the file's. They are in
          netgraph's units, with one value or one for each dimension.
        - `palm`: `duplex_factor`, `intra_efficiency` and `inter_efficiency`, which scale the bandwidths of a
          `gpu_like` file. The file may be as untidy as a scenario, and its keys may have any case and another unit.

    Returns
    -------
    networkx.DiGraph
        An edge for each direction of a link, with `bandwidth` in bytes per second and `latency` in seconds.

    Notes
    -----
    From `nvidia-smi`, only the first matrix is read. Labels that `srun`, `pdsh` or `mpirun` put before each line are
    skipped.

    If direct NVLinks would take more than 18 links on one GPU, the GPUs form a star round an NVSwitch. A pair's cell
    then shows the links of whichever GPU has fewer. `nvswitch` overrides this choice. GPUs forward traffic if direct
    NVLinks connect them all, but not every pair.

    `pcie_bandwidth` adds the NICs and a tree of switches, one for each `PIX`, `PXB`, `PHB`, `NODE` and `SYS` group,
    with that speed on every link. It is required if NVLinks do not connect all the GPUs. With no NVLinks at all,
    `bandwidth` can stand for it.

    Examples
    --------
    >>> with open("links.csv", "w") as file:
    ...     print("src,dst,bandwidth", "0,leaf,400 Gb/s", "1,leaf,", sep="\\n", file=file)
    >>> graph = ng.read_topology("links.csv", bandwidth="100 Gb/s", switches=["leaf"])
    >>> [graph.edges["leaf", rank]["bandwidth"] / 1e9 for rank in (0, 1)]
    [50.0, 12.5]
    """
    path = locate(file)
    return call(find_format(TOPOLOGY_FORMATS, path, format, "topology").read, options, path)
