"""A VTA's configuration, the sizes and instruction formats that follow from it, and its timing."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from netgraph.errors import InputError, LimitError, check_choice, check_count, shown
from netgraph.units import parse_number

MAX_BUFFER_BYTES = 2**30  # as simulated: a byte or four for each value
MAX_STEP_CYCLES = 2**8

DEFAULTS: dict[str, Any] = {
    "HW_VER": "0.0.1",
    "LOG_INP_WIDTH": 3,
    "LOG_WGT_WIDTH": 3,
    "LOG_ACC_WIDTH": 5,
    "LOG_BATCH": 0,
    "LOG_BLOCK": 4,
    "LOG_UOP_BUFF_SIZE": 15,
    "LOG_INP_BUFF_SIZE": 15,
    "LOG_WGT_BUFF_SIZE": 18,
    "LOG_ACC_BUFF_SIZE": 17,
}
BUFFERS = ("UOP", "WGT", "INP", "ACC")  # in the order of their `mem` codes

_TOKENS = {"pop_prev": 1, "pop_next": 1, "push_prev": 1, "push_next": 1}


class Field(NamedTuple):
    """Where a field lies in an instruction, in bits."""

    start: int
    width: int


class Config(Mapping[str, Any]):
    """A VTA's configuration: a read-only mapping with the keys of TVM's `vta_config.json`.

    Parameters
    ----------
    values : mapping, optional
        The keys that differ from their defaults. Each `LOG_` key is a base-2 logarithm.

        - `HW_VER`: the encoding, "0.0.1" (the default) or "0.0.2".
        - `LOG_INP_WIDTH`, `LOG_WGT_WIDTH`, `LOG_ACC_WIDTH` (3, 3, 5): the bits of an input, weight and accumulator.
        - `LOG_BATCH`, `LOG_BLOCK` (0, 4): an element holds batch x block values, or block x block weights.
        - `LOG_UOP_BUFF_SIZE`, `LOG_INP_BUFF_SIZE`, `LOG_WGT_BUFF_SIZE`, `LOG_ACC_BUFF_SIZE` (15, 15, 18, 17): the
          bytes of each buffer.

    Notes
    -----
    Version "0.0.2" adds `MUL` and loads of `ACC8`. Outputs are as wide as inputs. Values of under 8 bits are packed,
    low bits first.

    A configuration is refused if a micro-op would need over 32 bits or an instruction over 128, if accumulators have
    over 32 bits or other values over 64, or if an element is smaller than a byte.

    Examples
    --------
    >>> config = ng.devices.vta.Config({"LOG_BATCH": 1})
    >>> config["LOG_BATCH"], config["LOG_BLOCK"]
    (1, 4)
    """

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        if values is not None and not isinstance(values, Mapping):
            raise InputError(f"a VTA config maps keys such as LOG_BLOCK to values, not {shown(values)}")
        given = {key: value for key, value in (values or {}).items() if key != "TARGET"}  # the board, in TVM's files
        self._values = DEFAULTS | {check_choice("VTA config key", key, DEFAULTS): v for key, v in given.items()}
        # Whether this is the second version of the encoding.
        self.second = check_choice("HW_VER", self["HW_VER"], ("0.0.1", "0.0.2")) == "0.0.2"
        logs = {key: check_count(key, value, 0, 40) for key, value in self.items() if key != "HW_VER"}
        self._values |= logs
        self.batch, self.block = 1 << logs["LOG_BATCH"], 1 << logs["LOG_BLOCK"]
        # By kind of element: bits in a value, values in an element, and elements in the buffer.
        self.bits = {"UOP": 32} | {kind: 1 << logs[f"LOG_{kind}_WIDTH"] for kind in BUFFERS[1:]}
        self.bits |= {"OUT": self.bits["INP"], "ACC8": 8}
        self.lanes = dict.fromkeys(self.bits, self.batch * self.block) | {"UOP": 1, "WGT": self.block**2}
        self.element_bytes = {kind: self.bits[kind] * self.lanes[kind] // 8 for kind in self.bits}
        self.operand_bytes = 1 if max(self.bits["INP"], self.bits["WGT"]) <= 8 else 4
        self.depth = {kind: self._depth(kind) for kind in BUFFERS}
        self.formats = self._formats()
        for kind in BUFFERS:
            held = self.depth[kind] * self.lanes[kind] * (self.operand_bytes if kind in ("INP", "WGT") else 4)
            if held > MAX_BUFFER_BYTES:
                raise LimitError(f"the {kind} buffer would take {held:,} bytes, past the limit of {MAX_BUFFER_BYTES:,}")

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Config({self._values})"

    def _depth(self, kind: str) -> int:
        """The number of elements in a buffer."""
        most = 32 if kind == "ACC" else 64
        if self.bits[kind] > most:
            raise InputError(f"LOG_{kind}_WIDTH gives {self.bits[kind]}-bit values, and they can have {most} at most")
        size, element = 1 << self[f"LOG_{kind}_BUFF_SIZE"], self.element_bytes[kind]
        if not element:
            raise InputError(f"an {kind} element would be less than a byte; raise LOG_BLOCK or LOG_{kind}_WIDTH")
        if size < element:
            raise InputError(f"LOG_{kind}_BUFF_SIZE gives {size:,} bytes, too few for one element of {element:,}")
        return size // element

    def _formats(self) -> dict[str, dict[str, Field]]:
        """The fields of each instruction and of a micro-op. An index is as wide as its buffer needs."""
        uop, wgt, inp, acc = (self.depth[kind].bit_length() - 1 for kind in BUFFERS)
        code, src = (3, acc) if self.second else (2, inp)
        head = {"opcode": 3} | _TOKENS
        move = head | {"mem": code, "sram_base": 16, "dram_base": 32, "y_size": 16, "x_size": 16, "x_stride": 16}
        move |= dict.fromkeys(("pad_top", "pad_bottom", "pad_left", "pad_right"), 4)
        loop = head | {"reset": 1, "uop_begin": uop, "uop_end": uop + 1, "n_out": 14, "n_in": 14}
        loop |= {"dst_out": acc, "dst_in": acc}
        widths = {
            "LOAD": move,
            "STORE": move,
            "GEMM": loop | {"src_out": inp, "src_in": inp, "wgt_out": wgt, "wgt_in": wgt},
            "FINISH": head,
            "ALU": loop | {"src_out": src, "src_in": src, "alu_op": code, "use_imm": 1, "imm": 16},
            "UOP": {"dst": acc, "src": max(src, inp), "wgt": wgt},
        }
        return {name: _laid_out(name, widths[name]) for name in reversed(widths)}


def _laid_out(name: str, widths: dict[str, int]) -> dict[str, Field]:
    """The fields one after another, except that none straddles the two 64-bit words."""
    layout, start = {}, 0
    for field, width in widths.items():
        if start < 64 < start + width:
            start = 64
        layout[field] = Field(start, width)
        start += width
    what, most = ("a micro-op", 32) if name == "UOP" else (f"a {name} instruction", 128)
    if start > most:
        raise InputError(f"with these buffers {what} needs {start} bits and has {most}; lower a LOG_*_BUFF_SIZE")
    return layout


def as_config(config: Mapping[str, Any] | None) -> Config:
    return config if isinstance(config, Config) else Config(config)


@dataclass(frozen=True)
class Timing:
    """A VTA's clock, and the cycles that its steps take. The defaults are those of the 2022 Chisel design.

    Parameters
    ----------
    frequency : float or str
        The clock: in Hz, or text such as "333 MHz".
    bus_bytes : int
        The bytes that the memory port moves in a cycle.
    gemm_cycles : int
        Cycles for each step of a GEMM instruction, including one that resets.
    alu_imm_cycles, alu_cycles : int
        Cycles for each step of an ALU instruction whose operand is an immediate, and an accumulator.
    drain_cycles : int
        Further cycles for each GEMM or ALU instruction.

    Examples
    --------
    >>> ng.devices.vta.Timing("250 MHz").picoseconds(10)
    40000
    """

    frequency: float = 100e6
    bus_bytes: int = 8
    gemm_cycles: int = 1
    alu_imm_cycles: int = 1
    alu_cycles: int = 2
    drain_cycles: int = 5

    def __post_init__(self) -> None:
        object.__setattr__(self, "frequency", _hertz(self.frequency))
        object.__setattr__(self, "bus_bytes", check_count("bus_bytes", self.bus_bytes, 1, 2**32))
        for field in fields(self)[2:]:
            object.__setattr__(self, field.name, check_count(field.name, getattr(self, field.name), 0, MAX_STEP_CYCLES))

    def picoseconds(self, cycles: int) -> int:
        """The time that `cycles` take, to the nearest picosecond."""
        return int(cycles * 1e12 / self.frequency + 0.5)


def as_timing(timing: Timing | Mapping[str, Any] | None) -> Timing:
    if isinstance(timing, Timing):
        return timing
    if timing is not None and not isinstance(timing, Mapping):
        raise InputError(f"timing maps keys such as `frequency` to values, not {shown(timing)}")
    names = [field.name for field in fields(Timing)]
    return Timing(**{check_choice("timing key", key, names): value for key, value in (timing or {}).items()})


def _hertz(value: object) -> float:
    number, *prefix = re.split(r"([kmg]?)hz$", str(value).strip().lower())
    hertz = parse_number(number) * {"k": 1e3, "m": 1e6, "g": 1e9}.get("".join(prefix), 1)
    if not 1e3 <= hertz <= 1e12:
        raise InputError(
            f"frequency must be from 1 kHz to 1000 GHz, in Hz or as text such as '333 MHz', not {shown(value)}"
        )
    return hertz
