"""A user's plain function as a strategy: calling it, and reading the paths that it returns."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from netgraph.arrays import Ragged, distinct_pairs, offsets_of
from netgraph.errors import InputError, RoutingError, check_count, context, shown
from netgraph.limits import MAX_CANDIDATES, MAX_VIRTUAL_CHANNELS
from netgraph.registry import check_options, name_of, parameters, users_code
from netgraph.routing.channel_classes import ANY, HopClasses
from netgraph.routing.cut_off import check_not_cut_off
from netgraph.routing.strategy import Assignment, Candidates, Demand, Strategy, calling
from netgraph.routing.users_classes import counted_over_fabric
from netgraph.text import counted
from netgraph.topologies.fabric import Fabric, per_fabric

_PER_HOP_HINT = "If the function lists next hops, decorate it with `@ng.routing.per_hop`"


class GivenPath(NamedTuple):
    nodes: tuple[int, ...]
    classes: tuple[int, ...] | None  # one for each hop


WeightedPaths = dict[GivenPath, float]  # the weights sum to 1


class FunctionStrategy(Strategy):
    """A plain `function(graph, src, dst)`, asked once per pair or, if it takes `rng`, once per flow."""

    defines_classes = True
    samples = 2**16

    def __init__(self, function: Callable[..., Any], options: Mapping[str, Any], name: str | None = None) -> None:
        self.function = function
        self.name = name or name_of(function)
        for key, parameter in parameters(function, 3).items():
            if key in ("previous", "vc_class") and parameter.default is parameter.empty and key not in options:
                raise InputError(f"{self.name} needs `{key}`. {_PER_HOP_HINT}")
        self.per_flow = "rng" in inspect.signature(function).parameters
        self.options = check_options(function, options, 3, "rng")

    def assign(self, fabric: Fabric, demand: Demand, k: int = 1) -> Assignment:
        assignment = self._assign(fabric, demand, k)
        if assignment.classes is None:
            return assignment
        return assignment._replace(classes=counted_over_fabric(fabric, self, assignment.classes, self._classes_needed))

    def _classes_needed(self, fabric: Fabric, demand: Demand) -> int:
        classes = self._assign(fabric, demand._replace(wants_classes=True), 1).classes
        return classes.needed if classes else 1

    def _assign(self, fabric: Fabric, demand: Demand, k: int) -> Assignment:
        if self.per_flow:
            src, dst, group = demand.src, demand.dst, np.arange(len(demand.src), dtype=np.int32)
        else:
            src, dst, group = distinct_pairs(demand.src, demand.dst)
        check_not_cut_off(fabric, src, dst)
        pairs, notes = list(zip(src.tolist(), dst.tolist(), strict=True)), list[str]()
        with calling(fabric, notes, pairs), context(f"routing {self.name}"):
            if self.per_flow:
                generators = (np.random.default_rng([demand.seed, flow]) for flow in demand.flow_id.tolist())
                answers = [self._draw(fabric, *pair, rng, k) for pair, rng in zip(pairs, generators, strict=True)]
            else:
                answers = [_ask_once(fabric, self, *pair) for pair in pairs]
            given = [path for answer in answers for path in answer]
            paths = fabric.links_along(Ragged.from_lists([path.nodes for path in given]))
        candidates, several, classes = Candidates(paths), paths.rows > len(answers), None
        if several:
            weights = np.array([weight for answer in answers for weight in answer.values()])
            candidates = Candidates(paths, offsets_of(np.array([len(answer) for answer in answers])), weights)
        if demand.wants_classes:
            of_hop = Ragged.from_lists([path.classes or [ANY] * (len(path.nodes) - 1) for path in given]).values
            classes = HopClasses(of_hop, int(of_hop.max(initial=0)) + 1)
        return Assignment(candidates, group, "hash", self.per_flow or several, tuple(dict.fromkeys(notes)), classes)

    def _draw(self, fabric: Fabric, src: int, dst: int, rng: np.random.Generator, k: int) -> WeightedPaths:
        weighted = [entry for _ in range(k) for entry in self.ask(fabric, src, dst, rng=rng).items()]
        if len(weighted) == k:  # a path that merely came up twice weighs no more for it
            weighted = list(dict(weighted).items())
        return _merged(weighted)

    def ask(self, fabric: Fabric, src: int, dst: int, **extra: np.random.Generator) -> WeightedPaths:
        ends = fabric.labels[src], fabric.labels[dst]
        answer = None
        try:
            with users_code(f"the call for {ends[0]} -> {ends[1]}", RoutingError):
                answer = self.function(fabric.graph, *ends, **self.options, **extra)
                if (nodes := _plain_path(fabric, answer)) and (nodes[0], nodes[-1]) == (src, dst):
                    return {GivenPath(nodes, None): 1.0}
                weighted = _weighted_paths(answer, fabric.graph)
            if not weighted:
                raise RoutingError(f"it gave {shown(answer)} for {ends[0]} -> {ends[1]}; return a list of nodes")
            return _merged([(_given_path(fabric, path, src, dst), weight) for path, weight in weighted])
        except (InputError, RoutingError) as error:
            if "node" in parameters(self.function) or _lists_neighbours(answer, fabric.graph, ends[0]):
                error.args = (f"{error}. {_PER_HOP_HINT}",)
            raise


def _lists_neighbours(answer: Any, graph: nx.DiGraph, node: Hashable) -> bool:
    """Whether an answer is what a routing function would give: neighbours, or (neighbour, class) pairs."""
    offers = answer if isinstance(answer, list | tuple | set) and answer not in graph else [answer]
    hops = [offer[0] if isinstance(offer, tuple) and offer and offer not in graph else offer for offer in offers]
    return bool(hops) and all(hop in graph and hop in graph[node] for hop in hops)


@per_fabric
def _ask_once(fabric: Fabric, strategy: FunctionStrategy, src: int, dst: int) -> WeightedPaths:
    return strategy.ask(fabric, src, dst)


def _plain_path(fabric: Fabric, answer: Any) -> tuple[int, ...]:
    """The node ids of the usual answer, a list of labels, which is read several times faster so. Else nothing."""
    try:
        is_plain = type(answer) is list and bool not in map(type, answer)
        return tuple(map(fabric.index.__getitem__, answer)) if is_plain else ()
    except (KeyError, TypeError):
        return ()


def _has_classes(path: Any) -> bool:
    return isinstance(path, Mapping) and "path" in path


def _given_path(fabric: Fabric, path: Any, src: int, dst: int) -> GivenPath:
    if not _has_classes(path):
        return GivenPath(tuple(fabric.path(path, src, dst)), None)
    nodes, classes = fabric.path(path["path"], src, dst), path.get("classes")
    with context(f"from {fabric.names[src]} to {fabric.names[dst]}"):
        if len(path) != 2 or not isinstance(classes, Collection) or len(classes) != len(nodes) - 1:
            raise RoutingError(
                f"beside `path`, give `classes` for its {counted(len(nodes) - 1, 'hop')}, not {shown(path)}"
            )
        numbers = tuple(check_count("a class", number, 0, MAX_VIRTUAL_CHANNELS - 1) for number in classes)
    return GivenPath(tuple(nodes), numbers)


def _weighted_paths(answer: Any, graph: nx.DiGraph) -> list[tuple[Any, float]]:
    """Read a path, several paths, (path, weight) pairs, (paths, weights) or a mapping of paths to weights."""
    if _has_classes(answer):
        return [(answer, 1.0)]
    if isinstance(answer, Mapping):
        answer = answer.items()
    if isinstance(answer, str) or not isinstance(answer, Iterable):
        return []
    items = list(islice(answer, MAX_CANDIDATES + 4 * len(graph)))
    if not items:
        return []
    if not _starts_with_path(items, graph):
        return [(items, 1.0)]
    if len(items) == 2 and isinstance(items[1], numbers.Real):
        items = [items]
    elif len(items) == 2 and _starts_with_path(items[0], graph) and np.iterable(items[1]):
        paths, weights = items[0], list(items[1])
        if all(isinstance(weight, numbers.Real) for weight in weights):
            if len(paths) != len(weights):
                raise RoutingError(f"it gave {counted(len(paths), 'path')} and {counted(len(weights), 'weight')}")
            items = list(zip(paths, weights, strict=True))
    if len(items) > MAX_CANDIDATES:
        raise RoutingError(f"it gave more than {MAX_CANDIDATES} paths for one pair; return a sample of them")
    weighted = []
    for item in items:
        paired = not _has_classes(item) and len(item) == 2 and _starts_with_path(item, graph)
        path, weight = item if paired else (item, 1.0)
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < math.inf:
            raise RoutingError(f"a path's weight must be finite and not negative, not {shown(weight)}")
        if weight:
            weighted.append((path, float(weight)))
    return weighted


def _starts_with_path(items: Any, graph: nx.DiGraph) -> bool:
    if _has_classes(items) or not len(items):
        return False
    return items[0] not in graph and isinstance(items[0], list | tuple | np.ndarray | Mapping)


def _merged(weighted: list[tuple[GivenPath, float]]) -> WeightedPaths:
    total = sum(weight for _, weight in weighted)
    merged: WeightedPaths = {}
    for path, weight in weighted:
        merged[path] = merged.get(path, 0) + weight / total
    return merged
