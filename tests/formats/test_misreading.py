"""Input is understood, refused or named."""

import json
from pathlib import Path

import networkx as nx
import pytest

import netgraph as ng
from netgraph.errors import InputError

SEND = "workload: [{kind: send, src: 0, dst: 1, size: 1 MB}]\n"
RING = "topology: {kind: ring, n: 4, bandwidth: 1 GB/s}\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(scenario, file=""):
    """The makespan and the notes. The scenario may name the file `data`."""
    Path("s.yaml").write_text(scenario)
    Path("data").write_text(file)
    result = ng.run("s.yaml")
    return pytest.approx(result.makespan), " ".join(result.summary()["notes"])


def smi(rows, prefix=""):
    names = [f"GPU{gpu}" for gpu in range(len(rows))]
    lines = ["\t".join(["", *names, "CPU Affinity"])]
    lines += ["\t".join([name, *row.split(), "0-31"]) for name, row in zip(names, rows, strict=True)]
    return "".join(f"{prefix}{line}\n" for line in lines)


@pytest.mark.parametrize("option", ["", ", nvswitch: true"])
def test_a_gpu_off_nvlink_leaves_the_others_on_their_switch(option):
    matrix = smi(["X NV18 NV18 NODE", "NV18 X NV18 NODE", "NV18 NV18 X NODE", "NODE NODE NODE X"])
    topology = f"topology: {{file: data, bandwidth: 50 GB/s, pcie_bandwidth: 64 GB/s{option}}}\nsharing: fair\n"
    sends = "workload: [{kind: send, src: 0, dst: 1, size: 1 GB}, {kind: send, src: 0, dst: 2, size: 1 GB}]"
    assert run(topology + sends, matrix)[0] == 2 / (18 * 50)


def test_a_gpu_with_fewer_nvlinks():
    matrix = smi(["X NV12 NV12", "NV12 X NV18", "NV12 NV18 X"])
    makespan, notes = run("topology: {file: data, bandwidth: 50 GB/s}\n" + SEND, matrix)
    assert makespan == 1e-3 / (12 * 50) and "GPU 0 has only 12" in notes


@pytest.mark.parametrize("prefix", ["0: ", "node1: ", "[1,0]<stdout>:"])
def test_a_launchers_labels_are_skipped(prefix):
    matrix = smi(["X NV18 NV18", "NV18 X NV18", "NV18 NV18 X"], prefix)
    makespan, notes = run("topology: {file: data, bandwidth: 50 GB/s}\n" + SEND, matrix + matrix.replace(prefix, "7: "))
    assert makespan == 1e-3 / (18 * 50) and "holds 2 matrices" in notes


WRITERS = [
    lambda graph: "\n".join(nx.generate_graphml(graph)),
    lambda graph: "\n".join(nx.generate_gml(graph)),
    lambda graph: json.dumps(nx.node_link_data(graph, edges="edges")),
    lambda graph: "\n".join(nx.generate_edgelist(graph)),
]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("edge", [{"capacity": 5e9, "delay": 2e-6}, {"speed_Gbps": 40, "Latency_us": 2}])
def test_graph_files_take_the_names_that_tables_do(write, edge):
    assert run("topology: {file: data}\n" + SEND, write(nx.Graph([(0, 1, edge)]))) == (202e-6, "")


@pytest.mark.parametrize("write", WRITERS)
def test_attributes_that_look_as_if_they_matter_are_named(write):
    graph = nx.Graph([(0, 1, {"weight": 5, "rtt": 3, "colour": "red"})])
    makespan, notes = run("topology: {file: data, bandwidth: 1 GB/s}\n" + SEND, write(graph))
    assert makespan == 1e-3 and "'weight'" in notes and "'rtt'" in notes and "colour" not in notes


def test_an_unread_attribute_of_an_added_edge_is_named():
    graph = ng.topologies.ring(4)
    graph.add_edge(0, 2, bandwidth=1e9, delay=1e-6)
    assert "`delay`" in " ".join(ng.Workload(graph).fabric.notes)


@pytest.mark.parametrize(
    ("heading", "named"), [("t_us", True), ("offset", True), ("depends_on", True), ("priority", True), ("tag", False)]
)
def test_columns_that_look_as_if_they_matter_are_named(heading, named):
    makespan, notes = run(RING + "workload: [{file: data}]", f"src,dst,bytes,{heading}\n0,1,1000,5\n")
    assert makespan == 1e-6 and (heading in notes) == named


@pytest.mark.parametrize("text", ["src,dst\n0,1\n#REF!,2\n", "src,dst\n0,1\n2,#N/A\n", "0,1\n1,2\n#REF!,3\n"])
def test_a_failed_formula_is_neither_a_comment_nor_a_label(text):
    with pytest.raises(InputError, match=r"(:|line )3.*#(REF!|N/A)"):
        run("topology: {file: data, bandwidth: 1 GB/s}\n" + SEND, text)


def test_a_simai_topology_whose_lines_are_all_as_long_is_no_edge_list():
    assert run("topology: {file: data}\n" + SEND, "2 2 0 0 1\n\n0 1 8Gbps 1us 0\n")[0] == 1001e-6


def test_a_cell_that_says_there_is_no_value_is_empty():
    table = "src,dst,bandwidth,latency,lanes,resource\n0,1,n/a,n/a,n/a,n/a\n1,2,1 GB/s,1 us,1,n/a\n"
    sends = "workload: [{kind: send, src: 0, dst: 1, size: 1 MB}, {kind: send, src: 1, dst: 2, size: 1 MB}]"
    assert run("topology: {file: data, bandwidth: 1 GB/s, latency: 2 us}\n" + sends, table) == (1002e-6, "")


@pytest.mark.parametrize(
    ("scenario", "file"),
    [
        ("topology: {kind: ring, n: 4, bandwidth: 100@B/s, latency: 100@s}\n" + SEND, ""),
        ("topology: {file: data}\n" + SEND, "src,dst,bandwidth,latency\n0,1,100@B/s,100@s\n"),
        ("topology: {file: data}\n" + SEND, "0 1 {'bandwidth': '100@B/s', 'latency': '100@s'}\n"),
        ("topology: {file: data, bandwidth: 100@B/s, latency: 100@s}\n" + SEND, "src,dst\n0,1\n"),
        ("topology: {kind: mesh, shape: [1], concentration: 2, bandwidth: 100@B/s, latency: 50@s}\n" + SEND, ""),
        (RING + "workload: [{kind: send, src: 0, dst: 1, size: 1 MB, max_rate: 100@B/s, at: 100@s}]", ""),
        (RING + "workload: [{file: data}]", "src,dst,bytes,start\n0,1,1,10100@s\n"),
    ],
)
def test_an_implausible_number_keeps_its_meaning_and_is_noted_if_it_is_bare(scenario, file):
    assert run(scenario.replace("@", " "), file.replace("@", " ")) == (10_100, "")
    makespan, notes = run(*(text.replace("@B/s", "").replace("@s", "") for text in (scenario, file)))
    assert makespan == 10_100 and "is the bare number" in notes


def test_a_link_that_a_fault_slows_is_no_bare_number():
    makespan, notes = run(RING + "faults: {slow_links: [[0, 1]], slow_factor: 0.0001}\n" + SEND)
    assert makespan == 10 and "bare" not in notes


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        *(
            (f"topology:\n  kind: mesh\n  shape: {shape}\n{SEND}", r"s.yaml:3: .*\[8, 8\]")
            for shape in ("8x8", "(8, 8)", "8")
        ),
        (f"topology: {{kind: mesh, shape: (8, 8)}}\n{SEND}", r"s.yaml:1: .*\[8, 8\]"),
        (f"topology:\n  kind: ring\n  n: 4\n  bandwidth: 1 GB/s\n  latency: soon\n{SEND}", "s.yaml:5: .*'2 us'"),
        (RING + "workload:\n  - kind: send\n    src: 0\n    dst: 9\n    size: 1\n", "s.yaml:5: .*no node 9"),
        (RING + "workload:\n  - kind: traffic\n    size:\n      - 1 MB\n      - 2 XB\n", "s.yaml:6: .*'64 MB'"),
        (RING + "workload: [{kind: traffic, size: [1,5 MB]}]", "s.yaml:2: 1,5 MB could be one value or two"),
    ],
)
def test_an_error_gives_the_values_line_and_a_right_value(scenario, message):
    with pytest.raises(InputError, match=message):
        run(scenario)


@pytest.mark.parametrize(
    ("text", "like"),
    [
        ("0 1 100\n1 2 100\n2 3\n3 4 5\n", "resembles an edge list, but line 3"),
        ("src,dts,bandwidth\n0,1,100\n1,2,100\n", "resembles a table .*no `dst`"),
        ("digraph fabric {\n a -> b\n}\n", "resembles Graphviz"),
        (RING + SEND, "resembles a scenario"),
        ("> GPU0 GPU1\n> GPU0 X NV18\n> GPU1 NV18 X\n", "resembles the output of `nvidia-smi"),
        ("Dear reader\nthis is no topology at all.\n", "cannot tell its format. A"),
    ],
)
def test_a_file_that_no_reader_is_sure_of(text, like):
    with pytest.raises(InputError, match=f"{like}.*graphml, .*table, edgelist"):
        run("topology: {file: data}\n" + SEND, text)


def test_a_replay_gives_its_steps_weight_to_the_flows_that_had_none(tmp_path):
    work = ng.Workload(ng.topologies.ring(4, bandwidth="1 GB/s", latency=0))
    work.send(0, 1, 1000)
    work.send(0, 1, 1000, weight=3)
    replay = ng.Workload(work.graph)
    ng.read_workload(replay, ng.simulate(work, sharing="fair").write(tmp_path / "trace"), weight=3)
    assert ng.simulate(replay, sharing="fair").flows["finish_ns"].to_pylist() == [2000, 2000]  # in equal shares
