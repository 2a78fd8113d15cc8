"""Programs as text: a line for each instruction, such as `LOAD mem=INP y_size=1 x_size=4 push_next`."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from netgraph.devices.vta.config import Config, as_config
from netgraph.devices.vta.encoding import (
    ALU_OPS,
    INSTRUCTION_BYTES,
    MEMS,
    OPCODES,
    Data,
    ProgramError,
    as_bytes,
    check_field,
    decode,
)
from netgraph.errors import InputError, context, shown, suggest

_FLAGS = ("pop_prev", "pop_next", "push_prev", "push_next", "reset", "use_imm")
_NAMED = {"mem": MEMS, "alu_op": ALU_OPS}


def assemble(text: str, config: Mapping[str, Any] | None = None) -> bytes:
    """Turn assembly text into instructions of 16 bytes each, or into micro-ops of 4.

    Parameters
    ----------
    text : str
        A line for each instruction, or for each micro-op (`UOP dst=0 src=0 wgt=0`). A field that is left out is 0, a
        bare flag is 1, and `#` starts a comment.
    config : mapping, optional
        The keys of a `Config`, which set the width of each field.

    Returns
    -------
    bytes

    Notes
    -----
    Every instruction has the flags `pop_prev`, `pop_next`, `push_prev` and `push_next`. The other fields are:

    - `LOAD`, `STORE`: `mem` (`UOP`, `WGT`, `INP`, `ACC` or `ACC8`; a store needs none), `sram_base`, `dram_base`,
      `y_size`, `x_size`, `x_stride`, `pad_top`, `pad_bottom`, `pad_left`, `pad_right`. Addresses count elements.
    - `GEMM`: `reset`, `uop_begin`, `uop_end`, `n_out`, `n_in`, `dst_out`, `dst_in`, `src_out`, `src_in`, `wgt_out`,
      `wgt_in`.
    - `ALU`: those of `GEMM` except `wgt_out` and `wgt_in`, and `alu_op` (`MIN`, `MAX`, `ADD`, `SHR` or `MUL`),
      `use_imm`, `imm`. Giving `imm` sets `use_imm`.
    - `FINISH`: none.

    `load_program` also takes `.block SIZE` and `.bytes HEX`, for data.

    Examples
    --------
    FINISH is opcode 3, and `pop_next` is bit 4.

    >>> code = ng.devices.vta.assemble("FINISH pop_next")
    >>> len(code), code[0]
    (16, 19)
    """
    config, pieces = as_config(config), []
    for number, words in statements(text):
        with context(f"line {number}"):
            pieces.append(assemble_line(config, words))
            if len(pieces[-1]) != len(pieces[0]):
                raise ProgramError("micro-ops and instructions go in separate blocks; `load_program` takes both")
    return b"".join(pieces)


def statements(text: str) -> Iterator[tuple[int, list[str]]]:
    """The number and the words of each line that is not blank or a comment."""
    if not isinstance(text, str):
        raise InputError(f"a program must be text, not {shown(text)}")
    for number, line in enumerate(re.split(r"\r\n?|\n", text.removeprefix("\ufeff")), 1):
        statement = "=".join(part.strip() for part in line.partition("#")[0].split("="))  # no spaces around "="
        if words := statement.replace(",", " ").split():
            yield number, words


def assemble_line(config: Config, words: list[str]) -> bytes:
    """One instruction or micro-op, from the words of its line."""
    name, values = words[0].upper(), {}
    if name not in config.formats:
        raise ProgramError(f"unknown instruction {shown(words[0])}; {suggest(name, [*OPCODES, 'UOP'])}")
    for word in words[1:]:
        field, equals, value = word.lower().partition("=")
        if field in values or field == "opcode":
            raise ProgramError(f"{field} is given twice")
        if not equals and field not in _FLAGS:
            check_field(config, name, field, 0)
            raise ProgramError(f"{field} needs a value, as in {field}=1")
        values[field] = _value(config, name, field, value) if equals else 1
        check_field(config, name, field, values[field])
    if name == "STORE":
        values.setdefault("mem", _value(config, name, "mem", "OUT"))
    if name == "ALU" and "imm" in values:
        values.setdefault("use_imm", 1)
    layout, bits = config.formats[name], 0 if name == "UOP" else OPCODES.index(name)
    for field, number in values.items():
        bits |= (number & ((1 << layout[field].width) - 1)) << layout[field].start
    return bits.to_bytes(4 if name == "UOP" else INSTRUCTION_BYTES, "little")


def _value(config: Config, name: str, field: str, text: str) -> int:
    """A field's value, from a number or a name such as INP."""
    names = _NAMED.get(field, ())
    if text.upper() in names:
        code = names.index(text.upper())
        if code >= 4 and not config.second:
            if (name, text.upper()) == ("STORE", "OUT"):
                return 0  # OUT is 4, and this version keeps only two bits of it
            raise ProgramError(f"{name} has no {field}={text.upper()} in HW_VER 0.0.1")
        return code
    or_name = f" or a name; {suggest(text, names)}" if names else ""
    return parse_integer(text, f"{field} must be a whole number{or_name}")


def parse_integer(text: str, advice: str) -> int:
    """A decimal, hexadecimal or binary integer. `advice` ends the message if the text is none of those."""
    try:
        return int(text[:100], 0 if re.match("[-+]?0[xXbB]", text) else 10)
    except ValueError:
        raise ProgramError(f"cannot read {shown(text)}: {advice}") from None


def disassemble(data: Data, config: Mapping[str, Any] | None = None, *, uops: bool = False) -> str:
    """Turn instructions or micro-ops into the text that `assemble` reads.

    Parameters
    ----------
    data : bytes or numpy.ndarray
        The encoded instructions or micro-ops.
    config : mapping, optional
        The keys of a `Config`, which set the width of each field.
    uops : bool
        Whether `data` holds micro-ops.

    Returns
    -------
    str
        A line for each. Fields that are 0 are left out.

    Examples
    --------
    >>> vta = ng.devices.vta
    >>> print(vta.disassemble(vta.assemble("load mem=inp, x_size=0x10, y_size=1, pad_top=0")))
    LOAD mem=INP y_size=1 x_size=16
    """
    config, raw, size = as_config(config), as_bytes(data).tobytes(), 4 if uops else INSTRUCTION_BYTES
    if len(raw) % size:
        raise ProgramError(
            f"{len(raw):,} bytes are not a whole number of {size}-byte {'micro-ops' if uops else 'instructions'}"
        )
    lines = []
    for index, start in enumerate(range(0, len(raw), size)):
        word = int.from_bytes(raw[start : start + size], "little")
        if not uops and word & 7 >= len(OPCODES):
            raise ProgramError(f"instruction {index} has the unknown opcode {word & 7}")
        lines.append(line_of(config, "UOP" if uops else OPCODES[word & 7], word) + "\n")
    return "".join(lines)


def line_of(config: Config, name: str, word: int) -> str:
    """One instruction or micro-op as text."""
    values = decode(config, name, word)
    words = [name]
    for field, value in values.items():
        names = _NAMED.get(field, ())
        if name == "STORE" and field == "mem" and value == (4 if config.second else 0):
            continue
        if 0 <= value < len(names):
            words.append(f"{field}={names[value]}")
        elif field not in (*_FLAGS, "opcode") and (value or (field == "imm" and values["use_imm"])):
            words.append(f"{field}={value}")
    if values.get("imm") and not values["use_imm"]:
        words.append("use_imm=0")
    return " ".join(words + [flag for flag in _FLAGS if values.get(flag) and flag != "use_imm"])
