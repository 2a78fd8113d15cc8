import pytest
import simpy

import netgraph as ng
from tests.support import SHARINGS, column, random_workload


def network(**options):
    return ng.Network(simpy.Environment(), ng.topologies.mesh([3], "1 GB/s", "10 ns"), **options)


def test_processes_contend_and_their_causes_are_traced():
    net, seen = network(), []

    def ping(src):
        seen.append((yield net.send(src, 2, 100)))
        yield net.compute(2, "5 ns")
        yield net.sleep("1 us")
        yield net.send(2, src, 100)

    for src in (0, 1):
        net.env.process(ping(src))
    net.env.run()
    result = net.result()
    # The second send queues behind the first, of 100 + 2 x 10 ns. Each reply leaves 1005 ns after its send ends.
    assert seen == [(0, 0, 0, 120_000), (1, 0, 120_000, 230_000)]
    assert column(result.tasks, "after_op_id") == [0, 1]
    assert column(result.flows, "finish_ns") == [120, 230, 1245, 1355]
    assert net.env.now == 1_355_000


@pytest.mark.parametrize("sharing", SHARINGS)
def test_a_started_workload_runs_as_it_does_alone(sharing):
    for seed in range(10):
        work = random_workload(seed)
        net = ng.Network(simpy.Environment(), work.graph, sharing=sharing)
        net.env.run(net.start(work))
        alone = ng.simulate(work, sharing=sharing, engine="simpy")
        assert (net.result().flows, net.result().tasks) == (alone.flows, alone.tasks)


def test_a_started_job_reports_its_own_times_after_other_ops():
    work = ng.Workload(ng.topologies.gpu_like(1, 2))
    model = {"layers": 2, "hidden": 256, "heads": 4, "sequence": 128, "vocab": 512}
    ng.workloads.training(work, model, pp=2, batch=2, flops=1e12)
    net = ng.Network(simpy.Environment(), work.graph)
    for _ in range(5):
        net.compute(0, 0, unit="other")
    net.env.run(net.start(work))
    alone = ng.simulate(work, engine="simpy")
    assert net.result().summary()["steps"]["training"] == alone.summary()["steps"]["training"]


def test_outstanding_work_is_an_error_that_says_who_waits():
    net = network()
    net.send(0, 1, 1000)
    net.send(0, 2, 1000)
    net.env.run(until=500)
    with pytest.raises(ng.NetgraphError, match=r"op 1 .* from 0 to 2\) waits for 0->1, which op 0 holds"):
        net.result()
