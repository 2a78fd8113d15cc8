"""Other tools' real files, against counts made by separate readers."""

import numpy as np
import pytest

import netgraph as ng
from netgraph.errors import InputError
from netgraph.formats import read_topology, read_workload
from netgraph.formats.workload.aicb.text import read_aicb_text
from netgraph.formats.workload.chakra.decoding import COMP, read_rank
from netgraph.formats.workload.chakra.files import rank_files
from tests.support import sample

MIB = 2**20


@pytest.mark.parametrize(
    ("name", "ranks", "nodes", "dependencies", "micros", "comm_bytes"),
    [
        ("resnet50-dp-64", 64, 215, 214, 1082450, 102011648),
        ("pytorch-2rank", 2, 1634, 1632, 104141, 2 * 2**32),
        ("stg-dense-4", 4, 58, 73, 0, 8192 + 1536 + 2048),
        ("pytorch-convnet-rank0", 1, 3664, 181878, 292828, 212904 + 102228128),
        ("ring-sendrecv-8", 8, 35, 34, 49, 28 * 131072),
        ("allreduce-1MB-8", 8, 1, 0, 0, MIB),
    ],
)
def test_chakra_counts(name, ranks, nodes, dependencies, micros, comm_bytes):
    files = rank_files(sample(f"chakra/{name}"))
    trace = read_rank(files[0])
    assert (len(files), len(trace.id), len(trace.after.values)) == (ranks, nodes, dependencies)
    assert trace.micros[(trace.type == COMP) & (trace.attributes["is_cpu_op"] <= 0)].sum() == micros
    assert trace.attributes["comm_size"].clip(0).sum() == comm_bytes


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("microAllReduce.txt", (2, 2, 285212672, 1112004)),
        ("workload_analytical.txt", (1789, 3540, 349722230800, 4542795477)),
        ("Mixtral_8x7B-ws256-tp8-pp2-ep8.txt", (1837, 3388, 54862569488, 2788008361)),
        (
            "G13B-M1-C01_GPT13B_megatron_tp8_pp1_mbs1_A100.txt",
            (92, 174 - 1, 16719585296 - 16384, 208196033),
        ),  # a BROADCAST
        ("all_to_all.txt", (19, 19, 2147479552, 57)),
    ],
)
def test_simai_counts(name, counts):
    rows = read_aicb_text(sample(f"simai-workload/{name}")).rows
    parts = [part for row in rows for part in row[1:4]]
    sizes = [part.size for part in parts if part.kind]
    assert (len(rows), len(sizes), sum(sizes), sum(part.compute_ns for part in parts)) == counts


def test_the_official_file_that_is_cut_short():
    with pytest.raises(InputError, match="declares 839 rows and holds 33"):
        read_aicb_text(sample("simai-workload/L65B-M1-C05_Llama65B_megatron_tp8_pp1_mbs1_A100.txt"))


@pytest.mark.parametrize(
    ("name", "per_loop", "steps", "sends", "chunks"),
    [
        ("custom_allreduce", 8, 224, 112, 112),
        ("ag_hier_4_LL", 16, 96, 48, 48),
        ("ar_tree_12_LL", 24, 192, 144, 144),
        ("a2a2ll", 16, 240, 112, 112),
        ("ap2ll", 128, 2672, 224, 1792),
        ("r48ll", 64, 960, 896, 896),
    ],
)
def test_msccl_counts(name, per_loop, steps, sends, chunks):
    work = ng.Workload(ng.topologies.fully_connected(8))
    handle = read_workload(work, sample(f"msccl/{name}.xml"), size=per_loop * 1000)
    sizes = work.column("amount")
    assert (len(work) - len(handle.ranks), np.count_nonzero(sizes), sizes.sum()) == (steps, sends, chunks * 1000)


@pytest.mark.parametrize(
    ("network", "system", "ranks"),
    [
        ("HGX-H100-validated", "HGX-H100-validated", 8),
        ("Ring_4npus", "Ring_4chunks", 4),
        ("hgx_h100_16gpu", "hgx_h100_16gpu", 16),
        ("tpu_v3_32_2dtorus", "tpu_v3_32_2dtorus", 32),
        ("network_cfg", "system_cfg", 8),
    ],
)
def test_astra_systems_move_the_least_that_an_all_reduce_can(network, system, ranks):
    work = ng.Workload(read_topology(sample(f"astra/{network}.yml"), system=sample(f"astra/{system}.json")))
    ng.workloads.all_reduce(work, MIB)
    assert ng.simulate(work).summary()["bytes"] == 2 * (ranks - 1) * MIB


def run(topology, workload, system=None, groups=None, **options):
    step = {"file": sample(workload), **options} | ({"groups": sample(groups)} if groups else {})
    fabric = {"file": sample(topology)} | ({"system": sample(system)} if system else {})
    return ng.run({"topology": fabric, "workload": [step]}).summary()


def test_astra_sims_own_test():
    summary = run("astra/network_cfg.yml", "chakra/allreduce-1MB-8", "astra/system_cfg.json")
    assert summary["makespan_ns"] == pytest.approx(117_780, rel=0.001)


def test_one_schedule_in_two_formats():
    chakra = run("astra/HGX-H100-validated.yml", "chakra/ring-sendrecv-8")
    msccl = run("astra/HGX-H100-validated.yml", "msccl/custom_allreduce.xml", size=MIB)
    assert msccl["makespan_ns"] == pytest.approx(14 * (2 * 936.25 + MIB / 8 / (400 * 2**30) * 1e9), rel=1e-6)
    assert chakra["makespan_ns"] == pytest.approx(msccl["makespan_ns"] + 49_000)  # the trace has its reductions


RESNET = "chakra/resnet50-dp-64"
G13B = "G13B-M1-C01_GPT13B_megatron_tp8_pp1_mbs1_A100.txt"


@pytest.mark.parametrize(
    ("topology", "workload", "groups", "compute_ns", "moved"),
    [
        (f"{RESNET}/network.yml", RESNET, None, 1082450e3, 2 * 63 * 102011648),
        ("astra/Ring_FullyConnected_Switch.yml", RESNET, None, 1082450e3, 2 * 63 * 102011648),
        ("chakra/pytorch-2rank/network.yml", "chakra/pytorch-2rank", "comm_group.json", 104141e3, 4 * 2**32),
        ("astra/Ring_4npus.yml", "chakra/stg-dense-4", "denseA.json", 43, 4 * (8192 + 1536 + 2048 // 2)),
        ("simai-topology/topo_N4_M4.txt", "simai-workload/microAllReduce.txt", None, 1112004, 2 * 30 * 285212672),
        # 16 groups of 8 and 8 of 16. The file's sizes are 9,745,858,560 B of gathers and scatters, and all-reduces.
        (
            "simai-topology/Spectrum-X_128g_8gps_400Gbps_A100",
            f"simai-workload/{G13B}",
            None,
            208196033,
            16 * 7 * 3248619520 + 8 * 15 * 6497239040 + 16 * 14 * (16719585296 - 16384 - 9745858560),
        ),
    ],
)
def test_pairs_run_to_the_end(topology, workload, groups, compute_ns, moved):
    summary = run(topology, workload, groups=groups and f"{workload}/{groups}")
    assert summary["bytes"] == moved
    assert summary["makespan_ns"] > compute_ns
