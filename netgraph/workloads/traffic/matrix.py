"""A traffic matrix: what each rank sends to each other rank."""

import os
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from netgraph.aliases import AsGiven
from netgraph.arrays import Array
from netgraph.errors import InputError
from netgraph.files import PathLike
from netgraph.tabular.lines import read_rows
from netgraph.text import counted
from netgraph.units import Quantity, is_sequence, to_array, to_bytes, to_weight

MAX_MATRIX_BYTES = 2**28

Matrix: TypeAlias = AsGiven[Sequence[Sequence[Quantity]] | Array | PathLike]


def matrix_entries(matrix: Matrix | None, count: int, in_bytes: bool) -> Array:
    """The entries for `count` ranks, by source and destination: sizes if `in_bytes`, and otherwise weights."""
    if isinstance(matrix, str | os.PathLike):
        matrix = read_rows(matrix, count, MAX_MATRIX_BYTES)
    elif hasattr(matrix, "__array__"):
        matrix = np.asarray(matrix)
    rows = list(matrix) if is_sequence(matrix) else []
    widths = {len(row) if is_sequence(row) else 1 for row in rows}
    if len(rows) != count or widths != {count}:
        found = f"{counted(len(rows), 'row')} of {' or '.join(map(str, sorted(widths))) or 0}"
        raise InputError(f"`matrix` needs a row for each of the {count} ranks, each of {count} entries, not {found}")
    convert, name = (to_bytes, "an entry") if in_bytes else (to_weight, "with `size` or `load`, an entry")
    return np.array([to_array(convert, row, f"{name} of row {number}") for number, row in enumerate(rows)])
