"""Single runs of a scenario's traffic: at zero load, and at a load after a warm-up."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import networkx as nx
import numpy as np

from netgraph.analysis.compare.flow_times import mean_and_p99, transfers_of
from netgraph.arrays import Array, distinct_pairs
from netgraph.engine.models import SharingModel
from netgraph.engine.simulate import simulate_on_fabric
from netgraph.errors import InputError
from netgraph.ops.columns import NONE, TRANSFER, WAIT
from netgraph.ops.service import SERVICE
from netgraph.ops.workload import Workload
from netgraph.registry import ParameterError, call, check_options, parameters
from netgraph.routing.channel_load import AnalyticStrategy, ChannelLoads
from netgraph.routing.strategy import Demand, Strategy
from netgraph.routing.terminals import injection_links, loopback_paths
from netgraph.scenario import Scenario
from netgraph.scenario.running import as_list, seeded
from netgraph.text import counted
from netgraph.trace.result import general_notes_of
from netgraph.units import PS_PER_NS, PS_PER_S, Quantity, to_ps
from netgraph.workloads import traffic
from netgraph.workloads.traffic.arrivals import arrivals, offered
from netgraph.workloads.traffic.patterns import Pairs, pattern_of
from netgraph.workloads.traffic.sizes import Sizes, sizes_of

_MOST_PAIRS = 2**20  # for which channel loads are worked out
_ZERO_LOAD_FLOWS = 2**14
_SIZE_SAMPLES = 2**18

_EVENTS_NOTE = (
    "Every run has the fabric's `events`, timed from the start of its warm-up, so the figures depend on `warmup` and "
    "`window`. The zero-load run has them too, but `load_bound` ignores them."
)

# The default window. At 500 times the zero-load latency, an overload of about 2% triples the mean latency.
_WINDOW, _LEAST_WINDOW = 500, 12  # in zero-load latencies
_FEWEST_FLOWS, _MOST_FLOWS, _FLOWS_A_SENDER = 20_000, 100_000, 100


class Traffic(NamedTuple):
    """A traffic step on one graph, with its load left open."""

    work: Workload  # without ops; each run fills a copy
    pairs: Pairs
    sizes: Sizes
    clock: Quantity | None
    link_bandwidth: float  # the bytes per second of a load of 1

    @property
    def highest_load(self) -> float:
        """On a clock, a rank starts at most one flow at each tick."""
        return math.inf if self.clock is None else self.sizes.mean * PS_PER_S / to_ps(self.clock) / self.link_bandwidth

    def bytes_per_ns(self, load: float) -> float:
        """What all the senders offer together."""
        return load * self.link_bandwidth / 1e9 * float(self.pairs.weights.sum())


class Phases(NamedTuple):
    """Nanoseconds. Flows arrive during all three parts, and those of the window are measured."""

    warmup: float
    window: float
    drain: float


def traffic_in(scenario: Scenario, graph: nx.Graph) -> Traffic:
    """The scenario's first traffic step that has a `load`, or else its first."""
    with scenario.setting("topology"):
        work = Workload(graph)
    with scenario.setting("endpoints") as endpoints:
        if endpoints not in (None, False):
            raise InputError("a curve measures the fabric alone, so it cannot have `endpoints`")
    with scenario.setting("workload") as workload:
        steps = as_list(workload)
        found = [step for step in steps if isinstance(step, Mapping) and step.get("kind") in ("traffic", traffic)]
        if not found:
            raise InputError("a curve needs a traffic step, such as {kind: traffic, pattern: uniform, size: 64 B}")
    step = max(found, key=lambda step: "load" in step)
    with scenario.at(step):
        given = {key: value for key, value in step.items() if key not in ("kind", "name", "at", "after", *SERVICE)}
        options = seeded(scenario, traffic, check_options(traffic, given, 1), found.index(step))
        if options.get("exact"):
            raise ParameterError("`exact` is for a burst, so it cannot go with a curve's loads", "exact")
        # The step itself, for no time, so that it refuses any bad option.
        call(traffic, options | {"load": 1e-9, "flows": None, "duration": 0}, Workload(graph))
        own = {key: value for key, value in options.items() if key in parameters(pattern_of, 3)}
        pairs = pattern_of(work, np.random.default_rng(options["seed"]), False, **own)[2]
        sizes = sizes_of("1 MB" if options.get("size") is None else options["size"])
    if len(steps) > 1:
        name, others = step.get("name", f"number {steps.index(step)}"), counted(len(steps) - 1, "other step")
        work.annotations.note(f"The curve is of the traffic step {name} alone, without the scenario's {others}.")
    return Traffic(work, pairs, sizes, options.get("clock"), offered(work.fabric, 1)["rate"])


def _weighted_pairs(pairs: Pairs, most: int, rng: np.random.Generator) -> tuple[Array, Array, Array, bool]:
    """Sources, destinations and rates, and whether that is every pair. Of more than `most`, it is a sample."""
    src, dst, weights = pairs.src, pairs.dst, pairs.weights
    if pairs.odds is None and len(src) <= most:
        return src, dst, weights, True
    if pairs.odds is not None and len(src) * len(dst) <= most:
        return np.repeat(src, len(dst)), np.tile(dst, len(src)), np.outer(weights, pairs.odds).ravel(), True
    drawn = rng.choice(len(src), most, p=weights / weights.sum())
    dst = dst[drawn] if pairs.odds is None else rng.choice(dst, most, p=pairs.odds)
    return src[drawn], dst, np.full(most, weights.sum() / most), False


def channel_load_bound(offer: Traffic, strategy: Strategy) -> float | None:
    """The load that fills the busiest resource, if it is known exactly and is the same for another seed."""
    one, other = (_utilization(offer, strategy, seed) for seed in (0, 1))
    if one is None or other is None or not one.any() or not np.allclose(one, other):
        return None
    return 1 / float(one.max())


def _utilization(offer: Traffic, strategy: Strategy, seed: int) -> Array | None:
    """By resource, the share of its capacity that a load of 1 needs. None if that can only be estimated."""
    src, dst, rates, whole = _weighted_pairs(offer.pairs, _MOST_PAIRS, np.random.default_rng(0))
    if not whole or not strategy.oblivious or (strategy.per_flow and not isinstance(strategy, AnalyticStrategy)):
        return None
    fabric = offer.work.fabric
    loads, routed = ChannelLoads(fabric), src != dst
    loops = ~routed & offer.pairs.loopback & (injection_links(fabric)[src] >= 0)
    if strategy.routes_loopbacks:
        routed |= loops
    elif loops.any():
        loads.add_paths(loopback_paths(fabric, src[loops]), rates[loops])
    if routed.any():
        src, dst, pair = distinct_pairs(src[routed], dst[routed])
        loads.spread(strategy, Demand.of_pairs(src, dst, np.bincount(pair, rates[routed]), seed))
    return loads.resources / fabric.capacity * offer.link_bandwidth if loads.exact else None


def _overhead(sizes: Sizes, model: SharingModel) -> float:
    """The bytes on a link for each byte of payload, with packets' headers or their padding to whole flits."""
    size = sizes.draw(np.random.default_rng(0), _SIZE_SAMPLES)
    if model.router:
        return float(model.router.flit * model.router.flits(size).sum() / size.sum())
    if model.transport.mtu is not None:
        return float(np.average(model.transport.packet_columns(size, np.ones(len(size)))["overhead"], weights=size))
    return 1.0


def at_zero_load(offer: Traffic, strategy: Strategy, model: SharingModel, engine: str, seed: int) -> dict[str, Any]:
    """Send flows between every pair, one at a time. Gives their mean latency, and what the search starts from."""
    rng, work = np.random.default_rng(seed), offer.work.copy()
    src, dst, rates, _ = _weighted_pairs(offer.pairs, 4 * _ZERO_LOAD_FLOWS, rng)
    src, dst, rates = (np.tile(column, -(-_ZERO_LOAD_FLOWS // len(src))) for column in (src, dst, rates))
    sizes = offer.sizes.draw(rng, len(src))
    sizes = np.rint(sizes * (offer.sizes.mean / (np.average(sizes, weights=rates) or 1)))  # their mean made exact
    # A pause after each flow lets the last of its channels come free.
    pause = round(min(8 * offer.sizes.mean / offer.link_bandwidth, 1) * PS_PER_S)
    in_turn: dict[str, Any] = {
        "kind": (TRANSFER, WAIT),
        "src": (src, NONE),
        "dst": (dst, NONE),
        "amount": (sizes, pause),
    }
    ops = {name: np.stack(np.broadcast_arrays(*both), axis=-1) for name, both in in_turn.items()}
    previous = np.arange(2 * len(src)).reshape(-1, 2) - 1
    work.append(previous.shape, previous, loopback=offer.pairs.loopback, **ops)
    result = simulate_on_fabric(work, strategy, model.spec, engine, seed)
    flows, summary = transfers_of(result), result.summary()
    if not (crossing := flows.hops > 0).any() or not summary["resource_bound_ns"]:
        raise InputError("no flow of the traffic crosses a link")
    bound, fabric, overhead = channel_load_bound(offer, strategy), work.fabric, _overhead(offer.sizes, model)
    can_send = np.bincount(fabric.link_src, fabric.bandwidth * fabric.lanes, len(fabric.labels))[offer.pairs.src].sum()
    crossing_share = rates[crossing].sum() / rates.sum()
    sampled_bound = summary["bytes"] / summary["resource_bound_ns"] / offer.bytes_per_ns(1)
    return {
        "zero_load_ns": float(np.average((flows.finish_ns - flows.ready_ns)[crossing], weights=rates[crossing])),
        "engine": summary["engine"],
        "load_bound": None if bound is None else bound / overhead,
        "guess": bound / overhead if bound else sampled_bound,
        "injection_limit": float(can_send / 1e9 / crossing_share / offer.bytes_per_ns(1)),
        "notes": [general_notes_of(result).get(note, note) for note in summary["notes"]],
    }


def phases_for(offer: Traffic, load: float, zero_load_ns: float, warmup: float | None, window: float | None) -> Phases:
    """By default the window is long beside the latency, and has enough flows for a steady mean but not too many."""
    if window is None:
        gap = offer.sizes.mean / offer.bytes_per_ns(load)  # between flows
        fewest = max(_FEWEST_FLOWS, _FLOWS_A_SENDER * float(offer.pairs.weights.sum()))
        window = max(min(_WINDOW * zero_load_ns, _MOST_FLOWS * gap), fewest * gap, _LEAST_WINDOW * zero_load_ns)
    return Phases(window / 3 if warmup is None else warmup, window, max(window / 3, 4 * zero_load_ns))


def at_load(
    offer: Traffic, strategy: Strategy, model: SharingModel, engine: str, seed: int, load: float, phases: Phases
) -> dict[str, Any]:
    """The latency of the flows that are created in the window, and the load that is delivered in it."""
    work, duration = offer.work.copy(), round(sum(phases) * PS_PER_NS) / PS_PER_S
    rng = np.random.default_rng([seed, 1])  # apart from the routing's draws, which start from `seed` alone
    with work.step("traffic"):
        arrivals(work, offer.pairs, offer.sizes, load * offer.link_bandwidth, 1, duration, offer.clock, rng)
    result = simulate_on_fabric(work, strategy, model.spec, engine, seed)
    flows, begin, end = transfers_of(result), phases.warmup, phases.warmup + phases.window
    measured = (flows.ready_ns >= begin) & (flows.ready_ns < end) & (flows.hops > 0)
    if not measured.any():
        raise InputError("no flow was created in the `window`; make it longer")
    summary = result.summary()
    notes = [general_notes_of(result).get(note, note) for note in summary["notes"]]
    return mean_and_p99((flows.finish_ns - flows.ready_ns)[measured]) | {
        "accepted": flows.delivered(begin, end, model.shares_bandwidth) / phases.window / offer.bytes_per_ns(1),
        "flows": int(measured.sum()),
        "notes": [*notes, _EVENTS_NOTE] if summary.get("events") else notes,
    }
