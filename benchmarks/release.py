"""This tree's cost over that of the last release, taken from git. The two take turns, and the best run counts."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import engines, scale, training
from benchmarks.harness import RELEASE, ROOT, Figure, isolated, netgraph, release_tree

RUNS = 10
SLOWER_BY = 1.1

# Takes the root of a tree, and gives seconds or bytes by name.
Measure = Callable[[Path], dict[str, float]]


def _simulate(workload: str, size: int, sharing: str, write: bool, root: Path) -> dict[str, float]:
    run = isolated(engines.run_once, workload, size, sharing, write, root=root)
    figures = {"time": run.value["seconds"], "peak memory": run.peak_bytes}
    return figures | {"writing": run.value["write"], "start-up": run.value["start_up"]} if write else figures


def _route_large_mesh(root: Path) -> dict[str, float]:
    return {"time": isolated(scale.route_large_mesh, root=root).value}


def _small_run(root: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "small.yaml").write_text(scale.SMALL)
        return {"time": netgraph("run", Path(folder, "small.yaml"), "-o", Path(folder, "trace"), root=root).seconds}


def _first_compile(sharing: str, root: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        run = isolated(engines.run_once, "ring_all_reduce", 4, sharing, False, root=root, NUMBA_CACHE_DIR=cache)
    return {"time": run.value["start_up"]}


def _training(algorithm: str, root: Path) -> dict[str, float]:
    run = training.run(training.JOBS["Llama 3 405B on 16,384 GPUs"][0], root=root, algorithm=algorithm)
    return {"time": run.seconds, "peak memory": run.peak_bytes}


def _cases() -> Iterator[tuple[str, Measure, int]]:
    for title, workload, size, _, models in engines.CASES:
        for sharing in models:
            yield f"{title}, `{sharing}`", partial(_simulate, workload, size, sharing, False), RUNS
    yield "W3, 200,000 flows, `fair`", partial(_simulate, "random_flows", 200_000, "fair", False), RUNS
    for nodes in (1024, 4096):
        yield f"W1, ring of {nodes}, traced", partial(_simulate, "ring_all_reduce", nodes, "reserve", True), RUNS
    yield "256 x 256 mesh: build, and route a million flows", _route_large_mesh, 3
    yield "480 flows as a whole process", _small_run, RUNS
    for sharing in ("reserve", "fair"):
        yield f"First compile, `{sharing}`", partial(_first_compile, sharing), 2
    for algorithm in ("ring", "nccl"):
        yield f"Llama 3 405B on 16,384 GPUs, `{algorithm}`", partial(_training, algorithm), 3


def figures() -> Iterator[Figure]:
    with release_tree() as release:
        for title, measure, runs in _cases():
            now, then = zip(*((measure(ROOT), measure(release)) for _ in range(runs)), strict=True)
            for key in now[0]:
                ours, theirs = (min(run[key] for run in side) for side in (now, then))
                unit, size = ("MB", 1e6) if key == "peak memory" else ("s", 1)
                detail = f"{ours / size:.4g} {unit} against {theirs / size:.4g} {unit}"
                yield Figure(f"{title}: {key}", ours / theirs, f"x {RELEASE}", at_most=SLOWER_BY, detail=detail)
