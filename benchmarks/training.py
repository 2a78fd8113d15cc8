"""Whole training steps, as whole processes."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import RELEASE, ROOT, Figure, Process, netgraph, release_tree

JOBS = {
    "Llama 3 70B on 1,024 GPUs": ({"model": "llama3-70b", "pp": 8, "dp": 16, "batch": 1024}, 15, None),
    "Llama 3 405B on 16,384 GPUs": ({"model": "llama3-405b", "pp": 16, "dp": 128, "batch": 2048}, 120, 8),
}

SMALL = {"model": "llama3-8b", "pp": 2, "dp": 2, "batch": 64}

LLAMA_405B = {"model": "llama3-405b", "pp": 16, "sequence_parallel": True, "zero": 1}
# Each with its switches' radix, and the most gigabytes that it should take.
LARGEST_JOBS = {
    "Llama 3 405B on 131,072 GPUs": (LLAMA_405B | {"dp": 1024, "batch": 16384}, 128, 3),
    "Llama 3 405B on 16,384 GPUs, `interleave: 8`": (LLAMA_405B | {"dp": 128, "batch": 2048, "interleave": 8}, 64, 2),
}


def run(job: dict[str, Any], root: Path = ROOT, radix: int = 64, **options: Any) -> Process:
    nodes = job["pp"] * job["dp"]
    scenario = {
        "topology": {"kind": "gpu_like", "gpu": "H100", "nodes": nodes, "fabric": "rail", "radix": radix},
        "sharing": "fair",
        "workload": [{"kind": "training", "tp": 8, "microbatch": 1, "sequence": 8192, **job, **options}],
    }
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "training.json")
        file.write_text(json.dumps(scenario))
        return netgraph("run", file, "--no-trace", "--json", root=root)


def figures() -> Iterator[Figure]:
    run(SMALL)  # so that no figure includes compiling the engine
    for name, (job, seconds, gigabytes) in JOBS.items():
        ring, nccl = (run(job, algorithm=algorithm) for algorithm in ("ring", "nccl"))
        detail = f"{ring.value['flows']:,} flows; a step of {ring.value['makespan_ns'] / 1e9:.2f} s"
        yield Figure(f"{name}, fluid rings", ring.seconds, "s", at_most=seconds, detail=detail)
        yield Figure(f"{name}, fluid rings: peak memory", ring.peak_bytes / 1e9, "GB", at_most=gigabytes)
        detail = f"{nccl.seconds:.1f} s, {nccl.peak_bytes / 1e9:.1f} GB, {nccl.value['flows']:,} flows"
        yield Figure(f"{name}: `nccl` over fluid rings", nccl.seconds / ring.seconds, "x", at_most=2, detail=detail)
    yield from _against_the_release()


def _against_the_release() -> Iterator[Figure]:
    with release_tree() as release:
        run(SMALL, release)
        for name, (job, radix, gigabytes) in LARGEST_JOBS.items():
            now, then = (run(job, root, radix) for root in (ROOT, release))
            detail = f"{now.seconds:.0f} s against {then.seconds:.0f} s"
            yield Figure(f"{name}: speed", then.seconds / now.seconds, f"x {RELEASE}", at_least=2.5, detail=detail)
            detail = f"{now.peak_bytes / then.peak_bytes:.2f} x the {then.peak_bytes / 1e9:.1f} GB of {RELEASE}"
            yield Figure(f"{name}: peak memory", now.peak_bytes / 1e9, "GB", at_most=gigabytes, detail=detail)
