"""The search for the saturation load: bracket it, halve the bracket, and interpolate.

It sees each load's *slowdown*, which is its mean latency over that at zero load.
"""

import math
from collections.abc import Mapping

SATURATED = 3.0  # the slowdown that defines saturation
PRECISION = 1.03  # the most that the bracket's ends may differ by
PAST_BOUND = 1.1  # times the channel-load bound: a load at which queues surely grow without end
MOST_LOADS = 11  # with the run at zero load, a dozen runs

# The loads to try until one is saturated: as multiples of the channel-load bound, and of a guess at it. An adaptive
# policy keeps to its first choice at zero load, so the guess may be far too low.
_UP_FROM_BOUND = (0.5, 0.75, PAST_BOUND, 2.2, 13, 78)
_UP_FROM_GUESS = (0.7, 1.5, 4, 24, 144)
_SHAPE = (0.8, 0.5, 0.92, 1.15, 0.2, 0.65)  # the loads that show a curve's shape, over saturation, by importance


def bracket(slowdowns: Mapping[float, float]) -> tuple[float, float]:
    """The least saturated load, or infinity, and before it the greatest load below that, or 0."""
    high = min((load for load, slowdown in slowdowns.items() if slowdown >= SATURATED), default=math.inf)
    return max((load for load in slowdowns if load < high), default=0.0), high


def rising_loads(bound: float | None, guess: float, most: float) -> list[float]:
    """The search comes from below, since overloaded runs are the slowest."""
    loads = [bound * step for step in _UP_FROM_BOUND] if bound else [guess * step for step in _UP_FROM_GUESS]
    return [min(load, most) for load in loads]


def next_load(slowdowns: Mapping[float, float], accepted: Mapping[float, float], rising: list[float]) -> float | None:
    """The load to try next, or None at the end."""
    low, high = bracket(slowdowns)
    if high == math.inf:
        return next((load for load in rising if load > low), None)
    if not low:  # what an overloaded fabric accepts is near its saturation load
        return None if high < rising[0] / 10_000 else max(min(high / 2, 0.7 * accepted[high]), high / 32)
    return math.sqrt(low * high) if high > PRECISION * low else None


def saturation(slowdowns: Mapping[float, float]) -> float | None:
    """Interpolated in 1 / latency, which falls nearly in a line as the load grows. None if no load is saturated."""
    low, high = bracket(slowdowns)
    if high == math.inf:
        return None
    before, after = 1 / slowdowns.get(low, 1.0), 1 / slowdowns[high]
    return low + (high - low) * (before - 1 / SATURATED) / (before - after)


def loads_for_shape(measured: list[float], knee: float, most: float) -> list[float]:
    """Further loads that fill the gaps in a curve which turns up at `knee`, as far as `MOST_LOADS` allows."""
    wanted = [min(share * knee, most) for share in _SHAPE]
    missing = [load for load in wanted if all(abs(load - other) > 0.07 * knee for other in measured)]
    return missing[: max(MOST_LOADS - len(measured), 0)]
