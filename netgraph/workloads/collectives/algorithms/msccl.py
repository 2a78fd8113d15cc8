"""MSCCL's XML schedules (github.com/Azure/msccl), as a collective algorithm."""

import re
from collections import defaultdict
from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from netgraph.arrays import Array, Ragged
from netgraph.errors import InputError, LimitError, listed, shown, suggest
from netgraph.files import PathLike, locate
from netgraph.limits import MAX_BYTES
from netgraph.ops.block import OpBlock
from netgraph.ops.columns import CHANNELS, NONE, TRANSFER, WAIT
from netgraph.text import counted
from netgraph.units import format_bytes
from netgraph.workloads.collectives.algorithm import Algorithm, CollectiveRequest
from netgraph.workloads.collectives.schedule import ROOTED
from netgraph.xml_files import XmlElement, read_xml

MAX_MSCCL_BYTES = 2**28
MAX_MSCCL_GPUS = 2**20

_COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", *ROOTED, "custom")
_KINDS = {kind.replace("_", ""): kind for kind in _COLLECTIVES}  # by MSCCL's name
_SENDS, _RECEIVES = ("s", "rcs", "rrs", "rrcs"), ("r", "rrc", "rcs", "rrs", "rrcs")
_TYPES = tuple(dict.fromkeys([*_SENDS, *_RECEIVES, "cpy", "re", "ra", "nop"]))


def msccl_algorithm(file: PathLike) -> Algorithm:
    program = MscclProgram(locate(file))
    if program.kind == "custom":
        raise InputError(f"{program.path} is a custom collective; run it as a step, {{file: {file}, size: ...}}")
    return Algorithm(program.name, (program.kind,), emit=program.emit, built_in=False)


class _Element(XmlElement):
    """An element whose attributes are checked as they are read."""

    __slots__ = ()

    def required(self, name: str) -> str:
        if name not in self.attrib:
            raise InputError(f"{self.where}: <{self.tag}> lacks the attribute `{name}`")
        return self.attrib[name].strip()

    def number(self, name: str, least: int = 0, most: int = 2**31, default: int | None = None) -> int:
        if default is not None and name not in self.attrib:
            return default
        text = self.required(name)
        if not re.fullmatch(r"-?[0-9]{1,20}", text) or not least <= int(text) <= most:
            raise InputError(f"{self.where}: `{name}` must be a whole number from {least} to {most}, not {shown(text)}")
        return int(text)

    def choice(self, name: str, valid: Collection[str]) -> str:
        text = self.required(name).lower().replace("_", "")
        if text not in valid:
            raise InputError(f"{self.where}: unknown `{name}` {shown(self.required(name))}; {suggest(text, valid)}")
        return text

    def numbered(self, name: str, most: int = 2**31) -> dict[int, "_Element"]:
        """The children in order of their attribute `name`."""
        found: dict[int, _Element] = {}
        for child in cast(list[_Element], self):
            number = child.number(name, 0, most)
            if number in found:
                raise InputError(f"{child.where}: a second <{child.tag}> has `{name}` {number}")
            found[number] = child
        return dict(sorted(found.items()))


class _Step(NamedTuple):
    where: str
    gpu: int
    peer: int  # where it sends, or NONE
    chunks: int
    after: list[int]
    channel: int = NONE  # on which it sends


class MscclProgram:
    """A schedule with an op per step. Steps of a thread block run in turn, and a send needs no posted receive."""

    def __init__(self, path: Path) -> None:
        algo = read_xml(path, MAX_MSCCL_BYTES, _Element, nesting=("algo", "gpu", "tb", "step"))
        self.path, self.name = path, algo.get("name") or path.stem
        self.kind = _KINDS[algo.choice("coll", _KINDS)]
        self.gpus, self.chunks = algo.number("ngpus", 1, MAX_MSCCL_GPUS), algo.number("nchunksperloop", 1)
        self.sizes = algo.number("minBytes", 0, 2**64, 0), algo.number("maxBytes", 0, 2**64, 0) or MAX_BYTES
        gpus = algo.numbered("id", self.gpus - 1)
        if len(gpus) < self.gpus:
            missing = next(gpu for gpu in range(self.gpus) if gpu not in gpus)
            raise InputError(f"{algo.where}: `ngpus` is {self.gpus}, but gpu {missing} is not in the file")
        self._steps: list[_Step] = []
        self._channels: dict[tuple[int, int, int], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        lasts = [self._read_gpu(gpu, element) for gpu, element in gpus.items()]
        self._match()
        order = self._order()
        # After the steps, each GPU has a wait for the last step of each of its thread blocks.
        steps = [self._steps[step] for step in order] + [_Step("", gpu, NONE, 0, lasts[gpu]) for gpu in gpus]
        ids = (self.gpus + np.argsort(order)).tolist()  # in the block, whose inputs are the GPUs' entries
        after = Ragged.from_lists([[*(ids[before] for before in step.after), step.gpu] for step in steps])
        self._gpu, self._peer, self._count = np.array([(step.gpu, step.peer, step.chunks) for step in steps]).T
        kinds, channels = np.where(self._peer == NONE, WAIT, TRANSFER), np.array([step.channel for step in steps])
        self._block = OpBlock(self.gpus, {"kind": kinds, "channel": channels}, after, len(steps) + np.arange(self.gpus))

    def _read_gpu(self, gpu: int, element: _Element) -> list[int]:
        """Add a GPU's steps, and return the last of each thread block."""
        numbers, waits, lasts = {}, [], []
        for block_id, block in element.numbered("id").items():
            to, source = (block.number(end, -1, self.gpus - 1, -1) for end in ("send", "recv"))
            channel, previous = block.number("chan", default=0), list[int]()
            for index, step in block.numbered("s").items():
                number = numbers[block_id, index] = len(self._steps)
                kind = step.choice("type", _TYPES)
                sends, receives = kind in _SENDS, kind in _RECEIVES
                if (sends and to < 0) or (receives and source < 0):
                    raise InputError(f"{step.where}: a step of type {kind!r} is in a thread block without that peer")
                if sends:
                    self._channels[gpu, to, channel][0].append(number)
                if receives:
                    self._channels[source, gpu, channel][1].append(number)
                chunks = step.number("cnt") if sends or receives else 0
                peer, connection = (to, channel % CHANNELS) if sends else (NONE, NONE)
                self._steps.append(_Step(step.where, gpu, peer, chunks, previous, connection))
                if step.number("depid", -1, default=-1) >= 0:
                    waits.append((number, (step.number("depid"), step.number("deps"))))
                previous = [number]
            lasts += previous
        for number, awaited in waits:
            if awaited not in numbers:
                raise InputError(
                    f"{self._steps[number].where}: it waits for step {awaited[1]} of thread block {awaited[0]}, "
                    f"which gpu {gpu} lacks"
                )
            self._steps[number].after.append(numbers[awaited])
        return lasts

    def _match(self) -> None:
        for (src, dst, channel), (sends, receives) in self._channels.items():
            if len(sends) != len(receives):
                what, longer = ("send", sends) if len(sends) > len(receives) else ("receive", receives)
                extra = longer[min(len(sends), len(receives))]
                raise InputError(
                    f"{self._steps[extra].where}: an unmatched {what}: on channel {channel}, gpu {src} sends "
                    f"{counted(len(sends), 'time')} to gpu {dst}, which receives {counted(len(receives), 'time')}"
                )
            for send, receive in zip(sends, receives, strict=True):
                first, second = self._steps[send], self._steps[receive]
                if first.chunks != second.chunks:
                    raise InputError(
                        f"{second.where}: it receives {counted(second.chunks, 'chunk')}, "
                        f"but {first.where} sends {first.chunks}"
                    )
                second.after.append(send)

    def _order(self) -> list[int]:
        """The steps round by round."""
        sorter = TopologicalSorter({number: step.after for number, step in enumerate(self._steps)})
        try:
            sorter.prepare()
        except CycleError as error:
            cycle = [self._steps[number].where for number in reversed(error.args[1][1:])]
            lines = listed((where.rpartition(":")[2] for where in cycle), 12)
            raise InputError(
                f"{cycle[0]}: a dependency cycle: the steps on lines {lines} each wait for the next"
            ) from None
        order: list[int] = []
        while ready := sorted(sorter.get_ready()):
            order += ready
            sorter.done(*ready)
        return order

    def emit(self, request: CollectiveRequest, root: int = 0) -> Array:
        work, _, groups, size, after, _ = request
        if groups.shape[1] != self.gpus:
            raise InputError(f"{self.path} is a schedule for {self.gpus} ranks, not {groups.shape[1]}; set `ranks`")
        if isinstance(size, np.ndarray) or root:
            raise InputError(f"{self.path} is a fixed schedule, which takes neither uneven sizes nor a `root`")
        if size * int(self._count.max()) > MAX_BYTES - self.chunks:
            raise LimitError(f"{self.path}: a size of {size:,} bytes is past the limit for this schedule")
        low, high = self.sizes
        note = f"{self.path.name} ran outside the sizes it is meant for, {format_bytes(low)} to {format_bytes(high)}."
        if not low <= size <= high:
            work.annotations.note(note)
        sends = self._peer != NONE
        amount = np.where(sends, (size * self._count + self.chunks // 2) // self.chunks, 0)
        src, dst = groups[:, self._gpu], np.where(sends, groups[:, self._peer], NONE)
        entries = np.full(groups.shape, NONE) if after is None else after
        return self._block.instantiate(work, entries, src=src, dst=dst, amount=amount).ids(self._block.outputs)
