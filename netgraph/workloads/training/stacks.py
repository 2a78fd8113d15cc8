"""How near a software stack comes to a GPU's peak rates. docs/validation/training.md describes each constant."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from netgraph.aliases import AsGiven
from netgraph.arrays import Array
from netgraph.errors import InputError, check_choice, context, shown
from netgraph.hardware.gpus import GPUS, check_name
from netgraph.units import to_fraction, to_seconds, to_weight

StackSpec: TypeAlias = AsGiven[str | Mapping[str, Any] | None]
# The constants of a typical stack under "typical", and factors on them under each generation of GPU and each stack.
Table: TypeAlias = dict[str, dict[str, float]]

FITTED = Path(__file__).with_name("stack_constants.json")
ASSUMED_GPU = "H100"
STACKS = (
    "typical",
    "nemo",
    "megatron",
    "megatron-2021",
    "torchtitan",
    "torchtitan-eager",
    "composer",
    "maxtext",
    "aa-scaling",
)
_UNMEASURED_GPUS = ("H20", "B300", "GB300")


class Stack(NamedTuple):
    efficiency: float  # shares of the peak rates
    fp8_efficiency: float
    attention_efficiency: float  # on the scores that the causal mask keeps
    hbm_efficiency: float
    launch: float = 0  # the host's seconds for a kernel
    routing_launches: float = 0  # the further kernels with which a layer sorts tokens by expert
    ramp: float = 0  # a product takes as long as if its inner size were greater by this
    overlap_cost: float = 0  # bytes of memory traffic that compute loses for each byte sent beside it
    spread: float = 0  # the standard deviation of speed among GPUs
    scale: float = 1  # on all compute time; a measured step sets it

    def slowdown(self, ranks: ArrayLike) -> Array:
        """A job keeps the pace of its slowest GPU, which is about sqrt(2 ln ranks) deviations from the mean."""
        return self.scale * (1 + self.spread * np.sqrt(2 * np.log(ranks)))

    def with_launches(self, device: Array, kernels: ArrayLike, routings: ArrayLike) -> Array:
        """The seconds of kernels that would take `device` seconds if the host were always ahead.

        It gains on long kernels and falls behind on short ones, so the result is between the sum and the greater.
        """
        launches = np.add(kernels, np.multiply(routings, self.routing_launches))
        return np.hypot(device, self.scale * self.launch * launches)


class Default(float):
    """A default that can be told from the same number given on purpose."""


# Where there is no stack. They were fitted to Megatron-LM on A100s.
EFFICIENCY, HBM_EFFICIENCY = Default(0.77), Default(0.66)


@cache
def fitted() -> dict[str, Any]:
    """The `constants`, as a `Table`, and their mean `errors` on runs that were left out of the fit."""
    return json.loads(FITTED.read_text("utf-8"))


def constants_for(gpu: str, name: str, table: Table | None = None) -> Stack:
    table = table or fitted()["constants"]
    # The H20 has too few tensor cores to be limited by its power, as the rest of its generation are.
    generation = "A100" if gpu == "H20" else GPUS[gpu].generation
    values = dict(table["typical"])
    for factors in (table[generation], {} if name == "typical" else table[name]):
        values |= {key: values[key] * factor for key, factor in factors.items()}
        if "fp8_efficiency" not in factors:
            values["fp8_efficiency"] *= factors.get("efficiency", 1)
    return Stack(**{key: min(value, 1) if key.endswith("efficiency") else value for key, value in values.items()})


class Choice(NamedTuple):
    """The stack of a job."""

    name: str | None
    constants: Stack
    expected_error: float | None  # None where no published run says


def choose_stack(spec: StackSpec, gpu: str | None, efficiency: float, hbm_efficiency: float, experts: bool) -> Choice:
    own: dict[str, Any] = dict(spec) if isinstance(spec, Mapping) else {"kind": spec}
    kind = own.pop("kind", None)
    with context("stack"):
        changes = {key: _constant(check_choice("constant", key, Stack._fields), value) for key, value in own.items()}
    share, hbm_share = to_fraction(efficiency, "efficiency"), to_fraction(hbm_efficiency, "hbm_efficiency")
    # One efficiency for all arithmetic, in which attention counts its masked half.
    arithmetic = {"efficiency": share, "fp8_efficiency": share, "attention_efficiency": share / 2}
    if kind is None and (gpu is None or not isinstance(efficiency, Default)):
        return Choice(None, Stack(**arithmetic | {"hbm_efficiency": hbm_share} | changes), None)
    name = check_name("stack", "typical" if kind is None else kind, STACKS)
    if not isinstance(efficiency, Default):
        changes = arithmetic | {"ramp": 0} | changes
    if not isinstance(hbm_efficiency, Default):
        changes = {"hbm_efficiency": hbm_share} | changes
    error = None
    if not changes and gpu is not None and gpu not in _UNMEASURED_GPUS:
        error = fitted()["errors"]["typical" if name == "typical" else "named"]["experts" if experts else "dense"]
    return Choice(name, constants_for(gpu or ASSUMED_GPU, name)._replace(**changes), error)


def _constant(name: str, value: object) -> float:
    if name.endswith("efficiency"):
        return to_fraction(value, name)
    number = to_seconds(value, name) if name == "launch" else to_weight(value, name)
    if name == "scale" and not number:
        raise InputError(f"scale must be above 0, not {shown(value)}")
    return number
