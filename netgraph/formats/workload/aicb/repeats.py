"""Finding what repeats in a sequence, so that one repeat can stand for several."""

from collections.abc import Hashable, Sequence

import numpy as np

_LONGEST_PERIOD = 2048


def folded(items: Sequence[Hashable], most: int) -> list[tuple[int, int]]:
    """The (index, times) of the items to keep. Each stands for `times` equal ones, and for at most `most`."""
    if most <= 1:
        return [(index, 1) for index in range(len(items))]
    kept: list[tuple[int, int]] = []
    at = 0
    for start, period, repeats in _repeats(items):
        kept += [(index, 1) for index in range(at, start)]
        copies = -(-repeats // most)
        inner = folded(items[start : start + period], most // repeats)
        for copy in range(copies):
            times = len(range(copy, repeats, copies))  # the repeats are dealt out to the copies in turn
            kept += [(start + index, times * inner_times) for index, inner_times in inner]
        at = start + period * repeats
    return kept + [(index, 1) for index in range(at, len(items))]


def _repeats(items: Sequence[Hashable]) -> list[tuple[int, int, int]]:
    """The (start, period, repeats) of stretches that repeat, in order. Of overlapping ones, the one that saves most."""
    numbers: dict[Hashable, int] = {}
    codes = np.array([numbers.setdefault(item, len(numbers)) for item in items])
    found = []
    for period in range(1, min(len(codes) // 2, _LONGEST_PERIOD) + 1):
        same = np.concatenate([[False], codes[period:] == codes[:-period], [False]])
        starts, ends = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2).T
        for run in np.flatnonzero(ends - starts >= period):
            found.append((int(starts[run]), period, int(ends[run] - starts[run]) // period + 1))
    taken, chosen = np.zeros(len(codes), bool), []
    for start, period, repeats in sorted(found, key=lambda run: run[1] * (1 - run[2])):
        if not taken[start : start + period * repeats].any():
            taken[start : start + period * repeats] = True
            chosen.append((start, period, repeats))
    return sorted(chosen)


def longest_stretch(items: Sequence[Hashable], repeats: int) -> tuple[int, int] | None:
    """The (start, period) of the longest stretch that is one block `repeats` times over."""
    fitting = [(start, period * (count // repeats)) for start, period, count in _repeats(items) if count % repeats == 0]
    return max(fitting, key=lambda run: run[1], default=None)
