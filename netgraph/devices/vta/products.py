"""A builder of tiled matrix products, double-buffered so that loads and stores overlap the arithmetic."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from netgraph.arrays import Array
from netgraph.devices.vta.config import BUFFERS, Config
from netgraph.devices.vta.device import Device
from netgraph.devices.vta.encoding import ALU_OPS, INSTRUCTION_BYTES, MEMS, encode, pack, unpack
from netgraph.devices.vta.programs import Program, place
from netgraph.errors import InputError, check_count, check_flag, context, shown
from netgraph.limits import require_memory

_LONGEST_LOOP = 2**14 - 1
_SRAM_ADDRESSES = 2**16


@dataclass(frozen=True)
class Product(Program):
    """A matrix product in a device's DRAM, as `matmul` gives it. Run it, and then read its `result`.

    Parameters
    ----------
    address, count : int
        The address of the first instruction and the number of instructions, which `run` takes.
    blocks : tuple of int
        The addresses of the inputs, weights, micro-ops and outputs.
    device : Device
        The device that holds it.
    shape : tuple of int
        The rows and columns of the result.
    planes : int
        The number of slices of bits in which the result is stored: 1 unless it is `wide`.

    Examples
    --------
    >>> device = ng.devices.vta.Device()
    >>> product = ng.devices.vta.matmul(device, [[1, 2]], [[3], [4]])
    >>> device.run(product.address, product.count)
    0
    >>> product.result().tolist()
    [[11]]
    """

    device: Device
    shape: tuple[int, int]
    planes: int

    def result(self) -> Array:
        """What the outputs hold now, as a matrix."""
        config, bits = self.device.config, self.device.config.bits["OUT"]
        rows, columns = -(-self.shape[0] // config.batch), -(-self.shape[1] // config.block)
        data = self.device.read(self.blocks[-1], self.planes * rows * columns * config.element_bytes["OUT"])
        values = unpack(data, bits).reshape(self.planes, -1)
        total = values[-1]
        if self.planes > 1:
            total = total.astype(np.int32)
            for plane in unpack(data, bits, signed=False).reshape(self.planes, -1)[-2::-1]:
                total = total << bits | plane
        elements = total.reshape(rows, columns, config.batch, config.block)
        matrix = elements.swapaxes(1, 2).reshape(rows * config.batch, -1)
        return matrix[: self.shape[0], : self.shape[1]]


def matmul(
    device: Device,
    a: ArrayLike,
    b: ArrayLike,
    *,
    tiling: Sequence[int] | None = None,
    shift: int = 0,
    clip: bool = False,
    wide: bool = False,
) -> Product:
    """Write a double-buffered program for `a @ b`, and its data, to a device's DRAM.

    Sums wrap as the accumulators do. The result keeps only as many low bits as an input has, unless `clip` or
    `wide` is set.

    Parameters
    ----------
    device : Device
        The device that will run it.
    a, b : array_like of int
        The inputs (m x k) and the weights (k x n). They must fit the device's widths, by default 8 bits.
    tiling : sequence of int, optional
        The [m, k, n] of the part that one instruction multiplies. By default as much as the buffers hold.
    shift : int
        Bits by which each sum is shifted right.
    clip : bool
        Saturate the result to the range of an input.
    wide : bool
        Store every bit of the accumulators, a slice of bits at a time.

    Returns
    -------
    Product

    Examples
    --------
    100 x 3 does not fit 8 bits, so it wraps to 300 - 256 unless it is clipped or stored whole.

    >>> device = ng.devices.vta.Device()
    >>> for options in ({}, {"clip": True}, {"wide": True}):
    ...     product = ng.devices.vta.matmul(device, [[100]], [[3]], **options)
    ...     _ = device.run(product.address, product.count)
    ...     print(product.result())
    [[44]]
    [[127]]
    [[300]]
    """
    config = device.config
    a, b = _operand("a", a, config.bits["INP"]), _operand("b", b, config.bits["WGT"])
    if a.shape[1] != b.shape[0]:
        raise InputError(f"cannot multiply a matrix of shape {a.shape} by one of shape {b.shape}")
    planes = max(config.bits["ACC"] // config.bits["OUT"], 1) if check_flag("wide", wide) else 1
    finishing = [("SHR", shift)] if check_count("shift", shift, 0, 2**15 - 1) else []
    if check_flag("clip", clip) and config.bits["OUT"] < config.bits["ACC"]:
        finishing += [("MIN", 2 ** (config.bits["OUT"] - 1) - 1), ("MAX", -(2 ** (config.bits["OUT"] - 1)))]
    inputs, weights = _blocked(a, config.batch, config.block), _blocked(b.T, config.block, config.block)
    tiled = _TiledProduct(config, (*inputs.shape[:2], len(weights)), tiling)
    require_memory(
        tiled.rounds * 3 * INSTRUCTION_BYTES * 12, f"a product in {tiled.rounds:,} parts", "use a larger `tiling`"
    )
    outputs = planes * len(inputs) * len(weights) * config.element_bytes["OUT"]
    contents = {
        "INP": pack(inputs, config.bits["INP"]),
        "WGT": pack(weights, config.bits["WGT"]),
        "UOP": tiled.uops().tobytes(),
        "OUT": bytes(outputs),
    }
    # Instructions address DRAM in elements, so each block starts at a multiple of its element's size.
    blocks = {kind: place(device, data, config.element_bytes[kind]) for kind, data in contents.items()}
    bases = {kind: address // config.element_bytes[kind] for kind, address in blocks.items()}
    with context("this product does not fit the instruction format"):
        code = tiled.instructions(bases, finishing, planes)
    return Product(place(device, code), len(code), tuple(blocks.values()), device, (len(a), b.shape[1]), planes)


def _operand(name: str, matrix: ArrayLike, bits: int) -> Array:
    values = np.asarray(matrix)
    if values.ndim != 2 or not values.size or values.dtype.kind not in "iu":
        raise InputError(f"{name} must be a matrix of integers, not {values.dtype} values of shape {values.shape}")
    low, high = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    if int(values.min()) < low or int(values.max()) > high:
        raise InputError(
            f"{name} holds {values.min()} to {values.max()}, but its {bits}-bit values are {low} to {high}"
        )
    return values


def _blocked(matrix: Array, height: int, width: int) -> Array:
    """Padded with zeros, and indexed by (row of elements, column of elements, row, column)."""
    padded = np.pad(matrix, [(0, -matrix.shape[0] % height), (0, -matrix.shape[1] % width)])
    return padded.reshape(len(padded) // height, height, -1, width).swapaxes(1, 2)


class _TiledProduct:
    """A product of (m, k, n) elements, cut into tiles of outputs, each summed over rounds along k.

    Each buffer is divided into `slots` (two, for double buffering) of `room` elements.
    """

    def __init__(self, config: Config, sizes: tuple[int, ...], tiling: Sequence[int] | None) -> None:
        self.config, self.sizes = config, sizes
        depth = {kind: min(config.depth[kind], _SRAM_ADDRESSES) for kind in BUFFERS}
        self.slots = 2 if min(depth.values()) >= 2 and depth["UOP"] >= 4 else 1
        self.room = {kind: size // self.slots for kind, size in depth.items()}
        self.room["UOP"] = min(self.room["UOP"], _SRAM_ADDRESSES // 4) // self.slots
        self.tile = self._largest() if tiling is None else self._asked(tiling)
        self.rounds = math.prod(-(-size // part) for size, part in zip(sizes, self.tile, strict=True))

    def _largest(self) -> tuple[int, int, int]:
        """The largest tile that fits. Its outputs are about square, which loads the fewest bytes."""
        room, (rows, depth, columns) = self.room, self.sizes
        side = max(math.isqrt(room["ACC"] * self.config.batch // self.config.block), 1)
        n = min(columns, side, room["ACC"], room["WGT"])
        m = min(rows, room["ACC"] // n, room["INP"], _LONGEST_LOOP)
        return m, min(depth, room["INP"] // m, room["WGT"] // n, room["UOP"]), n

    def _asked(self, tiling: Sequence[int]) -> tuple[int, int, int]:
        """The user's tile, converted from values to elements."""
        if not hasattr(tiling, "__len__") or len(tiling) != 3:
            raise InputError(f"tiling must be [m, k, n], not {shown(tiling)}")
        units = self.config.batch, self.config.block, self.config.block
        m, k, n = (
            min(-(-check_count("tiling", part) // unit), size)
            for part, unit, size in zip(tiling, units, self.sizes, strict=True)
        )
        for kind, needed in {"INP": m * k, "WGT": k * n, "ACC": m * n, "UOP": k}.items():
            if needed > self.room[kind]:
                raise InputError(
                    f"tiling {list(tiling)} needs {needed:,} {kind} elements, and there is room for {self.room[kind]:,}"
                )
        return m, k, n

    def uops(self) -> Array:
        """The micro-ops: a sequence along k for each slot of the accumulators and each slot of the operands."""
        sums, operands, k = np.ix_(range(self.slots), range(self.slots), range(self.tile[1]))
        dst, src, wgt = sums * self.room["ACC"], operands * self.room["INP"] + k, operands * self.room["WGT"] + k
        return encode(self.config, "UOP", dst=dst, src=src, wgt=wgt)[..., 0].astype("<u4")

    def instructions(self, bases: dict[str, int], finishing: list[tuple[str, int]], planes: int) -> Array:
        """The encoded program. Arrays have a row for each tile of outputs and, if needed, a column for each round."""
        (rows, depth, columns), slots, room, new = self.sizes, self.slots, self.room, partial(encode, self.config)
        starts = [np.arange(0, size, part) for size, part in zip(self.sizes, self.tile, strict=True)]
        y, x = (grid.reshape(-1, 1) for grid in np.meshgrid(starts[0], starts[2], indexing="ij"))
        z = starts[1][None, :]
        m, k, n = (np.minimum(p, size - at) for p, size, at in zip(self.tile, self.sizes, (y, z, x), strict=True))
        tile, turn = np.arange(len(y))[:, None], np.arange(self.rounds).reshape(len(y), -1)
        slot, first_uop = turn % slots, tile % slots * slots * self.tile[1]

        def load(kind: str, row: Array, count: Array, **tokens: int | Array) -> Array:
            where = {"sram_base": slot * room[kind], "dram_base": bases[kind] + row * depth + z}
            stride = np.where(count > 1, depth, 0)
            return new("LOAD", mem=MEMS.index(kind), **where, y_size=count, x_size=k, x_stride=stride, **tokens)

        # A loop of one pass never uses its stride, which may be too large for its field, so that is set to 0.
        loops = {"n_out": m, "n_in": n, "dst_out": np.where(m > 1, n, 0), "dst_in": np.where(n > 1, 1, 0)}
        each = {"uop_begin": first_uop, "uop_end": first_uop + 1, **loops}
        begin = first_uop + slot * self.tile[1]
        last = (z == z.max()) & (not finishing)
        tokens = {"pop_prev": 1, "push_prev": turn < self.rounds - slots, "push_next": last}
        strides = {"src_out": np.where(m > 1, k, 0), "wgt_in": np.where(n > 1, k, 0)}
        gemm = new("GEMM", uop_begin=begin, uop_end=begin + k, **loops, **strides, **tokens)
        rounds = np.stack([load("INP", y, m, pop_next=turn >= slots), load("WGT", x, n, push_next=1), gemm], axis=2)

        def alu(op: str, imm: int, **tokens: int) -> Array:
            return new("ALU", **each, alu_op=ALU_OPS.index(op), use_imm=1, imm=imm, **tokens)

        # Each plane must be stored before the next is shifted down, so wide tiles do not overlap one another.
        lag = slots if planes == 1 else 1
        parts = [new("GEMM", reset=1, **each, pop_next=tile >= lag), rounds.reshape(len(y), -1, 2)]
        parts += [alu(*step, push_next=step is finishing[-1]) for step in finishing]
        for plane in range(planes):
            if plane:
                parts.append(alu("SHR", self.config.bits["OUT"], pop_next=1, push_next=1))
            where = {
                "sram_base": tile % slots * room["ACC"],
                "dram_base": bases["OUT"] + (plane * rows + y) * columns + x,
            }
            awaited = (tile < len(y) - lag) | (tile == len(y) - 1)
            stride = np.where(m > 1, columns, 0)
            parts.append(new("STORE", **where, y_size=m, x_size=n, x_stride=stride, pop_prev=1, push_prev=awaited))
        count = slots * slots * self.tile[1]
        uops = new("LOAD", mem=MEMS.index("UOP"), dram_base=bases["UOP"], y_size=1, x_size=count, x_stride=count)
        return np.vstack([uops, np.concatenate(parts, axis=1).reshape(-1, 2), new("FINISH", pop_next=1)])
