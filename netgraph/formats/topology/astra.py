"""ASTRA-sim's analytical network file and its system settings (github.com/astra-sim/astra-sim)."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import networkx as nx

from netgraph.errors import InputError, check_choice, check_count, context, shown
from netgraph.files import PathLike, locate
from netgraph.formats.config import ConfigFile
from netgraph.text import counted
from netgraph.topologies import product
from netgraph.units import Converter, Quantity, parse_number, to_rate, to_seconds
from netgraph.workloads.collectives.algorithms.astra import KINDS, MAX_SPLITS, parse_implementation

MAX_DIMENSIONS = 16

_BLOCKS = {"ring": "ring", "switch": "switch", "fullyconnected": "fully_connected"}
_NETWORK_KEYS = ("topology", "npus_count", "bandwidth", "latency")


def is_astra(path: Path, head: str) -> bool:
    return bool(re.search(r"(npus[-_ ]count|all-reduce-implementation|topologies-per-dim)[\"' ]*:", head, re.I))


def read_astra(
    path: Path,
    *,
    system: PathLike | None = None,
    bandwidth: Quantity | list[Quantity] | None = None,
    latency: Quantity | list[Quantity] | None = None,
) -> nx.DiGraph:
    """A network of ring, switch and fully connected dimensions. The file's GB/s are 2^30 bytes/s.

    With `system`, collectives run as that file says, and sharing is `hop` unless the scenario names another.
    `bandwidth` and `latency`, one value or one per dimension, replace the file's.
    """
    file = ConfigFile(path, _normalized)
    if "all-reduce-implementation" in file:
        raise InputError(f"{path} holds ASTRA-sim's system settings; give it as `system`, and the network as `file`")
    if "topologies-per-dim" in file:
        raise InputError(f"{path} is a network file of ASTRA-sim 1; netgraph reads the YAML of version 2")
    blocks = _each(file, "topology", lambda value, key: _BLOCKS[check_choice(key, _normalized(value), _BLOCKS)])
    check_count(f"{path}: the number of dimensions", len(blocks), 1, MAX_DIMENSIONS)
    shape = _each(file, "npus_count", lambda value, key: check_count(key, _number(value, key)), len(blocks))

    def figures(key: str, given: Any, convert: Converter, unit: str) -> Any:
        if given is not None:
            return given
        try:
            return _each(file, key, lambda value, key: convert(f"{_number(value, key)} {unit}", key), len(blocks))
        except InputError as error:
            raise InputError(f"{error}; correct the file, or give `{key}` beside `file`") from None

    links = figures("bandwidth", bandwidth, to_rate, "GiB/s"), figures("latency", latency, to_seconds, "ns")
    with context(str(path)):
        graph = product(shape, blocks, *links)
    graph.name = path.stem
    notes = []
    if ignored := file.unread(*_NETWORK_KEYS):
        notes.append(f"{path.name}: netgraph ignores {ignored}.")
    if system is not None:
        notes += _apply_system(graph, ConfigFile(locate(system), _normalized), len(shape))
    if notes:
        graph.graph["notes"] = [*graph.graph.get("notes", []), *notes]
    return graph


def _apply_system(graph: nx.DiGraph, file: ConfigFile, dimensions: int) -> list[str]:
    """Keep the settings on the graph, where the `astra` algorithm and the Chakra reader find them."""
    settings: dict[str, Any] = {}
    remarks = []
    short = []  # the keys that list fewer algorithms than there are dimensions
    for kind in KINDS:
        key = f"{kind.replace('_', '-')}-implementation"
        if key in file:
            names = settings[kind] = _each(file, key, lambda value, key: str(value))
            try:
                first, *_ = [parse_implementation(name, kind) for name in names]
            except InputError as error:  # a run without this collective does not need it
                line = file.document.lines[file.spelling(key)]
                remarks.append(f"any {kind} would be refused, because of line {line}: {error}")
                continue
            if len(names) < dimensions and not first.spans_all:
                short.append(f"`{key}`")
    if short:
        remarks.append(f"the last entry of {', '.join(short)} also serves the dimensions that have none")
    readers: dict[str, tuple[str, Callable[[Any, str], Any]]] = {
        "preferred-dataset-splits": ("splits", lambda value, key: check_count(key, _number(value, key), 1, MAX_SPLITS)),
        "active-chunks-per-dimension": ("active", lambda value, key: check_count(key, _number(value, key))),
        "collective-optimization": ("local_bw_aware", _is_local_bw_aware),
        "endpoint-delay": ("endpoint_delay", lambda value, key: to_seconds(f"{_number(value, key)} ns", key)),
        "local-mem-bw": ("hbm_bandwidth", lambda value, key: to_rate(_number(value, key) * 1e9, key)),
        "peak-perf": ("flops", lambda value, key: _number(value, key) * 1e12),
        "roofline-enabled": ("roofline", lambda value, key: value is True or bool(value and _number(value, key))),
    }
    # Only a roofline needs the first, and asks for `flops` without it. The second chooses among dimensions.
    optional = ["peak-perf", *(["collective-optimization"] if dimensions == 1 else [])]
    for key, (name, read) in readers.items():
        if key in file and (value := (file.read_optional if key in optional else file.read)(key, read)) is not None:
            settings[name] = value
    if not settings:
        raise InputError(f"{file.path} has none of ASTRA-sim's system settings, such as `all-reduce-implementation`")
    rates = {name: settings[name] for name in ("flops", "hbm_bandwidth") if settings.get(name)}
    for _, data in graph.nodes(data=True):
        if data.get("kind", "compute") == "compute":
            data.update(rates)
    graph.graph |= {"algorithm": "astra", "astra_system": settings, "sharing": "hop"}
    if ignored := file.unread():
        remarks.insert(0, f"netgraph cannot honour {ignored}")
    return file.notes + ([f"{file.path.name}: {'; '.join(remarks)}."] if remarks else [])


def _is_local_bw_aware(value: Any, key: str) -> bool:
    names = {"baseline": "baseline", "localbwaware": "localBWAware"}
    return check_choice(key, names.get(_normalized(value), value), names.values()) == "localBWAware"


def _normalized(word: object) -> str:
    return re.sub(r"[\s_-]", "", str(word)).casefold()


def _number(value: Any, key: str) -> float:
    number = parse_number(value)
    if isinstance(value, bool) or "%" in str(value) or not 0 <= number < math.inf:
        raise InputError(f"`{key}` must be a plain number, 0 or more, not {shown(value)}")
    return number


def _each(file: ConfigFile, key: str, convert: Callable[[Any, str], Any], count: int | None = None) -> list[Any]:
    """A key's value for each of `count` dimensions, or for as many as it lists."""

    def converted(values: Any, key: str) -> list[Any]:
        values = values if isinstance(values, list) else [values]
        if not values or count not in (None, len(values)):
            raise InputError(
                f"`{key}` has {counted(len(values), 'value')} and needs {count or 'some'}, one per dimension"
            )
        return [convert(value, key) for value in values]

    return file.read(key, converted)
