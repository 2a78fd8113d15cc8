"""Decoding one rank's file of a Chakra execution trace (github.com/mlcommons/chakra) into columns."""

import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netgraph.arrays import Array, Ragged, offsets_of
from netgraph.errors import InputError, LimitError, NetgraphError, shown
from netgraph.limits import require_memory

MAX_RECORD_BYTES = 2**26
MAX_GZIP_RATIO = 200  # of any file that unpacks to more than _SMALL_BYTES
MAX_NODES = 100_000_000  # over all ranks

INVALID, METADATA, MEM_LOAD, MEM_STORE, COMP, SEND, RECV, COLLECTIVE = range(8)
ABSENT = -1
NUMBERS = ("is_cpu_op", "comm_type", "comm_size", "comm_src", "comm_dst", "comm_tag", "num_ops", "tensor_size")
LABELS = ("pg_name", "involved_dim", "stream", "tid")

_BLOCK_BYTES = 2**20
_SMALL_BYTES = 2**24
_BLOCK_RECORDS = 2**14
_BYTES_PER_NODE, _BYTES_PER_DEPENDENCY = 700, 120  # until they are ops
_WANTED = re.compile("|".join(NUMBERS + LABELS).encode())
_VALUE_TYPES = "double float int32 int64 uint32 uint64 sint32 sint64 fixed32 fixed64 sfixed32 sfixed64 bool bytes bytes"

# Protobuf appends to a repeated field each time it meets it. So a run of nodes, parsed as one message whose
# fields are all repeated, comes out as columns; a mark in every field after each node keeps them aligned.
_COLUMNS = {"id": 1, "type": 3, "ctrl_deps": 4, "data_deps": 5, "start": 6, "duration": 7}
_MARK, _ATTRIBUTE_MARK = 2**64 - 1, b"\xff"


class RankTrace(NamedTuple):
    """One rank's nodes, by ascending id."""

    path: Path
    id: Array
    type: Array
    start: Array  # microseconds; most files have 0 throughout
    micros: Array
    after: Ragged  # rows of this trace
    attributes: dict[str, Array]  # ABSENT where a node has none; for LABELS, indices into `labels`
    labels: list[Any]
    group_texts: list[str]  # the inputs of METADATA nodes

    def place(self, row: int) -> str:
        """The file and node, for a message. Names are not kept, so this reads the file again."""
        nodes = (_parse("Node", record) for records, _ in _node_records(self.path) for record in records)
        name = next((node.name for node in nodes if node is not None and node.id == self.id[row]), b"")
        return f"{self.path}: node {self.id[row]}" + (f" ({shown(name.decode(errors='replace'))})" if name else "")


def starts_with_nodes(path: Path) -> bool:
    """Whether the first records of a file are Chakra nodes."""
    try:
        first = next(_node_records(path), ([], 0))[0][:4]
    except NetgraphError:
        return False
    nodes = [_parse("Node", record) for record in first]
    return all(node is not None for node in nodes) and any(node.type for node in nodes)


@cache
def _schema() -> dict[str, Any]:
    """Message classes for the fields that we read. Text is declared as bytes, so odd names cannot fail a file."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="netgraph_chakra.proto", syntax="proto2")
    field = descriptor_pb2.FieldDescriptorProto

    def message(name: str, fields: dict[str, tuple[int, str]], repeated: bool = False) -> None:
        described = file.message_type.add(name=name)
        label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
        for key, (number, kind) in fields.items():
            scalar = {"type": getattr(field, f"TYPE_{kind.upper()}")} if kind.islower() else None
            described.field.add(name=key, number=number, label=label, **(scalar or {"type_name": f".{kind}"}))

    values = {f"value{3 + 2 * i}": (3 + 2 * i, kind) for i, kind in enumerate(_VALUE_TYPES.split())}
    message("Flags", {"values": (1, "bool")}, repeated=True)
    message("Attribute", {"name": (1, "bytes"), **values, "flags": (28, "Flags")})
    message("Inputs", {"values": (1, "bytes")})
    message("Node", {"id": (1, "uint64"), "name": (2, "bytes"), "type": (3, "uint64"), "inputs": (8, "Inputs")})
    columns = {name: (number, "uint64") for name, number in _COLUMNS.items()}
    message("Columns", {**columns, "attr": (10, "bytes"), "old_size": (18, "uint64")}, repeated=True)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {m.name: message_factory.GetMessageClass(pool.FindMessageTypeByName(m.name)) for m in file.message_type}


def _parse(message: str, data: bytes) -> Any:
    """None if the bytes are no such message."""
    from google.protobuf.message import DecodeError

    try:
        return _schema()[message].FromString(data)
    except DecodeError:
        return None


@cache
def _marks() -> bytes:
    return _schema()["Columns"](**{name: [_MARK] for name in _COLUMNS}, attr=[_ATTRIBUTE_MARK]).SerializeToString()


def _blocks(path: Path) -> Iterator[bytes]:
    """The file's bytes a block at a time, unpacked if it is gzipped."""
    try:
        with path.open("rb") as raw:
            packed = raw.peek(2)[:2] == b"\x1f\x8b"
            file = gzip.GzipFile(fileobj=raw) if packed else raw
            while block := file.read(_BLOCK_BYTES):
                if packed and file.tell() > max(_SMALL_BYTES, MAX_GZIP_RATIO * raw.tell()):
                    raise LimitError(
                        f"{path}: unpacks to more than the limit of {MAX_GZIP_RATIO} times its size; "
                        "if it is not corrupt, unpack it first"
                    )
                yield block
    except EOFError:
        raise InputError(f"{path}: the file is truncated: its gzip stream ends early") from None
    except (OSError, zlib.error) as error:
        raise InputError(f"{path}: cannot read it: {getattr(error, 'strerror', None) or error}") from None


def _records(path: Path) -> Iterator[list[bytes]]:
    """The length-prefixed records, a batch at a time."""
    data, passed, count = b"", 0, 0
    held: list[bytes] = []  # of a long record, which is joined only once it is whole
    missing = 0
    for block in _blocks(path):
        held.append(block)
        missing -= len(block)
        if missing > 0:
            continue
        data, held, missing = b"".join([data, *held]), [], 0
        at, end = 0, len(data)
        records: list[bytes] = []
        while at < end:
            size, start = data[at], at + 1
            if size > 127:  # the length is a varint of several bytes
                size, shift = size & 127, 7
                while start < end and data[start - 1] > 127 and shift < 42:
                    size |= (data[start] & 127) << shift
                    start, shift = start + 1, shift + 7
                if size > MAX_RECORD_BYTES or shift >= 42:
                    raise LimitError(
                        f"{path}: record {count + len(records) + 1} at byte {passed + at:,} claims more than the "
                        f"limit of {MAX_RECORD_BYTES:,} bytes; the file is corrupt or is not a Chakra trace"
                    )
                if data[start - 1] > 127:
                    break
            if start + size > end:
                missing = start + size - end
                break
            at = start + size
            records.append(data[start:at])
            if len(records) == _BLOCK_RECORDS:
                yield records
                records, count = [], count + len(records)
        if records:
            yield records
        data, passed, count = data[at:], passed + at, count + len(records)
    if data:
        raise InputError(f"{path}: the file is truncated: it ends inside record {count + 1}, from byte {passed:,}")
    if not count:
        raise InputError(f"{path}: the file is empty")


def _node_records(path: Path) -> Iterator[tuple[list[bytes], int]]:
    """Batches of nodes, and the number of each batch's first record."""
    number = 1
    for records in _records(path):
        if number == 1:
            first = _parse("Node", records[0])
            if first is None:
                raise InputError(f"{path}: record 1 is corrupt, or this is not a Chakra trace")
            if not first.HasField("type") and not first.HasField("id"):  # the metadata, which early files lack
                records, number = records[1:], 2
        if records:
            yield records, number
        number += len(records)


def _split(values: Any, count: int) -> Ragged | None:
    """A marked column as a row for each of `count` nodes, or None if the marks do not line up."""
    column = np.array(values, np.uint64)
    marked = column == _MARK
    ends = np.flatnonzero(marked)
    if len(ends) != count or not marked[-1]:
        return None
    return Ragged(np.concatenate([[0], ends - np.arange(count)]), column[~marked])


def _columns(records: list[bytes]) -> tuple[Any, dict[str, Any]] | None:
    """The records parsed as one message, and its fields split by node. None if any record is corrupt."""
    message = _parse("Columns", _marks().join([*records, b""]))
    if message is None:
        return None
    columns: dict[str, Any] = {name: _split(getattr(message, name), len(records)) for name in _COLUMNS}
    columns["attr"] = message.attr[:]
    if any(column is None for column in columns.values()) or columns["attr"].count(_ATTRIBUTE_MARK) != len(records):
        return None
    return message, columns


def _last(column: Ragged) -> Array:
    """Each row's value: 0 if the field was absent, and the last if it came twice."""
    return np.where(column.counts > 0, np.append(column.values, np.uint64(0))[column.offsets[1:] - 1], np.uint64(0))


def _attribute(data: bytes, labels: dict[Any, int]) -> tuple[str, int] | None:
    """An attribute that we use, with its value as a number."""
    attribute = _parse("Attribute", data)
    if attribute is None:
        raise ValueError("has a corrupt attribute")
    name = attribute.name.decode(errors="replace")
    value = next((value for field, value in attribute.ListFields() if field.number > 2), None)
    if name in ("pg_name", "stream", "tid"):
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        return name, labels.setdefault("" if value is None else str(value), len(labels))
    if name == "involved_dim":
        return name, labels.setdefault(tuple(getattr(value, "values", ())), len(labels))
    if name not in NUMBERS:
        return None
    value = value or 0  # generated traces leave a zero out
    if not isinstance(value, int | float) or not (-(2**62) if name == "comm_tag" else 0) <= value < 2**63:
        raise ValueError(f"has a `{name}` of {shown(value)}, which is not a count")
    return name, int(value) % 2**63


def _attributes(attributes: list[bytes], count: int, labels: dict[Any, int], where: Callable[[int], str]) -> Array:
    """A row for each of NUMBERS and LABELS. Each distinct attribute is decoded once."""
    names = NUMBERS + LABELS
    # Code 0 is an attribute that is not used, and code 1 the mark after a node. The rest index `keys` and `values`.
    codes, keys, values = {_ATTRIBUTE_MARK: 1}, [0, 0], [0, 0]
    for data in filter(_WANTED.search, dict.fromkeys(attributes)):
        try:
            found = _attribute(data, labels)
        except ValueError as error:
            row = attributes[: attributes.index(data)].count(_ATTRIBUTE_MARK)
            raise InputError(f"{where(row)} {error}") from None
        if found:
            codes[data] = len(keys)
            keys.append(names.index(found[0]))
            values.append(found[1])
    code = np.fromiter(map(codes.get, attributes, repeat(0)), np.int32, len(attributes))
    used = code > 1
    table = np.full((len(names), count), ABSENT, np.int64)
    table[np.array(keys)[code[used]], np.cumsum(code == 1)[used]] = np.array(values, np.int64)[code[used]]
    return table


def _decode(path: Path, records: list[bytes], first: int, labels: dict[Any, int]) -> dict[str, Any]:
    """A batch of nodes as arrays, which `read_rank` joins to those of the other batches."""
    decoded = _columns(records)
    if decoded is None:
        bad = next((row for row, record in enumerate(records) if _columns([record]) is None), 0)
        raise InputError(
            f"{path}: record {first + bad} is corrupt, or this is a dialect of Chakra that netgraph cannot read"
        )
    message, columns = decoded
    ids, types = _last(columns["id"]), _last(columns["type"])
    if len(message.old_size):
        row = next((row for row, record in enumerate(records) if _parse("Columns", record).old_size), 0)
        raise InputError(
            f"{path}: node {ids[row]} is in Chakra's dialect of early 2023, which keeps sizes in fields and has no "
            "attributes; convert the trace again with a current Chakra"
        )
    if types.max() > COLLECTIVE:
        row = int(np.argmax(types > COLLECTIVE))
        raise InputError(
            f"{path}: node {ids[row]} has type {types[row]}, which Chakra lacks; "
            "this is a foreign dialect, such as LLMServingSim's"
        )
    _check_distinct(path, np.sort(ids))
    described = (_parse("Node", records[row]) for row in np.flatnonzero(types == METADATA))
    return {
        "id": ids,
        "type": types.astype(np.int8),
        "start": _last(columns["start"]),
        "micros": _last(columns["duration"]),
        "table": _attributes(columns["attr"], len(ids), labels, lambda row: f"{path}: node {ids[row]}").T,
        "texts": np.array([node.inputs.values.decode(errors="replace") for node in described if node], object),
        **{name: columns[name].values for name in ("ctrl_deps", "data_deps")},
        **{f"{name}_counts": columns[name].counts for name in ("ctrl_deps", "data_deps")},
    }


def _check_distinct(path: Path, ordered: Array) -> None:
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if len(repeated):
        raise InputError(f"{path}: two nodes have the id {repeated[0]}; the file is corrupt or is not a Chakra trace")


def require_room(path: Path, nodes: int, dependencies: int) -> None:
    """Refuse a trace that is past the limit of nodes, or would not fit in memory."""
    if nodes > MAX_NODES:
        raise LimitError(f"{path}: the trace is past the limit of {MAX_NODES:,} nodes")
    needed = nodes * _BYTES_PER_NODE + dependencies * _BYTES_PER_DEPENDENCY
    require_memory(needed, f"{path}: a trace of {nodes:,} nodes or more", "use a shorter trace")


def read_rank(path: Path, nodes_before: int = 0) -> RankTrace:
    """One file. `nodes_before` is how many nodes the other ranks have brought so far."""
    labels: dict[Any, int] = {}
    parts, nodes, dependencies = [], nodes_before, 0
    for records, first in _node_records(path):
        parts.append(_decode(path, records, first, labels))
        nodes, dependencies = nodes + len(records), dependencies + len(parts[-1]["data_deps"])
        require_room(path, nodes, dependencies)
    if not parts:
        raise InputError(f"{path}: the file has no nodes after its metadata; it may be truncated")
    whole = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    order = np.argsort(whole["id"], kind="stable")
    ids = whole["id"][order]
    _check_distinct(path, ids)
    # In captured traces the control dependencies are the call tree, which dangles and closes cycles.
    field = "data_deps" if len(whole["data_deps"]) else "ctrl_deps"
    named = Ragged(offsets_of(whole[f"{field}_counts"]), whole[field])
    rows = np.minimum(np.searchsorted(ids, named.values), len(ids) - 1)
    after = Ragged(named.offsets, rows.astype(np.int32))
    trace = RankTrace(
        path,
        ids,
        whole["type"][order],
        whole["start"][order],
        whole["micros"][order],
        after if (np.diff(order) > 0).all() else after.take(order),
        dict(zip(NUMBERS + LABELS, whole["table"][order].T, strict=True)),
        list(labels),
        list(whole["texts"]),
    )
    dangling = ids[rows] != named.values
    if dangling.any():
        at = dangling.argmax()
        owner = int(np.searchsorted(ids, whole["id"][named.owners[at]]))
        raise InputError(
            f"{trace.place(owner)} depends on node {named.values[at]}, which is not in the file; it may be truncated"
        )
    return trace
