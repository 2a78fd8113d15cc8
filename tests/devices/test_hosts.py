import pytest
import simpy

import netgraph as ng
from netgraph.errors import InputError
from tests.support import ROOT, SHARINGS, column, random_workload

RING, BUSES = (ROOT / "scenarios" / f"endpoint_ring{name}.yaml" for name in ("", "_buses"))
BUS = {"latency": 100, "overhead": 20, "gap": 50, "gap_per_byte": 0.5, "memory_bus": False}


def durations(result):
    return {name: step["finish_ns"] - step["ready_ns"] for name, step in result.summary()["steps"].items()}


def line(endpoints, *steps, **more):
    topology = {"kind": "mesh", "shape": [3], "bandwidth": "1 GB/s", "latency": "10 ns"}
    return {"topology": topology, "endpoints": endpoints, "workload": list(steps), **more}


@pytest.mark.parametrize("sharing", SHARINGS)
def test_the_ring_by_hand_agrees_with_the_built_in_one(sharing):
    # 14 rounds of 8 MB at 100 GB/s and 1 us.
    assert durations(ng.run(RING, {"sharing": sharing})) == {"by_hand": 14 * 81_000, "built_in": 14 * 81_000}
    uneven = {"sharing": sharing, "workload.0.size": 1_000_003, "workload.1.size": 1_000_003}
    plain = ng.run(RING, uneven | {"endpoints": None, "workload.0": {"kind": "wait", "name": "by_hand"}})
    assert durations(ng.run(RING, uneven))["by_hand"] == pytest.approx(plain.makespan_ns, abs=1e-6)


@pytest.mark.parametrize("reduce", [False, True])
def test_the_statistics_explain_what_the_buses_add(reduce):
    result = ng.run(BUSES, {"workload.0.reduce": reduce})
    final_write = int(100 + 0.0038 * (8e6 - 1) + 600)
    by_hand = set(
        result.tasks.filter([step == "by_hand" for step in column(result.tasks, "step")])["op_id"].to_pylist()
    )
    added = 0
    for row in result.table("bus_transfers").to_pylist():
        if row["node"] == 0 and row["op_id"] in by_hand:
            added += sum(time for name, time in row.items() if name.startswith("bus_"))
            added += final_write * (row["direction"] == "nic_to_npu")
    found = durations(result)
    assert found["by_hand"] == 14 * 81_000 + added
    assert found["built_in"] == 14 * (81_000 + 2 * (final_write + int(100 + (8e6 - 1) / 64 + 600)))
    assert (found["by_hand"] > found["built_in"]) == reduce


@pytest.mark.parametrize("endpoints", [{"bus": BUS}, BUS])
def test_an_ordinary_transfer_pays_for_the_host_side_and_says_which_engine_ran(endpoints):
    send = {"kind": "send", "src": 0, "dst": 1, "size": 1001}
    result = ng.run(line(endpoints, send, {"kind": "compute", "node": 1, "duration": "5 ns", "after": "send"}))
    assert result.makespan_ns == 640 + 6000 + 1011 + 640 + 5
    assert column(result.table("bus_transfers"), "op_id") == [0, 2]
    summary = result.summary()
    assert (summary["engine"], summary["flows"], summary["bus"]["bus_transfer_ns"]) == ("simpy", 1, 1280)
    assert "SimPy engine" in summary["notes"][0]


@pytest.mark.parametrize("routing", ["ecmp", "spray", "adaptive"])
def test_a_fixed_delay_bus_is_the_same_as_waits_round_each_transfer(routing):
    for seed in range(15):
        work = random_workload(seed)
        kind, src, dst = map(work.column, ("kind", "src", "dst"))
        remote = (kind == 0) & (src != dst)
        plain = ng.simulate(work, routing, "ideal", engine="simpy")
        ng.devices.add_endpoints(work, bus=BUS | {"shared_bus": False, "endpoint_delay": 7}, send_latency="3 ns")
        result = ng.simulate(work, routing, "ideal")
        if routing == "adaptive":  # its choices depend on the moment
            assert sum(column(result.flows, "bytes")) == sum(column(plain.flows, "bytes"))
            continue
        assert result.flows["route_id"] == plain.flows["route_id"]
        if any(kind == 1):  # computes queue, even under `ideal`
            continue
        took, finish = {}, []
        for row in (*plain.flows.to_pylist(), *plain.tasks.to_pylist()):
            took[row["op_id"]] = max(took.get(row["op_id"], 0), row["finish_ns"] - row["ready_ns"])
        for op in range(len(work)):
            ready = max([work.column("at")[op] / 1000, *(finish[other] for other in work.after.row(op))])
            finish.append(ready + took[op] + 17 * remote[op])
        assert result.makespan_ns == pytest.approx(max(finish), abs=1e-6)


def test_a_split_transfer_crosses_each_bus_once():
    work = ng.Workload(ng.topologies.mesh([2, 2], "1 GB/s"))
    work.send(3, 0, 1001, after=work.send(0, 3, 1001))
    ng.devices.add_endpoints(work, bus=BUS, send_latency=0)
    seen = []
    work.annotations.reporters[0] = lambda run, _: seen.extend(t.tolist() for t in run.times(work.last_ops(range(2))))
    result = ng.simulate(work, "spray")
    assert (result.summary()["flows"], result.makespan_ns) == (4, 2 * (640 + 501 + 640))
    assert seen == [[1781_000], [1781_000], [3562_000]]
    assert column(result.table("bus_transfers"), "op_id") == [0, 2, 3, 5]


def test_programs_that_run_at_once_do_not_take_each_others_messages():
    def pair(size, got):
        def program(endpoint):
            yield endpoint.send(1, size) if endpoint.rank == 0 else endpoint.recv(0, size)
            got.append(endpoint.now())

        return program

    work, slow, quick = ng.Workload(ng.topologies.mesh([2], "1 GB/s")), [], []
    ng.devices.per_rank(work, pair(1000, slow))
    work.compute(0, "1 ns", after=ng.devices.per_rank(work, pair(10, quick), at="5 ns"))
    net = ng.Network(simpy.Environment(), work.graph, sharing="ideal")
    net.env.run(net.start(work))
    assert (slow, quick, net.env.now) == ([7000, 7000], [6015, 6015], 7000_000)
    assert max(column(net.result().tasks, "finish_ns")) == 7000


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda endpoint: None, "must be a generator"),
        (lambda endpoint: (yield 1 / 0), "on rank . failed.*ZeroDivisionError"),
        (lambda endpoint: (yield endpoint.env.event()), "on rank 0 has not ended"),
        (lambda endpoint: (yield endpoint.recv(0, 5)), "rank 0 waits for 5 bytes from rank 0"),
        (lambda endpoint: (yield 5), "yield"),
    ],
)
def test_a_faulty_program_is_an_error(program, message):
    work = ng.Workload(ng.topologies.mesh([2]))
    ng.devices.per_rank(work, program)
    with pytest.raises(ng.NetgraphError, match=message):
        ng.simulate(work)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("engine=compiled", "compiled engine cannot run them"),
        ("endpoints.bus.latncy=1", "did you mean 'latency'"),
        ("endpoints.bus.gap=1e-9", "ticks of 1 ns"),
        ("endpoints.gap=1", "belongs inside `bus`"),
        ("endpoints=3", "must map keys"),
    ],
)
def test_bad_scenarios(cli, changes, message):
    code, _, errors = cli("run", BUSES, "--set", changes)
    assert code == 2
    assert message in " ".join(errors.split())


def test_a_folded_collective_is_pointed_out():
    def notes(detail):
        step = {"kind": "all_reduce", "size": 3000, "detail": detail}
        return " ".join(ng.run(line({"bus": BUS, "serialise": True}, step)).summary()["notes"])

    assert "fold many messages" in notes("fluid")
    assert "fold many messages" not in notes("full")
    assert "use `serialise`" in notes("full")


def test_compare_and_what_if_keep_the_devices(cli):
    makespan = ng.run(BUSES).makespan_ns
    assert str(makespan) in cli("compare", BUSES, "--routing", "xy", "--json")[1]
    cli("run", BUSES, "-o", "trace")
    # With twice the bandwidth, each of the 28 rounds saves half of its 80 us.
    assert str(makespan - 28 * 40_000) in cli("explain", "trace", "--what-if", BUSES, "--json")[1]


@pytest.mark.parametrize("service", [{"weight": 2}, {"priority": 1}])
def test_a_step_that_runs_a_program_refuses_a_weight_or_priority(service):
    def program(endpoint):
        yield endpoint.send(0, 1000)

    work = ng.Workload(ng.topologies.ring(4))
    with work.step("usual", weight=1, priority=0):
        ng.devices.per_rank(work, program)
    with work.step("urgent", **service), pytest.raises(InputError, match=f"cannot take a `{next(iter(service))}`"):
        ng.devices.per_rank(work, program)
