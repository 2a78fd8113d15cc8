"""`netgraph list` and `netgraph init`: what there is, and a scenario to start from."""

import inspect
import os
import re
import textwrap
from collections.abc import Callable
from importlib import resources
from pathlib import Path
from typing import Annotated, Any

import typer

from netgraph.cli.common import AsJson, show
from netgraph.engine.models import SHARING_MODELS
from netgraph.errors import InputError, check_choice
from netgraph.files import replacing
from netgraph.formats.topology.read import TOPOLOGY_FORMATS, read_topology
from netgraph.formats.workload.read import WORKLOAD_FORMATS, read_workload
from netgraph.registry import Registry, parameters
from netgraph.routing.strategy import ROUTINGS
from netgraph.text import aligned
from netgraph.topologies import with_events, with_faults, with_memories
from netgraph.topologies.builder import TOPOLOGIES
from netgraph.workloads.collectives.algorithm import ALGORITHMS, Algorithm
from netgraph.workloads.collectives.schedule import KINDS
from netgraph.workloads.steps import STEPS

FAMILIES = {"topologies": TOPOLOGIES, "routing": ROUTINGS, "sharing": SHARING_MODELS, "workloads": STEPS}

# The function whose docstring has each key's parameters, what the key is for, and an example.
_SCENARIO_KEYS: dict[str, tuple[Callable[..., Any], str, str]] = {
    "faults": (
        with_faults,
        "Links and nodes that are dead or slow for the whole run.",
        "faults: {dead_links: [[0, 1]], slow_links: 10%, slow_factor: 0.25}",
    ),
    "events": (
        with_events,
        "Links and nodes that slow, fail and recover during the run.",
        "events:\n  - {at: 1 ms, links: [[0, 1]], factor: 0, duration: 2 ms}\nreroute_after: 100 us",
    ),
    "memories": (
        with_memories,
        "Memory controllers on some of the topology's nodes.",
        "memories: {place: corners, bandwidth: 200 GB/s}",
    ),
}
# By the key that takes the file: the formats, and the function whose docstring has their options.
_FILE_FORMATS: dict[str, tuple[Registry[Any], Callable[..., Any]]] = {
    "topology": (TOPOLOGY_FORMATS, read_topology),
    "workload": (WORKLOAD_FORMATS, read_workload),
}

_SUPPLIED = ("work", "graph", "rng")  # by netgraph, not by the scenario
_FROM_STEP = "set by the step"  # in place of a default: the algorithm gets it, but refuses it as an option
_PARAMETERS = re.compile(r"(?<=^Parameters\n-{10}\n).*?(?=^\w[\w ]*\n-+\n|\Z)", re.MULTILINE | re.DOTALL)
_ENTRY = re.compile(r"^(?P<names>[\w*][^:\n]*)(?P<type>.*)(?P<description>(?:\n+ .*)*\n?)", re.MULTILINE)


def list_kinds(
    name: Annotated[str | None, typer.Argument(help="A family, such as routing, or one kind, such as mesh.")] = None,
    as_json: AsJson = False,
) -> None:
    """List the topologies, policies, sharing models, steps, algorithms and file formats, or describe one."""
    kinds = {
        family: {kind: _describe_function(registry.find(kind)) for kind in registry.names()}
        for family, registry in FAMILIES.items()
    }
    kinds["algorithms"] = {kind: _describe_algorithm(ALGORITHMS.find(kind)) for kind in ALGORITHMS.names()}
    kinds["scenario_keys"] = {key: _describe_key(*about) for key, about in _SCENARIO_KEYS.items()}
    for key, (formats, reader) in _FILE_FORMATS.items():
        kinds[f"{key}_files"] = {kind: _describe_format(key, kind, reader) for kind in formats.names()}
    whole_families = name is None or name in kinds
    if name is not None:
        check_choice("kind", name, dict.fromkeys([*kinds, *(kind for found in kinds.values() for kind in found)]))
        kinds = {f: {k: about for k, about in found.items() if name in (f, k)} for f, found in kinds.items()}
    kinds = {family: found for family, found in kinds.items() if found}
    if whole_families:
        pages = [*map(_family_page, kinds, kinds.values()), "`netgraph list KIND` shows the parameters of one."]
    else:
        pages = [f"{name} ({family})\n\n{_manual(found[str(name)])}\n" for family, found in kinds.items()]
    show("\n".join(pages), kinds, as_json)


def _family_page(family: str, kinds: dict[str, Any]) -> str:
    rows = [[f"  {kind}", about["help"].partition("\n")[0]] for kind, about in kinds.items()]
    return f"{family}\n{aligned(rows, numbers=False)}\n"


def _manual(about: dict[str, Any]) -> str:
    """A kind's docstring with each default beside its parameter, and then a list of any that it leaves out.

    Parameters that netgraph supplies, such as `work`, mean nothing in a scenario and are dropped.
    """
    defaults = {name: default for name, default in about["parameters"].items() if default != _FROM_STEP}

    def with_defaults(entry: re.Match[str]) -> str:
        names = [name for name in re.findall(r"[\w*]+", entry["names"]) if name in defaults or "*" in name]
        heading = ", ".join(f"{name} ({defaults.pop(name, 'optional')})" for name in names)
        type_ = re.sub(r", (optional|default\b.*)$", "", entry["type"])
        return f"{heading} {type_}".rstrip() + entry["description"] if names else ""

    text = _PARAMETERS.sub(lambda section: _ENTRY.sub(with_defaults, section[0]), about["help"])
    rows = [[f"  {name}", default] for name, default in defaults.items()]
    return f"{text}\n\n{aligned(rows, numbers=False)}".rstrip()


def _describe_function(function: Callable[..., Any]) -> dict[str, Any]:
    given = {key: parameter for key, parameter in parameters(function).items() if key not in _SUPPLIED}
    return _described(inspect.getdoc(function) or "", given)


def _describe_key(function: Callable[..., Any], summary: str, example: str) -> dict[str, Any]:
    """The function's docstring, with a first line and an example for a scenario in place of those for Python."""
    about = _describe_function(function)
    details = about["help"].partition("\n\n")[2].partition("\nExamples\n")[0].replace("`with_faults`", "`faults`")
    return about | {"help": f"{summary}\n\n{textwrap.indent(example, '    ')}\n\n{details}"}


def _describe_algorithm(algorithm: Algorithm) -> dict[str, Any]:
    function = algorithm.function
    kinds = "every collective" if set(algorithm.kinds) == set(KINDS) else ", ".join(algorithm.kinds)
    about = _described(f"For {kinds}.\n\n{inspect.getdoc(function) or ''}", parameters(function, 1))
    if "root" in about["parameters"]:
        about["parameters"]["root"] = _FROM_STEP
    return about


def _describe_format(key: str, kind: str, reader: Callable[..., Any]) -> dict[str, Any]:
    about = _describe_function(reader)
    usage = f"Write `{key}: {{file: PATH, format: {kind}}}`. See docs/reference/{key}-files.md."
    return about | {"help": f"{usage}\n\n{about['help']}"}


def _described(text: str, given: dict[str, inspect.Parameter]) -> dict[str, Any]:
    return {"help": text, "parameters": {key: _default(parameter) for key, parameter in given.items()}}


def _default(parameter: inspect.Parameter) -> str:
    if parameter.default is parameter.empty:
        return "required"
    return "optional" if parameter.default is None else f"default {parameter.default}"


def init(file: Annotated[Path, typer.Argument(help="The file to write.")] = Path("scenario.yaml")) -> None:
    """Write a commented scenario to start from."""
    file = file / "scenario.yaml" if file.is_dir() else file
    if os.path.lexists(file):
        raise InputError(f"cannot write {file}: File exists; name another file")
    with replacing(file) as draft:
        draft.write_bytes(resources.files(__package__).joinpath("starter.yaml").read_bytes())
    print(f"Wrote {file}. Run it with: netgraph run {file}")
