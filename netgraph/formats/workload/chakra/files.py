"""Recognising a Chakra execution trace, and finding the file of each rank."""

import os
import re
from pathlib import Path

from netgraph.errors import InputError, listed
from netgraph.files import locate
from netgraph.formats.workload.chakra.decoding import starts_with_nodes

_NAME = re.compile(r"(.*)\.(\d{1,9})\.et(?:\.gz)?", re.DOTALL)


def is_chakra(path: Path, head: str) -> bool:
    if not os.path.isfile(path):
        return bool(_sets_at(path))
    if path.name.endswith((".et", ".et.gz")):
        return True
    if head.startswith("PAR1") or not re.search("[\0-\x08\x18]", head):  # Parquet, or text
        return False
    return starts_with_nodes(path)


def _sets_at(path: Path) -> dict[str, list[tuple[int, Path]]]:
    """The numbered files in a folder, or beside a prefix or one of its files, by prefix."""
    member = _NAME.fullmatch(path.name) if os.path.isfile(path) else None
    prefix = member[1] if member else path.name.removesuffix(".")
    for folder, wanted in ((path, None), (path.parent, prefix)):
        try:
            names = sorted(os.listdir(folder))
        except OSError:
            continue
        sets: dict[str, list[tuple[int, Path]]] = {}
        for match in filter(None, map(_NAME.fullmatch, names)):
            if wanted in (None, match[1]):
                sets.setdefault(match[1], []).append((int(match[2]), folder / match[0]))
        if sets:
            return sets
    return {}


def rank_files(path: Path) -> list[Path]:
    """Each rank's file, given their prefix, their folder or one of them."""
    if os.path.isfile(path) and not _NAME.fullmatch(path.name):
        return [path]
    sets = _sets_at(path)
    if not sets:
        raise InputError(f"{path}: no Chakra files, which are named PREFIX.0.et, PREFIX.1.et and so on")
    if len(sets) > 1:
        raise InputError(f"{path} holds several Chakra traces; name one by its prefix: {listed(sets)}")
    ((prefix, files),) = sets.items()
    files.sort()
    for rank, (number, file) in enumerate(files):
        if number < rank:
            raise InputError(f"{file} and {files[rank - 1][1].name} are both rank {number}; remove one")
        if number > rank:
            raise InputError(
                f"{file.with_name(f'{prefix}.{rank}.et')}: the file of rank {rank} is missing, "
                f"though the trace goes up to rank {files[-1][0]}"
            )
    return [locate(file.absolute()) for _, file in files]


def trace_name(path: Path) -> str:
    return re.sub(r"(\.\d+)?\.et(\.gz)?$", "", path.name)
