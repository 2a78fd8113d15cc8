"""The VTA as a functional simulator, with the host's side of its interface."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from netgraph.devices.vta.config import Timing, as_config, as_timing
from netgraph.devices.vta.dram import Dram
from netgraph.devices.vta.encoding import Data
from netgraph.errors import InputError, check_count, check_flag
from netgraph.units import Quantity, to_bytes

if TYPE_CHECKING:
    from netgraph.devices.vta.stream import InstructionStream

COUNTERS = (
    "inp_load_nbytes",
    "wgt_load_nbytes",
    "acc_load_nbytes",
    "uop_load_nbytes",
    "out_store_nbytes",
    "gemm_counter",
    "alu_counter",
)


class Device:
    """One VTA accelerator and its DRAM, simulated bit for bit and without a network.

    Parameters
    ----------
    config : mapping, optional
        The keys of a `Config`, such as `HW_VER` and `LOG_BLOCK`.
    timing : Timing or mapping, optional
        The clock and the cycles of each step. They matter for `wait_cycles` and on a `Tile`.
    share : Device, optional
        Another device, whose DRAM this one uses.

    Attributes
    ----------
    counters : dict
        The bytes loaded and stored and the GEMM and ALU steps, summed over all runs: `inp_load_nbytes`,
        `wgt_load_nbytes`, `acc_load_nbytes`, `uop_load_nbytes`, `out_store_nbytes`, `gemm_counter` and `alu_counter`.
    skip : bool
        If set, runs update the counters and pass tokens, but change only the micro-op buffer and check no other
        bounds.

    Notes
    -----
    Buffers start at zero, and keep their contents between runs. DRAM addresses start at 4096. Shifts of 32 or more
    are exact.

    A run raises `ProgramError` for a deadlock, a missing `FINISH`, a token for a neighbour that does not exist, an
    index outside its buffer, or a transfer that is not within one allocated block. TVM's simulator hangs, crashes or
    goes on in these cases.

    Examples
    --------
    >>> device = ng.devices.vta.Device()
    >>> program = ng.devices.vta.load_program(device, "GEMM uop_end=1 n_out=2 n_in=3 \\n FINISH")
    >>> device.run(program.address, program.count)
    0
    >>> device.counters["gemm_counter"]
    6
    """

    def __init__(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        timing: Timing | Mapping[str, Any] | None = None,
        share: Device | None = None,
    ) -> None:
        from netgraph.devices.vta.stream import new_machine, warm_up  # which imports Numba

        if share is not None and not isinstance(share, Device):
            raise InputError("share must be another Device")
        self.config, self.timing = as_config(config), as_timing(timing)
        self.dram: Dram = share.dram if share else Dram()
        self.skip = False
        self.counters = dict.fromkeys(COUNTERS, 0)
        self._machine = new_machine(self.config)
        warm_up()

    def alloc(self, size: Quantity) -> int:
        """Allocate a block of DRAM, reusing the smallest freed block that is large enough.

        Parameters
        ----------
        size : int or str
            Bytes, or text with a unit. It is rounded up to pages of 4096 bytes.

        Returns
        -------
        int
            The block's address.

        Examples
        --------
        >>> device = ng.devices.vta.Device()
        >>> device.alloc("5 KiB"), device.alloc(1)
        (4096, 12288)
        """
        return self.dram.alloc(size)

    def free(self, address: int) -> None:
        """Free a block of DRAM.

        Parameters
        ----------
        address : int
            The address that `alloc` gave.

        Examples
        --------
        >>> device = ng.devices.vta.Device()
        >>> address = device.alloc(100)
        >>> device.free(address)
        >>> device.alloc(100) == address
        True
        """
        self.dram.free(address)

    def write(self, address: int, data: Data) -> None:
        """Copy data into DRAM.

        Parameters
        ----------
        address : int
            Where the first byte goes. All of the data must fit in one allocated block.
        data : bytes or numpy.ndarray
            An array is copied as it lies in memory, in C order.

        Examples
        --------
        >>> device = ng.devices.vta.Device()
        >>> address = device.alloc(2)
        >>> device.write(address, np.array([1, -1], np.int8))
        >>> device.read(address, 2).hex()
        '01ff'
        """
        self.dram.write(address, data)

    def read(self, address: int, size: Quantity) -> bytes:
        """Copy bytes out of DRAM.

        Parameters
        ----------
        address : int
            The address of the first byte. All of them must lie in one allocated block.
        size : int or str
            Bytes, or text with a unit.

        Examples
        --------
        >>> device = ng.devices.vta.Device()
        >>> address = device.alloc(6)
        >>> device.write(address, b"tensor")
        >>> device.read(address + 3, 3)
        b'sor'
        """
        return self.dram.view(address, to_bytes(size)).tobytes()

    def run(self, address: int, count: int, wait_cycles: int | None = None) -> int:
        """Execute instructions that are in DRAM.

        Parameters
        ----------
        address : int
            The address of the first instruction.
        count : int
            The number of instructions.
        wait_cycles : int, optional
            A time limit in cycles, counted with no network. Only the instructions that end within it are run.

        Returns
        -------
        int
            0 if all the instructions ran, and 1 if `wait_cycles` stopped some.

        Examples
        --------
        This GEMM takes 100 steps of one cycle, and 5 cycles to drain.

        >>> device = ng.devices.vta.Device()
        >>> program = ng.devices.vta.load_program(device, "GEMM uop_end=1 n_out=10 n_in=10 \\n FINISH")
        >>> [device.run(program.address, program.count, cycles) for cycles in (104, 105)]
        [1, 0]
        """
        if wait_cycles is None:
            stream = self.fetch(address, count)
        else:
            stream = self.fetch(address, count, self.timing, min(check_count("wait_cycles", wait_cycles, 0), 2**62))
        stream.execute(stream.order, check_flag("skip", self.skip), self.counters)
        return 1 if len(stream.order) < stream.count else 0

    def clear_counters(self) -> None:
        """Set all the counters to 0."""
        self.counters.update(dict.fromkeys(COUNTERS, 0))

    def status(self) -> str:
        """The counters as a JSON object, as VTA's profiler gives them."""
        return json.dumps(self.counters)

    def fetch(self, address: int, count: int, timing: Timing | None = None, limit: int = 2**62) -> InstructionStream:
        """Check and order instructions without running them. `limit` is in cycles, and needs a `timing`."""
        from netgraph.devices.vta.stream import InstructionStream

        return InstructionStream(self.config, self._machine, self.dram, address, count, timing, limit)
