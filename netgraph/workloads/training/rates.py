"""The rates of a job's ranks, from their nodes' attributes, the topology's GPU and the step's options."""

import math
from collections.abc import Callable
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
from netgraph.workloads.training.kernels import MULTIPROCESSORS, Kernel, KernelTable
from netgraph.workloads.training.stacks import ASSUMED_GPU, Stack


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
