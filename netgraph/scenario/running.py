"""Building and running what a scenario describes."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import perf_counter
from typing import Any

import networkx as nx

from netgraph.devices import MemBus, add_endpoints
from netgraph.engine.link_bytes import LinkBytes
from netgraph.engine.models import sharing_model
from netgraph.engine.simulate import ENGINES, simulate, simulate_on_fabric
from netgraph.errors import InputError, check_choice, check_count, closest, shown, suggest
from netgraph.files import PathLike
from netgraph.formats import read_topology, read_workload
from netgraph.formats.config import Section
from netgraph.ops.service import SERVICE
from netgraph.ops.workload import Workload
from netgraph.registry import ParameterError, Registry, accepts, call, is_built_in, name_of, parameters
from netgraph.routing.resolve import resolve
from netgraph.routing.strategy import Strategy
from netgraph.scenario.settings import Scenario, as_json, load_scenario
from netgraph.topologies import with_events, with_faults, with_memories
from netgraph.topologies.builder import TOPOLOGIES
from netgraph.trace.result import Result
from netgraph.units import implausible, to_ps
from netgraph.workloads.steps import STEPS

Builder = Callable[..., Any]  # of a topology or a step

_STEP_KEYS = ("name", "at", "after")


def run(scenario: PathLike | Mapping[str, Any], set: Mapping[str, Any] | None = None) -> Result:
    """Run a scenario, as `netgraph run --no-trace` does.

    Parameters
    ----------
    scenario : str, path or mapping
        A YAML or JSON file, or a mapping with the same keys; see docs/reference/scenarios.md.
    set : mapping, optional
        Values to change first, by dotted key, such as ``{"topology.shape": [4, 4]}``. A step is picked by position
        or by name. The scenario itself is left as it is.

    Returns
    -------
    Result

    Examples
    --------
    >>> scenario = {
    ...     "topology": {"kind": "ring", "n": 4, "bandwidth": "1 GB/s"},
    ...     "workload": [{"kind": "send", "src": 0, "dst": 1, "size": "1 MB"}],
    ... }
    >>> ng.run(scenario).makespan
    0.001
    >>> ng.run(scenario, {"workload.0.size": "3 MB"}).makespan
    0.003
    """
    return run_scenario(load_scenario(scenario).with_values(set or {}))


def run_scenario(scenario: Scenario, progress: Callable[[int, int], None] | None = None) -> Result:
    values = scenario.values
    began = perf_counter()
    with scenario.setting("sharing") as sharing:
        sharing_model(sharing)  # a bad one is refused before anything is built
    with scenario.setting("engine") as engine:
        engine = "auto" if engine is None else check_choice("engine", engine, ENGINES)
    with scenario.setting("interval") as interval:
        if interval is not None:
            LinkBytes(0, interval)
    routing, work = routing_of(scenario), build_workload(scenario, build_graph(scenario))
    built = perf_counter() - began
    # Only a user's own step can have changed the graph since it was read, and a large one takes seconds to read again.
    run_work = simulate if work.devices or _has_users_steps(scenario) else simulate_on_fabric
    with scenario.at(None):
        result = run_work(
            work, routing, sharing, engine=engine, seed=seed_of(scenario), progress=progress, interval=interval
        )
    result.seconds = {"build": built, **result.seconds, "write": 0.0}
    named = values.get("routing") or work.graph.graph.get("routing", "shortest")
    used = {"routing": named, "seed": seed_of(scenario), "sharing": sharing_model(sharing, work.graph).spec}
    result.scenario = json.loads(as_json({**values, **used}))
    return result


def _has_users_steps(scenario: Scenario) -> bool:
    steps = as_list(scenario.values["workload"])
    return not all(is_built_in(_file_or_kind(step, read_workload, STEPS)[0]) for step in steps)


def routing_of(scenario: Scenario) -> Strategy | None:
    """None if the scenario leaves the choice to its topology."""
    with scenario.setting("routing") as spec:
        return None if spec is None else resolve(spec)


def seed_of(scenario: Scenario) -> int:
    with scenario.setting("seed", 0) as seed:
        is_digits = isinstance(seed, str) and re.fullmatch("[0-9]{1,19}", seed)
        return check_count("seed", int(seed) if is_digits else seed, 0)


def as_list(value: Any) -> list[Any]:
    """The items of a setting that may be a list, one item or None."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def build_graph(scenario: Scenario) -> nx.Graph:
    """The scenario's topology, with its memories, faults and events."""
    graph = _base_graph(scenario)
    with scenario.setting("memories") as memories:
        for spec in as_list(memories):
            if not isinstance(spec, Mapping):
                raise InputError(f"`memories` must map keys such as `bandwidth`, or list such maps, not {shown(spec)}")
            with scenario.at(spec):
                graph = call(with_memories, dict(spec), graph)
    with scenario.setting("faults") as faults:
        if faults is not None:
            if not isinstance(faults, Mapping):
                raise InputError(f"`faults` must map keys such as `dead_links` and `dead_nodes`, not {shown(faults)}")
            graph = call(with_faults, seeded(scenario, with_faults, dict(faults)), graph)
    with scenario.setting("reroute_after") as reroute_after:
        if reroute_after is not None:
            to_ps(reroute_after, "reroute_after")
    with scenario.setting("events") as events:
        if events is None and reroute_after is None:
            return graph
        return with_events(graph, events, reroute_after, seed=seed_of(scenario))


def _base_graph(scenario: Scenario) -> nx.Graph:
    with scenario.setting("topology") as spec:
        if spec is None:
            raise InputError("a scenario needs a `topology`, such as {kind: mesh, shape: [4, 4]}")
        if isinstance(spec, nx.Graph):
            return spec
        function, options = _file_or_kind(spec, read_topology, TOPOLOGIES)
        if "directed" in scenario.values:  # a link table's option, which may also stand beside `topology`
            directed = scenario.values["directed"]
            if options.setdefault("directed", directed) != directed:
                raise InputError("`directed` is given twice, and differently")
        return call(function, seeded(scenario, function, options))


def build_workload(scenario: Scenario, graph: nx.Graph) -> Workload:
    with scenario.setting("topology"):
        work = Workload(graph)
    with scenario.setting("workload") as workload:
        steps = as_list(workload)
        if not steps or not all(isinstance(step, Mapping) for step in steps):
            raise InputError("`workload` must list one or more steps, such as - {kind: all_reduce, size: 1 GiB}")
    spans: dict[str, range] = {}
    for step, index in zip(steps, places_in_kind(steps), strict=True):
        with scenario.at(step):
            _add_step(scenario, work, step, index, spans)
    with scenario.setting("endpoints") as spec:
        _add_endpoints(work, spec)
        _note_bare_numbers(work, spec)
    topology = scenario.values.get("topology")
    if isinstance(topology, Mapping):  # `Fabric` checks the figures of links
        _note_bare_numbers(work, {key: topology.get(key) for key in ("flops", "hbm_bandwidth")})
    return work


def places_in_kind(steps: Sequence[Mapping[str, Any]]) -> list[int]:
    """For each step, the number of earlier ones of its kind. Its seed depends on that, and so on no other step."""
    counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return [next(counters[str(step.get("kind"))]) for step in steps]


def _note_bare_numbers(work: Workload, options: object) -> None:
    for key, value in options.items() if isinstance(options, Mapping) else ():
        if key == "bus":
            _note_bare_numbers(work, value)
        elif doubt := implausible(str(key), value):
            work.annotations.note(f"{options.where(key)}: {doubt}" if isinstance(options, Section) else doubt)


def _add_endpoints(work: Workload, spec: object) -> None:
    if spec is None or spec is False:
        return
    if spec is not True and not isinstance(spec, Mapping):
        raise InputError(f"`endpoints` must map keys such as `bus` and `send_latency`, not {shown(spec)}")
    options = {} if spec is True else dict(spec)
    # The bus's own keys may stand beside the endpoint's.
    if loose := {key: options.pop(key) for key in parameters(MemBus, 1) if key in options}:
        if options.get("bus") is not None:
            raise ParameterError(f"`{next(iter(loose))}` belongs inside `bus`", next(iter(loose)))
        options["bus"] = loose
    call(add_endpoints, options, work)


def _add_step(scenario: Scenario, work: Workload, step: Mapping[str, Any], index: int, spans: dict[str, range]) -> None:
    spec = {key: value for key, value in step.items() if key not in _STEP_KEYS}
    function, options = _file_or_kind(spec, read_workload, STEPS)
    service = {key: options.pop(key) for key in SERVICE if key in options and not accepts(function, key)}
    valid = [*parameters(function, 1), *_STEP_KEYS, *SERVICE]
    for key in options:  # `call` suggests only the function's own parameters, not the keys that every step takes
        if key not in valid and closest(key, valid) in (*_STEP_KEYS, *SERVICE):
            raise ParameterError(f"unknown key {shown(key)}; {suggest(key, valid)}", key)
    name = step.get("name")
    if name is None:
        name = work.unused_name("file" if function is read_workload else name_of(function))
    if isinstance(name, list | dict) or str(name) in spans:
        raise ParameterError(f"each step needs a name of its own, and cannot be called {shown(name)}", "name")
    awaited = [str(other) for other in as_list(step.get("after"))]
    for other in awaited:
        if other not in spans:
            problem = f"`after` names {other!r}, which is not an earlier step"
            raise ParameterError(f"{problem}; {suggest(other, spans)}", "after")
    first = len(work)
    after = [work.last_ops(spans[other]) for other in awaited]
    with work.step(str(name), at=step.get("at", 0), after=after, **service):
        call(function, seeded(scenario, function, options, index), work)
        if len(work) == first:  # later steps may still wait for it
            work.wait()
    # A user's own function may give a bare number another unit.
    _note_bare_numbers(work, step if is_built_in(function) else {"at": step.get("at")})
    spans[str(name)] = range(first, len(work))


def _file_or_kind(spec: object, reader: Builder, kinds: Registry[Builder]) -> tuple[Builder, dict[str, Any]]:
    if isinstance(spec, Mapping) and "file" in spec and "kind" not in spec:
        return reader, dict(spec)
    return kinds.parse(spec)


def seeded(scenario: Scenario, function: Builder, options: dict[str, Any], index: int = 0) -> dict[str, Any]:
    """A function that takes a `seed` and is given none gets the scenario's, made different for each step."""
    if "seed" in parameters(function) and "seed" not in options:
        return {**options, "seed": (seed_of(scenario) + (index << 32)) % 2**63}
    return options
