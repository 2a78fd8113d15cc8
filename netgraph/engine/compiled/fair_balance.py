"""The parts of a `balanced` transfer while links change: the twin of `Fair._rescale`, which gives the rules."""

from netgraph.engine.compiled.engine import amount, hops_of, route_of
from netgraph.engine.compiled.fair_state import NOW, FairState
from netgraph.engine.compiled.jit import helper, inline, unsigned
from netgraph.engine.compiled.state import APPLIED, State


@inline
def parts_of(fair: FairState, row: int) -> range:
    first = end = unsigned(fair.parts[row].first)
    while end < len(fair.parts) and fair.parts[end].first == first:
        end += 1
    return range(first, end)


@helper
def rescale(state: State, fair: FairState, row: int) -> None:
    """Set a part's `scale`, and begin or end its stall."""
    part, first = fair.parts[row], fair.parts[fair.parts[row].first]
    if first.applied != state.counters[APPLIED]:
        weighted = total = 0.0
        for other in parts_of(fair, row):
            if amount(state.ops, other):
                weighted += fair.services[other].weight * _path_factor(state, fair, other)
                total += fair.services[other].weight
        first.mean_factor, first.applied = weighted / total, state.counters[APPLIED]
    factor, is_stalled = _path_factor(state, fair, row), first.mean_factor == 0
    state.changes.stalled[row] -= (int(is_stalled) - int(part.is_stalled)) * fair.counts[NOW]
    part.scale, part.is_stalled = factor / first.mean_factor if factor else 1.0, is_stalled


@helper
def _path_factor(state: State, fair: FairState, row: int) -> float:
    least = 1.0
    for hop in hops_of(state.net, route_of(state, row)):
        least = min(least, state.changes.live_factor[state.net.hops[hop]] / fair.lasting_factor[state.net.hops[hop]])
    return least
