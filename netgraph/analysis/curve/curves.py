"""A curve for each topology, sharing model and policy."""

import math
import sys
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from statistics import median
from time import monotonic
from typing import Any, NamedTuple
from uuid import UUID, uuid4

import pyarrow as pa

from netgraph.aliases import OneOrMany, RoutingSpec, SharingSpec
from netgraph.analysis.compare import alternatives
from netgraph.analysis.compare.alternatives import Topologies, many
from netgraph.analysis.compare.comparison import MAX_SEEDS
from netgraph.analysis.compare.workers import Job, Workers
from netgraph.analysis.curve import search as searching
from netgraph.analysis.curve.measuring import Traffic, at_load, at_zero_load, phases_for, traffic_in
from netgraph.analysis.curve.table import as_table
from netgraph.engine.models import SharingModel, sharing_model
from netgraph.engine.simulate import ENGINES
from netgraph.errors import InputError, NetgraphError, check_choice, check_count, check_flag
from netgraph.ops.workload import Workload
from netgraph.routing.strategy import Strategy
from netgraph.scenario import Scenario, ScenarioLike, build_graph, load_scenario
from netgraph.scenario.running import seed_of
from netgraph.topologies.fabric import Fabric
from netgraph.units import PS_PER_NS, Quantity, to_ps
from netgraph.workloads.traffic.arrivals import offered

Figures = dict[str, Any]  # of one run
# Yields the jobs that it needs next, and is sent their results.
Rounds = Generator[list[Job], list[Figures], None]

_PATIENCE = 20  # seconds
_ADVICE = (
    "this curve may take minutes, because under `fair` every finish near saturation changes many rates. Fewer `seeds` "
    "or a shorter `window` is quicker. Past saturation, so is `sharing: {kind: fair, tolerance: 0.01}`."
)

# In each process, by curve: the fabric and the policy that its runs share, with the routes that they have found.
_prepared: dict[UUID, tuple[Traffic, Strategy]] = {}


def curve(
    scenario: ScenarioLike,
    routing: OneOrMany[RoutingSpec] = None,
    sharing: OneOrMany[SharingSpec] = None,
    *,
    topologies: Topologies = None,
    loads: OneOrMany[Quantity] | None = None,
    search: bool = True,
    warmup: Quantity | None = None,
    window: Quantity | None = None,
    seeds: int = 3,
    seed: int | None = None,
    engine: str | None = None,
    workers: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> pa.Table:
    """Measure latency and accepted throughput against offered load, and find the saturation load.

    That is the load at which mean latency is three times that at zero load. Latency runs from a flow's creation to
    its last byte's arrival, for the flows created in a window that follows a warm-up.

    Parameters
    ----------
    scenario : str, path or mapping
        The curve uses its first `traffic` step that has a `load`, or else its first, and sets that step's `load`,
        `flows` and `duration`. Other steps are left out. The `topology` may be a graph.
    routing, sharing : list, optional
        Policies and sharing models, as for `compare`. By default the scenario's, else the topology's.
    topologies : list or mapping, optional
        Fabrics in place of the scenario's, as for `compare`.
    loads : list, optional
        The loads of the curve's points: fractions of a link's bandwidth, or rates. By default those that the search
        tries, and a few more that show the curve's shape.
    search : bool
        False leaves the saturation load out, and runs only the `loads`.
    warmup, window : float or str, optional
        Seconds, or text with a unit. By default the window is 500 zero-load latencies. It is lengthened to hold
        20,000 flows (and 100 for each rank) or shortened to hold 100,000, but is never under 12 latencies. The
        warm-up is by default a third of the window. Flows keep arriving for another third after the window.
    seeds : int
        How many times each load runs, with different arrivals and paths. A random topology, fault or permutation
        stays the same. Figures are medians, with their least and greatest beside them.
    seed : int, optional
        The first of those seeds; by default the scenario's, else 0.
    engine : str, optional
        `auto`, `simpy` or `compiled`; by default the scenario's, else `auto`.
    workers : int, optional
        The most processes to use. By default one for each core, once the work has taken two seconds.
    progress : function, optional
        Called after each run, with the number that have finished and about how many there will be.

    Returns
    -------
    pyarrow.Table
        A row for each curve, with `routing`, `zero_load_ns`, `saturation`, `load_bound` and a list of `points`;
        docs/guides/comparing.md lists the columns. A policy that fails or deadlocks has the reason in `error`.

    Notes
    -----
    The zero-load latency is the mean over flows that run one at a time, between every pair of the pattern or between
    65,536 drawn pairs.

    The search brackets the saturation load to 3%, in at most a dozen runs for each seed, and interpolates in 1 /
    latency. Queues take time to grow, so a short window puts saturation too high, even above the bound. With the
    default window it is capped at the bound.

    The bound is the load that fills the busiest resource. It is null for a policy that adapts or whose paths can only
    be sampled, and for uniform traffic among more than 1,024 ranks. It counts packets' headers and their padding to
    whole flits, from a sample if sizes vary.

    Accepted throughput is what arrives during the window. Under `fair`, a flow's bytes count evenly over its life.

    A policy that fails or deadlocks keeps the points that it has, and the other policies go on.

    References
    ----------
    W. J. Dally and B. Towles, Principles and Practices of Interconnection Networks, chapters 23 and 24.

    Examples
    --------
    Each link is an M/D/1 queue, whose mean latency is 1 + load / (2 - 2 load) times a flow's own: three times at 0.8.

    >>> step = {"kind": "traffic", "pattern": "neighbour", "size": "1 kB"}
    >>> scenario = {"topology": {"kind": "ring", "n": 4, "bandwidth": "1 GB/s"}, "workload": [step]}
    >>> (row,) = ng.curve(scenario, "xy", "hop", seeds=1, workers=1).to_pylist()
    >>> row["zero_load_ns"], round(row["saturation"], 1), row["load_bound"]
    (1000.0, 0.8, 1.0)
    """
    if isinstance(scenario, Workload):
        raise InputError(
            "a curve builds its traffic again at each load, so it needs a scenario and not a Workload, "
            "such as {'topology': graph, 'workload': [{'kind': 'traffic', 'size': '64 B'}]}"
        )
    scenario = load_scenario(scenario)
    if not check_flag("search", search) and loads is None:
        raise InputError("without the search for saturation, a curve needs `loads`")
    first = check_count("seed", seed_of(scenario) if seed is None else seed, 0)
    method = _Method(
        range(first, first + check_count("seeds", seeds, most=MAX_SEEDS)),
        check_choice("engine", engine or scenario.values.get("engine") or "auto", ENGINES),
        None if warmup is None else to_ps(warmup, "warmup") / PS_PER_NS,
        None if window is None else to_ps(window, "window") / PS_PER_NS,
        search,
    )
    if method.window == 0:
        raise InputError("`window` must be longer than 0")
    curves = _curves(scenario, routing, sharing, topologies, loads, method)
    most_jobs = sum(len(method.seeds) * max(len(one.loads), 1) for one in curves)
    try:
        with closing(Workers(None if workers is None else check_count("workers", workers), most_jobs)) as pool:
            _measure(curves, pool, progress)
    finally:
        for one in curves:
            _prepared.pop(one.key, None)
    rows = [one.row() for one in curves]
    return as_table(rows, [*alternatives.unlike_topologies(rows), *alternatives.attributed(rows, {})])


class _Method(NamedTuple):
    seeds: range
    engine: str
    warmup: float | None  # nanoseconds
    window: float | None
    search: bool


@dataclass
class _Curve:
    """One policy on one fabric under one model, and what its runs have found so far."""

    names: Figures  # the columns that say what it is
    offer: Traffic
    policy: Callable[[], Strategy]  # called where the run is, since a policy from a file does not pickle
    model: SharingModel
    method: _Method
    loads: list[float]  # that the user gave
    zero: Figures = field(default_factory=dict)
    runs: dict[float, list[Figures]] = field(default_factory=dict)  # by load and seed
    error: str | None = None
    key: UUID = field(default_factory=uuid4)

    @property
    def expected_runs(self) -> int:
        return 1 + len(self.method.seeds) * (len(self.loads) + (searching.MOST_LOADS if self.method.search else 0))

    def rounds(self) -> Rounds:
        (zero,) = yield [self._job(at_zero_load, self.method.seeds[0])]
        if "error" in zero:
            self.error = zero["error"]
            return
        self.zero, most = zero, self.offer.highest_load
        rising = searching.rising_loads(zero["load_bound"], zero["guess"], min(most, 1.5 * zero["injection_limit"]))
        yield from self._run(self.loads)
        while self.method.search and self.model.contends and not self.error and not self._is_past_bound():
            load = searching.next_load(self._slowdowns(), self._medians("accepted"), rising)
            if load is None:
                break
            yield from self._run([load])
        if not self.loads and not self.error:
            knee = searching.saturation(self._slowdowns()) or min(zero["guess"], most)
            yield from self._run(searching.loads_for_shape(list(self.runs), knee, most))

    def _run(self, loads: list[float]) -> Rounds:
        seeds, _, warmup, window, _ = self.method
        phases = {load: phases_for(self.offer, load, self.zero["zero_load_ns"], warmup, window) for load in loads}
        results = iter((yield [self._job(at_load, seed, *timed) for timed in phases.items() for seed in seeds]))
        for load in phases:
            runs = [next(results) for _ in seeds]
            if errors := [run["error"] for run in runs if "error" in run]:
                self.error = self.error or f"at a load of {load:.3g}: {errors[0]}"
            else:
                self.runs[load] = runs

    def _job(self, measure: Callable[..., Figures], *arguments: Any) -> Job:
        """Once the run at zero load has started an engine, it is the quicker for the others too."""
        engine = self.zero.get("engine", self.method.engine)
        return partial(_attempt, measure, self.key, self.offer, self.policy, self.model.spec, engine, *arguments)

    def _medians(self, key: str) -> dict[float, float]:
        return {load: median(run[key] for run in runs) for load, runs in self.runs.items()}

    def _slowdowns(self, seed: int | None = None) -> dict[float, float]:
        """By load, the mean latency over that at zero load: of the nth seed, or the median."""
        means = self._medians("mean_flow_ns")
        if seed is not None:
            means = {load: runs[seed]["mean_flow_ns"] for load, runs in self.runs.items()}
        return {load: mean / self.zero["zero_load_ns"] for load, mean in means.items()}

    def _is_past_bound(self) -> bool:
        """Whether a load past the bound is unsaturated. With the default window, no higher load alters the answer."""
        bound, unsaturated = self.zero.get("load_bound"), searching.bracket(self._slowdowns())[0]
        return bool(bound and self.method.window is None and unsaturated >= searching.PAST_BOUND * bound)

    def row(self) -> Figures:
        notes = [*self.offer.work.annotations.notes, *self.zero.get("notes", [])]
        notes += [note for runs in self.runs.values() for run in runs for note in run["notes"]]
        found = self._saturation(notes)
        return (
            self.names
            | found
            | {
                "zero_load_ns": self.zero.get("zero_load_ns"),
                "load_bound": self.zero.get("load_bound"),
                "link_bandwidth": self.offer.link_bandwidth,
                "seeds": len(self.method.seeds),
                "runs": 1 + len(self.runs),
                "points": [self._point(load) for load in sorted(self.runs) if load in self.loads or not self.loads],
                "error": self.error,
                "notes": list(filter(None, dict.fromkeys(notes))),
            }
        )

    def _saturation(self, notes: list[str]) -> Figures:
        keys = ("saturation", "saturation_min", "saturation_max")
        if self.method.search and self.model.contends and self._is_past_bound():
            notes.append(
                "Queues grow too slowly to triple the latency within the window, so `saturation` is the channel-load "
                "bound, past which they grow without end. A longer `window` shows that in the points."
            )
            return dict.fromkeys(keys, self.zero["load_bound"])
        low, high = searching.bracket(self._slowdowns())
        load = searching.saturation(self._slowdowns())
        if load is None or not self.method.search or high > searching.PRECISION * low:
            if self.method.search and not self.error:
                notes.append(self._why_no_saturation(low, high))
            return dict.fromkeys(keys)
        by_seed = [searching.saturation(self._slowdowns(seed)) for seed in range(len(self.method.seeds))]
        found = [
            load,
            min(one or load for one in (load, *by_seed)),
            max(one or max(self.runs) for one in (load, *by_seed)),
        ]
        bound = self.zero["load_bound"] or math.inf
        if self.method.window is None:  # which stands for an endless one
            found = [min(one, bound) for one in found]
        if found[0] > 1.1 * min(bound, self._medians("accepted")[low]):
            notes.append(
                "The fabric accepts less than the saturation load, so that is too high; lengthen the `window`."
            )
        return dict(zip(keys, found, strict=True))

    def _why_no_saturation(self, low: float, high: float) -> str:
        if not self.model.contends:
            return f"Under `{self.model.name}` flows do not contend, so no load saturates the fabric."
        if high == math.inf:
            return f"Mean latency stays under three times that at zero load up to {low:.3g}, the highest load tried."
        return f"Mean latency is over three times that at zero load even at {high:.3g}, the lowest load tried."

    def _point(self, load: float) -> Figures:
        runs = self.runs[load]
        means = [run["mean_flow_ns"] for run in runs]
        point = {key: median(run[key] for run in runs) for key in ("accepted", "mean_flow_ns", "p99_flow_ns")}
        spread = {"mean_flow_min_ns": min(means), "mean_flow_max_ns": max(means)}
        return {"load": load} | point | spread | {"flows": min(run["flows"] for run in runs)}


def _attempt(
    measure: Callable[..., Figures],
    key: UUID,
    offer: Traffic,
    policy: Callable[[], Strategy],
    sharing: SharingSpec,
    *rest: Any,
) -> Figures:
    """A run's figures, or its error, so that the other curves go on."""
    if key not in _prepared:
        _prepared[key] = offer._replace(work=offer.work.on(offer.work.graph)), policy()
    (offer, strategy), model = _prepared[key], sharing_model(sharing)
    try:
        return measure(offer, strategy, model, *rest)
    except NetgraphError as error:
        return {"error": str(error)}


def _curves(
    scenario: Scenario, routing: Any, sharing: Any, topologies: Topologies, loads: Any, method: _Method
) -> list[_Curve]:
    named = alternatives.named_policies(many("routing", routing), scenario)
    with scenario.setting("sharing") as own:
        models = alternatives.named_models(many("sharing", own) if sharing is None else [])
    models = models or alternatives.named_models(many("sharing", sharing))
    if topologies is None:
        graph = build_graph(scenario)
        graphs = {getattr(graph, "name", "") or "graph": graph}
    else:
        graphs = alternatives.named_graphs(topologies, scenario)
    resolve = alternatives.resolve_beside if named else alternatives.resolve_in
    curves = []
    for topology, graph in graphs.items():
        with alternatives.about_topology(topology, topologies):
            offer, fabric = traffic_in(scenario, graph), Fabric(graph)
            shares = _shares(loads, fabric, offer)
            policies = named or alternatives.own_policy(scenario, fabric, may_not_suit=topologies is not None)
            own_models = models or alternatives.named_models([sharing_model(None, graph)])
        structure = alternatives.structure(fabric, with_bisection=topologies is not None)
        for (model_name, model), (name, policy) in product(own_models.items(), policies.items()):
            spec = graph.graph.get("routing") or "shortest" if policy.spec is None else policy.spec
            where = Scenario({}, scenario.folder.absolute())
            names = {"topology": topology, "sharing": model_name, "routing": name} | structure
            curves.append(_Curve(names, offer, partial(resolve, where, spec), model, method, shares))
    return curves


def _shares(loads: Any, fabric: Fabric, offer: Traffic) -> list[float]:
    """The user's loads, as fractions of a link."""
    given = many("loads", loads.tolist() if hasattr(loads, "tolist") else loads)
    shares = sorted({offered(fabric, load)["load"] for load in given})
    if shares and shares[-1] > offer.highest_load * (1 + 1e-9):
        raise InputError(f"a load of {shares[-1]:g} is past {offer.highest_load:g}, a flow at each tick of the `clock`")
    return shares


def _measure(curves: Sequence[_Curve], pool: Workers, progress: Callable[[int, int], None] | None) -> None:
    """Take the curves through their rounds side by side, so that there are jobs for every core."""
    waiting = [(rounds, next(rounds)) for rounds in map(_Curve.rounds, curves)]
    done, total = 0, sum(one.expected_runs for one in curves)
    is_exact_fair = any(one.model.shares_bandwidth and not one.model.tolerance for one in curves)
    advise_at = monotonic() + _PATIENCE if is_exact_fair else math.inf
    while waiting:
        results = []
        for result in pool.run([job for _, jobs in waiting for job in jobs]):
            results.append(result)
            done += 1
            if monotonic() > advise_at and done < total / 2:
                advise_at = math.inf
                print(f"netgraph: {_ADVICE}", file=sys.stderr)
            if progress:
                progress(done, max(total, done + 1))
        answered, waiting = waiting, []
        for rounds, jobs in answered:
            own, results = results[: len(jobs)], results[len(jobs) :]
            with suppress(StopIteration):
                waiting.append((rounds, rounds.send(own)))
    if progress:
        progress(done, done)
