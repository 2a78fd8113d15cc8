"""Whatever is done to a sweep, a finished result is replaced only by a finished result.

A point sends `size` bytes over one link of SPEED GB/s, so it takes size / SPEED ns.
"""

import random
import shutil
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import netgraph as ng
from netgraph.sweeps import running
from netgraph.sweeps.points import run_point
from tests.support import ROOT, column

PLUGIN = "import netgraph as ng\nfrom speeds import SPEED\ndef build():\n    return ng.topologies.ring(2, SPEED)\n"


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    """Points run in this process, which is far quicker than starting workers."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        running, "run_locally", lambda jobs, _: ((point, run_point(point.scenario, trace)) for point, trace in jobs)
    )
    Path("fabric.py").write_text(PLUGIN)
    set_speed(1)


def set_speed(speed):
    Path("speeds.py").write_text(f"SPEED = {speed}e9")


def sweep(sizes=(1000, 2000, 4000), out="out", kind="fabric.py:build", dst=1, traces=True, **options):
    step = {"kind": "send", "src": 0, "dst": dst, "size": 1}
    scenario = {"topology": kind, "workload": [step], "sweep": {"workload.0.size": list(sizes)}}
    return ng.sweep(scenario, out, traces=traces, **options)


def contents():
    paths = [path for path in Path("out").rglob("*") if "staging" not in path.parts]
    return {path: path.is_file() and path.read_bytes() for path in paths}


def shown_traces():
    return {int(path.name[6:]): ng.load(path).summary()["makespan_ns"] for path in Path("out").glob("traces/*")}


def interrupt(done, total):
    raise KeyboardInterrupt


@pytest.mark.parametrize("typo", [["--set", "workload.0.size=2M"], ["--set", "topology=broken.py:build"]])
def test_a_typo_leaves_the_folder_as_it_was(cli, typo):
    Path("broken.py").write_text("def build(:")
    Path("s.yaml").write_text(
        "topology: fabric.py:build\nworkload: [{kind: send, src: 0, dst: 1, size: 1 kB}]\nsweep: {seed: [0, 1]}"
    )
    assert (cli("sweep", "s.yaml", "-o", "new/out", *typo)[0], Path("new").exists()) == (2, False)
    cli("sweep", "s.yaml", "-o", "out", "--traces")
    before = contents()
    assert cli("sweep", "s.yaml", "-o", "out", "--traces", *typo)[0] == 2
    assert (contents(), shown_traces()) == (before, {0: 1000, 1: 1000})


def test_a_point_that_fails_keeps_its_result_as_stale_and_the_report_goes():
    def limited(work, size):
        if size > 1000:
            raise ValueError("too large")
        work.send(0, 1, size)

    sweep()
    Path("out/report.html").write_text('<meta name="generator" content="netgraph">')
    sweep()
    assert Path("out/report.html").exists()
    set_speed(2)
    steps = [{"kind": limited, "size": 1}]
    scenario = {"topology": "fabric.py:build", "workload": steps, "sweep": {"workload.0.size": [4000, 1000]}}
    table = ng.sweep(scenario, "out", traces=True)
    assert (column(table, "makespan_ns"), column(table, "stale")) == ([4000, 500], [True, False])
    assert "too large" in column(table, "error")[0]
    assert (shown_traces(), Path("out/report.html").exists()) == ({0: 4000, 1: 500}, False)
    assert "of which 1 failed" in ng.report("out").read_text("utf-8")


def test_an_edit_that_is_undone_leaves_no_result_behind():
    said = []
    table = sweep(progress=lambda done, total: set_speed(2 if done == 1 else 1), notify=said.append)
    assert (column(table, "makespan_ns"), column(table, "stale")) == ([1000, 1000, 4000], [False, True, True])
    assert "during the sweep: speeds.py" in said[0]
    assert column(sweep(notify=said.append), "makespan_ns") == [1000, 2000, 4000]
    assert "1 of 3 points finished" in said[-1]


def test_an_imported_module_counts_as_an_input(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("my_fabrics.py").write_text("import netgraph as ng\ndef build():\n    return ng.topologies.ring(2)\n")
    said = []
    sweep(kind="my_fabrics:build")
    Path("my_fabrics.py").write_text("# edited")
    sweep(kind="my_fabrics:build", notify=said.append)
    assert said == ["Changed since the last run: the package my_fabrics. The points it affects run again."]


def test_an_interrupt_leaves_a_summary():
    with pytest.raises(KeyboardInterrupt):
        sweep(progress=interrupt)
    table = pq.read_table("out/summary.parquet")
    assert (column(table, "makespan_ns"), column(table, "error")[:2]) == ([1000, None, None], [None, "not run yet"])


def test_traces_follow_their_points_without_running_again():
    sweep()
    ran, said = [], []
    sweep([4000, 1000], traces=False, progress=lambda *done: ran.append(done), notify=said.append)
    assert (shown_traces(), "Set aside 1 trace" in said[-1]) == ({0: 4000, 1: 1000}, True)
    sweep([2000, 1000, 4000], progress=lambda *done: ran.append(done))
    assert (shown_traces(), ran) == ({0: 2000, 1: 1000, 2: 4000}, [])


def test_the_results_of_release_1_are_kept_until_replaced():
    stored = ROOT / "tests/reference/format_1"
    shutil.copytree(stored / "sweep", "out")
    shutil.copytree(stored / "trace", "out/traces/point=1")
    with pytest.raises(KeyboardInterrupt):
        ng.sweep(stored / "scenario.yaml", "out", progress=interrupt)
    table = pq.read_table("out/summary.parquet")
    assert (column(table, "makespan_ns"), column(table, "stale")) == ([5500, 4400], [False, True])
    assert list(shown_traces()) == [1]
    ng.sweep(stored / "scenario.yaml", "out")
    assert [ng.load(path).makespan for path in Path("out/.sweep/aside").iterdir()] == [5.5e-6]


def killed(monkeypatch, moves, run):
    """Leave the folder as a kill would, just before the sweep's move of a file or folder number `moves`."""

    def counted(move):
        def wrapper(source, target):
            nonlocal moves
            moves -= 1
            if moves == 0:
                shutil.copytree("out", "at the kill")
            return move(source, target)

        return wrapper

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", counted(Path.rename))
        patch.setattr(Path, "replace", counted(Path.replace))
        run()
    if Path("at the kill").exists():
        shutil.rmtree("out")
        Path("at the kill").rename("out")


@pytest.mark.parametrize("seed", range(4))
def test_any_history_ends_as_a_fresh_sweep_would(seed, monkeypatch):
    rng = random.Random(seed)
    sizes, speed, traced = [1000, 2000], 1, set()
    for _ in range(12):
        action = rng.choice(["sweep", "edit", "axis", "typo", "one typo", "kill", "kill", "interrupt"])
        before = contents()
        if action == "edit":
            set_speed(speed := rng.choice([1, 2, 4]))
        elif action == "axis":
            sizes = rng.sample([1000, 2000, 4000, 8000], rng.randint(1, 3))
        elif action == "typo":
            sweep(sizes, dst="nowhere")
            assert contents() == before
        elif action == "kill":
            killed(monkeypatch, rng.randint(1, 8), lambda sizes=sizes: sweep(sizes))
        elif action == "interrupt":
            with suppress(KeyboardInterrupt):
                sweep(sizes, progress=interrupt)
        else:
            table = sweep([*["2M"] * (action == "one typo"), *sizes], traces=rng.random() < 0.7)
            assert column(table, "makespan_ns")[-len(sizes) :] == [size / speed for size in sizes]
            assert shown_traces().items() <= set(enumerate(column(table, "makespan_ns")))
        places = [*Path("out").glob("traces/*"), *Path("out").glob(".sweep/aside/*")]
        now = {ng.load(place).summary()["bytes"] for place in places}
        assert now >= traced, action
        traced = now
    table = sweep(sizes)
    assert table == sweep(sizes, "fresh") == pq.read_table("out/summary.parquet")
    assert shown_traces() == {number: size / speed for number, size in enumerate(sizes)}
    assert len(list(Path("out").rglob("flows.parquet"))) == len(traced | set(sizes))
