import json
import os
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest

import netgraph as ng
from tests.support import column

# The builder leaves a mark for each call, and can be told to hang or to kill its process once.
BUILDER = """\
import os, pathlib, time, uuid
import netgraph as ng
from speeds import SPEED

def build(n):
    marks = pathlib.Path({marks!r})
    (marks / f"{{n}}-{{uuid.uuid4()}}").touch()
    while n == 5 and (marks.parent / "hang").exists():
        time.sleep(0.05)
    if n == 4 and (marks.parent / "die").exists():
        (marks.parent / "die").unlink()
        os._exit(1)
    return ng.topologies.ring(n, SPEED)
"""
SCENARIO = """\
topology: {kind: "fabric.py:build", n: 3}
sharing: hop
workload: [{file: flows.csv}, {kind: wait, name: pause}]
sweep:
  topology.n: [2, 3, 4, 5]
  workload.pause.duration: [0 us, 9 us]
"""
# A ring of two has no node 2; on one of three it is one hop away, and on the others two.
MAKESPANS = [None, None, 1000, 9000, 2000, 9000, 2000, 9000]


@pytest.fixture
def study(tmp_path):
    (tmp_path / "marks").mkdir()
    (tmp_path / "fabric.py").write_text(BUILDER.format(marks=str(tmp_path / "marks")))
    (tmp_path / "speeds.py").write_text("SPEED = 1e9")
    (tmp_path / "flows.csv").write_text("src,dst,bytes\n0,2,1000\n")
    (tmp_path / "s.yaml").write_text(SCENARIO)
    return tmp_path


def calls(study, n):
    return len(list(study.glob(f"marks/{n}-*")))


def test_serial_parallel_and_a_cluster_that_loses_a_worker_agree(study):
    from distributed import LocalCluster

    serial = ng.sweep(study / "s.yaml", study / "serial", workers=1)
    assert column(serial, "makespan_ns") == MAKESPANS
    assert column(serial, "topology.n") == [2, 2, 3, 3, 4, 4, 5, 5]
    assert "no node" in column(serial, "error")[0]
    assert pq.read_table(study / "serial/summary.parquet") == serial

    (study / "die").touch()
    assert ng.sweep(study / "s.yaml", study / "parallel", workers=2, traces=True) == serial
    assert not (study / "die").exists()

    (study / "die").touch()
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, local_directory=study / "scratch", **options) as cluster:
        assert ng.sweep(study / "s.yaml", study / "dask", scheduler=cluster.scheduler_address, traces=True) == serial
    assert not (study / "die").exists()

    for name in ("parallel", "dask"):
        query = f"""SELECT "topology.n", max(hops) FROM '{study / name}/traces/*/flows.parquet'
                    JOIN '{study / name}/summary.parquet' USING (point) GROUP BY 1 ORDER BY 1"""
        assert duckdb.sql(query).fetchall() == [(3, 1), (4, 2), (5, 2)]


def test_resumes_after_a_kill_and_notices_changes(study, cli):
    (study / "hang").touch()
    command = ["sweep", "s.yaml", "-o", "out", "--workers", "1", "--json"]
    with subprocess.Popen([sys.executable, "-m", "netgraph", *command], env=os.environ) as process:
        while not calls(study, 5) and process.poll() is None:
            time.sleep(0.05)
        assert "another sweep" in cli(*command)[2]
        process.kill()
    (study / "hang").unlink()
    code, out, err = cli(*command)
    assert (code, [row["makespan_ns"] for row in json.loads(out)]) == (0, MAKESPANS)
    assert "4 of 8 points finished" in err
    assert (calls(study, 3), calls(study, 4)) == (2, 2)

    Path("speeds.py").write_text("SPEED = 2e9 # twice")
    _, out, err = cli(*command)
    assert ("speeds.py" in err, json.loads(out)[2]["makespan_ns"]) == (True, 500)
    _, out, err = cli(*command, "--set", "sharing=ideal", "--set", "sweep.topology.n=[4]")
    assert ("the scenario" in err, [row["makespan_ns"] for row in json.loads(out)]) == (True, [500, 9000])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[2, 3, 4, 5]", "3", "s.yaml:5: sweep key topology.n needs a list"),
        ("workload.pause", "workload.pose", "did you mean 'pause'"),
        ("topology.n", "topolgy.n", "did you mean 'topology'"),
        ("[2, 3, 4, 5]", "[2]", "every point failed"),
    ],
)
def test_bad_sweeps_exit_2(study, cli, old, new, message):
    Path("s.yaml").write_text(SCENARIO.replace(old, new))
    code, _, err = cli("sweep", "s.yaml", "--workers", "1")
    assert (code, message in err) == (2, True)


def test_a_folder_with_other_things_is_left_alone(study):
    with pytest.raises(ng.NetgraphError, match="and no sweep"):
        ng.sweep(study / "s.yaml", study)
