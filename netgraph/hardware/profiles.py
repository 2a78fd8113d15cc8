"""The constants of the `nccl` algorithm: those fitted to published runs, and a user's own profile."""

import json
import math
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from netgraph.errors import InputError, check_choice, check_count, context, shown
from netgraph.files import PathLike, read_text, resolve
from netgraph.hardware.gpus import GPUS, TRANSPORTS, check_name, check_nvls
from netgraph.units import to_rate

FORMAT, VERSION = "netgraph-profile", 1
MAX_PROFILE_BYTES = 2**20
FITTED = Path(__file__).with_name("nccl_constants.json")
_FIRST_RELEASE = FITTED.with_name("nccl_constants_1.0.json")  # never to be changed
_MAY_BE_ZERO = ("extra_hop", "tree_stall", "nvls_peer_overhead", "pat_efficiency")  # which leaves that part out

# Constants by where they hold: everywhere ("shared" and "deepep"), on one generation of GPU, or over one transport.
Table: TypeAlias = dict[str, dict[str, float]]


class Constants(NamedTuple):
    """Times are seconds, on top of the links' own latency. docs/validation/collectives.md describes each."""

    nvlink_efficiency: float
    channel_bandwidth: float
    nvls_efficiency: float
    network_hop: float
    network_efficiency: float
    network_fill: float
    launch: float
    ll_hop: float
    ll128_hop: float
    simple_hop: float
    nvls_hop: float
    proxy_hop: float
    peer_overhead: float
    ll_efficiency: float
    chain_efficiency: float
    tree_efficiency: float
    nvls_tree_efficiency: float
    exchange_efficiency: float
    ring_stall: float
    ring_overlap: float
    ring_fill: float
    switch_fill: float
    fill_limit: float
    extra_hop: float
    local_peer_overhead: float
    nvls_peer_overhead: float
    tree_stall: float
    pat_efficiency: float
    deepep_launch: float
    deepep_efficiency: float


def is_share(name: str) -> bool:
    """Whether a constant lies between 0 and 1."""
    return name.endswith(("efficiency", "stall", "overlap"))


@cache
def fitted_table() -> Table:
    return json.loads(FITTED.read_text())


@cache
def _first_release_table() -> Table:
    """Today's table supplies only what the first release could not run, such as Slingshot."""
    return fitted_table() | json.loads(_FIRST_RELEASE.read_text())


def _applicable(table: Table, gpu: str, transport: str) -> dict[str, float]:
    scopes = ("shared", "deepep", GPUS[gpu].generation, transport)
    return {name: value for scope in scopes for name, value in table.get(scope, {}).items()}


def constants_for(gpu: str, transport: str, table: Table | None = None) -> Constants:
    unused = {"nvls_efficiency": 1.0, "extra_hop": 0.0}  # which some generations lack
    return Constants(**unused | _applicable(table or fitted_table(), gpu, transport))


def calibrated_constants(gpu: str, transport: str, own: Mapping[str, Any]) -> Constants:
    """A profile's constants. The first release saved only those that it fitted, so the rest are that release's."""
    return constants_for(gpu, transport, _first_release_table())._replace(**check_constants(own))


_MACHINE: dict[str, Callable[[Any], Any]] = {
    "gpu": lambda value: check_name("gpu", value, GPUS),
    "transport": lambda value: check_name("transport", value, TRANSPORTS),
    "nics_per_node": lambda value: check_count("nics_per_node", value),
    "nic_bandwidth": lambda value: to_rate(value, "nic_bandwidth"),
    "nvls": check_nvls,
}


class Profile(NamedTuple):
    machine: dict[str, Any]  # parameters of gpu_like under which the constants were fitted
    constants: dict[str, float]
    published: Table  # the package's constants at the time, on top of which these were fitted

    def constants_over(self, transport: str) -> dict[str, float]:
        return _applicable(self.published, self.machine["gpu"], transport) | self.constants


def read_profile(path: PathLike) -> Profile:
    text = read_text(path, MAX_PROFILE_BYTES)
    with context(str(resolve(path))):
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"not a profile, which is JSON written by `netgraph calibrate`: {error}") from None
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise InputError("not a profile; `netgraph calibrate` writes one")
        if str(document.get("version")) != str(VERSION):
            raise InputError(
                f"the profile has version {shown(document.get('version'))}, and this netgraph reads version "
                f"{VERSION}; upgrade netgraph, or calibrate again"
            )
        machine, constants = document.get("machine"), document.get("constants")
        if not isinstance(machine, dict) or "gpu" not in machine or not isinstance(constants, dict):
            raise InputError("a profile needs `machine`, with a `gpu`, and `constants`")
        machine = {key: _MACHINE[check_choice("key of `machine`", key, _MACHINE)](machine[key]) for key in machine}
        published = document.get("published", {})
        if not isinstance(published, dict) or not all(isinstance(row, dict) for row in published.values()):
            raise InputError("`published` must hold tables of constants, as `netgraph calibrate` wrote it")
        published = {scope: check_constants(row) for scope, row in published.items()}
        return Profile(machine, check_constants(constants), published)


def check_constants(constants: Mapping[str, Any]) -> dict[str, float]:
    for name, value in constants.items():
        check_choice("constant", name, Constants._fields)
        is_number = type(value) in (int, float) and (0 < value < math.inf or (value == 0 and name in _MAY_BE_ZERO))
        if not is_number or (is_share(name) and value > 1):
            most = " and at most 1" if is_share(name) else ""
            raise InputError(f"{name} must be a number above 0{most}, not {shown(value)}")
    return dict(constants)
