"""The arithmetic and memory traffic of a transformer's parts on one rank, and the time that they take."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from netgraph.arrays import Array
from netgraph.workloads.training.stacks import Stack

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
