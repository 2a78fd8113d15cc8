"""The VTA's interpreter, in Numba. Importing this imports Numba.

`schedule` checks a stream and orders it by its tokens, and `execute` runs instructions in that order. All that
is compiled is in this one file, because Numba's cache watches no other.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from netgraph.arrays import Array
from netgraph.engine.compiled.jit import helper, inline, kernel

MAX_STEPS = 2**32  # of one GEMM or ALU instruction, which cannot be interrupted; skip mode has no limit

LOAD, STORE, GEMM, FINISH, ALU = range(5)
UOP, WGT, INP, ACC, OUT, ACC8 = range(6)
MIN, MAX, ADD, SHR, MUL = range(5)
LOADER, COMPUTER, STORER = range(3)
POP_PREV, POP_NEXT, PUSH_PREV, PUSH_NEXT = 8, 16, 32, 64

# Rows of `DeviceState.fields`. After the tokens, a format's fields are in the order that they are encoded.
# They are NumPy's integers because Numba compiles a function again for each Python literal it is passed.
_ROWS: Any = np.arange(29)
MEM, SRAM_BASE, DRAM_BASE, Y_SIZE, X_SIZE, X_STRIDE, PAD_TOP, PAD_BOTTOM, PAD_LEFT, PAD_RIGHT = _ROWS[:10]
RESET, UOP_BEGIN, UOP_END, N_OUT, N_IN, DST_OUT, DST_IN, SRC_OUT, SRC_IN, WGT_OUT, WGT_IN = _ROWS[10:21]
ALU_SRC_OUT, ALU_SRC_IN, ALU_OP, USE_IMM, IMM, UOP_DST, UOP_SRC, UOP_WGT = _ROWS[21:]
# Columns of `DeviceState.kinds`, whose rows are the `mem` codes.
BITS, LANES, BYTES, DEPTH = range(4)
# Entries of `DeviceState.counts`; the first four are bytes loaded, by `mem` code.
STORED, GEMM_STEPS, ALU_STEPS = range(4, 7)
# Entries of the array of timings, and columns of the table of costs.
BUS_BYTES, GEMM_CYCLES, ALU_IMM_CYCLES, ALU_CYCLES, DRAIN_CYCLES = range(5)
MOVED, CYCLES, PADDING = range(3)
# What went wrong. `DeviceState.fault` holds the figures.
OK, BAD_OPCODE, BAD_MEM, BAD_ALU_OP, PADDED_STORE, NO_NEIGHBOUR, NO_ACC8, NO_FINISH, DEADLOCK = range(9)
OUTSIDE_BUFFER, OUTSIDE_DRAM, TOO_LONG = range(9, 12)

_TILE = 16  # GEMM works on squares of weights this wide
_SLICE = 1 << 22  # steps or elements between returns to Python, so that Ctrl-C can stop a run
_LATEST = 2**62


class DeviceState(NamedTuple):
    """A device's configuration, buffers and counters, as the kernels take them."""

    fields: Array  # (word, shift, mask) of each
    kinds: Array
    batch: int
    block: int
    second: bool  # HW_VER 0.0.2
    uop: Array
    wgt: Array  # int8
    inp: Array
    wide_wgt: Array  # int32; these two replace `wgt` and `inp` if inputs or weights have more than 8 bits
    wide_inp: Array
    acc: Array
    counts: Array
    fault: Array  # the figures of an error; `schedule` keeps its state here, which is what a deadlock's message needs


class _Code(NamedTuple):
    """One instruction's two words, and where its fields are."""

    fields: Array
    low: int
    high: int


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@intrinsic  # type: ignore[untyped-decorator]
def _copy(typing: Any, target: Any, at: Any, source: Any, start: Any, size: Any) -> Any:
    """Copy `size` bytes. Each index counts in its own array's items."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ends = (_pointer(context, builder, signature.args[i], args[i], args[i + 1]) for i in (0, 2))
        cgutils.raw_memcpy(builder, *ends, args[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _multiply_add(typing: Any, acc: Any, d: Any, inp: Any, s: Any, wgt: Any, w: Any, stride: Any) -> Any:
    """acc[d + j] += inp[s : s + 16] . wgt[w + j * stride :][:16], for j below 16.

    Written as vectors, since LLVM unrolls loops this short instead of vectorising them.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        i32 = ir.IntType(32)

        def vector(array: int, index: Any, count: int) -> Any:
            pointer = _pointer(context, builder, signature.args[array], args[array], index)
            kind = ir.VectorType(ir.IntType(signature.args[array].dtype.bitwidth), count)
            pointer = builder.bitcast(pointer, kind.as_pointer())
            return pointer, builder.load(pointer, align=1, typ=kind)

        def widened(array: int, index: Any) -> Any:
            return builder.sext(vector(array, index, _TILE)[1], ir.VectorType(i32, _TILE))

        def pair_sums(left: Any, right: Any) -> Any:
            picks = (ir.Constant(ir.VectorType(i32, 8), list(range(odd, 16, 2))) for odd in (0, 1))
            return builder.add(*(builder.shuffle_vector(left, right, pick) for pick in picks))

        row, sums = widened(2, args[3]), []
        for j in range(_TILE):
            product = builder.mul(row, widened(4, builder.add(args[5], builder.mul(args[6], args[6].type(j)))))
            sums.append(pair_sums(product, product))
        while len(sums) > 2:
            sums = [pair_sums(left, right) for left, right in zip(sums[::2], sums[1::2], strict=True)]
        for half, total in enumerate(sums):
            pointer, old = vector(0, builder.add(args[1], args[1].type(8 * half)), 8)
            builder.store(builder.add(old, total), pointer, align=1)

    return types.void(acc, types.int64, inp, types.int64, wgt, types.int64, types.int64), generate


@inline
def _field(code: _Code, field: int) -> int:
    row = np.uint64(field)
    return (code.high if code.fields[row, 0] else code.low) >> code.fields[row, 1] & code.fields[row, 2]


@inline
def _wrapped(value: int, bits: int) -> int:
    return np.int64(value) << (64 - bits) >> (64 - bits)  # type: ignore[return-value]


@inline
def _clear(buffer: Array, start: int, count: int) -> None:
    for index in range(count):
        buffer[np.uint64(start + index)] = 0


@inline
def _steps(code: _Code) -> int:
    uops = max(_field(code, UOP_END) - _field(code, UOP_BEGIN), 0)
    return uops * _field(code, N_OUT) * _field(code, N_IN)


@inline
def _invalid(m: DeviceState, code: _Code) -> int:
    """What is wrong with an instruction, whatever the buffers hold."""
    opcode, mem = code.low & 7, _field(code, MEM)
    if opcode > ALU:
        return BAD_OPCODE
    if opcode == ALU and _field(code, ALU_OP) > MUL:
        return BAD_ALU_OP
    if opcode > STORE or not _field(code, X_SIZE):
        return OK
    if opcode == STORE:
        if (mem != OUT) if m.second else (mem != 0 and mem != ACC):
            return BAD_MEM
        return PADDED_STORE if code.high >> 48 else OK
    if mem == OUT or mem > ACC8:
        return BAD_MEM
    return NO_ACC8 if mem == ACC8 and (m.kinds[INP, BITS] != 8 or m.kinds[ACC, BITS] != 32) else OK


@inline
def _cost(m: DeviceState, code: _Code, timing: Array) -> tuple[int, int, int]:
    """The bytes that an instruction moves, its cycles, and the further cycles of its padding."""
    opcode = code.low & 7
    if opcode <= STORE:
        rows, columns = _field(code, Y_SIZE), _field(code, X_SIZE)
        if not columns:
            return 0, 0, 0
        size = rows * columns * m.kinds[OUT if opcode == STORE else _field(code, MEM), BYTES]
        height = rows + _field(code, PAD_TOP) + _field(code, PAD_BOTTOM)
        width = columns + _field(code, PAD_LEFT) + _field(code, PAD_RIGHT)
        return size, (size + timing[BUS_BYTES] - 1) // timing[BUS_BYTES], height * width - rows * columns
    if opcode == FINISH:
        return 0, 0, 0
    kind = GEMM_CYCLES if opcode == GEMM else ALU_IMM_CYCLES if _field(code, USE_IMM) else ALU_CYCLES
    return 0, min(_steps(code), _LATEST >> 9) * timing[kind] + timing[DRAIN_CYCLES], 0


@kernel
def schedule(
    m: DeviceState, words: Array, modules: Array, order: Array, timing: Array, costs: Array, sent: Array, limit: int
) -> tuple[int, int]:
    """Fill in each instruction's module, and an order that the tokens allow.

    Returns OK and the length of `order`, or an error and the instruction at fault.

    If `costs` has rows they are filled in too, and the order keeps only what ends within `limit` cycles.
    `sent` is then scratch space for the times at which tokens are sent.
    """
    count, timed, finishes = len(modules), len(costs) > 0, False
    for at in range(count):
        code = _Code(m.fields, words[2 * at], words[2 * at + 1])
        opcode, mem = code.low & 7, _field(code, MEM)
        loads = opcode == LOAD and WGT <= mem <= INP
        modules[at] = LOADER if loads else STORER if opcode == STORE else COMPUTER
        status = _invalid(m, code)
        if code.low & (POP_PREV | PUSH_PREV if loads else POP_NEXT | PUSH_NEXT if opcode == STORE else 0):
            status = NO_NEIGHBOUR
        if status:
            return status, at
        finishes |= opcode == FINISH
        if timed:
            costs[at, MOVED], costs[at, CYCLES], costs[at, PADDING] = _cost(m, code, timing)
    # Token queue 2k runs from module k to the next, and 2k + 1 back.
    state = m.fault
    state[:] = 0
    cursors, clocks, pushed, popped = state[0:3], state[3:6], state[6:10], state[10:14]
    placed, moved = 0, True
    while moved:
        moved = False
        for module in range(3):
            at, inward, outward = cursors[module], 2 * module - 2, 2 * module + 1
            while at < count:
                if modules[at] == module:
                    word = words[2 * at]
                    if word & POP_PREV and pushed[inward] == popped[inward]:
                        break
                    if word & POP_NEXT and pushed[outward] == popped[outward]:
                        break
                    for flag, queue in ((POP_PREV, inward), (POP_NEXT, outward)):
                        if word & flag:
                            if timed:
                                clocks[module] = max(clocks[module], sent[queue, popped[queue]])
                            popped[queue] += 1
                    if timed:
                        clocks[module] = min(clocks[module] + costs[at, CYCLES] + costs[at, PADDING], _LATEST)
                    for flag, queue in ((PUSH_PREV, inward + 1), (PUSH_NEXT, outward - 1)):
                        if word & flag:
                            if timed:
                                sent[queue, pushed[queue]] = clocks[module]
                            pushed[queue] += 1
                    if clocks[module] <= limit:
                        order[placed] = at
                        placed += 1
                    moved = True
                at += 1
            cursors[module] = at
    if min(cursors[0], cursors[1], cursors[2]) < count:
        return DEADLOCK, 0
    return (OK, placed) if finishes else (NO_FINISH, count - 1)


@inline
def _outside(m: DeviceState, kind: int, index: int) -> bool:
    if index < m.kinds[kind, DEPTH]:
        return False
    m.fault[0], m.fault[1] = kind, index
    return True


@inline
def _unmapped(m: DeviceState, ends: Array, address: int, size: int) -> bool:
    if address >> 12 < len(ends) and address + size <= ends[address >> 12]:
        return False
    m.fault[0], m.fault[1] = address, size
    return True


@helper
def _unpack(buffer: Array, at: int, dram: Array, address: int, count: int, bits: int) -> None:
    """Values wider than 32 bits keep their low 32, which is all that a sum can depend on."""
    for index in range(count):
        first, value = address + (index * bits >> 3), 0
        for byte in range(min((bits + 7) >> 3, 4)):
            value |= np.int64(dram[np.uint64(first + byte)]) << 8 * byte  # type: ignore[assignment]
        buffer[np.uint64(at + index)] = _wrapped(value >> (index * bits & 7), bits)


@inline
def _fill(m: DeviceState, code: _Code, buffer: Array, dram: Array) -> None:
    mem = _field(code, MEM)
    bits, lanes, size = m.kinds[mem, BITS], m.kinds[mem, LANES], m.kinds[mem, BYTES]
    rows, columns = _field(code, Y_SIZE), _field(code, X_SIZE)
    top, left = _field(code, PAD_TOP), _field(code, PAD_LEFT)
    width, base = left + columns + _field(code, PAD_RIGHT), _field(code, SRAM_BASE)
    if code.high >> 48:
        _clear(buffer, base * lanes, (top + rows + _field(code, PAD_BOTTOM)) * width * lanes)
    first, stride = _field(code, DRAM_BASE), _field(code, X_STRIDE)
    for y in range(rows):
        index, address = (base + (top + y) * width + left) * lanes, (first + y * stride) * size
        if bits == 8 * buffer.itemsize:
            _copy(buffer, index, dram, address, columns * size)
        else:
            _unpack(buffer, index, dram, address, columns * lanes, bits)


@helper
def _store(m: DeviceState, code: _Code, dram: Array) -> None:
    bits, lanes, size = m.kinds[OUT, BITS], m.kinds[OUT, LANES], m.kinds[OUT, BYTES]
    columns = _field(code, X_SIZE)
    for y in range(_field(code, Y_SIZE)):
        first = (_field(code, SRAM_BASE) + y * columns) * lanes
        address = (_field(code, DRAM_BASE) + y * _field(code, X_STRIDE)) * size
        values, row = m.acc[first : first + columns * lanes], dram[address : address + columns * size]
        if bits == 8:
            for index in range(len(row)):
                row[index] = values[index]
        elif bits > 8:
            for index in range(len(row)):
                row[index] = np.int64(values[index * 8 // bits]) >> (index * 8 & (bits - 1))
        else:
            _clear(row, 0, len(row))
            for index in range(len(values)):
                row[index * bits >> 3] |= (values[index] & ((1 << bits) - 1)) << (index * bits & 7)


@inline
def _move(m: DeviceState, code: _Code, dram: Array, ends: Array, skip: bool) -> int:
    """A LOAD or a STORE."""
    rows, columns = _field(code, Y_SIZE), _field(code, X_SIZE)
    if not columns:
        return OK
    mem = OUT if code.low & 7 == STORE else _field(code, MEM)
    buffer = min(mem, ACC)
    if mem == UOP or not skip:
        height = rows + _field(code, PAD_TOP) + _field(code, PAD_BOTTOM)
        width = columns + _field(code, PAD_LEFT) + _field(code, PAD_RIGHT)
        if height and _outside(m, buffer, _field(code, SRAM_BASE) + height * width - 1):
            return OUTSIDE_BUFFER
        size, span = m.kinds[mem, BYTES], (rows - 1) * _field(code, X_STRIDE) + columns
        if rows and _unmapped(m, ends, _field(code, DRAM_BASE) * size, span * size):
            return OUTSIDE_DRAM
        if mem == OUT:
            _store(m, code, dram)
        elif len(m.inp) and WGT <= mem <= INP:
            _fill(m, code, m.inp if mem == INP else m.wgt, dram)
        else:
            wide = m.uop if mem == UOP else m.wide_inp if mem == INP else m.wide_wgt if mem == WGT else m.acc
            _fill(m, code, wide, dram)
    counter = STORED if mem == OUT else buffer
    m.counts[counter] += rows * columns * m.kinds[counter, BYTES]
    return OK


@helper
def _gemm_step(m: DeviceState, d: int, s: int, w: int) -> None:
    block, acc, narrow = m.block, m.acc, len(m.inp) > 0
    for b in range(m.batch):
        target, row, square = (d * m.batch + b) * block, (s * m.batch + b) * block, w * block * block
        if block >= _TILE:
            for j in range(0, block, _TILE):
                for k in range(0, block, _TILE):
                    if narrow:
                        _multiply_add(acc, target + j, m.inp, row + k, m.wgt, square + j * block + k, block)
                    else:
                        _multiply_add(acc, target + j, m.wide_inp, row + k, m.wide_wgt, square + j * block + k, block)
        else:
            for j in range(block):
                total = np.int64(acc[np.uint64(target + j)])
                for k in range(block):
                    x, y = np.uint64(row + k), np.uint64(square + j * block + k)
                    total += np.int64(m.inp[x]) * m.wgt[y] if narrow else np.int64(m.wide_inp[x]) * m.wide_wgt[y]
                acc[np.uint64(target + j)] = total
        if m.kinds[ACC, BITS] < 32:
            for j in range(target, target + block):
                acc[j] = _wrapped(acc[j], m.kinds[ACC, BITS])


@helper
def _alu_step(m: DeviceState, d: int, s: int, op: int, use_imm: bool, imm: int) -> None:
    lanes, bits = m.kinds[ACC, LANES], m.kinds[ACC, BITS]
    for lane in range(lanes):
        value: Any = np.int64(m.acc[np.uint64(d * lanes + lane)])
        operand: Any = imm if use_imm else np.int64(m.acc[np.uint64(s * lanes + lane)])
        if op == MIN:
            value = min(value, operand)
        elif op == MAX:
            value = max(value, operand)
        elif op == ADD:
            value += operand
        elif op == MUL:
            value *= operand
        else:
            value = value >> min(operand, 32) if operand >= 0 else value << min(-operand, 32)
        m.acc[np.uint64(d * lanes + lane)] = _wrapped(value, bits)


@inline
def _loop(m: DeviceState, code: _Code) -> int:
    """A GEMM or an ALU instruction of one step or more. Nothing changes unless all its indices are good."""
    alu = code.low & 7 == ALU
    reset = not alu and _field(code, RESET) > 0
    begin, end = _field(code, UOP_BEGIN), _field(code, UOP_END)
    outer, inner = _field(code, N_OUT), _field(code, N_IN)
    dst_out, dst_in = _field(code, DST_OUT), _field(code, DST_IN)
    src_out = _field(code, ALU_SRC_OUT if alu else SRC_OUT)
    src_in = _field(code, ALU_SRC_IN if alu else SRC_IN)
    wgt_out, wgt_in = _field(code, WGT_OUT), _field(code, WGT_IN)
    dst_mask, src_mask, wgt_mask = m.fields[UOP_DST, 2], m.fields[UOP_SRC, 2], m.fields[UOP_WGT, 2]
    src_shift, wgt_shift = m.fields[UOP_SRC, 1], m.fields[UOP_WGT, 1]
    if _outside(m, UOP, end - 1):
        return OUTSIDE_BUFFER
    o, i = outer - 1, inner - 1
    for u in range(begin, end):
        uop: Any = np.int64(m.uop[np.uint64(u)])
        if _outside(m, ACC, (uop & dst_mask) + o * dst_out + i * dst_in):
            return OUTSIDE_BUFFER
        if not reset and _outside(m, ACC if alu else INP, (uop >> src_shift & src_mask) + o * src_out + i * src_in):
            return OUTSIDE_BUFFER
        if not (reset or alu) and _outside(m, WGT, (uop >> wgt_shift & wgt_mask) + o * wgt_out + i * wgt_in):
            return OUTSIDE_BUFFER
    if outer * inner * (end - begin) > MAX_STEPS:
        return TOO_LONG
    op, use_imm, imm, lanes = 0, False, 0, m.kinds[ACC, LANES]
    if alu:
        op, use_imm = _field(code, ALU_OP), _field(code, USE_IMM) > 0
        imm = _wrapped(_field(code, IMM), 16)
    # In the default configuration a GEMM step is one 16 x 16 square, so `_gemm_step` is bypassed.
    usual = m.block == _TILE and m.batch == 1 and len(m.inp) > 0 and m.kinds[ACC, BITS] == 32 and not (alu or reset)
    for o in range(outer):
        for i in range(inner):
            for u in range(begin, end):
                uop = np.int64(m.uop[np.uint64(u)])
                d = (uop & dst_mask) + o * dst_out + i * dst_in
                s = (uop >> src_shift & src_mask) + o * src_out + i * src_in
                w = (uop >> wgt_shift & wgt_mask) + o * wgt_out + i * wgt_in
                if usual:
                    _multiply_add(m.acc, d * _TILE, m.inp, s * _TILE, m.wgt, w * _TILE * _TILE, _TILE)
                elif alu:
                    _alu_step(m, d, s, op, use_imm, imm)
                elif reset:
                    _clear(m.acc, d * lanes, lanes)
                else:
                    _gemm_step(m, d, s, w)
    return OK


@kernel
def execute(m: DeviceState, words: Array, order: Array, dram: Array, ends: Array, skip: bool) -> tuple[int, int]:
    """Run the first instructions of `order`. Returns a status, and how many ran without fault."""
    work = 0
    for done in range(len(order)):
        if work > _SLICE:
            return OK, done
        code = _Code(m.fields, words[2 * order[done]], words[2 * order[done] + 1])
        opcode, status = code.low & 7, OK
        if opcode <= STORE:
            status = _move(m, code, dram, ends, skip)
            work += _field(code, Y_SIZE) * _field(code, X_SIZE)
        elif opcode != FINISH:
            steps = _steps(code)
            if steps and not skip:
                status = _loop(m, code)
            if not status and (opcode == ALU or not _field(code, RESET)):
                m.counts[ALU_STEPS if opcode == ALU else GEMM_STEPS] += steps
            work += steps
        if status:
            return status, done
    return OK, len(order)
