"""What a newcomer runs first: `make demo`, and the scenario that `netgraph init` writes.

In the starter, tiles 0, 4, 8 and 12 all-reduce 128 MB, so each sends 2 x 3/4 x 128 = 192 MB, and as much enters tile 0
from tile 4. Every tile also sends 16 MB to tile 0. Under `xy` the 12 tiles of the upper rows use that same link, which
then carries 192 + 12 x 16 = 384 MB. Under `yx` only the 3 of the first column do: 192 + 3 x 16 = 240 MB.
"""

import json
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

import netgraph as ng
from tests.support import ROOT


@pytest.fixture
def starter(cli):
    assert cli("init")[0] == 0
    return "scenario.yaml"


@pytest.mark.parametrize("flags", [[], ["--routing", "xy,yx,valiant"]])
def test_policies_differ_on_the_starter_and_nothing_is_compiled(cli, starter, flags):
    code, out, _ = cli("compare", starter, "--json", *flags)
    rows = {row["routing"]: row for row in json.loads(out)}
    assert code == 0
    assert {row["engine"] for row in rows.values()} == {"simpy"}
    assert (rows["xy"]["busiest_link_bytes"], rows["yx"]["busiest_link_bytes"]) == (384e6, 240e6)
    assert rows["yx"]["makespan_ns"] < 384e6 / 100 <= rows["xy"]["makespan_ns"]  # at 100 bytes a nanosecond


def test_explain_and_report_blame_the_starters_checkpoint(cli, starter):
    assert cli("run", starter, "-o", "out")[0] == 0
    assert cli("run", starter, "-o", "alone", "--set", "workload.checkpoint.size=0")[0] == 0
    explanation = ng.explain("out")
    cause, delay = explanation.causes[0], explanation.delays[0]
    assert (cause["cause"], cause["subject"]) == ("neighbour", "checkpoint")
    assert (delay["step"], delay["by"], delay["where"]) == ("grads", "checkpoint", "4 -> 0")
    gain_ns = (ng.load("out").makespan - ng.load("alone").makespan) * 1e9
    assert 0.8 * cause["time_ns"] < gain_ns <= cause["time_ns"]
    assert cli("report", "out")[0] == 0
    assert "Step checkpoint delayed step grads" in Path("out/report.html").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_the_demo_fits_a_screen_and_never_loads_numba(tmp_path):
    for name in ("Makefile", "scenarios", "netgraph"):
        (tmp_path / name).symlink_to(ROOT / name)
    scripts = sysconfig.get_path("scripts")
    command = ["make", "--no-print-directory", "--old-file=.venv/.installed", f"BIN={scripts}", "demo"]
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}  # lists every import on stderr
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "simpy" in imported
    assert "numba" not in imported

    lines = done.stdout.replace(scripts, ".venv/bin").splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 100
    assert "Link 4 -> 0 was busy for 2.4 ms in B and 3.84 ms in A." in lines

    # Each of 320 tiles passes on 2 x 319/320 of 1 GiB, and the links between dies carry 256 GB/s.
    wafer = ng.load(tmp_path / "traces" / "demo")
    assert wafer.makespan == pytest.approx(2 * 319 / 320 * 2**30 / 256e9, rel=1e-3)
