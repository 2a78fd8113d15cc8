"""What the nodes of a Chakra trace mean: which sends and recvs match, and which ranks join each collective."""

import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, offsets_of
from netgraph.errors import InputError, check_count, context, listed, shown
from netgraph.files import PathLike, locate, read_text
from netgraph.formats.config import parse_json
from netgraph.formats.workload.chakra.decoding import (
    ABSENT,
    COLLECTIVE,
    COMP,
    MEM_LOAD,
    MEM_STORE,
    RECV,
    SEND,
    RankTrace,
)
from netgraph.limits import MAX_BYTES
from netgraph.text import counted

MAX_GROUPS_BYTES = 2**26

# By `comm_type`. Its `comm_size` is one rank's input, which for the gathers is only a share of netgraph's `size`.
_KINDS = (
    "all_reduce",
    "reduce",
    "all_gather",
    "gather",
    "scatter",
    "broadcast",
    "all_to_all",
    "reduce_scatter",
    "reduce_scatter",
    "barrier",
)
_FOREIGN = "this may be a foreign dialect, such as LLMServingSim's or Chakra's of early 2023"


class Trace:
    """The nodes of all ranks, rank by rank."""

    def __init__(self, ranks: list[RankTrace]) -> None:
        self.ranks = ranks
        self.offsets = offsets_of(np.array([len(one.id) for one in ranks]))
        self.rank = np.repeat(np.arange(len(ranks)), np.diff(self.offsets))
        self.type = np.concatenate([one.type for one in ranks])
        self.start = np.concatenate([one.start for one in ranks])
        self.micros = np.concatenate([one.micros for one in ranks])
        self.attributes = {
            name: np.concatenate([one.attributes[name] for one in ranks]) for name in ranks[0].attributes
        }
        self.after = Ragged(
            offsets_of(np.concatenate([one.after.counts for one in ranks])),
            np.concatenate(
                [one.after.values + np.int32(first) for one, first in zip(ranks, self.offsets, strict=False)]
            ),
        )
        self.on_cpu = self.attributes["is_cpu_op"] > 0
        # On the host, a collective with no type only launches the real one.
        self.type[(self.type == COLLECTIVE) & self.on_cpu & (self.attributes["comm_type"] == ABSENT)] = COMP
        self.role = np.where(self.type >= SEND, self.type, COMP)
        self.is_memory = (self.type == MEM_LOAD) | (self.type == MEM_STORE)
        self.refuse(self.is_memory & (self.attributes["tensor_size"] == ABSENT),
                    f"is a memory access with no `tensor_size`; {_FOREIGN}")  # fmt: skip

    def place(self, node: int) -> str:
        rank = self.rank[node]
        return self.ranks[rank].place(node - self.offsets[rank])

    def brief(self, node: int) -> str:
        rank = self.rank[node]
        return f"node {self.ranks[rank].id[node - self.offsets[rank]]} of rank {rank}"

    def refuse(self, bad: Array, cause: str) -> None:
        """Raise an error that names the first node for which `bad` is true."""
        if bad.any():
            raise InputError(f"{self.place(int(bad.argmax()))} {cause}")


def message_ends(trace: Trace) -> tuple[Array, Array, Array]:
    """The sends and recvs, the rank each goes to, and a number that it shares with those it may be matched with."""
    sends, recvs = trace.role == SEND, trace.role == RECV
    size, src, dst, tag = (trace.attributes[f"comm_{name}"] for name in ("size", "src", "dst", "tag"))
    trace.refuse((sends | recvs) & (size == ABSENT), f"is a send or recv with no `comm_size`; {_FOREIGN}")
    for ours, what, own, peer, name in ((sends, "send", src, dst, "dst"), (recvs, "recv", dst, src, "src")):
        trace.refuse(
            ours & (peer == ABSENT),
            f"is a {what} with no `comm_{name}`, so it cannot be paired; Chakra's PyTorch converter leaves peers out",
        )
        outside = ours & (peer >= len(trace.ranks))
        if outside.any():
            node = int(outside.argmax())
            raise InputError(
                f"{trace.place(node)} is an unmatched {what}: its peer is rank {peer[node]}, "
                f"but the trace has files for {counted(len(trace.ranks), 'rank')}"
            )
        trace.refuse(ours & (own != ABSENT) & (own != trace.rank), f"is a {what} on behalf of another rank")
    nodes = np.flatnonzero(sends | recvs)
    src, dst = np.where(sends, trace.rank, src)[nodes], np.where(sends, dst, trace.rank)[nodes]
    table = np.stack([src, dst, tag[nodes].clip(0), size[nodes]])
    order = np.lexsort(table)
    key = np.empty(len(nodes), np.int64)
    key[order] = np.cumsum(np.diff(table[:, order], prepend=-1).any(axis=0)) - 1
    sent, received = (np.bincount(key[ours[nodes]], minlength=len(nodes)) for ours in (sends, recvs))
    spare = np.where(sends[nodes], sent[key] > received[key], sent[key] < received[key])
    if spare.any():
        at = np.flatnonzero(spare & (key == key[spare.argmax()]))[-1]
        raise InputError(
            f"{trace.place(nodes[at])} is an unmatched {'send' if sends[nodes[at]] else 'recv'}: rank {src[at]} has "
            f"{counted(sent[key[at]], 'send')} of {table[3, at]:,} bytes with tag {table[2, at]} to rank {dst[at]}, "
            f"which has {counted(received[key[at]], 'such recv')}"
        )
    return nodes, dst, key


class DistinctCollective(NamedTuple):
    """What the nodes of one collective have in common."""

    group: str
    members: tuple[int, ...]
    kind: str
    size: int | None  # as netgraph's collectives take it; None for an all-to-all, whose members may differ
    slices: bool  # its group comes from `involved_dim`

    def __str__(self) -> str:
        return f"{self.kind}{'' if self.size is None else f' of {self.size:,} bytes'} on {self.group}"


def collectives_of(trace: Trace, groups: "Groups") -> tuple[Array, Array, list[DistinctCollective]]:
    """The collective nodes, which of the distinct collectives each is, and those. Every member must join each."""
    ours = trace.role == COLLECTIVE
    code, size = trace.attributes["comm_type"], trace.attributes["comm_size"]
    trace.refuse(ours & (code == ABSENT), f"is a collective with no `comm_type`; {_FOREIGN}")
    trace.refuse(ours & (code >= len(_KINDS)), "has a `comm_type` that Chakra lacks")
    trace.refuse(ours & (size == ABSENT) & (code != _KINDS.index("barrier")), "is a collective with no `comm_size`")
    nodes = np.flatnonzero(ours)
    columns = trace.rank, code, size.clip(0), trace.attributes["pg_name"], trace.attributes["involved_dim"]
    rows = list(zip(*(column[nodes].tolist() for column in columns), strict=True))
    distinct: list[DistinctCollective] = []
    numbers: dict[Any, int] = {}
    keys: dict[tuple[int, ...], int] = {}
    joins: dict[int, Counter[int]] = defaultdict(Counter)
    for row, times in Counter(rows).items():
        rank, kind, amount, labels = row[0], _KINDS[row[1]], row[2], trace.ranks[row[0]].labels
        try:
            name, members, slices = groups.of(rank, *(None if label == ABSENT else labels[label] for label in row[3:]))
            if kind in ("all_gather", "gather"):
                amount *= len(members)
            elif kind == "barrier":
                amount = 0
            if amount > MAX_BYTES:
                raise InputError("has a `comm_size` that is too large")
        except InputError as error:
            raise InputError(f"{trace.place(nodes[rows.index(row)])} {error}") from None
        identity = name, kind, None if kind == "all_to_all" else amount
        keys[row] = numbers.setdefault(identity, len(numbers))
        if len(numbers) > len(distinct):
            distinct.append(DistinctCollective(name, members, kind, identity[2], slices))
        joins[keys[row]][rank] += times
    key = np.fromiter(map(keys.__getitem__, rows), np.int64, len(rows))
    for number, counts in joins.items():
        collective = distinct[number]
        ((busiest, most),) = counts.most_common(1)
        absent = next((rank for rank in collective.members if counts[rank] < most), None)
        if absent is not None:
            node = nodes[(key == number) & (trace.rank[nodes] == busiest)][counts[absent]]
            on_group = [k for k, one in enumerate(distinct) if one.group == collective.group]
            others = [distinct[k] for k in on_group if joins[k][absent] > joins[k][busiest]]
            raise InputError(
                f"{trace.place(node)} is a collective that rank {absent} never joins: the {collective} is issued "
                f"{counted(most, 'time')} by rank {busiest} "
                f"and {counted(counts[absent], 'time')} in {trace.ranks[absent].path.name}"
                + (f", which instead has the {others[0]}" if others else "")
            )
    return nodes, key, distinct


class Groups:
    """Process groups: from the user, else from the trace's METADATA nodes, else by network dimension."""

    def __init__(self, trace: Trace, given: PathLike | Mapping[Any, Any] | None, shape: tuple[int, ...] | None) -> None:
        self.count, self.shape, self.folder = len(trace.ranks), shape, trace.ranks[0].path.parent
        self.everyone = tuple(range(self.count))
        self.named: dict[str, tuple[int, ...]] = {}
        self._known: dict[Any, tuple[str, tuple[int, ...], bool]] = {}
        for text, path in {text: one.path for one in trace.ranks for text in one.group_texts}.items():
            with context(f"{path}: a METADATA node"):
                self._define({name: ranks or list(self.everyone) for name, ranks in _described_groups(text).items()})
        if isinstance(given, Mapping):
            self._define(given)
        elif given is not None:
            path = locate(given)
            groups = parse_json(read_text(path, MAX_GROUPS_BYTES), str(path), _distinct_groups)
            with context(str(path)):
                self._define(groups)

    def _define(self, groups: Any) -> None:
        if not isinstance(groups, Mapping):
            raise InputError('`groups` must map names to lists of ranks, such as {"1": [0, 1], "2": [2, 3]}')
        for name, ranks in groups.items():
            if not isinstance(ranks, list | tuple | range) or not ranks:
                raise InputError(f"group {shown(name)} must be a list of ranks, not {shown(ranks)}")
            members = tuple(check_count(f"a rank of group {shown(name)}", rank, 0) for rank in ranks)
            if len(set(members)) < len(members):
                raise InputError(f"group {shown(name)} names a rank twice")
            self.named[_group_name(str(name))] = members

    def of(self, rank: int, pg_name: str | None, dims: tuple[bool, ...] | None) -> tuple[str, tuple[int, ...], bool]:
        """A description that tells the group from others, its members, and whether they are slices of the network."""
        key = rank, pg_name, dims
        if key not in self._known:
            name = _group_name(pg_name or "")
            unnamed = not name or (name == "0" and name not in self.named)
            self._known[key] = self._by_dimension(rank, dims or ()) if unnamed else self._by_name(rank, name)
        return self._known[key]

    def _by_name(self, rank: int, name: str) -> tuple[str, tuple[int, ...], bool]:
        if name not in self.named:
            nearby = listed(sorted(path.name for path in self.folder.glob("*.json")))
            advice = "give `groups`, a JSON file or mapping of each group's ranks"
            advice += f" (beside the trace: {nearby})" if nearby else ""
            known = f"the groups are {listed(self.named)}" if self.named else advice
            raise InputError(f"is a collective on group {shown(name)}, which is not defined; {known}")
        members = self.named[name]
        if max(members) >= self.count:
            raise InputError(f"is a collective that rank {max(members)} of group {name!r} never joins: it has no file")
        if rank not in members:
            raise InputError(f"is a collective on group {name!r}, but rank {rank} is not among {listed(members)}")
        return f"group {name!r}", members, False

    def _by_dimension(self, rank: int, dims: tuple[bool, ...]) -> tuple[str, tuple[int, ...], bool]:
        shape = self.shape if self.shape and math.prod(self.shape) == self.count else None
        if all(dims[: len(shape) if shape else None]):
            return "all ranks", self.everyone, False
        if shape is None:
            raise InputError(
                f"picks its group by `involved_dim`, so it needs the network's dimensions; give `shape`, "
                f"whose product is the trace's {self.count} ranks"
            )
        coord = np.unravel_index(rank, shape, order="F")
        involved = [axis >= len(dims) or dims[axis] for axis in range(len(shape))]
        picked = tuple(slice(None) if whole else at for whole, at in zip(involved, coord, strict=True))
        members = tuple(np.arange(self.count).reshape(shape, order="F")[picked].ravel("F").tolist())
        flags = "".join("1" if whole else "0" for whole in involved)
        return f"ranks {listed(members, 4)} (involved_dim {flags})", members, True


def _distinct_groups(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, times in Counter(_group_name(name) for name, _ in pairs).items():
        if times > 1:
            raise InputError(f"group {shown(name)} is defined twice")
    return dict(pairs)


def _group_name(name: str) -> str:
    """A name such as "1.0" means 1."""
    match = re.fullmatch(r"\s*0*([0-9]+)(\.0*)?\s*", name)
    return match[1] if match else name


def _described_groups(text: str) -> dict[str, Any]:
    """PyTorch's description of its process groups: JSON, wrapped as a list of one string. Other text gives none."""
    try:
        return {str(group["pg_name"]): group["ranks"] for group in json.loads(text[2:-2])}
    except (ValueError, TypeError, KeyError, RecursionError):
        return {}
