"""`python -m validation`, and the suites that compare with simulators, on a few cases whose results are blanked."""

import json
import runpy

import pytest

from tests.support import ROOT
from validation import __main__ as command
from validation import booksim, booksim_cases, htsim, htsim_cases


def predicted(suite, cases, folder, *blanked):
    blank = dict.fromkeys(blanked)
    cases = [case | blank | {"flows": [flow | blank for flow in case.get("flows", [])]} for case in cases]
    (folder / "cases.json").write_text(json.dumps({"cases": cases}))
    return suite.predict(folder / "cases.json")


def test_booksim(tmp_path, monkeypatch):
    monkeypatch.setattr(booksim, "_SEEDS", 1)
    cases = [case.given for case in booksim_cases.read_cases() if case.name.startswith(("mesh4_dor_sh", "mesh4_val"))]
    unknown = cases[0] | {"name": "other", "topology": "flatfly"}
    found = predicted(booksim, [*cases, unknown], tmp_path, "saturation", "points", "zero_load_latency")
    assert found.pop("other") is None
    for case in cases:
        latencies = [latency for load, _, latency in case["points"] if load in case["scored_loads"]]
        assert found[case["name"]]["saturation"] == pytest.approx(case["saturation"], rel=0.1)
        assert found[case["name"]]["latencies"] == pytest.approx(latencies, rel=0.07)
    assert len(found) == 2


def test_htsim(tmp_path):
    names = "perm_4MB/L64_slow/spray", "perm_4MB/L64_slow/ecmp", "ring_1MB/L32_1/spray", "single_2MB/F128_1/spray"
    cases = [case for case in htsim_cases.read_cases() if case.name in names]
    found = predicted(htsim, [case.given for case in cases], tmp_path, "makespan_ns", "fct_ns", "delivered_ns")
    for case in cases:
        assert found[case.name]["makespan_ns"] == pytest.approx(case.measured().makespan, rel=0.06)
    assert found[names[-1]]["mean_ns"] == pytest.approx(cases[-1].measured().flows.mean(), rel=1e-3)


@pytest.mark.parametrize(("suites", "file"), [([], "deepep.csv"), (["training", "--refit"], "more.csv")])
def test_absent_measurements_are_named_before_any_page_is_rewritten(suites, file, tmp_path, monkeypatch, capsys):
    (tmp_path / "measured.csv").touch()
    monkeypatch.setattr(command, "MEASUREMENTS", tmp_path)
    monkeypatch.setattr(booksim, "main", lambda: pytest.fail("a suite ran"))
    with pytest.raises(SystemExit, match="2"):
        command.rewrite_pages(suites)
    assert f"suite needs {file} in {tmp_path}" in capsys.readouterr().err


def test_the_environment_names_the_folder_of_other_peoples_data(tmp_path, monkeypatch):
    module = str(ROOT / "validation" / "samples.py")
    monkeypatch.setenv("NETGRAPH_DATA", str(tmp_path))
    assert runpy.run_path(module)["SAMPLES"] == tmp_path
    monkeypatch.delenv("NETGRAPH_DATA")
    assert runpy.run_path(module)["SAMPLES"] == ROOT.parent / "shared" / "data"
