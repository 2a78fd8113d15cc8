import numpy as np
import pytest

import netgraph as ng
from tests.support import column


@pytest.fixture
def work():
    return ng.Workload(ng.topologies.mesh((3, 3), "1 GB/s"))


def test_a_tuple_is_one_node_and_a_list_is_many(work):
    assert work.send((0, 1), (2, 2), 10) == 0
    assert work.send([0, 1], (2, 2), [10, "1 kB"]).tolist() == [1, 2]
    flows = ng.simulate(work).flows
    assert (column(flows, "src"), column(flows, "dst"), column(flows, "bytes")) == ([3, 0, 1], [8] * 3, [10, 10, 1000])


def test_after_pairs_up_holds_for_all_or_joins(work):
    first = work.compute([0, 1], ["1 us", "2 us"])
    work.send([0, 1], [3, 4], 0, after=first)
    work.send([0, 1], [3, 4], 0, after=first[0])
    work.send([0, 1], [3, 4], 0, after=work.join(first))
    work.send(0, 3, 0, after=first)
    assert column(ng.simulate(work).flows, "ready_ns") == [1000, 2000, 1000, 1000, 2000, 2000, 2000]


def test_after_takes_a_list_for_each_op_or_several_arrays(work):
    early, late = work.compute([0, 1], ["1 us", "2 us"]), work.compute([2, 3], ["3 us", "4 us"])
    work.send([0, 1], 4, 0, after=[[0, 1], [2]])
    work.send([0, 1], 4, 0, after=[early, late])
    assert column(ng.simulate(work).flows, "ready_ns") == [2000, 3000, 3000, 4000]


def test_a_step_labels_and_holds_its_ops(work):
    gate = work.wait("3 us")
    with work.step("outer", after=gate):
        sent = work.send(0, 1, 1000)
        with work.step("inner", at="9 us"):
            work.send(1, 2, 1000, after=sent)
    result = ng.simulate(work)
    assert column(result.flows, "step") == ["outer", "outer/inner"]
    assert column(result.flows, "ready_ns") == [3000, 9000]
    assert result.summary()["steps"]["outer"] == {
        "ready_ns": 3000,
        "start_ns": 3000,
        "finish_ns": 10000,
        "flows": 2,
        "bytes": 2000,
    }


def test_a_run_sees_the_graph_as_it_is_now(work):
    work.send(0, 1, 1000)
    work.graph.edges[0, 1]["bandwidth"] = "2 GB/s"
    assert ng.simulate(work).makespan_ns == 500


@pytest.mark.parametrize(
    ("add", "cause"),
    [
        (lambda w: w.send(0, 9, 1), "no node 9.*0 to 8"),
        (lambda w: w.send(np.array([0, -1]), 1, 1), "no node -1"),
        (lambda w: w.send(0, (3, 0), 1), r"no node \(3, 0\)"),
        (lambda w: w.send([0, 1], [1, 2, 3], 1), "src has 2, dst has 3"),
        (lambda w: w.send(0, 1, 1, after=0), "earlier ops"),
        (lambda w: w.send(0, 4, 1, path=[0, 4]), "0 -> 4, which is not in the graph"),
        (lambda w: w.send(0, 4, 1, path=[0, 1]), "must run from 0 to 4"),
        (lambda w: w.send(0, 1, 1, efficiency=1.5), "efficiency"),
        (lambda w: w.expect(10**12), "memory"),
    ],
)
def test_bad_ops_are_refused_and_add_nothing(work, add, cause):
    with pytest.raises(ng.NetgraphError, match=cause):
        add(work)
    assert len(work) == 0


def test_columns_that_start_narrow_keep_large_values(work):
    rounds = [2, 127, 128, 2**15, 2**31, 2**40]
    for count in rounds:
        work.append(1, src=0, dst=1, latency_rounds=count)
    assert work.column("latency_rounds").tolist() == rounds
    for number in range(300):
        with work.step(f"step{number}"):
            work.wait()
    assert [list(work.steps)[step] for step in work.column("step")[6:]] == [f"step{number}" for number in range(300)]
