"""What events, and a trace's intervals, cost a training step on 1,024 GPUs. CPU seconds, the best of three."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import process_time
from typing import Any

import netgraph as ng
from benchmarks.harness import Figure, isolated

RUNS = 3
_STEP = 9  # seconds, roughly
_UPLINKS, _LINKS = 1024, 3072
# Each is about a thousand events.
_FLAP = {"links": [["leaf0", "spine0"]], "factor": 0, "duration": "4 ms", "every": _STEP / 1000, "times": 1000}
_FAILING = {"links": {"link_class": "leaf_spine"}, "mtbf": _STEP * _UPLINKS / 1000, "mttr": "20 ms", "until": _STEP}
_SLOWING = {"mtbf": _STEP * _LINKS / 1000, "mttr": "20 ms", "until": _STEP, "factor": 0.5}
CASES = {
    "one uplink flaps, with rerouting": {"events": _FLAP, "reroute_after": "1 ms"},
    "uplinks fail at random, with rerouting": {"events": _FAILING, "reroute_after": "1 ms"},
    "uplinks fail at random, without": {"events": _FAILING},
    "any link slows at random": {"events": _SLOWING},
}


def step(settings: dict[str, Any], write: bool) -> float:
    """To build, route, simulate and sum up Llama 3 70B, and perhaps to write its trace."""
    scenario = {
        "topology": {"kind": "gpu_like", "gpu": "H100", "nodes": 128, "fabric": "rail"},
        "workload": [{"kind": "training", "model": "llama3-70b", "tp": 8, "pp": 8, "batch": 1024}],
    }
    times = []
    for _ in range(RUNS + 1):  # the first loads the kernels
        began = process_time()
        result = ng.run(scenario | settings)
        result.summary()
        if write:
            with tempfile.TemporaryDirectory() as folder:
                result.write(Path(folder, "trace"))
        times.append(process_time() - began)
    return min(times[1:])


def figures() -> Iterator[Figure]:
    for routing in ("ecmp", "adaptive"):
        healthy = isolated(step, {"routing": routing}, False).value
        for name, settings in CASES.items():
            seconds = isolated(step, settings | {"routing": routing}, False).value
            detail = f"{seconds:.2f} s against {healthy:.2f} s"
            yield Figure(f"1,000 events under `{routing}`: {name}", seconds / healthy, "x", at_most=2, detail=detail)
    for sharing in ("fair", "reserve", "hop"):
        plain, timed = (isolated(step, {"sharing": sharing, "interval": one}, True).value for one in (None, "auto"))
        detail = f"{timed:.2f} s against {plain:.2f} s"
        yield Figure(f"`interval: auto` under `{sharing}`, written", timed / plain, "x", at_most=1.5, detail=detail)
