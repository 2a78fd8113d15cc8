"""Whole programs: instructions together with the blocks of DRAM that they work on."""

from dataclasses import dataclass

from netgraph.devices.vta.assembly import assemble_line, parse_integer, statements
from netgraph.devices.vta.device import Device
from netgraph.devices.vta.dram import PAGE
from netgraph.devices.vta.encoding import INSTRUCTION_BYTES, Data, ProgramError, as_bytes
from netgraph.errors import context, shown, suggest
from netgraph.text import counted

_DIRECTIVES = (".block", ".bytes")


@dataclass(frozen=True)
class Program:
    """A program in a device's DRAM, as `load_program` gives it.

    Parameters
    ----------
    address, count : int
        The address of the first instruction and the number of instructions, which `run` takes.
    blocks : tuple of int
        The addresses of the program's blocks of data.

    Examples
    --------
    >>> ng.devices.vta.load_program(ng.devices.vta.Device(), ".block 64 \\n FINISH")
    Program(address=8192, count=1, blocks=(4096,))
    """

    address: int
    count: int
    blocks: tuple[int, ...]


def place(device: Device, data: Data, alignment: int = 1) -> int:
    """Put `data` in a new block, at a multiple of `alignment` bytes, and return its address."""
    raw = as_bytes(data)
    address = device.alloc(len(raw) + (alignment if alignment > PAGE else 0))
    address += -address % alignment
    device.write(address, raw)
    return address


def load_program(device: Device, source: str | Data) -> Program:
    """Put a program and its data in a device's DRAM.

    Parameters
    ----------
    device : Device
        The device that will run it.
    source : str, bytes or numpy.ndarray
        Assembly text, or encoded instructions. In text, `.block SIZE` allocates that many bytes of zeros, and the
        `UOP` and `.bytes` lines after it fill them in turn.

    Returns
    -------
    Program

    Examples
    --------
    >>> device = ng.devices.vta.Device()
    >>> program = ng.devices.vta.load_program(device, ".block 4 \\n .bytes 01 02 \\n FINISH")
    >>> device.read(program.blocks[0], 4).hex()
    '01020000'
    """
    blocks: list[int] = []
    code = _assembled(device, source, blocks) if isinstance(source, str) else as_bytes(source).tobytes()
    if not code or len(code) % INSTRUCTION_BYTES:
        raise ProgramError(
            f"a program is one or more instructions of 16 bytes, and this has {counted(len(code), 'byte')}"
        )
    return Program(place(device, code), len(code) // INSTRUCTION_BYTES, tuple(blocks))


def _assembled(device: Device, text: str, blocks: list[int]) -> bytes:
    """The text's instructions. Its data is written to the device, and each block's address added to `blocks`."""
    code, cursor, end = [], 0, 0
    for number, words in statements(text):
        with context(f"line {number}"):
            head = words[0].lower()
            if head == ".block":
                size = parse_integer(" ".join(words[1:]), ".block takes a number of bytes")
                cursor = device.alloc(size)
                end = cursor + size
                device.dram.view(cursor, size)[:] = 0
                blocks.append(cursor)
            elif head in (".bytes", "uop"):
                data = _hexadecimal(words[1:]) if head == ".bytes" else assemble_line(device.config, words)
                if cursor + len(data) > end:
                    raise ProgramError("its block is full" if blocks else "data needs a `.block SIZE` before it")
                device.write(cursor, data)
                cursor += len(data)
            elif head.startswith("."):
                raise ProgramError(f"unknown directive {shown(words[0])}; {suggest(head, _DIRECTIVES)}")
            else:
                code.append(assemble_line(device.config, words))
    return b"".join(code)


def _hexadecimal(words: list[str]) -> bytes:
    try:
        return bytes.fromhex(" ".join(word.lower().removeprefix("0x") if len(word) == 4 else word for word in words))
    except ValueError:
        raise ProgramError(".bytes takes pairs of hexadecimal digits, such as `01 ff 80`") from None
