"""Real machines by name. docs/validation/hardware.md gives their sources, and says which have been measured."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import networkx as nx

from netgraph.errors import InputError
from netgraph.topologies.builder import TOPOLOGIES
from netgraph.topologies.clusters import gpu_like
from netgraph.topologies.grids import check_shape, mesh, torus

Builder = Callable[..., nx.DiGraph]


def _preset(name: str, summary: str, **defaults: Any) -> Builder:
    """`gpu_like` with other defaults, which its signature shows so that scenarios are checked against it."""
    signature = inspect.signature(functools.partial(gpu_like, **defaults))

    def build(*args: Any, **options: Any) -> nx.DiGraph:
        graph = gpu_like(*args, **(defaults | options))
        graph.name = name
        return graph

    vars(build)["__signature__"] = signature
    build.__name__ = build.__qualname__ = name
    parameters = (inspect.getdoc(gpu_like) or "").partition("\n\n")[2].partition("Examples\n")[0]
    example = f">>> ng.topologies.{name}(2).out_degree('nvswitch0')  # a link to each GPU\n{defaults['gpus_per_node']}"
    build.__doc__ = f"{summary}\n\nIt is `gpu_like` with other defaults.\n\n{parameters}Examples\n--------\n{example}"
    return TOPOLOGIES.register(build)


dgx_a100 = _preset(
    "dgx_a100",
    "`nodes` DGX A100 servers: 8 GPUs at 300 GB/s, and 8 rails of 200 Gb/s InfiniBand on 40-port switches.",
    gpus_per_node=8,
    gpu="A100",
    fabric="rail",
    radix=40,
)
dgx_h100 = _preset(
    "dgx_h100",
    "`nodes` DGX H100 servers: 8 GPUs at 450 GB/s, and 8 rails of 400 Gb/s InfiniBand, 32 servers to a leaf.",
    gpus_per_node=8,
    gpu="H100",
    fabric="rail",
)
gb200_nvl72 = _preset(
    "gb200_nvl72",
    "`nodes` GB200 NVL72 racks: 72 GPUs in one 900 GB/s domain, each with 400 Gb/s out.",
    gpus_per_node=72,
    gpu="GB200",
    fabric="fat_tree",
)
gb300_nvl72 = _preset(
    "gb300_nvl72",
    "`nodes` GB300 NVL72 racks: 72 GPUs in one 900 GB/s domain, each with 800 Gb/s out. No measurement backs it.",
    gpus_per_node=72,
    gpu="GB300",
    fabric="fat_tree",
)


@TOPOLOGIES.register
def tpu_v4(shape: Sequence[int] = (4, 4, 4)) -> nx.DiGraph:
    """A TPU v4 slice at 45 GB/s a link. No measurement backs it.

    It is a torus if it is made of whole 4 x 4 x 4 cubes, and otherwise a mesh.

    Parameters
    ----------
    shape : sequence of int
        Chips along each of three axes.

    Examples
    --------
    >>> [ng.topologies.tpu_v4(shape).out_degree(0) for shape in [(4, 4, 4), (4, 4, 2)]]
    [6, 3]
    """
    return _tpu("tpu_v4", shape, 16 * 16 * 16, 45e9, flops=275e12, hbm_bandwidth=1.2e12)


@TOPOLOGIES.register
def tpu_v5p(shape: Sequence[int] = (4, 4, 4)) -> nx.DiGraph:
    """A TPU v5p slice at 90 GB/s a link. No measurement backs it.

    It is a torus if it is made of whole 4 x 4 x 4 cubes, and otherwise a mesh.

    Parameters
    ----------
    shape : sequence of int
        Chips along each of three axes.

    Examples
    --------
    >>> [ng.topologies.tpu_v5p(shape).out_degree(0) for shape in [(4, 4, 4), (4, 4, 2)]]
    [6, 3]
    """
    return _tpu("tpu_v5p", shape, 16 * 20 * 28, 90e9, flops=459e12, hbm_bandwidth=2.8e12)


def _tpu(name: str, shape: Sequence[int], pod: int, bandwidth: float, **rates: float) -> nx.DiGraph:
    shape = check_shape("shape", shape)
    if len(shape) != 3:
        raise InputError(f"a {name} slice has three axes, such as [2, 2, 1] or [4, 4, 8], not {list(shape)}")
    x, y, z = shape
    if x * y * z > pod:
        raise InputError(f"a {name} pod has {pod:,} chips, but {x} x {y} x {z} is {x * y * z:,}; use `torus` for more")
    build = torus if all(size % 4 == 0 for size in shape) else mesh
    graph = build(shape, bandwidth, "1 us")
    graph.name = name
    graph.graph.update(sharing="fair", notes=[f"No measurement backs {name}: its figures are nominal."])
    for _, data in graph.nodes(data=True):
        data.update(rates)
    return graph
