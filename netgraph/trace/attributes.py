"""The further attributes of a graph's nodes and edges, as columns of the trace."""

import numbers
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from netgraph.trace import schema

_PREFIX = "attr_"


def attribute_columns(attributes: Mapping[Hashable, list[Any]], taken: Collection[str]) -> dict[str, pa.Array]:
    """A column for each attribute that has some scalar value. None stands for a node or edge that lacks it.

    A name that is taken gets a prefix. SQL ignores letter case, so this does too.
    """
    arrays = {key: array for key, values in attributes.items() if (array := _array(values)) is not None}
    used, columns = {name.casefold() for name in taken}, {}
    for key in sorted(arrays, key=lambda key: str(key).casefold() in used):  # first those that keep their names
        name = str(key)
        while not name or name.casefold() in used:
            name = _PREFIX + name
        used.add(name.casefold())
        columns[name] = arrays[key]
    return columns


def _array(values: list[Any]) -> pa.Array | None:
    """Of the narrowest type that loses nothing: flags, integers, floats or text."""
    kinds = set(map(type, values)) - {type(None)}
    flags = {kind for kind in kinds if issubclass(kind, bool | np.bool_)}
    integers = {kind for kind in kinds - flags if issubclass(kind, numbers.Integral)}
    floats = {kind for kind in kinds if issubclass(kind, float | np.floating)}
    if not any(issubclass(kind, str | numbers.Number | np.bool_) for kind in kinds):
        return None
    largest = max((abs(int(value)) for value in values if type(value) in integers), default=0)
    if kinds == flags:
        dtype, kind = "?", pa.bool_()
    elif kinds == integers and largest < 2**63:
        dtype, kind = "i8", pa.int64()
    elif kinds == integers | floats and largest <= 2**53:
        dtype, kind = "f8", pa.float64()
    else:
        return schema.texts(values)
    present = np.array([value is not None for value in values])
    return schema.numbers(np.array([0 if value is None else value for value in values], dtype), kind, present)
