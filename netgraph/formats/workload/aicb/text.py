"""The text of a SimAI workload, as AICB writes it (github.com/aliyun/aicb)."""

import re
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from netgraph.errors import InputError, LimitError, listed, shown
from netgraph.files import read_text
from netgraph.text import counted

MAX_AICB_BYTES = 2**25
MAX_AICB_NUMBER = 10**15  # any size, time or count

POLICIES = ("HYBRID_TRANSFORMER_FWD_IN_BCKWD", "HYBRID_TRANSFORMER", "DATA", "MODEL", "MICRO")

_KINDS = {
    "ALLREDUCE": "all_reduce",
    "ALLGATHER": "all_gather",
    "REDUCESCATTER": "reduce_scatter",
    "ALLTOALL": "all_to_all",
}
_KEYS = {"model_parallel_npu_group": "tp", "all_gpus": "gpus"} | {
    key: key for key in ("ep", "pp", "vpp", "ga", "pp_comm")
}
_LISTS = ("checkpoints", "checkpoint_initiates")
_NUMBER = re.compile(r"[0-9]{1,30}(\.[0-9]{0,30})?([eE]\+?[0-9]{1,2})?")
_START = re.compile(r"(HYBRID_\w+|DATA|MODEL|MICRO|DISTRIBUTED_INFERENCE)([ \t][^\n]*)?(\n\s*\d+\s|\s*\Z)", re.I)
_CSV = re.compile(r"comm_type\W+comm_group\b")


class Work(NamedTuple):
    """A row's forward pass, input gradient or weight gradient."""

    compute_ns: int
    kind: str | None  # of collective
    group: str  # tp, dp, ep or dp_ep
    size: int


class Row(NamedTuple):
    name: str
    forward: Work
    input_gradient: Work
    weight_gradient: Work
    delay_ns: int  # after each of its collectives


class Text(NamedTuple):
    policy: str
    header: dict[str, int]
    rows: list[Row]
    notes: list[str]


def is_aicb(path: Path, head: str) -> bool:
    text = re.sub(r"#.*", "", head).lstrip()
    return bool(_START.match(text) or _CSV.match(text)) or "model_parallel_NPU_group" in text.partition("\n")[0]


def read_aicb_text(path: Path) -> Text:
    text = read_text(path, MAX_AICB_BYTES)
    if _CSV.match(text):
        raise InputError(f"{path}:1: this is AICB's CSV for real clusters; generate its .txt workload for SimAI")
    lines = (
        (number, match[1].split())
        for number, match in enumerate(re.finditer(r"([^#\n]*)[^\n]*\n?", text), 1)
        if match[1].strip()
    )
    line, words = next(lines, (1, ["nothing"]))
    where, policy = f"{path}:{line}", words[0].upper()
    if policy not in POLICIES:
        raise InputError(f"{where}: {shown(words[0])} is not a policy that netgraph reads: {listed(POLICIES)}")
    notes: list[str] = []
    header = _header(" ".join(words[1:]).replace(":", " ").split(), where, notes)
    if policy.startswith("HYBRID") and "tp" not in header:
        raise InputError(f"{where}: the header lacks `model_parallel_NPU_group`, the tensor-parallel size")
    line, words = next(lines, (line, []))
    where = f"{path}:{line}"
    if len(words) != 1:
        raise InputError(f"{where}: the line after the header must hold the number of rows; is the file truncated?")
    declared = _number(words[0], "the number of rows", where)
    unknown: dict[str, int] = {}  # collectives that SimAI lacks, and the line on which each first appears
    rows = [_row(words, path, line, unknown) for line, words in lines]
    if len(rows) != declared or not rows:
        cause = "it is truncated, or the count is wrong" if len(rows) < declared else "correct the count"
        raise InputError(f"{where}: the file declares {counted(declared, 'row')} and holds {len(rows)}; {cause}")
    if unknown:
        found = listed(f"{word} (line {line})" for word, line in unknown.items())
        notes.append(f"SimAI has no collective {found} and treats it as NONE; so does netgraph")
    return Text(policy, header, rows, [f"{path.name}: {note}." for note in notes])


def _number(word: str, name: str, where: str, least: int = 0) -> int:
    value = round(Decimal(word)) if _NUMBER.fullmatch(word) else -1
    if value < least:
        raise InputError(f"{where}: {name} must be a number of at least {least}, not {shown(word)}")
    if value > MAX_AICB_NUMBER:
        raise LimitError(f"{where}: {name} is {word}, past the limit of {MAX_AICB_NUMBER:,}")
    return value


def _header(words: list[str], where: str, notes: list[str]) -> dict[str, int]:
    """The header's pairs of a key and a value. A list has its length as its value, and then its items."""
    header, ignored, at = {}, [], 0
    while at < len(words):
        if at + 1 == len(words):
            raise InputError(f"{where}: the header gives no value for {shown(words[at])}")
        key, value, at = words[at], words[at + 1], at + 2
        name = _KEYS.get(key.lower())
        if name:
            header[name] = _number(value, f"`{key}`", where, 0 if name in ("pp_comm", "vpp") else 1)
        elif key.lower() not in _LISTS:
            ignored.append(f"`{key}`")
        elif length := _number(value, f"`{key}`", where):
            at += length
            ignored.append(f"`{key}`")
    if ignored:
        notes.append(f"the header's {listed(ignored)} had no effect; every row runs once forward and once back")
    return header


def _row(words: list[str], path: Path, line: int, unknown: dict[str, int]) -> Row:
    where = f"{path}:{line}"
    if len(words) != 12:
        cause = "; is the file truncated?" if len(words) < 12 else ""
        raise InputError(f"{where}: a row has 12 columns, and this one has {len(words)}{cause}")
    parts = []
    for column, default in ((2, "tp"), (5, "tp"), (8, "dp")):
        compute, word, size = words[column : column + 3]
        stem, suffix = re.fullmatch(r"(.*?)(?:_(DP_EP|EP))?", word.upper()).groups()  # type: ignore[union-attr]
        kind = _KINDS.get(stem.replace("_", ""))
        if not word[0].isalpha():
            raise InputError(f"{where}: column {column + 2} must name a collective or be NONE, not {shown(word)}")
        if kind is None and stem != "NONE":
            unknown.setdefault(word[:40], line)
        time_ns = _number(compute, f"column {column + 1} (compute ns)", where)
        parts.append(
            Work(time_ns, kind, (suffix or default).lower(), _number(size, f"column {column + 3} (bytes)", where))
        )
    return Row(words[0], parts[0], parts[1], parts[2], _number(words[11], "column 12 (ns)", where))
