"""Large runs, writing, and start-up."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import numpy as np

import netgraph as ng
from benchmarks.engines import ours, run_once
from benchmarks.harness import Figure, command, isolated, netgraph

SMALL = "{topology: {kind: torus, shape: [4, 4], latency: 1 us}, workload: [{kind: all_reduce, size: 1 GiB}]}"


def route_large_mesh() -> float:
    began = perf_counter()
    work = ng.Workload(ng.topologies.mesh((256, 256)))
    work.send(*np.random.default_rng(0).integers(0, 256 * 256, (2, 1_000_000)), "1 MB")
    return perf_counter() - began + ng.simulate(work, sharing="ideal").seconds["route"]


def figures() -> Iterator[Figure]:
    small, large = (ours("ring_all_reduce", nodes, "reserve", True) for nodes in (1024, 4096))
    yield Figure("W1, ring of 4096 (33.5 million flows), traced: peak memory", large.peak_bytes / 1e9, "GB", at_most=4)
    costs = [run.value["seconds"] / run.value["flows"] * 1e9 for run in (small, large)]
    detail = f"{costs[1]:.0f} ns against {costs[0]:.0f} ns"
    yield Figure("W1, cost per flow on 4096 over 1024", costs[1] / costs[0], "x", at_most=1.5, detail=detail)
    for nodes, run in ((1024, small.value), (4096, large.value)):
        detail = f"{run['write']:.2f} s against {run['simulate']:.2f} s"
        name = f"W1, ring of {nodes}: writing over simulating"
        yield Figure(name, run["write"] / run["simulate"], "x", at_most=2, detail=detail)
    yield Figure("256 x 256 mesh: build, and route a million flows", isolated(route_large_mesh).value, "s", at_most=10)
    yield Figure("Loading the compiled engine", small.value["start_up"], "s")
    with tempfile.TemporaryDirectory() as folder:
        scenario = Path(folder, "small.yaml")
        scenario.write_text(SMALL)
        imports = min(
            command([sys.executable, "-c", "import networkx, simpy, numpy, pyarrow"]).seconds for _ in range(5)
        )
        whole = min(netgraph("run", scenario, "-o", Path(folder, "trace")).seconds for _ in range(5))
        detail = f"{whole:.2f} s against {imports:.2f} s"
        yield Figure(
            "480 flows as a whole process, over the bare imports", whole - imports, "s", at_most=0.7, detail=detail
        )
        for sharing in ("reserve", "fair"):
            cold = isolated(run_once, "ring_all_reduce", 4, sharing, False, NUMBA_CACHE_DIR=f"{folder}/{sharing}")
            yield Figure(f"First compile, `{sharing}`", cold.value["start_up"], "s", at_most=20)
