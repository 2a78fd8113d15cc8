"""Reading a scenario, and changing its values by dotted key."""

from __future__ import annotations

import copy
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from netgraph.errors import InputError, NetgraphError, shown, suggest
from netgraph.files import PathLike, locate, relative_to
from netgraph.formats.config import Section, read_document
from netgraph.registry import name_of
from netgraph.scenario.places import place_of

_FABRIC_KEYS = ("topology", "directed", "memories", "faults", "events", "reroute_after")
KEYS = (*_FABRIC_KEYS, "routing", "sharing", "seed", "engine", "interval", "endpoints", "workload", "sweep")
_KIND_KEYS = ("topology", "routing", "sharing")  # for these, `name` is short for {kind: name}


@dataclass
class Scenario:
    """A scenario's values. Paths in them are relative to `folder`."""

    values: dict[str, Any]
    folder: Path = field(default_factory=Path)
    inputs: set[Path] = field(default_factory=set)  # every file read on its behalf so far

    def __post_init__(self) -> None:
        for key in self.values:
            if key not in KEYS:
                with self.setting(key):
                    raise InputError(f"unknown key {shown(key)}; {suggest(key, KEYS)}")

    @contextmanager
    def at(self, section: object, key: object = None) -> Iterator[None]:
        """Work on `section[key]`: paths are relative to the scenario, and errors get its file and line."""
        try:
            with relative_to(self.folder) as located:
                yield
            self.inputs |= located
        except NetgraphError as error:
            if not error.has_line and (place := place_of(error, section, key)):
                error.args = (f"{place}: {error}",)
                error.has_line = True
            raise

    @contextmanager
    def setting(self, key: str, default: object = None) -> Iterator[Any]:
        """Give the value of a top-level key, and work on it as in `at`."""
        with self.at(self.values, key):
            yield self.values.get(key, default)

    def without(self, key: str) -> Scenario:
        values = copy.copy(self.values)
        values.pop(key, None)
        return Scenario(values, self.folder)

    def with_values(self, changes: Mapping[str, Any]) -> Scenario:
        """A copy with values set by dotted key, such as `topology.shape` or `workload.0.size`."""
        values = copy.deepcopy(self.values)
        for dotted, value in changes.items():
            try:
                _assign(values, _keys(str(dotted)), copy.deepcopy(value))
            except InputError as error:
                raise InputError(f"cannot set {dotted}: {error}") from None
        return Scenario(values, self.folder, set(self.inputs))


ScenarioLike: TypeAlias = PathLike | Mapping[str, Any] | Scenario


def _keys(dotted: str) -> list[str]:
    """The keys of the `sweep:` block are dotted themselves, so `sweep.workload.0.size` names one of them."""
    return dotted.split(".", 1 if dotted.startswith("sweep.") else -1)


def _assign(parent: Any, keys: list[str], value: Any) -> None:
    key: Any = keys[0]
    if isinstance(parent, list):
        names = [item.get("name") if isinstance(item, dict) else None for item in parent]
        is_position = key.isdecimal() and int(key) < len(parent)
        if not is_position and key not in names:
            raise InputError(f"no item {key!r}; {suggest(key, [*range(len(parent)), *filter(None, names)])}")
        key = int(key) if is_position else names.index(key)
    elif not isinstance(parent, dict):
        raise InputError(f"{shown(parent)} has no parts")
    if len(keys) == 1:
        parent[key] = value
        if isinstance(parent, Section):
            parent.lines[key] = 0  # no longer what the file's line says
            parent.item_lines.pop(key, None)
        return
    if isinstance(parent, dict) and parent.get(key) is None:
        parent[key] = {}
    elif isinstance(parent[key], str) and key in _KIND_KEYS:
        parent[key] = {"kind": parent[key]}
    else:  # a mapping from Python may hold one object in two places, as `[step] * 2` does
        parent[key] = copy.copy(parent[key])
    _assign(parent[key], keys[1:], value)


def as_json(values: Any) -> str:
    """A scenario's values as text. Those given from Python that JSON lacks are described."""
    return json.dumps(values, default=_described, ensure_ascii=False)


def _described(value: Any) -> Any:
    if isinstance(value, range) or hasattr(value, "tolist"):
        return list(value) if isinstance(value, range) else value.tolist()
    return name_of(value) if callable(value) else str(value)


def load_scenario(source: ScenarioLike) -> Scenario:
    """A scenario from its file, or from a mapping with the same keys."""
    if isinstance(source, Scenario):
        return source
    if isinstance(source, Mapping):
        return Scenario(copy.deepcopy(dict(source)))
    path = locate(source)
    values = read_document(path)
    if not isinstance(values, dict):
        raise InputError(f"{path}: a scenario maps keys such as `topology` and `workload`; `netgraph init` writes one")
    return Scenario(values, path.absolute().parent, {path.absolute()})
