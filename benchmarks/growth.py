"""What ten times the input costs each sharing model and command, in CPU time. The traffic is uniform, on a torus."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from time import process_time
from typing import Any

import psutil

import netgraph as ng
from benchmarks.harness import Figure

MODELS = ("reserve", "fair", "hop", "wormhole", "ideal")
# The side of the torus, and the flows from each rank.
SMALL, USUAL, MORE_FLOWS, MORE_NODES = (4, 10), (16, 200), (16, 2000), (50, 200)


def scenario(side: int, flows: int, **settings: Any) -> dict[str, Any]:
    """The load falls with the side, so that each link is as busy."""
    return {
        "topology": {"kind": "torus", "shape": [side, side], "latency": "1 ns"},
        "engine": "compiled",
        "sharing": "fair",
        "workload": [{"kind": "traffic", "size": 256, "flows": flows, "load": 2 / side}],
    } | settings


def _jobs(side: int, flows: int, folder: Path) -> Iterator[tuple[str, Callable[[], Any]]]:
    for model in MODELS:
        yield f"`run` under `{model}`", lambda model=model: ng.run(scenario(side, flows, sharing=model)).summary()
    first, second, usual = folder / "first", folder / "second", scenario(side, flows)
    result = ng.run(usual)
    ng.run(usual | {"routing": "yx"}).write(second)
    yield "Writing the trace", lambda: result.write(first)
    yield "`explain`", lambda: ng.explain(first)
    yield "`diff`", lambda: ng.diff(first, second)
    yield "`plot`", lambda: ng.plot(first, "fabric", folder / "fabric.png")
    yield "`report`", lambda: ng.report(first)
    yield "`inspect`", lambda: ng.inspect(usual)
    yield "`compare`", lambda: ng.compare(usual, "xy,yx")
    yield "`curve`", lambda: ng.curve(usual, "xy", loads=[2 / side], search=False, workers=1)
    yield "`sweep`", lambda: ng.sweep(usual | {"sweep": {"seed": [0, 1]}}, folder / "sweep", workers=1)


def _seconds(side: int, flows: int) -> dict[str, float]:
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, job in _jobs(side, flows, Path(folder)):
            began = _cpu_time()
            job()
            seconds[name] = _cpu_time() - began
    return seconds


def _cpu_time() -> float:
    workers = psutil.Process().children(recursive=True)
    times = psutil.Process().cpu_times()
    return process_time() + times.children_user + sum(worker.cpu_times().user for worker in workers)


def figures() -> Iterator[Figure]:
    _seconds(*SMALL)  # so that no figure includes loading
    usual = _seconds(*USUAL)
    for title, size in (("ten times the flows", MORE_FLOWS), ("ten times the nodes and flows", MORE_NODES)):
        for name, seconds in _seconds(*size).items():
            detail = f"{seconds:.2f} s against {usual[name]:.2f} s"
            yield Figure(f"{name}, {title}", seconds / usual[name], "x", detail=detail)
