"""Quantities with units, converted once at the edge to bytes, bytes per second and picoseconds."""

import math
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import ROUND_HALF_UP, Decimal
from functools import lru_cache
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import NDArray

from netgraph.errors import InputError, LimitError, check_count, shown
from netgraph.limits import MAX_BYTES, MAX_TIME_PS, past_the_clock

Tensor: TypeAlias = dict[str, Any]  # a size given as {"shape": [8, 4096], "bits": 16}
# A number in plain units (bytes, seconds or bytes per second), text with its unit such as "400 Gb/s", or a tensor.
Quantity: TypeAlias = int | float | str | Tensor
Converter: TypeAlias = Callable[[Any, str], float]  # such as `to_bytes`: takes a value, and its name for messages

PS_PER_NS = 1000
PS_PER_S = 10**12

_QUANTITY = re.compile(r"([-+]?(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*([^\d.,]*)")
_DATA = re.compile(r"(?:([kmgtp])(i?))?(b|bits?|bytes?)", re.IGNORECASE)
_PER_SECOND = re.compile(r"(.+?)\s*(/\s*s(?:ec(?:ond)?)?|ps)", re.IGNORECASE)
_FLOPS = re.compile(r"((?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?)\s*(?:([kmgtpe]?)flop(?:s|/s|s/s)?)?")
_SECONDS = {
    name: Decimal(seconds)
    for seconds, names in {
        "1e-15": "fs",
        "1e-12": "ps picosecond",
        "1e-9": "ns nsec nanosecond",
        "1e-6": "us μs usec microsecond",  # casefold turns the micro sign into this mu
        "1e-3": "ms msec millisecond",
        "1": "s sec second",
        "60": "min minute",
        "3600": "h hour",
        "86400": "day",
        "31557600": "year",
    }.items()
    for name in names.split()
}
_TRUE, _FALSE = ("true", "yes", "y", "on", "1"), ("false", "no", "n", "off", "0")
# By the end of a setting's name: the range of likely bare numbers, their unit, and one that is often meant instead.
_PLAUSIBLE = {
    **dict.fromkeys(("bandwidth", "max_rate"), (1e6, math.inf, "bytes a second", "GB/s")),
    **dict.fromkeys(("latency", "delay", "overhead", "gap"), (0, 0.1, "s", "us")),
    **dict.fromkeys(("duration", "at"), (0, 100, "s", "us")),
    **dict.fromkeys(("every", "mtbf", "mttr", "until"), (0, 100, "s", "ms")),
    "reroute_after": (0, 0.1, "s", "ms"),
    "flops": (1e6, math.inf, "FLOP/s", "TFLOP/s"),
}


class AmbiguousUnitError(InputError):
    """A unit such as `gb` that could mean bits or bytes. `reason` is the message without the value."""

    def __init__(self, reason: str, subject: str = "") -> None:
        super().__init__(f"{subject} {reason}".lstrip())
        self.reason = reason


def _data_unit(unit: str, surely_bits: bool = False) -> Decimal | None:
    """The bytes in a unit such as MB, GiB or Gb. This and the next two give None for an unknown unit."""
    match = _DATA.fullmatch(unit)
    if not match:
        return None
    prefix, binary, word = match.groups("")
    if word == "b" and prefix.islower() and not surely_bits:
        stem = prefix.upper() + binary.lower()
        raise AmbiguousUnitError(f"could mean bits or bytes; write {stem}B for bytes or {stem}b for bits")
    power = " kmgtp".index(prefix.lower() or " ")
    bits = word == "b" or word.lower().startswith("bit")
    return Decimal((1024 if binary else 1000) ** power) / (8 if bits else 1)


def _rate_unit(unit: str) -> Decimal | None:
    match = _PER_SECOND.fullmatch(unit)
    if match and match[2] == "PS":
        raise AmbiguousUnitError("could mean bits or bytes; write GB/s for bytes or Gb/s for bits")
    return _data_unit(match[1], surely_bits=match[2] == "ps") if match else None


def _time_unit(unit: str) -> Decimal | None:
    unit = unit.casefold()
    if len(unit) > 3:  # a word, which may be in the plural
        unit = unit.removesuffix("s")
    return _SECONDS.get(unit)


@lru_cache(maxsize=4096)
def _parse(text: str, unit_of: Callable[[str], Decimal | None]) -> Decimal | None:
    match = _QUANTITY.fullmatch(text.strip()) if len(text) < 100 else None
    if not match:
        return None
    scale = unit_of(match[2]) if match[2] else Decimal(1)
    return None if scale is None else Decimal(match[1].replace("_", "")) * scale


def _amount(value: object, name: str, unit_of: Callable[[str], Decimal | None], example: str) -> Decimal:
    """The exact value in plain units of a number, or of text with a unit that `unit_of` knows."""
    amount = None
    if isinstance(value, str):
        try:
            amount = _parse(value, unit_of)
        except AmbiguousUnitError as error:
            raise AmbiguousUnitError(error.reason, f"{name} {shown(value)}") from None
    elif isinstance(value, numbers.Integral):
        amount = None if isinstance(value, bool) else Decimal(int(value))
    elif isinstance(value, numbers.Real | Decimal):
        amount = Decimal(repr(float(value)))
    if amount is None:
        raise InputError(f"cannot read {name} {shown(value)}; write {example}")
    if not amount.is_finite() or amount < 0:
        raise InputError(f"{name} must be finite and not negative, not {shown(value)}")
    return amount


def _tensor_bytes(tensor: Mapping[str, Any], name: str) -> int:
    if set(tensor) != {"shape", "bits"} or not isinstance(tensor["shape"], list | tuple):
        raise InputError(f"{name} as a tensor looks like {{shape: [8, 4096], bits: 16}}, not {shown(tensor)}")
    elements = math.prod(check_count(f"each axis of {name}", axis, 0) for axis in tensor["shape"])
    return -(-elements * check_count(f"the bits of {name}", tensor["bits"]) // 8)


def to_bytes(value: object, name: str = "size") -> int:
    """Whole bytes. `0.1 GiB` is rounded; a bare 1.5 has more likely lost its unit, and is refused."""
    if isinstance(value, Mapping):
        value = _tensor_bytes(value, name)
    amount = _amount(value, name, _data_unit, "a number of bytes, or text such as '64 MB' or '1 GiB'")
    whole = int(amount.to_integral_value(ROUND_HALF_UP))
    has_prefix = isinstance(value, str) and re.search("[kmgtp]i?b", value, re.IGNORECASE)
    if not has_prefix and abs(amount - whole) > amount * Decimal("1e-14"):
        raise InputError(f"{name} {shown(value)} is not a whole number of bytes; round it, or give its unit")
    if whole > MAX_BYTES:
        raise LimitError(f"{name} {shown(value)} is past the limit of 2^63 - 1 bytes")
    return whole


def to_rate(value: object, name: str = "bandwidth") -> float:
    """Bytes per second, above 0."""
    rate = float(_amount(value, name, _rate_unit, "bytes per second, or text such as '100 GB/s' or '400 Gb/s'"))
    if not 0 < rate < math.inf:
        raise InputError(f"{name} must be finite and above 0, not {shown(value)}")
    return rate


def _any_time(value: object, name: str) -> Decimal:
    return _amount(value, name, _time_unit, "a number of seconds, or text such as '2 us' or '500 ns'")


def to_long_seconds(value: object, name: str) -> float:
    """Seconds that may be past the clock's range, such as a mean time between failures."""
    return float(_any_time(value, name))


def _time(value: object, name: str) -> Decimal:
    seconds = _any_time(value, name)
    if seconds * PS_PER_S > MAX_TIME_PS:
        raise past_the_clock(f"{name} {shown(value)}")
    return seconds


def to_seconds(value: object, name: str = "time") -> float:
    """Seconds, 0 or more and within the clock's range."""
    return float(_time(value, name))


def to_ps(value: object, name: str = "time") -> int:
    """Clock ticks: whole picoseconds, rounded to the nearest."""
    return int((_time(value, name) * PS_PER_S).to_integral_value(ROUND_HALF_UP))


def implausible(name: str, value: object) -> str | None:
    """A note if the setting called `name` is a bare number that has more likely lost its unit."""
    for ending, (low, high, unit, likelier) in _PLAUSIBLE.items():
        if f"_{name}".endswith(f"_{ending}") and not isinstance(value, bool):
            number = parse_number(value)
            if 0 < number < low or number >= high:
                return (
                    f"`{name}` is the bare number {number:g}, which means {number:g} {unit}. "
                    f"If you meant another unit, write it, as in '{number:g} {likelier}'."
                )
    return None


def to_bool(value: object, name: str) -> bool:
    """True or false as a file may spell it: also yes or no, y or n, on or off, and 1 or 0, in any case."""
    word = str(value).strip().lower()
    if word not in _TRUE + _FALSE:
        raise InputError(f"{name} must be true or false, not {shown(value)}")
    return word in _TRUE


def parse_number(value: Any) -> float:
    """A number, or text such as `0.3` or `30%`. Anything else gives NaN, which fails the caller's check of range."""
    try:
        if isinstance(value, str) and value.rstrip().endswith("%"):
            return float(value.rstrip().removesuffix("%")) / 100
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def to_weight(value: object, name: str) -> float:
    """A relative weight: a number or a percentage, 0 or more."""
    weight = parse_number(value)
    if not 0 <= weight < math.inf:
        raise InputError(f"{name} must be a plain number, finite and not negative, not {shown(value)}")
    return weight


def to_fraction(value: object, name: str) -> float:
    """A number above 0 and at most 1."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) <= 1:
        raise InputError(f"{name} must be a number above 0 and at most 1, not {shown(value)}")
    return float(value)


def to_factor(value: object, name: str) -> float:
    """The share of its bandwidth that a link keeps: a number or a percentage from 0 to 1."""
    factor = math.nan if isinstance(value, bool) else parse_number(value)
    if not 0 <= factor <= 1:
        raise InputError(f"{name} must be from 0 (dead) to 1 (full bandwidth), as in 0.5 or '50%', not {shown(value)}")
    return factor


def to_flops(value: object, name: str) -> float:
    """FLOP/s, from a number or text such as `312 TFLOP/s`."""
    match = _FLOPS.fullmatch(str(value).strip().lower())
    rate = float(match[1]) * 1000 ** " kmgtpe".index(match[2] or " ") if match else math.nan
    if not 0 < rate < math.inf:
        raise InputError(f"{name} must be FLOP/s above 0, such as 312e12 or '312 TFLOP/s', not {shown(value)}")
    return rate


def to_ratio(value: object) -> float:
    """An oversubscription, written 3 or "3:1"."""
    try:
        down, _, up = str(value).partition(":")
        ratio = float(down) / float(up or 1)
    except (ValueError, ZeroDivisionError):
        ratio = math.nan
    if not 1 <= ratio < math.inf:
        raise InputError(f'oversubscription must be a ratio of at least 1, such as 3 or "3:1", not {shown(value)}')
    return ratio


def is_many(value: Any) -> bool:
    """Whether an argument holds a value per op: a list, a range, or an array of any library."""
    return isinstance(value, list | range) or (hasattr(value, "__array__") and np.ndim(value) > 0)


def is_sequence(value: object) -> TypeGuard[Sequence[Any]]:
    """As `is_many`, but a tuple counts too. Where nodes are expected it must not, as a tuple may be one label."""
    return is_many(value) or isinstance(value, tuple)


def to_array(convert: Converter, values: Any, name: str) -> NDArray[Any]:
    """One of the conversions above on one value or many, with no Python loop over plain numbers."""
    dtype = np.int64 if convert in (to_bytes, to_ps) else np.float64
    if not is_sequence(values):
        return np.array(convert(values, name), dtype)
    typed = hasattr(values, "__array__") or set(map(type, values)) in ({int}, {float})
    array = np.asarray(values) if typed else np.fromiter(values, object)
    if array.ndim != 1:
        raise InputError(f"{name} must be one value or a flat array, not an array of shape {array.shape}")
    if array.dtype.kind not in "iuf" or not len(array):
        return np.array([convert(value, name) for value in array.tolist()], dtype)
    # Each conversion accepts one range of values, so it is enough to check the extremes. A NaN shows in both.
    convert(array.min(), name)
    convert(array.max(), name)
    if convert is to_ps:
        return array.astype(dtype) * PS_PER_S if array.dtype.kind != "f" else nearest(array.astype(float) * 1e12)
    if convert is to_bytes and array.dtype.kind == "f":
        least_whole = np.argmax(np.abs(array - np.rint(array)) / np.maximum(array, 1))
        convert(array[least_whole], name)
        array = np.rint(array)
    return array.astype(dtype, copy=False)


def nearest(ps: NDArray[Any]) -> NDArray[np.int64]:
    """Round picoseconds as the engines do: to the nearest, halves up."""
    return np.floor(ps + 0.5).astype(np.int64)


def _scaled(value: float, units: list[str]) -> str:
    """A value to four digits, in the most suitable of `units`, each of which is 1000 times the one before."""
    for unit in units:
        if abs(value) < 999.95 or unit == units[-1]:
            break
        value /= 1000
    return f"{value:.4g} {unit}" if abs(value) < 9999 else f"{value:,.0f} {unit}"


def format_ns(ns: float) -> str:
    return _scaled(ns, ["ns", "us", "ms", "s"])


def format_bytes(size: float) -> str:
    return _scaled(size, ["B", "kB", "MB", "GB", "TB", "PB"])


def format_rate(rate: float) -> str:
    return format_bytes(rate) + "/s"


def format_flops(rate: float) -> str:
    return format_rate(rate).replace("B/s", "FLOP/s")
