"""The graph-level attributes that netgraph gives a meaning to, each declared once.

Other keys of `graph.graph` are the user's own. A file keeps them, and a join does not.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from netgraph.hardware.gpus import GPUS


class GraphAttribute(NamedTuple):
    """A key of `graph.graph`. Other tools use the same words, so a file's value counts only if it is valid.

    An attribute with no validator is kept as it is, and a wrong value is an error where it is used.
    """

    meaning: str
    is_valid: Callable[[Any], bool] = lambda value: True
    needs: str | None = None  # an earlier attribute, without which this one means nothing
    survives_join: bool = False  # whether a join has it when all its parts agree on it
    survives_file: bool = True  # false if it could name code; then a file keeps only a built-in choice


def _list_of(kind: type) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list | tuple) and all(isinstance(item, kind) for item in value)


def _is_list_of_pairs(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(_list_of(str)(pair) and len(pair) == 2 for pair in value)


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_rate(value: Any) -> bool:
    return isinstance(value, int | float) and value > 0


def _is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(map(_is_count, value))


def _is_plane(value: Any) -> bool:
    return _is_shape(value) and len(value) == 2


def _is_gpu(value: Any) -> bool:
    return isinstance(value, str) and value.upper() in GPUS


def _is_sharing(value: Any) -> bool:
    """A name, or `{kind: name, ...}` of plain values. Only the engine knows which names there are."""
    options = value if isinstance(value, Mapping) else {"kind": value}
    is_plain = all(isinstance(option, str | int | float | None) for option in options.values())
    return is_plain and isinstance(options.get("kind"), str)


def _is_astra_system(value: Any) -> bool:
    return isinstance(value, dict) and all(_is_astra_setting(*item) for item in value.items())


def _is_astra_setting(key: str, value: Any) -> bool:
    if key.startswith(("all_", "reduce_")):  # a collective's algorithm for each dimension
        return _list_of(str)(value) and len(value) > 0
    return isinstance(value, int if key in ("splits", "active") else int | float) and 0 <= value < math.inf


GRAPH_ATTRIBUTES = {
    "name": GraphAttribute("what summaries call the topology"),
    "notes": GraphAttribute("what every result tells the user", _list_of(str)),
    "routing": GraphAttribute("the default routing policy", survives_file=False),
    "algorithm": GraphAttribute("the default collective algorithm", survives_file=False),
    "sharing": GraphAttribute("the default sharing model", _is_sharing, survives_join=True),
    "cut_off": GraphAttribute("the ranks that faults have cut off from the rest", _list_of(object)),
    "dead_links": GraphAttribute("the two ends of each link that faults have removed", _is_list_of_pairs),
    "reroute_after": GraphAttribute("the seconds until routing sees a link die or return"),
    "events_until": GraphAttribute("the seconds up to which failures were drawn", _is_rate),
    "shape": GraphAttribute("the ranks along each axis", _is_shape),
    "wrap": GraphAttribute("whether each axis wraps round, even if its wrap links are dead", _list_of(int)),
    "blocks": GraphAttribute("the kind of block along each axis of a product"),
    "tiles": GraphAttribute("the tiles of a wafer's die along x and y", _is_plane),
    "dies": GraphAttribute("the dies of a wafer along x and y", _is_plane, needs="tiles"),
    "oversubscription": GraphAttribute("a leaf's bandwidth down over its bandwidth up"),
    "fabric": GraphAttribute("the kind of network between a cluster's servers"),
    "gpus_per_node": GraphAttribute("the GPUs in each server", _is_count, survives_join=True),
    "gpu": GraphAttribute("the model of GPU", _is_gpu, survives_join=True),
    "nic_bandwidth": GraphAttribute("the bytes per second of one NIC", _is_rate, survives_join=True),
    "planes": GraphAttribute("the networks that each NIC is split over", _is_count, survives_join=True),
    "transport": GraphAttribute("the protocol between servers, for `nccl`", survives_join=True),
    "nvls": GraphAttribute("whether `nccl` may reduce in the NVSwitch", survives_join=True),
    "nccl_by_default": GraphAttribute("false if a `gpu` does not make jobs use `nccl`", survives_join=True),
    "nccl_constants": GraphAttribute("the constants of `nccl` from a profile", survives_join=True),
    "astra_system": GraphAttribute("ASTRA-sim's system settings", _is_astra_system, needs="shape"),
}


def without_invalid(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes, less the declared ones whose values are not of our meaning."""
    kept = dict(attributes)
    for key, declared in GRAPH_ATTRIBUTES.items():
        if key in kept and (not declared.is_valid(kept[key]) or (declared.needs and declared.needs not in kept)):
            del kept[key]
    return kept
