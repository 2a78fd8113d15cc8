"""The sharing models in SimPy. They are the definition, which the compiled engine must match."""

from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np

from netgraph.aliases import SharingSpec
from netgraph.engine.models import fair, hop, ideal, reserve, wormhole  # noqa: F401  (they register themselves)
from netgraph.engine.models.base import SHARING_MODELS, SharingModel
from netgraph.errors import InputError, LimitError, listed
from netgraph.limits import MAX_PRIORITIES
from netgraph.registry import ParameterError, check_options, name_of, parameters

__all__ = ["COMPARED_BY_DEFAULT", "SHARING_MODELS", "SharingModel", "check_events", "check_service", "sharing_model"]

COMPARED_BY_DEFAULT = ("reserve", "fair")


def check_events(sharing: SharingModel) -> None:
    """Refuse links that change during a run, if the model would ignore that."""
    if sharing.router:
        able = [other for other, make in SHARING_MODELS.entries.items() if not make().router]
        raise InputError(
            f"links change during this run, which sharing {sharing.name} cannot honour; use {listed(able)}"
        )


def check_service(sharing: SharingModel, weight: Any, priority: Any) -> None:
    """Refuse transfers' weights and priorities that the model would ignore."""
    for name, is_given in (("weight", np.any(weight != 1)), ("priority", np.any(priority != 0))):
        if is_given and not sharing.shares_bandwidth:
            able = [other for other, make in SHARING_MODELS.entries.items() if make().shares_bandwidth]
            raise InputError(
                f"a transfer has a `{name}`, which sharing {sharing.name} cannot honour; use {listed(able)}"
            )
    if np.ndim(priority) and np.any(priority) and (count := len(np.unique(priority))) > MAX_PRIORITIES:
        raise LimitError(f"the transfers have {count:,} different priorities, past the limit of {MAX_PRIORITIES}")


def sharing_model(spec: SharingSpec | SharingModel, graph: nx.Graph | None = None) -> SharingModel:
    """The model for a name or `{kind: name, ...}`. For None it is the one that the graph names, else `reserve`."""
    if isinstance(spec, SharingModel):
        return spec
    if spec is None and graph is not None:
        spec = graph.graph.get("sharing")
    function, options = SHARING_MODELS.parse("reserve" if spec is None else spec)
    for key in options:
        able = [name for name, other in SHARING_MODELS.entries.items() if key in parameters(other)]
        if able and name_of(function) not in able:
            raise ParameterError(f"sharing {name_of(function)} has no option `{key}`; use {listed(able)}", key)
    options = check_options(function, options, 0)
    return replace(function(**options), name=name_of(function), options=options)
