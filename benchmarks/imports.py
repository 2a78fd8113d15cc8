"""Other tools' workloads. The SimAI pairs and the captured traces need the samples in `$NETGRAPH_DATA`."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter

import netgraph as ng
from benchmarks.harness import Figure, isolated, netgraph
from netgraph.formats import read_workload
from netgraph.formats.workload.chakra.decoding import read_rank
from netgraph.formats.workload.chakra.files import rank_files
from tests.formats.workload_fixtures import collective, compute, write_trace
from validation.samples import SAMPLES

MIXTRAL = "ROFT_256g_8gps_p64a0.5_400Gbps_H100", "Mixtral_8x7B-ws256-tp8-pp2-ep8.txt"
LARGE = "Spectrum-X_9216g_8gps_100Gbps_A100", "workload_analytical.txt"
SLOW_UPLINK = {"slow_links": [[0, 288, 0.25]]}  # from GPU 0 to its rail's switch


def chakra_seconds(path: str, groups: dict[str, list[int]] | None) -> tuple[int, float, float]:
    """The trace's nodes, and the best of five times to decode it and to make it into ops."""
    work, decoding, whole = ng.Workload(ng.topologies.ring(64)), [], []
    for _ in range(5):
        began = perf_counter()
        nodes = sum(len(read_rank(file).id) for file in rank_files(Path(path)))
        decoded = perf_counter()
        read_workload(work.draft(), path, groups=groups, detail="fluid")
        decoding.append(decoded - began)
        whole.append(perf_counter() - decoded)
    return nodes, min(decoding), min(whole)


def chakra_figure(name: str, path: Path, groups: dict[str, list[int]] | None = None) -> Figure:
    nodes, decoding, whole = isolated(chakra_seconds, str(path), groups).value
    detail = f"{nodes:,} nodes; decoding alone, {nodes / decoding:,.0f} a second"
    return Figure(f"Chakra from files to ops, {name}", nodes / whole, "nodes/s", at_least=100_000, detail=detail)


def simai(folder: str, pair: tuple[str, str], faults: dict | None = None, **options):
    scenario = {
        "topology": {"file": str(SAMPLES / "simai-topology" / pair[0])},
        "faults": faults,
        "sharing": "fair",
        "workload": [{"file": str(SAMPLES / "simai-workload" / pair[1]), "detail": "fluid", **options}],
    }
    Path(folder, "pair.json").write_text(json.dumps(scenario))
    return netgraph("run", Path(folder, "pair.json"), "--no-trace", "--json")


def described(summary: dict) -> str:
    fold = summary["steps"]["file"].get("fold")
    return f"{summary['flows']:,} flows, {f'folded {fold} to 1' if fold else 'not folded'}"


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        nodes = [
            compute(
                id, 1 + id % 7, range(max(id - 2, 0), id), name=f"op{id}", is_cpu_op=False, num_ops=id % 99, rf_id=id
            )
            if id % 10
            else collective(id, 2 ** (16 + id % 8), range(max(id - 1, 0), id))
            for id in range(25_000)
        ]
        yield chakra_figure("a generated job on 8 ranks", write_trace(Path(folder), [nodes] * 8))
        if not SAMPLES.exists():
            return
        yield chakra_figure("ResNet-50 on 64 ranks", SAMPLES / "chakra/resnet50-dp-64")
        yield chakra_figure("PyTorch on 2 ranks", SAMPLES / "chakra/pytorch-2rank", {"1": [0, 1], "2": [0, 1]})
        yield chakra_figure("PyTorch with 50 dependencies a node", SAMPLES / "chakra/pytorch-convnet-rank0")

        whole, short = (simai(folder, MIXTRAL, SLOW_UPLINK, fold=fold).value for fold in (False, True))
        healthy = simai(folder, MIXTRAL)
        yield Figure(
            "Mixtral on 256 GPUs, whole process", healthy.seconds, "s", at_most=30, detail=described(healthy.value)
        )
        times = [run["makespan_ns"] / 1e9 for run in (short, whole, healthy.value)]
        detail = "{:.6f} s against {:.6f} s; healthy, {:.6f} s; ".format(*times) + described(short)
        error = abs(times[0] / times[1] - 1) * 100
        yield Figure("Mixtral with one uplink slowed: the error of folding", error, "%", at_most=0.1, detail=detail)
        large = simai(folder, LARGE)
        yield Figure(
            "SimAI on 9,216 GPUs, whole process", large.seconds, "s", at_most=600, detail=described(large.value)
        )
        yield Figure("SimAI on 9,216 GPUs: peak memory", large.peak_bytes / 1e9, "GB", at_most=20)
