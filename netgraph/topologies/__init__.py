"""Functions that return a topology as a `networkx.DiGraph`."""

from netgraph.topologies.builder import TOPOLOGIES
from netgraph.topologies.clusters import gpu_like
from netgraph.topologies.compose import join, with_memories
from netgraph.topologies.events import with_events
from netgraph.topologies.fabric import check
from netgraph.topologies.faults import with_faults
from netgraph.topologies.grids import hypercube, mesh, ring, torus
from netgraph.topologies.machines import dgx_a100, dgx_h100, gb200_nvl72, gb300_nvl72, tpu_v4, tpu_v5p
from netgraph.topologies.products import fully_connected, product
from netgraph.topologies.switched import dragonfly, fat_tree, hyperx, jellyfish, leaf_spine, star
from netgraph.topologies.wafers import tile_coord, tile_id, wafer

register = TOPOLOGIES.register

__all__ = [
    "check",
    "dgx_a100",
    "dgx_h100",
    "dragonfly",
    "fat_tree",
    "fully_connected",
    "gb200_nvl72",
    "gb300_nvl72",
    "gpu_like",
    "hypercube",
    "hyperx",
    "jellyfish",
    "join",
    "leaf_spine",
    "mesh",
    "product",
    "register",
    "ring",
    "star",
    "tile_coord",
    "tile_id",
    "torus",
    "tpu_v4",
    "tpu_v5p",
    "wafer",
    "with_events",
    "with_faults",
    "with_memories",
]
