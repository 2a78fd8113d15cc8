import pytest

import netgraph as ng
from netgraph.scenario import load_scenario
from tests.support import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("scenarios/*.yaml")), ids=lambda path: path.stem)
def test_a_shipped_scenario_states_its_sharing(path):
    assert load_scenario(path).values.get("sharing")


def test_a_users_step_may_change_the_graph():
    def slow_down(work):
        work.graph[0][1]["bandwidth"] = 1e6
        work.send(0, 1, "1 MB")

    scenario = {"topology": {"kind": "ring", "n": 4, "bandwidth": "1 GB/s"}, "workload": [{"kind": slow_down}]}
    assert ng.run(scenario).makespan == 1


def test_setting_one_step_leaves_another_that_is_the_same_object():
    step = {"kind": "send", "src": 0, "dst": 1, "size": 1000}
    scenario = {"topology": {"kind": "ring", "n": 4}, "workload": [step] * 2}
    assert ng.run(scenario, {"workload.0.size": 5000}).flows["bytes"].to_pylist() == [5000, 1000]
