"""Choosing a file's format, by name or from the file's content."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from netgraph.errors import InputError
from netgraph.files import read_text
from netgraph.registry import Registry
from netgraph.tabular.headers import TableColumn

HEAD_BYTES = 2**15

# What a file that no reader is sure of may be. The first pattern that is found in its start decides.
_RESEMBLANCES = {
    r"^\s*[\"']?(topology|workload)[\"']?\s*:": "a scenario, which goes to `netgraph run`",
    r"\bGPU0\b[\s\S]*\b(NV\d+|PIX|PXB|PHB|NODE|SYS)\b": "the output of `nvidia-smi topo -m`, with its lines altered",
    r"\bbusbw\b": "a log of nccl-tests, which goes to `netgraph calibrate`",
    r"^\s*Connections\s+\d|^\s*\d+\s*->\s*\d+\s.*\bsize\s": "htsim's connection matrix, a workload",
    r"^\s*(Tiers?|Podsize)\s+\d": "htsim's fat tree, a topology",
    r"model_parallel_NPU_group|^HYBRID_": "a SimAI workload",
    r"<algo\b": "an MSCCL schedule, a workload",
    r"<graphml\b|^\s*graph\s*\[|\"(links|edges)\"\s*:": "a graph file, a topology",
    r"npus[-_]count": "an ASTRA-sim network, a topology",
    r"^\s*(router|node)\s+\d+\s+(router|node)\b": "BookSim's anynet listing, a topology",
    r"\A\s*(strict\s+)?(di)?graph\b[^{\n]*\{": "Graphviz's DOT; networkx can convert it to GraphML",
    r"\A\s*<": "XML of another kind",
    r"\A\s*[{\[]": "JSON of another kind",
}


class Format(NamedTuple):
    """A file format. The keyword-only parameters of `read` are its options."""

    read: Callable[..., Any]
    recognises: Callable[[Path, str], bool]  # whether it is sure, given the path and the start of its text
    aliases: tuple[str, ...] = ()
    resemblance: Callable[[Path, str], str | None] = lambda path, head: None  # how a file that is not sure is like it


def table_format(read: Callable[..., Any], columns: Mapping[str, TableColumn]) -> Format:
    """The format of a table with these columns. PyArrow is imported only when a file may be a table."""

    def recognises(path: Path, head: str) -> bool:
        from netgraph.tabular.reading import is_table

        return is_table(path, columns)

    def resemblance(path: Path, head: str) -> str | None:
        from netgraph.tabular.reading import table_resemblance

        return table_resemblance(path, columns)

    return Format(read, recognises, ("csv", "tsv", "parquet"), resemblance)


def find_format(formats: Registry[Format], path: Path, name: str | None, what: str) -> Format:
    """The format called `name` or, if that is None, the first in `formats` that recognises the file."""
    if name is not None:
        spelling = str(name).strip().lower().replace("-", "_")
        for own_name, format in formats.entries.items():
            if spelling in format.aliases:
                spelling = own_name
        return formats.find(spelling)
    head = read_text(path, HEAD_BYTES, head=True) if path.is_file() else ""
    if path.is_file() and len(head) < HEAD_BYTES // 4 and not head.strip():
        raise InputError(f"{path} is empty")
    for format in formats.entries.values():
        if format.recognises(path, head):
            return format
    like = _resemblance(formats, path, head) if path.is_file() else "a folder of other files"
    raise InputError(
        f"{path}: cannot tell its format{f'; it resembles {like}' if like else ''}. "
        f"A {what} is read from these, of which `format` can name one: {', '.join(formats.entries)}"
    )


def _resemblance(formats: Registry[Format], path: Path, head: str) -> str | None:
    start = "\n".join(line[:500] for line in head.split("\n") if line.strip())
    for pattern, description in _RESEMBLANCES.items():
        if re.search(pattern, start, re.MULTILINE):
            return description
    # An edge list is more particular than a table, and comes after it.
    return next(filter(None, (format.resemblance(path, head) for format in reversed(formats.entries.values()))), None)
