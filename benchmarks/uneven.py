"""`fair` where every finish changes many rates: flows of different sizes that share links."""

from collections.abc import Iterator
from time import process_time

import numpy as np

import netgraph as ng
from benchmarks.harness import Figure

TOLERANCE = 0.01
MEAN_SIZE, BANDWIDTH = 10**6, 100e9


def _star(hosts: int) -> ng.Workload:
    return ng.Workload(ng.topologies.star(hosts, bandwidth=BANDWIDTH))


def _sizes(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1, 2 * MEAN_SIZE, count)


def all_to_all(ranks: int, is_even: bool = False) -> ng.Workload:
    work, (src, dst) = _star(ranks), np.nonzero(~np.eye(ranks, dtype=bool))
    work.send(src, dst, MEAN_SIZE if is_even else _sizes(len(src)))
    return work


def into_one_link(flows: int) -> ng.Workload:
    work = _star(65)
    work.send(np.arange(flows) % 64, 64, _sizes(flows))
    return work


def overloaded(flows: int) -> ng.Workload:
    """Poisson arrivals that offer every link 1.5 times its bandwidth."""
    work, rng = _star(64), np.random.default_rng(1)
    span = flows * MEAN_SIZE / (64 * BANDWIDTH * 1.5)
    work.send(*rng.integers(0, 64, (2, flows)), _sizes(flows), at=np.sort(rng.uniform(0, span, flows)))
    return work


def _simulate(work: ng.Workload, tolerance: float) -> ng.Result:
    return ng.simulate(work, sharing={"kind": "fair", "tolerance": tolerance}, engine="compiled")


def _seconds(work: ng.Workload, tolerance: float) -> float:
    """Of CPU, to route and simulate: the best of three."""
    times = []
    for _ in range(3):
        began = process_time()
        _simulate(work, tolerance)
        times.append(process_time() - began)
    return min(times)


def _ratio(name: str, seconds: float, baseline: float, at_most: float) -> Figure:
    return Figure(name, seconds / baseline, "x", at_most=at_most, detail=f"{seconds:.3g} s against {baseline:.3g} s")


def _errors(name: str, work: ng.Workload) -> Iterator[Figure]:
    near, exact = _simulate(work, TOLERANCE), _simulate(work, 0)
    yield Figure(f"{name}: error in the makespan", 100 * (near.makespan / exact.makespan - 1), "%", at_most=1)
    means = [(run.flows["finish_ns"].to_numpy() - run.flows["ready_ns"].to_numpy()).mean() for run in (near, exact)]
    yield Figure(f"{name}: error in the mean flow time", 100 * (means[0] / means[1] - 1), "%", at_most=1)


def figures() -> Iterator[Figure]:
    seconds = _seconds(all_to_all(1024), TOLERANCE), _seconds(all_to_all(1024, is_even=True), 0)
    yield _ratio("All-to-all on 1,024 ranks: uneven with the tolerance, over even", *seconds, 30)
    yield from _errors("The same on 192 ranks", all_to_all(192))
    for name, make, flows, tolerance in (
        ("Into one link, exact", into_one_link, 16_000, 0),
        ("Past saturation, with the tolerance", overloaded, 10_000, TOLERANCE),
    ):
        seconds = _seconds(make(10 * flows), tolerance), _seconds(make(flows), tolerance)
        yield _ratio(f"{name}: {10 * flows:,} flows over {flows:,}", *seconds, 15)
    yield from _errors("Past saturation, 10,000 flows", overloaded(10_000))
