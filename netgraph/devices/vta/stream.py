"""One run of a device: its instructions, checked and ordered, and the errors that name them."""

from dataclasses import astuple
from functools import cache

import numpy as np

from netgraph.arrays import Array
from netgraph.devices.vta import kernels as k
from netgraph.devices.vta.assembly import assemble, line_of
from netgraph.devices.vta.config import BUFFERS, Config, Timing
from netgraph.devices.vta.dram import Dram
from netgraph.devices.vta.encoding import INSTRUCTION_BYTES, MEMS, OPCODES, ProgramError
from netgraph.engine.compiled.jit import announcing
from netgraph.errors import LimitError, NetgraphError, check_count
from netgraph.text import counted

MODULES = ("load", "compute", "store")

# In the order of `DeviceState.counts`.
_COUNTERS = (*(f"{kind.lower()}_load_nbytes" for kind in BUFFERS), "out_store_nbytes", "gemm_counter", "alu_counter")


def new_machine(config: Config) -> k.DeviceState:
    """The buffers, zeroed, and the configuration as tables."""
    formats = {name: list(layout.values()) for name, layout in config.formats.items()}
    # In the order of the kernels' rows: without the opcode and four tokens, and without what ALU shares with GEMM.
    fields = [*formats["LOAD"][5:], *formats["GEMM"][5:], *formats["ALU"][-5:], *formats["UOP"]]
    table = [(start // 64, start % 64, (1 << width) - 1) if width else (0, 0, 0) for start, width in fields]
    kinds = [(config.bits[m], config.lanes[m], config.element_bytes[m], config.depth.get(m, 0)) for m in MEMS]
    values = {kind: config.depth[kind] * config.lanes[kind] for kind in BUFFERS}
    uop, acc = np.zeros(values["UOP"], np.int32), np.zeros(values["ACC"], np.int32)
    # Inputs and weights are held in one byte each or in four. The buffers of the other size are empty.
    wgt, inp, wide_wgt, wide_inp = (
        np.zeros(values[kind] if size == config.operand_bytes else 0, f"i{size}")
        for size in (1, 4)
        for kind in ("WGT", "INP")
    )
    scratch = np.zeros(len(_COUNTERS), np.int64), np.zeros(14, np.int64)
    buffers = uop, wgt, inp, wide_wgt, wide_inp, acc
    tables = np.array(table, np.int64), np.array(kinds, np.int64)
    return k.DeviceState(*tables, config.batch, config.block, config.second, *buffers, *scratch)


@cache
def warm_up() -> None:
    """Load or compile the interpreter along with the first device, so that no run pays for it."""
    config, dram = Config(), Dram()
    address = dram.alloc(INSTRUCTION_BYTES)
    dram.write(address, assemble("FINISH"))
    with announcing():
        stream = InstructionStream(config, new_machine(config), dram, address, 1)
        stream.execute(stream.order, False, dict.fromkeys(_COUNTERS, 0))


class InstructionStream:
    """Instructions that are valid and cannot deadlock, and an `order` in which their tokens let them run.

    With a `timing`, `costs` has a row for each: the bytes it moves, its cycles, and the cycles of its padding.
    """

    def __init__(
        self,
        config: Config,
        machine: k.DeviceState,
        dram: Dram,
        address: int,
        count: int,
        timing: Timing | None = None,
        limit: int = 2**62,
    ) -> None:
        self.config, self.machine, self.dram = config, machine, dram
        self.count = count = check_count("count", count, 0)
        if problem := dram.problem(check_count("address", address, 0), count * INSTRUCTION_BYTES):
            raise ProgramError(f"cannot fetch {counted(count, 'instruction')}: {problem}")
        self.words: Array = dram.view(address, count * INSTRUCTION_BYTES).copy().view(np.int64)
        self.modules: Array = np.empty(count, np.int8)
        rows = count if timing else 0
        self.costs: Array = np.empty((rows, 3), np.int64)
        order, sent = np.empty(count, np.int32), np.empty((4, rows), np.int64)
        cycles = np.array(astuple(timing or Timing())[1:], np.int64)
        status, placed = k.schedule(machine, self.words, self.modules, order, cycles, self.costs, sent, limit)
        if status:
            raise self._error(status, placed)
        self.order: Array = order[:placed]

    def execute(self, order: Array, skip: bool, counters: dict[str, int]) -> None:
        """Run the instructions that `order` lists, and add to `counters`."""
        while len(order):
            status, done = k.execute(self.machine, self.words, order, self.dram.bytes, self.dram.ends, skip)
            for name, count in zip(_COUNTERS, self.machine.counts.tolist(), strict=True):
                counters[name] += count
            self.machine.counts[:] = 0
            if status:
                raise self._error(status, int(order[done]))
            order = order[done:]

    def _named(self, at: int) -> str:
        word = int.from_bytes(self.words[2 * at : 2 * at + 2].tobytes(), "little")
        text = line_of(self.config, OPCODES[word & 7], word) if word & 7 < len(OPCODES) else f"opcode {word & 7}"
        return f"instruction {at} ({text})"

    def _error(self, status: int, at: int) -> NetgraphError:
        first, second = self.machine.fault[:2].tolist()
        if status == k.DEADLOCK:
            return ProgramError(f"deadlock: {'; '.join(self._blocked())}")
        if status == k.NO_FINISH:
            ending = f"ends with {self._named(at)}" if self.count else "is empty"
            return ProgramError(f"the program has no FINISH: it {ending}")
        if status == k.TOO_LONG:
            return LimitError(f"{self._named(at)} has more than {k.MAX_STEPS:,} steps; split it, or use skip mode")
        if status == k.OUTSIDE_BUFFER:
            reason = (
                f"{MEMS[first]} index {second:,} is outside the buffer of {self.config.depth[MEMS[first]]:,} elements"
            )
        elif status == k.OUTSIDE_DRAM:
            reason = self.dram.problem(first, second)
        else:
            stored = "OUT (4)" if self.config.second else "0 or 3"
            valid = stored if self.words[2 * at] & 7 == k.STORE else "UOP, WGT, INP, ACC or ACC8"
            reason = {
                k.BAD_OPCODE: "unknown opcode",
                k.BAD_MEM: f"mem must be {valid}",
                k.BAD_ALU_OP: "unknown alu_op",
                k.PADDED_STORE: "a STORE cannot have padding",
                k.NO_NEIGHBOUR: f"the {MODULES[self.modules[at]]} module has no neighbour on that side for tokens",
                k.NO_ACC8: "ACC8 needs 8-bit inputs and 32-bit accumulators",
            }[status]
        return ProgramError(f"{self._named(at)}: {reason}")

    def _blocked(self) -> list[str]:
        """After a deadlock, what each module waits for."""
        state, waits = self.machine.fault.tolist(), []
        cursors, pushed, popped = state[0:3], state[6:10], state[10:14]  # as `schedule` left them
        for module, at in enumerate(cursors):
            if at < self.count:
                sides = ((k.POP_PREV, 2 * module - 2, module - 1), (k.POP_NEXT, 2 * module + 1, module + 1))
                awaited = " and ".join(
                    MODULES[other] for flag, q, other in sides if self.words[2 * at] & flag and pushed[q] == popped[q]
                )
                waits.append(f"the {MODULES[module]} module waits at {self._named(at)} for a token from {awaited}")
        return waits
