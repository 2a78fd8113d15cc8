"""The arithmetic and memory traffic of a transformer's parts on one rank, and the rates that make them time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import InputError, context, shown
from netgraph.hardware.gpus import GPUS
from netgraph.ops.workload import Workload
from netgraph.text import counted
from netgraph.topologies.fabric import Fabric
from netgraph.units import Quantity, format_flops, format_rate, to_flops, to_rate
from netgraph.workloads.training.stacks import ASSUMED_GPU, Stack

VALUE_BYTES = 2  # bytes in a weight or an activation
_TILE = (256, 128)
# The B300 and GB300 are taken to have as many as their forerunners.
MULTIPROCESSORS = {"A100": 108, "H20": 78, "B200": 148, "B300": 148, "GB200": 152, "GB300": 152}
MULTIPROCESSORS |= dict.fromkeys(("H100", "H200", "H800", "GH200"), 132)


class Kernel(NamedTuple):
    flops: float
    bytes: float  # to and from device memory; for `overlap`, those sent beside the compute
    kind: str = "plain"  # or fp8, attention (fused), routing or overlap
    tiles: int = 0  # of a product's result, each the work of one multiprocessor
    inner: float = math.inf  # a product's inner size
    routed: bool = False  # whether it grows with the tokens that are routed to the rank's experts
    for_weights: bool = False  # whether it makes the gradient of weights, which no other pass waits for

    def times(self, factor: float) -> "Kernel":
        return self._replace(flops=self.flops * factor, bytes=self.bytes * factor)


class Matmul(NamedTuple):
    """`batch` products of an input of `rows` x `inner` with weights of `inner` x `columns`."""

    rows: float
    inner: float
    columns: float
    batch: int = 1
    fp8: bool = False

    @property
    def product(self) -> Kernel:
        rows, inner, columns, batch, fp8 = self
        tiles = min(math.ceil(rows / high) * math.ceil(columns / wide) for high, wide in (_TILE, _TILE[::-1]))
        size = (1 if fp8 else VALUE_BYTES) * inner * (rows + columns) + VALUE_BYTES * rows * columns
        return Kernel(2 * rows * inner * columns, size, "fp8" if fp8 else "plain", tiles * batch, inner).times(batch)

    @property
    def forward(self) -> list[Kernel]:
        return [*self._cast(self.inner), self.product]

    @property
    def input_gradient(self) -> list[Kernel]:
        return [*self._cast(self.columns), self._replace(inner=self.columns, columns=self.inner).product]

    @property
    def weight_gradient(self) -> list[Kernel]:
        return [self._replace(rows=self.inner, inner=self.rows).product._replace(for_weights=True)]

    @property
    def backward(self) -> list[Kernel]:
        return self.input_gradient + self.weight_gradient

    def _cast(self, width: float) -> list[Kernel]:
        """16-bit values are read, and written in 8 bits both as they are and transposed."""
        return [elementwise(self.batch * self.rows * width, 2)] if self.fp8 else []


def elementwise(values: float, touches: float) -> Kernel:
    """A kernel that reads or writes each of `values` this many times."""
    return Kernel(0, VALUE_BYTES * values * touches)


class KernelTable(NamedTuple):
    """Kernels as arrays, with a row for each."""

    flops: Array  # those of the idle part of the last wave included
    bytes: Array
    inner: Array
    is_fp8: Array
    is_attention: Array
    is_overlap: Array

    @staticmethod
    def of(kernels: Sequence[Kernel], multiprocessors: int) -> "KernelTable":
        def row(kernel: Kernel) -> tuple[float, ...]:
            # Tiles run in waves, and the last may be part empty. Libraries use smaller tiles before half is lost.
            padding = min(2, 1 + -kernel.tiles % multiprocessors / kernel.tiles) if kernel.tiles else 1
            kinds = (kernel.kind == kind for kind in ("fp8", "attention", "overlap"))
            return kernel.flops * padding, kernel.bytes, kernel.inner, *kinds

        return KernelTable(*np.array([row(kernel) for kernel in kernels]).reshape(-1, 6).T[..., None])

    def seconds(self, stack: Stack, flops: Array, fp8_flops: Array, bandwidth: Array) -> Array:
        """Each kernel is bound by arithmetic or by memory, whichever is slower. The rates are peaks."""
        rate = flops * np.where(self.is_attention, 2 * stack.attention_efficiency, stack.efficiency)
        rate = np.where(self.is_fp8, fp8_flops * stack.fp8_efficiency, rate)
        size = self.bytes * np.where(self.is_overlap, stack.overlap_cost, 1)
        return np.maximum(self.flops * (1 + stack.ramp / self.inner) / rate, size / bandwidth / stack.hbm_efficiency)


class Rates(NamedTuple):
    """The peak FLOP/s and bytes/s of each rank, and what its stack makes of them."""

    flops: Array
    bandwidth: Array
    fp8_gain: float  # the peak with 8-bit values over that with 16
    multiprocessors: int  # 1 if unknown
    stack: Stack
    slowdown: Array

    def of_stage(self, stage: int) -> "Rates":
        return self._replace(flops=self.flops[stage], bandwidth=self.bandwidth[stage])

    def seconds(self, kernels: tuple[Kernel, ...], load: Array) -> Array:
        """For each rank. `load` scales the routed kernels."""
        table = KernelTable.of(kernels, self.multiprocessors)
        each = table.seconds(self.stack, self.flops, self.flops * self.fp8_gain, self.bandwidth)
        routed = np.array([kernel.routed for kernel in kernels], bool)
        return (each[~routed].sum(axis=0) + each[routed].sum(axis=0) * load) * self.slowdown


def named_gpu(work: Workload) -> str | None:
    name = str(work.graph.graph.get("gpu")).upper()
    return name if name in GPUS else None


def rates_of(work: Workload, peak: Array, bandwidth: Array, stack: Stack, fp8: bool) -> Rates:
    """The ranks' rates, given their `node_rates`, with an assumption and a note for any that are missing."""
    if (unrated := np.isnan(peak)).any():
        gpu = GPUS[ASSUMED_GPU]
        assumed = format_flops(gpu.flops)
        if np.isnan(bandwidth[unrated]).any():
            assumed += f" and {format_rate(gpu.hbm_bandwidth)} of memory bandwidth"
        work.annotations.note(
            f"{counted(unrated.sum(), 'rank has', 'ranks have')} no compute rate, "
            f"so training assumes an {ASSUMED_GPU}'s {assumed}; "
            "name the topology's `gpu`, or give the step `flops` and `hbm_bandwidth`."
        )
        peak[unrated], bandwidth[unrated & np.isnan(bandwidth)] = gpu.flops, gpu.hbm_bandwidth
    if (unrated := np.isnan(bandwidth)).any():
        work.annotations.note(
            f"{counted(unrated.sum(), 'rank has', 'ranks have')} no `hbm_bandwidth`, "
            "so training counts their FLOPs and no memory traffic."
        )
        bandwidth[unrated] = math.inf
    multiprocessors = MULTIPROCESSORS.get(named_gpu(work) or "", 1)
    return Rates(peak, bandwidth, _fp8_gain(work) if fp8 else 1, multiprocessors, stack, stack.slowdown(peak.size))


def _fp8_gain(work: Workload) -> float:
    if (name := named_gpu(work)) is None:
        work.annotations.note("The topology names no `gpu`, so fp8 is taken to run at twice the ranks' `flops`.")
        return 2
    gpu = GPUS[name]
    if gpu.fp8_flops is None:
        raise InputError(
            f"precision is fp8, but the {name} has no FP8, only {format_flops(gpu.flops)} in 16 bits; use bf16, or "
            f"one of {', '.join(other for other, sheet in GPUS.items() if sheet.fp8_flops)}"
        )
    return gpu.fp8_flops / gpu.flops


def node_rates(work: Workload, nodes: Array, name: str, given: Quantity | None) -> Array:
    """The nodes' own `flops` or `hbm_bandwidth`, or NaN. One that is `given` fills the gaps, or else replaces all."""
    rates = _rates_on(work.fabric, nodes, name, given)
    work.annotations.assume(partial(_has_rates, nodes, name, given, rates), f"the `{name}` that its computes take")
    return rates.reshape(nodes.shape).copy()


def node_figures(fabric: Fabric, nodes: Array, name: str, convert: Callable[[Quantity, str], float]) -> Array:
    """An attribute of each of the nodes, as a plain number or NaN."""
    figures, attributes = [], fabric.graph._node
    previous, figure = None, math.nan
    for node in nodes.ravel().tolist():
        label = fabric.labels[node]
        if (own := attributes[label].get(name)) is not previous:  # most nodes share one value
            with context(f"node {shown(label)}"):
                previous, figure = own, math.nan if own is None else convert(own, name)
        figures.append(figure)
    return np.array(figures, np.float64)


def _has_rates(nodes: Array, name: str, given: Quantity | None, rates: Array, fabric: Fabric) -> bool:
    return np.array_equal(_rates_on(fabric, nodes, name, given), rates, equal_nan=True)


def _rates_on(fabric: Fabric, nodes: Array, name: str, given: Quantity | None) -> Array:
    convert = to_flops if name == "flops" else to_rate
    rates = node_figures(fabric, nodes, name, convert)
    if given is not None:
        gaps = np.isnan(rates)
        rates[gaps if gaps.any() else ~gaps] = convert(given, name)
    return rates
