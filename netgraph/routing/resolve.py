"""Making a strategy from a name, a mapping or a user's plain function."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

from netgraph.aliases import RoutingSpec
from netgraph.errors import InputError, context, shown
from netgraph.registry import call, name_of
from netgraph.routing.function_strategy import FunctionStrategy
from netgraph.routing.strategy import ROUTINGS, Strategy
from netgraph.topologies.fabric import Fabric


def resolve(routing: RoutingSpec, fabric: Fabric | None = None) -> Strategy:
    """The strategy for a name, `{kind: name, ...}`, a function, or None for the fabric's default."""
    if routing is None:
        routing = fabric.graph.graph.get("routing") if fabric else None
        _check_registered(routing)
        with context("the topology's own routing"):
            return resolve("shortest" if routing is None else routing)
    if isinstance(routing, Strategy):
        return routing
    if _is_table(routing):
        routing = {"file": routing}
    if isinstance(routing, Mapping) and "file" in routing:
        routing = {"kind": "table", **routing}
    function, options = ROUTINGS.parse(routing)
    kind = routing.get("kind") if isinstance(routing, Mapping) else routing
    name = os.path.basename(kind) if isinstance(kind, str) and ":" in kind else None  # many files call theirs `route`
    if isinstance(function, Strategy):
        function = function.named(name) if name else function
        return function.with_options(options) if options else function
    if _takes_a_pair(function):
        return FunctionStrategy(function, options, name)
    strategy = call(function, options)  # it makes a strategy from options, as the built-in ones do
    if isinstance(strategy, Strategy):
        return strategy
    if not callable(strategy) or not _takes_a_pair(strategy):
        raise InputError(f"routing {name_of(function)} must take (graph, src, dst) and return a path")
    return FunctionStrategy(strategy, {})


def _is_table(routing: Any) -> bool:
    return isinstance(routing, str | os.PathLike) and str(routing).lower().endswith((".csv", ".tsv", ".parquet"))


def _check_registered(spec: Any) -> None:
    """A graph may come from a data file, and data files never run code or have other files read."""
    if isinstance(spec, Mapping | list | tuple):
        for value in spec.values() if isinstance(spec, Mapping) else spec:
            _check_registered(value)
    named = isinstance(spec, str) and (":" in spec or spec == "table")
    if named or _is_table(spec) or (isinstance(spec, Mapping) and "file" in spec):
        raise InputError(
            f"the topology's own routing may only use registered names, not {shown(spec)}; "
            "give it as the run's `routing` instead"
        )


def _takes_a_pair(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind_partial(None, None, None)
    except TypeError:
        return False
    return True
