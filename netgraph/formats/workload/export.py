"""Writing a workload as htsim's connection matrix.

A connection starts at a time or on one trigger, and can activate two. So each distinct set of transfers that some
transfer waits for becomes a trigger, and a workload can be written if no transfer is in more than two such sets.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import TypeAlias

import numpy as np

from netgraph.arrays import Array
from netgraph.errors import InputError, LimitError, check_choice, shown
from netgraph.files import PathLike, replacing, resolve
from netgraph.formats.workload.htsim import DONE_KEYS, IN_MICROSECONDS
from netgraph.limits import require_memory
from netgraph.ops.columns import COLUMNS, COMPUTE, DENSE, NONE, TRANSFER
from netgraph.ops.workload import Workload
from netgraph.topologies.builder import collector_paused

FORMATS = ("htsim", "cm")
SUFFIXES = (".cm", ".tm")
MAX_EXPORTED_OPS = 1_500_000  # whose file is within the reader's limit
MAX_CONNECTION_BYTES = 2**31 - 1

_BYTES_PER_OP = 900
_MAX_GROWTH = 100  # of the dependencies, when waits are replaced by the transfers behind them
_PS_PER_US = 10**6
_EXPRESSED = (*DENSE, "at", "unit", "cost_model", "channel")  # or of no effect on a transfer's time
_FOLDED = "a folded collective; use `detail: full`"
_IN_WORDS = {"path": "a fixed `path`", "latency_rounds": _FOLDED, "ring_size": _FOLDED, "ring_passes": _FOLDED}

Awaited: TypeAlias = frozenset[int]  # the op ids of transfers


def write_workload(work: Workload, file: PathLike, format: str | None = None) -> Path:
    """Write a workload as htsim's connection matrix, with its dependencies as triggers.

    What the format cannot express is refused, and the error names the op.

    Parameters
    ----------
    work : Workload
        Its i-th rank becomes host i.
    file : str or path
        Where to write. If writing fails, a file that is already there stays unchanged.
    format : {"htsim", "cm"}, optional
        Two names for one format. It may be left out if the file's name ends in `.cm` or `.tm`.

    Returns
    -------
    pathlib.Path
        The file.

    Notes
    -----
    These cannot be written:

    - computes, devices, and a wait that follows a transfer. Waits before any transfer become part of its `start`;
    - a folded collective, and a transfer with a `path`, `delay`, `max_rate`, `efficiency` or the like, which includes
      those of `nccl`;
    - a transfer of 0 bytes or of 2 GiB or more, or with an end that is not a rank;
    - a transfer that waits both for a time and for other transfers;
    - a transfer in three different sets that others wait for, since a flow can activate only two triggers.

    Transfers from a node to itself are left out, with a warning. There is also a warning if htsim would treat the
    file differently: `htsim_uec` drops the fraction of a `start`, and fires `recv_done_trigger` only with
    `-conn_reuse`.

    Reading the file back gives the same flows in the same order, as one step. The times are the same too, except that
    each flow is then a connection of its own, which a hashing policy draws afresh.

    Examples
    --------
    >>> work = ng.Workload(ng.topologies.star(4))
    >>> reply = work.send(1, 0, 500, after=work.send(0, 1, "2 kB", at="3 us"))
    >>> print(*ng.write_workload(work, "ping.cm").read_text().splitlines()[-3:], sep="\\n")
    0->1 id 1 start 3 size 2000 send_done_trigger 1
    1->0 id 2 trigger 1 size 500
    trigger id 1 oneshot
    """
    path = resolve(file)
    if not isinstance(work, Workload):
        raise InputError(f"expected a Workload, not {shown(work)}")
    if format is not None:
        check_choice("format", format, FORMATS)
    elif path.suffix.lower() not in SUFFIXES:
        raise InputError(f"cannot tell a format from the name {path.name!r}; end it in .cm")
    if len(work) > MAX_EXPORTED_OPS:
        raise LimitError(f"the workload has {len(work):,} ops, past the limit of {MAX_EXPORTED_OPS:,} for an export")
    require_memory(len(work) * _BYTES_PER_OP, "the export", "use fewer ranks or flows")
    with collector_paused():
        matrix = _Matrix(work)
        with replacing(path) as draft, draft.open("w", encoding="ascii", newline="\n") as out:
            out.writelines(f"{line}\n" for line in matrix.lines())
    for caveat in matrix.caveats():
        warnings.warn(caveat, stacklevel=2)
    return path


class _Matrix:
    """A workload as connections and triggers. Making one refuses whatever has no such form."""

    def __init__(self, work: Workload) -> None:
        self.work = work
        self.host = np.full(len(work.fabric.labels) + 1, NONE)  # by node id
        self.host[work.fabric.ranks] = np.arange(len(work.fabric.ranks))
        self.is_transfer = work.column("kind") == TRANSFER
        self.is_connection = self.is_transfer & (work.column("src") != work.column("dst"))
        self._check_ops()
        self.connections = np.flatnonzero(self.is_connection).tolist()
        if not self.connections:
            raise InputError("the workload has no transfer between two nodes to write")
        self.awaited: list[Awaited] = []  # by each op, through any waits
        self.start: list[int] = []  # the earliest that each op may end or, for a connection, start
        self._unions: dict[frozenset[Awaited], Awaited] = {}
        self._budget = _MAX_GROWTH * (len(work) + len(work.after.values))
        self._follow_dependencies()
        self.triggers: dict[Awaited, int] = {}  # their ids
        self.activated: dict[int, list[int]] = defaultdict(list)  # by each connection, in the order of DONE_KEYS
        self._assign_triggers()

    def _refusal(self, op: int, what: str) -> InputError:
        work, names = self.work, self.work.fabric.names
        step = list(work.steps)[work.column("step")[op]]
        name = f"op {op} of step {step!r}"
        if self.is_transfer[op]:
            name += f" ({names[work.column('src')[op]]} -> {names[work.column('dst')[op]]})"
        return InputError(f"{name}: htsim's connection matrix cannot express {what}")

    def _refuse_any(self, ops: Array, what: str) -> None:
        if ops.any():
            raise self._refusal(int(ops.argmax()), what)

    def _check_ops(self) -> None:
        work, amount = self.work, self.work.column("amount")
        if work.devices:
            raise InputError("htsim's connection matrix cannot express devices, such as `endpoints` or an accelerator")
        self._refuse_any(work.column("kind") == COMPUTE, "a compute")
        for name in reversed(work.columns):  # folding first, as it sets other columns too
            if name not in _EXPRESSED:
                self._refuse_any(work.column(name) != COLUMNS[name].default, _IN_WORDS.get(name, f"its `{name}`"))
        outside = (self.host[work.column("src")] == NONE) | (self.host[work.column("dst")] == NONE)
        self._refuse_any(self.is_connection & outside, "an end that is not a rank, such as a memory or a switch")
        self._refuse_any(self.is_connection & (amount == 0), "a transfer of 0 bytes, which there means an endless one")
        too_large = self.is_connection & (amount > MAX_CONNECTION_BYTES)
        self._refuse_any(too_large, f"a transfer of more than {MAX_CONNECTION_BYTES:,} bytes; split it")

    def _follow_dependencies(self) -> None:
        """Replace waits by what they wait for. Time that passes before any transfer goes into `start`."""
        offsets, values = (one.tolist() for one in self.work.after)
        durations = np.where(self.is_transfer, 0, self.work.column("amount")).tolist()
        ends: list[Awaited] = []  # what a later op waits for, by waiting for each
        implied: list[int] = []  # the time that those transfers cannot end before
        columns = zip(self.work.column("at").tolist(), durations, self.is_connection.tolist(), strict=True)
        for op, (at, duration, is_connection) in enumerate(columns):
            before = values[offsets[op] : offsets[op + 1]]
            awaited = self._union([ends[other] for other in before])
            start = max([at, *(self.start[other] for other in before)]) + duration
            floor = max((implied[other] for other in before), default=0)
            if awaited and duration:
                raise self._refusal(op, "a wait that follows a transfer")
            if awaited and is_connection and start > floor:
                raise self._refusal(op, "a transfer that waits both for a time and for other transfers")
            self.awaited.append(awaited)
            self.start.append(start)
            ends.append(frozenset([op]) if is_connection else awaited)
            implied.append(start if is_connection else floor)
        self._refuse_any(np.array(self.start) > max(implied), "a wait that may outlast the transfers")

    def _union(self, parts: list[Awaited]) -> Awaited:
        """The transfers of all the parts, less those that another of them waits for directly."""
        if len(parts) == 1:
            return parts[0]
        key = frozenset(parts)
        if key not in self._unions:
            self._spend(sum(map(len, key)))
            transfers = frozenset[int]().union(*key)
            earlier = {self.awaited[op] for op in transfers}
            self._spend(sum(min(len(one), len(transfers)) for one in earlier))
            transfers = transfers.difference(*(one & transfers for one in earlier))
            # Equal sets become one object, since a dictionary would compare them member by member.
            self._unions[key] = self._unions.setdefault(frozenset([transfers]), transfers)
        return self._unions[key]

    def _spend(self, steps: int) -> None:
        self._budget -= steps
        if self._budget < 0:
            raise LimitError(f"without its waits, the workload's dependencies grow past {_MAX_GROWTH} times its size")

    def _assign_triggers(self) -> None:
        src, dst = (self.work.column(end).tolist() for end in ("src", "dst"))
        for op in self.connections:
            awaited = self.awaited[op]
            if not awaited or awaited in self.triggers:
                continue
            trigger = self.triggers[awaited] = len(self.triggers) + 1
            for other in awaited:
                activated = self.activated[other]
                if len(activated) == len(DONE_KEYS):
                    raise self._refusal(other, "a transfer that is in three different sets which others wait for")
                activated.insert(1 if src[op] == dst[other] else 0, trigger)  # the receiver's comes second

    def lines(self) -> Iterator[str]:
        yield IN_MICROSECONDS
        yield f"Nodes {len(self.work.fabric.ranks)}"
        yield f"Connections {len(self.connections)}"
        yield f"Triggers {len(self.triggers)}"
        src, dst = (self.host[self.work.column(end)].tolist() for end in ("src", "dst"))
        size = self.work.column("amount").tolist()
        for id, op in enumerate(self.connections, 1):
            if self.awaited[op]:
                begins = f"trigger {self.triggers[self.awaited[op]]}"
            else:
                begins = f"start {Decimal(self.start[op]) / _PS_PER_US:f}"
            done = "".join(f" {key} {one}" for key, one in zip(DONE_KEYS, self.activated.get(op, ()), strict=False))
            yield f"{src[op]}->{dst[op]} id {id} {begins} size {size[op]}{done}"
        for awaited, id in self.triggers.items():
            yield f"trigger id {id} " + ("oneshot" if len(awaited) == 1 else f"barrier count {len(awaited)}")

    def caveats(self) -> Iterator[str]:
        if fractions := sum(self.start[op] % _PS_PER_US > 0 for op in self.connections if not self.awaited[op]):
            yield f"htsim_uec and htsim_roce drop the fraction of a microsecond from each `start` ({fractions:,} here)"
        if any(len(triggers) > 1 for triggers in self.activated.values()):
            yield "the dependencies need `recv_done_trigger`, which htsim_uec fires only with -conn_reuse"
        if local := int(self.is_transfer.sum()) - len(self.connections):
            yield f"transfers from a node to itself ({local:,}) take no time, and are left out"
