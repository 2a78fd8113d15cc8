"""Routing at scale: hashing on large clusters, searching large grids, and the size that the linear program reaches."""

from collections.abc import Iterator
from time import perf_counter, process_time
from typing import Any

import networkx as nx
import numpy as np

import netgraph as ng
from benchmarks.harness import RELEASE, ROOT, Figure, isolated, release_tree

GPUS = 16_384
GRIDS = {
    "100 x 100 mesh": lambda: ng.topologies.mesh((100, 100)),
    "100 x 100 torus": lambda: ng.topologies.torus((100, 100)),
    "22 x 22 x 22 mesh": lambda: ng.topologies.mesh((22, 22, 22)),
    "100 x 100 grid from networkx": lambda: nx.Graph(
        (*edge, {"bandwidth": 1e9}) for edge in nx.grid_2d_graph(100, 100).edges
    ),
    "100 x 100 mesh with 2% of nodes dead": lambda: ng.topologies.with_faults(
        ng.topologies.mesh((100, 100)), dead_nodes=0.02, drop_cut_off=True
    ),
}


def route_cluster(fabric: str, rounds: int) -> dict[str, float]:
    """A million random flows or, with `rounds`, rings inside each server and a tenth as much along the rails."""
    began = perf_counter()
    work, gpu = ng.Workload(ng.topologies.gpu_like(GPUS // 8, 8, fabric=fabric)), np.arange(GPUS)
    if not rounds:
        work.send(*np.random.default_rng(0).integers(0, GPUS, (2, 1_000_000)), "1 MB")
    for number in range(rounds):
        work.send(gpu, gpu // 8 * 8 + (gpu + 1) % 8 if number % 10 else (gpu + 1024) % GPUS, "1 MB")
    built = perf_counter() - began
    return {"build": built, "route": ng.simulate(work, "ecmp", "ideal").seconds["route"], "flows": len(work)}


def solve(kind: str, side: int, pattern: str) -> float:
    from netgraph.routing.policies.optimal import program_for  # the release, which imports this file, has it elsewhere

    work = ng.Workload(getattr(ng.topologies, kind)((side, side)))
    ng.workloads.traffic(work, pattern, exact=pattern == "uniform")
    began = perf_counter()
    program_for(work.fabric, work).solve()
    return perf_counter() - began


def _cpu_seconds(work: ng.Workload, routing: Any) -> float:
    """Of a whole `simulate`, with the compiled engine already started."""
    warm_up = ng.Workload(ng.topologies.ring(2))
    warm_up.send(0, [1, 1], 1)
    ng.simulate(warm_up, engine="compiled")
    began = process_time()
    ng.simulate(work, routing, engine="compiled")
    return process_time() - began


def permute(grid: str, routing: str | None) -> float:
    work = ng.Workload(GRIDS[grid]())
    ng.workloads.traffic(work, "permutation")
    return _cpu_seconds(work, routing)


def call_shortest(pattern: str, runs: int) -> list[float]:
    """Seconds under a user's policy that calls `shortest`, and under `shortest` itself."""
    work = ng.Workload(ng.topologies.mesh((32, 32)))
    ng.workloads.traffic(work, pattern, exact=pattern == "uniform")
    policies = lambda graph, src, dst: ng.routing.shortest()(graph, src, dst), "shortest"
    return [min(_cpu_seconds(work, policy) for _ in range(runs)) for policy in policies]


def _grid_figures() -> Iterator[Figure]:
    with release_tree() as release:
        for grid in GRIDS:
            for routing in (None,) if "dead" in grid else ("shortest", "ecmp"):
                now, then = (isolated(permute, grid, routing, root=root).value for root in (ROOT, release))
                name = f"A permutation on a {grid}, " + (f"`{routing}`" if routing else "its own routing")
                target, detail = 8 if grid.startswith("100 x 100 mesh") else None, f"{now:.2f} s against {then:.1f} s"
                yield Figure(name, then / now, f"x as fast as {RELEASE}", at_least=target, detail=detail)
    for name, pattern, runs in (("a permutation", "permutation", 5), ("all-to-all", "uniform", 1)):
        called, direct = isolated(call_shortest, pattern, runs).value
        name, detail = f"A policy that calls `shortest`, 32 x 32, {name}", f"{called:.3g} s against {direct:.3g} s"
        yield Figure(name, called / direct, "x the direct call", at_most=3, detail=detail)


def figures() -> Iterator[Figure]:
    yield from _grid_figures()
    for fabric in ("fat_tree", "rail"):
        run, name = isolated(route_cluster, fabric, 0), f"`ecmp`, a million random flows on 16,384 GPUs, `{fabric}`"
        detail = f"building takes {run.value['build']:.1f} s more"
        yield Figure(f"{name}: routing", run.value["route"], "s", at_most=10, detail=detail)
        yield Figure(f"{name}: peak memory of the whole run", run.peak_bytes / 1e9, "GB", at_most=2)
    run = isolated(route_cluster, "rail", 1000).value
    name = "`ecmp`, 16 million flows over few pairs, a tenth of them multipath"
    yield Figure(name, run["route"] / run["flows"] * 1e9, "ns per flow")
    for case in (("mesh", 8, "uniform"), ("torus", 16, "permutation")):
        yield Figure("`optimal` on a {1} x {1} {0}, {2} traffic".format(*case), isolated(solve, *case).value, "s")
