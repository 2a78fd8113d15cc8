"""The formats that hold a topology."""

from typing import Any

import networkx as nx

from netgraph.files import PathLike, locate
from netgraph.formats.detection import Format, find_format
from netgraph.formats.endpoints import table_format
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
        edge_list.read_edge_list, edge_list.is_edge_list, ("edge_list", "networkx"), edge_list.edge_list_resemblance
    ),
}


def read_topology(file: PathLike, format: str | None = None, **options: Any) -> nx.DiGraph:
    """Read a topology from a link table, a graph file, or another simulator's file.

    Parameters
    ----------
    file : str or path
        The file. In a scenario, it is relative to the scenario's folder.
    format : str, optional
        One of the names below. By default it is detected from the file's content.
    **options
        The options of the format; docs/reference/topology-files.md has the details.

        - `table` (CSV, TSV or Parquet): `bandwidth` (bytes per second) and `latency` (seconds) for links that have
          none; `switches`, as labels or patterns; `directed`; `decimal`, the decimal mark.
        - `graphml`, `gml`, `node_link`: `bandwidth`, `latency` and `switches`, as for a table.
        - `edgelist` (networkx): those three, `directed`, and `columns`, the names of its bare columns.
        - `htsim` (its fat tree, `.topo`): none.
        - `simai`: `transit`, whether hosts forward.
        - `anynet`: `bandwidth`, one flit per cycle, and `latency`, one cycle. Both are required.
        - `nvidia_smi`: `bandwidth` of one NVLink, which is required; `latency`; `pcie_bandwidth`; `nvswitch`.
        - `astra`: `system`, the file of system settings; `bandwidth` and `latency`, which replace the file's.
        - `palm`: `duplex_factor`, `intra_efficiency` and `inter_efficiency`, which scale its bandwidths.

    Returns
    -------
    networkx.DiGraph
        An edge for each direction of a link, with `bandwidth` in bytes per second and `latency` in seconds.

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
